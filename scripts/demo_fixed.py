"""The end of `make demo`: the workaround confirmed against a second driver, wherever there is one."""

import shlex
import subprocess
import sys

from gpuval.runtime.devices import find_devices

devices = find_devices()
if len(devices) < 2:
    print("This takes a second driver, such as Chromium's SwiftShader or the system's lavapipe.")
    sys.exit()
# Drivers that are alike in one of these two still tend to differ in the other.
shaders = ["shaders/denormal-zero.comp", "shaders/fma-residue.comp"]
line = [
    "gpuval",
    "check",
    *shaders,
    "-p",
    "eliminate-float-equals-zero",
    "-d",
    "0",
    "--reference",
    str(devices[-1].index),
]
print(shlex.join(line), flush=True)
sys.exit(subprocess.run([sys.executable, "-m", *line]).returncode)
