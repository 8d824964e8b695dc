"""What changed from one run to another. Whatever the second run did not test counts against it.

Results are paired by the file's path, or else by name; an absolute path pairs with a relative one that it ends with.
Devices are paired by name, then by serial, then by model and driver, and last by their names without version numbers,
each only where it leaves no choice.

A result *fails worse* if it has another kind of finding or more hazards, if it is newly beyond what Vulkan allows, if
another output or `EXPECT` is wrong, or if an output is further off, is newly NaN or infinite, or has over twice the
wrong elements.
"""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from enum import StrEnum

from msgspec import Struct

from gpuval.base.frame_step import FrameStep
from gpuval.results.commands import input_of, judging_options
from gpuval.results.hazards import HazardKind
from gpuval.results.result import FINDINGS, DifferenceClass, Result, Verdict, WrongOutput
from gpuval.results.run_record import DeviceDetails
from gpuval.results.saved_report import SavedReport

_SPREAD = 2  # how many times more elements make a finding worse; rounding moves a few either way


class ChangeKind(StrEnum):
    """How the result of one shader on one device changed, the most urgent first."""

    NEWLY_FAILING = "newly failing"
    WORSE = "fails worse"
    UNTESTED = "no longer tested"
    GONE = "gone"
    NEW_DOUBT = "new doubt"
    LEGAL = "legal difference"
    CURED = "cured"
    OTHER = "other verdict"
    NEW = "new"
    STILL_FAILING = "still failing"
    AS_BEFORE = "as before"


class ResultChange(Struct, frozen=True, kw_only=True):
    """One shader on one device, in both runs."""

    kind: ChangeKind
    name: str
    device: str  # its name in the second run, if it is there
    before: Verdict | None
    after: Verdict | None
    reason: str = ""
    known: str = ""
    step: FrameStep | None = None

    def fails(self, strict: bool) -> bool:
        red = ChangeKind.NEWLY_FAILING, ChangeKind.WORSE, ChangeKind.UNTESTED, ChangeKind.GONE
        return not self.known and (self.kind in red or (strict and self.kind is ChangeKind.NEW_DOUBT))


class DeviceChange(Struct, frozen=True, kw_only=True):
    """One device in both runs. A name is None for the run that lacks it, and a driver is empty if it is not told."""

    before: str | None
    after: str | None
    driver_before: str
    driver_after: str


class Changes(Struct, frozen=True):
    """Two runs, side by side."""

    devices: list[DeviceChange]
    results: list[ResultChange]
    options: tuple[str, ...] = ()  # each way in which the two runs judged a shader differently

    def exit_code(self, strict: bool) -> int:
        if any(each.fails(strict) for each in self.results):
            return 1
        return 0 if any(_tested(each.before) and _tested(each.after) for each in self.results) else 2


def changes_between(old: SavedReport, new: SavedReport) -> Changes:
    before, after = _by_device(old), _by_device(new)
    passed_over = {each.name: f"passed over: {each.reason}" for each in new.not_checked}
    devices, results, options = [], [], set[str]()
    for was, now in _paired(old, new):
        drivers = {"driver_before": _driver(old, was), "driver_after": _driver(new, now)}
        devices += [DeviceChange(before=was, after=now, **drivers)] if was or now else []
        earlier, later = before.get(was, {}), after.get(now, {})
        earlier = _named_as(earlier, later)
        for name in earlier | later:
            one, two = earlier.get(name), later.get(name)
            options.add(_other_options(one, two) if one and two else "")
            kind = _kind(one, two)
            reason = _reason(kind, one, two) if two else passed_over.get(name, "")
            results.append(
                ResultChange(
                    kind=kind,
                    name=name,
                    device=now or was or "",
                    before=one.verdict if one else None,
                    after=two.verdict if two else None,
                    reason=reason,
                    known=two.known if two and (_fails(two) or two.in_doubt) else "",
                    step=(two or earlier[name]).step,
                )
            )
    results.sort(key=lambda each: list(ChangeKind).index(each.kind))
    return Changes(devices, results, tuple(sorted(options - {""})))


