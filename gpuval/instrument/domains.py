"""Tests for the operands with which SPIR-V, GLSL.std.450 and Vulkan leave the result of an operation undefined.

Where a test holds, UndefinedValues puts a stand-in in place of the result. Each test is a Condition with two parts:

- `strict` is for a result that is plainly undefined, such as the square root of a negative number.
- `loose` is for one that involves NaN or infinity, such as log(0), which Vulkan lets a driver assume away. It excuses
  the original's outputs, but accuses no rewrite. Where it `is_indeterminate`, as 0/0 is, it puts a rewrite in doubt.

Operators on a Value emit SPIR-V. A Value is always true in Python, so `if value` asks only whether there is one.
"""

from collections.abc import Callable, Iterator
from math import isnan
from typing import Any, NamedTuple

from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.undefined_values import Condition, UndefinedValues, can_replace
from gpuval.instrument.walker import Visit
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.edit.context import GLSL
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import ExecutionMode, Glsl, Op

Undefined = tuple[str, Condition]  # when a result is undefined: in the words of a message, and as a test


class _Domain(NamedTuple):
    """The domain of a function of one float, which has one bound."""

    violation: str
    bound: float
    limits_magnitude: bool = False  # the bound is the largest magnitude, and not the lowest value
    has_pole: bool = False  # the result is infinite at the bound itself


_DOMAINS: dict[int, _Domain] = {
    Glsl.Sqrt: _Domain("sqrt of a negative number", 0.0),
    Glsl.InverseSqrt: _Domain("inversesqrt of a number that is not positive", 0.0, has_pole=True),
    Glsl.Log: _Domain("log of a number that is not positive", 0.0, has_pole=True),
    Glsl.Log2: _Domain("log2 of a number that is not positive", 0.0, has_pole=True),
    Glsl.Acosh: _Domain("acosh of a number below 1", 1.0),
    Glsl.Asin: _Domain("asin of a number beyond 1", 1.0, limits_magnitude=True),
    Glsl.Acos: _Domain("acos of a number beyond 1", 1.0, limits_magnitude=True),
    Glsl.Atanh: _Domain("atanh of 1 or beyond", 1.0, limits_magnitude=True, has_pole=True),
}
_CLAMP_COMPARES = {Glsl.SClamp: Op.SGreaterThan, Glsl.UClamp: Op.UGreaterThan, Glsl.NClamp: Op.FOrdGreaterThan}
PACKS = (Glsl.PackUnorm4x8, Glsl.PackSnorm4x8, Glsl.PackUnorm2x16, Glsl.PackSnorm2x16)
_PACKED_STEP = 0.13  # scales the usual integer stand-ins, 0 to 7, into the range 0 to 1, which every packing holds
_SHIFTS = (Op.ShiftLeftLogical, Op.ShiftRightLogical, Op.ShiftRightArithmetic)
_BIT_FIELDS = (Op.BitFieldInsert, Op.BitFieldSExtract, Op.BitFieldUExtract)
_TO_INTEGER = (Op.ConvertFToU, Op.ConvertFToS)
_DIVISIONS = (Op.SMod, Op.SRem, Op.UDiv, Op.UMod, Op.SDiv, Op.FMod, Op.FRem, Op.FDiv)
# Below the first exponent ldexp may flush to zero, and above the second it is undefined.
_LDEXP_EXPONENTS = {16: (-14, 16), 32: (-126, 128), 64: (-1022, 1024)}  # by the float's width
_LARGEST_HALF = 65504.0
# A determinant is at most the product of its columns' lengths (Hadamard's inequality). Below this share of that, which
# is a few roundings of a 32-bit float, it cannot be told from zero.
_NEARLY_SINGULAR = 2.0**-20
_NO_COMPONENT = 0xFFFF_FFFF  # among the literals of OpVectorShuffle
_NOT_NAN = 1  # the bit NotNaN of FPFastMathMode


