"""A direction from a user's file, as repeng and other steering libraries learn them."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from tiltlab.platform.cell import Cell, Control
from tiltlab.platform.editor import Ask, Editor, Remember, refuse_layers_beyond, register_editor, site_sizes
from tiltlab.schemas.edits import Intervention, affine
from tiltlab.schemas.errors import InputError, some_of
from tiltlab.schemas.file.editing import EditSpec
from tiltlab.schemas.file.experiment import Experiment
from tiltlab.schemas.models import OpenModel
from tiltlab.schemas.naming import seed_of

MOST_BYTES, MOST_DIRECTIONS = 1 << 28, 256
_FLOATS = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_LAYER = re.compile(r"(?:(?:.*[._ ])?(?:layer|direction|block|h)s?[._ ]?)?(-?\d+)(?:[._]\D*)?", re.IGNORECASE)
HOW_TO_SAVE = (
    "tiltlab reads numbers from .npy and .safetensors, and never unpickles a file. Save repeng's vector with "
    "safetensors.numpy.save_file({str(layer): v for layer, v in vector.directions.items()}, 'vector.safetensors')."
)


def _numbers(tensor: dict[str, Any]) -> np.ndarray:
    """NumPy has no bfloat16, which is the upper half of a float32."""
    flat = np.frombuffer(tensor["data"], _FLOATS[tensor["dtype"]])
    return ((flat.astype("<u4") << 16).view("<f4") if tensor["dtype"] == "BF16" else flat).reshape(
        tensor["shape"]
    )


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """By name, each as a matrix with a row for each vector."""
    if path.stat().st_size > MOST_BYTES:
        raise InputError(
            f"{path} is larger than the limit of 256 MiB. Give a whole model or an adapter under `models`."
        )
    try:
        if path.suffix.lower() == ".safetensors":
            found = {name: _numbers(tensor) for name, tensor in safetensors.deserialize(path.read_bytes())}
        else:
            with path.open("rb") as file:
                found = {
                    "": np.lib.format.read_array(file, allow_pickle=False).astype(float, casting="same_kind")
                }
    except (ValueError, TypeError, KeyError, MemoryError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} cannot be read ({error}). {HOW_TO_SAVE}") from None
    arrays = {name: np.atleast_2d(np.squeeze(array)).astype(float) for name, array in found.items()}
    for array in arrays.values():
        if array.ndim > 2 or not array.size:
            raise InputError(
                f"{path} holds an array of the shape {array.shape}, and not a vector or a matrix."
            )
        if not np.isfinite(array).all():
            raise InputError(f"{path} holds NaN or infinity.")
    if not arrays:
        raise InputError(f"{path} holds no array.")
    return arrays


@register_editor
class FileVector(Editor):
    key = "edit"
    site = "block"

    @classmethod
    def takes(cls, spec: EditSpec) -> bool:
        return spec.path is not None

    def __init__(self, spec: EditSpec, experiment: Experiment, jobs: Mapping[str, Any]) -> None:
        assert spec.path
        self._spec, self._seed, self._projects = spec, experiment.seed, spec.method == "project"
        self._arrays, self._by_model = read_arrays(spec.path), dict[str, dict[int, np.ndarray]]()
        self.controls = spec.controls.among("random", of="a vector from a file")

    def rank(self, learners: Sequence[Cell]) -> int:
        is_one = not self._projects or self._spec.rows == "layers"
        return 1 if is_one else min(max(min(array.shape) for array in self._arrays.values()), MOST_DIRECTIONS)

    def check(self, model: OpenModel, learners: Sequence[Cell], remember: Remember) -> None:
        sizes, path = site_sizes(model, "block", remember), self._spec.path
        depth, width, arrays = len(sizes), sizes[0].width, {}
        for name, array in self._arrays.items():
            if width not in array.shape:
                raise InputError(
                    f"{path} has vectors of {array.shape[1]} numbers, and those of {model.name} have {width}."
                )
            arrays[name] = array if array.shape[1] == width else array.T
        refuse_layers_beyond(depth, self._spec.layers or [0], model.name)
        found = self._by_layer(arrays, depth)
        if lacking := set(self._spec.layers or ()) - set(found):
            raise InputError(
                f"{path} has no vector for layer {min(lacking)}. It has the layers {some_of(found, 100)}."
            )
        self._by_model[model.name] = found = {
            layer: found[layer] for layer in self._spec.layers or sorted(found)
        }
        refuse_layers_beyond(depth, found, model.name)
        for layer, rows in found.items():
            if len(rows) > (most := MOST_DIRECTIONS if self._projects else 1):
                raise InputError(
                    f"{path} has {len(rows)} vectors for layer {layer}, and this `method` takes at most {most}."
                )
            if not rows.any():
                raise InputError(
                    f"the vector of {path} for layer {layer} is zero. Leave that out of `layers`."
                )

    def _by_layer(self, arrays: dict[str, np.ndarray], depth: int) -> dict[int, np.ndarray]:
        spec = self._spec
        named = [_LAYER.fullmatch(name) for name in arrays]
        if len(arrays) > 1 or named[0]:
            numbers = [int(found[1]) + (depth if found[1][0] == "-" else 0) for found in named if found]
            if len(set(numbers)) < len(arrays) or min(numbers) < 0:
                raise InputError(
                    f"{spec.path} has {some_of(arrays)}. Name each tensor for a layer, as in direction.6."
                )
            return dict(zip(numbers, arrays.values(), strict=True))
        (rows,) = arrays.values()
        fits = len(rows) > 1 and len(rows) in (depth, depth + 1, len(spec.layers or ()))
        if fits and self._projects and not spec.rows:
            raise InputError(
                f"{spec.path} has {len(rows)} rows. Say what they are: `rows: layers` or `rows: directions`."
            )
        if spec.rows == "layers" or (len(rows) > 1 and not self._projects and not spec.rows):
            if not fits:
                raise InputError(
                    f"{spec.path} has {len(rows)} rows. It needs one for each of the `layers`, or of the model's {depth}."
                )
            # One more row than layers is for the embeddings, which come first among a model's hidden states.
            layers = range(depth) if len(rows) >= depth else spec.layers or ()
            return dict(zip(layers, rows[-depth:, None], strict=True))
        if not spec.layers:
            raise InputError(
                f"{spec.path} does not say which layers it is for. Give `layers`, counted from 0."
            )
        return dict.fromkeys(spec.layers, rows)

    def edits(self, model: OpenModel, control: Control | None, product: Any, ask: Ask) -> Intervention:
        """A control is as long, or removes as many directions."""
        edits, strength = [], self._spec.strength
        for layer, rows in self._by_model[model.name].items():
            _, sizes, basis = np.linalg.svd(rows, full_matrices=False)
            basis = basis[sizes > 1e-6 * sizes[0]]
            if control:
                rng = np.random.default_rng(seed_of(self._seed, "vector", layer, control.number))
                basis = np.linalg.qr(rng.normal(size=basis.T.shape))[0].T
                rows = basis * sizes[0]
            if self._projects:
                edits.append(affine("block", layer, -strength * basis, basis))
            else:
                edits.append(affine("block", layer, b=strength * rows[0]))
        return Intervention(tuple(edits))
