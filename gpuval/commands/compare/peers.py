"""The other devices as an oracle: their records of the same inputs, from here or from other machines."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import structs
from msgspec.structs import replace

from gpuval.base.errors import GpuvalError, InputError, UnsupportedError
from gpuval.compare.arrays import bits
from gpuval.devices.settings import Settings
from gpuval.engine.acceptance import tally
from gpuval.engine.bounds import Bounds
from gpuval.engine.differences import Difference, pictures, rows, severity, unexplained, witness_of
from gpuval.engine.oracles.reference import PASS_IS_WRONG
from gpuval.findings.explain import odd_note
from gpuval.goldens.grades import StoredBounds, grades_of
from gpuval.goldens.recording import (
    DeviceRecord,
    Recording,
    StoredInput,
    StoredOutputs,
    ToleranceOf,
    misses,
    tolerance_of,
)
from gpuval.instrument.rounding.bounds import Classed
from gpuval.results.failures import Failed
from gpuval.results.result import Result, Verdict
from gpuval.verdict.conclude import Account, conclude
from gpuval.verdict.decide import decide
from gpuval.verdict.element_class import ElementClass
from gpuval.verdict.ledger import Accepted, Compared, Finding, Ledger

# Shrinks and bundles what one device gave for an input, against another. Both go by their labels.
Explain = Callable[[str, str, StoredInput], Account | None]
_UNGRADED = "an older gpuval saved this result without what Vulkan allows; give the shaders too"


@dataclass(frozen=True, eq=False)
class _Peer:
    """One device's record."""

    label: str
    record: DeviceRecord
    answers: dict[str, tuple[StoredInput, StoredOutputs]]  # by the hash of the sample


def judge_peers(
    recordings: Sequence[Recording],
    settings: Settings,
    reference: str | None = None,
    labels: Sequence[str] = (),
    explain: Explain | None = None,
) -> list[Result]:
    """Of one name. `labels` name the first records' devices."""
    by_version: dict[str, list[_Peer]] = defaultdict(list)
    pairs = [(recording, record) for recording in recordings for record in recording.records]
    for label, (recording, record) in zip(_labels([record for _, record in pairs], labels), pairs, strict=True):
        answers = {s.hash: (s, answer) for s, answer in zip(recording.samples, record.answers, strict=False) if answer}
        by_version[recording.shader].append(_Peer(label, record, answers))
    tolerance = tolerance_of(recordings[0].tolerances, settings.tolerance)
    jury = _Jury(recordings[0].name, tolerance, settings.details, reference, explain)
    return [result for runs in by_version.values() for result in jury.results(runs)]


def _labels(records: Sequence[DeviceRecord], given: Sequence[str]) -> list[str]:
    """Namesakes are told apart by their driver, or else by number."""
    devices = [record.made_on for record in records]
    drivers = Counter(each.device for each in set(devices))
    labels = [each.device if drivers[each.device] == 1 else f"{each.device} [{each.driver}]" for each in devices]
    labels[: len(given)] = given
    return [f"{label} #{n + 1}" if (n := labels[:at].count(label)) else label for at, label in enumerate(labels)]


