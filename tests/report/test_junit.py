from xml.etree import ElementTree

from gpuval.report.junit import write_junit
from tests.report.samples import PIPE, SWIFT, differs, hostile, mixed, result


def written(tmp_path, results, **options):
    write_junit(tmp_path / "junit.xml", results, **options)
    return ElementTree.parse(tmp_path / "junit.xml").getroot()


def test_verdicts_become_what_ci_servers_show(tmp_path):
    root = written(tmp_path, [*mixed(), result("fixed", device=SWIFT)])
    assert [suite.get("name") for suite in root] == [PIPE, SWIFT]
    assert [root.get(total) for total in ("tests", "failures", "errors", "skipped")] == ["6", "1", "1", "2"]
    cases = {case.get("name"): case[0] for case in root.iter("testcase")}
    assert {name: body.tag for name, body in cases.items()} == {
        "same.comp": "system-out",
        "fixed.comp": "system-out",
        "unexercised.comp": "skipped",
        "crash.comp": "skipped",
        "error.comp": "error",
        "glow.frag": "failure",
    }
    assert cases["crash.comp"].get("message").startswith("known failure (vendor ticket 12): crash")
    assert cases["glow.frag"].attrib == {"message": "differs: the outputs differ", "type": "differs"}
    assert "color pixel (3, 5).g" in cases["glow.frag"].text
    assert differs().command in cases["glow.frag"].text


def test_strict_fails_doubts_but_not_known_failures(tmp_path):
    root = written(tmp_path, mixed(), strict=True)
    assert [failure.get("type") for failure in root.iter("failure")] == ["unexercised", "differs"]
    assert root.get("skipped") == "1"


def test_characters_that_xml_forbids_are_spelt_out(tmp_path):
    (case,) = written(tmp_path, [hostile()]).iter("testcase")
    assert case.get("name").startswith("[bold]<script>")
    assert case.get("name").endswith("\\x1b[2J\\x00\\x0a\\xff\\uffff é.frag")
