"""With a reference device: does the device under test need the rewrite, and does the rewrite cure it?"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuval.compare.arrays import EXACT, Array, Mask, mismatches
from gpuval.engine.bounds import Bounds, MeasuredBounds
from gpuval.engine.contracts import Allowance
from gpuval.engine.differences import FAR_OFF, Difference, Output, differing
from gpuval.engine.elements import Elements
from gpuval.engine.execute import Observation, ScenarioRunner
from gpuval.engine.oracles.base import Oracle, Sorter
from gpuval.instrument.probes import FALSE, INSIDE, NAN, OUTSIDE, TRUE, ZERO
from gpuval.instrument.trace import Trace
from gpuval.verdict.element_class import ElementClass

PASS_IS_WRONG = "the pass itself is wrong"
NOT_NEEDED = "not needed here"
FIXES = "fixes it"
BREAKS = "breaks it"
DOES_NOT_FIX = "does not fix it"


class ReferenceDevice(Oracle):
    """Takes what another device gives for the same scenario as right."""

    def __init__(self, runner: ScenarioRunner, known: Observation) -> None:
        self._runner, self._known, self.device = runner, known, runner.device

    def rule(self, seen: Observation, allowance: Allowance) -> Iterator[Elements]:
        fresh = seen.thorough or seen.scenario is not self._known.scenario
        right = self._runner.look(seen.scenario) if fresh else self._known
        if not right or right.fault or seen.fault:
            return
        misjudged = _misjudged(right, seen)
        still = misjudged & _rewrite_disagrees(right, seen) if misjudged.any() else misjudged
        sorter, allowed_there, bounds = Sorter(seen), Allowance(right, allowance.bounded), allowance.bounds
        of_rewrite = MeasuredBounds(seen.runner.pool, seen.runner.device, seen.scenario, True)
        for output in seen.outputs:
            ignored = output.any_byte(right.ignored) | output.any_byte(seen.ignored)
            old, new = output.of(seen.original), output.of(seen.rewrite)
            right_old, right_new = output.of(right.original), output.of(right.rewrite)
            changed = differing(output, old, new, ignored)
            changed_there = differing(output, right_old, right_new, ignored)
            beyond_before, wrong_before = _off(bounds, output, right_old, old, ignored)
            beyond_after, wrong_after = beyond_before, wrong_before
            if changed.any() or changed_there.any():
                beyond_after, wrong_after = _off(
                    of_rewrite if allowance.bounded else bounds, output, right_new, new, ignored
                )
            uncontracted = changed & ~allowance.of(output) if changed.any() else changed
            # What a wrong pass changes on the reference says nothing of this device.
            sound = ~changed_there | allowed_there.of(output) if changed_there.any() else ~changed_there
            # A bug can also hide among close values, as a wrong sign of zero does.
            restored = uncontracted & ~differing(output, right_new, new, ignored, EXACT)
            at_fault = lanes_reach(seen, misjudged, output)
            # Where the rewrite changes both devices, it may only have covered honest drift with a constant.
            steady = ~changed_there | allowed_there.rounded(output) if changed_there.any() else ~changed_there
            mended = wrong_before & ~wrong_after & changed & (steady | at_fault)
            if output.tolerance.vulkan:
                wrong_before, wrong_after = beyond_before, beyond_after
                restored &= (
                    restored == uncontracted
                ).all()  # among values that only round otherwise, some meet by chance
            cured, both_wrong = (restored | mended) & sound, wrong_before & wrong_after
            unexcused = uncontracted & bounds.differing(output, old, new, ~uncontracted | cured)
            unfixed = both_wrong & lanes_reach(seen, still, output)
            classes = {
                ElementClass.BROKEN: unexcused & wrong_after & ~(wrong_before & at_fault) & sound,
                ElementClass.BOTH_WRONG: unfixed,
                ElementClass.CURED: cured,
                ElementClass.UNJUDGED: unexcused & both_wrong & at_fault & ~unfixed & sound,
                ElementClass.DRIFT: beyond_before & beyond_after,
            }
            sorter.add(output, right_new, classes)
        yield from (self._told(kind, found) for kind, found in sorter.found.items())

    def _told(self, kind: ElementClass, found: list[Difference]) -> Elements:
        name = self._runner.device.name
        reason, workaround = {
            ElementClass.BROKEN: (f"the rewrite is wrong here and right on {name}", BREAKS),
            ElementClass.BOTH_WRONG: (f"both modules disagree with {name}", DOES_NOT_FIX),
            ElementClass.CURED: (f"the original disagrees with {name}, and the rewrite agrees", FIXES),
            ElementClass.UNJUDGED: (
                f"the rewrite mends a compare here, and the outputs still are not those of {name}",
                "",
            ),
            ElementClass.DRIFT: (
                "in both modules alike, some outputs drift further from the reference's than Vulkan allows",
                "",
            ),
        }[kind]
        return Elements(kind, reason, found, workaround)


def lanes_reach(seen: Observation, lanes: Mask, output: Output) -> Mask:
    """The elements that the lanes of these records can have touched: their own pixels or vertices, or else all."""
    builder, trace = seen.scenario.workload.builder, seen.screenings[0].trace
    assert builder and trace
    block, shape = next(memory for memory in builder.outputs if memory.name == output.label), output.field.shape
    if (own := builder.stage.elements_of(trace.tracer.by_lane(lanes), block)) is None:
        return np.full(shape, lanes.any())
    return np.broadcast_to(own.reshape(own.shape + (1,) * (len(shape) - own.ndim)), shape)


def _off(bounds: Bounds, output: Output, right: Array, values: Array, ignored: Mask) -> tuple[Mask, Mask]:
    """The values that Vulkan does not allow. Then those and the legal ones far off, as after a tipped compare."""
    own = replace(output.tolerance, nan_bits=False)
    if not (unequal := differing(output, right, values, ignored, own)).any():
        return unequal, unequal
    far = unequal & mismatches(right, values, FAR_OFF)
    if not (classed := bounds.classed(output, right, values, unequal)):
        return far, far
    return classed.beyond, classed.beyond | (classed.wide & far)


def _misjudged(reference: Observation, tested: Observation) -> Mask:
    """The lanes where a site of the original had like operands on the two devices, and another outcome."""
    there, here = reference.screenings[0].trace, tested.screenings[0].trace
    assert there and here
    return _disagreement(there, here, like_operands=True)


def _rewrite_disagrees(reference: Observation, tested: Observation) -> Mask:
    there, here = reference.rewrite_screenings[0], tested.rewrite_screenings[0]
    if not (there and here and there.trace and here.trace):
        return np.zeros(tested.scenario.workload.uses[0].instrumented.tracer.rows, np.bool_)
    return _disagreement(there.trace, here.trace, like_operands=False)


def _disagreement(there: Trace, here: Trace, like_operands: bool) -> Mask:
    lanes = np.zeros(len(here.records), np.bool_)
    for watch in here.tracer.probes.watches.values():
        a, b = there.records[:, watch.seen], here.records[:, watch.seen]
        comparable = there.records[:, watch.executions] == here.records[:, watch.executions]
        # A rounding residue and a true zero are the same operand as far as the shader's author can know.
        for kind in (ZERO | INSIDE, OUTSIDE, NAN) if like_operands else ():
            comparable &= (a & kind != 0) == (b & kind != 0)
        lanes |= comparable & ((a ^ b) & (TRUE | FALSE) != 0)
    return lanes
