"""Searches from an output element in which two sides differ back to the instruction at which they first part.

A *side* is a module on a device. "Our" side is the first and "their" side the second. A *lane* is one invocation, and a
*probe* is code that logs one instruction's value, named by that instruction's origin (its word offset). The steps are:

1. Find the lane that writes the element.
2. For two modules, probe only what changed. If the first difference is at a change and plainly no rounding, stop.
3. Probe everything. Probes change what a compiler does, so if the element no longer differs, try fewer at a time.
4. Pair up the two logs, and report the first of the values that take the most to explain (the highest Leeway).
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from gpuval.base.minimise import TryBudget, minimise
from gpuval.compare.arrays import mismatches
from gpuval.instrument.departure.history import Execution, History
from gpuval.instrument.departure.matching import find_changed, find_origins_with_operands, match_replacements
from gpuval.instrument.departure.pairing import PairedLogs
from gpuval.instrument.departure.sides import ComparedSide, OutputElement
from gpuval.instrument.launch import Inputs
from gpuval.instrument.rounding.bounds import Classifier, Leeway
from gpuval.instrument.rounding.precision import FORMATS, USUAL_BITS, FloatControls, PrecisionBits
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op, StorageClass
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.memory import read_by

LOG_DEPTHS = (1 << 11, 1 << 15)  # entries in a log; the larger is tried if the smaller fills up with no fault in it
MAX_NARROWINGS = 32  # the most subsets of probes that are tried, since each compiles both sides
_GROSS = 2.0**-8  # a relative difference far beyond any one instruction's rounding
# The error of these is relative to their result. That of others, such as a subtraction, may be so to an operand.
_NEVER_CANCEL = (Op.FMul, Op.FDiv, Op.VectorTimesScalar, Op.CompositeConstruct, Op.Select, Op.Store)
_CROSS_INVOCATION_CLASSES = ("Atomic", "Derivative", "Group", "Non-Uniform")


class _Logs(NamedTuple):
    """The logs of one lane on both sides."""

    ours: History
    theirs: History


@dataclass(frozen=True)
class FirstDeparture:
    """An instruction that gave each side another result, and before which no value differs as badly."""

    first: Execution
    second: Execution
    leeway: Leeway  # less than BEYOND only if no logged value is beyond
    from_others: bool  # it takes values from other invocations, so the cause may lie in one of those

    @property
    def operands_equal(self) -> bool:
        """Whether both sides' operands agree to the bit, as far as they are logged."""
        for ours, theirs in zip(self.first.operands, self.second.operands, strict=False):
            if ours is None or theirs is None:
                continue
            if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype) or mismatches(ours, theirs).any():
                return False
        return True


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
    bounds: Classifier | None = None,
    bits: PrecisionBits = USUAL_BITS,
) -> DepartureReport:
    """Log the invocation that writes an element on both sides, and report where their values first part.

    The first side should be the more trusted, as the bound of each value is found there.

    For two modules, `matches` gives the origin in the second of each instruction and label that the first shares with
    it. With the `bounds` of the element's output, a difference that shrinks to within them counts as vanished.
    Raises TraceFailedError if a driver dies on a copy, and UnsupportedError if one cannot be made.
    """
    lane = first.find_writer(inputs, element)
    if lane is None:
        lane = second.find_writer(inputs, element)
    if lane is None:
        return DepartureReport(lane=None)
    if matches is not None:
        matches = match_replacements(matches, first.slots, second.slots)
    searches = [_LaneSearch(first, second, inputs, element, matches, bounds, lane, depth) for depth in LOG_DEPTHS]
    # This takes the deepest log, since a change may lie beyond the end of another, and probing all is slow to compile.
    if departure := searches[-1].find_departure_at_a_change():
        return DepartureReport(lane, departure)
    for search in searches:
        report = search.make_report(bits)
        found_fault = report.departure is not None and report.departure.leeway == Leeway.BEYOND
        if found_fault or not report.cut_short:
            break
    return report


