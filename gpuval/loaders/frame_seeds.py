"""Reads the seeds of a frame's shader from the steps that use it.

A shader may serve hundreds of steps, and each seed costs runs. So a few steps are chosen, each as unlike those before
it as can be. That choice needs only the hashes of their resources, and the blobs are read for the chosen ones alone.
"""

from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache
from math import ceil
from typing import NamedTuple, NoReturn

import numpy as np
from msgspec.structs import replace

from gpuval.base.errors import GpuvalError, InputError, UnsupportedError
from gpuval.compare.arrays import Array
from gpuval.engine.step_launch import ShadedStep, shaders_of
from gpuval.frames.format import StepData
from gpuval.frames.reading import StoredFrame
from gpuval.frames.texels import apply_swizzle, decode_texels
from gpuval.harness.resources.seeds import Seed, SeedImage
from gpuval.instrument.launch import RUNTIME_DESCRIPTORS
from gpuval.runtime.job import Buffer, Descriptor, Dispatch, Image, Job, Shader
from gpuval.runtime.registry import format_of, mip_extent, mip_offsets
from gpuval.spirv.edit.context import Context
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.reflect.interface import entry_points, reflect
from gpuval.spirv.reflect.places import PUSH, Place, resource_place

MAX_SEEDS = 4  # of one shader
_MAX_CANDIDATES = 256  # steps, spread over the frame
_MAX_BUFFER_BYTES = 2 << 20  # of all the buffers of one seed
_MAX_LAYERS, _MAX_SIDE = 6, 32  # of a seed's image
_KEPT_SHADERS = 4  # `cure` asks for the same seeds with each pass


class _Use(NamedTuple):
    """One step's use of the shader. Its Job is an outline: the resources hold the hashes of their bytes."""

    event: int
    job: Job
    step: ShadedStep
    shader: Shader


@lru_cache(maxsize=_KEPT_SHADERS)
def read_seeds(frame: StoredFrame, shader: str) -> tuple[Seed, ...]:
    """Return the seeds of a module that has been validated. A step that misses something gives none."""
    ctx = Context(read_module(frame.read_shader(shader)))
    entries = (entry for entry in entry_points(ctx) if entry.runnable)
    places = {resource_place(resource) for entry in entries for resource in reflect(ctx, entry).resources}
    seeds = []
    for use in _choose_varied(list(_list_uses(frame, shader)), places):
        try:
            seeds.append(_read_seed(frame, use, places))
        except GpuvalError as error:
            problem = str(error).removeprefix(f"{frame.folder}: ")
            raise InputError(f"{frame.folder}: step {use.event}: {problem}") from None
    return tuple(seeds)


