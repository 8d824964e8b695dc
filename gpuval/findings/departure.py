"""Finds the first instruction at which the two sides of a finding give different results.

The two *sides* are two modules on one device, or one module on two devices. One is trusted, and the other is suspect.
`findings/explain.py` calls `add_departure`. This file chooses the sides and words the answer. The search is in
`instrument/departure/`: it puts a *probe* after each instruction, which logs its values in one invocation.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec import structs

from gpuval.base.errors import GpuvalError
from gpuval.compare.arrays import Array, mismatches, show
from gpuval.engine.bounds import Bounds
from gpuval.engine.differences import PLAIN_TO_SEE, Difference, worst_first
from gpuval.engine.elements import Elements
from gpuval.engine.observation import Observation
from gpuval.engine.observe import ScenarioRunner
from gpuval.engine.windows import Window, find_window, take_sample
from gpuval.findings.culprits import Culprit, align, are_alike
from gpuval.findings.known_bugs import (
    has_known_bugs,
    name_bug_at,
    name_bug_by_workaround,
    name_bug_in_depths,
    name_undeclared_clip,
)
from gpuval.instrument.departure.search import DepartureReport, FirstDeparture, first_departure
from gpuval.instrument.departure.sides import ComparedSide, OutputElement
from gpuval.instrument.rounding.bounds import Leeway
from gpuval.results.result import DeparturePoint, DifferenceClass, Witness
from gpuval.runtime.devices import Device
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.verdict.element_class import ElementClass

_MAX_PLACES_NAMED = 3  # in one note
_COMPUTING = ("Arithmetic", "Bit", "Conversion", "Relational_and_Logical", "Derivative", "Image", "Extension")
_MODULES = "original", "rewrite"
_CONFIRMED = "with this one change, the original gives the same wrong value"


class _ShaderOnBothSides(NamedTuple):
    """One shader of the Job, as each side runs it."""

    trusted: ComparedSide
    suspect: ComparedSide
    matches: Mapping[int, int] | None  # for two modules: the origin in the rewrite of each instruction that they share


class _Sides(NamedTuple):
    """The two sides to compare."""

    names: tuple[str, str]  # of the trusted one and the suspect one, for the report
    shaders: Iterator[_ShaderOnBothSides]
    bounds: Bounds  # how far the two may differ


class _Outcome(NamedTuple):
    """What the search found. The two texts are only for a departure between devices."""

    point: DeparturePoint | None = None
    known_bug: str = ""
    wrong_operation: str = ""


def departure_of(seen: Observation, elements: Elements, other: Device | None) -> DeparturePoint | None:
    """Find where the worst element first goes wrong. `other` is the device that gave the expected values, if one did.

    Return None if there are no two sides to run, as where every device misses a stored value.
    """
    return _search(seen, elements, other).point


def add_departure(witness: Witness, seen: Observation, elements: Elements, other: Device | None) -> Witness:
    """Add to a witness where it first goes wrong, if that is beyond Vulkan's bounds, and any fault of the driver."""
    is_beyond = witness.difference is DifferenceClass.BEYOND
    if not elements.found or elements.undefined_at is not None:
        return witness
    # A bound may be wide enough to allow what a known bug does.
    may_be_known = has_known_bugs(seen.runner.device) and worst_first(elements.found)[0].worst_gap >= PLAIN_TO_SEE
    found = _Outcome()
    if not witness.departure and (is_beyond or (may_be_known and not is_fault_of_rewrite(seen, elements))):
        found = _search(seen, elements, other, bounded=is_beyond)
    known_bug = found.known_bug or name_bug_by_workaround(seen, worst_first(elements.found)[0])
    known_bug = known_bug or name_bug_in_depths(seen, elements.found)
    known_bug = known_bug or name_undeclared_clip(seen, worst_first(elements.found)[0])
    departure = witness.departure or (found.point if is_beyond or found.known_bug else None)
    cause = known_bug or (found.wrong_operation if is_beyond else "")
    return structs.replace(witness, departure=departure, known_bug=known_bug, cause=cause)


