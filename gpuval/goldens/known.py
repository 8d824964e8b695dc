"""The checked-in list of failures that are known, and that should not turn a run red."""

from collections.abc import Sequence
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
from gpuval.results.result import FINDINGS, Result, Verdict
from gpuval.runtime.devices import Device

KNOWN_VERSION = 1
_Text = Annotated[str, Meta(pattern=r"\S")]


class KnownFailure(Struct, frozen=True):
    """One entry of the list."""

    shader: _Text  # a path from the project's root, in which * and ? are wild
    device: _Text  # as -d takes it, but not an index
    reason: _Text
    verdict: Verdict | None = None

    def is_on(self, device: Device) -> bool:
        return self.device.casefold() == "all" or device.matches(self.device)

    def excuses(self, verdict: Verdict) -> bool:
        return verdict is self.verdict if self.verdict else verdict in FINDINGS


def failures_of(path: Path, settings: Settings) -> list[KnownFailure]:
    keys = [key.as_posix() for key in keys_of(path, settings)]
    listed = read_toml(settings.goldens_folder / KNOWN_FAILURES, _failures)
    return [each for each in listed if any(key == each.shader or fnmatchcase(key, each.shader) for key in keys)]


def _failures(document: dict[str, Any]) -> list[KnownFailure]:
    if (version := document.get("version", KNOWN_VERSION)) != KNOWN_VERSION:
        raise InputError(f"version {version!r} is not one that this gpuval knows; upgrade gpuval")
    check_keys(document, ("version", "failure"))
    for table in typed("failure", document.get("failure", []), list[dict[str, Any]]):
        check_keys(table, KnownFailure.__struct_fields__, "failure.")
    failures: list[KnownFailure] = typed("failure", document.get("failure", []), list[KnownFailure])
    return [replace(each, shader=each.shader.replace("\\", "/").removeprefix("./")) for each in failures]


def excused(
    results: Sequence[Result], failures: Sequence[KnownFailure], devices: Sequence[Device], partial: bool
) -> list[Result]:
    """`partial` says that the check left out something that the failure may lie in."""
    listed = {device.name: [each for each in failures if each.is_on(device)] for device in devices}
    return [_excused(result, listed.get(result.device, []), partial) for result in results]


def _excused(result: Result, listed: list[KnownFailure], partial: bool) -> Result:
    if excuse := next((each for each in listed if each.excuses(result.verdict)), None):
        return replace(result, known=excuse.reason)
    passes = result.verdict in (Verdict.SAME, Verdict.FIXED, Verdict.INTENDED) and not (result.doubts or partial)
    if not (listed and passes):
        return result
    note = f"listed in {KNOWN_FAILURES}, but passes now; take it off the list"
    # An excuse would also cover `intended` under --strict, which nobody listed.
    known = "" if result.verdict is Verdict.INTENDED else listed[0].reason
    return replace(result, known=known, notes=(*result.notes, note))
