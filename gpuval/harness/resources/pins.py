"""Holds what a user fixes instead of leaving it to the harness, and matches it to the names in the shader."""

import difflib
from collections.abc import Collection, Iterable, Mapping, Sequence
from math import prod

import numpy as np
from msgspec import Struct

from gpuval.base.errors import InputError
from gpuval.compare.arrays import Array
from gpuval.harness.resources.blocks import InputField, ResourceBlock, input_fields, views
from gpuval.harness.resources.formats import USUAL_FORMATS, Fit, texel
from gpuval.spirv.reflect.places import Place


class Pins(Struct, frozen=True, eq=False):
    """The values, sizes and settings that the user fixed, or pinned, for running a shader."""

    entry: str | None = None
    stage: str | None = None  # of that entry point
    groups: tuple[int, int, int] | None = None
    size: tuple[int, int] | None = None  # of the framebuffer
    # One number fills a member. An array also sets the length of a runtime array, or the size of an image.
    values: Mapping[str, Array] = {}
    ranges: Mapping[str, tuple[float, float]] = {}  # for those of the values that were drawn, by the member's name
    sizes: Mapping[str, tuple[int, ...]] = {}  # (length,), or (width, height[, depth])
    least_sizes: Mapping[str, tuple[int, int]] = {}  # not the user's: the width and height that a repair found needed
    padded: tuple[tuple[Place, int], ...] = ()  # nor this: the buffers that the rewrite lays out anew, with its sizes
    formats: Mapping[str, str] = {}
    filter: str | None = None  # "nearest" or "linear"
    vertex: bytes | None = None  # a vertex shader to use instead of the generated one
    linked_vertex: bytes | None = None  # the one that the rewrite must be drawn with, where they changed together
    position_only: bool = False  # compare no other output of a vertex shader, as its fragment shader judges those
    vertices: int | None = None
    instances: int | None = None
    spec: Mapping[int, int] = {}  # by id: the constants that size arrays or the workgroup
    point: int = 0  # its place in a case's sweep
    fit: Fit = USUAL_FORMATS  # this one is the devices' choice, for the formats that the user left open


NO_PINS = Pins()


def unknown_name(name: str, what: str, choices: Iterable[str]) -> InputError:
    """Return the error for a name that the shader does not have, with the nearest that it has."""
    message = f"the shader uses no {what} {name!r}"
    if nearest := difflib.get_close_matches(name, list(dict.fromkeys(choices)), n=1, cutoff=0):
        message += f"; the nearest is {nearest[0]!r}"
    return InputError(message)


def names(input_field: InputField) -> tuple[str, ...]:
    """Return the names that a user may call an input by. The only member of a block has the block's names too."""
    block, field = input_field.block, input_field.field
    return (field.name, block.name, *block.aliases) if block.fields == (field,) else (field.name,)


def resolve(pins: Pins, blocks: Sequence[ResourceBlock]) -> list[tuple[InputField, Array]]:
    """Return each pinned value with the input that it names, in that input's shape and type.

    Raise an InputError for any value, size or format whose name does not fit the shader.
    """
    by_name = {name: each for each in (*views(blocks), *input_fields(blocks)) for name in names(each)}
    resizable = [name for name, each in by_name.items() if each.field in each.block.open_ended]
    resizable += [name for block in blocks if block.open_ended for name in (block.name, *block.aliases)]
    for name in pins.sizes:
        if name not in resizable and (name in by_name or any(block.name == name for block in blocks)):
            raise InputError(f"{name!r} is no runtime array and no image, so it takes no size")
    _check_names(pins.values, "input", by_name)
    _check_names(pins.sizes, "buffer or image", resizable)
    _check_names(pins.formats, "image", [block.name for block in blocks if block.format])
    first_names: dict[InputField, str] = {}
    for name in pins.values:
        first_name = first_names.setdefault(by_name[name], name)
        if first_name != name:
            raise InputError(f"{first_name!r} and {name!r} are the same input")
    return [(by_name[name], fit(name, value, by_name[name])) for name, value in pins.values.items()]


def _check_names(given: Iterable[str], what: str, known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            raise unknown_name(name, what, known)


def fit(name: str, value: Array, input_field: InputField) -> Array:
    """Return a user's value in an input's type, and in its shape or one that repeats to fill that.

    Raise an InputError if the shape is wrong or a number does not fit.
    """
    shape, dtype = input_field.field.shape, np.dtype(input_field.field.dtype)
    if input_field.field.kind == "texel":
        value = _as_texels(name, value, input_field)
    same_but_for_ones = value.squeeze().shape == tuple(length for length in shape if length != 1)
    if value.size == prod(shape) and (value.ndim == 1 or same_but_for_ones):
        value = value.reshape(shape)
    elif value.shape != shape[len(shape) - value.ndim :]:
        raise InputError(f"{name!r} has shape {shape} in the shader, but the value has shape {value.shape}")
    with np.errstate(all="ignore"):
        fitted = value.astype(dtype)
    # A float may be rounded, but must not overflow.
    lost = np.asarray(np.isinf(fitted) & np.isfinite(value) if dtype.kind == "f" else fitted != value)
    if lost.any():
        raise InputError(f"{name!r} is {dtype.name} in the shader, which cannot hold {value[lost].flat[0]}")
    return fitted


def _as_texels(name: str, value: Array, image: InputField) -> Array:
    """Convert colours to an image's format. They mean the same whether given as bytes or as floats from 0 to 1."""
    dtype, format, channels = np.dtype(image.field.dtype), image.block.format, image.field.shape[-1]
    is_bytes, is_normalised = value.dtype == "u1", format.endswith(("NORM", "SRGB"))
    if is_bytes and value.ndim > 2 and value.shape[-1] == 4:  # a picture, which always comes as RGBA
        value = value[..., :channels]
    if is_bytes and (dtype.kind == "f" or (is_normalised and dtype != "u1")):
        value = value / 255
    if value.dtype.kind != "f" or not is_normalised:
        return value
    lowest = -1 if dtype.kind == "i" else 0
    if not ((value >= lowest) & (value <= 1)).all():
        raise InputError(f"{name!r} is {format}, so its floats must be from {lowest} to 1")
    return np.asarray(np.rint(value.astype(np.float64) * np.iinfo(dtype).max))


def format_of(pins: Pins, name: str, usual: str, declared: bool = False) -> str:
    """Return the format that the user gave an image, or else the usual one, which the shader may have `declared`."""
    format = pins.formats.get(name, usual)
    if declared and format != usual:
        raise InputError(f"the shader declares {name!r} as {usual}, not {format}")
    texel(format)  # raises if it is unknown
    # Another kind of number than the shader's would give undefined results.
    if any((kind in format) != (kind in usual) for kind in ("_UINT", "_SINT")):
        raise InputError(f"{name!r} cannot be {format}: the shader's type needs a format like {usual}")
    return format
