"""What clients ask of a device, and what comes back. Both cross the scheduler as opaque bytes."""

import pickle
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from distributed import get_worker
from msgspec.structs import replace

from gpuval.base.activity import Activity, Watcher, watched_by
from gpuval.farm.roster import FarmDevice
from gpuval.pool.devices import DevicePool
from gpuval.pool.settings import Settings
from gpuval.results.result import Result
from gpuval.runner.work import Work, carry_out
from gpuval.runtime.devices import Device
from gpuval.runtime.job import Job, Outputs

Answer = TypeVar("Answer")


class RequestServer(Protocol):
    """The part of a DeviceServer that a request uses."""

    def run(self, batch: "Batch") -> list[Outputs]: ...

    def pool(self, device: Device, settings: Settings, reference: Device | None) -> DevicePool: ...


@dataclass(frozen=True)
class FarmRequest(Generic[Answer]):
    """The base class of work that a client sends to any farm device of one kind."""

    # Each lane has its own thread at a device. A check may wait for a Batch on its reference, whose own check
    # waits for a Batch here: with one thread, neither would ever run.
    lane: ClassVar[str]
    device: Device

    def serve(self, server: RequestServer) -> Answer:
        raise NotImplementedError


@dataclass(frozen=True)
class Batch(FarmRequest[list[Outputs]]):
    """A request to run Jobs on a device and return their outputs."""

    lane = "batch"
    jobs: list[Job]
    backend: str
    timeout: float
    validate: bool
    robust: bool = True

    def serve(self, server: RequestServer) -> list[Outputs]:
        return server.run(self)


@dataclass(frozen=True)
class CheckRequest(FarmRequest[list[Result]]):
    """A request to carry out a whole check at a device's host and return its Results."""

    lane = "check"
    work: Work
    reference: Device | None
    settings: Settings
    sharers: int

    def serve(self, server: RequestServer) -> list[Result]:
        with server.pool(self.device, replace(self.settings, on_farm_worker=True), self.reference) as pool:
            return carry_out(self.work, pool, self.sharers)


LANES = (Batch.lane, CheckRequest.lane)


@dataclass(frozen=True)
class FarmReply:
    """The answer to a FarmRequest: which device took it, whether it began, and its result or error."""

    unit: FarmDevice  # if it is set aside, the outcome counts for nothing
    begun: bool
    outcome: Any  # the request's answer, or a GpuvalError


class _StepKeeper(Watcher):
    """Keeps the step that one request is in, which the worker's heartbeat takes to the roster and so to the client."""

    def __init__(self, steps: dict[str, str], key: str) -> None:
        self._steps, self._key = steps, key

    def notice(self, activity: Activity) -> None:
        if activity.step:
            self._steps[self._key] = activity.step
        else:
            self._steps.pop(self._key, None)


def attend(packed: bytes) -> bytes:
    """The one function that Dask runs."""
    worker: Any = get_worker()
    with watched_by(_StepKeeper(worker.server.steps, worker.get_current_task())):
        return pickle.dumps(worker.server.attend(packed))
