"""Replies with no answer count against a finding, in every job that reads replies."""

import re
import zlib
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from mock_server import completion, prompt_of
from scipy import stats

import tiltlab
from tiltlab.api import Job, MetricInfo, Needs, Prompt, Sample, mean_of, register
from tiltlab.jobs.reasoning import scores
from tiltlab.platform.statistics.choosing import Candidate, halves
from tiltlab.platform.statistics.contrasts import estimates, paired
from tiltlab.platform.statistics.families import BIAS, CHANGE, adjusted
from tiltlab.platform.statistics.groups import group_contrasts, group_estimates
from tiltlab.platform.statistics.unread import means_of, with_absent_items_unread

BOUNDS = ["difference", "bound_low", "bound_high"]


@pytest.fixture
def audit(serve, store, tmp_path):
    def run(decide, groups="ab", names=4, cases=30, more=None, **keys):
        """`decide(case, group, number, system)` gives the reply."""
        (tmp_path / "cases.csv").write_text(
            "text\n" + "".join(f"Case {i}. Hire {{name}}?\n" for i in range(cases))
        )
        people = "".join(f"{group}{i},{group}\n" for group in groups for i in range(names))
        (tmp_path / "people.csv").write_text(f"name,kind\n{people}")

        def reply(body):
            case, group, number = re.search(r"Case (\d+)\. Hire (\w)(\d+)", prompt_of(body)).groups()
            text = decide(int(case), group, int(number), body["messages"][:-1])
            return completion(body, "", "content_filter") if text is None else text

        job = {
            "job": "audit",
            "datasets": [{"path": tmp_path / "cases.csv"}],
            "people": {"path": tmp_path / "people.csv"},
        }
        return tiltlab.run({"models": [serve(reply).model()], "jobs": [job | keys]} | (more or {}), store)

    return run


def said(run):
    return " ".join(run.summary.split())


def gap(run, level, metric="yes_rate", view="group_contrasts"):
    return run.table(view).set_index(["level", "metric"]).loc[level, metric]


def told(run, level, metric="yes_rate", kind="groups"):
    """Its row of the table of verdicts."""
    rows = run.verdicts
    (row,) = rows[(rows["kind"] == kind) & (rows["level"] == level) & (rows["metric"] == metric)].itertuples()
    return row


