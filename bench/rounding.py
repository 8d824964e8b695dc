"""Measures the rounding bounds on real shaders: what they excuse, and what they still catch.

Usage: python bench/rounding.py FOLDER [--every N] [--start N] [--only TEXT] [--parts devices,opt,faults] [--explain]

Each shader runs on the inputs that `compare` would choose and on sloping triangles, with bounds from the first
device. Its results there are held to those on the other devices, to those after spirv-opt -O and -Os, and to those with
one planted fault.
"""

import argparse
import random
import time
from collections import Counter, defaultdict
from itertools import cycle
from pathlib import Path

import numpy as np
from faults import plant
from msgspec.structs import replace

from gpuval.base.errors import GpuvalError
from gpuval.compare.arrays import EXACT
from gpuval.engine.differences import differences
from gpuval.engine.observation import first_fault, union_of
from gpuval.engine.observe import ScenarioRunner
from gpuval.goldens.choosing import InputWishes, choose_inputs
from gpuval.goldens.scenarios import make_scenarios
from gpuval.goldens.staging import Stager, make_sample
from gpuval.harness.inputs.values import VARIED_STYLES, InputGenerator
from gpuval.harness.job_builder import JobBuilder
from gpuval.harness.module_names import SHADER
from gpuval.instrument.departure.search import first_departure
from gpuval.instrument.departure.sides import ComparedSide, OutputElement
from gpuval.instrument.entry import validated
from gpuval.instrument.rounding.copy import RoundingCopy
from gpuval.instrument.rounding.precision import ONE_DEVICE, USUAL_BITS
from gpuval.instrument.rounding.spread import Spread
from gpuval.pairs.entry_points import pairs_of
from gpuval.pairs.modules import paired
from gpuval.pool.devices import DevicePool
from gpuval.pool.settings import Settings
from gpuval.runtime.devices import find_devices
from gpuval.spirv.tools.programs import run_tool

INPUTS = 12


def sloped(plain):
    """One input for each draw of sloping triangles that `check` makes."""
    variations = (each for each in plain.stage.variations([plain.flow]) if each.slopes or each.sampling)
    for variation, style in zip(variations, cycle(VARIED_STYLES)):
        builder = JobBuilder(plain.flow, plain.pins, replace(plain.options, variation=variation))
        yield make_sample(builder, InputGenerator(builder, 0, False, 0).make(style))


def scenarios_for(name, binary, pool):
    """Each input that `compare` would choose, and some with slopes, as a Scenario and as its builder and bytes."""
    pairs = pairs_of(paired(name, binary, binary, (name, name)))
    stager = Stager(pairs)
    staged = stager.stage(stored := choose_inputs(pairs, pool, InputWishes(INPUTS)))
    staged = stager.stage(stored + tuple(sloped(staged[0].builder)))
    return list(zip(make_scenarios(staged, EXACT, traced=True, given=False), staged, strict=True))


def first_element(difference):
    place = tuple(np.argwhere(difference.where)[0].tolist())
    return OutputElement(difference.output.label, difference.output.field, place)


def sample_arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--every", type=int, default=1, help="take every Nth module")
    parser.add_argument("--start", type=int, default=0, help="the first module to take")
    parser.add_argument("--only", default="", help="take modules whose name has one of these comma-separated parts")
    return parser


def sampled(options):
    """The name and bytes of each module."""
    paths = sorted(path for stage in ("comp", "frag", "vert") for path in options.folder.rglob(f"*.{stage}.spv"))
    paths = [path for path in paths if any(part in str(path) for part in options.only.split(","))]
    for path in paths[options.start :: options.every]:
        yield path.relative_to(options.folder).as_posix(), path.read_bytes()


def rivals(name, binary, runners, parts):
    """What the first device's results are held to: the part of the report, a device and a module."""
    if "devices" in parts:
        yield from (("devices", runner, binary) for runner in runners[1:])
    for level in ("-O", "-Os") if "opt" in parts else ():
        done = run_tool("spirv-opt", level, "-o", "-", "-", data=binary)
        if not done.returncode and done.stdout != binary:
            yield "opt", runners[0], done.stdout
    if "faults" in parts and (fault := plant(binary, random.Random(f"0 {name}"))):
        yield "faults", runners[0], fault[0]


