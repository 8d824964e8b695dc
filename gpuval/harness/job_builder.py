"""Builds the Jobs for a shader that has no test of its own."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import count
from math import prod

import numpy as np
from msgspec.structs import replace

from gpuval.base.errors import InputError, UnsupportedError
from gpuval.compare.arrays import Array
from gpuval.harness.options import USUAL_OPTIONS, DispatchOptions
from gpuval.harness.resources.bindings import FREE_SIZES, Bindings, Defaults
from gpuval.harness.resources.blocks import InputField, ResourceBlock, columns
from gpuval.harness.resources.image_sizes import image_sizes
from gpuval.harness.resources.pins import NO_PINS, Pins, resolve, unknown_name
from gpuval.harness.resources.texels import all_texels
from gpuval.harness.stages.base import StageAdapter
from gpuval.harness.stages.compute import ComputeStage
from gpuval.harness.stages.fragment import FragmentStage
from gpuval.instrument.barriers import workgroups_of
from gpuval.instrument.launch import CONTROL, STORE_FEATURES, Inputs, Launch, RuntimeArray
from gpuval.runtime.job import Binding, Buffer, Descriptor, DescriptorKind, Image, Job, Read, Shader, Write
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import ExecutionModel, Op, StorageClass
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.ir.grammar import OP_CLASSES, OP_NAMES
from gpuval.spirv.reflect.interface import EntryPoint, Resource, SpecConstant, entry_points, reflect
from gpuval.spirv.reflect.layout import Field, Layout
from gpuval.spirv.reflect.places import POINTED, Place, resource_place

SHADER = "shader"  # the Job's name for the module under test
MAX_INVOCATIONS = 1 << 24
MAX_TURNS = 64
LARGE_BYTES = 4 << 20  # from here on, few inputs are tried and none is kept, and what is never written is not read back
_MIN_LENGTH = 1024
_MAX_EXTENT = 2040  # twice this is within what every device takes


def flow_of(ctx: Context, entry: EntryPoint, pins: Pins = NO_PINS) -> Flow:
    """With the pinned specialisation constants in force, since they may size arrays and the workgroup."""
    interface = reflect(ctx, entry)
    given = [(each, pins.values.get(name)) for each in interface.spec if each.structural for name in _names_of(each)]
    spec = {
        **pins.spec,
        **{each.spec_id: int(value.flat[0]) for each, value in given if value is not None and value.size},
    }
    return Flow(Layout(ctx, spec), reflect(ctx, entry, spec) if spec else interface)


def _names_of(constant: SpecConstant) -> tuple[str, str]:
    return constant.name, f"constant{constant.spec_id}"


def runnable_entries(ctx: Context, pins: Pins = NO_PINS) -> list[EntryPoint]:
    entries = [entry for entry in entry_points(ctx) if entry.runnable]
    chosen = [entry for entry in entries if pins.entry in (None, entry.name) and pins.stage in (None, entry.stage)]
    if pins.entry and not chosen:
        raise unknown_name(pins.entry, "entry point", (entry.name for entry in entries))
    return chosen


class JobBuilder(Launch):
    """Makes up the resources of one entry point, and then a Job from a module and the bytes of its inputs."""

    def __init__(
        self,
        flow: Flow,
        pins: Pins = NO_PINS,
        options: DispatchOptions = USUAL_OPTIONS,
        also_written: Collection[Place] = (),
    ) -> None:
        """`also_written` is what a rewrite may write."""
        self.flow, self.pins, self.options, self.serial = flow, pins, options, options.serial
        if lacking := next(_beyond_reach(flow), None):
            raise UnsupportedError(f"gpuval cannot make {lacking}")
        self.stage = stage = _adapter(flow, pins, options)
        self.groups, self.size, self.grid, self.header = stage.groups, stage.size, stage.grid, stage.header
        self.lanes, self.multiview = prod(self.grid), options.variation.views > 0
        if not 0 < self.lanes <= MAX_INVOCATIONS:
            raise UnsupportedError(f"{self.lanes:,} invocations is outside the limits of 1 to {MAX_INVOCATIONS:,}")
        self.resources = self._bind(stage.flows, options.linear)
        given = (each for each in self.resources.memories if each.name in pins.values or each.name in pins.formats)
        if pins.fit.half_textures and options.nearest_if_unfit and any(map(_unfilterable, given)):
            self.resources = self._bind(stage.flows, linear=False)
        taken = {binding.binding for binding in self.resources.bindings if binding.set == 0}
        spare = (binding for binding in count() if binding not in taken)
        stage.connect(self.resources, spare)
        self.control_binding = next(spare)
        self._sizing: list[tuple[int, bytes]] = []  # the values of the constants that size something
        self.sizing_constants: list[InputField] = []  # those of them that the user left open
        self._add_spec_constants()
        self.memories, self.lengths = self.resources.memories, self.resources.lengths
        self.total_bytes = sum(memory.size for memory in self.memories)
        self.large = self.total_bytes > LARGE_BYTES
        self.outputs = [memory for memory in self.memories if memory.output]
        if self.large:
            written = {*flow.may_write, *also_written}
            self.outputs = [memory for memory in self.outputs if memory.role == "target" or memory.place in written]
        self.pinned = resolve(pins, self.memories)
        # A value in one view of a buffer leaves nothing free in the others.
        viewed = {column.memory for column, _ in self.pinned if column.field in column.memory.views}
        fixed = {(column.memory, column.field) for column, _ in self.pinned}
        self.free = [c for c in columns(self.memories) if c.memory not in viewed and (c.memory, c.field) not in fixed]
        self._features = tuple(sorted(set(self._needed_features())))

    def _bind(self, flows: list[Flow], linear: bool) -> Bindings:
        extent, variation = self.stage.image_extent, self.options.variation
        # With no slope, implicit levels are all 0, as each pixel's coordinates are constant across its primitive.
        mips = variation.sampling > 0 or any(
            _picks_level(i.opcode, i.args) for i in self.flow.code if OP_CLASSES[i.opcode] == "Image"
        )
        # A separate sampler may meet any image, and integers cannot be filtered.
        ctx = self.flow.ctx
        separate = (ctx.types[r.type] for r in self.flow.interface.resources if r.kind == "sampled_image")
        linear &= all(ctx.types[image.element].opcode == Op.TypeFloat for image in separate)
        linear = self.pins.filter == "linear" if self.pins.filter else linear
        options = self.options
        length = max(16 if options.uneven else _MIN_LENGTH, self.lanes) * options.stretch
        width, height = (
            max(1, n - less * (options.uneven % 4 > 1 and options.uneven < FREE_SIZES))
            for n, less in zip(extent, (3, 1), strict=True)
        )
        extent = (min(width, _MAX_EXTENT), min(height, _MAX_EXTENT)) if options.uneven else extent
        fetches = ((flow, i) for flow in flows for i in flow.code if i.opcode == Op.ImageFetch and variation.sampling)
        defaults = Defaults(
            *(length, extent, self.stage.framebuffer, linear, mips),
            compared=frozenset[Place]().union(*(flow.compared for flow in flows)),
            reach=dict(options.reach),
            uneven=options.uneven,
            sampling=variation.sampling,
            fetched=frozenset(place for flow, i in fetches for place in flow.places_of(i.args[0])),
            linear_compares=self.pins.filter == "linear" and not options.nearest_compares,
            layers=variation.views or variation.layers or 1,
        )
        resources = Bindings(defaults, self.pins)
        aliases: dict[Place, list[tuple[Layout, Resource]]] = defaultdict(list)
        for flow in flows:
            for resource in flow.interface.resources:
                aliases[resource_place(resource)].append((flow.layout, resource))
        for group in aliases.values():
            resources.add(group)
        return resources

    @cached_property
    def image_sizes(self) -> list[tuple[InputField, Array]]:
        """The uniforms that are to agree with the sizes of the images, with those."""
        return list(image_sizes(self.flow, self.memories, self.free)) if self.options.variation.sampling else []

    def _add_spec_constants(self) -> None:
        """Those that share an id are one input. One that sizes something is an input only where the user gave it."""
        by_id: dict[int, list[SpecConstant]] = defaultdict(list)
        for each in self.flow.interface.spec:
            by_id[each.spec_id].append(each)
        for same in by_id.values():
            constant = next((each for each in same if each.name in self.pins.values), same[0])
            aliases = tuple(name for each in same for name in _names_of(each))
            name = self.resources.unique(constant.name)
            (field,) = self.flow.layout.fields(constant.type, name)
            number = self.flow.layout.spec.get(constant.spec_id, constant.bits)
            default = (number % 256**field.itemsize).to_bytes(field.itemsize, "little")
            if constant.spec_id in self.flow.layout.spec:
                self._sizing.append((constant.spec_id, default))
            place = self.flow.places[constant.id]
            memory = ResourceBlock(name, "spec", place, (field,), field.itemsize, default=default, aliases=aliases)
            if constant.structural and self.pins.values.keys().isdisjoint(aliases):
                self.sizing_constants.append(InputField(memory, field))
            else:
                self.resources.remember(memory, None)

    def _needed_features(self) -> Iterator[str]:
        for flow in self.stage.flows:
            yield from STORE_FEATURES[flow.interface.entry.stage] * flow.writes_resources
        for memory in self.memories:
            if memory.role in ("uniform", "storage") and any(map(_needs_scalar_layout, memory.fields)):
                yield "scalarBlockLayout"
            elif memory.role == "uniform" and memory.place[0] == "binding":
                strides = (stride for field in memory.fields for stride in field.strides[: field.array_axes])
                if any(stride % 16 for stride in strides):
                    yield "uniformBufferStandardLayout"

    def length_of(self, array: RuntimeArray) -> int:
        if array.place == POINTED:
            return self.resources.defaults.length
        return (
            min(memory.size for memory in self.memories if memory.place == array.place) - array.offset
        ) // array.stride

    def job(self, module: bytes, inputs: Inputs, control: bytes | None = None) -> Job:
        """An instrumented module takes `control`. In serial runs, any other module must come from `take_turns`."""
        resources, spec = dict(self.resources.templates), list(self._sizing)
        for memory in self.memories:
            data, template = inputs[memory.name], resources.get(memory.name)
            if isinstance(template, Image):
                data = all_texels(memory, data, template, self.resources.copies.get(memory.name, 1))
            if isinstance(template, Buffer | Image):
                resources[memory.name] = replace(template, data=data)
            elif memory.role == "spec" and data != memory.default:
                spec.append((memory.place[1], data))
        entry, bindings = self.flow.interface.entry, tuple(self.resources.bindings)
        reads, features = list(map(self.stage.read, self.outputs)), self._features
        if control or self.options.serial:
            resources[CONTROL] = Buffer(control or bytes(4))
            kind: DescriptorKind = "storage_buffer" if control else "uniform_buffer"
            bindings += (Binding(0, self.control_binding, kind, (Descriptor(CONTROL),)),)
        if control:
            reads.append(Read(CONTROL, CONTROL))
            features += STORE_FEATURES[entry.stage]
        steps, modules, own = self.stage.steps(Shader(SHADER, entry.name, tuple(spec)), module, bindings, inputs)
        if self.options.serial:
            steps = [each for turn in self._turns for each in (Write(CONTROL, 0, turn.to_bytes(4, "little")), *steps)]
        return Job(modules, resources | own, (*steps, *reads), features)

    @cached_property
    def _turns(self) -> list[int]:
        if not self.options.spread or self.lanes <= MAX_TURNS:
            return list(range(min(self.lanes, MAX_TURNS)))
        group = workgroups_of(np.arange(min(self.lanes, 1 << 16)), self.flow, self)
        most = max(MAX_TURNS, prod(self.flow.interface.local_size) // 2 + 1)
        first = np.argsort(group, kind="stable")[:most].tolist()
        return list(dict.fromkeys([*first, *np.flatnonzero(group == 1)[:16].tolist()]))

    def choices(self) -> dict[str, str]:
        """What was chosen for a shape or a draw, other than the inputs' values."""
        if not self.options.uneven:
            return self.stage.choices()
        spec = self.flow.layout.spec
        sizing = {
            c.field.name: str(spec[c.memory.place[1]]) for c in self.sizing_constants if c.memory.place[1] in spec
        }
        fields = (memory.open_ended[0] for memory in self.memories if memory.open_ended)
        extents = (f"{each.name} {'x'.join(map(str, each.shape[: each.grid or 1][::-1]))}" for each in fields)
        return {"workgroups": "x".join(map(str, self.groups)), **sizing, "sizes": ", ".join(extents) or "fixed"}

    @property
    def groups_run(self) -> int:
        return len(set(workgroups_of(np.array(self._turns), self.flow, self))) if self.serial else prod(self.groups)

    @property
    def has_runtime_arrays(self) -> bool:
        length = self.resources.defaults.length
        return any(
            length in field.shape for memory in self.memories if memory.role == "storage" for field in memory.fields
        )


