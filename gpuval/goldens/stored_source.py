"""Inputs with names, whose values were fixed beforehand."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from gpuval.compare.arrays import Array, Tolerance
from gpuval.devices.pool import DevicePool
from gpuval.engine.bounds import Bounds, MeasuredBounds
from gpuval.engine.device_check import DeviceCheck
from gpuval.engine.differences import Output
from gpuval.engine.oracles.stored import StoredValues
from gpuval.engine.scenario import GeneratedWorkload, Scenario
from gpuval.engine.sources.base import InputSource
from gpuval.goldens.recording import tolerance_of
from gpuval.goldens.staging import Staged, members_of
from gpuval.harness.inputs.values import BASIC_STYLES, InputGenerator
from gpuval.harness.job_builder import SHADER, JobBuilder
from gpuval.harness.options import DispatchOptions
from gpuval.harness.resources.blocks import views
from gpuval.harness.resources.extents import extended
from gpuval.harness.stages.fragment import VERTEX
from gpuval.instrument.entry import InstrumentedEntry
from gpuval.pairs.entry_points import EntryPointPair
from gpuval.pairs.modules import ModulePair
from gpuval.runtime.devices import Device


def scenarios_of(
    staged: Sequence[Staged],
    tolerance: Tolerance,
    traced: bool,
    given: bool,
    by_choice: bool = False,
    vertex: EntryPointPair | None = None,
) -> list[Scenario]:
    """`by_choice` also records which way each select went. `vertex` is for the draws that take the case's own."""
    workloads: dict[JobBuilder, GeneratedWorkload] = {}
    for each in staged:
        if each.builder not in workloads:
            entry = InstrumentedEntry(each.pair.original, each.pair.rewrite, (each.builder, each.builder), by_choice)
            drawn = vertex if each.builder.pins.vertex else None
            own = entry if traced or drawn else None
            workloads[each.builder] = GeneratedWorkload(each.pair, each.builder, own, tolerance, vertex=drawn)
    return [Scenario(workloads[each.builder], each.inputs, given) for each in staged]


def vertex_under_test(check: DeviceCheck) -> EntryPointPair | None:
    return next(iter(check.pairs.get(VERTEX, ())), None)


def named_outputs(staged: Staged, usual: Tolerance) -> dict[str, Output]:
    tolerance = tolerance_of(staged.pair.modules.tolerances, usual)
    members = members_of(staged.builder).items()
    return {
        name: Output(each.memory.name, each.field, tolerance(each.field))
        for name, each in members
        if each.memory.output
    }


def bounds_of_stored(staged: Staged, pool: DevicePool, device: Device) -> Callable[[Output], tuple[Bounds, Output]]:
    """For values that were recorded. Nothing runs until they are asked."""
    (scenario,) = scenarios_of([staged], pool.settings.tolerance, traced=False, given=True)
    bounds, outputs = MeasuredBounds(pool, device, scenario), named_outputs(staged, pool.settings.tolerance)
    return lambda stored: (bounds, outputs[stored.label]) if stored.label in outputs else (Bounds(), stored)


@dataclass(frozen=True, eq=False)
class CaseInput(InputSource):
    """A case's values, with plain ones for what it leaves open, and what it expects of them."""

    expect: Mapping[str, Array]  # by field; an array may go on beyond it
    point: int = 0  # of the case's sweep

    def feed(self, check: DeviceCheck, modules: Mapping[str, ModulePair]) -> None:
        check.ledger.asked = True
        pair, settings = check.pairs[SHADER][0].under(modules[SHADER].all_pins[self.point]), check.pool.settings
        # What the user expects was worked out for the usual filter and depth.
        pins = replace(pair.modules.pins, fit=check.pool.fit._replace(short_depth=False))
        options = DispatchOptions(nearest_if_unfit=False)
        builder = JobBuilder(pair.original.flow, pins, options, pair.rewrite.flow.may_write)
        inputs = InputGenerator(builder, settings.search.seed, settings.search.finite, 0).make(BASIC_STYLES[0])
        staged = Staged(pair, builder, inputs)
        outputs = [*named_outputs(staged, settings.tolerance).values()]
        tolerance = tolerance_of(pair.modules.tolerances, settings.tolerance)
        outputs += (Output(each.memory.name, each.field, tolerance(each.field)) for each in views(builder.outputs))
        wanted = [
            (output, extended(expected, shape := output.field.shape), ~extended(np.ones_like(expected, bool), shape))
            for output in outputs
            if (expected := self.expect.get(output.field.name)) is not None
        ]
        (scenario,) = scenarios_of(
            [staged], settings.tolerance, pair.modules.changed, given=True, vertex=vertex_under_test(check)
        )
        check.examine(scenario, [StoredValues("the expectation", wanted)])
