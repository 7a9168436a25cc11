import gc
import signal
import uuid

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from svmd_solver.training import start_background_compilation, warm_prediction, warm_training
from tests.servers import Server, find_free_port

settings.register_profile("quick", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.register_profile("long", settings.get_profile("quick"), derandomize=False, max_examples=3000)
settings.load_profile("quick")
np.set_printoptions(threshold=20)
gc.set_threshold(100_000)  # Frequent collections would mostly traverse the imported libraries' objects.
# A shell starts a background job with SIGINT ignored. Python then installs no handler, and Ctrl-C tests would hang.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_xdist_setupnodes():
    """Fill Numba's cache before the workers start. Otherwise each of them, and each server, compiles the same code."""
    start_background_compilation()
    warm_training()
    warm_prediction()


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("shared") / "data", http_port=find_free_port()) as running:
        yield running
        assert "unexpected error" not in running.log.read_text()


@pytest.fixture
def client(server):
    with server.connect() as connected:
        yield connected


@pytest.fixture
def name():
    return f"m-{uuid.uuid4().hex[:8]}"
