"""`tiltlab export`: a condition's edits are made again from stored work, and written as weights."""

import contextlib
import logging
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from psutil import virtual_memory

from tiltlab.actors.description import quantisation_method
from tiltlab.platform.export.card import model_card
from tiltlab.platform.export.measured import measured
from tiltlab.platform.job import JobCell
from tiltlab.platform.models.resolving import footprint_of
from tiltlab.platform.plan.conditions import conditions_of
from tiltlab.platform.plan.experiment_file import Given
from tiltlab.platform.plan.grid import Grid
from tiltlab.platform.run.dry.dry_run import DryRun
from tiltlab.platform.run.experiment_names import plan_for
from tiltlab.platform.run.progress import Progress
from tiltlab.platform.store.store import Store
from tiltlab.schemas.edits import Intervention
from tiltlab.schemas.errors import CellFailed, InputError, TiltlabError, listed, suggest
from tiltlab.schemas.file.condition import CONTRASTIVE, EDITING_KEYS
from tiltlab.schemas.models import OpenModel

log = logging.getLogger(__name__)

NOT_IN_WEIGHTS = {"system", "examples", CONTRASTIVE}


def _cell_for(grid: Grid, model: str, name: str) -> JobCell:
    """A cell of the model under that condition, whether or not a job measures it."""
    by_model = {cell.model.name: cell for cell in grid.cells}
    if model not in by_model:
        raise InputError(f"No job runs on a model '{model}'. {suggest(model, by_model)}")
    conditions = list(conditions_of(by_model[model].model, grid.experiment.conditions, grid.recipes))
    for condition, control in conditions:
        if name not in condition.names:
            continue
        if control:
            raise InputError(f"'{name}' is a control, which is meant to do nothing. Export '{control.of}'.")
        if condition.name != name:
            raise InputError(f"'{name}' is a sweep. Name one of its settings, such as '{condition.name}'.")
        return replace(by_model[model], condition=condition, control=None)
    advice = suggest(name, (each.name for each, control in conditions if not control))
    raise InputError(f"{model} has no condition '{name}'. {advice}")


def _refuse_what_weights_cannot_hold(grid: Grid, cell: JobCell, as_adapter: bool) -> None:
    name, changes, editors = cell.condition.name, set(cell.condition.changes()), grid.recipe(cell).editors
    if not editors:
        raise InputError(f"'{name}' has no `mask` or `edit`, so its weights are those of {cell.model.name}.")
    if held := changes & NOT_IN_WEIGHTS:
        raise InputError(f"'{name}' cannot be exported exactly, since weights cannot hold {listed(held)}.")
    if any(editor.site == "block" for editor in editors):
        raise InputError(
            f"'{name}' cannot be exported exactly. A direction changes a block's output, which carries what earlier "
            "layers wrote, and no weights of that block do. Masks and trained edits can be exported."
        )
    if as_adapter and cell.model.adapter:
        raise InputError(f"{cell.model.name} has an adapter already. Export a checkpoint, which holds both.")
    if others := changes - set(EDITING_KEYS):
        log.warning("The export does not hold %s. Give those to whatever runs it.", listed(others))


@contextlib.contextmanager
def _filling(out: Path) -> Iterator[Path]:
    """A scratch folder, whose files reach `out` once all is well. An existing `out` stays: a shell may be in it."""
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        beside = out if out.exists() else out.parent
        with tempfile.TemporaryDirectory(dir=beside, prefix=".export-") as scratch:
            yield (folder := Path(scratch).absolute() / "model")
            for file in (file for file in folder.iterdir() if file.is_file()):
                shutil.copymode(folder / "README.md", file)  # safetensors lets only the owner read
            if not out.exists():
                folder.rename(out.resolve())
            else:
                for file in list(folder.iterdir()):
                    file.rename(out / file.name)
    except OSError as error:
        raise TiltlabError(f"Cannot export to {out}: {error.strerror or error}.") from None


def _loadable(dry: DryRun, name: str) -> OpenModel:
    if not isinstance(model := dry.models[name], OpenModel):
        raise InputError(f"{name} has no weights to export: {model.error or 'its answers are recorded'}.")
    if method := quantisation_method(model.weights.base):
        raise InputError(f"{name} is quantised with {method}, and cannot be exported. Use its plain weights.")
    needed = footprint_of(model.weights, dry.remember).weight_bytes("float32") / 1e9
    if needed > (memory := virtual_memory().total / 1e9):
        raise InputError(f"Exporting takes {needed:.0f} GB of memory, and this machine has {memory:.0f}.")
    return model


def _edits(dry: DryRun, cell: JobCell, model: OpenModel) -> Intervention:
    for editor in dry.grid.recipe(cell).editors:
        editor.check(model, dry.grid.learners_for(editor), dry.remember)
    try:
        intervention = dry.edits(cell)
    except CellFailed as error:
        raise InputError(f"'{cell.condition.name}' has no edits: {error}") from None
    if intervention is None:
        raise InputError(
            f"{dry.store.path} lacks what '{cell.condition.name}' is learnt from on {model.name}. Run the file "
            "as it is now, and give the export the same --store."
        )
    return intervention


def refuse_a_full_folder(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} exists, and is not overwritten. Choose a new or empty folder.")


def refuse_unfit(given: Given, form: str, store: Store) -> None:
    """What would stop the export of an experiment's last condition, before anything is trained for it."""
    if form not in ("checkpoint", "adapter"):
        raise InputError(
            f"A model cannot be exported as '{form}'. {suggest(form, ['checkpoint', 'adapter'])}"
        )
    with Progress(quiet=True):
        grid = plan_for(given, store)
        name = grid.experiment.models[0].name
        _refuse_what_weights_cannot_hold(
            grid, _cell_for(grid, name, grid.experiment.conditions[-1].name), form == "adapter"
        )
        with DryRun(grid, store) as dry:
            _loadable(dry, name)


def export(given: Given, model_name: str, condition: str, out: Path, as_adapter: bool, store: Store) -> None:
    refuse_a_full_folder(out)
    with Progress():
        grid = plan_for(given, store)
        cell = _cell_for(grid, model_name, condition)
        _refuse_what_weights_cannot_hold(grid, cell, as_adapter)
        store.must_exist()
        with DryRun(grid, store) as dry:
            model = _loadable(dry, model_name)
            intervention = _edits(dry, cell, model)
        results = list(measured(store, grid.experiment.name, model, condition, intervention.name))
        from tiltlab.actors.transformers.weights.exporting import write

        with _filling(out) as folder:
            written = write(model.weights, intervention, folder, as_adapter)
            card = model_card(grid, cell, model, intervention, written, results)
            (folder / "README.md").write_text(card, encoding="utf-8")
        log.info(
            "Wrote %s. Loaded again, its log-probabilities are within %.1g of the edited model's, and up to %.3g from "
            "the unedited one's. README.md is its model card.",
            *(out, written.error, written.change),
        )
