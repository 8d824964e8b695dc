"""`gpuval devices`."""

from pathlib import Path
from typing import Annotated

import msgspec
import typer

from gpuval.base.files import write_output
from gpuval.report.files import check_report_paths
from gpuval.runtime.devices import EMULATED_PHONE, Device, select_devices


def command(
    json: Annotated[Path | None, typer.Option("--json", metavar="FILE", help="Also write the list here.")] = None,
) -> None:
    """List every device: the system's, setup's, Chromium's SwiftShader and adb's."""
    check_report_paths(json)
    devices = select_devices(["all"])
    rows = [("", "name", "driver", "kind", "Vulkan", ""), *map(_row, devices)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
    print(f"-d {EMULATED_PHONE} is lavapipe with the limits and the precision of a phone.")
    if json:
        write_output(json, msgspec.json.format(msgspec.json.encode({"schema": 1, "devices": devices})) + b"\n")


def _row(device: Device) -> tuple[str, ...]:
    note = device.problem
    if device.pinned:
        note = "from gpuval setup"
    elif device.remote and not device.problem:
        note = ", also ".join((device.model, *device.other_names))
    driver = f"{device.driver} {device.driver_version}"
    return str(device.index), device.name, driver, device.kind, device.api_version, note
