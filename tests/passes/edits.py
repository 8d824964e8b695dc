"""Seeded single edits, for testing alignment. Each gives the edited instruction, or None if it finds none to edit."""

from gpuval.spirv.edit.builder import Builder
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Decoration, Op
from gpuval.spirv.ir.binary import read_module, write_module

OTHER_OPERATOR = {Op.FAdd: Op.FSub, Op.FMul: Op.FDiv, Op.IAdd: Op.ISub, Op.FOrdEqual: Op.FOrdLessThan}


def pick(ctx, rng, fits):
    code = [inst for function in ctx.module.functions for block in function.blocks for inst in block.body if fits(inst)]
    return rng.choice(code) if code else None


def change_operator(ctx, rng):
    if inst := pick(ctx, rng, lambda i: i.opcode in OTHER_OPERATOR):
        ctx.update(inst, OTHER_OPERATOR[inst.opcode], *inst.args)
    return inst


def swap_operands(ctx, rng):
    if inst := pick(ctx, rng, lambda i: i.opcode in OTHER_OPERATOR and i.args[0] != i.args[1]):
        if ctx.constants.get(inst.args[0]) and ctx.constants.get(inst.args[0]) is ctx.constants.get(inst.args[1]):
            return None
        ctx.update(inst, inst.opcode, *inst.args[::-1])
    return inst


def swap_targets(ctx, rng):
    if inst := pick(ctx, rng, lambda i: i.opcode == Op.BranchConditional and i.args[1] != i.args[2]):
        ctx.update(inst, inst.opcode, inst.args[0], inst.args[2], inst.args[1])
    return inst


def change_constant(ctx, rng):
    if inst := pick(ctx, rng, lambda i: i.opcode in OTHER_OPERATOR and ctx.constants.get(i.args[1])):
        ctx.update(inst, inst.opcode, inst.args[0], ctx.constants.id_of(ctx.type_of(inst.args[1]).id, 12345))
    return inst


def negate_operand(ctx, rng):
    if inst := pick(ctx, rng, lambda i: i.opcode in (Op.FAdd, Op.FMul)):
        negated = Builder.at(ctx, inst).emit(Op.FNegate, inst.type, inst.args[0])
        ctx.update(inst, inst.opcode, negated, inst.args[1])
    return inst


def remove_store(ctx, rng):
    if inst := pick(ctx, rng, lambda i: i.opcode == Op.Store):
        ctx.kill(inst)
    return inst


def decorate(ctx, rng):
    if inst := pick(ctx, rng, lambda i: i.opcode in (Op.FAdd, Op.FMul) and i.id not in ctx.decorations):
        ctx.decorate(inst.id, Decoration.NoContraction)
    return inst


EDITS = (change_operator, swap_operands, swap_targets, change_constant, negate_operand, remove_store, decorate)


def edited(binary, edit, rng):
    """The new module and the original's word offset of the edit, or None."""
    ctx = Context(read_module(binary))
    inst = edit(ctx, rng)
    return inst and (write_module(ctx.module), inst.origin)


def damaged(binary, rng):
    """With a few words or instructions spoiled, mostly in ways that still parse."""
    if rng.random() < 0.2:
        data = bytearray(binary)
        data[rng.randrange(len(data))] = rng.randrange(256)
        return bytes(data[: rng.choice([len(data), rng.randrange(len(data))])])
    module = read_module(binary)
    everything = list(module.instructions())
    ids = [inst.id for inst in everything if inst.id]
    lists = [each for each in module.sections() + [b.body for f in module.functions for b in f.blocks] if len(each) > 2]
    for _ in range(rng.randint(1, 3)):
        inst, kind = rng.choice(everything), rng.randrange(5)
        if kind < 2 and inst.args:
            at = rng.randrange(len(inst.args))
            inst.args[at] = rng.choice(ids if at in inst.id_positions else [0, 1, 7, 64, 2**31, 2**32 - 1])
        elif kind == 2 and inst.type:
            inst.type = rng.choice(ids)
        elif kind == 3:
            inst.opcode = rng.choice(everything).opcode
        elif source := rng.choice(lists):
            target = rng.choice(lists)
            target.insert(rng.randint(0, len(target)), source.pop(rng.randrange(len(source))))
    return write_module(module)
