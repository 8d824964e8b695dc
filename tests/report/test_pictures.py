"""Pictures show the device's own values, and hide no difference."""

import numpy as np
import pytest
from msgspec.structs import replace

from gpuval.compare.arrays import show
from gpuval.engine.differences import Difference, Output
from gpuval.engine.picturing import MOST_AREAS, picture_of
from gpuval.engine.witnesses import make_pictures, make_witness
from gpuval.harness.resources.formats import count_depth_levels, texel_field
from gpuval.results.result import Witness
from tests.report.reading import COLOR, rows
from tests.report.samples import differs, pictured

HOT = [255, 60, 30, 255]


def finding(*pictures):
    return differs(pictures=pictures, witness=Witness(element="color", original="0", rewrite="1"))


def point(page, x, y, width=48, height=32):
    box = page.locator("canvas").first.bounding_box()
    return {"x": box["width"] * (x + 0.5) / width, "y": box["height"] * (y + 0.5) / height}


def test_a_large_image_is_shown_whole_and_its_differing_areas_at_full_size(report):
    original = np.full((1080, 1920, 4), 100, "u1")
    rewrite = original.copy()
    rewrite[700:800, 1500:1650, 0] = 110
    rewrite[777, 1603, 0] = 250
    rewrite[1079, 3, 2] = 101
    page = report([finding(pictured(original, rewrite, where=original != rewrite))])
    assert "1920 \N{MULTIPLICATION SIGN} 1080, scaled to 1/5" in page.inner_text(".picture h3")
    counts = ["15,001 of 2,073,600 pixels differ", "15,000 of the 15,001 are in this area"]
    assert page.locator(".legend b").all_inner_texts() == counts
    worst = [["pixel (1603, 777)", *"rgba"], ["original", *["100"] * 4], ["rewrite", "250", *["100"] * 3]]
    assert rows(page, ".readout") == worst * 2
    heat = page.locator("canvas").nth(2)
    assert heat.evaluate(COLOR, [1520 / 1920, 720 / 1080])[3] == heat.evaluate(COLOR, [0.001, 0.999])[3] == 255
    assert heat.evaluate(COLOR, [0.2, 0.2])[3] == 0
    page.get_by_label("Area").select_option("(0, 824) to (255, 1079)")
    page.get_by_text("1 of the 15,001 are in this area").wait_for()
    assert rows(page, ".area .readout")[::2] == [["pixel (3, 1079)", *"rgba"], ["rewrite", "100", "100", "101", "100"]]


