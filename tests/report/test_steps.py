"""A frame's hundreds of steps on the terminal, in JSON and JUnit, and in `gpuval changes`."""

import json
import re
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

from gpuval.loaders.frames import parse_steps
from gpuval.report.changes import changes_lines
from gpuval.report.json import write_json
from gpuval.report.junit import write_junit
from gpuval.report.steps import FirstOfEachKind, RepeatTrimmer
from gpuval.report.terminal import print_results
from gpuval.results.changes import changes_between
from gpuval.results.result import THE_CAPTURE, Doubt, DoubtKind, Verdict, Witness
from gpuval.results.saved_report import read_report
from tests.report.samples import PIPE, SKY, SWIFT, differs, frame_of_300, in_frame, result


@pytest.fixture
def summary(capsys):
    def summary(results, **options):
        print_results(results, **options)
        return capsys.readouterr().out.splitlines()

    return summary


@pytest.mark.parametrize("options", [{}, {"strict": True}, {"streamed": True}])
def test_the_first_wrong_step_leads_and_the_rest_are_folded(summary, options):
    lines = summary([differs("frame@wall.frag"), *reversed(frame_of_300())], **options)
    assert lines[:8] == [
        "differs      frame@1010",
        "  reason     the capture differs",
        "  event      1010: vkCmdDraw(4, 1)",
        "  markers    scene > opaque",
        "  shaders    aa.vert + wall.frag",
        "  element    color0(3, 5).g",
        "  captured   22, on a phone",
        f"  here       70, on {PIPE}",
    ]
    assert [line.split()[1] for line in lines if re.match("differs|crash", line)] == [
        "frame@1010",
        "frame@3000",
        "frame@wall.frag",
    ]
    idle = ", ".join(map(str, range(1510, 1830, 20)))
    assert lines[-6:-2] == [
        "unsupported  frame  the frame does not carry a geometry shader; 48 steps, at events 2510-2980",
        f"unexercised  frame  the shader wrote nothing; 51 steps, at events {idle} and 35 more",
        "same         frame  aa.vert + sky.frag; meets the capture; 60 steps, at events 10-600",
        "same         frame  aa.vert + wall.frag; meets the capture; 40 steps, at events 610-1000",
    ]
    assert lines[-1].endswith(f"100 same; 300 steps and 1 shader on {PIPE}")
    assert len(lines) < 50


def test_the_folded_events_pick_just_those_steps(summary):
    steps = frame_of_300()
    listed = "\n".join(summary(steps)).partition("99 more steps of these shaders, at events ")[2].partition("\n\n")[0]
    picked = [each for each in steps if any(each.step.event in events for events in parse_steps(listed))]
    assert picked == [each for each in steps if each.verdict is Verdict.DIFFERS][1:]


def test_a_range_of_events_holds_no_step_that_was_left_out(summary):
    assert summary(frame_of_300()[:6:2])[0].endswith("3 steps, at events 10, 30, 50")


def test_verbose_tells_of_every_step(summary):
    assert sum(line.startswith("  event ") for line in summary(frame_of_300(), verbose=True)) == 300


def test_a_device_that_misses_the_capture_has_its_own_value_first(summary):
    witness = Witness(element="color0(3, 5).g", original="22", expected="70", expected_from=THE_CAPTURE)
    lines = summary([in_frame(result("differs", witness=witness), 0)])
    assert lines[5:7] == [f"  here       22, on {PIPE}", "  captured   70, on a phone"]


def test_the_captures_own_result_names_the_device_that_gave_the_right_value(summary):
    lines = summary([replace(frame_of_300()[100], device="a phone (capture)")])
    assert lines[6:8] == ["  captured   22, on a phone", f"  here       70, on {PIPE}"]


def test_folding_hides_no_doubt_no_error_and_no_legal_difference(summary):
    kinds = [
        result("same"),
        result("same", legal_difference=Witness(element="color0(1, 1).r", original="0", expected="255")),
        result("same", doubts=(Doubt(DoubtKind.UNOBSERVABLE, "Coherent was dropped"),)),
        result("unexercised", reason="12 values plainly differ"),
        result("unexercised", reason="1,200 values plainly differ"),
        result("error", reason="a blob is damaged\nimport the capture again"),
        result("error", reason="a blob is damaged\nimport the capture again"),
    ]
    text = "\n".join(summary([in_frame(each, index) for index, each in enumerate(kinds)]))
    assert "color0(1, 1).r is 0 here" in text
    assert "frame@30  Coherent was dropped" in text
    assert "at event 40, 12 values plainly differ; 2 steps, at events 40, 50" in text
    assert text.count("import the capture again") == 1
    assert "also in    1 more step, at event 70" in text


