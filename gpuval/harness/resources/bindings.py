"""Makes up a buffer, an image or a sampler for each descriptor of a shader, and a ResourceBlock for its bytes.

A JobBuilder calls `Bindings.add` for each binding. A *place* is a set and a binding, or the push constants. Variables
that share one are *aliases*, and each has its own *view* of a buffer. A *pointee* is where a device address leads.

Sizes and sampler states are made to differ from one resource to the next, so that a rewrite which mixes two up shows.
The small offsets and moduli that do so have no other meaning, but stored inputs depend on them.
"""

from collections.abc import Mapping, Sequence
from itertools import cycle, islice
from random import Random
from typing import cast

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from gpuval.base.errors import UnsupportedError
from gpuval.compare.arrays import Array
from gpuval.harness.resources.blocks import ResourceBlock, Role
from gpuval.harness.resources.buffer_views import BufferView, size_of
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
from gpuval.spirv.ir.types import ImageType, image_type_of
from gpuval.spirv.reflect.interface import Resource
from gpuval.spirv.reflect.layout import Field, Layout, printable
from gpuval.spirv.reflect.places import POINTED, Place, resource_place

MAX_RESOURCE_BYTES = 256 << 20
MAX_DESCRIPTORS = 4096
MAX_POINTEES = 256  # of one array of addresses, after which they repeat
_CUBE_FACES = 6
LAYERS = 4  # of an image array, and the depth of a 3D image
FREE_SIZES = 8  # from this `uneven` on, each array and image takes a size of its own at random

