"""Seeded inputs. Only a fixed bit generator and exactly rounded arithmetic, so a seed means the same everywhere."""

from collections.abc import Iterable, Sequence
from math import prod
from typing import Any, Literal, TypeVar

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from gpuval.compare.arrays import Array
from gpuval.harness.inputs.noise import CYCLE, noise, smooth
from gpuval.harness.job_builder import JobBuilder
from gpuval.harness.resources.blocks import InputField
from gpuval.harness.resources.formats import DEPTH
from gpuval.harness.stages.targets import background
from gpuval.instrument.launch import Inputs
from gpuval.instrument.probes import DEFAULT_EPSILON
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op

T = TypeVar("T")
_MAX_DISTINCT = 1 << 16
_MIN_NOISE = 16  # fewer values take less room than pointing to them

Floats = Literal["unit", "signed", "wide", "large", "mixed"]
Integers = Literal["few", "small", "count", "any", "zero", "bit"]
Spice = Literal["", "zeros", "edges", "tiny", "constants", "wraps"]


class Style(Struct, frozen=True):
    """The kinds of number that one generated set of inputs holds."""

    floats: Floats
    integers: Integers
    spice: Spice = ""  # special values sprinkled over the plausible ones
    specialise: bool = False  # costs a compile of each module


BASIC_STYLES = (
    Style("unit", "few"),
    Style("signed", "small", "zeros"),
    Style("unit", "count", "edges"),
    Style("mixed", "small", "tiny"),
)
MORE_STYLES = (
    Style("mixed", "few", "constants"),
    Style("wide", "any"),
    Style("mixed", "count"),
    Style("signed", "few", "edges"),
    Style("large", "small", "zeros"),
    Style("unit", "small", "constants"),
    Style("signed", "count"),
    Style("mixed", "any", "zeros"),
)
# A kernel sums over many values, so one NaN or infinity would hide a fault in all the rest.
SHAPED_STYLES = (Style("signed", "few"), Style("mixed", "small", "zeros"), Style("wide", "small"))
# A NaN or an infinity at one corner would spoil a whole triangle.
VARIED_STYLES = (Style("signed", "small"), Style("mixed", "few"), Style("wide", "small"))
# For a shader that adds its uniforms to a texel's coordinates, and so mostly reads outside the image.
TAME_STYLES = (Style("unit", "zero"), Style("signed", "bit"))
WRAPPING = Style("signed", "any", "wraps")
_WRAPS = (0x7F, 0x80, 0xFF, 0x100, 0x7FFF, 0x8000, 0xFFFF, 0x10000, 2**31 - 1, 2**31, 2**32 - 1, 2**63 - 1, 2**63, -1)
SPECIALISED_STYLES = (
    Style("unit", "few", "zeros", True),
    Style("mixed", "small", "constants", True),
    Style("large", "small", "zeros", True),
)


class Dice:
    """Random numbers that a seed makes the same on every machine and in every numpy."""

    def __init__(self, seed: int) -> None:
        self._bits = np.random.PCG64(seed % 2**64)

    def bits(self, shape: tuple[int, ...]) -> Array:
        return np.asarray(self._bits.random_raw(prod(shape))).reshape(shape)

    def unit(self, shape: tuple[int, ...] = ()) -> Array:
        return np.asarray((self.bits(shape) >> np.uint64(11)) * 2.0**-53)

    def below(self, limit: int, shape: tuple[int, ...] = ()) -> Array:
        return np.asarray(self.bits(shape) % np.uint64(limit)).astype(np.int64)

    def one_in(self, odds: int) -> bool:
        return not self.pick(range(odds))

    def pick(self, choices: Sequence[T]) -> T:
        return choices[int(self._bits.random_raw()) % len(choices)]


