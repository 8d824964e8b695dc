"""The expand-pack-4x8 pass."""

from functools import partial, reduce

from gpuval.passes.contract import ROUNDING
from gpuval.passes.rewriter.pattern import PatternPass, matches
from gpuval.passes.rewriter.rewriter import Rewriter
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Glsl, Op


class ExpandPack4x8(PatternPass):
    """Pack and unpack 4x8 unorm and snorm with arithmetic and shifts."""

    name = "expand-pack-4x8"
    contract = ROUNDING

    @matches(glsl=(Glsl.PackUnorm4x8, Glsl.PackSnorm4x8))
    def pack(self, call: Value, r: Rewriter) -> None:
        lowest, scale = (-1, 127) if call.instruction.args[1] == Glsl.PackSnorm4x8 else (0, 255)
        clamped = r.glsl(Glsl.FClamp, call.operands[0], lowest, 1)
        rounded = r.glsl(Glsl.RoundEven, r.emit(Op.FMul, clamped, scale))
        whole = r.emit(Op.ConvertFToS, rounded, type=r.like(r.type(Op.TypeInt, 32, 1), rounded.type))
        low = [r.emit(Op.BitwiseAnd, each, 0xFF, type=call.type) for each in r.components(whole)]
        placed = [low[0], *(r.emit(Op.ShiftLeftLogical, low[at], 8 * at) for at in (1, 2, 3))]
        r.replace(call, reduce(partial(r.emit, Op.BitwiseOr), placed))

    @matches(glsl=(Glsl.UnpackUnorm4x8, Glsl.UnpackSnorm4x8))
    def unpack(self, call: Value, r: Rewriter) -> None:
        signed = call.instruction.args[1] == Glsl.UnpackSnorm4x8
        shift = Op.ShiftRightArithmetic if signed else Op.ShiftRightLogical
        on_top = [r.emit(Op.ShiftLeftLogical, call.operands[0], 24 - 8 * at) for at in range(4)]
        numbers = [r.emit(Op.ConvertSToF, r.emit(shift, each, 24), type=call.scalar) for each in on_top]
        scaled = r.emit(Op.FDiv, r.construct(call.type, numbers), 127 if signed else 255)
        r.replace(call, r.glsl(Glsl.FClamp, scaled, -1, 1) if signed else scaled)
