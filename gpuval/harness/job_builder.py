"""Builds the Jobs for a shader that has no test of its own.

A JobBuilder makes up the resources once, with `resources/bindings` for the descriptors and an adapter from `stages` for
the rest. `job` then fills them with one set of inputs. A *lane* is an invocation. A *place* is where the shader finds a
resource, such as a set and a binding. The *control* buffer is gpuval's own: an instrumented module records into it, and
in a *serial* run, which has one invocation at a time, it says whose turn it is.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from copy import copy
from functools import cached_property
from itertools import count
from math import prod
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from gpuval.base.errors import InputError, UnsupportedError
from gpuval.compare.arrays import Array
from gpuval.harness.module_names import SHADER
from gpuval.harness.options import USUAL_OPTIONS, DispatchOptions
from gpuval.harness.resources.bindings import FREE_SIZES, Bindings, Defaults
from gpuval.harness.resources.blocks import InputField, ResourceBlock, input_fields
from gpuval.harness.resources.image_sizes import image_sizes
from gpuval.harness.resources.padding import fill_padding
from gpuval.harness.resources.pins import NO_PINS, Pins, resolve, unknown_name
from gpuval.harness.resources.texels import all_texels
from gpuval.harness.stages.base import StageAdapter
from gpuval.harness.stages.compute import ComputeStage
from gpuval.harness.stages.fragment import FragmentStage
from gpuval.instrument.barriers import workgroups_of
from gpuval.instrument.launch import CONTROL, STORE_FEATURES, Inputs, Launch, RuntimeArray
from gpuval.runtime.job import (
    Binding,
    Buffer,
    Descriptor,
    DescriptorKind,
    Image,
    Job,
    Read,
    Sampler,
    Shader,
    Step,
    Write,
)
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.analysis.pointers import storage_of
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import ExecutionModel, Op, StorageClass
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.ir.grammar import OP_NAMES
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.memory import operand_position
from gpuval.spirv.reflect.interface import EntryPoint, Resource, SpecConstant, entry_points, reflect
from gpuval.spirv.reflect.layout import Layout, list_layout_features
from gpuval.spirv.reflect.places import POINTED, PUSH, Place, resource_place
from gpuval.spirv.tools.declared_ranges import DeclaredRanges

MAX_INVOCATIONS = 1 << 24
MAX_TURNS = 64  # the invocations that a serial run takes one at a time
LARGE_BYTES = 4 << 20  # from here on, few inputs are tried and none is kept, and what is never written is not read back
_MIN_LENGTH, _MIN_UNEVEN_LENGTH = 1024, 16  # of a runtime array
_MAX_EXTENT = 2040  # twice this is within what every device takes
_TURNS_IN_SECOND_GROUP = 16
_LANES_SEARCHED_FOR_TURNS = 1 << 16


def flow_of(ctx: Context, entry: EntryPoint, pins: Pins = NO_PINS) -> Flow:
    """Return an entry point's Flow with the pinned constants in force, as they may size arrays and the workgroup."""
    interface = reflect(ctx, entry)
    spec = dict(pins.spec)
    for constant in interface.spec:
        for name in _names_of(constant):
            value = pins.values.get(name)
            if constant.structural and value is not None and value.size:
                spec[constant.spec_id] = int(value.flat[0])
    return Flow(Layout(ctx, spec), reflect(ctx, entry, spec) if spec else interface)


def _names_of(constant: SpecConstant) -> tuple[str, str]:
    return constant.name, f"constant{constant.spec_id}"


def runnable_entries(ctx: Context, pins: Pins = NO_PINS) -> list[EntryPoint]:
    """Return the entry points of the stages that gpuval runs, or only those that the pins name."""
    entries = [entry for entry in entry_points(ctx) if entry.runnable]
    chosen = [entry for entry in entries if pins.entry in (None, entry.name) and pins.stage in (None, entry.stage)]
    if pins.entry and not chosen:
        raise unknown_name(pins.entry, "entry point", (entry.name for entry in entries))
    return chosen


class _Filled(NamedTuple):
    """What one set of inputs puts in a Job."""

    resources: dict[str, Buffer | Image | Sampler]
    spec: tuple[tuple[int, bytes], ...]


