import pytest

from gpuval.runtime.worker import Worker


@pytest.fixture(scope="session")
def worker(device):
    """Under the validation layer, which also names any object that is left when the worker closes."""
    with Worker(device, timeout=60, validate=True) as worker:
        yield worker
