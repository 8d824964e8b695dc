"""A driver that fails without an error code, memory across a bus, and a slow link."""

import sys

import pytest
from msgspec.structs import replace

from gpuval.runtime import process
from gpuval.runtime.errors import CompileError, DeviceError, DeviceLostError, DeviceTimeoutError
from gpuval.runtime.job import Buffer, Timestamp
from gpuval.runtime.worker import Worker
from tests.runtime.jobs import OUT, bind, compute, doubling, draw, endless, f32, result


@pytest.mark.parametrize("fault", ["incomplete", "null", "garbage", "module"])
def test_a_refusal_with_a_code_of_success_is_a_refusal(faulty, reach, fault):
    with Worker(reach(faulty(fault)), timeout=60) as worker:
        for job in (doubling(1), draw("void main() {}", {}, "")):
            with pytest.raises(CompileError):
                worker.run(job)


@pytest.mark.parametrize("fault", ["skipped", "lost"])
def test_a_lost_device_whose_fence_succeeds_gives_no_outputs(faulty, reach, fault):
    with Worker(reach(faulty(fault)), timeout=60) as worker, pytest.raises(DeviceLostError):
        worker.run(doubling(1))


def timed(job):
    dispatch, read = job.steps
    return replace(job, steps=(Timestamp("start"), dispatch, Timestamp("end"), read))


def test_a_timed_job_has_its_buffers_in_device_local_memory(faulty):
    source = OUT + "layout(binding = 1) uniform U { float factor; }; void main() { o[0] *= factor; }"
    jobs = [compute(source, f32(n), {"u": Buffer(f32(3))}, bind(1, "uniform_buffer", "u")) for n in (1, 2)]
    with Worker(faulty("discrete"), timeout=60) as worker:
        assert [result(worker, job) for job in (*map(timed, jobs), *jobs)] == [[3], [6], [3], [6]]


# Runs the relay in its arguments, and delays each MiB that passes in either direction.
SLOW_LINK = """
import os, subprocess, sys, threading, time
def pump(source, target):
    while data := os.read(source, 1 << 16):
        time.sleep(float(sys.argv[1]) * len(data) / (1 << 20) if len(data) > 1 << 14 else 0)
        target.write(data)
        target.flush()
relay = subprocess.Popen(sys.argv[2:], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
threading.Thread(target=pump, args=(0, relay.stdin), daemon=True).start()
pump(relay.stdout.fileno(), sys.stdout.buffer)
"""


def behind_slow_link(device, seconds_a_mebibyte):
    relay = (sys.executable, "-c", SLOW_LINK, str(seconds_a_mebibyte), *device.route.relay)
    return replace(device, route=replace(device.route, relay=relay))


@pytest.mark.slow
def test_a_transfer_is_no_part_of_a_shaders_time(lavapipe, over_pipe):
    """Each direction takes twice the limit. A hang after a transfer is still a timeout."""
    large = compute(OUT + "void main() { o[0] *= 2; }", f32(*range(1, 1 << 19)))
    hanging = endless()
    hanging = replace(hanging, resources={"out": Buffer(bytes(1 << 16))})
    with Worker(behind_slow_link(over_pipe(lavapipe), 0.5), timeout=60) as worker:
        worker.run(compute(OUT + "void main() { o[0] *= 2; }", 1))
        worker.timeout = 0.5
        assert result(worker, large) == [2, *range(2, 1 << 19)]
        with pytest.raises(DeviceTimeoutError):
            worker.run(hanging)


def test_a_transfer_that_stalls_blames_no_shader(lavapipe, over_pipe, monkeypatch):
    monkeypatch.setattr(process, "STALL_SECONDS", 0.2)
    with Worker(behind_slow_link(over_pipe(lavapipe), 1000), timeout=60) as worker, pytest.raises(DeviceError):
        worker.run(compute(OUT + "void main() {}", 1 << 18))
