"""What a user fixes instead of leaving it to the harness, by the names in the shader."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from math import prod

import numpy as np
from msgspec import Struct

from gpuval.base.errors import InputError
from gpuval.compare.arrays import Array
from gpuval.harness.resources.blocks import InputField, ResourceBlock, columns, views
from gpuval.harness.resources.formats import USUAL_FORMATS, Fit, texel


class Pins(Struct, frozen=True, eq=False):
    """What the user fixed for running a shader."""

    entry: str | None = None
    stage: str | None = None  # of that entry point
    groups: tuple[int, int, int] | None = None
    size: tuple[int, int] | None = None  # of the framebuffer
    # One number fills a member. An array also sets the length of a runtime array, or the size of an image.
    values: Mapping[str, Array] = {}
    sizes: Mapping[str, tuple[int, ...]] = {}  # (length,), or (width, height[, depth])
    formats: Mapping[str, str] = {}
    filter: str | None = None  # "nearest" or "linear"
    vertex: bytes | None = None  # a vertex shader to use instead of the generated one
    vertices: int | None = None
    instances: int | None = None
    spec: Mapping[int, int] = {}  # by id: the constants that size arrays or the workgroup
    point: int = 0  # its place in a case's sweep
    fit: Fit = USUAL_FORMATS  # this one is the devices' choice, for the formats that the user left open


NO_PINS = Pins()


def unknown_name(name: str, what: str, choices: Iterable[str]) -> InputError:
    known = list(dict.fromkeys(choices))
    nearest = difflib.get_close_matches(name, known, 1, 0)
    return InputError(f"the shader uses no {what} {name!r}" + (f"; the nearest is {nearest[0]!r}" if nearest else ""))


def names(column: InputField) -> tuple[str, ...]:
    """A block with one member answers to its own name too."""
    memory, own = column.memory, (column.field.name,)
    return (*own, memory.name, *memory.aliases) if memory.fields == (column.field,) else own


def resolve(pins: Pins, memories: Sequence[ResourceBlock]) -> list[tuple[InputField, Array]]:
    """Each pinned value with the member that it names, in that member's shape and type."""
    by_name = {name: column for column in (*views(memories), *columns(memories)) for name in names(column)}
    sized = [name for name, column in by_name.items() if column.field in column.memory.open_ended]
    sized += [name for memory in memories if memory.open_ended for name in (memory.name, *memory.aliases)]
    if fixed := [name for name in pins.sizes if name not in sized and name in (*by_name, *(m.name for m in memories))]:
        raise InputError(f"{fixed[0]!r} is no runtime array and no image, so it takes no size")
    images = [memory.name for memory in memories if memory.format]
    for what, given, known in (("input", pins.values, by_name), ("buffer or image", pins.sizes, sized)):
        if stray := [name for name in given if name not in known]:
            raise unknown_name(stray[0], what, known)
    if stray := [name for name in pins.formats if name not in images]:
        raise unknown_name(stray[0], "image", images)
    first: dict[InputField, str] = {}
    for name in pins.values:
        if first.setdefault(by_name[name], name) != name:
            raise InputError(f"{first[by_name[name]]!r} and {name!r} are the same input")
    return [(by_name[name], fit(name, value, by_name[name])) for name, value in pins.values.items()]


def fit(name: str, value: Array, column: InputField) -> Array:
    shape, dtype = column.field.shape, np.dtype(column.field.dtype)
    if column.field.kind == "texel":
        value = _texels(name, value, column)
    if value.size == prod(shape) and (value.ndim == 1 or value.squeeze().shape == tuple(n for n in shape if n != 1)):
        value = value.reshape(shape)
    elif value.shape != shape[len(shape) - value.ndim :]:
        raise InputError(f"{name!r} has shape {shape} in the shader, but the value has shape {value.shape}")
    with np.errstate(all="ignore"):
        fitted = value.astype(dtype)
    lost = np.asarray(np.isinf(fitted) & np.isfinite(value) if dtype.kind == "f" else fitted != value)
    if lost.any():
        raise InputError(f"{name!r} is {dtype.name} in the shader, which cannot hold {value[lost].flat[0]}")
    return fitted


def _texels(name: str, value: Array, column: InputField) -> Array:
    """A colour means the same whether it is given as bytes or as floats from 0 to 1."""
    dtype, format = np.dtype(column.field.dtype), column.memory.format
    if value.dtype == "u1" and value.ndim > 2 and value.shape[-1] == 4:
        value = value[..., : column.field.shape[-1]]
    normalised = format.endswith(("NORM", "SRGB"))
    if value.dtype == "u1" and (dtype.kind == "f" or (normalised and dtype != "u1")):
        value = value / 255
    if value.dtype.kind != "f" or not normalised:
        return value
    lowest = -1 if dtype.kind == "i" else 0
    if not ((value >= lowest) & (value <= 1)).all():
        raise InputError(f"{name!r} is {format}, so its floats must be from {lowest} to 1")
    return np.asarray(np.rint(value.astype(np.float64) * np.iinfo(dtype).max))


def format_of(pins: Pins, name: str, usual: str, declared: bool = False) -> str:
    """A format of another kind of number than the shader's would give undefined results."""
    format = pins.formats.get(name, usual)
    if declared and format != usual:
        raise InputError(f"the shader declares {name!r} as {usual}, not {format}")
    texel(format)
    if any((kind in format) != (kind in usual) for kind in ("_UINT", "_SINT")):
        raise InputError(f"{name!r} cannot be {format}: the shader's type needs a format like {usual}")
    return format
