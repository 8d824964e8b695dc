"""Measures how small `--reduce` makes the shader of a planted fault, and how many CPU seconds that takes.

Usage: python -m bench.reduce WORK [FOLDER] [--kind KIND] [--faults N] [--seed N] [--every N] [--check] [--rival S]
                              [--stop N]

FOLDER has unoptimised modules; without it, shaders are generated. Each is put through `spirv-opt -O`. The kinds are:

    edit        `diff` of the optimised module against one with a fault of bench/faults.py
    source      the same with the unoptimised module
    compiler    `diff --tolerance vulkan` of the unoptimised module against the optimised one with a fault
    pass        `check` of the optimised module with a pass that gets one pattern of three opcodes wrong
    all         each of those, in each module

Faults are planted until one plainly changes a defined output on one of a few generated inputs. With --check, the
finding is then that of a whole check, and the line that it names is judged as in bench/blame.py. For that the modules
need source lines, which the rewrite of a `compiler` loses. The seconds are those of all processes, and of reducing
alone. With --rival, spirv-reduce also gets each finding of the kind `pass`, with `gpuval replay` as its test, for at
most so many seconds. WORK keeps the bundles and each row, so a run that was stopped goes on.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import time
from collections import Counter
from functools import cache
from itertools import product
from pathlib import Path

from msgspec.structs import replace

from bench.blame import OUTCOMES, find_changed_line, judge
from bench.commands import make_shader
from bench.faults import FUNCTIONS, OPERATORS, plant
from bench.meter import cpu_so_far, measure
from gpuval.base.errors import GpuvalError
from gpuval.commands.check.bundles import bundle_plan
from gpuval.commands.check.plan import plan_for
from gpuval.compare.arrays import EXACT, Tolerance, mismatches
from gpuval.engine.differences import FAR_OFF, not_empty
from gpuval.engine.observe import ScenarioRunner
from gpuval.engine.scenario import GeneratedWorkload, Scenario
from gpuval.engine.witnesses import make_witness
from gpuval.findings.bundle import load, pack
from gpuval.findings.bundling import make_bundle
from gpuval.findings.reducing.draft import count_instructions, open_module
from gpuval.findings.reducing.tidying import optimise
from gpuval.findings.source_edits import line_of
from gpuval.harness.inputs.values import PLAIN_STYLE, InputGenerator
from gpuval.harness.job_builder import JobBuilder
from gpuval.instrument.entry import InstrumentedEntry
from gpuval.pairs.entry_points import pairs_of
from gpuval.pairs.modules import ModulePair, paired, rewritten
from gpuval.passes.sites.site import Rewrite
from gpuval.pool.devices import DevicePool
from gpuval.pool.settings import Settings
from gpuval.results.result import Result, Verdict
from gpuval.runtime.devices import select_devices
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.binary import write_module
from gpuval.spirv.tools.programs import find_tool

KINDS = ("edit", "source", "compiler", "pass")
SIDES = "original", "rewrite"
GOAL_INSTRUCTIONS, GOAL_SECONDS = 40, 60
CHECK_SECONDS = 300  # of wall time, which a busy machine needs; the goal is in CPU seconds
INPUTS, PLANTINGS = 6, 6  # that are tried for one fault
WRONG_PASS = """
from bench.reduce import miscompile
from gpuval.passes import Pass

class Wrong(Pass):
    def apply(self, ctx):
        miscompile(ctx, {pattern!r})
