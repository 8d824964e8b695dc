"""The full-precision pass.

With `names`, it covers a function's whole code, and what is loaded from a variable or computed to be stored in it. The
module then needs its debug names.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from gpuval.passes.base import PassError
from gpuval.passes.contract import ROUNDING
from gpuval.passes.selective import SelectivePass
from gpuval.spirv.analysis.base import Analysis
from gpuval.spirv.edit.context import Context
from gpuval.spirv.effects import CHAIN_OPS
from gpuval.spirv.enums import Decoration, Op
from gpuval.spirv.ir.indexes import Target, targets
from gpuval.spirv.ir.module import Instruction


@dataclass(frozen=True)
class FullPrecision(SelectivePass):
    """Drop RelaxedPrecision everywhere, or from the variables, members and functions in names=a+b."""

    name = "full-precision"
    preserves = (Analysis,)
    contract = ROUNDING

    names: str = ""

    def apply(self, ctx: Context) -> None:
        ctx.kill(*self.chosen(self.candidates(ctx)))

    def candidates(self, ctx: Context) -> list[Instruction]:
        """Return the annotations to remove. One that a group applies goes from all of the group or from none."""
        relaxed = {
            annotation: (id, member)
            for id, members in ctx.decorations.by_id.items()
            for member in members
            for annotation, kind_position in ctx.decorations.of(id, member)
            if annotation.args[kind_position] == Decoration.RelaxedPrecision
        }
        if self.names and relaxed:
            named = (target for name in self.names.split("+") for target in _find_named(ctx, name))
            relaxed = {each: target for target in named for each, _ in ctx.decorations.of(*target) if each in relaxed}
        return [each for each in ctx.module.annotations if each in relaxed]

    def subject(self, ctx: Context, candidate: Instruction) -> tuple[str, str]:
        ((id, member),) = targets(candidate)
        name = ctx.name(id) if member is None else ctx.member_name(id, member) or f"member {member} of %{id}"
        return name or ctx.describe(ctx.definition(id)), ctx.location(ctx.definition(id))


def _find_named(ctx: Context, name: str) -> Iterator[Target]:
    """Yield what has the name, with all of a function's code, and what is loaded from a variable or stored to it."""
    found: list[Target] = []
    target: Target
    member: int | None
    for declaration in ctx.module.names:
        if declaration.opcode == Op.MemberName:
            struct, member, *_ = declaration.args
            target, text = (struct, member), declaration.string(2)
        else:
            target, text = (declaration.operand_ids()[0], None), declaration.string(1)
        if text.partition("(")[0] == name:  # glslang appends a function's parameter types
            found.append(target)
    if not found:
        raise PassError(f"nothing in the module is named {name!r}")
    for id, member in found:
        yield id, member
        if ctx.definition(id).opcode == Op.Function:
            yield from ((inst.id, None) for inst in ctx.function(id).instructions())
        else:
            pointers = [id] if member is None else _find_chains_through(ctx, id, member)
            yield from ((each, None) for each in _find_values_around(ctx, pointers))


def _find_chains_through(ctx: Context, struct: int, member: int) -> list[int]:
    """Return the ids of the access chains that pick this member of this struct type."""
    found = []
    for chain in (inst for inst in ctx.module.instructions() if inst.opcode in CHAIN_OPS):
        base, *indices = chain.args
        indexed = ctx.types[ctx.type_of(base).element]
        for index in map(ctx.constants.get, indices):
            if indexed.id == struct and index and index.bits == member:
                found.append(chain.id)
            indexed = ctx.types[indexed.members[index.bits] if indexed.members and index else indexed.element]
    return found


def _find_values_around(ctx: Context, pointers: list[int]) -> set[int]:
    """Return these pointers, the chains from them, the loads through them, and the expressions stored through them."""
    found, stored = set[int](), list[int]()
    pending = list(pointers)
    while pending:
        pointer = pending.pop()
        found.add(pointer)
        for user in ctx.users(pointer):
            if user.args[:1] != [pointer]:  # it is no base and no target there
                continue
            if user.opcode in CHAIN_OPS:
                pending.append(user.id)
            elif user.opcode == Op.Load:
                found.add(user.id)
            elif user.opcode == Op.Store:
                _pointer, value, *_ = user.args
                stored.append(value)
    while stored:
        inst = ctx.definition(stored.pop())
        if inst.id not in found and ctx.block_of(inst):
            found.add(inst.id)
            if inst.opcode not in (Op.Load, Op.FunctionCall):
                stored += inst.operand_ids()
    return found
