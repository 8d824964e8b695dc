"""Repairs a generated input on which the shader is undefined, as a whole or in most of its outputs.

- `repair` is for an index that goes out of bounds, or a loop that runs too long. The fault names the values to blame,
  such as the index. The inputs that those are computed from are the suspects, and get smaller values.
- `recover_outputs` is for outputs that are undefined, NaN, infinite or saturated, and so would hide a fault. It decides
  when a search is worth its cost, and recovery.py does the search.
- `enlarge_images` is for a shader that reads beyond the edges of the usual small images: see image_growth.py.

What the last two learn is kept in the generator's SafeRanges, for all later inputs.
"""

from collections import Counter
from collections.abc import Iterable, Set

import numpy as np

from gpuval.compare.arrays import Mask
from gpuval.harness.inputs.image_growth import find_larger_sizes
from gpuval.harness.inputs.recovery import RatedRun, Recovery, rate_run
from gpuval.harness.inputs.solve import Budget
from gpuval.harness.inputs.values import InputGenerator
from gpuval.harness.resources.blocks import InputField
from gpuval.instrument.definedness import DefinednessCheck, Screening
from gpuval.instrument.faults import Fault
from gpuval.instrument.launch import Inputs
from gpuval.instrument.outside_reads import TEXEL_READS

_MAX_WASTED_ITERATIONS = 500_000_000
_MAX_REPAIRS = 8  # of one input, which may have several faults in a row
TRIES_FOR_ONE_FAULT = 5  # one for each of the choices in `_choose_safer_values`
_TRIES_WITH_OWN_VALUE = 2  # for an index that must be the same in all invocations
_BUDGET_PER_RUN_OF_RECOVERY = 2  # recovery stops once it has spent half as much as the budget has left
_WORTH_OF_SEEN_CODE = 1 / 8  # against that of code which has not yet run in an invocation with usable outputs


