"""Fills workgroup memory with stand-ins before the shader starts, to see which outputs follow what it never wrote."""

from math import prod

from gpuval.instrument.accesses import AccessLog, trace_to_variable
from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.numbering import WorkgroupNumbering
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.undefined_values import UndefinedValues
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Op, Scope, StorageClass
from gpuval.spirv.ir.module import Instruction

_ORDERS_WORKGROUP_MEMORY = 0x108  # of MemorySemantics: AcquireRelease and WorkgroupMemory


class WorkgroupFill(Instrument):
    """The instrument for unset workgroup memory. It acts only with a log, from which the host finds reads of that."""

    def __init__(self, copy: InstrumentedCopy, undefined_values: UndefinedValues, log: AccessLog) -> None:
        super().__init__(copy)
        self._values, self._log = undefined_values, log
        self.fills_all = False  # whether every variable that is read gets a stand-in

    def begin_invocation(self) -> None:
        emit, numbering = self.emit, self.copy.numbering
        if not (self._log.accesses and isinstance(numbering, WorkgroupNumbering)):
            return
        self._values.draw_unset_values()
        place = numbering.emit_place_in_group()
        filled = [self._fill(root, read, place) for root, read in self._find_first_reads().items()]
        self.fills_all = all(filled)
        scope = emit.word(Scope.Workgroup)
        emit(Op.ControlBarrier, scope, scope, emit.word(_ORDERS_WORKGROUP_MEMORY))

    def _find_first_reads(self) -> dict[Instruction, Instruction]:
        """Return the first instruction that reads workgroup memory, for each start of the pointers to it."""
        first_reads: dict[Instruction, Instruction] = {}
        for access in self.flow.graph.accesses:
            in_workgroup = self.emit.value(access.target).type.storage == StorageClass.Workgroup
            if in_workgroup and (access.reads or access.atomic):
                root, _ = trace_to_variable(self.flow, access.target)
                first_reads.setdefault(root, access.instruction)
        return first_reads

    def _fill(self, root: Instruction, read: Instruction, place: Value) -> bool:
        """Emit a loop in which the workgroup shares the filling of a variable. Return whether it is now surely set."""
        if root.opcode != Op.Variable:
            return False
        _storage, *initialiser = root.args
        if initialiser:
            return True
        emit, variable = self.emit, self.emit.value(root.id)
        element, lengths = emit.element_of(variable.type), []
        while element.opcode == Op.TypeArray:
            lengths.append(self.flow.layout.length(element.id))
            element = emit.element_of(element)
        stand_in = self._values.make_unset_unflagged(element, "workgroup memory is read before it is written", read)
        if not stand_in:
            return False
        with emit.for_(place, prod(lengths), step=prod(self.flow.interface.local_size)) as number:
            strides = [max(prod(lengths[axis + 1 :]), 1) for axis in range(len(lengths))]
            indices = [number // stride % max(length, 1) for stride, length in zip(strides, lengths, strict=True)]
            emit.store(emit.access(variable, *indices), stand_in)
        return True
