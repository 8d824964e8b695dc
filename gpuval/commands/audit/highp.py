"""Finds what a shader's source declares as mediump, and which values become highp when a declaration does."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.edit.context import Context
from gpuval.spirv.effects import CHAIN_OPS
from gpuval.spirv.enums import Decoration, Op
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.ir.module import Instruction


class Declaration(NamedTuple):
    """Something that a source declares with a precision."""

    name: str
    ids: frozenset[int]  # its own, and those of the values read from it


def is_relaxed(ctx: Context, id: int, member: int | None = None) -> bool:
    return ctx.decoration(id, Decoration.RelaxedPrecision, member) is not None


def list_declarations(flow: Flow) -> list[Declaration]:
    """Return the variables, members, parameters and function results that are mediump."""
    ctx = flow.ctx
    found = defaultdict[tuple[str, int], set[int]](set)  # by name, and by the id of what has that name
    for instruction in flow.code:
        if instruction.opcode == Op.FunctionCall:
            callee = instruction.operand_ids()[0]
            if is_relaxed(ctx, instruction.id) or is_relaxed(ctx, callee):
                found[f"the result of {ctx.function_name(callee)}", callee].add(instruction.id)
        elif instruction.opcode in (Op.Load, Op.Store):
            variable, indices = flow.origin(instruction.operand_ids()[0])
            if is_relaxed(ctx, variable.id):
                owner = _find_owner(ctx, variable)
                found[ctx.name(owner) or f"%{owner}", owner] |= {variable.id, instruction.id}
            for struct, member in _list_members_along(flow, variable, indices):
                if is_relaxed(ctx, struct, member):
                    name = ctx.member_name(struct, member) or f"member {member} of %{struct}"
                    found[name, struct] |= {struct, instruction.id}
    for function in flow.functions:
        for parameter in function.parameters:
            if is_relaxed(ctx, parameter.id):
                found[ctx.name(parameter.id) or f"%{parameter.id}", parameter.id].add(parameter.id)
    return [Declaration(name, frozenset(ids - {0})) for (name, _), ids in found.items()]  # a store's id is 0


def _list_members_along(flow: Flow, variable: Instruction, indices: Iterable[int]) -> list[tuple[int, int]]:
    """Return the id of each struct type that an access chain passes through, with the member that it picks."""
    types, members = flow.ctx.types, []
    indexed = types[types[variable.type].element]
    for index in indices:
        if indexed.members:
            member = flow.layout.integer(index)
            members.append((indexed.id, member))
            indexed = types[indexed.members[member]]
        else:
            indexed = types[indexed.element]
    return members


def _find_owner(ctx: Context, variable: Instruction) -> int:
    """Return the id of a variable, or of the parameter whose precision it has if a compiler made it for an argument."""
    call = next((each for each in ctx.users(variable.id) if each.opcode == Op.FunctionCall), None)
    if not call or ctx.name(variable.id) != "param":
        return variable.id
    callee, *arguments = call.args
    return ctx.function(callee).parameters[arguments.index(variable.id)].id


def list_lines(flow: Flow) -> list[Declaration]:
    """Return each line's mediump values as one declaration. An optimised module has few variables left to name."""
    lines = defaultdict[str, set[int]](set)
    for instruction in flow.code:
        if instruction.id and is_relaxed(flow.ctx, instruction.id):
            lines[flow.where(instruction)].add(instruction.id)
    return [Declaration(f"the values at {where}", frozenset(ids)) for where, ids in lines.items()]


def raise_to_highp(flow: Flow, declarations: Iterable[Declaration]) -> frozenset[int]:
    """Return the ids that are highp once these declarations are.

    As in GLSL, an operation takes the highest precision among its operands, and a texture look-up takes its sampler's.
    """
    highp = {id for declaration in declarations for id in declaration.ids}
    for instruction in flow.code:
        if not instruction.id or instruction.opcode in (Op.Load, Op.FunctionCall, Op.Variable, *CHAIN_OPS):
            continue
        operands = instruction.operand_ids()
        if OP_CLASSES[instruction.opcode] == "Image":
            operands = operands[:1]
        if not highp.isdisjoint(operands):
            highp.add(instruction.id)
    return frozenset(highp)
