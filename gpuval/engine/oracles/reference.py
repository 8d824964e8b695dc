"""Judges a device by a reference device: does it need the rewrite, and does the rewrite cure it?

Each output element has four values: the original's and the rewrite's, here and on the reference.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuval.compare.arrays import EXACT, Array, Mask, mismatches
from gpuval.engine.bounds import Bounds, MeasuredBounds
from gpuval.engine.contracts import Allowance
from gpuval.engine.differences import FAR_OFF, Output, differing
from gpuval.engine.elements import Elements
from gpuval.engine.observation import Observation
from gpuval.engine.oracles.base import Oracle, Sorter
from gpuval.instrument.probes import FALSE, INSIDE, NAN, OUTSIDE, TRUE, ZERO
from gpuval.instrument.trace import Trace
from gpuval.verdict.element_class import ElementClass

# The values of a Result's `workaround`.
PASS_IS_WRONG = "the pass itself is wrong"
NOT_NEEDED = "not needed here"
FIXES = "fixes it"
BREAKS = "breaks it"
DOES_NOT_FIX = "does not fix it"

_REASONS = {
    ElementClass.BROKEN: "the rewrite is wrong here and right on {reference}",
    ElementClass.BOTH_WRONG: "both modules disagree with {reference}",
    ElementClass.CURED: "the original disagrees with {reference}, and the rewrite agrees",
    ElementClass.UNJUDGED: "the rewrite mends a compare here, and the outputs still are not those of {reference}",
    ElementClass.DRIFT: "in both modules alike, some outputs drift further from the reference's than Vulkan allows",
}
_WORKAROUNDS = {ElementClass.BROKEN: BREAKS, ElementClass.BOTH_WRONG: DOES_NOT_FIX, ElementClass.CURED: FIXES}


class ReferenceDevice(Oracle):
    """A device whose values for the same scenario are taken as right."""

    def __init__(self, on_reference: Observation) -> None:
        self._on_reference = on_reference
        self.device = on_reference.runner.device

    def rule(self, seen: Observation, allowance: Allowance) -> Iterator[Elements]:
        runner, right = self._on_reference.runner, self._on_reference
        if seen.thorough or seen.scenario is not right.scenario:
            if not (fresh := runner.observe_thoroughly(seen.scenario)):
                return
            right = fresh
        if right.fault or seen.fault:
            return
        comparison, sorter = _FourValues(seen, right, allowance), Sorter(seen)
        for output in seen.outputs:
            sorter.add(output, output.of(right.rewrite), comparison.classify(output))
        for kind, found in sorter.found.items():
            yield Elements(kind, _REASONS[kind].format(reference=runner.device.name), found, _WORKAROUNDS.get(kind, ""))


class _Disagreement(NamedTuple):
    """The elements in which one module gives this device another value than the reference."""

    illegal: Mask  # Vulkan does not allow it
    wrong: Mask  # those, and the legal ones that are far off, as after a compare that came out the other way


class _FourValues:
    """Sets the two modules on this device against the two on the reference, for one scenario."""

    def __init__(self, here: Observation, there: Observation, allowance: Allowance) -> None:
        self._here, self._there = here, there
        self._allowance = allowance
        self._allowance_there = Allowance(there, allowance.bounded)
        self._rewrite_bounds = allowance.bounds
        if allowance.bounded:
            self._rewrite_bounds = MeasuredBounds(here.runner.pool, here.runner.device, here.scenario, of_rewrite=True)
        # The invocations in which a site had another outcome here: in the original, and in the rewrite as well.
        self._misjudged = _find_misjudged_invocations(there, here)
        self._still_misjudged = self._misjudged
        if self._misjudged.any():
            self._still_misjudged = self._misjudged & _find_rewrite_disagreements(there, here)

    def classify(self, output: Output) -> dict[ElementClass, Mask]:
        here, there, bounds = self._here, self._there, self._allowance.bounds
        ignored = output.any_byte(there.ignored) | output.any_byte(here.ignored)
        old, new = output.of(here.original), output.of(here.rewrite)
        right_old, right_new = output.of(there.original), output.of(there.rewrite)
        changed = differing(output, old, new, ignored)
        changed_there = differing(output, right_old, right_new, ignored)

        before = after = _find_disagreement(bounds, output, right_old, old, ignored)
        if changed.any() or changed_there.any():
            after = _find_disagreement(self._rewrite_bounds, output, right_new, new, ignored)

        # Asking a contract costs compiles, so it is done only where something changed.
        outside_contract = changed & ~self._allowance.of(output) if changed.any() else changed
        pass_is_sound = only_rounds_there = ~changed_there
        if changed_there.any():
            # What a wrong pass changes on the reference says nothing of this device.
            pass_is_sound = ~changed_there | self._allowance_there.of(output)
            only_rounds_there = ~changed_there | self._allowance_there.by_rounding(output)

        at_faulty_site = _find_elements_of(here, self._misjudged, output)
        # Where the rewrite changes both devices, it may only have covered honest drift with a constant.
        made_right = before.wrong & ~after.wrong & changed & (only_rounds_there | at_faulty_site)
        # A bug can also hide among close values, as a wrong sign of zero does.
        made_equal = outside_contract & ~differing(output, right_new, new, ignored, EXACT)
        wrong_before, wrong_after = before.wrong, after.wrong
        if output.tolerance.vulkan:
            wrong_before, wrong_after = before.illegal, after.illegal
            if (made_equal != outside_contract).any():  # among values that only round otherwise, some meet by chance
                made_equal = np.zeros_like(made_equal)

        cured = (made_equal | made_right) & pass_is_sound
        both_wrong = wrong_before & wrong_after
        unfixed = both_wrong & _find_elements_of(here, self._still_misjudged, output)
        unexcused = outside_contract & bounds.find_misses(output, old, new, ~outside_contract | cured) & pass_is_sound
        return {
            ElementClass.BROKEN: unexcused & wrong_after & ~(wrong_before & at_faulty_site),
            ElementClass.BOTH_WRONG: unfixed,
            ElementClass.CURED: cured,
            ElementClass.UNJUDGED: unexcused & both_wrong & at_faulty_site & ~unfixed,
            ElementClass.DRIFT: before.illegal & after.illegal,
        }


def _find_disagreement(bounds: Bounds, output: Output, right: Array, values: Array, ignored: Mask) -> _Disagreement:
    unequal = differing(output, right, values, ignored, replace(output.tolerance, nan_bits=False))
    if not unequal.any():
        return _Disagreement(unequal, unequal)
    far = unequal & mismatches(right, values, FAR_OFF)
    classed = bounds.classify(output, right, values, unequal)
    if not classed:
        return _Disagreement(far, far)
    return _Disagreement(classed.beyond, classed.beyond | (classed.wide & far))


def _find_elements_of(seen: Observation, invocations: Mask, output: Output) -> Mask:
    """Return the elements that these invocations can have written: their own pixels or vertices, or else all."""
    builder, trace = seen.scenario.workload.builder, seen.screenings[0].trace
    assert builder and trace
    shape = output.field.shape
    block = next(block for block in builder.outputs if block.name == output.label)
    own = builder.stage.elements_of(trace.tracer.by_lane(invocations), block)
    if own is None:
        return np.full(shape, invocations.any())
    return np.broadcast_to(own.reshape(own.shape + (1,) * (len(shape) - own.ndim)), shape)


def _find_misjudged_invocations(reference: Observation, tested: Observation) -> Mask:
    """Return the invocations in which a site of the original had like operands on both devices, and another outcome."""
    there, here = reference.screenings[0].trace, tested.screenings[0].trace
    assert there and here
    return _compare_outcomes(there, here, needs_like_operands=True)


def _find_rewrite_disagreements(reference: Observation, tested: Observation) -> Mask:
    """Return the invocations in which a site of the rewrite has another outcome here than on the reference."""
    there, here = reference.rewrite_screenings[0], tested.rewrite_screenings[0]
    if not (there and here and there.trace and here.trace):
        return np.zeros(tested.scenario.workload.uses[0].instrumented.tracer.rows, np.bool_)
    return _compare_outcomes(there.trace, here.trace, needs_like_operands=False)


def _compare_outcomes(there: Trace, here: Trace, needs_like_operands: bool) -> Mask:
    disagree = np.zeros(len(here.records), np.bool_)
    for watch in here.tracer.probes.watches.values():
        seen_there, seen_here = there.records[:, watch.seen], here.records[:, watch.seen]
        comparable = there.records[:, watch.executions] == here.records[:, watch.executions]
        if needs_like_operands:
            # A rounding residue and a true zero are the same operand as far as the shader's author can know.
            for kind in (ZERO | INSIDE, OUTSIDE, NAN):
                comparable &= ((seen_there & kind) != 0) == ((seen_here & kind) != 0)
        disagree |= comparable & (((seen_there ^ seen_here) & (TRUE | FALSE)) != 0)
    return disagree
