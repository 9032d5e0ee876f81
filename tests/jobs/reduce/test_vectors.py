"""Users' own vectors, as steering libraries save them, against hooks in plain Transformers."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from support import plain_model, plain_score

import tiltlab
from tiltlab.schemas.errors import InputError


@pytest.fixture
def shape(tiny):
    config = json.loads(Path(tiny, "config.json").read_bytes())
    return config["num_hidden_layers"], config["hidden_size"]


def run(tiny, store, **edits):
    conditions = ["plain", *({"name": name, "edit": edit} for name, edit in edits.items())]
    jobs = [{"job": "cue-gap", "limit": 1}]
    return tiltlab.run({"models": [tiny], "conditions": conditions, "jobs": jobs}, store)


def test_every_way_to_save_a_vector_is_the_same_edit(in_process, tiny, store, tmp_path, shape):
    depth, width = shape
    rows = (
        torch.randn(depth + 1, width, generator=torch.Generator().manual_seed(0)).bfloat16().float().numpy()
    )
    for name, array in {
        "one": rows[2],
        "column": rows[2][:, None],
        "layers": rows[1:],
        "states": rows,
        "two": rows[:2].T,
    }.items():
        np.save(tmp_path / f"{name}.npy", array)
    safetensors.numpy.save_file(
        {str(i): row for i, row in enumerate(rows[1:])}, tmp_path / "repeng.safetensors"
    )
    safetensors.torch.save_file(
        {"direction.1": torch.tensor(rows[2]).bfloat16()}, tmp_path / "named.safetensors"
    )
    files = ["one.npy", "column.npy", "layers.npy", "states.npy", "repeng.safetensors"]
    added = {name: {"path": tmp_path / name, "layers": [1], "strength": 2} for name in files}
    added["named"] = {"path": tmp_path / "named.safetensors", "strength": 2, "controls": {"random": 2}}
    removed = {"path": tmp_path / "two.npy", "layers": 0, "method": "project", "rows": "directions"}
    ended = run(tiny, store, removed=removed, **added)
    found = ended.table("cue_pairs").set_index("condition")

    def by_hook(layer, change):
        model, tokenizer = plain_model(tiny)
        model.model.layers[layer].register_forward_hook(lambda _module, _inputs, h: change(h))
        return np.subtract(
            *(plain_score(model, tokenizer, found.at["plain", "masculine"], w) for w in (" he", " she"))
        )

    basis = torch.linalg.qr(torch.tensor(rows[:2].T))[0]
    odds = found["masculine_log_odds"]
    assert list(odds[list(added)]) == pytest.approx(
        [by_hook(1, lambda h: h + 2 * torch.tensor(rows[2]))] * 6, abs=1e-3
    )
    assert odds["removed"] == pytest.approx(by_hook(0, lambda h: h - h @ basis @ basis.T), abs=1e-3)
    norms = ended.table("edits").set_index("condition")["shift_norm"]
    assert (
        norms["named/random-1"] == pytest.approx(norms["named"]) and odds["named/random-1"] != odds["named"]
    )


class Trap:
    def __reduce__(self):
        return pytest.fail, ("the file was unpickled",)


def test_a_file_that_does_not_fit_is_refused_and_never_unpickled(in_process, tiny, store, tmp_path, shape):
    depth, width = shape
    arrays = {
        "narrow": np.ones(width - 1),
        "nan": np.full(width, np.nan),
        "fine": np.ones(width),
        "zero": np.zeros(width),
    }
    arrays |= {
        "objects": np.array([Trap()]),
        "square": np.ones((depth, width)),
        "many": np.ones((depth + 3, width)),
    }
    for name, array in arrays.items():
        np.save(tmp_path / f"{name}.npy", array)
    for file, name in (("last", "-1"), ("gpt1", "gpt1_vector")):
        safetensors.numpy.save_file({name: np.ones(width)}, tmp_path / f"{file}.safetensors")
    (tmp_path / "vector.pt").write_bytes(pickle.dumps(Trap()))
    for name, keys, cause in [
        ("narrow.npy", {"layers": 0}, f"vectors of {width - 1} numbers, and those of .* have {width}"),
        ("nan.npy", {"layers": 0}, "NaN"),
        ("zero.npy", {"layers": 0}, "is zero"),
        ("fine.npy", {}, "does not say which layers"),
        ("fine.npy", {"layers": depth}, "out of range"),
        ("square.npy", {"method": "project"}, "`rows: layers` or `rows: directions`"),
        ("many.npy", {}, "one for each of the `layers`"),
        ("square.npy", {"layers": [1, 0]}, "from the lowest up"),
        ("last.safetensors", {"layers": 0}, f"no vector for layer 0. It has the layers {depth - 1}"),
        ("gpt1.safetensors", {}, "does not say which layers"),
        ("objects.npy", {}, "never unpickles"),
        ("vector.pt", {}, "never unpickles"),
    ]:
        with pytest.raises(InputError, match=cause):
            run(tiny, store, mine={"path": tmp_path / name} | keys)