def _named_as(earlier: dict[str, Result], later: dict[str, Result]) -> dict[str, Result]:
    """One file has one name where it is typed, and another where its folder is."""
    if earlier.keys() == later.keys():
        return earlier
    olds, news = ({name: input_of(result) for name, result in side.items()} for side in (earlier, later))
    olds = _spelt_like(olds, news.values())
    news = _spelt_like(news, olds.values())
    old_counts, new_counts = Counter(olds.values()), Counter(news.values())
    by_path = {path: name for name, path in news.items() if path and old_counts[path] == new_counts[path] == 1}
    renamed = {by_path.get(path, name): earlier[name] for name, path in olds.items()}
    return renamed if len(renamed) == len(earlier) else earlier


def _spelt_like(paths: dict[str, str], others: Iterable[str]) -> dict[str, str]:
    """An absolute path becomes the longest of the others that it ends with."""
    known = set(others)

    def spelt(path: str) -> str:
        tails = (path.split("/", at)[-1] for at in range(path.count("/") + 1) if path.startswith("/"))
        return next((tail for tail in tails if tail in known), path)

    return {name: spelt(path) for name, path in paths.items()}


def _other_options(old: Result, new: Result) -> str:
    if not (old.command and new.command) or old.command == new.command:
        return ""
    was, now = judging_options(old), judging_options(new)
    changed = {"with": now - was, "without": was - now}
    return ", ".join(f"{word} {' '.join(sorted(flags))}" for word, flags in changed.items() if flags)


def _by_device(report: SavedReport) -> dict[str | None, dict[str, Result]]:
    """Where a shader has several results on one device, as in `bless`, the worst stands for them."""
    found: dict[str | None, dict[str, Result]] = {}
    for result in sorted(report.results, key=lambda each: (not each.fails(), list(Verdict).index(each.verdict))):
        found.setdefault(result.device, {}).setdefault(result.name, result)
    return {device: {each.name: each for each in sorted(own.values(), key=_place)} for device, own in found.items()}


def _place(result: Result) -> tuple[str, int]:
    """Return the key that sorts results by name, and the steps of a frame by their events."""
    return (result.step.frame, result.step.event) if result.step else (result.name, 0)


def _paired(old: SavedReport, new: SavedReport) -> Iterator[tuple[str | None, str | None]]:
    """A device's name may hold its driver's version, so those left over are paired by ever weaker signs."""
    olds, news = (dict.fromkeys(result.device for result in report.results) for report in (old, new))
    signs: tuple[Callable[[str, list[DeviceDetails]], Hashable], ...] = (
        lambda name, _: (name,),
        lambda _, details: frozenset(each.serial for each in details if each.serial),
        lambda _, details: frozenset((each.model, each.driver, each.driver_version) for each in details if each.model),
        lambda name, _: re.sub(r" \[.*\]$|\d+(\.\d+)+", "", name) if not name.startswith("adb:") else "",
    )
    for sign in signs:
        groups: dict[Hashable, tuple[list[str], list[str]]] = {}
        for side, (report, names) in enumerate(((old, olds), (new, news))):
            for name in names:
                groups.setdefault(sign(name, report.details(name)), ([], []))[side].append(name)
        for key, (was, now) in groups.items():
            if key and len(was) == len(now) == 1:
                del olds[was[0]], news[now[0]]
                yield was[0], now[0]
    yield from ((name, None) for name in olds)
    yield from ((None, name) for name in news)


def _driver(report: SavedReport, device: str | None) -> str:
    details = report.details(device) if device else ()
    return ", ".join(dict.fromkeys(f"{each.driver} {each.driver_version}".strip() for each in details))


def _fails(result: Result) -> bool:
    return result.verdict in FINDINGS or result.verdict is Verdict.ERROR


