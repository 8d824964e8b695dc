"""The passes on a folder of .spv files, beside spirv-opt: validity, compression and CPU time.

Usage: python -m bench.passes FOLDER
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from gpuval.passes.registry import CLEAN_UPS
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.tools.programs import find_tool
from gpuval.spirv.tools.validation import validate

FLOAT = "eliminate-float-equals-zero"
# spirv-opt has no pass like the first, so there it only reads and writes.
PIPELINES = {
    (): [],
    (FLOAT,): [],
    ("unify-const",): ["--unify-const"],
    ("canonicalize-ids",): ["--canonicalize-ids"],
    ("strip-debug",): ["--strip-debug"],
    ("canonicalize-ids", "strip-debug"): ["--canonicalize-ids", "--strip-debug"],
    (FLOAT, *CLEAN_UPS): ["--unify-const", "--canonicalize-ids", "--strip-debug"],
}


def cpu_seconds(lines):
    before = os.times()
    for line in lines:
        subprocess.run(line, capture_output=True)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def run_both(folder, names, passes, flags, scratch):
    """Each tool's CPU seconds and outputs. spirv-opt is spared its validation, as `gpuval opt` does none."""
    ours, theirs = scratch / "gpuval", scratch / "spirv-opt"
    theirs.mkdir()
    options = [word for name in passes for word in ("-p", name)]
    our_time = cpu_seconds([[sys.executable, "-m", "gpuval", "opt", folder, *options, "--out-dir", ours]])
    tool = [find_tool("spirv-opt"), "--skip-validation", *flags]
    their_time = cpu_seconds([*tool, folder / name, "-o", theirs / str(n)] for n, name in enumerate(names))
    our_outputs = [(ours / name).read_bytes() for name in names]
    return our_time, their_time, our_outputs, [(theirs / str(n)).read_bytes() for n in range(len(names))]


def compressed(modules, scratch):
    pack = scratch / "pack"
    pack.write_bytes(b"".join(modules))
    lines = (["zstd", "-19", "-c"], ["xz", "-c"], ["gzip", "-9", "-n", "-c"])
    return [len(subprocess.run([*line, pack], capture_output=True, check=True).stdout) for line in lines]


def constants(binary):
    return sum(OP_CLASSES[inst.opcode] == "Constant-Creation" for inst in read_module(binary).declarations)


def main(folder):
    names = sorted(str(path.relative_to(folder)) for path in folder.rglob("*.spv"))
    originals = [(folder / name).read_bytes() for name in names]
    valid = [validate(binary) is None for binary in originals]
    print(f"{len(names)} modules, {sum(valid)} valid")
    for passes, flags in PIPELINES.items():
        with tempfile.TemporaryDirectory() as scratch:
            our_time, their_time, ours, theirs = run_both(folder, names, passes, flags, Path(scratch))
            changed = [n for n, binary in enumerate(ours) if binary != originals[n]]
            broken = [names[n] for n in changed if valid[n] and validate(ours[n])]
            print(f"\n{' '.join(passes) or 'no pass'}: {len(changed)} changed, {len(broken)} made invalid", *broken)
            print(f"  CPU: {our_time:.2f} s, spirv-opt {their_time:.2f} s, ratio {our_time / their_time:.2f}")
            if passes == ("unify-const",):
                unlike = [name for name, a, b in zip(names, ours, theirs, strict=True) if constants(a) != constants(b)]
                print(f"  {len(unlike)} keep another number of constants than with spirv-opt", *unlike)
            if not passes or passes[0] == "canonicalize-ids":
                sizes = compressed(ours, Path(scratch)), compressed(theirs, Path(scratch))
                for tool, a, b in zip(("zstd -19", "xz", "gzip -9"), *sizes, strict=True):
                    print(f"  {tool}: {a:,} bytes, spirv-opt {b:,}, {a / b - 1:+.1%}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
