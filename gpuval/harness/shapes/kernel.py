"""The shapes of one kernel, as the explorer takes them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import count

from msgspec import Struct

from gpuval.base.errors import UnsupportedError
from gpuval.harness.inputs.search import Search
from gpuval.harness.inputs.values import InputGenerator, Style
from gpuval.harness.job_builder import JobBuilder
from gpuval.harness.options import DispatchOptions
from gpuval.harness.resources.blocks import InputField
from gpuval.harness.resources.pins import Pins
from gpuval.harness.shapes.parting import parting_shapes
from gpuval.harness.shapes.roles import Roles
from gpuval.harness.shapes.search import ShapeSearch
from gpuval.harness.shapes.shape import Shape, ShapeTrials, TriedShape, among
from gpuval.harness.shapes.variations import Variations
from gpuval.instrument.definedness import Run, TraceFailedError
from gpuval.instrument.entry import EntryVersion
from gpuval.instrument.launch import Inputs

_MAX_BYTES, _MAX_STORED_BYTES = 3 << 20, 192 << 10
_SMALL_KERNEL = 250  # instructions
_COMPILED_INSTRUCTIONS = 12_000  # to spend on other specialisation constants, for each kind of shape


class ShapedInputs(Struct, frozen=True, eq=False):
    """Makes the inputs for one shape: its integers, and data in any style."""

    number: int  # tells its data from that of other shapes
    options: DispatchOptions
    _shape: Shape
    _trials: ShapeTrials
    _roles: Roles

    def held(self, values: InputGenerator) -> frozenset[InputField]:
        return among(values.free, [each.input for each in self._roles.parameters])

    def make(self, values: InputGenerator, style: Style) -> Inputs:
        """Integers that are indices stay as small as they were on the probe, and other arrays take all their bits."""
        indices = among(values.free, self._roles.index_data)
        integers = [c for c in values.free if c.field.array_axes and c.field.dtype[1] != "f"]
        inputs = values.make(Style("unit", "any"), values.make(style), [c for c in integers if c not in indices])
        # A negative scale or exponent often leaves all outputs undefined.
        scales = [c for c in values.free if c.memory.role == "uniform" and not style.spice]
        inputs = values.make(Style("unit", "few"), inputs, [c for c in values.free if c in indices or c in scales])
        # The default of a float is mostly 0, which hides what it scales. Each other value costs a compile.
        for column in (c for c in values.free if c.memory.role == "spec" and c.field.dtype[1] == "f"):
            inputs = column.set(inputs, 0.375 + column.memory.place[1] % 8 / 16)
        return self._trials.given(self._shape, values.builder, inputs)


class Kernel:
    """A compute entry point, with its sizes fixed. A kernel that the probe cannot run has no shapes."""

    def __init__(self, version: EntryVersion, pins: Pins, run: Run, search: Search, workgroup_memory: bool) -> None:
        """With `workgroup_memory`, a shape must also be free of races there, which is slower to tell."""
        self._workgroup_memory = workgroup_memory
        self._version, self._run, self._settings = version, run, search
        self._builder = JobBuilder(version.flow, pins, DispatchOptions(uneven=1))
        self._roles = Roles(version.flow, self._builder.free)
        self._numbers, self._specialisations = count(1), set[tuple[int, ...]]()
        self._compiles_left = self._compiles_each = max(3, _COMPILED_INSTRUCTIONS // version.flow.size)

    @property
    def has_extents(self) -> bool:
        return self._roles.has_extents

    @property
    def is_small(self) -> bool:
        return self._version.flow.size <= _SMALL_KERNEL

    @property
    def most(self) -> tuple[int, int]:
        """In any shape, fitting or not: the writers in one workgroup, and the workgroups that wrote."""
        return (self._search.trials.most_writers, self._search.trials.most_groups) if self._search else (0, 0)

    @cached_property
    def _search(self) -> ShapeSearch | None:
        if self._builder.large:  # each run of the probe would carry those buffers
            return None
        max_bytes = _MAX_STORED_BYTES if self._settings.to_store else _MAX_BYTES
        with suppress(UnsupportedError, TraceFailedError):
            search = ShapeSearch(
                ShapeTrials(self._builder, self._roles, self._run, self._workgroup_memory),
                max_bytes,
            )
            return search if search.best else None
        return None

    def _shaped(self, tried: TriedShape | None) -> ShapedInputs | None:
        """None also where its specialisation constants would cost a compile too many."""
        if not (tried and self._search):
            return None
        values = zip(self._roles.parameters, tried.shape.values, strict=True)
        spec = tuple(value for each, value in values if each.spec_id is not None)
        if spec not in self._specialisations and self._compiles_left <= 0:
            return None
        self._compiles_left -= spec not in self._specialisations
        self._specialisations.add(spec)
        trials = self._search.trials
        return ShapedInputs(next(self._numbers), trials.options(tried), tried.shape, trials, self._roles)

    def best(self) -> ShapedInputs | None:
        return self._shaped(self._search.best) if self._search else None

    @cached_property
    def _variations(self) -> Variations:
        assert self._search and self._search.best
        bit_at = self._search.trials.probe.bit_at
        sites = (sum({1 << bit_at[at] for at in site if at in bit_at}) for site in self._version.anchors)
        return Variations(
            self._search, self._search.best, list(filter(None, dict.fromkeys(sites))), self._settings.seed
        )

    def _all_shaped(self, make: Callable[[ShapeSearch], Iterable[TriedShape | None]]) -> Iterator[ShapedInputs]:
        self._compiles_left = self._compiles_each
        with suppress(UnsupportedError, TraceFailedError):
            yield from filter(None, map(self._shaped, make(self._search))) if self._search else ()

    def others(self) -> Iterator[ShapedInputs]:
        return self._all_shaped(lambda _: self._variations.all())

    def longest(self) -> Iterator[ShapedInputs]:
        return self._all_shaped(lambda _: self._variations.longest())

    def large(self) -> Iterator[ShapedInputs]:
        return self._all_shaped(lambda _: [self._variations.large()])

    def parting_from(self, rewrite: EntryVersion) -> Iterator[ShapedInputs]:
        def find(search: ShapeSearch) -> Iterable[TriedShape]:
            trials = search.trials
            if not (search.best and (self.has_extents or trials.asks_for_sizes or trials.has_loop_data)):
                return ()
            used = self._version.changed_sources | rewrite.changed_sources
            deciding = [
                each for each in trials.parameters if (each.input.memory.place, each.input.field.members) in used
            ]
            return parting_shapes(
                search, self._variations, trials.probe_of(rewrite.flow), deciding, self._settings.seed
            )

        return self._all_shaped(find)
