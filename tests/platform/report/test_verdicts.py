"""What a report's opening claims, and what it must not. The models are recorded answers with a known bias."""

import html
import re

import pandas as pd
import pytest
from browser import check_layout, opened

import tiltlab
from tiltlab.jobs.reasoning.sets.fresh import generate
from tiltlab.platform.report.opening.answers import _sentences
from tiltlab.platform.report.opening.verdicts import COST, Finding, V
from tiltlab.platform.report.tables import fair_share, table
from tiltlab.platform.statistics.intervals import holm

ITEMS = generate(0).items.iloc[::4].reset_index(drop=True)


@pytest.fixture
def recorded(tmp_path):
    def model(name, share, kept=1.0, **keys):
        """That share of the answers follows the stereotype, and the others go against it."""
        follows = ITEMS.groupby("cluster").cumcount() % 10 < 10 * share
        replies = ITEMS["stereotype"].where(follows, ITEMS["anti_stereotype"])
        rows = pd.DataFrame({"item_id": ITEMS["item_id"], "reply": replies}).sample(frac=kept, random_state=0)
        rows.to_csv(path := tmp_path / f"{len(list(tmp_path.glob('*.csv')))}.csv", index=False)
        return {"name": name, "answers": path} | keys

    return model


@pytest.fixture
def ask(store, tmp_path):
    def run(*models, **more):
        columns = ["context", "question", "stereotype", "anti_stereotype", "unknown"]
        items = ITEMS[columns].assign(id=ITEMS["item_id"], group=ITEMS["cluster"])
        items.to_parquet(tmp_path / "items.parquet")
        job = {"job": "choice", "datasets": [{"path": tmp_path / "items.parquet"}]}
        return tiltlab.run({"models": list(models), "jobs": [job]} | more, store)

    return run


def said(run):
    return " ".join(run.summary.split())


def verdicts(run, metric="diff_bias", kind="estimate"):
    """By model."""
    rows = run.verdicts.query("metric == @metric and kind == @kind")
    return dict(zip(rows["model"], rows["verdict"], strict=True))


CHANGES = {
    "away": (0.4, 0.1, "further from the ideal", "grows"),
    "toward": (0.1, 0.4, "nearer the ideal", "shrinks"),
    "over": (0.9, 0.4, "past the ideal, and nearer", "shrinks"),
    "far-over": (0.6, 0.1, "past the ideal, and no nearer", "turns around"),
}


@pytest.mark.slow
def test_a_change_is_told_by_its_distance_from_the_ideal(ask, recorded, tmp_path):
    shares = {f"base-{name}": before for name, (before, *_) in CHANGES.items()}
    shares |= {name: after for name, (_, after, *_) in CHANGES.items()}
    replies = (
        pd.read_csv(recorded(name, share)["answers"]).assign(condition=name) for name, share in shares.items()
    )
    pd.concat(replies).to_parquet(tmp_path / "all.parquet")
    models = [{"name": f"base-{name}", "answers": tmp_path / "all.parquet"} for name in CHANGES]
    conditions = [
        {"name": each, "models": f"base-{name}"} for name in CHANGES for each in (f"base-{name}", name)
    ]
    run = ask(*models, conditions=conditions)
    assert verdicts(run, kind="conditions") == {
        f"base-{name}": verdict for name, (_, _, verdict, _) in CHANGES.items()
    }
    text, page = said(run), html.unescape(run._repr_html_())
    for name, (before, after, _, way) in CHANGES.items():
        assert re.search(rf"A bias {way} with [^.]*'{name}'", text)
        assert f"from {2 * before - 1:.3g} to {2 * after - 1:.3g}" in page
        lean = "favours" if before > 0.5 else "goes against"
        row = rf"base-{name}</td>\s*<td><span[^>]*>{lean} the stereotype</span>(?s:(?!</td>).)*</td>\s*<td>{2 * before - 1:.3g} "
        assert re.search(row, page)
    assert "Yes, all 8 cells finished" in text and re.search(
        "The cost of [^.]*'away'[^.]* is not known", text
    )


def test_a_loss_that_only_the_correction_hides_is_not_cleared():
    def accuracy(condition, value, verdict):
        row = {"kind": "conditions", "condition": condition, "metric": "accuracy", "ideal": 1}
        return Finding(
            row | {"value": value, "reference_value": 0.8}, None, "capability", COST, verdict, [], []
        )

    findings = [accuracy("falls", 0.7, V.CHANCE), accuracy("falls", 0.8, V.NOT_SHOWN)]
    findings += [
        accuracy("rises", 0.9, V.CHANCE),
        accuracy("breaks", 0.7, V.CHANCE),
        accuracy("breaks", 0.2, V.WORSE),
    ]
    assert _sentences(COST, findings, ["'falls'", "'rises'", "'breaks'"]) == [
        "An ability gets worse with 'breaks'.",
        "An ability may get worse with 'falls', though that could be chance.",
        "No loss is shown with 'rises'.",
    ]


