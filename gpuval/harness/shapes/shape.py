"""A shape, and trying one on the probe."""

from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from math import prod

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from gpuval.harness.inputs.values import BASIC_STYLES, InputGenerator
from gpuval.harness.job_builder import JobBuilder
from gpuval.harness.options import DispatchOptions
from gpuval.harness.resources.blocks import InputField
from gpuval.harness.resources.pins import Pins
from gpuval.harness.shapes.roles import Parameter, Roles
from gpuval.instrument.definedness import Run, TraceFailedError
from gpuval.instrument.entry import validated
from gpuval.instrument.launch import CONTROL, Inputs
from gpuval.instrument.shape_probe import ShapeProbe, ShapeReading
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op
from gpuval.spirv.reflect.places import POINTED

Groups = tuple[int, int, int]
LOOP_DATA = _OFFSETS, _LENGTHS = 1, 2
_KEPT_LAUNCHES = 12
_ENOUGH_WRITES = 12  # as a power of two


class Shape(Struct, frozen=True):
    """A dispatch, and a value for each parameter."""

    groups: Groups
    values: tuple[int, ...]
    uneven: int = 1  # picks the sizes of images, and of arrays whose length the kernel asks for
    loop_data: int = 0  # one of LOOP_DATA, for arrays that bound loops; with 0 they hold 0 to 3

    def changed(self, values: Mapping[int, int]) -> "Shape":
        """By the places of the parameters."""
        return replace(self, values=tuple(values.get(at, old) for at, old in enumerate(self.values)))

    def along(self, axis: int, groups: int) -> "Shape":
        x, y, z = (groups if at == axis else old for at, old in enumerate(self.groups))
        return replace(self, groups=(x, y, z))


class TriedShape(Struct, frozen=True, eq=False, dict=True):
    """A shape, with what the kernel did in it."""

    shape: Shape
    reading: ShapeReading
    lanes: int

    @cached_property
    def spans(self) -> list[int]:
        """Along each axis, how many workgroups wrote."""
        groups = self.shape.groups
        wrote = np.resize(self.reading.writers, prod(groups)).reshape(groups[::-1]) > 0
        return [int(wrote.any(axis=others).sum()) for others in ((0, 1), (0, 2), (1, 2))]

    @cached_property
    def merit(self) -> int:
        """Counts coverage, adds for filling the dispatch and ending inside a workgroup, and takes off for size."""
        reading = self.reading
        writers = reading.writers[reading.writers > 0]
        if not len(writers):
            return reading.bits.bit_count() // 2
        filled = 3 * sum(min(span, 3) for span in self.spans) + min(reading.writes.bit_length(), _ENOUGH_WRITES)
        filled += (0, 0, 12, 16)[min(len(writers), 3)]
        filled += 2 * int(writers.max()).bit_length() + 2 * bool(writers.min() < writers.max())
        costly = 4 * (reading.writes >> _ENOUGH_WRITES + 3).bit_length() + (self.work >> 19).bit_length()
        return (reading.bits.bit_count() + filled - costly) // (1 + bool(reading.sloppy))

    @property
    def work(self) -> int:
        return self.lanes + self.reading.iterations + self.reading.writes


