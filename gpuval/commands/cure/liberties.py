"""Differences from the reference that Vulkan allows. They count as wrong only where `check` calls a pass `fixed`."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from gpuval.base.errors import GpuvalError
from gpuval.commands.cure.candidates import Candidate
from gpuval.commands.cure.exhibits import Exhibit
from gpuval.commands.cure.oracle import unequal
from gpuval.commands.cure.trial import DeviceTrial, Mended, on
from gpuval.compare.arrays import unequal_bits
from gpuval.engine.oracles.reference import DOES_NOT_FIX
from gpuval.results.result import Result, Verdict

Symptom = tuple[str, bool]  # an output's name, and whether only values that are far off are meant
Mendings = dict[Exhibit, list[Mended]]


def differs_at_all(trial: DeviceTrial, version: Candidate, far: bool = False) -> bool:
    for exhibit, scenario in trial.versions(version, trial.generated):
        with suppress(GpuvalError):
            right, values = on(trial.referee.runner, scenario), on(trial.runner, scenario)
            exact = (each for each in scenario.workload.outputs if right != values and not each.tolerance.vulkan)
            if any(unequal(each, right, values, each.any_byte(exhibit.ignored), far).any() for each in exact):
                return True
    return False


def weigh_liberties(trial: DeviceTrial, best: Candidate, candidates: Sequence[Candidate]) -> Result | None:
    """Tells the trial what any cure must mend, beyond what `best` does: a cure so far, or else the original.

    Gives the result of `check` that calls the device wrong, if one does.
    """
    fixed, unfixed, far_off = list[Result](), list[Result](), differs_at_all(trial, best, far=True)
    known = _mendings(trial, best, whole_outputs=False) if best.specs else {}
    for candidate in candidates:
        mendings = _mendings(trial, candidate)
        if not (_is_new(mendings, known) or (candidate.near_zero and far_off and not (fixed or unfixed))):
            continue
        (result,) = replace(candidate.plan, sources=(), known=()).carry_out(trial.pool)
        if result.verdict is Verdict.FIXED and mendings:
            fixed.append(result)
            for exhibit, mended in mendings.items():
                trial.mended.setdefault(exhibit, []).extend(mended)
                known.setdefault(exhibit, []).extend(mended)
        unfixed += [result] * (result.workaround == DOES_NOT_FIX)
    return next(iter(fixed + unfixed), None)


def _mendings(trial: DeviceTrial, candidate: Candidate, whole_outputs: bool = True) -> Mendings:
    """What the candidate brings to the reference's value by changing the device's.

    Some values meet by chance, so an output counts only if no input leaves any of it unmended. For compares with
    zero, `check` has better evidence: it follows each one's outcome.
    """
    found, left = defaultdict[Symptom, list[tuple[Exhibit, Mended]]](list), set[Symptom]()
    runners = trial.referee.runner, trial.runner
    for exhibit, scenario in trial.versions(candidate, trial.generated):
        try:
            right, old, right_now, new = (on(each, s) for s in (exhibit.original, scenario) for each in runners)
        except GpuvalError:
            continue
        for output in scenario.workload.outputs if (right, right_now) != (old, new) else ():
            ignored, changed = output.any_byte(exhibit.ignored), unequal_bits(output.of(old), output.of(new))
            for far in () if output.tolerance.vulkan else (False, True):
                still = unequal(output, right_now, new, ignored, far)
                if whole_outputs and still.any() and not (far and candidate.near_zero):
                    left.add((output.field.name, far))
                elif (where := unequal(output, right, old, ignored, far) & changed & ~still).any():
                    found[output.field.name, far].append((exhibit, Mended(output, where, far)))
    mendings: Mendings = {}
    for exhibit, mended in (each for symptom in found if symptom not in left for each in found[symptom]):
        mendings.setdefault(exhibit, []).append(mended)
    return mendings


def _is_new(mendings: Mendings, known: Mendings) -> bool:
    def covered(new: Mended, among: list[Mended]) -> bool:
        return any(old.output == new.output and not (new.where & ~old.where).any() for old in among)

    return not all(covered(new, known.get(exhibit, [])) for exhibit, mended in mendings.items() for new in mended)
