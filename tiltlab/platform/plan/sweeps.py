"""A condition or a model with `sweep` stands for one for each combination of the values."""

import itertools
import json
import math
from collections import Counter
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from tiltlab.schemas.errors import InputError, suggest
from tiltlab.schemas.file.condition import Condition
from tiltlab.schemas.file.editing import EditSpec, MaskSpec
from tiltlab.schemas.file.fields import Sweepable, Swept, typed
from tiltlab.schemas.file.model_spec import ModelSpec

KINDS: dict[str, type[Sweepable]] = {"model": ModelSpec, "condition": Condition}
FOLDERS = ("id", "adapter")  # a setting is named for the last part of these
NOT_SWEPT = ("name", "models", "reference", "sweep")
SHORT_FORMS = {"edit": "from", "examples": "path"}
INNER_KEYS = {"mask": MaskSpec.model_fields, "edit": EditSpec.model_fields}
LONGEST_LABEL = 24
MAX_CELLS = 100_000


def settings(kind: str, entry: Any, room: int) -> Iterator[tuple[Any, Swept | None]]:
    """The models or conditions that an entry stands for, as they would be written. There is `room` for so many."""
    if not (isinstance(entry, dict) and (sweep := entry.get("sweep"))):
        yield entry, None
        return
    if not isinstance(sweep, dict):
        raise InputError("this should be keys with lists of values, as in {edit.strength: [0.5, 1]}")
    if not isinstance(name := entry.get("name", entry.get("id")), str | int | float):
        raise InputError(f"a {kind} with a sweep needs a `name`")
    choices, name = (
        [_choices(kind, str(key), values, entry) for key, values in sweep.items()],
        str(name).strip(),
    )
    if (count := math.prod(map(len, choices))) > room:
        raise InputError(f"with its jobs, {count:,} settings are more than the limit of {MAX_CELLS:,} cells.")
    for combination in itertools.product(*choices):
        labels, values = zip(*combination, strict=True)
        setting = entry | {"name": f"{name}/{','.join(labels)}"}
        del setting["sweep"]
        for key, value in zip(sweep, values, strict=True):
            setting = _with(setting, key.split("."), value, key)
        yield setting, Swept(name, dict(zip(sweep, values, strict=True)))


def mark(setting: Sweepable, swept: Swept) -> None:
    """The values are taken from the valid setting, whose keys have decided what is text and what a number."""
    whole, values = setting.model_dump(mode="json"), {}
    for key, written in swept.parameters.items():
        valid: Any = whole
        for step in key.split("."):
            valid = valid[int(step)] if isinstance(valid, list) else valid[step]
        if isinstance(written, dict) or isinstance(valid, dict):
            values[key] = typed(written)
        else:
            values[key] = str(written) if isinstance(valid, str) else valid
    setting._swept = Swept(swept.name, values)


def _choices(kind: str, key: str, values: Any, entry: dict[str, Any]) -> list[tuple[str, Any]]:
    """Each value with its part of the name. Values that would make a poor name are numbered."""
    steps, keys = key.split("."), list(map(str, entry["sweep"]))
    if not all(steps) or steps[0] in NOT_SWEPT:
        raise InputError(f"`{key}` cannot be swept")
    if steps[0] not in (known := KINDS[kind].model_fields):
        inner = [f"{outer}.{name}" for outer in INNER_KEYS if outer in entry for name in INNER_KEYS[outer]]
        raise InputError(f"a {kind} has no key '{key}'. {suggest(key, [*inner, *known])}")
    if outer := [other for other in keys if key.startswith(f"{other}.")]:
        raise InputError(f"`{key}` is part of `{outer[0]}`, which is swept too")
    if not (isinstance(values, list) and values):
        raise InputError(f"`{key}` needs a list of values, as in [0.5, 1]")
    if repeated := [text for text, n in Counter(json.dumps(v, default=str) for v in values).items() if n > 1]:
        raise InputError(f"`{key}` has the value {repeated[0][:60]} twice")
    labels = [_label(PurePath(str(value)).name if key in FOLDERS else value) for value in values]
    if not all(0 < len(label) <= LONGEST_LABEL for label in labels) or len(set(labels)) < len(labels):
        labels = [f"#{number}" for number in range(1, len(values) + 1)]
    short = steps[-1] if [other.split(".")[-1] for other in keys].count(steps[-1]) == 1 else key
    return [(f"{short}={label}", value) for label, value in zip(labels, values, strict=True)]


def _label(value: Any) -> str:
    if isinstance(value, list):
        parts = [_label(part) for part in value]
        return "+".join(parts) if all(parts) else ""
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return str(value) if not isinstance(value, dict) and str(value).isprintable() else ""


def _with(written: Any, steps: list[str], value: Any, key: str) -> Any:
    """A copy that has the value at the end of the steps, which are the rest of the key."""
    if not steps:
        return value
    step, *rest = steps
    if isinstance(written, list):
        if not (step.isdecimal() and (i := int(step)) < len(written)):
            raise InputError(f"`{key}` passes through a list. Number its entry from 0, as in edit.0.strength")
        return [*written[:i], _with(written[i], rest, value, key), *written[i + 1 :]]
    if isinstance(written, str) and (long := SHORT_FORMS.get(key.partition(".")[0])):
        written = {long: written}
    if not isinstance(written := {} if written is None else written, dict):
        raise InputError(f"`{key}` is inside a key that has the value {written!r}, and no keys of its own")
    return written | {step: _with(written.get(step), rest, value, key)}
