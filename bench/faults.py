"""Plants one fault at a time in real shaders, and reports the share that `gpuval diff` catches.

Usage: python -m bench.faults FOLDER [--only GLOB] [--sampling] [--seed N] [--every N] [--keep DIR] [-- diff's options]

Each module gets one fault: a kind drawn from those that its code allows, then a place. With --sampling it gets one of
each kind of fault in sampling instead. Nothing is filtered for being dead or harmless, so the share is a floor.
"""

import argparse
import json
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.sampling_faults import sampling_faults
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Glsl, Op
from gpuval.spirv.ir.binary import read_module, write_module
from gpuval.spirv.reflect.interface import entry_points
from gpuval.spirv.tools.validation import validate

CAUGHT = ("differs", "crash", "timeout")


def both_ways(*pairs):
    return {a: b for pair in pairs for a, b in (pair, pair[::-1])}


OPERATORS = both_ways((Op.FAdd, Op.FSub), (Op.FMul, Op.FDiv), (Op.IAdd, Op.ISub), (Op.LogicalAnd, Op.LogicalOr))
OPERATORS |= both_ways((Op.BitwiseAnd, Op.BitwiseOr), (Op.ShiftLeftLogical, Op.ShiftRightLogical)) | {Op.IMul: Op.IAdd}
FUNCTIONS = both_ways((Glsl.FMin, Glsl.FMax), (Glsl.Sin, Glsl.Cos), (Glsl.Floor, Glsl.Ceil), (Glsl.Exp, Glsl.Exp2))
ORDERED = (Op.FSub, Op.FDiv, Op.FMod, Op.ISub, Op.SDiv, Op.UDiv, Op.UMod, Op.SMod, Op.MatrixTimesMatrix, Op.Select)
ORDERED_FUNCTIONS = (Glsl.Pow, Glsl.Cross, Glsl.FMix, Glsl.Step, Glsl.Reflect, Glsl.Atan2)
REVERSED = both_ways((Op.FOrdEqual, Op.FUnordNotEqual), (Op.IEqual, Op.INotEqual)) | {Op.FOrdNotEqual: Op.FOrdEqual}
for family in ("FOrd", "FUnord", "S", "U"):
    for tail in ("Than", "ThanEqual"):
        REVERSED |= both_ways((getattr(Op, f"{family}Less{tail}"), getattr(Op, f"{family}Greater{tail}")))
INTEGER_USES = (Op.IAdd, Op.ISub, Op.IMul, Op.Store, *REVERSED)


def nudged(value):
    if isinstance(value, tuple):
        return (nudged(value[0]), *value[1:])
    return value + 1 if isinstance(value, int) else value * 1.01 or 0.01


def faults(ctx, inst):
    """Each fault that fits the instruction: its kind, and a function that gives the new opcode and operands."""
    op, args = inst.opcode, inst.args
    extended = ctx.extended(inst) if op == Op.ExtInst else None
    function = extended[1] if extended and extended[0] == "GLSL.std.450" else None
    if extended and function is None:
        return
    if op in OPERATORS:
        yield "operator changed", lambda: (OPERATORS[op], *args)
    if function in FUNCTIONS:
        yield "operator changed", lambda: (op, args[0], FUNCTIONS[function], *args[2:])
    if op in ORDERED or function in ORDERED_FUNCTIONS:
        at = 2 if function else 1 if op == Op.Select else 0
        if args[at] != args[at + 1] and ctx.type_of(args[at]) == ctx.type_of(args[at + 1]):
            yield "operands swapped", lambda: (op, *args[:at], args[at + 1], args[at], *args[at + 2 :])
    if op in REVERSED:
        yield "comparison reversed", lambda: (REVERSED[op], *args)
    for place in inst.id_positions:
        constant = ctx.constants.get(args[place])
        scalar = constant and ctx.types.scalar(constant.type.id).opcode
        if scalar == Op.TypeFloat or (scalar == Op.TypeInt and op in INTEGER_USES):

            def nudge(place=place, constant=constant):
                changed = ctx.constants.id_of(constant.type.id, nudged(constant.value))
                return (op, *args[:place], changed, *args[place + 1 :])

            yield "constant nudged", nudge


def plant(binary, dice):
    """The faulty module, the kind of fault and its place; None where the module has no room for one."""
    ctx = Context(read_module(binary))
    choices = {}
    for entry in entry_points(ctx):
        for function in ctx.call_tree(entry.function) if entry.runnable else ():
            for inst in function.instructions():
                for kind, change in faults(ctx, inst):
                    choices.setdefault(kind, []).append((inst, change))
    if not choices:
        return None
    kind = dice.choice(sorted(choices))
    inst, change = dice.choice(choices[kind])
    before = repr(inst)
    ctx.update(inst, *change())
    faulty = write_module(ctx.module)
    return None if validate(faulty) else (faulty, kind, f"{before} -> {inst!r}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="*.spv", help="take the modules with such a name")
    parser.add_argument("--sampling", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--every", type=int, default=1, help="take every Nth module")
    parser.add_argument("--keep", type=Path, help="leave the pairs and the report here")
    options, passed_on = parser.parse_known_args()
    with TemporaryDirectory() as scratch:
        work, planted = options.keep or Path(scratch), {}
        for path in sorted(options.folder.rglob(options.only))[:: options.every]:
            name, original = path.relative_to(options.folder).as_posix(), path.read_bytes()
            dice = random.Random(f"{options.seed} {name}")
            for faulty, kind, place in (
                sampling_faults(original, dice) if options.sampling else filter(None, [plant(original, dice)])
            ):
                pair = f"{kind}/{name}" if options.sampling else name
                planted[pair] = kind, place
                for side, binary in (("original", original), ("faulty", faulty)):
                    (work / side / pair).parent.mkdir(parents=True, exist_ok=True)
                    (work / side / pair).write_bytes(binary)
        line = [sys.executable, "-m", "gpuval", "diff", "original", "faulty", "--json", "report.json"]
        subprocess.run([*line, *(word for word in passed_on if word != "--")], cwd=work, stdout=subprocess.DEVNULL)
        results = json.loads((work / "report.json").read_text())["results"]
    report(results, planted)


def report(results, planted):
    ran = [result for result in results if result["verdict"] != "unsupported"]
    for result in ran:
        if result["verdict"] not in CAUGHT:
            print(f"{result['verdict']:12}{result['name']}: {': '.join(planted[result['name']])}")
    print(f"\n{len(results)} faults planted:", dict(Counter(result["verdict"] for result in results).most_common()))
    for kind in (*sorted({kind for kind, _ in planted.values()}), "all"):
        own = [result["verdict"] in CAUGHT for result in ran if kind in ("all", planted[result["name"]][0])]
        print(f"{kind:22}{sum(own):4} of {len(own):4} caught  {sum(own) / max(len(own), 1):.1%}")


if __name__ == "__main__":
    main()
