"""Translates between Vulkan's image formats, SPIR-V's, and typed arrays of texels."""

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
    """The formats to narrow for a device. There is a field for each of the runtime's FORMAT_QUESTIONS."""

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


def numeric_kind(scalar: Type) -> str:
    """Return the end of the name of a format that holds this type unchanged."""
    if scalar.opcode == Op.TypeFloat:
        return "SFLOAT"
    return "SINT" if scalar.signed else "UINT"


def widest_format(scalar: Type) -> str:
    """Return the format with four 32-bit channels of this kind of number, in which rounding hides nothing."""
    return f"R32G32B32A32_{numeric_kind(scalar)}"


def declared_format(image_format: int) -> str | None:
    """Return the Vulkan format for that of an OpTypeImage, or None where it leaves the format open."""
    match = re.fullmatch(r"(R|Rg|Rgba)(\d+)(f|Snorm|i|ui|)", enum_name(ImageFormat, image_format))
    if not match:
        return _PACKED.get(image_format)
    channels, bits, suffix = match.groups()
    return "".join(channel + bits for channel in channels.upper()) + f"_{_NUMERIC[suffix]}"


def texel(format: str) -> tuple[str, int]:
    """Return the dtype of a format's channels, and their number. A packed format is one integer."""
    if format in _PACKED.values():
        return "<u4", 1
    match = re.fullmatch(r"(?:D|R)(8|16|32|64)((?:G\1(?:B\1(?:A\1)?)?)?)_(\w+)", format)
    bits, more_channels, numeric = match.groups() if match else ("", "", "")
    if numeric not in _LETTERS or (bits, numeric) == ("8", "SFLOAT"):
        raise InputError(f"unknown format {format!r}; write one like R8G8B8A8_UNORM or R32G32_SFLOAT")
    return f"<{_LETTERS[numeric]}{int(bits) // 8}", 1 + sum(map(str.isalpha, more_channels))


def count_depth_levels(format: str) -> int:
    """Return the stored value that stands for a depth of 1 in this format, or 0 if it holds no depth."""
    depth = re.search(r"(?:^|_)D(\d+)_(UNORM|SFLOAT)", format)
    if not depth:
        return 0
    return (1 << int(depth[1])) - 1 if depth[2] == "UNORM" else 1


def texel_field(name: str, format: str, grid: tuple[int, ...]) -> Field:
    """Return the field of a tightly packed image. `grid` is its shape without the channels, with the width last."""
    dtype, channels = texel(format)
    shape = (*grid, channels)
    strides = [int(dtype[2:])]  # a dtype such as "<f4" ends in its size
    for count in reversed(shape[1:]):
        strides.insert(0, strides[0] * count)
    return Field(name, dtype, 0, shape, tuple(strides), kind="texel", grid=len(grid))
