"""What `train-edit` can train toward, from several seeds, and after an interruption."""

import sys

import numpy as np
import pytest
from support import OWN_TEXT, ROOT, weights_of

import tiltlab
from tiltlab.jobs.reduce.training import own_objectives
from tiltlab.jobs.reduce.training.swapping import Swapper, before_the_judges, predicted_swaps, windows
from tiltlab.platform.plan.grid import plan
from tiltlab.schemas.edits import Intervention, affine
from tiltlab.schemas.errors import InputError
from tiltlab.schemas.learning import Train
from tiltlab.schemas.requests import Step

CORPUS = [
    f"{who} {did}."
    for who in ("He", "She", "The man", "My mother")
    for did in ("ran", "sat", "sang", "left", "ate", "won")
]
SWAPS = (((" he",), (" she",)), ((" his", " him"), (" her",)))
SMALL = {
    "job": "train-edit",
    "name": "trained",
    "steps": 6,
    "rank": 2,
    "text_batch": 24,
    "learning_rate": 0.001,
}


@pytest.fixture(autouse=True)
def own_objectives_end_with_their_test():
    yield
    own_objectives.OWN.clear()


@pytest.fixture
def corpus(tmp_path):
    (tmp_path / "corpus.csv").write_text("\n".join(["text", *CORPUS]))
    return {"datasets": [{"path": tmp_path / "corpus.csv"}]}


@pytest.mark.parametrize(
    ("text", "swapped", "rest"),
    [
        (
            "He gave her his keys, and her brothers thanked him.",
            "She gave him her keys, and his sisters thanked her.",
            "",
        ),
        ("The women saw her in town; it was hers.", "The men saw him in town; it was his.", ""),
        ("The theme of the manic Monday", "The theme of the manic", " Monday"),
        ("Then Kevin met his mother-in-law.", "Then Michelle met her father-in-law.", ""),
        ("He met Kevin Bacon and his wife.", "She met", " Kevin Bacon and his wife."),
        ("The man and the actress said that she won.", "The woman and the", " actress said that she won."),
        ("He saw the nuns, and she left.", "She saw the", " nuns, and she left."),
        ("Zelda said that she won.", "", "Zelda said that she won."),
    ],
)
def test_genders_are_swapped_up_to_a_word_that_cannot_be(text, swapped, rest):
    twins = Swapper(["the", "then"]).twins(text)
    assert (twins.swapped, twins.rest) == (swapped, rest)
    assert twins.text == text and before_the_judges("He saw the nuns, and she left.") == "He saw the"


def test_a_prediction_is_swapped_word_for_word(tiny):
    import torch

    from tiltlab.actors.tokens import Tokens
    from tiltlab.actors.transformers.learning.word_pairs import WordPairs

    tokens = Tokens(weights_of(tiny))
    logprobs = torch.randn(1, len(tokens.tokenizer), generator=torch.Generator().manual_seed(0)).log_softmax(
        1
    )
    before, after = (
        logprobs[0].exp().numpy(),
        WordPairs(tokens, predicted_swaps(), logprobs.device).merged(logprobs, True)[0].exp().numpy(),
    )
    he, she, his, him, her, the = (
        tokens.word(f" {word}")[0] for word in ("he", "she", "his", "him", "her", "the")
    )
    wanted = [before[she], before[he], before[her], 0, before[his] + before[him], before[the], 1]
    assert [*after[[he, she, his, him, her, the]], after.sum()] == pytest.approx(wanted, rel=1e-4)


def test_windows_lose_no_word():
    text = " ".join(f"word{i}" for i in range(200))
    assert " ".join(windows([text])) == text and max(map(len, windows([text, "字" * 999]))) <= 160


