"""Gives `check` the trial of a frame's step that has a golden. The golden takes the place of the capture."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpuval.engine.sources.base import CheckedShader, GivenTrial
from gpuval.engine.sources.steps import StepInput
from gpuval.goldens.golden_source import MissingGolden
from gpuval.goldens.recording import DeviceRecord, DeviceScope, find_serving_record
from gpuval.goldens.step_records import RecordedValues
from gpuval.goldens.step_store import StepGolden
from gpuval.results.failures import Failed
from gpuval.verdict.element_class import ElementClass
from gpuval.verdict.ledger import Fact, Finding


@dataclass(frozen=True, eq=False, kw_only=True)
class UnblessedStep(StepInput):
    """A step whose golden is needed and cannot be used. A rewrite is still tested, but the capture is no stand-in."""

    missing: MissingGolden

    def make_trials(self, subject: CheckedShader) -> Iterator[GivenTrial | Fact]:
        if any(pair.changed for pair in subject.modules.values()):
            yield from super().make_trials(subject)
        yield from self.missing.make_trials(subject)

    def wants_blessing(self, subject: CheckedShader, facts: Sequence[Fact]) -> bool:
        return self.missing.blessable


@dataclass(frozen=True, eq=False, kw_only=True)
class BlessedStep(StepInput):
    """A step with its golden. Both modules are held to the record that serves the device."""

    golden: StepGolden
    blessed_as: str  # the digest by which the golden knows this step

    def make_trials(self, subject: CheckedShader) -> Iterator[GivenTrial | Fact]:
        pool, record = subject.pool, self._find_record(subject)
        has_reference = pool.reference not in (None, subject.device)
        has_rewrite = any(pair.changed for pair in subject.modules.values())
        is_own_record = record.made_on == DeviceScope.of(subject.device)
        # What this very device recorded may hold its fault, so it cannot accuse a rewrite that a reference judges.
        is_overruled = is_own_record and has_reference and has_rewrite
        if record.failure:
            verdict, reason = record.failure
            yield Failed(verdict, f"it could not be blessed on {record.made_on.device}: {reason}")
        elif not is_overruled:
            (answer,) = filter(None, record.answers)
            scenario = self.make_scenario(subject.name, subject.modules, pool.settings)
            what = "the golden" if record.scope == "all" else f"the golden's {record.scope} override"
            oracle = RecordedValues(what, answer, scenario, pool.settings, other_device=not is_own_record)
            yield GivenTrial(scenario, [oracle], is_own_record=is_own_record)
        if has_reference or (has_rewrite and record.failure):
            yield from super().make_trials(subject)

    def _find_record(self, subject: CheckedShader) -> DeviceRecord:
        records = self.golden.unpack(self.blessed_as, self.data.captured).records
        record = find_serving_record(records, DeviceScope.of(subject.device))
        assert record  # the first serves all devices
        return record

    def wants_blessing(self, subject: CheckedShader, facts: Sequence[Fact]) -> bool:
        """Tell whether the original misses the golden. With a reference, the miss may be of that, and no golden's."""
        findings = (fact for fact in facts if isinstance(fact, Finding))
        misses = any(finding.kind is ElementClass.BOTH_WRONG for finding in findings)
        return misses and subject.pool.reference in (None, subject.device)
