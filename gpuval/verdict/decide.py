"""From a ledger to a verdict. This is pure, and nothing else makes a passing verdict."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from gpuval.instrument.faults import Fault
from gpuval.results.failures import Failed
from gpuval.results.result import Doubt, DoubtKind, Verdict
from gpuval.verdict.element_class import ACCUSING, ElementClass
from gpuval.verdict.ledger import Accepted, Compared, Extent, Finding, Ledger, Rejected, Wanted

_VERDICT_OF = {
    DoubtKind.UNSUPPORTED: Verdict.UNSUPPORTED,
    DoubtKind.UNDEFINED: Verdict.UNSTABLE,
    DoubtKind.UNCONFIRMED: Verdict.UNSTABLE,
    DoubtKind.UNJUDGED: Verdict.UNSTABLE,
}  # any other doubt is `unexercised`


class Decision(Struct, frozen=True):
    """A verdict, why, and what it leaves in doubt."""

    verdict: Verdict
    reason: str = ""
    doubts: tuple[Doubt, ...] = ()
    basis: Finding | Failed | None = None


def decide(ledger: Ledger) -> Decision:
    failed = min(ledger.all(Failed), key=lambda each: list(Verdict).index(each.verdict), default=None)
    if finding := _heaviest(ledger, *ACCUSING):
        return Decision(Verdict.DIFFERS, finding.reason, basis=finding)
    hazards = [each for each in ledger.hazards or () if not each.extreme]
    if failed and not failed.doubts and not hazards:
        return Decision(failed.verdict, failed.reason, basis=failed)
    found = dict.fromkeys(doubt for guard in GUARDS for doubt in guard(ledger))
    doubts = tuple(sorted(found, key=lambda doubt: list(DoubtKind).index(doubt.kind)))
    if hazards:
        more = f", and {len(hazards) - 1} more" * (len(hazards) > 1)
        return Decision(Verdict.FRAGILE, f"{hazards[0].kind} at {hazards[0].location}{more}", doubts)
    if finding := _heaviest(ledger, ElementClass.CURED):
        return Decision(Verdict.FIXED, finding.reason, doubts, finding)
    if failed:
        return Decision(failed.verdict, failed.reason, doubts, failed)
    if finding := _heaviest(ledger, ElementClass.ALLOWED):
        counts = [each.allowed for each in ledger.all(Compared)]
        share = f"{sum(counts):,} output values in {sum(map(bool, counts))} of {len(counts)} runs"
        allowed = f"{share} differ, {finding.reason}"
        return Decision(Verdict.INTENDED, "; ".join([allowed, *(doubt.text for doubt in doubts[:1])]), doubts, finding)
    if doubts:
        return Decision(_VERDICT_OF.get(doubts[0].kind, Verdict.UNEXERCISED), doubts[0].text, doubts)
    remarks = dict.fromkeys([*ledger.remarks, *_accepted(ledger)])
    passing = Verdict.SAME if ledger.hazards is None else Verdict.PORTABLE
    return Decision(passing if ledger.asked else Verdict.UNCHANGED, "; ".join(remarks))


def _accepted(ledger: Ledger) -> Iterator[str]:
    rounded, special = (sum(getattr(each, kind) for each in ledger.all(Accepted)) for kind in ("rounded", "special"))
    if counts := [f"{rounded:,} by rounding"] * bool(rounded) + [f"{special:,} by special values"] * bool(special):
        yield f"values differ as Vulkan allows, {' and '.join(counts)}"


def _heaviest(ledger: Ledger, *kinds: ElementClass) -> Finding | None:
    return max((each for each in ledger.all(Finding) if each.kind in kinds), key=lambda each: each.weight, default=None)


def _commonest_fault(ledger: Ledger) -> Fault | None:
    counts = Counter[Fault]()
    for each in ledger.all(Rejected):
        counts[each.fault] += each.count
    return counts.most_common(1)[0][0] if counts else None


def _never_compared(ledger: Ledger) -> list[str]:
    ran = {entry for each in ledger.all(Compared) for entry in each.entries}
    return [entry for entry in ledger.entries if entry not in ran] or ["the shader"] * (not ledger.all(Compared))


def parts_that_failed(ledger: Ledger) -> Iterator[Doubt]:
    yield from (doubt for failed in ledger.all(Failed) for doubt in failed.doubts)


def doubts_on_record(ledger: Ledger) -> Iterator[Doubt]:
    """What was unconfirmed, unjudged or unobservable, as the engine came upon it."""
    yield from ledger.all(Doubt)


def entries_never_compared(ledger: Ledger) -> Iterator[Doubt]:
    if not ledger.asked or ledger.all(Failed) or not (idle := _never_compared(ledger)):
        return
    if not (fault := _commonest_fault(ledger)):
        yield Doubt(DoubtKind.UNREACHED, f"{idle[0]} never ran to a comparison")
    elif fault.kind == "driver":
        yield Doubt(DoubtKind.UNSUPPORTED, f"the instrumented copy does not run: {fault.text}")
    else:
        kind = DoubtKind.UNSUPPORTED if fault.kind == "loop" else DoubtKind.UNDEFINED
        yield Doubt(kind, f"on every input tried, {fault.text}")


def inputs_not_traced(ledger: Ledger) -> Iterator[Doubt]:
    lost = [each for each in ledger.all(Rejected) if each.fault.kind == "driver"]
    if lost and not _never_compared(ledger):
        yield Doubt(DoubtKind.UNTRACED, f"some inputs were lost, as the instrumented copy failed: {lost[0].fault.text}")


def nothing_written(ledger: Ledger) -> Iterator[Doubt]:
    compared = ledger.all(Compared)
    by_entry = [[each for each in compared if entry in each.entries] for entry in ledger.entries]
    for runs in (compared, *by_entry) if ledger.asked and ledger.must_write else ():
        if runs and not any(each.wrote for each in runs):
            if any(each.all_undefined for each in runs):
                causes = [f": {each.undefined_by}" for each in runs if each.undefined_by][:1]
                yield Doubt(
                    DoubtKind.UNDEFINED, "all that the original writes depends on undefined values" + "".join(causes)
                )
            elif (fault := _commonest_fault(ledger)) and any(each.writers for each in ledger.all(Extent)):
                yield Doubt(DoubtKind.UNDEFINED, f"on every input that writes, {fault.text}")
            else:
                yield Doubt(DoubtKind.UNWRITTEN, "the shader wrote nothing")


def little_written(ledger: Ledger) -> Iterator[Doubt]:
    for extent in ledger.all(Extent):
        runs = [each for each in ledger.all(Compared) if each.wrote and extent.entry in each.entries]
        if runs and (text := extent.shortfall(runs)):
            yield Doubt(DoubtKind.UNWRITTEN, text)


def sites_not_run(ledger: Ledger) -> Iterator[Doubt]:
    sites, idle = ([each for each in among if not each.is_block] for among in (ledger.must_run, ledger.missed()))
    if not idle or not any(each.wrote for each in ledger.all(Compared)):
        return
    text = f"{len(idle)} of {len(sites)} sites never ran, the first at {idle[0].place}"
    reached, fault = ledger.reached(), _commonest_fault(ledger)

    def ran_only_in(outcomes: Sequence[Compared | Rejected]) -> bool:
        there = frozenset[int]().union(*(each.reached for each in outcomes)) - reached
        return all(there & site.in_original for site in idle)

    if fault and ran_only_in(ledger.all(Rejected)):
        yield Doubt(DoubtKind.UNDEFINED, f"{text}, but on inputs where {fault.text}")
    elif ran_only_in([each for each in ledger.all(Compared) if each.all_wide]):
        yield Doubt(DoubtKind.UNJUDGED, f"{text}, but on inputs where Vulkan allows nearly any result")
    elif ran_only_in(ledger.all(Compared)):
        yield Doubt(DoubtKind.UNDEFINED, f"{text}, but on inputs where all that the original writes is undefined")
    else:
        yield Doubt(DoubtKind.UNREACHED, text)


def blocks_not_run(ledger: Ledger) -> Iterator[Doubt]:
    blocks, idle = (sum(each.is_block for each in among) for among in (ledger.must_run, ledger.missed()))
    if idle and any(each.wrote for each in ledger.all(Compared)):
        ran, first = f"{blocks - idle} of {blocks} blocks ran", ledger.missed()[0].place
        text = f"most of the module was rewritten, and {ran}" if ledger.hazards is None else f"{ran}, but not {first}"
        yield Doubt(DoubtKind.UNREACHED, text)


def states_not_run(ledger: Ledger) -> Iterator[Doubt]:
    compared = ledger.all(Compared)
    for wanted in ledger.all(Wanted):
        # A site that ran nowhere has a doubt already.
        if not replace(wanted, targets=wanted.targets & ledger.reached()).met_by(compared):
            yield Doubt(DoubtKind.UNOBSERVABLE, wanted.text)


def bounds_too_wide(ledger: Ledger) -> Iterator[Doubt]:
    written, wide = Counter[tuple[str, int]](), Counter[tuple[str, int]]()
    for each in ledger.all(Accepted):
        written[each.output, each.component] += each.written
        wide[each.output, each.component] += each.wide
    if names := dict.fromkeys(key[0] for key in wide if 2 * wide[key] > written[key]):
        text = f"most values of {', '.join(names)} differ where Vulkan allows nearly any, so they were not compared"
        yield Doubt(DoubtKind.UNJUDGED, text)


# A verdict is `same` only when none of these objects.
GUARDS: tuple[Callable[[Ledger], Iterator[Doubt]], ...] = (
    parts_that_failed,
    entries_never_compared,
    doubts_on_record,
    bounds_too_wide,
    inputs_not_traced,
    nothing_written,
    little_written,
    sites_not_run,
    blocks_not_run,
    states_not_run,
)
