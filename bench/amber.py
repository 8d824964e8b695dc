"""gpuval beside Google's Amber, on the lavapipe of `gpuval setup` with Mesa's shader cache off.

Usage: python -m bench.amber CHECKOUT LIST AMBER [ROUNDS]

CHECKOUT is google/amber, LIST names one script in it a line, and AMBER is its built program.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from gpuval.base.cache import toolchain_dir
from gpuval.runtime.drivers import setup_manifests

ROOT = Path(__file__).resolve().parent.parent
SHADER = ROOT / "shaders" / "exact-zero.comp"
ONE_SCRIPT = """#!amber
SHADER compute shader GLSL FILE shader.comp
BUFFER src DATA_TYPE float SIZE 1024 SERIES_FROM -1.0 INC_BY 0.25
BUFFER dst DATA_TYPE float SIZE 1024 FILL 0.0
PIPELINE compute pipeline
  ATTACH shader
  BIND BUFFER src AS storage DESCRIPTOR_SET 0 BINDING 0
  BIND BUFFER dst AS storage DESCRIPTOR_SET 0 BINDING 1
END
RUN pipeline 1 1 1
EXPECT src IDX 0 EQ -1.0
"""
# What is measured, gpuval's run, Amber's run and the most that their ratio should be
ROWS = (
    ("all scripts, nothing cached", "all cold", "all", 0.3),
    ("all scripts, run again", "all warm", "all", 0.2),
    ("one GLSL shader, nothing cached", "shader cold", "one", 2),
    ("one GLSL shader, run again", "shader warm", "one", 2),
    ("one script, run again", "script warm", "one", 2),
)


def timed(line, environment, folder):
    """Wall and CPU seconds. A run that fails measures nothing."""
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    done = subprocess.run(line, env=environment, cwd=folder, capture_output=True, text=True, start_new_session=True)
    wall, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode:
        sys.exit(f"{line[0]} failed:\n{done.stdout}{done.stderr}")
    return wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def empty_cache(folder):
    folder.mkdir()
    (folder / "toolchain").symlink_to(toolchain_dir())
    return {"GPUVAL_CACHE": str(folder), "GPUVAL_NO_CACHE": ""}


def one_round(scripts, amber, scratch, bytecode):
    (scratch / "shader.comp").write_bytes(SHADER.read_bytes())
    (scratch / "one.amber").write_text(ONE_SCRIPT)
    base = os.environ | {"MESA_SHADER_CACHE_DISABLE": "true", "VK_DRIVER_FILES": setup_manifests()[0]}
    # As after `pip install`, Python's own bytecode is there, even in a checkout that forbids writing it.
    base |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": bytecode}
    for_all, for_one = base | empty_cache(scratch / "all"), base | empty_cache(scratch / "one")
    check = [sys.executable, "-m", "gpuval", "check"]
    timed([*check, "-j2", "one.amber", "shader.comp"], base, scratch)  # no side pays for reading the disk
    runs = {
        "all": ([amber, "-d", *scripts], base),  # -d: without the validation layer
        "all cold": ([*check, "--strict", *scripts], for_all),
        "all warm": ([*check, "--strict", *scripts], for_all),
        "one": ([amber, "-d", "one.amber"], base),
        "shader cold": ([*check, "shader.comp"], for_one),
        "shader warm": ([*check, "shader.comp"], for_one),
        "script warm": ([*check, "one.amber"], for_one),
    }
    return {name: timed(line, environment, scratch) for name, (line, environment) in runs.items()}


def main(checkout, listing, amber, rounds="5"):
    lines = (line.strip() for line in Path(listing).read_text().splitlines())
    scripts = [str(Path(checkout, line).absolute()) for line in lines if line and not line.startswith("#")]
    measured = []
    with tempfile.TemporaryDirectory() as bytecode:
        for _ in range(int(rounds)):
            with tempfile.TemporaryDirectory() as scratch:
                measured.append(one_round(scripts, os.path.abspath(amber), Path(scratch), bytecode))
    cores, load = len(os.sched_getaffinity(0)), os.getloadavg()[0]
    print(f"{len(scripts)} scripts, {cores} cores, load {load:.1f}, medians of {rounds} rounds")
    print(f"{'':34}{'gpuval s':>9}{'Amber s':>9}{'wall':>8}{'target':>8}{'CPU':>8}")
    for what, ours, theirs, target in ROWS:
        seconds = (median(each[side][0] for each in measured) for side in (ours, theirs))
        wall, cpu = (median(each[ours][at] / each[theirs][at] for each in measured) for at in (0, 1))
        print(f"{what:34}{''.join(f'{s:9.2f}' for s in seconds)}{wall:7.2f}x{target:7.2f}x{cpu:7.2f}x")


if __name__ == "__main__":
    if len(sys.argv) not in (4, 5):
        sys.exit(__doc__)
    main(*sys.argv[1:])
