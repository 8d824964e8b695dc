"""From an output element in which two sides differ to the instruction at which they first part."""

from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from gpuval.compare.arrays import mismatches
from gpuval.instrument.departure.history import Execution, History
from gpuval.instrument.departure.matching import changed, with_operands, with_replacements
from gpuval.instrument.departure.pairing import PairedLogs
from gpuval.instrument.departure.sides import ComparedSide, OutputElement
from gpuval.instrument.launch import Inputs
from gpuval.instrument.rounding.bounds import Leeway, OutputBounds
from gpuval.instrument.rounding.precision import FORMATS, USUAL_BITS, FloatControls, PrecisionBits
from gpuval.spirv.enums import Op, StorageClass
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.ir.module import Instruction

ROOMS = (1 << 11, 1 << 15)  # entries in a log; the larger is tried if the smaller fills up with no fault in it
MAX_NARROWINGS = 32  # each compiles both sides
_GROSS = 2.0**-8
_NEVER_CANCEL = (Op.FMul, Op.FDiv, Op.VectorTimesScalar, Op.CompositeConstruct, Op.Select, Op.Store)
Logs = tuple[History, History]


@dataclass(frozen=True)
class FirstDeparture:
    """An instruction that gave each side another result, and before which no value differs as badly."""

    first: Execution
    second: Execution
    leeway: Leeway  # less than BEYOND only if no logged value is beyond
    from_others: bool  # it takes values from other invocations, so the cause may lie in one of those

    @property
    def operands_equal(self) -> bool:
        """To the bit, as far as they are logged."""
        pairs = zip(self.first.operands, self.second.operands, strict=False)
        known = ((a, b) for a, b in pairs if a is not None and b is not None)
        return all((a.shape, a.dtype) == (b.shape, b.dtype) and not mismatches(a, b).any() for a, b in known)


@dataclass(frozen=True)
class DepartureReport:
    """What logging one invocation showed."""

    lane: int | None  # None if no invocation was seen to write the element
    departure: FirstDeparture | None = None
    vanished: bool = False  # with every probe in place, the element no longer differed
    hiding: tuple[int, ...] = ()  # then: the origins of the first side's instructions that had to go without a probe
    cut_short: bool = False  # the invocation ran on beyond the end of the log


def first_departure(
    first: ComparedSide,
    second: ComparedSide,
    inputs: Inputs,
    element: OutputElement,
    matches: Mapping[int, int] | None = None,
    bounds: OutputBounds | None = None,
    bits: PrecisionBits = USUAL_BITS,
) -> DepartureReport:
    """The first side is the more trusted, as the bound of each value is found there.

    For two modules, `matches` gives the origin in the second of each instruction and label that the first shares with
    it. With the `bounds` of the element's output, a difference that shrinks to within them counts as vanished.
    Raises TraceFailedError if a driver dies on a copy, and UnsupportedError if one cannot be made.
    """
    lanes = (side.writer(inputs, element) for side in (first, second))
    if (lane := next((each for each in lanes if each is not None), None)) is None:
        return DepartureReport(None)
    matches = None if matches is None else with_replacements(matches, first.slots, second.slots)
    for room in ROOMS:
        report = _Inquiry(first, second, inputs, element, matches, bounds, lane, room).report(bits)
        if not report.cut_short or (report.departure and report.departure.leeway == Leeway.BEYOND):
            break
    return report


