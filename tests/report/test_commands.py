"""The page of each command, from real drivers."""

import json
import shlex
import shutil
from xml.etree import ElementTree

import pytest

from gpuval.report.html import write_html
from gpuval.report.json import write_json
from gpuval.report.junit import write_junit
from tests.report.reading import command, facts, names, rows, shown
from tests.report.samples import result
from tests.support import ROOT

PAIRS = ROOT / "tests" / "data" / "pairs"
QUICK = "--budget", "20", "-j", "1", "--html", "page"
TINT = """#version 450
layout(location = 0) in vec2 uv;
layout(location = 0) out uvec4 color;
void main() {
    color = uvec4(0xFF000000u, uv.x > 0.5, 2, 3);
}
"""
FLAT = """#version 450
layout(location = 0) out vec4 color;
void main() {{
    color = vec4(gl_FragCoord.x > 400 && gl_FragCoord.y > 280 ? {} : 0.0, gl_FragCoord.xy / 2000, 1);
}}
"""


def captions(page):
    return page.locator(".viewer").first.locator("figcaption").all_inner_texts()


@pytest.mark.slow
def test_a_finding_shows_its_source_and_its_bundle_replays(cli, visit, tmp_path, lavapipe):
    pair = (PAIRS / side / "faint-specular.frag" for side in ("original", "rewrite"))
    assert cli("diff", *pair, "-d", lavapipe.name, *QUICK).returncode == 1
    shutil.rmtree(tmp_path / "gpuval-findings")
    page = visit(tmp_path / "page" / "index.html")
    shown(page, "faint-specular.frag", lavapipe.name)
    assert captions(page) == ["original", "rewrite", "difference"]
    assert "smallest input" in page.inner_text(".witness h3") and "not the smallest" in page.inner_text(".picture h3")
    line = int(facts(page, ".witness")["source"].rpartition(":")[2])
    texts = [
        (PAIRS / side / "faint-specular.frag").read_text().splitlines()[line - 1] for side in ("original", "rewrite")
    ]
    assert page.locator(".source .blamed").all_text_contents() == [f"{line}{text}\n" for text in texts]
    page.click("#run summary")
    assert rows(page, "#run")[1][::3] == [lavapipe.name, lavapipe.driver]

    with page.expect_download() as download:
        page.click("button.download")
    download.value.save_as(tmp_path / "inbox" / download.value.suggested_filename)
    again = cli(*shlex.split(command(page, "replay"))[1:], cwd=tmp_path / "inbox")
    assert again.returncode == 1 and f"{facts(page, '.witness')['element']} differs" in again.stdout


@pytest.mark.slow
def test_a_large_case_shows_pixels_that_differ_far_from_its_corner(cli, visit, tmp_path):
    (tmp_path / "a.frag").write_text(FLAT.format(0.25))
    (tmp_path / "b.frag").write_text(FLAT.format(0.75))
    case = 'shader = "a.frag"\nrewrite = "b.frag"\nframebuffer = [500, 300]\n[formats]\ncolor = "R8G8B8A8_UNORM"'
    (tmp_path / "wide.toml").write_text(case)
    assert cli("check", "wide.toml", *QUICK).returncode == 1
    page = visit(tmp_path / "page" / "index.html")
    assert "2,000 of 150,000 pixels differ" in shown(page, "wide.toml")
    assert page.locator(".area .readout mark").all_inner_texts() == ["64", "191"]


@pytest.mark.slow
def test_a_golden_s_change_is_found_accepted_and_reviewed(cli, visit, tmp_path, lavapipe, system_lavapipe, swiftshader):
    index, shader = tmp_path / "page" / "index.html", tmp_path / "shaders" / "tint.frag"
    shader.parent.mkdir()
    for name in ("tint.frag", "gone.frag"):
        shader.with_name(name).write_text(TINT + f"// {name}")
    here = "-d", lavapipe.name, "-d", swiftshader.name
    assert cli("bless", "shaders", "--goldens", "gold", "-d", system_lavapipe.name, *QUICK).returncode == 0
    assert visit(index).inner_text("#conclusion") == "BLESSED: 2 recorded"

    shader.write_text(TINT.replace("0xFF000000u", "0xFF000001u"))
    shader.with_name("gone.frag").unlink()
    check = "check", "shaders/tint.frag", "--goldens", "gold", "-p", "none", *here, *QUICK
    red = cli(*check)
    page = visit(index)
    shown(page, "tint.frag")
    assert captions(page) == ["output", "golden", "difference"]
    assert page.locator(".readout mark").all_inner_texts()[:2] == ["4278190081", "4278190080"]
    accept = shlex.split(command(page, "accept"))
    assert accept[:9] == ["gpuval", "bless", "shaders/tint.frag", *here, "--goldens", "gold"]
    assert red.returncode == 1 and f"  accept     {shlex.join(accept)}\n" in red.stdout

    assert cli(*accept[1:], *QUICK).returncode == 0
    page = visit(index)
    shown(page, "tint.frag")
    assert page.inner_text("#conclusion") == "BLESSED: 1 changed, 1 removed, 1 kept"
    assert dict(zip(*rows(page, "#matrix"), strict=True)) == {
        "shader": "shaders/tint.frag",
        lavapipe.name: "changed",
        system_lavapipe.name: "removed",
        swiftshader.name: "kept",
    }
    assert page.locator(".passed:not(.observed)").count() == 0  # only the marks on the source are green
    page.click("#matrix >> text=changed")
    shown(page, "changed")
    assert captions(page) == ["now", "golden before", "difference"]
    page.select_option("#device", system_lavapipe.name)
    assert "it was for the old shader" in shown(page, "removed", system_lavapipe.name)
    green = cli(*check)
    assert green.returncode == 0 and "accept" not in green.stdout

    assert cli("bless", "shaders", "--goldens", "gold", "--prune", *here, *QUICK).returncode == 0
    assert "its file is gone" in shown(visit(index), "gone.frag", "removed")


