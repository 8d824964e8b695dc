"""The source on the page, with each line marked by how far it was tested."""

from gpuval.findings.excerpts import SourceLines, with_excerpts_from_disk
from gpuval.report.html import write_html
from gpuval.results.result import LineMark
from tests.report.reading import CUT
from tests.report.samples import result

OBSERVED, RAN, NEVER_RAN = LineMark.OBSERVED, LineMark.RAN, LineMark.NEVER_RAN
MARKUP = "</script><img src=x onerror=alert(1)>"
SHADER = """#version 450
layout(location = 0) in vec2 uv;
layout(location = 0) out vec4 color;
void main() {
    float unused = uv.x * 3.0;
    color = vec4(uv, 0.5, 1.0);
    if (uv.x * uv.x + 1.0 < uv.x)
        color.r = 0.0;
}
"""
IS_IN_VIEW = """() => {
    const [row, box] = ["[aria-current]", ""].map((each) =>
        document.querySelector(`.source-lines ${each}`).getBoundingClientRect());
    return row.top >= box.top && row.bottom <= box.bottom;
}"""


def marked(texts, marks, **more):
    lines = SourceLines(texts.items())
    return result("same", source_marks=marks, source_texts={name: lines.pack(name) for name in texts}, **more)


def long_text(count):
    return "\n".join(
        f"float value{line} = light(normal, {line * 7919 % 1009}.0);" for line in range(1, count + 1)
    ).encode()


def marks_shown(page):
    script = "signs => signs.map((sign) => [Number(sign.parentNode.dataset.line), sign.ariaLabel])"
    return dict(page.locator(".source-lines [role=img]").evaluate_all(script))


def test_a_check_marks_each_line_that_can_matter(cli, visit, tmp_path, lavapipe):
    (tmp_path / "a.frag").write_text(SHADER)
    (tmp_path / "b.frag").write_text(SHADER.replace("vec4(uv,", "vec4(uv.yx.yx * 1.0,"))
    cli("diff", "a.frag", "b.frag", "-d", lavapipe.name, "--budget", "20", "-j", "1", "--html", "page")
    page = visit(tmp_path / "page" / "index.html")
    assert page.inner_text(".source-lines [data-line='5'] code") == SHADER.splitlines()[4]
    assert marks_shown(page) == {6: OBSERVED, 7: RAN, 8: NEVER_RAN}


def test_marks_differ_without_colour_and_the_text_stays_text(report):
    texts = {MARKUP: f"one\n\t{MARKUP}\nthree \x1b\n{'long ' * 99}".encode()}
    page = report([marked(texts, {MARKUP: {1: OBSERVED, 2: RAN, 3: NEVER_RAN}})])
    signs = page.locator(".source-lines [role=img]").all_inner_texts()
    assert len(set(signs)) == 3 and signs == page.locator(".key [role=img]").all_inner_texts()
    assert page.locator(".source-lines code").all_inner_texts()[:3] == ["one", f"    {MARKUP}", "three \\x1b"]
    assert page.inner_text(".marked option") == MARKUP and not page.locator("img").count()
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate(CUT) == []


def test_the_buttons_go_to_each_line_in_doubt_in_every_file(report):
    in_main = dict.fromkeys(range(1000, 1300), OBSERVED) | {1250: RAN, 19_000: NEVER_RAN}
    page = report([marked({"a.frag": long_text(20_000)}, {"a.frag": in_main, "no-text.glsl": {7: RAN}})])
    for button, line in (
        (None, 1250),
        ("Next", 19_000),
        ("Next", 7),
        ("Next", 1250),
        ("Previous", 7),
        ("Previous", 19_000),
    ):
        if button:
            page.click(f"text={button} in doubt")
        page.locator(f".source-lines [aria-current][data-line='{line}']").wait_for()
        page.wait_for_function(IS_IN_VIEW)
    assert page.locator(".source-lines .row").count() < 400
    page.locator(".fold").first.click()
    assert page.inner_text(".source-lines .row code").startswith("float value1 ")


def test_results_that_share_a_long_source_share_its_bytes(tmp_path):
    def size_with(count):
        marks = ({"a.frag": dict.fromkeys(range(first, 20_000, 20), OBSERVED)} for first in range(1, count + 1))
        results = [marked({"a.frag": text}, each, name=str(number)) for number, each in enumerate(marks)]
        return write_html(tmp_path, results).stat().st_size

    text = long_text(20_000)
    assert size_with(1) < len(text) / 3
    assert size_with(5) - size_with(1) < 4 * 5000


def test_a_module_without_text_takes_that_of_the_file_beside_it(report, tmp_path):
    (tmp_path / "a.frag").write_text(SHADER)
    bare = result("same", source_marks={"src/a.frag": {6: OBSERVED}, "other.glsl": {1: RAN}})
    found = with_excerpts_from_disk(bare, tmp_path / "a.frag.spv")
    assert list(found.source_texts) == ["src/a.frag"]
    page = report([found])
    page.select_option(".marked select", "src/a.frag")
    assert page.inner_text(".source-lines [data-line='6'] code") == SHADER.splitlines()[5]
    assert page.inner_text(".marked .tools small")
