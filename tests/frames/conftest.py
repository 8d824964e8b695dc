"""Real captures and their frames. Each is made once for a run, also under xdist. Mark the tests that use them slow."""

import os
import shutil
import subprocess
import sys

import pytest
from filelock import FileLock

from tests.frames import captures, miscompiled


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """Gives the folder of a name, which the first worker that asks has `make` fill."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base

    def get(name, make):
        folder = shared / name
        with FileLock(shared / f"{name}.lock"):
            if not (folder / "done").exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                make(folder)
                (folder / "done").touch()
        return folder

    return get


def import_capture(capture, frame, **variables):
    line = [sys.executable, "-m", "gpuval", "import", capture, "-o", frame]
    done = subprocess.run(line, env=os.environ | variables, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="session")
def real_capture(made_once, system_lavapipe):
    """Gives the capture of "vkcube", "pygfx", "ncnn" or "neverball", made on the system's lavapipe."""

    def get(name):
        make = getattr(captures, name)
        return made_once(f"{name}-capture", lambda to: make(to / f"{name}.rdc", system_lavapipe)) / f"{name}.rdc"

    return get


@pytest.fixture(scope="session")
def real_frame(made_once, real_capture):
    """Gives the frame of one of those captures. Other tests share it, so leave it as it is."""
    return lambda name: made_once(f"{name}-frame", lambda to: import_capture(real_capture(name), to / name)) / name


@pytest.fixture(scope="session")
def miscompiling_driver(made_once, system_lavapipe):
    """The manifest of the driver of `miscompiled.py`. With it in VK_ADD_DRIVER_FILES, `-d miscompiling` selects it."""
    folder = made_once("miscompiling-driver", lambda to: miscompiled.install_driver(to, system_lavapipe))
    return folder / miscompiled.MANIFEST


@pytest.fixture(scope="session")
def miscompiled_frame(made_once, miscompiling_driver):
    """The scene of `miscompiled.py`, captured and replayed on that driver. Its capture is scene.rdc beside it."""

    def make(folder):
        captures.capture_jobs({"scene": miscompiled.make_scene()}, folder / "scene.rdc", miscompiling_driver)
        import_capture(folder / "scene.rdc", folder / "frame", VK_ADD_DRIVER_FILES=str(miscompiling_driver))

    return made_once("miscompiled", make) / "frame"
