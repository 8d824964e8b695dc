"""What must go, or be mended, when an instruction is killed."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from gpuval.spirv.enums import DebugOp, Op
from gpuval.spirv.ir.debug import DEBUG_SETS, is_debug
from gpuval.spirv.ir.indexes import ANNOTATION_OPS, GROUP_OPS, NAME_OPS, targets
from gpuval.spirv.ir.module import Function, Instruction

if TYPE_CHECKING:
    from gpuval.spirv.edit.context import Context

_ABOUT_AN_ID = NAME_OPS | ANNOTATION_OPS | {Op.TypeForwardPointer, Op.ExecutionMode, Op.ExecutionModeId, Op.Source}

# Where in `args` a debug record may say DebugInfoNone in place of what was optimised away.
_OPTIONAL_OPERAND = {DebugOp.DebugGlobalVariable: 9, DebugOp.DebugFunction: 11}


def doomed_with(ctx: Context, instructions: Iterable[Instruction]) -> dict[Instruction, None]:
    """These and all that cannot outlive them. Those that can, by forgetting an operand, are mended here."""
    doomed: dict[Instruction, None] = {}
    survivors: dict[Instruction, None] = {}
    pending = list(instructions)
    while pending:
        if (inst := pending.pop()) in doomed:
            continue
        doomed[inst] = None
        pending += _contents(ctx, inst)
        for user in ctx.users(inst.id) if inst.id else ():
            if _can_forget(ctx, user, inst.id):
                survivors[user] = None
            elif user.opcode in _ABOUT_AN_ID or user.opcode == Op.EntryPoint or is_debug(ctx, user):
                pending.append(user)
    gone = {inst.id for inst in doomed}
    for user in survivors:
        if user not in doomed and not _forget(ctx, user, gone):
            doomed[user] = None
    return doomed


def _contents(ctx: Context, inst: Instruction) -> list[Instruction]:
    if inst.opcode == Op.Function:
        return list(ctx.function(inst.id).instructions())
    block = ctx.block_of(inst) if inst.opcode == Op.Label else None
    return block.body if block else []


def _can_forget(ctx: Context, user: Instruction, id: int) -> bool:
    if user.opcode in GROUP_OPS or user.opcode == Op.EntryPoint:
        return user.args[user.id_positions[0]] != id
    extended = ctx.extended(user)
    at = _OPTIONAL_OPERAND.get(extended[1], 0) if extended and extended[0] in DEBUG_SETS else 0
    return user.type != id and [position for position in user.id_positions if user.args[position] == id] == [at or -1]


def _forget(ctx: Context, user: Instruction, gone: Collection[int]) -> bool:
    """Whether anything is left of it."""
    args = user.args
    if user.opcode in GROUP_OPS:
        kept = [word for target in targets(user) if target[0] not in gone for word in target if word is not None]
        ctx.update(user, user.opcode, args[0], *kept)
        return bool(kept)
    if user.opcode == Op.EntryPoint:
        dropped = {at for at in user.id_positions if args[at] in gone}
        ctx.update(user, user.opcode, *(word for at, word in enumerate(args) if at not in dropped))
    else:
        at = _OPTIONAL_OPERAND[args[1]]
        ctx.update(user, user.opcode, *args[:at], _debug_info_none(ctx, user, gone), *args[at + 1 :])
    return True


def _debug_info_none(ctx: Context, like: Instruction, gone: Collection[int]) -> int:
    args = [like.args[0], DebugOp.DebugInfoNone]
    known = (i.id for i in ctx.module.declarations if i.opcode == Op.ExtInst and i.args == args and i.id not in gone)
    return next(known, 0) or ctx.declare(Op.ExtInst, like.type, *args)


def remove_from_module(ctx: Context, doomed: Collection[Instruction]) -> None:
    """Each list that holds some of them is filtered once."""
    lists: dict[int, list[Instruction]] = {}
    functions: dict[Function, None] = {}
    for inst in doomed:
        function, block = ctx.function_of(inst), ctx.block_of(inst)
        outside = [*ctx.module.sections(), ctx.module.graphs] if not function else [function.head, function.tail]
        holders = [block.body] if block else outside
        lists.update((id(holder), holder) for holder in holders)
        if function and inst.opcode in (Op.Label, Op.Function):
            functions[function] = None
    for function in functions:
        function.blocks[:] = [block for block in function.blocks if block.label not in doomed]
    if functions:
        ctx.module.functions[:] = [function for function in ctx.module.functions if function.head[0] not in doomed]
    for holder in lists.values():
        holder[:] = [inst for inst in holder if inst not in doomed]