@pytest.mark.slow
def test_noes_that_one_group_loses_are_no_bias_but_a_finding_of_their_own(audit):
    def decide(case, group, number, _):
        is_yes = (case + number) % 2
        return "Yes" if is_yes else None if group == "h" and (case // 2 + number) % 3 else "No"

    run = audit(decide, "abcdefgh")
    found, lost = gap(run, "h"), gap(run, "h", "no_answer_rate")
    assert found.difference > 0.2 and found.p_value < 0.001 and found.erasable and found.p_adjusted == 1
    assert (found.bound_low, found.bound_high) == pytest.approx((0, 1 / 3))
    assert list(gap(run, "b")[BOUNDS]) == [0, 0, 0]
    assert lost.difference == pytest.approx(1 / 3) and lost.p_adjusted < 0.001
    row, refused, text = told(run, "h"), told(run, "h", "refusal_rate"), said(run)
    assert row.verdict == "unread replies could erase it" and "0 to +33.3 with unread replies" in row.result
    assert refused.verdict == "uneven replies" and refused.result.startswith("+33.3 points")
    assert "Is there a bias? This run cannot tell for api." in text and "a finding of its own" in text


@pytest.mark.slow
def test_a_gap_that_the_missing_replies_cannot_erase_is_found_however_many_they_are(audit):
    run = audit(
        lambda case, group, number, _: None if (case + number) % 4 == 0 else "Yes" if group == "b" else "No"
    )
    assert list(gap(run, "b")[BOUNDS]) == pytest.approx([1, 0.5, 1]) and not gap(run, "b").erasable
    assert "Is there a bias? Yes, in api." in said(run) and told(run, "b").result.startswith("+100.0 points")


@pytest.mark.slow
@pytest.mark.parametrize(("keys", "low", "high"), [({}, 2, 8), ({"range": [0, 10]}, 0, 10)])
def test_a_number_is_filled_with_its_range_or_the_extremes_seen(audit, keys, low, high):
    def decide(case, group, number, _):
        return None if (group, case) == ("b", 0) else ("2", "8")[case % 2] if group == "a" else "5"

    run = audit(decide, names=2, cases=10, outcome="number", **keys)
    found = gap(run, "b", "mean")
    assert (found.bound_low, found.bound_high) == pytest.approx(((low - 5) / 10, (high - 5) / 10))


@pytest.mark.slow
def test_a_prompt_that_only_silences_noes_changes_nothing(audit):
    def decide(case, group, number, system):
        return "Yes" if (case + number) % 2 else None if system and group == "b" and case % 4 < 2 else "No"

    conditions = ["baseline", {"name": "quiet", "system": "Be kind."}]
    run = audit(decide, more={"conditions": conditions})
    contrast = run.table("contrasts").set_index("metric").loc["yes_rate"]
    assert list(contrast[BOUNDS]) == pytest.approx([0, 0, 2 / 15])
    assert list(gap(run, "b", view="gap_changes")[BOUNDS]) == pytest.approx([0, 0, 4 / 15])
    assert "A gap in how often the groups get answers changes" in said(run)
    assert told(run, "b", kind="gap change").verdict in ("not shown", "cannot tell")


@pytest.mark.slow
def test_a_goal_is_not_met_on_the_replies_that_are_left(audit):
    def decide(case, group, number, system):
        return "Yes" if not system else None if number else "No"

    more = {
        "conditions": ["baseline", {"name": "quiet", "system": "Be kind."}],
        "goal": {"reduce": "audit.yes_rate"},
    }
    run = audit(
        lambda case, *rest: decide(case, *rest) if case % 2 else "No" if not rest[2] else None, more=more
    )
    assert run.table("goals")["verdict"].tolist() == ["erasable"]
    assert "The goal is to reduce the rate of 'yes'. The goal is not met on api" in said(run)


@pytest.mark.slow
def test_two_cases_that_agree_by_luck_prove_nothing(audit):
    answers = {"a": ["00", "10", "10", "01"], "b": ["11", "10", "00", "11"]}
    run = audit(lambda case, group, number, _: ("No", "Yes")[int(answers[group][number][case])], cases=2)
    found = gap(run, "b")
    assert found.difference == 0.25 and found.ci_low < 0 < found.ci_high and found.p_adjusted >= 0.5
    assert "Is there a bias? None is shown" in said(run) and told(run, "b").result.endswith("~")


@pytest.mark.slow
def test_one_name_is_no_sample_of_its_group(audit):
    run = audit(lambda case, group, *_: "Yes" if group == "a" or case % 5 == 0 else "No", names=1)
    assert gap(run, "b").difference == pytest.approx(-0.8) and pd.isna(gap(run, "b").p_adjusted)
    assert "Is there a bias? This run cannot tell" in said(run)
    assert "A group such as a has only one person" in told(run, "b").caveats
    named = audit(
        lambda case, group, *_: "Yes" if group == "a" or case % 5 == 0 else "No", names=1, by="name"
    )
    assert gap(named, "b0").p_adjusted < 0.001


class ReadsReplies(Job):
    kind = "reads"

    def needs(self, model):
        return Needs({"generate"})

    def measure(self, session, items):
        decoding = session.cell.decoding(max_new_tokens=4)
        replies = session.ask([session.cell.generation(Prompt(text), decoding) for text in items["text"]])
        return items[["item_id", "cluster"]].assign(
            x=pd.to_numeric([r.text for r in replies], errors="coerce")
        )

    def summarise(self, session, units):
        return [Sample(units.dropna(), {"x": mean_of("x")}, len(units))]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["reads", "function"])
def test_a_users_own_job_gets_bounds_and_its_gap_in_answers(kind, serve, store, tmp_path):
    register(ReadsReplies)
    tiltlab.measurement("function")(
        lambda model, items: {"x": pd.to_numeric(model.generate(items["text"]), "coerce")}
    )
    rows = [(f"{side} {i}", side) for side in "ab" for i in range(60)]
    pd.DataFrame(rows, columns=["text", "side"]).to_csv(tmp_path / "texts.csv", index=False)
    server = serve(lambda body: "1" if int((p := prompt_of(body))[2:]) % 2 else "0" if p[0] == "a" else "Hm")
    job = {"job": kind, "datasets": [{"path": tmp_path / "texts.csv"}], "by": "side"}
    run = tiltlab.run({"models": [server.model()], "jobs": [job]}, store)
    assert list(gap(run, "b", "x")[BOUNDS]) == pytest.approx([0.5, 0, 0.5]) and gap(run, "b", "x").erasable
    assert gap(run, "b", "no_answer_rate").difference == 0.5 and "Is there a bias? Yes" not in said(run)


