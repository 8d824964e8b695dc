"""Makes RenderDoc captures of real programs, on the system's lavapipe."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec

from tests.runtime.conftest import compile_c
from tests.support import missing

PROGRAMS = Path(__file__).parent / "programs"
LAYER = Path("/usr/share/vulkan/implicit_layer.d/renderdoc_capture.json")
# A captured program listens on every interface, so it gets a network of its own.
ALONE = ["unshare", "--net", *(["--map-root-user"] if os.getuid() else []), "timeout", "-sKILL", "300"]
ZINK = {"LIBGL_ALWAYS_SOFTWARE": "1", "MESA_LOADER_DRIVER_OVERRIDE": "zink", "GALLIUM_DRIVER": "zink"}
# Starts an X server on a display that is free, and runs the rest of its arguments as a client.
WITH_DISPLAY = """
mkfifo display; Xvfb -displayfd 3 -nolisten tcp -nolisten unix -screen 0 1024x768x24 3>display & server=$!
read number <display; DISPLAY=:$number "$@"; status=$?; kill $server; exit $status
"""


def find_program(name):
    return shutil.which(name) or shutil.which(name, path="/usr/games") or missing(name)


def with_display(*command):
    find_program("Xvfb")
    return ["sh", "-c", WITH_DISPLAY, "sh", *command]


def capture(command, path, driver, **variables):
    """Run a program that captures one frame of itself on the driver of this manifest. Return the capture's path."""
    if not LAYER.exists():
        missing("RenderDoc")
    folder = path.with_suffix(".home")
    # ncnn goes around the loader, and so around RenderDoc, if a variable names the driver. So a folder names it.
    for kind, manifest in (("icd.d", driver), ("implicit_layer.d", LAYER)):
        (folder / "vulkan" / kind).mkdir(parents=True)
        shutil.copy(manifest, folder / "vulkan" / kind)
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "XDG_RUNTIME_DIR": str(folder),
        "XDG_DATA_DIRS": str(folder),
        "ENABLE_VULKAN_RENDERDOC_CAPTURE": "1",
        "CAPTURE_PATH": str(folder / "made"),
    }
    done = subprocess.run([*ALONE, *command], cwd=folder, env=environment | variables, capture_output=True, text=True)
    made = list(folder.glob("made*.rdc"))
    assert len(made) == 1, f"status {done.returncode}: {done.stdout} {done.stderr}"
    made[0].replace(path)
    shutil.rmtree(folder)
    return path


def capture_window(command, frame, path, device, **variables):
    """Capture the frame after the one of this number."""
    trigger = compile_c(PROGRAMS / "trigger.c", path.with_suffix(".so"), "-shared", "-fPIC")
    line = with_display("env", f"LD_PRELOAD={trigger}", find_program(command[0]), *command[1:])
    return capture(line, path, device.route.icd, CAPTURE_FRAME=str(frame), **variables)


def capture_python(package, program, path, device):
    if not importlib.util.find_spec(package):
        missing(package)
    return capture([sys.executable, PROGRAMS / program], path, device.route.icd, PYTHONPATH=os.pathsep.join(sys.path))


def capture_jobs(jobs, path, driver, **variables):
    """Capture gpuval's own executor as it runs some named Jobs. Return the names of those that it could run."""
    given, ran = path.with_suffix(".jobs"), path.with_suffix(".ran")
    given.write_bytes(msgspec.msgpack.encode(jobs))
    capture([sys.executable, PROGRAMS / "run_jobs.py", given, ran], path, driver, **variables)
    return msgspec.json.decode(ran.read_bytes())


def vkcube(path, device):
    return capture_window(["vkcube"], 5, path, device)


def neverball(path, device, level="greed"):
    return capture_window(["neverball", "--level", f"map-easy/{level}.sol"], 12, path, device, **ZINK)


def glmark2(path, device, scene="shadow"):
    return capture_window(["glmark2", "--benchmark", f"{scene}:duration=1000"], 5, path, device, **ZINK)


def pygfx(path, device):
    return capture_python("pygfx", "pygfx_scene.py", path, device)


def ncnn(path, device):
    return capture_python("ncnn", "ncnn_network.py", path, device)
