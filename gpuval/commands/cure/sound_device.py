"""Works with the *sound* device, whose results `cure` takes as right.

That is the reference, or else the lavapipe of `gpuval setup`, or else the device under test itself. Each *candidate*
(the shader after some passes) gets its *ordinary check* there, which is `gpuval check` against the original. The inputs
of those checks are kept, with those that `explore` finds, and the device under test is then tried on all of them.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpuval.base.deadline import require_not_cut_short
from gpuval.base.errors import GpuvalError
from gpuval.commands.check.plan import CheckPlan
from gpuval.commands.cost.timing import InputToTime
from gpuval.commands.cure.candidates import Candidate
from gpuval.commands.cure.inputs import KeptInput
from gpuval.engine.device_check import DeviceCheck
from gpuval.engine.flow import run_checks
from gpuval.engine.observation import Observation, union_of
from gpuval.engine.observe import ScenarioRunner
from gpuval.engine.witnesses import find_worst_class
from gpuval.goldens.choosing import InputWishes, choose_inputs
from gpuval.goldens.scenarios import make_scenarios
from gpuval.goldens.staging import Staged, Stager
from gpuval.harness.inputs.values import MORE_STYLES, WRAPPING, InputGenerator, Style
from gpuval.harness.module_names import SHADER
from gpuval.instrument.launch import Inputs
from gpuval.pairs.entry_points import pairs_of
from gpuval.pool.devices import DevicePool, DeviceRoles
from gpuval.pool.settings import Settings
from gpuval.results.cures import Cost
from gpuval.results.failures import Failed
from gpuval.results.result import FINDINGS, DifferenceClass, Doubt, DoubtKind
from gpuval.runtime.devices import Device
from gpuval.verdict.decide import Decision, decide
from gpuval.verdict.element_class import ElementClass
from gpuval.verdict.ledger import Compared, Finding, Ledger

_PLAIN_INPUTS = 12  # for each entry point, taken as the generator gives them
_INPUTS_AT_EDGES = 8  # for each entry point, with integers at the edges of their types
_PLAIN_FLOATS = Style(floats="signed", integers="small", spice="zeros")  # what those inputs have beside such integers
_MAX_KEPT_BYTES = 64 << 20  # of the inputs of one check


class _InputKeeper:
    """Listens to a check, and keeps the generated inputs on which the original is defined."""

    def __init__(self) -> None:
        self.inputs: list[KeptInput] = []
        self._bytes = 0

    def keep(self, seen: Observation, compared: Compared) -> None:
        if seen.scenario.given or self._bytes >= _MAX_KEPT_BYTES:
            return
        screening, *_ = seen.screenings  # there is one for each use of a shader in the Job
        subgroup_size = screening.trace.subgroup_size if screening.trace else 0
        scenario = dataclasses.replace(seen.scenario)  # without what the check has measured on it
        self.inputs.append(KeptInput(scenario, ignored=union_of(seen.ignored), subgroup_size=subgroup_size))
        self._bytes += sum(map(len, seen.scenario.inputs.values()))


@dataclass(frozen=True, eq=False)
class OrdinaryCheck:
    """How a candidate fared in `gpuval check` on the sound device."""

    objection: str = ""  # empty if it passed
    doubts: tuple[Doubt, ...] = ()
    ledger: Ledger | None = None  # these two only if it ran and passed
    to_time: InputToTime | None = None

    def measure_cost(self, pool: DevicePool, device: Device) -> Cost | None:
        return self.to_time.measure_cost(self.ledger, pool, device) if self.ledger and self.to_time else None


class SoundDevice:
    """The device whose results `cure` takes as right, and the inputs that have been found on it."""

    def __init__(self, pool: DevicePool, device: Device) -> None:
        # A device under test steers only if it is setup's own lavapipe, and not one that merely has its name.
        steering_is_suspect = pool.steering in pool.devices and not pool.steering.pinned
        steering = device if steering_is_suspect else pool.steering
        self.device = device
        self.pool = pool.view(DeviceRoles((device,), steering=steering, given_inputs_later=pool.devices))
        self.runner = ScenarioRunner(self.pool, device)
        self.runs_original = True  # false where it is the device under test, and that fails on the original
        self._inputs: dict[object, KeptInput] = {}  # by the content of their Jobs
        self._checked: dict[Candidate, OrdinaryCheck] = {}
        self._failures_of_exploring: list[Failed] | None = None  # None until `explore` has run

    @property
    def inputs(self) -> list[KeptInput]:
        return list(self._inputs.values())

    def explore(self, original: Candidate) -> list[Failed]:
        """Add inputs that reach all the code that they can, whatever passes apply. Return what went wrong."""
        if self._failures_of_exploring is None:
            self._failures_of_exploring = []
            try:
                self._explore(original.plan)
            except GpuvalError as error:
                self._failures_of_exploring.append(Failed.of(error))
        return self._failures_of_exploring

    def _explore(self, plan: CheckPlan) -> None:
        settings, pairs = self.pool.settings, pairs_of(plan.modules[SHADER])
        wishes = InputWishes(_PLAIN_INPUTS, sloped=settings.tolerance.vulkan)
        staged = Stager(pairs).stage(choose_inputs(pairs, self.pool, wishes))
        staged += _stage_more_inputs(staged, settings)
        check = DeviceCheck(plan.name, {SHADER: pairs}, ScenarioRunner(self.pool, self.device))
        keeper = _InputKeeper()
        check.listeners.append(keeper.keep)
        for scenario in make_scenarios(staged, settings.tolerance, traced=True, given=False):
            check.examine(scenario)
        self._add_inputs(keeper)

    def check(self, candidate: Candidate) -> OrdinaryCheck:
        """Give a candidate its ordinary check, once."""
        if not self.runs_original:
            text = "no device here runs the original, so the cure was not checked against it; give --reference"
            return OrdinaryCheck(doubts=(Doubt(DoubtKind.UNJUDGED, text),))
        if candidate not in self._checked:
            try:
                self._checked[candidate] = self._check(candidate.plan)
            except GpuvalError as error:
                self._checked[candidate] = OrdinaryCheck(objection=str(error))
        return self._checked[candidate]

    def _check(self, plan: CheckPlan) -> OrdinaryCheck:
        keeper, to_time = _InputKeeper(), InputToTime()
        (check,) = run_checks(plan.inputs, self.pool, {self.device: [keeper.keep, to_time.consider]}).checks
        require_not_cut_short()  # half a check neither passes a candidate nor objects to it
        ledger = check.close()
        decision = decide(ledger)
        if plan.sources and plan.generates and _was_stopped_by_stored_values(ledger, decision):
            return self._check(dataclasses.replace(plan, sources=()))  # again, on generated inputs alone
        self._add_inputs(keeper)
        if decision.verdict not in FINDINGS and ledger.all(Compared):
            return OrdinaryCheck(doubts=decision.doubts, ledger=ledger, to_time=to_time)
        found = check.get_sighting(decision.basis).elements.found if isinstance(decision.basis, Finding) else ()
        if found and find_worst_class(found) in (DifferenceClass.LIBERTY, DifferenceClass.ROUNDING):
            return OrdinaryCheck(objection=f"{decision.reason}, but only as Vulkan allows; try --tolerance vulkan")
        return OrdinaryCheck(objection=decision.reason)

    def _add_inputs(self, keeper: _InputKeeper) -> None:
        """Add the inputs that are new. The checks of two passes begin with the same ones."""
        for kept in keeper.inputs:
            workload = kept.scenario.workload
            job = workload.job(workload.originals, kept.scenario.inputs)
            content = tuple(job.modules.values()), job.steps, tuple(job.resources.items())
            self._inputs.setdefault(content, kept)


def _was_stopped_by_stored_values(ledger: Ledger, decision: Decision) -> bool:
    """Tell whether this device missed values that another stored, or has none of its own. No pass is to blame."""
    kinds = {finding.kind for finding in ledger.all(Finding)}
    has_no_values = isinstance(decision.basis, Failed) and decision.basis.verdict not in FINDINGS
    return (has_no_values or ElementClass.BOTH_WRONG in kinds) and ElementClass.BROKEN not in kinds


def _stage_more_inputs(staged: Sequence[Staged], settings: Settings) -> list[Staged]:
    """Return more inputs for each entry point, laid out as its first input is.

    A miscompile may show on few values, and a uniform has only one in each input, so a golden's handful is too few.
    """
    more = []
    first_by_entry = {each.pair.entry: each for each in reversed(staged)}
    for first in first_by_entry.values():
        if first.builder.large:
            continue
        seed = settings.search.seed + 1  # not the seed of the inputs that are there already
        values = InputGenerator(first.builder, seed=seed, finite=settings.search.finite, epsilon=0)
        more += [Staged(first.pair, first.builder, inputs) for inputs in _make_more_inputs(values)]
    return more


def _make_more_inputs(values: InputGenerator) -> Iterator[Inputs]:
    """Yield the generator's rarer styles, and then plain floats beside integers at the edges of their types."""
    yield from map(values.make, MORE_STYLES)
    integers = [each for each in values.free if "f" not in each.field.dtype]
    if integers:
        for _ in range(_INPUTS_AT_EDGES):
            yield values.make(WRAPPING, keep=values.make(_PLAIN_FLOATS), change=integers)
