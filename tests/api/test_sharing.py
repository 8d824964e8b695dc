"""One Gpu that threads share, that forks inherit, or that is pickled gives each caller its own outputs."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import gpuval
from gpuval.spirv.tools.programs import compile_glsl

DOUBLING = """#version 450
layout(binding = 0) readonly buffer A { float src[]; };
layout(binding = 1) writeonly buffer B { float dst[]; };
void main() { dst[gl_GlobalInvocationID.x] = 2.0 * src[gl_GlobalInvocationID.x]; }
"""
FORKING = """
import multiprocessing, os, sys, threading, psutil, gpuval
gpu = gpuval.Gpu(int(sys.argv[2]), timeout=60)
def double(number):
    return gpu.run(sys.argv[1], {"src": [number]})["dst"][0]
double(0)
(driver,) = psutil.Process().children()

with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map(double, range(40), 1) == list(range(0, 80, 2))

for leave in (gpu.close, lambda: None):  # a fork that closes it, and one that only runs its exit handlers
    if (pid := os.fork()) == 0:
        leave()
        sys.exit()
    assert os.waitpid(pid, 0)[1] == 0

holder = threading.Thread(target=gpu._lock.acquire)  # as if the fork came while another thread was in a call
assert double(3) == 6 and psutil.Process().children() == [driver]
holder.start()
holder.join()
if (pid := os.fork()) == 0:
    sys.exit(int(double(4) != 8))
assert os.waitpid(pid, 0)[1] == 0
"""


@pytest.fixture
def doubling():
    return compile_glsl(DOUBLING, "comp")


def test_forks_get_their_own_outputs_and_leave_the_parents_driver_alone(tmp_path, lavapipe, doubling):
    (tmp_path / "a.spv").write_bytes(doubling)
    line = [sys.executable, "-W", "error::ResourceWarning", "-c", FORKING, tmp_path / "a.spv", str(lavapipe.index)]
    done = subprocess.run(line, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")


def test_threads_share_one_driver(lavapipe, doubling):
    before = set(psutil.Process().children())
    with gpuval.Gpu(lavapipe, timeout=60) as gpu, ThreadPoolExecutor(4) as threads:
        doubled = threads.map(lambda number: gpu.run(doubling, {"src": [number]})["dst"][0], range(24))
        assert list(doubled) == list(range(0, 48, 2))
        assert len(set(psutil.Process().children()) - before) == 1


def test_a_gpu_in_use_can_be_pickled(lavapipe, doubling):
    with gpuval.Gpu(lavapipe, timeout=60) as gpu:
        gpu.run(doubling, {"src": [1]})
        with pickle.loads(pickle.dumps(gpu)) as copy:
            assert copy.device == gpu.device
            assert copy.run(doubling, {"src": [2]})["dst"].tolist() == [4]
        assert gpu.run(doubling, {"src": [3]})["dst"].tolist() == [6]
