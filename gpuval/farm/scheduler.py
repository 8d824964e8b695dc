"""Dask's scheduler, which also tells clients the roster. It never opens the work that it passes on."""

import asyncio
import ipaddress
import socket
import tempfile
from collections.abc import Callable
from dataclasses import replace

import dask.config
import msgspec
from distributed import Scheduler, SchedulerPlugin
from distributed.scheduler import WorkerState

from gpuval.base.errors import InputError
from gpuval.farm.link import Link
from gpuval.farm.roster import FarmDevice, Roster, release
from gpuval.farm.tuning import WithoutHttp, tune
from gpuval.results.run_record import now


class _Scheduler(WithoutHttp, Scheduler):
    """Dask's scheduler, without its HTTP server."""


class _Departures(SchedulerPlugin):
    """Remembers each device that has left, until it comes back."""

    def __init__(self) -> None:
        self.gone: list[FarmDevice] = []
        self._here: dict[str, WorkerState] = {}

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        if (state := scheduler.workers.get(worker)) and (unit := _unit(state)):
            self._here[worker] = state
            self.gone = [each for each in self.gone if not unit.replaces(each)]

    def remove_worker(self, scheduler: Scheduler, worker: str, **_: object) -> None:
        if (state := self._here.pop(worker, None)) and (unit := _unit(state)):
            others = filter(None, map(_unit, self._here.values()))
            # A broken driver is forgotten, as it comes back under another name once it is mended.
            if not unit.device.is_broken_driver and not any(other.replaces(unit) for other in others):
                self.gone.append(msgspec.structs.replace(unit, queued=0, left=now()))


def schedule(link: Link, patience: float, listening: Callable[[Link], None]) -> None:
    """Run the scheduler until it is interrupted."""
    try:
        host = str(socket.getaddrinfo(link.host, link.port, type=socket.SOCK_STREAM)[0][4][0])
        # For a wildcard, Dask would look for its own address by the route to a public one.
        if ipaddress.ip_address(host).is_unspecified:
            raise InputError(f"cannot listen on {link}: give the one address of this host that the others reach")
        with socket.create_server((host, link.port), family=socket.AF_INET6 if ":" in host else socket.AF_INET):
            pass
    except OSError as error:
        raise InputError(f"cannot listen on {link}: {error.strerror or error}".partition(" (while")[0]) from None
    # Dask puts its scratch folder on sys.path, and by default that is in a folder that any user can make first.
    with tempfile.TemporaryDirectory(prefix="gpuval-") as scratch, dask.config.set({"temporary-directory": scratch}):
        asyncio.run(_serve(replace(link, host=host), patience, listening))


async def _serve(link: Link, patience: float, listening: Callable[[Link], None]) -> None:
    security = tune(link)
    departures, ours = _Departures(), release()  # of the code that runs, whatever is installed later
    scheduler = _Scheduler(host=link.url, security=security, dashboard=False, plugins=[departures])

    def roster() -> dict[str, object]:
        units = tuple(filter(None, map(_unit, scheduler.workers.values())))
        return {"release": ours, "roster": msgspec.msgpack.encode(Roster(patience, units, tuple(departures.gone)))}

    scheduler.handlers["gpuval_roster"] = roster
    await scheduler
    listening(replace(link, port=scheduler.port))
    await scheduler.finished()  # type: ignore[no-untyped-call]


def _unit(worker: WorkerState) -> FarmDevice | None:
    if "gpuval" not in worker.extra:
        return None
    aside, done, steps = worker.metrics.get("gpuval", ("", 0, ()))
    unit = msgspec.msgpack.decode(worker.extra["gpuval"], type=FarmDevice)
    load = len(worker.processing)
    return msgspec.structs.replace(unit, address=worker.address, aside=aside, queued=load, done=done, steps=steps)
