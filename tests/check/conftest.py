import pytest

from tests.check.pairs import pool_for


@pytest.fixture(scope="session")
def pool(lavapipe):
    with pool_for(lavapipe) as pool:
        yield pool


@pytest.fixture(scope="session")
def each_pool(device):
    """Setup's lavapipe steers for every device, so the others need not repeat its whole search."""
    with pool_for(device, budget=2000 if device.pinned else 500) as pool:
        yield pool
