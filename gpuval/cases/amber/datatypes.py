"""The types of a buffer's elements, laid out as Amber lays them out, and numbers turned into their bytes."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from gpuval.base.errors import InputError
from gpuval.cases.amber.words import Number, outside, quoted
from gpuval.runtime.registry import REGISTRY
from gpuval.spirv.reflect.layout import Field

Array = NDArray[Any]
MAX_SCALARS = 4096  # in one element

_SCALARS = {f"{sign}int{8 * size}": f"<{sign or 'i'}{size}" for sign in ("", "u") for size in (1, 2, 4, 8)}
_SCALARS |= {"float16": "<f2", "float": "<f4", "double": "<f8"}
_SHAPED = re.compile(r"(?:vec([234])<|mat([234])x([234])<)?(\w+)(>?)(\[\])?")
_CHANNELS = re.compile(r"[RGBAD](8|16|32|64)(?:[RGBA]\1){0,3}_([US](?:NORM|INT|SCALED)|SFLOAT|SRGB)")
_PACKED = re.compile(r"[A-Z0-9_]+_PACK(8|16|32)")
_WITH_STENCIL = {"D16_UNORM_S8_UINT": "<u2", "D24_UNORM_S8_UINT": "<u4", "D32_SFLOAT_S8_UINT": "<f4"}
_NUMERIC = {"f": "SFLOAT", "i": "SINT", "u": "UINT"}


class Scalar(NamedTuple):
    """One scalar within a buffer's element: its name, type and byte offset."""

    name: str  # as it follows the element's: ".position.x"
    dtype: str
    offset: int


class DataType(NamedTuple):
    """The type of a buffer's elements, with its layout in memory."""

    fields: tuple[Field, ...]  # of one element, in the order that a script gives values
    size: int
    align: int
    format: str = ""  # Vulkan's, for a type that can be a texel or a vertex attribute
    channels: str = ""  # "BGRA", where each scalar is a colour channel

    def scalars(self) -> list[Scalar]:
        if self.channels:
            dtype, size = self.fields[0].dtype, self.fields[0].itemsize
            return [Scalar(f".{name}", dtype, at * size) for at, name in enumerate(self.channels.lower())]
        return [
            Scalar(field.element(index), field.dtype, field.offset + sum(map(int.__mul__, index, field.strides)))
            for field in self.fields
            for index in np.ndindex(field.shape)
        ]

    def columns(self, data: bytes | bytearray, count: int) -> list[Array]:
        """For each scalar, its values in the first `count` elements."""
        return [np.ndarray(count, scalar.dtype, data, scalar.offset, (self.size,)) for scalar in self.scalars()]

    def pack(self, columns: Iterable[Array], count: int) -> bytes:
        data = bytearray(count * self.size)
        for column, values in zip(self.columns(data, count), columns, strict=True):
            column[...] = values
        return bytes(data)


class StructMember(NamedTuple):
    """A member of a STRUCT, with its OFFSET if the script gives one."""

    name: str
    type: DataType
    offset: int | None


def _round_up(value: int, step: int) -> int:
    return -(-value // step) * step


@lru_cache(maxsize=256)
def named_type(name: str, std140: bool) -> DataType:
    shaped = _SHAPED.fullmatch(name)
    if not shaped or shaped[4] not in _SCALARS or bool(shaped[5]) != ("<" in name):
        return format_type(name)
    dtype, rows, columns = _SCALARS[shaped[4]], int(shaped[1] or shaped[3] or 1), int(shaped[2] or 1)
    width = int(dtype[2:])
    step = width * (4 if rows == 3 or (std140 and (columns > 1 or shaped[6])) else rows)
    if columns > 1:
        return DataType((Field("", dtype, 0, (columns, rows), (step, width)),), columns * step, step)
    field = Field("", dtype, 0, (rows,), (width,)) if rows > 1 else Field("", dtype)
    format = "".join(f"{channel}{8 * width}" for channel in "RGBA"[:rows]) + f"_{_NUMERIC[dtype[1]]}"
    return DataType((field,), step, step, format)


def format_type(name: str) -> DataType:
    """A packed texel is one integer, and a texel with a stencil is its depth alone."""
    if plain := _CHANNELS.fullmatch(name):
        channels, width = re.sub(r"\d+", "", name.partition("_")[0]), int(plain[1]) // 8
        kind = "f" if plain[2] == "SFLOAT" else "i" if plain[2] in ("SNORM", "SINT", "SSCALED") else "u"
        if (kind, width) != ("f", 1) and channels in ("D", "R", "RG", "RGB", "RGBA", "BGR", "BGRA"):
            field = Field("", f"<{kind}{width}", 0, (len(channels),), (width,), kind="texel")
            return DataType((field,), field.end, field.end, name, channels.replace("D", "R"))
    elif name in REGISTRY.formats and ((packed := _PACKED.fullmatch(name)) or name in _WITH_STENCIL):
        field = Field("", f"<u{int(packed[1]) // 8}" if packed else _WITH_STENCIL[name])
        return DataType((field,), field.end, field.end, name)
    elif name == "S8_UINT":
        raise outside("a stencil buffer")
    raise InputError(f"{quoted(name)} is no data type, struct or format")


def struct_type(members: Sequence[StructMember], stride: int | None, std140: bool) -> DataType:
    """As in Amber, each member fills the struct's alignment, and only a scalar goes into the room left over."""
    if not 0 < sum(field.size for member in members for field in member.type.fields) <= MAX_SCALARS:
        raise InputError(f"a struct holds 1 to {MAX_SCALARS:,} scalars")
    align = max(member.type.align for member in members)
    fields: list[Field] = []
    used = end = 0
    for name, type_, offset in members:
        first = type_.fields[0]
        plain = bool(type_.format) and first.end <= type_.size  # a struct or a matrix keeps its padding to itself
        scalar = plain and first.end == type_.size == first.itemsize
        start = _round_up(used if scalar else end, type_.align) if offset is None else offset
        if start < used:
            raise InputError(f"the member {quoted(name)} overlaps the one before it")
        fields += [replace(field, path=f".{name}{field.path}", offset=start + field.offset) for field in type_.fields]
        used = start + (first.end if plain else type_.size)
        end = end if scalar and used <= end else start + max(type_.size, align)
    if stride is not None and stride < used:
        raise InputError(f"the members take {used:,} bytes, which is more than the STRIDE")
    align = _round_up(align, 16) if std140 else align
    return DataType(tuple(fields), stride or _round_up(end, align), align)


def convert(values: Sequence[Number], dtype: str) -> Array:
    """An integer may be written as signed or unsigned. A half float is cut short, as in Amber, and not rounded."""
    if dtype[1] == "f":
        return narrow(np.array(values, np.float64), dtype)
    bits = 8 * int(dtype[2:])
    for value in values:
        if not (-(1 << bits - 1) <= value < 1 << bits and value == int(value)):
            raise InputError(f"{value} is not a whole number of {bits} bits")
    return np.array([int(value) % (1 << bits) for value in values], f"<u{bits // 8}").view(dtype)


def narrow(values: Array, dtype: str) -> Array:
    with np.errstate(all="ignore"):
        if dtype == "<f2":
            values = (values.astype("<f4").view("<u4") & np.uint32(0xFFFF_E000)).view("<f4")
        return values.astype(dtype)
