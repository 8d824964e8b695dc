"""Works out the instructions that are no sum or product, where their operands are constants, as an optimiser does."""

import math
from collections.abc import Callable, Sequence
from operator import and_, or_, xor

import numpy as np

from gpuval.pairs.dry_run.lanes import symbol
from gpuval.pairs.dry_run.numbers import Algebra, Kind, Number, commuted, hashed, integer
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
_SHIFTS = (Op.ShiftLeftLogical, Op.ShiftRightLogical, Op.ShiftRightArithmetic)
# The second operand that leaves the first as it is.
_NEUTRAL: dict[int, int] = {
    **dict.fromkeys(_SHIFTS, 0),
    **dict.fromkeys((Op.BitwiseOr, Op.BitwiseXor), 0),
    **dict.fromkeys((Op.UDiv, Op.SDiv), 1),
    Op.BitwiseAnd: -1,
}
_MASKS: dict[int, Callable[[int, int], int]] = {Op.BitwiseAnd: and_, Op.BitwiseOr: or_, Op.BitwiseXor: xor}


def fold(algebra: Algebra, operation: Operation, operands: Sequence[Number], kind: Kind, width: int) -> Number | None:
    """Return the result, or None if it is not known. `kind` is the result's, and `width` the first operand's."""
    opcode, function = operation
    values = [each.value for each in operands if each.value is not None]
    if len(values) < len(operands):
        return _apply_bits(opcode, operands[0], operands[1], kind) if opcode in _NEUTRAL else None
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


def _apply_bits(opcode: int, a: Number, b: Number, kind: Kind) -> Number:
    """Return a shift, a mask or a quotient of integers. Two shifts, or two masks, by constants are made one."""
    if opcode in _MASKS and a.value is not None:
        a, b = b, a
    if a.as_bits and a.as_bits[0] == opcode and b.value is not None:
        _, rest, earlier = a.as_bits
        first, second = int(earlier.value or 0), int(b.value)
        if opcode in _MASKS:
            a, b = rest, integer(_MASKS[opcode](first, second), kind.width)
        elif opcode in _SHIFTS and min(first, second) >= 0 and first + second < kind.width:
            a, b = rest, integer(first + second, kind.width)
    if b.value == _NEUTRAL[opcode]:
        return a
    if opcode == Op.BitwiseAnd and b.value == 0:
        return b
    name = symbol(int(opcode), kind.width)
    result = commuted(name, a, b) if opcode in _MASKS else hashed(name, a, b)
    result.as_bits = None if b.value is None else (opcode, a, b)
    return result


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
