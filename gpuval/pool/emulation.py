"""The emulated phone's arithmetic. Its limits are in `runtime/vulkan/baseline.py`."""

from collections.abc import Iterable
from functools import lru_cache

from msgspec.structs import replace

from gpuval.instrument.flushing import with_denormals_flushed
from gpuval.instrument.mediump import in_half_precision
from gpuval.runtime.job import Job, Outputs
from gpuval.runtime.worker import Worker


class EmulatingWorker(Worker):
    """Rewrites each module on its way to the driver, to compute RelaxedPrecision in 16 bits and flush denormals."""

    def run_all(self, jobs: Iterable[Job]) -> list[Outputs]:
        return super().run_all(
            replace(job, modules={name: _as_on_phone(binary) for name, binary in job.modules.items()}) for job in jobs
        )


@lru_cache(maxsize=32)
def _as_on_phone(binary: bytes) -> bytes:
    return with_denormals_flushed(in_half_precision(binary))
