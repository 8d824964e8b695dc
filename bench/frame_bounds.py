"""Measures the bounds on a frame both ways: whether sound devices are green, and whether planted faults differ.

Usage: python -m bench.frame_bounds FRAME DEVICE [--part 0/2] [--faults-on DEVICE] [--every N]

`--part` takes the first or the second of each two steps. With `--faults-on`, that device makes each step's captured
values anew with one fault, for every Nth step that changes a colour. A fault counts if it changes some colour, and as
plain if by 1/16 of the range.
"""

import argparse
import dataclasses
import resource
import time
from collections import Counter
from collections.abc import Callable, Iterator
from random import Random

import numpy as np
from msgspec.structs import replace

from gpuval.base.errors import GpuvalError
from gpuval.commands.check.steps import StepPlan, step_plan
from gpuval.commands.tasks import Task, perform
from gpuval.engine.differences import PLAIN_TO_SEE, Data
from gpuval.engine.flow import run_checks
from gpuval.engine.step_outputs import list_step_outputs
from gpuval.frames.format import StepData
from gpuval.loaders.search import find_inputs
from gpuval.pool.devices import DevicePool
from gpuval.pool.settings import Settings
from gpuval.runtime.devices import Device, select_devices
from gpuval.runtime.draw_checks import INDEX_BYTES
from gpuval.runtime.job import Buffer, Draw, Job, Viewport
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.binary import read_module, write_module
from gpuval.spirv.tools.sources import Input
from gpuval.verdict.decide import decide

_WRONG_OPCODES = {Op.FAdd: Op.FSub, Op.FSub: Op.FAdd, Op.FMul: Op.FAdd, Op.FDiv: Op.FMul}
_TRIES = 6  # to plant a fault that changes some colour
Fault = Callable[[Job, Draw, Random], Job | None]


def _with_draw(job: Job, draw: Draw) -> Job:
    return replace(job, steps=(draw, *job.steps[1:]))


def _change_opcode(job: Job, name: str, dice: Random) -> Job | None:
    module = read_module(job.modules[name])
    if not (candidates := [each for each in module.instructions() if each.opcode in _WRONG_OPCODES]):
        return None
    chosen = dice.choice(candidates)
    chosen.opcode = _WRONG_OPCODES[chosen.opcode]
    return replace(job, modules=job.modules | {name: write_module(module)})


def _change_blend_factor(job: Job, draw: Draw, dice: Random) -> Job | None:
    if not (draw.targets and (blend := draw.targets[0].blend)):
        return None
    factor = dice.choice(["ZERO", "ONE", "SRC_ALPHA", "ONE_MINUS_SRC_ALPHA"])
    wrong = replace(blend, color=replace(blend.color, **{dice.choice(["source", "destination"]): factor}))
    return _with_draw(job, replace(draw, targets=(replace(draw.targets[0], blend=wrong), *draw.targets[1:])))


