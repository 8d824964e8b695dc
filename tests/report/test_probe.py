from gpuval.probe.floats import Precision
from gpuval.probe.questions import Compare, Question, Stage, Subject
from gpuval.probe.record import AnswerCounts, ProbeRecord, Trial
from gpuval.report.probe_page import write_probe_html
from tests.report.reading import CUT, rows
from tests.report.samples import HOSTILE, PHONE, PIPE, RUN, SWIFT

STAGES = Stage.COMPUTE, Stage.FRAGMENT


def test_the_page_shows_a_bug_and_keeps_a_drivers_text_as_text(visit, tmp_path):
    loaded = Question(Stage.COMPUTE, Precision.SINGLE, Subject.LOADED, Compare.ORD_EQUAL)
    constants = Question(Stage.COMPUTE, Precision.SINGLE, Subject.CONSTANTS)
    trials = (
        Trial(loaded, (AnswerCounts("-0", None, 1, 0, 1, "x = -0 gave false"),), "0"),
        Trial(constants, trouble="crash", reason=HOSTILE),
    )
    page = visit(write_probe_html(tmp_path, [ProbeRecord(HOSTILE, HOSTILE, trials)]))
    assert page.locator("table .badge.failed").all_inner_texts() == ["bug", "crash"]
    assert "x == 0 (OpFOrdEqual): x = -0 gave false" in page.inner_text("body")
    assert "<script>window.hit=1" in page.locator("h2").last.inner_text()
    assert page.locator("img").count() == 0


def record(device, wrong=False):
    right = AnswerCounts("-0", None, 1, 1, 0)
    trials = [Trial(Question(stage, Precision.SINGLE, Subject.CONSTANTS), (right,), "1") for stage in STAGES]
    loaded = Question(Stage.FRAGMENT, Precision.SINGLE, Subject.LOADED, Compare.ORD_EQUAL)
    answer = AnswerCounts("-0", None, 1, 0, 1, "x = -0 gave false") if wrong else right
    return ProbeRecord(device, "driver", (*trials, Trial(loaded, (answer,), "0" if wrong else "1")))


def test_devices_stand_side_by_side_and_the_odd_one_is_marked(visit, tmp_path):
    page = visit(write_probe_html(tmp_path, [record(PIPE), record(PHONE, wrong=True), record(SWIFT)], RUN))
    heads, odd, alike = rows(page, "#answers")
    assert heads == ["question", PIPE, PHONE, SWIFT]
    assert [cell.split("\n")[0] for cell in odd] == [Subject.LOADED, "ok", "bug the odd one", "ok"]
    assert alike == [f"{Subject.CONSTANTS}\ncompute and fragment {Precision.SINGLE}", "ok", "ok", "ok"]
    assert "x = -0 gave false" in page.inner_text(".odd")
    assert "2026-03-04" in page.inner_text("#run")
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate(CUT) == []


def test_of_two_devices_neither_is_the_odd_one(visit, tmp_path):
    page = visit(write_probe_html(tmp_path, [record(PIPE), record(PHONE, wrong=True)]))
    assert page.locator(".odd b").all_inner_texts() == ["no majority"] * 2
