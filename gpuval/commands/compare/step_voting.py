"""Holds the vote on one step of a frame. The step is at hand, so its peers need no grades: bounds are measured on it.

Peers that gave the same bytes share one Observation, and so are judged once for all of them.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from itertools import permutations

import numpy as np
from msgspec.structs import replace

from gpuval.base.deadline import TimeUpError, using_reserve
from gpuval.base.errors import GpuvalError
from gpuval.commands.compare.voting import Peer, Vote
from gpuval.compare.arrays import Mask, unequal_bits
from gpuval.engine.confirming import may_be_undefined
from gpuval.engine.differences import Data, Difference
from gpuval.engine.judge import find_worst_accusation, judge
from gpuval.engine.observation import Observation, union_of
from gpuval.engine.observe import ScenarioRunner
from gpuval.engine.oracles.base import Oracle
from gpuval.engine.oracles.step_values import CapturedValues, ReferenceValues
from gpuval.engine.oracles.stored import classify_far_but_legal
from gpuval.engine.sighting import Sighting
from gpuval.engine.windows import take_sample
from gpuval.findings.captured import explain_capture
from gpuval.findings.explain import explain
from gpuval.findings.legal import find_deciding_line
from gpuval.frames.format import CapturingDevice
from gpuval.goldens.recorded import JudgedRecord, Strictness
from gpuval.goldens.recording import StoredInput
from gpuval.goldens.step_records import RecordedValues, observe_bytes
from gpuval.pool.devices import DevicePool
from gpuval.verdict.conclude import Account


class StepVote(Vote):
    """The comparisons among the peers of a step. It can also explain them, as a ShaderAtHand."""

    def __init__(
        self, looks: Mapping[Peer, Observation], pool: DevicePool, reference: str | None, captured_on: CapturingDevice
    ) -> None:
        """`looks` has what each voter gave, with a device of the pool first. `reference` is a voter's whole label."""
        super().__init__(list(looks), Strictness(pool.settings, {}, other_device=True), reference)
        self._looks, self._pool, self._captured_on = looks, pool, captured_on
        self._by_looks: dict[tuple[Observation, Observation], JudgedRecord] = {}

    def is_reference(self, peer: Peer) -> bool:
        """Go by the whole label, since that of the capture may hold the name of a device that is here too."""
        return peer.label == self.reference

    def needs_second_look(self) -> bool:
        """Tell whether some peer misses another, or has a plain difference that an undefined value may have made."""
        judgements = (judged for pair in permutations(self._looks, 2) for judged in self.judge(*pair))
        return any(judged.misses or may_be_undefined(judged.seen, judged.classes) for judged in judgements)

    def _judge_input(self, actual: Peer, expected: Peer, input_hash: str) -> JudgedRecord:
        key = self._looks[actual], self._looks[expected]
        if key not in self._by_looks:
            sample, answer = expected.answers[input_hash]
            seen = _observe_beside(*key, key[0].runner)
            oracle = RecordedValues("another device", answer, seen.scenario, self._pool.settings, other_device=True)
            self._by_looks[key] = JudgedRecord(sample, seen, judge(seen, [oracle]))
        return self._by_looks[key]

    def _find_out_of_bounds(self, peer: Peer, judged: JudgedRecord, miss: Difference) -> Mask:
        """Blame the value that is not the trusted device's, unless the bounds show that one to be wrong."""
        trusted = miss.output.of(self._trusted)
        strays = unequal_bits(miss.original, trusted)
        with suppress(GpuvalError):
            sample = take_sample(miss)  # judging has measured the bounds of these pixels already
            if bounds := judged.seen.bounds.of_elements(miss.output, sample):
                trusted_is_wrong = bounds.of(trusted).beyond & sample
                if trusted_is_wrong.any():
                    own_is_wrong, other_is_wrong = (bounds.of(each).beyond for each in (miss.original, miss.wanted))
                    only_one_is_wrong = trusted_is_wrong & ~(own_is_wrong & other_is_wrong)
                    return np.where(only_one_is_wrong, own_is_wrong, strays & sample)
        return strays

    @cached_property
    def _trusted(self) -> Data:
        """The values of the trusted device. If that cannot run the step, the first device that could stands in."""
        first = next(iter(self._looks.values()))
        with suppress(GpuvalError):
            runner = ScenarioRunner(self._pool, self._pool.trusted)
            return runner.run(first.scenario, first.scenario.workload.originals, "reference")
        return first.original

    def explain_miss(self, odd: str, right: str, sample: StoredInput) -> Account | None:
        """Explain how two peers differ, as `gpuval check` would. One of them may be the capture."""
        pool, looks = self._pool, {peer.label: seen for peer, seen in self._looks.items()}
        here = {device.name: ScenarioRunner(pool, device) for device in pool.devices}
        # Nothing can run on the capturing device, so its fault is sought from the side of the right one.
        runs, other = (odd, right) if odd in here else (right, odd)
        seen = _observe_beside(looks[runs], looks[other], here[runs])
        far_but_legal = classify_far_but_legal(pool.settings)
        oracle: Oracle = CapturedValues(looks[other].original, seen.outputs, far_but_legal)
        if other in here:
            oracle = ReferenceValues(here[other], seen.outputs, far_but_legal)
        with suppress(GpuvalError, TimeUpError), using_reserve("explaining the finding"):
            classes = judge(seen, [oracle])
            if worst := find_worst_accusation(classes):
                sighting = Sighting(seen, worst, classes, [oracle])
                if odd in here:
                    return explain(sighting)
                return explain_capture(sighting, looks[odd].original, self._captured_on)
        return None

    def find_deciding_line(self, sample: StoredInput, found: Difference) -> str:
        with suppress(GpuvalError, TimeUpError):
            return find_deciding_line(next(iter(self._looks.values())), found)
        return ""


def _observe_beside(own: Observation, other: Observation, runner: ScenarioRunner) -> Observation:
    """Return one peer's values, to be set against another's. What is undefined for either accuses neither."""
    screened = other if not own.screenings or (other.fault and not own.fault) else own
    return replace(
        observe_bytes(own.scenario, own.original, runner),
        ignored=union_of(own.ignored, other.ignored),
        screenings=screened.screenings,
        thorough=screened.thorough,
    )
