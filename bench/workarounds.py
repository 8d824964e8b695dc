"""Applies each workaround to a folder of SPIR-V, validates what changed, and checks a seeded sample of that.

python -m bench.workarounds FOLDER [--sample N] [-d DEVICE]... [-p PASS]...
"""

import argparse
import random
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from gpuval import Gpu
from gpuval.base.errors import UnsupportedError
from gpuval.passes.pipeline import apply_passes, parse_passes
from gpuval.passes.registry import WORKAROUNDS
from gpuval.spirv.edit.context import Context
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.reflect.interface import entry_points
from gpuval.spirv.tools.validation import validate


def changed_by(name, modules):
    """The paths of the modules that the pass changes. It prints those that it makes invalid."""
    changed, sites, broken = [], 0, []
    for path, binary in modules.items():
        rewrite = apply_passes(binary, parse_passes([name]), str(path))
        if rewrite.binary != binary:
            changed.append(path)
            sites += sum(not site.is_branch for site in rewrite.sites)
            if (complaint := validate(rewrite.binary)) and not validate(binary):
                broken.append(f"\n  {path}: {complaint}")
    print(f"{name}: {len(changed)} changed at {sites} sites, {len(broken)} made invalid", *broken, flush=True)
    return changed


def can_run(binary):
    return all(entry.runnable for entry in entry_points(Context(read_module(binary))))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sample", type=int, default=12)
    parser.add_argument("-d", dest="devices", action="append", default=[])
    parser.add_argument("-p", dest="passes", action="append")
    given = parser.parse_args()
    modules = {path: path.read_bytes() for path in sorted(given.folder.rglob("*.spv"))}
    with ExitStack() as stack:
        gpus = [stack.enter_context(Gpu(device)) for device in given.devices]
        for name in given.passes or WORKAROUNDS[1:]:
            runnable = [path for path in changed_by(name, modules) if can_run(modules[path])]
            verdicts = Counter()
            for path in random.Random(0).sample(runnable, min(given.sample, len(runnable))):
                for gpu in gpus:
                    try:
                        result = gpu.check(path, passes=name)
                    except UnsupportedError as error:
                        print(f"  {path}: unsupported: {error}", flush=True)
                        verdicts["unsupported"] += 1
                        continue
                    verdicts[str(result.verdict)] += 1
                    if result.verdict != "same" and (result.verdict != "intended" or result.doubts):
                        print(f"  {path} on {gpu.device.name}: {result.verdict}: {result.reason}", flush=True)
            if verdicts:
                print("  checks:", ", ".join(f"{n} {verdict}" for verdict, n in verdicts.most_common()), flush=True)


if __name__ == "__main__":
    main()