def _list_uses(frame: StoredFrame, shader: str) -> Iterator[_Use]:
    steps = [each for each in frame.steps.values() if shader in each.shaders and not each.missing]
    for stored in steps[:: len(steps) // _MAX_CANDIDATES + 1]:
        job = frame.blobs.outline(stored.data, StepData).job
        for step in job.steps[:1]:
            if isinstance(step, ShadedStep) and not (isinstance(step, Dispatch) and not all(step.groups)):
                shaders = shaders_of(step).values()
                yield from (_Use(stored.event, job, step, each) for each in shaders if each.module == shader)


def _list_descriptors(use: _Use, places: set[Place]) -> Iterator[tuple[Place, Descriptor]]:
    """Yield the descriptors at these places, with one that stands for the push constants."""
    if use.step.push and PUSH in places:
        yield PUSH, Descriptor(use.step.push)
    for binding in use.step.bindings:
        if (place := ("binding", binding.set, binding.binding)) in places:
            yield from ((place, each) for each in binding.descriptors[:RUNTIME_DESCRIPTORS])


def _choose_varied(uses: Sequence[_Use], places: set[Place]) -> list[_Use]:
    """Return a few uses that differ. Each has the most that those before it lack, and constants count first."""

    def list_traits(use: _Use) -> set[Hashable]:
        descriptors = _list_descriptors(use, places)
        return {(place, use.job.resources.get(each.resource), each.offset) for place, each in descriptors}

    traits = [({use.shader.entry, *use.shader.spec}, list_traits(use)) for use in uses]
    chosen, seen = list[int](), set[Hashable]()

    def rate(number: int) -> tuple[int, int, int]:
        constants, resources = traits[number]
        distance = min((abs(number - other) for other in chosen), default=0)  # neighbours are often much alike
        return len(constants - seen), len(resources - seen), distance

    while uses and len(chosen) < MAX_SEEDS:
        best = max(range(len(uses)), key=rate)
        if not any(rate(best)[:2]):
            break
        chosen.append(best)
        seen = seen.union(*traits[best])
    return [uses[number] for number in chosen]


def _read_seed(frame: StoredFrame, use: _Use, places: set[Place]) -> Seed:
    """Read the resources that one step bound at these places."""
    buffers, images = dict[Place, list[bytes]](), dict[Place, list[SeedImage | None]]()
    for place, descriptor in _list_descriptors(use, places):
        resource = use.job.resources.get(descriptor.resource)
        if resource is None:
            raise InputError(f"it binds {descriptor.resource!r}, which it does not hold")
        if isinstance(resource, Image):
            image = replace(resource, data=frame.blobs.fill_in(resource.data))
            images.setdefault(place, []).append(_shrink_image(image, descriptor))
        elif isinstance(resource, Buffer):
            data = _cut_to_range(frame.blobs.fill_in(resource.data), descriptor)
            if descriptor.format:
                images.setdefault(place, []).append(_shrink_texel_buffer(data, descriptor.format))
            else:
                buffers.setdefault(place, []).append(data)
    groups = use.step.groups if isinstance(use.step, Dispatch) else None
    if groups and min(groups) < 0:
        raise InputError("it has a negative number of workgroups")
    longest = _choose_longest([len(data) for each in buffers.values() for data in each])
    return Seed(
        entry=use.shader.entry,
        spec={spec_id: frame.blobs.fill_in(value) for spec_id, value in use.shader.spec},
        buffers={place: tuple(data[:longest] for data in each) for place, each in buffers.items()},
        images={place: tuple(filter(None, each)) for place, each in images.items() if all(each)},
        groups=groups,
    )


def _choose_longest(sizes: Sequence[int]) -> int:
    """Return the size to which long buffers are cut, so that all fit in a seed together."""
    longest = _MAX_BUFFER_BYTES
    while sum(min(size, longest) for size in sizes) > _MAX_BUFFER_BYTES:
        longest //= 2
    return longest


def _cut_to_range(data: bytes, descriptor: Descriptor) -> bytes:
    end = len(data) if descriptor.size is None else descriptor.offset + descriptor.size
    if not 0 <= descriptor.offset <= end <= len(data):
        raise InputError(f"it binds a range that lies outside {descriptor.resource!r}")
    return data[descriptor.offset : end]


def _shrink_texel_buffer(data: bytes, format: str) -> SeedImage | None:
    size = format_of(format).size
    count = min(len(data) // size, _MAX_SIDE**2)
    colours = decode_texels(np.frombuffer(data, np.uint8, count * size).reshape(1, 1, count, size), format)
    return None if colours is None or not count else SeedImage.of(colours)


def _shrink_image(image: Image, descriptor: Descriptor) -> SeedImage | None:
    """Return evenly spaced texels, or compressed blocks, of the first level that a descriptor shows.

    Return None for a format that the host cannot decode, such as BC. The shader then gets a generated image.
    """
    is_sound = min(*image.size, image.layers) > 0 and 0 <= descriptor.base_mip < image.mips <= 32 and not image.areas
    if not is_sound or len(descriptor.swizzle) != 4 or not set(descriptor.swizzle) <= set("RGBA01"):
        raise InputError(f"the image {descriptor.resource!r} or its view is malformed")
    format, (width, height, _) = format_of(image.format), mip_extent(image, descriptor.base_mip)
    (block_width, block_height), (start, end) = format.block, mip_offsets(image)[descriptor.base_mip :][:2]
    if not image.data:  # that stands for zeros
        blocks = np.zeros((1, 1, 1, format.size), np.uint8)
    elif len(image.data) < end:
        raise InputError(f"the image {descriptor.resource!r} has too few texels")
    else:
        shape = -1, ceil(height / block_height), ceil(width / block_width), format.size
        blocks = np.frombuffer(image.data, np.uint8, end - start, start).reshape(shape)
    for axis, most in enumerate((_MAX_LAYERS, _MAX_SIDE // block_height, _MAX_SIDE // block_width)):
        side = min(blocks.shape[axis], most)
        blocks = blocks.take((2 * np.arange(side) + 1) * blocks.shape[axis] // (2 * side), axis)
    colours = _decode_blocks(blocks, image.format) if format.is_compressed else decode_texels(blocks, image.format)
    return None if colours is None else SeedImage.of(apply_swizzle(colours, descriptor.swizzle))


def _decode_blocks(blocks: Array, format: str) -> Array | None:
    """Return the colours of compressed blocks, which are given by layer, row and column."""
    from gpuval.frames.decoding import decode_image  # few frames need it

    def refuse(job: Job) -> NoReturn:
        raise UnsupportedError("a Plan is made without a device")

    (layers, rows, columns, _), (block_width, block_height) = blocks.shape, format_of(format).block
    width, height = columns * block_width, rows * block_height
    try:
        plain = decode_image(Image(format, (width, height, 1), blocks.tobytes(), "2d_array", layers), refuse)
    except UnsupportedError:
        return None
    return decode_texels(np.frombuffer(plain.data, np.uint8).reshape(layers, height, width, -1), plain.format)