"""


def list_patterns(ctx):
    """Yield each instruction that can get a wrong opcode, with its own name and those of its first two operands."""
    for function in ctx.module.functions:
        for each in function.instructions():
            is_function = each.opcode == Op.ExtInst and ctx.extended(each)[0] == "GLSL.std.450"
            if each.opcode in OPERATORS or (is_function and each.args[1] in FUNCTIONS):
                operands = each.operand_ids()[is_function:][:2]
                yield each, tuple(ctx.mnemonic(part) for part in (each, *map(ctx.definition, operands)))


def miscompile(ctx, pattern):
    """Give the wrong opcode to every instruction that fits a pattern, as a faulty folding rule would."""
    for each in [each for each, own in list_patterns(ctx) if own == pattern]:
        if each.opcode == Op.ExtInst:
            ctx.update(each, each.opcode, each.args[0], FUNCTIONS[each.args[1]], *each.args[2:])
        else:
            ctx.update(each, OPERATORS[each.opcode], *each.args)


@cache
def optimise_fully(module):
    return optimise(module, ["-O"])


def make_pair(kind, module, dice, folder):
    """Plant one fault, and return the two modules, a description of it, and the lines that it is on."""
    optimised = optimise_fully(module)
    if kind == "pass":
        pattern = dice.choice(sorted({own for _, own in list_patterns(open_module(optimised))}))
        (folder / "pattern.json").write_text(json.dumps(pattern))
        (folder / "wrong.py").write_text(WRONG_PASS.format(pattern=pattern))
        ctx = open_module(optimised)
        lines = {line_of(ctx.location(each)) for each, own in list_patterns(ctx) if own == pattern}
        return rewritten(folder.name, optimised, [str(folder / "wrong.py")]), " ".join(pattern), lines
    sound, planted = module if kind == "source" else optimised, None
    while not planted:
        planted = plant(sound, dice)
    faulty, fault, _ = planted
    return paired(folder.name, sound, faulty, SIDES), fault, {find_changed_line(sound, faulty)}


class QuickFinder:
    """Finds faults in one module on a few generated inputs, which are screened once. That spares a check for each."""

    def __init__(self, original, pool):
        (entry, *_) = pairs_of(ModulePair("shader", original, Rewrite(original)))
        self.runner, self.builder = ScenarioRunner(pool, pool.devices[0]), JobBuilder(entry.original.flow)
        instrumented = InstrumentedEntry(entry.original, None, (self.builder, self.builder), steering=False)
        self.entry, workload = entry, GeneratedWorkload(entry, self.builder, instrumented, EXACT)
        values = InputGenerator(self.builder, seed=0, finite=True, epsilon=0)
        scenarios = (Scenario(workload, values.make(PLAIN_STYLE)) for _ in range(INPUTS))
        self.defined = [seen for each in scenarios if (seen := self.runner.observe_thoroughly(each)) and not seen.fault]

    def find(self, pair):
        """Return a Result with a bundle, if the rewrite gives a number that is far from the original's."""
        workload = GeneratedWorkload(replace(self.entry, modules=pair), self.builder, None, EXACT)
        for screened in self.defined:
            seen = self.runner.observe(Scenario(workload, screened.scenario.inputs, ignored=screened.ignored), ())
            far = (
                each.within(each.between_numbers & mismatches(each.original, each.rewrite, FAR_OFF))
                for each in seen.unequal
            )
            if found := not_empty(far):
                witness = make_witness(found, seen.outputs)
                bundle = pack(make_bundle(seen, found, witness, undefined=False))
                device = self.runner.device.name
                return Result(name=pair.name, device=device, verdict=Verdict.DIFFERS, witness=witness, bundle=bundle)
        return None


def find_fault(kind, check, module, folder, pool, finders):
    """Plant faults until one shows. Return its modules, its Result and the start of its row, or None."""
    dice = random.Random(folder.name)
    for _ in range(PLANTINGS):
        pair, fault, lines = make_pair(kind, module, dice, folder)
        has_no_line = check and not any(lines)  # the optimiser made the instruction, so no answer could be judged
        if pair.original in finders and not finders[pair.original].defined:
            break
        if has_no_line or not find_quickly(pair, pool, finders):
            continue
        if kind == "compiler":  # only now, so that the optimiser's own rounding is not taken for the fault
            pair = paired(folder.name, module, optimise(pair.rewrite.binary, ["--strip-debug"]), SIDES)
        if not check:
            return pair, find_quickly(pair, pool, finders), {"fault": fault}
        (result,) = plan_for(pair).carry_out(pool)
        row = {"fault": fault, "verdict": result.verdict, "planted": sorted(lines)}
        if result.witness:
            row |= {"line": judge(result.witness, lines), "named": result.witness.location}
        return pair, result, row
    return None


def find_quickly(pair, pool, finders):
    if pair.original not in finders:
        finders[pair.original] = QuickFinder(pair.original, pool)
    return finders[pair.original].find(pair)


def reduce_one(kind, check, module, folder, pool, finders):
    """Find one planted fault and reduce it. Return its row."""
    try:
        pair, result, row = find_fault(kind, check, module, folder, pool, finders) or (None, None, {})
    except GpuvalError as error:
        return {"note": str(error)}
    if not (result and result.bundle):
        return row | {"note": "no fault was found"}
    (folder / "large.zip").write_bytes(result.bundle)
    started = cpu_so_far() + time.process_time()
    result = plan_for(pair).reduce(result, pool)
    seconds = cpu_so_far() + time.process_time() - started
    (folder / "small.zip").write_bytes(result.bundle)
    before, reduced = count_instructions(pair.original), result.witness.reduced
    (replayed,) = bundle_plan(folder / "small.zip").carry_out(pool)
    row |= {"before": before, "after": reduced.after if reduced else before, "seconds": seconds}
    return row | {"replays": replayed.verdict == result.verdict, "note": "" if reduced else result.notes[-1]}


