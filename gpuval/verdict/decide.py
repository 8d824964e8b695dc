"""Turns facts into a verdict. These functions are pure, and nothing else makes a passing verdict.

There is one for each question that a command asks: `decide` for a comparison, `decide_recording` for a golden or a
saved result, `decide_cure` for `cure`, and `decide_audit` for `audit`.
"""

from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from gpuval.results.failures import Failed
from gpuval.results.hazards import Hazard
from gpuval.results.result import Doubt, DoubtKind, Verdict
from gpuval.verdict.element_class import ACCUSING, ElementClass
from gpuval.verdict.guards import (
    COVERAGE_GUARDS,
    MISHAP_GUARDS,
    OUTPUT_GUARDS,
    Guard,
    explain_lost_inputs,
    explain_no_run,
    in_order,
)
from gpuval.verdict.ledger import Accepted, Compared, Finding, Ledger, Rejected, Remark

_VERDICT_OF_DOUBT = {
    DoubtKind.UNSUPPORTED: Verdict.UNSUPPORTED,
    DoubtKind.UNDEFINED: Verdict.UNSTABLE,
    DoubtKind.UNCONFIRMED: Verdict.UNSTABLE,
    DoubtKind.UNJUDGED: Verdict.UNSTABLE,
}  # any other doubt is `unexercised`


class Decision(Struct, frozen=True):
    """A verdict, the reason for it, and what it leaves in doubt."""

    verdict: Verdict
    reason: str = ""
    doubts: tuple[Doubt, ...] = ()
    basis: Finding | Failed | None = None  # the fact that gave the verdict, if one did


NOTHING_RAN = Decision(Verdict.UNCHANGED)  # for a result that only reports on a file, such as a golden's removal


def decide(ledger: Ledger) -> Decision:
    """Decide whether the modules agree with each other and with their oracles."""
    if not ledger.asked:
        return _decide(ledger, MISHAP_GUARDS, Verdict.UNCHANGED)
    guards = COVERAGE_GUARDS if ledger.must_cover_code else OUTPUT_GUARDS
    return _decide(ledger, (*guards, *MISHAP_GUARDS), Verdict.SAME)


def decide_recording(ledger: Ledger) -> Decision:
    """Decide whether one module wrote defined outputs, and the same ones each time that it ran."""
    return _decide(ledger, (*COVERAGE_GUARDS, *MISHAP_GUARDS), Verdict.SAME)


def _decide(ledger: Ledger, guards: Sequence[Guard], passing: Verdict) -> Decision:
    if finding := find_heaviest(ledger, *ACCUSING):
        return Decision(Verdict.DIFFERS, finding.reason, basis=finding)
    failed = _find_worst(ledger.all(Failed))
    if failed and not failed.doubts:
        return Decision(failed.verdict, failed.reason, basis=failed)
    doubts = _gather_doubts(ledger, guards)
    if finding := find_heaviest(ledger, ElementClass.CURED):
        return Decision(Verdict.FIXED, finding.reason, doubts, finding)
    if failed:
        return Decision(failed.verdict, failed.reason, doubts, failed)
    if finding := find_heaviest(ledger, ElementClass.ALLOWED):
        return Decision(Verdict.INTENDED, _describe_intended(ledger, finding, doubts), doubts, finding)
    if doubts:
        return _decide_by_doubts(doubts)
    remarks = [*(remark.text for remark in ledger.all(Remark)), *_describe_accepted(ledger)]
    return Decision(passing, "; ".join(dict.fromkeys(remarks)))


class ProvenCure(Struct, frozen=True):
    """A rewrite with which the device was right on every input of a `cure`."""

    reason: str  # what was wrong, and which passes cure it
    runs: int  # the inputs that it was judged on
    doubts: tuple[Doubt, ...] = ()  # of the rewrite's own check on a sound device


