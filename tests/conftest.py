import functools
import os

# Tests run in two processes. Threads that spin while they wait would starve each other.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

import pytest
from hypothesis import settings
from support import TINY, make_tiny

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def cluster():
    """One embedded cluster for all tests that run in this process."""
    from tiltlab.platform.cluster import embedded

    with embedded(num_cpus=2):
        yield


@pytest.fixture(scope="session")
def model_source(tmp_path_factory):
    """The folder of a tiny model of some architecture. A hub id is returned as it is."""

    @functools.cache
    def source(name, seed=0):
        return make_tiny(tmp_path_factory.mktemp(name), name, seed) if name in TINY else name

    return source


@pytest.fixture
def tiny(model_source):
    return model_source("llama")


@pytest.fixture
def store(tmp_path):
    return tmp_path / "results.duckdb"