def _tested(verdict: Verdict | None) -> bool:
    return verdict in FINDINGS or verdict in (Verdict.SAME, Verdict.FIXED, Verdict.INTENDED, Verdict.PORTABLE)


def _kind(old: Result | None, new: Result | None) -> ChangeKind:
    if not new:
        return ChangeKind.GONE
    if not old:
        return ChangeKind.NEWLY_FAILING if _fails(new) else ChangeKind.NEW
    if _tested(old.verdict) and not _tested(new.verdict):
        return ChangeKind.UNTESTED
    if _fails(new):
        if not _fails(old) or _tested(new.verdict) > _tested(old.verdict) or (old.known and not new.known):
            return ChangeKind.NEWLY_FAILING
        return ChangeKind.WORSE if old.verdict is not new.verdict or _growth(old, new) else ChangeKind.STILL_FAILING
    if old.verdict in FINDINGS and not new.doubts:
        return ChangeKind.NEW_DOUBT if _other_options(old, new) else ChangeKind.CURED
    if new.in_doubt and (not old.in_doubt or old.verdict is not new.verdict):
        return ChangeKind.NEW_DOUBT
    if old.verdict is not new.verdict:
        return ChangeKind.OTHER
    return ChangeKind.LEGAL if new.legal_difference and not old.legal_difference else ChangeKind.AS_BEFORE


def _growth(old: Result, new: Result) -> str:
    """How a finding of one verdict has grown. Empty if it has not."""
    if more := sorted({each.kind for each in new.hazards if not each.extreme} - {each.kind for each in old.hazards}):
        return f"a new kind of hazard: {', '.join(more)}"
    had, has = _count_hazards(old), _count_hazards(new)
    if more := sorted(has - had):
        return f"more hazards: {', '.join(more)}"
    if new.verdict in (Verdict.CRASH, Verdict.TIMEOUT):  # it has no values, and an older report gives it no witness
        return ""
    if not (new.witness and (was := old.witness)):
        return new.reason if new.witness or old.witness else ""
    now = new.witness
    if now.difference is DifferenceClass.BEYOND and was.difference not in (None, DifferenceClass.BEYOND):
        bound = "gpuval's own bound" if now.own_bounds else "what Vulkan allows"
        return f"now beyond {bound}, and was {was.difference}"
    if was.max_ulp is not None and (now.max_ulp is None or now.max_ulp > was.max_ulp):
        return f"differs {now.describe_size() or 'by more'}, and before {was.describe_size() or 'by less'}"
    # A report of the first release does not tell its outputs.
    grown = (_output_growth(name, was.outputs.get(name), each) for name, each in now.outputs.items() if was.outputs)
    return next(filter(None, grown), "")


def _count_hazards(result: Result) -> Counter[HazardKind]:
    """Count the places of the hazards that are not extreme, by kind."""
    return Counter(each.kind for each in result.hazards if not each.extreme for _ in (each.location, *each.also))


def _output_growth(name: str, was: WrongOutput | None, now: WrongOutput) -> str:
    if not was:
        return f"{name} is wrong, and was not in the finding before"
    if (now.distance or 0) > (was.distance or 0):
        return f"{name} is off by up to {now.distance:,} steps, and was by {was.distance or 0:,}"
    if now.not_finite and not was.not_finite:
        return f"{name} now differs by a NaN or an infinity"
    if now.differing > _SPREAD * was.differing:
        return f"{now.differing:,} elements of {name} are wrong, and {was.differing:,} before"
    return ""


def _reason(kind: ChangeKind, old: Result | None, new: Result) -> str:
    if old and kind is ChangeKind.NEW_DOUBT and old.verdict in FINDINGS and not new.doubts:
        return f"passes, but was checked {_other_options(old, new)}"
    return _growth(old, new) if old and kind is ChangeKind.WORSE and old.verdict is new.verdict else new.reason