def _drop_triangle(job: Job, draw: Draw, dice: Random) -> Job | None:
    """Make one triangle of an indexed list empty, or else leave out the last triangle."""
    if not draw.topology.startswith("triangle") or draw.indirect or draw.vertices < 3:
        return None
    if not (draw.indices and draw.topology == "triangle_list"):
        return _with_draw(job, replace(draw, vertices=draw.vertices - 1))
    buffer = job.resources[draw.indices.buffer]
    assert isinstance(buffer, Buffer)
    data, size = bytearray(buffer.data), INDEX_BYTES[draw.indices.type]
    start = size * (draw.indices.first + 3 * dice.randrange(draw.vertices // 3))
    data[start : start + 3 * size] = data[start : start + size] * 3
    return replace(job, resources=job.resources | {draw.indices.buffer: replace(buffer, data=bytes(data))})


def _shift(job: Job, draw: Draw, dice: Random) -> Job:
    view, axis = draw.rasteriser.viewport or Viewport(0, 0, *draw.size), dice.choice("xy")
    view = replace(view, **{axis: getattr(view, axis) + 1})
    return _with_draw(job, replace(draw, rasteriser=replace(draw.rasteriser, viewport=view)))


FAULTS: dict[str, Fault] = {
    "vertex opcode": lambda job, draw, dice: _change_opcode(job, draw.vertex.module, dice),
    "fragment opcode": lambda job, draw, dice: _change_opcode(job, draw.fragment.module, dice),
    "blend factor": _change_blend_factor,
    "missing triangle": _drop_triangle,
    "shift of a pixel": _shift,
}


def _measure_change(job: Job, first: Data, second: Data) -> float:
    """Return the largest difference in any colour, as a share of its range."""
    largest = 0.0
    for output in list_step_outputs(job):
        if output.label.startswith("color") and first[output.label] and first[output.label] != second[output.label]:
            ours, theirs = output.of(first), output.of(second)
            one = 1 if ours.dtype.kind == "f" else np.iinfo(ours.dtype).max
            largest = max(largest, float(np.nanmax(np.abs(ours.astype(np.float32) - theirs))) / one)
    return largest


def _plant_faults(plan: StepPlan, pool: DevicePool, capturing: Device) -> Iterator[tuple[str, bool, Data]]:
    """Yield each fault that changes some colour, whether it does so plainly, and the outputs with it."""
    job = plan.step.data.job
    draw = job.steps[0]
    assert isinstance(draw, Draw)
    sound = pool.run_modules(capturing, job, "original")
    for name, fault in FAULTS.items():
        dice = Random(f"{plan.name.rpartition('@')[2]} {name}")
        for faulty in filter(None, (fault(job, draw, dice) for _ in range(_TRIES))):
            data = pool.run_modules(capturing, faulty, "original")
            if change := _measure_change(job, sound, data):
                yield name, change >= PLAIN_TO_SEE, data
                break


def _changes_a_colour(data: StepData) -> bool:
    before = {label: getattr(data.job.resources.get(label), "data", b"") for label in data.captured}
    return isinstance(data.job.steps[0], Draw) and _measure_change(data.job, before, data.captured) > 0


def score_faults(steps: list[Input], pool: DevicePool, capturing: Device, every: int) -> Counter[str]:
    """Count the verdicts on steps whose captured values have a planted fault."""
    counts, seen = Counter[str](), 0
    for source in steps:
        try:
            plan = step_plan(source, None, pool.settings)
        except GpuvalError:
            continue
        if not _changes_a_colour(plan.step.data) or (seen := seen + 1) % every:
            continue
        for name, is_plain, data in _plant_faults(plan, pool, capturing):
            step = dataclasses.replace(plan.step, data=replace(plan.step.data, captured=dict(data)))
            (check,) = run_checks(dataclasses.replace(plan, sources=(step,), step=step).inputs, pool).checks
            decision = decide(check.close())
            counts[f"{'plain' if is_plain else 'slight'} {name}: {decision.verdict}"] += 1
            if is_plain and decision.verdict != "differs":
                print(f"{source.name}, {name}: {decision.verdict}, {decision.reason}", flush=True)
    return counts


def score_sound(steps: list[Input], pool: DevicePool) -> Counter[str]:
    """Count the verdicts on steps as they were captured."""
    counts = Counter[str]()
    for source in steps:
        (result,) = perform(Task(source), pool)
        legal = ", with a legal difference" if result.legal_difference else ""
        counts[f"same{legal}" if result.verdict == "same" else f"{result.verdict}: {result.reason}"] += 1
        if legal or result.verdict in ("differs", "unstable"):
            print(f"{source.name}: {result.verdict}{legal}", flush=True)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frame")
    parser.add_argument("device")
    parser.add_argument("--part", default="0/1")
    parser.add_argument("--faults-on")
    parser.add_argument("--every", type=int, default=1)
    given = parser.parse_args()
    first, stride = map(int, given.part.split("/"))
    steps = list(find_inputs([given.frame]).inputs)[first::stride]
    with DevicePool(select_devices([given.device]), Settings(passes=("none",), timeout=60)) as pool:
        if given.faults_on:
            counts = score_faults(steps, pool, select_devices([given.faults_on])[0], given.every)
        else:
            counts = score_sound(steps, pool)
        for text, count in sorted(counts.items()):
            print(f"{count:5} {text}")
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        print(f"CPU: {time.process_time():.1f} s on the host, {pool.driver_seconds:.1f} s in drivers; {megabytes} MB")


if __name__ == "__main__":
    main()
