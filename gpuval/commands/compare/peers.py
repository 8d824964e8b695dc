"""Makes the Results of `compare`: one for each device's record of a shader, made now or on another machine.

`voting.py` groups the records (the *peers*) that agree, and takes one group as right. A device of that group passes,
and any other gets a finding. If no group can be taken as right, every device gets one. A device's *fellows* are the
others of its group.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
from msgspec.structs import replace

from gpuval.base.errors import GpuvalError, InputError, UnsupportedError
from gpuval.commands.compare.voting import Group, Peer, Vote
from gpuval.engine.acceptance import count_accepted
from gpuval.engine.bookkeeping import list_open_questions
from gpuval.engine.differences import Difference, severity, unexplained, worst_first
from gpuval.engine.oracles.reference import PASS_IS_WRONG
from gpuval.engine.witnesses import make_pictures, make_rows, make_witness
from gpuval.findings.explain import note_special_values
from gpuval.goldens.recorded import JudgedRecord, Strictness
from gpuval.goldens.recording import DeviceRecord, Recording, StoredInput
from gpuval.instrument.rounding.bounds import Classed
from gpuval.pool.settings import Settings
from gpuval.results.failures import Failed
from gpuval.results.result import DoubtKind, Result, Verdict, Witness
from gpuval.verdict.conclude import Account, conclude
from gpuval.verdict.decide import decide
from gpuval.verdict.element_class import ElementClass
from gpuval.verdict.ledger import Compared, Fact, Finding, Ledger, Note, Remark

_OUTWEIGHS_DISAGREEMENT = (1,)  # as the weight of a Finding; a disagreement between devices has the empty weight


class ShaderAtHand(Protocol):
    """The shader itself, where it can be run again to explain a difference. Devices go by their labels."""

    def explain_miss(self, odd: str, right: str, sample: StoredInput) -> Account | None:
        """Shrink and bundle an input on which the `odd` device misses the values of the `right` one."""

    def find_deciding_line(self, sample: StoredInput, found: Difference) -> str:
        """Return the source line at which two devices first differ, where Vulkan allows both values."""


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
    sourced = [(recording, record) for recording in recordings for record in recording.records]
    all_labels = _make_labels([record for _, record in sourced], labels)
    by_version: dict[str, Group] = defaultdict(list)  # by the hash of the source and the passes
    for label, (recording, record) in zip(all_labels, sourced, strict=True):
        answered = zip(recording.samples, record.answers, strict=False)
        answers = {sample.hash: (sample, answer) for sample, answer in answered if answer}
        by_version[recording.shader].append(Peer(label, record, answers))
    first = recordings[0]  # gives all their name and their tolerances
    strictness = Strictness(settings, first.tolerances, other_device=True)
    results = []
    for peers in by_version.values():
        vote = Vote([peer for peer in peers if not peer.record.failure], strictness, reference)
        results += Comparison(peers, vote, shader).make_results(first.name)
    return results


def add_rewrite_evidence(record: DeviceRecord, against_original: Result) -> DeviceRecord:
    """Add to a record how the rewrite fared against its original, since devices can agree on a wrong rewrite."""
    witness = against_original.witness if against_original.verdict is Verdict.DIFFERS else None
    record = replace(record, departure=(against_original.reason, witness) if witness else None)
    if record.failure:
        return record
    notes = [f"the rewrite differs from the original here, in {witness.element}"] if witness else []
    unobservable = [doubt for doubt in against_original.doubts if doubt.kind is DoubtKind.UNOBSERVABLE]
    return replace(record, doubts=(*record.doubts, *unobservable), notes=(*record.notes, *notes))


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


class Comparison:
    """The comparison of all devices on one version of a shader."""

    def __init__(self, peers: Group, vote: Vote, shader: ShaderAtHand | None) -> None:
        """`vote` is among those of the peers that gave values."""
        self._peers, self._vote, self._shader = peers, vote, shader
        self._strictness, self._reference = vote.strictness, vote.reference
        self._ran = [peer for peer in peers if not peer.record.failure]
        self._ledgers = {peer: Ledger(asked=True, facts=list(_list_recorded_facts(peer.record))) for peer in peers}
        self._accounts: dict[Finding, Account] = {}  # what the report shows of each finding
        self._legal_differences: dict[Peer, Witness] = {}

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
            legal_difference = self._legal_differences.get(peer)
            results.append(replace(result, blocks=peer.record.blocks, legal_difference=legal_difference))
        return results

    def _compare(self) -> None:
        """Hold the vote, and add its outcome to each device's Ledger."""
        if len(self._peers) == 1:
            raise InputError("no other device has a result for this shader, with this source and these passes")
        if len(self._ran) < 2:
            raise UnsupportedError("no other device could run it")
        groups = self._vote.form_groups()
        right = self._vote.choose_right_group(groups)
        for group in groups:
            for peer in group:
                self._ledgers[peer].add(*self._list_comparisons(peer))
                if group is right:
                    self._record_agreement(peer, group)
                else:
                    opponents = right or next(other for other in groups if other is not group)
                    self._record_miss(peer, group, opponents, outvoted=right is not None)
        if right:
            self._record_legal_differences(right)
        self._record_wrong_rewrite()

    def _record_wrong_rewrite(self) -> None:
        """Add a finding if the rewrite differs from the original on every device. On only some, it may be a cure."""
        differences = {peer: peer.record.departure for peer in self._ran if peer.record.departure}
        if len(differences) < len(self._ran):
            return
        for peer, (reason, witness) in differences.items():
            text = f"original against rewrite, on every device: {reason}"
            finding = Finding(ElementClass.BROKEN, text, weight=_OUTWEIGHS_DISAGREEMENT, workaround=PASS_IS_WRONG)
            self._add_finding(peer, finding, Account(witness))

    def _add_finding(self, peer: Peer, finding: Finding, account: Account) -> None:
        self._ledgers[peer].add(finding)
        self._accounts[finding] = account

    def _list_comparisons(self, peer: Peer) -> Iterator[Fact]:
        """Yield a fact for each input on which a device was compared with another, and a note on the rest."""
        compared = self._vote.judge_by_input(peer, self._ran)
        for first, *_ in compared:
            yield Compared(wrote=any(first.seen.find_written()))
        if compared and len(compared) < len(peer.answers):
            yield Note(f"{len(peer.answers) - len(compared)} inputs were defined on no other device")

    def _record_agreement(self, peer: Peer, group: Group) -> None:
        """Record whom a device of the right group agrees with, and which of its differences Vulkan allows."""
        ledger = self._ledgers[peer]
        by_input = self._vote.judge_by_input(peer, group)
        has_accepted = any(judged.seen.bounds.accepted for judgements in by_input for judged in judgements)
        for judgements in by_input:
            if has_accepted:  # counting takes long in a whole picture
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
            standing = "the reference" if self._reference else "within its bounds"
            ledger.add(Remark(f"is {standing}, and disagrees with {outliers}"))

    def _record_legal_differences(self, group: Group) -> None:
        """Record a witness for each device that is far from the typical one of its group, though Vulkan allows both.

        The typical device is the reference, or else the one that is far from the fewest others.
        """

        def count_far_fellows(peer: Peer) -> int:
            return sum(self._find_far_but_legal(peer, other) is not None for other in group if other is not peer)

        references = [peer for peer in group if self._vote.is_reference(peer)]
        far_fellows = {peer: count_far_fellows(peer) for peer in group}
        typical = min(references or group, key=lambda peer: far_fellows[peer])
        for peer in group:
            if peer is typical:
                continue
            judged = self._find_far_but_legal(peer, typical)
            if not judged:
                continue
            found = judged.find(ElementClass.LEGAL)
            witness = make_witness(found, judged.seen.outputs)
            line = self._shader.find_deciding_line(judged.sample, worst_first(found)[0]) if self._shader else ""
            self._legal_differences[peer] = replace(
                witness, rewrite="", expected_from=typical.label, between_devices=True, location=line
            )

    def _find_far_but_legal(self, peer: Peer, other: Peer) -> JudgedRecord | None:
        """Return the first input on which two devices have a large difference that Vulkan allows."""
        return next((judged for judged in self._vote.judge(peer, other) if judged.find(ElementClass.LEGAL)), None)

    def _record_miss(self, peer: Peer, group: Group, opponents: Group, outvoted: bool) -> None:
        """Add the finding that a device of `group` disagrees with `opponents`. Those are right if it was `outvoted`."""
        # Under a tolerance, this device may meet all the opponents, and only a fellow keep the two groups apart.
        odd, other = next(
            (odd, other) for odd in (peer, *group) for other in opponents if self._vote.misses(odd, other)
        )
        judgements = self._vote.judge(odd, other)
        totals = make_witness(
            [miss for judged in judgements for miss in judged.misses],
            [output for judged in judgements for output in judged.seen.outputs],
        )
        worst = _find_worst_input(judgements)
        notes = []
        if worst.misses[0].output.tolerance.vulkan:
            notes += worst.seen.bounds.failures[:1]  # why the bounds are unknown, if they are

        fellows = _list_names([member for member in group if member is not peer])
        reason = f"disagrees with {_list_names(opponents)}"
        if size := totals.describe_size():
            reason += f", {size}"
        if fellows:
            reason += f"; agrees with {fellows}"
        if self._vote.is_out_of_bounds(odd, opponents):
            whose = "gpuval's own" if totals.own_bounds else "Vulkan's"
            reason = f"out of {whose} bounds: {reason}"
            bounds_overruled_majority = len(group) > len(opponents) and not self._reference
            if bounds_overruled_majority:
                measured_on = peer.record.bounded_on
                notes.append(f"the bounds were measured on {measured_on}; to trust another, give --reference")
        elif not outvoted:
            reason += "; there is no majority"
        elif not fellows:
            reason = f"the outlier: {reason}"

        account = self._explain_miss(odd, other, worst, totals)
        self._add_finding(peer, Finding(ElementClass.BROKEN, reason), replace(account, notes=(*account.notes, *notes)))

    def _explain_miss(self, odd: Peer, other: Peer, worst: JudgedRecord, totals: Witness) -> Account:
        """Explain the worst input, by running it again if possible. `totals` has the counts over all inputs."""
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
            differing=totals.differing,
            compared=totals.compared,
            max_ulp=totals.max_ulp,
            max_difference=totals.max_difference,
            discarded=totals.discarded,
            outputs=totals.outputs,
            difference=totals.difference,
            own_bounds=totals.own_bounds,
        )
        if not witness.expected_from:
            witness = replace(witness, original_from=odd.label, expected_from=other.label)
        return replace(account, witness=witness)


def _find_worst_input(judgements: Sequence[JudgedRecord]) -> JudgedRecord:
    """Return the input to show: one that Vulkan's bounds do not explain if possible, and with the largest gap."""
    with_misses = [judged for judged in judgements if judged.misses]
    return max(with_misses, key=lambda judged: (unexplained(judged.misses), severity(judged.misses)))


def _list_accepted(judgements: Sequence[JudgedRecord]) -> list[Fact]:
    """Count the differences that Vulkan allows on one input, from a device's judgement against each of its fellows.

    An element takes the most leeway that it needed against any fellow. Its bound is wide (so that nearly any value
    would meet it, and it was not really compared) only if it is wide against all of them.
    """
    seen = judgements[0].seen
    if not any(output.tolerance.vulkan for output in seen.outputs):
        return []
    accepted = {}
    for output in seen.outputs:
        all_equal = Classed(leeway=np.zeros(output.field.shape, np.uint8), wide=np.zeros(output.field.shape, np.bool_))
        by_fellow = [judged.seen.bounds.accepted.get(output.key, all_equal) for judged in judgements]
        accepted[output.key] = Classed(
            leeway=np.max([each.leeway for each in by_fellow], axis=0),
            wide=np.all([each.wide for each in by_fellow], axis=0),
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
