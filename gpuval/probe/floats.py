"""The kinds of float that are probed. A float is held as its bits, since a NaN's would not survive Python."""

import math
from enum import StrEnum
from functools import cached_property

from gpuval.spirv.ir.constants import bits_float, float_bits


class Precision(StrEnum):
    """A floating-point format that is probed, with arithmetic on its bit patterns."""

    SINGLE = "f32"
    RELAXED = "relaxed"  # 32 bits decorated RelaxedPrecision, GLSL's mediump
    HALF = "f16"
    DOUBLE = "f64"

    @cached_property
    def width(self) -> int:
        return {"f16": 16, "f64": 64}.get(self, 32)

    @cached_property
    def fraction_bits(self) -> int:
        return {16: 10, 32: 23, 64: 52}[self.width]

    @property
    def sign(self) -> int:
        """The mask of the sign bit."""
        return 1 << (self.width - 1)

    @property
    def least_normal(self) -> int:
        """The bits of the smallest normal number."""
        return 1 << self.fraction_bits

    @property
    def infinity(self) -> int:
        """The bits of positive infinity."""
        return self.sign - self.least_normal

    @property
    def narrow(self) -> bool:
        """Whether a device may compute with only 16 bits."""
        return self in (Precision.HALF, Precision.RELAXED)

    @cached_property
    def flushable_below(self) -> float:
        """The magnitude below which a device may take a value for zero."""
        return 2.0**-14 if self.narrow else self.number(self.least_normal)

    @property
    def step(self) -> float:
        """The relative precision that Vulkan promises of arithmetic. A double need be no better than a single."""
        return 2.0**-10 if self.narrow else 2.0**-23

    def bits(self, value: float) -> int:
        """Round a number to this format, and return its bits."""
        return float_bits(value, self.width)

    def number(self, bits: int) -> float:
        """Return the number that these bits stand for."""
        return bits_float(bits, self.width)

    def rounded(self, value: float) -> float:
        """Round a number to this format."""
        return self.number(self.bits(value))

    def kind(self, bits: int) -> str:
        """Name the class of a float: +0, -0, denormal, normal, infinity or NaN."""
        magnitude = bits & ~self.sign
        if not magnitude:
            return "-0" if bits else "+0"
        if magnitude >= self.infinity:
            return "infinity" if magnitude == self.infinity else "NaN"
        return "denormal" if magnitude < self.least_normal else "normal"

    def show(self, bits: int) -> str:
        """Format a float with the fewest digits that give its bits, and with those bits."""
        value = self.number(bits)
        texts = (f"{value:.{digits}g}" for digits in range(1, 18))
        text = "NaN" if math.isnan(value) else next(text for text in texts if self.bits(float(text)) == bits)
        return f"{text} ({bits:#0{2 + self.width // 4}x})"

    def epsilon_in_effect(self, epsilon: float) -> float:
        """Return an epsilon as the workaround takes it: rounded to this width, and 0 if a device might flush it."""
        rounded = self.rounded(epsilon)
        return rounded if rounded >= self.flushable_below else 0.0

    def moved_by(self, epsilon: float) -> tuple[int, int]:
        """Return how many normal and how many denormal numbers `abs(x) < epsilon` takes for zero."""
        if not (bound := self.bits(self.epsilon_in_effect(epsilon))):
            return 0, 0
        return 2 * (bound - self.least_normal), 2 * (self.least_normal - 1)
