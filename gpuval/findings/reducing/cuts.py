"""Lists the cuts that can be made in a module, and makes them. A cut takes out one instruction.

To *freeze* a result is to use a constant in its place, to *bypass* it is to use one of its operands, and to *drop* an
instruction is to do without its side effect. A *sink* is a store that the host can see. Instructions go by origin, so
that a cut can be made in any fresh copy of the module.
"""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

from gpuval.compare.arrays import Array
from gpuval.findings.reducing.draft import open_module
from gpuval.findings.reducing.looping import find_loops_around, find_what_ends_loops, list_users_after_loop, run_once
from gpuval.findings.reducing.values import LoggedValues, declare_constant
from gpuval.spirv.analysis.dependence import DependenceGraph, graph_of
from gpuval.spirv.edit.context import Context
from gpuval.spirv.effects import is_removable
from gpuval.spirv.enums import BuiltIn, Decoration, ExecutionMode, Op, StorageClass
from gpuval.spirv.ir.binary import write_module
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.ir.types import PLAIN_TYPES
from gpuval.spirv.memory import MemoryEffect, effect_of, operand_position, write_by

_UNSEEN_STORAGE = (StorageClass.Function, StorageClass.Private, StorageClass.Workgroup)


class Cut(NamedTuple):
    """One instruction to take out, with what stands for its result."""

    origin: int
    value: Array | None = None  # the constant; None gives zeros
    operand: int | None = None  # for a bypass: the place in `args` of what stands for the result
    after_loop: bool = False  # the instruction stays, and only the uses after its loop get the constant
    stores_zeros: bool = False  # a store stays, and gets zeros to store


class CutFinder:
    """One module, with what decides the cuts that can be made in it."""

    def __init__(self, binary: bytes) -> None:
        self.binary, self.ctx = binary, open_module(binary)
        self.code = [each for function in self.ctx.call_tree() for block in function.blocks for each in block.body]

    @cached_property
    def graphs(self) -> list[DependenceGraph]:
        return [graph_of(self.ctx, entry.args[1], {}) for entry in self.ctx.entry_points()]

    @cached_property
    def values(self) -> list[Instruction]:
        """The instructions whose result a constant can stand for."""
        return [each for each in self.code if each.type and self.ctx.types[each.type].opcode in PLAIN_TYPES]

    @cached_property
    def sinks(self) -> list[Instruction]:
        return [each for each in self.code if is_sink(self.ctx, each)]

    @cached_property
    def _ends_loops(self) -> set[Instruction]:
        """The instructions that decide when a loop ends. To change their results could hang the device."""
        return find_what_ends_loops(self.ctx, self.graphs)

    def find_downstream(self, instructions: Iterable[Instruction]) -> list[Instruction]:
        """Return these instructions and all that may depend on them, in the order of the code."""
        start = list(instructions)
        reached = set(start).union(*(graph.forward_slice(start) for graph in self.graphs))
        return [each for each in self.code if each in reached]

    def list_sink_cuts(self) -> list[Cut]:
        """List a cut for each sink. A stage's output gets zeros, since one that is never written is undefined."""

        def is_output(sink: Instruction) -> bool:
            return sink.opcode == Op.Store and self.ctx.type_of(sink.args[0]).storage == StorageClass.Output

        return [Cut(each.origin or 0, stores_zeros=is_output(each)) for each in self.sinks]

    def list_true_freezes(self, logged: LoggedValues) -> list[Cut]:
        """List the freezes that change nothing for the logged invocation, in the order in which it ran them."""
        cuts = []
        for id, visits in logged.visits.items():
            instruction = self.ctx.definition(id)
            # Other invocations, and the rewrite, may go round a loop that the logged one left at once.
            keeps_loop_going = instruction in self._ends_loops and (
                not logged.is_whole or find_loops_around(self.ctx, instruction)
            )
            if logged.is_steady(id) and not keeps_loop_going:
                cuts.append(Cut(instruction.origin or 0, visits[0]))
            elif logged.is_whole and list_users_after_loop(self.ctx, instruction):
                cuts.append(Cut(instruction.origin or 0, visits[-1], after_loop=True))
        return cuts

    def list_other_freezes(self, logged: LoggedValues) -> list[Cut]:
        """List a freeze for each result that varies, never ran or cannot be logged."""
        free = (each for each in self.values if not (logged.is_steady(each.id) or each in self._ends_loops))
        return [Cut(each.origin or 0, logged.visits.get(each.id, [None])[-1]) for each in free]

    def make_safe_freeze(self, instruction: Instruction, value: Array | None) -> Cut | None:
        """Return the cut that gives an instruction any last result, or None if that could keep a loop from ending."""
        if find_loops_around(self.ctx, instruction):
            users = list_users_after_loop(self.ctx, instruction)
            is_safe = users and self._ends_loops.isdisjoint(users)
            return Cut(instruction.origin or 0, value, after_loop=True) if is_safe else None
        return None if instruction in self._ends_loops else Cut(instruction.origin or 0, value)

    def list_loop_cuts(self) -> list[Cut]:
        """List a cut for each loop, which makes it run once."""
        return [Cut(each.origin or 0) for each in self.code if each.opcode == Op.LoopMerge]

    def list_bypasses(self, nth: int) -> list[Cut]:
        """List a bypass for each result, to the `nth` of its operands that have its type and are no constants."""
        cuts = []
        for each in self.values:
            places = [at for at in each.id_positions if self._can_stand_for(each.args[at], each)]
            if places[nth:] and each not in self._ends_loops:
                cuts.append(Cut(each.origin or 0, operand=places[nth]))
        return cuts

    def _can_stand_for(self, operand: int, user: Instruction) -> bool:
        ctx = self.ctx
        made = ctx.definition(operand)
        source, target, function = ctx.block_of(made), ctx.block_of(user), ctx.function_of(user)
        if made.type != user.type or not (function and target and ctx.function_of(made) is function):
            return False
        if made.opcode == Op.Function or user.opcode != Op.Phi or not source:
            return made.opcode != Op.Function
        return source is not target and ctx.dominators(function).dominates(source.id, target.id)

    def list_drops(self) -> list[Cut]:
        """List a cut for each store, call, atomic and barrier."""
        ctx = self.ctx

        def has_effect(each: Instruction) -> bool:
            return effect_of(ctx, each) is not MemoryEffect.NONE and not is_removable(ctx, each)

        acting = (each for each in self.code if has_effect(each) or each.opcode == Op.DemoteToHelperInvocation)
        return [Cut(each.origin or 0) for each in acting if each not in self._ends_loops]

    def list_cuts_for_one_invocation(self, logged: LoggedValues) -> list[Cut]:
        """List the freezes of all that tells invocations apart, or that one of them takes from the others."""
        ctx = self.ctx

        def involves_others(each: Instruction) -> bool:
            if each.opcode == Op.Load:
                return ctx.type_of(each.args[0]).storage in (StorageClass.Input, StorageClass.Workgroup)
            return each.name.startswith(("OpGroup", "OpAtomic"))

        return [
            Cut(each.origin or 0, logged.visits[each.id][-1])
            for each in self.values
            if each.id in logged.visits and involves_others(each)
        ]


