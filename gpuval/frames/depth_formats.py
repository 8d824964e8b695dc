"""Lets a captured draw run on a device that has no 24-bit depth, as SwiftShader and AMD's GPUs have not.

A float holds each of the 2^24 levels, so the draw gets a target of floats, and what it wrote is rounded to levels
again. A depth test can then come out otherwise only within one level, where rounding may tip it on any device. A
constant depth bias is counted in steps of the format, so a draw with one keeps its own.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from msgspec.structs import replace

from gpuval.runtime.job import Draw, Image, Job, Read

_AS_FLOATS = {"X8_D24_UNORM_PACK32": "D32_SFLOAT", "D24_UNORM_S8_UINT": "D32_SFLOAT_S8_UINT"}
_LEVELS = (1 << 24) - 1


def widen_depth(job: Job, lacks: Callable[[str], bool]) -> Job:
    """Return a Job of draws and reads with floats in place of a depth format that the device lacks."""
    draws = [step for step in job.steps if isinstance(step, Draw)]
    if not draws or not all(isinstance(step, Draw | Read) for step in job.steps):
        return job
    draw, name = draws[0], draws[0].depth  # any others draw other areas of the same targets
    image = job.resources.get(name or "")
    if not (name and isinstance(image, Image) and image.format in _AS_FLOATS):
        return job
    is_sampled = any(each.resource == name for binding in draw.bindings for each in binding.descriptors)
    bias = draw.rasteriser.depth_bias
    if is_sampled or (bias and bias.constant) or not lacks(f"{image.format} DEPTH_STENCIL_ATTACHMENT"):
        return job
    wider = replace(image, format=_AS_FLOATS[image.format], data=_to_floats(image.data))
    return replace(job, resources=job.resources | {name: wider})


def narrow_depth(job: Job, as_run: Job, data: dict[str, bytes]) -> dict[str, bytes]:
    """Return what `as_run` read back, with the depths in the format that `job` has."""
    narrowed = dict(data)
    for read in job.steps:
        if isinstance(read, Read) and not read.stencil:
            own, used = (getattr(each.resources[read.resource], "format", "") for each in (job, as_run))
            if used == _AS_FLOATS.get(own):
                depths = np.frombuffer(data[read.label], "<f4").astype(np.float64)
                narrowed[read.label] = np.rint(np.nan_to_num(depths).clip(0, 1) * _LEVELS).astype("<u4").tobytes()
    return narrowed


@lru_cache(maxsize=2)  # many runs start from the same depths
def _to_floats(levels: bytes) -> bytes:
    return np.asarray((np.frombuffer(levels, "<u4") & _LEVELS) / _LEVELS, "<f4").tobytes()
