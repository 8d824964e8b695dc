"""Turns an input or output into a private variable, which new code then fills or empties."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from gpuval.base.errors import UnsupportedError
from gpuval.spirv.edit.context import Context
from gpuval.spirv.edit.emitter import Emitter
from gpuval.spirv.edit.loose_uniforms import uses_in_code
from gpuval.spirv.effects import CHAIN_OPS
from gpuval.spirv.enums import Decoration, Op, StorageClass
from gpuval.spirv.ir.debug import is_debug
from gpuval.spirv.ir.module import Instruction

PLACING_AND_INTERPOLATION = (
    *(Decoration.Location, Decoration.Component, Decoration.Block, Decoration.Index),
    *(Decoration.Flat, Decoration.NoPerspective, Decoration.Centroid, Decoration.Sample),
)


def make_private(ctx: Context, variable: int) -> None:
    """Make a stage variable private. Raise an UnsupportedError if some use needs it to stay what it is."""
    declaration, pointee = ctx.definition(variable), ctx.types[ctx.type_of(variable).element]
    if not is_in_one_entry_point(ctx, variable):
        raise UnsupportedError(f"gpuval cannot convert {ctx.name(variable)}, which several entry points share")
    for pointer in list(_list_pointers(ctx, declaration)):
        retype(ctx, pointer, ctx.types.get(Op.TypePointer, StorageClass.Private, ctx.types[pointer.type].element))
    ctx.update(declaration, Op.Variable, StorageClass.Private, *declaration.args[1:])
    stripped = (*PLACING_AND_INTERPOLATION, Decoration.Invariant)
    undecorate(ctx, variable, stripped)
    for member in (None, *range(len(pointee.members))) if pointee.members else ():
        undecorate(ctx, pointee.id, stripped, member)
    for entry in ctx.entry_points() if ctx.module.version < (1, 4) else ():  # which list no private variables
        listed = {at for at in entry.id_positions if entry.args[at] == variable}
        ctx.update(entry, entry.opcode, *(word for at, word in enumerate(entry.args) if at not in listed))


def _list_pointers(ctx: Context, pointer: Instruction) -> Iterator[Instruction]:
    """Yield a variable and all the pointers into it."""
    yield pointer
    for user in uses_in_code(ctx, pointer.id):
        if user.opcode in (*CHAIN_OPS, Op.CopyObject):
            yield from _list_pointers(ctx, user)
        elif user.opcode not in (Op.Load, Op.Store, Op.CopyMemory):
            raise UnsupportedError(f"gpuval cannot convert an input or output that {ctx.mnemonic(user)} uses")


def is_in_one_entry_point(ctx: Context, variable: int) -> bool:
    return sum(variable in entry.operand_ids() for entry in ctx.entry_points()) == 1


def list_beside(ctx: Context, variable: int, beside: int) -> None:
    """List a variable in the entry points that list another. Before SPIR-V 1.4 they list only stage variables."""
    if ctx.module.version >= (1, 4) or ctx.type_of(variable).storage in (StorageClass.Input, StorageClass.Output):
        for entry in ctx.entry_points():
            if beside in entry.operand_ids() and variable not in entry.operand_ids():
                ctx.update(entry, entry.opcode, *entry.args, variable)


def retype(ctx: Context, instruction: Instruction, type_id: int) -> None:
    """Give an instruction another result type."""
    ctx.replace_uses(instruction.type, type_id, where=lambda user: user is instruction)


def undecorate(ctx: Context, id: int, kinds: Iterable[int], member: int | None = None) -> None:
    """Remove these kinds of decoration from an id, or from one member of a struct."""
    kinds = set(kinds)
    found = [each for each, at in ctx.decorations.of(id, member) if each.args[at] in kinds]
    if any(each.args[0] != id for each in found):
        raise UnsupportedError(f"gpuval cannot convert {ctx.name(id) or 'a variable'}, which a group decorates")
    ctx.kill(*found)


def find_first_statement(ctx: Context, function: int) -> Instruction:
    """Return the first instruction of a function after its variables."""
    body = ctx.function(function).blocks[0].body
    start = max((at + 1 for at, each in enumerate(body) if each.opcode == Op.Variable), default=0)
    return next(each for each in body[start:] if not is_debug(ctx, each))


@contextmanager
def emitting_before(ctx: Context, anchor: Instruction) -> Iterator[Emitter]:
    """Give an Emitter whose straight-line code goes just before an instruction."""
    emit = Emitter(ctx)
    yield emit
    block, function = ctx.block_of(anchor), ctx.function_of(anchor)
    assert block
    assert function
    for variable in emit.locals:
        ctx.insert(variable, function.blocks[0], function.blocks[0].body[0])
    for instruction in emit.builder.code:
        ctx.insert(instruction, block, anchor)
