"""The source and the diff that a page shows."""

import difflib
import random

import pytest

from gpuval.findings.excerpts import SourceLines, with_excerpts, with_excerpts_from_disk
from gpuval.pairs.disassembly import unified_diff
from gpuval.pairs.modules import rewritten
from gpuval.results.result import Witness
from gpuval.spirv.tools.sources import load_shader
from tests.report.samples import result

KERNEL = """#version 450
#include "half.glsl"
layout(binding = 0) buffer B { float x; };
void main() {
    x = halved(x) == 0.0 ? 1.0 : 2.0;
}
"""


def blaming(location):
    return result("differs", witness=Witness(element="x", location=location))


def blamed(excerpt):
    return excerpt.lines[excerpt.line - excerpt.first]


def test_each_site_finds_its_line_in_a_source_or_a_header(tmp_path):
    (tmp_path / "half.glsl").write_text("float halved(float x) {\n    return x == 0.0 ? 3.0 : x / 2;\n}\n")
    (tmp_path / "a.comp").write_text(KERNEL)
    modules = rewritten("a.comp", load_shader(tmp_path / "a.comp"), ["eliminate-float-equals-zero"])
    found = with_excerpts([blaming(site.location) for site in modules.rewrite.sites], [modules])
    lines = sorted(blamed(excerpt).strip() for each in found for excerpt in each.excerpts)
    assert lines == ["return x == 0.0 ? 3.0 : x / 2;", "x = halved(x) == 0.0 ? 1.0 : 2.0;"]


def test_line_directives_are_followed_and_a_number_that_two_lines_have_is_not_guessed():
    lines = SourceLines([("a", b'one\ntwo\n#line 40 "C:\\b"\nforty\n#line 2 "a"\nagain\nthree')])
    assert lines.around("C:\\b:40:3").lines == ("forty",)
    assert [lines.around(place) for place in ("a:2", "a:9", "b:1", "a", "")] == [None] * 5
    assert lines.around("a:3").lines == ("three",)


def test_only_the_script_or_the_source_beside_a_build_is_read_from_disk(tmp_path):
    for name in ("a.amber", "a.frag", "other.frag"):
        (tmp_path / name).write_text(f"first\nof {name}\n")
    (script,) = with_excerpts_from_disk(blaming("a.amber:2"), tmp_path / "a.amber").excerpts
    (beside,) = with_excerpts_from_disk(blaming("build/a.frag:2"), tmp_path / "a.frag.spv").excerpts
    assert (blamed(script), blamed(beside), beside.version) == ("of a.amber", "of a.frag", "the file beside the module")
    assert with_excerpts_from_disk(blaming(f"{tmp_path}/other.frag:2"), tmp_path / "a.frag.spv").excerpts == ()


@pytest.mark.parametrize("seed", range(30))
def test_the_diff_is_difflib_s_where_there_is_only_one(seed):
    dice = random.Random(seed)
    old = [f"line {number}" for number in range(dice.randrange(2, 150))]
    new = [
        each
        for line in old
        for each in dice.choices([[line], [], [f"new {line}"], [line, f"and {line}"]], [30, 1, 1, 1])[0]
    ]
    assert list(unified_diff(old, new)) == list(difflib.unified_diff(old, new, "original", "rewrite", lineterm=""))
