"""Follows a pointer back through its access chains to what it points into."""

from collections.abc import Sequence
from typing import NamedTuple

from gpuval.spirv.edit.context import Context
from gpuval.spirv.effects import CHAIN_OPS
from gpuval.spirv.enums import Op, StorageClass
from gpuval.spirv.ir.module import Instruction

# These first step over whole pointees, and then index as any access chain does.
POINTER_CHAINS = (Op.PtrAccessChain, Op.InBoundsPtrAccessChain)
ALL_CHAINS = frozenset({*CHAIN_OPS, *POINTER_CHAINS})


class PointerOrigin(NamedTuple):
    """The start of a pointer's access chains, and the ids of all their indices, outermost first."""

    root: Instruction  # most often a variable or a parameter
    indices: list[int]


def origin_of(ctx: Context, pointer: int) -> PointerOrigin:
    """Return where the pointer starts. A value that is no access chain and no copy is its own root."""
    indices: list[int] = []
    at = ctx.definition(pointer)
    while at.opcode in ALL_CHAINS or at.opcode == Op.CopyObject:
        base, *own_indices = at.args
        if at.opcode in POINTER_CHAINS:
            own_indices = own_indices[1:]
        indices[:0] = own_indices
        at = ctx.definition(base)
    return PointerOrigin(at, indices)


def members_along(ctx: Context, root: Instruction, indices: Sequence[int]) -> tuple[int, ...]:
    """Return the numbers of the struct members that the indices pick, leaving out those of arrays and vectors."""
    members = []
    types = ctx.types
    type_ = types[types[root.type].element]
    for index in indices:
        if type_.opcode == Op.TypeStruct:
            constant = ctx.constants.get(index)
            assert constant  # as SPIR-V demands
            members.append(constant.bits)
            type_ = types[type_.members[constant.bits]]
        else:
            type_ = types[type_.element]
    return tuple(members)


def storage_of(ctx: Context, value: Instruction) -> int | None:
    """Return the storage class that the instruction's result points into, or None if it is no pointer."""
    return ctx.types[value.type].storage if value.type else None


def is_device_address(ctx: Context, value: Instruction) -> bool:
    """Tell whether the instruction's result is a buffer device address."""
    return storage_of(ctx, value) == StorageClass.PhysicalStorageBuffer


def choices_of(instruction: Instruction) -> list[int]:
    """Return the values that an OpPhi or an OpSelect chooses between, and none for any other instruction."""
    if instruction.opcode == Op.Phi:
        return instruction.args[::2]  # each is followed by the block that it comes from
    if instruction.opcode == Op.Select:
        _condition, if_true, if_false = instruction.args
        return [if_true, if_false]
    return []
