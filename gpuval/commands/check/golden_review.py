"""Finds all that differs from a golden, once a check has shown that something does.

A check ends at its first clear miss, which may be a slight one. Whoever decides whether to accept the change needs the
largest, and every output that it reaches.
"""

from collections.abc import Sequence
from contextlib import suppress

from gpuval.base.errors import GpuvalError
from gpuval.engine.device_check import DeviceCheck
from gpuval.engine.differences import Difference
from gpuval.engine.flow import CheckInputs
from gpuval.engine.judge import judge
from gpuval.engine.observe import ScenarioRunner
from gpuval.engine.oracles.base import Oracle
from gpuval.engine.sources.base import CheckedShader, GivenTrial
from gpuval.goldens.golden_source import GoldenInputs, GoldenValues
from gpuval.goldens.review import Review
from gpuval.verdict.decide import find_heaviest
from gpuval.verdict.element_class import ACCUSING


def review_stored_inputs(golden: GoldenInputs, inputs: CheckInputs, check: DeviceCheck) -> Review | None:
    """Run every stored input, if the check's finding is a miss of stored values. Else return None.

    The input with the largest change is examined in the check too, so that it can become the witness.
    """
    if find_missed_input(check) is None:
        return None
    subject = CheckedShader(inputs.name, inputs.modules, check.pairs, check.runner.pool, check.device)
    trials = {
        number: trial
        for trial in golden.make_trials(subject)
        if isinstance(trial, GivenTrial) and (number := _find_input_number(trial.oracles)) is not None
    }
    misses = {}
    for number, trial in trials.items():
        with suppress(GpuvalError):  # the check is red already, and this input adds nothing to show
            misses[number] = _find_misses(trial, check.runner)
    review = Review(misses)
    worst = review.find_worst_input()
    if worst is not None and worst != find_missed_input(check):
        with check.catching_failures():
            check.examine(trials[worst].scenario, trials[worst].oracles)
    return review


def find_missed_input(check: DeviceCheck) -> int | None:
    """Return the number of the stored input whose wrong values are a check's worst finding, if that is so."""
    finding = find_heaviest(check.ledger, *ACCUSING)
    if not finding:
        return None
    sighting = check.get_sighting(finding)
    return _find_input_number(sighting.oracles) if sighting.elements.found else None


def _find_input_number(oracles: Sequence[Oracle]) -> int | None:
    return next((oracle.input_number for oracle in oracles if isinstance(oracle, GoldenValues)), None)


def _find_misses(trial: GivenTrial, runner: ScenarioRunner) -> list[Difference]:
    seen = runner.observe(trial.scenario, runner.screen(trial.scenario))
    classes = judge(seen, trial.oracles, with_leeway=False)
    wrong_values = (each for each in classes if each.kind in ACCUSING and each.undefined_at is None)
    return [found for elements in wrong_values for found in elements.found]
