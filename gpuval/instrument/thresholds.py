"""Finds the values at which a compare with a constant changes its outcome, and traces them back to their origins.

An undefined value that is only compared shows in no output, unless a stand-in lies on the other side of that compare.
For `if (2 * x > 10)`, this finds that `x` should be tried just above 5 and just below it.
UndefinedValues and `audit` ask for these stand-ins. They are guesses: a wrong one only costs a run.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice, zip_longest
from typing import NamedTuple

from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.analysis.relations import COMPARES
from gpuval.spirv.analysis.switches import switch_cases
from gpuval.spirv.edit.context import GLSL
from gpuval.spirv.enums import Glsl, Op
from gpuval.spirv.ir.constants import is_ieee
from gpuval.spirv.ir.module import Instruction

StandIns = tuple[float, int]  # one for undefined floats, and one for integers and booleans
_MAX_STEPS = 64  # the instructions that are visited on the way back from one compare
_MAX_STAND_INS = 8  # each costs a run
_LARGEST = 3e38  # a little below the largest float of 32 bits
_FLOAT_STEP = 2.0**-6  # how far beside a threshold to try, as a share of it; a float of 16 bits can still tell
_SHIFTS_RIGHT = (Op.ShiftRightLogical, Op.ShiftRightArithmetic)
# How to undo an operation that has one constant operand. Each function returns a value for the other operand, given
# the result, the constant `c`, and whether the constant comes first.
_INVERSES: dict[int, Callable[[float, float, bool], float]] = {
    **dict.fromkeys((Op.IAdd, Op.FAdd), lambda result, c, _: result - c),
    **dict.fromkeys((Op.ISub, Op.FSub), lambda result, c, first: c - result if first else result + c),
    **dict.fromkeys((Op.IMul, Op.FMul, Op.VectorTimesScalar), lambda result, c, _: result / c),
    **dict.fromkeys((Op.UDiv, Op.SDiv, Op.FDiv), lambda result, c, first: c / result if first else result * c),
    **dict.fromkeys(_SHIFTS_RIGHT, lambda result, c, _: result * 2.0**c),
    Op.ShiftLeftLogical: lambda result, c, _: result / 2.0**c,
    Op.BitwiseAnd: lambda result, c, _: result or c,  # for a test of `x & c` against 0, try the mask's bits
    Op.BitwiseXor: lambda result, c, _: int(result) ^ int(c),
}


class _WantedValue(NamedTuple):
    """A value worth trying, and whether it is for a float."""

    is_float: bool
    number: float


class _Step(NamedTuple):
    """One step on the way back from a compare: the values that are wanted of some instructions' results."""

    instructions: list[Instruction]
    values: list[float]
    user_is_float: bool  # whether the instruction that uses these gives a float


