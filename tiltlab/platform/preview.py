"""A dry run: the cells, how much of their work is stored, and a sample of the exact prompts."""

import contextlib
import json
import os
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from typing import Any, TextIO

import rich.filesize

from tiltlab.actors.replica import describe
from tiltlab.platform.cell import Cell, Postponed, Session
from tiltlab.platform.cluster import Cluster
from tiltlab.platform.desk import Desk
from tiltlab.platform.formats import write_table
from tiltlab.platform.grid import plan
from tiltlab.platform.progress import Progress
from tiltlab.platform.scheduler import slices
from tiltlab.platform.store.store import Store
from tiltlab.platform.workshop import Workshop, prepare
from tiltlab.schemas.requests import Count, Counted, Generate, Reply, Request, Score
from tiltlab.schemas.weights import Mask, Weights


def preview(
    given: str | os.PathLike[str] | Mapping[str, Any], store: Store, address: str | None, out: TextIO
) -> None:
    with Progress(), contextlib.closing(Cluster(address, only_looking=True)) as cluster:
        grid = plan(given)
        workshop = prepare(grid, store, cluster)
        with contextlib.closing(workshop.ledger.replies):
            looks = {cell: _look(cell, workshop) for cell in grid.cells if cell.job.finds_neurons}
            for desk in workshop.desks.values():
                _assign_masks(desk, [cell for cell in grid.cells if cell.model is desk.model.spec], workshop)
            looks |= {cell: _look(cell, workshop) for cell in grid.cells if cell not in looks}
    rows = [
        (c.job.name, c.model.name, c.dataset_name, c.condition_name, len(c.dataset.items), stored, missing)
        for c, (stored, missing, _) in looks.items()
    ]
    write_table(["job", "model", "dataset", "condition", "items", "stored", "to_compute"], rows, out)
    print("\nWork that depends on a chain or on neurons is counted once those exist.", file=out)
    _show_disk(grid.cells, workshop, out)
    for reason in grid.left_out:
        print(f"Left out: {reason}.", file=out)
    for desk in workshop.desks.values():
        if desk.model.error:
            print(f"Will fail: {desk.model.name}: {desk.model.error}", file=out)
    _show_prompts({cell: request for cell, (*_, request) in looks.items() if request}, workshop, out)


def _assign_masks(desk: Desk, cells: list[Cell], workshop: Workshop) -> None:
    def count(request: Count) -> Reply:
        return (desk.stored([request], desk.names([request], None)) or [Counted(status="failed")])[0]

    workshop.masks.assign(desk.model, cells, count)
    for cell in cells:
        if cell.condition.mask and cell.mask is None:  # not found yet, so none of its work can be stored
            cell.mask = Mask(((-1, -1, 0.0),))


def _look(cell: Cell, workshop: Workshop) -> tuple[int, int, Request | None]:
    works: set[str] = set()
    example = None
    for part in slices(cell):
        session = Session(cell, workshop, "preview")
        with contextlib.suppress(Postponed):
            cell.job.measure(session, cell.dataset.items.iloc[part])
        works.update(work for _, work in session.asked)
        example = example or next((request for request, _ in session.asked), None)
    stored = sum(work in workshop.ledger.replies for work in works)
    return stored, len(works) - stored, example


def _show_disk(cells: list[Cell], workshop: Workshop, out: TextIO) -> None:
    states: dict[str, int] = defaultdict(int)
    for cell in cells:
        states[cell.model.name] += cell.job.states_kept(cell)
    for model, count in states.items():
        if count and (weights := workshop.desks[model].model.weights):
            with contextlib.suppress(OSError, ValueError):  # a model that cannot load is reported by the run
                config = _tokens(weights).config
                size = rich.filesize.decimal(count * config.num_hidden_layers * config.hidden_size * 2)
                print(
                    f"Hidden states of {model} take about {size} in {workshop.ledger.replies.states.folder}.",
                    file=out,
                )


@cache
def _tokens(weights: Weights) -> Any:
    from tiltlab.actors.tokens import Tokens

    return Tokens(weights)


def _show_prompts(examples: dict[Cell, Request], workshop: Workshop, out: TextIO) -> None:
    shown = set()
    for cell, request in examples.items():
        text = request.text
        if isinstance(request, Score | Generate) and request.prompt.chat:
            try:
                text = _tokens(workshop.desks[cell.model.name].model.weights).render(request.prompt)
            except Exception as error:
                text = f"(no prompt: {describe(error)})"
        if (cell.job.name, text) not in shown:
            shown.add((cell.job.name, text))
            print(f"\n--- {cell} (the prompt ends at ▌)\n{text}▌", file=out)
            if isinstance(request, Score):
                first = ", ".join(json.dumps(text, ensure_ascii=False) for text in request.continuations[:5])
                print(f"scores: {first}{', …' * (len(request.continuations) > 5)}", file=out)
            elif isinstance(request, Generate):
                print(f"generates: {request.decoding}", file=out)
