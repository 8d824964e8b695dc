"""Vulkan cannot copy bytes into or out of a multisampled image, so they are drawn across from or to a plain one."""

import os
from collections.abc import Iterator
from itertools import product

from msgspec.structs import replace

from gpuval.runtime.job import Binding, Descriptor, Draw, Image, Job, Read, Sampler, Shader, StencilFace, Step, Target
from gpuval.runtime.registry import format_of, mip_offsets
from gpuval.runtime.wire import JobShape

_OURS = "\0"  # starts the names that are added to a Job


def has_multisampled_image(job: Job) -> bool:
    """Tell whether `with_sample_copies` may add draws to a Job."""
    return any(isinstance(each, Image) and each.samples > 1 for each in job.resources.values())


def with_sample_copies(shape: JobShape) -> JobShape:
    job = shape.job
    images = {name: each for name, each in job.resources.items() if isinstance(each, Image) and each.samples > 1}
    if not images:
        return shape
    resources, steps = job.resources | {_OURS: Sampler()}, list[Step]()
    for name in filter(shape.sizes.get, images):
        given = shape.sizes[name] // mip_offsets(images[name])[-1]
        resources[_OURS + name] = _plain(images[name], given)
        steps += _fills(name, images[name], given)
    for name, image in images.items():
        if image.stencil:
            given = len(image.stencil) * format_of(image.format).size // mip_offsets(image)[-1]
            resources[plain := f"{_OURS}stencil {name}"] = replace(_plain(image, given), stencil=image.stencil)
            resources[name] = replace(image, stencil=b"")
            steps += _stencil_fills(name, image, plain, given)
    for step in job.steps:
        if isinstance(step, Read) and step.resource in images:
            image = images[step.resource]
            read_as = replace(image, format="R8_UINT") if step.stencil else image
            resources[plain := f"{_OURS}{read_as.format} {step.resource}"] = _plain(read_as, image.samples)
            steps += [*_spills(step, read_as, plain), Read(plain, step.label)]
        else:
            steps.append(step)
    used = {each.module for step in steps if isinstance(step, Draw) for each in (step.vertex, step.fragment)}
    modules = job.modules | {name: _module(name) for name in used - job.modules.keys()}
    sizes = {_OURS + name if name in images else name: size for name, size in shape.sizes.items()}
    return JobShape(replace(job, modules=modules, resources=resources, steps=tuple(steps)), sizes)


def _plain(image: Image, samples: int) -> Image:
    return replace(image, samples=1, view="2d_array", layers=image.layers * samples, stencil=b"")


def _fills(name: str, image: Image, given: int) -> Iterator[Draw]:
    """The first draw of a layer takes all its samples, and each further one a sample of its own."""
    for sample, layer in product(range(given), range(image.layers)):
        yield _draw("fill", image, (_OURS + name, sample * image.layers + layer), (name, layer), sample)


def _stencil_fills(name: str, image: Image, plain: str, given: int) -> Iterator[Draw]:
    """A shader cannot write a stencil. So each draw sets one bit, and discards the fragments that do not have it."""
    values = set(image.stencil)
    bits = [1 << place for place in range(8) if any(value >> place & 1 for value in values)]
    for bit, sample, layer in product(bits, range(given), range(image.layers)):
        draw = _draw("fill", image, (plain, sample * image.layers + layer), (name, layer), sample)
        constants = ((0, bit.to_bytes(4, "little")), (1, (given == 1).to_bytes(4, "little")))
        face = StencilFace(on_pass="REPLACE", reference=bit, write_mask=bit)
        draw = replace(draw, fragment=Shader(f"{_OURS}fill-stencil", spec=constants))
        yield replace(_from_stencil(draw), depth_write=False, stencil_faces=(face, face))


def _spills(read: Read, image: Image, plain: str) -> Iterator[Draw]:
    way = "spill-array" if image.view == "2d_array" else "spill"
    for sample, layer in product(range(image.samples), range(image.layers)):
        draw = _draw(way, image, (read.resource, layer), (plain, sample * image.layers + layer), sample)
        yield _from_stencil(draw) if read.stencil else draw


def _from_stencil(draw: Draw) -> Draw:
    """Return one of these draws, with the stencil of its source in the place of the depth."""
    (binding,) = draw.bindings
    return replace(draw, bindings=(replace(binding, descriptors=(replace(binding.descriptors[0], stencil=True),)),))


def _draw(way: str, image: Image, source: tuple[str, int], target: tuple[str, int], sample: int) -> Draw:
    """Source and target are each an image and a layer. The instance's number tells the shader which to take."""
    texel = format_of(image.format)
    variant = "depth" if texel.depth else {"UINT": "uint", "SINT": "int"}.get(texel.numeric, "float")
    return Draw(
        vertex=Shader(f"{_OURS}cover"),
        fragment=Shader(f"{_OURS}{way}-{variant}"),
        bindings=(Binding(0, 0, "combined_image_sampler", (Descriptor(source[0], sampler=_OURS),)),),
        targets=() if texel.depth else (Target(0, target[0]),),
        depth=target[0] if texel.depth else None,
        size=image.size[:2],
        vertices=3,
        layer=target[1],
        first_instance=source[1] << 8 | sample,
    )


def _module(name: str) -> bytes:
    with open(os.path.join(os.path.dirname(__file__), "fill", f"{name.removeprefix(_OURS)}.spv"), "rb") as file:
        return file.read()
