"""Builds a copy of one entry point with a list of instruments in it.

A copy reads the sizes of the dispatch or draw and of its buffers at run time, so one compile serves them all.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from typing import Self

from gpuval.base.garbage import collector_paused
from gpuval.instrument.control import ControlBlock, ControlReading, InvocationLog, LogRoom, PrivateWord
from gpuval.instrument.launch import Launch
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.records import LaneRecords
from gpuval.instrument.walker import Walker
from gpuval.instrument.wrapper import Wrapper
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.edit.buffers import ArrayBuffer
from gpuval.spirv.edit.emitter import Callee
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.memory import MemoryAccess


class InstrumentedCopy:
    """A copy of one entry point. Make its instruments, call `build` with them, and run `binary`."""

    binary: bytes

    def __init__(self, flow: Flow, launch: Launch) -> None:
        self.flow, self.launch = flow, launch
        self.wrapper = Wrapper(flow, launch)
        self.emit, self.numbering = self.wrapper.emit, self.wrapper.numbering
        self.walker = Walker(self.emit)
        self.lane = PrivateWord(self.emit)  # the invocation's number
        # Lavapipe 22 ends every loop once a shader's own have run long, and that must not cut the records short.
        may_add_loops = Op.LoopMerge not in flow.opcodes
        self.control_block = ControlBlock(self.emit, ArrayBuffer(self.emit, launch.control_binding), may_add_loops)

    @cached_property
    def accesses(self) -> dict[Instruction, list[MemoryAccess]]:
        """The reads and writes of memory in the original, by instruction and in the order of its code."""
        by_instruction: dict[Instruction, list[MemoryAccess]] = {}
        for access in self.flow.graph.accesses:
            by_instruction.setdefault(access.instruction, []).append(access)
        return by_instruction

    @collector_paused()
    def build(self, instruments: Sequence[Instrument], records: Callable[[Self], LaneRecords] = LaneRecords) -> None:
        """Make `binary`. Each hook is called on the instruments in this order. `records` writes their counters."""
        emit = self.emit
        self._records = records(self)
        instruments = [*instruments, self._records]
        self.walk(instruments)
        # This comes before the entry function, as only afterwards is it known which parameters that must load.
        invocation = emit.declare_function()
        with emit.define(invocation):
            for instrument in instruments:
                instrument.begin_invocation()
            emit.call(self.wrapper.shader)
            for instrument in instruments:
                instrument.end_invocation()
        self._define_entry_function(invocation)
        for instrument in instruments:
            instrument.finish_module()
        self.binary = self.wrapper.write()

    def walk(self, instruments: Sequence[Instrument]) -> None:
        """Let the instruments visit every function that the entry point may call."""
        copies = {function.id: function for function in self.emit.ctx.module.functions}
        self.walker.walk([(function, copies[function.id]) for function in self.flow.functions], instruments)

    def _define_entry_function(self, invocation: Callee) -> None:
        control = self.control_block
        with self.wrapper.define_entry_function(control.buffer.load) as lane:
            self.lane.store(lane)
            control.emit_parameter_loads()
            for log in control.logs:
                if log.used:
                    log.emit_setup(self.numbering.emit_place_by_group(lane) if log.by_workgroup else lane)
            self.emit.call(invocation)

    @property
    def rows(self) -> int:
        """The number of records in the control buffer."""
        return self._records.count_rows(self.launch)

    def pack_control(
        self,
        parameters: Mapping[Hashable, float] | None = None,
        rooms: Mapping[InvocationLog, LogRoom] | None = None,
        launch: Launch | None = None,
    ) -> bytes:
        """Return the control buffer of one run, for `launch.job`. The launch is by default the copy's own."""
        launch = launch or self.launch
        return self.control_block.pack(launch, self._records.count_rows(launch), parameters or {}, rooms or {})

    def unpack_control(self, data: bytes, launch: Launch | None = None) -> ControlReading:
        """Read the control buffer that a Job gave back under the label CONTROL."""
        return self.control_block.unpack(data, self._records.count_rows(launch or self.launch))