def test_the_matrix_has_a_row_for_each_pattern_of_verdicts(summary):
    other = frame_of_300(SWIFT)
    other[4] = in_frame(result("timeout", device=SWIFT), 4, SKY)
    lines = summary(frame_of_300() + other)
    assert [re.split(r"  +", line) for line in lines[-8:-2]] == [
        ["frame@10 and 98 more", "same", "same"],
        ["frame@50", "same", "timeout"],
        ["frame@1010 and 99 more", "differs", "differs"],
        ["frame@1510 and 50 more", "unexercised", "unexercised"],
        ["frame@2510 and 47 more", "unsupported", "unsupported"],
        ["frame@3000", "crash", "crash"],
    ]
    assert lines[0] == f"timeout      frame@50  on {SWIFT}"
    assert any(line.startswith(f"same         frame@50  on {PIPE}") for line in lines)
    assert len(lines) < 60


def test_only_the_first_step_of_each_kind_is_printed_as_it_comes():
    results, news = [*frame_of_300(), result("same"), result("same")], FirstOfEachKind(verbose=False)
    names = [each.name.removeprefix("frame@") for coming in results for each in news.pick([coming])]
    assert names == ["10", "1010", "1510", "2510", "3000", "same.comp", "same.comp"]
    assert [(first.step.event, len(rest)) for first, rest in news.list_repeats()][:2] == [(10, 99), (1010, 99)]
    assert FirstOfEachKind(verbose=True).pick(results) == results


def test_only_the_earliest_steps_of_a_kind_keep_their_pictures_in_whatever_order_they_come():
    trimmer, wrong = RepeatTrimmer(), differs()
    results = [in_frame(wrong, index) for index in (1, 2, 3, 4, 0)] + [in_frame(wrong, 5, SKY), wrong]
    kept = list(map(trimmer.trim_if_repeat, results))
    assert [(bool(each.pictures), each.is_trimmed) for each in kept] == [(at != 3, at == 3) for at in range(7)]


def test_what_only_some_passing_steps_say_names_the_first_of_them(summary):
    reasons = "meets the capture", "meets the capture; 6 by rounding", "meets the capture; 7 by rounding"
    lines = summary([in_frame(result("same", reason=reason), index) for index, reason in enumerate(reasons)])
    assert lines[0].endswith("wall.frag; meets the capture; at event 20, 6 by rounding; 3 steps, at events 10-30")


def test_json_says_where_a_step_is(tmp_path):
    write_json(tmp_path / "report.json", [frame_of_300()[1], result("same")])
    step, shader = json.loads((tmp_path / "report.json").read_text())["results"]
    assert shader["step"] is None
    assert step["step"] == {
        "frame": "frame",
        "event": 20,
        "index": 1,
        "call": "vkCmdDraw(4, 1)",
        "markers": ["scene", "opaque"],
        "shaders": ["aa.vert.spv", "sky.frag.spv"],
        "captured_on": "a phone",
    }


def test_junit_has_a_class_for_the_steps_of_each_pair_of_shaders(tmp_path):
    write_junit(tmp_path / "junit.xml", frame_of_300("gpu 1.2"))
    classes = [case.get("classname") for case in ElementTree.parse(tmp_path / "junit.xml").iter("testcase")]
    sky, wall = (f"gpuval.gpu 1_2.frame.aa_vert + {name}_frag" for name in ("sky", "wall"))
    assert classes == [sky] * 135 + [wall] * 165


def test_changes_names_the_first_step_that_newly_fails(tmp_path):
    before = frame_of_300()
    after = [replace(each, verdict=Verdict.DIFFERS, reason="off") for each in before[:100]] + before[100:]
    write_json(tmp_path / "old.json", before)
    write_json(tmp_path / "new.json", after)
    changes = changes_between(read_report(tmp_path / "old.json"), read_report(tmp_path / "new.json"))
    lines = [[text.strip() for text, _ in line] for line in changes_lines(changes, {}, False, False)]
    assert [line for line in lines if line[:1] == ["newly failing"]] == [
        ["newly failing", "frame@10", f"on {PIPE}", "same -> differs; off; also 59 steps, at events 20-600"],
        ["newly failing", "frame@610", f"on {PIPE}", "same -> differs; off; also 39 steps, at events 620-1000"],
    ]
    assert lines[-1] == ["FAILED: 100 newly failing, 101 still failing, 99 as before"]
