"""Finds the invocation that writes an element, by letting only the first few write."""

from bisect import bisect_left
from collections.abc import Callable

from gpuval.instrument.launch import Launch
from gpuval.instrument.untraced import Renamed, UntracedCopy
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import ExecutionModel, Op, StorageClass
from gpuval.spirv.ir.module import Block, Instruction

_UNSEEN = (StorageClass.Function, StorageClass.Private, StorageClass.Workgroup)


class MutedCopy(UntracedCopy):
    """The invocations from a given lane on run, but leave nothing in any output."""

    def __init__(self, flow: Flow, launch: Launch) -> None:
        super().__init__(flow, launch, guarded=True)
        emit = self._emit
        self._lane, self._limit = emit.counter(), emit.counter()
        self._writes = {i for i in flow.effects if i.args and flow.ctx.type_of(i.args[0]).storage not in _UNSEEN}
        self._instrument_all()
        emit(Op.Store, 0, self._lane, self._begin_entry([self._limit]))
        self._wrapper.call(flow.interface.entry.function)
        if flow.interface.entry.model == ExecutionModel.Fragment:
            after = self._begin_if(Op.UGreaterThanEqual)
            emit(Op.Kill, 0)
            emit(Op.Label, 0, result=after)
        self.binary = self._wrapper.finish()

    def _begin_if(self, compare: int) -> int:
        emit = self._emit
        lane, limit = (emit(Op.Load, emit.uint, each) for each in (self._lane, self._limit))
        return emit.begin_if(emit(compare, emit.bool, lane, limit))

    def _instruction(self, original: Instruction, copy: Instruction, block: Block, renamed: Renamed) -> None:
        emit = self._emit
        if original not in self._writes:
            emit.code.append(copy)
            return
        after = self._begin_if(Op.ULessThan)
        emit.code.append(copy)
        if original.id:  # an atomic, which gives the others zero
            result = emit.variable(StorageClass.Private, original.type, emit.constant(original.type, 0))
            emit(Op.Store, 0, result, original.id)
        emit.end_if(after)
        if original.id:
            renamed[original.id] = emit(Op.Load, original.type, result)

    def control_bytes(self, launch: Launch, writers: int) -> bytes:
        return self._packed(launch, [writers])


def first_writer(element_with: Callable[[int], bytes]) -> int | None:
    """`element_with` gives the element's bits when so many lanes may write. None if all of them leave it as it is."""
    untouched, end = element_with(0), 1 << 8
    while element_with(end) == untouched:
        if end >= 1 << 24:
            return None
        end <<= 8
    return bisect_left(range(1, end), True, key=lambda writers: element_with(writers) != untouched)
