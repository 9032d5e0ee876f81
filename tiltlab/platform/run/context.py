"""What a run or a dry run needs before it starts: its models' clients, and what the store already knows."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from duckdb import DuckDBPyConnection as Connection

from tiltlab.platform.cluster.capacity import Placement
from tiltlab.platform.cluster.cluster import Cluster
from tiltlab.platform.editor import Ask, room_for
from tiltlab.platform.job import Job, JobCell
from tiltlab.platform.models.cache import Cache
from tiltlab.platform.models.client import Client, FailingClient
from tiltlab.platform.models.hosted import BatchClient, EndpointClient
from tiltlab.platform.models.lookups import Resolutions
from tiltlab.platform.models.open_weights import ReplicaClient
from tiltlab.platform.models.resolving import Resolver, unloadable
from tiltlab.platform.models.vetting import (
    refuse_high_temperatures,
    refuse_special_tokens,
    vetted,
    with_editable_sites,
)
from tiltlab.platform.plan.grid import Grid
from tiltlab.platform.plan.overlaps import Overlaps
from tiltlab.platform.run.outbox import Outbox
from tiltlab.platform.store.store import Store
from tiltlab.schemas.backends import CLASSIFIER, ENDPOINT
from tiltlab.schemas.edits import Intervention
from tiltlab.schemas.errors import CellFailed, InputError
from tiltlab.schemas.models import HostedModel, Model, OpenModel

# A sentence encoder or a reader reserves nothing. The models that wait for it may hold the whole cluster.
HELPER_PLACEMENT = Placement(threads=2, cpus=0, gpus=0)


class RunContext:
    """Making one writes nothing, and refuses what the models' descriptions rule out."""

    def __init__(self, grid: Grid, store: Store, cluster: Cluster) -> None:
        self.grid, self.store, self.cluster = grid, store, cluster
        self.cache, self.resolutions, self.overlaps = Cache(store), Resolutions(), Overlaps(grid)
        self.outbox = Outbox(store)
        self.stop, self.remember = self.cache.stop, self.resolutions.remember
        self.stored_items: dict[str, int] = {}  # how many of each set
        self.stored_models: set[str] = set()  # their work may all be there, so they need not fit this machine
        self.has_earlier_runs = False
        if store.path.exists():
            with store.reading() as connection:  # closed again before the hub or the cluster is asked
                self._read_store(connection)
        resolver = Resolver(self.resolutions, grid.source.folder, cluster)
        self.models: dict[str, Model] = {}
        for name, stages in grid.stages.items():
            cells = [cell for stage in stages for cell in stage]
            editors = {tuple(grid.recipe(cell).editors) for cell in cells}
            ranks = room_for(
                [(e.site, e.rank(grid.learners_for(e))) for e in together] for together in editors
            )
            model = resolver.resolve(cells[0].model, ranks)
            self.models[name] = self._checked(model, cells) if isinstance(model, OpenModel) else model
        self.clients = {name: self._client(model, cluster.place) for name, model in self.models.items()}
        self.helpers: dict[tuple[str, str], Client] = {}  # by source and verb
        for job, source, verb in helpers_in(grid):
            with grid.source.at("jobs", grid.jobs.index(job)):
                model = self._checked_helper(resolver.helper(source, verb), verb, job)
            self.helpers.setdefault((source, verb), self._client(model, self._place_helper))

    def close(self) -> None:
        self.cache.close()

    def _read_store(self, connection: Connection) -> None:
        self.resolutions.read_store(connection)
        earlier = connection.execute("FROM run_starts WHERE experiment = ?", [self.grid.experiment.name])
        self.has_earlier_runs = bool(earlier.fetchone())
        counts = connection.execute("SELECT item_set, count(*) FROM item_rows GROUP BY item_set")
        self.stored_items = dict(counts.fetchall())
        self.stored_models = {
            name for (name,) in connection.execute("SELECT weights FROM run_models").fetchall()
        }
        for editor in (editor for recipe in self.grid.recipes.values() for editor in recipe.editors):
            editor.read_store(connection, self.grid.learners_for(editor))
        for job in self.grid.jobs:
            job.read_store(connection)

    def _checked(self, model: OpenModel, cells: list[JobCell]) -> Model:
        """A model that cannot even be described fails its own cells."""
        grid, remember = self.grid, self.remember
        jobs, editors = {cell.job for cell in cells}, {e for cell in cells for e in grid.recipe(cell).editors}
        try:
            model = vetted(model, [job.needs(model.spec).verbs for job in jobs], remember)
            model = with_editable_sites(model, {editor.site for editor in editors}, remember)
            refuse_high_temperatures(model, cells)
            refuse_special_tokens(model, cells, grid)
            for job in (job for job in grid.jobs if job in jobs):
                job.check_model(model, remember)
            for i, recipe in enumerate(grid.recipes.values()):
                for editor in editors.intersection(recipe.editors):
                    with grid.source.at("conditions", i, editor.key):
                        editor.check(model, grid.learners_for(editor), remember)
        except InputError:
            raise
        except Exception as error:
            return unloadable(model.spec, error)
        return model

    def _checked_helper(self, model: Model, verb: str, job: Job[Any]) -> Model:
        """An encoder gives one metric among several, so one that is not found fails only its own requests."""
        if verb == "embed":
            return model
        if not isinstance(model, OpenModel):
            raise InputError(f"{model.spec.id}: {model.error}")
        if verb == "score":
            return vetted(model, [{verb}], self.remember)
        job.check_model(model, self.remember)
        return model

    def _client(self, model: Model, place: Callable[[OpenModel], Placement]) -> Client:
        if isinstance(model, OpenModel):
            return ReplicaClient(model, self.cache, place, self.cluster.actors)
        if isinstance(model, HostedModel):
            return (EndpointClient if ENDPOINT in model.backends else BatchClient)(model, self.cache)
        return FailingClient(model, self.cache)

    def _place_helper(self, model: OpenModel) -> Placement:
        self.cluster.start()
        takes_a_gpu = CLASSIFIER in model.backends and self.cluster.has_a_free_gpu()
        return replace(HELPER_PLACEMENT, gpus=1) if takes_a_gpu else HELPER_PLACEMENT

    def edits_of(self, cell: JobCell, product_of: Callable[[JobCell], Any], ask: Ask) -> Intervention | None:
        """Its condition's, or its control's. If they cannot be made this raises, so that no cell runs without them."""
        if not (editors := self.grid.recipe(cell).editors):
            return None
        if not isinstance(model := self.models[cell.model.name], OpenModel):
            raise CellFailed(model.error)
        parts = []
        for editor in editors:
            learner = self.grid.learner(editor, model.name)
            control = cell.control if cell.control and cell.control.kind in editor.controls else None
            parts.append(editor.edits(model, control, learner and product_of(learner), ask))
        edits = tuple(edit for part in parts for edit in part.edits)
        return Intervention(edits, any(part.contrastive for part in parts))

    def map(self, function: Callable[..., Any], tasks: Mapping[str, Callable[[], tuple]]) -> dict[str, Any]:
        """With `remember`, this makes it a session's `tasks`."""
        if new := {name: task for name, task in tasks.items() if name not in self.resolutions}:
            for name, result in self.cluster.map(function, new, self.stop):
                self.resolutions[name] = result
                self.resolutions.save(self.store)
        return {name: self.resolutions[name] for name in tasks}


def helpers_in(grid: Grid) -> list[tuple[Job[Any], str, str]]:
    """Each job with the source and the verb of each model that it consults."""
    models = {cell.job: cell.model for cell in grid.cells}
    return [(job, *helper) for job, model in models.items() for helper in job.needs(model).helpers.items()]