def _beyond_reach(flow: Flow) -> Iterator[str]:
    """What a device may well run, but only with resources that no Job can describe."""
    # Lavapipe 26 crashes when it is asked about the residency of an ordinary image.
    if any(OP_NAMES[opcode].startswith("OpImageSparse") for opcode in flow.opcodes):
        yield "sparse images"
    for variable in flow.ctx.module.declarations:
        if variable.opcode == Op.UntypedVariableKHR:
            yield "descriptor heaps or other untyped variables"
        elif variable.opcode == Op.Variable and variable.args[0] == StorageClass.TileImageEXT:
            yield "tile images"


def _adapter(flow: Flow, pins: Pins, options: DispatchOptions) -> StageAdapter:
    if (stage := flow.interface.entry.stage) == "fragment":
        return FragmentStage(flow, pins, options, _vertex_flow(pins))
    if stage == "compute":
        return ComputeStage(flow, pins, options)
    from gpuval.harness.stages.vertex import VertexStage  # other stages start sooner without

    return VertexStage(flow, pins, options)


def _vertex_flow(pins: Pins) -> Flow | None:
    if not pins.vertex:
        return None
    ctx = Context(read_module(pins.vertex, "the vertex shader"))
    entry = next((entry for entry in entry_points(ctx) if entry.model == ExecutionModel.Vertex), None)
    if not entry:
        raise InputError("the vertex shader has no vertex entry point")
    return flow_of(ctx, entry)


def _unfilterable(memory: ResourceBlock) -> bool:
    """A texture of 32-bit floats, which no phone need filter."""
    return memory.role == "image" and not memory.output and bool(re.fullmatch(r"R32\w*_SFLOAT", memory.format))


def _picks_level(opcode: int, args: list[int]) -> bool:
    if opcode == Op.ImageSampleImplicitLod:
        return len(args) > 2
    return opcode in (Op.ImageSampleExplicitLod, Op.ImageFetch, Op.ImageQueryLevels, Op.ImageSampleDrefExplicitLod)


def _needs_scalar_layout(field: Field) -> bool:
    inner = field.shape[field.array_axes :]
    if len(inner) != 1:
        return len(inner) == 2 and max(field.strides[-2:]) == 3 * field.itemsize
    size = inner[0] * field.itemsize
    straddles = field.offset % 16 + size > 16 if size <= 16 else field.offset % 16 != 0
    alignment = field.itemsize * (2 if inner[0] == 2 else 4)
    return straddles or any(stride % alignment for stride in field.strides[:-1])
