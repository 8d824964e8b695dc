"""Gives a desktop driver the arithmetic of a phone, for the emulated phone.

A phone computes `mediump` (RelaxedPrecision) values in 16 bits and flushes denormals to zero, and a desktop driver need
do neither. So each module is rewritten to do both, just before the driver gets it. `pool/devices.py` picks this worker
for that device. The phone's lower limits and fewer features are in `runtime/vulkan/baseline.py`.
"""

from collections.abc import Iterable
from functools import lru_cache

from msgspec.structs import replace

from gpuval.instrument.flushing import with_denormals_flushed
from gpuval.instrument.mediump import in_half_precision
from gpuval.pool.lod_bias import with_bias_clamped
from gpuval.runtime.job import Job, Outputs, Sampler
from gpuval.runtime.limits import ANDROID_BASELINE
from gpuval.runtime.worker import Worker

_CACHED_MODULES = 32  # a check runs the same few modules hundreds of times


class EmulatingWorker(Worker):
    """A Worker that rewrites every module of every Job to compute as a phone does."""

    def run_all(self, jobs: Iterable[Job]) -> list[Outputs]:
        """Run the Jobs with their modules rewritten. `Worker.run` comes through here too."""
        return super().run_all(emulate_job(job) for job in jobs)


def emulate_job(job: Job) -> Job:
    """Return the same Job with each of its modules rewritten."""
    biases = frozenset(each.lod_bias for each in job.resources.values() if isinstance(each, Sampler))
    return replace(job, modules={name: _emulate_module(binary, biases) for name, binary in job.modules.items()})


@lru_cache(maxsize=_CACHED_MODULES)
def _emulate_module(binary: bytes, sampler_biases: frozenset[float]) -> bytes:
    """Return a module that computes RelaxedPrecision values in 16 bits, flushes denormals, and clamps biases."""
    narrowed = with_denormals_flushed(in_half_precision(binary))
    return with_bias_clamped(narrowed, ANDROID_BASELINE.max_sampler_lod_bias, sampler_biases)
