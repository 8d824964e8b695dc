"""Reports how often the first departure names the instruction that is wrong.

Usage: python bench/departure.py FOLDER [--every N] [--start N] [--only TEXT] [--parts driver,rewrite] [--behind N]

For `driver`, the first device is held to a test driver: device N behind a compiler step that gets one opcode wrong
wherever it comes up, in gpuval's own probes too. The opcode is drawn from those that the shader computes with. For
`rewrite`, the shader is held to itself with one planted fault, on the first device.
"""

import random
import time
from collections import Counter
from functools import cache

import numpy as np
from faults import plant
from msgspec.structs import replace
from rounding import first_element, sample_arguments, sampled, scenarios_for

from gpuval.base.errors import GpuvalError
from gpuval.engine.differences import differences
from gpuval.engine.observation import first_fault, union_of
from gpuval.engine.observe import ScenarioRunner
from gpuval.harness.module_names import SHADER
from gpuval.instrument.definedness import data_from
from gpuval.instrument.departure.search import first_departure
from gpuval.instrument.departure.sides import ComparedSide
from gpuval.instrument.entry import validated
from gpuval.instrument.rounding.copy import RoundingCopy
from gpuval.instrument.rounding.spread import Spread
from gpuval.passes.sites.align import Alignment
from gpuval.pool.devices import DevicePool
from gpuval.pool.settings import Settings
from gpuval.runtime.devices import find_devices
from gpuval.spirv.edit.builder import Builder
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.binary import read_module, write_module
from gpuval.spirv.ir.grammar import OP_CLASSES

COMPUTING = ("Arithmetic", "Bit", "Conversion", "Relational_and_Logical", "Derivative", "Image", "Extension")
# What the test driver does to a result, by its type.
ERRORS = {Op.TypeFloat: (Op.FMul, 1.02), Op.TypeInt: (Op.BitwiseXor, 1), Op.TypeBool: (Op.LogicalNotEqual, True)}


def computing(ctx):
    """The instructions that work out a scalar or a vector."""
    for inst in (inst for function in ctx.module.functions for inst in function.instructions()):
        if OP_CLASSES[inst.opcode] in COMPUTING and inst.type:
            type_ = ctx.types[inst.type]
            if type_.opcode == Op.TypeVector or type_.opcode in ERRORS:
                yield inst


@cache
def miscompiled(binary, name):
    ctx = Context(read_module(binary))
    for inst in [inst for inst in computing(ctx) if ctx.mnemonic(inst) == name]:
        (opcode, by), count = ERRORS[ctx.types.scalar(inst.type).opcode], ctx.types[inst.type].count
        right = Builder.at(ctx, inst).emit(inst.opcode, inst.type, *inst.args)
        ctx.update(inst, opcode, right, ctx.constants.id_of(inst.type, (by,) * count if count else by))
    return write_module(ctx.module)


def faulty_driver(run, name):
    def wrong(job):
        return replace(job, modules=job.modules | {SHADER: miscompiled(job.modules[SHADER], name)})

    return lambda jobs: run(list(map(wrong, jobs)))


class WrongDriver:
    """The same module on a test driver."""

    matches = None

    def __init__(self, binary, dice, pool, options):
        ctx = Context(read_module(binary))
        names = sorted({ctx.mnemonic(inst) for inst in computing(ctx)})
        self.binary, self.what = binary, names and dice.choice(names)
        self.run = faulty_driver(pool.tracing(pool.devices[options.behind]), self.what)
        self.sound = pool.tracing(pool.devices[options.behind])

    def is_named(self, departure):
        return departure.second.name == self.what


