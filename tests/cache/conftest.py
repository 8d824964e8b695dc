import pytest

from gpuval.engine.cached import entries
from gpuval.harness.inputs.explore import Explorer
from tests.cache.watched import WatchedPool
from tests.check.pairs import pool_for


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Turn the cache of searches on, in an empty folder."""
    monkeypatch.delenv("GPUVAL_NO_CACHE")
    monkeypatch.setattr(entries, "cache_dir", lambda: tmp_path / "cache")
    monkeypatch.setattr(entries, "was_edited_while_running", lambda: False)
    return tmp_path / "cache" / "searches"


@pytest.fixture(scope="session")
def warm_pool(lavapipe):
    with pool_for(lavapipe, kind=WatchedPool) as pool:
        yield pool


@pytest.fixture
def pool(warm_pool):
    warm_pool.watch.reset()
    return warm_pool


@pytest.fixture(autouse=True)
def searches(monkeypatch):
    """A list that gains an item for each search that starts."""
    started, trials = [], Explorer.trials
    monkeypatch.setattr(Explorer, "trials", lambda explorer: started.append(1) or trials(explorer))
    return started
