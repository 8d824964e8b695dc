"""Holds the edits that the passes in this folder share. Like them, it uses only the public pass API."""

from gpuval.passes import Builder, Op
from gpuval.spirv.enums import Decoration, StorageClass
from gpuval.spirv.ir.module import encode_string

CHAINS = (Op.AccessChain, Op.InBoundsAccessChain)
INTERPOLATION = (Decoration.Flat, Decoration.NoPerspective, Decoration.Centroid, Decoration.Sample)
QUALIFIERS = (*INTERPOLATION, Decoration.Component, Decoration.Invariant)


def list_variables(ctx, storage):
    return [each for each in ctx.module.declarations if each.opcode == Op.Variable and each.args[0] == storage]


def get_pointee(ctx, pointer):
    return ctx.types[ctx.type_of(pointer).element]


def list_uses(ctx, id):
    return list(dict.fromkeys(user for user in ctx.users(id) if ctx.block_of(user)))


def list_parts(ctx, type_):
    """Return the types of a struct's members, an array's elements or a matrix's columns, or [] for any other."""
    if type_.opcode == Op.TypeArray:
        return [ctx.types[type_.element]] * ctx.constants.get(type_.length).value
    if type_.opcode == Op.TypeMatrix:
        return [ctx.types[type_.element]] * type_.count
    return [ctx.types[member] for member in type_.members]


def count_locations(ctx, type_):
    if parts := list_parts(ctx, type_):
        return sum(count_locations(ctx, part) for part in parts)
    return 2 if ctx.types.scalar(type_.id).width == 64 and type_.count > 2 else 1


def set_type(ctx, inst, type_id):
    ctx.replace_uses(inst.type, type_id, where=lambda user: user is inst)


def set_name(ctx, id, name, *member):
    ctx.module.names.append(ctx.make(Op.MemberName if member else Op.Name, 0, id, *member, *encode_string(name)))
    ctx.keep_only(())


def undecorate(ctx, id, kinds):
    """Remove these kinds of decoration from an id and from its members."""
    places = {Op.Decorate: 1, Op.MemberDecorate: 2}
    own = [each for each in ctx.module.annotations if each.opcode in places and each.args[0] == id]
    ctx.kill(*(each for each in own if each.args[places[each.opcode]] in kinds))


def declare_beside(ctx, old, type_id, name, location):
    """Declare an input or output in the entry points that have the variable `old`."""
    storage = old.args[0]
    new = ctx.declare(Op.Variable, ctx.types.get(Op.TypePointer, storage, type_id), storage)
    ctx.decorate(new, Decoration.Location, location)
    set_name(ctx, new, name)
    for entry in ctx.entry_points():
        if old.id in entry.operand_ids():
            ctx.update(entry, entry.opcode, *entry.args, new)
    return new


def copy_qualifiers(ctx, old, new, member=None):
    for kind in QUALIFIERS:
        if (words := ctx.decoration(old, kind, member)) is not None and ctx.decoration(new, kind) is None:
            ctx.decorate(new, kind, *words)


def make_private(ctx, variable):
    """Turn an input or output into a private variable, so that the shader's own code can stay as it is."""
    pointers = [variable]
    for pointer in pointers:
        pointers += (user for user in list_uses(ctx, pointer.id) if user.opcode in CHAINS)
        set_type(ctx, pointer, ctx.types.get(Op.TypePointer, StorageClass.Private, get_pointee(ctx, pointer.id).id))
    ctx.update(variable, Op.Variable, StorageClass.Private)
    for id in (variable.id, get_pointee(ctx, variable.id).id):
        undecorate(ctx, id, (*QUALIFIERS, Decoration.Location, Decoration.Block))
    if ctx.module.version < (1, 4):  # later versions list private variables too
        for entry in ctx.entry_points():
            listed = {at for at in entry.id_positions if entry.args[at] == variable.id}
            ctx.update(entry, entry.opcode, *(word for at, word in enumerate(entry.args) if at not in listed))


def build_at_start(ctx):
    """Return a Builder at the first statement of the entry function."""
    body = ctx.function(ctx.entry_points()[0].args[1]).blocks[0].body
    start = max((at + 1 for at, each in enumerate(body) if each.opcode == Op.Variable), default=0)
    return Builder.at(ctx, body[start])


def build_at_returns(ctx):
    """Return a Builder before each return of the entry function."""
    blocks = ctx.function(ctx.entry_points()[0].args[1]).blocks
    return [Builder.at(ctx, block.terminator) for block in blocks if block.terminator.opcode == Op.Return]


def change_type(ctx, type_id, operands):
    """Give a type other operands. If the module has that type already, the two become one, as SPIR-V demands."""
    declaration = ctx.definition(type_id)
    alike = (each for each in ctx.module.declarations if (each.opcode, each.args) == (declaration.opcode, operands))
    twin = next((each for each in alike if each is not declaration), None)
    if not twin:
        ctx.update(declaration, declaration.opcode, *operands)
        return
    wrappers = [each for each in ctx.users(type_id) if each.opcode == Op.TypeSampledImage]
    for wrapper in wrappers:
        change_type(ctx, wrapper.id, [twin.id])
    ctx.replace_uses(type_id, twin.id)
    ctx.kill(declaration)