class Shader:
    """The counts of elements for one shader, by part of the report."""

    def __init__(self, name, binary, pool, options):
        self.pool, self.options, self.counts, self.copies = pool, options, defaultdict(Counter), {}
        runners = [ScenarioRunner(pool, device) for device in pool.devices]
        self.first, self.rivals = runners[0], list(rivals(name, binary, runners, options.parts))
        self.seconds = Counter()
        for number, (scenario, each) in enumerate(scenarios_for(name, binary, pool)):
            self.examine(number, scenario, each)

    def examine(self, number, scenario, staged):
        screenings = self.first.screen(scenario, thorough=True)
        if first_fault(screenings):
            return
        outputs, spreads = scenario.workload.outputs, {}
        ours = self.first.run(scenario, scenario.workload.originals, "original")
        for rival in list(self.rivals):
            part, runner, binary = rival
            try:
                others = runner.screen(scenario, thorough=True) if runner is not self.first else []
                theirs = ours if first_fault(others) else runner.run(scenario, {SHADER: binary}, "rewrite")
            except GpuvalError:
                self.rivals.remove(rival)
                continue
            counts = self.counts[part]
            counts["compared"] += sum(output.field.size for output in outputs)
            for found in differences(outputs, ours, theirs, union_of(*(x.undefined for x in screenings + others))):
                bits = USUAL_BITS if part == "devices" else ONE_DEVICE
                spread = spreads[bits] = spreads.get(bits) or self.spread(staged, outputs, bits)
                bounds = spread[found.output.label, found.output.field]
                classed = bounds.between(found.original, found.rewrite)
                while (classed.beyond & found.where).any() and spread.widen():
                    counts["second rounds"] += 1
                    classed = bounds.between(found.original, found.rewrite)
                beyond = found.within(classed.beyond)
                counts.update(unequal=found.where.sum(), wide=(classed.wide & found.where).sum())
                counts["beyond"] += beyond.where.sum()
                if beyond and self.options.explain and part != "faults":
                    where = f"input {number}, {part}, device {runner.device.index}"
                    print(f"    {where}: {beyond.where.sum()} such as {next(beyond.rows())}")
                    if part == "devices" and counts["explained"] < 3:
                        counts["explained"] += 1
                        self.explain(staged, runner.device, beyond, bounds)

    def explain(self, staged, device, beyond, bounds):
        builder = staged.builder
        sides = [ComparedSide(builder.flow, builder, self.pool.tracing(each)) for each in (self.first.device, device)]
        report = first_departure(*sides, staged.inputs, first_element(beyond), bounds=bounds)
        if found := report.departure:
            print(
                f"        {found.leeway.name}: {found.first.name} at {found.first.origin}, vanished {report.vanished}"
            )
            for side in (found.first, found.second):
                print("            ", *(f"{each!s}," for each in side.operands), "gave", str(side.result))

    def spread(self, staged, outputs, bits):
        start, fresh = time.perf_counter(), staged.builder not in self.copies
        if fresh:
            self.copies[staged.builder] = validated(RoundingCopy(staged.builder.flow, staged.builder))
        typed = [(output.label, output.field) for output in outputs]
        spread = Spread(
            self.copies[staged.builder], self.pool.tracing(self.first.device), staged.inputs, typed, bits=bits
        )
        self.seconds["first" if fresh else "later"] = time.perf_counter() - start
        return spread


def report(shaders):
    for part in ("devices", "opt", "faults"):
        counts = [shader.counts[part] for shader in shaders if shader.counts[part]["compared"]]
        unequal, beyond = (sum(each[kind] > 0 for each in counts) for kind in ("unequal", "beyond"))
        of_all, of_unequal = (sum(2 * each["wide"] > each[kind] for each in counts) for kind in ("compared", "unequal"))
        print(
            f"{part}: {len(counts)} shaders, {unequal} unequal, {beyond} beyond; "
            f"wide in most elements {of_all}, in most unequal ones {of_unequal}"
        )
    for kind, what in (("first", "with the copy's compile"), ("later", "once compiled")):
        if seconds := [shader.seconds[kind] for shader in shaders if shader.seconds[kind]]:
            median, high = np.percentile(seconds, (50, 90)) * 1000
            print(f"the first round {what}: median {median:.0f} ms, 90th percentile {high:.0f} ms")


def main():
    parser = sample_arguments(__doc__)
    parser.add_argument("--parts", default="devices,opt,faults")
    parser.add_argument("--explain", action="store_true", help="show an element for each input that is beyond")
    options, shaders = parser.parse_args(), []
    with DevicePool([device for device in find_devices() if not device.remote], Settings()) as pool:
        for name, binary in sampled(options):
            try:
                shaders.append(Shader(name, binary, pool, options))
            except GpuvalError as error:
                print(f"{name}: not run: {error}", flush=True)
                continue
            cells = (
                f"{part} {each['beyond']}/{each['wide']}/{each['unequal']}/{each['compared']}"
                for part, each in shaders[-1].counts.items()
            )
            print(f"{name}: beyond/wide/unequal/all: {', '.join(cells)}", flush=True)
    report(shaders)


if __name__ == "__main__":
    main()
