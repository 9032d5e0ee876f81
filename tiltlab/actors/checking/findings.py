"""What `tiltlab check` finds."""

from typing import Literal, NamedTuple

from tiltlab.schemas.edits import Intervention


class Finding(NamedTuple):
    subject: str
    verdict: Literal["ok", "FAILED", "skipped", "note", ""]  # empty for a plain fact
    detail: str


class Texts(NamedTuple):
    """An engine's greedy continuations: each one's tokens, and where the new ones start."""

    engine: str
    masked: bool
    spans: list[tuple[tuple[int, ...], int]]
    maps: Intervention | None = None  # low-rank edits, under which they were written


def judged(subject: str, passed: bool, detail: str) -> Finding:
    return Finding(subject, "ok" if passed else "FAILED", detail)
