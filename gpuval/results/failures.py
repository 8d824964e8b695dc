"""Which verdict each kind of failure gets."""

from contextlib import suppress

from gpuval.base.errors import GpuvalError, UnsupportedError
from gpuval.results.result import Result, Verdict, Witness
from gpuval.runtime.devices import Device
from gpuval.runtime.errors import CompileError, CrashError, DeviceTimeoutError, ValidationLayerError
from gpuval.runtime.job import Job
from gpuval.runtime.worker import Worker


class VerdictError(GpuvalError):
    """Ends a check early with this verdict."""

    def __init__(self, verdict: Verdict, reason: str, witness: Witness | None = None) -> None:
        super().__init__(reason)
        self.verdict, self.witness = verdict, witness


class OtherStageError(UnsupportedError):
    """The module has no compute or fragment entry point."""


def failure(name: str, device: Device, error: GpuvalError) -> Result:
    if isinstance(error, VerdictError):
        return Result(name=name, device=device.name, verdict=error.verdict, reason=str(error), witness=error.witness)
    kinds = {UnsupportedError: Verdict.UNSUPPORTED, ValidationLayerError: Verdict.INVALID}
    verdict = next((verdict for kind, verdict in kinds.items() if isinstance(error, kind)), Verdict.ERROR)
    return Result(name=name, device=device.name, verdict=verdict, reason=str(error))


def run_twice(worker: Worker, job: Job, which: str) -> dict[str, bytes]:
    """A crash or a hang must repeat to count, since a worker can also be killed from outside or starved of time."""
    with suppress(CrashError, DeviceTimeoutError):
        return worker.run(job).data
    try:
        return worker.run(job).data
    except (CrashError, DeviceTimeoutError) as error:
        # Nothing died, and no rewrite is to blame: this driver cannot take the shader at all.
        if isinstance(error, CompileError) and which == "original":
            raise UnsupportedError(f"on the original: {error}") from None
        verdict = Verdict.CRASH if isinstance(error, CrashError) else Verdict.TIMEOUT
        raise VerdictError(verdict, f"on the {which}: {error}") from None
