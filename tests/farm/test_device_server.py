from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from msgspec.structs import replace

from gpuval.base.errors import InputError
from gpuval.farm import host
from gpuval.farm.device_server import SELF_TEST, DeviceServer
from gpuval.farm.requests import Batch
from gpuval.farm.roster import FarmDevice
from gpuval.spirv.tools.validation import validate
from tests.runtime.jobs import doubling


def test_every_driver_passes_the_self_test(worker):
    assert validate(*SELF_TEST.modules.values()) is None
    assert worker.run(SELF_TEST).data == {"echo": b"echo"}


def test_one_job_at_a_time_even_through_two_processes(swiftshader):
    server, turns = DeviceServer(FarmDevice("here", swiftshader), None), []

    def jobs(user):
        for _ in range(20):
            turns.append(user)
            yield doubling(1)

    with ThreadPoolExecutor() as pool:
        list(pool.map(server.run, [Batch(swiftshader, jobs(n), "vulkan", 60, bool(n)) for n in range(2)]))
    assert turns in (sorted(turns), sorted(turns, reverse=True)) and len(turns) == 40


def test_a_gpu_is_offered_once(swiftshader, tmp_path, monkeypatch):
    monkeypatch.setattr(host, "cache_dir", lambda: tmp_path)
    with ExitStack() as stack:
        for device in (swiftshader, swiftshader, gpu := replace(swiftshader, software=False)):
            host._claim(device, stack)
        with pytest.raises(InputError, match="already offers"):
            host._claim(gpu, stack)