class WrongRewrite:
    """Another module on the same device."""

    sound = None

    def __init__(self, binary, dice, pool, options):
        self.binary, _, self.what = plant(binary, dice) or (binary, "", "")
        self.run = pool.tracing(pool.devices[0])
        old, new = (Context(read_module(each)) for each in (binary, self.binary))
        self.matches = {a.origin: b.origin for a, b in Alignment(old, new).pairs.items()}
        code = ([inst for function in ctx.module.functions for inst in function.instructions()] for ctx in (old, new))
        self.origins = [a.origin for a, b in zip(*code, strict=True) if (a.opcode, a.args) != (b.opcode, b.args)]

    def is_named(self, departure):
        return departure.first.origin in self.origins


def affected(rival, scenarios, pool):
    """Each input on which the fault takes an element beyond the bound, with the first such and its output's bounds."""
    runner, run, copies = ScenarioRunner(pool, pool.devices[0]), pool.tracing(pool.devices[0]), {}
    for scenario, staged in scenarios:
        screenings, workload, builder = runner.screen(scenario, thorough=True), scenario.workload, staged.builder
        if first_fault(screenings):
            continue
        job = workload.job({SHADER: rival.binary}, staged.inputs)
        ours, (theirs,) = runner.run(scenario, workload.originals, "original"), data_from(rival.run, [job])
        theirs, undefined = {**ours, **theirs}, union_of(*(each.undefined for each in screenings))
        sound = {**ours, **data_from(rival.sound, [job])[0]} if rival.sound else ours
        for found in differences(workload.outputs, ours, theirs, undefined):
            output = found.output.label, found.output.field
            if builder not in copies:
                copies[builder] = validated(RoundingCopy(builder.flow, builder))
            spread = Spread(copies[builder], run, staged.inputs, [output])
            spread.widen()
            beyond, anyway = (
                spread[output].between(found.original, found.output.of(x)).beyond for x in (theirs, sound)
            )
            if found := found.within(beyond & ~anyway):
                yield staged, first_element(found), spread[output]


def outcome(rival, scenarios, pool, seconds):
    if not rival.what or not (first := next(affected(rival, scenarios, pool), None)):
        return "unaffected", ""
    (staged, element, bounds), start = first, time.perf_counter()
    ours = ComparedSide(staged.builder.flow, staged.builder, pool.tracing(pool.devices[0]))
    theirs = ComparedSide(staged.pair.flow_in(rival.binary), staged.builder, rival.run)
    try:
        report = first_departure(ours, theirs, staged.inputs, element, rival.matches, bounds)
    except GpuvalError as error:
        return "missed", str(error)
    seconds.append(time.perf_counter() - start)
    if report.departure and rival.is_named(report.departure):
        return "named", ""
    return "missed", " ".join(str(report).split())


def main():
    parser = sample_arguments(__doc__)
    parser.add_argument("--parts", default="driver,rewrite")
    parser.add_argument("--behind", type=int, default=0, help="the device behind the test driver")
    options, seconds, rivals = parser.parse_args(), [], {"driver": WrongDriver, "rewrite": WrongRewrite}
    counts = {part: Counter() for part in options.parts.split(",")}
    with DevicePool([device for device in find_devices() if not device.remote], Settings()) as pool:
        for name, binary in sampled(options):
            try:
                scenarios = scenarios_for(name, binary, pool)
                for part, count in counts.items():
                    rival = rivals[part](binary, random.Random(f"0 {name}"), pool, options)
                    kind, detail = outcome(rival, scenarios, pool, seconds)
                    count[kind] += 1
                    print(f"{name}: {part}: {rival.what or 'no fault fits'}: {kind} {detail}", flush=True)
            except GpuvalError as error:
                print(f"{name}: not run: {error}", flush=True)
    for part, count in counts.items():
        shown = count["named"] + count["missed"]
        print(f"{part}: named in {count['named']} of {shown} affected shaders, {count['named'] / max(shown, 1):.1%}")
    if seconds:
        median, high = np.percentile(seconds, (50, 90)) * 1000
        print(f"one search: median {median:.0f} ms, 90th percentile {high:.0f} ms")


if __name__ == "__main__":
    main()
