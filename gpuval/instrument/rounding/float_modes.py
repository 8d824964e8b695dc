"""Says which instructions a module's float controls bind.

An execution mode such as DenormPreserve does not hold for every instruction. The lists here are those of "Precision and
Operation of SPIR-V Instructions" in the Vulkan specification. An instruction that is not on one keeps its liberties.
"""

from msgspec.structs import replace

from gpuval.instrument.rounding.precision import FloatRules
from gpuval.spirv.edit.context import GLSL, Context
from gpuval.spirv.enums import Glsl, Op
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.ir.module import Instruction

_OPCODES_THAT_MAY_FLUSH = (Op.FDiv, Op.FMod, Op.FRem)  # even under DenormPreserve
_FUNCTIONS_THAT_KEEP_DENORMALS = (
    *(Glsl.FAbs, Glsl.FSign, Glsl.Radians, Glsl.Degrees, Glsl.FMin, Glsl.FMax, Glsl.FClamp, Glsl.FMix, Glsl.Fma),
    *(Glsl.NMin, Glsl.NMax, Glsl.NClamp, Glsl.PackHalf2x16, Glsl.UnpackHalf2x16),
)
# DenormFlushToZero binds arithmetic, derivatives and these opcodes, and all of GLSL.std.450 but for these functions.
_OTHER_OPCODES_THAT_FLUSH = (Op.FConvert, Op.GroupNonUniformFMin, Op.GroupNonUniformFMax)
_FUNCTIONS_THAT_NEED_NOT_FLUSH = (
    *(Glsl.FSign, Glsl.Frexp, Glsl.Ldexp, Glsl.PackDouble2x32),
    *(Glsl.InterpolateAtCentroid, Glsl.InterpolateAtSample, Glsl.InterpolateAtOffset),
)
# SignedZeroInfNanPreserve binds no function of GLSL.std.450, and none of these opcodes. FPFastMathMode binds them all.
_OPCODES_THAT_IGNORE_SPECIALS = (
    *(Op.FMod, Op.FRem, Op.ConvertFToS, Op.ConvertFToU, Op.QuantizeToF16),
    *(Op.GroupNonUniformFAdd, Op.GroupNonUniformFMul),
)
# Vulkan asks these for the right result. The others are undefined for NaN or have the precision of a formula, and may
# give any value where that formula may give NaN.
_FUNCTIONS_DEFINED_ON_SPECIALS = (
    *(Glsl.FAbs, Glsl.Floor, Glsl.Ceil, Glsl.Trunc, Glsl.Round, Glsl.RoundEven),
    *(Glsl.NMin, Glsl.NMax, Glsl.NClamp, Glsl.PackHalf2x16, Glsl.UnpackHalf2x16),
)


def find_glsl_function(ctx: Context, instruction: Instruction) -> int:
    """Return which instruction of GLSL.std.450 this is, or 0 if it is none."""
    set_name, function = ctx.extended(instruction) or ("", 0)
    return function if set_name == GLSL else 0


def limit_to_bound_instructions(ctx: Context, instruction: Instruction, rules: FloatRules) -> FloatRules:
    """Return the rules less whatever they ask for that does not bind this instruction."""
    opcode = instruction.opcode
    if opcode == Op.ExtInst:
        function = find_glsl_function(ctx, instruction)
        keeps_denormals = function in _FUNCTIONS_THAT_KEEP_DENORMALS
        flushes = bool(function) and function not in _FUNCTIONS_THAT_NEED_NOT_FLUSH
        keeps_specials = rules.has_fast_math_flags and function in _FUNCTIONS_DEFINED_ON_SPECIALS
    else:
        keeps_denormals = opcode not in _OPCODES_THAT_MAY_FLUSH
        flushes = OP_CLASSES[opcode] in ("Arithmetic", "Derivative") or opcode in _OTHER_OPCODES_THAT_FLUSH
        keeps_specials = rules.has_fast_math_flags or opcode not in _OPCODES_THAT_IGNORE_SPECIALS
    rules = replace(
        rules,
        keeps_denormals=rules.keeps_denormals and keeps_denormals,
        flushes_denormals=rules.flushes_denormals and flushes,
    )
    return rules if keeps_specials else rules.ignoring_specials()
