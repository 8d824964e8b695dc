"""The pictures of a frame's step, in every kind of format."""

from io import BytesIO
from types import SimpleNamespace

import numpy as np
import pytest
from msgspec.structs import replace
from PIL import Image as Pillow

from gpuval.engine.differences import differences
from gpuval.engine.step_outputs import list_step_outputs
from gpuval.engine.step_views import view_step
from gpuval.engine.texel_channels import split_texels
from gpuval.engine.witnesses import make_pictures
from gpuval.frames.format import StepData
from gpuval.runtime.job import Draw, Image, Job, Read, Shader, Target
from gpuval.runtime.worker import Worker
from tests.frames.scenes import Quad, _draw

RED, YELLOW, GREEN, BLUE, SHADE = (
    (255, 60, 30, 255),
    (255, 220, 40, 255),
    (0, 230, 150, 255),
    (70, 130, 255, 110),
    (0, 0, 0, 150),
)


def opened(file, mode="RGB"):
    return np.asarray(Pillow.open(BytesIO(file)).convert(mode))


def step_of(format, before, captured, stencil=False, **shape):
    height, width = captured.shape[-3:-1]
    image = Image(format, (width, height, 1), **{"stencil" if stencil else "data": before.tobytes()}, **shape)
    draw = Draw(Shader("v"), Shader("f"), (), (Target(0, "out"),), (width, height), 3)
    return StepData(Job({}, {"out": image}, (draw, Read("out", "out", stencil))), {"out": captured.tobytes()})


def ran(after, rewrite=None):
    """What `view_step` reads of an Observation."""
    rewritten = {"out": (after if rewrite is None else rewrite).tobytes()}
    return SimpleNamespace(original={"out": after.tobytes()}, rewrite=rewritten, has_rewrite=rewrite is not None)


@pytest.fixture(scope="module")
def draw_into(lavapipe):
    job = _draw(Quad("color = p.tint;", area=(-0.5, -0.5, 0.5, 0.5), tint=(0.8, 0.4, 0.2, 1)), b"", "")
    with Worker(lavapipe, timeout=60) as worker:

        def draw_into(format):
            own = replace(job, resources=job.resources | {"color0": replace(job.resources["color0"], format=format)})
            return StepData(own, worker.run(own).data)

        yield draw_into


@pytest.mark.parametrize(
    ("format", "colour"),
    [
        ("R8G8B8A8_UNORM", (204, 102, 51)),
        ("B8G8R8A8_UNORM", (204, 102, 51)),
        ("B8G8R8A8_SRGB", (231, 170, 124)),
        ("A2B10G10R10_UNORM_PACK32", (204, 102, 51)),
        ("A2R10G10B10_UNORM_PACK32", (204, 102, 51)),
        ("R5G6B5_UNORM_PACK16", (206, 101, 49)),
        ("B10G11R11_UFLOAT_PACK32", (204, 102, 51)),
        ("R16G16B16A16_SFLOAT", (204, 102, 51)),
        ("R32G32B32A32_SFLOAT", (204, 102, 51)),
        ("R16G16_UNORM", (204, 102, 0)),
        ("R8_UNORM", (204, 204, 204)),
    ],
)
def test_a_colour_that_a_driver_drew_looks_right(draw_into, format, colour):
    (view,) = view_step(draw_into(format))
    assert (view.area, view.changed, view.after) == ((4, 4, 40, 40), 24 * 24, b"")
    assert opened(view.captured)[20, 20].tolist() == pytest.approx(colour, abs=1)
    assert not opened(view.before).any()


def test_signed_channels_and_a_shared_exponent_are_unpacked():
    signed = np.uint32([[1 << 30 | 0x200 << 20 | 0x3FF << 10 | 0x1FF]])
    assert split_texels(signed, "A2B10G10R10_SINT_PACK32").tolist() == [[511, -1, -512, 1]]
    assert split_texels(signed, "A2B10G10R10_SNORM_PACK32")[0] == pytest.approx([1, -1 / 511, -1, 1])
    shared = np.uint32([[16 << 27 | 64 << 18 | 128 << 9 | 256]])
    assert split_texels(shared, "E5B9G9R9_UFLOAT_PACK32").tolist() == [[1, 0.5, 0.25]]


@pytest.mark.parametrize(
    ("format", "dtype", "far"),
    [("D16_UNORM", "u2", 65535), ("D24_UNORM_S8_UINT", "u4", 2**24 - 1), ("D32_SFLOAT", "f4", 1)],
)
def test_depths_that_crowd_under_one_look_apart(format, dtype, far):
    before = np.full((32, 32, 1), far, dtype)
    after = before.copy()
    after[8:16], after[16:24] = 0.98 * far, 0.99 * far
    (view,) = view_step(step_of(format, before, after))
    near, behind, cleared = opened(view.captured, "L")[[10, 20, 30], 0]
    assert near + 100 < behind < cleared - 30
    assert view.shown_range == pytest.approx((0.9775, 0.9925), abs=1e-4)


