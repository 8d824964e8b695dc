"""With a reference device: does the device under test need the rewrite, and does the rewrite cure it?"""

from dataclasses import dataclass, field, replace

import numpy as np

from gpuval.checking.differences import Difference, Output, differing
from gpuval.checking.observe import Observation
from gpuval.compare.arrays import EXACT, Mask, Tolerance
from gpuval.instrument.probes import FALSE, INSIDE, NAN, OUTSIDE, TRUE, ZERO
from gpuval.instrument.tracer import Trace

# Above the 1.9e-4 by which lavapipe and SwiftShader differ on sin.
ACROSS_DEVICES = Tolerance(atol=1e-3, rtol=1e-3)

PASS_IS_WRONG = "the pass itself is wrong"
NOT_NEEDED = "not needed here"
FIXES = "fixes it"
BREAKS = "breaks it"
DOES_NOT_FIX = "does not fix it"


@dataclass
class Ruling:
    """The elements of one run's outputs, by what the rewrite did to them on the device under test."""

    broken: list[Difference] = field(default_factory=list)
    unfixed: list[Difference] = field(default_factory=list)
    cured: list[Difference] = field(default_factory=list)
    drift: list[Difference] = field(default_factory=list)


def rule(reference: Observation, tested: Observation) -> Ruling:
    misjudged = _misjudged(reference, tested)
    still = misjudged & _rewrite_disagrees(reference, tested) if misjudged.any() else misjudged
    band = reference.screening.band | tested.screening.band
    ruling = Ruling()
    for output in tested.observer.outputs:
        ignored, loose = output.any_byte(reference.ignored) | output.any_byte(tested.ignored), _loosened(output)
        old, new = output.of(tested.original), output.of(tested.rewrite)
        right_old, right_new = output.of(reference.original), output.of(reference.rewrite)
        wrong_before, wrong_after = (
            differing(output, right_old, old, ignored, loose),
            differing(output, right_new, new, ignored, loose),
        )
        changed, changed_there = differing(output, old, new, ignored), differing(output, right_old, right_new, ignored)
        at_fault, unexcused = tested.reach_of(misjudged, output), changed & ~tested.reach_of(band, output)
        # A bug can also hide inside the tolerance, as a wrong sign of zero does.
        restored = unexcused & ~differing(output, right_new, new, ignored, EXACT)
        kinds = (
            (ruling.broken, unexcused & wrong_after & ~(wrong_before & at_fault)),
            (ruling.unfixed, wrong_before & wrong_after & tested.reach_of(still, output)),
            # Where the rewrite changes both devices, it may only have covered honest drift with a constant.
            (
                ruling.cured,
                restored | (wrong_before & ~wrong_after & ((changed ^ changed_there) | (changed & at_fault))),
            ),
            (ruling.drift, wrong_before & wrong_after),
        )
        for found, where in kinds:
            if where.any():
                found.append(Difference(output, where, old, new, right_new))
    return ruling


def _loosened(output: Output) -> Tolerance:
    own = output.tolerance
    return replace(
        own, atol=max(own.atol, ACROSS_DEVICES.atol), rtol=max(own.rtol, ACROSS_DEVICES.rtol), nan_bits=False
    )


def _misjudged(reference: Observation, tested: Observation) -> Mask:
    """The lanes where a site of the original had like operands on the two devices, and another outcome."""
    assert reference.screening.trace and tested.screening.trace
    return _disagreement(reference.screening.trace, tested.screening.trace, like_operands=True)


def _rewrite_disagrees(reference: Observation, tested: Observation) -> Mask:
    there, here = (seen.observer.rewrite_screen.trace(seen.screening.inputs) for seen in (reference, tested))
    if not there or not here:
        return np.zeros(tested.observer.bench.tracer.rows, np.bool_)
    return _disagreement(there, here, like_operands=False)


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