@dataclass(frozen=True)
class _Inquiry:
    """The runs for one lane and one size of log."""

    first: ComparedSide
    second: ComparedSide
    inputs: Inputs
    element: OutputElement
    matches: Mapping[int, int] | None
    bounds: OutputBounds | None
    lane: int
    room: int

    def report(self, bits: PrecisionBits) -> DepartureReport:
        if departure := self._at_a_change():
            return DepartureReport(self.lane, departure)
        logs, shows = self._logs(None)
        cut_short, hiding = any(log.full for log in logs), tuple[int, ...]()
        if not shows:
            logs, hiding = self._narrowed(logs[0])
        return DepartureReport(self.lane, self._departure(logs, bits), not shows, hiding, cut_short)

    def _at_a_change(self) -> FirstDeparture | None:
        """Two modules mostly part at a changed instruction, and by far. Then a few probes do, with no bound."""
        slots = self.first.slots
        if self.matches is None or not (changes := changed(self.matches, slots, self.second.slots)):
            return None
        twins = {self.matches[i.origin or 0] for i in changes}
        theirs = with_operands((i for i in self.second.slots.of if i.origin in twins), self.second.slots)
        logs, shows = self._logs(with_operands(changes, slots), theirs)
        paired = PairedLogs(*logs, self.matches)
        if not shows or (at := paired.first_unequal()) is None:
            return None
        i, found = logs[0].slot(paired.rows[0, at]).instruction, self._departure_at(paired, at, Leeway.BEYOND)
        # Where nothing else changed, it is the cause however slight its own difference.
        alone = len(changes) == 1 and len(self.second.slots.of) == len(slots.of) and not found.from_others
        alone &= all(each.origin in self.matches for each in slots.of)
        return found if i in changes and (alone or _is_gross(found, i, FloatControls(slots.flow))) else None

    def _logs(self, probes: Collection[int] | None, more: Collection[int] = ()) -> tuple[Logs, bool]:
        """And whether the element still differs. The second module gets the matching probes, and `more`."""
        matches, others = self.matches, probes
        if probes is not None and matches is not None:
            others = {*more, *(matches[origin] for origin in probes if origin in matches)}
        ours, our_data = self.first.logged(self.inputs, self.lane, self.room, probes)
        theirs, their_data = self.second.logged(self.inputs, self.lane, self.room, others)
        a, b = self.element.among(our_data), self.element.among(their_data)
        return (ours, theirs), bool(
            (self.bounds.between(a, b).beyond if self.bounds else mismatches(a, b))[self.element.at]
        )

    def _narrowed(self, whole: History) -> tuple[Logs, tuple[int, ...]]:
        """Halves the probes until the difference is back, and overlays all the logs in which it is."""
        ran = dict.fromkeys(whole.slot(row).instruction for row in whole.rows.tolist())
        origins = [i.origin or 0 for i in ran if i.opcode != Op.Label]
        kept, shows = self._logs(())
        if not shows:
            return kept, tuple(origins)
        hiding, groups = list[int](), deque(_halves(origins))
        for _ in range(MAX_NARROWINGS):
            if not groups:
                break
            logs, shows = self._logs(set(group := groups.popleft()))
            if shows:
                kept = kept[0].overlaid(logs[0]), kept[1].overlaid(logs[1])
            elif len(group) > 1:
                groups += _halves(group)
            else:
                hiding += group
        return kept, tuple(sorted(hiding + [origin for group in groups for origin in group]))

    def _departure(self, logs: Logs, bits: PrecisionBits) -> FirstDeparture | None:
        paired = PairedLogs(*logs, self.matches)
        leeway = paired.leeway(partial(self.first.moved, self.inputs, self.lane, self.room, bits))
        return self._departure_at(paired, int(leeway.argmax()), Leeway(leeway.max())) if leeway.any() else None

    def _departure_at(self, paired: PairedLogs, at: int, leeway: Leeway) -> FirstDeparture:
        logs, (row, other) = (paired.first, paired.second), paired.rows[:, at].tolist()
        flow, i = self.first.flow, logs[0].slot(row).instruction
        from_others = OP_CLASSES[i.opcode] in ("Atomic", "Derivative", "Group", "Non-Uniform") or "Implicit" in i.name
        if i.opcode in (Op.Load, Op.ImageRead):
            in_workgroup = flow.ctx.type_of(i.args[0]).storage == StorageClass.Workgroup
            from_others = in_workgroup or not flow.written.isdisjoint(flow.places_of(i.args[0]))
        return FirstDeparture(logs[0].execution(row), logs[1].execution(other), leeway, from_others)


def _is_gross(found: FirstDeparture, i: Instruction, controls: FloatControls) -> bool:
    """Whether the results are much further apart than one instruction's rounding could put them."""
    a, b = (each.operands[0] if i.opcode == Op.Store else each.result for each in (found.first, found.second))
    if a is None or b is None or found.from_others:
        return False
    if a.dtype.kind != "f":
        return True
    operands = () if i.opcode in _NEVER_CANCEL else (each for each in found.first.operands if each is not None)
    rules, size = controls.of(i, 8 * a.itemsize), max((float(np.abs(each).max()) for each in operands), default=0.0)
    with np.errstate(all="ignore"):
        gross = np.abs(a - b) > np.fmax(np.abs(a), size) * _GROSS + FORMATS[32].tiny
    return not rules.narrow and bool((gross & np.isfinite(a) & np.isfinite(b)).any())


def _halves(origins: list[int]) -> list[list[int]]:
    middle = len(origins) // 2
    return [half for half in (origins[:middle], origins[middle:]) if half]