def test_the_spare_bits_of_a_depth_are_no_difference():
    before, after = np.zeros((8, 8, 1), "u4"), np.full((8, 8, 1), 5, "u4")
    (view,) = view_step(step_of("X8_D24_UNORM_PACK32", before, after), ran(after | 0xAB000000))
    assert (view.changed, view.slightly_off, view.plainly_off) == (64, 0, 0)


def test_a_stencil_of_one_is_seen():
    before = np.zeros((8, 8, 1), "u1")
    (view,) = view_step(step_of("D24_UNORM_S8_UINT", before, before + 1, stencil=True))
    assert (opened(view.before).max(), opened(view.captured).min()) == (0, 255)


def test_bright_halves_are_fitted_and_a_nan_is_magenta():
    before = np.zeros((16, 16, 4), "f2")
    captured = before + np.float16([40, 20, 10, 1])
    after = captured.copy()
    after[3, 5, 1] = np.nan
    (view,) = view_step(step_of("R16G16B16A16_SFLOAT", before, captured), ran(after))
    assert opened(view.after)[3, 4:6].tolist() == [[255, 128, 64], [255, 0, 255]]
    assert (view.shown_range, view.plainly_off) == ((0, 40), 1)


def test_a_draw_that_changes_only_alpha_shows_that():
    before = np.full((8, 8, 4), 9, "u1")
    (view,) = view_step(step_of("B8G8R8A8_UNORM", before, before + np.uint8([0, 0, 0, 200])))
    assert (view.name, opened(view.captured)[0, 0].tolist()) == ("out, alpha", [209] * 3)


def test_scaling_hides_no_pixel_and_the_files_stay_small():
    y, x = np.mgrid[:600, :800]
    before = np.zeros((600, 800, 4), "u1")
    captured = np.stack([x // 4, y // 3, (x ^ y) & 255, x * 0 + 255], axis=-1).astype("u1")
    captured[:, 700:] = 0
    after = captured.copy()
    after[301, 101, 0] ^= 0x80
    after[31, 41, 3] -= 1
    rewrite = after.copy()
    rewrite[599, 599, 2] ^= 1
    (view,) = view_step(step_of("R8G8B8A8_UNORM", before, captured), ran(after, rewrite))
    assert (view.area, view.scale) == ((0, 0, 708, 600), 3)
    assert (view.changed, view.plainly_off, view.slightly_off, view.rewritten) == (700 * 600, 1, 1, 1)
    marks = opened(view.marks, "RGBA")
    places = (100, 33), (10, 13), (199, 199), (50, 50), (50, 235)
    assert [tuple(marks[place]) for place in places] == [RED, YELLOW, GREEN, BLUE, SHADE]
    assert max(map(len, (view.before, view.after, view.rewrite, view.captured, view.whole, view.marks))) <= 10_000


def test_the_layer_that_differs_is_shown():
    before = np.zeros((3, 8, 8, 4), "u1")
    captured = before.copy()
    captured[0] = 255
    after = captured.copy()
    after[2, 1, 1] = 255
    (view,) = view_step(step_of("R8G8B8A8_UNORM", before, captured, layers=3, view="2d_array"), ran(after))
    assert (view.name, view.plainly_off) == ("out, layer 2", 1)


def test_one_sample_stands_for_all_before_the_draw():
    before = np.full((8, 8, 4), 7, "u1")
    captured = np.stack([before] * 4)
    captured[3, 2, 2] = 200
    (view,) = view_step(step_of("R8G8B8A8_UNORM", before, captured, samples=4))
    assert (view.name, view.changed) == ("out, sample 3", 1)


def test_a_draw_that_changes_nothing_has_only_its_target():
    before = np.full((8, 8, 4), 7, "u1")
    (view,) = view_step(step_of("R8G8B8A8_UNORM", before, before), ran(before))
    assert (view.changed, view.before, opened(view.whole)[0, 0].tolist()) == (0, b"", [7, 7, 7])


def exact_pictures(format, first, second):
    step = step_of(format, first, second)
    return make_pictures(differences(list_step_outputs(step.job), {"out": first.tobytes()}, step.captured, {}))


def test_a_finding_in_a_packed_word_is_pictured_by_its_channels():
    first = np.full((4, 4, 1), 3 << 30 | 1023, "u4")
    second = first.copy()
    second[1, 2] |= 1023 << 10
    (picture,) = exact_pictures("A2B10G10R10_UNORM_PACK32", first, second)
    assert np.frombuffer(picture.rewrite.data, "f4").reshape(4, 4, 4)[1, 1:3].tolist() == [[1, 0, 0, 1], [1, 1, 0, 1]]
    assert picture.marks == bytes(6) + b"\2" + bytes(9)


def test_a_finding_in_the_alpha_of_bgra_has_a_picture():
    first = np.zeros((4, 6, 4), "u1")
    second = first.copy()
    second[1, 2, 3] = 99
    (picture,) = exact_pictures("B8G8R8A8_UNORM", first, second)
    assert (picture.is_alpha, picture.size, picture.rewrite.data[8]) == (True, (6, 4), 99)
