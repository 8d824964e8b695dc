"""Reads a log of values: what one invocation ran, with each instruction's operands and result."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpuval.compare.arrays import Array
from gpuval.instrument.definedness import JobData
from gpuval.instrument.departure.log import ENTRY_SIZE
from gpuval.instrument.departure.slots import BRANCHES, LogSlot, LogSlots, typed
from gpuval.instrument.launch import CONTROL
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Instruction


@dataclass(frozen=True)
class Execution:
    """One run of one instruction. A matrix is by column and row."""

    origin: int
    name: str  # such as OpFMul, or Sin
    location: str  # its file and line, if the module has them
    visit: int  # how often the invocation had run it before
    operands: tuple[Array | None, ...]  # None for what is not logged: a pointer, an image, a struct, an array
    result: Array | None  # a store has none, and that of a branch is the id of the label that it went to


class History:
    """The entries of one log. A row is an entry's place in it."""

    def __init__(self, slots: LogSlots, entries: Array) -> None:
        self.slots, self.entries = slots, entries
        self.numbers, self.words = entries[:, 0], entries[:, 1:]

    @classmethod
    def read(cls, slots: LogSlots, data: JobData, room: int) -> "History":
        entries = np.frombuffer(data[CONTROL], "<u4")[-room * ENTRY_SIZE :].reshape(room, ENTRY_SIZE)
        # A faulty driver may write anything.
        return cls(slots, entries * (entries[:, :1] < len(slots.by_number)))

    def overlaid(self, other: "History") -> "History":
        """With the entries of a log of other probes."""
        return History(self.slots, np.where(self.entries[:, :1] != 0, self.entries, other.entries))

    @property
    def full(self) -> bool:
        return bool(self.numbers[-1])

    @cached_property
    def rows(self) -> Array:
        """Those in use."""
        return np.flatnonzero(self.numbers)

    @cached_property
    def visits(self) -> Array:
        """For each row in use, how many before it have its number."""
        numbers = self.numbers[self.rows]
        order = np.argsort(numbers, kind="stable")
        visits = np.empty(len(order), np.int64)
        visits[order] = np.arange(len(order)) - np.searchsorted(numbers[order], numbers[order])
        return visits

    def keys(self, renumbered: Array | None = None) -> Array:
        """For each row in use, what it is known by in another log: its number and its visit."""
        numbers = self.numbers[self.rows].astype(np.int64)
        return np.asarray((numbers if renumbered is None else renumbered[numbers]) << 32 | self.visits)

    def rows_of(self, keys: Array, renumbered: Array | None = None) -> Array:
        """The row with each key, or -1."""
        own = self.keys(renumbered)
        if not len(own):
            return np.full(len(keys), -1)
        order = np.argsort(own)
        nearest = order[np.searchsorted(own, keys, sorter=order).clip(max=len(own) - 1)]
        return np.where(own[nearest] == keys, self.rows[nearest], -1)

    def slot(self, row: int) -> LogSlot:
        slot = self.slots.by_number[int(self.numbers[row])]
        assert slot
        return slot

    def target(self, row: int) -> Instruction | None:
        """The label that the branch in this row went to."""
        after = self.slot(row + 1).instruction if self.numbers[row + 1 : row + 2].any() else None
        return after if after and after.opcode == Op.Label else None

    def execution(self, row: int) -> Execution:
        ctx, slot = self.slots.flow.ctx, self.slot(row)
        i, row = slot.instruction, row - (int(self.numbers[row]) - slot.number)
        operands: tuple[Array | None, ...] = (self._value(row),)
        result = None
        if i.opcode in BRANCHES:
            result = np.array(label.id, np.uint32) if (label := self.target(row)) else None
        elif i.opcode != Op.Store:
            ids = i.operand_ids()[i.opcode in (Op.ExtInst, Op.FunctionCall) :: 1 + (i.opcode == Op.Phi)]
            operands, result = tuple(self._operand(id, row) for id in ids), self._value(row)
        visit = int((self.numbers[:row] == slot.number).sum())
        return Execution(i.origin or 0, ctx.mnemonic(i), ctx.location(i), visit, operands, result)

    def _value(self, row: int) -> Array | None:
        slot = self.slot(row)
        if row + slot.entries > len(self.words):
            return None
        scalars = typed(self.words[row : row + slot.entries], slot.dtype).ravel()
        return scalars[: int(np.prod(slot.shape))].reshape(slot.shape)

    def _operand(self, id: int, before: int) -> Array | None:
        """A shader has no recursion, so an id has the value that was last logged for it."""
        ctx = self.slots.flow.ctx
        if (constant := ctx.constants.get(id)) and (form := self.slots.form(constant.type.id)):
            return np.array(constant.value, form[0])
        slot = self.slots.of.get(ctx.definition(id))
        rows = np.flatnonzero(self.numbers[:before] == slot.number) if slot else np.zeros(0)
        return self._value(int(rows[-1])) if len(rows) else None
