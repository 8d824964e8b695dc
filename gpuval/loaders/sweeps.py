"""Turns a case with ranges, sweeps and formulas into plain cases, one for each point.

A *sweep* lists values for an input, and a *range* gives its least and its greatest. A *point* gives each of those one
value, and has its formulas worked out. Points are numbered from 0, and each one's values follow from its number alone.
"""

import graphlib
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from math import ceil, prod
from typing import Any, NamedTuple

import numpy as np

from gpuval.base.errors import InputError
from gpuval.cases.case import Case, Random, Range, Sweep
from gpuval.cases.formulas import Formula
from gpuval.compare.arrays import Array
from gpuval.harness.inputs.values import Dice
from gpuval.harness.job_builder import JobBuilder
from gpuval.harness.resources.blocks import InputField
from gpuval.harness.resources.pins import names, unknown_name
from gpuval.loaders.members import list_inputs

MAX_POINTS = 256
_RANGE_POINTS = 12  # the fewest points of a case that has a range
_COMPONENTS = ("x", "y", "z", "w")
# For an input that a formula uses and the case leaves open: sizes below, at and just beyond those of usual workgroups.
_OPEN_VALUES = (67, 130, 5, 64, 257, 31, 200, 3)
_OPEN_STRIDE = 3  # each such input starts this much further on in those values, so that they differ at each point
_MAX_INT8, _MAX_INT16 = 127, 32767
# The points at which a number takes an edge of its range.
_AT_HIGH, _AT_LOW, _AT_TILE, _AT_ZERO, _AFTER_TILE, _BEFORE_TILE = 1, 2, 3, 4, 5, 6
_MIN_SPAN_FOR_TILES = 5
_MAX_TILE = 1024


def list_points(case: Case, blank: JobBuilder) -> list[Case]:
    """Return a plain case for each point. `blank` is the shader's JobBuilder with none of the case's values.

    Every combination of the sweeps' values is a point. Ranges take new values at each point, and the combinations are
    repeated until there are enough points for that.
    """
    formulas = list(_list_formulas(case))
    sweeps = {name: each.values for name, each in case.inputs.items() if isinstance(each, Sweep)}
    ranges = {name: each for name, each in case.inputs.items() if isinstance(each, Range)}
    if not (formulas or sweeps or ranges):
        return [case]
    inputs = _InputsByName(blank)
    given = {inputs.find(name) for name in case.inputs}
    used = dict.fromkeys(inputs.find_number(name, formula).member for formula in formulas for name in formula.names())
    left_open = [member for member in used if member not in given]
    combinations = prod(map(len, sweeps.values()))
    if combinations > MAX_POINTS:
        raise InputError(f"the sweeps have {combinations:,} points together; the limit is {MAX_POINTS}")
    repeats = ceil(_RANGE_POINTS / combinations) if ranges or left_open else 1
    points = []
    for number, swept in enumerate(list(product(*sweeps.values())) * repeats):
        values: dict[str, Any] = {**case.inputs, **dict(zip(sweeps, swept, strict=True))}
        for name, bounds in ranges.items():
            values[name] = _choose_in_range(name, bounds, inputs.find(name), number)
        for position, member in enumerate(left_open):
            values[member.field.name] = _choose_open_value(member, number + _OPEN_STRIDE * position)
        points.append(_work_out_formulas(replace(case, inputs=values), inputs))
    return points


def _list_formulas(case: Case) -> Iterator[Formula]:
    counts = (count for each in (case.dispatch, case.framebuffer, *case.sizes.values()) for count in each or ())
    return (each for each in (*case.inputs.values(), *counts) if isinstance(each, Formula))


class _Number(NamedTuple):
    """One number that a formula uses: a scalar input, or one component of a vector."""

    member: InputField
    component: tuple[int, ...]  # empty for a scalar


class _InputsByName:
    """The shader's inputs, by all their names."""

    def __init__(self, blank: JobBuilder) -> None:
        members = (*list_inputs(blank), *blank.sizing_constants)
        self._by_name = {name: member for member in members for name in names(member)}

    def find(self, name: str) -> InputField:
        if name not in self._by_name:
            raise unknown_name(name, "input", self._by_name)
        return self._by_name[name]

    def find_number(self, name: str, formula: Formula) -> _Number:
        """Return the number that a name in a formula stands for, as `count` or `size.x` does."""
        vector, _, letter = name.rpartition(".")
        try:
            if name not in self._by_name and vector in self._by_name and letter in _COMPONENTS:
                member, index = _Number(self.find(vector), (_COMPONENTS.index(letter),))
            else:
                member, index = _Number(self.find(name), ())
        except InputError as error:
            raise InputError(f"{formula.where}: {error}") from None
        shape = member.field.shape
        is_in_bounds = len(index) == len(shape) and all(at < length for at, length in zip(index, shape, strict=True))
        if member.in_array or not is_in_bounds:
            raise InputError(f"{formula.where}: {name!r} is not one number")
        return _Number(member, index)


