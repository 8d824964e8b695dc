"""Says how precise each operation must be: by its type, its decorations and the module's float controls.

The instruments of the rounding copy ask `FloatControls.find_rules` for each float instruction. The rules are those of
"Precision and Operation of SPIR-V Instructions" in the Vulkan specification. A *liberty* is what that permits besides
rounding: to flush a denormal, to ignore the sign of a zero, or to assume that there is no NaN or infinity.
"""

import re
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from gpuval.compare.arrays import Array
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Decoration, ExecutionMode, Op
from gpuval.spirv.ir.module import Instruction

# |x| times the ULP of 1 is from one to two ULP of x. This fraction of it is from 0.7 to 1.4 ULP, so adding it to x
# always rounds to the next float.
ONE_STEP = 0.7
DIVISION_ULPS = 2.5  # the error of OpFDiv
FIXED_FUNCTION_ERROR = 1e-5  # "Floating-Point Computation" asks arithmetic outside shaders for about 1 part in 10^5
# The flags of FPFastMathMode. Fast stands for all the others.
_NOT_NAN, _NOT_INF, _NO_SIGNED_ZERO, _FAST = 0x1, 0x2, 0x4, 0x10
_ALLOW_CONTRACT, _ALLOW_REASSOC, _ALLOW_TRANSFORM = 0x10000, 0x20000, 0x40000
# The fields of FloatRules that each execution mode sets, for the width that it names.
_FIELDS_BY_MODE = {
    ExecutionMode.DenormPreserve: ("keeps_denormals",),
    ExecutionMode.DenormFlushToZero: ("flushes_denormals",),
    ExecutionMode.SignedZeroInfNanPreserve: ("keeps_nan", "keeps_infinity", "keeps_zero_sign"),
    ExecutionMode.RoundingModeRTE: ("fixed_rounding",),
    ExecutionMode.RoundingModeRTZ: ("fixed_rounding",),
}


class PrecisionBits(Struct, frozen=True):
    """The device limits that bound fixed-function arithmetic. To judge several devices, give the least of each."""

    texel: int = 8  # subTexelPrecisionBits
    mipmap: int = 4  # mipmapPrecisionBits
    pixel: int = 8  # subPixelPrecisionBits
    # maxSamplerLodBias, to which a device clamps a bias. Devices differ in it, so runs try its whole range.
    lowest_bias_limit: float = 15.0
    highest_bias_limit: float = 16.0
    own_sampler: bool = False  # the values to judge were sampled and interpolated by the device that runs the copy


USUAL_BITS = PrecisionBits()
FEWEST_SUBPIXEL_BITS = 4  # that Vulkan allows a device
# For two modules on the device that runs the copy. Its rasteriser and its samplers treat both alike,
# and 64 bits for a pixel make the error of snapping vanish.
ONE_DEVICE = PrecisionBits(pixel=64, own_sampler=True)


class FloatRules(Struct, frozen=True):
    """The format in which an operation may work, and the liberties that it is denied."""

    ulp: float  # the distance from 1 to the next float
    smallest_normal: float
    largest: float  # the largest finite number
    precise: bool = False  # it may be neither fused nor reordered
    keeps_order: bool = False  # it may not be reordered or multiplied out, though perhaps fused
    fixed_rounding: bool = False  # the module names its rounding mode
    keeps_denormals: bool = False
    flushes_denormals: bool = False  # a denormal result must become zero
    keeps_nan: bool = False
    keeps_infinity: bool = False
    keeps_zero_sign: bool = False
    has_fast_math_flags: bool = False  # FPFastMathMode says what it keeps, which binds every instruction
    relaxed: bool = False  # it is decorated RelaxedPrecision

    @property
    def keeps_specials(self) -> bool:
        """Whether it keeps both NaN and infinity."""
        return self.keeps_nan and self.keeps_infinity

    def ignoring_specials(self) -> "FloatRules":
        """Return these rules with the liberties on NaN, infinity and the sign of zero."""
        return replace(self, keeps_nan=False, keeps_infinity=False, keeps_zero_sign=False)

    @property
    def is_16_bit(self) -> bool:
        """Whether it has the precision of 16 bits. The copy computes such an operation in 32."""
        return self.ulp == FORMATS[16].ulp


FORMATS = {  # the default rules, by width
    16: FloatRules(ulp=2.0**-10, smallest_normal=2.0**-14, largest=65504.0),
    32: FloatRules(ulp=2.0**-23, smallest_normal=2.0**-126, largest=(2 - 2.0**-23) * 2.0**127),
    64: FloatRules(ulp=2.0**-52, smallest_normal=2.0**-1022, largest=(2 - 2.0**-52) * 2.0**1023),
}
RELAXED = replace(FORMATS[16], largest=2.0**14, relaxed=True)  # RelaxedPrecision has a smaller range than a half


