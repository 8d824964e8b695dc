"""A Job that is fitted to a device gives what it gave before. SwiftShader has every compressed format to compare."""

import importlib.util
import re

import numpy as np
import pytest
from msgspec.structs import replace

from gpuval.base.errors import UnsupportedError
from gpuval.frames.decoding import decode_image
from gpuval.frames.fitting import fit_job
from gpuval.runtime.devices import select_devices
from gpuval.runtime.job import Buffer, Image, Indices, Job, Rasteriser, Sampler, Target
from gpuval.runtime.registry import REGISTRY, format_of, mip_offsets
from gpuval.runtime.worker import Worker
from tests.runtime.jobs import RGBA32F, bind, draw
from tests.runtime.stateful_jobs import CASES, COLOUR, bc1, indexed, sampled
from tests.support import missing

COMPRESSED = [name for name, format in REGISTRY.formats.items() if format.is_compressed]
SOME = [name for name in COMPRESSED if not name.startswith("ASTC") or name.split("_")[1] in ("4x4", "6x5", "12x10")]
SLACKS = {
    "ASTC.*SRGB": 0.009,  # SwiftShader keeps 8 bits of ASTC, and may be off by one of those steps
    "ASTC": 1 / 255,
    "EAC.*SNORM": 5 / 1023,  # it adds the 4 that only the unsigned form has
    "EAC": 2**-11,
    "BC7_SRGB": 0.002,  # lavapipe has two approximations of the sRGB curve
}
# Each row of the target shows one level of one layer.
SHOW = """layout(binding = 0) uniform sampler2DArray s; layout(location = 0) out vec4 texel;
void main() {
    int at = int(gl_FragCoord.x), level = int(gl_FragCoord.y) / 2, layer = int(gl_FragCoord.y) % 2;
    ivec2 size = textureSize(s, level).xy;
    texel = texelFetch(s, ivec3(at % size.x, at / size.x % size.y, layer), level);
}"""


@pytest.fixture(scope="module")
def steering(lavapipe):
    with Worker(lavapipe, timeout=60) as worker:
        yield worker


@pytest.fixture(scope="module")
def having_all(swiftshader):
    with Worker(swiftshader, timeout=60) as worker:
        yield worker


@pytest.fixture(scope="module")
def phone(lavapipe):
    with Worker(select_devices(["emulated-phone"])[0], timeout=60) as worker:
        yield worker


def fitted(job, worker, steering):
    def lacks(feature):
        try:
            worker.run(Job({}, {}, (), features=(feature,)))
        except UnsupportedError:
            return True
        return False

    return fit_job(job, lacks, steering.run)


def shown(worker, image):
    resources = {"i": image, "s": Sampler(), "t": Image(RGBA32F, (61 * 50, 6, 1))}
    bindings = [bind(0, "combined_image_sampler", "i", sampler="s")]
    job = draw(SHOW, resources, "t", bindings=bindings, targets=[Target(0, "t")], size=(61 * 50, 6))
    return np.frombuffer(worker.run(job).data["t"], "f4")


def encoded_noise(image, random):
    """Few random blocks are valid ASTC, so these come from the encoder."""
    astc = importlib.import_module("astc_encoder") if importlib.util.find_spec("astc_encoder") else missing("astcenc")
    format = format_of(image.format)
    size = format.block[0], format.block[1] * mip_offsets(image)[-1] // format.size
    context = astc.ASTCContext(astc.ASTCConfig(astc.ASTCProfile.LDR, *format.block, quality=0))
    texels = astc.ASTCImage(astc.ASTCType.U8, *size, data=random.bytes(4 * size[0] * size[1]))
    return bytes(16) + context.compress(texels, astc.ASTCSwizzle())[16:]  # the first block is malformed


@pytest.mark.sampled
@pytest.mark.parametrize("format", SOME)
def test_decoded_texels_are_those_that_a_driver_samples(format, steering, having_all):
    image, random = Image(format, (61, 50, 1), view="2d_array", layers=2, mips=3), np.random.default_rng(1)
    data = encoded_noise(image, random) if "ASTC" in format else random.bytes(mip_offsets(image)[-1])
    image, judge = replace(image, data=data), steering if format.startswith("BC") else having_all
    tolerance = next((slack for pattern, slack in SLACKS.items() if re.match(pattern, format)), 0)
    np.testing.assert_allclose(shown(judge, decode_image(image, steering.run)), shown(judge, image), 0, tolerance)


