"""A connection to a farm: has a request carried out on some device of a kind, within limits of time."""

import asyncio
import pickle
import sys
import threading
import time
import uuid
from collections.abc import Callable, Coroutine, Iterable, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from typing import Any, Self, TypeVar

import msgspec
from distributed import Client, KilledWorker

from gpuval.base.errors import GpuvalError, InputError
from gpuval.farm.link import Link
from gpuval.farm.requests import FarmReply, FarmRequest, attend
from gpuval.farm.roster import FarmDevice, Roster, release, serves
from gpuval.farm.tuning import SILENT_SECONDS, tune
from gpuval.results.run_record import DeviceDetails
from gpuval.runtime.devices import Device
from gpuval.runtime.errors import DeviceError

Answer = TypeVar("Answer")

_POLL_SECONDS = 1.0
_CLOSE_SECONDS = 2.0
_MAX_CASUALTIES = 3  # work that takes devices down must not get to all of them


class FarmLostError(DeviceError):
    """The loss of the farm's scheduler, and with it of all work in progress."""


class Farm:
    """A client's connection to a farm. Its coroutines run on a thread of its own, by way of `start`."""

    def __init__(self, link: Link) -> None:
        self.link, self.lost = link, False
        self.roster = Roster(0, ())
        self._seen: dict[tuple[str, Device], None] = {}  # the hosts and devices that the farm has had meanwhile
        self._asked = -float("inf")
        self._asking = asyncio.Lock()
        self._missed: dict[Device, float] = {}  # since when a kind has had no device
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        try:
            self.start(self._connect()).result()
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self.start(self._close()).result(_CLOSE_SECONDS)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    def start(self, coroutine: Coroutine[Any, Any, Answer]) -> Future[Answer]:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def select(self, patterns: Sequence[str]) -> list[Device]:
        return self.roster.select(patterns, lambda text: print(f"gpuval: warning: {text}", file=sys.stderr))

    def details(self, kinds: Iterable[Device | None]) -> list[DeviceDetails]:
        """Each device of these kinds that the farm has had since it was joined, or else those that had left before."""
        details = []
        for kind in filter(None, kinds):
            places = [(host, device) for host, device in tuple(self._seen) if serves(device, kind)]
            for host, device in places or [(unit.host, unit.device) for unit in self.roster.gone_like(kind)]:
                details.append(msgspec.structs.replace(DeviceDetails.of(device, host), name=kind.name))
        return details

    async def ask(
        self,
        request: FarmRequest[Answer],
        prefer: Callable[[FarmDevice], bool],
        on_step: Callable[[str], None] = lambda _: None,
    ) -> tuple[FarmDevice, Answer]:
        """Have a request carried out, and return the device that did it and the answer.

        Raise what the request raised, or a DeviceError. `prefer` counts while any device meets it. `on_step` is told
        about once a second what is being done for the request, and where.
        """
        if request.device.is_broken_driver:
            hosts = ", ".join(unit.host for unit in self.roster.serving(request.device))
            raise DeviceError(f"at {hosts or 'its host'}, {request.device.problem}")
        packed, casualties = pickle.dumps(request), 0
        while True:
            units = await self._await_units(request.device)
            reply = await self._submit(packed, request, list(filter(prefer, units)) or units, on_step)
            if reply and not reply.unit.aside:
                if isinstance(reply.outcome, GpuvalError):
                    raise reply.outcome
                return reply.unit, reply.outcome
            casualties += bool(reply and reply.begun)
            if reply and casualties == _MAX_CASUALTIES:
                raise DeviceError(f"{casualties} devices broke down on this, last {reply.unit}: {reply.unit.aside}")
            await asyncio.sleep(_POLL_SECONDS)  # for the roster to catch up

    async def _await_units(self, device: Device) -> list[FarmDevice]:
        while True:
            await self._refresh()
            units = self.roster.serving(device)
            if working := [unit for unit in units if not unit.aside]:
                self._missed.pop(device, None)
                return working
            if time.monotonic() - self._missed.setdefault(device, time.monotonic()) >= self.roster.patience:
                cause = f"{units[0]} is set aside: {units[0].aside}" if units else "its host left the farm"
                raise DeviceError(f"no device like {device.name} came within {self.roster.patience:g} s; {cause}")
            await asyncio.sleep(_POLL_SECONDS)

    async def _submit(
        self, packed: bytes, request: FarmRequest[Any], units: list[FarmDevice], on_step: Callable[[str], None]
    ) -> FarmReply | None:
        """Dask picks among these devices, and moves the work if that one dies. None if all of them have gone."""
        addresses = {unit.address for unit in units}
        key = f"{request.lane}-{uuid.uuid4().hex}"
        future = self._client.submit(attend, packed, key=key, workers=list(addresses), resources={request.lane: 1})
        answer = asyncio.ensure_future(self._client.gather(future))
        try:
            while not (await asyncio.wait([answer], timeout=_POLL_SECONDS))[0]:
                await self._refresh()
                if addresses.isdisjoint(unit.address for unit in self.roster.units):
                    return None
                for unit in self.roster.units:
                    if step := dict(unit.steps).get(key):
                        on_step(f"{step}, at {unit}")
            reply: FarmReply = pickle.loads(answer.result())
        except KilledWorker as error:
            raise DeviceError(f"{error.allowed_failures + 1} workers of the farm died while they had this") from None
        except (CancelledError, asyncio.CancelledError, OSError):
            if not answer.done():
                raise  # it is this coroutine that was cancelled
            raise self._lose() from None
        finally:
            answer.cancel()
            future.release()
        return reply

    async def _refresh(self) -> None:
        async with self._asking:
            if self.lost or self._client.status != "running":
                raise self._lose()
            if (age := time.monotonic() - self._asked) < _POLL_SECONDS:
                return
            try:
                told = await asyncio.wait_for(self._client.scheduler.gpuval_roster(), SILENT_SECONDS)
            except OSError:
                raise self._lose() from None
            if told["release"] != release():
                theirs = f"the farm at {self.link} runs gpuval {told['release']}"
                raise InputError(f"{theirs}, and this is {release()}; install the same on every host")
            self.roster, self._asked = msgspec.msgpack.decode(told["roster"], type=Roster), time.monotonic()
            self._seen |= dict.fromkeys((unit.host, unit.device) for unit in self.roster.units)
            if age > SILENT_SECONDS + self.roster.patience:
                self._missed.clear()  # a kind may have come and gone unseen

    def _lose(self) -> FarmLostError:
        self.lost = True
        return FarmLostError(f"lost the farm's scheduler at {self.link}")

    async def _connect(self) -> None:
        options = {"asynchronous": True, "set_as_default": False, "direct_to_workers": False}
        self._client: Any = Client(self.link.url, security=tune(self.link), **options)  # type: ignore[no-untyped-call]
        try:
            await asyncio.wait_for(self._client, SILENT_SECONDS)
        except Exception:  # Dask's reader fails in many ways on another protocol
            raise InputError(f"what answers at {self.link} is not `gpuval farm scheduler`") from None
        await self._refresh()

    async def _close(self) -> None:
        self.lost = True
        await self._client.close(timeout=_CLOSE_SECONDS / 2)
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