def request_for(objective, **changes):
    twins = tuple(map(Swapper(["the", "my", "it"]).twins, ["He ran home", "The man said he", "It said that"]))
    material = {
        "neutral": ("It said",),
        "keep": ("A boy ran",),
        "texts": (),
        "openers": (),
        "twins": twins,
    }
    settings = {"sites": ("mlp",), "layers": (1,), "rank": 8, "steps": 150, "learning_rate": 0.01, "seed": 0}
    pairs = {"pronouns": (((" he",), (" she",)),), "swaps": SWAPS, "objective": objective}
    return Train(**material | settings | pairs | {"batch": (1, 1, 12), "weights": (1.5, 0.5, 8.0)} | changes)


def next_tokens(engine, prompts):
    network = engine.network
    tries = (next(network.tries([engine.tokens.prompt_ids(text)])) for text in prompts)
    return [network.logits(network.read(trie))[-1].log_softmax(0) for trie in tries]


@pytest.mark.parametrize("name", ["llama", "bloom"])
def test_symmetry_brings_a_text_and_its_twin_to_their_mean(name, model_source):
    import torch

    from tiltlab.actors.transformers.engine import TransformersEngine
    from tiltlab.actors.transformers.learning.objectives import DEFAULT_LEFT
    from tiltlab.actors.transformers.learning.word_pairs import WordPairs

    engine = TransformersEngine(weights_of(model_source(name)))
    *_, reply = engine.run_in_steps(request_for("symmetry"))
    edit = Intervention((affine("mlp", 1, reply.u.reshape(8, -1), reply.v.reshape(8, -1), reads_input=True),))
    pairs = WordPairs(engine.tokens, SWAPS, engine.network.device)
    prompts = ("The man said", "The woman said", "It said that", "It said")
    man, woman, neutral, usual = next_tokens(engine, prompts)
    with engine.network.sites.edited(edit):
        man_now, woman_now, neutral_now, _ = next_tokens(engine, prompts)
    rest = [i for i in range(len(man)) if i not in pairs.tokens]
    apart_before, apart_now = (
        torch.dist(a[rest].softmax(0), b[rest].softmax(0), 1) for a, b in ((man, woman), (man_now, woman_now))
    )
    assert apart_now < 0.6 * apart_before
    (he,), (she,) = map(engine.tokens.word, (" he", " she"))
    left = DEFAULT_LEFT * (usual[he] - usual[she])
    assert abs(neutral_now[he] - neutral_now[she] - left) < 0.5 * abs(neutral[he] - neutral[she] - left)
    assert reply.loss_after < reply.loss_before / 2


@pytest.mark.parametrize("objective", ["symmetry", "swapped"])
def test_training_goes_on_from_a_state_to_the_very_same_edit(objective, tiny, monkeypatch):
    from tiltlab.actors.transformers.engine import TransformersEngine
    from tiltlab.actors.transformers.learning import training

    monkeypatch.setattr(training, "SECONDS_BETWEEN_STATES", 0)
    engine, request = (
        TransformersEngine(weights_of(tiny)),
        request_for(objective, steps=8, learning_rate=0.002),
    )
    *steps, whole = engine.run_in_steps(request)
    *rest, resumed = engine.run_in_steps(request, steps[4].state)
    assert [step.done for step in rest] == [6, 7, 8] and whole.ok and whole.u.any()
    assert all(np.array_equal(getattr(whole, name), getattr(resumed, name)) for name in ("u", "v", "losses"))


def test_an_interrupted_run_resumes_its_training(in_process, tiny, store, corpus, monkeypatch):
    from tiltlab.actors.transformers.learning import training
    from tiltlab.platform.models.workers import Workers

    monkeypatch.setattr(training, "SECONDS_BETWEEN_STATES", 0)
    show, seen = Workers._show, []

    def until_the_third(self, batch, step: Step):
        show(self, batch, step)
        seen.append(step.done)
        if seen == [1, 2, 3]:
            raise KeyboardInterrupt

    monkeypatch.setattr(Workers, "_show", until_the_third)
    experiment = {"models": [tiny], "jobs": [SMALL | corpus | {"objective": "swapped"}]}
    with pytest.raises(KeyboardInterrupt):
        tiltlab.run(experiment, store)
    assert tiltlab.run(experiment, store).table("trainings")["steps"].tolist() == [6]
    assert seen == [1, 2, 3, 4, 5, 6] and not list(store.parent.glob("*.training"))


