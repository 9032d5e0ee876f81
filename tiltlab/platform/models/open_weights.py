"""The client of a model whose weights replicas load: how its work is named, and shared out in batches."""

from collections.abc import Callable, Iterator, Sequence

from tiltlab.platform.cluster.actors import Actors
from tiltlab.platform.cluster.capacity import Placement
from tiltlab.platform.models.cache import Cache
from tiltlab.platform.models.client import Client, Named, verbs_of
from tiltlab.platform.models.replicas import Pool
from tiltlab.platform.models.resolving import refuse_another_build
from tiltlab.platform.models.workers import Batch, Workers
from tiltlab.schemas.backends import VLLM, Backend
from tiltlab.schemas.edits import Intervention
from tiltlab.schemas.models import OpenModel
from tiltlab.schemas.naming import digest
from tiltlab.schemas.requests import Generate, Prompted, Request, Score

# A batch is also what a crash can lose, so on a CPU it is a few seconds of work.
TOKENS_IN_A_BATCH = {"cpu": 8_000, "cuda": 200_000}
GENERATIONS_IN_A_BATCH = {"cpu": 64, "cuda": 256}


def _lacked_a_bos(request: Request) -> bool:
    """A chat template always wrote it, and a text with no prompt was started with it."""
    if isinstance(request, Prompted) and request.prompt.chat:
        return False
    return not request.opens_a_text or (isinstance(request, Score) and request.join != "natural")


class ReplicaClient(Client):
    model: OpenModel

    def __init__(
        self, model: OpenModel, cache: Cache, place: Callable[[OpenModel], Placement], actors: Actors
    ) -> None:
        super().__init__(model, cache)
        self._place, self._actors = place, actors

    def names(self, requests: Sequence[Request], intervention: Intervention | None) -> list[str]:
        names = super().names(requests, intervention)
        pairs = zip(names, requests, strict=True)
        if self.model.supplied_bos:
            return [digest(name, "bos") if _lacked_a_bos(request) else name for name, request in pairs]
        if start := self.model.text_start:
            return [digest(name, start) if request.opens_a_text else name for name, request in pairs]
        return names

    def _setting(self, request: Request, intervention: Intervention | None) -> tuple:
        backend = self.backend_for(request, intervention)
        return (
            self.model.identity,
            backend.name,
            intervention and intervention.name,
            "contrast" in verbs_of(request, intervention),
            request.verb,
            request.version,
            *(self.model.weights.vllm_changes if backend is VLLM else ()),
            *self.model.corrections,
            *(correction for engine, correction in self.model.engine_corrections if engine == backend.name),
            *(["float32 head"] if self.model.weights.is_16_bit else []),
        )

    def _batches(self, new: Named, intervention: Intervention | None) -> Iterator[Batch]:
        """Of even size. Requests are sorted by their text, which keeps shared prefixes together."""
        spec, device = self.model.spec, self.model.weights.device
        ordered = sorted(new.items(), key=lambda entry: entry[1].text)
        if ordered[0][1].wide:  # its reply is large, however short its texts
            sizes, most = [1] * len(ordered), 1
        elif spec.batch_size or isinstance(ordered[0][1], Generate):
            sizes, most = [1] * len(ordered), spec.batch_size or GENERATIONS_IN_A_BATCH[device]
        else:
            sizes, most = [request.size for _, request in ordered], TOKENS_IN_A_BATCH[device]
        count = max(-(-sum(sizes) // most), spec.replicas)
        even, batch, filled = -(-sum(sizes) // count), Batch([], [], intervention), 0
        for (work, request), size in zip(ordered, sizes, strict=True):
            batch.works.append(work)
            batch.requests.append(request)
            if (filled := filled + size) >= even:
                yield batch
                batch, filled = Batch([], [], intervention), 0
        if batch.works:
            yield batch

    def _start(self, backend: Backend) -> Workers:
        if backend is VLLM:
            refuse_another_build(self.model)
        return Pool(backend, self.model, self._cache, self._place(self.model), self._actors)
