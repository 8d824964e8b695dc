"""Fills workgroup memory with stand-ins before the shader starts, to see which outputs follow what it never wrote."""

from math import prod

from gpuval.instrument.emit import IdEmitter
from gpuval.instrument.undefined_values import UndefinedValues
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op, Scope, StorageClass
from gpuval.spirv.ir.module import Instruction

_ORDERS_WORKGROUP_MEMORY = 0x108


def fill_workgroup_memory(emit: IdEmitter, flow: Flow, undefined_values: UndefinedValues, place: int) -> bool:
    """`place` is the invocation's number in its workgroup. Returns whether all of it could be filled."""
    accesses = (i for i in flow.code if i.opcode == Op.Load or "Atomic" in i.name)
    first_reads: dict[Instruction, Instruction] = {}
    for read in accesses:
        if flow.ctx.type_of(read.args[0]).storage == StorageClass.Workgroup:
            first_reads.setdefault(flow.origin(read.args[0])[0], read)
    unset = {root: read for root, read in first_reads.items() if root.opcode != Op.Variable or len(root.args) < 2}
    filled = [
        root.opcode == Op.Variable and _fill(emit, flow, undefined_values, root, read, place)
        for root, read in unset.items()
    ]
    scope = emit.word(Scope.Workgroup)
    emit(Op.ControlBarrier, 0, scope, scope, emit.word(_ORDERS_WORKGROUP_MEMORY))
    return all(filled)


def _fill(
    emit: IdEmitter, flow: Flow, undefined_values: UndefinedValues, variable: Instruction, read: Instruction, place: int
) -> bool:
    types, lengths = flow.ctx.types, []
    leaf = types[types[variable.type].element]
    while leaf.opcode == Op.TypeArray:
        lengths.append(flow.layout.length(leaf.id))
        leaf = types[leaf.element]
    if not (value := undefined_values.on_demand(leaf.id, "workgroup memory is read before it is written", read)):
        return False
    with emit.counting(place, prod(lengths), prod(flow.interface.local_size)) as number:
        indices = []
        for at, length in enumerate(lengths):
            row = emit(Op.UDiv, emit.uint, number, emit.word(max(prod(lengths[at + 1 :]), 1)))
            indices.append(emit(Op.UMod, emit.uint, row, emit.word(max(length, 1))))
        pointer = emit(Op.AccessChain, emit.pointer(StorageClass.Workgroup, leaf.id), variable.id, *indices)
        emit(Op.Store, 0, pointer, value)
    return True