def is_sink(ctx: Context, instruction: Instruction) -> bool:
    write = write_by(ctx, instruction)
    return bool(write) and ctx.type_of(write.target if write else 0).storage not in _UNSEEN_STORAGE


def count_sinks(ctx: Context) -> int:
    return sum(is_sink(ctx, each) for function in ctx.module.functions for each in function.instructions())


def index_by_origin(ctx: Context) -> dict[int, Instruction]:
    return {each.origin or 0: each for function in ctx.module.functions for each in function.instructions()}


def make_cuts(binary: bytes, cuts: Iterable[Cut], twins: Mapping[int, int] | None = None, alone: bool = False) -> bytes:
    """Return a module with these cuts made. `twins` translates their origins, if they were found in another module.

    With `alone`, its workgroup gets one invocation.
    """
    ctx = open_module(binary)
    by_origin = index_by_origin(ctx)
    new_ids: dict[int, int] = {}
    edits: list[tuple[Instruction, int, int]] = []  # in one instruction, an id to replace by another
    doomed = []
    for cut in cuts:
        instruction = by_origin[twins[cut.origin] if twins else cut.origin]
        if instruction.opcode == Op.LoopMerge:
            run_once(ctx, instruction)
        elif cut.stores_zeros:
            stored = instruction.args[operand_position(instruction, "value") or 0]
            edits.append((instruction, stored, ctx.constants.null(ctx.type_of(stored).id)))
        elif cut.after_loop:
            constant = declare_constant(ctx, instruction.type, cut.value)
            edits += [(user, instruction.id, constant) for user in list_users_after_loop(ctx, instruction)]
        elif cut.operand is not None:
            new_ids[instruction.id] = instruction.args[cut.operand]
            doomed.append(instruction)
        else:
            if instruction.type and ctx.types[instruction.type].opcode in PLAIN_TYPES:
                new_ids[instruction.id] = declare_constant(ctx, instruction.type, cut.value)
            # A call whose result is frozen may have side effects too, which only a drop takes away.
            if cut.value is None or instruction.opcode != Op.FunctionCall:
                doomed.append(instruction)
    for user, old, new in edits:
        args = [new if at in user.id_positions and word == old else word for at, word in enumerate(user.args)]
        ctx.update(user, user.opcode, *args)
    ctx.replace_all({old: _follow(new_ids, old) for old in new_ids})
    ctx.kill(*doomed)
    if alone:
        _make_workgroup_of_one(ctx)
    return write_module(ctx.module)


def _follow(new_ids: dict[int, int], id: int) -> int:
    """Return what stands for an id in the end, where one bypass leads to another."""
    path = []
    while id in new_ids:
        path.append(id)
        id = new_ids[id]
    new_ids.update(dict.fromkeys(path, id))  # so that a long chain is walked once
    return id


def _make_workgroup_of_one(ctx: Context) -> None:
    sizes = [each for each in ctx.module.annotations if each.args[1:] == [Decoration.BuiltIn, BuiltIn.WorkgroupSize]]
    ctx.kill(*sizes)
    for mode in ctx.module.modes:
        function, kind, *_ = mode.args
        if kind in (ExecutionMode.LocalSize, ExecutionMode.LocalSizeId):
            ctx.update(mode, Op.ExecutionMode, function, ExecutionMode.LocalSize, 1, 1, 1)
