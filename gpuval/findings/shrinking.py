"""Makes the inputs of a finding few and simple, while the same finding still shows."""

import dataclasses
from contextlib import suppress

from gpuval.engine.differences import GROSS, SLIGHT
from gpuval.engine.elements import Elements
from gpuval.engine.judge import judge
from gpuval.engine.sighting import Sighting
from gpuval.harness.inputs.shrink import shrink
from gpuval.harness.job_builder import JobBuilder
from gpuval.instrument.definedness import TraceFailedError
from gpuval.instrument.launch import Inputs
from gpuval.results.failures import VerdictError

# Costs are counted in runs of a small shader.
_COST_OF_A_REMOTE_RUN = 8
_COST_FACTOR_OF_BOUNDS = 5  # of a try that measures what Vulkan allows, against one that does not


def shrink_inputs(sighting: Sighting, builder: JobBuilder) -> Sighting:
    """Return a sighting of the same finding on simpler inputs, or the given one if there are none.

    Measuring bounds for each try costs too many runs. So it first shrinks without them, and starts again with them only
    if the result turns out to be mere rounding.
    """
    seen = sighting.seen
    screening, *_ = seen.screenings  # the first is that of the shader under test
    trace = screening.trace
    assert trace
    cost = trace.cost + (_COST_OF_A_REMOTE_RUN if seen.runner.device.remote else 0)
    latest: Inputs | None = None  # that showed the finding, without bounds
    confirmed = sighting

    def shows_without_bounds(inputs: Inputs) -> bool:
        nonlocal latest
        if not _look_again(sighting, inputs, bounded=False):
            return False
        latest = inputs
        return True

    def shows_with_bounds(inputs: Inputs) -> bool:
        nonlocal confirmed
        found = _look_again(sighting, inputs, bounded=True)
        confirmed = found or confirmed
        return found is not None

    shrink(seen.scenario.inputs, builder.free, shows_without_bounds, cost)
    if latest is not None and not shows_with_bounds(latest):
        shrink(seen.scenario.inputs, builder.free, shows_with_bounds, cost * _COST_FACTOR_OF_BOUNDS)
    return confirmed


def _look_again(first: Sighting, inputs: Inputs, bounded: bool) -> Sighting | None:
    """Run the scenario on other inputs, and return the same finding if it shows there."""
    with suppress(VerdictError, TraceFailedError):  # a crash would be another finding
        if seen := first.seen.runner.observe_thoroughly(dataclasses.replace(first.seen.scenario, inputs=inputs)):
            classes = judge(seen, first.oracles, bounded)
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
