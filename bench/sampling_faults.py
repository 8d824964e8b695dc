"""Faults in how a fragment shader samples, which only mip levels, slopes and unlike samplers can show."""

from itertools import combinations

from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.binary import read_module, write_module
from gpuval.spirv.reflect.interface import entry_points
from gpuval.spirv.tools.validation import validate

BIAS, LOD = 1, 2  # bits of the image operands


def samples(code):
    return [inst for inst in code if inst.opcode == Op.ImageSampleImplicitLod]


def force_level(ctx, code, dice):
    if not (found := samples(code)):
        return None
    inst, level = dice.choice(found), dice.choice((0.0, 3.0))
    mask, *operands = inst.args[2:] or (0,)
    constant = ctx.constants.id_of(ctx.types.scalar(ctx.type_of(inst.args[1]).id).id, level)
    ctx.update(inst, Op.ImageSampleExplicitLod, *inst.args[:2], mask & ~BIAS | LOD, constant, *operands[mask & BIAS :])
    return repr(inst)


def drop_bias(ctx, code, dice):
    biased = [inst for inst in samples(code) if inst.args[2:] and inst.args[2] & BIAS]
    if not (found := [inst for inst in biased if getattr(ctx.constants.get(inst.args[3]), "value", 1)]):
        return None
    inst = dice.choice(found)
    ctx.update(inst, inst.opcode, *inst.args[:2], inst.args[2] & ~BIAS, *inst.args[4:])
    return repr(inst)


def exchange(opcode):
    def planted(ctx, code, dice):
        loads = [inst for inst in code if inst.opcode == Op.Load and ctx.type_of(inst.id).opcode == opcode]
        variables = sorted({i.args[0] for i in loads if ctx.definition(i.args[0]).opcode == Op.Variable})
        if not (pairs := [(a, b) for a, b in combinations(variables, 2) if ctx.type_of(a) == ctx.type_of(b)]):
            return None
        a, b = dice.choice(pairs)
        for inst in loads:
            ctx.update(inst, Op.Load, {a: b, b: a}.get(inst.args[0], inst.args[0]), *inst.args[1:])
        return f"%{a} and %{b}"

    return planted


KINDS = {
    "level forced": force_level,
    "bias dropped": drop_bias,
    "samplers exchanged": exchange(Op.TypeSampler),
    "textures exchanged": exchange(Op.TypeSampledImage),
}


def sampling_faults(binary, dice):
    """For each kind that the module has room for: the faulty module, the kind and its place."""
    for kind, plant in KINDS.items():
        ctx = Context(read_module(binary))
        roots = [entry.function for entry in entry_points(ctx) if entry.stage == "fragment"]
        code = [inst for root in roots[:1] for function in ctx.call_tree(root) for inst in function.instructions()]
        if (place := plant(ctx, code, dice)) and not validate(faulty := write_module(ctx.module)):
            yield faulty, kind, place