def channel_bits(format: str) -> dict[str, int]:
    """Return the width of each channel of a Vulkan format by its letter, in the order of the format's name."""
    if format.endswith("_BLOCK"):  # what it is decoded to
        return dict.fromkeys("RGBA", 16 if "FLOAT" in format else 8)
    channels = re.findall(r"([RGBADE])(\d+)", format.removeprefix("X8_").partition("_")[0])
    return {letter: int(bits) for letter, bits in channels} or {"R": 32}


def is_normalised(format: str) -> bool:
    """Tell whether a Vulkan format stores integers that stand for fractions."""
    return "NORM" in format or "SRGB" in format


class FloatControls:
    """The float rules of one entry point: its defaults `by_width`, and those of each instruction."""

    def __init__(self, flow: Flow) -> None:
        self._flow, self.by_width = flow, dict(FORMATS)
        for declaration in flow.ctx.module.modes:
            function, mode, *operands = declaration.args
            if function != flow.interface.entry.function:
                continue
            if mode in _FIELDS_BY_MODE:
                (width,) = operands
                self.by_width[width] = replace(self.by_width[width], **dict.fromkeys(_FIELDS_BY_MODE[mode], True))
            elif mode == ExecutionMode.FPFastMathDefault:
                type_id, flags = operands
                width = flow.ctx.types[type_id].width
                self.by_width[width] = _apply_fast_math(self.by_width[width], flow.layout.integer(flags))

    def find_rules(self, instruction: Instruction, width: int) -> FloatRules:
        """Return the rules for floats of this width in one instruction, whose decorations override the defaults."""
        ctx, rules = self._flow.ctx, self.by_width[width]
        if instruction.id not in ctx.decorations:
            return rules
        if width == 32 and self.is_relaxed(instruction.id):
            rules = RELAXED
        if fast_math := ctx.decoration(instruction.id, Decoration.FPFastMathMode):
            rules = _apply_fast_math(rules, fast_math[0])
        if ctx.decoration(instruction.id, Decoration.FPRoundingMode):
            rules = replace(rules, fixed_rounding=True)
        if ctx.decoration(instruction.id, Decoration.NoContraction) is not None:
            rules = replace(rules, precise=True, keeps_order=True)
        return rules

    def is_relaxed(self, id: int) -> bool:
        """Tell whether a result or a variable is decorated RelaxedPrecision."""
        return self._flow.ctx.decoration(id, Decoration.RelaxedPrecision) is not None

    def holds_relaxed(self, pointer: int) -> bool:
        """Tell whether the variable behind a pointer, or a struct member on the way to it, is RelaxedPrecision."""
        ctx = self._flow.ctx
        root, indices = self._flow.origin(pointer)
        if self.is_relaxed(root.id):
            return True
        type_id = ctx.types[root.type].element
        for index in indices:
            if not type_id:
                break
            type_ = ctx.types[type_id]
            if type_.opcode == Op.TypeStruct:
                member = self._flow.layout.integer(index)
                if ctx.decoration(type_id, Decoration.RelaxedPrecision, member) is not None:
                    return True
                type_id = type_.members[member]
            else:
                type_id = type_.element
        return False


def find_loosest_rules(shaders: Sequence[FloatControls], values: Array) -> FloatRules | None:
    """Return the rules for values that any of these shaders may have stored, or None for integers."""
    if values.dtype.kind != "f":
        return None
    rules = [each.by_width[8 * values.itemsize] for each in shaders]
    return replace(
        rules[0],
        keeps_denormals=all(each.keeps_denormals for each in rules),
        flushes_denormals=all(each.flushes_denormals for each in rules),
        keeps_nan=all(each.keeps_nan for each in rules),
        keeps_infinity=all(each.keeps_infinity for each in rules),
        keeps_zero_sign=all(each.keeps_zero_sign for each in rules),
    )


def _apply_fast_math(rules: FloatRules, flags: int) -> FloatRules:
    """Return the rules as a mask of FPFastMathMode changes them."""
    may_reorder = bool(flags & (_ALLOW_REASSOC | _ALLOW_TRANSFORM | _FAST))
    return replace(
        rules,
        precise=not (may_reorder or flags & _ALLOW_CONTRACT),
        keeps_order=not may_reorder,
        keeps_nan=not flags & (_NOT_NAN | _FAST),
        keeps_infinity=not flags & (_NOT_INF | _FAST),
        keeps_zero_sign=not flags & (_NO_SIGNED_ZERO | _FAST),
        has_fast_math_flags=True,
    )
