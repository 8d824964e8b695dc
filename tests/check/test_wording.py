"""A finding is told in the user's terms: discarded pixels, plain differences, and runs that a driver ended."""

import msgspec
import pytest

from gpuval.report.describe import conclusion, evidence, witness_facts
from gpuval.results.result import Result, SiteEvidence, Verdict, Witness
from tests.check.pairs import compute, diff, fragment


@pytest.mark.parametrize(
    ("body", "declarations"),
    [
        ("color = vec4(uv, 0.0, 1.0);", ""),
        ("color = vec4(0.0); id = ivec2(uv);", "layout(location = 1) out ivec2 id;"),
        ("color = vec4(0.0); gl_FragDepth = 0.25;", ""),
    ],
    ids=["float", "integer", "depth"],
)
def test_a_discarded_pixel_has_no_value(pool, body, declarations):
    result = diff(fragment(f"if (uv.x < <<0.5|0.7>>) discard;\n{body}", declarations), pool)
    witness = result.witness
    assert (witness.rewrite, witness.discarded, witness.max_difference) == ("discarded", witness.differing, None)
    assert all(" is discarded, not " in output.example for output in witness.outputs.values())
    assert "-123" not in msgspec.json.encode([witness, result.rows]).decode()
    assert "ULP" not in dict(witness_facts(witness))["differing"]


def test_a_large_difference_is_given_as_a_difference(pool):
    witness = diff(compute("dst[i] = <<0.0|0.25>>;"), pool).witness
    assert dict(witness_facts(witness))["differing"].endswith("by up to 0.25")


@pytest.mark.parametrize(
    ("ulp", "difference", "text"),
    [(3, 1e-7, "by up to 3 ULP"), (1 << 30, 1e-30, "by up to 1e-30"), (None, 70000.0, "by up to 70,000")],
)
def test_the_size_of_a_difference(ulp, difference, text):
    assert Witness(element="v", max_ulp=ulp, max_difference=difference).describe_size() == text


def test_after_a_driver_failed_it_is_not_said_that_nothing_ran():
    lost = Result(name="a", device="gpu", verdict=Verdict.ERROR, driver_failed=True)
    assert conclusion([lost], strict=False).endswith("; no run was completed")
    crashed = Result(name="a", device="gpu", verdict=Verdict.CRASH, sites=(SiteEvidence(description="OpFAdd"),))
    assert evidence(crashed) == ""
