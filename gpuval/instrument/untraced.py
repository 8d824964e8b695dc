"""Runs the copies that still write bare ids on the walker and the control block. New code uses InstrumentedCopy."""

import struct
from collections.abc import Iterable, Sequence
from contextlib import ExitStack

from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.emit import IdEmitter, WordBuffer
from gpuval.instrument.guards import Guards
from gpuval.instrument.launch import Launch
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.walker import Visit
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Block, Instruction

Renamed = dict[int, int]  # the ids that later code of a function uses in place of others


class _IdWrapper:
    """The entry function of an UntracedCopy."""

    def __init__(self, copy: InstrumentedCopy, emit: IdEmitter) -> None:
        self._copy, self._emit, self.open_function = copy, emit, ExitStack()
        self.control = WordBuffer(emit, copy.control_block.buffer.variable.id)

    def call(self, function: int) -> None:
        self._emit(Op.FunctionCall, self._emit.void, function)

    def finish(self) -> bytes:
        self.open_function.close()
        return self._copy.wrapper.write()


class UntracedCopy(InstrumentedCopy):
    """A copy whose control buffer holds the control block, and then the words that it asks for."""

    def __init__(self, flow: Flow, launch: Launch, guarded: bool) -> None:
        """`guarded` is for a copy that changes values, and so might loop for ever or run off an array."""
        super().__init__(flow, launch)
        self._emit = IdEmitter(self.emit)
        self._wrapper = _IdWrapper(self, self._emit)
        self._guards = [Guards(self)] if guarded else []

    def _begin_block(self, block: Block) -> None:
        """Emit after the block's phis."""

    def _end_block(self, block: Block, renamed: Renamed) -> None:
        """Emit before the block's branch."""

    def _instruction(self, original: Instruction, copy: Instruction, block: Block, renamed: Renamed) -> None:
        """Emit the copy, with what goes around it."""

    def _instrument_all(self) -> None:
        self.walk([*self._guards, _IdHooks(self)])

    def _begin_entry(self, asked: Sequence[int]) -> int:
        """Fill these counters from the control buffer, and return the invocation's lane."""
        control = self.control_block
        lane = self._wrapper.open_function.enter_context(self.wrapper.define_entry_function(control.buffer.load))
        control.emit_parameter_loads()
        for at, counter in enumerate(asked, control.records_start):
            self._emit(Op.Store, 0, counter, control.buffer.load(at).id)
        return lane.id

    def _packed(self, launch: Launch, asked: Iterable[float]) -> bytes:
        packed = (struct.pack("<f" if isinstance(word, float) else "<I", word) for word in asked)
        return self.control_block.pack(launch, 0, {}, {}) + b"".join(packed)


class _IdHooks(Instrument):
    """The instrument that calls an UntracedCopy's hooks."""

    copy: UntracedCopy

    def begin_block(self, block: Block) -> None:
        self.copy._begin_block(block)

    def before(self, visit: Visit) -> None:
        renamed = self.copy.walker.renamed
        if visit.original is visit.block.terminator:
            self.copy._end_block(visit.block, renamed)
        else:
            self.copy._instruction(visit.original, visit.copy, visit.block, renamed)
            visit.drop()
