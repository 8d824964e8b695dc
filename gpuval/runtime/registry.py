"""Facts from Khronos's registries, in the table that scripts/make_vulkan_registry.py generates."""

import os

import msgspec
from msgspec import Struct

from gpuval.base.errors import UnsupportedError
from gpuval.runtime.job import Area, Image, Read


class Format(Struct, frozen=True):
    """The properties of a Vulkan format: texel size, numeric type, and whether it has depth or stencil."""

    size: int  # of a packed texel, or of a block
    numeric: str
    depth: bool = False
    stencil: bool = False
    block: tuple[int, int] = (1, 1)  # the width and height of the texels that are compressed together

    @property
    def is_compressed(self) -> bool:
        return self.block != (1, 1)


class FeatureStruct(Struct, frozen=True):
    """A Vulkan struct of device features, with the versions and extensions that provide it."""

    type: int
    providers: tuple[str, ...]  # any one of these versions and extensions brings it
    features: tuple[str, ...]


class Registry(Struct, frozen=True):
    """The tables that the runtime needs from Khronos's Vulkan registry and SPIR-V grammar."""

    opcodes: dict[int, str]
    least_operands: dict[str, int]
    execution_modes: dict[int, str]
    # For a capability or a SPIR-V extension: the versions, extensions, features and properties of which one will do.
    capabilities: dict[int, tuple[str, tuple[str, ...]]]
    spirv_extensions: dict[str, tuple[str, ...]]
    core_features: tuple[str, ...]
    feature_structs: tuple[FeatureStruct, ...]  # those that gather a whole version's features come first
    dependencies: dict[str, tuple[str, ...]]
    promotions: dict[str, str]  # for an extension, the version that it became part of
    formats: dict[str, Format]


with open(os.path.join(os.path.dirname(__file__), "registry.json"), "rb") as _file:
    REGISTRY = msgspec.json.decode(_file.read(), type=Registry)


def format_of(name: str) -> Format:
    if name not in REGISTRY.formats:
        raise UnsupportedError(f"format {name} is not one of the colour and depth formats of Vulkan 1.0")
    return REGISTRY.formats[name]


def mip_extent(image: Image, mip: int) -> tuple[int, int, int]:
    width, height, depth = (max(1, side >> mip) for side in image.size)
    return width, height, depth


def read_size(image: Image, read: Read) -> int:
    whole = mip_offsets(image)[-1] * image.samples
    return whole // format_of(image.format).size if read.stencil else whole


def area_offsets(areas: tuple[Area, ...]) -> list[int]:
    """Return where each area starts, in texels, and lastly where they end. A stencil must start at a whole word."""
    offsets = [0]
    for _, _, width, height in areas:
        offsets.append(offsets[-1] + (width * height + 3) // 4 * 4)
    return offsets


def mip_offsets(image: Image) -> list[int]:
    """Where each level starts in the packed bytes, and lastly where they end."""
    offsets, texel = [0], format_of(image.format)
    if image.areas:
        return [0, area_offsets(image.areas)[-1] * texel.size]
    for mip in range(image.mips):
        width, height, depth = mip_extent(image, mip)
        blocks = -(-width // texel.block[0]) * -(-height // texel.block[1]) * depth * image.layers
        offsets.append(offsets[-1] + blocks * texel.size)
    return offsets
