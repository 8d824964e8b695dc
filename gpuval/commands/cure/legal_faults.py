"""Finds differences from the reference that Vulkan allows, and that `cure` should mend all the same.

A fused multiply that tips `x == 0` is legal, and is just what a workaround is for. But most legal differences are plain
rounding. So one counts as a fault only where `check --reference` calls some pass `fixed` for it.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from gpuval.base.errors import GpuvalError
from gpuval.commands.cure.candidates import Candidate
from gpuval.commands.cure.inputs import KeptInput
from gpuval.commands.cure.oracle import LegalFault, find_unequal
from gpuval.commands.cure.suspect import SuspectDevice, run_alone
from gpuval.compare.arrays import unequal_bits
from gpuval.engine.oracles.reference import DOES_NOT_FIX
from gpuval.results.result import Result, Verdict

FaultsByInput = dict[KeptInput, list[LegalFault]]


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
    known = _find_mended(suspect, best, whole_outputs=False) if best.specs else {}
    for candidate in candidates:
        mended = _find_mended(suspect, candidate, whole_outputs=True)
        # A pass with an epsilon may show a site that the device gets wrong, even where it mends nothing.
        may_show_a_site = candidate.has_epsilon and is_far_off and not (fixed or not_fixed)
        if not (_has_news(mended, known) or may_show_a_site):
            continue
        (result,) = replace(candidate.plan, sources=(), known=()).carry_out(suspect.pool)
        if result.verdict is Verdict.FIXED and mended:
            fixed.append(result)
            for kept, faults in mended.items():
                suspect.legal_faults.setdefault(kept, []).extend(faults)
                known.setdefault(kept, []).extend(faults)
        if result.workaround == DOES_NOT_FIX:
            not_fixed.append(result)
    return next(iter(fixed + not_fixed), None)


def _find_mended(suspect: SuspectDevice, candidate: Candidate, whole_outputs: bool) -> FaultsByInput:
    """Return the elements that a candidate brings to the reference's value, by changing the suspect device's.

    Some values meet by chance. So with `whole_outputs`, an output counts only if no input leaves any of it unequal.
    That is not asked of a pass with an epsilon, for which `check` has better evidence: it follows each compare.
    """
    found: dict[tuple[str, bool], list[tuple[KeptInput, LegalFault]]] = defaultdict(list)  # by output and `only_far`
    left_unequal: set[tuple[str, bool]] = set()
    sound = suspect.sound.runner
    for kept, scenario in suspect.make_scenarios(candidate, suspect.generated):
        try:
            right_old, old = run_alone(sound, kept.original), run_alone(suspect.runner, kept.original)
            right_new, new = run_alone(sound, scenario), run_alone(suspect.runner, scenario)
        except GpuvalError:
            continue
        if old == right_old and new == right_new:
            continue
        for output in scenario.workload.outputs:
            if output.tolerance.vulkan:
                continue
            ignored, changed = output.any_byte(kept.ignored), unequal_bits(output.of(old), output.of(new))
            for only_far in (False, True):
                still_unequal = find_unequal(output, right_new, new, ignored, only_far)
                if whole_outputs and still_unequal.any() and not (only_far and candidate.has_epsilon):
                    left_unequal.add((output.field.name, only_far))
                    continue
                mended = find_unequal(output, right_old, old, ignored, only_far) & changed & ~still_unequal
                if mended.any():
                    found[output.field.name, only_far].append((kept, LegalFault(output, mended, only_far)))
    by_input: FaultsByInput = {}
    for key, faults in found.items():
        if key not in left_unequal:
            for kept, fault in faults:
                by_input.setdefault(kept, []).append(fault)
    return by_input


def _has_news(mended: FaultsByInput, known: FaultsByInput) -> bool:
    """Tell whether any of these faults has an element that no known fault of its input has."""
    for kept, faults in mended.items():
        for new in faults:
            if not any(old.output == new.output and not (new.where & ~old.where).any() for old in known.get(kept, ())):
                return True
    return False
