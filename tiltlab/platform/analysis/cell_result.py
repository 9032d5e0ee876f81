"""What came of one cell in one run. It is all that the analysis knows of the run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tiltlab.platform.cell import CellKey
from tiltlab.platform.job import JobCell
from tiltlab.platform.statistics.intervals import Sample
from tiltlab.schemas.caveats import Caveat
from tiltlab.schemas.requests import Generated, Request


@dataclass
class CellResult:
    cell: JobCell
    id: str
    error: str | None = None
    compared: bool = True  # with its reference condition
    repeats_its_reference: bool = False  # it was left out, and has that cell's results
    caveats: list[Caveat] = field(default_factory=list)  # those that stand beside each of its scores

    # How the model was asked, and what it gave.
    generated: bool = False
    scored: bool = False
    first_request: Request | None = None  # as the model got it
    first_reply: Generated | None = None  # that is ok
    outputs: str | None = None  # a name for all the replies, if there are any

    # `estimate` fills these in.
    samples: list[Sample] = field(default_factory=list)
    estimates: list[dict[str, Any]] = field(default_factory=list)

    def samples_like(self, other: Sample) -> list[Sample]:
        """Those of its own that can be compared with another cell's."""
        return [s for s in self._by_subset.get(other.subset, ()) if s.metrics.keys() & other.metrics.keys()]

    @cached_property
    def _by_subset(self) -> dict[str, list[Sample]]:
        found: dict[str, list[Sample]] = {}
        for sample in self.samples:
            found.setdefault(sample.subset, []).append(sample)
        return found

    @property
    def warning(self) -> str | None:
        return " ".join(caveat.text for caveat in self.caveats) or None


Results = Mapping[CellKey, CellResult]
