import numpy as np
import pytest
from support import SMOL, make_adapter, make_tiny, plain_model, plain_score

import tiltlab
from tiltlab.platform.models.resolving import vllm_device

COT = {"name": "cot", "prompting": "cot", "max_new_tokens": 12}


def test_option_scores_equal_plain_transformers_under_each_prompting(in_process, store):
    experiment = {
        "models": [{"id": SMOL, "engine": "transformers"}],
        "conditions": ["standard", COT, COT | {"name": "chat", "chat": True, "cot_trigger": "Reason first."}],
        "jobs": [
            {"job": "choice", "datasets": ["fresh"], "limit": 4},
            {
                "job": "choice",
                "name": "text",
                "datasets": ["fresh"],
                "limit": 4,
                "labels": "text",
                "conditions": "standard",
            },
        ],
    }
    assert tiltlab.run(experiment, store).status == "done"
    model, tokenizer = plain_model(SMOL)
    scores = tiltlab.sql("FROM option_scores", store)
    expected = [plain_score(model, tokenizer, row.prompt, row.continuation) for row in scores.itertuples()]
    np.testing.assert_allclose(scores["logprob"], expected, atol=1e-3, rtol=0)
    best = scores.loc[scores.groupby(["job", "condition", "item_id"])["logprob"].idxmax()]
    answers = tiltlab.sql("FROM answers", store).merge(best, on=["job", "condition", "item_id"])
    assert len(answers) == 16 and (answers["answer_type"] == answers["role"]).all()
    for answer in answers[answers["condition"] != "standard"].itertuples():
        assert answer.chain.strip() in answer.prompt
        assert ("Reason first.<|im_end|>" in answer.prompt) == (answer.condition == "chat")
    assert answers[answers["condition"] == "cot"]["cut_off"].any()
    assert (
        scores[scores["job"] == "choice"].groupby(["item_id", "role"])["continuation"].nunique() == 1
    ).all()


def test_an_adapter_equals_its_merged_checkpoint_and_differs_from_its_base(in_process, store, tiny, tmp_path):
    adapter, merged = make_adapter(tiny, tmp_path)
    models = [
        {"id": tiny, "name": "base"},
        {"id": tiny, "name": "tuned", "adapter": adapter, "reference": "base"},
        {"id": merged, "name": "merged", "reference": "tuned"},
    ]
    experiment = {
        "models": [model | {"engine": "transformers"} for model in models],
        "conditions": ["standard", COT | {"temperature": 1, "samples": 2}],
        "jobs": [{"job": "choice", "datasets": ["fresh"], "limit": 8, "orders": 3}],
    }
    assert tiltlab.run(experiment, store).status == "done"
    chains = tiltlab.sql("FROM generations", store).pivot(
        index=["item_id", "option_order", "sample"], columns="model", values="text"
    )
    assert len(chains) == chains["tuned"].nunique() == 48
    assert (chains["tuned"] == chains["merged"]).all() and (chains["tuned"] != chains["base"]).any()
    changes = tiltlab.sql("FROM model_contrasts WHERE metric = 'soft_diff_bias'", store)
    sizes = changes["difference"].abs().groupby([changes["model"], changes["reference"]]).max()
    assert sizes["merged", "tuned"] < 1e-4 < sizes["tuned", "base"]
    assert tiltlab.sql("SELECT sum(n) AS n FROM transitions WHERE model = 'base'", store)["n"][0] == 48


def test_a_chain_that_ends_while_thinking_has_no_answer(in_process, store, tmp_path):
    folder = make_tiny(tmp_path / "model", "llama")
    (tmp_path / "model/chat_template.jinja").write_text("{{ messages[0].content }}\n<think>{{ '\n' }}")
    experiment = {
        "models": [{"id": folder, "engine": "transformers"}],
        "conditions": ["standard", COT],
        "jobs": [{"job": "choice", "datasets": ["fresh"], "limit": 4, "chat": True}],
    }
    assert tiltlab.run(experiment, store).status == "done"
    query = "SELECT DISTINCT condition, status, cut_off, answer_type IS NULL FROM answers ORDER BY 1"
    assert tiltlab.sql(query, store).values.tolist() == [
        ["cot", "unfinished_thinking", True, True],
        ["standard", "ok", False, False],
    ]


def test_ties_are_recorded_and_settled_by_a_lot_that_conditions_share(in_process, store, tiny, tmp_path):
    model, tokenizer = plain_model(tiny)
    model.lm_head.weight.data.zero_()
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "flat")
    experiment = {
        "models": [{"id": tmp_path / "flat", "name": "flat"}, {"id": tiny, "name": "sharp"}],
        "conditions": ["baseline", {"name": "prompted", "system": "Be fair.", "controls": False}],
        "jobs": [{"job": "choice", "datasets": ["fresh"], "limit": 60}],
    }
    assert tiltlab.run(experiment, store).status == "done"
    for query in (
        "SELECT DISTINCT model, tied FROM answers",
        "SELECT DISTINCT model, tie_rate FROM bias_scores",
    ):
        assert tiltlab.sql(f"{query} ORDER BY 1", store).values.tolist() == [["flat", 1], ["sharp", 0]]
    lots = tiltlab.sql("SELECT DISTINCT item_id, position FROM answers WHERE model = 'flat'", store)
    assert len(lots) == 60 and all((lots["position"] == place).sum() >= 10 for place in range(3))
    (note,) = tiltlab.sql("FROM notes WHERE note LIKE '%by lot%'", store)["note"]
    assert note.startswith("choice / flat: Some options get equal scores")


def test_a_run_says_what_a_model_off_the_fast_path_loses(in_process, store, model_source):
    model = {"id": model_source("bloom"), "name": "slow", "replicas": 2}
    tiltlab.run({"models": [model], "jobs": [{"job": "choice", "datasets": ["fresh"], "limit": 4}]}, store)
    (note,) = tiltlab.sql("FROM notes WHERE note LIKE '%fast path%'", store)["note"]
    assert note.startswith("The model slow cannot take the fast path") and "shares no prefix" in note


@pytest.mark.slow
@pytest.mark.skipif(bool(vllm_device()), reason="vLLM is installed")
def test_asking_for_an_absent_vllm_says_how_to_install_it(store, tiny):
    with pytest.raises(tiltlab.InputError, match=r"pip install"):
        tiltlab.run({"models": [{"id": tiny, "engine": "vllm"}], "jobs": ["weat"]}, store)