def decide_cure(original: Ledger, cure: ProvenCure) -> Decision:
    """Decide on a device that was wrong with the original, and is right with a rewrite.

    The findings and crashes in the original's Ledger are what was cured. Its errors and doubts still stand.
    """
    errors = [failed for failed in original.all(Failed) if failed.verdict is Verdict.ERROR]
    if errors:
        return Decision(Verdict.ERROR, errors[0].reason, basis=errors[0])
    if not cure.runs:
        return _decide_by_doubts((explain_no_run("the cure", ()),))
    return Decision(Verdict.FIXED, cure.reason, in_order((*_gather_doubts(original, MISHAP_GUARDS), *cure.doubts)))


class AuditFacts(Struct):
    """What an audit found in one shader, and how much of the shader it ran."""

    hazards: list[Hazard] = []
    failures: list[Failed] = []
    doubts: list[Doubt] = []
    rejected: list[Rejected] = []  # the inputs that did not run to their end
    runs: int = 0  # the likely inputs that did
    idle_entries: list[str] = []  # the entry points that have no such run
    blocks: int = 0
    missed_blocks: list[str] = []  # the place of each block that no such run reached
    must_cover_code: bool = True  # whether those are a doubt; the step of a frame is asked only about its own inputs


def decide_audit(facts: AuditFacts) -> Decision:
    """Decide whether a shader gives the same results on every GPU."""
    hazards = [hazard for hazard in facts.hazards if not hazard.extreme]
    doubts = in_order(_find_audit_doubts(facts))
    if hazards:
        reason = f"{hazards[0].kind} at {hazards[0].location}"
        if len(hazards) > 1:
            reason += f", and {len(hazards) - 1} more"
        return Decision(Verdict.FRAGILE, reason, doubts)
    if failed := _find_worst(facts.failures):
        return Decision(failed.verdict, failed.reason, doubts, failed)
    return _decide_by_doubts(doubts) if doubts else Decision(Verdict.PORTABLE)


def _find_audit_doubts(facts: AuditFacts) -> Iterator[Doubt]:
    for failed in facts.failures:
        yield from failed.doubts
    idle = facts.idle_entries or ([] if facts.runs else ["the shader"])
    if idle and not facts.failures:
        yield explain_no_run(idle[0], facts.rejected)
    yield from facts.doubts
    if not idle:
        yield from explain_lost_inputs(facts.rejected)
    if facts.runs and facts.missed_blocks and facts.must_cover_code:
        ran = facts.blocks - len(facts.missed_blocks)
        yield Doubt(DoubtKind.UNREACHED, f"{ran} of {facts.blocks} blocks ran, but not {facts.missed_blocks[0]}")


def find_heaviest(ledger: Ledger, *kinds: ElementClass) -> Finding | None:
    """Return the finding of these kinds that is the most worth reporting."""
    findings = (finding for finding in ledger.all(Finding) if finding.kind in kinds)
    return max(findings, key=lambda finding: finding.weight, default=None)


def _find_worst(failures: Iterable[Failed]) -> Failed | None:
    return min(failures, key=lambda failed: list(Verdict).index(failed.verdict), default=None)


def _gather_doubts(ledger: Ledger, guards: Sequence[Guard]) -> tuple[Doubt, ...]:
    return in_order(doubt for guard in guards for doubt in guard(ledger))


def _decide_by_doubts(doubts: tuple[Doubt, ...]) -> Decision:
    first = doubts[0]
    return Decision(_VERDICT_OF_DOUBT.get(first.kind, Verdict.UNEXERCISED), first.text, doubts)


def _describe_intended(ledger: Ledger, finding: Finding, doubts: Sequence[Doubt]) -> str:
    counts = [run.allowed for run in ledger.all(Compared)]
    runs_with_any = sum(count > 0 for count in counts)
    reason = f"{sum(counts):,} output values in {runs_with_any} of {len(counts)} runs differ, {finding.reason}"
    return f"{reason}; {doubts[0].text}" if doubts else reason


def _describe_accepted(ledger: Ledger) -> Iterator[str]:
    counts = []
    if rounded := sum(accepted.rounded for accepted in ledger.all(Accepted)):
        counts.append(f"{rounded:,} by rounding")
    if special := sum(accepted.special for accepted in ledger.all(Accepted)):
        counts.append(f"{special:,} by special values")
    if counts:
        yield f"values differ as Vulkan allows, {' and '.join(counts)}"
