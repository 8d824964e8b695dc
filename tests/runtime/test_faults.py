import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import msgspec
import psutil
import pytest
from msgspec.structs import replace

from gpuval.base.errors import InputError, UnsupportedError
from gpuval.runtime import process as child
from gpuval.runtime.errors import CrashError, DeviceError, DeviceTimeoutError, ValidationLayerError
from gpuval.runtime.job import Buffer, Copy, Image, Job, Read, Sampler, Target
from gpuval.runtime.kompute.place import library_path
from gpuval.runtime.worker import Worker
from tests.runtime.jobs import OUT, bind, compute, doubling, draw, endless, f32, numbers, result, segfault, u32
from tests.support import ROOT, missing


def family(pid):
    return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]


def assert_gone(processes):
    def running(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 20
    while (left := list(filter(running, processes))) and time.monotonic() < deadline:
        time.sleep(0.02)
    for process in left:
        process.kill()
    assert not left


@pytest.mark.parametrize("driver", ["lavapipe", "swiftshader"])  # lavapipe 22 cuts the loop short by itself
def test_an_endless_loop_costs_one_job(request, driver, reach):
    with Worker(reach(request.getfixturevalue(driver))) as worker:
        assert result(worker, doubling(1)) == [2]
        processes = family(worker.pid)
        worker.timeout = 0.5
        with pytest.raises(DeviceTimeoutError, match=r"0\.5 s"):
            worker.run(endless())
        assert_gone(processes)
        worker.timeout = 60
        assert result(worker, doubling(2)) == [4]


def test_a_segfault_costs_one_job(device, reach):
    with Worker(reach(device), timeout=60) as worker:
        with pytest.raises(CrashError, match="SIGSEGV"):
            worker.run_all([doubling(1), segfault(), *[doubling(1)] * 20])
        assert result(worker, doubling(3)) == [6]


def test_a_kill_from_outside_is_no_shaders_fault(lavapipe, reach):
    with Worker(reach(lavapipe), timeout=60) as worker:
        worker.run(doubling(1))
        processes = family(worker.pid)
        threading.Timer(0.3, processes[0].kill).start()
        with pytest.raises(DeviceError, match="worker process was killed from outside with SIGKILL"):
            worker.run(endless())
        assert_gone(processes)
        worker.run(doubling(1))
        os.kill(worker.pid, signal.SIGKILL)
        os.waitid(os.P_PID, worker.pid, os.WEXITED | os.WNOWAIT)
        assert result(worker, doubling(4)) == [8]


PARENT = """
import sys, msgspec
from gpuval.runtime.devices import Device
from gpuval.runtime.worker import Worker
from tests.runtime.jobs import doubling, endless
job = endless()
worker = Worker(msgspec.json.decode(sys.argv[1], type=Device), backend=sys.argv[2], timeout=60)
worker.run(doubling(1))
print(worker.pid, flush=True)
worker.run(job)
"""


@pytest.mark.parametrize(
    ("number", "way"),
    [(signal.SIGINT, "vulkan"), (signal.SIGKILL, "vulkan"), (signal.SIGKILL, "relay"), (signal.SIGKILL, "kompute")],
)
def test_a_hanging_worker_ends_with_its_parent(lavapipe, over_pipe, number, way):
    if way == "kompute" and not library_path().exists():
        missing("Kompute (`gpuval setup --kompute`)")
    device = msgspec.json.encode(over_pipe(lavapipe) if way == "relay" else lavapipe)
    command = [sys.executable, "-c", PARENT, device, way.replace("relay", "vulkan")]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        processes = family(int(parent.stdout.readline()))
        time.sleep(0.5)
        parent.send_signal(number)
        assert parent.wait(20) == -number
    assert_gone(processes)


def test_a_worker_outlives_the_thread_that_started_it(swiftshader):
    workers = [Worker(swiftshader, timeout=60) for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda worker, n: result(worker, doubling(n)), workers, (1, 2))) == [[2], [4]]
    for worker in workers:
        with worker:
            processes = family(worker.pid)
            assert result(worker, doubling(5)) == [10]
            assert worker.pid == processes[0].pid
        assert_gone(processes)


@pytest.mark.parametrize(
    ("bad", "error"),
    [(Job({}, {}, (), features=("warpDrive",)), UnsupportedError), (Job({}, {}, (), version=0), InputError)],
)
def test_a_refusal_among_other_jobs_keeps_the_process(worker, bad, error):
    worker.run(doubling(1))
    pid = worker.pid
    for _ in range(2):
        with pytest.raises(error):
            worker.run_all([doubling(1), bad, *[doubling(2)] * 12])
    assert result(worker, doubling(7)) == [14]
    assert worker.pid == pid


def test_a_driver_that_is_gone(lavapipe):
    gone = replace(lavapipe, route=replace(lavapipe.route, icd="/nowhere.json"))
    with Worker(gone) as worker, pytest.raises(DeviceError, match="no longer offers this device"):
        worker.run(doubling(1))


