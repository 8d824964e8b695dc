"""Small pieces of SPIR-V that convert floats and take them apart. Each works on a scalar or a vector."""

from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.types import Type

_EXPONENT_BITS = 0x7F800000
BITS_THAT_HALF_LACKS = 0x1FFF  # the low 13 bits of a 32-bit float's fraction


def constant_like(value: Value, number: float) -> Value:
    """Return a constant of the value's type, with this number in every component."""
    return value.emitter.constant(value.type, number)


def to_float(value: Value, scalar: Type) -> Value:
    """Convert floats to another float type, unless they have it already."""
    return value.emitter.convert(Op.FConvert, value, scalar)


def to_float32(value: Value) -> Value:
    """Convert floats to 32 bits, unless they have that width already."""
    return to_float(value, value.emitter.float32)


def float32_bits(value: Value) -> Value:
    """Emit the bits that the value has as a 32-bit float, as unsigned words."""
    return value.emitter.bitcast(to_float32(value), value.emitter.uint)


def power_of_two_below(value: Value) -> Value:
    """Emit the largest power of two that is at most the value's magnitude. The value's ULP is proportional to it."""
    emit = value.emitter
    return to_float(emit.bitcast(float32_bits(value) & _EXPONENT_BITS, emit.float32), value.scalar)


def is_finer_than_half(value: Value) -> Value:
    """Emit the test of whether the value has more significant bits than a 16-bit float can hold."""
    return (float32_bits(value) & BITS_THAT_HALF_LACKS).differs(0)


def is_nan_or_above(value: Value, largest: float) -> Value:
    """Emit the test of whether the value is NaN, or larger in magnitude than `largest`."""
    return value.emitter.compare(Op.FUnordGreaterThan, abs(value), largest)