def measure_module(options, name, module):
    """Yield the row of each fault in one module."""
    finders = {}
    with DevicePool(select_devices([])[:1], Settings(time=CHECK_SECONDS, tolerance=EXACT, cache=False)) as exact:
        rounding = exact.view(settings=replace(exact.settings, tolerance=Tolerance(vulkan=True)))
        for kind, number in product(KINDS if options.kind == "all" else [options.kind], range(options.faults)):
            folder = options.work.resolve() / f"{kind}-{options.seed}-{name}-{number}"
            folder.mkdir(parents=True, exist_ok=True)
            kept = folder / "row.json"
            if kept.exists():
                row = json.loads(kept.read_text())
            elif any(not finder.defined for finder in finders.values()):
                row = {"note": "no plain input is defined"}
            else:
                row = reduce_one(
                    kind, options.check, module, folder, rounding if kind == "compiler" else exact, finders
                )
            if options.rival and kind == "pass" and "after" in row and "rival_after" not in row:
                row |= run_rival(folder, options.rival)
            kept.write_text(json.dumps(row))
            shown = (f"{key}={round(value, 1) if isinstance(value, float) else value}" for key, value in row.items())
            print(folder.name, *shown, flush=True)
            yield row


def test_for_rival(folder, candidate):
    """Exit with 0 if the pass goes wrong on a module, by `gpuval replay` of the large bundle with that module in it."""
    original, bundle = candidate.read_bytes(), load(folder / "large.zip")
    ctx = open_module(original)
    miscompile(ctx, tuple(json.loads((folder / "pattern.json").read_text())))
    job = replace(bundle.job, modules=bundle.job.modules | {bundle.module: original})
    (folder / "rival.zip").write_bytes(pack(replace(bundle, job=job, rewrite=write_module(ctx.module))))
    done = subprocess.run([sys.executable, "-m", "gpuval", "replay", folder / "rival.zip"], capture_output=True)
    if done.returncode != 1 or not done.stdout.startswith(b"differs"):
        sys.exit(1)
    (folder / "rival.spv").write_bytes(original)


def run_rival(folder, seconds):
    """Let spirv-reduce work on a finding. Return its CPU seconds and the size that it reached."""
    bundle = load(folder / "large.zip")
    for name in ("large.spv", "rival.spv"):
        (folder / name).write_bytes(bundle.job.modules[bundle.module])
    test = [sys.executable, "-m", "bench.reduce", folder, "--test"]
    line = [find_tool("spirv-reduce"), "--step-limit=100000", "large.spv", "-o", "out.spv", "--", *test]
    usage = measure(["timeout", seconds, *line], folder)
    return {"rival_seconds": usage.seconds, "rival_after": count_instructions((folder / "rival.spv").read_bytes())}


def report(rows):
    found = [row for row in rows if "after" in row]
    met = [row for row in found if row["after"] <= GOAL_INSTRUCTIONS and row["seconds"] <= GOAL_SECONDS]
    print(f"\n{len(rows)} faults, {len(found)} found; {sum(row['replays'] for row in found)} small bundles replay")
    print(f"{len(met)} have at most {GOAL_INSTRUCTIONS} instructions within {GOAL_SECONDS} s")
    if lines := Counter(row["line"] for row in found if "line" in row):
        print("the line:", ", ".join(f"{lines[each]} {each}" for each in OUTCOMES))
    for name in ("before", "after", "seconds", "rival_after", "rival_seconds"):
        if values := [row[name] for row in found if name in row]:
            print(f"{name}: least {min(values):.1f}, median {statistics.median(values):.1f}, most {max(values):.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--kind", choices=(*KINDS, "all"), default=KINDS[0])
    parser.add_argument("--faults", type=int, default=1, help="for each module")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--every", type=int, default=1, help="take every Nth module")
    parser.add_argument("--stop", type=int, help="once so many faults have been found")
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--rival", type=float, metavar="SECONDS")
    parser.add_argument("--test", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.test:
        return test_for_rival(options.work, options.test)
    os.environ |= {"MESA_SHADER_CACHE_DISABLE": "true", "PYTHONPATH": str(Path(__file__).parent.parent)}
    if options.folder:
        modules = {path.name: path.read_bytes() for path in sorted(options.folder.glob("*.spv"))}
    else:
        modules = {f"generated-{statements}": make_shader(statements) for statements in (40, 80, 160)}
    rows = []
    for name, module in list(modules.items())[:: options.every]:
        rows += measure_module(options, name, module)
        if options.stop and sum("after" in row for row in rows) >= options.stop:
            break
    return report(rows)


if __name__ == "__main__":
    main()
