"""The page of a frame, in a browser."""

import subprocess
import sys

import numpy as np
import pytest
from msgspec.structs import replace
from PIL import Image as Pillow

from gpuval.engine.previews import encode_exactly
from gpuval.report import html
from gpuval.results.step_views import FinishedFrame
from tests.cure.miscompiles import vector_max
from tests.frames.scenes import capture
from tests.frames.test_steps import SCENE
from tests.report.reading import CUT, facts, shown
from tests.report.samples import HOSTILE, SKY, differs, frame_of_300, in_frame, pictured

# The colour of an image at a share of its width and height.
COLOR = """(image, [x, y]) => {
    const pen = new OffscreenCanvas(image.naturalWidth, image.naturalHeight).getContext("2d");
    pen.drawImage(image, 0, 0);
    return [...pen.getImageData(x * image.naturalWidth, y * image.naturalHeight, 1, 1).data].slice(0, 3);
}"""


def colour(page, selector, x=0.5, y=0.5):
    return page.locator(selector).last.evaluate(COLOR, [x, y])


def events(page):
    return [int(text.split()[0].partition("@")[2]) for text in page.locator("#matrix tbody th").all_inner_texts()]


@pytest.fixture(scope="module")
def check(lavapipe, tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    capture(folder / "frame", lavapipe, SCENE, vector_max, format="B8G8R8A8_UNORM")

    def check(*words, command="check"):
        line = [sys.executable, "-m", "gpuval", command, "frame", "-d", lavapipe.name, "-j", "1", "--html", "page"]
        done = subprocess.run([*line, *words], cwd=folder, capture_output=True, text=True)
        assert done.returncode < 2, done.stderr
        return folder / "page" / "index.html", done.stdout

    return check


def test_a_faulty_capture_opens_on_its_first_wrong_draw(check, visit):
    path, summary = check("-p", "none")
    assert summary.startswith("differs      frame@20\n")
    assert "\n  captured   " in summary
    page = visit(path)
    assert "576 pixels changed" in shown(page, "frame@20")
    assert events(page) == [10, 20, 30, 40, 50, 60]
    assert "As captured, after event 40" in page.inner_text("#frame")
    assert colour(page, "#frame img", 0.9, 0.9) == [204, 102, 153]
    # The corner of the lit square. There, the phone's `max` leaves green and blue too dark.
    sides = [colour(page, f".sides .{side} img", 0.21, 0.21) for side in ("before", "after", "captured", "marks")]
    assert sides[:2] == [[66, 66, 128], [70, 70, 70]]
    assert sides[2][2] == 22
    assert sides[3] == [255, 60, 30]
    assert page.locator(".viewer figcaption").all_inner_texts() == ["captured", "here", "difference"]

    page.keyboard.press("ArrowDown")
    assert "equal to the capture" in shown(page, "frame@30")
    assert colour(page, ".sides .after img") == colour(page, ".sides .captured img") == [204, 102, 153]
    frame, box = (page.locator(f"#frame {part}").bounding_box() for part in ("img", ".outline"))
    assert (box["x"] - frame["x"]) / frame["width"] == pytest.approx(16 / 48, abs=0.01)
    page.keyboard.press("ArrowDown")
    assert "no pixel changed" in shown(page, "frame@40")

    for event in (30, 20, 10, 30):  # all three drew there
        page.mouse.click(frame["x"] + 0.6 * frame["width"], frame["y"] + 0.6 * frame["height"])
        shown(page, f"frame@{event}")
    page.mouse.click(frame["x"] + 0.2 * frame["width"], frame["y"] + 0.2 * frame["height"])  # in the margin of 20
    shown(page, "frame@10")

    page.set_viewport_size({"width": 360, "height": 740})
    page.get_by_role("button", name="differs", exact=True).first.click()
    shown(page, "frame@20")
    assert page.evaluate(CUT) == []


@pytest.mark.slow
def test_a_rewrite_has_its_own_side_and_a_step_that_did_not_run_shows_the_capture(check, visit):
    page = visit(check("-p", "eliminate-float-equals-zero", "--steps", "10,30")[0])
    assert "576 changed by the rewrite" in shown(page, "frame@30")
    assert (colour(page, ".sides .after img"), colour(page, ".sides .rewrite img")) == ([204, 102, 153], [255] * 3)
    assert page.locator(".marked").count() == 0  # they would take seconds for each step
    page.keyboard.press("ArrowUp")
    shown(page, "frame@10")
    assert page.locator(".sides figcaption").all_inner_texts() == ["before", "as captured", "changed"]


@pytest.mark.slow
def test_compare_shows_the_capture_beside_what_a_device_drew(check, visit, lavapipe):
    page = visit(check("--steps", "20", command="compare")[0])
    assert "plainly off the capture" in shown(page, "frame@20", "a faulty phone (capture)")
    assert page.inner_text(".sides .after") == f"after, on {lavapipe.name}"


@pytest.mark.slow
def test_300_steps_are_in_order_and_can_be_grouped_and_searched(report):
    page = report(frame_of_300()[::-1])
    assert facts(page, "article > dl:first-of-type")["event"] == "1010: vkCmdDraw(4, 1)"
    assert events(page) == list(range(10, 3010, 10))
    rows, chosen = (page.locator(each).bounding_box() for each in ("#rows", "#matrix [aria-current=true]"))
    assert rows["y"] < chosen["y"] < rows["y"] + rows["height"]
    page.select_option("#sort", "shader")
    assert page.locator(".group").all_inner_texts() == ["aa.vert + wall.frag165", "aa.vert + sky.frag135"]
    assert events(page)[:2] == [610, 620]
    page.fill("#search", "opaque sky crash")
    shown(page, "frame@3000")
    page.reload()
    shown(page, "frame@3000")
    assert (page.input_value("#sort"), page.inner_text("#count")) == ("shader", "1 of 1 steps")


@pytest.mark.slow
def test_a_linked_step_is_in_view_under_the_frames_picture(report):
    picture = encode_exactly(Pillow.new("RGB", (80, 60)))
    frames = {"frame": FinishedFrame(event=3000, size=(80, 60), image=picture)}
    page = report(frame_of_300(), "#shader=frame@2000", frames=frames)
    frame, chosen = (page.locator(each).bounding_box() for each in ("#frame", "#matrix [aria-current=true]"))
    assert frame["y"] + frame["height"] < chosen["y"] < page.viewport_size["height"] - chosen["height"]


@pytest.mark.slow
def test_a_steps_text_stays_text(report):
    wrong = in_frame(differs(), 0)
    step = replace(wrong.step, frame=HOSTILE, call=HOSTILE, markers=(HOSTILE,), shaders=(HOSTILE,))
    page = report([replace(wrong, step=step)], "#sort=shader")
    assert page.inner_text("#detail").count("<script>window.hit=1</script>") == 3
    assert page.evaluate("window.hit") is None


@pytest.mark.slow
def test_the_first_wrong_step_of_each_shader_gets_the_room_for_exact_pictures(report, monkeypatch):
    def wrong(index, *shaders):
        noise = np.random.default_rng(index).integers(0, 256, (2, 32, 32, 4), "u1")
        return in_frame(differs(pictures=(pictured(*noise),)), index, *shaders)

    monkeypatch.setattr(html, "STEP_DETAIL_BYTES", 20_000)  # one step takes 11,000
    page = report([wrong(0), wrong(1), wrong(2, SKY)])
    viewers = []
    for event in (10, 20, 30):
        is_left_out = "Check this step alone" in shown(page, f"frame@{event}")
        viewers.append((page.locator(".viewer").count(), is_left_out))
        page.keyboard.press("ArrowDown")
    assert viewers == [(1, False), (0, True), (1, False)]
