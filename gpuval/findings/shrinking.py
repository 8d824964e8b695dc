"""Makes the inputs of a finding few and simple, while the same finding still shows.

Each simpler input gets a *glance*: a screening, which in a large shader is the quick one, and a few of the runs that
measure what Vulkan allows. Only the last input that passed is *confirmed*, with every check.
"""

import dataclasses
from contextlib import suppress

from msgspec.structs import replace

from gpuval.base.errors import GpuvalError
from gpuval.engine.differences import GROSS, SLIGHT, Difference
from gpuval.engine.elements import Elements
from gpuval.engine.judge import judge
from gpuval.engine.observation import Observation, first_fault
from gpuval.engine.sighting import Sighting
from gpuval.engine.windows import take_sample
from gpuval.harness.inputs.shrink import shrink
from gpuval.harness.job_builder import JobBuilder
from gpuval.instrument.definedness import TraceFailedError
from gpuval.instrument.launch import Inputs
from gpuval.results.failures import VerdictError

# Costs are counted in runs of a small shader.
_COST_OF_A_REMOTE_RUN = 8
_INSTRUCTIONS_PER_RUN = 2000  # each so many in the shader add the cost of one run
_COST_FACTOR_OF_CONFIRMING = 5  # against a glance
_SMALL_SHADER = 300  # instructions


def shrink_inputs(sighting: Sighting, builder: JobBuilder) -> Sighting:
    """Return a sighting of the same finding on simpler inputs, or the given one if there are none.

    If the simplest input is not confirmed, it goes back to one that is. In a small shader it then goes on from there,
    and confirms each step.
    """
    seen = sighting.seen
    screening, *_ = seen.screenings  # the first is that of the shader under test
    trace = screening.trace
    assert trace
    instructions = len(trace.tracer.flow.code)
    cost = trace.cost * (1 + instructions / _INSTRUCTIONS_PER_RUN)
    cost += _COST_OF_A_REMOTE_RUN if seen.runner.device.remote else 0
    is_small = instructions <= _SMALL_SHADER and not builder.large
    thorough = is_small or sighting.elements.undefined_at is not None  # no other screening names the cause of that
    passed: list[Inputs] = []  # at a glance, each simpler than the one before
    confirmed = sighting

    def glance(inputs: Inputs) -> bool:
        shows = _shows_at_a_glance(sighting, inputs, thorough)
        if shows:
            passed.append(inputs)
        return shows

    def confirm(inputs: Inputs) -> bool:
        nonlocal confirmed
        found = _confirm(sighting, inputs)
        confirmed = found or confirmed
        return found is not None

    shrink(seen.scenario.inputs, builder.free, glance, cost)
    steps_back = 1
    while steps_back <= len(passed) and not confirm(passed[-steps_back]):
        steps_back *= 2
    if steps_back > 1 and is_small:
        shrink(confirmed.seen.scenario.inputs, builder.free, confirm, cost * _COST_FACTOR_OF_CONFIRMING)
    return confirmed


def _shows_at_a_glance(first: Sighting, inputs: Inputs, thorough: bool) -> bool:
    """Tell whether the same finding seems to show on other inputs."""
    with suppress(VerdictError, TraceFailedError):  # a crash would be another finding
        if seen := _observe(first, inputs, thorough):
            classes = judge(seen, first.oracles, bounded=False)
            alike = [each for each in classes if _is_same_finding(first.elements, each)]
            was_classed = any(found.leeway is not None for found in first.elements.found)  # a cure's values never are
            if not (was_classed and first.elements.unexplained):
                return bool(alike)
            # Zeros often lead to a NaN or a denormal, after which Vulkan allows any value.
            return any(_is_same_finding(first.elements, _add_rough_leeway(seen, each)) for each in alike)
    return False


def _observe(first: Sighting, inputs: Inputs, thorough: bool) -> Observation | None:
    """Screen and run other inputs. Return None if the original is undefined on them."""
    runner, scenario = first.seen.runner, dataclasses.replace(first.seen.scenario, inputs=inputs)
    if thorough:
        return runner.observe_thoroughly(scenario)
    screenings = runner.screen(scenario)
    return None if first_fault(screenings) else runner.observe(scenario, screenings)


def _add_rough_leeway(seen: Observation, elements: Elements) -> Elements:
    """Class these elements by a few runs of the rounding copy. More runs could only excuse more of them."""

    def classify(found: Difference) -> Difference:
        allowed = seen.bounds.between_modules if found.expected is None else seen.bounds
        with suppress(GpuvalError):
            if bounds := allowed.at_a_glance.of_elements(found.output, take_sample(found)):
                return replace(found, leeway=bounds.between(found.wanted, found.rewrite).leeway)
        return found

    return replace(elements, found=[classify(found) for found in elements.found])


def _confirm(first: Sighting, inputs: Inputs) -> Sighting | None:
    """Run the scenario on other inputs with every check, and return the same finding if it shows there."""
    with suppress(VerdictError, TraceFailedError):
        if seen := _observe(first, inputs, thorough=True):
            classes = judge(seen, first.oracles)
            for elements in classes:
                if _is_same_finding(first.elements, elements):
                    return Sighting(seen, elements, classes, first.oracles)
    return None


def _is_same_finding(first: Elements, other: Elements) -> bool:
    """Tell whether `other` is of the same kind as `first`, and about as convincing."""
    if (other.kind, other.workaround, other.undefined_at) != (first.kind, first.workaround, first.undefined_at):
        return False
    if first.unexplained and not other.unexplained:
        return False
    # Severity is the gap between the values, as a share of the larger. A gap that was plain to see must stay so.
    if first.severity > SLIGHT and other.severity < min(first.severity, GROSS) / 2:
        return False
    return _is_between_numbers(other) or not _is_between_numbers(first)


def _is_between_numbers(elements: Elements) -> bool:
    """Tell whether some element differs between two ordinary numbers, which convinces more than a NaN does."""
    return any(found.between_numbers.any() for found in elements.found)
