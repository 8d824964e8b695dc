"""Describes differences for a report: one witness, a table of the first few elements, and pictures."""

from collections.abc import Iterator, Sequence
from itertools import islice
from math import prod

import numpy as np
from msgspec.structs import replace

from gpuval.compare.arrays import Array, show, unequal_bits
from gpuval.engine.differences import Difference, Output, list_own_bounds, not_empty, worst_first
from gpuval.engine.picturing import picture_of
from gpuval.engine.scenario import Scenario
from gpuval.harness.inputs.shrink import name_inputs
from gpuval.harness.resources.blocks import input_fields
from gpuval.instrument.rounding.bounds import Leeway
from gpuval.results.result import DifferenceClass, Picture, Row, Witness, WrongOutput

MAX_ROWS = 32
DISCARDED = "discarded"  # in place of a value
_CLASS_OF_LEEWAY = {
    Leeway.ROUNDING: DifferenceClass.ROUNDING,
    Leeway.LIBERTY: DifferenceClass.LIBERTY,
    Leeway.BEYOND: DifferenceClass.BEYOND,
}


def make_witness(found: Sequence[Difference], compared: Sequence[Output]) -> Witness:
    """Describe the worst element, and count the rest. `compared` are all the outputs that were looked at."""
    worst = next(_list_rows(worst_first(found)[0]))
    return Witness(
        element=worst.element,
        original=worst.original,
        rewrite=worst.rewrite,
        expected=worst.expected,
        differing=sum(each.count for each in found),
        compared=sum(output.field.size for output in compared),
        max_ulp=max(filter(None, (each.max_ulp for each in found)), default=None),
        max_difference=max(filter(None, (each.max_difference for each in found)), default=None),
        discarded=sum(int(np.count_nonzero(each.discarded)) for each in found),
        outputs=summarise_outputs(found),
        difference=find_worst_class(found),
        own_bounds=list_own_bounds(found),
    )


def find_worst_class(found: Sequence[Difference]) -> DifferenceClass | None:
    """Return what it takes to explain the worst element, or None if some have not been classed."""
    if any(each.leeway is None for each in found):
        return None
    return _CLASS_OF_LEEWAY[max(each.most_leeway for each in found)]


def make_rows(found: Sequence[Difference]) -> tuple[Row, ...]:
    """List the first few elements that differ, with the worst at the top."""
    rows = (row for difference in worst_first(found) for row in _list_rows(difference))
    return tuple(islice(rows, MAX_ROWS))


def _list_rows(found: Difference) -> Iterator[Row]:
    """Yield the worst element, then those between numbers, then those with a NaN or an infinity."""
    numbers = found.between_numbers
    indices = [found.worst_index]
    for mask in (numbers, found.worth_showing & ~numbers):
        indices += np.flatnonzero(mask)[:MAX_ROWS].tolist()
    for index in dict.fromkeys(indices):
        position = tuple(map(int, np.unravel_index(index, found.where.shape)))
        yield Row(found.output.field.element(position), *(_show_at(found, side, position) for side in found.sides))


def _show_at(found: Difference, side: Array, position: tuple[int, ...]) -> str:
    """Write one side's value of an element as text."""
    is_discarded = found.output.find_discarded(side[position[:-1]]).any()
    if is_discarded:
        return DISCARDED
    value, levels = side[position], found.output.depth_levels
    if levels > 1:  # with enough digits to tell one level from the next
        return f"{int(value) / levels:.{len(str(levels))}f} (level {value})"
    return show(value)


def describe_input(scenario: Scenario) -> dict[str, str]:
    """Return a scenario's values by their names in the shader. Those that the user pinned show only in a given one."""
    if not (builder := scenario.workload.builder):
        return {}
    fields = list(input_fields(builder.blocks)) if scenario.given else builder.free
    return builder.choices() | name_inputs(scenario.inputs, fields)


def summarise_outputs(found: Sequence[Difference]) -> dict[str, WrongOutput]:
    """Say how much of each output is wrong, by its name, with the largest change first."""
    by_name: dict[str, WrongOutput] = {}
    for each in sorted(not_empty(found), key=measure_change, reverse=True):
        sides = [side[each.where] for side in each.sides]
        if each.original.dtype.kind == "f":
            distance = each.max_ulp
            not_finite = int((~np.isfinite(sides)).any(axis=0).sum())
        else:
            # Unsigned arithmetic wraps to the true distance, which a signed type may not hold.
            high = np.maximum.reduce(sides).astype(np.uint64)
            low = np.minimum.reduce(sides).astype(np.uint64)
            distance, not_finite = int((high - low).max()), 0
        name = each.output.field.name or each.output.label
        before = by_name.get(name, WrongOutput(differing=0, example=_describe_worst(each)))
        by_name[name] = WrongOutput(
            differing=before.differing + each.count,
            distance=max(filter(None, [before.distance, distance]), default=None),
            not_finite=before.not_finite + not_finite,
            example=before.example,
        )
    return by_name


def _describe_worst(found: Difference) -> str:
    """Describe the element with the largest gap, as in "color(3, 5).g is 1.0, not 0.0"."""
    worst = next(_list_rows(found))
    wanted = worst.expected or worst.original
    actual = worst.original if worst.rewrite == wanted else worst.rewrite
    if actual == wanted:  # the finding is not about the value, which only happens to be right on this device
        return f"{worst.element} is undefined, though {actual} here"
    return f"{worst.element} is {actual}, not {wanted}"


def measure_change(found: Difference) -> tuple[float, int]:
    """Return a key by which the larger change is the greater: its widest gap, and then how many elements it has."""
    return found.worst_gap, found.count


def make_pictures(found: Sequence[Difference]) -> tuple[Picture, ...]:
    """Make a picture of each image that differs. Of a layered image, it shows the layer with the worst element."""
    pictures = []
    for each in worst_first(found):
        output, field = each.output, each.output.field
        is_alpha = bool(output.format) and field.kind != "texel"  # of BGRA, which has no axis of channels
        if not (field.kind == "texel" or is_alpha) or field.grid <= 1:
            continue
        *layer, y, x = each.worst_position[: None if is_alpha else -1]
        name = field.name
        if prod(each.where.shape[: len(layer)]) > 1:
            name += f", layer {', '.join(map(str, layer))}"
        where, *sides = (np.atleast_3d(array[tuple(layer)]) for array in (each.where, *each.sides))
        if "_PACK" in output.format:
            from gpuval.engine.texel_channels import split_texels  # only a frame needs it, and others start sooner

            sides = [split_texels(side, output.format) for side in sides]
            where = where & np.logical_or.reduce([unequal_bits(sides[0], side) for side in sides[1:]])
        picture = picture_of(name, sides, where, (x, y))
        meaning = {"discard_mark": output.value_if_discarded, "depth_levels": output.depth_levels, "is_alpha": is_alpha}
        areas = tuple(replace(area, **meaning) for area in picture.areas)
        pictures.append(replace(picture, **meaning, areas=areas))
    return tuple(pictures)
