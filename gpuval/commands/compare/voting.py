"""Compares the records of several devices two by two, groups those that agree, and takes one group as right.

A *peer* is one device's record of a shader. A peer *misses* another if, on an input that both ran, some output element
is further from the other's than the tolerance allows. `peers.py` turns the outcome of the vote into Results.
"""

from collections import defaultdict
from dataclasses import dataclass

from msgspec.structs import astuple

from gpuval.base.errors import InputError
from gpuval.compare.arrays import Mask
from gpuval.engine.bounds import Bounds
from gpuval.engine.differences import Difference
from gpuval.goldens.grades import GradedBounds, find_out_of_bounds
from gpuval.goldens.recorded import JudgedRecord, Strictness, judge_record
from gpuval.goldens.recording import DeviceRecord, StoredInput, StoredOutputs

CAPTURE = "capture"  # in the label of the device that captured a frame; `--reference` takes it too
_UNGRADED = "an older gpuval saved this result without what Vulkan allows; give the shaders too"


@dataclass(frozen=True, eq=False)
class Peer:
    """One device's record."""

    label: str  # its name in the results
    record: DeviceRecord
    answers: dict[str, tuple[StoredInput, StoredOutputs]]  # by the hash of the input


Group = list[Peer]


class Vote:
    """The comparisons among some peers. Each is made when it is first needed, and then kept."""

    def __init__(self, voters: Group, strictness: Strictness, reference: str | None) -> None:
        """`reference` is a part of the name of the device that the user trusts, if there is one."""
        self._voters, self.strictness, self.reference = voters, strictness, reference
        self._judged: dict[tuple[Peer, Peer], list[JudgedRecord]] = {}

    def form_groups(self) -> list[Group]:
        """Return groups in which every two devices agree, the largest first. A device joins the first that it fits."""
        groups: list[Group] = []
        for peer in self._voters:
            for group in groups:
                if all(self._agree(peer, member) for member in group):
                    group.append(peer)
                    break
            else:
                groups.append([peer])
        return sorted(groups, key=len, reverse=True)

    def choose_right_group(self, groups: list[Group]) -> Group | None:
        """Return the reference's group, or else the largest of those within Vulkan's bounds. A tie gives None."""
        if self.reference:
            for group in groups:
                if any(map(self.is_reference, group)):
                    return group
            raise InputError(f"the reference {self.reference!r} has no result for it")
        if len(groups) == 1:
            return groups[0]
        legal = [group for group in groups if not any(self.is_out_of_bounds(peer, self._voters) for peer in group)]
        if not legal:
            return None
        largest, *rest = legal
        is_tie = any(len(group) == len(largest) for group in rest)
        return None if is_tie else largest

    def is_reference(self, peer: Peer) -> bool:
        """Tell whether the reference's name is a part of a peer's label, vendor, device or driver."""
        if not self.reference:
            return False
        names = (peer.label, *astuple(peer.record.made_on))
        return any(self.reference.casefold() in name.casefold() for name in names)

    def is_out_of_bounds(self, peer: Peer, others: Group) -> bool:
        """Tell whether a device's own value is beyond what Vulkan allows, somewhere that it disagrees with another."""
        for other in others:
            if other is peer:
                continue
            for judged in self.judge(peer, other):
                for miss in judged.misses:
                    if (
                        miss.output.tolerance.vulkan
                        and (self._find_out_of_bounds(peer, judged, miss) & miss.where).any()
                    ):
                        return True
        return False

    def _find_out_of_bounds(self, peer: Peer, judged: JudgedRecord, miss: Difference) -> Mask:
        """Return the elements in which a device's own value is beyond Vulkan. Only those of the miss count."""
        _, answer = peer.answers[judged.sample.hash]
        return find_out_of_bounds(answer, miss.output)

    def misses(self, actual: Peer, expected: Peer) -> bool:
        return any(judged.misses for judged in self.judge(actual, expected))

    def _agree(self, one: Peer, other: Peer) -> bool:
        """Tell whether either meets the other's values. A relative tolerance is not symmetric, so both are tried."""
        return not (self.misses(one, other) and self.misses(other, one))

    def judge_by_input(self, peer: Peer, others: Group) -> list[list[JudgedRecord]]:
        """Return, for each input that a device shares with any of the others, its judgement against each of them."""
        by_input: dict[str, list[JudgedRecord]] = defaultdict(list)
        for other in others:
            if other is not peer and other.answers.keys() & peer.answers.keys():
                for judged in self.judge(peer, other):
                    by_input[judged.sample.hash].append(judged)
        return list(by_input.values())

    def judge(self, actual: Peer, expected: Peer) -> list[JudgedRecord]:
        """Compare one device's values with another's, which are taken as right, on each input that both ran."""
        if (actual, expected) not in self._judged:
            shared = [input_hash for input_hash in actual.answers if input_hash in expected.answers]
            if not shared:
                advice = "give the saved results together with the shaders, so that their inputs are used"
                raise InputError(f"{expected.label} and {actual.label} did not run the same inputs; {advice}")
            self._judged[actual, expected] = [self._judge_input(actual, expected, each) for each in shared]
        return self._judged[actual, expected]

    def _judge_input(self, actual: Peer, expected: Peer, input_hash: str) -> JudgedRecord:
        sample, wanted = expected.answers[input_hash]
        _, got = actual.answers[input_hash]
        both_are_graded = actual.record.bounded_on and expected.record.bounded_on
        if both_are_graded:
            return judge_record(sample, got, wanted, self.strictness, GradedBounds(wanted, got))
        unknown_bounds = Bounds()
        unknown_bounds.failures.append(_UNGRADED)
        return judge_record(sample, got, wanted, self.strictness, unknown_bounds)
