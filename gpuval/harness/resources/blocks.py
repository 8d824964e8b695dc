"""The blocks of bytes that a shader reads and writes, and typed views of them."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal

import numpy as np
from msgspec import Struct

from gpuval.compare.arrays import Array
from gpuval.instrument.launch import Inputs
from gpuval.spirv.reflect.layout import Field
from gpuval.spirv.reflect.places import Place

Role = Literal["uniform", "storage", "image", "varying", "attribute", "spec", "target"]


class ResourceBlock(Struct, frozen=True, eq=False):
    """The bytes of one buffer, image, target or set of constants, with the typed fields in them."""

    name: str
    role: Role
    place: Place
    fields: tuple[Field, ...]
    size: int
    output: bool = False
    format: str = ""  # of an image
    default: bytes = b""  # of a specialisation constant; or the byte that fills a target which is no image
    aliases: tuple[str, ...] = ()  # its other names
    views: tuple[Field, ...] = ()  # the same bytes, as other variables at its binding see them
    open_ended: tuple[Field, ...] = ()  # of all those fields, the ones whose extent the shader leaves open


class InputField(Struct, frozen=True, eq=False):
    """One member of a ResourceBlock across all its arrays: one component of it, or with `component` None, all."""

    memory: ResourceBlock
    field: Field
    component: tuple[int, ...] | None = None

    def view(self, data: bytes | bytearray) -> Array:
        index: tuple[Any, ...] = (..., *(self.component or ()))
        return np.asarray(view(self.field, data)[index])

    def get(self, inputs: Inputs) -> Array:
        return self.view(inputs[self.memory.name])

    def set(self, inputs: Inputs, values: Any, where: Any = True) -> Inputs:
        data = bytearray(inputs[self.memory.name])
        with np.errstate(all="ignore"):
            np.copyto(self.view(data), values, casting="unsafe", where=where)
        return inputs | {self.memory.name: bytes(data)}

    def components(self) -> list["InputField"]:
        inner = self.field.shape[self.field.array_axes :]
        return [InputField(self.memory, self.field, index) for index in np.ndindex(inner)]


def view(field: Field, data: bytes | bytearray) -> Array:
    return np.ndarray(field.shape, field.dtype, data, field.offset, field.strides)


def columns(memories: Iterable[ResourceBlock]) -> Iterator[InputField]:
    """What can be given a value: targets start from a fixed one, and the device fills in addresses."""
    for memory in memories:
        if memory.role != "target":
            yield from (InputField(memory, field) for field in memory.fields if field.kind != "pointer")


def views(memories: Iterable[ResourceBlock]) -> Iterator[InputField]:
    return (InputField(memory, field) for memory in memories for field in memory.views if field.kind != "pointer")
