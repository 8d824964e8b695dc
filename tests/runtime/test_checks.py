"""Bad Jobs are refused in the parent, so most of these need no driver."""

import contextlib
import random

import numpy as np
import pytest
from msgspec.structs import replace

from gpuval.base.errors import InputError, UnsupportedError
from gpuval.runtime.declarations import declarations_of
from gpuval.runtime.job import Attribute, Buffer, Clear, Copy, Image, Job, Read, Sampler, Shader, Target, Write
from gpuval.runtime.shapes import shape_key, shape_of
from tests.runtime.jobs import OUT, RGBA32F, bind, compute, doubling, draw, glsl

NOTHING = OUT + "void main() {}"
WORD = {"b": Buffer(bytes(4))}
PIXEL = {"t": Image(RGBA32F, (1, 1, 1))}


def holding(resource):
    return Job({}, {"x": resource}, ())


BAD = {
    "version is 2": lambda: Job({}, {}, (), version=2),
    "not little-endian SPIR-V": lambda: Job({"m": b"#version 450\nvoid main() {}\n"}, {}, ()),
    "no buffer or image named 'x'": lambda: Job({}, WORD, (Copy("b", "x"),)),
    "no image named 'b'": lambda: Job({}, WORD, (Clear("b", (0, 0, 0, 0)),)),
    "no module named 'cs'": lambda: replace(doubling(1), modules={}),
    "no buffer named 'p'": lambda: compute(NOTHING, 1, push="p"),
    "no sampler named None": lambda: compute(NOTHING, 1, PIXEL, bind(1, "combined_image_sampler", "t")),
    "two Reads have the label": lambda: Job({}, WORD, (Read("b", "x"), Read("b", "x"))),
    "two bindings": lambda: compute(NOTHING, 1, WORD, bind(0, "storage_buffer", "b")),
    "do not fit in buffer 'b'": lambda: Job({}, WORD, (Write("b", 2, bytes(4)),)),
    "address at byte 0 does not fit": lambda: holding(Buffer(bytes(4), ((0, "x"),))),
    "empty or outside": lambda: compute(NOTHING, 1, WORD, bind(1, "storage_buffer", "b", offset=4)),
    "has no format": lambda: compute(NOTHING, 1, WORD, bind(1, "uniform_texel_buffer", "b")),
    "holds 16 bytes, but its data has 4": lambda: holding(Image(RGBA32F, (1, 1, 1), bytes(4))),
    "bytes in 2d image 'x' is over the limit": lambda: holding(Image(RGBA32F, (1 << 31, 1 << 31, 1))),
    "cannot be 2x1x1": lambda: holding(Image(RGBA32F, (2, 1, 1), view="cube", layers=6)),
    "cannot have 2 layers": lambda: holding(Image(RGBA32F, (1, 1, 1), layers=2)),
    "too small for 1000000000000 mip": lambda: holding(Image(RGBA32F, (4, 4, 1), mips=10**12)),
    "unknown comparison": lambda: holding(Sampler(compare="ABOUT")),
    "must clamp": lambda: holding(Sampler(normalized=False)),
    "Invalid enum value '4d'": lambda: holding(Image(RGBA32F, (1, 1, 1), view="4d")),
    "numpy.int64": lambda: compute(NOTHING, 1, groups=(np.int64(1), 1, 1)),
    "workgroups is over the limit": lambda: compute(NOTHING, 1, groups=(65_535,) * 3),
    "must be from 0": lambda: compute(NOTHING, 1, groups=(-1, 1, 1)),
    "steps is over the limit": lambda: Job({}, WORD, (Copy("b", "b"),) * 100_001),
    "resources and outputs is over": lambda: Job(
        {}, {"t": Image(RGBA32F, (8192, 8192, 1))}, tuple(Read("t", label) for label in "abcd")
    ),
    "smaller than the draw": lambda: draw("void main() {}", PIXEL, "", targets=[Target(0, "t")]),
    "cannot be a depth target": lambda: draw("void main() {}", PIXEL, "", depth="t", size=(1, 1)),
    "too short for 3 vertices": lambda: draw(
        "void main() {}", WORD, "", attributes=(Attribute(0, "b", "R32_UINT", 4),)
    ),
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_job_is_refused_with_its_cause(cause):
    job = BAD[cause]()
    with pytest.raises(InputError, match=cause):
        shape_key(job)
        shape_of(job)


def test_what_gpuval_cannot_do_is_unsupported():
    with pytest.raises(UnsupportedError, match="format G8_B8R8_2PLANE_420_UNORM"):
        shape_of(holding(Image("G8_B8R8_2PLANE_420_UNORM", (4, 4, 1))))


def test_only_the_bytes_of_resources_leave_the_shape_alone():
    assert shape_key(doubling(1, 2)) == shape_key(doubling(3, 4))
    assert shape_key(compute(NOTHING, 1)) != shape_key(compute(NOTHING, 2))
    assert shape_key(compute(NOTHING, 1)) != shape_key(compute(OUT + "void main() { o[0] = 1; }", 1))


def test_a_missing_entry_point_and_an_unknown_capability_never_reach_the_driver(worker):
    with pytest.raises(InputError, match="no compute entry point named 'other'"):
        worker.run(compute(NOTHING, 1, entry="other"))
    module = glsl(NOTHING)
    kernel = module[:20] + b"\x11\0\2\0\6\0\0\0" + module[20:]
    with pytest.raises(UnsupportedError, match="capability Kernel is not part of Vulkan"):
        worker.run(compute(kernel, 1))
    with pytest.raises(InputError, match="malformed at word"):
        worker.run(compute(module[:20] + bytes(4), 1))


def test_damaged_declarations_give_an_answer_or_one_line():
    module = glsl(OUT + "layout(local_size_x = 4) in; shared mat3 s[7]; void main() { o[0] = s[1][1].x; }")
    whole = declarations_of(module)
    assert (whole.workgroup_size(Shader("m")), whole.shared_bytes(Shader("m"))) == ([4, 1, 1], 252)
    rng = random.Random(1)
    for _ in range(3000):
        words = np.frombuffer(module, "u4").copy()
        at = rng.randrange(5, len(words))
        words[at] = rng.choice((rng.randrange(40), words[at] & 0xFFFF0000 | rng.randrange(80)))
        with contextlib.suppress(InputError):
            damaged = declarations_of(words.tobytes())
            assert damaged.shared_bytes(Shader("m")) >= 0
            assert all(side >= 0 for side in damaged.workgroup_size(Shader("m")))
