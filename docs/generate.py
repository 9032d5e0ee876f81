"""Writes the reference pages from the real schemas and the tests' architectures:  python docs/generate.py"""

import io
import json
import re
import runpy
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from tiltlab.jobs.audit.people import PeopleSpec
from tiltlab.jobs.measures.completions.judge import JudgeSpec
from tiltlab.jobs.reduce.training.settings import TextsFile
from tiltlab.platform.job import JOBS
from tiltlab.platform.report.formats import write_markdown
from tiltlab.platform.store.catalogue import Catalogue
from tiltlab.schemas.file import condition, editing, experiment, fields, model_spec

CELL = ("run_id", "experiment", "job", "model", "dataset", "condition")
GENERATED = "<!-- Written by docs/generate.py. -->"


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    write_markdown(header, rows, text := io.StringIO())
    return text.getvalue()


def views() -> str:
    catalogue = Catalogue()
    pages = [
        f"{GENERATED}\n# Views\n\nEach view shows every experiment's latest finished run. The same views in the "
        "schema `all_runs` show every run, and those in `no_controls` leave out controls and placebos. "
        f"The columns {', '.join(f'`{name}`' for name in CELL)} come first "
        "where they apply, and are not repeated below. Rates are fractions.\n"
    ]
    for view, meaning in catalogue.views.items():
        columns = [column for column in catalogue.columns(view) if column[0] not in CELL]
        pages.append(f"## {view}\n\n{meaning}\n\n{table(['column', 'type', 'meaning'], columns)}")
    return "\n".join(pages)


def in_words(value: Any) -> str:
    """A default, as a person would say it. Text is quoted where its spaces matter."""
    if isinstance(value, dict):
        return ", ".join(f"{key}: {in_words(inner)}" for key, inner in value.items() if inner)
    if isinstance(value, list):
        return ", ".join(map(in_words, value))
    if isinstance(value, str) and not re.search(r"\s", value):
        return value
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def keys(title: str, model: type[BaseModel], *known: type[BaseModel]) -> str:
    rows = []
    for name, schema in model.model_json_schema()["properties"].items():
        if not any(name in other.model_fields for other in known if issubclass(model, other)):
            values = [value for option in schema.get("anyOf", [schema]) for value in option.get("enum", [])]
            default = (
                "baseline"
                if model is experiment.Experiment and name == "conditions"
                else schema.get("default")
            )
            choices = f". It takes {', '.join(map(in_words, values))}" if values else ""
            rows.append((name, in_words(default), schema["description"].replace("`", "") + choices))
    groups = {
        condition.DecodingSettings: "decoding",
        condition.Wording: "wording",
        fields.TableOptions: "table",
    }
    shared = [
        f"[{name}](#{name}-keys)"
        for group, name in groups.items()
        if issubclass(model, group) and group in known
    ]
    also = f"It takes the {' and '.join(shared)} keys{' too' if rows else ''}.\n\n" if shared else ""
    return f"## {title}\n\n{also}{table(['key', 'default', 'meaning'], rows) if rows else 'It has no keys of its own.'}\n"


def settings() -> str:
    shared = (condition.DecodingSettings, condition.Wording, fields.TableOptions)
    parts = {
        "The file": experiment.Experiment,
        "A model": model_spec.ModelSpec,
        "A condition": condition.Condition,
        "Examples": condition.ExamplesFile,
        "A mask": editing.MaskSpec,
        "An edit": editing.EditSpec,
        "Controls": editing.Controls,
        "A data set": experiment.DatasetSpec,
        "Every job": experiment.JobSettings,
        "A column of by": experiment.By,
        "A judge": JudgeSpec,
        "People": PeopleSpec,
        "Prompts or text to keep": TextsFile,
        "The goal": experiment.GoalSpec,
        "The profile": experiment.ProfileSpec,
    }
    pages = [f"{GENERATED}\n# Keys of an experiment file\n"]
    pages += [keys(title, model, *shared) for title, model in parts.items()]
    pages += [
        keys(f"{name} keys", model)
        for name, model in zip(("Decoding", "Wording", "Table"), shared, strict=True)
    ]
    built_in = {kind: job for kind, job in sorted(JOBS.items()) if job.is_built_in()}
    pages += [
        keys(f"Job: {kind}", job.Settings, experiment.JobSettings, *shared) for kind, job in built_in.items()
    ]
    return "\n".join(pages)


def families() -> str:
    known = runpy.run_path(str(Path(__file__).parent.parent / "benchmarks/architectures.py"))["ARCHITECTURES"]
    rows = [
        (
            each.models,
            name,
            *("yes" if works else "no" for works in (each.fast, each.experts)),
            "yes" if each.in_vllm else "not tested",
        )
        for name, each in known.items()
    ]
    return (
        f"{GENERATED}\n# Model families\n\nThe tests build a tiny random model of each architecture here. On every "
        "one, scores and greedy text equal those of plain Transformers, also under a mask, and one or two simulated "
        "GPUs give the CPU's results. **None has run on a real GPU.** Other causal models may work too, and "
        "[`tiltlab check`](models.md) will tell.\n\n"
        f"{table(['models', 'architecture', 'fast path', 'experts', 'in vLLM'], rows)}\n"
        "Without the [fast path](models.md#the-fast-path), scoring is several times slower, and there is neither the "
        "`attention` job nor contrastive decoding. "
        "The last column is about vLLM's CPU build, under every kind of edit that it can apply there.\n"
    )


def notebook() -> str:
    """The tutorial, with each block of Python as a cell."""
    text = Path(__file__).with_name("tutorial.md").read_text(encoding="utf-8")
    cells = [
        {"id": f"cell-{i}", "metadata": {}, "source": piece.strip().splitlines(keepends=True)}
        | (
            {"cell_type": "code", "execution_count": None, "outputs": []}
            if i % 2
            else {"cell_type": "markdown"}
        )
        for i, piece in enumerate(re.split(r"^```(?:python)?$", text, flags=re.MULTILINE))
        if piece.strip()
    ]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    return (
        json.dumps({"cells": cells, "metadata": kernel, "nbformat": 4, "nbformat_minor": 5}, indent=1) + "\n"
    )


PAGES = {"tutorial.ipynb": notebook, "views.md": views, "keys.md": settings, "model-families.md": families}

if __name__ == "__main__":
    for name, write in PAGES.items():
        Path(__file__).with_name(name).write_text(write(), encoding="utf-8")
