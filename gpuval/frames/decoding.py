"""Turns a block-compressed image into one of plain texels, for a device that cannot sample its format.

ETC2, EAC and ASTC, the formats of phones, are decoded on the host, the last by Arm's own codec. BC is decoded by a
device that has it, as lavapipe does. Vulkan lets devices round BC1 to BC5 differently, and this way the texels are the
very ones which that device samples.
"""

import re
from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from gpuval.base.errors import UnsupportedError
from gpuval.frames import etc2
from gpuval.frames.etc2 import Array
from gpuval.runtime.checks import MAX_RESOURCE_BYTES
from gpuval.runtime.job import Binding, Descriptor, Draw, Image, Job, Outputs, Read, Sampler, Shader, Target
from gpuval.runtime.registry import format_of, mip_extent, mip_offsets
from gpuval.spirv.tools.programs import compile_glsl

Run = Callable[[Job], Outputs]

# The plain format that holds the texels of each compressed one. The first match counts.
_PLAIN_FORMATS = {
    r".*_SRGB_BLOCK": "R8G8B8A8_SRGB",
    r"(ASTC|BC6H)_.*": "R16G16B16A16_SFLOAT",
    r"BC4_(.NORM)_BLOCK": r"R8_\1",
    r"BC5_(.NORM)_BLOCK": r"R8G8_\1",
    r"EAC_R11_(.NORM)_BLOCK": r"R16_\1",
    r"EAC_R11G11_(.NORM)_BLOCK": r"R16G16_\1",
    r".*": "R8G8B8A8_UNORM",
}
_ROW = 128  # blocks are decoded as pictures that are at most this many wide and high, which bounds the memory
_COVER = """#version 450
void main() { gl_Position = vec4(gl_VertexIndex == 1 ? 3 : -1, gl_VertexIndex == 2 ? 3 : -1, 0, 1); }"""
_FETCH = """#version 450
layout(binding = 0) uniform sampler2D blocks;
layout(location = 0) out vec4 texel;
void main() { texel = texelFetch(blocks, ivec2(gl_FragCoord.xy), 0); }"""


def plain_format(compressed: str) -> str:
    """Return the format of the texels that a compressed format is decoded to."""
    matches = ((re.fullmatch(pattern, compressed), plain) for pattern, plain in _PLAIN_FORMATS.items())
    return next(match.expand(plain) for match, plain in matches if match)


def decode_image(image: Image, run: Run) -> Image:
    """Return a compressed image with plain texels. `run` runs a Job on a device that has BC, and only BC needs it."""
    plain = replace(image, format=plain_format(image.format), data=b"")
    if mip_offsets(plain)[-1] > MAX_RESOURCE_BYTES:
        raise UnsupportedError(f"a decoded {image.format} image is over the limit of {MAX_RESOURCE_BYTES:,} bytes")
    format, offsets = format_of(image.format), mip_offsets(image)
    blocks = np.frombuffer(image.data or bytes(offsets[-1]), np.uint8).reshape(-1, format.size)
    batches = (blocks[start : start + _ROW * _ROW] for start in range(0, len(blocks), _ROW * _ROW))
    decoded = np.concatenate([_decode_blocks(image.format, batch, run) for batch in batches])
    levels = []
    for mip in range(image.mips):
        width, height, _ = mip_extent(image, mip)
        columns, rows = -(-width // format.block[0]), -(-height // format.block[1])
        level = decoded[offsets[mip] // format.size : offsets[mip + 1] // format.size]
        slices = level.reshape(-1, rows, columns, *level.shape[1:]).swapaxes(2, 3)
        pictures = slices.reshape(len(slices), rows * format.block[1], columns * format.block[0], -1)
        levels.append(pictures[:, :height, :width].tobytes())
    return replace(plain, data=b"".join(levels))


def _decode_blocks(name: str, blocks: Array, run: Run) -> Array:
    """Return the channels of each texel in the plain format, by block, row and column."""
    if name.startswith(("ETC2", "EAC")):
        return _decode_etc2(name, blocks.view(">i8").astype(np.int64))
    # Blocks do not depend on each other, so any of them can be laid out as one picture.
    (width, height), rows = format_of(name).block, -(-len(blocks) // _ROW)
    columns = min(len(blocks), _ROW)
    data = blocks.tobytes().ljust(rows * columns * blocks.shape[1], b"\0")
    picture = Image(name, (columns * width, rows * height, 1), data)
    texels = _decode_astc(picture) if name.startswith("ASTC") else _decode_on_device(picture, run)
    by_block = texels.reshape(rows, height, columns, width, -1).swapaxes(1, 2)
    return by_block.reshape(rows * columns, height, width, -1)[: len(blocks)]


def _decode_etc2(name: str, words: Array) -> Array:
    if name.startswith("EAC"):
        return np.stack([etc2.decode_channel(channel, "SNORM" in name) for channel in words.T], axis=-1)
    texels = etc2.decode_colours(words[:, -1], has_holes="A1" in name)
    if "A8" in name:
        texels[..., 3] = etc2.decode_alpha(words[:, 0])
    return texels


def _decode_astc(picture: Image) -> Array:
    """Decode as Vulkan does by default: to 8 bits for sRGB, and else to floats of 16."""
    import astc_encoder as astc  # it is large, and few frames need it

    is_srgb = "SRGB" in picture.format
    profile = astc.ASTCProfile.LDR_SRGB if is_srgb else astc.ASTCProfile.LDR
    config = astc.ASTCConfig(profile, *format_of(picture.format).block, flags=astc.ASTCConfigFlags.DECOMPRESS_ONLY)
    context = astc.ASTCContext(config)

    def decode(kind: astc.ASTCType, dtype: str) -> Array:
        image = context.decompress(picture.data, astc.ASTCImage(kind, *picture.size), astc.ASTCSwizzle())
        return np.frombuffer(image.data or b"", dtype).reshape(-1, 4).copy()

    floats = decode(astc.ASTCType.F16, "<f2")
    texels, one = (decode(astc.ASTCType.U8, "u1"), 255) if is_srgb else (floats, 1)
    texels[np.isnan(floats).any(axis=1)] = (one, 0, one, one)  # the colour that a malformed block must have
    return texels


def _decode_on_device(picture: Image, run: Run) -> Array:
    """This is a draw, since SwiftShader samples compressed images as black in a compute shader."""
    undecoded = replace(picture, format=picture.format.replace("SRGB", "UNORM"))
    target = Image("R32G32B32A32_SFLOAT", picture.size)
    binding = Binding(0, 0, "combined_image_sampler", (Descriptor("blocks", "nearest"),))
    draw = Draw(Shader("cover"), Shader("fetch"), (binding,), (Target(0, "texels"),), picture.size[:2], 3)
    modules = {"cover": compile_glsl(_COVER, "vert"), "fetch": compile_glsl(_FETCH, "frag")}
    outputs = run(
        Job(modules, {"blocks": undecoded, "nearest": Sampler(), "texels": target}, (draw, Read("texels", "texels")))
    )
    values, plain = np.frombuffer(outputs.data["texels"], "<f4").reshape(-1, 4), format_of(plain_format(picture.format))
    if plain.numeric == "SFLOAT":
        return values.astype("<f2")
    dtype = np.int8 if plain.numeric == "SNORM" else np.uint8
    return np.asarray(np.rint(values[:, : plain.size] * np.iinfo(dtype).max), dtype)
