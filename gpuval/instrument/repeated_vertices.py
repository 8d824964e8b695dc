"""Finds the outputs of a vertex shader that change if a vertex is shaded twice.

Vulkan shades each vertex at least once, and a tiler such as a phone's does so again after binning. That shows only if
the shader reads memory that it also writes, as a counter does. So at each such read the number of times that the vertex
is shaded becomes an undefined value, and with a stand-in in its place the shader runs a second time.
"""

from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.undefined_values import Condition, UndefinedValues
from gpuval.instrument.variable_visit import VariableVisit
from gpuval.instrument.walker import Visit
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.analysis.pointers import storage_of
from gpuval.spirv.enums import Op, StorageClass
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.memory import MemoryAccess

SHADED_TWICE = "a read of what the shader writes, for a vertex that may be shaded twice"
# To repeat one of these leaves memory as it is.
_IDEMPOTENT_ATOMICS = (
    *(Op.AtomicAnd, Op.AtomicOr, Op.AtomicExchange, Op.AtomicCompareExchange, Op.AtomicFMinEXT, Op.AtomicFMaxEXT),
    *(Op.AtomicSMin, Op.AtomicSMax, Op.AtomicUMin, Op.AtomicUMax),
)
_NOT_RESOURCES = (StorageClass.UniformConstant, StorageClass.Output)  # an image's handle, and a built-in


def find_reads_of_own_writes(flow: Flow) -> list[Instruction]:
    """Return the reads and atomics of a vertex shader that may go otherwise when a vertex is shaded again."""
    if flow.interface.entry.stage != "vertex" or not flow.writes_resources:
        return []
    accesses = [each for each in flow.graph.accesses if flow.ctx.type_of(each.target).storage not in _NOT_RESOURCES]
    writes = [each for each in accesses if each.writes and flow.places_of(each.target)]
    reads = (each for each in accesses if each.reads and not _is_idempotent(flow, each.instruction))
    return [read.instruction for read in reads if any(_may_overlap(flow, read, write) for write in writes)]


def _is_idempotent(flow: Flow, instruction: Instruction) -> bool:
    ctx = flow.ctx
    return instruction.opcode in _IDEMPOTENT_ATOMICS and not any(map(ctx.function_of, ctx.users(instruction.id)))


def _may_overlap(flow: Flow, first: MemoryAccess, second: MemoryAccess) -> bool:
    """Tell whether two accesses are to one resource, and not plainly to different members of it."""
    if flow.places_of(first.target).isdisjoint(flow.places_of(second.target)):
        return False
    first_origin, second_origin = flow.origin(first.target), flow.origin(second.target)
    if first_origin.root is not second_origin.root or first_origin.root.opcode != Op.Variable:
        return True
    members = zip(flow.members(*first_origin), flow.members(*second_origin), strict=False)
    return all(one == other for one, other in members)


class RepeatedVertices(Instrument):
    """The instrument that runs a vertex shader a second time, where the host asks for a stand-in."""

    def __init__(self, copy: InstrumentedCopy, undefined_values: UndefinedValues) -> None:
        super().__init__(copy)
        self._values, self._reads = undefined_values, set(find_reads_of_own_writes(self.flow))
        self.opcodes = {read.opcode for read in self._reads}
        if self._reads:
            self._times = self.emit.global_variable(StorageClass.Private, self.emit.uint, 1)

    def after(self, visit: Visit) -> None:
        if visit.original not in self._reads:
            return
        emit = self.emit
        condition = Condition(
            strict=emit.constant(emit.boolean, True),
            instead=lambda: self._values.make_stand_in(emit.uint).at_least(emit.load(self._times)),
        )
        self._values.replace(VariableVisit(self.copy, visit.original, self._times), SHADED_TWICE, condition)

    def end_invocation(self) -> None:
        if not self._reads:
            return
        with self.emit.if_(self.emit.load(self._times) > 1):
            self._reset_private_variables()
            self.emit.call(self.copy.wrapper.shader)

    def _reset_private_variables(self) -> None:
        """Emit stores that give the shader's private variables their initial values again."""
        ctx, emit = self.flow.ctx, self.emit
        used = {id for instruction in self.flow.code for id in instruction.operand_ids()}
        for variable in ctx.module.declarations:
            is_private = variable.opcode == Op.Variable and storage_of(ctx, variable) == StorageClass.Private
            if is_private and variable.id in used:
                for initial_value in variable.operand_ids():
                    emit.store(emit.value(variable.id), emit.value(initial_value))
