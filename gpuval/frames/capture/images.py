"""Turns exported image views and samplers into those of a Job. What a Job cannot hold raises an UnsupportedError."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gpuval.base.blobs import MAX_BLOB_BYTES
from gpuval.base.errors import UnsupportedError
from gpuval.frames.capture.export import BoundResource, Export, Pieces, Record, find_all, list_extensions
from gpuval.runtime.job import Image, Sampler
from gpuval.runtime.registry import format_of, mip_offsets

_KNOWN_OF_VIEWS = ("IMAGE_VIEW_USAGE",)
_KNOWN_OF_SAMPLERS = ("SAMPLER_CUSTOM_BORDER_COLOR", "SAMPLER_BORDER_COLOR_COMPONENT_MAPPING", "SAMPLER_REDUCTION_MODE")
_SWIZZLES = {"ZERO": "0", "ONE": "1"}


class ViewedPart(NamedTuple):
    """The levels and layers of an image that a view covers, and how it reads them."""

    image: int
    levels: range
    layers: range
    format: str
    view: Any  # an ImageView
    is_stencil: bool = False  # it covers the stencil, and not the depth

    def overlaps(self, other: "ViewedPart") -> bool:
        pairs = (self.levels, other.levels), (self.layers, other.layers)
        is_same_aspect = (self.image, self.is_stencil) == (other.image, other.is_stencil)
        return is_same_aspect and all(a.start < b.stop and b.start < a.stop for a, b in pairs)


def describe_view(export: Export, bound: BoundResource, is_attachment: bool = False) -> ViewedPart:
    """An input attachment is an attachment too. Those are described alike, whatever the types of their views."""
    info = export.get_creation(bound.view, "vkCreateImageView")
    if not info or bound.part[:1] != ("image",):
        raise UnsupportedError("a descriptor that holds no image")
    _refuse_unknown(info, _KNOWN_OF_VIEWS, "an image view")
    _, image, first_level, levels, first_layer, layers = bound.part
    view = info["viewType"].removeprefix("VK_IMAGE_VIEW_TYPE_").lower()
    if _get_description(export, image)["dimension"] == 3 and view != "3d":
        raise UnsupportedError("a 2D view of a 3D image")
    if is_attachment and not view.startswith("1d"):
        view = "2d" if layers == 1 else "2d_array"
    is_stencil = info["subresourceRange"]["aspectMask"] == "VK_IMAGE_ASPECT_STENCIL_BIT"
    format = info["format"].removeprefix("VK_FORMAT_")
    own = export.get_creation(image, "vkCreateImage").get("format", format).removeprefix("VK_FORMAT_")
    if format_of(own).block != format_of(format).block:
        raise UnsupportedError("a compressed image that is viewed as plain texels")
    covered = range(first_level, first_level + levels), range(first_layer, first_layer + layers)
    return ViewedPart(image, *covered, format, view, is_stencil)


def _get_description(export: Export, image: int) -> Record:
    return export.header.objects[image].image or {}


def _refuse_unknown(info: Record, known: tuple[str, ...], what: str) -> None:
    for extension in list_extensions(info):
        if extension not in known:
            raise UnsupportedError(f"{what} with {extension}")


def read_swizzle(export: Export, bound: BoundResource) -> str:
    components = export.get_creation(bound.view, "vkCreateImageView")["components"]
    names = {own.upper(): components[own].removeprefix("VK_COMPONENT_SWIZZLE_") for own in "rgba"}
    return "".join(own if name == "IDENTITY" else _SWIZZLES.get(name, name) for own, name in names.items())


def read_image(export: Export, part: ViewedPart, subresources: tuple[Pieces, ...]) -> Image:
    """Return an Image of only the levels and layers that a view covers. With no subresources it holds zeros."""
    return export.images.get((part, subresources), lambda: _assemble_image(export, part, subresources))


def _assemble_image(export: Export, part: ViewedPart, subresources: tuple[Pieces, ...]) -> Image:
    whole = _get_description(export, part.image)
    width, height, depth = (max(1, whole[side] >> part.levels.start) for side in ("width", "height", "depth"))
    layers, mips, samples = len(part.layers), len(part.levels), whole["msSamp"]
    shape = Image(part.format, (width, height, depth), b"", part.view, layers, mips, samples)
    if not subresources:
        return shape
    offsets = mip_offsets(shape)
    if offsets[-1] * samples > MAX_BLOB_BYTES:
        raise UnsupportedError(f"an image of over {MAX_BLOB_BYTES >> 20} MiB")
    sizes = [(end - start) // layers for start, end in pairwise(offsets) for _ in part.layers] * samples
    texels, stencils = [], []
    for pieces, size in zip(subresources, sizes, strict=True):
        data, stencil = _unpack(export.read(pieces), part.format, size)
        texels.append(data)
        stencils.append(stencil)
    return Image(part.format, shape.size, b"".join(texels), part.view, layers, mips, samples, b"".join(stencils))


def _unpack(data: bytes, format: str, size: int) -> tuple[bytes, bytes]:
    """Return the `size` bytes of texels in what RenderDoc read, and the stencil, which it puts after each depth."""
    texel = format_of(format)
    is_24_bit = "D24" in format
    given = 2 * size if texel.stencil and not is_24_bit else size
    if len(data) < given:
        raise UnsupportedError(f"an image of format {format}, which RenderDoc did not read whole")
    if is_24_bit:
        words = np.frombuffer(data, "<u4", size // 4)
        return (words & 0xFF_FFFF).tobytes(), data[3:size:4] if texel.stencil else b""
    if texel.stencil:
        pairs = np.frombuffer(data, f"<u{texel.size}", given // texel.size)
        return pairs[0::2].tobytes(), pairs[1::2].astype(np.uint8).tobytes()
    return data[:size], b""


def read_sampler(export: Export, number: int) -> Sampler:
    info = export.get_creation(number, "vkCreateSampler")
    if not info:
        raise UnsupportedError("a descriptor that holds no sampler")
    _refuse_unknown(info, _KNOWN_OF_SAMPLERS, "a sampler")
    if "VK_SAMPLER_CREATE_" in info["flags"]:
        raise UnsupportedError(f"a sampler with {info['flags']}")
    if any("WEIGHTED_AVERAGE" not in mode for mode in find_all(info, "reductionMode")):
        raise UnsupportedError("a sampler that takes a minimum or a maximum")
    filters: Any = [info[name].rpartition("_")[2].lower() for name in ("magFilter", "minFilter", "mipmapMode")]
    if not {"nearest", "linear"}.issuperset(filters):
        raise UnsupportedError("cubic filtering")
    wrap: Any = tuple(
        info[f"addressMode{axis}"].removeprefix("VK_SAMPLER_ADDRESS_MODE_").removesuffix("_KHR").lower()
        for axis in "UVW"
    )
    border = info["borderColor"].removeprefix("VK_BORDER_COLOR_") if "clamp_to_border" in wrap else Sampler().border
    if "CUSTOM" in border:
        raise UnsupportedError("a custom border colour")
    mag_filter, min_filter, mip_filter = filters
    return Sampler(
        mag_filter,
        min_filter,
        mip_filter,
        wrap,
        border,
        compare=info["compareOp"].removeprefix("VK_COMPARE_OP_") if info["compareEnable"] else None,
        min_lod=_limit_level(info["minLod"], -1),
        max_lod=_limit_level(info["maxLod"], 1),
        normalized=not info["unnormalizedCoordinates"],
        lod_bias=info["mipLodBias"],
        anisotropy=info["maxAnisotropy"] if info["anisotropyEnable"] else 0.0,
    )


def _limit_level(level: float | None, sign: int) -> float:
    """Applications say "no limit" with any huge number, or with an infinity, which is exported as None."""
    most = Sampler().max_lod
    return sign * most if level is None else max(-most, min(level, most))
