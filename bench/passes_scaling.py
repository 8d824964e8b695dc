"""How the CPU time and peak memory of `gpuval opt` grow from 50,000 to 200,000 instructions. Linear is 4.

Usage: python -m bench.passes_scaling
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from gpuval.passes.registry import CLEAN_UPS
from tests.spirv.modules import LARGE

FOUR = ["eliminate-float-equals-zero", *CLEAN_UPS]
SIZES = (100, 50_000, 200_000)  # the first measures start-up
# A child's peak memory starts at its parent's, so a small process stands between.
MEASURE = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.executable, [sys.executable, *sys.argv[1:]], os.environ), 0)
print(status, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
"""


def cost(path, passes):
    options = [word for name in passes for word in ("-p", name)]
    line = [sys.executable, "-c", MEASURE, "-m", "gpuval", "opt", path, *options, "-o", f"{path}.out"]
    status, seconds, megabytes = subprocess.run(line, stdout=subprocess.PIPE, text=True).stdout.split()[-3:]
    assert status == "0"
    return float(seconds), float(megabytes)


def main(scratch):
    for shape, make in LARGE.items():
        paths = [scratch / f"{size}.spv" for size in SIZES]
        for path, size in zip(paths, SIZES, strict=True):
            path.write_bytes(make(size))
        ours = " ".join(f"-p {name}" for name in FOUR)
        aligned = f"exec:{sys.executable} -m gpuval opt {{in}} {ours} -o {{out}}"
        for title, passes in (("all four passes", FOUR), ("the same by exec:, aligned", [aligned])):
            idle, small, large = (cost(os.fspath(path), passes) for path in paths)
            time, memory = ((large[n] - idle[n]) / (small[n] - idle[n]) for n in (0, 1))
            print(f"{shape}, {title}: {large[0]:.1f} s (x{time:.1f}), {large[1]:.0f} MB (x{memory:.1f})", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
