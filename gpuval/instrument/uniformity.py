"""Tells when an index that must be dynamically uniform differs between invocations.

An index into an array of descriptors must be the same in a whole workgroup or draw, or else in each subgroup, unless it
is decorated NonUniform and the module declares the capability. A device's subgroups may be large, and may mix
primitives or instances. So only an index that the shader itself derives from its subgroup is held to the subgroup
alone. An index into an array in push constants must always be uniform.

Shipping shaders get away with two of these faults, which are only tolerated (tolerated.py): the index into push
constants, and the lack of the capability, which some compilers leave out.

An invocation cannot see another's index, so the host compares them. For each use, an invocation sums a hash of the
dynamic instances in which it ran, and the same with the index mixed in. Two that agree in the first sum must agree in
the second.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuval.compare.arrays import Array
from gpuval.instrument.barriers import workgroups_of
from gpuval.instrument.control import Merge, PrivateWord
from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.dynamic_instances import DynamicInstances, mix
from gpuval.instrument.faults import Fault
from gpuval.instrument.guards import Guards, MarkRecords
from gpuval.instrument.launch import Launch
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.records import OWN_ROWS
from gpuval.instrument.subgroups import WITH_SUBGROUPS
from gpuval.instrument.tolerated import ToleratedFaults
from gpuval.instrument.walker import Visit
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.analysis.pointers import ALL_CHAINS
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import BuiltIn, Capability, Decoration, Op, Scope, StorageClass
from gpuval.spirv.ir.grammar import OP_CLASSES, enum_name
from gpuval.spirv.ir.module import Block, Instruction
from gpuval.spirv.memory import accesses_of

NOT_UNIFORM = "a descriptor's index is not dynamically uniform"
_CAPABILITIES = {
    "uniform_buffer": Capability.UniformBufferArrayNonUniformIndexing,
    "storage_buffer": Capability.StorageBufferArrayNonUniformIndexing,
    "sampled_image": Capability.SampledImageArrayNonUniformIndexing,
    "combined_image_sampler": Capability.SampledImageArrayNonUniformIndexing,
    "storage_image": Capability.StorageImageArrayNonUniformIndexing,
    "input_attachment": Capability.InputAttachmentArrayNonUniformIndexing,
    "uniform_texel_buffer": Capability.UniformTexelBufferArrayNonUniformIndexing,
    "storage_texel_buffer": Capability.StorageTexelBufferArrayNonUniformIndexing,
}  # glslang declares none for an array of samplers alone
_MAKING_HANDLES = (*ALL_CHAINS, Op.Load, Op.CopyObject, Op.Image, Op.SampledImage, Op.ImageTexelPointer)
_HANDLE_TYPES = (Op.TypePointer, Op.TypeImage, Op.TypeSampler, Op.TypeSampledImage)


class _IndexUse(NamedTuple):
    """An index that must be uniform wherever some instruction runs."""

    index_id: int
    chain: Instruction  # the access chain that has it
    what: str  # is wrong if it is not, in the words of a message
    is_tolerated: bool = False


class _Sums(NamedTuple):
    """The two counters of one use, and how to tell the records that it was not uniform."""

    instances: PrivateWord
    indices: PrivateWord
    mark: MarkRecords


class UniformIndices(Instrument):
    """The instrument that records what the host needs to compare such indices between invocations."""

    def __init__(
        self, copy: InstrumentedCopy, guards: Guards, tolerated: ToleratedFaults, instances: DynamicInstances
    ) -> None:
        super().__init__(copy)
        self._guards, self._tolerated, self._instances = guards, tolerated, instances
        self._uses = _find_uses(self.flow)
        self.opcodes = {instruction.opcode for instruction in self._uses}
        self._sums: list[_Sums] = []
        self._seen: set[tuple[Block, int]] = set()  # the indices that each block has recorded already
        self.used = bool(self._uses)

    def before(self, visit: Visit) -> None:
        for use in self._uses.get(visit.original, ()):
            if (visit.block, use.index_id) not in self._seen:
                self._seen.add((visit.block, use.index_id))
                self._record(visit.original, use)

    def _record(self, at: Instruction, use: _IndexUse) -> None:
        emit, instance = self.emit, self._instances.context.load()
        if _follows_subgroup(self.flow, at, use.index_id):
            if emit.ctx.module.version < WITH_SUBGROUPS:
                return
            instance = mix(instance) + self._emit_first_active_lane()
        instance = mix(instance)
        sums = _Sums(self.control.counter(Merge.SUM), self.control.counter(Merge.SUM), self._declare_fault(at, use))
        sums.instances.add(instance)
        sums.indices.add(mix(instance + emit.to_uint(self.copy.walker.current(use.index_id))))
        self._sums.append(sums)

    def _emit_first_active_lane(self) -> Value:
        """Emit a number that only the active invocations of one subgroup share."""
        emit = self.emit
        emit.ctx.add_capability(Capability.GroupNonUniformBallot)
        scope = emit.word(Scope.Subgroup)
        return emit(Op.GroupNonUniformBroadcastFirst, scope, self.copy.lane.load(), type=emit.uint)

    def _declare_fault(self, at: Instruction, use: _IndexUse) -> MarkRecords:
        flow = self.flow
        text = f"{use.what} at {flow.where(use.chain)}"
        only_reads = not any(access.writes for access in self.copy.accesses.get(at, ()))
        contained = only_reads and at.opcode != Op.FunctionCall
        fault = Fault(
            "index", text, (use.index_id,), flow.ctx.location(use.chain), contained, needs_uniform_values=True
        )
        if use.is_tolerated:
            return self._tolerated.declare_on_host(fault)
        return self._guards.declare_on_host(use.chain, use.what, fault)

    def mark_faults(self, launch: Launch, records: Array) -> Array:
        """Return the records with a fault in each whose index differs from that of the first invocation like it."""
        if not self._sums:
            return records
        records = records.copy()
        own_records = records[:OWN_ROWS]
        groups = self._number_groups(launch, np.arange(len(own_records))).astype(np.int64)
        for sums in self._sums:
            alike = groups << 32 | own_records[:, sums.instances.column]
            _, firsts, keys = np.unique(alike, return_index=True, return_inverse=True)
            indices = own_records[:, sums.indices.column]
            sums.mark(own_records, indices != indices[firsts[keys]])
        return records

    def _number_groups(self, launch: Launch, lanes: Array) -> Array:
        """Return for each lane the number of its workgroup, or in a draw that of its view."""
        if self.flow.interface.entry.has_workgroups:
            return workgroups_of(lanes, self.flow, launch)
        return lanes // launch.header.view_stride if launch.multiview else np.zeros_like(lanes)


def _find_uses(flow: Flow) -> dict[Instruction, list[_IndexUse]]:
    """Return the instructions that access memory through an index which must be uniform, and may not be."""
    if not any(each.count is not None or each.kind == "push_constant" for each in flow.interface.resources):
        return {}
    found = {}
    for instruction in flow.code:
        handles = list_handles_used(flow, instruction)
        if instruction.opcode == Op.FunctionCall:  # the function is taken to use those that it is given
            _function, *arguments = instruction.args
            handles = [argument for argument in arguments if flow.ctx.type_of(argument).opcode in _HANDLE_TYPES]
        uses = [use for handle in handles for use in _trace_indices(flow, handle) if _may_differ(flow, use.index_id)]
        if uses:
            found[instruction] = uses
    return found


def _may_differ(flow: Flow, index: int) -> bool:
    return not (flow.ctx.constants.get(index) or flow.graph.is_uniform(index))


def list_handles_used(flow: Flow, instruction: Instruction) -> list[int]:
    """Return the pointers and images that an instruction accesses or queries."""
    ctx = flow.ctx
    is_on_image = OP_CLASSES[instruction.opcode] == "Image" and instruction.opcode not in _MAKING_HANDLES
    if is_on_image or instruction.opcode == Op.ArrayLength:
        return instruction.operand_ids()[:1]
    targets = (access.target for access in accesses_of(ctx, instruction))
    return [
        each for each in targets if ctx.type_of(each).storage != StorageClass.UniformConstant
    ]  # not an image's load


def _trace_indices(flow: Flow, handle: int, is_marked: bool = False) -> Iterator[_IndexUse]:
    """Follow a pointer or an image back to its variables, and yield the indices on the way that must be uniform.

    Compilers differ in where on that way they put NonUniform, and drivers take it anywhere.
    """
    ctx, definition = flow.ctx, flow.ctx.definition(handle)
    if definition.opcode not in _MAKING_HANDLES:
        return
    is_marked = is_marked or _is_non_uniform(flow, handle)
    base, *further = definition.operand_ids()
    if definition.opcode == Op.Load and ctx.type_of(base).storage != StorageClass.UniformConstant:
        return  # it loads a device address, and that load is a use of its own
    yield from _trace_indices(flow, base, is_marked)
    if definition.opcode == Op.SampledImage:
        yield from _trace_indices(flow, further[0], is_marked)
    elif definition.opcode in ALL_CHAINS and ctx.type_of(base).storage == StorageClass.PushConstant:
        what = "an index into push constants is not dynamically uniform"
        yield from (
            _IndexUse(index, definition, what, is_tolerated=True) for index in _list_array_indices(flow, definition)
        )
    elif definition.opcode in ALL_CHAINS and further:
        arrays = (each for each in flow.interface.resources if each.variable == base and each.count is not None)
        if array := next(arrays, None):
            index, capability = further[0], _CAPABILITIES.get(array.kind)
            if not (is_marked or _is_non_uniform(flow, index)):
                yield _IndexUse(index, definition, f"{NOT_UNIFORM}, and lacks NonUniform")
            elif capability and not ctx.has_capability(capability):
                lacking = enum_name(Capability, capability)
                yield _IndexUse(index, definition, f"{NOT_UNIFORM}, and the module lacks {lacking}", is_tolerated=True)


def _is_non_uniform(flow: Flow, id: int) -> bool:
    return flow.ctx.decoration(id, Decoration.NonUniform) is not None


def _list_array_indices(flow: Flow, chain: Instruction) -> Iterator[int]:
    """Yield those indices of an access chain that go into an array, and not into a struct, a matrix or a vector."""
    types = flow.ctx.types
    base, *indices = chain.args
    indexed = types[flow.ctx.type_of(base).element]
    for index in indices:
        if indexed.opcode == Op.TypeArray:
            yield index
        indexed = types[indexed.members[flow.layout.integer(index)] if indexed.members else indexed.element]


def _follows_subgroup(flow: Flow, use: Instruction, index: int) -> bool:
    """Tell whether the subgroup has a say in an index or in whether its use runs, as in a loop that scalarises it."""
    block = flow.ctx.block_of(use)
    assert block
    subgroup_id = flow.interface.builtins.get(BuiltIn.SubgroupId)
    behind = flow.behind([flow.ctx.definition(index), block.label])
    return any(OP_CLASSES[each.opcode] in ("Group", "Non-Uniform") or each.id == subgroup_id for each in behind)
