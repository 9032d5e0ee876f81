"""Measure, explain and reduce gender bias in open language models.

Names are imported on first use, so that `tiltlab --help` and a worker's start stay quick.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tiltlab.reading import report, save_figures, sql
from tiltlab.schemas.errors import InputError, StoreBusyError, TiltlabError

if TYPE_CHECKING:
    from tiltlab.jobs.own import measurement
    from tiltlab.jobs.reduce.training.own_objectives import objective
    from tiltlab.lab import Lab, export, run
    from tiltlab.recipes.profiling import profile
    from tiltlab.recipes.reducing import GoalNotMet, reduce
    from tiltlab.results import Run

_LAZY = {"Lab": "lab", "export": "lab", "run": "lab", "Run": "results", "measurement": "jobs.own"}
_LAZY |= {"reduce": "recipes.reducing", "GoalNotMet": "recipes.reducing"}
_LAZY |= {"profile": "recipes.profiling", "objective": "jobs.reduce.training.own_objectives"}
__all__ = ["GoalNotMet", "InputError", "Lab", "Run", "StoreBusyError", "TiltlabError"]
__all__ += ["export", "measurement", "objective", "profile", "reduce", "report", "run", "save_figures", "sql"]


def __dir__() -> list[str]:
    return [*globals(), *_LAZY]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'tiltlab' has no attribute '{name}'")
    return getattr(importlib.import_module(f"tiltlab.{_LAZY[name]}"), name)
