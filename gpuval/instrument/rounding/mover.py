"""Emits code that moves a value at random within a bound, and that takes Vulkan's liberties with special values.

To *move* a value is to add a random error to it, of at most its *bound*. A *liberty* is something that Vulkan permits
besides rounding: to flush a denormal, to ignore the sign of a zero, or to assume that there is no NaN or infinity.

The rounding copy is compiled once and run many times. So the code emitted here loads parameters from the control block,
a buffer that the host fills for each run. A `Setting` says which moves and liberties the run takes (see `modes.Moves`),
and an `ImageFact` describes the images that it binds.
"""

from copy import copy
from math import inf
from random import Random
from typing import NamedTuple

from gpuval.instrument.control import ControlBlock
from gpuval.instrument.rounding.floats import (
    float32_bits,
    is_finer_than_half,
    is_nan_or_above,
    power_of_two_below,
    to_float,
)
from gpuval.instrument.rounding.images import ChannelFact, ImageFact
from gpuval.instrument.rounding.modes import Setting
from gpuval.instrument.rounding.own_bounds import OwnBound
from gpuval.instrument.rounding.precision import FloatRules
from gpuval.spirv.edit.values import Operand, Value
from gpuval.spirv.enums import Glsl, Op
from gpuval.spirv.reflect.places import Place

_SIGN_BIT, _MAGNITUDE_BITS = 0x80000000, 0x7FFFFFFF
_SHARED_MULTIPLIER = 0x9E3779B1  # hashes the moves that must be the same at every instruction


class ImageParameter(NamedTuple):
    """The key of a parameter that holds one fact about the resources at these places (bindings or locations)."""

    fact: ImageFact | ChannelFact
    places: frozenset[Place]


