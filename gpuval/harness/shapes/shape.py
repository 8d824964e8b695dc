"""Defines a shape, and tries shapes on the probe: a light copy of the kernel that reports what it did in one.

A *parameter* is an integer input that is the same for all invocations, and its *slot* is its index in a shape's values.
The probe's ShapeReading has the coverage `bits`, the bytes of each buffer that the kernel needs (its `reach`), the
invocations that overran or did not end (`stuck`), and the divisions by zero and reads before a buffer (`sloppy`).
The rest of this package searches through a ShapeTrials, and ranks shapes by their `merit`.
"""

from collections.abc import Iterable, Mapping
from enum import IntEnum
from functools import cached_property, lru_cache
from math import prod

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from gpuval.compare.arrays import Array
from gpuval.harness.inputs.values import PLAIN_STYLE, InputGenerator
from gpuval.harness.job_builder import JobBuilder
from gpuval.harness.options import DispatchOptions
from gpuval.harness.resources.blocks import InputField
from gpuval.harness.shapes.roles import Parameter, Roles
from gpuval.instrument.definedness import Run, TraceFailedError
from gpuval.instrument.entry import validated
from gpuval.instrument.launch import CONTROL, Inputs
from gpuval.instrument.shape_probe import ShapeProbe, ShapeReading
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op
from gpuval.spirv.reflect.places import POINTED, Place

Groups = tuple[int, int, int]
_SIZE_QUERIES = (Op.ArrayLength, Op.ImageQuerySize, Op.ImageQuerySizeLod)
_KEPT_LAUNCHES = 12  # JobBuilders, each for one dispatch
_ITEMS_OF_WORK_IN_A_RUN = 50_000  # so much work, or so many words of log, cost as much as a run of a small kernel
_LOG_WORDS_IN_A_RUN = 10_000
_LONGEST_ROW = 70  # in long loop data

# The terms of a shape's merit, in points. One bit of coverage is one point. Only their rough proportions matter.
_POINTS_FOR_A_WORKGROUP_ALONG_AN_AXIS = 3
_ENOUGH_WORKGROUPS_ALONG_AN_AXIS = 3  # a first, a middle and a last one
_POINTS_BY_WRITING_WORKGROUPS = {1: 0, 2: 12}
_POINTS_FOR_MORE_WRITING_WORKGROUPS = 16
_POINTS_FOR_DOUBLING_WRITERS = 2
_POINTS_FOR_A_PARTLY_IDLE_WORKGROUP = 2
_PENALTY_FOR_DOUBLING_EXCESS_WRITES = 4
_EXCESS_WRITES = 1 << 15
_EXCESS_WORK = 1 << 19  # from here on, each doubling costs a point
_MAX_POINTS_FOR_WRITES = 12  # one for each doubling of them


class LoopData(IntEnum):
    """The kinds of contents for arrays of integers that bound loops, such as the row offsets of a sparse matrix."""

    SMALL = 0  # from 0 to 3
    OFFSETS = 1  # rising
    LENGTHS = 2  # up to 70


LONG_LOOP_DATA = (LoopData.OFFSETS, LoopData.LENGTHS)


class Shape(Struct, frozen=True):
    """A dispatch, and a value for each parameter. A parameter goes by its slot: its index in `Roles.parameters`."""

    groups: Groups
    values: tuple[int, ...]
    uneven: int = 1  # picks the sizes of images, and of arrays whose length the kernel asks for
    loop_data: LoopData = LoopData.SMALL

    def with_values(self, by_slot: Mapping[int, int]) -> "Shape":
        """Return the shape with other values for some parameters."""
        return replace(self, values=tuple(by_slot.get(slot, old) for slot, old in enumerate(self.values)))

    def with_groups(self, axis: int, count: int) -> "Shape":
        """Return the shape with another number of workgroups along one axis."""
        x, y, z = (count if each == axis else old for each, old in enumerate(self.groups))
        return replace(self, groups=(x, y, z))


