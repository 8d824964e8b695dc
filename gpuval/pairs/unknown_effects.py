"""Finds the changes that could matter to an instruction whose effect on memory gpuval does not know.

No instrument follows such an instruction. It could race, go out of bounds or write something that is never compared,
and the runs would look the same.
"""

from collections.abc import Iterator, Sequence

from gpuval.pairs.entry_points import EntryPointPair
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import StorageClass
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.memory import accesses_of, barrier_of

# No other invocation can write these: they are read-only, or each invocation has its own.
_NEVER_SHARED = (
    StorageClass.Function,
    StorageClass.Private,
    StorageClass.Input,
    StorageClass.Output,
    StorageClass.PushConstant,
    StorageClass.UniformConstant,
)


def changes_affecting_unknown_effects(pair: EntryPointPair) -> Iterator[str]:
    """Yield a sentence on the first unknown instruction that a change could matter to, if there is one."""
    for flow, changed in pair.changed_code():
        unknown = [each for each in flow.graph.unknown if each.origin in flow.live_code]
        if unknown and (found := _first_affected(flow, changed, unknown)):
            instruction, how = found
            name = flow.ctx.mnemonic(instruction)
            yield f"gpuval does not know what {name} at {flow.where(instruction)} does to memory, and {how}"
            return


def _first_affected(
    flow: Flow, changed: Sequence[Instruction], unknown: Sequence[Instruction]
) -> tuple[Instruction, str] | None:
    """Return one of the unknown instructions, and how the change bears on it."""
    for affected, how in (
        (set(changed), "it was changed"),
        (flow.graph.forward_slice(changed), "changed code reaches it"),
    ):
        if instruction := next((each for each in unknown if each in affected), None):
            return instruction, how
    # An unknown instruction may touch or order any shared memory, so each barrier and shared access bears on it.
    for instruction in changed:
        if barrier_of(instruction):
            return unknown[0], f"the barrier at {flow.where(instruction)} was changed"
        if _accesses_shared_memory(flow, instruction):
            return unknown[0], f"the access at {flow.where(instruction)} was changed"
    return None


def _accesses_shared_memory(flow: Flow, instruction: Instruction) -> bool:
    """Tell whether the instruction reads or writes memory that other invocations may write."""
    for access in accesses_of(flow.ctx, instruction):
        storage = flow.ctx.type_of(access.target).storage
        if storage == StorageClass.Workgroup:
            return True
        if storage in _NEVER_SHARED:
            continue
        if flow.places_of(access.target) & flow.written:
            return True
    return False
