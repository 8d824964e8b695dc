"""Checks that one application can feed a remapped rewrite: it cannot put two things in the same place.

The bridge takes each resource of the rewrite apart from the others, and would so hide such a clash.
"""

from collections.abc import Iterable, Iterator
from itertools import combinations
from math import inf
from typing import TYPE_CHECKING

from msgspec import Struct

from gpuval.pairs.interface.changes import InterfaceChange
from gpuval.spirv.reflect.interface import Resource
from gpuval.spirv.reflect.places import describe_place

if TYPE_CHECKING:
    from gpuval.pairs.interface.members import BufferMember


class Claim(Struct, frozen=True):
    """Something that a rewrite expects the application to put at a binding, or in some bytes there."""

    place: str
    part: str  # of a descriptor: "sampler", "image" or "bytes"
    name: str
    source: str  # where the original has it. It is the same for members that keep their distance from each other
    start: int = 0
    end: float = inf


def claim_descriptor(new: Resource, old: Resource) -> Claim:
    part = "sampler" if new.kind == "sampler" else "image"
    return Claim(describe_place(new), part, new.name, describe_place(old))


def claim_bytes(new: "BufferMember", source: Resource | None, shift: int = 0) -> Claim:
    """Claim a member's first element, which the original has `shift` bytes further on. With no source, it is new."""
    field, arrays = new.field, new.field.array_axes
    inner = zip(field.shape[arrays:], field.strides[arrays:], strict=True)
    end = field.offset + field.itemsize + sum((count - 1) * stride for count, stride in inner)
    origin = f"{describe_place(source)}, {shift}" if source else field.name
    return Claim(describe_place(new.resource), "bytes", new.path, origin, field.offset, end)


def find_clashes(claims: Iterable[Claim]) -> Iterator[InterfaceChange]:
    by_place: dict[str, list[Claim]] = {}
    for claim in dict.fromkeys(claims):
        by_place.setdefault(claim.place, []).append(claim)
    for first, second in (pair for there in by_place.values() for pair in combinations(there, 2)):
        overlap = first.part == second.part and first.start < second.end and second.start < first.end
        mixes_kinds = (first.part == "bytes") != (second.part == "bytes")
        if mixes_kinds or (overlap and first.source != second.source):
            where = f"byte {second.start} of {second.place}" if first.part == second.part == "bytes" else second.place
            yield InterfaceChange(second.name, f"apart from {first.name}", f"with it at {where}", can_remap=False)