class TriedShape(Struct, frozen=True, eq=False, dict=True):
    """A shape, with what the kernel did in it."""

    shape: Shape
    reading: ShapeReading
    lanes: int  # the number of invocations

    @cached_property
    def spans(self) -> list[int]:
        """For x, y and z: at how many places along that axis some workgroup wrote."""
        groups = self.shape.groups
        wrote = np.resize(self.reading.writers, prod(groups)).reshape(groups[::-1]) > 0
        z, y, x = 0, 1, 2  # the axes of `wrote`
        return [int(wrote.any(axis=other_axes).sum()) for other_axes in ((z, y), (z, x), (y, x))]

    @cached_property
    def merit(self) -> int:
        """A score of how well the shape tests the kernel: its coverage, and how it fills the dispatch, less its cost.

        A shape in which nothing is written, or something is undefined, gets half. `bit_length` serves as a logarithm.
        """
        reading = self.reading
        coverage = reading.bits.bit_count()
        if not reading.writers.any():
            return coverage // 2
        excess_writes = _PENALTY_FOR_DOUBLING_EXCESS_WRITES * (reading.writes // _EXCESS_WRITES).bit_length()
        excess_work = (self.work // _EXCESS_WORK).bit_length()
        score = coverage + self._points_for_filling() - excess_writes - excess_work
        return score // 2 if reading.sloppy else score

    def _points_for_filling(self) -> int:
        """Return the part of the merit for having many invocations write, in several workgroups along each axis."""
        reading = self.reading
        writers = reading.writers[reading.writers > 0]  # in each workgroup that wrote
        along_axes = sum(min(span, _ENOUGH_WORKGROUPS_ALONG_AN_AXIS) for span in self.spans)
        points = _POINTS_FOR_A_WORKGROUP_ALONG_AN_AXIS * along_axes
        points += min(reading.writes.bit_length(), _MAX_POINTS_FOR_WRITES)
        points += _POINTS_BY_WRITING_WORKGROUPS.get(len(writers), _POINTS_FOR_MORE_WRITING_WORKGROUPS)
        points += _POINTS_FOR_DOUBLING_WRITERS * int(writers.max()).bit_length()
        if writers.min() < writers.max():  # the data ends inside a workgroup, which tests the kernel's bounds checks
            points += _POINTS_FOR_A_PARTLY_IDLE_WORKGROUP
        return points

    @property
    def work(self) -> int:
        """A measure of the run's cost: invocations, loop iterations and writes together."""
        return self.lanes + self.reading.iterations + self.reading.writes


class ShapeTrials:
    """The runs of one kernel's probe, with their results kept and their cost counted."""

    def __init__(self, builder: JobBuilder, roles: Roles, run: Run, workgroup_memory: bool) -> None:
        """With `workgroup_memory`, races are looked for there too."""
        self.flow, self.pins, self.parameters = builder.flow, builder.pins, roles.parameters
        self._builder, self._roles, self._run = builder, roles, run
        self.runs_left = 0.0  # each stage of a search sets this; it is counted in runs of a small kernel
        self.lenient = False  # whether a workgroup may race on one store; screening tells if that is harmless
        self.most_writers = self.most_groups = 0  # in one workgroup, and that wrote: in any shape, fitting or not
        self.has_loop_data = bool(roles.loop_data)
        self.asks_for_sizes = not self.flow.opcodes.isdisjoint(_SIZE_QUERIES)
        self.probe = self.make_probe(self.flow, workgroup_memory)
        # The other buffers are made as large as a shape needs.
        self._of_fixed_size = {POINTED, *_measured_by_kernel(self.flow), *_sized_by_user(builder)}
        # Floats such as a scale decide indices too. They keep one value, as the probe cannot tell them from data.
        plain = _plain_inputs(builder)
        scales = (each for each in roles.index_data if each.is_float and each.role == "uniform" and not each.in_array)
        self._index_floats = [(scale, scale.get(plain)) for scale in scales]
        self._launch = lru_cache(_KEPT_LAUNCHES)(self._make_launch)
        self._latest: Shape | None = None  # the one that the probe ran last
        self._tried: dict[Shape, TriedShape] = {}

    def try_shape(self, shape: Shape, races: bool = False) -> TriedShape:
        """Return what the kernel does in a shape. With `races`, its accesses are logged, which takes another run."""
        if shape not in self._tried:
            self._tried[shape] = self._run_shape(shape, logging=False)
        reading = self._tried[shape].reading
        if races and reading.writes and not reading.logs:
            if self._latest != shape:  # the probe sizes its logs by the last run
                self._run_shape(shape, logging=False)
            self._tried[shape] = self._run_shape(shape, logging=True)
        return self._tried[shape]

    def count_races(self, shape: Shape) -> int:
        """Return how many of the kernel's writes race in a shape."""
        return self.try_shape(shape, races=True).reading.racing(self.lenient)

    def make_probe(self, flow: Flow, workgroup_memory: bool = False) -> ShapeProbe:
        """Return a probe of this kernel or of its rewrite."""
        spec_ids = [parameter.spec_id for parameter in self.parameters if parameter.spec_id is not None]
        return validated(ShapeProbe(flow, self._builder, spec_ids, workgroup_memory))

    def run_probe(self, probe: ShapeProbe, shape: Shape, logging: bool = False) -> ShapeReading:
        """Run a probe in a shape, and charge for it. It reads constants from a buffer, so nothing is compiled."""
        builder, plain = self._launch(shape.groups, shape.uneven)
        spec = {each.spec_id: value for each, value in self._parameters_with_values(shape) if each.spec_id is not None}
        control = probe.control(builder, spec, self._of_fixed_size, logging)
        inputs = self.apply_shape(shape, builder, plain, spec=False)
        outputs = self._run([builder.job(probe.binary, inputs, control)])
        if isinstance(outputs, str):  # what the driver said as it failed
            raise TraceFailedError(outputs)
        reading = probe.read(outputs[0].data[CONTROL])
        work = builder.lanes + reading.iterations + reading.writes
        log_words = sum(log.entries.size for log in reading.logs)
        self.runs_left -= 1 + work / _ITEMS_OF_WORK_IN_A_RUN + log_words / _LOG_WORDS_IN_A_RUN
        return reading

    def _make_launch(self, groups: Groups, uneven: int) -> tuple[JobBuilder, Inputs]:
        """Return the resources for one dispatch, and plain inputs for them."""
        builder = JobBuilder(self.flow, self.pins, DispatchOptions(groups=groups, uneven=uneven))
        builder.outputs = []  # only the probe's report is read back
        return builder, _plain_inputs(builder)

    def _run_shape(self, shape: Shape, logging: bool) -> TriedShape:
        """Run the kernel's own probe in a shape, and update the tallies of writers."""
        reading = self.run_probe(self.probe, shape, logging)
        builder, _ = self._launch(shape.groups, shape.uneven)
        self._latest = shape
        has_a_count_for_each_group = prod(shape.groups) <= len(reading.writers)
        if has_a_count_for_each_group and not reading.stuck:
            self.most_writers = max(self.most_writers, int(reading.writers.max()))
            self.most_groups = max(self.most_groups, int(np.count_nonzero(reading.writers)))
        return TriedShape(shape, reading, builder.lanes)

    def _parameters_with_values(self, shape: Shape) -> list[tuple[Parameter, int]]:
        return list(zip(self.parameters, shape.values, strict=True))

    def apply_shape(self, shape: Shape, builder: JobBuilder, inputs: Inputs, spec: bool = True) -> Inputs:
        """Return these inputs with the shape's values in them. Without `spec`, specialisation constants are left."""
        changed: dict[str, bytearray] = {}

        def writable(input_field: InputField) -> Array:
            name = input_field.block.name
            if name not in changed:
                changed[name] = bytearray(inputs[name])
            return input_field.view(changed[name])

        for parameter, value in self._parameters_with_values(shape):
            if spec or parameter.spec_id is None:
                target = writable(parameter.input)
                target[...] = np.array(value).astype(target.dtype)
        for scale, number in self._index_floats:
            writable(scale)[...] = number
        if shape.loop_data is not LoopData.SMALL:
            for array in same_inputs(builder.free, self._roles.loop_data):
                target = writable(array)
                # Any step and start would do that take the lengths through their range in a scattered order.
                lengths = (np.arange(target.size) * 37 + 45) % (_LONGEST_ROW + 1)
                contents = np.cumsum(lengths) if shape.loop_data is LoopData.OFFSETS else lengths
                target[...] = contents.reshape(target.shape)
        return inputs | {name: bytes(data) for name, data in changed.items()}

    def options_for(self, tried: TriedShape) -> DispatchOptions:
        """Return the options of a real dispatch in this shape, with buffers as large as the probe found it to need."""
        # Where arrays hold indices, other data may reach further than the probe's did.
        slack = 2 if any(each.in_array for each in self._roles.index_data) else 1
        needed = tried.reading.reach.items()
        reach = tuple((place, slack * size) for place, size in needed if place not in self._of_fixed_size)
        return DispatchOptions(groups=tried.shape.groups, uneven=tried.shape.uneven, reach=reach)

    def with_few_groups(self, shape: Shape) -> Shape:
        """Return the shape with at most two workgroups along each axis, unless the user fixed the dispatch."""
        x, y, z = self.pins.groups or (min(count, 2) for count in shape.groups)
        return replace(shape, groups=(x, y, z))


def round_up(value: int, multiple: int) -> int:
    """Return the least multiple that is not below the value."""
    return -(-value // multiple) * multiple


def same_inputs(free: Iterable[InputField], input_fields: Iterable[InputField]) -> frozenset[InputField]:
    """Return those of `free` that are the same members as these, which belong to another shape's resources."""
    wanted = {(each.block.name, each.field.members) for each in input_fields}
    return frozenset(each for each in free if (each.block.name, each.field.members) in wanted)


def _plain_inputs(builder: JobBuilder) -> Inputs:
    return InputGenerator(builder, seed=0, finite=True, epsilon=0).make(PLAIN_STYLE)


def _measured_by_kernel(flow: Flow) -> set[Place]:
    """Return the buffers whose length the kernel asks for."""
    pointers = (query.args[0] for query in flow.code if query.opcode == Op.ArrayLength)
    return {place for pointer in pointers for place in flow.places_of(pointer)}


def _sized_by_user(builder: JobBuilder) -> set[Place]:
    """Return the buffers for which the user gave a size, or the values of a whole array."""
    places = {each.block.place for each, value in builder.pinned if value.ndim and each.in_array}
    for block in builder.blocks:
        names = [block.name, *(field.name for field in block.open_ended)]
        if any(name in builder.pins.sizes for name in names):
            places.add(block.place)
    return places
