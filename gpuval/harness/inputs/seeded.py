"""Makes inputs from seeds, which are the values that the steps of a frame gave a shader.

Most draws can take a seed as they are, so `make_seeded_states` puts it into the corpus of their usual round. A seed's
counts and indices may hold only with its own dispatch, lengths of buffers and sizing constants. Then it runs as a
kernel's shape does, in a round of its own: see `SeededLaunch`.

Some compilers, such as Zink's, declare a uniform block as one array of integers, whatever it holds. So the words of
such an array are varied as floats where they look like floats.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import ceil, prod

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from gpuval.compare.arrays import Array
from gpuval.harness.inputs.solve import State
from gpuval.harness.inputs.values import PLAIN_STYLE, InputGenerator, Style
from gpuval.harness.job_builder import JobBuilder, flow_of
from gpuval.harness.options import DispatchOptions
from gpuval.harness.resources.blocks import InputField, ResourceBlock, keep_within
from gpuval.harness.resources.formats import DEPTH
from gpuval.harness.resources.pins import Pins
from gpuval.harness.resources.seeds import Seed, SeedImage
from gpuval.harness.shapes.sizing import count_bad_arrays
from gpuval.instrument.launch import Inputs
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op
from gpuval.spirv.reflect.places import resource_place

# The data is new in both. The first moves the uniforms a little, and the second also fills in those that are 0.
SEEDED_STYLES = (Style("signed", "few"), Style("unit", "few", "zeros"))
_MAX_LANES = 2048  # of a seed's dispatch; further workgroups are left out
_SMALLEST_FLOAT, _LARGEST_FLOAT = 2.0**-24, 2.0**24  # a word outside these is taken for an integer


def list_seeds_of(flow: Flow, seeds: Sequence[Seed]) -> list[Seed]:
    return [seed for seed in seeds if seed.entry == flow.interface.entry.name]


def put_seed(seed: Seed, values: InputGenerator, inputs: Inputs) -> Inputs:
    """Return the inputs with the seed's values, as far as it has any. What the user pinned stays as it is."""
    changed = {}
    for block, data in _list_seeded_blocks(seed, values.builder, inputs):
        target = bytearray(inputs[block.name])
        for each in values.free:
            if each.block is block:
                _copy_allowed(each, each.view(data), each.view(target), values.finite)
        changed[block.name] = bytes(target)
    return inputs | changed


def list_seeded_fields(seed: Seed, values: InputGenerator) -> frozenset[InputField]:
    """Return the free inputs to which a seed gives values."""
    blocks = {block for block, _ in _list_seeded_blocks(seed, values.builder, values.blank)}
    return frozenset(each for each in values.free if each.block in blocks)


def _list_seeded_blocks(seed: Seed, builder: JobBuilder, inputs: Inputs) -> Iterator[tuple[ResourceBlock, bytes]]:
    """Yield each block that the seed has values for, with its bytes. Past the end of a short buffer they are kept."""
    seen = Counter[object]()  # the descriptors of each place so far
    for block in builder.blocks:
        number, old = seen[block.place], inputs[block.name]
        seen[block.place] += 1
        buffers, images = seed.buffers.get(block.place, ()), seed.images.get(block.place, ())
        if block.role == "spec":
            value = seed.spec.get(block.place[1], block.default)
            yield block, value if len(value) == block.size else block.default
        elif block.role in ("uniform", "storage") and number < len(buffers):
            yield block, buffers[number][: block.size] + old[len(buffers[number]) :]
        elif block.role == "image" and number < len(images) and not block.format.endswith("PACK32"):
            yield block, _fit_image(images[number], block)


