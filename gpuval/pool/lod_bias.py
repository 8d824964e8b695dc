"""Makes a module clamp the bias of its texture samples, as a device with a lower maxSamplerLodBias would."""

from gpuval.base.errors import UnsupportedError
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Glsl, Op
from gpuval.spirv.ir.binary import read_module, write_module
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.memory import operand_position

_BIAS = 1  # the first bit of the mask of image operands, so its operand follows the mask


def with_bias_clamped(binary: bytes, limit: float, sampler_biases: frozenset[float]) -> bytes:
    """Return a module whose biases stay within plus or minus `limit`, or the very bytes given if it has no bias.

    The limit is on the sum with the sampler's own bias. `sampler_biases` are those of all samplers that it may use.
    """
    ctx = Context(read_module(binary))
    samples = [inst for inst in ctx.module.instructions() if "ImplicitLod" in inst.name]
    positions = {sample: position for sample in samples if (position := _find_bias(sample))}
    if positions and len(sampler_biases) > 1:
        raise UnsupportedError("the emulated phone cannot clamp a shader's bias when its samplers differ in theirs")
    own = max(sampler_biases, default=0.0)
    for sample, position in positions.items():
        operands = list(sample.args)
        type_id = ctx.type_of(operands[position]).id
        least, most = ctx.constants.id_of(type_id, -limit - own), ctx.constants.id_of(type_id, limit - own)
        clamped = ctx.make(Op.ExtInst, type_id, ctx.glsl(), Glsl.FClamp, operands[position], least, most)
        ctx.insert_all({sample: clamped})
        operands[position] = clamped.id
        ctx.update(sample, sample.opcode, *operands)
    return write_module(ctx.module, big_endian=False) if positions else binary


def _find_bias(sample: Instruction) -> int | None:
    """Return the position of a sample's bias among its operands, if it has one."""
    mask_position = operand_position(sample, "mask")
    return mask_position + 1 if mask_position and sample.args[mask_position] & _BIAS else None