class Repairer:
    """The repairs of one Round's inputs, with a count of the work that overlong loops have wasted."""

    def __init__(self, definedness: DefinednessCheck, values: InputGenerator) -> None:
        self._definedness, self._values = definedness, values
        self._wasted_iterations = 0
        self._values_for_recovery = values.with_own_dice()
        self.sought: Set[int | None] = frozenset()  # the origins of the code that matters as much as all the rest
        self._seen: Mask | None = None  # for each bit of coverage, whether a lane with usable outputs has set it

    @property
    def has_given_up(self) -> bool:
        """Whether to try no more. A loop over all of a long array is too long on any input, and takes seconds."""
        return self._wasted_iterations > _MAX_WASTED_ITERATIONS

    def repair(self, screening: Screening, held: Set[InputField]) -> Screening:
        """Return the screening of the repaired input, or of the last try. Inputs in `held` keep their values."""
        inputs, tries = screening.inputs, Counter[Fault]()
        for _ in range(_MAX_REPAIRS):
            fault = screening.fault
            if not fault or tries[fault] == TRIES_FOR_ONE_FAULT:
                break
            if fault.kind == "loop" and screening.trace:
                self._wasted_iterations += screening.trace.iterations
            if self.has_given_up:
                break
            behind_fault = self._values.feeding(self._values.builder.flow, fault.values)
            suspects = [each for each in behind_fault if each not in held and not _is_at_default(each, inputs)]
            if not suspects:
                break
            if fault.needs_uniform_values and tries[fault] < _TRIES_WITH_OWN_VALUE:
                for suspect in suspects:  # the same in all elements, and not always 0 or 1
                    inputs = suspect.set(inputs, np.ravel(suspect.get(inputs))[-1])
            else:
                inputs = make_smaller(self._values, suspects, inputs, tries[fault])
            tries[fault] += 1
            screening = self._definedness.screen(inputs)
        return screening

    def recover_outputs(self, screening: Screening, held: Set[InputField], budget: Budget) -> Screening | None:
        """Return the screening of a like input on which more outputs are usable. Inputs in `held` keep their values.

        Return None if the search finds none, or if the input loses too little for a search.
        """
        if screening.fault or not screening.outputs or not self._can_afford(budget):
            return None
        values = self._values_for_recovery
        start = rate_run(values, screening)
        unseen = start.trace.ran & ~self._note_seen(start)
        # Half of what recovery may spend is kept for inputs that run new code.
        if not unseen.any() and not (start.spoilt and self._can_afford(budget, share=1 / 2)):
            return None

        def pay(tried: Screening) -> bool:
            self._charge(tried, budget)
            return self._can_afford(budget)

        bit_worth = np.where(unseen, 1, _WORTH_OF_SEEN_CODE)
        if sought := [bit for bit in self._list_sought_bits() if start.trace.ran[bit]]:
            bit_worth[sought] += bit_worth[start.trace.ran].sum() / len(sought)
        inputs = Recovery(self._definedness, values, start, bit_worth, held, pay).search()
        if not inputs or (recovered := self._definedness.screen(inputs)).fault:
            return None
        self._note_seen(rate_run(values, recovered, start.limits))
        return recovered

    def _list_sought_bits(self) -> list[int]:
        bit_at = self._definedness.tracer.bit_at
        return sorted({bit_at[origin] for origin in self.sought if origin in bit_at})

    def allow_more_recovery(self) -> None:
        """Let recovery have its part of the budget again, and try once more what it has given up."""
        learnt = self._values.safe_ranges
        learnt.spent = 0
        for key, count in learnt.failures.items():
            learnt.failures[key] = min(count, 1)

    def enlarge_images(self, first: Screening, budget: Budget) -> bool:
        """Learn larger sizes for the images that a round's first input mostly reads outside of.

        Tell whether there are any. The round should then be made again, with `SafeRanges.add_image_sizes`.
        """
        values = self._values
        if first.fault or not first.outputs or values.builder.flow.opcodes.isdisjoint(TEXEL_READS):
            return False
        sizes = find_larger_sizes(self._definedness, values.builder, rate_run(values, first))
        # The reads may lie behind an early return, which only other values get past.
        if not sizes and (recovered := self.recover_outputs(first, frozenset(), budget)):
            sizes = find_larger_sizes(self._definedness, values.builder, rate_run(values, recovered))
        if sizes:
            values.safe_ranges.image_sizes.update(sizes)
            values.safe_ranges.failures.clear()  # what failed with small images may work with these
        self._seen = None  # those runs are not handed out
        return bool(sizes)

    def _note_seen(self, run: RatedRun) -> Mask:
        """Note the code that ran in lanes whose outputs are all usable, and return all such code so far."""
        seen = np.asarray(run.trace.bits[run.usable == 1].any(axis=0))
        seen |= run.trace.ran & ~run.trace.bits[~run.discarded].any(axis=0)  # no output can follow a discard
        if self._seen is not None and len(self._seen) == len(seen):  # a lighter copy may have taken over
            seen |= self._seen
        self._seen = seen
        return seen

    def _can_afford(self, budget: Budget, share: float = 1) -> bool:
        """Tell whether recovery has spent less than this share of its part of the budget."""
        return self._values.safe_ranges.spent * _BUDGET_PER_RUN_OF_RECOVERY < budget.left * share

    def _charge(self, tried: Screening, budget: Budget) -> None:
        budget.charge(self._values.builder, tried.inputs, tried.trace)
        self._values.safe_ranges.spent += tried.trace.cost if tried.trace else 1


def make_smaller(values: InputGenerator, suspects: Iterable[InputField], inputs: Inputs, earlier_tries: int) -> Inputs:
    """Return the inputs with values in the suspects that are likely to keep an index or a loop small.

    Each of the TRIES_FOR_ONE_FAULT takes another choice of values.
    """
    for suspect in suspects:
        inputs = suspect.set(inputs, _choose_safer_values(values, suspect, earlier_tries))
    return inputs


def _choose_safer_values(values: InputGenerator, input_field: InputField, earlier_tries: int) -> object:
    if input_field.role == "spec":
        return input_field.default
    # Both random choices are drawn on every try. Skipping one would change all later values of a seed.
    dice, shape = values.dice, input_field.field.shape
    choices: tuple[object, ...]
    if input_field.is_float:
        around_one_half = 0.25 + dice.unit(shape) / 2
        near_zero = dice.unit(shape) / 16
        choices = (around_one_half, near_zero, 1.0, 0.0, 0.5)
    else:
        below_four = dice.below(4, shape)
        zero_or_one = dice.below(2, shape)
        dispatch_width, _, _ = values.builder.grid  # in case the input is a row's length
        choices = (below_four, zero_or_one, 1, 0, dispatch_width)
    return choices[earlier_tries]


def _is_at_default(input_field: InputField, inputs: Inputs) -> bool:
    """Tell whether it is a specialisation constant that has the value which the module gives it."""
    return input_field.role == "spec" and inputs[input_field.block.name] == input_field.block.default