def _search(seen: Observation, elements: Elements, other: Device | None, bounded: bool = True) -> _Outcome:
    """Search for the departure. Without `bounded`, a difference in the element counts even if Vulkan allows it."""
    worst = worst_first(elements.found)[0]
    sides = _choose_sides(seen, elements, worst, other, bounded)
    if not sides:
        return _Outcome()
    if sides.names == _MODULES and not are_alike(seen.scenario.workload):
        return _Outcome(
            DeparturePoint(sides=_MODULES, note="not found: the code of the two modules could not be paired")
        )
    element = OutputElement(worst.output.label, worst.output.field, worst.worst_position)
    sample = take_sample(worst)
    window = find_window(seen.scenario.workload, worst.output, sample)
    first_note = None  # if no shader has a departure, report why the first has none
    try:
        for trusted, suspect, matches in sides.shaders:
            bounds = sides.bounds.of_elements(worst.output, sample) if bounded else None
            if window:
                trusted, suspect = _within(window, trusted), _within(window, suspect)
            report = first_departure(trusted, suspect, seen.scenario.inputs, element, matches, bounds)
            point = _describe(report, sides.names, trusted.flow)
            if report.departure and matches is None:
                known_bug = name_bug_at(report.departure, trusted.flow, seen.runner.device)
                return _Outcome(point, known_bug, _name_wrong_operation(report.departure, trusted.flow))
            if report.departure:
                return _Outcome(point)
            first_note = first_note or point
    except GpuvalError as error:
        return _Outcome(DeparturePoint(sides=sides.names, note=f"values could not be logged: {error}"))
    return _Outcome(first_note)


def _within(window: Window, side: ComparedSide) -> ComparedSide:
    """Return a side that draws only a window's pixels."""
    run_rounding = window.drawing(side.run_rounding) if side.run_rounding else None
    return replace(side, launch=window.launch(side.launch), run=window.drawing(side.run), run_rounding=run_rounding)


def _name_wrong_operation(departure: FirstDeparture, flow: Flow) -> str:
    """Say which operation a device gets wrong, if it is one that computes, and had the right operands."""
    opcode = next(each.opcode for each in flow.code if each.origin == departure.first.origin)
    is_wrong = departure.leeway == Leeway.BEYOND and departure.operands_equal
    return f"{departure.first.name} gives a wrong result" if is_wrong and OP_CLASSES[opcode] in _COMPUTING else ""


def is_fault_of_rewrite(seen: Observation, elements: Elements) -> bool:
    """Tell whether the rewrite is at fault. If it is right on a reference device, then this device is."""
    return elements.kind is ElementClass.BROKEN and seen.has_rewrite and not elements.workaround


def describe_culprit(culprit: Culprit, seen: Observation, worst: Difference) -> DeparturePoint:
    """Put the two instructions of a confirmed culprit into words, with their values on this observation's input."""
    again = culprit.show_on(seen, worst)
    pair = again or culprit.pair
    departure = FirstDeparture(pair.ours.execution, pair.theirs.execution, Leeway.BEYOND, from_others=False)
    point = _describe(DepartureReport(lane=None, departure=departure), _MODULES, culprit.shader.ours.flow)
    notes = [_CONFIRMED, point.note, "" if again else "these values are from the input before it was shrunk"]
    return structs.replace(point, note="; ".join(filter(None, notes)))


def _choose_sides(
    seen: Observation, elements: Elements, worst: Difference, other: Device | None, bounded: bool
) -> _Sides | None:
    """Compare the two modules if the rewrite is at fault, and else this device with one that gives another value."""
    if is_fault_of_rewrite(seen, elements):
        return _Sides(_MODULES, _pair_modules(seen), seen.bounds.between_modules)
    rewrite_is_wrong = elements.kind is ElementClass.BROKEN and seen.has_rewrite
    own, trusted = seen.runner.device, other or seen.runner.pool.trusted
    if trusted == own:
        return None
    # Stored values name no device to run, so the trusted one must be asked whether it disagrees at all.
    if other or _gives_other_value(seen, trusted, worst, rewrite_is_wrong, bounded):
        return _Sides((trusted.name, own.name), _pair_devices(seen, trusted, of_rewrite=rewrite_is_wrong), seen.bounds)
    return None