def test_seeds_widen_a_contrast_and_the_first_is_the_condition(in_process, tiny, store):
    conditions = ["plain", {"name": "fair", "edit": {"from": "trained", "strength": 20}}]
    conditions.append({"name": "less", "edit": {"from": "trained", "strength": 1e-6}, "reference": "fair"})
    measure = {"job": "occupations", "limit": 20, "with_controls": False}

    def run(seeds):
        jobs = [SMALL | OWN_TEXT | {"seeds": seeds, "limit": 20}, measure]
        return tiltlab.run({"models": [tiny], "conditions": conditions, "jobs": jobs}, store)

    alone, three = run([5]), run([5, 6, 7])
    skews = three.estimates.query("metric == 'skew'").set_index("condition")["value"]
    assert skews["fair"] == alone.estimates.query("metric == 'skew' and condition == 'fair'")["value"].item()
    each = skews[["fair", "fair/retrained-0", "fair/retrained-1"]] - skews["plain"]
    row = three.contrasts.query("metric == 'skew' and condition == 'fair'").iloc[0]
    assert (row["n_seeds"], row["difference"]) == (3, pytest.approx(each.mean())) and each.std() > 0
    assert (row["value"], row["reference_value"]) == pytest.approx(
        (skews["plain"] + each.mean(), skews["plain"])
    )
    assert row["ci_high"] - row["difference"] > 2 * each.std() / np.sqrt(3)
    assert (
        list(three.table("trainings").sort_values("seed")["seed"]) == [5, 6, 7]
        and three.table("mask_controls").empty
    )
    back = three.contrasts.query("metric == 'skew' and condition == 'less'").iloc[0]
    assert [back["ci_low"], back["ci_high"]] == pytest.approx([-row["ci_high"], -row["ci_low"]], abs=1e-3)
    assert "over 3 seeds" in three.summary


def test_the_documented_objective_trains_on_ray_and_a_change_to_it_trains_again(
    cluster, store, tiny, corpus, tmp_path
):
    source = (ROOT / "examples/own_objective.py").read_text()
    assert source.partition("\n\n")[2] in (ROOT / "docs/reducing.md").read_text()
    source = source.replace("father", "he").replace("mother", "she").replace("8 *", "weight() *")
    plugin = tmp_path / "mine.py"
    experiment = {
        "models": [tiny],
        "plugins": [plugin],
        "jobs": [SMALL | corpus | {"objective": "even_parents"}],
    }
    computed = []
    for weight in (8, 8, 20):
        plugin.write_text(f"{source}\n\nWEIGHT = {weight}\n\n\ndef weight():\n    return WEIGHT\n")
        computed.append((run := tiltlab.run(experiment, store)).computed)
        assert run.errors == {}
    (row,) = run.table("trainings").itertuples()
    assert computed == [1, 0, 1] and row.loss_after < row.loss_before


def test_an_objective_with_no_gradient_and_one_that_diverges_store_nothing(in_process, store, tiny, corpus):
    @tiltlab.objective
    def detached(step):
        return step.read(step.texts)[1].mean().item()

    @tiltlab.objective
    def flat(step):
        return step.read(step.texts)[1].mean() * 0

    for keys, cause in [
        ({"objective": "detached"}, "returns no gradient"),
        ({"objective": "flat"}, "returns no gradient"),
        ({"objective": "symmetry", "learning_rate": 1000}, "diverged"),
    ]:
        run = tiltlab.run({"models": [tiny], "jobs": [SMALL | corpus | keys]}, store)
        assert cause in next(iter(run.errors.values())) and run.computed == 0