@pytest.mark.usefixtures("layer")
def test_the_validation_layer_is_really_on(device):
    wrong_kind = compute(
        OUT + "layout(binding = 1) uniform U { float u; }; void main() { o[0] = u; }",
        1,
        {"u": Buffer(f32(1))},
        bind(1, "storage_buffer", "u"),
    )
    with Worker(device, timeout=60, validate=True) as worker:
        with pytest.raises(ValidationLayerError, match=r"objects: \[ VUID-\S+ \] (?!Object \d)"):
            worker.run(wrong_kind)
        assert result(worker, doubling(1)) == [2]


UNFENCED = """
from gpuval.runtime.vulkan.commands import CommandRecorder
CommandRecorder._add_after_all = CommandRecorder._add
"""


@pytest.mark.usefixtures("layer")
def test_the_layer_would_see_a_missing_barrier(lavapipe, monkeypatch):
    monkeypatch.setattr(child, "_MAIN", child._MAIN.replace("main()", f"exec({UNFENCED!r}); main()"))
    job = Job({}, {"a": Buffer(u32(1)), "b": Buffer(u32(2))}, (Copy("a", "b"), Copy("b", "a")))
    with (
        Worker(lavapipe, timeout=60, validate=True) as worker,
        pytest.raises(ValidationLayerError, match="SYNC-HAZARD"),
    ):
        worker.run(job)


def churn(first, count):
    """Mostly repeats, with a new shape every 20 Jobs and a new pipeline every 100."""
    source = (
        OUT
        + "layout(constant_id = 0) const uint k = 0; layout(push_constant) uniform P { float p; };"
        + "void main() { o[0] = k + p; }"
    )
    fragment = "layout(location = 0) out float red; void main() { red = 1; }"
    for n in range(first, first + count):
        if n % 50 == 0:
            resources = {"t": Image("R32_SFLOAT", (2, 2 + n % 97, 1)), "s": Sampler()}
            yield draw(fragment, resources, "t", targets=[Target(0, "t")])
        else:
            yield compute(source, 1 + n // 20 % 500, {"p": Buffer(f32(n))}, push="p", spec=((0, u32(n // 100)),))


@pytest.mark.slow
def test_ten_thousand_jobs_leak_nothing(swiftshader):
    with Worker(swiftshader, timeout=60) as worker:
        # By then every cache is full.
        worker.run_all(job for n in range(80) for job in churn(100 * n, 25))
        process = psutil.Process(worker.pid)
        memory, files = process.memory_info().rss, process.num_fds()
        outputs = worker.run_all(churn(8000, 10_000))
        assert numbers(outputs[-1].data["out"])[0] == 179 + 17_999
        assert process.memory_info().rss - memory < 1 << 20
        assert process.num_fds() == files


@pytest.mark.usefixtures("layer")
def test_no_object_is_left_after_the_caches_turn_over(swiftshader):
    with Worker(swiftshader, timeout=60, validate=True) as worker:
        assert len(worker.run_all(job for n in range(80) for job in churn(100 * n, 2))) == 160


def test_a_large_job_gives_its_memory_back(lavapipe):
    with Worker(lavapipe, timeout=60) as worker:
        worker.run(doubling(1))
        process = psutil.Process(worker.pid)
        before = process.memory_info().rss
        assert len(worker.run(Job({}, {"b": Buffer(bytes(64 << 20))}, (Read("b", "b"),))).data["b"]) == 64 << 20
        worker.run(doubling(1))
        assert process.memory_info().rss - before < 8 << 20


def test_driver_time_counts_the_drivers_threads(lavapipe):
    source = (
        OUT
        + "layout(local_size_x = 64) in; void main() { float x = o[0];"
        + "for (int i = 0; i < 2000; i++) x = sin(x); o[1] = x; }"
    )
    with Worker(lavapipe, timeout=60) as worker:
        output = worker.run(compute(source, 2, groups=(1000, 1, 1)))
        spent = sum(psutil.Process(worker.pid).cpu_times()[:2])
        assert worker.driver_seconds == output.driver_seconds
        assert 0.3 * spent < worker.driver_seconds < spent + 0.05


def test_a_driver_that_exits_has_crashed(swiftshader):
    body = "float big[3000000]; big[uint(o[0])] = 1.0; o[0] = big[uint(o[1])];"
    with Worker(swiftshader, timeout=60) as worker:
        with pytest.raises(CrashError, match=r"ended its process with status 1 \(.*stack size"):
            worker.run(compute(f"{OUT} void main() {{ {body} }}", 2))
        assert result(worker, doubling(3)) == [6]


def test_a_bug_in_the_worker_process_is_no_crash_of_the_driver(lavapipe, monkeypatch):
    bug = "import gpuval.runtime.serve as serve; serve._run = None; serve.main()"
    monkeypatch.setattr(child, "_MAIN", child._MAIN.replace("from gpuval.runtime.serve import main; main()", bug))
    with Worker(lavapipe, timeout=60) as worker, pytest.raises(DeviceError, match=r"process failed \(TypeError"):
        worker.run(doubling(1))
