"""Offers a host's devices: keeps one process for each on the farm, through their deaths and the scheduler's."""

import hashlib
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, wait
from typing import Any

from filelock import FileLock, Timeout

from gpuval.base.cache import cache_dir
from gpuval.base.errors import InputError
from gpuval.farm.link import Link, UnreachableError
from gpuval.farm.roster import FarmDevice
from gpuval.runner.processes import Child, end
from gpuval.runtime.devices import Device

_RETRY_SECONDS = 2.0


def offer(units: Sequence[FarmDevice], link: Link, ports: str, say: Callable[[str], None]) -> None:
    """Runs until it is interrupted. A certificate that is refused at the start ends it."""
    running: dict[int, Child] = {}
    with suppress(UnreachableError):
        link.knock()
    with ExitStack() as stack:
        for unit in units:
            _claim(unit.device, stack)
        stack.callback(lambda: end(running.values()))
        trouble = ""
        while True:
            try:
                if absent := [place for place in range(len(units)) if place not in running]:
                    host, trouble = link.knock(), ""
                    running.update((place, Child(_work, units[place], link, host, ports)) for place in absent)
            except (UnreachableError, InputError) as error:
                if trouble != (trouble := str(error)):
                    say(f"{trouble}; trying again")
            _listen(running, units, say)


def _listen(running: dict[int, Child], units: Sequence[FarmDevice], say: Callable[[str], None]) -> None:
    until = time.monotonic() + _RETRY_SECONDS
    while (left := until - time.monotonic()) > 0:
        places: dict[Any, int] = {child.connection: place for place, child in running.items()}
        for place in map(places.__getitem__, wait(places, left)):
            try:
                news = running[place].connection.recv()
            except (EOFError, OSError):
                end([running.pop(place)])
                news = "left the farm"
            say(f"{units[place].device.name}: {news}")


def _claim(device: Device, stack: ExitStack) -> None:
    """Offered twice, a GPU would run two Jobs at once. Each copy of a software driver is a device of its own."""
    if device.software and not device.remote:
        return
    name = hashlib.sha256(ascii((device.name, device.route.ordinal)).encode()).hexdigest()[:32]
    path = cache_dir() / "farm" / f"{name}.lock"
    try:
        stack.enter_context(FileLock(path, timeout=0))
    except Timeout:
        raise InputError(f"another `gpuval farm worker` on this host already offers {device.name}") from None
    except OSError as error:
        raise InputError(f"{path}: cannot write: {error.strerror}") from None


def _work(parent: Connection, unit: FarmDevice, link: Link, host: str, ports: str) -> None:
    from gpuval.farm.worker import work  # the parent has no need of Dask

    work(parent, unit, link, host, ports)
