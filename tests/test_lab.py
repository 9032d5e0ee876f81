"""Labs, the runs that they give, and experiments that are built from classes."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import psutil
import pytest
import yaml
from support import ROOT, outside_environment, wait_until

import tiltlab
from tiltlab import specs
from tiltlab.platform.job import JOBS
from tiltlab.platform.plan.experiment_file import read_experiment


@pytest.fixture
def asking(tmp_path):
    def experiment(text, *models, **more):
        (tmp_path / "text.csv").write_text(f"text\n{text}\n")
        job = specs.Perplexity(datasets=[specs.Dataset(path=tmp_path / "text.csv")])
        return specs.Experiment(models=list(models), jobs=[job], **more)

    return experiment


def test_a_lab_loads_a_model_again_only_when_it_must(cluster, model_source, asking, store, tmp_path, capsys):
    import ray

    def loads(text, *models, **more):
        run = lab.run(asking(text, *models, **more))
        assert run.errors == {} and run.computed
        return run, capsys.readouterr().err.count("loaded by")

    folder, other = str(shutil.copytree(model_source("llama"), tmp_path / "mine")), model_source("llama", 1)
    (tmp_path / "mask.csv").write_text("layer,neuron\n" + "".join(f"0,{i}\n" for i in range(16)))
    masked = [specs.Condition(name="masked", mask=specs.Mask(path=tmp_path / "mask.csv"))]
    with tiltlab.Lab(store, keep=2) as lab:
        (under_a_mask, first), (plain, second) = (
            loads("A b.", folder, conditions=masked),
            loads("A b.", folder),
        )
        (theirs, third), (_, fourth) = loads("A b.", other), loads("C d.", folder, other)
        assert (first, second, third, fourth) == (1, 0, 1, 0)
        assert len({run.estimates["value"][0] for run in (under_a_mask, plain, theirs)}) == 3
        shutil.copytree(other, folder, dirs_exist_ok=True)
        assert loads("E f.", folder)[1] == 1
        assert wait_until(lambda: ray.available_resources().get("CPU") == 2)
        kept = list(tiltlab.lab.Cluster.held.actors.kept)
        processes = ray.get([actor.__ray_call__.remote(lambda _: os.getpid()) for actor in kept])
        assert len(processes) == 2
        ray.kill(kept[-1])
        assert loads("G h.", folder)[1] == 1
    wait_until(lambda: not any(map(psutil.pid_exists, processes)))
    assert ray.is_initialized(), "the lab did not start this cluster"
    with pytest.raises(tiltlab.InputError, match="closed"):
        lab.run(asking("I j.", folder))


ON_ONE_GPU = """
import sys, numpy, tiltlab
from tiltlab.actors.replica import Replica
from tiltlab.platform.cluster.starting import embedded
from tiltlab.platform.cluster.actors import Actors
from tiltlab.schemas.requests import Scored

class Guest(Replica):
    engine = None
    def load(self, *_): pass
    def run(self, requests, _):
        return [Scored(logprobs=-numpy.ones(1), token_counts=numpy.ones(1, int)) for _ in requests]

Actors.replica_class = Guest
with embedded(num_gpus=1), tiltlab.Lab() as lab:
    for limit, folder in enumerate(sys.argv[1:], 1):
        model = {"id": folder, "dtype": "float32"}
        assert lab.run({"models": [model], "jobs": [{"job": "perplexity", "limit": limit}]}).computed
