"""What a hazard tells of where it is, the outputs that it reaches, and the inputs that show it."""

from collections.abc import Iterable

import numpy as np

from gpuval.commands.audit.trial import AuditTrial
from gpuval.compare.arrays import Array
from gpuval.engine.differences import Output
from gpuval.harness.resources.blocks import InputField
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op, StorageClass
from gpuval.spirv.ir.module import Instruction

_MAX_SHOWN = 6


def outputs_after(trial: AuditTrial, instruction: Instruction) -> tuple[str, ...]:
    """Those that it can reach by the code, for what has no value to follow in a run."""
    flow, names = trial.flow, list[str]()
    for write in (each for each in flow.output_writes if instruction in flow.behind([each])):
        if flow.ctx.type_of(write.args[0]).storage == StorageClass.Output:
            names.append(memory_named(flow, write))
        else:
            names += (each.field.name for each in trial.setup.outputs if may_write(trial, write, each))
    return tuple(dict.fromkeys(names))


def may_write(trial: AuditTrial, write: Instruction, output: Output) -> bool:
    flow, block = trial.flow, next(each for each in trial.setup.builder.outputs if each.name == output.label)
    if block.role == "target":
        return flow.ctx.type_of(write.args[0]).storage == StorageClass.Output
    root, indices = flow.origin(write.args[0])
    path = flow.members(root, indices) if root.opcode == Op.Variable and not block.views else ()
    return block.place in flow.places_of(write.args[0]) and output.field.members[: len(path)] == path


def memory_named(flow: Flow, access: Instruction) -> str:
    ctx, (root, indices) = flow.ctx, flow.origin(access.args[0])
    while root.opcode in (Op.Load, Op.ImageTexelPointer):
        root, indices = flow.origin(root.args[0])
    block = ctx.types[ctx.types[root.type].element or root.type]
    member = ctx.member_name(block.id, flow.layout.integer(indices[0])) if block.members and indices else ""
    return ".".join(filter(None, (ctx.name(root.id), member))) or f"%{root.id}"


def inputs_behind(trial: AuditTrial, ids: Iterable[int], lane: int) -> dict[str, str]:
    """The invocation, and the inputs that these values come from there."""
    builder, sources = trial.setup.builder, trial.flow.sources(ids)
    columns = [*builder.free, *(column for column, _ in builder.pinned)]
    feeding = (
        column
        for place, members in sources
        for column in columns
        if column.memory.place == place and column.field.members[: len(members)] == members
    )
    z, y, x = map(int, np.unravel_index(lane, builder.grid[::-1]))
    stage = trial.flow.interface.entry.stage
    where = {"fragment": {"pixel": f"({x}, {y})"}, "vertex": {"vertex": str(x)}}.get(
        stage, {"invocation": f"({x}, {y}, {z})"}
    )
    shown = list(dict.fromkeys(feeding))[:_MAX_SHOWN]
    return {column.field.name: _value(trial, column, x, y) for column in shown} | where


def _value(trial: AuditTrial, column: InputField, x: int, y: int) -> str:
    values, zoom = column.get(trial.inputs), trial.setup.builder.options.variation.zoom
    if column.memory.role == "varying":
        values = values[y // (zoom or 1), x // (zoom or 1)]
        return "about " * bool(zoom) + _text(values)
    if column.memory.role == "attribute" and trial.flow.interface.entry.stage == "vertex":
        return _text(values[x])
    return _text(values)


def _text(values: Array) -> str:
    if values.size > 16 or values.ndim > 2:
        return f"values from {values.min():.4g} to {values.max():.4g}"
    return (
        f"({', '.join(map(_text, values))})"
        if values.ndim
        else f"{values:.4g}"
        if values.dtype.kind == "f"
        else str(values)
    )
