"""Two runs side by side, on the terminal."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping

from gpuval.report.console import Line, columns
from gpuval.report.steps import name_steps
from gpuval.report.text import plural, printable_lines
from gpuval.results.changes import ChangeKind, Changes, DeviceChange, ResultChange
from gpuval.results.result import FINDINGS
from gpuval.results.run_record import RunRecord

_COUNTED = (ChangeKind.NEW, ChangeKind.STILL_FAILING, ChangeKind.AS_BEFORE)  # and listed only if verbose
_OUTCOMES = {0: "OK", 1: "FAILED", 2: "NOTHING COMPARED"}


def changes_lines(changes: Changes, runs: Mapping[str, RunRecord | None], strict: bool, verbose: bool) -> list[Line]:
    """`runs` has the record of each run by its label."""
    lost = {each.before for each in changes.devices if each.after is None}
    shown = [each for each in changes.results if verbose or (each.kind not in _COUNTED and each.device not in lost)]
    head = columns(
        [
            *([(label, "dim"), (_run(run), "")] for label, run in runs.items()),
            *(_device(each, changes) for each in changes.devices),
            *([("other options", "bold yellow"), (f"the second run is {each}", "")] for each in changes.options),
        ]
    )
    counts = Counter(each.kind for each in changes.results)
    tally = ", ".join(f"{count:,} {kind}" for kind, count in counts.items()) or "neither run has a result"
    code = changes.exit_code(strict)
    groups = [[each] for each in shown] if verbose else _group_steps(shown)
    results = columns([list(_result(group, strict)) for group in groups])
    if shown:
        results.append([])
    return [*head, [], *results, [(f"{_OUTCOMES[code]}: {tally}", _style(bool(code)))]]


def _style(red: bool) -> str:
    return "bold red" if red else "bold green"


def _run(run: RunRecord | None) -> str:
    return f"{run.time}  {run.version} (build {run.build})  {run.command}" if run else "has no record of its run"


def _device(device: DeviceChange, changes: Changes) -> Line:
    if device.after is None:
        count = sum(each.device == device.before for each in changes.results)
        return [("device gone", "bold red"), (f"{device.before}, with {plural(count, 'result')}", "")]
    if device.before is None:
        return [("new device", "bold"), (f"{device.after}  {device.driver_after}".rstrip(), "")]
    name = device.after if device.before == device.after else f"{device.before} -> {device.after}"
    if not (device.driver_before and device.driver_after):
        drivers = f"{device.driver_before or 'not recorded'} -> {device.driver_after or 'not recorded'}"
        return [("driver", "dim"), (f"{name}: {drivers}", "")]
    if device.driver_before == device.driver_after:
        return [("same driver", "dim"), (f"{name}: {device.driver_after}", "")]
    return [("driver changed", "bold"), (f"{name}: {device.driver_before} -> {device.driver_after}", "")]


def _group_steps(changes: Iterable[ResultChange]) -> list[list[ResultChange]]:
    """Gather the steps of a frame that changed alike. Those that fail must also have the same shaders."""
    groups: dict[Hashable, list[ResultChange]] = {}
    for place, each in enumerate(changes):
        key: Hashable = place
        if each.step:
            shaders = each.step.shaders if FINDINGS & {each.before, each.after} else ()
            key = each.step.frame, shaders, each.device, each.kind, each.before, each.after, each.known
        groups.setdefault(key, []).append(each)
    return list(groups.values())


def _result(group: list[ResultChange], strict: bool) -> Iterator[tuple[str, str]]:
    change, others = group[0], [each.step for each in group[1:] if each.step]
    style = "bold red" if change.fails(strict) else "green" if change.kind is ChangeKind.CURED else "yellow"
    yield change.kind, style
    yield change.name, "bold"
    yield f"on {change.device}" if change.device else "", "cyan"
    told = [f"{change.before or '-'} -> {change.after or '-'}", printable_lines(change.reason)[0]]
    told += [change.known and f"known: {change.known}", f"also {name_steps(others)}" if others else ""]
    yield "; ".join(filter(None, told)), ""
