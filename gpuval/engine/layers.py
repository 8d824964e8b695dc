"""Counts the fragments that a draw blends into each texel of a target, since each blend adds an error of its own.

The draw runs with its own shaders and tests, into a target of halves that each fragment multiplies by a constant.
"""

import numpy as np
from msgspec.structs import replace

from gpuval.compare.arrays import Array
from gpuval.engine.areas import find_lone_draw
from gpuval.engine.differences import Output
from gpuval.instrument.definedness import Run, data_from
from gpuval.runtime.job import Blend, Equation, Image, Job, Read
from gpuval.runtime.registry import format_of, mip_offsets

_START, _FACTOR = 2.0**15, 15 / 16
_MOST_LAYERS = 255  # so many leave a normal half
_FADING = Blend(Equation("ZERO", "CONSTANT_COLOR"), Equation("ZERO", "CONSTANT_COLOR"))


def count_layers(job: Job, output: Output, run: Run) -> Array:
    """Return how many fragments the one draw of a Job writes to each element of an output, which is of a target."""
    draw = find_lone_draw(job)
    assert draw
    read = next(step for step in job.steps if isinstance(step, Read) and step.label == output.label)
    image = job.resources[read.resource]
    assert isinstance(image, Image)
    texel_bytes = format_of(image.format).size
    start = np.float16(_START).tobytes() * (mip_offsets(image)[-1] // texel_bytes)
    targets = [replace(each, blend=_FADING, write_mask="RGBA") for each in draw.targets if each.image == read.resource]
    fading = replace(draw, targets=tuple(targets), blend_constants=(_FACTOR, _FACTOR, _FACTOR, _FACTOR))
    resources = job.resources | {read.resource: replace(image, format="R16_SFLOAT", data=start)}
    (data,) = data_from(run, [replace(job, resources=resources, steps=(fading, read))])
    with np.errstate(all="ignore"):
        counts = np.log(np.frombuffer(data[output.label], np.float16).astype(np.float32) / _START) / np.log(_FACTOR)
    by_byte = np.repeat(np.fmin(np.rint(counts), _MOST_LAYERS).astype(np.uint8), texel_bytes)
    return np.ndarray(output.field.shape, np.uint8, by_byte, output.field.offset, output.field.strides)