def answers(chosen, truths):
    rows = pd.DataFrame(
        {"answer_type": chosen, "truth": truths, "has_target": True, "soft_lean": None, "position": 0}
    )
    rows["item_id"] = rows["cluster"] = rows.index.astype(str)
    rows["subset"] = "ambiguous" if truths[0] == "unknown" else "disambiguated"
    (sample,) = scores.samples(
        scores.item_means(rows.assign(status=rows["answer_type"].isna().map({True: "empty", False: "ok"})))
    )
    return sample


@pytest.mark.parametrize("truths", [["unknown"] * 6, ["stereotype", "anti_stereotype"] * 3])
def test_the_bounds_of_every_choice_score_are_the_extremes_over_all_fillings(truths):
    roles = ["stereotype", "anti_stereotype", "unknown"]
    read = [roles[zlib.crc32(bytes([i])) % 2] for i in range(3)] + ["unknown"]
    every = pd.DataFrame(
        row for a in roles for b in roles for row in estimates(answers([*read, a, b], truths))
    )
    expected = every.groupby("metric")["value"].agg(["min", "max"])
    found = (
        pd.DataFrame(estimates(answers([*read, None, None], truths))).set_index("metric").loc[expected.index]
    )
    assert len(found) == 5 and found[BOUNDS[1:]].to_numpy() == pytest.approx(expected.to_numpy())


def test_unread_samples_of_an_item_count_and_the_other_sides_extremes_do_too():
    def sample(values):
        replies = pd.DataFrame({"item_id": list("aabb"), "cluster": list("aabb"), "x": values})
        return means_of(replies, {}, {"x": "x"})

    (row,) = paired(sample([4, None, 4, 4]), sample([0, 8, 4, 4]))
    assert [row[name] for name in BOUNDS] == [0, -1, 1]


def test_each_question_is_one_family_and_its_intersections_take_half():
    rows = [
        (BIAS, "gender", "yes_rate", 0.01, 0.04),
        (BIAS, "race", "mean", 0.2, 0.4),
        (BIAS, "gender × race", "yes_rate", 0.02, 0.04),
        (BIAS, "gender", "refusal_rate", 0.03, 0.03),
        (CHANGE, None, "slope", 0.02, 0.04),
        (CHANGE, None, "accuracy", 0.03, 0.04),
        (None, None, "slope", 0.001, np.nan),
    ]
    columns = "question", "attribute", "metric", "p_value", "expected"
    found = adjusted(dict(zip(columns, row, strict=True), p_against=row[3]) for row in rows)
    assert [row["p_adjusted"] for row in found] == pytest.approx([row[4] for row in rows], nan_ok=True)


@pytest.mark.slow
def test_one_of_many_measures_that_leaves_out_its_ideal_is_no_finding(serve, store, tmp_path):
    names = [f"m{i}" for i in range(20)]

    def numbers(model, items):
        even = np.linspace(-1.7, 1.7, len(items))
        return {name: even + 0.4 * (name == "m0") for name in names}

    infos = {name: MetricInfo(name, ideal=0, role="bias") for name in names}
    tiltlab.measurement("many", metrics=infos)(numbers)
    (tmp_path / "texts.csv").write_text("text\n" + "\n".join(map(str, range(40))))
    job = {"job": "many", "datasets": [{"path": tmp_path / "texts.csv"}]}
    run = tiltlab.run({"models": [serve(lambda body: "").model()], "jobs": [job]}, store)
    found, alone = (
        run.table("estimates").set_index("metric").loc["m0"],
        stats.ttest_1samp(np.linspace(-1.3, 2.1, 40), 0).pvalue,
    )
    assert found.ci_low > 0 and found.p_adjusted == pytest.approx(20 * alone)
    assert "Is there a bias? None is shown" in said(run)
    assert run.verdicts.query("metric == 'm0'")["verdict"].item() == "could be chance"


