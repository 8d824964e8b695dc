"""`gpuval farm`"""

import re
import socket
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from gpuval.base.errors import InputError
from gpuval.base.processes.signals import STOP_SIGNALS
from gpuval.cli.options import Tls, join_farm
from gpuval.farm.link import DEFAULT_ADDRESS, Link, require_dask
from gpuval.farm.roster import FarmDevice
from gpuval.report.console import columns, print_lines
from gpuval.report.files import check_report_paths
from gpuval.report.json import write_document
from gpuval.report.text import printable
from gpuval.results.run_record import this_run
from gpuval.runtime.devices import select_devices

command = typer.Typer(help="Use the devices of many hosts.", no_args_is_help=True, rich_markup_mode=None)

Address = Annotated[str, Argument(metavar="[ADDRESS]", help="The scheduler's HOST:PORT.")]


def _say(line: str) -> None:
    print(printable(line), flush=True)


@command.callback()
def _begin() -> None:
    STOP_SIGNALS.allow()


@command.command()
def scheduler(
    address: Address = DEFAULT_ADDRESS,
    tls: Tls = None,
    patience: Annotated[
        int,
        Option(metavar="SECONDS", min=0, help="How long work waits when no device of its model and driver is left."),
    ] = 60,
) -> None:
    """Hand out the work of clients to workers."""
    link = Link.parse(address, tls, "scheduler")
    require_dask()
    from gpuval.farm.scheduler import schedule

    with suppress(KeyboardInterrupt):
        schedule(link, patience, lambda bound: _say(f"listening on {bound}"))


@command.command()
def worker(
    address: Address = DEFAULT_ADDRESS,
    tls: Tls = None,
    device: Annotated[
        list[str] | None, Option("-d", "--device", metavar="DEVICE", help="Offer only these. Repeatable.")
    ] = None,
    jobs: Annotated[int, Option("-j", "--jobs", metavar="N", min=1, help="Copies of each software device.")] = 1,
    name: Annotated[str | None, Option("--name", metavar="NAME", help="In place of the host's name.")] = None,
    ports: Annotated[str, Option(metavar="FIRST:LAST", help="Where to listen, one port a device.")] = "0",
) -> None:
    """Offer this host's devices, phones included."""
    if not re.fullmatch(r"\d{1,5}(:\d{1,5})?", ports) or max(map(int, ports.split(":"))) > 0xFFFF:
        raise InputError(f"--ports takes a range such as 9000:9020, not {ports!r}")
    link = Link.parse(address, tls, "worker")
    require_dask()
    from gpuval.farm.host import offer

    devices = select_devices(device or ["all"])
    host, units = printable(name or socket.gethostname()), []
    for each in devices:
        if each.remote and each.problem:
            _say(f"not offered: {each.problem}")
        elif each.software and not (each.remote or each.is_broken_driver):
            units += [FarmDevice(host, each)] * jobs
        else:  # a broken driver is offered too, so that a client's run on all devices fails on it
            units.append(FarmDevice(host, each))
    if not units:
        raise InputError("this host has no device to offer")
    with suppress(KeyboardInterrupt):
        offer(units, link, ports, _say)


@command.command()
def status(
    address: Address = DEFAULT_ADDRESS,
    tls: Tls = None,
    json: Annotated[Path | None, Option("--json", metavar="FILE", help="Also write the list here.")] = None,
) -> None:
    """List the farm's devices, and what each is doing."""
    check_report_paths(json)
    with join_farm(address, tls) as farm:
        roster = farm.roster
        run = this_run(farm.details(roster.kinds()))
    pairs = [(kind, unit) for kind in roster.kinds() for unit in (*roster.serving(kind), *roster.gone_like(kind))]
    rows = [
        {
            "index": kind.index,
            "name": kind.name,
            "driver": f"{kind.driver} {kind.driver_version}",
            "host": str(unit),
            "done": unit.done,
            "state": _state(unit),
        }
        for kind, unit in pairs
    ]
    table = [list(rows[0]), *(list(map(str, row.values())) for row in rows)] if rows else [["The farm has no device."]]
    print_lines(list(columns([[(cell, "") for cell in row] for row in table])))
    if json:
        write_document(json, {"schema": 1, "run": run, "devices": rows})


def _state(unit: FarmDevice) -> str:
    if unit.left:
        return f"gone since {unit.left}"
    return f"set aside: {unit.aside}" if unit.aside else f"{unit.queued} in hand" if unit.queued else "idle"


@command.command()
def certify(
    folder: Annotated[Path, Argument(metavar="DIR", help="A new folder.")],
    days: Annotated[int, Option(metavar="N", min=1, max=36500, help="How long they are valid.")] = 825,
) -> None:
    """Make the certificates for mutual TLS."""
    require_dask()
    from gpuval.farm.certificates import certify

    certify(folder, days)
    _say(f"Made {folder}. Give each host ca.pem and its own of scheduler.pem, worker.pem and client.pem.")
