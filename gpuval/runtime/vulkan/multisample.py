"""Vulkan cannot copy bytes into a multisampled image, so they go into a plain one and are drawn across."""

import os

from msgspec.structs import replace

from gpuval.runtime.job import Binding, Descriptor, Draw, Image, Sampler, Shader, Target
from gpuval.runtime.registry import format_of
from gpuval.runtime.wire import JobShape

_OURS = "\0"  # starts the names that are added to a Job


def with_fills(shape: JobShape) -> JobShape:
    job = shape.job
    filled = {
        name: image
        for name, image in job.resources.items()
        if isinstance(image, Image) and image.samples > 1 and name in shape.sizes
    }
    if not filled:
        return shape
    plain = {_OURS + name: replace(image, samples=1, view="2d_array") for name, image in filled.items()}
    draws = tuple(_fill(name, image, layer) for name, image in filled.items() for layer in range(image.layers))
    modules = {shader.module: _module(shader.module) for draw in draws for shader in (draw.vertex, draw.fragment)}
    resources = job.resources | plain | {_OURS: Sampler()}
    sizes = {_OURS + name if name in filled else name: size for name, size in shape.sizes.items()}
    return JobShape(replace(job, modules=job.modules | modules, resources=resources, steps=draws + job.steps), sizes)


def _fill(name: str, image: Image, layer: int) -> Draw:
    texel = format_of(image.format)
    variant = "depth" if texel.depth else {"UINT": "uint", "SINT": "int"}.get(texel.numeric, "float")
    return Draw(
        vertex=Shader(f"{_OURS}cover"),
        fragment=Shader(_OURS + variant, spec=((0, layer.to_bytes(4, "little")),)),
        bindings=(Binding(0, 0, "combined_image_sampler", (Descriptor(_OURS + name, sampler=_OURS),)),),
        targets=() if texel.depth else (Target(0, name),),
        depth=name if texel.depth else None,
        size=image.size[:2],
        vertices=3,
        layer=layer,
    )


def _module(name: str) -> bytes:
    with open(os.path.join(os.path.dirname(__file__), "fill", f"{name.removeprefix(_OURS)}.spv"), "rb") as file:
        return file.read()
