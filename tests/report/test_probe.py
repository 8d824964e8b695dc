from gpuval.probe.floats import Precision
from gpuval.probe.questions import Compare, Question, Stage, Subject
from gpuval.probe.record import AnswerCounts, ProbeRecord, Trial
from gpuval.report.probe import write_probe_html
from tests.report.samples import HOSTILE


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
