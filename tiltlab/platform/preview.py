"""A dry run: the cells, how much of their work is stored, and a sample of the exact prompts."""

import contextlib
import json
import os
from collections.abc import Mapping
from functools import cache
from typing import Any, TextIO

from tiltlab.actors.replica import describe
from tiltlab.platform.cell import Cell, Postponed, Session
from tiltlab.platform.cluster import Cluster
from tiltlab.platform.formats import write_table
from tiltlab.platform.grid import plan
from tiltlab.platform.progress import Progress
from tiltlab.platform.scheduler import slices
from tiltlab.platform.store.store import Store
from tiltlab.platform.workshop import Workshop, prepare
from tiltlab.schemas.experiment import ModelSpec
from tiltlab.schemas.requests import Generate, Request, Score


def preview(
    given: str | os.PathLike[str] | Mapping[str, Any], store: Store, address: str | None, out: TextIO
) -> None:
    with Progress(), contextlib.closing(Cluster(address)) as cluster:
        grid = plan(given)

        def count_gpus(model: ModelSpec) -> float:
            if not cluster.is_embedded:
                return cluster.capacity.gpus_for(model)
            import torch

            return torch.cuda.device_count()

        workshop = prepare(grid, store, cluster, count_gpus)
        with contextlib.closing(workshop.ledger.replies):
            looks = {cell: _look(cell, workshop, store) for cell in grid.cells}
    rows = [
        (c.job.name, c.model.name, c.dataset_name, c.condition_name, len(c.dataset.items), stored, missing)
        for c, (stored, missing, _) in looks.items()
    ]
    write_table(["job", "model", "dataset", "condition", "items", "stored", "to_compute"], rows, out)
    print("\nWork that depends on a chain or on neurons is counted once those exist.", file=out)
    for reason in grid.left_out:
        print(f"Left out: {reason}.", file=out)
    for desk in workshop.desks.values():
        if desk.model.error:
            print(f"Will fail: {desk.model.name}: {desk.model.error}", file=out)
    _show_prompts({cell: request for cell, (*_, request) in looks.items() if request}, workshop, out)


def _look(cell: Cell, workshop: Workshop, store: Store) -> tuple[int, int, Request | None]:
    works: set[str] = set()
    example = None
    for part in slices(cell):
        session = Session(cell, workshop.desks[cell.model.name], workshop.helpers, store, "preview")
        with contextlib.suppress(Postponed):
            cell.job.measure(session, cell.dataset.items.iloc[part])
        works.update(work for _, work in session.asked)
        example = example or next((request for request, _ in session.asked), None)
    stored = sum(work in workshop.ledger.replies for work in works)
    return stored, len(works) - stored, example


def _show_prompts(examples: dict[Cell, Request], workshop: Workshop, out: TextIO) -> None:
    @cache
    def tokens(model: str) -> Any:
        from tiltlab.actors.tokens import Tokens

        weights = workshop.desks[model].model.weights
        assert weights
        return Tokens(weights)

    shown = set()
    for cell, request in examples.items():
        text = request.text
        if isinstance(request, Score | Generate) and request.prompt.chat:
            try:
                text = tokens(cell.model.name).render(request.prompt)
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
