"""Which verdict each kind of failure gets."""

from contextlib import suppress

from msgspec import Struct

from gpuval.base.deadline import using_reserve
from gpuval.base.errors import GpuvalError, UnsupportedError
from gpuval.results.result import Doubt, DoubtKind, Result, Verdict, Witness
from gpuval.runtime.devices import Device
from gpuval.runtime.errors import CompileError, CrashError, DeviceLostError, DeviceTimeoutError, ValidationLayerError
from gpuval.runtime.job import Job
from gpuval.runtime.worker import Worker


class VerdictError(GpuvalError):
    """Ends a check early with this verdict."""

    def __init__(self, verdict: Verdict, reason: str, witness: Witness | None = None) -> None:
        super().__init__(reason)
        self.verdict, self.witness = verdict, witness


class OtherStageError(UnsupportedError):
    """The module has no entry point of a stage that gpuval runs, and nothing changed it."""


_DOUBT_OF = {
    Verdict.UNSUPPORTED: DoubtKind.UNSUPPORTED,
    Verdict.UNSTABLE: DoubtKind.UNDEFINED,
    Verdict.UNEXERCISED: DoubtKind.UNWRITTEN,
}


class Failed(Struct, frozen=True):
    """A check, or a part of one, that ended without a comparison."""

    verdict: Verdict
    reason: str
    witness: Witness | None = None

    @classmethod
    def of(cls, error: GpuvalError) -> "Failed":
        if isinstance(error, VerdictError):
            return cls(error.verdict, str(error), error.witness)
        kinds = {UnsupportedError: Verdict.UNSUPPORTED, ValidationLayerError: Verdict.INVALID}
        return cls(next((v for kind, v in kinds.items() if isinstance(error, kind)), Verdict.ERROR), str(error))

    @property
    def doubts(self) -> tuple[Doubt, ...]:
        return (Doubt(_DOUBT_OF[self.verdict], self.reason),) if self.verdict in _DOUBT_OF else ()

    def result(self, name: str, device: str) -> Result:
        return Result(
            name=name, device=device, verdict=self.verdict, reason=self.reason, doubts=self.doubts, witness=self.witness
        )


def failure(name: str, device: Device, error: GpuvalError) -> Result:
    return Failed.of(error).result(name, device.name)


def run_twice(worker: Worker, job: Job, which: str) -> dict[str, bytes]:
    """A crash, a hang or a lost device must repeat to count, since the cause may lie outside the Job."""
    with suppress(CrashError, DeviceTimeoutError, DeviceLostError), worker.counting_failures():
        return worker.run(job).data
    try:
        with using_reserve(f"confirming a crash or a hang of the {which}"):
            return worker.run(job).data
    except (CrashError, DeviceTimeoutError) as error:
        # Nothing died, and no rewrite is to blame: this driver cannot take the shader at all.
        if isinstance(error, CompileError) and which == "original":
            raise UnsupportedError(f"on the original: {error}") from None
        verdict = Verdict.CRASH if isinstance(error, CrashError) else Verdict.TIMEOUT
        raise VerdictError(verdict, f"on the {which}: {error}") from None


THE_RUN = "the run"  # the name of a Result that is about no one shader


def make_stopped(reason: str) -> Result:
    """Return the `error` that keeps the report of a run that was stopped from looking green."""
    return Failed(Verdict.ERROR, reason).result(THE_RUN, "")


# The result that fails a strict run in which no shader was held to anything.
NOTHING_COMPARED = Failed(
    Verdict.ERROR, "nothing was compared: no pass changes any of these shaders, and none has a golden or an expectation"
).result(THE_RUN, "")
