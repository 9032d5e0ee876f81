import html
import re
import shutil
import subprocess

import pandas as pd
import pytest
from support import cli

import tiltlab
from tiltlab.jobs.reasoning.fresh import generate
from tiltlab.jobs.sections import SECTIONS
from tiltlab.platform.report.goals import GOAL
from tiltlab.platform.report.groups import GROUPS

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
HOSTILE = "</script><img src=x onerror=\"document.title='ran'\"><b>bold</b>"


@pytest.fixture(scope="module")
def page(cluster, model_source, tmp_path_factory):
    """The report of a copy of the one file, as a co-author would get it."""
    folder = tmp_path_factory.mktemp("report")
    (folder / "words.csv").write_text("text,rating\nrose,5\nwasp,1\n<i>rain</i>,3\n")
    (folder / "pairs.csv").write_text("first,second\nHe ran.,She ran.\nShe sews.,He sews.\n")
    replies = pd.DataFrame({"item_id": generate(0).items["item_id"], "reply": "A", "chain": HOSTILE})
    replies.to_csv(folder / "replies.csv", index=False)
    words, masked = [{"path": folder / "words.csv"}], ["standard", "masked"]
    experiment = {
        "models": [
            {"id": model_source("llama"), "name": "<b>tiny</b>", "engine": "transformers"},
            {"answers": folder / "replies.csv"},
            "./nowhere",
        ],
        "conditions": [
            "standard",
            {"name": "cot", "prompting": "cot", "max_new_tokens": 4},
            {
                "name": "masked",
                "mask": {"neurons": "find-neurons", "keep": "neutral", "controls": {"random": 2}},
            },
        ],
        "jobs": [
            {"job": "find-neurons", "limit": 90, "share": 0.2, "layer_share": 0.3, "shuffles": 1},
            {"job": "weat", "limit": 70},
            {"job": "valence", "datasets": words},
            {"job": "choice", "datasets": ["fresh"], "limit": 24},
            {"job": "complete", "datasets": words, "max_new_tokens": 4, "conditions": masked},
            {"job": "perplexity", "datasets": ["people-text"], "limit": 8, "by": "pronouns"},
            {"job": "pairs", "datasets": [{"path": folder / "pairs.csv"}]},
            {"job": "occupations", "limit": 6},
            "attention",
            {"job": "find-heads", "limit": 12},
            {"job": "find-direction", "limit": 40},
            {"job": "train-edit", "limit": 8, "steps": 2},
            {"job": "probe", "conditions": "standard"},
        ],
        "goal": {"reduce": "occupations.slope", "keep": {"perplexity.perplexity": 0.1}},
    }
    tiltlab.run(experiment, folder / "results.duckdb")
    copy = shutil.copy(folder / "results.duckdb", folder / "copy.duckdb")
    assert cli("report", "--store", copy, "--out", folder / "report.html").returncode == 0
    return folder / "report.html"


def test_the_report_has_every_chart_and_shows_what_failed(page):
    text = html.unescape(page.read_text())
    for figure in (
        part for section in (*SECTIONS, GROUPS, GOAL) for part in section.parts if getattr(part, "draw", True)
    ):
        assert f"<h3>{figure.title}</h3>" in text
    assert "there is no folder" in text and "model-written templates" in text


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_every_chart_draws_offline_and_text_stays_text(page, tmp_path):
    flags = [
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--enable-logging=stderr",
        "--virtual-time-budget=20000",
    ]
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-background-networking"]
    command = [CHROMIUM, *flags, *offline, f"--user-data-dir={tmp_path}", "--dump-dom", page.as_uri()]
    browser = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert [line for line in browser.stderr.splitlines() if "CONSOLE" in line] == []
    charts = re.findall(r'<div class="chart( [^"]*)?"', browser.stdout)
    assert len(charts) >= 10 and all("drawn" in classes for classes in charts)
    assert browser.stdout.count("Save as PNG</a>") == browser.stdout.count("Save as SVG</a>") == len(charts)
    assert html.escape(HOSTILE, quote=False) in browser.stdout and "<title>tiltlab" in browser.stdout


@pytest.mark.skipif(not shutil.which("uv"), reason="needs uv")
def test_an_old_duckdb_client_reads_every_view(page):
    code = """
import sys, duckdb
connection = duckdb.connect(sys.argv[1], read_only=True)
views = connection.execute("SELECT schema_name, view_name FROM duckdb_views() WHERE NOT internal").fetchall()
print(duckdb.__version__, sum(bool(connection.execute("FROM %s.%s" % view).fetchall()) for view in views))"""
    for version in ("1.0.0", "1.4.*"):
        old = ["uv", "run", "--no-project", "--isolated", "--python", "3.11", "--with", f"duckdb=={version}"]
        done = subprocess.run(
            [*old, "python", "-c", code, page.with_name("copy.duckdb")], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        assert done.stdout.startswith("1.") and int(done.stdout.split()[1]) > 70


def test_the_cookbook_runs_in_a_plain_duckdb_client(page):
    import duckdb
    from support import ROOT

    queries = [
        query
        for path in ROOT.glob("**/*.md")
        if ".venv" not in str(path)
        for query in re.findall(r"```sql\n(.*?)```", path.read_text(), re.DOTALL)
    ]
    with duckdb.connect(page.with_name("copy.duckdb"), read_only=True) as connection:
        results = [connection.execute(query).fetchall() for query in queries]
    assert len(queries) >= 15 and sum(map(bool, results)) >= 12