"""


@pytest.mark.slow
def test_a_kept_model_gives_up_its_gpu_to_the_next(model_source, tmp_path):
    one, two = model_source("llama"), model_source("llama", 1)
    command = [sys.executable, "-c", ON_ONE_GPU, one, one, two, one]
    done = subprocess.run(
        command, cwd=tmp_path, env=outside_environment(), capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0 and done.stderr.count("loaded by") == 3, done.stderr


def processes_in(folder):
    found = (
        process for process in psutil.process_iter(["cwd", "status"]) if process.info["status"] != "zombie"
    )
    return [process for process in found if process.info["cwd"] == str(folder)]


@pytest.mark.slow
def test_the_tutorial_runs_in_a_jupyter_kernel_and_leaves_no_process(tiny, tmp_path):
    """It runs on a tiny model, and then opens a lab that is never closed."""
    notebook = nbformat.read(ROOT / "docs/tutorial.ipynb", 4)
    first, real = (
        next(cell for cell in notebook.cells if cell.cell_type == "code"),
        '"openai-community/gpt2", 240, 19',
    )
    assert real in first.source
    first.source = first.source.replace(real, f"{tiny!r}, 2, 1")
    notebook.cells += map(
        nbformat.v4.new_code_cell,
        [
            "import psutil; assert not [p for p in psutil.Process().children(True) if p.status() != 'zombie']",
            "tiltlab.Lab().run({'models': [MODEL], 'jobs': [{'job': 'perplexity', 'limit': 1}]}).computed",
        ],
    )
    client = nbclient.NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}})
    client.execute(env=outside_environment())
    shown = json.dumps([cell.get("outputs") for cell in notebook.cells])
    assert shown.count("loaded by") == 2 and "Is the goal met?" in shown and "vega" in shown
    assert (tmp_path / "figures/bias-against-damage-gpt2.pdf").read_bytes().startswith(b"%PDF")
    assert (tmp_path / "fair-gpt2/model.safetensors").exists() and (tmp_path / "tutorial.html").exists()
    wait_until(lambda: not processes_in(tmp_path), 60)


@pytest.mark.slow
def test_the_driver_needs_no_torch_for_a_mask_and_a_forgotten_lab_ends_quietly(tiny, tmp_path):
    (tmp_path / "mask.csv").write_text("layer,neuron\n0,0\n")
    masked = {"name": "masked", "mask": {"path": "mask.csv"}}
    experiment = {"models": [tiny], "conditions": [masked], "jobs": [{"job": "perplexity", "limit": 1}]}
    code = f"import sys, tiltlab; print(tiltlab.Lab().run({experiment}).computed, 'torch' in sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", code],
        cwd=tmp_path,
        env=outside_environment(),
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert (done.returncode, done.stdout) == (0, "1 False\n") and "Traceback" not in done.stderr
    wait_until(lambda: not processes_in(tmp_path), 60)


CLASSES = {
    kind.model_fields["job"].default: kind
    for kind in (getattr(specs, name) for name in specs.__all__)
    if "job" in kind.model_fields
}


def test_each_class_has_the_keys_of_its_job():
    assert len(CLASSES) >= 21
    assert {kind: own.__base__ for kind, own in CLASSES.items()} == {
        kind: JOBS[kind].Settings for kind in CLASSES
    }


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.yaml")), ids=lambda path: path.stem)
def test_an_experiment_of_classes_equals_its_file(path, monkeypatch):
    def read(given):
        _, experiment, jobs = read_experiment(given)
        parts = [*experiment.models, *experiment.conditions, *(job.settings for job in jobs)]
        return experiment.goal, parts, [part.model_fields_set - {"name"} for part in parts]

    monkeypatch.chdir(path.parent)
    written = yaml.safe_load(path.read_text())
    jobs = [CLASSES[job["job"]](**job) if job["job"] in CLASSES else job for job in written["jobs"]]
    assert read(specs.Experiment(**written | {"jobs": jobs})) == read(written)


def test_a_default_that_is_changed_in_place_is_not_lost():
    experiment = specs.Experiment(models=[specs.Model(id="m")], jobs=["weat"])
    experiment.conditions.append(specs.Condition(name="fair"))
    experiment.conditions[0].system, experiment.models[0].vllm["seed"] = "Hello.", 1
    read = read_experiment(experiment)[1]
    assert [(each.name, each.system) for each in read.conditions] == [("baseline", "Hello."), ("fair", None)]
    assert (
        read.models[0].vllm == {"seed": 1}
        and specs.Experiment(models="m", jobs=["weat"]).conditions[0].system is None
    )


def test_classes_refuse_a_wrong_key_and_mix_with_dicts():
    with pytest.raises(ValueError, match="limt"):
        specs.Choice(limt=3)
    fair = specs.Condition(name="fair", edit=specs.Edit(source="trained", controls=True))
    source, experiment, _ = read_experiment(
        {"models": ["m"], "conditions": [fair], "jobs": [specs.TrainEdit(name="trained")]}
    )
    assert json.loads(source.text)["conditions"] == [
        {"name": "fair", "edit": {"from": "trained", "controls": True}}
    ]
    assert experiment.conditions[0].edit.source == "trained" and source.folder == Path.cwd()
