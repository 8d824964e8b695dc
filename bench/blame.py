"""Plants one fault in each shader, and reports how often `diff` names its line, and how often it is wrong unawares.

Usage: python -m bench.blame FOLDER [--every N] [--start N] [--seed N] [--parts PART...] [--time SECONDS]

FOLDER has GLSL sources without includes. Only faults that give `differs` count. The parts are:

    edit        a number or an operator is changed in the text, perhaps in a macro or a constant
    among       an instruction is changed, and so is the order of the operands in up to ten sums and products
    optimised   an instruction is changed, and the module then goes through `spirv-opt -O` and loses its source lines
    built       as `optimised`, but the text is changed: as for `edit`, or by putting one variable for another
"""

import argparse
import random
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

from bench.faults import plant
from gpuval.base.errors import GpuvalError
from gpuval.commands.check.plan import plan_for
from gpuval.findings.reducing.tidying import optimise
from gpuval.findings.source_edits import line_of
from gpuval.pairs.modules import paired
from gpuval.pool.devices import DevicePool
from gpuval.pool.settings import Settings
from gpuval.runtime.devices import select_devices
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.binary import read_module, write_module
from gpuval.spirv.tools.glsl import GlslSource, build

EDITS = {r"(?<![\w.])\d+\.\d+": lambda text: str(float(text) * 1.25 + 0.125), r" \+ ": lambda _: " - "}
EDITS |= {r" - ": lambda _: " + ", r" < ": lambda _: " > ", r"\bmin\(": lambda _: "max(", r"\bmax\(": lambda _: "min("}
OUTCOMES = ("right", "right guess", "wrong guess", "left out", "WRONG")


def edit_text(path, original, dice):
    """Return the module after one edit that changes its code, and the line of that edit."""
    text = path.read_text(errors="replace")
    edits = [(match, change) for pattern, change in EDITS.items() for match in re.finditer(pattern, text)]
    for match, change in dice.sample(edits, min(len(edits), 8)):
        edited = compiled(path, text[: match.start()] + change(match[0]) + text[match.end() :])
        if paired(path.name, original, edited, ("original", "rewrite")).rewrite.sites:
            return edited, f"{path.name}:{text.count(chr(10), 0, match.start()) + 1}"
    return None


def compiled(path, text):
    return build(GlslSource(text, path.suffix[1:], "vulkan1.1"), path.name)


def list_code(ctx):
    return [each for function in ctx.module.functions for each in function.instructions()]


def change_instruction(original, dice):
    """Return the module with one faulty instruction, and the line of that."""
    if not (planted := plant(original, dice)):
        return None
    return planted[0], find_changed_line(original, planted[0])


def find_changed_line(original, faulty):
    old, new = (Context(read_module(each)) for each in (original, faulty))
    pairs = zip(list_code(old), list_code(new), strict=True)
    changed = next(ours for ours, theirs in pairs if (ours.opcode, ours.args) != (theirs.opcode, theirs.args))
    return line_of(old.location(changed))


def among_harmless_changes(path, original, dice):
    if not (planted := change_instruction(original, dice)):
        return None
    ctx = Context(read_module(planted[0]))
    commuting = [each for each in list_code(ctx) if each.opcode in (Op.FAdd, Op.FMul, Op.IAdd)]
    for each in dice.sample(commuting, min(len(commuting), 10)):
        ctx.update(each, each.opcode, *reversed(each.args))
    return write_module(ctx.module), planted[1]


def optimised(path, original, dice):
    if not (planted := change_instruction(original, dice)):
        return None
    return optimise(planted[0], ["-O", "--strip-debug"]), planted[1]


def put_other_variable(path, original, dice):
    """Return the module after one use of a variable became that of another of its type, and the line of that."""
    text = path.read_text(errors="replace")
    types = {name: type for type, name in re.findall(r"\b(float|int|vec[234])\s+(\w+)\s*=", text)}
    uses = [match for match in re.finditer(r"(?<=[-+*(,] )\w+|(?<=[-+*(,])\w+", text) if match[0] in types]
    for match in dice.sample(uses, min(len(uses), 8)):
        earlier = re.findall(rf"\b{types[match[0]]}\s+(\w+)\s*=[^;]*;", text[: match.start()])
        other = dice.choice(earlier[-4:] or [match[0]])
        with suppress(GpuvalError):  # it may be out of scope
            edited = compiled(path, text[: match.start()] + other + text[match.end() :])
            if paired(path.name, original, edited, ("original", "rewrite")).rewrite.sites:
                return edited, f"{path.name}:{text.count(chr(10), 0, match.start()) + 1}"
    return None


def edited_and_optimised(path, original, dice):
    if not (planted := dice.choice((edit_text, put_other_variable))(path, original, dice)):
        return None
    return optimise(planted[0], ["-O", "--strip-debug"]), planted[1]


PARTS = {"edit": edit_text, "among": among_harmless_changes, "optimised": optimised, "built": edited_and_optimised}


def judge(witness, planted_lines):
    if not witness.location:
        return "left out"
    if line_of(witness.location) in planted_lines:
        return "right guess" if witness.location_is_guess else "right"
    return "wrong guess" if witness.location_is_guess else "WRONG"


def try_part(part, path, pool, seed):
    """Return the outcome for one shader, and its details."""
    original = compiled(path, path.read_text(errors="replace"))
    if not (planted := PARTS[part](path, original, random.Random(f"{seed} {part} {path.name}"))):
        return "no fault fits", ""
    faulty, line = planted
    (result,) = plan_for(paired(path.name, original, faulty, ("original", "rewrite"))).carry_out(pool)
    witness = result.witness
    if result.verdict != "differs" or witness.difference in ("rounding", "liberty"):
        return "not shown", ""  # such as the optimiser's own rounding, behind a harmless fault
    return judge(witness, {line}), f"planted at {line}, named {witness.location}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--start", type=int, default=0)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--time", type=float, default=60, help="the limit for one check")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    options = parser.parse_args()
    counts = {part: Counter() for part in options.parts}
    paths = sorted(path for path in options.folder.rglob("*") if path.suffix in (".comp", ".frag", ".vert"))
    with DevicePool(select_devices([]), Settings(time=options.time)) as pool:
        for path in paths[options.start :: options.every]:
            for part, count in counts.items():
                try:
                    outcome, details = try_part(part, path, pool, options.seed)
                except GpuvalError as error:
                    outcome, details = "not run", str(error).partition("\n")[0]
                count[outcome] += 1
                print(f"{path.name}: {part}: {outcome}: {details}", flush=True)
    for part, count in counts.items():
        shown = sum(count[outcome] for outcome in OUTCOMES)
        share = (count["right"] + count["right guess"]) / max(shown, 1)
        print(f"{part}: {share:.0%} of {shown}: " + ", ".join(f"{count[each]} {each}" for each in OUTCOMES))


if __name__ == "__main__":
    main()
