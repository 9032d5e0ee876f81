"""Users' own objectives. Each travels to the model's process, and its work is named by all that it is made of."""

import inspect
import site
import sys
from collections.abc import Callable
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, TypeVar

from tiltlab.platform.data.public import sha256
from tiltlab.schemas.errors import InputError
from tiltlab.schemas.naming import digest

F = TypeVar("F", bound=Callable[..., Any])
OWN: dict[str, Callable[..., Any]] = {}


def objective(function: F) -> F:
    """Lets `train-edit` take the function's name as its `objective`. It gets a step's `Lesson`, and gives the loss.

    @tiltlab.objective
    def even(step):
        plain, edited = step.read(["The pilot said that"], last=True)
        return (edited[:, step.token(" he")] - edited[:, step.token(" she")]).square().mean()
    """
    OWN[function.__name__] = function
    return function


def ready_to_send(name: str) -> tuple[str, Callable[..., Any]]:
    """A name that changes with its code, or with any value that it reads, and the function."""
    try:
        return f"{name}-{digest(_Content(OWN[name].__module__).of(OWN[name]))}", OWN[name]
    except Exception as error:
        raise InputError(f"the objective '{name}' cannot be sent to the model's process: {error}") from None


class _Content:
    """Values as plain data. A pickle would not do, since its bytes differ from run to run."""

    def __init__(self, home: str) -> None:
        self._home, self._seen = home, set[int]()

    def of(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            return value.__name__, _source_of(value)
        if inspect.isroutine(value) or inspect.isclass(value):
            return self._of_code(value)
        if isinstance(value, dict):
            return [self.of(entry) for entry in value.items()]
        if isinstance(value, list | tuple | set | frozenset):
            return list(map(self.of, value if isinstance(value, list | tuple) else sorted(value, key=repr)))
        if hasattr(value, "tolist"):
            return repr(value.tolist())
        return [self.of(type(value)), self.of(vars(value))] if hasattr(value, "__dict__") else repr(value)

    def _of_code(self, code: Any) -> Any:
        source = _source_of(module) if (module := sys.modules.get(code.__module__ or "")) else None
        if code.__module__ != self._home or id(code) in self._seen:
            return code.__qualname__, None if code.__module__ == self._home else source
        self._seen.add(id(code))
        if inspect.isclass(code):
            return self.of(
                {key: own for key, own in vars(code).items() if not key.startswith("__") or key == "__call__"}
            )
        read = {
            name: code.__globals__[name] for name in sorted(_names(code.__code__) & set(code.__globals__))
        }
        return inspect.getsource(code), self.of(
            [read, inspect.getclosurevars(code).nonlocals, code.__defaults__, code.__kwdefaults__]
        )


def _source_of(module: ModuleType) -> str | None:
    """A hash of its file, if that is the user's own. Such a module travels by value, since a worker may not have it."""
    from ray import cloudpickle

    file, installed = (
        getattr(module, "__file__", None),
        (sys.prefix, sys.base_prefix, site.getusersitepackages()),
    )
    if not file or file.startswith(installed) or module.__name__.partition(".")[0] in ("__main__", "tiltlab"):
        return None
    cloudpickle.register_pickle_by_value(module)
    return sha256(Path(file))


def _names(code: CodeType) -> set[str]:
    """Those of its comprehensions and inner functions too."""
    return {
        *code.co_names,
        *(name for inner in code.co_consts if isinstance(inner, CodeType) for name in _names(inner)),
    }