Alias = tuple[Layout, Resource]  # one of the variables at a binding
_TEXTURE_SIZES = ((40, 24), (16, 32), (48, 20))
_LINEAR = Sampler("linear", "linear", "linear")
_WRAPS: tuple[Wrap, ...] = ("repeat", "clamp_to_edge", "mirrored_repeat")
_IMAGE_AND_SAMPLER_KINDS = {"sampler", "sampled_image", "combined_image_sampler"}
_VIEWS = {Dim._1D: "1d", Dim._2D: "2d", Dim._3D: "3d", Dim.Cube: "cube", Dim.SubpassData: "2d"}
_LENGTH_FOR_RANKING = 1024  # of runtime arrays, when views are compared by their size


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
    """The resources of one dispatch or draw, and the descriptors that bind them."""

    defaults: Defaults
    pins: Pins
    blocks: list[ResourceBlock] = []
    templates: dict[str, Buffer | Image | Sampler] = {}  # all of each resource but its bytes, by name
    bindings: list[Binding] = []
    push: str | None = None  # the name of the push constants' block
    lengths: dict[Place, int] = {}  # of the runtime array in each buffer
    copies: dict[str, int] = {}  # of an image's block: the layers or samples made of it
    _pointees_under_way: dict[tuple[Layout, int], str] = {}  # by pointer type

    def add(self, aliases: Sequence[Alias]) -> None:
        """Add one binding, given all the variables that share it, as HLSL's textures and samplers may."""
        layout, resource = max(aliases, key=_precedence)
        kind = _descriptor_kind(resource, aliases)
        others = [(own_layout, other) for own_layout, other in aliases if other is not resource]
        if kind == "push_constant":
            self.push = self._add_buffer(layout, resource, resource.name, others).resource
            return
        count = max(descriptor_count(variable) for _, variable in aliases)
        if count > MAX_DESCRIPTORS:
            raise UnsupportedError(f"{resource.name} has {count:,} descriptors; the limit is {MAX_DESCRIPTORS:,}")
        # In a long array that is only read, a few resources take turns.
        distinct = count if kind.startswith("storage") else min(count, RUNTIME_DESCRIPTORS)
        labels = [resource.name if resource.count is None else f"{resource.name}[{n}]" for n in range(distinct)]
        if kind == "sampler":
            descriptors = [Descriptor(self._add_sampler(resource_place(resource), can_filter=True)) for _ in labels]
        elif kind in ("storage_buffer", "uniform_buffer"):
            descriptors = [self._add_buffer(layout, resource, label, others) for label in labels]
        else:
            descriptors = [self._add_image(layout, resource, label) for label in labels]
        if kind == "combined_image_sampler":
            holds_integers = self.blocks[-1].format.endswith("INT")
            sampler = self._add_sampler(resource_place(resource), can_filter=not holds_integers)
            descriptors = [replace(descriptor, sampler=sampler) for descriptor in descriptors]
        (attachment,) = layout.ctx.decoration(resource.variable, Decoration.InputAttachmentIndex) or (0,)
        repeated = tuple(islice(cycle(descriptors), count))
        self.bindings.append(Binding(resource.set, resource.binding, cast(DescriptorKind, kind), repeated, attachment))

    def remember(self, block: ResourceBlock, template: Buffer | Image | None) -> None:
        """Add a block, with the resource that its bytes go into if it is one by itself."""
        if block.size + sum(other.size for other in self.blocks) > MAX_RESOURCE_BYTES:
            limit = MAX_RESOURCE_BYTES >> 20
            raise UnsupportedError(f"with {block.name}, the resources are over the limit of {limit} MiB")
        self.blocks.append(block)
        if template:
            self.templates[block.name] = template

    def unique(self, name: str) -> str:
        """Return the name in printable form, with primes added until no block has it."""
        name, taken = printable(name), {block.name for block in self.blocks}
        while name in taken:
            name += "'"
        return name

    # Buffers

    def _add_buffer(self, layout: Layout, resource: Resource, label: str, others: Sequence[Alias]) -> Descriptor:
        """Add one buffer. `label` is its name, with an index if it is one of an array."""
        name, place, index = self.unique(label), resource_place(resource), label.removeprefix(resource.name)
        main = BufferView(layout, resource, name)
        views = [BufferView(own_layout, other, printable(other.name) + index) for own_layout, other in others]
        self.lengths[place] = length = self._choose_length(main, views, place)
        fields = main.fields(length)
        size = size_of(fields)
        of_views = [field for view in views for field in view.fields(view.length_in(size)) if field.end <= size]
        open_paths = {field.path for view in (main, *views) for field in view.open_ended}
        role: Role = "storage" if resource.kind == "storage_buffer" else "uniform"
        block = ResourceBlock(
            name,
            role,
            place,
            fields,
            size,
            output=role == "storage",
            views=tuple(field for field in of_views if field not in fields),
            open_ended=tuple(field for field in (*fields, *of_views) if field.path in open_paths),
        )
        self._add_with_pointees(layout, block)
        return Descriptor(name)

    def _choose_length(self, main: BufferView, views: Sequence[BufferView], place: Place) -> int:
        """Return the length of a buffer's runtime array: the user's, what a shape needs, or about the default."""
        defaults, number = self.defaults, len(self.lengths)  # the number makes each buffer's length another
        if main.open_ended:
            if length := main.pinned_length(self.pins):
                return length
            for view in views:
                if length := view.pinned_length(self.pins):
                    return main.length_for(size_of(view.fields(length)))
            if place in defaults.reach:
                return main.length_for(defaults.reach[place]) + (2 * number + defaults.uneven) % 7
        if defaults.uneven >= FREE_SIZES:
            factor = 0.125 + 2 * _dice_for(defaults, number).random() ** 2  # from 1/8 to about 2, and mostly short
            return max(1, int(defaults.length * factor))
        # `uneven` picks how lengths go from one buffer to the next: alike, longer, shorter, or short but less so.
        differences = (0, 5 + 2 * number, -5 - 2 * number, min(-1, 2 * number - 15))
        return max(1, defaults.length + differences[defaults.uneven % 4])

    def _add_with_pointees(self, layout: Layout, block: ResourceBlock) -> None:
        """Add a buffer's block, and a further buffer for each device address in it."""
        self.remember(block, Buffer(b""))
        addresses: list[tuple[int, str]] = []
        for field in block.fields:
            if field.kind == "pointer":
                offsets = _element_offsets(field)
                pointees = [self._add_pointee(layout, field) for _ in offsets[:MAX_POINTEES]]
                addresses += zip(offsets, cycle(pointees))
        self.templates[block.name] = Buffer(b"", tuple(addresses))

    def _add_pointee(self, layout: Layout, pointer: Field) -> str:
        """Add a buffer for a device address, and return its name. A type that leads back to itself points to itself."""
        key = layout, pointer.pointer_type
        if key in self._pointees_under_way:
            return self._pointees_under_way[key]
        self._pointees_under_way[key] = name = self.unique(f"*{pointer.name}")
        self.lengths[POINTED] = length = self.defaults.length
        fields = layout.fields(layout.ctx.types[pointer.pointer_type].element, f"({name})", length)
        # A pointer with a stride may be indexed, so it points to an array.
        if stride := layout.ctx.decoration(pointer.pointer_type, Decoration.ArrayStride):
            fields = tuple(
                replace(
                    field,
                    path=field.path.replace(f"({name})", name.removeprefix("*") + "[]"),
                    shape=(length, *field.shape),
                    strides=(*stride, *field.strides),
                )
                for field in fields
            )
        self._add_with_pointees(layout, ResourceBlock(name, "storage", POINTED, fields, size_of(fields), output=True))
        del self._pointees_under_way[key]
        return name

    # Images and samplers

    def _add_image(self, layout: Layout, resource: Resource, label: str) -> Descriptor:
        """Add one image, or one texel buffer."""
        name, place = self.unique(label), resource_place(resource)
        image = image_type_of(layout.ctx.types, resource.type)
        assert image
        format = self._choose_format(layout, resource, image, name)
        if image.dim != Dim.Buffer and image.dim not in _VIEWS:
            raise UnsupportedError(f"gpuval does not support the image {name}, whose dimensionality is not Vulkan's")
        grid = self._pinned_grid(name, self._choose_grid(resource, image))
        texels = texel_field(name, format, grid)
        is_storage = resource.kind.startswith("storage")
        block = ResourceBlock(name, "image", place, (texels,), texels.end, is_storage, format, open_ended=(texels,))
        if image.dim == Dim.Buffer:
            self.remember(block, Buffer(b""))
            return Descriptor(name, format=format)

        is_layered = image.arrayed or image.dim == Dim.Cube
        layers, *extent = grid if is_layered else (1, *grid)
        width, height, depth = (*reversed(extent), 1, 1)[:3]
        view = cast(ImageView, _VIEWS[image.dim] + ("_array" if image.arrayed else ""))
        has_mips = self.defaults.mips and not (is_storage or image.multisampled or image.dim == Dim.SubpassData)
        mips = max(width, height, depth).bit_length() if has_mips else 1
        samples = SAMPLES if image.multisampled else 1
        if image.dim == Dim.SubpassData and self.defaults.layers > 1:
            view, layers = "2d_array", self.defaults.layers
            self.copies[name] = layers
        if image.multisampled and self.defaults.sampling and not is_storage:
            self.copies[name] = samples * self.copies.get(name, 1)
        self.remember(block, Image(format, (width, height, depth), b"", view, layers, mips, samples))
        return Descriptor(name)

    def _choose_format(self, layout: Layout, resource: Resource, image: ImageType, name: str) -> str:
        """Return the format that the shader declares or the user gave, or else one that suits the image's use."""
        if declared := declared_format(image.format):
            return format_of(self.pins, name, declared, declared=True)
        value, scalar = self.pins.values.get(name), layout.ctx.types[image.sampled_type]
        if resource_place(resource) in self.defaults.compared:
            usual = DEPTH
        elif value is not None and value.dtype == "u1" and scalar.opcode == Op.TypeFloat:
            usual = "R8G8B8A8_UNORM"
        else:
            usual = widest_format(scalar)
        is_filtered = resource.kind in _IMAGE_AND_SAMPLER_KINDS and not (image.multisampled or image.dim == Dim.Buffer)
        if usual == FULL_TEXTURE and is_filtered and self.pins.fit.half_textures and _fits_in_halves(value):
            usual = HALF_TEXTURE
        return format_of(self.pins, name, usual)

    def _varied_texture_size(self, resource: Resource, image: ImageType) -> tuple[int, int] | None:
        """Return, where sampling varies, a size for a texture that is neither square nor that of the one before."""
        defaults, number = self.defaults, len(self.blocks) + self.defaults.sampling
        if not defaults.sampling or resource.kind.startswith("storage") or image.dim == Dim.SubpassData:
            return None
        if resource_place(resource) in defaults.fetched:
            width, height = defaults.extent
            return width + 8 + 2 * (number % 3), height + 1 + number % 3
        return _TEXTURE_SIZES[number % len(_TEXTURE_SIZES)]

    def _choose_grid(self, resource: Resource, image: ImageType) -> tuple[int, ...]:
        """Return the image's shape as an array of texels: its layers, depth, height and width, if it has them."""
        defaults, varied = self.defaults, self._varied_texture_size(resource, image)
        if image.dim == Dim.Cube:
            side = 16 if varied else 8
            cubes = 2 if image.arrayed else 1
            return cubes * _CUBE_FACES, side, side
        width, height = defaults.framebuffer if image.dim == Dim.SubpassData else varied or defaults.extent
        if defaults.uneven >= FREE_SIZES:
            dice = _dice_for(defaults, len(self.blocks))
            width, height = _random_side(width, dice), _random_side(height, dice)
        by_dim = {Dim.Buffer: (defaults.length,), Dim._1D: (width,), Dim._3D: (LAYERS, height, width)}
        grid = by_dim.get(image.dim, (height, width))
        return (LAYERS, *grid) if image.arrayed else grid

    def _pinned_grid(self, name: str, grid: tuple[int, ...]) -> tuple[int, ...]:
        """Return the grid as the user's texels have it, or with the sides that the user gave or the shader needs."""
        value = self.pins.values.get(name)
        if value is not None and value.ndim > 1 and value.ndim >= len(grid):
            return value.shape[: len(grid)]
        if name in self.pins.least_sizes:
            *outer, height, width = grid
            least_width, least_height = self.pins.least_sizes[name]
            grid = (*outer, max(height, least_height), max(width, least_width))
        given = self.pins.sizes.get(name, ())[: len(grid)][::-1]  # the user puts the width first
        return grid[: len(grid) - len(given)] + given

    def _add_sampler(self, place: Place, can_filter: bool) -> str:
        """Add a sampler, and return its name. Where sampling varies, each sampler has a state of its own."""
        defaults = self.defaults
        compare = "LESS_OR_EQUAL" if place in defaults.compared else None
        linear = defaults.linear and can_filter
        if not defaults.sampling:
            if compare:
                name, linear = "gpuval.compare", linear and defaults.linear_compares
            else:
                name = "gpuval.linear" if linear else "gpuval.nearest"
            self.templates[name] = replace(_LINEAR if linear else Sampler(), compare=compare)
            return name
        number = sum(isinstance(template, Sampler) for template in self.templates.values())
        turn = defaults.sampling - 1
        # Each turn takes another bit of the sampler's number, so any two of eight differ in their filter in some turn.
        if not self.pins.filter and ((number >> turn) ^ turn) % 2:
            linear = False
        step_between_axes = number // 3 + turn // 2  # where this is 0, a sampler wraps alike along all axes
        u, v, w = (_WRAPS[(number + turn + axis * step_between_axes) % len(_WRAPS)] for axis in range(3))
        name = f"gpuval.sampler{number}"
        self.templates[name] = replace(_LINEAR if linear else Sampler(), wrap=(u, v, w), compare=compare)
        return name