class Domains(Instrument):
    """The instrument that tests the operands of each such operation, and gives its result a stand-in where they fail.

    Each `_check` method emits the test, and returns None where the result is always defined.
    """

    opcodes = frozenset({Op.ExtInst, Op.VectorShuffle, *_SHIFTS, *_BIT_FIELDS, *_TO_INTEGER, *_DIVISIONS})

    def __init__(self, copy: InstrumentedCopy, undefined_values: UndefinedValues) -> None:
        super().__init__(copy)
        self._values = undefined_values
        self._widths_keeping_nan = dict(_find_widths_keeping_nan(self.flow))

    def after(self, visit: Visit) -> None:
        if visit.opcode == Op.VectorShuffle:
            self._fill_open_components(visit)
        elif undefined := self._check(visit):
            what, condition = undefined
            if condition.strict or condition.loose:
                self._values.replace(visit, what, condition)

    def _fill_open_components(self, shuffle: Visit) -> None:
        """Give a stand-in to each component that a shuffle takes from neither of its vectors."""
        emit, result = self.emit, shuffle.result
        _first, _second, *sources = shuffle.original.args
        if _NO_COMPONENT not in sources:
            return
        if stand_in := self._values.make_unset(result.type, "an undefined component is used", shuffle.original):
            is_open = emit.constant(emit.like(emit.boolean, result.type), [each == _NO_COMPONENT for each in sources])
            shuffle.replace_result(emit.select(is_open, stand_in, result))

    def _check(self, visit: Visit) -> Undefined | None:
        ctx = self.flow.ctx
        extended = ctx.extended(visit.original)
        if extended == (GLSL, Glsl.MatrixInverse):
            return self._check_inverse(*visit.operands)
        if extended == (GLSL, Glsl.FrexpStruct):
            (x,) = visit.operands
            return "frexp of NaN or infinity", Condition(loose=either(is_nan(x), self.emit(Op.IsInf, x)))
        if not can_replace(ctx, visit.original.type):
            return None
        if extended:
            set_name, number = extended
            return self.check_glsl(number, visit.result, visit.operands) if set_name == GLSL else None
        if visit.opcode in _BIT_FIELDS:
            *_, offset, count = visit.operands
            return self._check_bit_field(offset, count, visit.result.scalar.width)
        if visit.opcode in _TO_INTEGER:
            return self._check_conversion(visit.opcode, visit.operands[0], visit.result.scalar.width)
        if visit.opcode in _SHIFTS:
            return self._check_shift(*visit.operands)
        return self._check_division(visit.opcode, *visit.operands)

    def _check_bit_field(self, offset: Value, count: Value, width: int) -> Undefined:
        offset, count = self.emit.to_uint(offset), self.emit.to_uint(count)
        furthest = offset.at_least(count).at_least(offset + count)  # the sum alone could wrap around
        return "a bit field beyond its integer", Condition(strict=furthest > width)

    def _check_conversion(self, opcode: int, x: Value, width: int) -> Undefined:
        signed = opcode == Op.ConvertFToS
        top = 2.0 ** (width - 1 if signed else width)
        if x.scalar.width == 16:
            top = min(top, _LARGEST_HALF)
        too_low = x < -top if signed else x <= -1.0  # it rounds toward zero, so -0.5 still fits an unsigned integer
        return "a float that its integer type cannot hold", Condition(strict=(x >= top) | too_low, loose=is_nan(x))

    def _check_shift(self, base: Value, shift: Value) -> Undefined | None:
        width = base.scalar.width
        if _always(shift, lambda value: 0 <= value < width):
            return None
        return f"a shift by {width} or more", Condition(strict=self.emit.compare(Op.UGreaterThanEqual, shift, width))

    def _check_division(self, opcode: int, dividend: Value, divisor: Value) -> Undefined | None:
        compare, width = self.emit.compare, dividend.scalar.width
        if opcode in (Op.SMod, Op.SRem):
            negative = compare(Op.SLessThan, dividend, 0) | compare(Op.SLessThanEqual, divisor, 0)
            return "% of a negative number or by zero", Condition(strict=negative)
        if opcode == Op.SDiv:
            if _always(divisor, lambda value: value > 0):
                return None
            overflows = dividend.equals(-(2 ** (width - 1))) & divisor.equals(-1)
            return "a division by zero, or INT_MIN / -1", Condition(strict=divisor.equals(0) | overflows)
        if _is_never_zero(divisor):
            return None
        if opcode in (Op.UDiv, Op.UMod):
            return "a division by zero", Condition(strict=divisor.equals(0))
        if opcode in (Op.FMod, Op.FRem):
            return "mod by zero", Condition(loose=divisor.equals(0), is_indeterminate=True)
        # What is left is OpFDiv. Any other number over zero is infinite, and only 0/0 is NaN.
        if width in self._widths_keeping_nan or _is_never_zero(dividend):
            return None
        return "0/0", Condition(loose=dividend.equals(0) & divisor.equals(0), is_indeterminate=True)

    def check_glsl(self, number: int, result: Value, operands: list[Value]) -> Undefined | None:
        """Emit the test for an instruction of GLSL.std.450 whose result is a scalar or a vector."""
        emit, x = self.emit, operands[0]
        if number in _DOMAINS:
            return _check_domain(_DOMAINS[number], x)
        if number in (Glsl.FMin, Glsl.FMax):
            return "min or max of NaN", Condition(loose=either(*map(is_nan, operands)))
        if number == Glsl.FClamp:
            _, low, high = operands
            condition = Condition(strict=low > high, loose=either(*map(is_nan, operands)))
            return "clamp of NaN or with reversed bounds", condition
        if number in _CLAMP_COMPARES:
            _, low, high = operands
            return "clamp with reversed bounds", Condition(strict=emit.compare(_CLAMP_COMPARES[number], low, high))
        if number == Glsl.SmoothStep:  # reversed edges are undefined too, but an idiom that every driver follows
            low, high, x = operands
            undefined = either(emit.compare(Op.FUnordEqual, low, high), is_nan(x))
            return "smoothstep of NaN or with equal edges", Condition(loose=undefined)
        if number == Glsl.Atan2:
            y, x = operands
            return "atan(0, 0)", Condition(loose=y.equals(0) & x.equals(0), is_indeterminate=True)
        if number == Glsl.Pow:
            _, exponent = operands
            what = "pow of a negative number, or of zero to no positive power"
            return what, Condition(strict=x < 0, loose=x.equals(0) & (exponent <= 0), is_indeterminate=True)
        if number == Glsl.Ldexp:
            return self._check_ldexp(result, *operands)
        if number == Glsl.FSign:
            return "sign of NaN", Condition(loose=is_nan(x))
        if number in PACKS and (nan := is_nan(x)):
            return "packing of NaN", Condition(
                loose=emit.any(nan), instead=lambda: self._repack(number, result, x, nan)
            )
        if number == Glsl.Normalize and not self._widths_keeping_nan.get(x.scalar.width):
            square = emit(Op.Dot, x, x) if x.type.count else x * x
            return "normalize(0)", Condition(loose=square.equals(0), is_indeterminate=True)
        return None

    def _check_ldexp(self, result: Value, x: Value, exponent: Value) -> Undefined:
        emit = self.emit
        lowest, highest = _LDEXP_EXPONENTS[x.scalar.width]
        loose = emit.compare(Op.SLessThan, exponent, lowest) | emit(Op.IsInf, result)
        strict = emit.compare(Op.SGreaterThan, exponent, highest)
        return "ldexp beyond the range of its type", Condition(strict, loose)

    def _repack(self, number: int, result: Value, vector: Value, nan: Value) -> Value:
        """Emit a packing again with a stand-in for each NaN component, so that the other components keep their bits.

        The stand-in is made from the host's integer, since the host's float may itself be NaN.
        """
        emit = self.emit
        stand_in = emit.convert(Op.ConvertUToF, self._values.make_stand_in(emit.uint), vector.scalar) * _PACKED_STEP
        return emit.glsl(number, emit.select(nan, stand_in, vector), type=result.type)

    def _check_inverse(self, matrix: Value) -> Undefined:
        emit, scalar = self.emit, matrix.scalar
        least = emit.constant(scalar, _NEARLY_SINGULAR)
        for column in emit.components(matrix):
            least *= emit.glsl(Glsl.Length, column, type=scalar)
        determinant = emit.glsl(Glsl.Determinant, matrix, type=scalar)
        singular = emit.compare(Op.FUnordLessThanEqual, abs(determinant), least)
        return "the inverse of a singular matrix", Condition(loose=singular)


