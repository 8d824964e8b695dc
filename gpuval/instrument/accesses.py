"""Logs each access to memory that invocations share, and finds races in the log.

A race seldom shows by running twice: a software driver takes the invocations in the same order each time.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from gpuval.compare.arrays import Array
from gpuval.instrument.barriers import Barriers, workgroups_of
from gpuval.instrument.emit import Emitter, WordBuffer
from gpuval.instrument.faults import Fault
from gpuval.instrument.flow import Flow
from gpuval.instrument.launch import Launch
from gpuval.spirv.enums import Op, StorageClass
from gpuval.spirv.ir import Instruction
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.reflect.places import POINTED, Place

ENTRY_WORDS = 3  # the access's number and the barriers passed, the lane, the address
# The kinds of access. Any other is the opcode of an atomic whose order among its like does not matter.
_READ, _WRITE, _ATOMIC_READ, _ORDERED_ATOMIC = range(4)
_COMMUTATIVE = {Op.AtomicISub: Op.AtomicIAdd, Op.AtomicIIncrement: Op.AtomicIAdd, Op.AtomicIDecrement: Op.AtomicIAdd}
_COMMUTATIVE |= {op: op for op in (Op.AtomicIAdd, Op.AtomicAnd, Op.AtomicOr, Op.AtomicXor)}
_COMMUTATIVE |= {op: op for op in (Op.AtomicSMin, Op.AtomicSMax, Op.AtomicUMin, Op.AtomicUMax)}
_SHARED = (StorageClass.Uniform, StorageClass.StorageBuffer, StorageClass.Workgroup, StorageClass.PhysicalStorageBuffer)
_MAX_SPAN = 64


@dataclass(frozen=True)
class SharedAccess:
    """One instruction that reads or writes memory which invocations share."""

    instruction: Instruction
    space: int
    in_workgroup: bool
    kind: int
    reads: bool  # what may never have been written
    span: int  # in scalars


class AccessLog:
    """The instrument that finds races, and reads of workgroup memory that nothing has written."""

    def __init__(self, emit: Emitter, flow: Flow, launch: Launch, barriers: Barriers) -> None:
        self.emit, self.flow, self.launch = emit, flow, launch
        self.accesses: list[SharedAccess] = []
        self.incomplete = False  # some access goes through a pointer that could not be followed
        self._spaces: dict[Place | int, int] = {}
        self._function, self._barriers = emit.ctx.fresh_id(), barriers.passed
        self._shares = bool(flow.written) or launch.compute

    def visit(self, original: Instruction) -> None:
        if not self._shares or self.launch.serial:
            return
        opcode, ctx = original.opcode, self.flow.ctx
        if opcode in (Op.Load, Op.AtomicLoad, Op.ImageRead):
            self._record(original, original.args[0], _ATOMIC_READ if opcode == Op.AtomicLoad else _READ, True)
        elif opcode == Op.AtomicStore:
            self._record(original, original.args[0], _ORDERED_ATOMIC, False)
        elif opcode in (Op.Store, Op.ImageWrite, Op.CopyMemory):
            if opcode == Op.CopyMemory:
                self._record(original, original.args[1], _READ, True)
            self._record(original, original.args[0], _WRITE, False)
        elif OP_CLASSES[opcode] == "Atomic" or "Atomic" in original.name:
            # Once its result is used, even an addition tells which invocation came first.
            used = any(ctx.function_of(user) for user in ctx.users(original.id))
            self._record(
                original, original.args[0], _ORDERED_ATOMIC if used else _COMMUTATIVE.get(opcode, _ORDERED_ATOMIC), True
            )

    def _record(self, at: Instruction, pointer: int, kind: int, reads: bool) -> None:
        flow, emit = self.flow, self.emit
        storage, (root, indices) = flow.ctx.type_of(pointer).storage, flow.origin(pointer)
        texel = (
            at if at.opcode in (Op.ImageRead, Op.ImageWrite) else root if root.opcode == Op.ImageTexelPointer else None
        )
        if not texel and storage not in _SHARED:
            return
        places = flow.places_of(pointer)
        if storage != StorageClass.Workgroup and not places & flow.written:
            return
        space: Place | int = min(places, default=root.id)
        span = 1 if texel else min(flow.layout.scalars(flow.ctx.type_of(pointer).element), _MAX_SPAN)
        if texel:
            address = self._texel_address(texel.args[1])
        elif space == POINTED:
            low = emit(Op.CompositeExtract, emit.uint, emit(Op.Bitcast, emit.vector(emit.uint, 2), pointer), 0)
            address = emit(Op.ShiftRightLogical, emit.uint, low, emit.word(2))
        elif root.opcode == Op.Variable:
            address = self._scalar_address(root, indices)
        else:
            self.incomplete = True
            return
        number = self._spaces.setdefault(space, len(self._spaces))
        tag = emit(Op.IAdd, emit.uint, emit(Op.Load, emit.uint, self._barriers), emit.word(len(self.accesses)))
        initialised = root.opcode == Op.Variable and len(root.args) > 1
        self.accesses.append(
            SharedAccess(at, number, storage == StorageClass.Workgroup, kind, reads and not initialised, span)
        )
        emit(Op.FunctionCall, emit.void, self._function, tag, address)

    def _scaled(self, address: int, index: int, type_id: int, scale: int) -> int:
        emit = self.emit
        step = emit(Op.IMul, emit.uint, emit.to_uint(index, type_id), emit.word(scale % 2**32))
        return emit(Op.IAdd, emit.uint, address, step)

    def _texel_address(self, coordinate: int) -> int:
        type_ = self.flow.ctx.type_of(coordinate)
        address = self.emit.word(0)
        for at, part in enumerate(self.emit.components(coordinate, type_.id)[:3]):
            address = self._scaled(address, part, type_.element or type_.id, 4096**at)
        return address

    def _scalar_address(self, root: Instruction, indices: list[int]) -> int:
        """Counts scalars, not bytes, since workgroup memory has no layout."""
        flow, ctx = self.flow, self.flow.ctx
        length = self.launch.lengths.get(flow.places.get(root.id, POINTED), self.launch.descriptors)
        type_, address, fixed = ctx.types[ctx.types[root.type].element], self.emit.word(0), 0
        for index in indices:
            if type_.opcode == Op.TypeStruct:
                member = flow.layout.integer(index)
                fixed += sum(flow.layout.scalars(earlier) for earlier in type_.members[:member])
                type_ = ctx.types[type_.members[member]]
            else:
                type_ = ctx.types[type_.element]
                address = self._scaled(address, index, ctx.type_of(index).id, flow.layout.scalars(type_.id, length))
        return self.emit(Op.IAdd, self.emit.uint, address, self.emit.word(fixed % 2**32))

    def emit_function(self, control: WordBuffer, lane: int, count_word: int, capacity_word: int, start: int) -> None:
        emit = self.emit
        tag, address = emit.begin_function(self._function, emit.uint, emit.uint)
        slot = emit.atomic(Op.AtomicIAdd, control.at(count_word), emit.word(1))
        after = emit.begin_if(emit(Op.ULessThan, emit.bool, slot, control.load(capacity_word)))
        base = emit(Op.IMul, emit.uint, slot, emit.word(ENTRY_WORDS))
        for at, value in enumerate((tag, emit(Op.Load, emit.uint, lane), address)):
            emit(Op.Store, 0, control.at(start + at, base), value)
        emit.end_if(after)
        emit.end_function()

    def find_fault(self, log: Array) -> Fault | None:
        """`log` has one row for each access, in an order that each invocation and each barrier respects."""
        table = np.array([(a.space, a.in_workgroup, a.kind, a.reads, a.span) for a in self.accesses], np.int64)
        spans = table[log[:, 0] & 0xFFFF, 4]
        rows = np.repeat(log.astype(np.int64), spans, axis=0)
        number, epoch, lane = rows[:, 0] & 0xFFFF, rows[:, 0] >> 16, rows[:, 1]
        address = rows[:, 2] + np.arange(len(rows)) - np.repeat(np.cumsum(spans) - spans, spans)
        space, local, kind, reads = table[number, :4].T
        group = workgroups_of(lane, self.flow, self.launch) if self.launch.compute else lane
        cell = _ranks(space << 56 | group * local << 33 | address)

        first = np.unique(cell, return_index=True)[1]
        unset = first[(local[first] & reads[first]) == 1]
        writes, ordered = ~np.isin(kind, (_READ, _ATOMIC_READ)), unset[:0]
        # Two accesses are ordered by one invocation making both, or by a barrier of their workgroup between them.
        for key, who in ((_ranks(cell << 16 | epoch), lane), (cell, group)):
            clash = _varies(key, who) & (_varies(key, kind) | _any(key, np.isin(kind, (_WRITE, _ORDERED_ATOMIC))))
            if (guilty := np.flatnonzero((clash & _any(key, kind <= _WRITE))[key] & writes)).size:
                return self._fault("race", "invocations race on the write", number[guilty[0]])
            ordered = np.concatenate([ordered, np.flatnonzero(clash[key] & writes)])
        if unset.size:
            return self._fault("unset", "workgroup memory is read before it is written", number[unset[0]])
        if ordered.size:
            return self._fault("order", "the order of invocations decides the atomic", number[ordered[0]])
        return None

    def _fault(self, kind: Literal["race", "unset", "order"], what: str, access: int) -> Fault:
        at = self.accesses[access].instruction
        return Fault(kind, f"{what} at {self.flow.where(at)}", location=self.flow.ctx.location(at))


def _ranks(keys: Array) -> Array:
    return np.unique(keys, return_inverse=True)[1].astype(np.int64)


def _varies(key: Array, values: Array) -> Array:
    """For each key, whether its rows hold more than one value."""
    sample = np.zeros(key.max() + 1, np.int64)
    sample[key] = values
    return np.asarray(np.bincount(key, values != sample[key]) > 0)


def _any(key: Array, holds: Array) -> Array:
    """For each key, whether this holds in some row."""
    return np.asarray(np.bincount(key, holds) > 0)
