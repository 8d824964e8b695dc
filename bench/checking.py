"""What `gpuval check` costs beside the driver, and how that grows. Mesa's shader cache is off.

Usage: python -m bench.checking [FOLDER]   (without a folder of modules, only the growth is measured)
"""

import ctypes
import json
import os
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

SHADER = Path(__file__).resolve().parent.parent / "shaders" / "exact-zero.comp"
BYTES_AN_ELEMENT = 32  # a vec4 in and a vec4 out
PR_SET_CHILD_SUBREAPER = 36


def check(scratch, *arguments):
    """Wall seconds, CPU seconds of all processes, the peak bytes of the largest, and the results."""
    report = scratch / "report.json"
    line = [sys.executable, "-m", "gpuval", "check", *map(str, arguments), "--json", str(report)]
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    started, usages = time.perf_counter(), []
    os.posix_spawn(sys.executable, line, os.environ | {"MESA_SHADER_CACHE_DISABLE": "true"}, file_actions=quiet)
    while True:
        try:
            usages.append(os.wait4(-1, 0)[2])
        except ChildProcessError:
            break
    cpu, peak = sum(u.ru_utime + u.ru_stime for u in usages), max(u.ru_maxrss for u in usages) << 10
    return time.perf_counter() - started, cpu, peak, json.loads(report.read_text())["results"]


def corpus(scratch, folder):
    _, cpu, _, results = check(scratch, folder, "-p", "canonicalize-ids")
    verdicts = [result["verdict"] for result in results]
    print(f"{len(results)} modules:", {verdict: verdicts.count(verdict) for verdict in sorted(set(verdicts))})
    print(f"CPU time over that inside the driver: {cpu / sum(result['driver_seconds'] for result in results):.2f}")


def more_shaders(scratch):
    costs = []
    for count in (20, 200):
        folder = scratch / str(count)
        folder.mkdir()
        for n in range(count):
            # The salt keeps each from being found in a cache.
            (folder / f"{n}.comp").write_text(SHADER.read_text().replace("? 0.0", f"? {n}.{time.time_ns() % 10**6}"))
        costs.append(check(scratch, folder, "-j", "1"))
    print(f"ten times the shaders: time x{costs[1][0] / costs[0][0]:.1f}, memory x{costs[1][2] / costs[0][2]:.2f}")


def longer_buffers(scratch):
    wide = SHADER.read_text().replace("vec2 pairs", "vec4 pairs").replace("float ratios", "vec4 ratios")
    (scratch / "wide.comp").write_text(wide.replace("? 0.0 : pairs[i].x /", "? vec4(0) : pairs[i] /"))
    case, costs, lengths = scratch / "case.toml", [], (400_000, 4_000_000)
    for length in lengths:
        passes = '["eliminate-float-equals-zero:epsilon=0"]'
        case.write_text(f'shader = "wide.comp"\npasses = {passes}\n[sizes]\npairs = {length}\n')
        costs.append(check(scratch, case))
        assert [result["verdict"] for result in costs[-1][3]] == ["same"]
    memory = costs[1][2] / (BYTES_AN_ELEMENT * lengths[1])
    print(f"ten times the buffers: time x{costs[1][0] / costs[0][0]:.1f}, memory x{memory:.1f} their bytes")


if __name__ == "__main__":
    # Workers that outlive their parent by a moment must be counted too.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with TemporaryDirectory() as name:
        for folder in sys.argv[1:]:
            corpus(Path(name), folder)
        longer_buffers(Path(name))
        more_shaders(Path(name))