def _check_domain(domain: _Domain, x: Value) -> Undefined:
    if domain.limits_magnitude:
        x = abs(x)
    beyond = x > domain.bound if domain.limits_magnitude else x < domain.bound
    return domain.violation, Condition(strict=beyond, loose=x.equals(domain.bound) if domain.has_pole else None)


def _always(value: Value, holds: Callable[[Any], bool]) -> bool:
    """Tell whether a value is a constant, and a test holds for each of its components."""
    constant = value.constant
    return constant is not None and all(holds(part.value) for part in constant.components or (constant,))


def _is_never_zero(value: Value) -> bool:
    return _always(value, lambda number: number != 0)


def is_nan(value: Value) -> Value | None:
    """Emit the test for NaN in each component. Return None for a constant that has none."""
    if _always(value, lambda number: not isnan(number)):
        return None
    return value.emitter(Op.IsNan, value)


def either(*tests: Value | None) -> Value | None:
    """Emit the `or` of some tests, in which None stands for false."""
    found = None
    for test in tests:
        if test:
            found = found | test if found else test
    return found


def _find_widths_keeping_nan(flow: Flow) -> Iterator[tuple[int, bool]]:
    """Yield the widths of float for which the entry point's execution modes make NaN a defined result.

    With each comes whether that holds for GLSL.std.450 too, which SignedZeroInfNanPreserve does not bind.
    """
    for function, mode, *operands in (each.args for each in flow.ctx.module.modes):
        if function != flow.interface.entry.function:
            continue
        if mode == ExecutionMode.SignedZeroInfNanPreserve:
            (width,) = operands
            yield width, False
        elif mode == ExecutionMode.FPFastMathDefault:
            float_type, flags = operands
            if not flow.layout.integer(flags) & _NOT_NAN:
                yield flow.ctx.types[float_type].width, True
