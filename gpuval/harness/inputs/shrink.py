"""Makes the inputs of a finding few and simple, and names them for its witness.

Each step simplifies some values, runs the modules again, and is undone if the finding no longer shows. An *odd* float
is a NaN, an infinity or a denormal, which devices may treat as they like.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from gpuval.base.minimise import TryBudget, minimise, take_most
from gpuval.compare.arrays import Array
from gpuval.harness.resources.blocks import InputField
from gpuval.instrument.launch import Inputs

_MAX_TRIES = 200  # for a shader that is quick to run
_MIN_TRIES = 20  # for the slowest
_MAX_SHOWN = 16  # values that a witness lists by name
_MAX_RUNS = 1024
_THINNING = TryBudget(pieces=2, short_list=_MAX_SHOWN)

Simplify = Callable[[InputField, Array], object]  # takes an input and its values, and returns simpler ones

ODD_FLOATS: dict[str, Callable[[Array], Array]] = {
    "NaN": np.isnan,
    "infinity": np.isinf,
    "denormal": lambda values: (values != 0) & (np.abs(values) < np.finfo(values.dtype).tiny),
}


class _Shrinker:
    """The simplest inputs so far on which a finding still shows, and the tries that are left."""

    def __init__(self, inputs: Inputs, still_fails: Callable[[Inputs], bool], tries: int) -> None:
        self.inputs, self._still_fails, self._tries = inputs, still_fails, tries

    def attempt(self, input_fields: Sequence[InputField], simplify: Simplify) -> bool:
        """Simplify these inputs together, and keep that if the finding still shows. Tell whether it was kept."""
        inputs = self.inputs
        with np.errstate(all="ignore"):
            for input_field in input_fields:
                inputs = input_field.set(inputs, simplify(input_field, input_field.get(inputs)))
        if inputs != self.inputs:
            self._tries -= 1
            if self._tries < 0 or not self._still_fails(inputs):
                return False
        self.inputs = inputs
        return True

    def replace_odd(self, floats: Sequence[InputField], is_odd: Callable[[Array], Array]) -> None:
        """Replace one kind of odd float by 1, or else by 0."""
        if not self.attempt(floats, lambda _, values: np.where(is_odd(values), 1, values)):
            self.attempt(floats, lambda _, values: np.where(is_odd(values), 0, values))

    def clear(self, input_fields: Sequence[InputField]) -> Sequence[InputField]:
        """Set as many of these inputs as possible to 0 or their default. Return those that are needed."""

        def can_clear(chosen: Sequence[InputField]) -> bool:
            return self.attempt(chosen, lambda input_field, _: input_field.default)

        return take_most(input_fields, can_clear, TryBudget(tries=_MAX_TRIES))

    def thin(self, input_field: InputField) -> None:
        """Set as many of an input's elements as possible to 0. An image has too many to list, so they go in runs."""
        needed = np.flatnonzero(_is_nonzero(input_field.get(self.inputs)))
        while len(needed) > 1:
            runs = np.array_split(needed, min(len(needed), _MAX_RUNS))
            kept = minimise(runs, partial(self._keep_only, input_field), _THINNING, may_be_empty=False)
            if len(runs) == len(needed) or len(kept) > _MAX_SHOWN:
                return
            needed = np.concatenate(kept)

    def _keep_only(self, input_field: InputField, runs: Sequence[Array]) -> bool:
        """Try setting all elements to 0 but those with these flat indices."""
        kept = np.zeros(input_field.field.shape, np.bool_)
        kept.flat[np.concatenate(runs)] = True
        return self.attempt([input_field], lambda _, values: np.where(kept, values, values.dtype.type(0)))

    def round_off(self, input_field: InputField) -> None:
        """Make an input's values 1 where they are not 0, or else round floats to as few digits as possible."""
        if self.attempt([input_field], lambda _, values: np.where(values != 0, 1, values)):
            return
        if input_field.is_float:
            for digits in (0, 1, 2):
                if self.attempt([input_field], partial(_rounded, digits)):
                    return


def _rounded(digits: int, _input_field: InputField, values: Array) -> Array:
    return np.round(values, digits)


def shrink(
    inputs: Inputs, input_fields: Sequence[InputField], still_fails: Callable[[Inputs], bool], cost: float
) -> Inputs:
    """Return simpler inputs on which a finding still shows. `cost` is one try in plain runs: slow shaders get fewer."""
    shrinker = _Shrinker(inputs, still_fails, max(_MIN_TRIES, int(_MAX_TRIES / cost)))
    # A witness that needs no odd float is one that no vendor can wave away.
    floats = [input_field for input_field in input_fields if input_field.is_float]
    for is_odd in ODD_FLOATS.values():
        shrinker.replace_odd(floats, is_odd)
    needed = []
    for input_field in shrinker.clear(input_fields):
        is_all_ones = input_field.field.size > 1 and shrinker.attempt([input_field], lambda *_: 1)
        if not is_all_ones:
            needed.append(input_field)
    for input_field in needed:
        shrinker.thin(input_field)
    for input_field in needed:
        shrinker.round_off(input_field)
    return shrinker.inputs


def _is_nonzero(values: Array) -> Array:
    """Return which values have any bit set, as -0.0 has."""
    return np.asarray(values.view(f"u{values.itemsize}") != 0)


def odd_floats(inputs: Inputs, input_fields: Sequence[InputField]) -> tuple[str, ...]:
    """Return the names of the kinds of odd float that these inputs hold."""
    floats = [input_field.get(inputs) for input_field in input_fields if input_field.is_float]
    return tuple(name for name, is_odd in ODD_FLOATS.items() if any(is_odd(values).any() for values in floats))


def name_inputs(inputs: Inputs, input_fields: Sequence[InputField]) -> dict[str, str]:
    """Return the values that are neither 0 nor a default, by their names in the shader, with a line on the rest."""
    named = [pair for input_field in input_fields for pair in _name_values(input_field, input_field.get(inputs))]
    shown = dict(named[:_MAX_SHOWN])
    if len(named) > _MAX_SHOWN:
        return shown | {f"{len(named) - _MAX_SHOWN} more": "see the bundle"}
    with_zeros = [each for each in input_fields if each.role != "spec" and not _is_nonzero(each.get(inputs)).all()]
    if not with_zeros:
        return shown
    if named:
        return shown | {"all else": "0"}
    return {with_zeros[0].field.name: "0 throughout"} if len(with_zeros) == 1 else {"every input": "0"}


def _name_values(input_field: InputField, values: Array) -> Iterator[tuple[str, str]]:
    field = input_field.field
    if input_field.role == "spec":
        if values.tobytes() != input_field.block.default:
            yield field.name, str(values[()])
        return
    indices = np.argwhere(_is_nonzero(values))
    if len(indices) == values.size > 1 and len(np.unique(values)) == 1:
        yield field.name, f"{values.flat[0]!s} throughout"
    elif len(indices) > _MAX_SHOWN:
        yield field.name, f"{len(indices)} values, see the bundle"
    else:
        yield from ((field.element(index), str(values[tuple(index)])) for index in indices.tolist())