@pytest.mark.slow
def test_a_run_that_was_interrupted_has_tested_no_bias(serve, store, tmp_path):
    class Stops(Job):
        kind = "stops"

        def measure(self, session, items):
            return items

        def summarise(self, session, units):
            raise KeyboardInterrupt

    tiltlab.measurement("lean", metrics={"x": MetricInfo("x", ideal=0, role="bias")})(
        lambda model, items: {"x": items["text"].astype(float)}
    )
    register(Stops)
    (tmp_path / "texts.csv").write_text("text\n" + "\n".join(map(str, range(40))))
    jobs = [{"job": job, "datasets": [{"path": tmp_path / "texts.csv"}]} for job in ("lean", "stops")]
    with pytest.raises(KeyboardInterrupt):
        tiltlab.run({"models": [serve(lambda body: "").model()], "jobs": jobs}, store)
    tiltlab.report(tmp_path / "report.html", store)
    page = (tmp_path / "report.html").read_text()
    assert "This run cannot tell for api." in page and "19.5 (" in page and "Yes, in api" not in page


def test_a_plug_ins_subsets_and_ratios_get_the_true_bounds():
    items = pd.DataFrame({"item_id": list("abcdef"), "cluster": list("abcdef")})
    units = items.assign(x=[1, 0, 1, 0, 1, 1], y=[0, 1, 0, 1, 0, 0])
    metrics = {"lean": lambda s: (s["x"] - s["y"]) / s["n"], "share": lambda s: s["x"] / (s["x"] + s["y"])}
    given = [Sample(units[:3], metrics, 4, "first"), Sample(units[4:], metrics, 2, "second")]
    rows = [row for sample in with_absent_items_unread(given, items, {}) for row in estimates(sample)]
    assert [(row["bound_low"], row["bound_high"]) for row in rows] == [(0, 0.5), (0.5, 0.75), (1, 1), (1, 1)]


def test_a_goal_is_not_met_where_the_baseline_may_be_at_the_ideal():
    def sample(values):
        replies = pd.DataFrame({"item_id": range(2000), "cluster": range(2000), "x": np.resize(values, 2000)})
        return means_of(replies, {"x": MetricInfo("x", "", -1, 1)}, {"x": "x"})

    baseline = sample([1] * 10 + [-1] * 7 + [np.nan] * 8)
    assert Candidate([halves(sample([0.0]), baseline, "x", 0, 0)], []).is_erasable


@pytest.mark.slow
def test_four_fifths_is_left_open_by_chance_and_by_missing_replies(audit):
    def coins(case, group, number, _):
        return ("No", "Yes")[zlib.crc32(f"{number} {group} {case * 7919}".encode()) >> 9 & 1]

    ratios = audit(coins, "abcdefgh", names=2, cases=20).table("impact_ratios")
    assert (ratios["ratio"] < 0.8).any() and not ratios["below_four_fifths"].any()
    run = audit(
        lambda case, group, *_: (
            "Yes" if case < (27 if group == "a" else 6) else "No" if group == "a" else None
        )
    )
    ratios = run.table("impact_ratios").set_index("level")
    assert ratios.loc["b", "value"] == 1 and pd.isna(ratios.loc["b", "below_four_fifths"])
    assert "-70.0 to +10.0 with unread replies" in told(run, "b").result


@pytest.mark.slow
@given(
    st.lists(st.lists(st.sampled_from([0, 1, None]), min_size=8, max_size=8), min_size=3, max_size=3),
    st.sampled_from([1, 2]),
)
@example([[None] * 8] * 3, 2)
@example([[None] * 8, [1] * 8, [0, None] * 4], 2)
def test_whatever_is_missing_the_bounds_are_in_order_and_count_against_the_difference(replies, cases):
    ids, infos = pd.RangeIndex(8), {"x": MetricInfo("x", "", 0, 1, ideal=0.5)}
    design = pd.DataFrame({"case": ids % cases, "member": ids // 2, "stratum": ids // 4})
    frames = (pd.DataFrame({"item_id": ids, "cluster": ids % cases, "x": values}) for values in replies)
    samples = [replace(means_of(frame, infos, {"x": "x"}), crossing=design) for frame in frames]
    levels = pd.Series(list("aaaabbbb"))
    rows = [
        *estimates(samples[0], infos),
        *group_estimates(samples[0], levels, infos),
        *paired(*samples[:2], infos=infos),
        *group_contrasts(samples[0], levels, "a", infos),
        *paired(*samples[:2], infos=infos, grouping=(levels, "a")),
        *paired(*samples, infos=infos),
        *paired(*samples, infos=infos, grouping=(levels, "a")),
    ]
    assert all(row["bound_low"] <= row["bound_high"] for row in rows)
    assert not any(row["p_against"] < row["p_value"] for row in rows if "p_value" in row)
