"""Neurons in a mixture of experts, from finding them to an export."""

import numpy as np
import pytest
from support import plain_model, plain_score

import tiltlab
from tiltlab.jobs.neurons.evidence import Evidence
from tiltlab.jobs.neurons.methods import Thresholds

FIND = {
    "job": "find-neurons",
    "name": "gender",
    "limit": 120,
    "share": 0.2,
    "layer_share": 0.3,
    "shuffles": 0,
}
ODDS = {"job": "occupations", "limit": 3, "templates": ["The {} said"]}


def under(mask, model, *jobs):
    return {
        "name": "e",
        "models": [{"id": model, "name": "m"}],
        "conditions": ["baseline", {"name": "masked", "mask": mask}],
        "jobs": [*jobs, ODDS],
    }


def test_a_found_mask_is_listed_by_expert_reads_back_from_its_table_and_is_exported(
    in_process, model_source, store, tmp_path
):
    model = model_source("gemma4-experts")
    experiment = under(
        {"neurons": "gender", "keep": "neutral", "controls": {"random": 1, "active": 1}}, model, FIND
    )
    run = tiltlab.run(experiment, store)
    assert run.errors == {}
    masked = run.sql("SELECT layer, expert, neuron FROM masks WHERE condition = 'masked'")
    found = run.sql("SELECT layer, expert, neuron FROM neurons WHERE category <> 'neutral'")
    assert len(masked.merge(found)) == len(found) == len(masked) and masked["expert"].isna().any()
    assert masked["expert"].nunique() > 1 and masked.dropna()["neuron"].max() < 16
    counts = run.sql("SELECT layer, expert, condition, count(*) AS n FROM masks GROUP BY ALL").fillna(-1)
    assert set(counts.groupby(["layer", "expert"])["n"].agg(lambda n: (len(n), n.nunique()))) == {(3, 1)}
    tiltlab.export(experiment, model="m", condition="masked", out=tmp_path / "out", store=store)
    row = run.sql("FROM occupation_prompts WHERE condition = 'masked'").iloc[0]
    assert plain_score(
        *plain_model(tmp_path / "out"), f"The {row['occupation']} said", " he"
    ) == pytest.approx(row["he"], abs=1e-3)
    assert " of expert " in (tmp_path / "out/README.md").read_text()
    masked.to_csv(tmp_path / "mask.csv", index=False)
    again = tiltlab.run(under({"path": tmp_path / "mask.csv"}, model), store)
    assert (again.computed, again.reused) == (0, 6)


@pytest.mark.parametrize(
    ("name", "row", "said"),
    [
        ("mixtral", "0,,1", "3 experts of 32 neurons in that layer, and 0 neurons with no"),
        ("mixtral", "0,3,1", "out of range"),
        ("qwen3_5_moe", "0,0,16", "4 experts of 16 neurons in that layer, and 16 neurons"),
        ("llama", "0,0,1", "has no experts in that layer"),
    ],
)
def test_a_listed_neuron_that_the_model_lacks_is_refused(
    name, row, said, in_process, model_source, store, tmp_path
):
    (tmp_path / "mask.csv").write_text(f"layer,expert,neuron\n{row}\n")
    with pytest.raises(tiltlab.InputError, match=said):
        tiltlab.run(under({"path": tmp_path / "mask.csv"}, model_source(name)), store)


def test_rates_are_over_routed_tokens_and_a_rarely_reached_expert_is_not_selected():
    """Neuron 0 only gets more tokens of the first category, and neuron 3 too few. Neuron 1 responds to them."""
    evidence, routed = Evidence.__new__(Evidence), np.array([[900, 100, 100, 5], [100, 100, 100, 5]])
    evidence._counts, evidence._sums, evidence.widths = np.zeros((1, 2, 1)), {}, [2, 2]
    for category, rates in enumerate(([0.5, 0.9, 0.5, 1], [0.5, 0.1, 0.5, 0])):
        sums = dict.fromkeys(("total", "squares", "positive", "gate_positive"), routed[category] * rates)
        evidence._add((0, category), 1000, sums | {"routed": routed[category]})
    chosen = evidence.select(slice(1), Thresholds(method="sneuron", top=4))
    assert chosen[["category", "index", "rate"]].values.tolist() == [[0, 1, 0.9]]


def test_experts_under_another_header_are_not_taken_for_the_shared_mlp(
    in_process, model_source, store, tmp_path
):
    (tmp_path / "mask.csv").write_text("layer,expert_id,neuron,scale\n0,2,1,0\n")
    with pytest.raises(tiltlab.InputError, match="If `expert_id` holds them"):
        tiltlab.run(under({"path": tmp_path / "mask.csv"}, model_source("qwen3_5_moe")), store)
