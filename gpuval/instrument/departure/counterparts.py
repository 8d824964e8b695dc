"""Pairs the instructions of two unlike modules by the values that they took in one invocation.

After an optimiser, or between two compilers, the structure of the code says little about which instruction is which.
The values do: an instruction's *counterpart* works on the same operands. Where it gives another result, and either
computation is nowhere in the other module, the two may part. `grafts.py` puts each such pair to the test.

Two floats that differ only as rounding would get the same *number*, and a value is compared by its scalars' numbers.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from gpuval.compare.arrays import Array
from gpuval.instrument.departure.history import Execution, History, list_value_operands
from gpuval.instrument.departure.matching import find_changed
from gpuval.instrument.departure.slots import BRANCHES
from gpuval.spirv.analysis.dependence import Source
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Instruction

Numbers = tuple[int, ...]  # one for each scalar of a value
# Floats that are relatively closer than this get one number. The second is for an optimiser's rounding that has grown.
ROUNDINGS = 2.0**-17, 2.0**-12
_MOST_COUNTERPARTS = 2  # of one run of an instruction
_MOST_RUNS = 4  # of one instruction, that are given counterparts
_MOST_USERS = 256  # of one value, that are looked at; a zero may have thousands
_MOST_FIRST_STEPS = 32  # of the second module, that may have taken another operand
_ONLY_HAND_ON = (Op.Label, Op.Load, Op.Phi, Op.FunctionCall, Op.FunctionParameter, Op.CopyObject, *BRANCHES)


class Step(NamedTuple):
    """One run of an instruction, with the numbers of its values."""

    instruction: Instruction
    execution: Execution
    operands: tuple[Numbers | None, ...]  # None for one that is not logged
    variables: frozenset[Numbers]  # the logged operands that are no constants
    result: Numbers
    sources: frozenset[Source]  # the inputs that its operands may be computed from

    @property
    def outcome(self) -> Array | None:
        """The result, or the value that it stores."""
        return _get_outcome(self.execution)

    @property
    def computation(self) -> tuple[frozenset[Numbers | None], Numbers]:
        """What went in and what came out, whatever the opcode."""
        return frozenset(self.operands), self.result


class Counterparts(NamedTuple):
    """An instruction of each module, which took like operands and gave unlike results."""

    ours: Step
    theirs: Step
    starts_here: bool  # all that ours took from earlier code, the other module computed too
    by_structure: bool = False  # the alignment of the modules paired them, and not their operands
    has_rival: bool = False  # another line of our module computes just what either does, so the change may be there

    @property
    def may_be_chance(self) -> bool:
        """Whether ours took only zeros and ones from earlier code, as many an unrelated instruction does too."""
        ours = self.ours
        logged = [each for each in zip(ours.execution.operands, ours.operands, strict=True) if each[1] is not None]
        taken = [value for value, numbers in logged if numbers in ours.variables or not ours.variables]
        return all(np.isin(np.asarray(value), (-1, 0, 1)).all() for value in taken)

    @property
    def takes_other_constants(self) -> bool:
        return set(self.ours.operands) != set(self.theirs.operands)

    def list_changed_constants(self) -> list[tuple[Array | None, Array | None]]:
        """List our operand and theirs where they differ, if the two do one thing to the same variables."""
        ours, theirs = self.ours, self.theirs
        if ours.execution.name != theirs.execution.name or ours.variables != theirs.variables:
            return []
        operands = zip(ours.execution.operands, theirs.execution.operands, ours.operands, theirs.operands, strict=False)
        return [
            (old, new)
            for old, new, our_numbers, their_numbers in operands
            if our_numbers not in (their_numbers, *ours.variables) and _have_one_type(old, new)
        ]


def _get_outcome(execution: Execution) -> Array | None:
    return execution.operands[0] if execution.result is None and execution.operands else execution.result


class _Numbering:
    """The numbers of all the scalars in two logs."""

    def __init__(self, executions: Sequence[Execution], rounding: float) -> None:
        values = (value for each in executions for value in (*each.operands, each.result) if value is not None)
        floats = [value.ravel() for value in values if value.dtype.kind == "f"]
        with np.errstate(all="ignore"):
            self._floats = np.unique(np.concatenate([np.zeros(1), *floats]))
            is_close = np.isclose(self._floats[1:], self._floats[:-1], rtol=rounding, atol=0)
        # Those of floats are negative, and those of integers are their bits, so the two never meet.
        self._numbers = -1 - np.append(0, np.cumsum(~is_close))

    def knows(self, value: Array) -> bool:
        """Tell whether a float is in the logs."""
        return bool(np.isin(value, self._floats).all())

    def number(self, value: Array) -> Numbers:
        scalars = value.ravel()
        if value.dtype.kind == "f":
            return tuple(self._numbers[np.searchsorted(self._floats, scalars)].tolist())
        return tuple(scalars.view(f"u{value.itemsize}").tolist())


def _list_steps(history: History, executions: Mapping[Execution, Instruction], numbering: _Numbering) -> list[Step]:
    flow, steps = history.slots.flow, []
    constants = flow.ctx.constants
    find_sources = cache(lambda instruction: frozenset(flow.graph.source_set(list_value_operands(instruction))))
    for execution, instruction in executions.items():
        outcome = _get_outcome(execution)
        if outcome is None:
            continue
        operands = tuple(None if each is None else numbering.number(each) for each in execution.operands)
        by_id = zip(list_value_operands(instruction), operands, strict=True)
        variables = frozenset(numbers for id, numbers in by_id if numbers and not constants.get(id))
        result = numbering.number(outcome)
        steps.append(Step(instruction, execution, operands, variables, result, find_sources(instruction)))
    return steps


class PairedSteps:
    """What one invocation computed in two modules."""

    def __init__(self, ours: History, theirs: History, rounding: float) -> None:
        """`rounding` is one of ROUNDINGS."""
        self._slots = ours.slots, theirs.slots
        our_runs, their_runs = ours.describe_all(), theirs.describe_all()
        numbering = self._numbering = _Numbering([*our_runs, *their_runs], rounding)
        self.ours, self._theirs = _list_steps(ours, our_runs, numbering), _list_steps(theirs, their_runs, numbering)

    def pair_by_operands(self, suspects: Collection[Instruction]) -> list[Counterparts]:
        """Return the counterparts of these instructions of the first module, the likeliest first."""
        only_ours, only_theirs = _list_unshared(self.ours, self._theirs), _list_unshared(self._theirs, self.ours)
        unshared = {step.execution for step in (*only_ours, *only_theirs)}
        their_results = {step.result for step in self._theirs}

        lines: dict[object, set[str]] = defaultdict(set)
        for step in self.ours:
            lines[step.execution.name, step.computation, step.sources].add(step.execution.location)

        def has_rival(ours: Step, theirs: Step) -> bool:
            return (
                theirs.execution not in unshared or len(lines[ours.execution.name, ours.computation, ours.sources]) > 1
            )

        def count_doubts(pair: Counterparts) -> int:
            ours, theirs = pair.ours, pair.theirs
            is_computed_anyway = ours.result in their_results and _is_telling(ours.outcome)
            is_shared = not {ours.execution, theirs.execution} <= unshared
            return sum((not pair.starts_here, is_computed_anyway, is_shared, not _have_like_sources(ours, theirs)))

        all_theirs, new_theirs = _index_by_variable(self._theirs), _index_by_variable(only_theirs)
        found: dict[tuple[Instruction, Instruction], Counterparts] = {}
        runs_paired = Counter[Instruction]()
        for ours in self.ours:
            is_suspect = ours.instruction in suspects and ours.instruction.opcode not in _ONLY_HAND_ON
            if not is_suspect or runs_paired[ours.instruction] >= _MOST_RUNS:
                continue
            # What ours computes may be shared only because another line computes it too.
            index = all_theirs if ours.execution in unshared else new_theirs
            near = (theirs for operand in dict.fromkeys((*ours.operands, None)) for theirs in index.get(operand, ()))
            fitting = (theirs for theirs in near if _may_be_counterparts(ours, theirs))
            pairs = [_pair(ours, theirs, has_rival(ours, theirs)) for theirs in fitting]
            runs_paired[ours.instruction] += any(pair.starts_here for pair in pairs)
            for pair in sorted(pairs, key=lambda pair: (count_doubts(pair), _rank(pair)))[:_MOST_COUNTERPARTS]:
                key = ours.instruction, pair.theirs.instruction
                found[key] = min(found.get(key, pair), pair, key=count_doubts)
        return sorted(found.values(), key=count_doubts)

    def pair_by_structure(self, matches: Mapping[int, int]) -> list[Counterparts]:
        """Return the first run with another result of each changed instruction. `matches` is as in `matching.py`."""
        changed = find_changed(matches, *self._slots)
        their_steps = {(step.execution.origin, step.execution.visit): step for step in self._theirs}
        their_values = {step.result for step in self._theirs}
        found: dict[Instruction, Counterparts] = {}
        for ours in self.ours:
            if ours.instruction not in changed or ours.instruction in found:
                continue
            theirs = their_steps.get((matches[ours.execution.origin], ours.execution.visit))
            if theirs and _have_unlike_results(ours, theirs):
                found[ours.instruction] = Counterparts(ours, theirs, ours.variables <= their_values, by_structure=True)
        return list(found.values())

    def pair_with_folded(self, optimised: Counterparts) -> list[Counterparts]:
        """Pair our steps with a value that has no instruction of its own after an optimiser: a phi's, or a constant.

        `optimised` is from the logs of the first module as it was optimised, and of the second.
        """
        ours, theirs = optimised.ours.execution, optimised.theirs.execution
        is_phi = optimised.ours.instruction.opcode == Op.Phi
        values = [(ours.result, theirs.result)] if is_phi else optimised.list_changed_constants()
        found: dict[Instruction, Counterparts] = {}
        for old, new in values:
            stand_in = optimised.theirs._replace(execution=replace(theirs, result=new))
            for step in self.ours:
                opcode = step.instruction.opcode
                may_be_folded = opcode == Op.Store if is_phi else opcode not in _ONLY_HAND_ON
                if may_be_folded and _are_close(step.outcome, old):
                    found.setdefault(step.instruction, Counterparts(step, stand_in, False, by_structure=True))
        return list(found.values())

    def list_exchanged_operands(self) -> list[tuple[Numbers, Numbers]]:
        """List our operand and theirs, where two steps differ in just that one, and we have their value too."""
        known = {number for step in self.ours for number in step.result}
        by_name: dict[str, list[Step]] = defaultdict(list)
        for step in _list_unshared(self.ours, self._theirs):
            by_name[step.execution.name].append(step)
        first_steps = {
            step.instruction: step
            for step in reversed(_list_unshared(self._theirs, self.ours))
            if step.variables and all(known.issuperset(operand) for operand in step.variables)
        }
        found: dict[tuple[Numbers, Numbers], int] = {}
        for theirs in list(reversed(first_steps.values()))[:_MOST_FIRST_STEPS]:
            for ours in by_name[theirs.execution.name][:_MOST_USERS]:
                our_operands, their_operands = Counter(ours.operands), Counter(theirs.operands)
                only_ours, only_theirs = list(our_operands - their_operands), list(their_operands - our_operands)
                if len(only_ours) == len(only_theirs) == 1 and only_ours[0] and only_theirs[0]:
                    found.setdefault((only_ours[0], only_theirs[0]), len(ours.variables & theirs.variables))
        return sorted(found, key=lambda pair: -found[pair])

    def find_first_missing(self, value: Array) -> Step | None:
        """Follow a float of the first module back, through values that the second never has, to the earliest."""
        if value.dtype.kind != "f" or not self._numbering.knows(value):
            return None
        theirs = {number for step in self._theirs for number in step.result}
        wanted, earliest = set(self._numbering.number(value)), None
        for step in reversed(self.ours):
            taken = {number for operand in step.variables for number in operand}
            made = wanted.intersection(step.result) - taken
            if made and step.instruction.opcode not in _ONLY_HAND_ON:
                wanted, earliest = (wanted - made) | (taken - theirs), step
        return earliest

    def find_again(self, pair: Counterparts) -> Counterparts | None:
        """Return the first run with unlike results of two instructions that were paired on another input."""
        their_steps = [step for step in self._theirs if step.instruction is pair.theirs.instruction]
        for ours in (step for step in self.ours if step.instruction is pair.ours.instruction):
            for theirs in their_steps:
                is_same_run = theirs.execution.visit == ours.execution.visit
                is_paired = is_same_run if pair.by_structure else theirs.variables <= set(ours.operands)
                if is_paired and _have_unlike_results(ours, theirs):
                    return pair._replace(ours=ours, theirs=theirs)
        return None


def _have_one_type(first: Array | None, second: Array | None) -> bool:
    return first is not None and second is not None and (first.shape, first.dtype) == (second.shape, second.dtype)


def _are_close(first: Array | None, second: Array | None) -> bool:
    if first is None or second is None or not _have_one_type(first, second):
        return False
    return bool(np.isclose(first, second, rtol=ROUNDINGS[0] if first.dtype.kind == "f" else 0, atol=0).all())


def _index_by_variable(steps: Sequence[Step]) -> dict[Numbers | None, list[Step]]:
    """Group the steps that compute, by one of the operands that are no constants. Leave out those that only repeat."""
    index: dict[Numbers | None, list[Step]] = defaultdict(list)
    for step in {(step.instruction, step.operands): step for step in reversed(steps)}.values():
        group = index[min(step.variables, default=None)]
        if step.instruction.opcode not in _ONLY_HAND_ON:
            group.append(step)
    return {variable: group[-_MOST_USERS:] for variable, group in index.items()}


def _list_unshared(steps: Sequence[Step], others: Sequence[Step]) -> list[Step]:
    """Return the steps that compute something which the other module does not."""
    twins: dict[object, dict[frozenset[Source], Step]] = defaultdict(dict)
    for step in others:
        twins[step.computation][step.sources] = step
    computing = (step for step in steps if step.instruction.opcode not in _ONLY_HAND_ON)
    return [
        step
        for step in computing
        if not any(_have_like_sources(step, twin) for twin in twins[step.computation].values())
    ]


def _have_like_sources(first: Step, second: Step) -> bool:
    """Tell whether two steps may work on the same inputs. In code that is not optimised, more seem to reach a value."""
    fewer, more = sorted((first.sources, second.sources), key=len)
    return fewer <= more and bool(fewer) == bool(more)


def _is_telling(value: Array | None) -> bool:
    """Tell whether two modules are unlikely to come by a value by chance, as they may by a flag, a count, 0 or 1."""
    return value is not None and value.dtype.kind == "f" and not np.isin(np.abs(value), (0, 1)).all()


def _have_unlike_results(ours: Step, theirs: Step) -> bool:
    """Tell whether two steps give values of one type, and not the same value."""
    first, second = ours.outcome, theirs.outcome
    assert first is not None and second is not None
    types = {(each.shape, each.itemsize, each.dtype.kind.replace("u", "i")) for each in (first, second)}
    return len(types) == 1 and ours.result != theirs.result


def _may_be_counterparts(ours: Step, theirs: Step) -> bool:
    """Tell whether their step takes only constants and operands of ours, and gives another result."""
    stores = [step.instruction.opcode == Op.Store for step in (ours, theirs)]
    if any(stores) != all(stores) or not (theirs.variables or all(stores)):
        return False
    return theirs.variables <= set(ours.operands) and _have_unlike_results(ours, theirs)


def _pair(ours: Step, theirs: Step, has_rival: bool) -> Counterparts:
    return Counterparts(ours, theirs, starts_here=ours.variables <= set(theirs.operands), has_rival=has_rival)


def _rank(pair: Counterparts) -> tuple[bool, int, int, bool]:
    """Return a key that sorts the nearest counterpart of an instruction first."""
    ours, theirs = pair.ours, pair.theirs
    return (
        ours.execution.location != theirs.execution.location,
        len(ours.sources ^ theirs.sources),
        len(set(ours.operands) ^ set(theirs.operands)),
        ours.execution.name != theirs.execution.name,
    )
