import pytest

from gpuval.runtime.worker import Worker


@pytest.fixture(scope="session")
def honest(lavapipe):
    """Where the bounds are found."""
    with Worker(lavapipe, timeout=60) as worker:
        yield worker


@pytest.fixture(scope="session")
def swiftshader_worker(swiftshader):
    with Worker(swiftshader, timeout=60) as worker:
        yield worker