def _gives_other_value(seen: Observation, other: Device, found: Difference, of_rewrite: bool, bounded: bool) -> bool:
    """Tell whether another device gives the worst element another value: with `bounded`, one beyond rounding."""
    workload = seen.scenario.workload
    binaries, ours = (workload.rewrites, found.rewrite) if of_rewrite else (workload.originals, found.original)
    with suppress(GpuvalError):
        theirs = found.output.of(ScenarioRunner(seen.runner.pool, other).run(seen.scenario, binaries, "reference"))
        bounds = seen.bounds.of_elements(found.output, take_sample(found)) if bounded else None
        apart = bounds.between(theirs, ours).beyond if bounds else mismatches(theirs, ours)
        return bool(apart[found.worst_position])
    return True  # logging will say what fails


def _pair_modules(seen: Observation) -> Iterator[_ShaderOnBothSides]:
    """Yield each shader of the Job in the original and in the rewrite, both on this device."""
    workload, pool, device = seen.scenario.workload, seen.runner.pool, seen.runner.device
    run = pool.tracing_driver(device)
    originals, rewrites = workload.shaders(of_rewrite=False), workload.shaders(of_rewrite=True)
    for (old, old_launch), (new, new_launch) in zip(originals, rewrites, strict=True):
        matches = align(old.flow, new.flow).origins()
        yield _ShaderOnBothSides(
            trusted=ComparedSide(old.flow, old_launch, run, pool.tracing(device)),
            suspect=ComparedSide(new.flow, new_launch, run),
            matches=matches,
        )


def _pair_devices(seen: Observation, other: Device, of_rewrite: bool) -> Iterator[_ShaderOnBothSides]:
    """Yield each shader of one version of the Job, on the other device and on this one."""
    there, here = seen.runner.pool.tracing_driver(other), seen.runner.pool.tracing_driver(seen.runner.device)
    for version, launch in seen.scenario.workload.shaders(of_rewrite):
        yield _ShaderOnBothSides(
            trusted=ComparedSide(version.flow, launch, there, seen.runner.pool.tracing(other)),
            suspect=ComparedSide(version.flow, launch, here),
            matches=None,
        )


def _describe(report: DepartureReport, sides: tuple[str, str], flow: Flow) -> DeparturePoint:
    """Put what the search found into words. `flow` is the trusted side's shader, for its source lines."""
    note = "; ".join(_list_caveats(report, flow))
    if not report.departure:
        return DeparturePoint(sides=sides, note=note or "no logged value of its invocation differs")
    first, second = report.departure.first, report.departure.second  # the trusted side, and the suspect one
    has_operands = any(operand is not None for operand in first.operands)
    return DeparturePoint(
        sides=sides,
        instruction=first.name if first.name == second.name else f"{first.name}, now {second.name}",
        location=first.location or _find_place(flow, first.origin),
        operands=tuple(map(_show_value, first.operands)) if has_operands else (),
        results=() if first.result is None else (_show_value(first.result), _show_value(second.result)),
        note=note,
    )


def _find_place(flow: Flow, origin: int) -> str:
    """Return where an instruction is. It need not be live, as a faulty driver may run code that cannot run."""
    return flow.where(next(each for each in flow.code if each.origin == origin))


def _list_caveats(report: DepartureReport, flow: Flow) -> Iterator[str]:
    """Yield each reason for which the instruction that was found may not be the cause."""
    if report.vanished:
        yield "the difference vanishes when every value is logged, as a fault in an optimiser would"
        if places := dict.fromkeys(_find_place(flow, origin) for origin in report.hiding[:_MAX_PLACES_NAMED]):
            yield f"the difference vanishes when values are logged at {', '.join(places)}"
    departure = report.departure
    if not departure:
        if report.cut_short:
            yield "the invocation runs on beyond the end of the log"
        return
    if departure.first.visit:  # how often the instruction had run before, as in a loop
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
