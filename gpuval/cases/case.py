"""What a user asks for, from a TOML file or from Python. Whatever it leaves out is generated."""

import difflib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np

from gpuval.base.errors import InputError
from gpuval.cases.datafiles import NUMBER_KINDS, SUFFIXES, read_array
from gpuval.cases.formulas import Formula
from gpuval.compare.arrays import Array, Tolerance
from gpuval.spirv.reflect.places import Remap
from gpuval.spirv.tools.options import PLAIN, BuildOptions

Source = Path | bytes  # a shader's file, or SPIR-V
MAX_NESTING = 32


@dataclass(frozen=True)
class Random:
    """An input of uniform random numbers, in the shape that the shader gives it. Integers can reach `high`."""

    low: float = 0.0
    high: float = 1.0
    seed: int = 0

    def __post_init__(self) -> None:
        if not (self.low <= self.high and math.isfinite(self.high - self.low)):
            raise InputError(f"a random range must be finite and in order, not [{self.low}, {self.high}]")


@dataclass(frozen=True)
class Range:
    """An input that is tried at both ends and between."""

    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Sweep:
    """An input that takes each of these values in turn."""

    values: tuple[Array, ...]


Value = Array | Random | Range | Sweep | Formula
Counts = tuple[int | Formula, ...]


@dataclass(frozen=True, eq=False)
class Case:
    """A test case: a shader and its rewrite, with any inputs, sizes and expected outputs that the user fixes."""

    shader: Source
    passes: tuple[str, ...] = ()
    rewrite: Source | None = None  # made by another tool, in place of the passes
    entry: str | None = None
    build: BuildOptions = PLAIN  # its defines, include folders and waived rules
    dispatch: Counts | None = None
    framebuffer: Counts | None = None
    vertex: Source | None = None
    vertex_rewrite: Source | None = None  # made by another tool, as `rewrite` is
    linked: bool = False  # judge the two stages only by their picture, even if their varyings are declared as before
    remap: Remap | None = None  # if the application changes with the rewrite
    vertices: int | None = None
    instances: int | None = None
    filter: str | None = None
    inputs: Mapping[str, Value] = field(default_factory=dict)
    sizes: Mapping[str, Counts] = field(default_factory=dict)
    formats: Mapping[str, str] = field(default_factory=dict)
    expect: Mapping[str, Array] = field(default_factory=dict)
    tolerance: Tolerance | None = None
    tolerances: Mapping[str, Tolerance] = field(default_factory=dict)  # by output
    golden: bool | None = None  # None: where it has one

    def __post_init__(self) -> None:
        _check_counts("dispatch", self.dispatch, (1, 2, 3))
        _check_counts("framebuffer", self.framebuffer, (2,))
        for key, count in (("vertices", self.vertices), ("instances", self.instances)):
            _check_counts(key, None if count is None else (count,), (1,))
        for name, size in self.sizes.items():
            _check_counts(f"sizes.{name}", size, (1, 2, 3))
        if self.filter not in (None, "nearest", "linear"):
            raise InputError(f"filter must be 'nearest' or 'linear', not {self.filter!r}")
        if self.passes and (self.rewrite or self.vertex_rewrite):
            raise InputError("give passes or a rewrite, not both")
        if (self.vertex_rewrite or self.linked) and not self.vertex:
            raise InputError("vertex_rewrite and linked need the original's vertex shader, as `vertex`")
        for tolerance in filter(None, (self.tolerance, *self.tolerances.values())):
            check_tolerance(tolerance)


def check_tolerance(tolerance: Tolerance) -> None:
    for bound in fields(Tolerance):
        if not 0 <= getattr(tolerance, bound.name) < (1 if bound.name == "flip" else 2**63):
            raise InputError(f"the tolerance's {bound.name} is out of range")


def _check_counts(key: str, counts: Counts | None, lengths: tuple[int, ...]) -> None:
    if counts is not None and len(counts) not in lengths:
        raise InputError(f"{key} takes {' or '.join(map(str, lengths))} numbers, not {len(counts)}")
    if not all(0 < count <= 1 << 28 for count in counts or () if not isinstance(count, Formula)):
        raise InputError(f"{key} must be from 1 to {1 << 28:,}")