@dataclass(frozen=True)
class _Jury:
    """Sorts the devices into groups that agree, and takes one as right.

    That is the reference's. Or else the largest, but first of those within Vulkan's bounds, where those are asked for.
    """

    name: str
    tolerance: ToleranceOf
    details: bool
    reference: str | None
    explain: Explain | None

    def results(self, runs: list[_Peer]) -> list[Result]:
        ran = [run for run in runs if not run.record.failure]
        ledgers = {run: _ledger_of(run.record) for run in runs}
        accounts: dict[Finding, Account] = {}
        try:
            for run, finding, account in self._findings(ran, len(runs), ledgers):
                ledgers[run].add(finding)
                accounts[finding] = account
        except GpuvalError as error:
            for run in ran:
                ledgers[run].add(Failed.of(error))
        results = []
        for run, ledger in ledgers.items():
            decision = decide(ledger)
            told = accounts[decision.basis] if isinstance(decision.basis, Finding) else None
            results.append(
                structs.replace(conclude(self.name, run.label, ledger, decision, told), blocks=run.record.blocks)
            )
        return results

    def _findings(
        self, ran: list[_Peer], asked: int, ledgers: Mapping[_Peer, Ledger]
    ) -> Iterator[tuple[_Peer, Finding, Account]]:
        if asked == 1:
            raise InputError("no other device has a result for this shader, with this source and these passes")
        if len(ran) < 2:
            raise UnsupportedError("no other device could run it")
        groups = self._groups(ran)
        right = self._right(groups)
        for group in groups:
            for run in group:
                others = [other for other in ran if other is not run]
                shared = [key for key in run.answers if any(key in other.answers for other in others)]
                ledgers[run].add(*(Compared() for _ in shared))
                if len(shared) < len(run.answers) and ledgers[run].all(Compared):
                    ledgers[run].notes.append(
                        f"{len(run.answers) - len(shared)} inputs were defined on no other device"
                    )
                if group is not right:
                    yield run, *self._miss(run, group, right or next(g for g in groups if g is not group), bool(right))
                    continue
                ledgers[run].add(*self._accepted(run, [each for each in others if each in group]))
                company, odd = (
                    _names([each for each in others if each in group]),
                    _names([each for each in others if each not in group]),
                )
                alone = (
                    "is the reference, and disagrees" if self.reference else "is within Vulkan's bounds, and disagrees"
                )
                told = f"agrees with {company}, not with {odd}" if company else f"{alone} with {odd}"
                ledgers[run].remarks.append(told if odd else f"all {len(ran)} devices agree")
        # Where only some devices tell the two modules apart, the rewrite may be a cure.
        for run in ran if all(run.record.departure for run in ran) else ():
            assert run.record.departure
            reason, witness = run.record.departure
            finding = Finding(
                ElementClass.BROKEN, f"original against rewrite, on every device: {reason}", (1,), PASS_IS_WRONG
            )
            yield run, finding, Account(witness)

    def _groups(self, ran: list[_Peer]) -> list[list[_Peer]]:
        """Largest first. Within one, every two agree."""
        groups: list[list[_Peer]] = []
        for run in ran:
            agreeing = (group for group in groups if all(self._agree(other, run) for other in group))
            if group := next(agreeing, None):
                group.append(run)
            else:
                groups.append([run])
        return sorted(groups, key=len, reverse=True)

    def _agree(self, one: _Peer, other: _Peer) -> bool:
        """A relative tolerance is not symmetric, and either way round will do."""
        return any(not any(any(found) for _, found in self._both(*pair)) for pair in ((one, other), (other, one)))

    def _right(self, groups: list[list[_Peer]]) -> list[_Peer] | None:
        if not self.reference:
            everyone = [run for group in groups for run in group]
            sound = [g for g in groups if len(groups) == 1 or not any(self._out_of_bounds(run, everyone) for run in g)]
            return sound[0] if len(sound) == 1 or (sound and len(sound[0]) > len(sound[1])) else None
        for group in groups:
            for run in group:
                texts = (run.label, *structs.astuple(run.record.made_on))
                if any(self.reference.casefold() in text.casefold() for text in texts):
                    return group
        raise InputError(f"the reference {self.reference!r} has no result for it")

    def _out_of_bounds(self, run: _Peer, others: Sequence[_Peer]) -> bool:
        """Whether its own value is beyond what Vulkan allows, somewhere that it disagrees with one of these."""
        return any(
            (grades_of(run.answers[sample.hash][1], each.output).beyond & each.where).any()
            for other in others
            if other is not run
            for sample, found in self._both(other, run)
            for each in found
            if each.output.tolerance.vulkan
        )

    def _accepted(self, run: _Peer, fellows: Sequence[_Peer]) -> Iterator[Accepted]:
        """An element was compared if that holds against any one of the others."""
        for key, (sample, answer) in run.answers.items():
            others = [each.answers[key][1] for each in fellows if key in each.answers]
            every = [StoredBounds(other, answer) for other in others]
            for other, bounds in zip(others, every, strict=True):
                list(_compared(sample, other, answer, self.tolerance, bounds))
            for name, member in answer.outputs.items() if others else ():
                if self.tolerance(member.field).vulkan:
                    none = Classed(np.zeros(member.field.shape, np.uint8), np.zeros(member.field.shape, np.bool_))
                    leeways, wides = zip(
                        *(each.accepted.get((name, member.field), none) for each in every), strict=True
                    )
                    written = ~answer.mask(name, member.field.shape)
                    if before := sample.inputs.get(name):
                        written &= bits(before.values) != bits(member.values)
                    yield from tally(member.field, written, Classed(np.max(leeways, axis=0), np.all(wides, axis=0)))

    def _both(self, expected: _Peer, actual: _Peer) -> list[tuple[StoredInput, list[Difference]]]:
        shared = [(*expected.answers[key], each[1]) for key, each in actual.answers.items() if key in expected.answers]
        graded = expected.record.bounded_on and actual.record.bounded_on
        compared = [
            (
                sample,
                list(_compared(sample, wanted, got, self.tolerance, StoredBounds(wanted, got) if graded else Bounds())),
            )
            for sample, wanted, got in shared
        ]
        if not any(found for _, found in compared):
            advice = "give the saved results together with the shaders, so that their inputs are used"
            raise InputError(f"{expected.label} and {actual.label} did not run the same inputs; {advice}")
        return compared

    def _miss(self, run: _Peer, group: list[_Peer], others: list[_Peer], outvoted: bool) -> tuple[Finding, Account]:
        # Under a tolerance, it may be only a fellow that keeps the two groups apart.
        options = ((other, each, self._both(other, each)) for each in (run, *group) for other in others)
        other, odd, compared = next(option for option in options if any(any(found) for _, found in option[2]))
        every = [difference for _, found in compared for difference in found]
        differing = ((sample, list(filter(None, found))) for sample, found in compared if any(found))
        sample, first = max(differing, key=lambda each: (unexplained(each[1]), severity(each[1])))
        whole = witness_of([each for each in every if each], [each.output for each in every])
        extent = {
            "differing": whole.differing,
            "compared": whole.compared,
            "max_ulp": whole.max_ulp,
            "outputs": whole.outputs,
            "difference": whole.difference,
        }
        fellows = _names([other for other in group if other is not run])
        reason = f"{'the outlier: ' * (outvoted and not fellows)}disagrees with {_names(others)}"
        reason += f", by up to {whole.max_ulp:,} ULP" if whole.max_ulp else ""
        reason += f"; agrees with {fellows}" * bool(fellows)
        notes = [_UNGRADED] * (first[0].output.tolerance.vulkan and first[0].leeway is None)
        if self._out_of_bounds(odd, others):
            reason = f"out of Vulkan's bounds: {reason.removeprefix('the outlier: ')}"
            notes += [f"the bounds were measured on {run.record.bounded_on}; to trust another, give --reference"] * (
                len(group) > len(others) and not self.reference
            )
        elif not outvoted:
            reason += "; there is no majority"
        account = self.explain and self.explain(odd.label, other.label, sample)
        if not account:
            notes += odd_note([member.values for member in sample.inputs.values()])
            account = Account(witness_of(first, []), rows(first), pictures(first) if self.details else ())
        witness = structs.replace(account.witness, rewrite="", counts_all_inputs=True, between_devices=True, **extent)
        if not witness.expected_from:
            witness = structs.replace(witness, original_from=odd.label, expected_from=other.label)
        return Finding(ElementClass.BROKEN, reason), replace(account, witness=witness, notes=(*account.notes, *notes))


def _compared(
    sample: StoredInput, expected: StoredOutputs, actual: StoredOutputs, tolerance: ToleranceOf, bounds: Bounds
) -> Iterator[Difference]:
    return misses(sample, expected, actual, tolerance, bounds=lambda output: (bounds, output))


def _names(runs: Sequence[_Peer]) -> str:
    return " and ".join(run.label for run in runs)


def _ledger_of(record: DeviceRecord) -> Ledger:
    ledger = Ledger(asked=True, outcomes=list(record.doubts), notes=list(record.notes))
    ledger.add(*([Failed(*record.failure)] if record.failure else []))
    if record.failure and record.departure:  # the rewrite cannot be recorded, as only it is undefined
        ledger.add(Failed(Verdict.DIFFERS, *record.departure))
    return ledger
