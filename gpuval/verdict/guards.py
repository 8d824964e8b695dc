"""Finds what a check left untested. Each guard reads a Ledger and yields doubts; `same` needs all to yield none."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec.structs import replace

from gpuval.instrument.faults import Fault
from gpuval.results.failures import Failed
from gpuval.results.places import list_places, merge_places
from gpuval.results.result import Doubt, DoubtKind
from gpuval.verdict.ledger import (
    Accepted,
    Compared,
    ComputedAlike,
    Extent,
    Ledger,
    OpenGoals,
    Rejected,
    Unobserved,
    Wanted,
    all_targets,
)

Guard = Callable[[Ledger], Iterator[Doubt]]
_PLACES_NAMED = 6  # in one doubt; the Result lists them all


def in_order(doubts: Iterable[Doubt]) -> tuple[Doubt, ...]:
    """Return each doubt once, with the most serious kind first."""
    return tuple(sorted(dict.fromkeys(doubts), key=lambda doubt: list(DoubtKind).index(doubt.kind)))


def find_commonest_fault(rejected: Sequence[Rejected]) -> Fault | None:
    """Return the fault for which the most inputs were rejected."""
    counts = Counter[Fault]()
    for inputs in rejected:
        counts[inputs.fault] += inputs.count
    return counts.most_common(1)[0][0] if counts else None


def explain_no_run(entry: str, rejected: Sequence[Rejected]) -> Doubt:
    """Say why an entry point has no run that counts."""
    fault = find_commonest_fault(rejected)
    if not fault:
        return Doubt(DoubtKind.UNREACHED, f"{entry} never ran to a comparison")
    if fault.kind == "driver":
        return Doubt(DoubtKind.UNSUPPORTED, f"the instrumented copy does not run: {fault.text}")
    kind = DoubtKind.UNSUPPORTED if fault.kind == "loop" else DoubtKind.UNDEFINED
    return Doubt(kind, f"on every input tried, {fault.text}")


def explain_lost_inputs(rejected: Sequence[Rejected]) -> Iterator[Doubt]:
    """Yield a doubt if the driver failed on the instrumented copy for some of these inputs."""
    lost = [inputs for inputs in rejected if inputs.fault.kind == "driver"]
    if lost:
        yield Doubt(DoubtKind.UNTRACED, f"some inputs were lost, as the instrumented copy failed: {lost[0].fault.text}")


def _find_uncompared_entries(ledger: Ledger) -> list[str]:
    runs = ledger.all(Compared)
    uncompared = [entry for entry in ledger.entries if not any(entry in run.entries for run in runs)]
    if not runs and not uncompared:
        return ["the shader"]
    return uncompared


def _wrote_anything(ledger: Ledger) -> bool:
    return any(run.wrote for run in ledger.all(Compared))


def doubt_failed_parts(ledger: Ledger) -> Iterator[Doubt]:
    """Doubt each part of the check that could not run, such as an entry point that the device does not support."""
    for failed in ledger.all(Failed):
        yield from failed.doubts


def repeat_recorded_doubts(ledger: Ledger) -> Iterator[Doubt]:
    """Yield the doubts that the engine recorded as it came upon them."""
    yield from ledger.all(Doubt)


def doubt_uncompared_entries(ledger: Ledger) -> Iterator[Doubt]:
    """Doubt an entry point that was never compared, unless a failure already says why."""
    uncompared = _find_uncompared_entries(ledger)
    if uncompared and not ledger.all(Failed):
        yield explain_no_run(uncompared[0], ledger.all(Rejected))


def doubt_untraced_inputs(ledger: Ledger) -> Iterator[Doubt]:
    """Doubt a check that compared some inputs, and lost others to a failure of the instrumented copy."""
    if not _find_uncompared_entries(ledger):
        yield from explain_lost_inputs(ledger.all(Rejected))


def doubt_no_output(ledger: Ledger) -> Iterator[Doubt]:
    """Doubt a shader, or one of its entry points, that wrote no defined value in any run."""
    if not ledger.must_write:
        return
    every_run = ledger.all(Compared)
    runs_by_entry = [[run for run in every_run if entry in run.entries] for entry in ledger.entries]
    for runs in (every_run, *runs_by_entry):
        if runs and not any(run.wrote for run in runs):
            yield _explain_no_output(ledger, runs)


def _explain_no_output(ledger: Ledger, runs: Sequence[Compared]) -> Doubt:
    if any(run.all_undefined for run in runs):
        text = "all that the original writes depends on undefined values"
        cause = next((run.undefined_by for run in runs if run.undefined_by), "")
        return Doubt(DoubtKind.UNDEFINED, f"{text}: {cause}" if cause else text)
    fault = find_commonest_fault(ledger.all(Rejected))
    if fault and any(extent.writers for extent in ledger.all(Extent)):
        return Doubt(DoubtKind.UNDEFINED, f"on every input that writes, {fault.text}")
    return Doubt(DoubtKind.UNWRITTEN, "the shader wrote nothing")


def doubt_unfilled_dispatch(ledger: Ledger) -> Iterator[Doubt]:
    """Doubt a kernel whose compared runs used much less of the dispatch than it can."""
    for extent in ledger.all(Extent):
        runs = [run for run in ledger.all(Compared) if run.wrote and extent.entry in run.entries]
        if runs and (text := extent.describe_shortfall(runs)):
            yield Doubt(DoubtKind.UNWRITTEN, text)


def doubt_missed_sites(ledger: Ledger) -> Iterator[Doubt]:
    """Doubt changed code that never ran, or ran only on inputs that could not show a fault."""
    sites = [code for code in ledger.must_run if not code.is_block]
    missed = [code for code in ledger.find_missed() if not code.is_block]
    if not missed or not _wrote_anything(ledger):
        return
    text = f"{len(missed)} of {len(sites)} sites never ran, the first at {missed[0].place}"
    fault = find_commonest_fault(ledger.all(Rejected))

    def ran_only_on(inputs: Sequence[Compared | Rejected]) -> bool:
        reached_there = all_targets(each.reached for each in inputs) - ledger.find_reached()
        return all(reached_there & site.in_original for site in missed)

    if fault and ran_only_on(ledger.all(Rejected)):
        yield Doubt(DoubtKind.UNDEFINED, f"{text}, but on inputs where {fault.text}")
    elif ran_only_on([run for run in ledger.all(Compared) if run.all_wide]):
        yield Doubt(DoubtKind.UNJUDGED, f"{text}, but on inputs where Vulkan allows nearly any result")
    elif ran_only_on(ledger.all(Compared)):
        yield Doubt(DoubtKind.UNDEFINED, f"{text}, but on inputs where all that the original writes is undefined")
    else:
        yield Doubt(DoubtKind.UNREACHED, text)


def doubt_missed_blocks(ledger: Ledger) -> Iterator[Doubt]:
    """Doubt a module that was rewritten throughout, if any of its blocks never ran."""
    blocks = sum(code.is_block for code in ledger.must_run)
    missed = [code for code in ledger.find_missed() if code.is_block]
    if missed and _wrote_anything(ledger):
        places = list_places(merge_places(code.place for code in missed), _PLACES_NAMED)
        text = f"most of the module was rewritten, and {len(missed)} of {blocks} blocks never ran, at {places}"
        yield Doubt(DoubtKind.UNREACHED, text)


def doubt_unobserved_values(ledger: Ledger) -> Iterator[Doubt]:
    """Doubt changed code that ran, if a fault in it would not have shown."""
    unobserved = [each for each in ledger.all(Unobserved) if not each.is_computed_alike]
    if not unobserved or not _wrote_anything(ledger):
        return
    first = unobserved[0]
    text = f"a fault at {first.place} would not show: it {first.cause}"
    (own_line,) = merge_places([first.place])
    others = merge_places(each.place for each in unobserved if merge_places([each.place]) != (own_line,))
    if others:
        text += f"; nor would one at {list_places(others, _PLACES_NAMED)}"
    yield Doubt(DoubtKind.UNOBSERVED, text)


def doubt_missed_states(ledger: Ledger) -> Iterator[Doubt]:
    """Doubt a change that only some pipeline state can show, if it never ran in that state."""
    runs = ledger.all(Compared)
    reached = ledger.find_reached()
    for wanted in ledger.all(Wanted):
        # A site that ran nowhere has a doubt already.
        if not replace(wanted, targets=wanted.targets & reached).is_met_by(runs):
            yield Doubt(DoubtKind.UNOBSERVABLE, wanted.text)


def doubt_wide_bounds(ledger: Ledger) -> Iterator[Doubt]:
    """Doubt an output that has a component whose values mostly passed by a bound that any value would meet."""
    written = Counter[tuple[str, int]]()
    wide = Counter[tuple[str, int]]()
    for accepted in ledger.all(Accepted):
        written[accepted.output, accepted.component] += accepted.written
        wide[accepted.output, accepted.component] += accepted.wide
    outputs = [output for (output, component), count in wide.items() if 2 * count > written[output, component]]
    if outputs:
        names = ", ".join(dict.fromkeys(outputs))
        text = f"most values of {names} differ where Vulkan allows nearly any, so they were not compared"
        yield Doubt(DoubtKind.UNJUDGED, text)


def _computes_alike(ledger: Ledger) -> bool:
    return any(each.everywhere for each in ledger.all(ComputedAlike))


def doubt_open_goals(ledger: Ledger) -> Iterator[Doubt]:
    """Doubt a search that left goals untried, unless a dry run has taken the paths in its place."""
    for goals in () if _computes_alike(ledger) else ledger.all(OpenGoals):
        more = f", and {goals.count - 1:,} more" if goals.count > 1 else ""
        text = f"the budget ended before the search had tried {goals.first}{more}; raise --budget"
        yield Doubt(DoubtKind.UNFINISHED, text)


def has_only_large_differences(ledger: Ledger) -> bool:
    """Tell whether most elements that passed as rounding are plainly different. Rounding leaves many small ones too."""
    counts = ledger.all(Accepted)
    return 2 * sum(each.far for each in counts) > sum(each.rounded for each in counts)


def doubt_large_differences(ledger: Ledger) -> Iterator[Doubt]:
    """Doubt a rewrite that acts only where the bounds are loose, as a new clamp on a sharp peak does."""
    if has_only_large_differences(ledger) and not _computes_alike(ledger) and not any(doubt_wide_bounds(ledger)):
        names = ", ".join(dict.fromkeys(each.output for each in ledger.all(Accepted) if each.far))
        text = f"the rewrite plainly changes {names}, though only on inputs where Vulkan allows that much"
        yield Doubt(DoubtKind.UNJUDGED, f"{text}; see them with --tolerance exact, or give the inputs a --range")


# These guards tell of what went wrong on the way, and apply even where there was nothing to compare.
MISHAP_GUARDS: tuple[Guard, ...] = (
    doubt_failed_parts,
    repeat_recorded_doubts,
    doubt_wide_bounds,
    doubt_untraced_inputs,
    doubt_open_goals,
)
# These tell whether anything was compared.
OUTPUT_GUARDS: tuple[Guard, ...] = (doubt_uncompared_entries, doubt_no_output)
# These tell whether the comparisons were enough.
COVERAGE_GUARDS: tuple[Guard, ...] = (
    *OUTPUT_GUARDS,
    doubt_unfilled_dispatch,
    doubt_missed_sites,
    doubt_missed_blocks,
    doubt_unobserved_values,
    doubt_missed_states,
    doubt_large_differences,
)
