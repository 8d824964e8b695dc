"""Reads a log of values: what one invocation ran, with each instruction's operands and result.

The log is an array with a *row* for each entry, in the order of execution. An entry is a number and four words of a
value. The number leads to a *slot* (see `slots.py`), which has the instruction and its value's type. A large value
takes several rows, with consecutive numbers. A row whose number is 0 is empty: the invocation had ended, or the copy
had no *probe* (logging code) for that instruction. A *visit* counts the earlier runs of the same instruction.
"""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from gpuval.compare.arrays import Array
from gpuval.instrument.departure.slots import BRANCHES, LogSlot, LogSlots, decode_words
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Instruction


@dataclass(frozen=True, eq=False)
class Execution:
    """One run of one instruction. A matrix is by column and row."""

    origin: int  # the instruction's place in its module
    name: str  # such as OpFMul, or Sin
    location: str  # its file and line, if the module has them
    visit: int  # how often the invocation had run it before
    operands: tuple[Array | None, ...]  # None for what is not logged: a pointer, an image, a struct, an array
    result: Array | None  # a store has none, and that of a branch is the id of the label that it went to


class History:
    """The entries of one invocation's log. A row is an entry's place in the log."""

    def __init__(self, slots: LogSlots, entries: Array) -> None:
        self.slots, self.entries = slots, entries
        self.numbers, self.words = entries[:, 0], entries[:, 1:]  # by row: the slot's number, and the value's words

    def overlay(self, other: "History") -> "History":
        """Return this log, with its empty entries filled from a log of other probes."""
        is_used = self.numbers[:, None] != 0
        return History(self.slots, np.where(is_used, self.entries, other.entries))

    @property
    def is_full(self) -> bool:
        """Whether the last row is in use, so that later values may have been lost."""
        return bool(self.numbers[-1])

    @cached_property
    def rows(self) -> Array:
        """The rows that are in use."""
        return np.flatnonzero(self.numbers)

    @cached_property
    def _visits(self) -> Array:
        """For each row in use, how many rows before it have the same number."""
        numbers = self.numbers[self.rows]
        # A stable sort puts equal numbers together in the order of execution. A visit is the place within that group.
        order = np.argsort(numbers, kind="stable")
        first_with_same_number = np.searchsorted(numbers[order], numbers[order])
        visits = np.empty(len(order), np.int64)
        visits[order] = np.arange(len(order)) - first_with_same_number
        return visits

    def make_keys(self, new_numbers: Array | None = None) -> Array:
        """Return what identifies each row in use across logs: its slot's number and its visit, in one integer.

        `new_numbers` translates this log's slot numbers into those of another module.
        """
        numbers = self.numbers[self.rows].astype(np.int64)
        if new_numbers is not None:
            numbers = new_numbers[numbers]
        return np.asarray((numbers << 32) | self._visits)

    def find_rows(self, keys: Array, new_numbers: Array | None = None) -> Array:
        """Return the row that has each key, or -1 where none has. `new_numbers` is as for `make_keys`."""
        own_keys = self.make_keys(new_numbers)
        if not len(own_keys):
            return np.full(len(keys), -1)
        # Search for where each key would be among the sorted ones, and then see whether it is there.
        order = np.argsort(own_keys)
        nearest = order[np.searchsorted(own_keys, keys, sorter=order).clip(max=len(own_keys) - 1)]
        return np.where(own_keys[nearest] == keys, self.rows[nearest], -1)

    def get_slot(self, row: int) -> LogSlot:
        """Return the slot of a row that is in use."""
        slot = self.slots.by_number[int(self.numbers[row])]
        assert slot
        return slot

    def find_branch_target(self, row: int) -> Instruction | None:
        """Return the label that the branch in this row went to, if the log shows it."""
        next_row = row + 1
        if next_row == len(self.numbers) or not self.numbers[next_row]:
            return None
        instruction = self.get_slot(next_row).instruction
        return instruction if instruction.opcode == Op.Label else None

    def describe(self, row: int) -> Execution:
        """Return the run of an instruction that this row is part of."""
        ctx, slot = self.slots.flow.ctx, self.get_slot(row)
        instruction = slot.instruction
        row -= int(self.numbers[row]) - slot.number  # go back to the first of the value's entries
        operands: tuple[Array | None, ...]
        if instruction.opcode in BRANCHES:
            label = self.find_branch_target(row)
            operands, result = (self._read_value(row),), np.array(label.id, np.uint32) if label else None
        elif instruction.opcode == Op.Store:
            operands, result = (self._read_value(row),), None
        else:
            operands = tuple(self._read_operand(id, row) for id in list_value_operands(instruction))
            result = self._read_value(row)
        visit = int((self.numbers[:row] == slot.number).sum())
        name, location = ctx.mnemonic(instruction), ctx.location(instruction)
        return Execution(instruction.origin or 0, name, location, visit, operands, result)

    def describe_all(self) -> dict[Execution, Instruction]:
        """Return every run of an instruction but the branches, in order. This is quicker than `describe` for each."""
        ctx, executions = self.slots.flow.ctx, {}
        values: dict[int, Array | None] = {}  # the latest of each id
        visits = Counter[Instruction]()
        for row in self.rows.tolist():
            slot = self.get_slot(row)
            instruction = slot.instruction
            if self.numbers[row] != slot.number or instruction.opcode in (Op.Label, *BRANCHES):
                continue
            ids = list_value_operands(instruction)
            values.update((id, self._read_constant(id)) for id in ids if id not in values)
            result = None
            if instruction.opcode == Op.Store:
                operands: tuple[Array | None, ...] = (self._read_value(row),)
            else:
                operands = tuple(values[id] for id in ids)
                result = values[instruction.id] = self._read_value(row)
                if result is None:  # the log ends within it
                    break
            place = instruction.origin or 0, ctx.mnemonic(instruction), ctx.location(instruction)
            executions[Execution(*place, visits[instruction], operands, result)] = instruction
            visits[instruction] += 1
        return executions

    def _read_constant(self, id: int) -> Array | None:
        """Return the value of an id, if it is a constant of a type that could be logged."""
        constant = self.slots.flow.ctx.constants.get(id)
        form = self.slots.find_form(constant.type.id) if constant else None
        return np.array(constant.value, form.dtype) if constant and form else None

    def _read_value(self, row: int) -> Array | None:
        """Return the value whose entries start at this row, or None if the log ends within them."""
        slot = self.get_slot(row)
        if row + slot.entries > len(self.words):
            return None
        dtype, shape = slot.form
        scalars = decode_words(self.words[row : row + slot.entries], dtype).ravel()
        return scalars[: prod(shape)].reshape(shape)

    def _read_operand(self, id: int, row: int) -> Array | None:
        """Return the value that an id had at this row. A shader has no recursion, so that is the last one logged."""
        if (constant := self._read_constant(id)) is not None:
            return constant
        slot = self.slots.by_instruction.get(self.slots.flow.ctx.definition(id))
        if not slot:
            return None
        earlier_rows = np.flatnonzero(self.numbers[:row] == slot.number)
        return self._read_value(int(earlier_rows[-1])) if len(earlier_rows) else None


def list_value_operands(instruction: Instruction) -> list[int]:
    """Return the ids of an instruction's operands, without an instruction set, a callee, labels or a pointer."""
    ids = instruction.operand_ids()
    if instruction.opcode in BRANCHES:
        return ids[:1]
    if instruction.opcode == Op.Store:
        return ids[1:2]
    if instruction.opcode in (Op.ExtInst, Op.FunctionCall):
        _set_or_callee, *arguments = ids
        return arguments
    if instruction.opcode == Op.Phi:
        return ids[::2]  # values and labels alternate
    return ids
