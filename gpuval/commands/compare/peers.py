"""Sets the records of several devices against each other, groups those that agree, and takes one group as right.

The records may have been made just now, or on other machines. Each two are compared by the engine's `judge`.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from msgspec.structs import astuple, replace

from gpuval.base.errors import GpuvalError, InputError, UnsupportedError
from gpuval.engine.acceptance import count_accepted
from gpuval.engine.bookkeeping import list_open_questions
from gpuval.engine.bounds import Bounds
from gpuval.engine.differences import Difference, severity, unexplained, worst_first
from gpuval.engine.oracles.reference import PASS_IS_WRONG
from gpuval.engine.witnesses import make_pictures, make_rows, make_witness
from gpuval.findings.explain import note_special_values
from gpuval.goldens.grades import GradedBounds, find_out_of_bounds
from gpuval.goldens.recorded import JudgedRecord, Strictness, judge_record
from gpuval.goldens.recording import DeviceRecord, Recording, StoredInput, StoredOutputs
from gpuval.instrument.rounding.bounds import Classed
from gpuval.pool.settings import Settings
from gpuval.results.failures import Failed
from gpuval.results.result import Result, Verdict, Witness
from gpuval.verdict.conclude import Account, conclude
from gpuval.verdict.decide import decide
from gpuval.verdict.element_class import ElementClass
from gpuval.verdict.ledger import Compared, Fact, Finding, Ledger, Note, Remark

_UNGRADED = "an older gpuval saved this result without what Vulkan allows; give the shaders too"


class ShaderAtHand(Protocol):
    """Runs the shader again to explain a difference. Devices go by their labels."""

    def explain_miss(self, odd: str, right: str, sample: StoredInput) -> Account | None:
        """Shrink and bundle what one device gave for an input, against another device."""

    def find_deciding_line(self, sample: StoredInput, found: Difference) -> str:
        """Return the line at which two legal values part."""


@dataclass(frozen=True, eq=False)
class _Peer:
    """One device's record."""

    label: str  # its name in the results
    record: DeviceRecord
    answers: dict[str, tuple[StoredInput, StoredOutputs]]  # by the hash of the input


Group = list[_Peer]


def judge_peers(
    recordings: Sequence[Recording],
    settings: Settings,
    reference: str | None = None,
    labels: Sequence[str] = (),
    shader: ShaderAtHand | None = None,
) -> list[Result]:
    """Return a Result for each record of one shader. `labels` name the first records' devices, which ran here.

    Only records of the same source and passes are compared with each other.
    """
    every = [(recording, record) for recording in recordings for record in recording.records]
    by_version: dict[str, Group] = defaultdict(list)
    for label, (recording, record) in zip(_make_labels([record for _, record in every], labels), every, strict=True):
        answered = zip(recording.samples, record.answers, strict=False)
        answers = {sample.hash: (sample, answer) for sample, answer in answered if answer}
        by_version[recording.shader].append(_Peer(label, record, answers))
    strictness = Strictness(settings, recordings[0].tolerances, other_device=True)
    comparisons = (_Comparison(peers, strictness, reference, shader) for peers in by_version.values())
    return [result for comparison in comparisons for result in comparison.make_results(recordings[0].name)]


def _make_labels(records: Sequence[DeviceRecord], given: Sequence[str]) -> list[str]:
    """Name each record's device. Devices of one name are told apart by their driver, or else by a number."""
    devices = [record.made_on for record in records]
    drivers_by_name = Counter(each.device for each in set(devices))
    names = [each.device if drivers_by_name[each.device] == 1 else f"{each.device} [{each.driver}]" for each in devices]
    names[: len(given)] = given
    labels, seen = [], Counter[str]()
    for name in names:
        seen[name] += 1
        labels.append(name if seen[name] == 1 else f"{name} #{seen[name]}")
    return labels


