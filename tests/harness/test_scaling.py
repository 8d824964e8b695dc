"""Analysis does work in proportion to a shader's size. Work is counted in calls, which no load on the machine moves."""

import cProfile
import pstats

import pytest

from bench.analysis import compiled, steps

LINEAR_STEPS = ("align", "pair", "guarantees", "harness", "thresholds")


def calls_in_each_step(stage, statements):
    pending = steps(*(compiled(stage, statements, optimised=False, changed=changed) for changed in (False, True)))
    calls = {}
    for _ in LINEAR_STEPS:
        profile = cProfile.Profile()
        name = profile.runcall(next, pending)
        calls[name] = pstats.Stats(profile).total_calls
    return calls


@pytest.mark.parametrize("stage", ["compute", "fragment"])
def test_four_times_the_code_takes_about_four_times_the_work(stage):
    small, large = calls_in_each_step(stage, 10), calls_in_each_step(stage, 40)
    assert [name for name in LINEAR_STEPS if large[name] > 5 * small[name]] == []
