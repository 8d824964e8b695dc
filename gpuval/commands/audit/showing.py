"""Puts into words the memory that a hazard touches, the outputs that it reaches, and the inputs that show it."""

from collections.abc import Iterable

import numpy as np

from gpuval.commands.audit.trial import AuditTrial
from gpuval.compare.arrays import Array
from gpuval.engine.differences import Output
from gpuval.harness.resources.blocks import InputField
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op, StorageClass
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.memory import MemoryAccess, accesses_of

_MAX_SHOWN = 6  # inputs


def find_access(flow: Flow, instruction: Instruction) -> MemoryAccess:
    """Return the access that an instruction makes to memory. Of a copy, that is its write."""
    return accesses_of(flow.ctx, instruction)[-1]


def find_storage(flow: Flow, instruction: Instruction) -> int | None:
    """Return the StorageClass that an instruction accesses, or None for an image."""
    return flow.ctx.type_of(find_access(flow, instruction).target).storage


def list_conditions(instructions: Iterable[Instruction]) -> list[int]:
    """Return the id of the condition or the selector of each branch among these instructions."""
    return [each.operand_ids()[0] for each in instructions if each.opcode in (Op.BranchConditional, Op.Switch)]


def name_outputs_after(trial: AuditTrial, instruction: Instruction) -> tuple[str, ...]:
    """Name the outputs that an instruction can reach by the code. It is for what has no value to follow in a run."""
    flow, names = trial.flow, list[str]()
    dependents = flow.graph.forward_slice([instruction])
    for write in flow.output_writes:
        if write not in dependents:
            continue
        if find_storage(flow, write) == StorageClass.Output:
            names.append(name_memory(flow, write))
        else:
            names += [output.field.name for output in trial.setup.outputs if may_write(trial, write, output)]
    return tuple(dict.fromkeys(names))


def may_write(trial: AuditTrial, write: Instruction, output: Output) -> bool:
    """Tell whether an instruction may write to this output."""
    flow = trial.flow
    block = next(each for each in trial.setup.builder.outputs if each.name == output.label)
    if block.role == "target":
        return find_storage(flow, write) == StorageClass.Output
    target = find_access(flow, write).target
    root, indices = flow.origin(target)
    members = flow.members(root, indices) if root.opcode == Op.Variable and not block.views else ()
    return block.place in flow.places_of(target) and output.field.members[: len(members)] == members


def name_memory(flow: Flow, instruction: Instruction) -> str:
    """Name the variable that an instruction accesses, with the member if it is a struct."""
    ctx = flow.ctx
    root, indices = flow.origin(find_access(flow, instruction).target)
    while root.opcode in (Op.Load, Op.ImageTexelPointer):  # an image is loaded from its variable first
        root, indices = flow.origin(root.operand_ids()[0])
    block = ctx.types[ctx.types[root.type].element or root.type]
    member = ctx.member_name(block.id, flow.layout.integer(indices[0])) if block.members and indices else ""
    return ".".join(filter(None, (ctx.name(root.id), member))) or f"%{root.id}"


def describe_inputs(trial: AuditTrial, ids: Iterable[int], lane: int) -> dict[str, str]:
    """Return, by name, the inputs that these values come from in one invocation, and then that invocation's place."""
    builder = trial.setup.builder
    fields = [*builder.free, *(field for field, _ in builder.pinned)]
    feeding = [
        each
        for place, members in trial.flow.sources(ids)
        for each in fields
        if each.block.place == place and each.field.members[: len(members)] == members
    ]
    z, y, x = map(int, np.unravel_index(lane, builder.grid[::-1]))
    described = {
        each.field.name: _describe_input(trial, each, x, y) for each in list(dict.fromkeys(feeding))[:_MAX_SHOWN]
    }
    stage = trial.flow.interface.entry.stage
    if stage == "fragment":
        return described | {"pixel": f"({x}, {y})"}
    if stage == "vertex":
        return described | {"vertex": str(x)}
    return described | {"invocation": f"({x}, {y}, {z})"}


def _describe_input(trial: AuditTrial, input: InputField, x: int, y: int) -> str:
    """Return an input's value at one pixel or vertex, or all of it if it is the same for each."""
    values, zoom = input.get(trial.inputs), trial.setup.builder.options.variation.zoom
    if input.block.role == "varying" and zoom:  # it is interpolated across a triangle of several pixels
        return f"about {_format_values(values[y // zoom, x // zoom])}"
    if input.block.role == "varying":
        return _format_values(values[y, x])
    if input.block.role == "attribute" and trial.flow.interface.entry.stage == "vertex":
        return _format_values(values[x])
    return _format_values(values)


def _format_values(values: Array) -> str:
    if values.size > 16 or values.ndim > 2:
        return f"values from {values.min():.4g} to {values.max():.4g}"
    if values.ndim:
        return f"({', '.join(map(_format_values, values))})"
    return f"{values:.4g}" if values.dtype.kind == "f" else str(values)
