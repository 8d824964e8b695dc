"""Puts into words the memory that a hazard touches, the outputs that it reaches, and the inputs that show it."""

from collections.abc import Iterable

import numpy as np

from gpuval.commands.audit.trial import AuditTrial
from gpuval.engine.differences import Output
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op, StorageClass
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.memory import MemoryAccess, accesses_of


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
    places, by_any_member = trial.setup.find_places(output)
    if not places:
        return find_storage(flow, write) == StorageClass.Output
    target = find_access(flow, write).target
    root, indices = flow.origin(target)
    members = flow.members(root, indices) if root.opcode == Op.Variable and not by_any_member else ()
    return bool(places & flow.places_of(target)) and output.field.members[: len(members)] == members


def name_memory(flow: Flow, instruction: Instruction) -> str:
    """Name the variable that an instruction accesses, with the member if it is a struct."""
    ctx = flow.ctx
    root, indices = flow.origin(find_access(flow, instruction).target)
    while root.opcode in (Op.Load, Op.ImageTexelPointer):  # an image is loaded from its variable first
        root, indices = flow.origin(root.operand_ids()[0])
    block = ctx.types[ctx.types[root.type].element or root.type]
    member = ctx.member_name(block.id, flow.layout.integer(indices[0])) if block.members and indices else ""
    return ".".join(filter(None, (ctx.name(root.id), member))) or f"%{root.id}"


def describe_inputs(trial: AuditTrial, ids: Iterable[int], lane: int | None) -> dict[str, str]:
    """Return, by name, the inputs that these values come from in one invocation, and then that invocation's place.

    With no `lane`, the invocation is not known, and only what is the same for all is told.
    """
    launch, sources = trial.setup.launch, trial.flow.sources(ids)
    z, y, x = map(int, np.unravel_index(lane or 0, launch.grid[::-1]))
    if lane is None:
        return trial.setup.describe_values(trial.inputs, [each for each in sources if each[0][0] != "input"], x, y)
    described, stage = trial.setup.describe_values(trial.inputs, sources, x, y), trial.flow.interface.entry.stage
    if trial.setup.is_captured:
        x += launch.header.first_column
    if stage == "fragment":
        return described | {"pixel": f"({x}, {y})"}
    if stage == "vertex":
        return described | {"vertex": str(x)}
    return described | {"invocation": f"({x}, {y}, {z})"}
