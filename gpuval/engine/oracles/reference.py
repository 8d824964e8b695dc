"""Judges a device by a reference device: does it need the rewrite, and does the rewrite cure it?

This is the oracle of `--reference`, for generated inputs. *Here* is the device under test, and *there* the reference.
Each output element has four values: the original's and the rewrite's, here and there. A module is *wrong* in an element
if its value here is not its value there. An invocation is *misjudged* if a compare that the rewrite changes got like
operands on both devices and yet came out differently, which is what a workaround is meant to mend.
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
    ElementClass.UNJUDGED: "the rewrite corrects a compare here, and the outputs still are not those of {reference}",
    ElementClass.DRIFT: "in both modules alike, some outputs drift further from the reference's than Vulkan allows",
}
_WORKAROUNDS = {ElementClass.BROKEN: BREAKS, ElementClass.BOTH_WRONG: DOES_NOT_FIX, ElementClass.CURED: FIXES}


class ReferenceDevice(Oracle):
    """A device whose values for the same scenario are taken as right."""

    def __init__(self, on_reference: Observation) -> None:
        self._on_reference = on_reference
        self.device = on_reference.runner.device

    def rule(self, seen: Observation, allowance: Allowance) -> Iterator[Elements]:
        runner = self._on_reference.runner
        there: Observation | None = self._on_reference
        # To confirm a finding, or to judge other inputs while it is shrunk, the reference must run again too.
        if seen.thorough or seen.scenario is not self._on_reference.scenario:
            there = runner.observe_thoroughly(seen.scenario)
        if not there or there.fault or seen.fault:
            return
        comparison, sorter = _FourValues(seen, there, allowance), Sorter(seen)
        for output in seen.outputs:
            sorter.add(output, output.of(there.rewrite), comparison.classify(output))
        for kind, found in sorter.found.items():
            yield Elements(kind, _REASONS[kind].format(reference=runner.device.name), found, _WORKAROUNDS.get(kind, ""))


class _Disagreement(NamedTuple):
    """The elements in which one module gives this device another value than the reference."""

    illegal: Mask  # Vulkan does not allow it
    wrong: Mask  # those, and the legal ones that are far off, as after a compare that came out the other way


class _Excuses(NamedTuple):
    """What the passes' contracts say of the elements of one output."""

    changed_outside_contract: Mask  # here
    pass_is_sound: Mask  # there, the rewrite leaves it alone or changes it within a contract
    only_rounds_there: Mask  # there, the rewrite leaves it alone or changes it within a contract of rounding


class _FourValues:
    """The two modules on this device, set against the two on the reference, for one scenario."""

    def __init__(self, here: Observation, there: Observation, allowance: Allowance) -> None:
        self._here, self._there = here, there
        self._allowance = allowance
        self._allowance_there = Allowance(there, allowance.bounded)
        self._rewrite_bounds = allowance.bounds
        if allowance.bounded:
            self._rewrite_bounds = MeasuredBounds(here.runner.pool, here.runner.device, here.scenario, of_rewrite=True)
        self._misjudged = _find_misjudged_invocations(there, here)  # by the original
        self._still_misjudged = self._misjudged  # by the rewrite as well
        if self._misjudged.any():
            self._still_misjudged = self._misjudged & _find_rewrite_disagreements(there, here)

    def classify(self, output: Output) -> dict[ElementClass, Mask]:
        """Return the elements of an output that fall into each class."""
        here, there, bounds = self._here, self._there, self._allowance.bounds
        ignored = output.any_byte(there.ignored) | output.any_byte(here.ignored)
        original, rewrite = output.of(here.original), output.of(here.rewrite)
        original_there, rewrite_there = output.of(there.original), output.of(there.rewrite)

        # What the rewrite changes on each device, and where each module disagrees with the reference.
        changed = differing(output, original, rewrite, ignored)
        changed_there = differing(output, original_there, rewrite_there, ignored)
        before = after = _find_disagreement(bounds, output, original_there, original, ignored)
        if changed.any() or changed_there.any():
            after = _find_disagreement(self._rewrite_bounds, output, rewrite_there, rewrite, ignored)
        outside_contract, pass_is_sound, only_rounds_there = self._ask_contracts(output, changed, changed_there)
        was_misjudged = _find_elements_of(here, self._misjudged, output)

        # A cure is either of two things. First, the rewrite makes a wrong value right. Where it changes the reference's
        # value too, it may only have covered honest drift with a constant, so that takes a misjudged compare.
        made_right = changed & before.wrong & ~after.wrong & (only_rounds_there | was_misjudged)
        # Second, it makes a close value exactly the reference's, as where a zero had the wrong sign.
        made_equal = outside_contract & ~differing(output, rewrite_there, rewrite, ignored, EXACT)
        if output.tolerance.vulkan and (made_equal != outside_contract).any():
            made_equal = np.zeros_like(made_equal)  # among values that only round otherwise, some meet by chance
        if made_right.any():
            # Among the values that a cure changes, some were within a wide bound by chance, or still are only by that.
            is_no_worse = ~after.wrong | (~after.illegal & _is_nearer(rewrite, original, rewrite_there))
            made_right |= changed & ~changed_there & is_no_worse
        cured = (made_equal | made_right) & pass_is_sound

        # A tolerance that accepts all that Vulkan allows accuses no legal value, however far off.
        original_is_wrong = before.illegal if output.tolerance.vulkan else before.wrong
        rewrite_is_wrong = after.illegal if output.tolerance.vulkan else after.wrong
        both_wrong = original_is_wrong & rewrite_is_wrong
        not_mended = both_wrong & _find_elements_of(here, self._still_misjudged, output)
        # These are the changes that neither a contract, a cure nor the tolerance explains.
        misses_tolerance = bounds.find_misses(output, original, rewrite, ignored=~outside_contract | cured)
        unexcused = outside_contract & misses_tolerance & pass_is_sound
        was_wrong_by_misjudging = original_is_wrong & was_misjudged
        return {
            ElementClass.BROKEN: unexcused & rewrite_is_wrong & ~was_wrong_by_misjudging,
            ElementClass.BOTH_WRONG: not_mended,
            ElementClass.CURED: cured,
            # The compare is mended and the value is still off, which may be for some other cause.
            ElementClass.UNJUDGED: unexcused & rewrite_is_wrong & was_wrong_by_misjudging & ~not_mended,
            ElementClass.DRIFT: before.illegal & after.illegal,
        }

    def _ask_contracts(self, output: Output, changed: Mask, changed_there: Mask) -> _Excuses:
        """Ask the contracts about the changes on each device. That costs compiles, so skip a device that has none."""
        outside_contract = changed
        if changed.any():
            outside_contract = changed & ~self._allowance.of(output)
        pass_is_sound = only_rounds_there = ~changed_there
        if changed_there.any():
            # What a wrong pass changes on the reference says nothing of this device.
            pass_is_sound = ~changed_there | self._allowance_there.of(output)
            only_rounds_there = ~changed_there | self._allowance_there.by_rounding(output)
        return _Excuses(outside_contract, pass_is_sound, only_rounds_there)


