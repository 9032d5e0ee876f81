"""The Ray cluster: one given by address, or an embedded one that stays on loopback. Started on first use."""

import contextlib
import logging
import os
import secrets
import site
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil

from tiltlab.platform.execute.capacity import Capacity, Placement
from tiltlab.schemas.errors import InputError
from tiltlab.schemas.models import OpenModel

log = logging.getLogger(__name__)

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled:",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
# On a laptop, whatever Ray's daemons do stalls the model's threads.
IDLE = {"enable_metrics_collection": False, "raylet_report_resources_period_milliseconds": 500}
SECONDS_TO_FREE_A_GPU = 5
_TOKEN = secrets.token_hex(32)  # one for the process, because Ray caches it


def is_uploaded(path: Path) -> bool:
    """Whether a path is in the temporary copy that `ray job submit --working-dir` runs in."""
    return {"runtime_resources", "working_dir_files"} <= set(path.parts)


@contextlib.contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextlib.contextmanager
def _ray_constants(**values: Any) -> Iterator[None]:
    """Ray reads these from the environment when it is imported, which may have happened already."""
    from ray._private import ray_constants

    before = {name: getattr(ray_constants, name) for name in values}
    vars(ray_constants).update(values)
    try:
        yield
    finally:
        vars(ray_constants).update(before)


@contextlib.contextmanager
def embedded(**options: Any) -> Iterator[None]:
    """A private cluster on this machine. `options` go to `ray.init`."""
    import ray

    own_home = str(Path.home())
    settings = QUIET | LOOPBACK | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": _TOKEN}
    with (
        tempfile.TemporaryDirectory(prefix="tiltlab-") as home,
        _environment(settings),
        _ray_constants(ENABLE_RAY_CLUSTER=False, RAY_ENABLE_UV_RUN_RUNTIME_ENV=False),
    ):
        # Even with usage statistics off, Ray asks cloud metadata addresses who hosts it unless this file
        # is in its home. Replicas return to the user's home, where the model cache and hub token are.
        (Path(home) / "ray_bootstrap_config.yaml").write_text("{}")
        private = {"HOME": home, "TILTLAB_OWN_HOME": own_home, "PYTHONUSERBASE": site.getuserbase()}
        earlier, janitor = set(psutil.Process().children()), None
        try:
            with _environment(private):
                ray.init(
                    address="local",
                    include_dashboard=False,
                    object_store_memory=512 << 20,
                    log_to_driver=False,
                    logging_level=logging.ERROR,
                    _system_config=IDLE,
                    **options,
                )
            raylets = [p for p in set(psutil.Process().children()) - earlier if p.name() == "raylet"]
            agents = [str(agent.pid) for raylet in raylets for agent in raylet.children()]
            command = [sys.executable, "-m", "tiltlab.platform.execute.janitor", *agents]
            janitor = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
            yield
        finally:
            ray.shutdown()
            if janitor:
                janitor.communicate()


@contextlib.contextmanager
def _joined(address: str) -> Iterator[None]:
    import ray

    if address.startswith(("http://", "https://")):
        raise InputError(
            f"{address} is a dashboard's address, which is for `ray job submit`. Give the head's HOST:6379, "
            "or `--address local` to run here."
        )
    if address != "auto":
        # Ray itself would retry for many minutes.
        try:
            parts = urlsplit(address if "://" in address else f"//{address}")
            socket.create_connection((parts.hostname, parts.port or 6379), timeout=10).close()
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot reach a Ray cluster at {address}: {error}") from None
    with _ray_constants(RAY_ENABLE_UV_RUN_RUNTIME_ENV=False, NUM_REDIS_GET_RETRIES=2):
        try:
            ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
        except Exception as error:
            raise InputError(f"Cannot join the Ray cluster at {address}: {error}") from None
    try:
        yield
    finally:
        ray.shutdown()


class Cluster:
    def __init__(self, address: str | None, only_looking: bool = False) -> None:
        self._only_looking = only_looking
        self.address = address or os.environ.get("RAY_ADDRESS") or None
        joined_already = "ray" in sys.modules and sys.modules["ray"].is_initialized()
        self.is_embedded = self.address in (None, "local") and not joined_already
        self._exits = contextlib.ExitStack()
        # Ray's processes die with the thread that started them, so one thread stays for the whole run.
        self._keeper = ThreadPoolExecutor(1)
        self._started: Future[Capacity] | None = None
        self._lock = threading.Lock()

    @property
    def started(self) -> bool:
        return self._started is not None

    def start(self) -> Future[Capacity]:
        with self._lock:
            self._started = self._started or self._keeper.submit(self._start)
            return self._started

    @property
    def capacity(self) -> Capacity:
        return self.start().result()

    def place(self, model: OpenModel) -> Placement:
        """Starts the cluster, and refuses a model that can never fit in it."""
        placement = self.capacity.place(model.spec, model.weights.gpus)
        if lack := self.capacity.lack(model.spec, model.weights.gpus):
            advice = " To run it on CPUs, set `gpus: 0`." if model.spec.gpus is None else ""
            log.warning("%s It waits for the autoscaler to add a node.%s", lack, advice)
        return placement

    def has_gpus(self) -> bool:
        if self.is_embedded and self._only_looking:
            import torch

            return torch.cuda.is_available()
        return bool(self.capacity.total("GPU"))

    def has_a_free_gpu(self) -> bool:
        """Ray takes a moment to count the GPU of a replica that has just ended."""
        import ray

        deadline = time.monotonic() + (SECONDS_TO_FREE_A_GPU if self.capacity.total("GPU") else 0)
        while not (free := ray.available_resources().get("GPU", 0) >= 1) and time.monotonic() < deadline:
            time.sleep(0.1)
        return free

    def _start(self) -> Capacity:
        import ray

        if not ray.is_initialized():
            self._exits.enter_context(embedded() if self.is_embedded else _joined(str(self.address)))
        capacity = Capacity.of(ray.nodes())
        return replace(capacity, may_grow=False) if self.is_embedded else capacity

    def close(self) -> None:
        self._keeper.submit(self._exits.close).result()
        self._keeper.shutdown()
