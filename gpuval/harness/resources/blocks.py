"""The blocks of bytes that a shader reads and writes, and typed views of them."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal

import numpy as np
from msgspec import Struct

from gpuval.compare.arrays import Array
from gpuval.instrument.launch import Inputs
from gpuval.spirv.analysis.dependence import Source
from gpuval.spirv.reflect.layout import Field
from gpuval.spirv.reflect.places import Place
from gpuval.spirv.tools.declared_ranges import DeclaredRange

Role = Literal["uniform", "storage", "image", "varying", "attribute", "spec", "target"]


class ResourceBlock(Struct, frozen=True, eq=False):
    """The bytes of one buffer, image, render target or specialisation constant, with the typed fields in them."""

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
    """One input that can be given a value: a member of a ResourceBlock, in every element of the arrays around it.

    In `buffer { Light lights[]; }`, the `color` of all the lights is one InputField.
    """

    block: ResourceBlock  # the block that holds it
    field: Field  # its type, and its layout in that block
    component: tuple[int, ...] | None = None  # one component of a vector or a matrix, or None for all
    declared: DeclaredRange | None = None  # what the source allows; only an input that the user left free has one

    @property
    def role(self) -> Role:
        return self.block.role

    @property
    def source(self) -> Source:
        """Its name in the dependence graph."""
        return self.block.place, self.field.members

    @property
    def spec_id(self) -> int | None:
        """Its SpecId, if it is a specialisation constant."""
        return self.block.place[1] if self.role == "spec" else None

    @property
    def default(self) -> Any:
        """The value that the module gives a specialisation constant, and 0 for any other input."""
        return np.frombuffer(self.block.default, self.field.dtype)[0] if self.role == "spec" else 0

    @property
    def is_float(self) -> bool:
        return holds_floats(self.field)

    @property
    def is_bool(self) -> bool:
        return self.field.kind == "bool"

    @property
    def in_array(self) -> bool:
        return self.field.array_axes > 0

    @property
    def element_shape(self) -> tuple[int, ...]:
        """The shape of one element: empty for a scalar, one number for a vector, and two for a matrix."""
        return self.field.shape[self.field.array_axes :]

    def is_part_of(self, source: Source) -> bool:
        """Tell whether it is the input that a source of the dependence graph names, or lies within that."""
        place, members = source
        if self.block.place != place:
            return False
        # Through another view of the buffer, the members may stand for any of its bytes.
        return bool(self.block.views) or self.field.members[: len(members)] == members

    def view(self, data: bytes | bytearray) -> Array:
        """Return its values as an array that shares the bytes of its block."""
        index: tuple[Any, ...] = (..., *(self.component or ()))
        return np.asarray(view(self.field, data)[index])

    def get(self, inputs: Inputs) -> Array:
        """Return its values in these inputs."""
        return self.view(inputs[self.block.name])

    def set(self, inputs: Inputs, values: Any, where: Any = True) -> Inputs:
        """Return a copy of the inputs in which it has these values, in the elements that the mask `where` picks.

        A value outside its declared range becomes the nearest inside, so no search or repair can leave that.
        """
        if self.declared:
            values = keep_within(self.declared, values)
        data = bytearray(inputs[self.block.name])
        with np.errstate(all="ignore"):
            np.copyto(self.view(data), values, casting="unsafe", where=where)
        return inputs | {self.block.name: bytes(data)}

    def components(self) -> list["InputField"]:
        """Return an InputField for each of its scalar components."""
        return [InputField(self.block, self.field, index, self.declared) for index in np.ndindex(self.element_shape)]


def keep_within(declared: DeclaredRange, values: Any) -> Array:
    """Return the nearest values that a parameter can have. NaN becomes its default."""
    inside = np.clip(np.nan_to_num(np.asarray(values, np.float64), nan=declared.default), declared.low, declared.high)
    if not declared.whole_step:
        return np.asarray(inside)
    on_step = declared.low + np.rint((inside - declared.low) / declared.whole_step) * declared.whole_step
    return np.asarray(np.where(inside == declared.default, inside, np.minimum(on_step, declared.high)))


def holds_floats(field: Field) -> bool:
    return field.dtype[1] == "f"  # a dtype such as "<f4"


def view(field: Field, data: bytes | bytearray) -> Array:
    """Return a field's values as an array that shares the bytes of its block."""
    return np.ndarray(field.shape, field.dtype, data, field.offset, field.strides)


def input_fields(blocks: Iterable[ResourceBlock]) -> Iterator[InputField]:
    """Yield all that can be given a value. Targets start from a fixed one, and the device fills in addresses."""
    for block in blocks:
        if block.role != "target":
            yield from (InputField(block, field) for field in block.fields if field.kind != "pointer")


def views(blocks: Iterable[ResourceBlock]) -> Iterator[InputField]:
    """Yield the fields of the further variables that share a binding with each block."""
    return (InputField(block, field) for block in blocks for field in block.views if field.kind != "pointer")
