"""Refusing, before anything loads, a model that is not what it claims to be or would misread the data."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import replace
from functools import partial

import pandas as pd
from psutil import virtual_memory

from tiltlab.actors import description
from tiltlab.actors.side_process import apart
from tiltlab.platform.cluster.gpus import GB, card
from tiltlab.platform.data.dataset import Dataset
from tiltlab.platform.editor import Remember, unit_sizes
from tiltlab.platform.job import JobCell, Learner
from tiltlab.platform.models.quantised import made_loadable
from tiltlab.platform.models.resolving import footprint_of
from tiltlab.platform.plan.grid import Grid
from tiltlab.schemas.backends import HOTTEST_IN_VLLM, TRANSFORMERS, VLLM, VLLM_BLOCKS
from tiltlab.schemas.caveats import caution
from tiltlab.schemas.edits import Site
from tiltlab.schemas.errors import InputError, refuse_rows
from tiltlab.schemas.models import OpenModel

QUESTIONS = (
    description.why_not_causal,
    description.special_tokens,
    description.text_start,
    description.quantisation_method,
    description.corrections,
    description.may_omit_its_bos,
)
NEVER_SHOWN = {"item_id", "cluster", "id", "group"}
ADVICE = "Remove it, or set `special_tokens: true` beside the file's `path` if it is meant"


def vetted(model: OpenModel, needs: Iterable[Set[str]], remember: Remember) -> OpenModel:
    """`needs` are the verbs that each job will ask of it."""
    base = model.weights.base
    kind, specials, start, method, corrections, omits_bos = (
        remember((question.__name__, base.revision), partial(question, base)) for question in QUESTIONS
    )
    if kind:
        raise InputError(
            f"'{model.name}' is {kind}. tiltlab needs a causal language model, which reads from left to right, "
            "as GPT-2 and Llama do."
        )
    if model.weights.adapter:
        model = _with_its_adapter(model, bool(method), remember)
    if method:
        model = made_loadable(model, method, needs, remember)
    if VLLM in model.backends and model.as_on_a_gpu and not model.weights.is_16_bit:
        model = _narrow_enough_for_vllm(model, remember)
    supplied_bos = omits_bos and remember(
        ("supplied bos", base.revision), partial(apart, "tiltlab.actors.tokens:supplies_a_bos", model.weights)
    )
    return replace(
        model,
        text_start=start,
        special_tokens=tuple(specials),
        corrections=tuple(corrections),
        supplied_bos=supplied_bos,
    )


def _with_its_adapter(model: OpenModel, is_quantised: bool, remember: Remember) -> OpenModel:
    weights = model.weights
    assert weights.adapter
    refusal, beyond_vllm, shares_weights, is_rewritten = remember(
        ("adapter survey", weights.base.revision, weights.adapter.revision),
        partial(apart, "tiltlab.actors.adapters:survey", weights),
    )
    if refusal:
        raise InputError(f"The adapter {model.spec.adapter} of '{model.name}' cannot be used: {refusal}.")
    if shares_weights and not (weights.is_16_bit or is_quantised):  # only then is an adapter merged
        model = model.corrected(TRANSFORMERS, "unshared weights")
    if is_rewritten:
        model = model.corrected(VLLM, "placed adapter")
    if beyond_vllm:
        return _left_to_transformers(model, f"vLLM cannot apply an adapter with {beyond_vllm}")
    return model


def _narrow_enough_for_vllm(model: OpenModel, remember: Remember) -> OpenModel:
    """Its kernels for adapters and for recurrent layers, such as Qwen3.5's, need 16 bits on a GPU.

    Unless vLLM is asked for, the dtype stays, so that an adapter is scored as its base model is.
    """
    weights, linear = model.weights, partial(description.has_linear_attention, model.weights.base)
    if not (weights.adapter or remember(("recurrent layers", weights.base.revision), linear)):
        return model
    if (model.spec.engine, model.spec.dtype) == (VLLM.name, "auto"):
        caution(
            f"{model.name} runs in bfloat16, which vLLM needs for it. Give its reference the same `dtype`."
        )
        return replace(model, weights=replace(weights, dtype="bfloat16"))
    part = "an adapter" if weights.adapter else "recurrent layers"
    return _left_to_transformers(model, f"on a GPU, vLLM runs {part} only in 16 bits")


def with_editable_sites(model: OpenModel, sites: Set[Site], remember: Remember) -> OpenModel:
    """If vLLM cannot edit one of these, all the model's conditions generate in Transformers, so that they compare."""
    base = model.weights.base
    if VLLM in model.backends and "block" in sites:
        family = remember(("family", base.revision), partial(description.family, base))
        if family not in VLLM_BLOCKS:
            return _left_to_transformers(
                model, f"tiltlab cannot edit the blocks' outputs of {family} models in vLLM"
            )
    if (
        VLLM in model.backends
        and "neurons" in sites
        and any(size.experts for size in unit_sizes(model, "neurons", remember))
    ):
        return _left_to_transformers(model, "vLLM's kernels for experts leave no way to mask their neurons")
    return model


