"""Which instrumented copies setup's lavapipe compiles without LLVM's optimisations, whose time outgrows a module."""

import pytest

from gpuval.runtime.job import Dispatch, Job, Shader
from gpuval.runtime.worker import Worker
from tests.check.pairs import pool_for


@pytest.mark.parametrize(
    ("kilobytes", "groups", "is_quick"), [(100, 16, False), (1000, 16, True), (1000, 10_000, False)]
)
def test_a_large_kernel_with_few_workgroups_is_compiled_quickly(lavapipe, monkeypatch, kilobytes, groups, is_quick):
    used = []
    monkeypatch.setattr(Worker, "run_all", lambda worker, jobs: used.append(worker) or [])
    job = Job({"copy": bytes(kilobytes << 10)}, {}, (Dispatch(Shader("copy"), (), (groups, 1, 1)),))
    with pool_for(lavapipe) as pool:
        pool.tracing(lavapipe)([job])
        pool.tracing_driver(lavapipe)([job])
        usual = pool.worker(lavapipe, "vulkan")
    assert [worker is usual for worker in used] == [not is_quick, True]
