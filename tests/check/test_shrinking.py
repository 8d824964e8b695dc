"""What it takes to make the inputs of a finding simple."""

import pytest

from gpuval.findings import shrinking
from gpuval.results.result import DifferenceClass
from tests.check.pairs import compute, diff

# With a gain of zero the quotient is infinite, and Vulkan allows any output.
DIVIDES_BY_GAIN = "dst[i] = min(<<x + 3.0|x - 3.0>>, 9.0) + min(1.0 / abs(p.gain), 1.0);"


@pytest.fixture
def confirmations(monkeypatch):
    """Whether each input that got every check showed the finding."""
    outcomes, confirm = [], shrinking._confirm

    def recording(first, inputs):
        found = confirm(first, inputs)
        outcomes.append(found is not None)
        return found

    monkeypatch.setattr(shrinking, "_confirm", recording)
    return outcomes


def test_a_zero_that_frees_the_output_is_seen_at_a_glance_and_only_the_last_input_is_confirmed(pool, confirmations):
    witness = diff(compute(DIVIDES_BY_GAIN), pool).witness
    assert witness.difference is DifferenceClass.BEYOND
    assert witness.inputs == {"p.gain": "1.0", "all else": "0"}
    assert confirmations == [True]


def test_an_input_that_passed_only_the_glance_is_not_the_witness(pool, confirmations, monkeypatch):
    monkeypatch.setattr(shrinking, "_add_rough_leeway", lambda seen, elements: elements)
    witness = diff(compute(DIVIDES_BY_GAIN), pool).witness
    assert witness.difference is DifferenceClass.BEYOND
    assert witness.inputs == {"p.gain": "1.0", "all else": "0"}
    assert not confirmations[0]
