"""The GPUs that a cluster has now, with their memory, which Ray does not record."""

import subprocess
from collections import Counter
from typing import NamedTuple

from tiltlab.platform.cluster.cluster import Cluster

GB = 1e9


class Node(NamedTuple):
    gpus: int
    card: str
    card_bytes: float | None

    def __str__(self) -> str:
        memory = f"{self.card_bytes / GB:.0f} GB each" if self.card_bytes else "memory unknown"
        return f"{self.gpus} × {self.card} ({memory})"


def card() -> tuple[str, float | None]:
    """Of this machine. The driver's own tool takes no memory on a card that others may be using."""
    command = ["nvidia-smi", "--query-gpu=name,memory.total", "--format=csv,noheader,nounits"]
    try:
        lines = subprocess.run(command, capture_output=True, text=True, check=True, timeout=20).stdout
        name, _, mebibytes = lines.splitlines()[0].rpartition(",")
        return name, float(mebibytes) * 2**20
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        return "GPU", None


def gpu_nodes(cluster: Cluster) -> list[Node]:
    if cluster.is_embedded:
        import torch

        return [Node(count, *card())] if (count := torch.cuda.device_count()) else []
    import ray

    cluster.start()
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("GPU")]
    asked = [
        ray.remote(num_cpus=0, label_selector={"ray.io/node-id": node["NodeID"]})(card).remote()
        for node in nodes
    ]
    return [Node(int(n["Resources"]["GPU"]), *own) for n, own in zip(nodes, ray.get(asked), strict=True)]


def describe_nodes(nodes: list[Node]) -> str:
    kinds = (f"{count} node{'s' if count > 1 else ''} with {node}" for node, count in Counter(nodes).items())
    return ", and ".join(kinds) or "no GPU"
