"""Reads back what `--json` wrote, in any release."""

from pathlib import Path

import msgspec
from msgspec import Struct

from gpuval.base.errors import InputError
from gpuval.base.files import read_text
from gpuval.base.not_checked import NotChecked
from gpuval.results.result import Result
from gpuval.results.run_record import DeviceDetails, RunRecord

SCHEMA = 1


class _Probed(Struct):
    """A device in the probe's report, which told its driver before reports had a record of the run."""

    device: str
    driver: str


class SavedReport(Struct, frozen=True):
    """The JSON report of a command that runs shaders."""

    results: tuple[Result, ...]
    run: RunRecord | None = None  # the first release wrote none
    not_checked: tuple[NotChecked, ...] = ()
    devices: tuple[_Probed, ...] = ()

    def details(self, device: str) -> list[DeviceDetails]:
        """Empty if the report does not tell."""
        if self.run:
            return list(self.run.only(device).devices)
        return [DeviceDetails(name=device, driver=each.driver) for each in self.devices if each.device == device]


class _ReportHeader(Struct):
    """The part of a report that every schema has."""

    schema: int


def read_report(path: Path) -> SavedReport:
    text = read_text(path)
    try:
        if (schema := msgspec.json.decode(text, type=_ReportHeader).schema) != SCHEMA:
            raise InputError(f"{path}: schema {schema} is not one that this gpuval knows; upgrade gpuval")
        return msgspec.json.decode(text, type=SavedReport)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not a whole report as this gpuval's --json writes them: {error}") from None
