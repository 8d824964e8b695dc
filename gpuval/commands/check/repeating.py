"""Repeats a check that these devices have been through before, by running only the two modules.

The facts of a check follow from its Plan, its settings, and what the devices give. So the cache keeps the facts with a
tape of every run of the modules (see `pool/tape.py`). If each run gives the very same bytes again, the facts hold
again, and `decide` makes the verdict from them. If one does not, the check is done in full. A check that found a fault
or met a failure is never kept, so a red result is always worked out afresh.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from gpuval.base.activity import doing
from gpuval.engine.cached.entries import MAX_PARTS_BYTES, CacheEntry, describe_device
from gpuval.engine.cached.ledgers import PackedLedger
from gpuval.pairs.modules import ModulePair
from gpuval.pool.devices import DevicePool
from gpuval.pool.tape import Tape, TapeRecorder, gives_same_outputs
from gpuval.results.failures import Failed
from gpuval.results.result import FINDINGS, DoubtKind, Result, Verdict
from gpuval.runtime.devices import Device
from gpuval.verdict.decide import decide
from gpuval.verdict.ledger import Ledger

_MAY_NOT_REPEAT = (DoubtKind.UNCONFIRMED, DoubtKind.UNTRACED)  # the doubts that another run may be free of


class Checked(NamedTuple):
    """The Result of one device, with the facts that it rests on."""

    result: Result
    ledger: Ledger | None = None  # None if the check never began


class _Evidence(Struct, frozen=True):
    """What a check showed on one device."""

    facts: PackedLedger
    details: Result  # with its verdict, reason and doubts left out

    def make_result(self, device: Device) -> Result:
        decision = decide(self.facts.ledger)
        decided: dict[str, Any] = {"verdict": decision.verdict, "reason": decision.reason, "doubts": decision.doubts}
        return replace(self.details, device=device.name, **decided)


class TapedCheck(Struct, frozen=True):
    """The runs of a check, and what they showed on each device under test."""

    tape: Tape
    evidence: list[_Evidence]
    # The key is alike for all phones of one model. These are the phones that some note names, by their place.
    named_phones: dict[int, str]

    def fits(self, devices: Sequence[Device], tested: int) -> bool:
        """Tell whether it can speak for these devices, of which the first so many are under test."""
        names_fit = self.named_phones.items() <= {(place, device.name) for place, device in enumerate(devices)}
        return names_fit and bool(self.tape.runs) and len(self.evidence) == tested


def repeat_or_check(
    plan: object, modules: Iterable[ModulePair], pool: DevicePool, check: Callable[[DevicePool], Sequence[Checked]]
) -> list[Result]:
    """Return a Plan's Result for each device: from a repeat of its runs if that will do, and else from `check`."""
    devices = [*pool.devices, *filter(None, [pool.reference])]
    tested = len(pool.devices)
    roles = [(describe_device(device), device == pool.reference, device == pool.steering) for device in devices]
    later = list(map(describe_device, pool.roles.given_inputs_later))
    entry = CacheEntry(TapedCheck, pool, (plan, roles, tested, later))
    if not entry.is_on:
        return [each.result for each in check(pool)]
    under_test = list(dict.fromkeys(binary for pair in modules for binary in (pair.original, pair.rewrite.binary)))
    if results := _repeat(entry.load(), pool, devices, under_test):
        return results
    recorder = TapeRecorder(devices, under_test, MAX_PARTS_BYTES)
    checked = check(pool.recording_to(recorder))
    evidence = list(filter(None, map(_take_evidence, checked, pool.devices)))
    tape = recorder.finish()
    # Each comparison needs a run, so a shorter tape would mean that some code ran the modules behind the recorder.
    if tape and len(evidence) == tested and len(tape.runs) >= sum(each.result.runs for each in checked):
        entry.save(TapedCheck(tape, evidence, _find_named_phones(evidence, devices)))
    return [each.result for each in checked]


def _repeat(
    earlier: TapedCheck | None, pool: DevicePool, devices: Sequence[Device], under_test: Sequence[bytes]
) -> list[Result] | None:
    """Run the Jobs of an earlier check, and return its Results if they all give what they gave then."""
    if not (earlier and earlier.fits(devices, len(pool.devices))):
        return None
    with doing("running the inputs of an earlier check"):
        if not gives_same_outputs(earlier.tape, list(map(pool.worker, devices)), under_test):
            return None
    return list(map(_Evidence.make_result, earlier.evidence, pool.devices))


def _take_evidence(checked: Checked, device: Device) -> _Evidence | None:
    """Return what is to be kept of a check, or None if it must be done in full each time."""
    result, ledger = checked
    if not ledger or ledger.all(Failed) or result.verdict in FINDINGS or not result.runs:
        return None
    if any(doubt.kind in _MAY_NOT_REPEAT for doubt in result.doubts):
        return None
    evidence = _Evidence(PackedLedger(ledger), replace(result, device="", verdict=Verdict.ERROR, reason="", doubts=()))
    return evidence if evidence.make_result(device) == result else None


def _find_named_phones(evidence: Sequence[_Evidence], devices: Sequence[Device]) -> dict[int, str]:
    """Return the remote devices whose names are in some text, as in a note on a feature that one lacks."""
    phones = {place: device.name for place, device in enumerate(devices) if device.remote}
    text = repr([(each.details, each.facts.ledger) for each in evidence]) if phones else ""
    return {place: name for place, name in phones.items() if name in text}
