"""Liveness of interface variables: which of them an entry point really reads or writes."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from gpuval.spirv.analysis.base import Analysis
from gpuval.spirv.analysis.pointers import storage_of
from gpuval.spirv.analysis.reachability import reachable
from gpuval.spirv.edit.context import Context
from gpuval.spirv.effects import CHAIN_OPS, is_removable
from gpuval.spirv.enums import Op, StorageClass
from gpuval.spirv.ir.debug import is_debug
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.memory import MemoryEffect, effect_of, write_by

_INTERNAL = (StorageClass.Private, StorageClass.Workgroup)
_WRITABLE = (StorageClass.Output, StorageClass.StorageBuffer)
_DERIVES_POINTER = CHAIN_OPS | {Op.CopyObject, Op.ImageTexelPointer}


@dataclass
class Access:
    """The interface variables that one entry point reads, and those that it writes."""

    read: set[int] = field(default_factory=set)
    written: set[int] = field(default_factory=set)


class Liveness(Analysis):
    """An analysis of which interface variables each entry point uses, keyed by the entry point's function.

    A read counts only where its value can reach a store, a call or a branch.
    """

    def __init__(self, ctx: Context) -> None:
        super().__init__(ctx)
        variables = (i for i in ctx.module.declarations if i.opcode == Op.Variable)
        self.variables = [variable.id for variable in variables if storage_of(ctx, variable) not in _INTERNAL]
        entry_functions = (function for _model, function, *_ in (entry.args for entry in ctx.entry_points()))
        self.by_entry = {function: self._find_access(function) for function in entry_functions}

    def spoiled_by(self, inst: Instruction) -> bool:
        return True

    def _find_access(self, entry_function: int) -> Access:
        ctx, access = self._ctx, Access()
        variable_of = {variable: variable for variable in self.variables}  # also for the pointers and images from it
        for instruction in self._needed_code(entry_function):
            operands = instruction.operand_ids()
            if variable_of.keys().isdisjoint(operands):
                continue
            if operands[0] in variable_of and self._derives_handle(instruction):
                variable_of[instruction.id] = variable_of[operands[0]]
                continue
            write = write_by(ctx, instruction)
            if write and write.target in variable_of:
                access.written.add(variable_of[write.target])
                if not write.reads:
                    operands.remove(write.target)
            touched = [variable_of[operand] for operand in operands if operand in variable_of]
            access.read.update(touched)
            if effect_of(ctx, instruction) in (MemoryEffect.CALL, MemoryEffect.UNKNOWN):
                access.written.update(each for each in touched if ctx.type_of(each).storage in _WRITABLE)
        return access

    def _derives_handle(self, instruction: Instruction) -> bool:
        """Tell whether the result is a pointer into its first operand, or the image or sampler that this points to."""
        if instruction.opcode == Op.Load:
            pointer = instruction.args[0]
            return self._ctx.type_of(pointer).storage == StorageClass.UniformConstant
        return instruction.opcode in _DERIVES_POINTER

    def _needed_code(self, entry_function: int) -> list[Instruction]:
        """Return the instructions that have a side effect or lead to one. Each comes after those that it uses."""
        ctx = self._ctx
        cfgs = map(ctx.cfg, ctx.call_tree(entry_function))
        code = [i for cfg in cfgs for label in cfg.order for i in cfg.blocks[label].body if not is_debug(ctx, i)]
        by_result = {instruction.id: instruction for instruction in code if instruction.id}

        def operands_of(instruction: Instruction) -> Iterator[Instruction]:
            return filter(None, map(by_result.get, instruction.operand_ids()))

        needed = reachable((i for i in code if not is_removable(ctx, i)), operands_of)
        return [instruction for instruction in code if instruction in needed]
