"""Works back from the value that an operand is to have, through arithmetic with constants, towards an input.

For `(key >> 24) == 17u` the telling value of `key` is `17 << 24`, and for `int(id * 255.0) == 9` it is 9.5/255.
"""

from collections.abc import Callable
from math import copysign

from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Instruction

_MAX_STEPS = 16
_MAX_SHIFT = 64
_KEEP_VALUE = (
    *(Op.CopyObject, Op.CompositeExtract, Op.VectorShuffle, Op.BitwiseAnd),
    *(Op.UConvert, Op.SConvert, Op.FConvert, Op.ConvertSToF, Op.ConvertUToF),
)
_TRUNCATE = (Op.ConvertFToS, Op.ConvertFToU)
_SHIFT_RIGHT = (Op.ShiftRightLogical, Op.ShiftRightArithmetic, Op.BitFieldUExtract, Op.BitFieldSExtract)
_COMMUTE = (Op.IAdd, Op.FAdd, Op.IMul, Op.FMul, Op.BitwiseAnd)
# Each takes the result and the constant operand, and gives the other operand.
_INVERSES: dict[int, Callable[[float, float], float]] = {
    **dict.fromkeys((Op.IAdd, Op.FAdd), lambda result, constant: result - constant),
    **dict.fromkeys((Op.ISub, Op.FSub), lambda result, constant: result + constant),
    **dict.fromkeys((Op.IMul, Op.FMul, Op.VectorTimesScalar), lambda result, constant: result / (constant or 1)),
    **dict.fromkeys((Op.UDiv, Op.SDiv, Op.FDiv), lambda result, constant: result * constant),
    **dict.fromkeys(_SHIFT_RIGHT, lambda result, constant: result * 2 ** (int(constant) % _MAX_SHIFT)),
}


def undo_arithmetic(flow: Flow, operand: int, numbers: list[float]) -> list[float]:
    """Return what the value behind an operand must be for the operand to have each of these numbers.

    It goes back as far as each step has one varying operand, and is one that it knows.
    """
    for _ in range(_MAX_STEPS):
        definition = flow.ctx.definition(operand)
        if definition.opcode in (Op.Load, Op.Variable, Op.FunctionParameter):
            holder = flow.origin(definition.operand_ids()[0]).root if definition.opcode == Op.Load else definition
            assigned = [each for each in flow.assigned.get(holder.id, ()) if not _is_parameter_for(flow, each, holder)]
            if len(assigned) != 1:
                break
            [operand] = assigned
            continue
        if definition.opcode not in (*_KEEP_VALUE, *_TRUNCATE, *_INVERSES):
            break
        operand, constant = _split_operands(flow, definition)
        if definition.opcode in _TRUNCATE:
            numbers = [number + copysign(0.5, number) for number in numbers]
        elif definition.opcode in _INVERSES:
            if constant is None:
                break
            numbers = [_INVERSES[definition.opcode](number, constant) for number in numbers]
    return numbers


def _is_parameter_for(flow: Flow, assigned: int, holder: Instruction) -> bool:
    """Tell whether it is only the parameter through which a function gets a variable, and so no value of that."""
    definition = flow.ctx.definition(assigned)
    is_pointer = flow.ctx.type_of(assigned).opcode == Op.TypePointer
    return holder.opcode == Op.Variable and definition.opcode == Op.FunctionParameter and is_pointer


def _split_operands(flow: Flow, instruction: Instruction) -> tuple[int, float | None]:
    """Return the operand that varies, and the number that the other one is, if that is a constant."""
    first, *others = instruction.operand_ids()
    if not others:
        return first, None
    second = others[0]
    if instruction.opcode in _COMMUTE and flow.ctx.constants.get(first):
        first, second = second, first
    constant = flow.ctx.constants.get(second)
    number = (constant.components or (constant,))[0].value if constant else None
    return first, number if isinstance(number, int | float) and abs(number) < float("inf") else None
