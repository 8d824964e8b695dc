"""Makes a candidate input from a kept one, by small random changes that know the types of its fields."""

from collections.abc import Collection, Sequence

import numpy as np

from gpuval.compare.arrays import Array
from gpuval.harness.inputs.dictionary import Dictionary
from gpuval.harness.inputs.solve import State
from gpuval.harness.inputs.values import PLAIN_STYLE, InputGenerator, Style
from gpuval.harness.resources.blocks import InputField

# None has a NaN or an infinity, which would hide a fault in all that it touches.
_STYLES = (
    PLAIN_STYLE,
    Style("signed", "small"),
    Style("signed", "few", "zeros"),
    Style("wide", "few"),
    Style("large", "small"),
    Style("mixed", "small", "constants"),
)
_SCALES = (-1, -1, 1 / 64, 1 / 8, 1 / 2, 2, 4, 16, 256, -16)
_PLAIN_NUMBERS = (0, 0, 1, 1, -1, 2)
_MAX_DONORS = 12


class Mutator:
    """The changes that the search makes to the inputs of one round. A field that is set on purpose becomes held."""

    def __init__(self, values: InputGenerator, dictionary: Dictionary) -> None:
        self._values, self._dictionary, self._dice = values, dictionary, values.dice

    def mutate(self, state: State, input_field: InputField, others: Sequence[State]) -> State:
        """Return the input with one field changed in some way. `others` are inputs to take values from."""
        change = self._dice.pick(("words", "words", "words", "mix", "mix", "copy", "renew", "renew", "scale", "plain"))
        if change == "words" and self._dictionary.list_words(input_field, with_neighbours=True):
            return self.fill_with_words(state, input_field, self._choose_elements(input_field))
        if change == "mix" and input_field.in_array:
            return self.mix_elements(state, input_field, others)
        if change in ("mix", "copy"):
            return graft(state, self._dice.pick(others), [input_field])
        if change in ("scale", "words") and input_field.is_float:
            return self._scale(state, input_field)
        if change == "plain":
            number = self._dice.pick(_PLAIN_NUMBERS)
            return self._put(state, input_field, np.array(number), self._choose_elements(input_field))
        return self.renew(state, [input_field])

    def renew(self, state: State, input_fields: Sequence[InputField], style: Style | None = None) -> State:
        """Return the input with fresh values in these fields, by default in a random style."""
        inputs = self._values.make(style or self._dice.pick(_STYLES), state.inputs, input_fields)
        return State(inputs, state.held.difference(input_fields))

    def fill_with_words(self, state: State, input_field: InputField, where: Array | bool = True) -> State:
        """Return the input with a word of the dictionary in each of these elements, which is drawn for each anew."""
        dice = self._dice
        words = self._dictionary.list_words(input_field, with_neighbours=False)
        # There is no word if the constants lie just outside the field's range, and only their neighbours within it.
        if not words or dice.one_in(2 * len(words)) or (len(words) == 1 and input_field.in_array):
            words = words + self._dictionary.list_words(input_field, with_neighbours=True)
        with np.errstate(all="ignore"):  # a float may be too large for the field
            choices = np.array(words, input_field.field.dtype)
        drawn = choices[dice.below(len(words), input_field.field.shape)]
        return self._put(state, input_field, drawn, where)

    def _choose_elements(self, input_field: InputField) -> Array | bool:
        """Return a mask: of all values, of about half or one of the array's elements, or of one component."""
        dice, field = self._dice, input_field.field
        by_element = field.shape[: field.array_axes] + (1,) * len(input_field.element_shape)
        choice = dice.pick(("all", "all", "half", "one", "component"))
        if choice == "half" and input_field.in_array:
            return np.asarray(dice.below(2, by_element) == 0)
        if choice == "one" and input_field.in_array:
            return _mask_one(dice.unit(by_element))
        if choice != "all" and input_field.element_shape:
            return _mask_one(dice.unit(input_field.element_shape))
        return True

    def _scale(self, state: State, input_field: InputField) -> State:
        with np.errstate(all="ignore"):
            scaled = input_field.get(state.inputs) * self._dice.pick(_SCALES)
        return self._put(state, input_field, scaled, self._choose_elements(input_field))

    def mix_elements(self, state: State, input_field: InputField, others: Sequence[State]) -> State:
        """Return the input with each element of an array taken from some other input.

        Steering often gives a whole array one value. Mixing those makes sequences of the values that it found.
        """
        dice, field = self._dice, input_field.field
        donors = [state, *[other for other in others if input_field in other.held][:_MAX_DONORS], dice.pick(others)]
        by_element = field.shape[: field.array_axes] + (1,) * len(input_field.element_shape)
        choices = dice.below(len(donors), by_element)
        mixed = np.choose(choices, [input_field.get(donor.inputs) for donor in donors])
        return State(input_field.set(state.inputs, mixed), state.held | {input_field})

    def _put(self, state: State, input_field: InputField, values: Array, where: Array | bool) -> State:
        """Return the input with these values in a field, or as it is if they are not allowed there."""
        magnitudes = np.abs(values[values != 0])
        extremes = [values.min(), values.max()]
        if input_field.is_float and magnitudes.size:
            extremes.append(magnitudes.min())  # it may be a denormal
        if not all(self._values.allowed(input_field, value.item()) for value in extremes):
            return state
        return State(input_field.set(state.inputs, values, where), state.held | {input_field})


def graft(state: State, donor: State, input_fields: Collection[InputField]) -> State:
    """Return an input with another's values in these fields. Those that were held there are held here too."""
    inputs = state.inputs
    for input_field in input_fields:
        inputs = input_field.set(inputs, input_field.get(donor.inputs))
    return State(inputs, state.held | donor.held.intersection(input_fields))


def _mask_one(random_numbers: Array) -> Array:
    return np.asarray(random_numbers == random_numbers.max())
