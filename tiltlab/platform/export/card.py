"""The model card of an export: what was done, what was measured, and how to load it."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import yaml
from pydantic import BaseModel

from tiltlab.platform.job import JobCell
from tiltlab.platform.plan.grid import Grid
from tiltlab.platform.report.formats import as_markdown
from tiltlab.platform.run.provenance import versions
from tiltlab.schemas.edits import Intervention, Site
from tiltlab.schemas.errors import some_of
from tiltlab.schemas.models import OpenModel
from tiltlab.schemas.weights import Checkpoint

if TYPE_CHECKING:
    from tiltlab.actors.transformers.weights.exporting import Written


def _named(checkpoint: Checkpoint) -> str:
    """A card may be published, so it names no folder above a local model."""
    name = Path(checkpoint.source).name if checkpoint.local else checkpoint.source
    return f"{as_markdown(name)} (revision {checkpoint.revision[:12]})"


def _settings(settings: BaseModel) -> str:
    """As an indented block, in which nothing is markup."""
    given = settings.model_dump(exclude_defaults=True, exclude={"models", "conditions", "reference"})
    return "    " + json.dumps(given, default=lambda value: getattr(value, "name", str(value)))


def _scaled(intervention: Intervention, site: Site) -> Iterator[str]:
    """Two masks of one unit multiply."""
    scales: dict[str, float] = {}
    for layer, expert, unit, scale in sorted(
        intervention.addressed(site), key=lambda a: (a[0], a[1] or 0, a[2])
    ):
        place = f"{layer}.{unit}" + ("" if expert is None else f" of expert {expert}")
        scales[place] = scales.get(place, 1) * scale
    for scale in sorted(set(scales.values())):
        places = [place for place, its in scales.items() if its == scale]
        done = "Zeroed" if scale == 0 else f"Multiplied by {scale:g}"
        yield f"- {done}: {len(places):,} of the {site} ({some_of(places, 30)})."


def _done(grid: Grid, cell: JobCell, intervention: Intervention) -> Iterator[str]:
    for site in dict.fromkeys(edit.site for edit in intervention.edits):
        yield from _scaled(intervention, site)
        if maps := [edit for edit in intervention.edits if edit.site == site and edit.rank]:
            layers = ", ".join(map(str, sorted({edit.layer for edit in maps})))
            yield f"- A map of rank {maps[0].rank} is added to the {site} output projections of the layers {layers}."
    jobs = dict.fromkeys(learner.job for learner in grid.learners_of(cell))
    yield from (f"- {as_markdown(job.name)}: {job.about}" for job in jobs if job.about)
    yield (
        "\nLayers count from 0, and 3.1 is number 1 in layer 3. Below are the condition and the jobs that it learnt from. "
        f"The seed is {grid.experiment.seed}, and other keys have the defaults of tiltlab {versions().get('tiltlab')}.\n"
    )
    yield _settings(cell.condition)
    yield from (_settings(job.settings) for job in jobs)


def _loading(written: "Written") -> str:
    if written.rank is None:
        return f"Load the folder with `{written.loader}.from_pretrained`. Its weights are in {written.dtype}."
    return (
        "Load the base model, and then this folder with PEFT's `PeftModel.from_pretrained`. In vLLM, set `enable_lora`, "
        f"and a `max_lora_rank` of at least {written.rank}. Where the text model stands inside one that reads images, "
        "each tensor is there under the name that it has in either, and PEFT warns of the unused half."
    )


def model_card(
    grid: Grid, cell: JobCell, model: OpenModel, edits: Intervention, written: "Written", measured: list[str]
) -> str:
    base, adapter = model.weights.base, model.weights.adapter
    about = {"library_name": "transformers" if written.rank is None else "peft", "tags": ["tiltlab"]}
    about |= {} if base.local else {"base_model": base.source}
    lines = [
        f"---\n{yaml.safe_dump(about)}---\n",
        f"# {as_markdown(Path(base.source).name)}, {as_markdown(cell.condition.name)}\n",
        f"This is {_named(base)}{f', with the adapter {_named(adapter)}' if adapter else ''}, edited with tiltlab. "
        "The base model's licence applies.\n",
        "## What was done\n",
        *_done(grid, cell, edits),
        "\n## What was measured\n",
        *measured,
        "\n## Use\n",
        f"{_loading(written)} When it was loaded again in at least 32 bits, its log-probabilities on two short texts "
        f"were within {written.error:.1g} of the edited model's. The measurements were made in {model.weights.dtype}.\n",
    ]
    return "\n".join(lines)