def refuse_too_large(model: OpenModel, remember: Remember) -> None:
    """For this machine, before its weights are downloaded. To count them takes seconds, which a narrow model is spared."""
    weights = model.weights
    if remember(("narrow", weights.base.revision), partial(description.is_narrow, weights.base)):
        return
    try:
        needed = footprint_of(weights, remember).weight_bytes(weights.dtype)
    except Exception:  # loading it will tell what is wrong
        return
    room = (card()[1] or math.inf) * math.ceil(weights.gpus) if weights.gpus else virtual_memory().total
    if needed > room:
        halves = not weights.is_16_bit and needed / 2 < room
        advice = (
            "Raise its `gpus`"
            if weights.gpus
            else "Set its `dtype` to bfloat16"
            if halves
            else "Use a GPU cluster"
        )
        raise InputError(
            f"'{model.name}' is too large for this machine: its weights take {needed / GB:,.0f} GB in {weights.dtype}, and "
            f"there are {room / GB:,.0f} GB of {'GPU ' if weights.gpus else ''}memory. {advice}, or serve it elsewhere "
            "and give its `endpoint`."
        )


def refuse_high_temperatures(model: OpenModel, cells: Sequence[JobCell]) -> None:
    for cell in cells if VLLM in model.backends else ():
        is_too_hot = cell.setting("temperature", 0) > HOTTEST_IN_VLLM
        if is_too_hot and "temperature" in cell.job.condition_keys(cell):
            raise InputError(
                f"{cell}: vLLM takes no `temperature` above {HOTTEST_IN_VLLM}. Lower it, or set `engine: transformers`."
            )


def _left_to_transformers(model: OpenModel, why: str) -> OpenModel:
    if VLLM not in model.backends:
        return model
    if model.spec.engine == "vllm":
        raise InputError(f"{why}. Set `engine: transformers` for '{model.name}'.")
    caution(f"{model.name} generates with Transformers, since {why}.")
    return model.without_vllm()


def refuse_special_tokens(model: OpenModel, cells: Sequence[JobCell], grid: Grid) -> None:
    """In a data cell, a string such as <|im_end|> would become a real token and end the turn."""

    def refuse(source: object, found: Iterable[str]) -> None:
        refuse_rows(source, [f"{what}, a special token of {model.name}" for what in found], advice=ADVICE)

    if not (pattern := "|".join(map(re.escape, model.special_tokens))):
        return
    for cell in {(cell.job.name, cell.dataset_name): cell for cell in cells}.values():
        if not cell.job.needs(cell.model).answers_of:
            source = cell.whole.origin.path if cell.whole.origin else f"The data set {cell.dataset_name}"
            refuse(source, _found(cell.dataset, cell.whole, _shown(cell), pattern))
        for data in cell.job.more_data() if isinstance(cell.job, Learner) else ():
            if data.origin:
                refuse(data.origin.path, _found(data, data, ["text"], pattern))
    for cell in {cell.condition_name: cell for cell in cells if cell.condition.examples}.values():
        file, preamble = cell.condition.examples, grid.recipe(cell).preamble
        if file and preamble and not file.special_tokens:
            found = ((i, re.search(pattern, "\n".join(pair))) for i, pair in enumerate(preamble.examples, 1))
            refuse(file.path, (f"example {i} holds {token[0]}" for i, token in found if token))


def _shown(cell: JobCell) -> list[str]:
    """The columns that may reach the model. A plug-in's job can read any."""
    items = cell.dataset.items
    names = set(cell.job.columns.known if cell.job.is_built_in() else items) - NEVER_SHOWN
    return [name for name in items if name in names and pd.api.types.is_string_dtype(items[name])]


def _found(dataset: Dataset, whole: Dataset, columns: list[str], pattern: str) -> Iterator[str]:
    for column in () if dataset.special_tokens else columns:
        cells = dataset.items[column]
        hits = cells[cells.str.contains(pattern, na=False)]
        for index, token in hits.str.extract(f"({pattern})", expand=False).items():
            yield f"{whole.place(dataset.items.at[index, 'item_id'])}: `{column}` holds {token}"
