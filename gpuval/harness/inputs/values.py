"""Generates the values of a shader's inputs from a seed.

A *style* says what kinds of number one set of inputs holds. Its *spice* is a kind of special value, such as NaN, that
replaces some of the ordinary ones. An input is *free* if the user did not pin it. Where a repair
has found that an input loses the outputs unless it is in some range, most sets of inputs keep it there, in any style.

This uses only a fixed bit generator and exactly rounded arithmetic, so a seed means the same on every machine. Goldens
rest on that: the number and the order of the draws from the Dice must not change.
"""

import copy
from collections.abc import Iterable, Sequence
from math import ceil, prod
from typing import Any, Literal, TypeVar

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from gpuval.compare.arrays import Array
from gpuval.harness.inputs.noise import CYCLE, noise, smooth
from gpuval.harness.inputs.safe_ranges import SafeRanges, ValueRange
from gpuval.harness.job_builder import JobBuilder
from gpuval.harness.resources.blocks import InputField, ResourceBlock, holds_floats, keep_within
from gpuval.harness.resources.formats import DEPTH
from gpuval.harness.resources.screen_sizes import SCREENS, find_size_uniforms
from gpuval.harness.stages.targets import background
from gpuval.instrument.launch import Inputs
from gpuval.instrument.probes import DEFAULT_EPSILON
from gpuval.spirv.analysis.dependence import Source
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op
from gpuval.spirv.tools.declared_ranges import DeclaredRange

T = TypeVar("T")
_MAX_DISTINCT = 1 << 16  # values in one array, after which they repeat
_MIN_NOISE = 16  # in a golden, fewer values take less room than pointing to them in the noise
_FINITE_PACKED_FLOATS = 0xBFDFFBFF  # clears the top bit of each exponent in B10G11R11
_UNRESTRICTED_EVERY = 4  # every so many sets of inputs ignore the safe ranges, as a fault may show only outside them
_SCREEN_EVERY = 3  # every so many sets of inputs have the size of a real screen in the uniforms that hold a size
_PATCH = 4  # the side of a square of texels that take the same special value

_FLOAT64_DIGITS = 53  # the bits of a double's significand
_SPECIAL_SHARE_IN_DATA = 0.3  # of the values in a spiced array or image
_SPECIAL_SHARE_IN_UNIFORMS = 0.08  # lower, as one special uniform touches every invocation
_ZERO_SHARE_IN_PACKED_TEXELS = 0.2  # a normalised or packed format has no other special value

# unit: within 0 to 1. signed: within -1 to 1. wide: either sign, 1/16 to 32. large: 1/2 to 256. mixed: one of those.
Floats = Literal["unit", "signed", "wide", "large", "mixed"]
# few: below 5. small: below 16. count: such as the number of invocations. any: of any width. bit: 0 or 1.
Integers = Literal["few", "small", "count", "any", "zero", "bit"]
# edges: infinity, NaN and limits. tiny: denormals and epsilons. constants: the shader's own. wraps: ends of integers.
Spice = Literal["", "zeros", "edges", "tiny", "constants", "wraps"]


class Style(Struct, frozen=True):
    """The kinds of number that one generated set of inputs holds."""

    floats: Floats
    integers: Integers
    spice: Spice = ""  # special values sprinkled over the plausible ones
    specialise: bool = False  # whether specialisation constants get values too, which costs a compile of each module


PLAIN_STYLE = Style("unit", "few")  # the one on which a shader is likeliest to be defined
WITH_ZEROS = Style("signed", "small", "zeros")
WITH_NAN_AND_LIMITS = Style("unit", "count", "edges")
WITH_TINY_VALUES = Style("mixed", "small", "tiny")
BASIC_STYLES = (PLAIN_STYLE, WITH_ZEROS, WITH_NAN_AND_LIMITS, WITH_TINY_VALUES)
# Further mixtures. A caller that can afford only a few takes the first ones.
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
WRAPPING = Style("signed", "any", "wraps")  # for integer arithmetic that may overflow
# The numbers on both sides of where signed and unsigned integers wrap around.
_NARROW_WRAPS = (0x7F, 0x80, 0xFF, 0x100, 0x7FFF, 0x8000, 0xFFFF, 0x10000)
_WRAPS = (*_NARROW_WRAPS, 2**31 - 1, 2**31, 2**32 - 1, 2**63 - 1, 2**63, -1)
SPECIALISED_STYLES = (
    Style("unit", "few", "zeros", specialise=True),
    Style("mixed", "small", "constants", specialise=True),
    Style("large", "small", "zeros", specialise=True),
)


