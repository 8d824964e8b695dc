"""Makes the inputs of a finding few and simple, and names them."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from gpuval.compare.arrays import Array
from gpuval.harness.resources.blocks import InputField
from gpuval.instrument.launch import Inputs

_MAX_TRIES = 200
_MAX_SHOWN = 16


class _Shrinker:
    """Tries simpler values for the inputs of a finding, and keeps those on which it still shows."""

    def __init__(self, inputs: Inputs, still_fails: Callable[[Inputs], bool], tries: int) -> None:
        self.inputs, self._still_fails, self._tries = inputs, still_fails, tries

    def attempt(self, columns: Sequence[InputField], value: Callable[[InputField, Array], object]) -> bool:
        inputs = self.inputs
        with np.errstate(all="ignore"):
            for column in columns:
                inputs = column.set(inputs, value(column, column.get(inputs)))
        if inputs != self.inputs:
            self._tries -= 1
            if self._tries < 0 or not self._still_fails(inputs):
                return False
        self.inputs = inputs
        return True

    def clear(self, columns: Sequence[InputField]) -> list[InputField]:
        """Returns the columns that matter."""
        if not columns or self.attempt(columns, lambda column, _: _plain(column)):
            return []
        half = len(columns) // 2
        return self.clear(columns[:half]) + self.clear(columns[half:]) if half else list(columns)

    def thin(self, column: InputField) -> None:
        """Keeps one half or the other of the elements that are not zero, while that does."""
        flat = np.flatnonzero(_nonzero(column.get(self.inputs)))
        while len(flat) > 1:
            kept = next((half for half in np.array_split(flat, 2) if self._keep_only(column, half)), None)
            if kept is None:
                break
            flat = kept
        for dropped in flat if 1 < len(flat) <= _MAX_SHOWN else ():
            if self._keep_only(column, flat[flat != dropped]):
                flat = flat[flat != dropped]

    def _keep_only(self, column: InputField, flat: Array) -> bool:
        kept = np.zeros(column.field.shape, np.bool_)
        kept.flat[flat] = True
        return self.attempt([column], lambda _, values: np.where(kept, values, values.dtype.type(0)))


def shrink(inputs: Inputs, columns: Sequence[InputField], still_fails: Callable[[Inputs], bool], cost: float) -> Inputs:
    """`cost` is what one try is worth in plain runs: a slow shader gets fewer."""
    shrinker = _Shrinker(inputs, still_fails, max(20, int(_MAX_TRIES / cost)))
    floats = [column for column in columns if column.field.dtype[1] == "f"]
    # A witness that needs no odd float is one that no vendor can wave away.
    for is_odd in ODD_FLOATS.values():
        if not shrinker.attempt(floats, lambda _, values: np.where(is_odd(values), 1, values)):  # noqa: B023
            shrinker.attempt(floats, lambda _, values: np.where(is_odd(values), 0, values))  # noqa: B023
    needed = shrinker.clear(columns)
    needed = [column for column in needed if column.field.size == 1 or not shrinker.attempt([column], lambda *_: 1)]
    for column in needed:
        shrinker.thin(column)
    for column in needed:
        simpler = [lambda _, values: np.where(values != 0, 1, values)]
        if column.field.dtype[1] == "f":
            simpler += [lambda _, values, digits=digits: np.round(values, digits) for digits in (0, 1, 2)]  # type: ignore[misc]
        any(shrinker.attempt([column], value) for value in simpler)
    return shrinker.inputs


def _plain(column: InputField) -> object:
    return np.frombuffer(column.memory.default, column.field.dtype)[0] if column.memory.role == "spec" else 0


def _nonzero(values: Array) -> Array:
    return np.asarray(values.view(f"u{values.itemsize}") != 0)


ODD_FLOATS: dict[str, Callable[[Array], Array]] = {
    "NaN": np.isnan,
    "infinity": np.isinf,
    "denormal": lambda values: (values != 0) & (np.abs(values) < np.finfo(values.dtype).tiny),
}


def odd_floats(inputs: Inputs, columns: Sequence[InputField]) -> tuple[str, ...]:
    floats = [column.get(inputs) for column in columns if column.field.dtype[1] == "f"]
    return tuple(name for name, is_odd in ODD_FLOATS.items() if any(is_odd(values).any() for values in floats))


def name_inputs(inputs: Inputs, columns: Sequence[InputField]) -> dict[str, str]:
    """What is not zero or a default, by its name in the shader."""
    named = [pair for column in columns for pair in _named(column, column.get(inputs))]
    shown = dict(named[:_MAX_SHOWN])
    if len(named) > _MAX_SHOWN:
        return shown | {f"{len(named) - _MAX_SHOWN} more": "see the bundle"}
    unnamed = [
        column.field.name
        for column in columns
        if column.memory.role != "spec" and not _nonzero(column.get(inputs)).all()
    ]
    if len(unnamed) == 1 and not named:
        return {unnamed[0]: "0 throughout"}
    return shown | ({"all else" if named else "every input": "0"} if unnamed else {})


def _named(column: InputField, values: Array) -> Iterator[tuple[str, str]]:
    if column.memory.role == "spec":
        if values.tobytes() != column.memory.default:
            yield column.field.name, str(values[()])
        return
    places = np.argwhere(_nonzero(values))
    if len(places) == values.size > 1 and len(np.unique(values)) == 1:
        yield column.field.name, f"{values.flat[0]!s} throughout"
    elif len(places) > _MAX_SHOWN:
        yield column.field.name, f"{len(places)} values, see the bundle"
    else:
        yield from ((column.field.element(index), str(values[tuple(index)])) for index in places.tolist())
