"""Decides what a Result may still say, if its shader ran out of time."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpuval.base.deadline import Deadline
from gpuval.results.result import FINDINGS, Doubt, DoubtKind, Result, Verdict

_STILL_TRUE = (*FINDINGS, Verdict.ERROR, Verdict.UNSUPPORTED)  # more time would have changed none of these


def make_unfinished(name: str, device: str) -> Result:
    """Return the Result, for `mark_if_cut_short`, of a shader of which nothing is known."""
    return Result(name=name, device=device, verdict=Verdict.UNEXERCISED)


def mark_if_cut_short(results: list[Result], deadline: Deadline, consequence: str = "") -> list[Result]:
    """Mark all of a shader's Results if its time ran out. `consequence` is what the command then could not do."""
    if deadline.cut_while is None:
        return results
    ran_out = f"the time limit of {deadline.seconds:g} s ran out while {deadline.cut_while}"
    return [result if result.out_of_time else _mark(result, ran_out, consequence) for result in results]


def _mark(result: Result, ran_out: str, consequence: str) -> Result:
    """Add the doubt that says what was left undone, and take back any verdict that needed the whole work."""
    text = "; ".join(filter(None, (ran_out, *_describe_rest(result), consequence, "raise --time")))
    doubt = Doubt(DoubtKind.UNFINISHED, text)
    result = replace(result, out_of_time=True, doubts=(doubt, *result.doubts), cures=(), remedies=())
    if result.verdict in _STILL_TRUE:
        return result
    notes = (*result.notes, f"so far, {result.reason}") if result.verdict is Verdict.INTENDED else result.notes
    return replace(result, verdict=Verdict.UNEXERCISED, reason=text, notes=notes, workaround="", golden_stale=False)


def _describe_rest(result: Result) -> Iterator[str]:
    """Say how far the work had got, and which code had still to be tested."""
    if result.verdict is Verdict.DIFFERS:
        return  # the first clear difference ends a check in any case
    if result.runs:
        yield f"{result.runs:,} {'input was' if result.runs == 1 else 'inputs were'} tried"
    sites = sum(site.executed for site in result.sites), len(result.sites)
    counts = {"sites to reach": sites, "blocks to reach": result.blocks, "values to observe": result.observed}
    left = []
    for what, count in counts.items():
        done, total = count or (0, 0)
        if done < total:
            left.append(f"{total - done:,} of {total:,} {what}")
    if left:
        yield f"that leaves {', '.join(left)}"
