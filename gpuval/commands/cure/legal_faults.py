"""Finds differences from the reference that Vulkan allows, and that `cure` should mend all the same.

A fused multiply that tips `x == 0` is legal, and is just what a workaround is for. But most legal differences are plain
rounding. So one counts as a fault only where `check --reference` calls some pass `fixed` for it.

A *candidate* is the shader after some passes. It *mends* an element if it changes the value on the device under test
(the suspect), so that this comes to equal the value on the reference (the sound device). Equality is tried in two
ways: within the output's tolerance, and, with `only_far`, to within what could be rounding.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from gpuval.base.deadline import require_not_cut_short
from gpuval.base.errors import GpuvalError
from gpuval.commands.cure.candidates import Candidate
from gpuval.commands.cure.inputs import KeptInput
from gpuval.commands.cure.oracle import LegalFault, find_unequal
from gpuval.commands.cure.suspect import SuspectDevice, run_alone
from gpuval.compare.arrays import Tolerance, unequal_bits
from gpuval.engine.oracles.reference import DOES_NOT_FIX
from gpuval.results.result import Result, Verdict

FaultsByInput = dict[KeptInput, list[LegalFault]]
_INVISIBLE = Tolerance(atol=1 / 256, rtol=1 / 256)  # one step of an 8-bit colour


class _Way(NamedTuple):
    """An output, and one of the two ways to compare it."""

    output_name: str
    only_far: bool


def differs_at_all(suspect: SuspectDevice, version: Candidate, only_far: bool = False) -> bool:
    """Tell whether the two devices give other values for one version, in any output that is compared exactly."""
    for kept, scenario in suspect.make_scenarios(version, suspect.generated):
        with suppress(GpuvalError):
            right, values = run_alone(suspect.sound.runner, scenario), run_alone(suspect.runner, scenario)
            if right == values:
                continue
            for output in scenario.workload.outputs:
                ignored = output.any_byte(kept.ignored)
                if not output.tolerance.vulkan and find_unequal(output, right, values, ignored, only_far).any():
                    return True
    return False


def add_legal_faults(suspect: SuspectDevice, best: Candidate, candidates: Sequence[Candidate]) -> Result | None:
    """Give the suspect device the legal faults that some candidate mends, and that `best` does not.

    `best` is a cure so far, or else the original. Return a result of `check --reference` that calls the device wrong,
    if there is one.
    """
    fixed: list[Result] = []
    not_fixed: list[Result] = []
    is_far_off = differs_at_all(suspect, best, only_far=True)
    is_original = not best.specs
    known = {} if is_original else _find_mended(suspect, best, whole_outputs=False)
    for candidate in candidates:
        mended = _find_mended(suspect, candidate, whole_outputs=True)
        if candidate.may_round:
            # `check` calls such a pass `fixed` for the large differences, and not for the last bits that it also moves.
            mended = _keep_far(mended) or mended
        # A pass with an epsilon may show a site that the device gets wrong, even where it mends nothing.
        may_show_a_site = candidate.has_epsilon and is_far_off and not (fixed or not_fixed)
        if not (_has_unknown_fault(mended, known) or may_show_a_site):
            continue
        # Run `check --reference` on generated inputs alone, with no stored values and no known failures.
        (result,) = replace(candidate.plan, sources=(), known=()).carry_out(suspect.pool)
        require_not_cut_short()
        if result.verdict is Verdict.FIXED and mended:
            fixed.append(result)
            for kept, faults in mended.items():
                suspect.legal_faults.setdefault(kept, []).extend(faults)
                known.setdefault(kept, []).extend(faults)
        if result.workaround == DOES_NOT_FIX:
            not_fixed.append(result)
    accusations = fixed + not_fixed
    return accusations[0] if accusations else None


def add_visible_losses(suspect: SuspectDevice, cures: Sequence[Candidate]) -> None:
    """Give the suspect device, as legal faults, the large differences that the most thorough of these cures mends.

    Vulkan may allow them, as it does a loss of precision in `mediump`. But a cure that is cut down to the sites which
    remove an overflow, and leaves the picture visibly wrong, is not the line to ship.
    """

    def find_large(cure: Candidate) -> list[tuple[KeptInput, LegalFault]]:
        mended = _keep_far(_find_mended(suspect, cure, whole_outputs=False))
        return [(kept, fault) for kept, faults in mended.items() for fault in faults]

    most = max(map(find_large, cures), key=lambda found: sum(int(fault.where.sum()) for _, fault in found))
    for kept, fault in most:
        suspect.legal_faults.setdefault(kept, []).append(replace(fault, slack=_INVISIBLE))


def _find_mended(suspect: SuspectDevice, candidate: Candidate, whole_outputs: bool) -> FaultsByInput:
    """Return the elements that a candidate brings to the reference's value, by changing the suspect device's.

    Some values meet by chance. So with `whole_outputs`, an output counts only if no input leaves any of it unequal.
    That is not asked of a pass with an epsilon, for which `check` has better evidence: it follows each compare.
    """
    found: dict[_Way, list[tuple[KeptInput, LegalFault]]] = defaultdict(list)
    left_unequal: set[_Way] = set()
    sound = suspect.sound.runner
    for kept, scenario in suspect.make_scenarios(candidate, suspect.generated):
        try:
            # `old` is from the original and `new` from the candidate. The `right` ones are the sound device's.
            right_old, old = run_alone(sound, kept.original), run_alone(suspect.runner, kept.original)
            right_new, new = run_alone(sound, scenario), run_alone(suspect.runner, scenario)
        except GpuvalError:
            continue
        if old == right_old and new == right_new:
            continue
        for output in scenario.workload.outputs:
            if output.tolerance.vulkan:
                continue
            ignored = output.any_byte(kept.ignored)
            changed = unequal_bits(output.of(old), output.of(new))
            for only_far in (False, True):
                way = _Way(output.field.name, only_far)
                may_mend_a_part = not whole_outputs or (only_far and candidate.has_epsilon)
                still_unequal = find_unequal(output, right_new, new, ignored, only_far)
                if still_unequal.any() and not may_mend_a_part:
                    left_unequal.add(way)
                    continue
                was_unequal = find_unequal(output, right_old, old, ignored, only_far)
                mended = was_unequal & changed & ~still_unequal
                if mended.any():
                    found[way].append((kept, LegalFault(output, mended, only_far)))
    by_input: FaultsByInput = {}
    for way, faults in found.items():
        if way not in left_unequal:
            for kept, fault in faults:
                by_input.setdefault(kept, []).append(fault)
    return by_input


def _keep_far(mended: FaultsByInput) -> FaultsByInput:
    """Return the faults that are too far off to be rounding, without the inputs that have none."""
    far = {kept: [fault for fault in faults if fault.only_far] for kept, faults in mended.items()}
    return {kept: faults for kept, faults in far.items() if faults}


def _has_unknown_fault(mended: FaultsByInput, known: FaultsByInput) -> bool:
    """Tell whether any of the mended faults is more than a part of one known fault of its input."""
    for kept, faults in mended.items():
        for fault in faults:
            if not any(_covers(earlier, fault) for earlier in known.get(kept, ())):
                return True
    return False


def _covers(whole: LegalFault, part: LegalFault) -> bool:
    """Tell whether one fault has every element of another."""
    return whole.output == part.output and not (part.where & ~whole.where).any()