class _Comparison:
    """The comparison of all devices on one version of a shader."""

    def __init__(
        self, peers: Group, strictness: Strictness, reference: str | None, shader: ShaderAtHand | None
    ) -> None:
        self._peers, self._strictness, self._reference, self._shader = peers, strictness, reference, shader
        self._ran = [peer for peer in peers if not peer.record.failure]
        self._ledgers = {peer: Ledger(asked=True, facts=list(_list_recorded_facts(peer.record))) for peer in peers}
        self._accounts: dict[Finding, Account] = {}
        self._legal: dict[_Peer, Witness] = {}
        self._judged: dict[tuple[_Peer, _Peer], list[JudgedRecord]] = {}

    def make_results(self, name: str) -> list[Result]:
        try:
            self._compare()
        except GpuvalError as error:
            for peer in self._ran:
                self._ledgers[peer].add(Failed.of(error))
        results = []
        for peer, ledger in self._ledgers.items():
            decision = decide(ledger)
            account = self._accounts[decision.basis] if isinstance(decision.basis, Finding) else None
            result = conclude(name, peer.label, ledger, decision, account)
            results.append(replace(result, blocks=peer.record.blocks, legal_difference=self._legal.get(peer)))
        return results

    def _compare(self) -> None:
        if len(self._peers) == 1:
            raise InputError("no other device has a result for this shader, with this source and these passes")
        if len(self._ran) < 2:
            raise UnsupportedError("no other device could run it")
        groups = self._form_groups()
        right = self._choose_right_group(groups)
        for group in groups:
            for peer in group:
                self._ledgers[peer].add(*self._list_comparisons(peer))
                if group is right:
                    self._record_agreement(peer, group)
                else:
                    others = right or next(other for other in groups if other is not group)
                    self._record_miss(peer, group, others, outvoted=right is not None)
        if right:
            self._find_legal_differences(right)
        # Where only some devices tell the original from the rewrite, the rewrite may be a cure.
        if all(peer.record.departure for peer in self._ran):
            for peer in self._ran:
                assert peer.record.departure
                reason, witness = peer.record.departure
                reason = f"original against rewrite, on every device: {reason}"
                self._keep(peer, Finding(ElementClass.BROKEN, reason, (1,), PASS_IS_WRONG), Account(witness))

    def _keep(self, peer: _Peer, finding: Finding, account: Account) -> None:
        self._ledgers[peer].add(finding)
        self._accounts[finding] = account

    def _judge(self, actual: _Peer, expected: _Peer) -> list[JudgedRecord]:
        """Hold one device's values to another's, on each input that both ran."""
        if (actual, expected) not in self._judged:
            shared = [key for key in actual.answers if key in expected.answers]
            if not shared:
                advice = "give the saved results together with the shaders, so that their inputs are used"
                raise InputError(f"{expected.label} and {actual.label} did not run the same inputs; {advice}")
            self._judged[actual, expected] = [self._judge_input(actual, expected, key) for key in shared]
        return self._judged[actual, expected]

    def _judge_input(self, actual: _Peer, expected: _Peer, key: str) -> JudgedRecord:
        (sample, wanted), (_, got) = expected.answers[key], actual.answers[key]
        if actual.record.bounded_on and expected.record.bounded_on:
            return judge_record(sample, got, wanted, self._strictness, GradedBounds(wanted, got))
        ungraded = Bounds()
        ungraded.failures.append(_UNGRADED)
        return judge_record(sample, got, wanted, self._strictness, ungraded)

    def _misses(self, actual: _Peer, expected: _Peer) -> bool:
        return any(judged.misses for judged in self._judge(actual, expected))

    def _form_groups(self) -> list[Group]:
        """Return groups in which every two devices agree, the largest first."""

        def agree(one: _Peer, other: _Peer) -> bool:
            # A relative tolerance is not symmetric, and either way round will do.
            return not self._misses(one, other) or not self._misses(other, one)

        groups: list[Group] = []
        for peer in self._ran:
            if group := next((group for group in groups if all(agree(peer, member) for member in group)), None):
                group.append(peer)
            else:
                groups.append([peer])
        return sorted(groups, key=len, reverse=True)

    def _choose_right_group(self, groups: list[Group]) -> Group | None:
        """Return the reference's group, or else the largest of those within Vulkan's bounds. A tie gives None."""
        if self._reference:
            for group in groups:
                if any(map(self._is_reference, group)):
                    return group
            raise InputError(f"the reference {self._reference!r} has no result for it")
        if len(groups) == 1:
            return groups[0]
        sound = [group for group in groups if not any(self._is_out_of_bounds(peer, self._ran) for peer in group)]
        if len(sound) == 1 or (sound and len(sound[0]) > len(sound[1])):
            return sound[0]
        return None

    def _is_reference(self, peer: _Peer) -> bool:
        texts = (peer.label, *astuple(peer.record.made_on))
        return bool(self._reference) and any((self._reference or "").casefold() in text.casefold() for text in texts)

    def _is_out_of_bounds(self, peer: _Peer, others: Group) -> bool:
        """Tell whether a device's own value is beyond what Vulkan allows, somewhere that it disagrees with another."""
        for other in others:
            if other is peer:
                continue
            for judged in self._judge(peer, other):
                _, answer = peer.answers[judged.sample.hash]
                for miss in judged.misses:
                    if miss.output.tolerance.vulkan and (find_out_of_bounds(answer, miss.output) & miss.where).any():
                        return True
        return False

    def _gather_by_input(self, peer: _Peer, others: Group) -> list[list[JudgedRecord]]:
        """Return, for each input that a device shares with any of the others, its judgement against each of them."""
        by_input: dict[str, list[JudgedRecord]] = defaultdict(list)
        for other in others:
            if other is not peer and not other.answers.keys().isdisjoint(peer.answers):
                for judged in self._judge(peer, other):
                    by_input[judged.sample.hash].append(judged)
        return list(by_input.values())

    def _list_comparisons(self, peer: _Peer) -> Iterator[Fact]:
        compared = self._gather_by_input(peer, self._ran)
        for first, *_ in compared:
            yield Compared(wrote=any(first.seen.find_written()))
        if compared and len(compared) < len(peer.answers):
            yield Note(f"{len(peer.answers) - len(compared)} inputs were defined on no other device")

    def _record_agreement(self, peer: _Peer, group: Group) -> None:
        ledger = self._ledgers[peer]
        for judgements in self._gather_by_input(peer, group):
            ledger.add(*_list_accepted(judgements))
            for judged in judgements:
                ledger.add(*list_open_questions(judged.classes))
        fellows = _list_names([other for other in group if other is not peer])
        outliers = _list_names([other for other in self._ran if other not in group])
        if not outliers:
            ledger.add(Remark(f"all {len(self._ran)} devices agree"))
        elif fellows:
            ledger.add(Remark(f"agrees with {fellows}, not with {outliers}"))
        else:
            standing = "the reference" if self._reference else "within Vulkan's bounds"
            ledger.add(Remark(f"is {standing}, and disagrees with {outliers}"))

    def _find_legal_differences(self, group: Group) -> None:
        """Show each device that is far from the most ordinary one of its group, though Vulkan allows both."""

        def count_far_fellows(peer: _Peer) -> int:
            fellows = (other for other in group if other is not peer)
            return sum(any(each.find(ElementClass.LEGAL) for each in self._judge(peer, other)) for other in fellows)

        ordinary = min(group, key=lambda peer: (not self._is_reference(peer), count_far_fellows(peer)))
        for peer in group:
            if peer is ordinary:
                continue
            judged = next((each for each in self._judge(peer, ordinary) if each.find(ElementClass.LEGAL)), None)
            if judged:
                found = judged.find(ElementClass.LEGAL)
                self._legal[peer] = replace(
                    make_witness(found, judged.seen.outputs),
                    rewrite="",
                    expected_from=ordinary.label,
                    between_devices=True,
                    location=self._shader.find_deciding_line(judged.sample, worst_first(found)[0])
                    if self._shader
                    else "",
                )

    def _record_miss(self, peer: _Peer, group: Group, others: Group, outvoted: bool) -> None:
        """Record why a device is not among the `others`, which are right if it was `outvoted`."""
        # Under a tolerance, it may be only a fellow that keeps the two groups apart.
        odd, other = next((odd, other) for odd in (peer, *group) for other in others if self._misses(odd, other))
        judgements = self._judge(odd, other)
        whole = make_witness(
            [miss for judged in judgements for miss in judged.misses],
            [output for judged in judgements for output in judged.seen.outputs],
        )
        missing = [judged for judged in judgements if judged.misses]
        worst = max(missing, key=lambda judged: (unexplained(judged.misses), severity(judged.misses)))
        fellows = _list_names([member for member in group if member is not peer])
        reason, notes = f"disagrees with {_list_names(others)}", []
        if whole.max_ulp:
            reason += f", by up to {whole.max_ulp:,} ULP"
        if fellows:
            reason += f"; agrees with {fellows}"
        if worst.misses[0].output.tolerance.vulkan:
            notes += worst.seen.bounds.failures[:1]
        if self._is_out_of_bounds(odd, others):
            reason = f"out of Vulkan's bounds: {reason}"
            if len(group) > len(others) and not self._reference:
                notes.append(
                    f"the bounds were measured on {peer.record.bounded_on}; to trust another, give --reference"
                )
        elif not outvoted:
            reason += "; there is no majority"
        elif not fellows:
            reason = f"the outlier: {reason}"
        account = self._explain_miss(odd, other, worst, whole)
        self._keep(peer, Finding(ElementClass.BROKEN, reason), replace(account, notes=(*account.notes, *notes)))

    def _explain_miss(self, odd: _Peer, other: _Peer, worst: JudgedRecord, whole: Witness) -> Account:
        """Explain the worst input, by running it again if possible. The counts are `whole`'s, over all inputs."""
        account = self._shader.explain_miss(odd.label, other.label, worst.sample) if self._shader else None
        if not account:
            pictures = make_pictures(worst.misses) if self._strictness.settings.details else ()
            notes = note_special_values([member.values for member in worst.sample.inputs.values()])
            account = Account(make_witness(worst.misses, []), make_rows(worst.misses), pictures, notes=tuple(notes))
        witness = replace(
            account.witness,
            rewrite="",
            counts_all_inputs=True,
            between_devices=True,
            differing=whole.differing,
            compared=whole.compared,
            max_ulp=whole.max_ulp,
            outputs=whole.outputs,
            difference=whole.difference,
        )
        if not witness.expected_from:
            witness = replace(witness, original_from=odd.label, expected_from=other.label)
        return replace(account, witness=witness)


def _list_accepted(judgements: Sequence[JudgedRecord]) -> list[Fact]:
    """Count what was accepted on one input. An element was compared if its bound is narrow against any one device."""
    seen = judgements[0].seen
    if not any(output.tolerance.vulkan for output in seen.outputs):
        return []
    accepted = {}
    for output in seen.outputs:
        nothing = Classed(np.zeros(output.field.shape, np.uint8), np.zeros(output.field.shape, np.bool_))
        each = [judged.seen.bounds.accepted.get(output.key, nothing) for judged in judgements]
        accepted[output.key] = Classed(
            np.max([one.leeway for one in each], axis=0), np.all([one.wide for one in each], axis=0)
        )
    return list(count_accepted(seen, accepted))


def _list_names(peers: Group) -> str:
    return " and ".join(peer.label for peer in peers)


def _list_recorded_facts(record: DeviceRecord) -> Iterator[Fact]:
    """Yield what the runs that made a record showed."""
    yield from record.doubts
    yield from map(Note, record.notes)
    if record.failure:
        yield Failed(*record.failure)
        if record.departure:  # the rewrite could not be recorded, because only it is undefined
            yield Failed(Verdict.DIFFERS, *record.departure)