class Dice:
    """A source of random numbers that a seed makes the same on every machine and in every version of numpy."""

    def __init__(self, seed: int) -> None:
        self._bits = np.random.PCG64(seed % 2**64)

    def bits(self, shape: tuple[int, ...]) -> Array:
        """Return random 64-bit words."""
        return np.asarray(self._bits.random_raw(prod(shape))).reshape(shape)

    def unit(self, shape: tuple[int, ...] = ()) -> Array:
        """Return random floats from 0 up to, but without, 1."""
        top_bits = self.bits(shape) >> np.uint64(64 - _FLOAT64_DIGITS)
        return np.asarray(top_bits * 2.0**-_FLOAT64_DIGITS)

    def below(self, limit: int, shape: tuple[int, ...] = ()) -> Array:
        """Return random integers from 0 up to, but without, the limit."""
        return np.asarray(self.bits(shape) % np.uint64(limit)).astype(np.int64)

    def one_in(self, odds: int) -> bool:
        """Return True once in so many times."""
        return self.pick(range(odds)) == 0

    def pick(self, choices: Sequence[T]) -> T:
        """Return one of the choices, each as likely as the others."""
        return choices[int(self._bits.random_raw()) % len(choices)]


class InputGenerator:
    """A generator of values for the inputs that the user left open, which are its `free` ones.

    `blank` holds what the user pinned, the defaults of constants, the backgrounds of targets, and else zeros.
    """

    def __init__(
        self,
        builder: JobBuilder,
        seed: int,
        finite: bool,
        epsilon: float,
        to_store: bool = False,
        safe_ranges: SafeRanges | None = None,
    ) -> None:
        """`finite` rules out NaN, infinity and denormals. `epsilon` is the size of the "tiny" values.

        With `to_store`, long runs of floats come from the fixed noise, which a golden need only point to.
        """
        self.builder, self.free = builder, builder.free
        self.dice, self.finite, self._to_store = Dice(seed), finite, to_store
        self.seed, self.safe_ranges = seed, safe_ranges or SafeRanges()
        self._free_in_source: dict[Source, list[InputField]] = {}  # the cache of `feeding`
        self._sizes = find_size_uniforms(builder.flow, self.free)
        self._sets_made = 0  # in other styles than the plain one
        self.epsilon = epsilon or DEFAULT_EPSILON
        self.float_constants, self.integer_constants = _constants_of(builder.flow)
        self._special_values: dict[tuple[str, Spice], Array] = {}  # by dtype and spice
        self.blank = {block.name: _blank_bytes(block) for block in builder.blocks}
        for input_field, value in builder.pinned:
            self.blank = input_field.set(self.blank, value)

    def make(self, style: Style, keep: Inputs | None = None, change: Sequence[InputField] | None = None) -> Inputs:
        """Return fresh inputs, or the inputs in `keep` with new values in the fields to `change`."""
        start = keep or self.blank
        changed: dict[str, bytearray] = {}
        keeps_to_safe_ranges = True
        sizes = dict(self.builder.image_sizes)
        if style != PLAIN_STYLE:
            self._sets_made += 1
            keeps_to_safe_ranges = self._sets_made % _UNRESTRICTED_EVERY != 0
            sizes = self._choose_screen_sizes() | sizes
        with np.errstate(all="ignore"):
            for input_field in self.free if change is None else change:
                if input_field.role == "spec" and not style.specialise:
                    continue
                name = input_field.block.name
                if name not in changed:
                    changed[name] = bytearray(start[name])
                # Bits that are random as integers would be wild in a view that takes them for floats.
                for filled in (input_field, *_float_views_over(input_field)):
                    self._fill(filled, changed[name], style)
                if keeps_to_safe_ranges:
                    for part, value_range in self.safe_ranges.list_ranges(input_field):
                        part.view(changed[name])[...] = self._values_within(part, value_range, style.spice)
            for uniform, size in sizes.items():
                if uniform.block.name in changed and (change is None or uniform in change):
                    uniform.view(changed[uniform.block.name])[...] = size
        return start | {name: bytes(changed.pop(name)) for name in list(changed)}  # frees each as it is copied

    def _choose_screen_sizes(self) -> dict[InputField, Array]:
        """Return values for the uniforms that hold a size, if it is this set's turn to have those of a real screen."""
        turn, remainder = divmod(self._sets_made - 1, _SCREEN_EVERY)
        if remainder:
            return {}
        return {each.input_field: each.make_values(SCREENS[turn % len(SCREENS)]) for each in self._sizes}

    def with_own_dice(self) -> "InputGenerator":
        """Return a generator like this one, whose draws leave the later values of this one as they are."""
        other = copy.copy(self)
        other.dice = Dice(~self.seed)
        return other

    # Ranges

    def takes_ranges(self, input_field: InputField) -> bool:
        """Tell whether an input holds plain numbers, which cost no compile and can be drawn from a range."""
        format = input_field.block.format
        has_fixed_range = input_field.is_bool or format == DEPTH or format.endswith(("NORM", "SRGB", "PACK32"))
        return not (has_fixed_range or input_field.role == "spec" or input_field.block.views)

    def fits(self, part: InputField, value_range: ValueRange) -> bool:
        """Tell whether a range has a meaning for an input, or for one component of it."""
        shape = () if part.component else part.element_shape
        if part.declared:
            return value_range.kind == "usual"
        if value_range.kind == "direction":
            return part.is_float and shape == (3,)
        if value_range.kind == "frame":
            return part.role == "uniform" and shape == (2,) and (part.is_float or value_range.scale > 0)
        if value_range.kind == "exactly":
            return not part.is_float
        if value_range.kind == "octave" and not part.is_float:
            return value_range.scale >= 1 and self.allowed(part, 2 * value_range.scale)
        return True

    def lies_in(self, part: InputField, value_range: ValueRange, inputs: Inputs) -> bool:
        """Tell whether all of an input's values are in a range."""
        values, scale = part.get(inputs), value_range.scale
        with np.errstate(all="ignore"):
            if value_range.kind == "direction":
                return bool(np.allclose((values * values).sum(axis=-1), 1))
            if value_range.kind == "octave":
                return bool(((values / scale >= 1) & (values / scale <= 2)).all())
            if value_range.kind != "usual" or part.declared:
                return bool((values == self._values_within(part, value_range).astype(values.dtype)).all())
            if not part.is_float:
                return bool(((values >= 0) & (values < 5)).all())
            if len(part.element_shape) == 2 and not part.component:
                return bool((np.abs(values - np.eye(*part.element_shape) * 0.75) < 1 / 4).all())
            return bool(((values >= 1 / 16) & (values <= 15 / 16)).all())

    def draw_within(self, part: InputField, value_range: ValueRange, inputs: Inputs) -> Inputs:
        """Return the inputs with new values from a range in one input, or in one component of it."""
        return part.set(inputs, self._values_within(part, value_range))

    def _values_within(self, part: InputField, value_range: ValueRange, spice: Spice = "") -> Array:
        """Return values from a range. Only data gets the spice, as one special uniform may lose every output."""
        whole, dtype = InputField(part.block, part.field), np.dtype(part.field.dtype)
        shape, scale = whole.field.shape, value_range.scale
        if part.declared:
            values = np.full(shape, part.declared.default)
        elif value_range.kind == "usual":
            values = self._floats(whole, "unit") if whole.is_float else self._integers(whole, "few")
        elif value_range.kind == "octave":
            values = (1 + self._unit(shape)) * scale
        elif value_range.kind == "exactly":
            values = np.full(shape, scale)
        elif value_range.kind == "direction":
            values = _normalise(self._unit(shape) * 2 - 1)
        else:
            size = np.array(self.builder.grid[:2], np.float64)
            values = np.resize(size if scale > 0 else 1 / size, shape)
        if spice and whole.role != "uniform":
            values = self._sprinkle(whole, values.astype(dtype), self._specials(dtype, spice))
        index: tuple[Any, ...] = (..., *(part.component or ()))
        return np.asarray(values[index])

    # Single inputs

    def feeding(self, flow: Flow, ids: Iterable[int]) -> list[InputField]:
        """Return the free inputs that these values are computed from, the nearest first.

        Specialisation constants come last, as each new value for one costs a compile.
        """
        found: list[InputField] = []
        for source in flow.sources(ids):
            if source not in self._free_in_source:
                self._free_in_source[source] = [each for each in self.free if each.is_part_of(source)]
            found += self._free_in_source[source]
        return sorted(dict.fromkeys(found), key=lambda input_field: input_field.role == "spec")

    def allowed(self, input_field: InputField, value: float) -> bool:
        """Tell whether an input may be given this value."""
        dtype = np.dtype(input_field.field.dtype)
        if input_field.declared:
            return bool(keep_within(input_field.declared, value) == value)
        if input_field.is_bool:
            return value in (0, 1)
        if not input_field.is_float:
            return bool(np.iinfo(dtype).min <= value <= np.iinfo(dtype).max)
        if input_field.block.format == DEPTH and not 0 <= value <= 1:
            return False
        return not self.finite or value == 0 or float(np.finfo(dtype).tiny) <= abs(value) <= float(np.finfo(dtype).max)

    def _fill(self, input_field: InputField, data: bytearray, style: Style) -> None:
        """Write new values for one input into the bytes of its block."""
        target = input_field.view(data)
        values = self._values_for(_shortened(input_field), target.dtype, style)
        if values.shape == target.shape:
            target[...] = values
            return
        for start in range(0, len(target), len(values)):
            target[start : start + len(values)] = values[: len(target) - start]

    def _values_for(self, input_field: InputField, dtype: np.dtype[Any], style: Style) -> Array:
        """Return new values for one input, in this style as far as its type or its image format allows."""
        dice, shape, format = self.dice, input_field.field.shape, input_field.block.format
        if input_field.declared:
            return draw_declared(input_field.declared, dice, with_ends=style != PLAIN_STYLE)
        if input_field.is_bool:
            return dice.below(2, shape)
        if format.endswith(("NORM", "SRGB", "PACK32")):
            texels = dice.bits(shape) & np.uint64(_FINITE_PACKED_FLOATS if "UFLOAT" in format else 2**32 - 1)
            share_of_zeros = _ZERO_SHARE_IN_PACKED_TEXELS if style.spice else 0
            return np.where(dice.unit(shape) < share_of_zeros, 0, texels).astype(dtype)
        if format == DEPTH:
            depths = dice.unit(shape)
            return self._sprinkle(input_field, depths, np.array([0.0, 1.0])) if style.spice else depths
        if input_field.is_float:
            plain = self._floats(input_field, style.floats).astype(dtype)
        else:
            plain = self._integers(input_field, style.integers).astype(dtype)
        return self._sprinkle(input_field, plain, self._specials(dtype, style.spice)) if style.spice else plain

    def _floats(self, input_field: InputField, kind: Floats) -> Array:
        """Return floats of this kind, with no special values."""
        dice, shape, element_shape = self.dice, input_field.field.shape, input_field.element_shape
        if kind == "mixed":
            kind = dice.pick(("unit", "unit", "signed", "signed", "wide", "large"))
        unit = smooth(self._unit, shape) if kind == "unit" and _is_picture(input_field) else self._unit(shape)
        if kind == "wide":
            sign = dice.below(2, shape) * 2 - 1
            exponent = dice.below(9, shape) - 4  # from -4 to 4
            return np.asarray(np.ldexp(1 + unit, exponent) * sign)
        if kind == "large":
            exponent = dice.below(9, shape) - 1  # from -1 to 7
            return np.asarray(np.ldexp(1 + unit, exponent))
        if kind == "unit" and len(element_shape) == 2:
            # A matrix near the identity, so that it can be inverted.
            jitter = (unit - 0.375) / 4  # from about -0.1 to 0.15
            return np.eye(*element_shape) * 0.75 + jitter
        if kind == "unit":
            return 1 / 16 + unit * (14 / 16)  # clear of 0 and 1, where many functions are undefined
        signed = unit * 2 - 1
        if element_shape == (3,) and dice.pick((False, True)):  # half of all vec3 inputs are directions
            return _normalise(signed)
        return np.asarray(signed)

    def _unit(self, shape: tuple[int, ...]) -> Array:
        """Return floats from 0 up to 1. For a golden, a long run of them comes from the fixed noise."""
        if self._to_store and prod(shape) >= _MIN_NOISE:
            return noise(self.dice.pick(range(CYCLE)), shape)
        return self.dice.unit(shape)

    def _integers(self, input_field: InputField, kind: Integers) -> Array:
        """Return integers of this kind. One that is in no array is likely a count or a mode, and gets tamer ones."""
        dice, shape, in_array = self.dice, input_field.field.shape, input_field.in_array
        if kind == "any" and (in_array or dice.pick((False, True))):
            words = dice.bits(shape)
            shifts = dice.below(64, shape) * dice.below(2, shape)  # half of them keep their full width
            return np.asarray(words >> shifts.astype(np.uint64))
        if kind == "zero" and not in_array:
            return dice.below(1, shape)  # all 0, but drawn, as later values depend on the number of draws
        if kind in ("zero", "bit"):
            return dice.below(2, shape)
        if kind == "count" and not in_array:
            width = self.builder.grid[0]
            return np.full(shape, dice.pick((width, width, self.builder.lanes, 8, 16)))
        if kind == "few":
            return dice.below(4, shape) + (0 if in_array else 1)
        return dice.below(16 if in_array else 8, shape)

    def _sprinkle(self, input_field: InputField, values: Array, specials: Array) -> Array:
        """Return the values with some replaced by special ones: whole elements, and single components."""
        dice, field = self.dice, input_field.field
        is_data = input_field.in_array and input_field.role not in ("uniform", "spec")
        rate = _SPECIAL_SHARE_IN_DATA if is_data else _SPECIAL_SHARE_IN_UNIFORMS
        shape = field.shape
        if _is_picture(input_field):  # by patches, so that filtering gives the value back
            *layers, height, width, channels = shape
            shape = (*layers, ceil(height / _PATCH), ceil(width / _PATCH), channels)
        # Half of the rate goes to whole vectors and matrices, which get one draw for all their components.
        by_element = shape[: field.array_axes] + (1,) * (len(shape) - field.array_axes)
        whole_element = dice.unit(by_element) < rate / 2
        replaced = whole_element | (dice.unit(shape) < rate / 2)
        picks = np.where(whole_element, dice.below(len(specials), by_element), dice.below(len(specials), shape))
        special = specials[picks]
        if shape != field.shape:  # give each texel what its patch drew
            rows, across = (np.arange(side) // _PATCH for side in field.shape[-3:-1])
            replaced, special = (patches[..., rows[:, None], across, :] for patches in (replaced, special))
        return np.where(replaced, special, values)

    def _specials(self, dtype: np.dtype[Any], spice: Spice) -> Array:
        """Return the special values to pick from. One that is listed twice is picked twice as often."""
        if (dtype.str, spice) not in self._special_values:
            make = self._special_floats if dtype.kind == "f" else self._special_integers
            self._special_values[dtype.str, spice] = make(dtype, spice)
        return self._special_values[dtype.str, spice]

    def _special_floats(self, dtype: np.dtype[Any], spice: Spice) -> Array:
        """Return the floats of a spice, with both signs. Thresholds come with their nearest neighbours."""
        limits = np.finfo(dtype)
        if spice == "wraps":  # in the low bits of a number near 1, and as numbers to convert
            mantissas = np.array(_NARROW_WRAPS, np.uint64).astype(f"<u{dtype.itemsize}") & ((1 << limits.nmant) - 1)
            near_one = (np.ones(1, dtype).view(mantissas.dtype) | mantissas).view(dtype)
            numbers = np.array([number for number in _WRAPS if abs(number) <= limits.max], np.float64).astype(dtype)
            return np.concatenate([near_one, numbers])
        magnitudes = {
            "zeros": [0.0, 0.0, 0.0, 1.0],
            "edges": [0.0, 0.0, 1.0, np.inf, np.nan, np.nan, limits.max],
            "tiny": [limits.smallest_subnormal, limits.tiny / 2, limits.tiny, self.epsilon / 2, self.epsilon],
            "constants": [0.0, *self.float_constants],
        }[spice]
        specials = np.array(magnitudes).astype(dtype)
        if spice in ("tiny", "constants"):
            above, below = np.nextafter(specials, dtype.type(np.inf)), np.nextafter(specials, dtype.type(0))
            specials = np.concatenate([specials, specials, above, below])
        specials = np.concatenate([specials, specials, -specials])
        if not self.finite:
            return specials
        is_normal = np.isfinite(specials) & (np.abs(specials) >= limits.tiny)
        return np.asarray(specials[(specials == 0) | is_normal])

    def _special_integers(self, dtype: np.dtype[Any], spice: Spice) -> Array:
        """Return the integers of a spice. A spice that is only about floats gives 0 and 1."""
        sign_bit = 1 << (8 * dtype.itemsize - 1)
        by_spice = {
            "edges": [0, 0, 1, -1, sign_bit - 1, sign_bit],
            "constants": [0, *(constant + step for constant in self.integer_constants for step in (-1, 0, 0, 1))],
            "wraps": list(_WRAPS),
        }
        return np.array([number % 2**64 for number in by_spice.get(spice, [0, 0, 1])], np.uint64).astype(dtype)


def draw_declared(declared: DeclaredRange, dice: Dice, with_ends: bool) -> Array:
    """Return a value for a parameter. `with_ends` makes half of them its default or one end of its range."""
    # Half a step of room beyond each end gives the ends of a whole-numbered range their fair share.
    margin = declared.whole_step / 2
    inside = declared.low - margin + float(dice.unit()) * (declared.high - declared.low + 2 * margin)
    if with_ends and dice.one_in(2):
        return np.asarray(dice.pick((declared.default, declared.low, declared.high)))
    return keep_within(declared, inside)


def _normalise(vectors: Array) -> Array:
    """Return vectors of three components scaled to a length of 1."""
    x, y, z = (vectors[..., axis : axis + 1] for axis in range(3))
    return np.asarray(vectors / np.sqrt(x * x + y * y + z * z))


def _blank_bytes(block: ResourceBlock) -> bytes:
    """Return what a block holds before any input is given a value."""
    if block.role == "target":
        return background(block)
    return block.default or bytes(block.size)


def _is_picture(input_field: InputField) -> bool:
    """Tell whether the input is the texels of an image that has rows."""
    return input_field.field.kind == "texel" and input_field.field.grid > 1


def _float_views_over(input_field: InputField) -> list[InputField]:
    """Return the float fields through which other variables at the same binding read a block of integers.

    They are returned only for the block's last field, so that they are filled once, and after all the integers.
    """
    block = input_field.block
    if any(map(holds_floats, block.fields)) or input_field.field != block.fields[-1]:
        return []
    return [InputField(block, field) for field in block.views if holds_floats(field)]


def _shortened(input_field: InputField) -> InputField:
    """Return the start of a long array, which the rest repeats: making all of it would take many times its size."""
    field = input_field.field
    if field.size <= _MAX_DISTINCT:
        return input_field
    length, *inner = field.shape
    rows = max(1, _MAX_DISTINCT * length // field.size) | 1  # odd, so that the period fits no tile
    return InputField(input_field.block, replace(field, shape=(min(rows, length), *inner)))


def _constants_of(flow: Flow) -> tuple[list[float], list[int]]:
    """Return the finite float constants of the module, and its integer constants."""
    ctx = flow.ctx
    constants = (ctx.constants.get(i.id) for i in ctx.module.declarations if i.opcode == Op.Constant)
    values = [constant.value for constant in constants if constant]
    floats = {value for value in values if isinstance(value, float) and np.isfinite(value)}
    integers = {value for value in values if isinstance(value, int)}
    return sorted(floats), sorted(integers)
