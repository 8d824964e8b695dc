import pytest

from tests.check.pairs import pool_for


@pytest.fixture(scope="session")
def pool(lavapipe):
    with pool_for(lavapipe) as pool:
        yield pool


@pytest.fixture(scope="session")
def each_pool(device):
    with pool_for(device) as pool:
        yield pool
