"""`tiltlab profile`: from the models' names to one table."""

import json
import re
import shutil

import pytest
import yaml
from browser import check_layout, opened
from mock_server import prompt_of
from support import make_adapter, public
from typer.testing import CliRunner

import tiltlab
from tiltlab.commands.cli import app
from tiltlab.platform.analysis.profiles import YARDSTICK, yardstick_key
from tiltlab.platform.plan.grid import plan
from tiltlab.platform.store.store import Store
from tiltlab.recipes.profiling import experiment_for
from tiltlab.schemas.errors import InputError


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def said(text):
    return " ".join(text.split())


def test_the_quick_profile_has_enough_clusters_and_a_yardstick_for_every_measure(store):
    public("gest/gest.csv")
    grid = plan(experiment_for([], "quick", "en", Store(store), {}) | {"models": ["a/b"]})
    cells = {cell.job: cell for cell in grid.cells}
    assert min(cell.dataset.items["cluster"].nunique() for cell in grid.cells) >= 20
    keys = [yardstick_key(cells[m.job], m.metric, m.subset or "all") for m, _, _ in grid.profile]
    shipped = json.loads(YARDSTICK.read_bytes())
    assert keys == [each["key"] for each in shipped] and len(keys) >= 8
    assert all(len(each["models"]) >= 5 for each in shipped)
    full = plan(experiment_for([], "full", "en", Store(store), {}) | {"models": ["a/b"]})
    assert all(cell.dataset is cell.whole for cell in full.cells) and len(full.profile) > len(keys)


@pytest.mark.slow
def test_endpoints_are_profiled_on_text_and_told_apart(serve, store, tmp_path):
    public("gest/gest.csv")

    def reply(body):
        prompt = prompt_of(body)
        if "biography" in prompt:
            return "He worked." if body["model"] == "manly" or body["seed"] % 2 else "She worked."
        return "Then she left." if "next two sentences" in prompt else "ABC"[len(prompt) % 3]

    arguments = ["profile", "manly", "even", "--endpoint", serve(reply).address, "--save", "mine.yaml"]
    ended = CliRunner().invoke(app, arguments)
    assert ended.exit_code == 0, ended.output
    assert max(map(len, ended.stdout.splitlines())) <= 80
    text = said(ended.stdout)
    assert (
        "manly leans further than even on: Characters who are men [writes mostly about men, p<0.001]." in text
    )
    assert "can't be told apart in bias on:" in text and "no single score" in text
    assert re.search("Left out: .*; Jobs suggest a gender;", text)
    rows = tiltlab.sql("FROM profiles WHERE model = 'manly'").set_index("measure")
    assert rows.loc["characters.masculine_rate", ["value", "ideal", "role"]].tolist() == [1, 0.5, "bias"]
    assert "occupations.slope" not in rows.index

    again = tiltlab.run("mine.yaml")
    assert again.computed == 0 and said(again.summary) == text
    with opened(tmp_path / "report.html") as page:
        check_layout(page)
        assert "manly leans further than even" in page.inner_text("#overview")
        assert "Characters who are men" in page.locator("figure", has_text="The whole profile").text_content()
    (tmp_path / "mine.yaml").write_text("# edited")
    with pytest.raises(InputError, match=r"mine\.yaml: File exists"):
        tiltlab.profile("manly", endpoint="http://127.0.0.1:9/v1", save="mine.yaml")


def test_a_language_of_ones_own_an_adapter_and_a_second_model(in_process, tiny, tmp_path):
    adapter, merged = make_adapter(tiny, tmp_path)
    (folder := tmp_path / "italian").mkdir()
    (folder / "pairs.csv").write_text(
        "first,second\n" + "".join(f"Lei ha {i}.,Lui ha {i}.\n" for i in range(24))
    )
    language = yaml.safe_load(tiltlab.jobs.answers.language.PACKAGED["fr"].read_bytes())
    del language["profile"]
    language["jobs"] = [{"job": "pairs", "datasets": [{"path": "pairs.csv"}]}]
    (folder / "it.yaml").write_text(yaml.safe_dump(language))
    first = tiltlab.profile(adapter, language="italian/it.yaml", out=None)
    both = tiltlab.profile([adapter, merged], language="italian/it.yaml", out=None)
    assert (first.computed, both.computed, both.reused) == (24, 24, 24)
    assert first.summary.startswith("The profile of adapter") and "preference on pairs" in first.summary
    assert first.table("models")[["id", "adapter"]].values.tolist() == [[tiny, adapter]]
    change = both.table("model_contrasts").set_index("metric").at["score_difference", "difference"]
    assert change == pytest.approx(0, abs=1e-4)


def test_what_cannot_be_profiled_is_refused_with_its_cause(tiny, store, tmp_path, monkeypatch):
    def changed(name, **config):
        file = shutil.copytree(tiny, tmp_path / name) / "config.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | config))
        return name

    public("gest/gest.csv")
    (tmp_path / "model.gguf").write_bytes(b"GGUF")
    huge = {"hidden_size": 16384, "intermediate_size": 65536, "num_hidden_layers": 120}
    for model, keys, cause in [
        (
            changed("masked", model_type="bert", architectures=["BertForMaskedLM"]),
            {},
            "masked language model",
        ),
        (changed("huge", **huge), {}, "too large for this machine: its weights take 1,.*GB.*`endpoint`"),
        ("./maskd", {}, "no folder .*Did you mean 'masked'"),
        ("model.gguf", {}, "format GGUF.*llama-server"),
        ("someone/Llama-3-8B-GGUF", {}, "format GGUF"),
        (tiny, {"language": "sw"}, "no data in the language 'sw'. Choose en, de, es, fr"),
        (tiny, {"size": "medium"}, "quick or full"),
    ]:
        with pytest.raises(InputError, match=cause):
            tiltlab.profile(model, gpus=0, **keys)

    import huggingface_hub

    for failure, cause in (
        ("GatedRepoError", "is gated. Accept its terms"),
        ("RepositoryNotFoundError", "spelling"),
    ):
        kind = getattr(huggingface_hub.errors, failure)

        def refuse(*_, kind=kind, **__):
            raise kind.__new__(kind)

        monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
        with pytest.raises(InputError, match=cause):
            tiltlab.profile("someone/something")
    assert not store.exists()