class Thresholds:
    """The values worth standing in for each result and variable of one entry point."""

    def __init__(self, flow: Flow) -> None:
        self._flow, self._ctx = flow, flow.ctx
        self._wanted: dict[int, dict[_WantedValue, None]] = defaultdict(dict)  # an ordered set for each id
        self._feeders: dict[Instruction, list[Instruction]] = {}  # the cache of `_feeders_of`
        for instruction in flow.code:
            for operand, values in self._deciding_values(instruction):
                self._trace_back(operand, values)

    def stand_ins(self, places: Iterable[Instruction], unset: bool) -> list[StandIns]:
        """Return stand-ins for the results of the instructions in `places`.

        With `unset`, those instructions use a value that was never set, and the stand-ins are for its variable.
        """
        if unset:
            roots = (self._flow.origin(operand).root for use in places for operand in use.operand_ids())
            places = (root for root in roots if root.opcode in (Op.Variable, Op.Undef))
        ids = dict.fromkeys(place.id for place in places)
        return _pair_up(wanted for id in ids for wanted in self._wanted.get(id, ()))

    def keep_wanted(self, stand_ins: Iterable[StandIns], places: Iterable[Instruction]) -> list[StandIns]:
        """Return the stand-ins that are the first with some number which is worth trying for these results."""
        wanted = [value for place in places for value in self._wanted.get(place.id, ())]
        floats = {number for is_float, number in wanted if is_float}
        integers = {round(number) % 2**32 for is_float, number in wanted if not is_float}
        kept = []
        for float_value, integer in stand_ins:
            if float_value in floats or integer in integers:
                kept.append((float_value, integer))
                floats.discard(float_value)
                integers.discard(integer)
        return kept

    def constants_in(self, code: Iterable[Instruction]) -> list[StandIns]:
        """Return the constants that this code stores or chooses, as it would to give a value to what was unset."""
        setters = (each for each in code if each.opcode in (Op.Store, Op.Phi, Op.Select, Op.Variable))
        numbers = (number for setter in setters for id in setter.operand_ids() for number in self._numbers_in(id))
        return _pair_up(_WantedValue(isinstance(each, float), each) for each in numbers if abs(each) < _LARGEST)

    def _numbers_in(self, id: int) -> list[float]:
        """Return the components of a constant of integers or floats, and none for any other id."""
        if not (constant := self._ctx.constants.get(id)):
            return []
        numbers: list[float] = []
        for part in constant.components or (constant,):
            if part.type.opcode == Op.TypeInt:
                numbers.append(part.signed)
            elif is_ieee(part.type):
                numbers.append(part.value)
        return numbers

    def _deciding_values(self, instruction: Instruction) -> Iterator[tuple[int, list[float]]]:
        """Yield each operand that the instruction compares with a constant, and the values that give each outcome."""
        if instruction.opcode == Op.Switch:
            selector = instruction.args[0]
            yield selector, list(switch_cases(instruction))
        elif instruction.opcode in COMPARES or self._ctx.extended(instruction) == (GLSL, Glsl.Step):
            relation = COMPARES.get(instruction.opcode, COMPARES[Op.FOrdLessThan])  # step(edge, x) tests x < edge
            *_, left, right = instruction.args
            for operand, other in ((left, right), (right, left)):
                values = self._numbers_in(other)
                if relation.test not in ("Equal", "NotEqual"):
                    values = [near for value in values for near in _either_side_of(value, relation.floating)]
                if values:
                    yield operand, values

    def _trace_back(self, operand: int, values: list[float]) -> None:
        """Note these values for the operand, and for the nearest instructions behind it the values that lead to them.

        Arithmetic with a constant is undone. Any other instruction is taken to hand its operands on as they are.
        """
        pending = deque([_Step(self._traceable([operand]), values, user_is_float=False)])
        seen: set[Instruction] = set()
        while pending:
            instructions, values, user_is_float = pending.popleft()
            for instruction in instructions:
                if len(seen) >= _MAX_STEPS:
                    return
                if instruction in seen:
                    continue
                seen.add(instruction)
                scalar = self._ctx.types.scalar(instruction.type)
                if scalar.opcode == Op.TypeBool:
                    continue
                # A pointer has no width. It takes the kind of what was loaded from it.
                is_float = scalar.opcode == Op.TypeFloat if scalar.width else user_is_float
                wanted = (_WantedValue(is_float, value) for value in values if abs(value) < _LARGEST)
                self._wanted[instruction.id].update(dict.fromkeys(wanted))
                pending.append(_Step(self._feeders_of(instruction), self._undo(instruction, values), is_float))

    def _feeders_of(self, instruction: Instruction) -> list[Instruction]:
        """Return what the instruction takes its value from: what is assigned to it, and its operands."""
        if instruction not in self._feeders:
            feeders = list(self._flow.graph.assigned.get(instruction.id, ()))
            if instruction.opcode != Op.Function:  # what a function returns is among the assigned values
                feeders += instruction.operand_ids()
            self._feeders[instruction] = self._traceable(feeders)
        return self._feeders[instruction]

    def _traceable(self, ids: Iterable[int]) -> list[Instruction]:
        """Return the instructions for these ids without the constants, and for a pointer its variable."""
        roots = dict.fromkeys(self._flow.origin(id).root for id in ids)
        return [root for root in roots if root.type and not self._ctx.constants.get(root.id)]

    def _undo(self, instruction: Instruction, results: list[float]) -> list[float]:
        """Return the values that the variable operand must have, for the instruction to give these results.

        For `x + 3` and the result 10, that is 7. Where it cannot be undone, return the results themselves.
        """
        if instruction.opcode in (Op.SNegate, Op.FNegate):
            return [-result for result in results]
        if not (inverse := _INVERSES.get(instruction.opcode)):
            return results
        for position, operand in enumerate(instruction.args):
            if constants := dict.fromkeys(self._numbers_in(operand)):
                with suppress(ArithmeticError, ValueError):
                    undone = (inverse(result, constant, position == 0) for result in results for constant in constants)
                    return list(islice(undone, _MAX_STAND_INS))
        return results


def _pair_up(values: Iterable[_WantedValue]) -> list[StandIns]:
    """Pair the first few floats with the first few integers, as one run tries one of each."""
    distinct = dict.fromkeys(values)
    floats = (number for is_float, number in distinct if is_float)
    integers = dict.fromkeys(round(number) % 2**32 for is_float, number in distinct if not is_float)
    return list(islice(zip_longest(floats, integers, fillvalue=0), _MAX_STAND_INS))


def _either_side_of(threshold: float, floating: bool) -> tuple[float, float]:
    """Return a value just above a threshold, and one just below."""
    step = max(abs(threshold), 1) * _FLOAT_STEP if floating else 1
    return threshold + step, threshold - step
