"""Stands for a layer that keeps a program's uniforms in one block, along with one of its own."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent))

import stage_edits as edits

from gpuval.passes import Builder, Contract, Op, Pass
from gpuval.spirv.enums import Decoration, StorageClass

BINDING, SLOT = 12, 16
SCALE = "layer_scale"
NUMBERS = (Op.TypeFloat, Op.TypeInt)


class GatherUniforms(Pass):
    """Move loose uniforms and push constants into a new block, and scale float outputs by a new uniform there."""

    name = "gather-uniforms"
    contract = Contract(remap={SCALE: (1.0,)})
    fault: str = ""  # "member" reads each uniform from the next one of its type, and "scale" adds the scale

    def apply(self, ctx):
        uniforms = _list_loose(ctx) + _list_pushed(ctx)
        if not uniforms:
            return
        float_ = ctx.types.get(Op.TypeFloat, 32)
        types = [float_, *(type_id for _, _, type_id, _ in uniforms)]
        block = _declare_block(ctx, [SCALE, *(name for *_, name in uniforms)], types)
        for member, (variable, old_member, type_id, _) in enumerate(uniforms, start=1):
            alike = [at for at in (*range(member + 1, len(types)), *range(len(types))) if types[at] == type_id]
            _redirect(ctx, variable, old_member, block, alike[0] if self.fault == "member" else member)
        ctx.kill(*map(ctx.definition, {variable for variable, *_ in uniforms}))
        for output in edits.list_variables(ctx, StorageClass.Output):
            type_ = edits.get_pointee(ctx, output.id)
            if ctx.stages() == ["Fragment"] and type_.count and type_.element == float_:
                self._scale(ctx, output.id, type_, block)

    def _scale(self, ctx, output, type_, block):
        for builder in edits.build_at_returns(ctx):
            pointer = builder.pointer(StorageClass.Uniform, type_.element)
            scale = builder.emit(Op.Load, type_.element, builder.emit(Op.AccessChain, pointer, block, builder.word(0)))
            operands = builder.emit(Op.Load, type_.id, output), builder.splat(scale, type_.id)
            builder.emit(
                Op.Store, 0, output, builder.emit(Op.FAdd if self.fault == "scale" else Op.FMul, type_.id, *operands)
            )


def _is_plain(ctx, type_id):
    """Tell whether a type is a scalar, vector or matrix of 32 bits."""
    type_ = ctx.types[type_id]
    return _is_plain(ctx, type_.element) if type_.count else type_.opcode in NUMBERS and type_.width == 32


def _list_loose(ctx):
    """Return the variable, no member, the type and the name of each loose uniform."""
    found = [each.id for each in edits.list_variables(ctx, StorageClass.UniformConstant)]
    found = [(id, None, edits.get_pointee(ctx, id).id, ctx.name(id)) for id in found]
    return [each for each in found if _is_plain(ctx, each[2])]


def _list_pushed(ctx):
    """Return the variable, the member, the type and the name of each push constant, if all can be moved."""
    found = []
    for variable in edits.list_variables(ctx, StorageClass.PushConstant):
        block, uses = edits.get_pointee(ctx, variable.id), edits.list_uses(ctx, variable.id)
        if all(_is_plain(ctx, each) for each in block.members) and all(use.opcode in edits.CHAINS for use in uses):
            found += [(variable.id, at, each, ctx.member_name(block.id, at)) for at, each in enumerate(block.members)]
    return found


def _declare_block(ctx, names, types):
    struct, offset = ctx.declare(Op.TypeStruct, 0, *types), 0
    ctx.decorate(struct, Decoration.Block)
    edits.set_name(ctx, struct, "LayerUniforms")
    for member, (name, type_id) in enumerate(zip(names, types, strict=True)):
        edits.set_name(ctx, struct, name, member)
        ctx.decorate(struct, Decoration.Offset, offset, member=member)
        offset += SLOT * edits.count_locations(ctx, ctx.types[type_id])
        if ctx.types[type_id].opcode == Op.TypeMatrix:
            ctx.decorate(struct, Decoration.ColMajor, member=member)
            ctx.decorate(struct, Decoration.MatrixStride, SLOT, member=member)
    block = ctx.declare(Op.Variable, ctx.types.get(Op.TypePointer, StorageClass.Uniform, struct), StorageClass.Uniform)
    ctx.decorate(block, Decoration.DescriptorSet, 0)
    ctx.decorate(block, Decoration.Binding, BINDING)
    for entry in ctx.entry_points() if ctx.module.version >= (1, 4) else ():
        ctx.update(entry, entry.opcode, *entry.args, block)
    return block


def _redirect(ctx, variable, old_member, block, member):
    """Make the code read a member of the block in place of a loose uniform, or of a member of `variable`."""
    for user in edits.list_uses(ctx, variable):
        if old_member is not None and ctx.constants.get(user.args[1]).value != old_member:
            continue
        builder, type_id = Builder.at(ctx, user), edits.get_pointee(ctx, block).members[member]
        pointer = builder.emit(
            Op.AccessChain, builder.pointer(StorageClass.Uniform, type_id), block, builder.word(member)
        )
        ctx.update(user, user.opcode, pointer, *user.args[1 if old_member is None else 2 :])
        chains = [user] if user.opcode in edits.CHAINS else []
        for chain in chains:
            edits.set_type(ctx, chain, builder.pointer(StorageClass.Uniform, edits.get_pointee(ctx, chain.id).id))
            chains += (each for each in edits.list_uses(ctx, chain.id) if each.opcode in edits.CHAINS)
