"""Running gpuval in the background, and watching what it leaves."""

import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil

from gpuval.base.cache import toolchain_dir
from tests.support import ROOT


def own_cache(folder):
    """An environment whose journals are the test's alone."""
    folder.mkdir()
    (folder / "toolchain").symlink_to(toolchain_dir())
    return os.environ | {"GPUVAL_CACHE": str(folder), "PYTHONPATH": str(ROOT)}


def journalled(env):
    folder = os.path.join(env["GPUVAL_CACHE"], "journals")
    return sum(path.read_bytes().count(b"\n") for path in ROOT.joinpath(folder).glob("*.jsonl"))


def copies(folder, count):
    """Small shaders with a float compare each, and no two alike."""
    folder.mkdir()
    for n in range(count):
        body = f"uint i = gl_GlobalInvocationID.x; v[i] = v[i] == 0.0 ? {n}.5 : 1.0;"
        text = f"#version 450\nlayout(binding = 0) buffer B {{ float v[]; }};\nvoid main() {{ {body} }}\n"
        (folder / f"{n:02}.comp").write_text(text)
    return folder


def eventually(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def ended(processes):
    def running(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return eventually(lambda: not any(map(running, processes)), 20)


class Background:
    """In a process group of its own, as a shell would start it."""

    def __init__(self, log, *arguments, env, prefix=()):
        self.log = log
        line = [*prefix, sys.executable, "-m", "gpuval", *map(str, arguments)]
        with log.open("wb") as file:
            self.process = psutil.Popen(
                line, cwd=log.parent, env=env, stdout=file, stderr=subprocess.STDOUT, start_new_session=True
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def said(self):
        return self.log.read_text()

    def says(self, text, times=1):
        eventually(lambda: self.said.count(text) >= times or self.process.poll() is not None)
        assert self.said.count(text) >= times, self.said
        return self.said

    def family(self):
        return [self.process, *self.process.children(recursive=True)]

    def finish(self, seconds=120):
        code = self.process.wait(seconds)
        assert "Traceback" not in self.said, self.said
        return code

    def kill(self):
        """It and all that it started, as when a host loses power."""
        for process in self.family() if self.process.poll() is None else ():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
