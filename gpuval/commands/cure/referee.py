"""The device that is taken as sound. Each candidate gets its ordinary check there, whose inputs become the exhibits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpuval.base.errors import GpuvalError
from gpuval.commands.cost.timing import TimedCheck
from gpuval.commands.cure.candidates import Candidate
from gpuval.commands.cure.exhibits import Exhibit
from gpuval.devices.pool import DevicePool
from gpuval.engine.differences import class_of
from gpuval.engine.execute import Observation, ScenarioRunner, union_of
from gpuval.engine.flow import run_checks
from gpuval.engine.oracles.base import Oracle
from gpuval.engine.scenario import Scenario
from gpuval.engine.sources.base import InputSource
from gpuval.goldens.choosing import choose
from gpuval.goldens.staging import Staged, Stager
from gpuval.goldens.stored_source import scenarios_of
from gpuval.harness.inputs.values import BASIC_STYLES, MORE_STYLES, WRAPPING, InputGenerator
from gpuval.harness.job_builder import SHADER
from gpuval.instrument.definedness import Screening
from gpuval.instrument.launch import Inputs
from gpuval.pairs.entry_points import pairs_of
from gpuval.results.failures import Failed
from gpuval.results.result import FINDINGS, DifferenceClass, Doubt, DoubtKind
from gpuval.runtime.devices import Device
from gpuval.verdict.decide import decide
from gpuval.verdict.element_class import ElementClass
from gpuval.verdict.ledger import Compared, Finding

_PLAIN_INPUTS = 12
_INPUTS_AT_EDGES = 8
_MAX_KEPT_BYTES = 64 << 20  # of the inputs of one check


class KeepingCheck(TimedCheck):
    """A check that keeps the generated inputs on which the original is defined."""

    kept: Sequence[Exhibit] = ()
    _kept_bytes = 0

    def examine(
        self, scenario: Scenario, oracles: Sequence[Oracle] = (), known: Screening | None = None, thorough: bool = False
    ) -> Observation | None:
        seen = super().examine(scenario, oracles, known, thorough)
        if seen and not scenario.given and self._kept_bytes < _MAX_KEPT_BYTES:
            trace, ignored = seen.screenings[0].trace, union_of(seen.ignored)
            self.kept = [*self.kept, Exhibit(scenario, (), ignored, trace.subgroup_size if trace else 0)]
            self._kept_bytes += sum(map(len, scenario.inputs.values()))
        return seen


@dataclass(frozen=True, eq=False)
class OrdinaryCheck:
    """How a candidate fared on the referee."""

    objection: str = ""  # empty if it passed
    doubts: tuple[Doubt, ...] = ()
    check: KeepingCheck | None = None


def _more_inputs(values: InputGenerator) -> Iterator[Inputs]:
    """The generator's rarer styles, and plain floats beside integers at the edges of their types."""
    yield from map(values.make, MORE_STYLES)
    integers = [column for column in values.free if column.field.dtype[1] != "f"]
    for _ in range(_INPUTS_AT_EDGES if integers else 0):
        yield values.make(WRAPPING, values.make(BASIC_STYLES[1]), integers)


class Referee:
    """The reference, or without one the lavapipe of `gpuval setup`, or without that the device under test."""

    def __init__(self, pool: DevicePool, device: Device) -> None:
        self.device, self.pool = device, pool.only([device])
        self.pool.reference, self.pool.also_fitted = None, pool.devices
        # A device under test steers only if it is setup's own, and not one that merely has its name.
        if pool.steering in pool.devices and not pool.steering.pinned:
            self.pool.steering = device
        self.runner = ScenarioRunner(self.pool, device)
        self.runs_original = True  # false where it is the device under test, and that fails on the original
        self.exhibits: dict[object, Exhibit] = {}
        self._checked: dict[Candidate, OrdinaryCheck] = {}
        self._explored: list[Failed] | None = None

    def explore(self, original: Candidate) -> list[Failed]:
        """Adds inputs that reach all the code that they can, whatever passes apply. Gives what went wrong."""
        if self._explored is None:
            self._explored = []
            try:
                self._explore(original)
            except GpuvalError as error:
                self._explored.append(Failed.of(error))
        return self._explored

    def _explore(self, original: Candidate) -> None:
        pairs = pairs_of(original.plan.modules[SHADER])
        staged = Stager(pairs).all(choose(pairs, self.pool, _PLAIN_INPUTS))
        check = KeepingCheck(original.plan.name, {SHADER: pairs}, self.pool, self.device)
        search, firsts = self.pool.settings.search, {each.pair.entry: each for each in reversed(staged)}
        # A miscompile may show on few values, and a uniform has only one in each input.
        for first in (each for each in firsts.values() if not each.builder.large):
            values = InputGenerator(first.builder, search.seed + 1, search.finite, 0)
            staged += [Staged(first.pair, first.builder, inputs) for inputs in _more_inputs(values)]
        for scenario in scenarios_of(staged, self.pool.settings.tolerance, traced=True, given=False):
            check.examine(scenario)
        self._keep(check)

    def check(self, candidate: Candidate) -> OrdinaryCheck:
        if not self.runs_original:
            text = "no device here runs the original, so the cure was not checked against it; give --reference"
            return OrdinaryCheck("", (Doubt(DoubtKind.UNJUDGED, text),))
        if candidate not in self._checked:
            try:
                self._checked[candidate] = self._ordinary(candidate, candidate.plan.sources)
            except GpuvalError as error:
                self._checked[candidate] = OrdinaryCheck(str(error))
        return self._checked[candidate]

    def _ordinary(self, candidate: Candidate, sources: Sequence[InputSource]) -> OrdinaryCheck:
        plan = candidate.plan
        (check,) = run_checks(plan.name, plan.modules, sources, plan.generates, self.pool, KeepingCheck)
        decision = decide(ledger := check.close())
        basis, kinds = decision.basis, {finding.kind for finding in ledger.all(Finding)}
        # The referee may miss values that another device stored, or have none of its own. That is not the pass's doing.
        no_values = isinstance(basis, Failed) and basis.verdict not in FINDINGS
        cut_short = no_values or ElementClass.BOTH_WRONG in kinds
        if cut_short and sources and plan.generates and ElementClass.BROKEN not in kinds:
            return self._ordinary(candidate, ())
        self._keep(check)
        if decision.verdict in FINDINGS or not ledger.all(Compared):
            found = check.sighting(basis).elements.found if isinstance(basis, Finding) else ()
            allowed = bool(found) and class_of(found) in (DifferenceClass.LIBERTY, DifferenceClass.ROUNDING)
            return OrdinaryCheck(decision.reason + ", but only as Vulkan allows; try --tolerance vulkan" * allowed)
        return OrdinaryCheck("", decision.doubts, check)

    def _keep(self, check: KeepingCheck) -> None:
        """The checks of two passes begin with the same inputs."""
        for exhibit in check.kept:
            workload = exhibit.scenario.workload
            job = workload.job(workload.originals, exhibit.scenario.inputs)
            self.exhibits.setdefault((tuple(job.modules.values()), job.steps, tuple(job.resources.items())), exhibit)
