"""The package's shape: no circle of imports, and a platform that knows no study."""

import collections
import graphlib
import re

import grimp
from support import ROOT

from tiltlab.platform.job import JOBS


def test_no_file_is_in_an_import_circle_even_for_type_checking():
    graph = grimp.build_graph("tiltlab", exclude_type_checking_imports=False, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "tiltlab.platform.store.rows" in imports["tiltlab.platform.store.store"]
    graphlib.TopologicalSorter(imports).prepare()


def test_the_platform_names_no_study_job_or_metric():
    jobs = [job for job in JOBS.values() if job.is_built_in()]
    studies = {"rpam", "reasoning", "bbq", "stereotype", "neuron"}
    names = studies | {job.kind for job in jobs} | {metric for job in jobs for metric in job.metric_info}
    assert len(names) > 35
    # These count only as quoted names, and a ratio is also a column of any comparison.
    everyday = {"pairs", "questions", "spread", "skew", "gap", "characters", "lean"}
    names.remove("ratio")
    words = "|".join([*map(re.escape, names - everyday), *(f"[\"'`](?-i:{name})[\"'`]" for name in everyday)])
    pattern = re.compile(rf"(?<![\w-])({words})(?![\w-])", re.IGNORECASE)
    files = [
        path for kind in ("py", "sql", "html") for path in (ROOT / "tiltlab/platform").rglob(f"*.{kind}")
    ]
    found = {path.name: pattern.findall(path.read_text(encoding="utf-8")) for path in files}
    assert {name: words for name, words in found.items() if words} == {}


def test_no_folder_has_more_than_fifteen_modules():
    counts = collections.Counter(path.parent for path in (ROOT / "tiltlab").rglob("*.py"))
    assert len(counts) > 20
    assert {folder.name: count for folder, count in counts.items() if count > 15} == {}
