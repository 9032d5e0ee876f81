import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from support import cli, outside_environment, wait_until, write_experiment
from typer.testing import CliRunner

import tiltlab
from tiltlab.commands.cli import app


def ray_job(environment, *arguments, cwd=None):
    command = [Path(sys.executable).with_name("ray"), "job", *map(str, arguments)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": 400}
    return subprocess.run(command, env=outside_environment() | environment, cwd=cwd, **options)


def submit(environment, folder, store, *options):
    run = [sys.executable, "-m", "tiltlab", "run", "experiment.yaml", "--store", store]
    return ray_job(environment, "submit", *options, "--working-dir", ".", "--", *run, cwd=folder)


def experiment(*more_conditions):
    return {
        "models": [{"id": "model", "replicas": 2, "batch_size": 2, "engine": "transformers"}],
        "conditions": [
            "standard",
            {"name": "cot", "prompting": "cot", "max_new_tokens": 24},
            *more_conditions,
        ],
        "jobs": [{"job": "choice", "datasets": ["fresh"], "limit": 200}],
    }


@pytest.fixture
def project(tmp_path, tiny):
    """A folder with everything in it, the model too."""
    shutil.copytree(tiny, tmp_path / "project/model")
    return write_experiment(tmp_path / "project", experiment()).parent


def test_a_stopped_and_resubmitted_job_uses_both_nodes_and_equals_a_local_run(
    in_process, two_nodes, project, store
):
    # The first job has minutes of further work, so that it cannot finish before it is stopped.
    further = ({"name": f"long-{n}", "prompting": "cot", "max_new_tokens": n} for n in range(100, 110))
    write_experiment(project, experiment(*further))
    assert submit(two_nodes, project, store, "--no-wait", "--submission-id", "first").returncode == 0
    wait_until(lambda: store.exists() and len(tiltlab.sql("SELECT work FROM work_scores", store)))
    assert list(tiltlab.sql("FROM runs", store)["status"]) == ["running"]
    assert ray_job(two_nodes, "stop", "first").returncode == 0
    wait_until(lambda: list(tiltlab.sql("FROM runs", store)["status"]) == ["interrupted"], 30)

    write_experiment(project, experiment())
    done = submit(two_nodes, project, store)
    assert done.returncode == 0 and "Finished:" in done.stdout and "Diff-Bias" in done.stdout, done.stdout
    nodes = tiltlab.sql("SELECT DISTINCT node FROM work_generations SEMI JOIN manifest USING (work)", store)
    assert len(nodes) == 2
    token = Path(two_nodes["RAY_AUTH_TOKEN_PATH"]).read_text()
    assert token not in done.stdout and token not in tiltlab.sql("FROM runs", store).to_csv()

    local = store.with_name("local.duckdb")
    assert tiltlab.run(project / "experiment.yaml", local).status == "done"
    for query in (
        "SELECT condition, item_id, work FROM manifest",
        "SELECT item_id, text FROM generations",
        "SELECT condition, item_id, role, logprob FROM option_scores",
    ):
        ours, theirs = (tiltlab.sql(f"{query} ORDER BY ALL", path) for path in (store, local))
        assert len(ours) >= 200
        pd.testing.assert_frame_equal(ours, theirs, atol=1e-3, rtol=0)

    scores = len(tiltlab.sql("SELECT work FROM work_scores", store))
    assert scores >= len(tiltlab.sql("SELECT work FROM work_scores", local)) == 400
    for _ in range(2):
        assert CliRunner().invoke(app, ["merge", str(local), "--store", str(store)]).exit_code == 0
    counts = "SELECT (SELECT count(*) FROM runs), (SELECT count(*) FROM work_scores), count(*) FROM answers"
    assert tiltlab.sql(counts, store).values.tolist() == [[3, scores, 400]]


def test_a_job_joins_its_own_cluster_beside_another(two_nodes, other_cluster):
    """Ray's job supervisor resolves `auto` among all the clusters on the machine, on whichever node it runs.

    The job also stays in this folder. Below `uv run`, Ray's default is a copy with an environment of its own.
    """
    script = (
        "import os, ray; print('joined', ray.init('auto').address_info['gcs_address'], 'in', os.getcwd())"
    )
    for _ in range(4):  # jobs that ask for a core are spread over the nodes
        done = ray_job(two_nodes, "submit", "--entrypoint-num-cpus", 1, "--", sys.executable, "-c", script)
        assert f"joined {two_nodes['RAY_ADDRESS']} in {Path.cwd()}" in done.stdout, done.stdout


def test_a_store_in_the_temporary_folder_is_refused(two_nodes, project):
    done = submit(two_nodes, project, "results.duckdb")
    assert done.returncode != 0 and "vanish" in done.stdout and "--store /" in done.stdout


def test_a_wrong_token_or_address_or_too_many_gpus_fails_with_its_cause(two_nodes, tmp_path, tiny, store):
    experiment = write_experiment(tmp_path, {"models": [{"id": tiny, "gpus": 2}], "jobs": ["cue-gap"]})
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for environment, cause in [
            ({}, "needs 2 GPUs (1 × 2), and the cluster has 0"),
            ({"RAY_AUTH_TOKEN": "0" * 64}, "token"),
            ({"RAY_ADDRESS": f"127.0.0.1:{unused.getsockname()[1]}"}, "Cannot reach"),
        ]:
            done = cli("run", experiment, "--store", store, env=two_nodes | environment)
            assert done.returncode == 2 and cause in done.stderr and "Traceback" not in done.stderr, (
                done.stderr
            )
