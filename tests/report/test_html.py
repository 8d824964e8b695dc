import pytest

from gpuval.report import blobs
from gpuval.report.html import write_html
from tests.report.reading import COLOR, names, shown
from tests.report.samples import PIPE, SWIFT, differs, doubted, hostile, mixed, result


@pytest.fixture
def page(visit, tmp_path):
    page = visit(write_html(tmp_path, [*mixed(), result("same", "glow.frag", SWIFT)]))
    shown(page, "glow.frag")
    return page


def test_it_opens_on_the_worst_result_with_all_its_evidence(page):
    assert names(page) == ["glow.frag", "error.comp", "unexercised.comp", "crash.comp", "same.comp"]
    assert page.locator("#matrix thead th").all_inner_texts() == ["shader", PIPE, SWIFT]
    assert page.locator("figcaption").all_inner_texts() == ["original", "rewrite", "expected", "difference"]
    text = page.inner_text("#detail")
    for part in [differs().command, "particles[17].vel.y", "glow.frag:20:5", "never", "2 of 1,536 pixels differ"]:
        assert part in text
    assert page.inner_text(".added").strip() == "+%9 = OpFOrdLessThan"


def test_a_doubt_is_shown_beside_a_passing_verdict(visit, tmp_path):
    assert "Coherent was dropped" in shown(visit(write_html(tmp_path, [doubted()])), "fixed.comp")


def test_filters(page):
    page.fill("#search", "NEVER RAN")
    assert names(page) == ["unexercised.comp"]
    page.fill("#search", "")
    page.click("#verdicts >> text=same")
    assert names(page) == ["same.comp", "glow.frag"]
    page.select_option("#device", SWIFT)
    assert names(page) == ["glow.frag"]
    page.select_option("#device", "All devices")
    page.click("#verdicts >> text=same")
    page.check("#disagree")
    assert names(page) == ["glow.frag"]


def test_a_result_is_reached_by_click_key_and_link(page):
    page.click("#matrix >> text=error.comp")
    assert "not SPIR-V" in shown(page, "error.comp")
    page.click("#matrix button >> text=error")
    page.keyboard.press("ArrowDown")
    shown(page, "unexercised.comp")
    page.reload()
    assert "1 of 2 sites never ran" in shown(page, "unexercised.comp")


def test_pointing_at_a_pixel_shows_its_values(page):
    pane = page.locator("canvas").first
    box = pane.bounding_box()
    pane.hover(position={"x": box["width"] * 3.5 / 48, "y": box["height"] * 5.5 / 32})
    assert "pixel (3, 5)" in page.inner_text(".readout")
    assert page.locator(".readout mark").all_inner_texts() == ["0.15625", "0.75"]


def test_the_heat_map_marks_what_differs_and_all_panes_zoom_to_it(page):
    rewrite, heat = page.locator("canvas").nth(1), page.locator("canvas").last
    assert heat.evaluate(COLOR, [3.5 / 48, 5.5 / 32]) == [255, 60, 30, 255]
    assert heat.evaluate(COLOR, [0.5, 0.5]) == [0, 0, 0, 0]
    page.click("text=Largest difference")
    assert page.locator(".readout mark").all_inner_texts() == ["0.625", "nan(0x7fc00000)"]
    assert rewrite.evaluate(COLOR, [0.53, 0.5]) == heat.evaluate(COLOR, [0.53, 0.5]) == [255, 0, 255, 255]
    page.click("button >> text=Fit")
    assert heat.evaluate(COLOR, [0.53, 0.5]) == [0, 0, 0, 0]


def test_markup_in_names_stays_text(visit, tmp_path):
    page = visit(write_html(tmp_path, [hostile()]))
    assert shown(page, "<script>").count("<script>window.hit=1</script><img") >= 12
    assert "<script>" in page.title()
    assert page.evaluate("window.hit") is None
    assert page.locator("img").count() == 0


def test_no_result_is_hidden(visit, tmp_path):
    page = visit(write_html(tmp_path, [result("same", "a"), result("crash", "a"), result("error", "b", device="")]))
    assert page.locator("#matrix button").all_inner_texts() == ["crash", "error", "same"]
    assert "NOTHING CHECKED" in visit(write_html(tmp_path / "empty", [])).inner_text("header")


def test_5000_results_draw_a_page_at_a_time(visit, tmp_path):
    results = [result("same", f"{number}.comp", device) for number in range(2400) for device in (PIPE, SWIFT)]
    path = write_html(tmp_path, results + [differs(f"{number}.frag") for number in range(200)])
    assert path.stat().st_size < 2 << 20  # equal pictures are stored once
    page = visit(path)
    assert page.inner_text("#count") == "200 of 2,600 shaders"
    assert page.evaluate("document.querySelectorAll('*').length") < 3000
    page.click("#more")
    assert page.inner_text("#count") == "1,000 of 2,600 shaders"
    page.fill("#search", "2399.")
    assert names(page) == ["2399.comp"]


def test_past_its_limits_the_page_says_what_it_left_out(visit, tmp_path, monkeypatch):
    monkeypatch.setattr(blobs, "PAGE_BYTES", 1)
    page = visit(
        write_html(tmp_path, [differs("known", known="ticket"), differs("new", disassembly_diff="+\n" * 2500)])
    )
    assert "500 more lines are left out" in shown(page, "new")
    page.click("#matrix >> text=known")
    assert "Pictures, disassembly and the bundle are left out" in shown(page, "known")
