"""The values at which a compare with a constant changes its outcome, traced back to where its operand comes from.

An undefined value that is only compared shows in no output, unless a stand-in lies on the other side of that compare.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice, zip_longest

from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.analysis.relations import COMPARES
from gpuval.spirv.analysis.switches import switch_cases
from gpuval.spirv.edit.context import GLSL
from gpuval.spirv.enums import Glsl, Op
from gpuval.spirv.ir.constants import is_ieee
from gpuval.spirv.ir.module import Instruction

StandIns = tuple[float, int]  # one for undefined floats, and one for integers and booleans
_MAX_STEPS = 64  # back from one compare
_MAX_STAND_INS = 8
_LARGEST = 3e38
_FLOAT_STEP = 2.0**-6  # of a threshold, which is enough in 16 bits too
_STEP = GLSL, Glsl.Step
# The operand that gives a result, from that result, the constant operand, and whether the constant comes first.
_INVERSES: dict[int, Callable[[float, float, bool], float]] = {
    **dict.fromkeys((Op.IAdd, Op.FAdd), lambda result, c, _: result - c),
    **dict.fromkeys((Op.ISub, Op.FSub), lambda result, c, first: c - result if first else result + c),
    **dict.fromkeys((Op.IMul, Op.FMul, Op.VectorTimesScalar), lambda result, c, _: result / c),
    **dict.fromkeys((Op.UDiv, Op.SDiv, Op.FDiv), lambda result, c, first: c / result if first else result * c),
    **dict.fromkeys((Op.ShiftRightLogical, Op.ShiftRightArithmetic), lambda result, c, _: result * 2.0**c),
    Op.ShiftLeftLogical: lambda result, c, _: result / 2.0**c,
    Op.BitwiseAnd: lambda result, c, _: result or c,
    Op.BitwiseXor: lambda result, c, _: int(result) ^ int(c),
}


class Thresholds:
    """Of one entry point."""

    def __init__(self, flow: Flow) -> None:
        self._flow, self._ctx = flow, flow.ctx
        self._wanted: dict[int, dict[tuple[bool, float], None]] = defaultdict(dict)  # by id: whether a float, and which
        for i in flow.code:
            for operand, values in self._telling(i):
                self._trace_back(operand, values)

    def stand_ins(self, places: Iterable[Instruction], unset: bool) -> list[StandIns]:
        """For the results of these instructions, or with `unset` for the variables and undefined values they use."""
        ids = [id for at in places for id in (self._roots(at) if unset else [at.id])]
        return _paired(each for id in ids for each in self._wanted.get(id, ()))

    def constants_in(self, code: Iterable[Instruction]) -> list[StandIns]:
        """Those that this code stores or chooses, as it would to give a value to what was unset."""
        ids = (id for i in code if i.opcode in (Op.Store, Op.Phi, Op.Select, Op.Variable) for id in i.operand_ids())
        numbers = (number for id in ids for number in self._numbers(id) if abs(number) < _LARGEST)
        return _paired((isinstance(number, float), number) for number in numbers)

    def _roots(self, use: Instruction) -> Iterator[int]:
        roots = (self._flow.origin(id)[0] for id in use.operand_ids())
        return (root.id for root in roots if root.opcode in (Op.Variable, Op.Undef))

    def _numbers(self, id: int) -> list[float]:
        """Of each component, if it is a constant of numbers."""
        constant = self._ctx.constants.get(id)
        parts = (constant.components or (constant,)) if constant else ()
        numbers = (each for each in parts if each.type.opcode == Op.TypeInt or is_ieee(each.type))
        return [each.signed if each.type.opcode == Op.TypeInt else each.value for each in numbers]

    def _telling(self, i: Instruction) -> Iterator[tuple[int, list[float]]]:
        """An operand that is compared with a constant, and the values that give each outcome."""
        if i.opcode == Op.Switch:
            yield i.args[0], list(switch_cases(i))
        elif i.opcode in COMPARES or self._ctx.extended(i) == _STEP:
            relation = COMPARES.get(i.opcode, COMPARES[Op.FOrdLessThan])
            for operand, other in (i.args[-2:], i.args[:-3:-1]):
                values = self._numbers(other)
                if relation.test not in ("Equal", "NotEqual"):
                    values = [each for value in values for each in _around(value, relation.floating)]
                yield from [(operand, values)] * bool(values)

    def _trace_back(self, operand: int, values: list[float]) -> None:
        """Arithmetic with a constant is undone, and any other instruction is taken to hand its operands on."""
        flow, pending, seen = self._flow, deque([(operand, values, False)]), set[int]()
        while pending and len(seen) < _MAX_STEPS:
            id, values, is_float = pending.popleft()
            at = flow.origin(id)[0]
            if at.id in seen or not at.type or self._ctx.constants.get(at.id):
                continue
            seen.add(at.id)
            if (scalar := self._ctx.types.scalar(at.type)).opcode == Op.TypeBool:
                continue
            if scalar.width:  # a pointer has the kind of what was loaded from it
                is_float = scalar.opcode == Op.TypeFloat
            self._wanted[at.id] |= dict.fromkeys((is_float, value) for value in values if abs(value) < _LARGEST)
            behind = [*flow.assigned.get(at.id, ()), *([] if at.opcode == Op.Function else at.operand_ids())]
            pending += ((each, self._undone(at, values), is_float) for each in behind)

    def _undone(self, at: Instruction, results: list[float]) -> list[float]:
        if at.opcode in (Op.SNegate, Op.FNegate):
            return [-result for result in results]
        for side, id in enumerate(at.args if at.opcode in _INVERSES else ()):
            if constants := dict.fromkeys(self._numbers(id)):
                with suppress(ArithmeticError, ValueError):
                    undone = (_INVERSES[at.opcode](result, c, side == 0) for result in results for c in constants)
                    return list(islice(undone, _MAX_STAND_INS))
        return results


def _paired(values: Iterable[tuple[bool, float]]) -> list[StandIns]:
    """Each comes with whether it is for a float."""
    wanted = dict.fromkeys(values)
    floats = (value for is_float, value in wanted if is_float)
    integers = dict.fromkeys(round(value) % 2**32 for is_float, value in wanted if not is_float)
    return list(islice(zip_longest(floats, integers, fillvalue=0), _MAX_STAND_INS))


def _around(threshold: float, floating: bool) -> tuple[float, float]:
    step = max(abs(threshold), 1) * _FLOAT_STEP if floating else 1
    return threshold + step, threshold - step
