"""Gives `check` the trials of a golden: its stored inputs, each with the outputs that were recorded for it.

A golden has a base record, and may have overrides for some devices. The record that *serves* a device is the most
specific one that fits it. The shader counts as *edited* if the code that it builds to is not what was
blessed. An edited shader must still give the stored outputs, and is also checked for what the edit may have brought
in: undefined values (see still_sound.py), and new code that no stored input reaches (see missed_code.py).

A `subject` is the shader under check, with its modules, its entry points and the device.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from gpuval.base.errors import GpuvalError, InputError, UnsupportedError
from gpuval.engine.observation import Observation
from gpuval.engine.oracles.base import Oracle
from gpuval.engine.oracles.stored import Expected, StoredValues
from gpuval.engine.sources.base import CheckedShader, GivenTrial, InputSource
from gpuval.goldens.missed_code import MissedCode, digest_code
from gpuval.goldens.recorded import Strictness
from gpuval.goldens.recording import (
    DeviceRecord,
    DeviceScope,
    Recording,
    StoredInput,
    StoredOutputs,
    find_serving_record,
)
from gpuval.goldens.scenarios import find_named_outputs, find_vertex_under_test, make_scenarios
from gpuval.goldens.staging import Staged, Stager, check_outputs
from gpuval.goldens.still_sound import StillSound, list_capabilities, no_longer_runs
from gpuval.harness.module_names import SHADER
from gpuval.pairs.entry_points import EntryPointPair
from gpuval.results.failures import Failed, VerdictError
from gpuval.results.result import Doubt, DoubtKind
from gpuval.runtime.errors import FilterUnsupportedError
from gpuval.verdict.element_class import ElementClass
from gpuval.verdict.ledger import Fact, Finding, Note, StoredCoverage


@dataclass(frozen=True, eq=False)
class MissingGolden(InputSource):
    """A golden that is needed and cannot be read. It gives an error, and the other inputs are still examined."""

    problem: str
    blessable: bool = True  # whether a plain `gpuval bless` would mend it

    def make_trials(self, subject: CheckedShader) -> Iterator[GivenTrial]:
        raise InputError(self.problem)

    def wants_blessing(self, subject: CheckedShader, facts: Sequence[Fact]) -> bool:
        return self.blessable


class _AnsweredInput(NamedTuple):
    """A stored input that is ready to run, with the outputs that were recorded for it."""

    number: int  # its place in the golden
    sample: StoredInput
    staged: Staged
    answer: StoredOutputs


@dataclass(eq=False)
class GoldenValues(StoredValues):
    """The outputs that a golden holds for one of its inputs."""

    input_number: int = 0  # that input's place in the golden


@dataclass(frozen=True, eq=False)
class GoldenInputs(InputSource):
    """A golden. Both modules are held to the record that serves the device."""

    golden: Recording
    manifest: Path  # for messages
    source_edited: bool  # the shader's own file is not the one that was blessed
    code_edited: bool | None = None  # nor is its code; None if the golden keeps no module to tell that by
    only_input: int | None = None  # the number of the one stored input to run, if not all

    def for_blessed_module(self, only_input: int | None = None) -> "GoldenInputs":
        """Return the same golden as a source for a check whose original is the module that was blessed."""
        return dataclasses.replace(self, source_edited=False, code_edited=False, only_input=only_input)

    def make_trials(self, subject: CheckedShader) -> Iterator[GivenTrial | Fact]:
        """Yield a trial for each stored input, and facts on what they cover.

        The caller runs each trial before it asks for the next, so the coverage is whole when the last has been taken.
        """
        record = self._get_record(subject)
        strictness = _find_strictness(subject, record)
        inputs = self._stage(subject, record)
        pairs = self._find_stored_pairs(subject)
        for pair in subject.pairs[SHADER]:
            if pair not in pairs:
                yield Note(f"the vertex entry point {pair.entry.name} has no golden yet; run `gpuval bless`")
        edited = self._is_edited(subject)
        if not edited:
            yield StoredCoverage(record.blocks)
        # Screening costs a compile, which the plainest check does without: the same shader on the same device.
        is_own_record = not (edited or strictness.other_device)
        has_undefined = any(each.answer.undefined for each in inputs)
        traced = not is_own_record or subject.modules[SHADER].changed or has_undefined
        scenarios = make_scenarios(
            [each.staged for each in inputs],
            subject.pool.settings.tolerance,
            traced=traced,
            given=True,
            follows_selects=edited,
            vertex=find_vertex_under_test(subject),
        )
        missed = MissedCode(pairs)

        def note_coverage(seen: Observation) -> Sequence[Fact]:
            screening, *_ = seen.screenings  # that of the shader under check
            missed.add(screening)
            return ()

        for each, scenario in zip(inputs, scenarios, strict=True):
            oracles = self._make_oracles(subject, record, each, edited)
            yield GivenTrial(scenario, oracles, note_coverage if edited else None, is_own_record)
        if edited and (places := missed.find_new_places(self.golden.missed, record.blocks)):
            yield Doubt(DoubtKind.UNREACHED, f"the golden's inputs miss new code at {places[0]}; run `gpuval bless`")

    def _make_oracles(
        self, subject: CheckedShader, record: DeviceRecord, given: _AnsweredInput, edited: bool
    ) -> list[Oracle]:
        """Return the oracle with one input's recorded outputs. After an edit, add one that asks if they are defined."""
        strictness = _find_strictness(subject, record)
        expected = []
        for name, output in find_named_outputs(given.staged).items():
            if member := given.answer.get_output(name, given.sample):
                with_tolerance = replace(output, tolerance=strictness.get_tolerance(output.field))
                undefined = given.answer.get_undefined(name, output.field.shape)
                expected.append(Expected(with_tolerance, member.values, undefined))
        values = GoldenValues(
            "the golden" if record.scope == "all" else f"the golden's {record.scope} override",
            expected,
            # Rounding can leave a value undefined on one device alone, as the root of a sum that is nearly zero.
            skips_undefined=strictness.other_device and not edited,
            # After an edit, a miss of the original's need not be the device's fault, so no rewrite counts as a cure.
            can_cure=not (self.source_edited and self._has_other_code(subject)),
            far_but_legal=strictness.classify_far_but_legal(given.sample),
            input_number=given.number,
        )
        if not edited:
            return [values]
        return [values, StillSound(expected, record.uneven_barrier, same_device=not strictness.other_device)]

    def explain_failure(self, error: GpuvalError, subject: CheckedShader) -> GpuvalError:
        """Return the error to report in place of this one. If an edit made the shader unsupported, that is a fault."""
        if not isinstance(error, UnsupportedError):
            return error
        if self._is_edited(subject) and (self._was_recorded_here(subject) or self._lacks_only_what_is_new(subject)):
            return no_longer_runs(error)
        if isinstance(error, FilterUnsupportedError):
            return UnsupportedError(f"{error}; `gpuval bless --fresh` picks formats that phones have")
        return error

    def _was_recorded_here(self, subject: CheckedShader) -> bool:
        device = DeviceScope.of(subject.device)
        return any(each.made_on.is_like(device, "device") and not each.failure for each in self.golden.records)

    def _lacks_only_what_is_new(self, subject: CheckedShader) -> bool:
        """Tell whether the device has each capability of the blessed shader, and lacks one that the edit brought in.

        A device that agreed with the golden has no record in it, so this is how its loss of the shader shows.
        """
        blessed = self.golden.capabilities
        if blessed is None:
            return False
        new = set(list_capabilities(subject.modules[SHADER].original)).difference(blessed)
        device_has = partial(subject.pool.has_capability, subject.device)
        return not all(map(device_has, new)) and all(map(device_has, blessed))

    def wants_blessing(self, subject: CheckedShader, facts: Sequence[Fact]) -> bool:
        """Tell whether the golden is out of date. If only one module misses it, blessing would hide a fault."""
        if any(isinstance(fact, Failed) for fact in facts):
            # Stage the inputs again, to see whether the failure was that they no longer fit.
            try:
                self._stage(subject, self._get_record(subject))
            except GpuvalError as error:
                return isinstance(error, InputError)
        misses_code = any(isinstance(fact, Doubt) and fact.kind is DoubtKind.UNREACHED for fact in facts)
        both_miss = any(isinstance(fact, Finding) and fact.kind is ElementClass.BOTH_WRONG for fact in facts)
        return both_miss or misses_code

    def _find_stored_pairs(self, subject: CheckedShader) -> list[EntryPointPair]:
        """Return the entry points that the golden has inputs for."""
        pairs = subject.pairs.get(SHADER, ())
        lacking = Stager(pairs).find_pairs_without_inputs(self.golden.samples)
        return [pair for pair in pairs if pair not in lacking]

    def _has_other_code(self, subject: CheckedShader) -> bool:
        """Tell whether the shader builds to other code than was blessed. A golden of version 1 cannot tell."""
        if self.code_edited is not None:
            return self.code_edited
        return self.golden.code not in ("", digest_code(self._find_stored_pairs(subject)))

    def _is_edited(self, subject: CheckedShader) -> bool:
        """Tell whether the shader may not be the blessed one. With no module to go by, any new text counts."""
        return (self.source_edited and self.code_edited is None) or self._has_other_code(subject)

    def _get_record(self, subject: CheckedShader) -> DeviceRecord:
        """Return the record that serves the device. Raise if there is none, or if it only says why blessing failed."""
        record = find_serving_record(self.golden.records, DeviceScope.of(subject.device))
        if not record:
            raise InputError(f"{self.manifest}: has nothing for this device; run `gpuval bless`")
        if record.failure:
            verdict, reason = record.failure
            raise VerdictError(verdict, f"it could not be blessed on {record.made_on.device}: {reason}")
        return record

    def _stage(self, subject: CheckedShader, record: DeviceRecord) -> list[_AnsweredInput]:
        """Return the inputs that this record answers, and that this device can be held to."""
        samples = self.golden.samples
        try:
            every = zip(samples, Stager(subject.pairs[SHADER]).stage(samples), record.answers, strict=True)
            answered = [
                _AnsweredInput(number, sample, staged, answer)
                for number, (sample, staged, answer) in enumerate(every)
                if answer and self.only_input in (None, number)
            ]
            for each in answered:
                check_outputs(each.staged.builder, each.sample, each.answer)
        except InputError as error:
            advice = "run `gpuval bless`, or give --no-goldens"
            raise InputError(f"{self.manifest}: no longer fits: {error}; {advice}") from None
        strictness = _find_strictness(subject, record)
        return [each for each in answered if strictness.counts(each.sample)]


def _find_strictness(subject: CheckedShader, record: DeviceRecord) -> Strictness:
    other_device = record.made_on != DeviceScope.of(subject.device)
    return Strictness(subject.pool.settings, subject.modules[SHADER].tolerances, other_device)