def test_signed_eac_by_hand():
    """The base is -2, and the multiplier 1. The first column has the indices 0, 3, 4 and 7 of the first table."""
    block = (0xFE10 << 48 | 0b000_011_100_111 << 36).to_bytes(8, "big")
    plain = decode_image(Image("EAC_R11_SNORM_BLOCK", (1, 4, 1), block), None)
    assert np.rint(np.frombuffer(plain.data, "<i2") / 32767 * 1023).tolist() == [-40, -136, 0, 96]


def test_an_image_of_more_blocks_than_one_batch(steering):
    colours = np.arange(130 * 129) % 3
    data = b"".join(bc1((0xF800, 0x07E0, 0x001F)[colour]) for colour in colours)
    plain = decode_image(Image("BC1_RGB_UNORM_BLOCK", (520, 516, 1), data), steering.run)
    texels = np.frombuffer(plain.data, "u1").reshape(516, 520, 4)
    assert (texels[..., :3].argmax(axis=2) == colours.reshape(129, 130).repeat(4, 0).repeat(4, 1)).all()


def test_an_image_that_would_decode_to_too_much_is_refused():
    with pytest.raises(UnsupportedError, match="decoded ASTC_12x12_UNORM_BLOCK image is over the limit"):
        decode_image(Image("ASTC_12x12_UNORM_BLOCK", (16384, 16384, 1)), None)


def without_effect():
    state = Rasteriser(last_vertex_provokes=True, line_width=3)
    return draw(COLOUR, {"t": Image(RGBA32F, (2, 2, 1))}, "t", targets=[Target(0, "t")], rasteriser=state)


def narrow_restart():
    job = CASES["restart_in_a_strip"]().job
    step = replace(job.steps[0], indices=Indices("i", "UINT8", 1, restart=True))
    resources = job.resources | {"i": Buffer(bytes([9, 0, 1, 2, 3, 0xFF, 4, 5, 6, 7]))}
    return replace(job, resources=resources, steps=(step, *job.steps[1:]))


def border():
    sampler = Sampler(wrap=("clamp_to_border",) * 3, anisotropy=1)
    return sampled(Image("BC1_RGB_UNORM_BLOCK", (4, 4, 1), bc1(0xFFFF)), "textureLod(s, vec2(9), 0)", sampler)


FITTED = {
    "state without effect": without_effect,
    "indices of 8 bits": narrow_restart,
    "a restart that is not used": lambda: indexed([1, 2], restart=True),
    "an indirect first instance": lambda: CASES["indirect_indexed_draw"]().job,
    "the border of a format without alpha": border,
}


@pytest.mark.parametrize("name", FITTED)
def test_the_phone_runs_the_fitted_job_alike(name, phone, steering):
    job = FITTED[name]()
    with pytest.raises(UnsupportedError):
        phone.run(job)
    assert phone.run(fitted(job, phone, steering)).data == steering.run(job).data
    assert fitted(job, steering, steering) == job


@pytest.mark.parametrize(
    ("name", "lack"),
    [
        ("last_vertex_provokes", "provokingVertexLast"),
        ("wide_line", "wideLines"),
        ("restart_in_a_list", "primitiveTopologyListRestart"),
        ("depth_from_minus_one", "depthClipControl"),
        ("depth_of_24_bits_beside_a_stencil", "format D24_UNORM_S8_UINT"),
        ("anisotropy", "samplerAnisotropy"),
        ("compressed", "format BC1_RGB_UNORM_BLOCK"),  # it reads the blocks back
    ],
)
def test_what_has_an_effect_stays_and_is_named(name, lack, phone, steering):
    with pytest.raises(UnsupportedError, match=f"lacks {lack}"):
        phone.run(fitted(CASES[name]().job, phone, steering))
