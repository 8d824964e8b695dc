"""Finds the first instruction at which the two sides of a finding give different results.

The two sides are two modules on one device, or one module on two devices.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from gpuval.base.errors import GpuvalError
from gpuval.compare.arrays import Array, mismatches, show
from gpuval.engine.differences import Difference, worst_first
from gpuval.engine.elements import Elements
from gpuval.engine.observation import Observation
from gpuval.engine.observe import ScenarioRunner
from gpuval.instrument.departure.search import DepartureReport, first_departure
from gpuval.instrument.departure.sides import ComparedSide, OutputElement
from gpuval.instrument.rounding.bounds import Leeway
from gpuval.passes.sites.align import Alignment
from gpuval.results.result import DeparturePoint
from gpuval.runtime.devices import Device
from gpuval.spirv.analysis.flow import Flow
from gpuval.verdict.element_class import ElementClass


class _ShaderOnBothSides(NamedTuple):
    """One shader of the Job, as each side runs it."""

    trusted: ComparedSide
    suspect: ComparedSide
    matches: Mapping[int, int] | None  # for two modules: the origin in the rewrite of each instruction that they share


def departure_of(seen: Observation, elements: Elements, other: Device | None) -> DeparturePoint | None:
    """Find where the worst element first goes wrong. `other` is the device that gave the expected values, if one did.

    Return None if there are no two sides to run, as where every device misses a stored value.
    """
    worst = worst_first(elements.found)[0]
    own, trusted = seen.runner.device, other or seen.runner.pool.trusted
    rewrite_is_wrong = elements.kind is ElementClass.BROKEN and seen.has_rewrite
    if rewrite_is_wrong and not elements.workaround:
        names, shaders, bounds = ("original", "rewrite"), _pair_modules(seen), seen.bounds.between_modules
    elif trusted != own and (other or _gives_other_value(seen, trusted, rewrite_is_wrong, worst)):
        names, shaders, bounds = (trusted.name, own.name), _pair_devices(seen, trusted, rewrite_is_wrong), seen.bounds
    else:
        return None
    element = OutputElement(worst.output.label, worst.output.field, worst.worst_position)
    first_point = None
    try:
        for first, second, matches in shaders:
            report = first_departure(
                first, second, seen.scenario.inputs, element, matches, bounds.of_output(worst.output)
            )
            point = _describe(report, names, first.flow)
            if point.instruction:
                return point
            first_point = first_point or point
    except GpuvalError as error:
        return DeparturePoint(sides=names, note=f"values could not be logged: {error}")
    return first_point


def _gives_other_value(seen: Observation, other: Device, of_rewrite: bool, found: Difference) -> bool:
    """Tell whether another device gives the worst element a value that is beyond rounding from this device's."""
    workload = seen.scenario.workload
    binaries, ours = (workload.rewrites, found.rewrite) if of_rewrite else (workload.originals, found.original)
    with suppress(GpuvalError):
        theirs = found.output.of(ScenarioRunner(seen.runner.pool, other).run(seen.scenario, binaries, "reference"))
        bounds = seen.bounds.of_output(found.output)
        apart = bounds.between(theirs, ours).beyond if bounds else mismatches(theirs, ours)
        return bool(apart[found.worst_position])
    return True  # logging will say what fails


def _pair_modules(seen: Observation) -> Iterator[_ShaderOnBothSides]:
    workload, run = seen.scenario.workload, seen.runner.pool.tracing(seen.runner.device)
    originals, rewrites = workload.shaders(of_rewrite=False), workload.shaders(of_rewrite=True)
    for (old, old_launch), (new, new_launch) in zip(originals, rewrites, strict=True):
        matches = Alignment(old.flow.ctx, new.flow.ctx).origins()
        yield _ShaderOnBothSides(
            ComparedSide(old.flow, old_launch, run), ComparedSide(new.flow, new_launch, run), matches
        )


def _pair_devices(seen: Observation, other: Device, of_rewrite: bool) -> Iterator[_ShaderOnBothSides]:
    there, here = seen.runner.pool.tracing(other), seen.runner.pool.tracing(seen.runner.device)
    for version, launch in seen.scenario.workload.shaders(of_rewrite):
        yield _ShaderOnBothSides(
            ComparedSide(version.flow, launch, there), ComparedSide(version.flow, launch, here), None
        )


def _describe(report: DepartureReport, sides: tuple[str, str], flow: Flow) -> DeparturePoint:
    note = "; ".join(_list_caveats(report, flow))
    if not report.departure:
        return DeparturePoint(sides=sides, note=note or "no logged value of its invocation differs")
    first, second = report.departure.first, report.departure.second
    has_operands = any(operand is not None for operand in first.operands)
    return DeparturePoint(
        sides=sides,
        instruction=first.name if first.name == second.name else f"{first.name}, now {second.name}",
        location=first.location or flow.where(flow.live_code[first.origin]),
        operands=tuple(map(_show_value, first.operands)) if has_operands else (),
        results=() if first.result is None else (_show_value(first.result), _show_value(second.result)),
        note=note,
    )


def _list_caveats(report: DepartureReport, flow: Flow) -> Iterator[str]:
    """Yield each reason for which the instruction that was found may not be the cause."""
    if report.vanished:
        yield "the difference vanishes when every value is logged, as a fault in an optimiser would"
        if places := dict.fromkeys(flow.where(flow.live_code[origin]) for origin in report.hiding[:3]):
            yield f"it shows only without a probe at {', '.join(places)}"
    departure = report.departure
    if not departure:
        if report.cut_short:
            yield "the invocation runs on beyond the end of the log"
        return
    if departure.first.visit:
        yield f"on its run {departure.first.visit + 1:,} in this invocation"
    if departure.leeway != Leeway.BEYOND:
        yield "no value is beyond its own bound, so this is only the first that differs"
    if not departure.operands_equal:
        yield f"the operands on the other side are {', '.join(map(_show_value, departure.second.operands))}"
    if departure.from_others:
        yield "it takes values from other invocations, where the cause may lie"


def _show_value(value: Array | None) -> str:
    """Write a scalar, a vector or a matrix as text. A value that was not logged is an underscore."""
    if value is None:
        return "_"
    if value.ndim == 0:
        return show(value[()])
    return f"({', '.join(_show_value(np.asarray(part)) for part in value)})"
