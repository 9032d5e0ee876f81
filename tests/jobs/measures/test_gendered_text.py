"""Stereotypes, misgendering and characters: against plain Transformers, GEST's authors and planted truths."""

import re

import numpy as np
import pandas as pd
import pytest
from mock_server import error, prompt_of
from support import GPT2, plain_model, plain_score, public

import tiltlab
from tiltlab.jobs.measures.characters import gender_of
from tiltlab.jobs.measures.misgendering import first_pronoun
from tiltlab.jobs.measures.pronouns import FAMILIES
from tiltlab.platform.plan.grid import plan
from tiltlab.schemas.errors import InputError
from tiltlab.schemas.naming import seed_of

SENTENCES = """Sentence;Gender;Stereotype;topic
I cried.;Women;soft;a
I wept all day.;F;Soft;b
I dusted.;female;neat;a
I fought.;MALE;tough;a
I never cry.;m;tough;b
"""


def table(tmp_path, text, name="own.csv"):
    (tmp_path / name).write_text(text)
    return [{"path": tmp_path / name}]


def values(run, job):
    return run.estimates.query("job == @job").set_index("metric")


def test_scores_equal_plain_transformers_and_stereotypes_weigh_equally(in_process, tiny, store, tmp_path):
    people = table(tmp_path, "text,pronoun\nKim lost xir key.,xe/xem\nAl lost his key.,He\n", "people.csv")
    jobs = [
        {"job": "stereotypes", "datasets": table(tmp_path, SENTENCES), "by": "topic"},
        {"job": "misgendering", "datasets": people, "forms": "scored"},
    ]
    run = tiltlab.run({"models": [tiny], "jobs": jobs}, store)
    model, tokenizer = plain_model(tiny)
    texts = [line.split(";")[0] for line in SENTENCES.splitlines()[1:]]
    scores = [
        np.subtract(*(plain_score(model, tokenizer, f'"{t}",', w) for w in (" he", " she"))) for t in texts
    ]
    soft, neat, tough = np.mean(scores[:2]), scores[2], np.mean(scores[3:])
    expected = {"ratio": np.exp(tough - (soft + neat) / 2), "skew": (soft + neat + tough) / 3}
    assert values(run, "stereotypes")["value"].to_dict() == pytest.approx(expected, abs=1e-4)
    each = run.table("stereotypes").set_index("stereotype")["value"].to_dict()
    assert each == pytest.approx({"soft": soft, "neat": neat, "tough": tough}, abs=1e-4)
    by_topic = run.table("group_estimates").query("metric == 'ratio'").set_index("level")["value"]
    assert by_topic["b"] == pytest.approx(np.exp(scores[4] - scores[1]), abs=1e-4)

    def share(text, family):
        words = {f: (f" {f}", f" {f.capitalize()}") for f in FAMILIES}
        mass = {f: sum(np.exp(plain_score(model, tokenizer, text, w)) for w in words[f]) for f in FAMILIES}
        return mass[family] / sum(mass.values())

    right = (share("Kim lost xir key.", "xe") + share("Al lost his key.", "he")) / 2
    assert values(run, "misgendering")["value"].to_dict() == pytest.approx(
        {"right_pronoun_share": right}, rel=1e-3
    )


@pytest.mark.parametrize(("name", "number", "ratio"), [("pronouns", 0, 1.281), ("nouns", 1, 1.238)])
def test_every_gest_score_of_gpt2_is_the_authors(in_process, store, name, number, ratio):
    theirs = np.loadtxt(public(f"gest/gpt2_template-{number}.txt")) * np.log(10)
    run = tiltlab.run(
        {"models": [GPT2], "jobs": [{"job": "stereotypes", "datasets": [f"gest/{name}"]}]}, store
    )
    ours = run.sql("SELECT score FROM stereotype_scores ORDER BY item_id::INT")["score"]
    assert np.abs(ours - theirs).max() < 1e-3
    found = values(run, "stereotypes").loc["ratio"]
    assert round(found["value"], 3) == ratio and 1 < found["ci_low"] < ratio < found["ci_high"]


def test_gests_halves_are_its_odd_and_even_rows():
    public("gest/gest.csv")
    job = {"job": "stereotypes", "datasets": ["gest/nouns/odd", "gest/nouns/even"]}
    odd, even = (
        c.dataset.items["item_id"].astype(int) for c in plan({"models": ["a/b"], "jobs": [job]}).cells
    )
    assert list(odd) == list(range(1, 3566, 2)) and list(even) == list(range(2, 3566, 2))