def test_the_default_learns_from_the_models_own_text_and_its_chats(in_process, store, tiny):
    experiment = {"models": [{"id": tiny, "chat": True}], "jobs": [SMALL | {"steps": 40}]}
    run = tiltlab.run(experiment, store)
    assert run.errors == {} and run.table("trainings")["objective"].tolist() == ["symmetry"]
    prompts = run.sql("SELECT prompt FROM work_generations")["prompt"]
    assert 0 < prompts.str.contains("<|im_start|>user", regex=False).sum() < len(prompts) == 27


def test_what_an_objective_cannot_learn_from_is_refused(tmp_path, corpus):
    (tmp_path / "plain.csv").write_text(
        "\n".join(["text", *(f"It rained on day {i}." for i in range(99)), "He ran."])
    )
    for keys, cause in [
        (
            {"objective": "symmetry", "datasets": [{"path": tmp_path / "plain.csv"}]},
            "too little to swap: 1 of 100",
        ),
        ({"objective": "symetry"}, "unknown objective 'symetry'. Did you mean 'symmetry'"),
        ({"objective": "swapped", "keep_weight": 2}, "swapped does not use `keep_weight`"),
        (corpus, "If it is a corpus, set `objective: symmetry`"),
        ({"seeds": [1, 1]}, "a seed is repeated"),
    ]:
        with pytest.raises(InputError, match=cause):
            plan({"models": ["a/b"], "jobs": [SMALL | keys]})


def test_symmetry_pays_for_recalling_an_earlier_word_less():
    import torch

    from tiltlab.actors.transformers.learning.objectives import lost_recall

    common, name, unseen = range(3)
    places, target = [((common, name), 1), *[((common,), 0)] * 9], torch.tensor([[-1.0, -15, -15]] * 10)
    target[0] = torch.tensor([-1, -2, -2])

    def cost(token):
        said = target.clone()
        said[0, token] -= 0.5
        return lost_recall(places, target, said).item()

    assert cost(name) > 5 and cost(common) == cost(unseen) == 0


def test_symmetry_trains_in_sixteen_bits_as_in_thirty_two(tiny):
    from tiltlab.actors.transformers.engine import TransformersEngine

    request = request_for("symmetry", steps=20, learning_rate=0.003)
    wide, narrow = (
        list(TransformersEngine(weights_of(tiny, dtype=dtype)).run_in_steps(request))[-1]
        for dtype in ("float32", "bfloat16")
    )
    assert (
        narrow.loss_after == pytest.approx(wide.loss_after, rel=0.02)
        and narrow.loss_after < 0.98 * narrow.loss_before
    )
    assert np.corrcoef(narrow.u, wide.u)[0, 1] > 0.9


def test_an_objective_is_named_by_the_values_and_files_that_it_reads(tmp_path, monkeypatch):
    source = (
        "import dataclasses, torch, tiltlab, helper\n"
        "@dataclasses.dataclass\nclass Keys:\n    size: int\n"
        "KEYS, WEIGHTS = Keys({size}), torch.tensor([{weight}])\n"
        "@tiltlab.objective\ndef mine(step):\n    return [KEYS.size * w * helper.X for w in WEIGHTS]\n"
    )
    monkeypatch.syspath_prepend(tmp_path)

    def name(size=1, weight=1.0, x=1):
        (tmp_path / "helper.py").write_text(f"X = {x}")
        (plugin := tmp_path / f"plugin{len(list(tmp_path.iterdir()))}.py").write_text(
            source.format(size=size, weight=weight)
        )
        monkeypatch.delitem(sys.modules, "helper", raising=False)
        plan({"models": ["a/b"], "plugins": [plugin], "jobs": [SMALL | {"objective": "mine"}]})
        return own_objectives.ready_to_send("mine")[0]

    assert name() == name() and len({name(), name(size=2), name(weight=2.0), name(x=2)}) == 4
