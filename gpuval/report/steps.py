"""Gathers the steps of a frame that say the same. A frame has hundreds, and one fault shows in many of them."""

import re
from collections.abc import Hashable, Iterable, Sequence

from msgspec.structs import replace

from gpuval.base.frame_step import FrameStep
from gpuval.report.text import plural, printable_lines
from gpuval.results.result import FINDINGS, Result, Verdict

_NUMBER = re.compile(r"\b\d[\d,.]*\b")
_MOST_UNTRIMMED = 3  # steps of one kind
_MOST_RANGES = 16  # in a list of events that has to fit one line


def is_told_in_full(result: Result) -> bool:
    """Tell whether a step has more to say than its reason does."""
    if result.known:
        return False
    has_hazard = any(not hazard.extreme for hazard in result.hazards)
    evidence = result.witness, result.legal_difference, result.remedies, result.cures, result.cost, result.flaky
    return result.verdict in FINDINGS or result.verdict is Verdict.FIXED or has_hazard or any(evidence)


def is_grouped_by_cause(result: Result) -> bool:
    """Tell whether a step tested too little for its shaders to matter, as when it was not carried or drew nothing."""
    if is_told_in_full(result) or result.known:
        return False
    return result.in_doubt or result.is_error or result.verdict is Verdict.UNCHANGED


def describe_cause(result: Result) -> str:
    """Return a result's reason, with the doubts that this does not tell of."""
    doubts = (doubt.text for doubt in result.doubts if doubt.text not in result.reason)
    return "; ".join(filter(None, (result.reason, *doubts)))


def _find_cause(result: Result, step: FrameStep) -> Hashable:
    reason = _NUMBER.sub("", describe_cause(result))  # it may count pixels
    return step.frame, result.verdict, result.action, result.known, reason


def kind_of(result: Result) -> Hashable:
    """Return what the steps that are told together have in common, apart from their device."""
    assert result.step
    if is_grouped_by_cause(result):
        return _find_cause(result, result.step)
    shared = result.step.frame, result.verdict, result.action, result.known
    witness = result.witness or result.legal_difference
    fault = witness and (witness.difference, witness.original_from, witness.expected_from)
    return *shared, result.step.shaders, is_told_in_full(result), fault, result.cures, result.workaround


class FirstOfEachKind:
    """Picks what is worth a line while a run goes on: all but the steps that say what an earlier one has said.

    A step that has only its reason to tell counts as news if that reason is new, whatever its shaders.
    """

    def __init__(self, verbose: bool) -> None:
        self._verbose = verbose
        self._by_kind: dict[Hashable, list[Result]] = {}

    def pick(self, results: Iterable[Result]) -> list[Result]:
        picked = []
        for result in results:
            if result.step and not self._verbose:
                kind = kind_of(result) if is_told_in_full(result) else _find_cause(result, result.step)
                alike = self._by_kind.setdefault((kind, result.device), [])
                alike.append(result)
                if alike[1:]:
                    continue
            picked.append(result)
        return picked

    def list_repeats(self) -> list[tuple[Result, list[FrameStep]]]:
        """Return each step that was picked and stands for others, with those others."""
        groups = [(first, [each.step for each in rest if each.step]) for first, *rest in self._by_kind.values()]
        return [group for group in groups if group[1]]


def trim(result: Result) -> Result:
    """Return a step's result without its exact pictures and its bundle, which is saved by now."""
    return replace(result, pictures=(), bundle=b"", is_trimmed=True) if result.pictures or result.bundle else result


class RepeatTrimmer:
    """Trims all but the earliest steps of each kind as they come. Each holds megabytes that no page has room for."""

    def __init__(self) -> None:
        self._events: dict[Hashable, list[int]] = {}

    def trim_if_repeat(self, result: Result) -> Result:
        if not result.step:
            return result
        kept = self._events.setdefault((kind_of(result), result.device), [])
        if sum(event < result.step.event for event in kept) >= _MOST_UNTRIMMED:
            return trim(result)
        kept.append(result.step.event)
        return result


def describe_causes(results: Sequence[Result]) -> str:
    """Give the reasons of several steps in one line. A part that they do not all share names its first event."""
    parts = [printable_lines(describe_cause(result))[0].split("; ") for result in results]
    shared = set.intersection(*map(set, parts))
    told: dict[str, str] = {}
    for result, own in zip(results, parts, strict=True):
        assert result.step
        for part in filter(None, own):
            told.setdefault(_NUMBER.sub("", part), part if part in shared else f"at event {result.step.event}, {part}")
    return "; ".join(told.values())


def name_shaders(step: FrameStep) -> str:
    """Name a step's shaders as a command line does, such as "38e5ad32f9f0.vert + 113bd0f73626.frag"."""
    return " + ".join(shader.removesuffix(".spv") for shader in step.shaders)


def list_events(steps: Sequence[FrameStep], most: int = _MOST_RANGES) -> str:
    """List events as `--steps` takes them. Three or more steps that follow each other in the frame become a range."""
    runs: list[list[FrameStep]] = []
    for step in sorted(steps, key=lambda step: step.event):
        last = runs[-1][-1].index if runs else None
        if last is not None and step.index == last + 1:
            runs[-1].append(step)
        else:
            runs.append([step])
    ranges = [part for run in runs for part in ([run] if len(run) > 2 else [[step] for step in run])]
    texts = [f"{each[0].event}-{each[-1].event}" if len(each) > 1 else str(each[0].event) for each in ranges]
    left_out = sum(map(len, ranges[most:]))
    return ", ".join(texts[:most]) + (f" and {left_out:,} more" if left_out else "")


def name_steps(steps: Sequence[FrameStep]) -> str:
    """Say how many steps these are, and which."""
    if len(steps) == 1:
        return f"event {steps[0].event}"
    return f"{plural(len(steps), 'step')}, at events {list_events(steps)}"