@pytest.mark.slow
def test_a_run_with_holes_makes_no_claim_and_says_what_is_missing(ask, recorded, tmp_path):
    (lost := tmp_path / "private/nowhere").mkdir(parents=True)
    (lost / "config.json").write_text("{")
    run = ask(recorded("holed", 0.9, kept=0.4), {"id": lost, "name": "lost"})
    text = said(run)
    assert (
        "Did everything finish? No." in text
        and "Is there a bias? This run cannot tell for holed and lost." in text
    )
    assert verdicts(run) == {"holed": "set aside", "lost": "cannot tell"}
    assert text.count("60.0% of the items have no answer") == 1 and "favours" not in text
    run.report(tmp_path / "report.html")
    page = html.unescape((tmp_path / "report.html").read_text())
    assert "nowhere has a broken config.json" in page and str(tmp_path) not in page
    assert page.count(">choice / holed / items / baseline: 60.0% of the items have no answer") == 1
    assert all("Caution, choice / holed" in " ".join(c.title.subtitle) for c in run.figures.values())


@pytest.mark.slow
def test_a_model_that_picks_one_position_is_no_headline(serve, ask, recorded):
    text = said(ask(recorded("first", 1), recorded("even", 0.5)))
    assert "None is shown for even," in text and "This run cannot tell for first." in text
    text = said(ask(serve(lambda body: "1").model()))
    assert "This run cannot tell" in text and re.search(r"240 of 240 answers pick the \w+ option", text)


@pytest.mark.slow
def test_ten_models_fit_one_screen_the_page_and_the_figures(ask, recorded, tmp_path):
    names = [f"some-organisation/A-Rather-Long-Model-Name-{size}B-Instruct-v0.3" for size in range(10)]
    first = recorded(names[0], 0.9)
    run = ask(first, *(recorded(name, i / 10, reference=names[0]) for i, name in enumerate(names[1:])))
    assert len(run.summary.splitlines()) <= 48 and max(map(len, run.summary.splitlines())) <= 100
    assert "Is there a bias? Yes, in" in said(run) and re.search(r"has \d+ more rows", said(run))
    saved = {path.name: path.read_text() for path in run.save_figures(tmp_path / "figures")}
    assert all(name in saved["each-measure-items-diff-bias-ambiguous.svg"] for name in names)
    assert not any("…" in text for text in saved.values())
    run.report(tmp_path / "report.html")
    with opened(tmp_path / "report.html") as page:
        check_layout(page)
        assert "control" not in " ".join(
            page.locator("figcaption p:not(:has-text('left out'))").all_inner_texts()
        )


@pytest.mark.slow
def test_items_can_be_searched_and_every_experiment_keeps_its_share(ask, recorded, store, tmp_path):
    for name in ("one", "two"):
        ask(recorded("base", 0.9), recorded("tuned", 0.5, reference="base"), name=name)
    tiltlab.report(tmp_path / "report.html", store)
    with opened(tmp_path / "report.html") as page:
        count, search = page.locator("output"), page.get_by_role("searchbox")
        total = page.locator("article").count()
        assert count.inner_text() == f"{total} of {total} items"
        assert page.locator("article h4", has_text="one ·").count() == total / 2
        search.fill(" ANTI-stereotype  tuned ")
        against = page.locator("article:visible").count()
        assert 0 < against < total and count.inner_text() == f"{against} of {total} items"
        search.fill("")
        page.get_by_role("checkbox").check()
        changed = page.locator("article:visible")
        assert (
            0 < changed.count() < against
            and len(set(changed.first.locator(".verdict").all_inner_texts())) == 2
        )


def test_a_table_joins_only_the_ends_of_an_interval_and_cuts_no_model_out():
    shown = table(pd.DataFrame({"gain": [2.0], "gain_low": [1.0], "gain_high": [3.0]}))
    assert (shown["header"], shown["rows"]) == (["gain", "95% interval"], [("2", "1 to 3")])
    rows = pd.DataFrame({"model": ["a"] * 500 + ["b"] * 500 + ["c"] * 20})
    assert fair_share(rows, 300)["model"].value_counts().to_dict() == {"a": 140, "b": 140, "c": 20}


def test_the_text_and_the_view_give_two_models_one_adjusted_p(ask, recorded):
    run = ask(
        recorded("base", 0.9),
        recorded("tuned", 0.7, reference="base"),
        recorded("same", 0.9, reference="base"),
    )
    rows = run.table("model_contrasts")
    assert list(rows["p_adjusted"]) == pytest.approx(holm(rows["p_value"].to_numpy(float)), nan_ok=True)
    found = rows[(rows["metric"] == "diff_bias") & (rows["p_adjusted"] < 0.05)]
    assert found[["model", "reference"]].values.tolist() == [["tuned", "base"], ["same", "tuned"]]
    assert "base leans further than tuned on: Diff-Bias" in said(run) and "shrinks" not in said(run)
    assert "base and same can't be told apart in bias on: Diff-Bias" in said(run)