@dataclass(frozen=True)
class _LaneSearch:
    """The search in one lane, with logs of `depth` entries. The other fields are as for `first_departure`."""

    first: ComparedSide
    second: ComparedSide
    inputs: Inputs
    element: OutputElement
    matches: Mapping[int, int] | None
    bounds: Classifier | None
    lane: int
    depth: int

    def make_report(self, bits: PrecisionBits) -> DepartureReport:
        """Take steps 3 and 4 of the search."""
        logs, still_differs = self._log_both_sides(probes=None)
        cut_short = any(log.is_full for log in logs)
        hiding: tuple[int, ...] = ()
        if not still_differs:
            logs, hiding = self._log_with_fewer_probes(logs.ours)
        departure = self._find_departure(logs, bits)
        return DepartureReport(self.lane, departure, vanished=not still_differs, hiding=hiding, cut_short=cut_short)

    def find_departure_at_a_change(self) -> FirstDeparture | None:
        """Try a shortcut for two modules, which mostly part at a changed instruction, and by far.

        It probes only the changed instructions and their operands, and needs no rounding copy.
        """
        matches, our_slots, their_slots = self.matches, self.first.slots, self.second.slots
        if matches is None:
            return None
        changed = find_changed(matches, our_slots, their_slots)
        if not changed:
            return None
        their_origins = {matches[instruction.origin or 0] for instruction in changed}
        their_changed = [each for each in their_slots.by_instruction if each.origin in their_origins]
        logs, still_differs = self._log_both_sides(
            find_origins_with_operands(changed, our_slots), find_origins_with_operands(their_changed, their_slots)
        )
        paired = PairedLogs(*logs, matches)
        pair = paired.find_first_unequal()
        if not still_differs or pair is None:
            return None
        instruction = paired.first.get_slot(paired.first_rows[pair]).instruction
        if instruction not in changed:
            return None
        departure = self._describe_pair(paired, pair, Leeway.BEYOND)
        if departure.from_others:
            return None
        # Where nothing else changed, it is the cause however slight its own difference.
        is_only_change = (
            len(changed) == 1
            and len(our_slots.by_instruction) == len(their_slots.by_instruction)
            and all(each.origin in matches for each in our_slots.by_instruction)
        )
        if is_only_change or _differs_grossly(departure, instruction, FloatControls(self.first.flow)):
            return departure
        return None

    def _log_both_sides(
        self, probes: Collection[int] | None, more_second_probes: Collection[int] = ()
    ) -> tuple[_Logs, bool]:
        """Return both sides' logs, and whether the element still differs with these probes in place.

        `probes` are origins in the first module, or None for all. The second gets those that match, and
        `more_second_probes`, which are origins in that module.
        """
        second_probes = probes
        if probes is not None and self.matches is not None:
            second_probes = {*more_second_probes, *(self.matches[each] for each in probes if each in self.matches)}
        our_log, our_outputs = self.first.log_values(self.inputs, self.lane, self.depth, probes)
        their_log, their_outputs = self.second.log_values(self.inputs, self.lane, self.depth, second_probes)
        ours, theirs = self.element.read_field(our_outputs), self.element.read_field(their_outputs)
        differs = self.bounds.between(ours, theirs).beyond if self.bounds else mismatches(ours, theirs)
        return _Logs(our_log, their_log), bool(differs[self.element.at])

    def _log_with_fewer_probes(self, full_log: History) -> tuple[_Logs, tuple[int, ...]]:
        """Find the fewest probes to leave out so that the difference is back, for a fault that a full log hides.

        Return the overlay of all the logs in which the element differs, and the probes that were left out.
        """
        ran = dict.fromkeys(full_log.get_slot(row).instruction for row in full_log.rows.tolist())
        origins = [instruction.origin or 0 for instruction in ran if instruction.opcode != Op.Label]
        logs, still_differs = self._log_both_sides(probes=())
        if not still_differs:  # a copy with no probe at all hides it too
            return logs, tuple(origins)

        def differs_without(unprobed: Collection[int]) -> bool:
            nonlocal logs
            more, still_differs = self._log_both_sides(set(origins).difference(unprobed))
            if still_differs:
                logs = _Logs(logs.ours.overlay(more.ours), logs.theirs.overlay(more.theirs))
            return still_differs

        # To leave out no probe would give the full log again.
        hiding = minimise(origins, differs_without, TryBudget(tries=MAX_NARROWINGS), may_be_empty=False)
        return logs, tuple(sorted(hiding))

    def _find_departure(self, logs: _Logs, bits: PrecisionBits) -> FirstDeparture | None:
        """Return the first of the pairs of values that take the most to explain, or None if all are equal."""
        paired = PairedLogs(*logs, self.matches)
        leeway = paired.judge(partial(self.first.log_moved_values, self.inputs, self.lane, self.depth, bits))
        if not leeway.any():
            return None
        return self._describe_pair(paired, int(leeway.argmax()), Leeway(leeway.max()))

    def _describe_pair(self, paired: PairedLogs, pair: int, leeway: Leeway) -> FirstDeparture:
        our_row, their_row = int(paired.first_rows[pair]), int(paired.second_rows[pair])
        from_others = _takes_from_other_invocations(self.first.flow, paired.first.get_slot(our_row).instruction)
        return FirstDeparture(paired.first.describe(our_row), paired.second.describe(their_row), leeway, from_others)


def _takes_from_other_invocations(flow: Flow, instruction: Instruction) -> bool:
    """Tell whether an instruction's result may come from another invocation: through its subgroup, quad or memory."""
    if OP_CLASSES[instruction.opcode] in _CROSS_INVOCATION_CLASSES or "Implicit" in instruction.name:
        return True
    read = read_by(flow.ctx, instruction)
    if not read:
        return False
    is_workgroup_memory = flow.ctx.type_of(read.target).storage == StorageClass.Workgroup
    return is_workgroup_memory or not flow.written.isdisjoint(flow.places_of(read.target))


def _differs_grossly(departure: FirstDeparture, instruction: Instruction, controls: FloatControls) -> bool:
    """Tell whether the two results are much further apart than one instruction's rounding could put them."""
    if instruction.opcode == Op.Store:
        ours, theirs = departure.first.operands[0], departure.second.operands[0]  # the stored value
    else:
        ours, theirs = departure.first.result, departure.second.result
    if ours is None or theirs is None:
        return False
    if ours.dtype.kind != "f":
        return True
    if controls.find_rules(instruction, 8 * ours.itemsize).is_16_bit:  # its honest rounding can look gross
        return False
    largest_operand = 0.0
    if instruction.opcode not in _NEVER_CANCEL:
        known = [each for each in departure.first.operands if each is not None]
        largest_operand = max((float(np.abs(each).max()) for each in known), default=0.0)
    with np.errstate(all="ignore"):
        magnitude = np.fmax(np.abs(ours), largest_operand)
        flush_error = FORMATS[32].smallest_normal
        is_gross = np.abs(ours - theirs) > magnitude * _GROSS + flush_error
    return bool((is_gross & np.isfinite(ours) & np.isfinite(theirs)).any())
