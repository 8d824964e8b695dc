"""What the order of stores and loads says about variables that only one invocation can see."""

from typing import NamedTuple

from gpuval.spirv.analysis.base import Analysis
from gpuval.spirv.analysis.pointers import storage_of
from gpuval.spirv.analysis.variable_parts import Parts, VariableParts
from gpuval.spirv.edit.context import Context
from gpuval.spirv.effects import CHAIN_OPS
from gpuval.spirv.enums import Op, StorageClass
from gpuval.spirv.ir.debug import is_debug
from gpuval.spirv.ir.module import Block, Function, Instruction
from gpuval.spirv.memory import read_by, write_by


class _UnsetPointers(NamedTuple):
    """The variables and parameters that some path through one function leaves without a value, wholly or in part."""

    numbering: VariableParts
    used_too_soon: set[int]  # the ids of those of which a part may be used before it is set
    set_on_return: int  # the bits of parts; the others may be unset there


class LocalVariables(Analysis):
    """An analysis of which value a load is sure to get, and of which variables may be used before they are set."""

    def __init__(self, ctx: Context) -> None:
        super().__init__(ctx)
        self._forwarded: dict[Function, dict[int, int]] = {}
        self._unset: dict[Function, _UnsetPointers] = {}

    def spoiled_by(self, inst: Instruction) -> bool:
        return True

    def _uses(self, pointer: int) -> list[Instruction]:
        """Return the instructions that use a pointer, without its names, decorations and debug information."""
        ctx = self._ctx
        return [use for use in ctx.users(pointer) if ctx.block_of(use) and not is_debug(ctx, use)]

    def forwarded_values(self, function: Function) -> dict[int, int]:
        """Return the value that each load gets, by the load's id, for the loads that can get only one.

        Those are loads of a local variable that is only ever loaded and stored whole: after a store in the same block,
        or after the variable's only store.
        """
        if function not in self._forwarded:
            self._forwarded[function] = self._forward(function)
        return self._forwarded[function]

    def _forward(self, function: Function) -> dict[int, int]:
        ctx = self._ctx
        stores_of: dict[int, list[Instruction]] = {}
        for variable in function.blocks[0].body:
            if variable.opcode == Op.Variable:
                stores = [use for use in self._uses(variable.id) if use.opcode != Op.Load]
                if all(_stores_whole(ctx, store, variable.id) for store in stores):
                    stores_of[variable.id] = stores
        forwarded = {}
        for block in function.blocks:
            latest: dict[int, int] = {}
            for instruction in block.body:
                if instruction.opcode == Op.Store and (write := write_by(ctx, instruction)):
                    latest[write.target] = write.value
                elif instruction.opcode == Op.Load and (read := read_by(ctx, instruction)) and read.target in stores_of:
                    value = latest.get(read.target) or self._only_value(stores_of[read.target], function, block)
                    if value:
                        forwarded[instruction.id] = value
        return forwarded

    def _only_value(self, stores: list[Instruction], function: Function, block: Block) -> int:
        """Return what is stored if there is one store, and it runs before every entry into the block. Else return 0."""
        if len(stores) != 1:
            return 0
        home, write = self._ctx.block_of(stores[0]), write_by(self._ctx, stores[0])
        assert home and write
        runs_first = home is not block and self._ctx.dominators(function).dominates(home.id, block.id)
        return write.value if runs_first else 0

    def may_be_unset(self, variable: Instruction, function: Function) -> bool:
        """Tell whether some path uses a part of the variable before that is stored, or leaves an output not all set.

        `function` is the variable's own, or for a global variable the entry point's.
        """
        has_initialiser = bool(variable.id_positions)
        if has_initialiser or not self._uses(variable.id):
            return False
        is_output = storage_of(self._ctx, variable) == StorageClass.Output
        return not self._is_set_first(variable.id, function, before_return=is_output)

    def _is_set_first(self, pointer: int, function: Function, before_return: bool) -> bool:
        if not function.blocks or any(self._ctx.function_of(use) is not function for use in self._uses(pointer)):
            return False
        if function not in self._unset:
            self._unset[function] = self._find_unset(function)
        unset = self._unset[function]
        whole = unset.numbering.find(pointer)
        if not whole or pointer in unset.used_too_soon:
            return False
        return not (before_return and unset.numbering.bits_of(whole) & ~unset.set_on_return)

    def _find_unset(self, function: Function) -> _UnsetPointers:
        """Follow all pointers at once. One pass is enough, as a path round a loop has set all that a shorter has."""
        cfg, numbering = self._ctx.cfg(function), VariableParts(self._ctx)
        used_too_soon, set_on_return = set(), -1
        set_on_exit: dict[int, int] = {}  # the parts that every path to the end of each block has set
        for label in cfg.order:
            block = cfg.blocks[label]
            is_set = 0 if block is function.blocks[0] else -1
            for predecessor in cfg.predecessors[label]:
                is_set &= set_on_exit.get(predecessor, -1)
            for instruction in block.body:
                set_before = is_set  # a call may read through one pointer what it sets through another
                for pointer, parts in self._list_pointers_used(instruction, numbering):
                    if not self._sets(instruction, pointer):
                        if numbering.bits_of(parts) & ~set_before:
                            used_too_soon.add(parts.variable)
                    elif parts.is_exact:
                        is_set |= numbering.bits_of(parts)
            set_on_exit[label] = is_set
            if block.terminator.opcode in (Op.Return, Op.ReturnValue):
                set_on_return &= is_set
        return _UnsetPointers(numbering, used_too_soon, set_on_return)

    def _list_pointers_used(self, instruction: Instruction, numbering: VariableParts) -> list[tuple[int, Parts]]:
        """Return the pointers into variables that an instruction uses. An access chain only makes another."""
        if instruction.opcode in CHAIN_OPS or is_debug(self._ctx, instruction):
            return []
        return [(operand, parts) for operand in instruction.operand_ids() if (parts := numbering.find(operand))]

    def _sets(self, use: Instruction, pointer: int) -> bool:
        """Tell whether the instruction sets all that a pointer points to, as a store, modf or an `out` argument do."""
        if use.opcode == Op.ExtInst:
            return (write := write_by(self._ctx, use)) is not None and write.target == pointer
        if use.opcode != Op.FunctionCall:
            return _stores_whole(self._ctx, use, pointer)
        callee_id, *arguments = use.args
        callee = self._ctx.function(callee_id)
        receivers = (each for each, argument in zip(callee.parameters, arguments, strict=True) if argument == pointer)
        return all(self._is_set_first(parameter.id, callee, before_return=True) for parameter in receivers)


def _stores_whole(ctx: Context, instruction: Instruction, pointer: int) -> bool:
    write = write_by(ctx, instruction) if instruction.opcode == Op.Store else None
    return write is not None and write.target == pointer
