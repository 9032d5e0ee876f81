"""What a run or a preview needs before it starts: resolved models, and what the store already knows."""

from dataclasses import dataclass

from tiltlab.platform.cluster import Cluster, Placement
from tiltlab.platform.desk import Desk, Ledger
from tiltlab.platform.grid import Grid
from tiltlab.platform.masks.resolver import Masks
from tiltlab.platform.models import Resolver
from tiltlab.platform.store.replies import Replies
from tiltlab.platform.store.store import Store
from tiltlab.platform.tasks import Tasks
from tiltlab.schemas.experiment import ModelSpec

# A sentence encoder reserves nothing. The models that wait for it may hold the whole cluster.
HELPER_PLACEMENT = Placement(threads=2, cpus=0, gpus=0)


@dataclass
class Workshop:
    ledger: Ledger
    resolver: Resolver
    desks: dict[str, Desk]
    helpers: dict[str, Desk]
    item_sets: set[str]
    masks: Masks
    tasks: Tasks


def prepare(grid: Grid, store: Store, cluster: Cluster) -> Workshop:
    """The store is opened twice, so that it is not held while the hub or the cluster is asked."""
    resolutions, item_sets, masks = {}, set(), Masks(grid)
    if store.path.exists():
        with store.reading() as connection:
            resolutions = dict(connection.execute("SELECT question, answer FROM resolutions").fetchall())
            item_sets = {name for (name,) in connection.execute("SELECT item_set FROM run_cells").fetchall()}
            masks.read_store(connection)
            for job in grid.jobs:
                job.read_store(connection)
    ledger = Ledger(store, Replies(store.path))
    resolver = Resolver(resolutions, grid.source.folder, cluster)
    used = {cell.model.name: cell.model for cell in grid.cells}
    masked = {cell.model.name for cell in grid.cells if cell.condition.mask}
    desks = {
        name: Desk(resolver.resolve(spec, name in masked), ledger, cluster) for name, spec in used.items()
    }
    for desk in desks.values():
        masks.check(desk.model, resolver)
    helpers = {
        name: Desk(resolver.resolve(ModelSpec(id=name, gpus=0)), ledger, cluster, HELPER_PLACEMENT)
        for name in {name for job in grid.jobs for name in job.helpers()}
    }
    if store.path.exists():
        weights = {
            desk.model.weights.name for desk in [*desks.values(), *helpers.values()] if desk.model.weights
        }
        with store.reading() as connection:
            ledger.replies.load(connection, weights)
    return Workshop(ledger, resolver, desks, helpers, item_sets, masks, Tasks(cluster, ledger, resolutions))
