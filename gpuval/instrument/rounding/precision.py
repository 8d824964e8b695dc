"""How precise each operation of a module must be: by its type, its decorations and the module's float controls."""

import re
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from gpuval.compare.arrays import Array
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Decoration, ExecutionMode, Op
from gpuval.spirv.ir.module import Instruction

_IGNORES_SPECIALS = 0x7  # of FPFastMathMode: NotNaN, NotInf and NSZ
_REARRANGES = 0x70010  # Fast, AllowContract, AllowReassoc and AllowTransform


class PrecisionBits(Struct, frozen=True):
    """The device limits that bound fixed-function arithmetic. To judge several devices, give the least of each."""

    texel: int = 8  # subTexelPrecisionBits
    mipmap: int = 4  # mipmapPrecisionBits
    pixel: int = 8  # subPixelPrecisionBits
    bias: tuple[float, float] = (15.0, 16.0)  # maxSamplerLodBias: the least and the greatest
    own_sampler: bool = False  # the values to judge were sampled by the device that runs the copy


USUAL_BITS = PrecisionBits()
# For two modules on the device that runs the copy. Its rasteriser and its samplers treat both alike.
ONE_DEVICE = PrecisionBits(pixel=64, own_sampler=True)


class FloatRules(Struct, frozen=True):
    """The format in which an operation may work, and the liberties that it is denied."""

    ulp: float  # of 1
    tiny: float  # the smallest normal number
    largest: float
    precise: bool = False  # it may be neither fused nor reordered
    fixed_rounding: bool = False
    keeps_denormals: bool = False
    keeps_specials: bool = False  # NaN, infinity and the sign of zero
    relaxed: bool = False

    @property
    def narrow(self) -> bool:
        """The copy works out such an operation in 32 bits."""
        return self.ulp == FORMATS[16].ulp


FORMATS = {
    16: FloatRules(2.0**-10, 2.0**-14, 65504.0),
    32: FloatRules(2.0**-23, 2.0**-126, (2 - 2.0**-23) * 2.0**127),
    64: FloatRules(2.0**-52, 2.0**-1022, (2 - 2.0**-52) * 2.0**1023),
}
RELAXED = replace(FORMATS[16], largest=2.0**14, relaxed=True)


def channel_bits(format: str) -> list[int]:
    """In the order of the format's name."""
    return [int(bits) for bits in re.findall(r"[RGBAD](\d+)", format.partition("_")[0])] or [32]


class FloatControls:
    """The rules of one entry point."""

    def __init__(self, flow: Flow) -> None:
        self._flow, self.by_width = flow, dict(FORMATS)
        flags = {
            ExecutionMode.DenormPreserve: "keeps_denormals",
            ExecutionMode.SignedZeroInfNanPreserve: "keeps_specials",
            ExecutionMode.RoundingModeRTE: "fixed_rounding",
            ExecutionMode.RoundingModeRTZ: "fixed_rounding",
        }
        for function, mode, *operands in (each.args for each in flow.ctx.module.modes):
            if function != flow.interface.entry.function:
                continue
            if mode in flags:
                self.by_width[operands[0]] = replace(self.by_width[operands[0]], **{flags[mode]: True})
            elif mode == ExecutionMode.FPFastMathDefault:
                width = flow.ctx.types[operands[0]].width
                self.by_width[width] = _under(self.by_width[width], flow.layout.integer(operands[1]))

    def of(self, instruction: Instruction, width: int) -> FloatRules:
        ctx, rules = self._flow.ctx, self.by_width[width]
        if width == 32 and self.is_relaxed(instruction.id):
            rules = RELAXED
        if fast_math := ctx.decoration(instruction.id, Decoration.FPFastMathMode):
            rules = _under(rules, fast_math[0])
        if ctx.decoration(instruction.id, Decoration.FPRoundingMode):
            rules = replace(rules, fixed_rounding=True)
        precise = ctx.decoration(instruction.id, Decoration.NoContraction) is not None
        return replace(rules, precise=True) if precise else rules

    def is_relaxed(self, id: int) -> bool:
        return self._flow.ctx.decoration(id, Decoration.RelaxedPrecision) is not None

    def holds_relaxed(self, pointer: int) -> bool:
        """Whether the variable, or a member on the way to the pointer, is RelaxedPrecision."""
        ctx, (root, indices) = self._flow.ctx, self._flow.origin(pointer)
        found, type_id = self.is_relaxed(root.id), ctx.types[root.type].element
        for index in indices:
            if not type_id:
                break
            type_ = ctx.types[type_id]
            if type_.opcode == Op.TypeStruct:
                member = self._flow.layout.integer(index)
                found |= ctx.decoration(type_id, Decoration.RelaxedPrecision, member) is not None
            type_id = type_.members[member] if type_.members else type_.element
        return found


def loosest(shaders: Sequence[FloatControls], values: Array) -> FloatRules | None:
    """The rules for values that these shaders have stored. Integers have none."""
    if values.dtype.kind != "f":
        return None
    rules = [each.by_width[8 * values.itemsize] for each in shaders]
    denormals, specials = all(each.keeps_denormals for each in rules), all(each.keeps_specials for each in rules)
    return replace(rules[0], keeps_denormals=denormals, keeps_specials=specials)


def _under(rules: FloatRules, fast_math: int) -> FloatRules:
    return replace(rules, precise=not fast_math & _REARRANGES, keeps_specials=not fast_math & _IGNORES_SPECIALS)
