"""Measures how often a wrong opcode is caught, and a right rewrite is green, in large shaders with no case or range.

Usage: python -m bench.shipping FOLDER WORK [--faults N] [--seed N] [--every N] [--parts PART...] [-- gpuval's options]

FOLDER has unoptimised modules. Each is put through `spirv-opt -O`, and N wrong opcodes are planted in the result, one
at a time. None is left out for being harmless. The parts are:

    optimiser   `diff --tolerance vulkan` of each module against its optimised form, which should be `same`
    diff        `diff` of the optimised module against each faulty one
    stored      the optimised module is blessed, and each faulty one is held to the stored inputs alone
    golden      the faults that those miss are held to the whole golden, which also has the blessed module

Each part leaves its JSON report in WORK, and is not run again if that is there.
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

from bench.faults import CAUGHT, faults
from gpuval.spirv.edit.context import Context
from gpuval.spirv.ir.binary import read_module, write_module
from gpuval.spirv.tools.programs import find_tool

PARTS = ("optimiser", "diff", "stored", "golden")
WRONG_OPCODES = ("operator changed", "comparison reversed")


def plant_wrong_opcode(binary, dice):
    """Return a module with one wrong opcode, at a place drawn from all that can have one, and a description of it."""
    ctx = Context(read_module(binary))
    code = [instruction for function in ctx.module.functions for instruction in function.instructions()]
    choices = [(each, change) for each in code for kind, change in faults(ctx, each) if kind in WRONG_OPCODES]
    instruction, change = dice.choice(choices)
    before = f"{ctx.location(instruction)} {ctx.describe(instruction)}"
    ctx.update(instruction, *change())  # the new opcode takes the same types, so the module stays valid
    return write_module(ctx.module), f"{before} became {ctx.mnemonic(instruction)}"


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def prepare(modules, work, count, seed):
    """Write each module in all its forms, and return the description of each fault by its name."""
    planted = {}
    for module in modules:
        optimised = work / "optimised" / module.name
        write(work / "unoptimised" / module.name, module.read_bytes())
        optimised.parent.mkdir(exist_ok=True)
        subprocess.run([find_tool("spirv-opt"), "-O", module, "-o", optimised], check=True)
        for number in range(count):
            name = f"{number}/{module.name}"
            dice = random.Random(f"{seed} {name}")
            faulty, planted[name] = plant_wrong_opcode(optimised.read_bytes(), dice)
            write(work / "right" / name, optimised.read_bytes())
            write(work / "faulty" / name, faulty)
    return planted


class Runs:
    """The runs of gpuval in one folder of work."""

    def __init__(self, work, options):
        self.work, self.options = work.resolve(), options

    def results(self, report, *arguments, folder="."):
        """Run gpuval, unless its report is there already, and return the results by name."""
        path = self.work / f"{report}.json"
        if not path.exists():
            line = [sys.executable, "-m", "gpuval", *arguments, *self.options, "--json", path]
            subprocess.run(line, cwd=self.work / folder, stdout=subprocess.DEVNULL, check=False)
        return {result["name"]: result for result in json.loads(path.read_text())["results"]}

    def diff(self, report, original, rewrite, *arguments):
        results = self.results(report, "diff", original, rewrite, *arguments)
        return {name.removeprefix(f"{original}/"): result for name, result in results.items()}

    def against_goldens(self, report, names, with_module):
        """Hold these faulty modules to the goldens of the optimised ones."""
        goldens = self.work / "goldens"
        self.results("bless", "bless", ".", "--goldens", goldens, folder="optimised")
        results = {}
        for number in sorted({Path(name).parent.name for name in names}):
            copy = self.work / "faulty" / number / "goldens"
            shutil.rmtree(copy, ignore_errors=True)
            shutil.copytree(goldens, copy)
            for manifest in () if with_module else copy.rglob("golden.json"):
                manifest.write_text(
                    json.dumps({k: v for k, v in json.loads(manifest.read_text()).items() if k != "modules"})
                )
            files = [Path(name).name for name in names if Path(name).parent.name == number]
            arguments = "check", *files, "-p", "none", "--goldens", "goldens"
            found = self.results(f"{report}-{number}", *arguments, folder=copy.parent)
            results |= {f"{number}/{name}": result for name, result in found.items()}
            shutil.rmtree(copy)
        return results


def report_faults(part, results, planted):
    missed = {name: result for name, result in results.items() if result["verdict"] not in CAUGHT}
    for name, result in missed.items():
        print(f"  {result['verdict']:12}{name}: {planted[name]}")
    caught = len(results) - len(missed)
    verdicts = dict(Counter(result["verdict"] for result in results.values()))
    print(f"{part}: {caught} of {len(results)} caught ({caught / len(results):.1%}); {verdicts}\n")


def report_optimiser(results):
    for name, result in results.items():
        print(f"  {result['verdict']:12}{name} ({result['seconds']:.0f} s): {result['reason'][:200]}")
    green = sum(result["verdict"] == "same" for result in results.values())
    red = sum(result["verdict"] in CAUGHT for result in results.values())
    print(f"optimiser: {green} of {len(results)} same with no doubt ({green / len(results):.1%}); {red} red\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--faults", type=int, default=4, help="for each module")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--every", type=int, default=1, help="take every Nth module")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    options, passed_on = parser.parse_known_args()
    modules = sorted(options.folder.glob("*.spv"))[:: options.every]
    planted = prepare(modules, options.work, options.faults, options.seed)
    runs = Runs(options.work, [word for word in passed_on if word != "--"])
    if "optimiser" in options.parts:
        report_optimiser(runs.diff("optimiser", "unoptimised", "optimised", "--tolerance", "vulkan"))
    if "diff" in options.parts:
        report_faults("diff", runs.diff("diff", "right", "faulty"), planted)
    if "stored" in options.parts or "golden" in options.parts:
        stored = runs.against_goldens("stored", list(planted), with_module=False)
        report_faults("stored", stored, planted)
    if "golden" in options.parts:
        missed = [name for name, result in stored.items() if result["verdict"] not in CAUGHT]
        report_faults("golden", stored | runs.against_goldens("golden", missed, with_module=True), planted)


if __name__ == "__main__":
    main()