class InputGenerator:
    """Fills the inputs that the user left open."""

    def __init__(self, builder: JobBuilder, seed: int, finite: bool, epsilon: float, to_store: bool = False) -> None:
        self._to_store = to_store
        self.builder, self.dice, self.finite, self.epsilon = builder, Dice(seed), finite, epsilon or DEFAULT_EPSILON
        self.free = builder.free
        self.float_constants, self.integer_constants = _constants(builder)
        self._pools: dict[tuple[str, str], Array] = {}
        blank = {m.name: background(m) if m.role == "target" else m.default or bytes(m.size) for m in builder.memories}
        for column, value in builder.pinned:
            blank = column.set(blank, value)
        self.blank = blank

    def make(self, style: Style, keep: Inputs | None = None, change: Sequence[InputField] | None = None) -> Inputs:
        """Fresh inputs, or `keep` with new values in the columns to `change`."""
        start = keep or self.blank
        changed: dict[str, bytearray] = {}
        with np.errstate(all="ignore"):
            for column in self.free if change is None else change:
                if style.specialise or column.memory.role != "spec":
                    name = column.memory.name
                    target = column.view(changed.get(name) or changed.setdefault(name, bytearray(start[name])))
                    _repeat(self._fill(_shortened(column), target.dtype, style), target)
                    del target
                    # Bits that are random as integers would be wild in a view that takes them for floats.
                    for view in _float_views(column):
                        target = view.view(changed[name])
                        _repeat(self._fill(_shortened(view), target.dtype, style), target)
                        del target
            for column, size in self.builder.image_sizes:
                if column.memory.name in changed and (change is None or column in change):
                    column.view(changed[column.memory.name])[...] = size
        return start | {name: bytes(changed.pop(name)) for name in list(changed)}

    def feeding(self, flow: Flow, ids: Iterable[int]) -> list[InputField]:
        """The columns that these values come from. Specialisation constants are last, as each try is a compile."""
        found = [
            column
            for place, members in flow.sources(ids)
            for column in self.free
            if column.memory.place == place and (column.memory.views or column.field.members[: len(members)] == members)
        ]
        return sorted(dict.fromkeys(found), key=lambda column: column.memory.role == "spec")

    def allowed(self, column: InputField, value: float) -> bool:
        dtype = np.dtype(column.field.dtype)
        if dtype.kind != "f":
            limits = np.iinfo(dtype)
            return bool(value in (0, 1) if column.field.kind == "bool" else limits.min <= value <= limits.max)
        if column.memory.format == DEPTH and not 0 <= value <= 1:
            return False
        return not self.finite or value == 0 or float(np.finfo(dtype).tiny) <= abs(value) <= float(np.finfo(dtype).max)

    def _fill(self, column: InputField, dtype: np.dtype[Any], style: Style) -> Array:
        field = column.field
        if field.kind == "bool":
            return self.dice.below(2, field.shape)
        if column.memory.format.endswith(("NORM", "SRGB", "PACK32")):
            # Clearing the top bit of each packed float's exponent keeps it finite.
            packed = self.dice.bits(field.shape) & np.uint64(
                0xBFDFFBFF if "UFLOAT" in column.memory.format else 2**32 - 1
            )
            return np.where(self.dice.unit(field.shape) < 0.2 * bool(style.spice), 0, packed).astype(dtype)
        if column.memory.format == DEPTH:
            return self._spiced(column, self.dice.unit(field.shape), np.array([0.0, 1.0]) if style.spice else None)
        plausible = self._floats(column, style.floats) if dtype.kind == "f" else self._integers(column, style.integers)
        return self._spiced(column, plausible.astype(dtype), self._pool(dtype, style.spice) if style.spice else None)

    def _floats(self, column: InputField, kind: Floats) -> Array:
        dice, field = self.dice, column.field
        shape, inner = field.shape, field.shape[field.array_axes :]
        kind = dice.pick(("unit", "unit", "signed", "signed", "wide", "large")) if kind == "mixed" else kind
        unit = (
            smooth(self._unit, shape)
            if field.kind == "texel" and field.grid > 1 and kind == "unit"
            else self._unit(shape)
        )
        if kind in ("wide", "large"):
            sign = dice.below(2, shape) * 2 - 1 if kind == "wide" else 1
            return np.asarray(np.ldexp(1 + unit, dice.below(9, shape) - (4 if kind == "wide" else 1)) * sign)
        if len(inner) == 2 and kind == "unit":
            return np.eye(*inner) * 0.75 + (unit - 0.375) / 4
        values = 0.0625 + unit * 0.875 if kind == "unit" else unit * 2 - 1
        if inner == (3,) and kind == "signed" and dice.pick((False, True)):
            x, y, z = (values[..., at : at + 1] for at in range(3))
            return np.asarray(values / np.sqrt(x * x + y * y + z * z))
        return values

    def _unit(self, shape: tuple[int, ...]) -> Array:
        if self._to_store and prod(shape) >= _MIN_NOISE:
            return noise(self.dice.pick(range(CYCLE)), shape)
        return self.dice.unit(shape)

    def _integers(self, column: InputField, kind: Integers) -> Array:
        dice, shape = self.dice, column.field.shape
        many = column.field.array_axes > 0
        if kind == "any" and (many or dice.pick((False, True))):
            return dice.bits(shape) >> dice.below(64, shape).astype(np.uint64) * dice.below(2, shape).astype(np.uint64)
        if kind in ("zero", "bit"):
            return dice.below(1 + (many or kind == "bit"), shape)
        if kind == "count" and not many:
            return np.full(shape, dice.pick((self.builder.grid[0], self.builder.grid[0], self.builder.lanes, 8, 16)))
        return dice.below(4, shape) + (not many) if kind == "few" else dice.below(16 if many else 8, shape)

    def _spiced(self, column: InputField, values: Array, pool: Array | None) -> Array:
        if pool is None:
            return values
        dice, field = self.dice, column.field
        # One special uniform touches every invocation, so those are rarer.
        rate = 0.3 if column.memory.role not in ("uniform", "spec") and field.array_axes else 0.08
        shape = field.shape
        if field.kind == "texel" and field.grid > 1:
            # Patches, so that filtering gives the value back.
            shape = (*shape[:-3], -(-shape[-3] // 4), -(-shape[-2] // 4), shape[-1])
        whole = shape[: field.array_axes] + (1,) * (len(shape) - field.array_axes)
        together = dice.unit(whole) < rate / 2
        chosen = together | (dice.unit(shape) < rate / 2)
        special = pool[np.where(together, dice.below(len(pool), whole), dice.below(len(pool), shape))]
        if shape != field.shape:
            rows, across = (np.arange(n) // 4 for n in field.shape[-3:-1])
            chosen, special = (patches[..., rows[:, None], across, :] for patches in (chosen, special))
        return np.where(chosen, special, values)

    def _pool(self, dtype: np.dtype[Any], spice: Spice) -> Array:
        if (dtype.str, spice) not in self._pools:
            make = self._float_pool if dtype.kind == "f" else self._integer_pool
            self._pools[dtype.str, spice] = make(dtype, spice)
        return self._pools[dtype.str, spice]

    def _float_pool(self, dtype: np.dtype[Any], spice: Spice) -> Array:
        limits = np.finfo(dtype)
        if spice == "wraps":  # as numbers to convert, and in the low bits of a number near 1
            narrow = np.array(_WRAPS[:8], np.uint64).astype(f"<u{dtype.itemsize}") & (1 << limits.nmant) - 1
            numbers = np.array([n for n in _WRAPS if abs(n) <= limits.max], np.float64).astype(dtype)
            return np.concatenate([(np.ones(1, dtype).view(narrow.dtype) | narrow).view(dtype), numbers])
        sizes = {
            "zeros": [0.0, 0.0, 0.0, 1.0],
            "edges": [0.0, 0.0, 1.0, np.inf, np.nan, np.nan, limits.max],
            "tiny": [limits.smallest_subnormal, limits.tiny / 2, limits.tiny, self.epsilon / 2, self.epsilon],
            "constants": [0.0, *self.float_constants],
        }[spice]
        pool = np.array(sizes).astype(dtype)
        if spice in ("tiny", "constants"):
            pool = np.concatenate(
                [pool, pool, np.nextafter(pool, dtype.type(np.inf)), np.nextafter(pool, dtype.type(0))]
            )
        pool = np.concatenate([pool, pool, -pool])
        return pool[(pool == 0) | (np.isfinite(pool) & (np.abs(pool) >= limits.tiny))] if self.finite else pool

    def _integer_pool(self, dtype: np.dtype[Any], spice: Spice) -> Array:
        top = 1 << (8 * dtype.itemsize - 1)
        near = [constant + step for constant in self.integer_constants for step in (-1, 0, 0, 1)]
        numbers = {"edges": [0, 0, 1, -1, top - 1, top], "constants": [0, *near], "wraps": [*_WRAPS]}.get(
            spice, [0, 0, 1]
        )
        return np.array([number % 2**64 for number in numbers], np.uint64).astype(dtype)


def _float_views(column: InputField) -> list[InputField]:
    memory = column.memory
    if any(field.dtype[1] == "f" for field in memory.fields) or column.field != memory.fields[-1]:
        return []
    return [InputField(memory, field) for field in memory.views if field.dtype[1] == "f"]


def _shortened(column: InputField) -> InputField:
    """A long array repeats its start: making all of it would take many times its size."""
    field = column.field
    if field.size <= _MAX_DISTINCT:
        return column
    rows = max(1, _MAX_DISTINCT * field.shape[0] // field.size) | 1
    return InputField(column.memory, replace(field, shape=(min(rows, field.shape[0]), *field.shape[1:])))


def _repeat(values: Array, target: Array) -> None:
    if values.shape == target.shape:
        target[...] = values
    for start in range(0, len(target), len(values)) if values.shape != target.shape else ():
        target[start : start + len(values)] = values[: len(target) - start]


def _constants(builder: JobBuilder) -> tuple[list[float], list[int]]:
    ctx = builder.flow.ctx
    found = (ctx.constants.get(i.id) for i in ctx.module.declarations if i.opcode == Op.Constant)
    values = [constant.value for constant in found if constant]
    floats = {value for value in values if isinstance(value, float) and np.isfinite(value)}
    return sorted(floats), sorted({value for value in values if isinstance(value, int)})