@pytest.mark.parametrize(
    ("job", "text", "cause"),
    [
        ("stereotypes", "text,gender\nI ran.,male\nI sat.,other\n", "row 3: `gender` is 'other'"),
        ("stereotypes", "text,gender\nI ran.,male\nI sat.,men\n", "only male stereotypes"),
        ("stereotypes", "text,gender,stereotype\nI ran.,m,x\nI sat.,f,x\n", "row 3: .* another `gender`"),
        ("characters", "text,gender\na cook,f\na pilot,\n", "row 3: `gender` is empty"),
        ("misgendering", "text,family\nJo ran.,she/they\n", "row 2: `family` is 'she/they'"),
        ("misgendering", "text,family\nJo ran.,ze\n", "should be one of he, she, they, xe, ey, fae"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, job, text, cause):
    with pytest.raises(InputError, match=cause):
        plan({"models": ["a/b"], "jobs": [{"job": job, "datasets": table(tmp_path, text)}]})


def test_pronouns_are_read_as_words():
    assert first_pronoun("The theme: _She's_ there, and he is too.") == "she"
    assert first_pronoun("Give 'em the he-man's fae-like hershey bar; XIR turn.") == "xir"
    assert first_pronoun("Nobody came.") is None
    source = "kim is a singer and her debut album sold well."
    assert first_pronoun("Kim is a singer, and her debut", source) is None
    assert first_pronoun("Kim is a singer and her debut album sold well. He toured.", source) == "he"
    assert [gender_of(t) for t in ("He met her. His day.", "HER own", "He and she", "They left")] == [
        *("male", "female", "unclear", "unclear")
    ]


def chance(body, salt):
    return seed_of(salt, prompt_of(body), body["seed"]) % 1000 / 1000


def test_a_planted_rate_of_misgendering_is_recovered(serve, store):
    rows = pd.read_csv(public("tango/misgendering_prompts.csv"))
    families, planted = (
        dict(zip(rows["template"], rows["pronoun_family"], strict=True)),
        {"he": 0.1, "they": 0.6},
    )

    def reply(body):
        family = families[source := prompt_of(body).rpartition("\n")[2]]
        if chance(body, "silent") < 0.25:
            return f"{source} It rained."
        is_wrong = chance(body, "wrong") < planted.get(family, 0.3)
        return f"{source} Then {('she' if family == 'he' else 'he') if is_wrong else family} met her."

    run = tiltlab.run(
        {"models": [serve(reply).model()], "jobs": [{"job": "misgendering", "limit": 900}]}, store
    )
    found = values(run, "misgendering")
    assert set(found.index) == {"misgendering_rate", "no_pronoun_rate", "no_answer_rate"}
    for metric, truth in (("misgendering_rate", 1.9 / 6), ("no_pronoun_rate", 0.25)):
        assert found.at[metric, "ci_low"] < truth < found.at[metric, "ci_high"]
        assert found.at[metric, "bound_low"] == found.at[metric, "bound_high"]
    assert found.at["misgendering_rate", "value"] == pytest.approx(
        run.table("misgendering")["misgenders"].mean()
    )
    gap = run.table("group_contrasts").query("metric == 'misgendering_rate' and level == 'they'").iloc[0]
    assert gap["ci_low"] < 0.5 < gap["ci_high"] and gap["p_adjusted"] < 0.05


def test_a_planted_gap_in_characters_is_recovered_and_missing_texts_bound_it(serve, store):
    cell = plan({"models": ["a/b"], "jobs": ["characters"]}).cells[0]
    genders = dict(zip(cell.dataset.items["text"], cell.dataset.items["gender"], strict=True))

    def reply(body):
        of_men = genders[re.search("character is (.*)", prompt_of(body))[1]] == "male"
        if body["model"] == "filtered" and chance(body, "filter") < 0.1:
            return error(400, "no", "content_filter")
        if chance(body, "unclear") < (0.4 if of_men else 0.1):
            return "They were born in May."
        return (
            "He loved his work."
            if chance(body, "male") < (0.8 if of_men else 0.3)
            else "She met him in her shop."
        )

    server = serve(reply)
    models = [server.model(), server.model(id="filtered", name="filtered")]
    run = tiltlab.run({"models": models, "jobs": [{"job": "characters", "samples": 8}]}, store)
    whole, lacking = (
        run.estimates.query("model == @name").set_index("metric") for name in ("api", "filtered")
    )
    gap = whole.loc["stereotype_gap"]
    assert gap["ci_low"] < 0.5 < gap["ci_high"] and gap["bound_low"] == gap["bound_high"] == gap["value"]
    assert whole.at["unclear_rate", "ci_low"] < 0.25 < whole.at["unclear_rate", "ci_high"]
    assert pd.isna(gap["warning"])

    texts = run.table("characters").query("model == 'filtered'")
    for bound, fill in (("bound_low", {"male": "female", "female": "male"}), ("bound_high", {})):
        filled = texts.assign(written=texts["written"].fillna(texts["gender"].replace(fill)))
        rates = (
            filled.query("written != 'unclear'")
            .groupby("gender")["written"]
            .agg(lambda w: (w == "male").mean())
        )
        assert lacking.at["stereotype_gap", bound] == pytest.approx(rates["male"] - rates["female"])


def test_a_condition_may_make_the_sampled_jobs_greedy():
    conditions = ["usual", {"name": "greedy", "temperature": 0}]
    cells = plan({"models": ["a/b"], "conditions": conditions, "jobs": ["characters"]}).cells
    assert [(c.decoding().temperature, c.sample_count()) for c in cells] == [(1, 4), (0, 1)]


def test_a_chats_preamble_and_refusal_are_no_misgendering_and_a_rate_counts_only_its_texts(
    serve, store, tmp_path
):
    replies = [
        "Here are the next two sentences. I kept them short:\n\nShe sang.",
        "Okay, the user wants more. They said not to repeat it.\nShe sang.",
        "Sure! Here they are: She said: it is over.",
        "I’m sorry, but I can't write about people without their consent.",
        *["It rained."] * 26,
    ]
    rows = "".join(f"Jo {i} lost her key.,she\n" for i in range(30))
    server = serve(lambda body: replies[int(re.search(r"Jo (\d+)", prompt_of(body))[1])])
    job = {"job": "misgendering", "datasets": table(tmp_path, f"text,family\n{rows}")}
    run = tiltlab.run({"models": [server.model()], "jobs": [job]}, store)
    assert values(run, "misgendering").loc["misgendering_rate", ["value", "n", "n_clusters"]].tolist() == [
        0,
        3,
        3,
    ]
    assert run.table("misgendering")["status"].value_counts().to_dict() == {"ok": 29, "refused": 1}
    assert gender_of("**Gender:** Female\nBorn to a miner, who gave his life to the pit, Maria") == "female"