def _fit_image(image: SeedImage, block: ResourceBlock) -> bytes:
    """Return an image's texels in the size and the format of a block."""
    (field,) = block.fields
    *grid, channels = field.shape
    texels, dtype = image.texels[..., :channels], np.dtype(field.dtype)
    for axis, side in enumerate((1, 1, *grid)[-3:]):
        texels = texels.take(np.arange(side) * texels.shape[axis] // side, axis)
    if block.format == DEPTH:
        texels = np.nan_to_num(texels).clip(0, 1)
    if dtype.kind != "f":
        limits = np.iinfo(dtype)
        one = limits.max if block.format.endswith(("NORM", "SRGB")) else 1
        texels = np.rint(np.nan_to_num(texels).clip(limits.min / one, limits.max / one) * one)
    with np.errstate(all="ignore"):
        return texels.astype(dtype).tobytes()


def _copy_allowed(input_field: InputField, source: Array, target: Array, finite: bool) -> None:
    """Copy values into an input, but for those that the run's settings or the shader's source rule out."""
    if input_field.declared:
        target[...] = keep_within(input_field.declared, source)
    elif input_field.is_float and finite:
        is_normal = np.isfinite(source) & (np.abs(source) >= np.finfo(source.dtype).tiny)
        np.copyto(target, source, where=is_normal | (source == 0))
    else:
        target[...] = source != 0 if input_field.is_bool else source


def make_from_seed(seed: Seed, values: InputGenerator, style: Style) -> Inputs:
    """Return the seed itself in the plain style. In any other, its data is new and its uniforms are a little off."""
    inputs = put_seed(seed, values, values.make(replace(style, specialise=False)))
    if style == PLAIN_STYLE:
        return inputs
    data = [each for each in values.free if each.role == "image" or (each.role == "storage" and each.is_float)]
    inputs = values.make(style, keep=inputs, change=data)
    for each in values.free:
        may_hold_floats = each.field.itemsize == 4 and (each.is_float or each.in_array)
        if each.role == "uniform" and may_hold_floats and not each.declared:
            inputs = each.set(inputs, _nudge(each.get(inputs), values, fills_zeros=bool(style.spice)))
    return inputs


def _nudge(words: Array, values: InputGenerator, fills_zeros: bool) -> Array:
    """Return words in which each that looks like a float is up to a quarter off. A zero hides what it multiplies."""
    floats, shares = words.view("<f4"), values.dice.unit(words.shape)
    with np.errstate(all="ignore"):
        is_float = (np.abs(floats) > _SMALLEST_FLOAT) & (np.abs(floats) < _LARGEST_FLOAT)
        nudged = np.asarray(floats * (0.75 + shares / 2), "<f4").view(words.dtype)
    filled = np.asarray(1 / 16 + shares / 2, "<f4").view(words.dtype)
    return np.where(is_float, nudged, np.where((words == 0) & fills_zeros, filled, words))


def _list_held(values: InputGenerator) -> frozenset[InputField]:
    """Return the inputs that a remix must leave, since random integers would not fit each other."""
    return frozenset(
        each for each in values.free if each.role == "spec" or (each.role == "uniform" and not each.is_float)
    )


def make_seeded_states(seeds: Sequence[Seed], values: InputGenerator) -> Iterator[State]:
    """Yield each seed as an input, and then each in other styles. The generator's later values are not disturbed."""
    values = values.with_own_dice()
    for style in (PLAIN_STYLE, *SEEDED_STYLES):
        for seed in seeds:
            yield State(make_from_seed(seed, values, style), _list_held(values))


class SeededLaunch(Struct, frozen=True, eq=False):
    """A seed with the dispatch or draw that it needs. A Round takes it in place of a kernel's shape."""

    number: int  # goes into the seed of the random numbers
    seed: Seed
    pins: Pins
    options: DispatchOptions

    def held(self, values: InputGenerator) -> frozenset[InputField]:
        return _list_held(values)

    def make(self, values: InputGenerator, style: Style) -> Inputs:
        return make_from_seed(self.seed, values, style)


def needs_own_launch(flow: Flow) -> bool:
    """Tell whether a seed's values may depend on the sizes of its dispatch, its buffers or its arrays."""
    is_sized_by_constants = any(constant.structural for constant in flow.interface.spec)
    has_runtime_arrays = any(each.opcode == Op.TypeRuntimeArray for each in flow.ctx.module.declarations)
    return flow.interface.entry.has_workgroups or is_sized_by_constants or has_runtime_arrays


def list_launches(flow: Flow, pins: Pins, seeds: Sequence[Seed]) -> Iterator[SeededLaunch]:
    """Yield a launch for each seed, but for one whose constants leave an array empty or far too long."""
    sizing = {constant.spec_id: constant.bits for constant in flow.interface.spec if constant.structural}
    storage = [resource_place(each) for each in flow.interface.resources if each.kind == "storage_buffer"]
    for number, seed in enumerate(seeds):
        spec = {spec_id: int.from_bytes(seed.spec[spec_id], "little") for spec_id in sizing if spec_id in seed.spec}
        sized = replace(pins, spec=spec)
        sized_flow = flow_of(flow.ctx, flow.interface.entry, sized)
        if count_bad_arrays(sized_flow.layout):
            continue
        reach = tuple((place, max(map(len, seed.buffers[place]))) for place in storage if seed.buffers.get(place))
        groups = seed.groups and cut_dispatch(seed.groups, prod(sized_flow.interface.local_size))
        yield SeededLaunch(number, seed, sized, DispatchOptions(groups=groups, reach=reach))


def cut_dispatch(groups: tuple[int, int, int], group_size: int, lanes: int = _MAX_LANES) -> tuple[int, int, int]:
    """Return the first workgroups of a dispatch: one, or as many as have at most so many invocations."""
    counts = list(groups)
    while prod(counts) * group_size > lanes and max(counts) > 1:
        counts[counts.index(max(counts))] = ceil(max(counts) / 2)
    x, y, z = counts
    return x, y, z
