"""Replicas and tasks in the tests' own process. Starting Ray and importing torch again would take most of a small run.

The engines, the client and the store are the real ones. What is about Ray uses the fixture `cluster`.
"""

import gc
import logging
import pickle
import queue
import threading

from ray import cloudpickle

from tiltlab.platform.cluster.actors import Actors
from tiltlab.platform.cluster.capacity import Capacity
from tiltlab.platform.cluster.cluster import Cluster
from tiltlab.platform.models import open_weights
from tiltlab.platform.models.workers import Workers
from tiltlab.schemas.caveats import caution
from tiltlab.schemas.requests import Step

ONE_AT_A_TIME = threading.Lock()  # an engine takes its process to be its own


def as_ray_sends(value):
    return pickle.loads(pickle.dumps(value))


class OneReplica(Workers):
    """It stands in for a `Pool`. A test may set `Actors.replica_class`, as it would on Ray."""

    def __init__(self, backend, model, cache, _placement, _actors):
        super().__init__(backend, model, cache)
        self._batches, self._closed = queue.SimpleQueue(), False
        self._thread = cache.stop.thread(self._serve)

    def put(self, batches):
        for batch in batches:
            self._batches.put(batch)

    def close(self):
        self._closed = True
        self._batches.put(None)
        self._thread.join()
        gc.unfreeze()

    def _serve(self):
        replica = Actors.replica_class()
        with ONE_AT_A_TIME:
            error = replica.load(self.backend.name, self._model.weights, 1)
        if not error:
            logging.getLogger("tiltlab").info("%s: loaded by %s", self._model.name, self.backend.name)
            for note in replica.notes():
                caution(f"The model {self._model.name} {note}")
        while (batch := self._batches.get()) and not self._closed:
            if error:
                self._fail(batch, f"the model could not be loaded: {error}")
            else:
                self._finish(batch, as_ray_sends(self._run(replica, batch)), "here")

    def _run(self, replica, batch):
        requests = pickle.loads(cloudpickle.dumps(batch.requests))
        with ONE_AT_A_TIME:
            if not requests[0].in_steps:
                return replica.run(requests, as_ray_sends(batch.intervention))
            for news in replica.run_in_steps(*requests, self._last_state(batch)):
                if isinstance(news, Step):
                    self._show(batch, news)
        return news


def run_in_process(patch):
    import torch  # noqa: F401 (so that questions about a model are answered here too)

    def map_here(_cluster, function, tasks, _stop):
        return ((name, function(*as_ray_sends(arguments()))) for name, arguments in tasks.items())

    patch.setattr(open_weights, "Pool", OneReplica)
    patch.setattr(Cluster, "start", lambda cluster: Capacity([{"CPU": 2}]))
    patch.setattr(Cluster, "map", map_here)
