"""Says which instructions have entries in the log of values, and what those hold."""

from dataclasses import dataclass

import numpy as np

from gpuval.compare.arrays import Array
from gpuval.instrument.undefined_values import computes_with
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Instruction

VALUE_WORDS = 4  # in an entry, after its number
BRANCHES = (Op.BranchConditional, Op.Switch)


@dataclass(frozen=True)
class LogSlot:
    """One instruction's place in the log. A large value takes several entries, with numbers in a row."""

    instruction: Instruction
    number: int  # of its first entry, from 1
    value: int  # the id that is logged: a result, what is stored, or what a branch tests. A label has none
    dtype: str = "u4"
    shape: tuple[int, ...] = ()

    @property
    def entries(self) -> int:
        words = int(np.prod(self.shape)) * max(1, np.dtype(self.dtype).itemsize // 4)
        return -(-words // VALUE_WORDS)


class LogSlots:
    """Those of one entry point. Every copy numbers them alike, whichever it logs."""

    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.of: dict[Instruction, LogSlot] = {}
        self.by_number: list[LogSlot | None] = [None]
        for function in flow.functions:
            ends = (block for block in function.blocks if block.terminator.opcode in BRANCHES)
            targets = {label for block in ends for label in block.successors()}
            labels = [block.label for block in function.blocks if block.id in targets]
            for i in (*function.parameters, *labels, *(i for block in function.blocks for i in block.body)):
                if slot := self._slot(i):
                    self.of[i] = slot
                    self.by_number += [slot] * slot.entries

    def _slot(self, i: Instruction) -> LogSlot | None:
        ctx, number = self.flow.ctx, len(self.by_number)
        if i.opcode == Op.Label:
            return LogSlot(i, number, 0)
        value = i.args[1] if i.opcode == Op.Store else i.args[0] if i.opcode in BRANCHES else i.id
        form = self.form(ctx.type_of(value).id) if value else None
        return LogSlot(i, number, value, *form) if form else None

    def form(self, type_id: int) -> tuple[str, tuple[int, ...]] | None:
        """The dtype and shape of a scalar, vector or matrix that a copy can take apart."""
        ctx, shape = self.flow.ctx, []
        type_ = ctx.types[type_id]
        while type_.opcode in (Op.TypeVector, Op.TypeMatrix):
            shape.append(type_.count)
            type_ = ctx.types[type_.element]
        if type_.opcode == Op.TypeBool:
            return "?", tuple(shape)
        kind = "f" if type_.opcode == Op.TypeFloat else "i" if type_.signed else "u"
        return (f"{kind}{type_.width // 8}", tuple(shape)) if computes_with(ctx, type_) else None


def typed(words: Array, dtype: str) -> Array:
    """The scalars in some entries. One of less than 32 bits has a word to itself."""
    size = np.dtype(dtype).itemsize
    return np.ascontiguousarray(words, f"u{min(size, 4)}").view(dtype)