class JobBuilder(Launch):
    """The resources that were made up for one entry point, from which it builds a Job for any module and inputs.

    `blocks` are the blocks of all resources, and `outputs` those that are read back. Of their fields, the user's
    values are `pinned`, and the rest are `free`.
    """

    def __init__(
        self,
        flow: Flow,
        pins: Pins = NO_PINS,
        options: DispatchOptions = USUAL_OPTIONS,
        also_written: Collection[Place] = (),
    ) -> None:
        """`also_written` is what a rewrite may write."""
        self.flow, self.pins, self.options, self.serial = flow, pins, options, options.serial
        require_known_resources(flow)
        self.stage = stage = _stage_adapter(flow, pins, options)
        self.groups, self.size, self.grid, self.header = stage.groups, stage.size, stage.grid, stage.header
        self.lanes, self.multiview = prod(self.grid), options.variation.views > 0
        if not 0 < self.lanes <= MAX_INVOCATIONS:
            raise UnsupportedError(f"{self.lanes:,} invocations is outside the limits of 1 to {MAX_INVOCATIONS:,}")

        self.resources = self._bind(options.linear)
        if pins.fit.half_textures and options.nearest_if_unfit and self._has_unfilterable_texture():
            self.resources = self._bind(linear=False)
        taken = {binding.binding for binding in self.resources.bindings if binding.set == 0}
        spare_bindings = (number for number in count() if number not in taken)
        stage.connect(self.resources, spare_bindings)
        self.control_binding = next(spare_bindings)
        self._sizing_values: list[tuple[int, bytes]] = []  # of the constants that size something, with their SpecIds
        self.sizing_constants: list[InputField] = []  # those of them that the user left open
        self._add_spec_constants()

        self.blocks, self.lengths = self.resources.blocks, self.resources.lengths
        self.total_bytes = sum(block.size for block in self.blocks)
        self.large = self.total_bytes > LARGE_BYTES
        self.outputs = [block for block in self.blocks if block.output]
        if self.large:
            written = {*flow.may_write, *also_written}
            self.outputs = [block for block in self.outputs if block.role == "target" or block.place in written]
        self.pinned = resolve(pins, self.blocks)
        self.free = self._find_free()
        self._last_texels: dict[ResourceBlock, tuple[bytes, bytes]] = {}
        self._last_filled: tuple[Inputs, _Filled] | None = None
        self._for_rewrite: JobBuilder | None = None
        self._features = tuple(sorted(set(self._needed_features())))

    def _has_unfilterable_texture(self) -> bool:
        """Tell whether the user gave a texture of 32-bit floats, which no phone need filter."""
        for block in self.resources.blocks:
            is_given = block.name in self.pins.values or block.name in self.pins.formats
            if is_given and block.role == "image" and not block.output and re.fullmatch(r"R32\w*_SFLOAT", block.format):
                return True
        return False

    def _find_free(self) -> list[InputField]:
        """Return the inputs that the user gave no value."""
        pinned = {(each.block, each.field) for each, _ in self.pinned}
        # A value in a second view of a buffer leaves nothing free in the first.
        pinned_by_view = {block for block, field in pinned if field in block.views}
        fields = map(self._with_declared_range, input_fields(self.blocks))
        return [each for each in fields if each.block not in pinned_by_view and (each.block, each.field) not in pinned]

    def _with_declared_range(self, input_field: InputField) -> InputField:
        """Return the input with the range that the source declares for it, if it is a parameter that has one."""
        if input_field.role != "uniform" or input_field.field.shape or input_field.is_bool:
            return input_field
        own_name = input_field.field.name.rpartition(".")[2]
        return replace(input_field, declared=self.flow.ctx.analysis(DeclaredRanges).by_name.get(own_name))

    def _bind(self, linear: bool) -> Bindings:
        """Return a resource for every descriptor of the user's shaders in this stage."""
        by_place: dict[Place, list[tuple[Layout, Resource]]] = defaultdict(list)
        for flow in self.stage.flows:
            for resource in flow.interface.resources:
                by_place[resource_place(resource)].append((flow.layout, resource))
        resources = Bindings(self._choose_defaults(linear), self.pins)
        for variables in by_place.values():
            resources.add(variables)
        return resources

    def _choose_defaults(self, linear: bool) -> Defaults:
        """Return the sizes and the sampling for the resources that the user left open."""
        options, variation, flows = self.options, self.options.variation, self.stage.flows
        if self.pins.filter:
            linear = self.pins.filter == "linear"
        elif _has_separate_integer_texture(self.flow):
            linear = False  # a separate sampler may meet any image, and integers cannot be filtered
        fetched = frozenset[Place]().union(*map(_fetched_images, flows)) if variation.sampling else frozenset()
        return Defaults(
            length=max(_MIN_UNEVEN_LENGTH if options.uneven else _MIN_LENGTH, self.lanes) * options.stretch,
            extent=self._image_extent(),
            framebuffer=self.stage.framebuffer,
            linear=linear,
            # In a plain draw each pixel's coordinates are constant across its primitive, so implicit levels are 0.
            mips=variation.sampling > 0 or any(map(_picks_mip_level, self.flow.code)),
            compared=frozenset[Place]().union(*(flow.compared for flow in flows)),
            reach=dict(options.reach),
            uneven=options.uneven,
            sampling=variation.sampling,
            fetched=fetched,
            linear_compares=self.pins.filter == "linear" and not options.nearest_compares,
            layers=variation.layer_count,
        )

    def _image_extent(self) -> tuple[int, int]:
        """Return the usual size of an image. Some uneven options make it a little smaller than the dispatch."""
        (width, height), uneven = self.stage.image_extent, self.options.uneven
        if not uneven:
            return width, height
        if uneven < FREE_SIZES and uneven % 4 in (2, 3):  # the options that also shorten runtime arrays
            width, height = max(1, width - 3), max(1, height - 1)
        return min(width, _MAX_EXTENT), min(height, _MAX_EXTENT)

    @cached_property
    def image_sizes(self) -> list[tuple[InputField, Array]]:
        """The uniforms that are to agree with the sizes of the images, each with the value that does."""
        return list(image_sizes(self.flow, self.blocks, self.free)) if self.options.variation.sampling else []

    def _add_spec_constants(self) -> None:
        """Make one block for each SpecId. A constant that sizes something is an input only if the user gave it."""
        by_id: dict[int, list[SpecConstant]] = defaultdict(list)
        for constant in self.flow.interface.spec:
            by_id[constant.spec_id].append(constant)
        chosen = self.flow.layout.spec
        for spec_id, constants in by_id.items():
            constant = next((each for each in constants if each.name in self.pins.values), constants[0])
            aliases = tuple(name for each in constants for name in _names_of(each))
            name = self.resources.unique(constant.name)
            (field,) = self.flow.layout.fields(constant.type, name)
            unsigned = chosen.get(spec_id, constant.bits) % 2 ** (8 * field.itemsize)
            default = unsigned.to_bytes(field.itemsize, "little")
            if spec_id in chosen:
                self._sizing_values.append((spec_id, default))
            place = self.flow.places[constant.id]
            block = ResourceBlock(name, "spec", place, (field,), field.itemsize, default=default, aliases=aliases)
            if constant.structural and self.pins.values.keys().isdisjoint(aliases):
                self.sizing_constants.append(InputField(block, field))
            else:
                self.resources.remember(block, None)

    def _needed_features(self) -> Iterator[str]:
        """Yield the Vulkan features that the shaders need for their stores and for the layouts of their buffers."""
        for flow in self.stage.flows:
            if flow.writes_resources:
                yield from STORE_FEATURES[flow.interface.entry.stage]
        for block in self.blocks:
            if block.role in ("uniform", "storage"):
                yield from list_layout_features(block.fields, block.role == "uniform" and block.place != PUSH)

    def length_of(self, array: RuntimeArray) -> int:
        """Return the number of elements in a runtime array: the least, where there is an array of buffers."""
        if array.place == POINTED:
            return self.resources.defaults.length
        size = min(block.size for block in self.blocks if block.place == array.place)
        return (size - array.offset) // array.stride

    def job(self, module: bytes, inputs: Inputs, control: bytes | None = None) -> Job:
        """Return the Job that runs a module on these inputs, and reads back the outputs.

        An instrumented module takes `control`. In serial runs, any other module must come from `take_turns`.
        """
        filled, spec = self._fill_resources(inputs)
        resources = dict(filled)
        entry, bindings = self.flow.interface.entry, tuple(self.resources.bindings)
        reads, features = list(map(self.stage.read, self.outputs)), self._features
        if control or self.serial:
            resources[CONTROL] = Buffer(control or bytes(4))
            kind: DescriptorKind = "storage_buffer" if control else "uniform_buffer"
            bindings += (Binding(0, self.control_binding, kind, (Descriptor(CONTROL),)),)
        if control:
            reads.append(Read(CONTROL, CONTROL))
            features += STORE_FEATURES[entry.stage]
        stage = self.stage.steps(Shader(SHADER, entry.name, spec), module, bindings, inputs)
        steps = list(self._once_for_each_turn(stage.steps) if self.serial else stage.steps)
        return Job(stage.modules, {**resources, **stage.resources}, (*steps, *reads), features)

    @property
    def launches(self) -> "tuple[JobBuilder, JobBuilder]":
        """The builders for the original and for the rewrite. They are one, unless the vertex shader changes too."""
        if not (self.pins.linked_vertex and isinstance(self.stage, FragmentStage)):
            return self, self
        if not self._for_rewrite:
            self._for_rewrite = copy(self)
            self._for_rewrite.stage = self.stage.drawn_with(self.pins.linked_vertex)
        return self, self._for_rewrite

    def drawing_only(self, rows: Array, columns: Array) -> "JobBuilder | None":
        """Return a builder whose Jobs need draw only these pixels, or None if other invocations may affect them."""
        stage = self.stage.drawing_only(rows, columns)
        if not stage:
            return None
        builder = copy(self)
        builder.stage = stage
        return builder

    def _fill_resources(self, inputs: Inputs) -> _Filled:
        """Return the resources and the constants for these inputs. The next Job often has the same again."""
        if self._last_filled and self._last_filled[0] is inputs:
            return self._last_filled[1]
        resources, spec = dict(self.resources.templates), list(self._sizing_values)
        padded = dict(self.pins.padded)
        for block in self.blocks:
            data, template = inputs[block.name], resources.get(block.name)
            if isinstance(template, Image):
                data = self._texels_for(block, data, template)
            elif block.place in padded:
                data = fill_padding(block, data, padded[block.place])
            if isinstance(template, Buffer | Image):
                resources[block.name] = replace(template, data=data)
            elif block.role == "spec" and data != block.default:
                _, spec_id, _ = block.place
                spec.append((spec_id, data))
        filled = _Filled(resources, tuple(spec))
        if not self.large:
            self._last_filled = inputs, filled
        return filled

    def _texels_for(self, block: ResourceBlock, data: bytes, image: Image) -> bytes:
        """Return an image's bytes with its mip levels. Most Jobs have the last one's images, so those are kept."""
        last_data, texels = self._last_texels.get(block, (None, b""))
        if data is not last_data:
            texels = all_texels(block, data, image, self.resources.copies.get(block.name, 1))
            if not self.large:
                self._last_texels[block] = data, texels
        return texels

    def _once_for_each_turn(self, steps: Sequence[Step]) -> Iterator[Step]:
        """Repeat the steps, each time after telling the shader which invocation's turn it is."""
        for invocation in self._turns:
            yield Write(CONTROL, 0, invocation.to_bytes(4, "little"))
            yield from steps

    @cached_property
    def _turns(self) -> list[int]:
        """The invocations of a serial run: the first few, or with `spread` half a workgroup and some of the next."""
        if not self.options.spread or self.lanes <= MAX_TURNS:
            return list(range(min(self.lanes, MAX_TURNS)))
        workgroup = workgroups_of(np.arange(min(self.lanes, _LANES_SEARCHED_FOR_TURNS)), self.flow, self)
        over_half = max(MAX_TURNS, prod(self.flow.interface.local_size) // 2 + 1)
        of_first = np.argsort(workgroup, kind="stable")[:over_half].tolist()
        of_second = np.flatnonzero(workgroup == 1)[:_TURNS_IN_SECOND_GROUP].tolist()
        return list(dict.fromkeys(of_first + of_second))

    def choices(self) -> dict[str, str]:
        """Return what was chosen for a shape or a draw besides the inputs' values, as a witness shows it."""
        if not self.options.uneven:
            return self.stage.choices()
        choices = {"workgroups": "x".join(map(str, self.groups))}
        for constant in self.sizing_constants:
            if constant.spec_id is not None and constant.spec_id in self.flow.layout.spec:
                choices[constant.field.name] = str(self.flow.layout.spec[constant.spec_id])
        sizes = []
        for block in self.blocks:
            for field in block.open_ended[:1]:
                extent = field.shape[: field.grid or 1][::-1]
                sizes.append(f"{field.name} {'x'.join(map(str, extent))}")
        return choices | {"sizes": ", ".join(sizes) or "fixed"}

    @property
    def groups_run(self) -> int:
        """The number of workgroups in which some invocation runs."""
        if self.serial:
            return len(set(workgroups_of(np.array(self._turns), self.flow, self)))
        return prod(self.groups)

    @property
    def has_runtime_arrays(self) -> bool:
        """Whether some storage buffer has an array of the default length, which `stretch` would make longer."""
        fields = (field for block in self.blocks if block.role == "storage" for field in block.fields)
        return any(self.resources.defaults.length in field.shape for field in fields)


def require_known_resources(flow: Flow) -> None:
    if lacking := next(_unsupported_resources(flow), None):
        raise UnsupportedError(f"gpuval does not support {lacking}")


def _unsupported_resources(flow: Flow) -> Iterator[str]:
    """Yield the names of what a device may well run, but only with resources that no Job can describe."""
    # Lavapipe 26 crashes when it is asked about the residency of an ordinary image.
    if any(OP_NAMES[opcode].startswith("OpImageSparse") for opcode in flow.opcodes):
        yield "sparse images"
    for declaration in flow.ctx.module.declarations:
        if declaration.opcode == Op.UntypedVariableKHR:
            yield "descriptor heaps or other untyped variables"
        elif declaration.opcode == Op.Variable and storage_of(flow.ctx, declaration) == StorageClass.TileImageEXT:
            yield "tile images"


def _stage_adapter(flow: Flow, pins: Pins, options: DispatchOptions) -> StageAdapter:
    stage = flow.interface.entry.stage
    if stage == "fragment":
        return FragmentStage(flow, pins, options, _users_vertex_shader(pins))
    if stage == "compute":
        return ComputeStage(flow, pins, options)
    from gpuval.harness.stages.vertex import VertexStage  # other stages start sooner without

    return VertexStage(flow, pins, options)


def _users_vertex_shader(pins: Pins) -> Flow | None:
    if not pins.vertex:
        return None
    ctx = Context(read_module(pins.vertex, "the vertex shader"))
    entry = next((entry for entry in entry_points(ctx) if entry.model == ExecutionModel.Vertex), None)
    if not entry:
        raise InputError("the vertex shader has no vertex entry point")
    return flow_of(ctx, entry)


def _has_separate_integer_texture(flow: Flow) -> bool:
    """Tell whether the shader has a texture of integers that is bound apart from its sampler."""
    types = flow.ctx.types
    images = (types[resource.type] for resource in flow.interface.resources if resource.kind == "sampled_image")
    return any(types[image.element].opcode != Op.TypeFloat for image in images)


def _fetched_images(flow: Flow) -> set[Place]:
    """Return the images that the shader reads by texel coordinates."""
    fetches = (access for access in flow.graph.accesses if access.instruction.opcode == Op.ImageFetch)
    return {place for fetch in fetches for place in flow.places_of(fetch.target)}


def _picks_mip_level(instruction: Instruction) -> bool:
    """Tell whether the instruction can choose a mip level, or ask how many there are."""
    if instruction.opcode == Op.ImageSampleImplicitLod:
        return operand_position(instruction, "mask") is not None  # its image operands may hold a bias
    explicit = (Op.ImageSampleExplicitLod, Op.ImageSampleDrefExplicitLod, Op.ImageFetch, Op.ImageQueryLevels)
    return instruction.opcode in explicit
