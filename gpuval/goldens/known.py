"""Reads known-failures.toml, the list of failures that should not turn a run red, and applies it to Results."""

import dataclasses
import sys
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import replace

from gpuval.base.errors import InputError
from gpuval.cases.case import check_keys
from gpuval.cases.toml import read_toml, typed
from gpuval.compare.arrays import Tolerance
from gpuval.goldens.places import KNOWN_FAILURES, list_keys
from gpuval.pool.settings import Settings
from gpuval.results.result import FINDINGS, DoubtKind, Result, Verdict
from gpuval.runtime.devices import Device

KNOWN_VERSION = 1
_Text = Annotated[str, Meta(pattern=r"\S")]
_Size = Annotated[float, Meta(gt=0, le=sys.float_info.max)]


class KnownFailure(Struct, frozen=True):
    """One entry of the list."""

    shader: _Text  # a path from the project's root, in which * and ? are wild
    device: _Text  # as -d takes it, but not an index
    reason: _Text
    verdict: Verdict | None = None
    # With any of these, it excuses only differences that such a tolerance would accept.
    ulp: Annotated[int, Meta(ge=1, lt=1 << 62)] | None = None
    atol: _Size | None = None
    rtol: _Size | None = None
    vulkan: bool | None = None

    @property
    def bound(self) -> str:
        """Return the entry's bound as the file spells it, or "" if it has none."""
        given = ((name, getattr(self, name)) for name in ("ulp", "atol", "rtol", "vulkan"))
        return ", ".join(f"{name} = {str(value).lower()}" for name, value in given if value)

    def widen(self, tolerance: Tolerance) -> Tolerance:
        """Return a tolerance that also accepts all within this entry's bound."""
        return dataclasses.replace(
            tolerance,
            ulp=max(tolerance.ulp, self.ulp or 0),
            atol=max(tolerance.atol, self.atol or 0),
            rtol=max(tolerance.rtol, self.rtol or 0),
            vulkan=tolerance.vulkan or bool(self.vulkan),
        )

    def is_on(self, device: Device) -> bool:
        return self.device.casefold() == "all" or device.matches(self.device)

    def excuses(self, verdict: Verdict) -> bool:
        if self.bound:
            return verdict is Verdict.DIFFERS
        return verdict is self.verdict if self.verdict else verdict in FINDINGS


def find_known_failures(path: Path, settings: Settings) -> list[KnownFailure]:
    """Return the entries that name this file, for any device."""
    keys = [key.as_posix() for key in list_keys(path, settings)]
    listed = read_toml(settings.goldens_folder / KNOWN_FAILURES, _parse_list)
    return [each for each in listed if any(key == each.shader or fnmatchcase(key, each.shader) for key in keys)]


def _parse_list(document: dict[str, Any]) -> list[KnownFailure]:
    if (version := document.get("version", KNOWN_VERSION)) != KNOWN_VERSION:
        raise InputError(f"version {version!r} is not one that this gpuval knows; upgrade gpuval")
    check_keys(document, ("version", "failure"))
    for table in typed("failure", document.get("failure", []), list[dict[str, Any]]):
        check_keys(table, KnownFailure.__struct_fields__, "failure.")
    failures: list[KnownFailure] = typed("failure", document.get("failure", []), list[KnownFailure])
    for each in failures:
        if each.vulkan is False:
            raise InputError("failure.vulkan is a bound, so it is true or left out")
        if each.bound and each.verdict not in (None, Verdict.DIFFERS):
            raise InputError(f"{each.bound} bounds a difference, so it cannot go with the verdict {each.verdict}")
    return [replace(each, shader=each.shader.replace("\\", "/").removeprefix("./")) for each in failures]


# Checks again on one device, with each tolerance widened by this entry's bound.
Recheck = Callable[[Device, KnownFailure], list[Result]]


def apply_known_failures(
    result: Result, failures: Sequence[KnownFailure], device: Device, partial: bool, recheck: Recheck
) -> Result:
    """Mark a Result as known if the list excuses it, or note that a listed failure passes now.

    `partial` says that the check left out something, such as a golden, in which the listed failure may lie.
    """
    listed = [each for each in failures if each.is_on(device)]
    if excuses := [each for each in listed if each.excuses(result.verdict)]:
        if unbounded := [each for each in excuses if not each.bound]:
            return replace(result, known=unbounded[0].reason)
        return _apply_bounds(result, excuses, device, recheck)
    passes = result.verdict in (Verdict.SAME, Verdict.FIXED, Verdict.INTENDED) and not (result.doubts or partial)
    if not (listed and passes):
        return result
    note = f"listed in {KNOWN_FAILURES}, but passes now; take it off the list"
    # An excuse would also cover `intended` under --strict, which nobody listed.
    known = "" if result.verdict is Verdict.INTENDED else listed[0].reason
    return replace(result, known=known, notes=(*result.notes, note))


def _apply_bounds(result: Result, excuses: list[KnownFailure], device: Device, recheck: Recheck) -> Result:
    """Excuse a difference if it passes a second check under an entry's bound.

    The first check's witness cannot tell that: it is of one input, and a check may end at its first finding.
    """
    for entry in excuses:
        again = next(iter(recheck(device, entry)), result)
        unsure = any(doubt.kind in (DoubtKind.UNCONFIRMED, DoubtKind.UNJUDGED) for doubt in again.doubts)
        is_complete = again.runs and not (unsure or again.out_of_time)
        if is_complete and again.verdict not in (*FINDINGS, Verdict.ERROR, Verdict.UNSTABLE):
            return replace(result, known=f"{entry.reason} (within {entry.bound})")
    if again.verdict in FINDINGS:
        result, outcome = again, "goes beyond that"
    else:
        outcome = f"could not be shown to stay within that: {again.reason}"
    return replace(result, notes=(*result.notes, f"{KNOWN_FAILURES} lists it with {entry.bound}, and it {outcome}"))
