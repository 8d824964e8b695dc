"""Describes a stored array as every version of the format does, and limits the sizes of arrays."""

from math import prod
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct

from gpuval.base.files import MAX_FILE_BYTES
from gpuval.spirv.reflect.layout import Field

MAX_RECORDING_BYTES = 2 << 30  # of all the arrays that a manifest names
_TYPE = r"(bool|float(?:16|32|64)|u?int(?:8|16|32|64))\[((?:[1-9]\d{0,8}(?:, [1-9]\d{0,8}){0,39})?)\]"
TypeName = Annotated[str, Meta(pattern=rf"\A{_TYPE}\Z")]


class MemberEntry(Struct, omit_defaults=True):
    """The name and the type of one stored member."""

    path: str
    type: TypeName
    kind: Literal["number", "bool", "texel"] = "number"
    grid: Annotated[int, Meta(ge=0)] = 0

    def make_field(self) -> Field:
        """Return the Field that this describes, or raise a ValueError if no member can be so."""
        dtype, shape = parse_type(self.type)
        field = Field(self.path, dtype.str, shape=shape, kind=self.kind, grid=self.grid)
        is_sound_image = field.kind != "texel" or (len(shape) == field.grid + 1 and shape[-1] <= 4)
        if field.array_axes > len(shape) or not is_sound_image:
            raise ValueError(f"{self.path!r} cannot be {self.type}")
        return field


def parse_type(type_name: str) -> tuple[np.dtype[np.generic], tuple[int, ...]]:
    """Split a text such as "float32[128, 4]" into a numpy type and a shape."""
    name, _, counts = type_name[:-1].partition("[")
    return np.dtype(name), tuple(map(int, filter(None, counts.split(","))))


class SizeLimit:
    """Refuses arrays that are too large, alone or together, before they are allocated."""

    def __init__(self) -> None:
        self._room = MAX_RECORDING_BYTES

    def take(self, type_name: str) -> None:
        """Count one more array, and raise a ValueError if it is too much."""
        dtype, shape = parse_type(type_name)
        size = prod(shape) * dtype.itemsize
        self._room -= size
        if size > MAX_FILE_BYTES or self._room < 0:
            raise ValueError(f"{type_name} is over the limit on size")