def counts_of(key: str, given: int | str | Sequence[int | str]) -> Counts:
    many = [given] if isinstance(given, str) or not isinstance(given, Iterable) else given
    return tuple(Formula(each, key) if isinstance(each, str) else each for each in many)


def check_keys(given: Iterable[str], known: Iterable[str], where: str = "") -> None:
    known = list(known)
    if (stray := next((key for key in given if key not in known), None)) is not None:
        nearest = difflib.get_close_matches(stray[:100].lower(), known, 1, 0)[0]
        raise InputError(f"unknown key {where + stray!r}; the nearest is {where + nearest!r}")


def named_values(section: str, given: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Arrays by dotted name, from numbers, lists, files, tables of members and arrays of structs."""
    named: dict[str, Any] = {}
    for name, value in (pair for key, item in given.items() for pair in _members(section, key, item, folder)):
        if named.setdefault(name, value) is not value:
            raise InputError(f"{section}.{name} is given twice")
    return named


def _members(section: str, name: str, value: Any, folder: Path, depth: int = 0) -> Iterator[tuple[str, Value]]:
    where = f"{section}.{name}"
    if depth > MAX_NESTING:
        raise InputError(f"{where[:100]} is nested more than {MAX_NESTING} deep")
    if isinstance(value, str) and section == "inputs" and not value.lower().endswith(SUFFIXES):
        value = Formula(value, where)
    if isinstance(value, str | Path):
        try:
            value = read_array(folder / value)
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
    if isinstance(value, Mapping) and "random" in value:
        value = _random(where, value)
    elif isinstance(value, Mapping) and section == "inputs":
        value = _varied(where, value) or value
    if isinstance(value, np.ndarray) and value.dtype.names:
        value = {member: value[member] for member in value.dtype.names}
    elif isinstance(value, list) and value and all(isinstance(item, Mapping) for item in value):
        if any(item.keys() != value[0].keys() for item in value):
            raise InputError(f"{where}: every element must give the same members")
        value = {member: [item[member] for item in value] for member in value[0]}
    if isinstance(value, Mapping) and value:
        for member, item in value.items():
            yield from _members(section, f"{name}.{member}", item, folder, depth + 1)
    elif isinstance(value, Random) and section != "inputs":
        raise InputError(f"{where}: only an input can be random")
    else:
        yield name, value if isinstance(value, Random | Range | Sweep | Formula) else _numbers(where, value)


def _random(where: str, table: Mapping[str, Any]) -> Random:
    check_keys(table, ("random", "seed"), f"{where}.")
    match table["random"], table.get("seed", 0):
        case [int() | float() as low, int() | float() as high], int(seed) if max(abs(low), abs(high)) <= 1e308:
            return Random(low, high, seed)
    raise InputError(f"{where}: write it like {{ random = [0.0, 1.0], seed = 7 }}")


def _varied(where: str, table: Mapping[str, Any]) -> Range | Sweep | None:
    match dict(table):
        case {"range": [int() | float() as low, int() | float() as high], **rest} if not rest:
            if not -1e308 <= low <= high <= 1e308 or not math.isfinite(high - low):
                raise InputError(f"{where}: a range must be finite and in order, not [{low}, {high}]")
            return Range(low, high)
        case {"sweep": list(values), **rest} if not rest:
            if not values:
                raise InputError(f"{where}: a sweep needs at least one value")
            return Sweep(tuple(_numbers(where, each) for each in values))
    return None


def _numbers(where: str, value: Any) -> Array:
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"{where}: its rows must all be of one length") from None
    if array.dtype.kind not in NUMBER_KINDS or not array.size:
        raise InputError(f"{where}: must be a number, a list of numbers, or a .npy or .png file")
    # numpy makes floats of a list that needs unsigned 64-bit integers, and their low bits would be lost.
    if isinstance(value, list) and array.dtype.kind == "f" and array.max() >= 2**63 and array.min() >= 0:
        exact = np.asarray(value, object)
        return exact.astype(np.uint64) if all(isinstance(number, int) for number in exact.flat) else array
    return array