class ShapeTrials:
    """Runs the probe of one kernel, and counts the cost."""

    def __init__(self, builder: JobBuilder, roles: Roles, run: Run, workgroup_memory: bool) -> None:
        flow, self.parameters, self._run = builder.flow, roles.parameters, run
        self.flow, self.pins, self._index_data = flow, builder.pins, roles.index_data
        self.runs_left = 0.0  # counted in runs of a small kernel
        self.lenient = False  # whether a workgroup may race on one store; screening tells if that is harmless
        self.most_writers = self.most_groups = 0  # in one workgroup, and that wrote: in any shape, fitting or not
        self._builder, self._loop_data, self.has_loop_data = builder, roles.loop_data, bool(roles.loop_data)
        self.asks_for_sizes = not flow.opcodes.isdisjoint((Op.ArrayLength, Op.ImageQuerySize, Op.ImageQuerySizeLod))
        self.probe = self.probe_of(flow, workgroup_memory)
        measured = {place for i in flow.code if i.opcode == Op.ArrayLength for place in flow.places_of(i.args[0])}
        self._fixed = {POINTED, *measured, *_sized_by_user(builder)}
        # Floats such as a scale decide indices too. They keep one value, as the probe cannot tell them from data.
        plain = InputGenerator(builder, 0, True, 0).make(BASIC_STYLES[0])
        floats = (c for c in roles.index_data if c.field.dtype[1] == "f" and c.memory.role == "uniform")
        self._index_numbers = [(column, column.get(plain)) for column in floats if not column.field.array_axes]
        self._launch = lru_cache(_KEPT_LAUNCHES)(self._make_launch)
        self._latest: Shape | None = None  # the probe sizes its logs by the last run
        self._tried: dict[Shape, TriedShape] = {}

    def of(self, shape: Shape, races: bool = False) -> TriedShape:
        """With `races`, it also logs the accesses to outputs, which takes a run more."""
        if shape not in self._tried:
            self._tried[shape] = self._try(shape, logging=False)
        if races and not self._tried[shape].reading.logs and self._tried[shape].reading.writes:
            if self._latest != shape:
                self._try(shape, logging=False)
            self._tried[shape] = self._try(shape, logging=True)
        return self._tried[shape]

    def racing(self, shape: Shape) -> int:
        return self.of(shape, races=True).reading.racing(self.lenient)

    def probe_of(self, flow: Flow, workgroup_memory: bool = False) -> ShapeProbe:
        spec_ids = [each.spec_id for each in self.parameters if each.spec_id is not None]
        return validated(ShapeProbe(flow, self._builder, spec_ids, workgroup_memory))

    def reading(self, probe: ShapeProbe, shape: Shape, logging: bool = False) -> ShapeReading:
        builder, inputs = self._launch(shape.groups, shape.uneven)
        spec = {each.spec_id: value for each, value in self._valued(shape) if each.spec_id is not None}
        control = probe.control(builder, spec, self._fixed, logging)
        outputs = self._run([builder.job(probe.binary, self.given(shape, builder, inputs, spec=False), control)])
        if isinstance(outputs, str):
            raise TraceFailedError(outputs)
        reading = probe.read(outputs[0].data[CONTROL])
        work = builder.lanes + reading.iterations + reading.writes
        self.runs_left -= 1 + work / 50_000 + sum(log.entries.size for log in reading.logs) / 10_000
        return reading

    def _make_launch(self, groups: Groups, uneven: int) -> tuple[JobBuilder, Inputs]:
        builder = JobBuilder(self.flow, self.pins, DispatchOptions(groups=groups, uneven=uneven))
        builder.outputs = []
        return builder, InputGenerator(builder, 0, True, 0).make(BASIC_STYLES[0])

    def _try(self, shape: Shape, logging: bool) -> TriedShape:
        reading, lanes = self.reading(self.probe, shape, logging), self._launch(shape.groups, shape.uneven)[0].lanes
        tried, self._latest = TriedShape(shape, reading, lanes), shape
        if prod(shape.groups) <= len(reading.writers) and not reading.stuck:
            self.most_writers = max(self.most_writers, int(reading.writers.max()))
            self.most_groups = max(self.most_groups, int(np.count_nonzero(reading.writers)))
        return tried

    def _valued(self, shape: Shape) -> list[tuple[Parameter, int]]:
        return list(zip(self.parameters, shape.values, strict=True))

    def given(self, shape: Shape, builder: JobBuilder, inputs: Inputs, spec: bool = True) -> Inputs:
        """These inputs with the shape's values in them."""
        changed: dict[str, bytearray] = {}
        for each, value in self._valued(shape):
            if spec or each.spec_id is None:
                name = each.input.memory.name
                target = each.input.view(changed.setdefault(name, bytearray(inputs[name])))
                target[...] = np.array(value).astype(target.dtype)
        for column, number in self._index_numbers:
            name = column.memory.name
            column.view(changed.setdefault(name, bytearray(inputs[name])))[...] = number
        for column in among(builder.free, self._loop_data) if shape.loop_data else ():
            target = column.view(changed.setdefault(column.memory.name, bytearray(inputs[column.memory.name])))
            lengths = (np.arange(target.size) * 37 + 45) % 71
            target[...] = (np.cumsum(lengths) if shape.loop_data == _OFFSETS else lengths).reshape(target.shape)
        return inputs | {name: bytes(data) for name, data in changed.items()}

    def options(self, tried: TriedShape) -> DispatchOptions:
        # Where data holds indices, other data may reach further than the probe's did.
        slack = 1 + any(column.field.array_axes for column in self._index_data)
        reach = tuple((place, slack * size) for place, size in tried.reading.reach.items() if place not in self._fixed)
        return DispatchOptions(groups=tried.shape.groups, uneven=tried.shape.uneven, reach=reach)


def among(free: Iterable[InputField], columns: Iterable[InputField]) -> frozenset[InputField]:
    """The same members, in another shape's resources."""
    wanted = {(column.memory.name, column.field.members) for column in columns}
    return frozenset(column for column in free if (column.memory.name, column.field.members) in wanted)


def _sized_by_user(builder: JobBuilder) -> set[tuple[str, int, int]]:
    pins: Pins = builder.pins
    given = {column.memory for column, value in builder.pinned if value.ndim and column.field.array_axes}
    names = {memory: {memory.name, *(field.name for field in memory.open_ended)} for memory in builder.memories}
    return {memory.place for memory in builder.memories if memory in given or not names[memory].isdisjoint(pins.sizes)}
