"""Pairs that a plain comparison of outputs gets wrong, one way or the other."""

import json

import pytest

from tests.support import DATA

HARD = DATA / "hard-pairs" / "verdicts"
EXPECTED = json.loads((HARD / "expected.json").read_text())
NAMED = {
    "barrier-before-read.comp": "race on the write at barrier-before-read.comp:6",
    "counter-not-seeded.comp": "read before it is written at counter-not-seeded.comp:8",
    "demote-to-discard.frag": "demote-to-discard.frag:5",
    "precise-dropped.comp": "NoContraction was dropped",
    "coherent-dropped.comp": "Coherent was dropped",
    "early-tests-dropped.frag": "a depth test",
    "depth-promise-broken.frag": "DepthLess was dropped",
    "stencil-export.frag": "gl_FragStencilRefARB",
    "made-mediump.frag": "RelaxedPrecision was added",
    "ballot-upper-half.comp": "subgroups",
}


@pytest.mark.table
@pytest.mark.slow
def test_each_pair_gets_its_verdict_and_names_its_cause(cli, device):
    flags = "--finite", "--rtol", "1e-4", "--timeout", 60, "-d", device.index
    results = cli("diff", HARD / "original", HARD / "rewrite", *flags, report=True).results
    assert results.keys() == EXPECTED.keys()
    ran = {name: result for name, result in results.items() if result["verdict"] != "unsupported"}
    assert ran.keys() == results.keys() or not device.pinned
    assert {n: (r["verdict"], r["reason"]) for n, r in ran.items() if r["verdict"] not in EXPECTED[n]["verdicts"]} == {}
    assert [name for name, result in ran.items() if result["verdict"] == "same" and result["doubts"]] == []
    for name in NAMED.keys() & ran.keys() if device.pinned else ():
        assert NAMED[name] in json.dumps(results[name]), name


def witness(cli, name, lavapipe):
    done = cli("diff", HARD / "original" / name, HARD / "rewrite" / name, "-d", lavapipe.index, report=True)
    (result,) = done.results.values()
    return result["witness"]


def test_the_witness_is_the_worst_difference_and_not_the_first(cli, lavapipe):
    found = witness(cli, "noise-hides-fault.frag", lavapipe)
    assert (found["original"], found["rewrite"]) == ("12345.0", "0.0")


def test_the_line_blamed_can_reach_the_element(cli, lavapipe):
    assert witness(cli, "blame-the-right-line.frag", lavapipe)["location"] == "blame-the-right-line.frag:6"
