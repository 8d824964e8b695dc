"""Says which instructions have entries in the log of values, and what those entries hold.

To find where two runs of a shader part, a copy of it logs the values that one invocation computes. An *entry* of that
log is a number and four words. An instruction's *slot* is the numbers that mark its entries: one, or several for a
value of more than four words. A block that a conditional branch leads to has a slot too, so the log shows the path.
`log.py` writes entries by these slots, and `history.py` reads them.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from math import ceil, prod
from typing import NamedTuple

import numpy as np

from gpuval.compare.arrays import Array
from gpuval.instrument.undefined_values import computes_with
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Function, Instruction

VALUE_WORDS = 4  # in an entry, after its number
BRANCHES = (Op.BranchConditional, Op.Switch)


class ValueForm(NamedTuple):
    """The NumPy type and shape of a logged scalar, vector or matrix."""

    dtype: str = "u4"
    shape: tuple[int, ...] = ()

    def count_entries(self) -> int:
        """Return how many entries of the log such a value takes. A scalar takes one word, or two if it has 64 bits."""
        words = prod(self.shape) * max(1, np.dtype(self.dtype).itemsize // 4)
        return ceil(words / VALUE_WORDS)


@dataclass(frozen=True)
class LogSlot:
    """One instruction's numbers in the log. A large value takes several entries, with consecutive numbers."""

    instruction: Instruction
    number: int  # of its first entry, from 1
    value: int  # the id that is logged: a result, what is stored, or what a branch tests. It is 0 for a label.
    form: ValueForm
    entries: int


class LogSlots:
    """The slots of one entry point. Every copy numbers them alike, whichever of them it logs."""

    def __init__(self, flow: Flow, only: Collection[int] | None = None) -> None:
        """With `only`, just the instructions with these result ids get a slot."""
        self.flow = flow
        self.find_form = cache(self._find_form)
        self.by_instruction: dict[Instruction, LogSlot] = {}
        self.by_number: list[LogSlot | None] = [None]  # an empty entry has the number 0
        for function in flow.functions:
            code = [each for block in function.blocks for each in block.body]
            for instruction in (*function.parameters, *_list_branch_targets(function), *code):
                if only is None or instruction.id in only:
                    self._add_slot(instruction)

    def _add_slot(self, instruction: Instruction) -> None:
        """Give the instruction the next numbers, if it is a label or has a value that can be logged."""
        value = _find_logged_id(instruction)
        form = self.find_form(self.flow.ctx.type_of(value).id) if value else None
        if instruction.opcode == Op.Label:
            form = ValueForm()  # one entry, of which only the number counts
        if form:
            slot = LogSlot(instruction, len(self.by_number), value, form, form.count_entries())
            self.by_instruction[instruction] = slot
            self.by_number += [slot] * slot.entries

    def _find_form(self, type_id: int) -> ValueForm | None:
        """Return the form of a scalar, vector or matrix type that a copy can take apart, or else None."""
        ctx, shape = self.flow.ctx, []
        type_ = ctx.types[type_id]
        while type_.opcode in (Op.TypeVector, Op.TypeMatrix):
            shape.append(type_.count)
            type_ = ctx.types[type_.element]
        if type_.opcode == Op.TypeBool:
            return ValueForm("?", tuple(shape))
        if not computes_with(ctx, type_):
            return None
        kind = "u"  # NumPy's code for it
        if type_.opcode == Op.TypeFloat:
            kind = "f"
        elif type_.signed:
            kind = "i"
        return ValueForm(f"{kind}{type_.width // 8}", tuple(shape))


def _list_branch_targets(function: Function) -> list[Instruction]:
    """Return the labels that a conditional branch or a switch can go to."""
    targets = {
        label for block in function.blocks if block.terminator.opcode in BRANCHES for label in block.successors()
    }
    return [block.label for block in function.blocks if block.id in targets]


def _find_logged_id(instruction: Instruction) -> int:
    """Return the id of the value that stands for an instruction in the log, or 0 if it has none."""
    if instruction.opcode == Op.Store:
        _pointer, stored, *_ = instruction.operand_ids()
        return stored
    if instruction.opcode in BRANCHES:
        condition, *_labels = instruction.operand_ids()
        return condition
    return instruction.id if instruction.type else 0


def decode_words(words: Array, dtype: str) -> Array:
    """Return the scalars that some entries' words hold. One of less than 32 bits has a word to itself."""
    size = np.dtype(dtype).itemsize
    return np.ascontiguousarray(words, f"u{min(size, 4)}").view(dtype)
