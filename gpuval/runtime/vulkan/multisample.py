"""Vulkan cannot copy bytes into or out of a multisampled image, so they are drawn across from or to a plain one."""

import os
from collections.abc import Iterator
from itertools import product

from msgspec.structs import replace

from gpuval.runtime.job import Binding, Descriptor, Draw, Image, Job, Read, Sampler, Shader, Step, Target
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
    for step in job.steps:
        if isinstance(step, Read) and (image := images.get(step.resource)):
            resources[plain := f"{_OURS}{_OURS}{step.resource}"] = _plain(image, image.samples)
            steps += [*_spills(step.resource, image, plain), replace(step, resource=plain)]
        else:
            steps.append(step)
    used = {each.module for step in steps if isinstance(step, Draw) for each in (step.vertex, step.fragment)}
    modules = job.modules | {name: _module(name) for name in used - job.modules.keys()}
    sizes = {_OURS + name if name in images else name: size for name, size in shape.sizes.items()}
    return JobShape(replace(job, modules=modules, resources=resources, steps=tuple(steps)), sizes)


def _plain(image: Image, samples: int) -> Image:
    return replace(image, samples=1, view="2d_array", layers=image.layers * samples)


def _fills(name: str, image: Image, given: int) -> Iterator[Draw]:
    """The first draw of a layer takes all its samples, and each further one a sample of its own."""
    for sample, layer in product(range(given), range(image.layers)):
        yield _draw("fill", image, (_OURS + name, sample * image.layers + layer), (name, layer), sample)


def _spills(name: str, image: Image, plain: str) -> Iterator[Draw]:
    way = "spill-array" if image.view == "2d_array" else "spill"
    for sample, layer in product(range(image.samples), range(image.layers)):
        yield _draw(way, image, (name, layer), (plain, sample * image.layers + layer), sample)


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
