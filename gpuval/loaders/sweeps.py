"""Turns a case with ranges, sweeps and formulas into plain cases, one for each point."""

import graphlib
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from math import prod
from typing import Any

import numpy as np

from gpuval.base.errors import InputError
from gpuval.cases.case import Case, Random, Range, Sweep
from gpuval.cases.formulas import Formula
from gpuval.compare.arrays import Array
from gpuval.harness.inputs.values import Dice
from gpuval.harness.job_builder import JobBuilder
from gpuval.harness.resources.blocks import InputField, columns, views
from gpuval.harness.resources.pins import names, unknown_name

MAX_POINTS = 256
_RANGE_POINTS = 12
_OPEN_VALUES = (67, 130, 5, 64, 257, 31, 200, 3)  # for an input that a formula uses and the case leaves open


def points_of(case: Case, builder: JobBuilder) -> list[Case]:
    """`builder` is the shader's with nothing given."""
    formulas = list(_formulas(case))
    sweeps = {name: each.values for name, each in case.inputs.items() if isinstance(each, Sweep)}
    ranges = {name: each for name, each in case.inputs.items() if isinstance(each, Range)}
    if not (formulas or sweeps or ranges):
        return [case]
    inputs = _Inputs(builder)
    given = {inputs.whole(name) for name in case.inputs}
    used = dict.fromkeys(inputs.used(name, formula)[0] for formula in formulas for name in formula.names())
    left_open = [column for column in used if column not in given]
    if (swept := prod(map(len, sweeps.values()))) > MAX_POINTS:
        raise InputError(f"the sweeps have {swept:,} points together; the limit is {MAX_POINTS}")
    turns = -(-_RANGE_POINTS // swept) if ranges or left_open else 1
    points = []
    for number, (_, chosen) in enumerate(product(range(turns), product(*sweeps.values()))):
        values: dict[str, Any] = {**case.inputs, **dict(zip(sweeps, chosen, strict=True))}
        values |= {name: _within(name, each, inputs.whole(name), number) for name, each in ranges.items()}
        for at, column in enumerate(left_open):
            order = np.arange(column.field.size).reshape(column.field.shape) + number + 3 * at
            most = 256 ** min(column.field.itemsize, 2) // 2 - 1
            values[column.field.name] = np.asarray(np.minimum(np.take(_OPEN_VALUES, order, mode="wrap"), most))
        points.append(_worked_out(replace(case, inputs=values), inputs))
    return points


def _formulas(case: Case) -> Iterator[Formula]:
    counts = (count for each in (case.dispatch, case.framebuffer, *case.sizes.values()) for count in each or ())
    return (each for each in (*case.inputs.values(), *counts) if isinstance(each, Formula))


class _Inputs:
    """The shader's inputs, by all their names."""

    def __init__(self, builder: JobBuilder) -> None:
        found = (*views(builder.memories), *columns(builder.memories), *builder.sizing_constants)
        self._by_name = {name: column for column in found for name in names(column)}

    def whole(self, name: str) -> InputField:
        if name not in self._by_name:
            raise unknown_name(name, "input", self._by_name)
        return self._by_name[name]

    def used(self, name: str, formula: Formula) -> tuple[InputField, tuple[int, ...]]:
        """A number, or one component of a vector, as in `size.x`."""
        start, _, letter = name.rpartition(".")
        of_vector = name not in self._by_name and start in self._by_name and letter in tuple("xyzw")
        try:
            column, index = (self.whole(start), ("xyzw".index(letter),)) if of_vector else (self.whole(name), ())
        except InputError as error:
            raise InputError(f"{formula.where}: {error}") from None
        if column.field.array_axes or len(column.field.shape) != len(index) or index >= column.field.shape > ():
            raise InputError(f"{formula.where}: {name!r} is not one number")
        return column, index


def _within(name: str, bounds: Range, column: InputField, number: int) -> Array | Random:
    """A number takes each end, values between, and those around a multiple of a tile. An array is filled anew."""
    low, high, floats = bounds.low, bounds.high, column.field.dtype[1] == "f"
    if column.field.array_axes:
        return Random(low, high, number)
    if not floats and (low % 1 or high % 1):
        raise InputError(f"{name!r} holds integers, so its range must be whole numbers")
    dice = Dice(number << 32 | zlib.crc32(name.encode()))
    # Squaring favours small values, where most of the edges are.
    between = low + dice.unit(column.field.shape) ** (1 + number % 2) * (high - low + (not floats))
    edges = {1: high, 2: low, 4: min(max(0, low), high) if low < 0 else None}
    if not floats and high - low > 4:
        tile = 1 << min(int(high - low).bit_length() - 2, 10)
        multiple = (int(low) // tile + 1 + int(dice.below(max(1, int(high - low) // tile - 1)))) * tile
        edges |= {3: multiple, 5: min(multiple + 1, high), 6: multiple - 1}
    edge = edges.get(number)
    return np.asarray(edge if edge is not None else between if floats else np.floor(between).astype(np.int64))


def _worked_out(case: Case, inputs: _Inputs) -> Case:
    values = dict(case.inputs)
    key_of = {inputs.whole(name): name for name in values}

    def known(formula: Formula) -> Mapping[str, float]:
        found = {}
        for name in formula.names():
            column, index = inputs.used(name, formula)
            value = values[key_of[column]]
            if not isinstance(value, np.ndarray) or value.shape not in ((), column.field.shape):
                raise InputError(
                    f"{formula.where}: a formula cannot use {name!r}; give that a number, a range or a sweep"
                )
            found[name] = np.broadcast_to(value, column.field.shape)[index].item()
        return found

    def counts(given: Sequence[int | Formula]) -> tuple[int, ...]:
        return tuple(each.count(known(each)) if isinstance(each, Formula) else each for each in given)

    formulas = {name: each for name, each in values.items() if isinstance(each, Formula)}
    needs = {name: [key_of[inputs.used(used, each)[0]] for used in each.names()] for name, each in formulas.items()}
    try:
        for name in filter(formulas.get, graphlib.TopologicalSorter(needs).static_order()):
            values[name] = np.asarray(formulas[name].value(known(formulas[name])))
    except graphlib.CycleError as circle:
        raise InputError(f"the formulas go round in a circle: {' needs '.join(reversed(circle.args[1]))}") from None
    return replace(
        case,
        inputs=values,
        dispatch=case.dispatch and counts(case.dispatch),
        framebuffer=case.framebuffer and counts(case.framebuffer),
        sizes={name: counts(size) for name, size in case.sizes.items()},
    )