def descriptor_count(resource: Resource) -> int:
    """Return how many descriptors a variable takes. An array with no length gets a fixed number."""
    if resource.count is None:
        return 1
    return resource.count or RUNTIME_DESCRIPTORS


def _precedence(alias: Alias) -> tuple[bool, int]:
    """Return a key by which an image goes before its sampler, and the largest view of a buffer before the others."""
    layout, resource = alias
    is_block = layout.ctx.types[resource.type].opcode == Op.TypeStruct
    fields = layout.fields(resource.type, "", _LENGTH_FOR_RANKING) if is_block else ()
    return resource.kind != "sampler", max((field.end for field in fields), default=0)


def _descriptor_kind(resource: Resource, aliases: Sequence[Alias]) -> str:
    """Return the one kind of descriptor that serves all the variables at a binding, or raise UnsupportedError."""
    kinds = {variable.kind for _, variable in aliases}
    if len(kinds) > 1 and kinds <= _IMAGE_AND_SAMPLER_KINDS:
        return "combined_image_sampler"
    if len(kinds) > 1:
        uses = " and ".join(sorted(kinds))
        raise UnsupportedError(f"set {resource.set} binding {resource.binding} is used as {uses}")
    if resource.kind in ("acceleration_structure", "unknown_resource"):
        raise UnsupportedError(f"{resource.kind.replace('_', ' ')}s are not supported (binding `{resource.name}`)")
    return resource.kind


def _dice_for(defaults: Defaults, resource_number: int) -> Random:
    """Return the source of one resource's random size, which is another for each resource and each `uneven`."""
    return Random(defaults.uneven * 64 + resource_number)


def _random_side(side: int, dice: Random) -> int:
    """Return half of a side, the same or twice that, and perhaps one more."""
    scaled = side * 2 ** int(dice.random() * 3) // 2
    return max(1, scaled + int(dice.random() * 2))


def _fits_in_halves(value: Array | None) -> bool:
    """Tell whether 16-bit floats hold the user's texels exactly, if there are any."""
    with np.errstate(over="ignore"):
        return value is None or np.array_equal(value.astype(np.float16), value, equal_nan=True)


def _element_offsets(field: Field) -> list[int]:
    """Return the byte offset of each of a field's elements."""
    offsets = [field.offset]
    for count, stride in zip(field.shape, field.strides, strict=True):
        offsets = [offset + index * stride for offset in offsets for index in range(count)]
    return offsets
