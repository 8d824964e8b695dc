"""The process that puts one DeviceServer on the farm, as a Dask worker."""

import asyncio
import tempfile
from contextlib import suppress
from multiprocessing.connection import Connection

import msgspec
from distributed import Worker
from distributed.core import Status
from msgspec.structs import replace

from gpuval.farm.client import Farm
from gpuval.farm.device_server import DeviceServer
from gpuval.farm.link import Link
from gpuval.farm.requests import LANES
from gpuval.farm.roster import FarmDevice
from gpuval.farm.tuning import SILENT_SECONDS, WithoutHttp, tune

_RETEST_SECONDS = 5


class _Worker(WithoutHttp, Worker):
    """A Dask worker that serves one device, and has no HTTP server."""

    server: DeviceServer


def work(parent: Connection, unit: FarmDevice, link: Link, host: str, ports: str) -> None:
    """Serve a device until the scheduler is gone. Send each change of state to the parent, as a line to log."""
    with Farm(link):  # which refuses another release
        server = DeviceServer(unit, link)
    server.test()
    with tempfile.TemporaryDirectory(prefix="gpuval-") as scratch:
        # Not asyncio.run, which at Ctrl-C would wait for the work in hand.
        asyncio.new_event_loop().run_until_complete(_serve(parent, server, link, host, ports, scratch))


async def _serve(parent: Connection, server: DeviceServer, link: Link, host: str, ports: str, scratch: str) -> None:
    security = tune(link)
    worker = _Worker(
        link.url,
        host=f"[{host}]" if ":" in host else host,
        port=ports,
        protocol="tls",
        security=security,
        nthreads=len(LANES),
        resources=dict.fromkeys(LANES, 1),
        memory_limit=0,
        death_timeout=SILENT_SECONDS,
        local_directory=scratch,
        startup_information={"gpuval": lambda _: msgspec.msgpack.encode(server.unit)},
        metrics={"gpuval": lambda _: (server.unit.aside, server.done, tuple(server.steps.copy().items()))},
    )
    worker.server = server
    try:
        await worker
    except (OSError, RuntimeError, ValueError) as error:
        parent.send(f"could not join: {error.__cause__ or error}")
        return
    server.unit, told = replace(server.unit, address=worker.address), None
    while worker.status is Status.running:
        if told != (told := server.unit.aside):
            parent.send(f"set aside: {told}" if told else "ready")
        with suppress(TimeoutError):
            await asyncio.wait_for(worker.finished(), _RETEST_SECONDS if told else 1)  # type: ignore[no-untyped-call]
        if told:
            await asyncio.to_thread(server.test)
    parent.send("lost the scheduler")
