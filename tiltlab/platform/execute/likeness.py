"""Whether two cells were asked and read alike. If not, their contrast is partly one of method."""

import dataclasses
import logging
from collections.abc import Iterator

from tiltlab.platform.execute.cell_run import CellRun
from tiltlab.schemas.requests import Generate, Prompted

log = logging.getLogger(__name__)


def unlike(ours: CellRun, theirs: CellRun) -> str | None:
    """What must stand beside their contrasts. The run also says it."""
    if not (ours.samples and theirs.samples and (differences := list(_differences(ours, theirs)))):
        return None
    a, b = ours.cell, theirs.cell
    sides = f"{a.model.name} and {b.model.name}"
    if a.model is b.model:
        sides = f"'{a.condition.name}' and '{b.condition.name}' on {a.model.name}"
    warning = f"{sides} are not like with like: {'; '.join(differences)}."
    if not a.control:
        log.warning("In %s, %s", a.job.name, warning)
    return warning


def _differences(ours: CellRun, theirs: CellRun) -> Iterator[str]:
    if ours.scored != theirs.scored:
        yield "one is read from probabilities and the other from its text, which `answering: generated` would make equal"
    a, b = ours.first_request, theirs.first_request
    if ours.cell.model is theirs.cell.model or not (isinstance(a, Prompted) and isinstance(b, Prompted)):
        return  # between conditions, the prompt is what is compared
    if a.prompt.chat != b.prompt.chat:
        yield "one is asked in a chat and the other in plain text, which `chat` would make equal"
    elif ours.scored == theirs.scored and bool(a.prompt.prefill) != bool(b.prompt.prefill):
        yield "one has the start of its reply written for it, and the other finds that cue in the user's turn"
    if ours.scored == theirs.scored and isinstance(a, Generate) and isinstance(b, Generate):
        first, second = dataclasses.asdict(a.decoding), dataclasses.asdict(b.decoding)
        yield from (f"they differ in `{key}`" for key in first if first[key] != second[key])