@pytest.mark.slow
def test_blessing_is_offered_for_a_missing_golden_and_not_for_a_wrong_rewrite(cli, tmp_path, lavapipe):
    (tmp_path / "a.frag").write_text(TINT)
    (tmp_path / "b.frag").write_text(TINT.replace("2, 3", "2, 4"))
    (missing,) = cli("check", "a.frag", "--goldens", "goldens", "-p", "none", report=True).results.values()
    assert cli(*shlex.split(missing["accept"])[1:]).returncode == 0
    (wrong,) = cli("diff", "a.frag", "b.frag", "--goldens", "goldens", report=True).results.values()
    assert (wrong["verdict"], wrong["accept"]) == ("differs", "")


def test_compare_names_its_panes_after_the_devices(cli, visit, tmp_path, lavapipe, swiftshader):
    (tmp_path / "sine.frag").write_text(TINT.replace("uvec4", "vec4").replace("0xFF000000u", "sin(uv.y)"))
    assert (
        cli(
            "compare", "sine.frag", "-d", lavapipe.name, "-d", swiftshader.name, "--tolerance", "exact", *QUICK
        ).returncode
        == 1
    )
    page = visit(tmp_path / "page" / "index.html")
    page.check("#disagree")
    assert names(page) == ["sine.frag"]
    page.keyboard.press("ArrowRight")
    assert "rewrite" not in shown(page, "sine.frag", swiftshader.name)
    assert captions(page) == [swiftshader.name, lavapipe.name, "difference"]
    assert rows(page, ".elements")[0] == ["element", swiftshader.name, lavapipe.name]
    assert "over all inputs" in facts(page, ".witness")["differing"]
    assert shlex.split(command(page, "replay"))[3:] == ["-d", swiftshader.name]


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (["-p", "no-such-pass"], "no-such-pass"),
        pytest.param(["-d", "no-such-device"], "no-such-device", marks=pytest.mark.slow),
        pytest.param(["--budget", "many"], "'many' is not a valid", marks=pytest.mark.slow),
        (["--no-such-flag"], "--no-such-flag"),
    ],
)
def test_a_run_that_stops_leaves_no_green_report(cli, visit, tmp_path, mistake, cause):
    (tmp_path / "a.frag").write_text(TINT)
    write_html(tmp_path / "page", [result("same")])
    write_json(tmp_path / "r.json", [result("same")])
    write_junit(tmp_path / "r.xml", [result("same")])
    assert cli("check", "a.frag", *mistake, "--html", "page", "--json", "r.json", "--junit", "r.xml").returncode == 2
    page = visit(tmp_path / "page" / "index.html")
    assert cause in shown(page, "the run")
    assert page.inner_text("#conclusion.failed") == "ERROR: the run stopped"
    assert "shaders" not in page.inner_text("main")
    assert [each["verdict"] for each in json.loads((tmp_path / "r.json").read_text())["results"]] == ["error"]
    assert ElementTree.parse(tmp_path / "r.xml").getroot().get("errors") == "1"


def test_a_run_that_stops_touches_nothing_else(cli, tmp_path):
    write_html(tmp_path / "kept", [result("same")])
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "index.html").write_text("<!doctype html>")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    assert cli("check", "absent.frag", "--html", "site", "--json", "new.json").returncode == 2
    assert cli("check", "kept/index.html", "--html", "kept").returncode == 2
    assert cli("check", "--html", "kept", "--help").returncode == 0
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before
