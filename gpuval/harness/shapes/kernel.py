"""Hands the shapes of one kernel to the explorer, each as the options and the inputs of a real dispatch.

This is the front of the package. The search runs on the *probe*, a light instrumented copy, when a shape is first asked
for. Most of a shape's integers go into buffers, but each new set of specialisation constants costs a compile of the
real modules, so those are rationed.
"""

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
from gpuval.harness.shapes.shape import Shape, ShapeTrials, TriedShape, same_inputs
from gpuval.harness.shapes.variations import Variations
from gpuval.instrument.definedness import Run, TraceFailedError
from gpuval.instrument.entry import EntryVersion
from gpuval.instrument.launch import Inputs

_MAX_BYTES, _MAX_STORED_BYTES = 3 << 20, 192 << 10  # of all buffers; the second where they go into a golden
_MIN_COMPILES = 3  # for each kind of shape, however large the kernel
_SMALL_KERNEL = 250  # instructions
_COMPILED_INSTRUCTIONS = 12_000  # to spend on other specialisation constants, for each kind of shape


class ShapedInputs(Struct, frozen=True, eq=False):
    """One shape, ready to run: the options of its dispatch, and the means to make inputs that have its integers."""

    number: int  # goes into the seed, so that its data differs from that of other shapes
    options: DispatchOptions
    _shape: Shape
    _trials: ShapeTrials
    _roles: Roles

    def held(self, values: InputGenerator) -> frozenset[InputField]:
        """Return the inputs that the shape fixes, which nothing else may change."""
        return same_inputs(values.free, [parameter.input for parameter in self._roles.parameters])

    def make(self, values: InputGenerator, style: Style) -> Inputs:
        """Return inputs with the shape's integers, and with data in this style."""
        indices = same_inputs(values.free, self._roles.index_data)
        inputs = values.make(style)
        # Arrays of integers that are only data take all their bits.
        data = [each for each in values.free if each.in_array and not each.is_float and each not in indices]
        inputs = values.make(Style("unit", "any"), keep=inputs, change=data)
        # Indices stay as small as they were on the probe. A negative scale or exponent often leaves all undefined.
        tame = [each for each in values.free if each in indices or (each.role == "uniform" and not style.spice)]
        inputs = values.make(Style("unit", "few"), keep=inputs, change=tame)
        # A float constant's default is mostly 0, which hides what it scales. It gets one value, as each is a compile.
        for constant in values.free:
            if constant.spec_id is not None and constant.is_float:
                sixteenths = 6 + constant.spec_id % 8  # so it is between 0 and 1, and unlike its neighbours
                inputs = constant.set(inputs, sixteenths / 16)
        return self._trials.apply_shape(self._shape, values.builder, inputs)


class Kernel:
    """A compute entry point with its sizes fixed, and its shapes. A kernel that the probe cannot run has none."""

    def __init__(self, version: EntryVersion, pins: Pins, run: Run, search: Search, workgroup_memory: bool) -> None:
        """With `workgroup_memory`, a shape must also be free of races there, which is slower to tell."""
        self._version, self._run, self._settings, self._workgroup_memory = version, run, search, workgroup_memory
        self._builder = JobBuilder(version.flow, pins, DispatchOptions(uneven=1))  # as a Shape has it at first
        self._roles = Roles(version.flow, self._builder.free)
        self._numbers = count(1)
        self._compiled: set[tuple[int, ...]] = set()  # the values of the specialisation constants in each shape so far
        self._compiles_each = max(_MIN_COMPILES, _COMPILED_INSTRUCTIONS // version.flow.size)
        self._compiles_left = self._compiles_each

    @property
    def has_extents(self) -> bool:
        return self._roles.has_extents

    @property
    def is_small(self) -> bool:
        return self._version.flow.size <= _SMALL_KERNEL

    @property
    def most_writers(self) -> tuple[int, int]:
        """The most invocations of one workgroup that wrote, and the most workgroups, in any shape, fitting or not."""
        if not self._search:
            return 0, 0
        return self._search.trials.most_writers, self._search.trials.most_groups

    @cached_property
    def _search(self) -> ShapeSearch | None:
        """The search that found a best shape, or None."""
        if self._builder.large:  # each run of the probe would carry those buffers
            return None
        max_bytes = _MAX_STORED_BYTES if self._settings.to_store else _MAX_BYTES
        with suppress(UnsupportedError, TraceFailedError):
            trials = ShapeTrials(self._builder, self._roles, self._run, self._workgroup_memory)
            search = ShapeSearch(trials, max_bytes)
            if search.best:
                return search
        return None

    @cached_property
    def _variations(self) -> Variations:
        """The source of all shapes but the best."""
        assert self._search and self._search.best
        bit_at = self._search.trials.probe.bit_at
        masks = []  # for each site, the probe's coverage bits of its instructions
        for origins in self._version.anchors:
            bits = {bit_at[origin] for origin in origins if origin in bit_at}
            masks.append(sum(1 << bit for bit in bits))
        sites = [mask for mask in dict.fromkeys(masks) if mask]
        return Variations(self._search, self._search.best, sites, self._settings.seed)

    def _prepare(self, trials: ShapeTrials, tried: TriedShape) -> ShapedInputs | None:
        """Return the shape ready to run, or None if its specialisation constants would cost a compile too many."""
        values = zip(self._roles.parameters, tried.shape.values, strict=True)
        constants = tuple(value for parameter, value in values if parameter.spec_id is not None)
        if constants not in self._compiled:
            if self._compiles_left <= 0:
                return None
            self._compiles_left -= 1
            self._compiled.add(constants)
        return ShapedInputs(next(self._numbers), trials.options_for(tried), tried.shape, trials, self._roles)

    def _prepare_all(self, find: Callable[[ShapeSearch], Iterable[TriedShape]]) -> Iterator[ShapedInputs]:
        """Yield one kind of shapes, which has its own allowance of compiles. They end where the probe fails."""
        self._compiles_left = self._compiles_each
        if not self._search:
            return
        with suppress(UnsupportedError, TraceFailedError):
            for tried in find(self._search):
                if shaped := self._prepare(self._search.trials, tried):
                    yield shaped

    def best(self) -> ShapedInputs | None:
        """Return the shape in which the kernel does the most."""
        search = self._search
        return self._prepare(search.trials, search.best) if search and search.best else None

    def other_shapes(self) -> Iterator[ShapedInputs]:
        """Yield shapes that reach other code, and those with extents at the edges of tiles."""
        return self._prepare_all(lambda _: self._variations.find_others())

    def longest_shapes(self) -> Iterator[ShapedInputs]:
        """Yield shapes in which one loop runs long."""
        return self._prepare_all(lambda _: self._variations.find_longest())

    def large_shapes(self) -> Iterator[ShapedInputs]:
        """Yield a shape with more invocations than 16 bits can count, if that is cheap."""
        return self._prepare_all(lambda _: self._variations.find_large())

    def shapes_parting_from(self, rewrite: EntryVersion) -> Iterator[ShapedInputs]:
        """Yield shapes in which the probe of the rewrite acts otherwise than that of the original."""

        def find(search: ShapeSearch) -> Iterable[TriedShape]:
            trials = search.trials
            if not (self.has_extents or trials.asks_for_sizes or trials.has_loop_data):
                return ()
            used = self._version.changed_sources | rewrite.changed_sources
            deciding = [parameter for parameter in trials.parameters if parameter.input.source in used]
            variations, probe = self._variations, trials.make_probe(rewrite.flow)
            return parting_shapes(search, variations, probe, deciding, self._settings.seed)

        return self._prepare_all(find)
