"""Gathers how a shader differs from its golden over all the stored inputs, so that a user can judge the change."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gpuval.engine.differences import Difference, not_empty
from gpuval.engine.witnesses import make_pictures, measure_change, summarise_outputs
from gpuval.results.result import Picture, Result

_MAX_FURTHER_PICTURES = 6  # beside the one that each image gets


class _Change(NamedTuple):
    """The elements of one output that differ on one stored input."""

    input_number: int
    found: Difference


class Review:
    """The differences from a golden on all its inputs, with the largest first."""

    def __init__(self, by_input: Mapping[int, Sequence[Difference]]) -> None:
        """`by_input` has the differences on each stored input, by that input's number in the golden, from 0."""
        changes = [_Change(number, found) for number, on_input in by_input.items() for found in not_empty(on_input)]
        self._changes = sorted(changes, key=lambda change: measure_change(change.found), reverse=True)

    def find_worst_input(self) -> int | None:
        """Return the number of the input with the largest change, or None if nothing differs."""
        return self._changes[0].input_number if self._changes else None

    def add_to(self, result: Result, with_pictures: bool) -> Result:
        """Return a Result whose witness lists every output that differs, and whose pictures show each of them."""
        if not (result.witness and self._changes):
            return result
        outputs = summarise_outputs([change.found for change in self._changes])
        pictures = self._make_pictures() if with_pictures else ()
        return replace(result, witness=replace(result.witness, outputs=outputs), pictures=pictures)

    def _make_pictures(self) -> tuple[Picture, ...]:
        """Picture each image on the input where it changed the most, and the largest few of the other changes."""
        pictures: list[Picture] = []
        shown: set[str] = set()
        for number, found in self._changes:
            name = found.output.field.name
            if name in shown and len(pictures) - len(shown) >= _MAX_FURTHER_PICTURES:
                continue
            for picture in make_pictures([found]):  # there is none for a buffer
                shown.add(name)
                pictures.append(replace(picture, name=f"{picture.name}, stored input {number + 1}"))
        return tuple(pictures)
