"""Works out the instructions that are no sum or product, where their operands are constants, as an optimiser does."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from gpuval.pairs.dry_run.numbers import Algebra, Kind, Number, integer
from gpuval.spirv.analysis.ranges.integers import CORE_RULES, GLSL_RULES
from gpuval.spirv.analysis.ranges.intervals import Interval
from gpuval.spirv.analysis.relations import Relation
from gpuval.spirv.enums import Glsl, Op

Operation = tuple[int, int]  # an opcode, and the number of a GLSL.std.450 function or 0

_EXACT_FUNCTIONS: dict[int, Callable[..., float]] = {
    Glsl.FAbs: abs,
    Glsl.FMin: min,
    Glsl.FMax: max,
    Glsl.FClamp: lambda x, least, most: min(max(x, least), most) if least <= most else math.nan,
}
_ROUNDED_FUNCTIONS: dict[int, Callable[..., float]] = {
    Glsl.Sin: math.sin,
    Glsl.Cos: math.cos,
    Glsl.Tan: math.tan,
    Glsl.Asin: math.asin,
    Glsl.Acos: math.acos,
    Glsl.Atan: math.atan,
    Glsl.Atan2: math.atan2,
    Glsl.Exp: math.exp,
    Glsl.Exp2: math.exp2,
    Glsl.Log: math.log,
    Glsl.Log2: math.log2,
    Glsl.Sqrt: math.sqrt,
    Glsl.Pow: math.pow,
}
# The second operand that leaves the first as it is.
_NEUTRAL: dict[int, int] = {
    **dict.fromkeys((Op.ShiftLeftLogical, Op.ShiftRightLogical, Op.ShiftRightArithmetic), 0),
    **dict.fromkeys((Op.BitwiseOr, Op.BitwiseXor), 0),
    **dict.fromkeys((Op.UDiv, Op.SDiv), 1),
    Op.BitwiseAnd: -1,
}
COMMUTING = (Op.BitwiseAnd, Op.BitwiseOr, Op.BitwiseXor)


def fold(algebra: Algebra, operation: Operation, operands: Sequence[Number], kind: Kind, width: int) -> Number | None:
    """Return the result, or None if it is not known. `kind` is the result's, and `width` the first operand's."""
    opcode, function = operation
    values = [each.value for each in operands if each.value is not None]
    if len(values) < len(operands):
        return _simplify(opcode, operands, kind)
    if rule := GLSL_RULES.get(function) if function else CORE_RULES.get(opcode):
        result = rule.compute(*(rule.read(Interval(int(each), int(each)), width) for each in values))
        return integer(int(result.low), kind.width) if result.low == result.high else None
    if opcode in (Op.ConvertSToF, Op.FConvert):
        return algebra.constant(float(values[0]), kind)
    if opcode == Op.ConvertUToF:
        return algebra.constant(float(values[0] % (1 << width)), kind)
    if opcode == Op.ConvertFToS and abs(values[0]) < 1 << kind.width - 1:
        return integer(int(values[0]), kind.width)
    if opcode == Op.ConvertFToU and 0 <= values[0] < 1 << kind.width:
        return integer(int(values[0]), kind.width)
    compute = _EXACT_FUNCTIONS.get(function) or (None if kind.is_exact else _ROUNDED_FUNCTIONS.get(function))
    try:
        return algebra.constant(compute(*values), kind) if compute else None
    except (ValueError, OverflowError):  # outside the function's domain
        return None


def _simplify(opcode: int, operands: Sequence[Number], kind: Kind) -> Number | None:
    """Return the result where one constant operand of two settles it."""
    if opcode not in _NEUTRAL:
        return None
    a, b = operands
    if opcode in COMMUTING and a.value is not None:
        a, b = b, a
    if b.value == _NEUTRAL[opcode]:
        return a
    return integer(0, kind.width) if opcode == Op.BitwiseAnd and b.value == 0 else None


def compare_known(relation: Relation, a: Number, b: Number, width: int) -> bool | None:
    """Return the outcome of a compare if constants or the ends of a clamp settle it, and else None."""
    if a.value is None and b.value is None:
        return None
    ends = [(each.value,) if each.value is not None else each.clamped_to for each in (a, b)]
    if not (ends[0] and ends[1]):
        return None
    pairs = [
        (x % (1 << width), y % (1 << width)) if relation.family == "U" else (x, y) for x in ends[0] for y in ends[1]
    ]
    outcomes = {bool(relation.holds(np.array(x), np.array(y))) for x, y in pairs}
    may_meet_between = len(pairs) > 1 and relation.test in ("Equal", "NotEqual")
    return outcomes.pop() if len(outcomes) == 1 and not may_meet_between else None