@pytest.mark.parametrize("seed", range(12))
def test_scaling_hides_no_difference_and_alters_no_value(seed):
    dice = np.random.default_rng(seed)
    height, width = dice.permutation([dice.choice([1, 200, 385, 700]), dice.integers(385, 1300)])
    original = dice.integers(1 << 32, size=(height, width, 1), dtype="u4")
    spots = dice.integers(height, size=5), dice.integers(width, size=5)
    rewrite = original.copy()
    rewrite[spots] ^= 1
    where = original != rewrite
    whole = picture_of("color", [original, rewrite], where, (spots[1][0], spots[0][0]))
    shape = whole.rewrite.height, whole.rewrite.width
    marks = np.frombuffer(whole.marks, "u1").reshape(shape)
    assert marks[spots[0] // whole.step, spots[1] // whole.step].all()
    y, x = np.indices(shape) * whole.step + divmod(np.frombuffer(whole.places, "<u2").reshape(shape), whole.step)
    assert (whole.rewrite.data, whole.marks) == (rewrite[y, x].tobytes(), where[y, x].tobytes())
    seen = np.zeros_like(where)
    for area in whole.areas:
        (x, y), (across, down) = area.corner, area.size
        assert area.rewrite.data == rewrite[y : y + down, x : x + across].tobytes()
        seen[y : y + down, x : x + across] = True
    assert seen[spots[0][0], spots[1][0]].all()
    assert len(whole.areas) == MOST_AREAS or seen[where].all()


def test_values_keep_their_type_and_read_as_on_the_terminal(report):
    pairs = [
        np.array([0xFF000000, 0xFF000001], "u4"),
        np.array([(1 << 64) - 2, (1 << 64) - 1], "u8"),
        np.array([-(1 << 31), 1 - (1 << 31)], "i4"),
        np.array([-128, 127], "i1"),
        np.array([0.1, 0.1001], "f2"),
        np.array([0.0, -0.0], "f4"),
        np.array([np.inf, 0.3], "f4"),
        np.array([0x7FC00000, 0xFFC00001], "u4").view("f4"),
    ]
    page = report([finding(*(pictured(*pair.reshape(2, 1, 1, 1)) for pair in pairs))])
    values = page.locator(".readout mark").all_inner_texts()
    assert values[:2] == ["4278190080", "4278190081"]
    assert values == [show(value) for pair in pairs for value in pair]
    assert page.locator(".legend b").all_inner_texts() == ["1 of 1 pixels differ"] * len(pairs)


@pytest.mark.parametrize(
    ("dtype", "gap", "ends"), [("u1", 1, ["1", "10"]), ("u1", 200, ["20", "200"]), ("f4", 1, ["0.1", "1"])]
)
def test_the_heat_scale_has_only_differences_that_the_type_can_have(report, dtype, gap, ends):
    original = np.zeros((2, 2, 1), dtype)
    page = report([finding(pictured(original, original + gap))])
    assert page.locator(".legend > span").evaluate("(scale) => [...scale.childNodes].map((x) => x.textContent)") == ends


def test_what_a_tolerance_lets_pass_is_grey_and_not_counted(report):
    original = np.zeros((8, 8, 4), "f4")
    rewrite = original + np.float32(0.001)
    rewrite[6, 6, 1] = 1
    page = report([finding(pictured(original, rewrite, where=rewrite > 0.5))])
    assert "1 of 64 pixels differ" in page.inner_text(".legend")
    assert "unequal, but not counted" in page.inner_text(".legend")
    assert page.locator("canvas").last.evaluate(COLOR, [0.2, 0.2]) == [84, 90, 100, 255]
    assert page.locator("canvas").last.evaluate(COLOR, [0.8, 0.8]) == HOT
    assert page.locator(".readout mark").all_inner_texts() == ["0.0", "1.0"]


def test_the_layer_with_the_worst_element_is_shown_and_named(report):
    original = np.ones((3, 2, 2, 1), "f4")
    rewrite = original.copy()
    rewrite[0, 0, 0], rewrite[2, 1, 0] = 1.25, 9
    output = Output("volume", texel_field("volume", "R32_SFLOAT", (3, 2, 2)))
    page = report([finding(*make_pictures([Difference(output, original != rewrite, original, rewrite)]))])
    assert page.inner_text(".picture h3").startswith("volume, layer 2")
    assert rows(page, ".readout") == [["pixel (0, 1)", "r"], ["original", "1.0"], ["rewrite", "9.0"]]


@pytest.mark.parametrize(("shrunk", "words"), [(True, "not the smallest"), (False, "on the same input")])
def test_the_picture_and_the_table_say_which_input_they_are_from(report, shrunk, words):
    page = report([differs(witness=replace(differs().witness, shrunk=shrunk))])
    assert ("on the smallest input found" in page.inner_text(".witness h3")) == shrunk
    assert words in page.inner_text(".picture h3") and words in page.inner_text(".elements h3")


def test_a_click_pins_a_pixel_and_a_drag_does_not(report):
    page = report([differs()])
    pane = page.locator("canvas").first
    pane.click(position=point(page, 3, 5))
    pane.hover(position=point(page, 30, 9))
    assert rows(page, ".readout")[0][0] == "pixel (3, 5), pinned"
    assert page.locator(".readout mark").all_inner_texts() == ["0.15625", "0.75"]
    pane.drag_to(pane, source_position=point(page, 10, 10), target_position=point(page, 20, 20))
    assert rows(page, ".readout")[0][0] == "pixel (3, 5), pinned"
    pane.click(position=point(page, 3, 5))
    pane.hover(position=point(page, 30, 9))
    assert rows(page, ".readout")[0][0] == "pixel (30, 9)"


def test_a_discarded_pixel_is_shown_as_that(report):
    original = np.full((32, 48, 4), 0.5, "f4")
    rewrite = original.copy()
    rewrite[3, 5] = -1234
    found = Difference(
        Output("color", texel_field("color", "R32G32B32A32_SFLOAT", (32, 48))), original != rewrite, original, rewrite
    )
    page = report([finding(*make_pictures([found]))])
    assert rows(page, ".readout")[2] == ["rewrite", *["discarded"] * 4]
    assert page.inner_text(".legend").endswith("discarded") and "1234" not in page.inner_text(".picture")


@pytest.mark.parametrize(("dtype", "value", "channel"), [("u4", 1, 0), ("i4", -3, 1), ("u1", 2, 3), ("f4", 1e-4, 2)])
def test_a_sparse_image_is_not_solid_black(report, dtype, value, channel):
    original = np.zeros((32, 48, 4), dtype)
    rewrite = original.copy()
    rewrite[16, 24, channel] = value
    rewrite[0, 0, channel] = value * (100 if value > 0 else 1)
    page = report([finding(pictured(original, rewrite))])
    pane = page.locator("canvas").nth(1)
    lone, background = (pane.evaluate(COLOR, place) for place in ([24.5 / 48, 16.5 / 32], [0.9, 0.9]))
    assert max(abs(a - b) for a, b in zip(lone, background, strict=True)) == 255


@pytest.mark.parametrize(
    ("format", "near", "far", "texts", "heat"),
    [
        ("D16_UNORM", 64880, 65535, ["0.99001 (level 64880)", "1.00000 (level 65535)"], "0.00999"),
        ("D32_SFLOAT", 0.99, 1, ["0.99", "1.0"], "0.01"),
    ],
)
def test_depth_is_shown_from_0_to_1_and_near_depths_look_apart(report, format, near, far, texts, heat):
    output = Output("z", texel_field("z", format, (8, 8)), depth_levels=count_depth_levels(format))
    original = np.full((8, 8, 1), near, output.field.dtype)
    rewrite = original.copy()
    rewrite[:, 4:] = far
    found = [Difference(output, original != rewrite, original, rewrite)]
    witness = make_witness(found, [output])
    page = report([differs(pictures=make_pictures(found), witness=witness)])
    assert rows(page, ".readout") == [["pixel (4, 0)", "depth"], ["original", texts[0]], ["rewrite", texts[1]]]
    assert [witness.original, witness.rewrite] == texts
    assert page.inner_text(".legend").endswith(heat)
    pane = page.locator("canvas").nth(1)
    assert [pane.evaluate(COLOR, [x, 0.5])[0] for x in (0.2, 0.8)] == [0, 255]


def test_a_phone_s_16_bit_depth_reaches_the_page_as_depth(cli, tmp_path, visit):
    for name, depth in (("a", 0.25), ("b", 0.5)):
        (tmp_path / f"{name}.frag").write_text(f"#version 450\nvoid main() {{ gl_FragDepth = {depth}; }}\n")
    cli("diff", "a.frag", "b.frag", "-d", "emulated-phone", "--html", "page")
    page = visit(tmp_path / "page" / "index.html")
    assert page.locator(".readout mark").first.inner_text() == "0.25000 (level 16384)"


def test_the_pictures_are_on_the_first_screen_of_a_laptop(report):
    square = np.zeros((64, 64, 4), "f4")
    inputs = {f"params.value{number}": "1.0" for number in range(30)}
    wordy = {"witness": replace(differs().witness, inputs=inputs), "notes": ("a note " * 40,) * 5}
    page = report([differs(pictures=(pictured(square, square + 1),), reason="the outputs differ " * 20, **wordy)])
    page.set_viewport_size({"width": 1280, "height": 800})
    box = page.locator(".readout").bounding_box()
    assert page.locator("canvas").first.bounding_box()["y"] < box["y"] < 800 - box["height"]
