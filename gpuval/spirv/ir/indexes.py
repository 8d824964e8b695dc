"""The look-up tables of a module: definitions, uses, places, names, decorations, features and built-ins."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

from gpuval.spirv.analysis.base import Analysis
from gpuval.spirv.enums import Capability, Decoration, Op
from gpuval.spirv.ir.grammar import IMPLIED_CAPABILITIES
from gpuval.spirv.ir.module import Block, Function, Instruction

if TYPE_CHECKING:
    from gpuval.spirv.edit.context import Context

NAME_OPS = frozenset({Op.Name, Op.MemberName})
DECORATE_OPS = frozenset({Op.Decorate, Op.DecorateId, Op.DecorateString})
MEMBER_DECORATE_OPS = frozenset({Op.MemberDecorate, Op.MemberDecorateString, Op.MemberDecorateIdEXT})
GROUP_OPS = frozenset({Op.GroupDecorate, Op.GroupMemberDecorate})
ANNOTATION_OPS = DECORATE_OPS | MEMBER_DECORATE_OPS | GROUP_OPS

Target = tuple[int, int | None]  # an id, and a member of it or None


class Definitions(Analysis):
    """An index from each id to the instruction that defines it."""

    def __init__(self, ctx: Context) -> None:
        self.by_id = {inst.id: inst for inst in ctx.module.instructions() if inst.id}

    def added(self, inst: Instruction) -> None:
        if inst.id:
            self.by_id[inst.id] = inst

    def removed(self, inst: Instruction) -> None:
        self.by_id.pop(inst.id, None)


class Uses(Analysis):
    """An index from each id to the instructions that use it, as operand or type. The inner dicts are ordered sets."""

    def __init__(self, ctx: Context) -> None:
        self.by_id: defaultdict[int, dict[Instruction, None]] = defaultdict(dict)
        for inst in ctx.module.instructions():
            self.added(inst)

    def added(self, inst: Instruction) -> None:
        if inst.type:
            self.by_id[inst.type][inst] = None
        for position in inst.id_positions:
            self.by_id[inst.args[position]][inst] = None

    def removed(self, inst: Instruction) -> None:
        for used in (inst.type, *inst.operand_ids()):
            self.by_id[used].pop(inst, None)

    def state(self) -> object:
        return {used: users for used, users in self.by_id.items() if users}


class Places(Analysis):
    """An index from each instruction to its function and block. The Context enters what it inserts."""

    def __init__(self, ctx: Context) -> None:
        self.of: dict[Instruction, tuple[Function, Block | None]] = {}
        for function in ctx.module.functions:
            self.of.update(dict.fromkeys(function.head + function.tail, (function, None)))
            for block in function.blocks:
                self.of.update(dict.fromkeys([block.label, *block.body], (function, block)))


class Functions(Analysis):
    """An index of a module's functions by id."""

    def __init__(self, ctx: Context) -> None:
        self.by_id = {function.id: function for function in ctx.module.functions}

    def spoiled_by(self, inst: Instruction) -> bool:
        return inst.opcode == Op.Function


class Names(Analysis):
    """An index of the debug names that OpName and OpMemberName give to ids and struct members."""

    def __init__(self, ctx: Context) -> None:
        self.by_target: dict[Target, Instruction] = {
            (inst.args[0], inst.args[1] if inst.opcode == Op.MemberName else None): inst
            for inst in ctx.module.names
            if inst.opcode in NAME_OPS
        }

    def spoiled_by(self, inst: Instruction) -> bool:
        return inst.opcode in NAME_OPS

    def get(self, id: int, member: int | None = None) -> str:
        inst = self.by_target.get((id, member))
        return inst.string(1 if member is None else 2) if inst else ""


def targets(inst: Instruction) -> list[Target]:
    """What an annotation decorates."""
    if inst.opcode in DECORATE_OPS:
        return [(inst.args[0], None)]
    if inst.opcode in MEMBER_DECORATE_OPS:
        return [(inst.args[0], inst.args[1])]
    if inst.opcode == Op.GroupDecorate:
        return [(id, None) for id in inst.args[1:]]
    if inst.opcode == Op.GroupMemberDecorate:
        return list(zip(inst.args[1::2], inst.args[2::2], strict=True))
    return []


class Decorations(Analysis):
    """An index of the decorations on each id and struct member."""

    def __init__(self, ctx: Context) -> None:
        self.by_id: dict[int, dict[int | None, dict[Instruction, None]]] = {}
        for inst in ctx.module.annotations:
            self.added(inst)

    def added(self, inst: Instruction) -> None:
        if inst.opcode in ANNOTATION_OPS:
            for id, member in targets(inst):
                self.by_id.setdefault(id, {}).setdefault(member, {})[inst] = None

    def removed(self, inst: Instruction) -> None:
        for id, member in set(targets(inst)):
            members = self.by_id.setdefault(id, {})  # one that is out of its section was never entered
            members.setdefault(member, {}).pop(inst, None)
            if not members[member]:
                del members[member]
            if not members:
                del self.by_id[id]

    def __contains__(self, id: int) -> bool:
        """Whether the id, or a member of it, is decorated."""
        return id in self.by_id

    def of(self, id: int, member: int | None = None) -> Iterator[tuple[Instruction, int]]:
        """Each decorating instruction, with the index in its `args` of the kind. Groups are resolved."""
        for inst in self.by_id.get(id, {}).get(member, ()):
            if inst.opcode in GROUP_OPS:
                shared = self.by_id.get(inst.args[0], {}).get(None, ())
                yield from ((each, 1) for each in shared if each.opcode in DECORATE_OPS)
            else:
                yield inst, 1 if member is None else 2


class Features(Analysis):
    """A module's capabilities with all that they imply, its extensions, and its imported instruction sets by id."""

    def __init__(self, ctx: Context) -> None:
        module = ctx.module
        self.extensions = {inst.string(0) for inst in module.extensions if inst.opcode == Op.Extension}
        self.imports = {inst.id: inst.string(0) for inst in module.imports if inst.opcode == Op.ExtInstImport}
        self.capabilities: set[int] = set()
        pending = [inst.args[0] for inst in module.capabilities if inst.opcode == Op.Capability]
        while pending:
            if (capability := pending.pop()) not in self.capabilities:
                self.capabilities.add(capability)
                implied = IMPLIED_CAPABILITIES.get(capability, ())
                pending += [getattr(Capability, name) for name in implied if hasattr(Capability, name)]

    def spoiled_by(self, inst: Instruction) -> bool:
        return inst.opcode in (Op.Capability, Op.Extension, Op.ExtInstImport)


class Builtins(Analysis):
    """An index from each built-in to the variables and constants that are decorated with it."""

    built_on = (Decorations,)

    def __init__(self, ctx: Context) -> None:
        self.ids: dict[int, list[int]] = {}
        for id in sorted(ctx.decorations.by_id):
            if (builtin := ctx.decoration(id, Decoration.BuiltIn)) and ctx.definition(id).type:
                self.ids.setdefault(builtin[0], []).append(id)

    def spoiled_by(self, inst: Instruction) -> bool:
        return inst.opcode in ANNOTATION_OPS
