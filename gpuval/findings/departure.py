"""Tells where the two sides of a finding first part: two modules on one device, or one module on two."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np

from gpuval.base.errors import GpuvalError
from gpuval.compare.arrays import Array, mismatches, show
from gpuval.engine.differences import Difference, worst_first
from gpuval.engine.elements import Elements
from gpuval.engine.execute import Observation, ScenarioRunner
from gpuval.instrument.departure.search import DepartureReport, first_departure
from gpuval.instrument.departure.sides import ComparedSide, OutputElement
from gpuval.instrument.rounding.bounds import Leeway
from gpuval.passes.sites.align import Alignment
from gpuval.results.result import DeparturePoint
from gpuval.runtime.devices import Device
from gpuval.spirv.analysis.flow import Flow
from gpuval.verdict.element_class import ElementClass

Sides = tuple[ComparedSide, ComparedSide, Mapping[int, int] | None]  # with the origins that two modules share
_MODULES = ("original", "rewrite")


def departure_of(seen: Observation, elements: Elements, other: Device | None) -> DeparturePoint | None:
    """`other` is the device that gave the expected values, if one did."""
    worst, own, trusted = worst_first(elements.found)[0], seen.runner.device, other or seen.runner.pool.trusted
    by_rewrite = elements.kind is ElementClass.BROKEN and seen.rewrite is not seen.original
    at = tuple(map(int, np.unravel_index(worst.worst[1], worst.where.shape)))
    if by_rewrite and not elements.workaround:
        names, options = _MODULES, _two_modules(seen)
    elif trusted != own and (other or _parts_from(seen, trusted, by_rewrite, worst, at)):
        names, options = (trusted.name, own.name), _two_devices(seen, trusted, by_rewrite)
    else:
        return None
    element, told = OutputElement(worst.output.label, worst.output.field, at), list[DeparturePoint]()
    try:
        for first, second, matches in options:
            bounds = (seen.bounds.between_modules if names == _MODULES else seen.bounds).of_output(worst.output)
            report = first_departure(first, second, seen.scenario.inputs, element, matches, bounds)
            told.append(_told(report, names, first.flow))
            if told[-1].instruction:
                return told[-1]
    except GpuvalError as error:
        return DeparturePoint(sides=names, note=f"values could not be logged: {error}")
    return next(iter(told), None)


def _parts_from(seen: Observation, other: Device, of_rewrite: bool, found: Difference, at: tuple[int, ...]) -> bool:
    """Stored values may be wrong for every device, and then two devices have nowhere to part."""
    workload, ours = seen.scenario.workload, found.rewrite if of_rewrite else found.original
    with suppress(GpuvalError):
        binaries = workload.rewrites if of_rewrite else workload.originals
        theirs = found.output.of(ScenarioRunner(seen.runner.pool, other).run(seen.scenario, binaries, "reference"))
        bounds = seen.bounds.of_output(found.output)
        return bool((bounds.between(theirs, ours).beyond if bounds else mismatches(theirs, ours))[at])
    return True  # logging will say what fails


def _two_modules(seen: Observation) -> Iterator[Sides]:
    workload, run = seen.scenario.workload, seen.runner.pool.tracing(seen.runner.device)
    for (old, old_launch), (new, new_launch) in zip(workload.shaders(False), workload.shaders(True), strict=True):
        matches = Alignment(old.flow.ctx, new.flow.ctx).origins()
        yield ComparedSide(old.flow, old_launch, run), ComparedSide(new.flow, new_launch, run), matches


def _two_devices(seen: Observation, other: Device, of_rewrite: bool) -> Iterator[Sides]:
    there, here = map(seen.runner.pool.tracing, (other, seen.runner.device))
    for version, launch in seen.scenario.workload.shaders(of_rewrite):
        yield ComparedSide(version.flow, launch, there), ComparedSide(version.flow, launch, here), None


def _told(report: DepartureReport, sides: tuple[str, str], flow: Flow) -> DeparturePoint:
    notes = []
    if report.vanished:
        places = dict.fromkeys(flow.where(flow.live_code[origin]) for origin in report.hiding[:3])
        notes.append("the difference vanishes when every value is logged, as a fault in an optimiser would")
        notes += [f"it shows only without a probe at {', '.join(places)}"] * bool(places)
    if not (found := report.departure):
        notes += ["the invocation runs on beyond the end of the log"] * report.cut_short
        return DeparturePoint(sides=sides, note="; ".join(notes) or "no logged value of its invocation differs")
    first, second = found.first, found.second
    notes += [f"on its run {first.visit + 1:,} in this invocation"] * bool(first.visit)
    notes += ["no value is beyond its own bound, so this is only the first that differs"] * (
        found.leeway != Leeway.BEYOND
    )
    if not found.operands_equal:
        notes.append(f"the operands on the other side are {', '.join(map(_text, second.operands))}")
    notes += ["it takes values from other invocations, where the cause may lie"] * found.from_others
    return DeparturePoint(
        sides=sides,
        instruction=first.name if first.name == second.name else f"{first.name}, now {second.name}",
        location=first.location or flow.where(flow.live_code[first.origin]),
        operands=tuple(map(_text, first.operands)) if any(each is not None for each in first.operands) else (),
        results=tuple(map(_text, (first.result, second.result))) if first.result is not None else (),
        note="; ".join(notes),
    )


def _text(value: Array | None) -> str:
    if value is None:
        return "_"
    return f"({', '.join(_text(np.asarray(each)) for each in value)})" if value.ndim else show(value[()])
