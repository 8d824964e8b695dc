"""Gives each descriptor of an interface a resource, and each resource a ResourceBlock."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from itertools import cycle
from math import prod
from random import Random
from typing import cast

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from gpuval.base.errors import UnsupportedError
from gpuval.compare.arrays import Array
from gpuval.harness.resources.blocks import ResourceBlock, Role
from gpuval.harness.resources.formats import (
    DEPTH,
    FULL_TEXTURE,
    HALF_TEXTURE,
    declared_format,
    texel_field,
    widest_format,
)
from gpuval.harness.resources.pins import Pins, format_of
from gpuval.instrument.launch import RUNTIME_DESCRIPTORS, SAMPLES
from gpuval.runtime.job import Binding, Buffer, Descriptor, DescriptorKind, Image, ImageView, Sampler, Wrap
from gpuval.spirv.enums import Decoration, Dim, Op
from gpuval.spirv.reflect.interface import Resource
from gpuval.spirv.reflect.layout import Field, Layout, printable
from gpuval.spirv.reflect.places import POINTED, Place, resource_place

MAX_RESOURCE_BYTES = 256 << 20
MAX_DESCRIPTORS = 4096
MAX_POINTEES = 256  # of one array of addresses, after which they repeat
LAYERS = 4
FREE_SIZES = 8  # from this `uneven` on, each array and image takes a size of its own at random

Alias = tuple[Layout, Resource]  # one of the variables at a binding
_TEXTURE_SIZES = ((40, 24), (16, 32), (48, 20))
_LINEAR = Sampler("linear", "linear", "linear")
_WRAPS: tuple[Wrap, ...] = ("repeat", "clamp_to_edge", "mirrored_repeat")
_VIEWS = {Dim._1D: "1d", Dim._2D: "2d", Dim._3D: "3d", Dim.Cube: "cube", Dim.SubpassData: "2d"}


class Defaults(Struct, frozen=True):
    """The sizes and the sampling that resources get where the user fixed none."""

    length: int  # of a runtime array
    extent: tuple[int, int]  # of an image
    framebuffer: tuple[int, int]
    linear: bool
    mips: bool
    compared: frozenset[Place]  # images and samplers used in a depth compare
    reach: Mapping[Place, int] = {}  # the bytes that the shader needs of each buffer
    uneven: int = 0  # from 1 on, picks a way to give each runtime array another length
    sampling: int = 0  # from 1 on, picks a state for each sampler and a size for each texture
    fetched: frozenset[Place] = frozenset()  # images read by texel, which must cover the extent
    linear_compares: bool = False
    layers: int = 1  # of the draw, and so of its input attachments


class Bindings(Struct):
    """`templates` hold all of each resource but its bytes."""

    defaults: Defaults
    pins: Pins
    memories: list[ResourceBlock] = []
    templates: dict[str, Buffer | Image | Sampler] = {}
    bindings: list[Binding] = []
    push: str | None = None
    lengths: dict[Place, int] = {}  # of the runtime array in each buffer
    copies: dict[str, int] = {}  # of an image's block: the layers or samples made of it
    _pointed: dict[tuple[Layout, int], str] = {}

    def add(self, aliases: Sequence[Alias]) -> None:
        """Takes all the variables that share one binding, as HLSL's textures and samplers do."""
        kinds = {resource.kind for _, resource in aliases}
        layout, resource = max(aliases, key=lambda alias: (alias[1].kind != "sampler", _size(*alias)))
        kind, others = resource.kind, [alias for alias in aliases if alias[1] is not resource]
        if len(kinds) > 1 and kinds <= {"sampler", "sampled_image", "combined_image_sampler"}:
            kind = "combined_image_sampler"
        elif len(kinds) > 1:
            raise UnsupportedError(
                f"set {resource.set} binding {resource.binding} is used as {' and '.join(sorted(kinds))}"
            )
        if kind in ("acceleration_structure", "unknown_resource"):
            raise UnsupportedError(f"gpuval cannot make the {kind.replace('_', ' ')} {resource.name}")
        if kind == "push_constant":
            self.push = self._buffer(layout, resource, resource.name, others).resource
            return
        count = max(descriptor_count(alias) for _, alias in aliases)
        if count > MAX_DESCRIPTORS:
            raise UnsupportedError(f"{resource.name} has {count:,} descriptors; the limit is {MAX_DESCRIPTORS:,}")
        make = partial(self._buffer, others=others) if kind in ("storage_buffer", "uniform_buffer") else self._image
        distinct = count if kind.startswith("storage") else min(count, RUNTIME_DESCRIPTORS)
        labels = [resource.name if resource.count is None else f"{resource.name}[{at}]" for at in range(distinct)]
        if kind == "sampler":
            descriptors = [Descriptor(self._sampler(resource_place(resource), "SFLOAT")) for _ in labels]
        else:
            descriptors = [make(layout, resource, label) for label in labels]
        if kind == "combined_image_sampler":
            sampler = self._sampler(resource_place(resource), self.memories[-1].format)
            descriptors = [replace(descriptor, sampler=sampler) for descriptor in descriptors]
        attachment = (layout.ctx.decoration(resource.variable, Decoration.InputAttachmentIndex) or (0,))[0]
        repeated = tuple(descriptors[at % len(descriptors)] for at in range(count))
        self.bindings.append(Binding(resource.set, resource.binding, cast(DescriptorKind, kind), repeated, attachment))

    def remember(self, memory: ResourceBlock, template: Buffer | Image | None) -> None:
        if memory.size + sum(other.size for other in self.memories) > MAX_RESOURCE_BYTES:
            raise UnsupportedError(
                f"with {memory.name}, the resources are over the limit of {MAX_RESOURCE_BYTES >> 20} MiB"
            )
        self.memories.append(memory)
        if template:
            self.templates[memory.name] = template

    def unique(self, name: str) -> str:
        name, taken = printable(name), {memory.name for memory in self.memories}
        while name in taken:
            name += "'"
        return name

    def _buffer(self, layout: Layout, resource: Resource, label: str, others: Sequence[Alias] = ()) -> Descriptor:
        name, place = self.unique(label), resource_place(resource)
        main = _View(layout, resource, name)
        views = [_View(*other, printable(other[1].name) + label.removeprefix(resource.name)) for other in others]
        self.lengths[place] = length = self._length(main, views, place)
        fields = main.fields(length)
        size = _size_of(fields)
        seen = [each for view in views for each in view.fields(view.length_in(size)) if each.end <= size]
        open_ended = {each.path for view in (main, *views) for each in view.open_ended}
        role: Role = "storage" if resource.kind == "storage_buffer" else "uniform"
        memory = ResourceBlock(
            *(name, role, place, fields, size, role == "storage"),
            views=tuple(each for each in seen if each not in fields),
            open_ended=tuple(each for each in (*fields, *seen) if each.path in open_ended),
        )
        self._block(layout, memory)
        return Descriptor(name)

    def _length(self, main: "_View", views: Sequence["_View"], place: Place) -> int:
        for view in (main, *views) if main.open_ended else ():
            if length := view.pinned_length(self.pins):
                return length if view is main else main.length_for(_size_of(view.fields(length)))
        defaults, number = self.defaults, len(self.lengths)
        if place in defaults.reach and main.open_ended:
            return main.length_for(defaults.reach[place]) + (2 * number + defaults.uneven) % 7
        if defaults.uneven >= FREE_SIZES:
            return max(1, int(defaults.length * (0.125 + 2 * Random(defaults.uneven * 64 + number).random() ** 2)))
        gap = (0, 5 + 2 * number, -5 - 2 * number, min(-1, 2 * number - 15))[defaults.uneven % 4]
        return max(1, defaults.length + gap)

    def _block(self, layout: Layout, memory: ResourceBlock) -> None:
        name, fields = memory.name, memory.fields
        self.remember(memory, Buffer(b""))
        addresses: list[tuple[int, str]] = []
        for pointer in (each for each in fields if each.kind == "pointer"):
            offsets = _offsets(pointer)
            addresses += zip(offsets, cycle([self._pointee(layout, pointer) for _ in offsets[:MAX_POINTEES]]))
        self.templates[name] = Buffer(b"", tuple(addresses))

    def _pointee(self, layout: Layout, pointer: Field) -> str:
        """One buffer for each pointer member, but a type that leads back to itself shares one."""
        key = layout, pointer.pointer_type
        if key in self._pointed:
            return self._pointed[key]
        self._pointed[key] = name = self.unique(f"*{pointer.name}")
        self.lengths[POINTED] = length = self.defaults.length
        fields = layout.fields(layout.ctx.types[pointer.pointer_type].element, f"({name})", length)
        if stride := layout.ctx.decoration(pointer.pointer_type, Decoration.ArrayStride):
            fields = tuple(
                replace(
                    f,
                    path=f.path.replace(f"({name})", f"{name[1:]}[]"),
                    shape=(length, *f.shape),
                    strides=(*stride, *f.strides),
                )
                for f in fields
            )
        self._block(layout, ResourceBlock(name, "storage", POINTED, fields, _size_of(fields), output=True))
        del self._pointed[key]
        return name

    def _image(self, layout: Layout, resource: Resource, label: str) -> Descriptor:
        ctx, name, place = layout.ctx, self.unique(label), resource_place(resource)
        type_ = ctx.types[resource.type]
        type_ = ctx.types[type_.element] if type_.opcode == Op.TypeSampledImage else type_
        _, dim, _, arrayed, multisampled, _, image_format = type_.args[:7]
        format = declared = declared_format(image_format)
        if not format:
            value, scalar = self.pins.values.get(name), ctx.types[type_.element]
            eight_bit = value is not None and value.dtype == "u1" and scalar.opcode == Op.TypeFloat
            format = (
                DEPTH if place in self.defaults.compared else "R8G8B8A8_UNORM" if eight_bit else widest_format(scalar)
            )
            filtered = "sampl" in resource.kind and not (multisampled or dim == Dim.Buffer)
            if format == FULL_TEXTURE and filtered and self.pins.fit.half_textures and _halves_hold(value):
                format = HALF_TEXTURE
        format = format_of(self.pins, name, format, bool(declared))
        if dim != Dim.Buffer and dim not in _VIEWS:
            raise UnsupportedError(f"gpuval cannot make the image {name}, whose dimensionality is not Vulkan's")
        grid = self._grid(name, dim, bool(arrayed), self._texture_size(resource, dim))
        texels = texel_field(name, format, grid)
        output = resource.kind.startswith("storage")
        memory = ResourceBlock(name, "image", place, (texels,), texels.end, output, format, open_ended=(texels,))
        if dim == Dim.Buffer:
            self.remember(memory, Buffer(b""))
            return Descriptor(name, format=format)
        layered = bool(arrayed) or dim == Dim.Cube
        width, height, depth = (*grid[layered:][::-1], 1, 1)[:3]
        mipped = self.defaults.mips and not (memory.output or multisampled or dim == Dim.SubpassData)
        view = cast(ImageView, _VIEWS[dim] + "_array" * arrayed)
        mips = max(width, height, depth).bit_length() if mipped else 1
        layers, samples = grid[0] if layered else 1, SAMPLES if multisampled else 1
        if dim == Dim.SubpassData and self.defaults.layers > 1:
            view, layers, self.copies[name] = "2d_array", self.defaults.layers, self.defaults.layers
        if multisampled and self.defaults.sampling and not output:
            self.copies[name] = samples * self.copies.get(name, 1)
        self.remember(memory, Image(format, (width, height, depth), b"", view, layers, mips, samples))
        return Descriptor(name)

    def _texture_size(self, resource: Resource, dim: int) -> tuple[int, int] | None:
        """Where sampling varies, a texture is not square, and not of the size of the one before."""
        defaults, number = self.defaults, len(self.memories) + self.defaults.sampling
        if not defaults.sampling or resource.kind.startswith("storage") or dim == Dim.SubpassData:
            return None
        if resource_place(resource) in defaults.fetched:
            return defaults.extent[0] + 8 + 2 * (number % 3), defaults.extent[1] + 1 + number % 3
        return _TEXTURE_SIZES[number % len(_TEXTURE_SIZES)]

    def _grid(self, name: str, dim: int, arrayed: bool, size: tuple[int, int] | None) -> tuple[int, ...]:
        """The image's shape as an array: layers or depth, height, width."""
        width, height = self.defaults.framebuffer if dim == Dim.SubpassData else size or self.defaults.extent
        if self.defaults.uneven >= FREE_SIZES:  # half, the same or double, and perhaps one more
            dice = Random(self.defaults.uneven * 64 + len(self.memories)).random
            width, height = (max(1, n * 2 ** int(dice() * 3) // 2 + int(dice() * 2)) for n in (width, height))
        grid = {Dim.Buffer: (self.defaults.length,), Dim._1D: (width,), Dim._3D: (LAYERS, height, width)}.get(dim)
        face = 16 if size else 8
        grid = (
            (12 if arrayed else 6, face, face) if dim == Dim.Cube else (LAYERS,) * arrayed + (grid or (height, width))
        )
        value = self.pins.values.get(name)
        if value is not None and value.ndim > 1 and value.ndim >= len(grid):
            return value.shape[: len(grid)]
        given = self.pins.sizes.get(name, ())[: len(grid)][::-1]
        return grid[: len(grid) - len(given)] + given

    def _sampler(self, place: Place, format: str) -> str:
        defaults, compare = self.defaults, "LESS_OR_EQUAL" if place in self.defaults.compared else None
        linear = defaults.linear and not format.endswith("INT")
        if not defaults.sampling:
            linear &= defaults.linear_compares or not compare
            name = f"gpuval.{'compare' if compare else 'linear' if linear else 'nearest'}"
            self.templates[name] = replace(_LINEAR if linear else Sampler(), compare=compare)
            return name
        number, turn = sum(isinstance(each, Sampler) for each in self.templates.values()), defaults.sampling - 1
        # Each turn takes another bit of the sampler's number, so any two of eight differ in some turn.
        linear &= bool(self.pins.filter) or (number >> turn ^ turn) % 2 == 0
        u, v, w = (_WRAPS[(number + turn + axis * (number // 3 + turn // 2)) % 3] for axis in range(3))
        sampler = replace(_LINEAR if linear else Sampler(), wrap=(u, v, w), compare=compare)
        self.templates[name := f"gpuval.sampler{number}"] = sampler
        return name


class _View(Struct, frozen=True, dict=True):
    """One variable's view of a buffer."""

    layout: Layout
    resource: Resource
    name: str

    def fields(self, length: int) -> tuple[Field, ...]:
        ctx, resource = self.layout.ctx, self.resource
        # The members of a block with no instance name stand alone in the shader.
        bare = not ctx.name(resource.variable) and ctx.member_name(resource.type, 0) and resource.count is None
        return self.layout.fields(resource.type, "" if bare else self.name, length)

    @cached_property
    def open_ended(self) -> list[Field]:
        """The fields of its runtime array, with one element."""
        return [one for one, two in zip(self.fields(1), self.fields(2), strict=True) if one.shape != two.shape]

    def length_in(self, size: int) -> int:
        """The elements that fit in so many bytes."""
        first = min(self.open_ended, key=lambda each: each.offset, default=None)
        return max(1, (size - first.offset) // first.strides[0]) if first else 1

    def length_for(self, size: int) -> int:
        """The elements that cover so many bytes."""
        return self.length_in(size + self.open_ended[0].strides[0] - 1)

    def pinned_length(self, pins: Pins) -> int | None:
        if self.name in pins.sizes:
            return pins.sizes[self.name][0]
        for one in self.open_ended:
            if one.name in pins.sizes:
                return pins.sizes[one.name][0]
            value = pins.values.get(one.name, pins.values.get(self.name) if len(self.fields(1)) == 1 else None)
            if value is not None and value.ndim and value.shape != one.shape[1:]:
                return max(1, value.size // prod(one.shape))
        return None


def _halves_hold(value: Array | None) -> bool:
    with np.errstate(over="ignore"):
        return value is None or np.array_equal(value.astype(np.float16), value, equal_nan=True)


def _size_of(fields: tuple[Field, ...]) -> int:
    """A runtime array's length is the buffer's size over its stride, so the last element must be whole."""
    ends = [_array_end(field, fields) for field in fields[-1:] if field.array_axes]
    return -(-max([4, *ends, *(field.end for field in fields)]) // 4) * 4


def descriptor_count(resource: Resource) -> int:
    return 1 if resource.count is None else resource.count or RUNTIME_DESCRIPTORS


def _size(layout: Layout, resource: Resource) -> int:
    block = layout.ctx.types[resource.type].opcode == Op.TypeStruct
    return max((field.end for field in layout.fields(resource.type, "", 1024)), default=0) if block else 0


def _array_end(field: Field, fields: tuple[Field, ...]) -> int:
    array = field.path.partition("[]")[0] + "[]"
    return min(other.offset for other in fields if other.path.startswith(array)) + field.shape[0] * field.strides[0]


def _offsets(field: Field) -> list[int]:
    offsets = [field.offset]
    for count, stride in zip(field.shape, field.strides, strict=True):
        offsets = [offset + at * stride for offset in offsets for at in range(count)]
    return offsets
