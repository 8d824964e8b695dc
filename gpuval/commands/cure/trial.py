"""Whether one device is right with the original, and with each candidate.

The device runs only modules as they would ship. An instrumented copy is full of the very constructs that it may
miscompile, so those run on the referee.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from gpuval.base.errors import GpuvalError, UnsupportedError
from gpuval.commands.cure.candidates import Candidate, Candidates
from gpuval.commands.cure.drift import SamplerDrift
from gpuval.commands.cure.exhibits import Exhibit, alone
from gpuval.commands.cure.oracle import WithinVulkan, unequal
from gpuval.commands.cure.referee import Referee
from gpuval.compare.arrays import Mask, bits
from gpuval.devices.pool import DevicePool
from gpuval.engine.contracts import Allowance
from gpuval.engine.device_check import DeviceCheck
from gpuval.engine.differences import Data, Difference, Output
from gpuval.engine.elements import Elements
from gpuval.engine.execute import Observation, ScenarioRunner, first_fault, union_of
from gpuval.engine.oracles.base import Oracle
from gpuval.engine.scenario import Binaries, Scenario, Workload
from gpuval.instrument.definedness import ByteMasks, DefinednessCheck, Screening
from gpuval.instrument.tracer import Tracer
from gpuval.results.failures import VerdictError
from gpuval.results.result import Verdict
from gpuval.runtime.devices import Device
from gpuval.runtime.errors import CompileError, DeviceLostError
from gpuval.runtime.job import Job
from gpuval.verdict.element_class import ACCUSING


class SuspectRunner(ScenarioRunner):
    """Runs plain modules on a device, and their instrumented copies on the referee."""

    def __init__(self, pool: DevicePool, device: Device, referee: ScenarioRunner) -> None:
        super().__init__(pool, device)
        self._referee = referee

    def definedness(self, tracer: Tracer, of_rewrite: bool = False) -> DefinednessCheck:
        return self._referee.definedness(tracer, of_rewrite)

    def run(self, scenario: Scenario, binaries: Binaries, which: str) -> Data:
        """A module that will not compile, or that loses the device, has crashed it: a pass may cure that too."""
        try:
            return super().run(scenario, binaries, "original")
        except DeviceLostError as error:
            self.pool.worker(self.device).run(Job({}, {}, ()))  # a device that has broken down blames no module
            raise VerdictError(Verdict.CRASH, f"on the original: {error}") from None
        except UnsupportedError as error:
            if isinstance(error.__context__, CompileError):
                raise VerdictError(Verdict.CRASH, str(error)) from None
            raise


class StoredInputs(DeviceCheck):
    """Takes the scenarios that a case, a golden or a script has for a device, and runs none."""

    taken: Sequence[Exhibit] = ()

    def examine(
        self, scenario: Scenario, oracles: Sequence[Oracle] = (), known: Screening | None = None, thorough: bool = False
    ) -> None:
        self.taken = [*self.taken, Exhibit(scenario, oracles)]


@dataclass(frozen=True, eq=False)
class Mended:
    """Elements that Vulkan lets a device get otherwise, but that `check` calls fixed by some pass."""

    output: Output
    where: Mask
    far: bool  # only their being far from the reference's is mended


class DeviceTrial:
    """One device under test, and the exhibits that it must get right."""

    def __init__(self, pool: DevicePool, device: Device, referee: Referee, candidates: Candidates) -> None:
        self.device, self.referee, self._candidates, self._plan = device, referee, candidates, candidates.original.plan
        self.pool = referee.pool.only([device])
        self.pool.reference = referee.device  # where bounds and departures are worked out
        self.runner = SuspectRunner(self.pool, device, referee.runner)
        self.has_reference = pool.reference is not None and self._plan.generates
        self.missed: set[str] = set()  # the outputs in which the original misses stored values
        self.mended: dict[Exhibit, list[Mended]] = {}
        self.telling: list[Exhibit] = []  # on which some version failed, the latest first
        self._known_wrong: dict[Exhibit, tuple[Data, Data]] = {}  # values on the device and the reference
        self._subgroup_size: int | None = None
        self._drift = None if self.has_reference else SamplerDrift(referee.device)

    def let_samplers_drift(self) -> None:
        """From now on, as in `check`, a difference that starts in a sampler gets a note and accuses nothing."""
        self._drift = SamplerDrift(self.referee.device)
        self._known_wrong.clear()

    def stored_check(self, kind: type[DeviceCheck]) -> DeviceCheck:
        """As `gpuval check -p none`."""
        plan = self._plan
        check = kind(plan.name, plan.sources[0].to_test(plan.modules) if plan.sources else {}, self.pool, self.device)
        check.runner, check.ledger.asked = self.runner, self.has_reference
        for modules in plan.modules.values():
            check.ledger.notes += modules.notes
            check.ledger.add(*modules.doubts)
        for source in plan.sources:
            with check.failing(ends=False):
                source.feed(check, plan.modules)
        return check

    @cached_property
    def stored(self) -> Sequence[Exhibit]:
        check = self.stored_check(StoredInputs)
        assert isinstance(check, StoredInputs)
        return check.taken

    @property
    def generated(self) -> list[Exhibit]:
        return [] if self.referee.device == self.device else list(self.referee.exhibits.values())

    def oracle(self, exhibit: Exhibit) -> Oracle:
        """Without --reference, generated inputs only ask whether a fault that stored values show is really gone."""
        return WithinVulkan(
            self.referee.runner,
            lambda output: self.has_reference or output.field.name in self.missed,
            self._unlike(exhibit),
            partial(self._drift.explains, exhibit) if self._drift else None,
        )

    def _unlike(self, exhibit: Exhibit) -> str:
        if exhibit.subgroup_size and self._subgroup_size is None:
            trace = ScenarioRunner(self.pool, self.device).screen(exhibit.original)[0].trace
            self._subgroup_size = trace.subgroup_size if trace else 0
        sizes = exhibit.subgroup_size, self._subgroup_size
        return f"its subgroups have {sizes[0]} lanes and these {sizes[1]}" if all(sizes) and len({*sizes}) > 1 else ""

    def versions(self, candidate: Candidate, exhibits: Sequence[Exhibit]) -> Iterator[tuple[Exhibit, Scenario]]:
        """Each exhibit with the candidate's modules in place of the originals."""
        made: dict[tuple[Workload, Candidate], Workload] = {}
        for exhibit in exhibits:
            key = workload, own = exhibit.scenario.workload, self._candidates.baked_for(candidate, exhibit.constants)
            if key not in made:
                made[key] = alone(workload, own.binaries)
            yield exhibit, Scenario(made[key], exhibit.scenario.inputs, exhibit.scenario.given)

    def objection(self, candidate: Candidate, only: Sequence[Exhibit] = ()) -> str:
        """Why the device is not right with it, or "". Inputs that have told before go first, as most tries fail."""
        exhibits = only or list(dict.fromkeys([*self.telling, *self.stored, *self.mended, *self.generated]))
        for exhibit, scenario in self.versions(candidate, exhibits):
            try:
                why = self._objection(exhibit, scenario)
            except UnsupportedError as error:
                why = str(error) if self._can_run(exhibit) else ""
            except VerdictError as error:
                why = str(error)
            if why:
                self.telling.insert(0, exhibit)
                return why
        return ""

    def _can_run(self, exhibit: Exhibit) -> bool:
        try:
            on(self.runner, exhibit.original)
        except GpuvalError as error:
            return not isinstance(error, UnsupportedError)
        return True

    def _objection(self, exhibit: Exhibit, scenario: Scenario) -> str:
        values = on(self.runner, scenario)
        if exhibit.scenario.given:
            misses = self._accusations(scenario, values, {}, exhibit.oracles)
            wrong = any(each.witness or self._unintended(exhibit, scenario, each.found) for each in misses)
            return "it misses stored values" * wrong
        if (both := (values, on(self.referee.runner, scenario))) != self._known_wrong.get(exhibit):
            if values == both[1] or not self._is_wrong(exhibit, scenario, values, exhibit.ignored):
                return ""
            ignored = self._undefined(exhibit, scenario)
            if ignored is None or not self._is_wrong(exhibit, scenario, values, ignored):
                return ""
            self._known_wrong[exhibit] = both
        return f"it disagrees with {self.referee.device.name} on a generated input"

    def _is_wrong(self, exhibit: Exhibit, scenario: Scenario, values: Data, ignored: ByteMasks) -> bool:
        ignored = union_of(ignored, self._drift.marks.get(exhibit, {})) if self._drift else ignored
        if self._accusations(scenario, values, ignored, [self.oracle(exhibit)]):
            return True
        right = on(self.referee.runner, scenario) if exhibit in self.mended else {}
        return any(
            (unequal(each.output, right, values, each.output.any_byte(ignored), each.far) & each.where).any()
            for each in self.mended.get(exhibit, ())
        )

    def _accusations(
        self, scenario: Scenario, values: Data, ignored: ByteMasks, oracles: Sequence[Oracle]
    ) -> list[Elements]:
        seen = Observation(self.runner, scenario, [], values, values, ignored)
        return [each for oracle in oracles for each in oracle.rule(seen, Allowance(seen)) if each.kind in ACCUSING]

    def _undefined(self, exhibit: Exhibit, scenario: Scenario) -> ByteMasks | None:
        """By a thorough look, which a candidate needs too if it changes the results. None if the input will not do."""
        runner = self.referee.runner
        same = on(runner, scenario) == on(runner, exhibit.original)
        screenings = [
            each for version in [exhibit.original, scenario][: 2 - same] for each in runner.screen(version, True)
        ]
        if (fault := first_fault(screenings)) and fault.kind != "driver":
            return None
        return union_of(exhibit.ignored, *(each.undefined for each in screenings))

    def _unintended(self, exhibit: Exhibit, scenario: Scenario, missed: Sequence[Difference]) -> bool:
        """A miss is excused where the candidate changes a right value on the referee too, and in the same way.

        Its ordinary check there says whether its contract allows that.
        """
        try:
            before, after = (on(self.referee.runner, each) for each in (exhibit.original, scenario))
        except GpuvalError:
            return True
        for each in missed:
            old, new = bits(each.output.of(before)), bits(each.output.of(after))
            if (each.where & ~((old == bits(each.wanted)) & (new == bits(each.rewrite)))).any():
                return True
        return False


def on(runner: ScenarioRunner, scenario: Scenario) -> Data:
    """The outputs of a scenario that has one version of its modules."""
    return runner.run(scenario, scenario.workload.originals, "rewrite")
