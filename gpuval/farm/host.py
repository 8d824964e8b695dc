"""Offers a host's devices: keeps one process for each on the farm, through their deaths and the scheduler's."""

import hashlib
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection

from filelock import FileLock, Timeout

from gpuval.base.cache import cache_dir
from gpuval.base.errors import InputError
from gpuval.base.processes.helpers import Helper, end_helpers, wait_for_messages
from gpuval.farm.link import Link, UnreachableError
from gpuval.farm.roster import FarmDevice
from gpuval.runtime.devices import Device

_RETRY_SECONDS = 2.0


def offer(units: Sequence[FarmDevice], link: Link, ports: str, say: Callable[[str], None]) -> None:
    """Keep the devices on the farm until interrupted. Raise if the certificate is refused at the start."""
    running: dict[int, Helper] = {}
    with suppress(UnreachableError):
        link.knock()
    with ExitStack() as stack:
        for unit in units:
            _claim(unit.device, stack)
        stack.callback(lambda: end_helpers(running.values()))
        trouble = ""
        while True:
            try:
                if absent := [place for place in range(len(units)) if place not in running]:
                    host, trouble = link.knock(), ""
                    running.update((place, Helper(_work, units[place], link, host, ports)) for place in absent)
            except (UnreachableError, InputError) as error:
                if trouble != (trouble := str(error)):
                    say(f"{trouble}; trying again")
            _listen(running, units, say)


def _listen(running: dict[int, Helper], units: Sequence[FarmDevice], say: Callable[[str], None]) -> None:
    """Print what the devices' processes report for a while, and take those that have ended out of `running`."""
    until = time.monotonic() + _RETRY_SECONDS
    while (left := until - time.monotonic()) > 0:
        places = {helper: place for place, helper in running.items()}
        for helper in wait_for_messages(places, left):
            place = places[helper]
            try:
                news = helper.connection.recv()
            except (EOFError, OSError):
                end_helpers([running.pop(place)])
                news = "left the farm"
            say(f"{units[place].device.name}: {news}")


def _claim(device: Device, stack: ExitStack) -> None:
    """Lock a GPU or a phone, which would run two Jobs at once if it were offered twice. Software needs no lock."""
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
