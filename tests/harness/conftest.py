import pytest

from tests.check.pairs import pool_for


@pytest.fixture(scope="session")
def run(lavapipe):
    """The function by which the harness runs instrumented copies."""
    with pool_for(lavapipe) as pool:
        yield pool.tracing(pool.steering)
