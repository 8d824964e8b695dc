"""Says which of the audit's guesses a hazard rests on, and finds the `--range` that would settle it.

An input with no stated range gets values that gpuval guessed, and a hazard may exist only because the guess is wrong.
So the nearest such inputs behind a hazard are each tried at a ladder of values. The longest stretch of the ladder on
which no trial shows the hazard is the range to offer. Whether the application keeps to it only its author knows.
"""

import shlex
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby

import numpy as np
from msgspec.structs import replace

from gpuval.commands.audit.trial import AuditTrial, Likelihood
from gpuval.harness.inputs.values import Dice
from gpuval.harness.resources.blocks import InputField
from gpuval.instrument.launch import Inputs
from gpuval.results.hazards import Hazard

_LADDER = (-1000, -16, -4, -2, -1, -0.5, 0, 0.001, 0.0625, 0.25, 0.5, 1, 2, 4, 16, 64, 256, 1000)
_MAX_INPUTS = 3  # for which a range is sought
_MAX_TRIALS = 8  # on which each value is tried
_RANDOM_FILLS = 4  # with which a range is confirmed

Range = tuple[float, float]
IsClear = Callable[[AuditTrial, Inputs], bool]  # tells whether a trial with other inputs is free of the hazard


def list_guessed(trial: AuditTrial, ids: Iterable[int]) -> list[InputField]:
    """Return the inputs behind these values that rest on a guess, the nearest first.

    One does not if the user or the source states its range, or if it has the values of a frame.
    """
    generated = [each for each in trial.setup.list_generated(ids) if not each.declared]
    if generated and trial.likelihood is Likelihood.PLAUSIBLE:
        return [each for each in generated if each not in trial.generated.seeded]
    return generated


def add_guesses(hazard: Hazard, trials: Sequence[AuditTrial], ids: Iterable[int], is_clear: IsClear) -> Hazard:
    """Return the hazard with the guessed range that it rests on, if there is one.

    `trials` are those that ran its code, and the first shows it. `ids` are the values that decide it.
    """
    first = trials[0]
    guessed = [each for each in list_guessed(first, ids) if first.generated.values.takes_ranges(each)]
    # An author knows the range of a setting better than that of data.
    guessed.sort(key=lambda each: each.role != "uniform" or len(each.element_shape) == 2)
    like_first = [each for each in trials if each.setup is first.setup][:_MAX_TRIALS]
    for input_field in guessed[:_MAX_INPUTS]:
        tried = _measure_range(input_field, like_first)
        if clear := _find_clear_range(input_field, tried, like_first, is_clear):
            option = f"{input_field.field.name}={clear[0]:g}:{clear[1]:g}"
            advice = f"it does not show with --range {shlex.quote(option)}, so give that if it is true"
            return replace(_with_guess(hazard, input_field, tried, advice), settled_by=option)
    if guessed and guessed[0].role == "uniform":
        advice = f"if it is another, give --range {shlex.quote(f'{guessed[0].field.name}=LOW:HIGH')}"
        return _with_guess(hazard, guessed[0], _measure_range(guessed[0], like_first), advice)
    return hazard


def _with_guess(hazard: Hazard, input_field: InputField, tried: Range, advice: str) -> Hazard:
    name, (low, high) = input_field.field.name, tried
    remark = f"this rests on a guessed range of {name}, {low:.4g} to {high:.4g}: {advice}"
    return replace(hazard, guessed=name, fix=f"{hazard.fix}; {remark}" if hazard.fix else remark)


def _measure_range(input_field: InputField, trials: Sequence[AuditTrial]) -> Range:
    values = np.array([input_field.get(trial.inputs) for trial in trials])
    return float(values.min()), float(values.max())


def _find_clear_range(
    input_field: InputField, tried: Range, trials: Sequence[AuditTrial], is_clear: IsClear
) -> Range | None:
    """Return a range of one input in which no trial shows the hazard, or None."""

    def is_clear_with(values: object) -> bool:
        return all(is_clear(trial, input_field.set(trial.inputs, values)) for trial in trials)

    generator = trials[0].generated.values
    ladder = [step for step in _LADDER if generator.allowed(input_field, step)]
    if not input_field.is_float:
        ladder = [step for step in ladder if step % 1 == 0]
    if tried[0] >= 0:  # nothing has suggested that it can be negative
        ladder = [step for step in ladder if step >= 0]
    stretches = [list(steps) for are_clear, steps in groupby(ladder, is_clear_with) if are_clear]
    for steps in sorted(stretches, key=len, reverse=True):
        low, high = steps[0], steps[-1]
        # The ladder gave all components and elements one value. In a range they differ.
        shares = Dice(0).unit((_RANDOM_FILLS, *input_field.field.shape))
        if low < high and all(is_clear_with(low + share * (high - low)) for share in shares):
            return low, high
    return None
