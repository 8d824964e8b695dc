"""Converts between the length of a buffer's runtime array and the buffer's size in bytes."""

from functools import cached_property
from math import ceil, prod

from msgspec import Struct

from gpuval.harness.resources.pins import Pins
from gpuval.spirv.reflect.interface import Resource
from gpuval.spirv.reflect.layout import Field, Layout


class BufferView(Struct, frozen=True, dict=True):
    """One variable's view of a buffer. Several variables may share a binding, each with a type of its own."""

    layout: Layout
    resource: Resource
    name: str

    def fields(self, length: int) -> tuple[Field, ...]:
        """Return its fields, with so many elements in its runtime array."""
        ctx, resource = self.layout.ctx, self.resource
        # The members of a block with no instance name stand alone in the shader.
        is_bare = not ctx.name(resource.variable) and ctx.member_name(resource.type, 0) and resource.count is None
        return self.layout.fields(resource.type, "" if is_bare else self.name, length)

    @cached_property
    def open_ended(self) -> list[Field]:
        """The fields of its runtime array, with one element."""
        return [one for one, two in zip(self.fields(1), self.fields(2), strict=True) if one.shape != two.shape]

    def length_in(self, size: int) -> int:
        """Return how many elements fit in a buffer of this size."""
        first = min(self.open_ended, key=lambda field: field.offset, default=None)
        return max(1, (size - first.offset) // first.strides[0]) if first else 1

    def length_for(self, size: int) -> int:
        """Return how many elements make the buffer at least this large."""
        stride = self.open_ended[0].strides[0]
        return self.length_in(size + stride - 1)

    def pinned_length(self, pins: Pins) -> int | None:
        """Return the length that the user gave, as a size or by the values of a whole array, or None."""
        if self.name in pins.sizes:
            return pins.sizes[self.name][0]
        for field in self.open_ended:
            if field.name in pins.sizes:
                return pins.sizes[field.name][0]
            value = pins.values.get(field.name)
            if value is None and len(self.fields(1)) == 1:  # a block with one member answers to its own name too
                value = pins.values.get(self.name)
            if value is not None and value.ndim and value.shape != field.shape[1:]:  # more than one element's worth
                return max(1, value.size // prod(field.shape))
        return None


def size_of(fields: tuple[Field, ...]) -> int:
    """Return the bytes of a buffer with these fields, in whole words.

    A runtime array's length is worked out from the buffer's size, so its last element must have its padding too.
    """
    ends = [4, *(field.end for field in fields)]
    if fields and fields[-1].array_axes:
        last = fields[-1]
        array_path = last.path.partition("[]")[0] + "[]"
        array_start = min(field.offset for field in fields if field.path.startswith(array_path))
        ends.append(array_start + last.shape[0] * last.strides[0])
    return 4 * ceil(max(ends) / 4)
