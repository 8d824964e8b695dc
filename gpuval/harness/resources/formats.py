"""Vulkan image formats as typed texels."""

import re
from typing import NamedTuple

from gpuval.base.errors import InputError
from gpuval.spirv.enums import ImageFormat, Op
from gpuval.spirv.ir.grammar import enum_name
from gpuval.spirv.ir.types import Type
from gpuval.spirv.reflect.layout import Field

DEPTH, SHORT_DEPTH = "D32_SFLOAT", "D16_UNORM"
FULL_TEXTURE, HALF_TEXTURE = "R32G32B32A32_SFLOAT", "R16G16B16A16_SFLOAT"


class Fit(NamedTuple):
    """How the harness departs from its usual formats. There is a field for each of the runtime's FORMAT_QUESTIONS."""

    half_textures: bool = False
    short_depth: bool = False


USUAL_FORMATS, ANY_PHONE = Fit(), Fit(True, True)

_PACKED = {
    ImageFormat.R11fG11fB10f: "B10G11R11_UFLOAT_PACK32",
    ImageFormat.Rgb10A2: "A2B10G10R10_UNORM_PACK32",
    ImageFormat.Rgb10a2ui: "A2B10G10R10_UINT_PACK32",
}
_NUMERIC = {"f": "SFLOAT", "": "UNORM", "Snorm": "SNORM", "i": "SINT", "ui": "UINT"}
_LETTERS = {"SFLOAT": "f", "UNORM": "u", "SRGB": "u", "UINT": "u", "SNORM": "i", "SINT": "i"}


def widest_format(scalar: Type) -> str:
    """Four 32-bit channels, so that rounding hides nothing."""
    return f"R32G32B32A32_{'SFLOAT' if scalar.opcode == Op.TypeFloat else 'SINT' if scalar.signed else 'UINT'}"


def declared_format(image_format: int) -> str | None:
    """The Vulkan format for an OpTypeImage's, or None where it leaves that open."""
    match = re.fullmatch(r"(R|Rg|Rgba)(\d+)(f|Snorm|i|ui|)", enum_name(ImageFormat, image_format))
    if not match:
        return _PACKED.get(image_format)
    return "".join(channel + match[2] for channel in match[1].upper()) + f"_{_NUMERIC[match[3]]}"


def texel(format: str) -> tuple[str, int]:
    """The dtype of a channel and their number. A packed format is one integer."""
    if format in _PACKED.values():
        return "<u4", 1
    match = re.fullmatch(r"(?:D|R)(8|16|32|64)((?:G\1(?:B\1(?:A\1)?)?)?)_(\w+)", format)
    if not match or match[3] not in _LETTERS or (match[1], match[3]) == ("8", "SFLOAT"):
        raise InputError(f"unknown format {format!r}; write one like R8G8B8A8_UNORM or R32G32_SFLOAT")
    return f"<{_LETTERS[match[3]]}{int(match[1]) // 8}", 1 + sum(map(str.isalpha, match[2]))


def texel_field(name: str, format: str, grid: tuple[int, ...]) -> Field:
    dtype, channels = texel(format)
    shape = (*grid, channels)
    strides = [int(dtype[2:])]
    for count in reversed(shape[1:]):
        strides.insert(0, strides[0] * count)
    return Field(name, dtype, 0, shape, tuple(strides), kind="texel", grid=len(grid))
