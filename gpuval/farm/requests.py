"""What clients ask of a device, and what comes back. Both cross the scheduler as opaque bytes."""

import pickle
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from distributed import get_worker

from gpuval.farm.roster import Unit
from gpuval.runtime.devices import Device
from gpuval.runtime.job import Job, Outputs
from gpuval.verify.result import Result
from gpuval.verify.settings import Settings
from gpuval.verify.work import Work, carry_out

if TYPE_CHECKING:
    from gpuval.farm.station import Station

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Request(Generic[Answer]):
    # Each lane has a thread of its own at a unit. A Check may wait for a Batch on its reference, whose own Check waits
    # for a Batch here: with one thread, neither would ever run.
    lane: ClassVar[str]
    device: Device

    def serve(self, station: "Station") -> Answer:
        raise NotImplementedError


@dataclass(frozen=True)
class Batch(Request[list[Outputs]]):
    lane = "batch"
    jobs: list[Job]
    backend: str
    timeout: float
    validate: bool

    def serve(self, station: "Station") -> list[Outputs]:
        return station.run(self)


@dataclass(frozen=True)
class Check(Request[list[Result]]):
    lane = "check"
    work: Work
    reference: Device | None
    settings: Settings
    sharers: int

    def serve(self, station: "Station") -> list[Result]:
        with station.lab(self.device, self.settings, self.reference) as lab:
            return carry_out(self.work, lab, self.sharers)


LANES = (Batch.lane, Check.lane)


@dataclass(frozen=True)
class Reply:
    unit: Unit  # if it is set aside, the outcome counts for nothing
    begun: bool
    outcome: Any  # the request's answer, or a GpuvalError


def attend(packed: bytes) -> bytes:
    """The one function that Dask runs."""
    worker: Any = get_worker()
    return pickle.dumps(worker.station.attend(packed))
