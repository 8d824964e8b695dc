"""Lists the members of a buffer or of the push constants, with how the code uses each."""

from typing import NamedTuple

from gpuval.pairs.interface.changes import name_type
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op
from gpuval.spirv.reflect.interface import Resource
from gpuval.spirv.reflect.layout import Field
from gpuval.spirv.reflect.places import resource_place

BUFFER_KINDS = ("uniform_buffer", "storage_buffer", "push_constant")
RUNTIME_LENGTH = 2  # that a runtime array is taken to have, so that its stride is part of its layout
_MATRIX_OPERAND: dict[int, int] = {Op.MatrixTimesVector: 0, Op.VectorTimesMatrix: 1}
_TRANSPOSING_LANGUAGES = (5, 11)  # HLSL and Slang, as OpSource numbers them


class BufferMember(NamedTuple):
    """One scalar, vector or matrix of a buffer, across all the arrays around it."""

    flow: Flow
    resource: Resource
    field: Field  # its path starts inside the block
    is_used: bool  # an access that can matter covers it, perhaps with the rest of a struct
    is_named: bool  # such an access is to this member alone

    @property
    def path(self) -> str:
        return f"{self.resource.name}.{self.field.path}"

    @property
    def own_name(self) -> str:
        """Its name without those of the structs around it. It is empty if the module has no names."""
        name = self.field.name.rpartition(".")[2]
        return "" if name == f"_{self.field.members[-1]}" else name

    @property
    def element_shape(self) -> tuple[int, ...]:
        return self.field.shape[self.field.array_axes :]

    @property
    def order(self) -> str:
        """The words "row major" or "column major", and an empty string for what is no matrix."""
        if len(self.element_shape) != 2:
            return ""
        return "column major" if self.field.strides[-1] == self.field.itemsize else "row major"

    @property
    def layout(self) -> str:
        """Its type, and where it lies."""
        field, arrays = self.field, self.field.array_axes
        text = f"{name_type(field.dtype, self.element_shape)} at byte {field.offset}"
        if self.order:
            text += f", {self.order} with a stride of {max(field.strides[-2:])}"
        for axis in reversed(range(arrays)):
            count = "" if self.is_open_ended and not axis else f" {field.shape[axis]} times"
            text += f",{count} every {field.strides[axis]} bytes"
        return text

    def overlaps(self, other: "BufferMember") -> bool:
        """Tell whether the spans from the first byte to the last meet. A runtime array has no last byte."""
        return not (self._ends_before(other.field.offset) or other._ends_before(self.field.offset))

    def _ends_before(self, offset: int) -> bool:
        return self.field.end <= offset and not self.is_open_ended

    @property
    def is_open_ended(self) -> bool:
        types = self.flow.ctx.types
        outermost = types[self.resource.type].members[self.field.members[0]]
        return types[outermost].opcode == Op.TypeRuntimeArray


def list_members(flow: Flow, resource: Resource) -> list[BufferMember]:
    paths = _find_used_paths(flow, resource)
    members = []
    for field in flow.layout.fields(resource.type, "", RUNTIME_LENGTH):
        is_used = any(field.members[:length] in paths for length in range(len(field.members) + 1))
        members.append(BufferMember(flow, resource, field, is_used, is_named=field.members in paths))
    return members


def _find_used_paths(flow: Flow, resource: Resource) -> set[tuple[int, ...]]:
    """Return the struct members that lead to each access which can matter. An empty path stands for all."""
    paths: set[tuple[int, ...]] = set()
    for access in flow.graph.accesses:
        instruction = access.instruction
        can_matter = instruction.origin in flow.live_code and (access.writes or instruction not in flow.idle)
        if can_matter and resource_place(resource) in flow.places_of(access.target):
            root, indices = flow.origin(access.target)
            if root.id == resource.variable:
                paths.add(flow.members(root, indices))
            elif root.opcode != Op.Variable:  # a parameter, or a choice between pointers
                paths.add(())
    return paths


def is_turned(before: BufferMember, after: BufferMember) -> bool:
    """Tell whether one module declares a matrix as the transpose of the other's, and turns its products round.

    DXC and Slang always do that. The same bytes then give the same results.
    """
    if not (before.order and after.order) or before.order == after.order:
        return False
    if before.element_shape != after.element_shape:
        return before.element_shape == after.element_shape[::-1]
    if _is_from_transposing_language(before.flow) != _is_from_transposing_language(after.flow):
        return True
    sides = _find_sides(before), _find_sides(after)
    return all(sides) and sides[0].isdisjoint(sides[1])


def _is_from_transposing_language(flow: Flow) -> bool:
    sources = (each for each in flow.ctx.module.sources if each.opcode == Op.Source)
    return any(each.args[0] in _TRANSPOSING_LANGUAGES for each in sources)


def _find_sides(member: BufferMember) -> set[int]:
    """Return on which sides of a vector the matrix is multiplied, by itself or as a part of a product."""
    flow, place, sides = member.flow, resource_place(member.resource), set()
    for product in flow.code:
        if (side := _MATRIX_OPERAND.get(product.opcode)) is not None:
            for source, path in flow.graph.source_set([product.args[side]]):
                if source == place and member.field.members[: len(path)] == path:
                    sides.add(side)
    return sides


def has_same_bytes(before: BufferMember, after: BufferMember) -> bool:
    """Tell whether two members mean the same by the same bytes. Slang has an array of vectors for a matrix."""
    old, new = before.field, after.field
    if old.offset != new.offset or name_type(old.dtype, keep_sign=False) != name_type(new.dtype, keep_sign=False):
        return False
    old_axes, new_axes = (list(zip(field.shape, field.strides, strict=True)) for field in (old, new))
    return old_axes == new_axes or (old_axes == [*new_axes[:-2], *reversed(new_axes[-2:])] and is_turned(before, after))
