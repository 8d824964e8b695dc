"""Emits the rounding of a value to a narrower format, in which each run picks one of the value's two neighbours.

Vulkan does not fix the direction of rounding to a small float or a normalised format ("Floating-Point Format
Conversions" and "Conversion From Floating-Point to Normalized Fixed-Point"). So the rounding copy, a shader that is run
many times to see which values each output can take, rounds up in some runs and down in others. What it then hands to
the device fits the format exactly, so the device's own direction no longer matters.
"""

from math import inf

from gpuval.instrument.rounding.floats import constant_like, power_of_two_below
from gpuval.instrument.rounding.mover import Mover
from gpuval.instrument.rounding.precision import FloatRules
from gpuval.spirv.edit.values import Operand, Value
from gpuval.spirv.enums import Glsl, Op


def round_to_grid(mover: Mover, value: Value, steps_per_unit: Value, direction: Value) -> Value:
    """Round a value to a multiple of 1 / `steps_per_unit`: up where `direction` is positive, and down where negative.

    The value stays as it is if it is on the grid or not finite, or if `direction` or `steps_per_unit` is zero.
    """
    emit = mover.emit
    steps = value * steps_per_unit
    whole_steps = emit.select(direction > 0.0, emit.glsl(Glsl.Ceil, steps), emit.glsl(Glsl.Floor, steps))
    is_rounded = emit.compare(Op.FOrdNotEqual, whole_steps, steps) & direction.differs(0.0)
    return emit.select(is_rounded, whole_steps / steps_per_unit, value)


def count_float_steps(value: Value, steps_per_doubling: Value, smallest_normal: float) -> Value:
    """Emit how many values a float format has for each unit, around this value. Its denormals are evenly spaced."""
    return steps_per_doubling / power_of_two_below(value).at_least(smallest_normal)


def round_overflow(mover: Mover, value: Value, rounded: Value, largest: Operand, direction: Value) -> Value:
    """Return `rounded`, but where a finite `value` is too large for the format, give its largest number or infinity."""
    emit, magnitude = mover.emit, abs(value)
    overflows = (magnitude > largest) & (magnitude < inf) & direction.differs(0.0)
    limit = emit.select(direction > 0.0, constant_like(value, inf), largest)
    return emit.select(overflows, emit.glsl(Glsl.FSign, value) * limit, rounded)


def round_to_narrower_float(mover: Mover, value: Value, rules: FloatRules) -> Value:
    """Round a value to either neighbour in the format of `rules`, unless those fix the direction. It keeps its type."""
    value = mover.replace_denormals(value, rules)
    if rules.fixed_rounding:
        return value
    direction = mover.draw_fraction(value)
    steps_per_unit = count_float_steps(value, constant_like(value, 1 / rules.ulp), rules.smallest_normal)
    rounded = round_to_grid(mover, value, steps_per_unit, direction)
    return round_overflow(mover, value, rounded, rules.largest, direction)