def _choose_open_value(member: InputField, turn: int) -> Array:
    """Choose a value for an input that a formula uses and the case leaves open. Each component gets another."""
    turns = np.arange(member.field.size).reshape(member.field.shape) + turn
    most = _MAX_INT8 if member.field.itemsize == 1 else _MAX_INT16
    return np.asarray(np.minimum(np.take(_OPEN_VALUES, turns, mode="wrap"), most))


def _choose_in_range(name: str, bounds: Range, member: InputField, point: int) -> Array | Random:
    """Choose the value that a ranged input has at one point.

    An array is filled anew at each point. A number takes the edges of its range at some points, and a random value at
    the others.
    """
    low, high = bounds.low, bounds.high
    if member.in_array:
        return Random(low, high, point)
    is_float = member.is_float
    if not is_float and (low % 1 or high % 1):
        raise InputError(f"{name!r} holds integers, so its range must be whole numbers")
    dice = Dice(point << 32 | zlib.crc32(name.encode()))  # a seed of its own for each point and input
    share = dice.unit(member.field.shape)  # how far into the range the random value is
    if point % 2:
        share = share**2  # this favours small values, where most of the edges are
    edges = {_AT_HIGH: high, _AT_LOW: low}  # by point
    if low < 0:
        edges[_AT_ZERO] = min(0, high)
    if not is_float and high - low >= _MIN_SPAN_FOR_TILES:
        multiple = _choose_multiple_of_tile(int(low), int(high), dice)
        edges |= {_AT_TILE: multiple, _AFTER_TILE: min(multiple + 1, high), _BEFORE_TILE: multiple - 1}
    if point in edges:
        return np.asarray(edges[point])
    if is_float:
        return np.asarray(low + share * (high - low))
    return np.asarray(np.floor(low + share * (high - low + 1)).astype(np.int64))


def _choose_multiple_of_tile(low: int, high: int, dice: Dice) -> int:
    """Choose a multiple of a power of two within a range. Kernels often go wrong at the edge of a tile."""
    span = high - low
    tile = min(1 << (span.bit_length() - 2), _MAX_TILE)  # the largest power of two that fits twice
    first_above_low = low // tile + 1
    choices = max(1, span // tile - 1)
    return (first_above_low + int(dice.below(choices))) * tile


def _work_out_formulas(case: Case, inputs: _InputsByName) -> Case:
    """Replace each formula by its value. A formula may use an input that is itself a formula."""
    values = dict(case.inputs)
    key_of = {inputs.find(name): name for name in values}  # the name by which the case gives each input

    def look_up_names(formula: Formula) -> Mapping[str, float]:
        found = {}
        for name in formula.names():
            member, index = inputs.find_number(name, formula)
            value = values[key_of[member]]
            if not isinstance(value, np.ndarray) or value.shape not in ((), member.field.shape):
                raise InputError(
                    f"{formula.where}: a formula cannot use {name!r}; give that a number, a range or a sweep"
                )
            found[name] = np.broadcast_to(value, member.field.shape)[index].item()
        return found

    def work_out_counts(given: Sequence[int | Formula]) -> tuple[int, ...]:
        return tuple(each.count(look_up_names(each)) if isinstance(each, Formula) else each for each in given)

    formulas = {name: each for name, each in values.items() if isinstance(each, Formula)}
    needs = {
        name: [key_of[inputs.find_number(used, formula).member] for used in formula.names()]
        for name, formula in formulas.items()
    }
    try:
        order = list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        _, circle = error.args
        raise InputError(f"the formulas go round in a circle: {' needs '.join(reversed(circle))}") from None
    for name in order:
        if name in formulas:
            values[name] = np.asarray(formulas[name].value(look_up_names(formulas[name])))
    return replace(
        case,
        inputs=values,
        dispatch=case.dispatch and work_out_counts(case.dispatch),
        framebuffer=case.framebuffer and work_out_counts(case.framebuffer),
        sizes={name: work_out_counts(size) for name, size in case.sizes.items()},
    )
