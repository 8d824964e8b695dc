"""Repairs a generated input on which an index goes out of bounds or a loop runs too long.

The fault names the values to blame, such as the index. The inputs that those are computed from are the suspects. They
get smaller values, and the input is screened again. A Round does this for each input before it gives up on it.
"""

from collections import Counter
from collections.abc import Set

from gpuval.harness.inputs.values import InputGenerator
from gpuval.harness.resources.blocks import InputField
from gpuval.instrument.definedness import DefinednessCheck, Screening
from gpuval.instrument.faults import Fault
from gpuval.instrument.launch import Inputs

_MAX_WASTED_ITERATIONS = 500_000_000
_MAX_REPAIRS = 8  # of one input, which may have several faults in a row
_TRIES_FOR_ONE_FAULT = 5  # one for each of the choices in `_safer_values`


class Repairer:
    """The repairs of one Round's inputs, with a count of the work that overlong loops have wasted."""

    def __init__(self, definedness: DefinednessCheck, values: InputGenerator) -> None:
        self._definedness, self._values = definedness, values
        self._wasted_iterations = 0

    @property
    def has_given_up(self) -> bool:
        """Whether to try no more. A loop over all of a long array is too long on any input, and takes seconds."""
        return self._wasted_iterations > _MAX_WASTED_ITERATIONS

    def repair(self, screening: Screening, held: Set[InputField]) -> Screening:
        """Return the screening of the repaired input, or of the last try. Inputs in `held` keep their values."""
        inputs, tries = screening.inputs, Counter[Fault]()
        for _ in range(_MAX_REPAIRS):
            fault = screening.fault
            if not fault or tries[fault] == _TRIES_FOR_ONE_FAULT:
                break
            if fault.kind == "loop" and screening.trace:
                self._wasted_iterations += screening.trace.iterations
            if self.has_given_up:
                break
            behind_fault = self._values.feeding(self._values.builder.flow, fault.values)
            suspects = [each for each in behind_fault if each not in held and not _is_at_default(each, inputs)]
            if not suspects:
                break
            for suspect in suspects:
                inputs = suspect.set(inputs, self._safer_values(suspect, tries[fault]))
            tries[fault] += 1
            screening = self._definedness.screen(inputs)
        return screening

    def _safer_values(self, input_field: InputField, earlier_tries: int) -> object:
        """Return values that are likely to keep an index or a loop small. Each try takes the next choice."""
        if input_field.role == "spec":
            return input_field.default
        # Both random choices are drawn on every try. Skipping one would change all later values of a seed.
        dice, shape = self._values.dice, input_field.field.shape
        choices: tuple[object, ...]
        if input_field.is_float:
            around_one_half = 0.25 + dice.unit(shape) / 2
            near_zero = dice.unit(shape) / 16
            choices = (around_one_half, near_zero, 1.0, 0.0, 0.5)
        else:
            below_four = dice.below(4, shape)
            zero_or_one = dice.below(2, shape)
            dispatch_width, _, _ = self._values.builder.grid  # in case the input is a row's length
            choices = (below_four, zero_or_one, 1, 0, dispatch_width)
        return choices[earlier_tries]


def _is_at_default(input_field: InputField, inputs: Inputs) -> bool:
    """Tell whether it is a specialisation constant that has the value which the module gives it."""
    return input_field.role == "spec" and inputs[input_field.block.name] == input_field.block.default
