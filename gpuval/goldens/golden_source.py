"""A golden's inputs, with the outputs that were recorded for them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuval.base.errors import GpuvalError, InputError, UnsupportedError
from gpuval.compare.arrays import Tolerance
from gpuval.engine.device_check import DeviceCheck
from gpuval.engine.oracles.stored import StoredValues
from gpuval.engine.sources.base import InputSource
from gpuval.goldens.missed_code import MissedCode, code_digest
from gpuval.goldens.recording import DeviceRecord, DeviceScope, Recording, StoredInput, StoredOutputs, serving
from gpuval.goldens.staging import Staged, Stager, check_outputs
from gpuval.goldens.stored_source import named_outputs, scenarios_of, vertex_under_test
from gpuval.harness.job_builder import SHADER
from gpuval.pairs.entry_points import EntryPointPair
from gpuval.pairs.modules import ModulePair
from gpuval.results.failures import Failed, VerdictError
from gpuval.results.result import Doubt, DoubtKind
from gpuval.runtime.devices import Device
from gpuval.runtime.errors import FilterUnsupportedError
from gpuval.verdict.element_class import ElementClass
from gpuval.verdict.ledger import Finding, Outcome


def no_golden_yet(what: str) -> str:
    return f"{what} has no golden yet; run `gpuval bless`"


@dataclass(frozen=True, eq=False)
class MissingGolden(InputSource):
    """A golden that was asked for and cannot be read. The other inputs are still examined."""

    problem: str
    blessable: bool = True

    def feed(self, check: DeviceCheck, modules: Mapping[str, ModulePair]) -> None:
        raise InputError(self.problem)

    def wants_blessing(self, check: DeviceCheck, outcomes: Sequence[Outcome]) -> bool:
        return self.blessable and bool(outcomes)


@dataclass(frozen=True, eq=False)
class GoldenInputs(InputSource):
    """Holds both modules to the record that serves the device."""

    golden: Recording
    manifest: Path  # for messages
    source_edited: bool

    def feed(self, check: DeviceCheck, modules: Mapping[str, ModulePair]) -> None:
        check.ledger.asked = True
        golden, tolerance, record = self.golden, check.pool.settings.tolerance, self._record(check.device)
        answered = self._answered(record, check.pairs[SHADER], DeviceScope.of(check.device), tolerance)
        lacking = Stager(check.pairs[SHADER]).without_inputs(golden.samples)
        check.ledger.notes += (no_golden_yet(f"the vertex entry point {pair.entry.name}") for pair in lacking)
        pairs = [pair for pair in check.pairs[SHADER] if pair not in lacking]
        edited = self.source_edited or golden.code not in ("", code_digest(pairs))
        traced = edited or modules[SHADER].changed or any(answer.undefined for _, _, answer in answered)
        inputs, vertex = [staged for _, staged, _ in answered], vertex_under_test(check)
        scenarios = scenarios_of(inputs, tolerance, traced, given=True, by_choice=edited, vertex=vertex)
        what = "the golden" if record.scope == "all" else f"the golden's {record.scope} override"
        check.blocks, missed = None if edited else record.blocks, MissedCode(pairs)
        for (sample, staged, answer), scenario in zip(answered, scenarios, strict=True):
            wanted = [
                (output, member.values, answer.mask(name, output.field.shape))
                for name, output in named_outputs(staged, tolerance).items()
                if (member := answer.output(name, sample))
            ]
            try:
                seen = check.examine(scenario, [StoredValues(what, wanted)])
            except FilterUnsupportedError as error:
                raise UnsupportedError(f"{error}; `gpuval bless --fresh` picks formats that phones have") from None
            if seen and edited:
                missed.add(seen.screenings[0])
                if seen.fault and seen.fault.kind != "driver":
                    check.ledger.add(Doubt(DoubtKind.UNDEFINED, f"on an input of the golden, {seen.fault.text}"))
            if check.done:
                return
        if edited and (places := missed.new_places(golden.missed, record.blocks)):
            text = f"the golden's inputs miss new code at {places[0]}; run `gpuval bless`"
            check.ledger.add(Doubt(DoubtKind.UNREACHED, text))

    def wants_blessing(self, check: DeviceCheck, outcomes: Sequence[Outcome]) -> bool:
        """Not where only the rewrite is wrong, or only the original: blessing would record the fault, or nothing."""
        if any(isinstance(each, Failed) for each in outcomes):
            try:
                record, device = self._record(check.device), DeviceScope.of(check.device)
                self._answered(record, check.pairs[SHADER], device, check.pool.settings.tolerance)
            except GpuvalError as error:
                return isinstance(error, InputError)
        return any(
            (isinstance(each, Finding) and each.kind is ElementClass.BOTH_WRONG)
            or (isinstance(each, Doubt) and each.kind is DoubtKind.UNREACHED)
            for each in outcomes
        )

    def _record(self, device: Device) -> DeviceRecord:
        if not (record := serving(self.golden.records, DeviceScope.of(device))):
            raise InputError(f"{self.manifest}: has nothing for this device; run `gpuval bless`")
        if record.failure:
            verdict, reason = record.failure
            raise VerdictError(verdict, f"it could not be blessed on {record.made_on.device}: {reason}")
        return record

    def _answered(
        self, record: DeviceRecord, pairs: Sequence[EntryPointPair], device: DeviceScope, tolerance: Tolerance
    ) -> list[tuple[StoredInput, Staged, StoredOutputs]]:
        samples = self.golden.samples
        try:
            every = zip(samples, Stager(pairs).all(samples), record.answers, strict=True)
            answered = [(sample, staged, answer) for sample, staged, answer in every if answer]
            for sample, staged, answer in answered:
                check_outputs(staged.builder, sample, answer)
        except InputError as error:
            raise InputError(f"{self.manifest}: no longer fits: {error}; run `gpuval bless`") from None
        return [each for each in answered if each[0].counts_on(device, record.made_on, tolerance)]
