"""The solver, on a real driver, and its search along one input, which needs none."""

import numpy as np
import pytest

from gpuval.harness.inputs import goals
from gpuval.harness.inputs.solve import Budget, Solver, State
from gpuval.harness.inputs.values import BASIC_STYLES, InputGenerator
from gpuval.harness.inputs.zero_finder import ZeroFinder
from gpuval.instrument.definedness import DefinednessCheck
from gpuval.instrument.entry import EntryVersion
from gpuval.spirv.analysis.relations import COMPARES
from tests.check.pairs import compute
from tests.harness.kernels import builder_for

# Each condition, with a test of the inputs that is worked out here on the host.
CONDITIONS = {
    "p.mode == 123456789u": lambda given: given["p.mode"] == 123456789,
    "x == 1234.5": lambda given: (given["src"] == 1234.5).any(),
    "p.level * 3 + 7 == -30005": lambda given: given["p.level"] == -10004,
    "(p.count >> 8) == 201u": lambda given: given["p.count"] >> 8 == 201,
    "exp(p.gain) > 9000.0": lambda given: given["p.gain"] > np.log(8999.0),
    "all(equal(p.dir, vec3(5.0, -6.0, 7.0)))": lambda given: given["p.dir"].tolist() == [5, -6, 7],
}
NEVER = "(p.mode & 6u) == 1u"
START = 1000


@pytest.fixture(scope="module")
def solve(run):
    """A function that solves one of the conditions in a shader with all, and returns the attempt and its cost."""
    conditions = [*CONDITIONS, NEVER]
    builder = builder_for(compute("".join(f"if ({each}) dst[i] += 1.0;\n" for each in conditions)), uneven=0)
    compares = dict(zip(conditions, (i for i in builder.flow.code if i.opcode in COMPARES), strict=True))
    check = DefinednessCheck(EntryVersion(builder.flow).tracer(builder, steering=True), run)

    def solve(condition, runs=200):
        values, budget = InputGenerator(builder, 0, False, 0), Budget(START)
        start = State(values.make(BASIC_STYLES[0]))
        attempt = Solver(check, values, budget, goals.outcome(compares[condition], True), runs).solve(start)
        if attempt:
            changed = {each for each in values.free if (each.get(start.inputs) != each.get(attempt.state.inputs)).any()}
            assert changed == attempt.state.held
        return attempt, START - budget.left

    return solve


@pytest.mark.parametrize("condition", CONDITIONS)
def test_it_meets_the_goal_by_changing_only_the_input_behind_it(condition, solve):
    attempt, _ = solve(condition)
    (changed,) = attempt.state.held
    assert CONDITIONS[condition]({changed.field.name: changed.get(attempt.state.inputs)})


def test_it_gives_up_on_an_impossible_goal_when_its_runs_are_spent(solve):
    (short, spent_in_short), (long, spent_in_long) = solve(NEVER, runs=30), solve(NEVER, runs=200)
    assert short is None and long is None
    assert 30 <= spent_in_short < 35
    assert spent_in_short < spent_in_long < 205


def closest_for(dtype, gap, start):
    tried = []

    def measure(value):
        tried.append(value)
        return gap(value)

    finder = ZeroFinder(np.dtype(dtype), measure)
    if not finder.finds_effect(start, []):
        return None, tried
    finder.follow_secants()
    finder.bisect()
    return finder.closest(), tried


def test_a_straight_line_takes_one_secant():
    _, tried = closest_for("i4", lambda value: 3.0 * value - 2997, 1)
    assert tried[:3] == [1, 2, 999]


def test_a_step_is_closed_in_on_to_neighbouring_floats_in_as_many_tries_as_they_have_bits():
    edge = np.float32(1e-30)
    _, tried = closest_for("f4", lambda value: 1.0 if value >= edge else -1.0, 1.0)
    assert {float(edge), float(np.nextafter(edge, np.float32(0)))} <= set(tried)
    assert len(tried) == len(set(tried)) < 32 + 12


def test_an_input_with_no_effect_is_left_after_a_few_tries():
    closest, tried = closest_for("f4", lambda _: 5.0, 1.0)
    assert (closest, len(tried)) == (None, 6)
