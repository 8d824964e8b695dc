"""The sections of one result, and of the run."""

from msgspec.structs import replace

from gpuval.base.not_checked import NotChecked
from gpuval.report.html import write_html
from gpuval.results.cures import Cost
from gpuval.results.result import DeparturePoint, Excerpt, Row
from tests.report.reading import CUT, command, facts, rows, shown
from tests.report.samples import PHONE, PIPE, RUN, SWIFT, cured, differs, fragile, result

DEPARTURE = DeparturePoint(
    sides=(SWIFT, PHONE),
    instruction="%31 = OpFMul",
    location="glow.frag:7",
    operands=("0.1", "3.0"),
    results=("0.3", "0.25"),
)


def excerpt(location, line, text):
    return Excerpt(location=location, line=line, first=line - 1, lines=("// before", text, "}"))


def test_hazards_have_their_source_and_extreme_ones_are_folded_away(report):
    page = report([replace(fragile(), excerpts=(excerpt("fog.frag:6", 6, "x = pow(depth, 2.0);"),))])
    assert page.inner_text(".hazard p") == "undefined fog.frag:6 pow of a negative base"
    assert facts(page, ".hazards > .hazard") == {"reaches": "color", "with": "depth = -0.5", "fix": "use max(x, 0.0)"}
    assert page.inner_text(".blamed i") == "6" and "x = pow(depth, 2.0);" in page.inner_text(".blamed")
    assert "mediump overflows" not in page.inner_text("#detail")
    page.click("text=1 with extreme values")
    assert "mediump overflows" in page.inner_text("#detail")


def test_cures_have_their_sites_cost_and_command(report):
    page = report([replace(cured(), cost=Cost(text="cannot be told from noise"))])
    assert page.locator(".cure b").all_inner_texts() == ["scalarize", "guard-pow + unify-const", "split-clamp"]
    assert facts(page, ".cure")["sites"] == "fog.frag:9"
    assert facts(page, ".cure")["cost"] == "1.25 times the original (1.20 to 1.30)"
    assert command(page, "ship") == "gpuval opt fog.frag -p scalarize"
    assert facts(page, "article > dl")["cost"] == "cannot be told from noise"


def test_the_first_divergence_gives_each_side_s_result(report):
    witness = replace(differs().witness, departure=DEPARTURE)
    page = report([differs(witness=witness, excerpts=(excerpt("glow.frag:7", 7, "y = x * 3.0;"),))])
    assert facts(page, ".departure") == {
        "instruction": "%31 = OpFMul",
        "operands": "0.1, 3.0",
        SWIFT: "0.3",
        PHONE: "0.25",
    }
    assert "y = x * 3.0;" in page.inner_text(".departure .blamed")


def test_the_run_and_the_files_that_it_passed_over(report):
    page = report([differs()], run=RUN, not_checked=[NotChecked("<b>.geom", "of another stage")])
    assert page.inner_text("#run") == "2026-03-04 05:06:07 UTC, gpuval 0.2.0"
    page.click("#run summary")
    assert page.inner_text("#run code") == RUN.command
    assert rows(page, "#run")[1] == [PHONE, "rack-3", "R58M12ABCDE", "Mesa", "26.0.1", "1.4.0"]
    page.click("text=1 file passed over")
    assert page.inner_text("#passed-over li") == "<b>.geom: of another stage"


def test_nothing_is_cut_at_390_pixels(report):
    long = "a_folder_with_a_long_name/" * 3 + "glow.frag"
    witness = replace(differs().witness, departure=DEPARTURE, expected_from=PHONE, between_devices=True)
    excerpts = (excerpt(witness.location, 12, "    color = vec4(texel.a == 0.0 ? backdrop : texel.rgb * tint, 1.0);"),)
    more = {"hazards": fragile().hazards, "remedies": cured().remedies, "excerpts": excerpts}
    page = report([differs(long, PHONE, witness=witness, **more), result("same", long, PIPE)], run=RUN)
    page.set_viewport_size({"width": 390, "height": 800})
    page.click("#run summary")
    assert page.evaluate(CUT) == []
    assert PHONE in page.inner_text("#detail h2") and "nan(0x7fc00000)" in shown(page, long)
    assert page.locator("#matrix thead th").all_inner_texts() == ["shader", PHONE, PIPE]
    lines = "(node) => node.getClientRects().length"
    assert {each.evaluate(lines) for each in page.locator(".readout td > *").all()} == {1}


def test_a_long_table_is_folded_on_a_narrow_screen(visit, tmp_path):
    many = tuple(Row(f"dst[{at}]", "1.0", f"{at}.5") for at in range(32))
    page = visit(write_html(tmp_path, [differs(rows=many)]))
    shown(page, "glow.frag")
    assert len(rows(page, ".elements tbody")) == 32
    page.set_viewport_size({"width": 390, "height": 800})
    page.reload()
    shown(page, "glow.frag")
    assert len(rows(page, ".elements tbody")) == 6
    page.click("text=Show all 32 rows")
    assert rows(page, ".elements tbody")[31][:3] == ["dst[31]", "1.0", "31.5"]
