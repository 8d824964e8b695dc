"""What importing a real capture costs, and how many of its steps reproduce it bit for bit on the driver that made it.

Usage: python -m bench.frames [CAPTURE...]

A CAPTURE is an .rdc file that was made on the system's lavapipe, or a program of tests/frames/captures.py to capture
now, such as vkcube, glmark2:SCENE or neverball:LEVEL. Those need the packages that .ci/run installs.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.meter import measure
from tests.conftest import driver
from tests.frames import captures
from tests.frames.reproducing import count_disk_bytes, reproduce

PROGRAMS = ("vkcube", "pygfx", "ncnn", "neverball")


def report(name, scratch, device):
    capture = Path(name).absolute()
    if capture.suffix != ".rdc":
        program, *variant = name.split(":")
        capture = getattr(captures, program)(scratch / "capture.rdc", device, *variant)
    usage = measure([sys.executable, "-m", "gpuval", "import", capture, "-o", "frame"], scratch)
    if usage.status:
        return f"{name}: {usage.output.strip()}"
    size, stored = capture.stat().st_size, count_disk_bytes(scratch / "frame")
    cost = f"{usage.seconds:.1f} CPU s, {usage.memory >> 20} MB of memory"
    disk = f"{stored / 1e6:.1f} MB on disk, {stored / size:.2f} of the capture"
    return f"{name}: {reproduce(scratch / 'frame', device)}; {cost}; {disk}"


if __name__ == "__main__":
    for name in sys.argv[1:] or PROGRAMS:
        with TemporaryDirectory() as scratch:
            print(report(name, Path(scratch), driver("system-lavapipe")), flush=True)
