"""The expand-pack-4x8 pass."""

from functools import reduce
from operator import or_

from gpuval.passes.contract import ROUNDING
from gpuval.passes.rewriter.pattern import PatternPass, matches
from gpuval.passes.rewriter.rewriter import Rewriter
from gpuval.spirv.edit.context import GLSL
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Glsl, Op


class ExpandPack4x8(PatternPass):
    """Pack and unpack 4x8 unorm and snorm with arithmetic and shifts."""

    name = "expand-pack-4x8"
    contract = ROUNDING

    @matches(glsl=(Glsl.PackUnorm4x8, Glsl.PackSnorm4x8))
    def pack(self, call: Value, r: Rewriter) -> None:
        signed = r.ctx.extended(call.instruction) == (GLSL, Glsl.PackSnorm4x8)
        lowest, scale = (-1, 127) if signed else (0, 255)
        clamped = r.glsl(Glsl.FClamp, call.operands[0], lowest, 1)
        rounded = r.glsl(Glsl.RoundEven, clamped * scale)
        whole = r.emit(Op.ConvertFToS, rounded, type=r.like(r.type(Op.TypeInt, 32, 1), rounded.type))
        bytes_ = [r.emit(Op.BitwiseAnd, each, 0xFF, type=call.type) for each in r.components(whole)]
        placed = [bytes_[0], *(bytes_[index] << 8 * index for index in (1, 2, 3))]
        r.replace(call, reduce(or_, placed))

    @matches(glsl=(Glsl.UnpackUnorm4x8, Glsl.UnpackSnorm4x8))
    def unpack(self, call: Value, r: Rewriter) -> None:
        signed = r.ctx.extended(call.instruction) == (GLSL, Glsl.UnpackSnorm4x8)
        shift = Op.ShiftRightArithmetic if signed else Op.ShiftRightLogical
        (packed,) = call.operands
        on_top = [packed << (24 - 8 * index) for index in range(4)]  # each byte, moved to the top of a word
        numbers = [r.emit(Op.ConvertSToF, r.emit(shift, each, 24), type=call.scalar) for each in on_top]
        scaled = r.construct(call.type, numbers) / (127 if signed else 255)
        r.replace(call, r.glsl(Glsl.FClamp, scaled, -1, 1) if signed else scaled)
