"""The full-precision pass."""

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
        """The annotations. One that a group applies goes from all of the group or from none."""
        relaxed = {
            annotation: (id, member)
            for id, members in ctx.decorations.by_id.items()
            for member in members
            for annotation, at in ctx.decorations.of(id, member)
            if annotation.args[at] == Decoration.RelaxedPrecision
        }
        if self.names and relaxed:
            named = (target for name in self.names.split("+") for target in _named(ctx, name))
            relaxed = {each: target for target in named for each, _ in ctx.decorations.of(*target) if each in relaxed}
        return [each for each in ctx.module.annotations if each in relaxed]

    def subject(self, ctx: Context, candidate: Instruction) -> tuple[str, str]:
        ((id, member),) = targets(candidate)
        name = ctx.name(id) if member is None else ctx.member_name(id, member) or f"member {member} of %{id}"
        return name or ctx.describe(ctx.definition(id)), ctx.location(ctx.definition(id))


def _named(ctx: Context, name: str) -> Iterator[Target]:
    """What has the name, with all of a function's code, and with what is loaded from a variable or stored to it."""
    found = [
        (each.args[0], each.args[1] if each.opcode == Op.MemberName else None)
        for each in ctx.module.names
        if each.string(1 + (each.opcode == Op.MemberName)).partition("(")[0] == name
    ]
    if not found:
        raise PassError(f"nothing in the module is named {name!r}")
    for id, member in found:
        yield id, member
        if ctx.definition(id).opcode == Op.Function:
            yield from ((inst.id, None) for inst in ctx.function(id).instructions())
        else:
            yield from ((each, None) for each in _around(ctx, [id] if member is None else _chains_to(ctx, id, member)))


def _chains_to(ctx: Context, struct: int, member: int) -> list[int]:
    found = []
    for chain in (inst for inst in ctx.module.instructions() if inst.opcode in CHAIN_OPS):
        outer = ctx.type_of(chain.args[0]).element
        for index in map(ctx.constants.get, chain.args[1:]):
            found += [chain.id] * (outer == struct and index is not None and index.bits == member)
            members = ctx.types[outer].members
            outer = members[index.bits] if members and index else ctx.types[outer].element
    return found


def _around(ctx: Context, pointers: list[int]) -> set[int]:
    """The pointers, the loads through them, and the expressions that are stored through them."""
    found, stored = set[int](), list[int]()
    for pointer in pointers:
        users = [user for user in ctx.users(pointer) if user.args[:1] == [pointer]]
        pointers += [user.id for user in users if user.opcode in CHAIN_OPS]
        found.update([pointer], (user.id for user in users if user.opcode == Op.Load))
        stored += [user.args[1] for user in users if user.opcode == Op.Store]
    for inst in map(ctx.definition, stored):
        if inst.id not in found and ctx.block_of(inst):
            found.add(inst.id)
            stored += inst.operand_ids() if inst.opcode not in (Op.Load, Op.FunctionCall) else ()
    return found
