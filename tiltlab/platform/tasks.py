"""Work that needs no model but is too slow to repeat, run as Ray tasks and remembered in the store."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tiltlab.platform.cluster import Cluster
from tiltlab.platform.desk import Ledger


@dataclass
class Tasks:
    cluster: Cluster
    ledger: Ledger
    known: dict[str, str]

    def map(self, function: Callable[..., Any], tasks: Mapping[str, Callable[[], tuple]]) -> dict[str, Any]:
        """Each task has a name that covers its content, and makes its arguments only when its turn comes.

        Results must be JSON. A model holds its cores, so only a job with `summarises_late` may call this.
        """
        if waiting := [name for name in tasks if name not in self.known]:
            import ray

            at_once = max(1, int(self.cluster.capacity.total("CPU"))) + 1
            remote, running = ray.remote(num_cpus=1)(function), dict[Any, str]()
            while waiting or running:
                self.ledger.wait_for(lambda: True)
                while waiting and len(running) < at_once:
                    name = waiting.pop()
                    running[remote.remote(*tasks[name]())] = name
                for call in ray.wait(list(running), timeout=0.2)[0]:
                    name = running.pop(call)
                    self.known[name] = json.dumps(ray.get(call))
                    self.ledger.store.write("resolutions", [{"question": name, "answer": self.known[name]}])
        return {name: json.loads(self.known[name]) for name in tasks}
