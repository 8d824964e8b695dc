"""Lets a copy record what an invocation does after it has been demoted to a helper.

A helper goes on running, and can hang a device in a loop or fault it with an index. But its stores have no effect, so
it could not write its record. The copy therefore puts the demote off until the invocation ends, and meanwhile leaves
out the stores that a helper would not make.

Of what a helper does, only its faults and its undefined values go into the record. The other counters keep what they
held at the demote, as code that only a helper ran has not been tested.
"""

from collections.abc import Callable, Mapping

from gpuval.instrument.control import PrivateWord
from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.records import LaneRecords
from gpuval.instrument.walker import Visit
from gpuval.spirv.analysis.flow import ENDS_INVOCATION, Flow
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import BuiltIn, Op
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.memory import write_by

ALL_BITS = 0xFFFF_FFFF
_LOG_IS_FULL = 1 << 31  # as a count of entries, it sends all further ones to the spare entry


def is_skipped_by_helpers(flow: Flow, instruction: Instruction) -> bool:
    """Tell whether an instruction writes a buffer or an image, which in a helper invocation has no effect."""
    write = write_by(flow.ctx, instruction)
    return bool(write and any(kind != "builtin" for kind, _, _ in flow.places_of(write.target)))


class HelperRecords(LaneRecords):
    """The records of a shader that demotes. Like LaneRecords, it comes last in a copy."""

    def __init__(
        self, copy: InstrumentedCopy, is_helper: PrivateWord, find_live_bits: Callable[[], Mapping[int, int]]
    ) -> None:
        """`find_live_bits` gives, by column, the bits of the counters that a helper may still change."""
        super().__init__(copy)
        self._is_helper, self._find_live_bits = is_helper, find_live_bits
        self._skipped = {each for each in copy.accesses if is_skipped_by_helpers(self.flow, each)}
        self.opcodes = {*ENDS_INVOCATION, Op.IsHelperInvocationEXT, Op.Load, *(each.opcode for each in self._skipped)}
        # These are defined at the end, once all counters have been declared.
        self._demote, self._restore_counters = self.emit.declare_function(), self.emit.declare_function()

    def before(self, visit: Visit) -> None:
        if visit.opcode == Op.DemoteToHelperInvocation:
            self.emit.call(self._demote)
            visit.drop()
        elif visit.opcode in ENDS_INVOCATION:
            self.emit.call(self._restore_counters)
            super().before(visit)
        elif visit.original in self._skipped:
            self._skip_in_helpers(visit)

    def after(self, visit: Visit) -> None:
        helper_flag = self.flow.interface.builtins.get(BuiltIn.HelperInvocation)
        loads_flag = visit.opcode == Op.Load and visit.original.operand_ids()[0] == helper_flag
        if loads_flag or visit.opcode == Op.IsHelperInvocationEXT:
            visit.replace_result(visit.result | self._load_is_helper())

    def _load_is_helper(self) -> Value:
        return self._is_helper.load().differs(0)

    def _skip_in_helpers(self, visit: Visit) -> None:
        """Put a write under a branch that helpers do not take. To a helper, an atomic gives 0."""
        emit, write = self.emit, visit.copy
        result_type = emit.type_by_id(write.type) if write.type else None
        with emit.if_(~self._load_is_helper()) as branch:
            branch.give(emit.append(write.opcode, result_type, *write.args, ids=write.id_positions))
        if not result_type:
            visit.drop()
            return
        with branch.else_():
            branch.give(emit.null(result_type))
        visit.drop(branch.result)

    def end_invocation(self) -> None:
        emit = self.emit
        emit.call(self._restore_counters)
        super().end_invocation()
        with emit.if_(self._load_is_helper()):
            emit(Op.DemoteToHelperInvocation)
        live_bits = self._find_live_bits()
        frozen = [counter for counter, _ in self.control.counters if live_bits.get(counter.column) != ALL_BITS]
        at_demote = {counter: PrivateWord(emit) for counter in frozen}
        with emit.define(self._demote):
            is_first_demote = ~self._load_is_helper()
            for counter, saved in at_demote.items():
                saved.store_if(is_first_demote, counter.load())
            self._is_helper.store(1)
            for log in self.control.logs:
                log.count.store(_LOG_IS_FULL)
        with emit.define(self._restore_counters):
            is_helper = self._load_is_helper()
            for counter, saved in at_demote.items():
                counter.store_if(is_helper, saved.load() | counter.load() & live_bits.get(counter.column, 0))