def _is_nearer(values: Array, others: Array, right: Array) -> Mask:
    """Tell where the first value is nearer to the right one than the second is, or the right one is not finite."""
    with np.errstate(all="ignore"):
        target = right.astype(np.float64)
        return np.asarray(np.abs(values - target) < np.abs(others - target)) | ~np.isfinite(target)


def _find_disagreement(bounds: Bounds, output: Output, right: Array, values: Array, ignored: Mask) -> _Disagreement:
    """Compare one module's values here with its `right` ones on the reference."""
    unequal = differing(output, right, values, ignored, replace(output.tolerance, nan_bits=False))
    if not unequal.any():
        return _Disagreement(unequal, unequal)
    far = unequal & mismatches(right, values, FAR_OFF)
    classed = bounds.classify(output, right, values, unequal)
    if not classed:  # the bounds are not known, so go by the size of the difference
        return _Disagreement(far, far)
    legal_by_a_wide_bound = classed.wide & far  # such a bound would allow nearly any value
    return _Disagreement(illegal=classed.beyond, wrong=classed.beyond | legal_by_a_wide_bound)


def _get_trace(seen: Observation) -> Trace:
    """Return the original's trace. A generated scenario with no fault has one, for its one shader."""
    trace = seen.screenings[0].trace
    assert trace
    return trace


def _find_elements_of(seen: Observation, invocations: Mask, output: Output) -> Mask:
    """Return the elements that these invocations can have written: their own pixels or vertices, or else all."""
    builder, trace = seen.scenario.workload.builder, _get_trace(seen)
    assert builder
    shape = output.field.shape
    block = next(block for block in builder.outputs if block.name == output.label)
    own = builder.stage.elements_of(trace.tracer.by_lane(invocations), block)
    if own is None:
        return np.full(shape, invocations.any())
    component_axes = tuple(range(own.ndim, len(shape)))  # a pixel or a vertex stands for all its components
    return np.broadcast_to(np.expand_dims(own, component_axes), shape)


def _find_misjudged_invocations(reference: Observation, tested: Observation) -> Mask:
    """Return the invocations in which a site of the original had like operands on both devices, and another outcome."""
    return _compare_outcomes(_get_trace(reference), _get_trace(tested), needs_like_operands=True)


def _find_rewrite_disagreements(reference: Observation, tested: Observation) -> Mask:
    """Return the invocations in which a site of the rewrite has another outcome here than on the reference."""
    there, here = reference.rewrite_screenings[0], tested.rewrite_screenings[0]
    if not (there and here and there.trace and here.trace):
        return np.zeros(tested.scenario.workload.uses[0].instrumented.tracer.rows, np.bool_)
    return _compare_outcomes(there.trace, here.trace, needs_like_operands=False)


def _compare_outcomes(there: Trace, here: Trace, needs_like_operands: bool) -> Mask:
    """Return the invocations in which some changed compare ran equally often on both devices, with other outcomes.

    For each such compare, a record has a word of bits that say which kinds of operand and which outcomes it saw.
    """
    disagree = np.zeros(len(here.records), np.bool_)
    for watch in here.tracer.probes.watches.values():
        seen_there, seen_here = there.records[:, watch.seen], here.records[:, watch.seen]
        comparable = there.records[:, watch.executions] == here.records[:, watch.executions]
        if needs_like_operands:
            # A rounding residue and a true zero are the same operand as far as the shader's author can know.
            for kind in (ZERO | INSIDE, OUTSIDE, NAN):
                comparable &= ((seen_there & kind) != 0) == ((seen_here & kind) != 0)
        outcomes_there, outcomes_here = seen_there & (TRUE | FALSE), seen_here & (TRUE | FALSE)
        disagree |= comparable & (outcomes_there != outcomes_here)
    return disagree
