"""The checked-in list of failures that are known, and that should not turn a run red."""

from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import replace

from gpuval.base.errors import InputError
from gpuval.cases.case import check_keys
from gpuval.cases.toml import read_toml, typed
from gpuval.checking.settings import Settings
from gpuval.goldens.places import KNOWN_FAILURES, keys_of
from gpuval.results.result import DOUBTS, FINDINGS, Result, Verdict
from gpuval.runner.devices import DevicePool
from gpuval.runtime.devices import Device

KNOWN_VERSION = 1
_Text = Annotated[str, Meta(pattern=r"\S")]


class Failure(Struct, frozen=True):
    shader: _Text  # a path from the project's root, in which * and ? are wild
    device: _Text  # as -d takes it, but not an index
    reason: _Text
    verdict: Verdict | None = None

    def is_on(self, device: Device) -> bool:
        return self.device.casefold() == "all" or device.matches(self.device)

    def excuses(self, verdict: Verdict) -> bool:
        return verdict is self.verdict if self.verdict else verdict in FINDINGS


def failures_of(path: Path, settings: Settings) -> list[Failure]:
    keys = [key.as_posix() for key in keys_of(path, settings)]
    listed = read_toml(settings.goldens_folder / KNOWN_FAILURES, _failures)
    return [each for each in listed if any(key == each.shader or fnmatchcase(key, each.shader) for key in keys)]


def _failures(document: dict[str, Any]) -> list[Failure]:
    if (version := document.get("version", KNOWN_VERSION)) != KNOWN_VERSION:
        raise InputError(f"version {version!r} is not one that this gpuval knows; upgrade gpuval")
    check_keys(document, ("version", "failure"))
    for table in typed("failure", document.get("failure", []), list[dict[str, Any]]):
        check_keys(table, Failure.__struct_fields__, "failure.")
    failures: list[Failure] = typed("failure", document.get("failure", []), list[Failure])
    return [replace(each, shader=each.shader.replace("\\", "/").removeprefix("./")) for each in failures]


def excused(
    failures: Sequence[Failure], prepared: Callable[[DevicePool], list[Result]], pool: DevicePool
) -> list[Result]:
    listed = {device.name: [each for each in failures if each.is_on(device)] for device in pool.devices}
    return [_excused(result, listed.get(result.device, [])) for result in prepared(pool)]


def _excused(result: Result, listed: list[Failure]) -> Result:
    if excuse := next((each for each in listed if each.excuses(result.verdict)), None):
        return replace(result, known=excuse.reason)
    if not listed or result.verdict in FINDINGS | (DOUBTS - {Verdict.INTENDED}) | {Verdict.ERROR}:
        return result
    note = f"listed in {KNOWN_FAILURES}, but passes now; take it off the list"
    # An excuse would also cover `intended` under --strict, which nobody listed.
    known = "" if result.verdict is Verdict.INTENDED else listed[0].reason
    return replace(result, known=known, notes=(*result.notes, note))