class Mover:
    """The source of every random move in one copy, which all of its rounding instruments share.

    A move depends on the run, the instruction and the value, and never on the invocation. So what is uniform stays
    uniform: barriers are still met by all, and the derivative of a constant is still zero.
    """

    def __init__(self, control: ControlBlock) -> None:
        self.emit, self._control = control.emit, control
        self.emit.precise = True  # the tests of whether a result is exact rest on how each step rounds
        self._random = Random(0)  # gives each move in the code a hash multiplier of its own
        self._gain = Setting.ARITHMETIC_GAIN
        self._of_arithmetic = self  # also in the copy that `for_fixed_function` makes
        self.own_bounds = OwnBound(0)  # those that the code has been marked with
        # Whether the values to judge were sampled and interpolated by the device that runs the copy. It is a constant,
        # which `RoundingCopy.specialise` sets, so that a driver need not compile the lookups that are then not used.
        self.is_one_device = self.emit.value(self.emit.ctx.declare(Op.SpecConstantFalse, self.emit.boolean.id))

    def for_fixed_function(self) -> "Mover":
        """Return the Mover for what samplers and rasterisers do. It moves also in runs that leave arithmetic alone."""
        other = copy(self)
        other._gain = Setting.GAIN
        return other

    def load_setting(self, setting: Setting) -> Value:
        """Emit a load of one of this run's settings."""
        return self._control.parameter(setting, self.emit.uint if setting.is_integer else self.emit.float32).load()

    def is_on(self, switch: Setting) -> Value:
        """Emit the test of whether a setting that is either 0 or 1 is 1 in this run."""
        return self.load_setting(switch) > 0.0

    def load_image_fact(self, fact: ImageFact | ChannelFact, places: frozenset[Place] = frozenset()) -> Value:
        """Emit a load of a fact about the resources at these places. A fact about the draw needs no places."""
        return self._control.parameter(ImageParameter(fact, places), self.emit.float32).load()

    def draw_fraction(self, value: Value | None = None, same_everywhere: bool = False) -> Value:
        """Emit a pseudo-random number from -1 to 1: one for each component of `value`, or else one 32-bit float.

        It is a hash of the run's seed, of the value, and of the place in the code unless `same_everywhere` is set.
        """
        emit, seed = self.emit, self.load_setting(Setting.SEED)
        if value:
            seed = (float32_bits(value) & self.load_setting(Setting.VALUE_MASK)) ^ seed
        multipliers = [self._choose_multiplier(same_everywhere) for _ in range(seed.type.count or 1)]
        hashed = seed * emit.constant(seed.type, multipliers if seed.type.count else multipliers[0])
        # Read as a signed integer and divided by 2 ** 31, the hash lies between -1 and 1.
        fraction = emit.convert(Op.ConvertSToF, hashed, emit.float32) * (self.load_setting(self._gain) * 2.0**-31)
        fraction = emit.glsl(Glsl.FClamp, fraction, -1.0, 1.0)
        return to_float(fraction, value.scalar) if value else fraction

    def _choose_multiplier(self, same_everywhere: bool) -> int:
        """Return an odd number of 32 bits, by which a multiplication loses none of the seed."""
        return _SHARED_MULTIPLIER if same_everywhere else int(self._random.random() * 2**32) | 1

    def draw_weight(self, value: Value | None = None) -> Value:
        """Like `draw_fraction`, but emit a number from 0 to 1."""
        return self.draw_fraction(value) * 0.5 + 0.5

    def toss_coin(self) -> Value:
        """Emit a bool that is true in about half of the runs, for a choice that Vulkan leaves to the device."""
        return self.draw_fraction() > 0.0

    def move(self, value: Value, bound: Operand, same_everywhere: bool = False) -> Value:
        """Add a random fraction of `bound` to the value. NaN, infinity and a zero that is not moved keep their bits."""
        step = self.draw_fraction(value, same_everywhere) * bound
        return self.emit.select((abs(value) < inf) & step.differs(0.0), value + step, value)

    def bound_underflow(self, result: Value, zero_indicator: Value, rules: FloatRules) -> Value:
        """Emit how far a result may be off because it is too small for its format.

        It is zero but in runs that replace denormals. The device that runs the copy may have flushed the result, so a
        `zero_indicator` tells an underflow from a true zero: any value that is zero only where the true result is.
        """
        largest_error = 0.0 if rules.keeps_denormals else rules.smallest_normal
        bound = to_float(self.load_setting(Setting.REPLACE_DENORMALS), result.scalar) * largest_error
        underflows = (abs(result) < rules.smallest_normal) & zero_indicator.differs(0.0)
        return self.emit.select(underflows, self.emit.splat(bound, result.type), 0.0)

    def replace_denormals(self, value: Value, rules: FloatRules) -> Value:
        """Turn each denormal into zero or the smallest normal number. All that a device can make of it lies between."""
        if rules.keeps_denormals:
            return value
        emit = self.emit
        # In a run that leaves denormals alone, the limit is zero and no value is below it.
        limit = to_float(self.load_setting(Setting.REPLACE_DENORMALS), value.scalar) * rules.smallest_normal
        replacement = to_float(self.load_setting(Setting.RAISE_DENORMALS), value.scalar) * rules.smallest_normal
        if value.scalar.width == 64:
            return emit.select(abs(value) < limit, emit.glsl(Glsl.FSign, value) * replacement, value)
        # Compare the bits, as a device that flushes takes a denormal for zero. The test is 0 < magnitude < limit, in
        # one unsigned compare: subtracting 1 wraps a zero around to the largest word.
        bits = float32_bits(value)
        is_denormal = (bits & _MAGNITUDE_BITS) - 1 < float32_bits(limit).at_least(1) - 1
        with_sign = emit.bitcast((bits & _SIGN_BIT) | float32_bits(replacement), value.scalar)
        return emit.select(is_denormal, with_sign, value)

    def flush_if_required(self, result: Value, rules: FloatRules) -> Value:
        """Turn a denormal result into zero in every run, if the rules leave a device no choice."""
        if not rules.flushes_denormals:
            return result
        return self.emit.select(abs(result) < rules.smallest_normal, result * 0.0, result)

    def replace_non_finite(self, value: Value, rules: FloatRules) -> Value:
        """Turn NaN and infinity into the run's stand-in. A compiler may assume there are none, so any number may do."""
        if rules.keeps_specials:
            return value
        if rules.keeps_nan:
            is_free = abs(value) > rules.largest
        elif rules.keeps_infinity:
            is_free = value.differs(value)
        else:
            is_free = is_nan_or_above(value, rules.largest)
        return self.replace_arbitrary(value, is_free)

    def replace_arbitrary(self, value: Value, where: Value) -> Value:
        """Give the stand-in, in the runs that have one, where a device may give anything. What it reaches is free."""
        is_replaced = where & self.is_on(Setting.REPLACE_NON_FINITE)
        return self.emit.select(is_replaced, to_float(self.load_setting(Setting.STAND_IN), value.scalar), value)

    def replace_denormals_and_non_finite(self, value: Value, rules: FloatRules) -> Value:
        """Take the liberties of both `replace_denormals` and `replace_non_finite`."""
        return self.replace_non_finite(self.replace_denormals(value, rules), rules)

    def flip_zeros(self, value: Value, rules: FloatRules) -> Value:
        """Give each zero the other sign in some runs, unless the rules preserve that sign."""
        if rules.keeps_zero_sign:
            return value
        flipped = value * to_float(self.load_setting(Setting.ZERO_SIGN), value.scalar)
        return self.emit.select(value.equals(0.0), flipped, value)

    def relax(self, value: Value, rules: FloatRules) -> Value:
        """Turn a 32-bit value into one that RelaxedPrecision may hold in its place."""
        value = self.replace_denormals_and_non_finite(value, rules)
        bits = float32_bits(value) + self.load_setting(Setting.RELAXED_INCREMENT)
        value = self.emit.bitcast(bits & self.load_setting(Setting.RELAXED_MASK), value.scalar)
        bound = self.emit.select(is_finer_than_half(value), power_of_two_below(value) * rules.ulp, 0.0)
        return self._of_arithmetic.move(value, bound)

    def mark_own_bound(self, result: Value, bound: OwnBound, where: Value | None = None) -> Value:
        """Give the stand-in for a result that Vulkan does not bound, in the runs that ask what depends on such."""
        self.own_bounds |= bound
        is_replaced = self.load_setting(Setting.REPLACED_OWN_BOUND).equals(int(bound))
        if where:
            is_replaced &= where
        return self.emit.select(is_replaced, to_float(self.load_setting(Setting.STAND_IN), result.scalar), result)
