"""Tries the device under test with the original and with each candidate, and gives what it saw to `judge`.

That device runs only modules as they would ship. An instrumented copy is full of the very constructs that it may
miscompile, so those run on the *sound* device, whose results are taken as right.

A *candidate* is the shader after some passes. It runs in the original's place, with no rewrite beside it, so an
Observation's `original` holds the candidate's outputs. There are two kinds of KeptInput: a *stored* one has its own
right values, from a case, a golden or a script, and a *generated* one is compared with the sound device.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial

from msgspec.structs import replace

from gpuval.base.errors import GpuvalError, UnsupportedError
from gpuval.commands.cure.candidates import Candidate, Candidates
from gpuval.commands.cure.drift import SamplerDrift
from gpuval.commands.cure.inputs import KeptInput, with_modules
from gpuval.commands.cure.oracle import HeldToSoundDevice, LegalFault
from gpuval.commands.cure.sound_device import SoundDevice
from gpuval.compare.arrays import bits
from gpuval.engine.device_check import DeviceCheck
from gpuval.engine.differences import Data, Difference
from gpuval.engine.elements import Elements
from gpuval.engine.flow import examine_given
from gpuval.engine.judge import judge
from gpuval.engine.observation import Observation, first_fault, union_of
from gpuval.engine.observe import ScenarioRunner
from gpuval.engine.oracles.base import Oracle
from gpuval.engine.scenario import Binaries, Scenario, Workload
from gpuval.engine.sources.base import CheckedShader, GivenTrial, Pairs
from gpuval.engine.sources.steps import StepInput
from gpuval.instrument.definedness import DefinednessCheck
from gpuval.instrument.influence import ByteMasks
from gpuval.instrument.tracer import Tracer
from gpuval.pool.devices import DevicePool
from gpuval.results.failures import VerdictError
from gpuval.results.result import Verdict
from gpuval.runtime.devices import Device
from gpuval.runtime.errors import CompileError, DeviceLostError
from gpuval.runtime.job import Job
from gpuval.verdict.element_class import ACCUSING


class _SuspectRunner(ScenarioRunner):
    """Runs plain modules on the device under test, and their instrumented copies on the sound device."""

    def __init__(self, pool: DevicePool, device: Device, sound: ScenarioRunner) -> None:
        super().__init__(pool, device)
        self._sound = sound

    def definedness(self, tracer: Tracer, of_rewrite: bool = False) -> DefinednessCheck:
        return self._sound.definedness(tracer, of_rewrite)

    def run(self, scenario: Scenario, binaries: Binaries, which: str) -> Data:
        """Run a module. One that will not compile or loses the device counts as a crash, which a pass may cure.

        `which` is ignored, since whatever runs here is in the original's place, and messages call it so.
        """
        try:
            return super().run(scenario, binaries, "original")
        except DeviceLostError as error:
            # If the device cannot even run an empty Job, this raises, and the module is not blamed.
            self.pool.worker(self.device).run(Job({}, {}, ()))
            raise VerdictError(Verdict.CRASH, f"on the original: {error}") from None
        except UnsupportedError as error:
            if isinstance(error.__context__, CompileError):
                raise VerdictError(Verdict.CRASH, str(error)) from None
            raise


def run_alone(runner: ScenarioRunner, scenario: Scenario) -> Data:
    """Return the outputs of a scenario that has only one version of its modules."""
    return runner.run(scenario, scenario.workload.originals, which="rewrite")


class SuspectDevice:
    """One device under test, and the inputs that it must get right."""

    def __init__(self, pool: DevicePool, device: Device, sound: SoundDevice, candidates: Candidates) -> None:
        self.device, self.sound = device, sound
        self._candidates, self._given = candidates, candidates.original.plan.inputs
        self.pool = sound.pool.only([device]).with_reference(sound.device)  # bounds are measured on the reference
        self.runner = _SuspectRunner(self.pool, device, sound.runner)
        self.has_reference = pool.reference is not None and self._given.generates
        # These three are filled in as the search goes on, here and by treatment.py and legal_faults.py.
        self.missed_outputs: set[str] = set()  # the names of the outputs in which the original misses stored values
        self.legal_faults: dict[KeptInput, list[LegalFault]] = {}  # that a cure must mend as well
        self.failed_on: list[KeptInput] = []  # the inputs on which some version was wrong, the latest first
        # For an input, the outputs of this device and of the sound one when they were last judged wrong.
        self._known_wrong: dict[KeptInput, tuple[Data, Data]] = {}
        self._subgroup_size: int | None = None  # None until it is measured, and 0 if that failed
        # With a reference, a difference that starts in a sampler is a fault too, until `let_samplers_drift`.
        self._drift = None if self.has_reference else SamplerDrift(sound.device)

    def let_samplers_drift(self) -> None:
        """Let any later difference that starts in a sampler get a note and accuse nothing, as `check` does."""
        self._drift = SamplerDrift(self.sound.device)
        self._known_wrong.clear()

    def remember_wrong(self, kept: KeptInput, seen: Observation) -> None:
        """Note that the original is wrong on an input. So is any candidate that gives both devices its outputs."""
        if seen.scenario.inputs is kept.scenario.inputs:  # a check keeps one sighting of findings that are alike
            with suppress(GpuvalError):
                self._known_wrong[kept] = seen.original, run_alone(self.sound.runner, seen.scenario)

    @cached_property
    def _pairs(self) -> Pairs:
        return self._given.find_pairs()

    def check_stored_values(self) -> DeviceCheck:
        """Hold the original to its golden or its expectations, as `gpuval check -p none` does. The check stays open."""
        check = self._given.start_check(self._pairs, self.runner, self.has_reference)
        examine_given(self._given, check)
        return check

    @cached_property
    def stored(self) -> list[KeptInput]:
        """Return the inputs that a case, a golden or a script has for this device."""
        subject = CheckedShader(self._given.name, self._given.modules, self._pairs, self.pool, self.device)
        inputs = []
        for source in self._given.sources:
            # A step of a frame is always set against the sound device.
            has_reference = self.has_reference or (isinstance(source, StepInput) and self.sound.device != self.device)
            with suppress(GpuvalError):  # check_stored_values reports it
                for item in source.make_trials(subject):
                    if not isinstance(item, GivenTrial):
                        continue
                    # What this very device recorded may hold its fault, so a reference overrules that.
                    is_overruled = item.is_own_record and has_reference
                    if not is_overruled:
                        inputs.append(KeptInput(item.scenario, item.oracles))
        return inputs

    @property
    def generated(self) -> list[KeptInput]:
        """Return the inputs that were found on the sound device. They say nothing if that is this very device."""
        return [] if self.sound.device == self.device else self.sound.inputs

    def make_oracle(self, kept: KeptInput) -> HeldToSoundDevice:
        """Return the oracle for a generated input.

        With no --reference, it only asks whether the outputs that missed stored values are right on other inputs too.
        """
        return HeldToSoundDevice(
            self.sound.runner,
            counts=lambda output: self.has_reference or output.field.name in self.missed_outputs,
            why_unlike=self._explain_other_subgroups(kept),
            is_drift=partial(self._drift.explains, kept) if self._drift else None,
            legal_faults=self.legal_faults.get(kept, ()),
        )

    def _explain_other_subgroups(self, kept: KeptInput) -> str:
        """Say why the two devices need not agree, if the shader can tell that their subgroups differ in size."""
        if not kept.subgroup_size:
            return ""
        if self._subgroup_size is None:
            screening, *_ = ScenarioRunner(self.pool, self.device).screen(kept.original)
            self._subgroup_size = screening.trace.subgroup_size if screening.trace else 0
        if self._subgroup_size and self._subgroup_size != kept.subgroup_size:
            return f"its subgroups have {kept.subgroup_size} lanes and these {self._subgroup_size}"
        return ""

    def make_scenarios(self, candidate: Candidate, inputs: Sequence[KeptInput]) -> Iterator[tuple[KeptInput, Scenario]]:
        """Yield each input with the scenario that runs the candidate's modules on it.

        A candidate that bakes specialisation constants is made anew for the values that each input gives them.
        """
        workloads: dict[tuple[Workload, Candidate], Workload] = {}
        for kept in inputs:
            workload, baked = kept.scenario.workload, self._candidates.bake_for(candidate, kept.constants)
            if (workload, baked) not in workloads:
                workloads[workload, baked] = with_modules(workload, baked.binaries)
            yield kept, kept.run_with(workloads[workload, baked])

    def is_right_with(self, candidate: Candidate, only: Sequence[KeptInput] = ()) -> bool:
        """Tell whether the device is right with a candidate on all inputs, or on `only` these.

        Most tries fail, so the inputs that have shown a fault before go first.
        """
        inputs = only or list(dict.fromkeys([*self.failed_on, *self.stored, *self.legal_faults, *self.generated]))
        for kept, scenario in self.make_scenarios(candidate, inputs):
            try:
                is_wrong = self._is_wrong_on(kept, scenario)
            except UnsupportedError:
                is_wrong = self._supports_original(kept)  # if so, it is the passes that made it unsupported
            except VerdictError:
                is_wrong = True
            if is_wrong:
                self.failed_on.insert(0, kept)
                return False
        return True

    def _supports_original(self, kept: KeptInput) -> bool:
        """Tell whether the device has all that the original needs for an input. A crash still counts as support."""
        try:
            run_alone(self.runner, kept.original)
        except GpuvalError as error:
            return not isinstance(error, UnsupportedError)
        return True

    def _is_wrong_on(self, kept: KeptInput, scenario: Scenario) -> bool:
        """Run a candidate's scenario on this device, and tell whether its outputs are wrong."""
        seen = self.runner.observe(scenario, screenings=())
        if kept.scenario.given:
            return self._misses_stored_values(kept, scenario, seen)
        return self._misses_sound_device(kept, scenario, seen)

    def _misses_stored_values(self, kept: KeptInput, scenario: Scenario, seen: Observation) -> bool:
        misses = _find_accusations(seen, kept.oracles)
        return any(each.witness or not self._is_intended(kept, scenario, each.found) for each in misses)

    def _misses_sound_device(self, kept: KeptInput, scenario: Scenario, seen: Observation) -> bool:
        """Tell whether the two devices differ in bytes that are defined. The cheapest tests go first."""
        here, on_sound = seen.original, run_alone(self.sound.runner, scenario)
        if (here, on_sound) == self._known_wrong.get(kept):
            return True
        if here == on_sound:
            return False
        if not self._is_accused(kept, seen, kept.ignored):
            return False
        # A thorough screening may show that more bytes are undefined than the input's first screening did.
        undefined = self._screen_thoroughly(kept, scenario)
        if undefined is None or not self._is_accused(kept, seen, undefined):
            return False
        self._known_wrong[kept] = here, on_sound
        return True

    def _is_accused(self, kept: KeptInput, seen: Observation, undefined: ByteMasks) -> bool:
        """Tell whether the sound device's oracle finds a wrong element, outside those that are undefined or drift."""
        ignored = union_of(undefined, self._drift.marks.get(kept, {}) if self._drift else {})
        seen, oracle = replace(seen, ignored=ignored), self.make_oracle(kept)
        # The bounds of each candidate cost a long compile, and a legal fault that is left tells without them.
        return any(oracle.rule_on_legal_faults(seen)) or bool(_find_accusations(seen, [oracle]))

    def _screen_thoroughly(self, kept: KeptInput, scenario: Scenario) -> ByteMasks | None:
        """Return the output bytes that are undefined in the original, and in the candidate if its outputs differ.

        Return None if the whole run is undefined.
        """
        runner = self.sound.runner
        screenings = runner.screen(kept.original, thorough=True)
        if run_alone(runner, scenario) != run_alone(runner, kept.original):
            screenings += runner.screen(scenario, thorough=True)
        fault = first_fault(screenings)
        if fault and fault.kind != "driver":  # a driver that fails on the instrumented copy says nothing of the input
            return None
        return union_of(kept.ignored, *(screening.undefined for screening in screenings))

    def _is_intended(self, kept: KeptInput, scenario: Scenario, misses: Sequence[Difference]) -> bool:
        """Tell whether, on the sound device, the original is right in these elements and the candidate misses alike.

        The misses are then the pass's doing and not the device's, and its own check says if its contract allows them.
        """
        try:
            before, after = run_alone(self.sound.runner, kept.original), run_alone(self.sound.runner, scenario)
        except GpuvalError:
            return False
        for miss in misses:
            was_right = bits(miss.output.of(before)) == bits(miss.wanted)
            is_alike = bits(miss.output.of(after)) == bits(miss.rewrite)
            if (miss.where & ~(was_right & is_alike)).any():
                return False
        return True


def _find_accusations(seen: Observation, oracles: Sequence[Oracle]) -> list[Elements]:
    return [elements for elements in judge(seen, oracles, with_leeway=False) if elements.kind in ACCUSING]
