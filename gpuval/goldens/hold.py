"""Holds both modules to a golden and to a case's expectations, and merges that with their comparison."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from gpuval.base.errors import GpuvalError, InputError
from gpuval.checking.differences import Data, Difference, Output, differing, pictures, rows
from gpuval.checking.entry_points import EntryPointPair, pairs_of
from gpuval.checking.examine import examine
from gpuval.checking.loaders.case_binding import extended
from gpuval.checking.modules import ModulePair
from gpuval.checking.observe import Observation, Observer
from gpuval.compare.arrays import Array, Mask, bits
from gpuval.findings.bundle import Bundle, pack, with_reproducer
from gpuval.goldens.recording import DeviceScope, Recording, odd_note, serving, tolerance_of, witness_of_miss
from gpuval.goldens.staging import Staged, Stager, check_outputs, members_of
from gpuval.harness.inputs.explore import InstrumentedEntry
from gpuval.harness.inputs.shrink import name_inputs
from gpuval.harness.inputs.values import BASIC_STYLES, InputGenerator
from gpuval.harness.job_builder import JobBuilder
from gpuval.harness.resources.blocks import columns
from gpuval.results.failures import VerdictError, failure, run_twice
from gpuval.results.result import FINDINGS, Result, Verdict
from gpuval.runner.devices import DevicePool
from gpuval.runtime.devices import Device
from gpuval.runtime.job import Job

_BROKEN = "the rewrite misses"
_URGENCY = list(Verdict).index
_RANKS = (Verdict.DIFFERS, Verdict.UNSTABLE, Verdict.FIXED, Verdict.INTENDED, Verdict.SAME)  # among inputs


@dataclass(frozen=True, eq=False)
class Demands:
    subject: ModulePair
    expect: Mapping[str, Array] = field(default_factory=dict)
    golden: Recording | None = None
    manifest: Path = Path()  # for messages
    problem: str = ""  # why a golden that was asked for is not here
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class _Demand:
    what: str
    staged: Staged
    wanted: list[tuple[Output, Array, Mask]]  # with the elements that do not count

    def job(self, binary: bytes) -> Job:
        staged = self.staged
        return staged.builder.job(staged.pair.runnable(staged.builder, binary), staged.inputs)


@dataclass(frozen=True, eq=False)
class _Outcome:
    verdict: Verdict
    reason: str
    demand: _Demand
    rewrite: Data
    found: list[Difference]


def hold(demands: Demands, pool: DevicePool) -> list[Result]:
    results = [replace(result, notes=(*result.notes, *demands.notes)) for result in examine(demands.subject, pool)]
    if not (demands.expect or demands.golden or demands.problem):
        return results
    return [
        result
        if result.verdict in FINDINGS - {Verdict.DIFFERS}
        else _merged(_Holder(demands, pool, device).result(), result)
        for device, result in zip(pool.devices, results, strict=True)
    ]


def _merged(held: Result, paired: Result) -> Result:
    """`paired` is the verdict of original against rewrite, and has the evidence of what ran."""
    first, second = (held, paired) if _URGENCY(held.verdict) < _URGENCY(paired.verdict) else (paired, held)
    # Where the golden shows the original to be wrong here, the rewrite ought to differ from it.
    if held.verdict is Verdict.FIXED and not (paired.verdict is Verdict.DIFFERS and paired.workaround):
        first, second = held, paired
    # That the original misses too is the larger news. Otherwise the shrunk witness says more.
    if held.verdict is Verdict.DIFFERS and not held.reason.startswith(_BROKEN):
        first, second = held, paired
    told = f"original against rewrite: {paired.reason}" if second is paired else held.reason
    reason = first.reason or told
    also = [told] if second.reason and second.reason != first.reason and first.reason else []
    return replace(
        first,
        reason=reason,
        notes=tuple(dict.fromkeys((*paired.notes, *held.notes, *also))),
        sites=paired.sites,
        runs=paired.runs + held.runs,
        blocks=paired.blocks or held.blocks,
        disassembly_diff=paired.disassembly_diff,
    )


class _Holder:
    """For one device."""

    def __init__(self, demands: Demands, pool: DevicePool, device: Device) -> None:
        self.demands, self.subject, self.pool, self.device = demands, demands.subject, pool, device
        self._tolerance = tolerance_of(self.subject.tolerances, pool.settings.tolerance)
        self._blocks: tuple[int, int] | None = None
        self._wrote = False

    def result(self) -> Result:
        outcomes: list[_Outcome] = []
        try:
            pairs = pairs_of(self.subject)
            for demand in self._all(pairs):
                outcomes.append(self._confirmed(demand))
                if outcomes[-1].verdict is Verdict.DIFFERS:
                    break
        except GpuvalError as error:
            return failure(self.subject.name, self.device, error)
        worst = min(outcomes, key=lambda each: _RANKS.index(each.verdict))
        result = Result(name=self.subject.name, device=self.device.name, verdict=worst.verdict, reason=worst.reason)
        result = replace(result, runs=len(outcomes), blocks=self._blocks)
        if worst.found:
            return self._witnessed(result, worst)
        if worst.verdict is not Verdict.SAME:
            return result
        if not self._wrote:
            return replace(result, verdict=Verdict.UNEXERCISED, reason="the shader wrote nothing")
        return replace(result, reason=f"meets {' and '.join(dict.fromkeys(each.demand.what for each in outcomes))}")

    def _all(self, pairs: list[EntryPointPair]) -> Iterator[_Demand]:
        if self.demands.expect:
            yield self._expectation(pairs[0])
        if self.demands.problem:
            raise InputError(self.demands.problem)
        if self.demands.golden:
            yield from self._golden(self.demands.golden, pairs)

    def _expectation(self, pair: EntryPointPair) -> _Demand:
        builder, search = JobBuilder(pair.original.flow, self.subject.pins), self.pool.settings.search
        inputs = InputGenerator(builder, search.seed, search.finite, 0).make(BASIC_STYLES[0])
        wanted = [
            (output, extended(expected, shape := output.field.shape), ~extended(np.ones_like(expected, bool), shape))
            for output in self._outputs(builder).values()
            if (expected := self.demands.expect.get(output.field.name)) is not None
        ]
        return _Demand("the expectation", Staged(pair, builder, inputs), wanted)

    def _outputs(self, builder: JobBuilder) -> dict[str, Output]:
        return {
            name: Output(column.memory.name, column.field, self._tolerance(column.field))
            for name, column in members_of(builder).items()
            if column.memory.output
        }

    def _golden(self, golden: Recording, pairs: list[EntryPointPair]) -> list[_Demand]:
        if not (record := serving(golden.records, DeviceScope.of(self.device))):
            raise InputError(f"{self.demands.manifest}: has nothing for this device; run `gpuval bless`")
        if record.failure:
            verdict, reason = record.failure
            raise VerdictError(verdict, f"it could not be blessed on {record.made_on.device}: {reason}")
        what, demands = "the golden" if record.scope == "all" else f"the golden's {record.scope} override", []
        try:
            for sample, staged, answer in zip(
                golden.samples, Stager(pairs).all(golden.samples), record.answers, strict=True
            ):
                if answer:
                    check_outputs(staged.builder, sample, answer)
                    wanted = [
                        (output, member.values, answer.mask(name, output.field.shape))
                        for name, output in self._outputs(staged.builder).items()
                        if (member := answer.output(name, sample))
                    ]
                    demands.append(_Demand(what, staged, wanted))
        except InputError as error:
            raise InputError(f"{self.demands.manifest}: no longer fits: {error}; run `gpuval bless`") from None
        self._blocks = record.blocks
        return demands

    def _confirmed(self, demand: _Demand) -> _Outcome:
        first = self._outcome(demand)
        if first.verdict in (Verdict.DIFFERS, Verdict.FIXED) and self._outcome(demand).verdict is not first.verdict:
            reason = f"it meets {demand.what} in one run and misses it in another"
            return _Outcome(Verdict.UNSTABLE, reason, demand, first.rewrite, first.found)
        return first

    def _outcome(self, demand: _Demand) -> _Outcome:
        subject, worker = self.subject, self.pool.worker(self.device)
        original = run_twice(worker, demand.job(subject.original), "original")
        rewrite = run_twice(worker, demand.job(subject.rewrite.binary), "rewrite") if subject.changed else original
        both, broken, cured, allowed = (list[Difference]() for _ in range(4))
        seen = None
        for output, expected, ignored in demand.wanted:
            old, new = output.of(original), output.of(rewrite)
            self._wrote |= bool((bits(old) != bits(output.of(demand.staged.inputs))).any())
            before, after = (differing(output, expected, side, ignored) for side in (old, new))
            unexcused = after
            if (after & ~before).any() and any(site.epsilon for site in subject.rewrite.sites):
                seen = seen or self._screened(demand.staged, original, rewrite)
                if seen.screening.trace:
                    excused = seen.reach_of(seen.screening.band, output) & ~before
                    unexcused = differing(output, expected, new, ignored | excused)
            kinds = (both, unexcused & before), (broken, unexcused), (cured, before & ~after), (allowed, after)
            for found, where in kinds:
                found += [Difference(output, where, old, new, expected)] if where.any() else []
        missing = "both modules miss" if subject.changed else "the shader misses"
        rulings = (
            (both, Verdict.DIFFERS, f"{missing} {demand.what}"),
            (broken, Verdict.DIFFERS, f"{_BROKEN} {demand.what}, which the original meets"),
            (cured, Verdict.FIXED, f"the original misses {demand.what}, and the rewrite meets it"),
            (
                allowed,
                Verdict.INTENDED,
                f"the rewrite misses {demand.what} only where an operand is inside the epsilon",
            ),
        )
        found, verdict, reason = next((each for each in rulings if each[0]), ([], Verdict.SAME, ""))
        return _Outcome(verdict, reason, demand, rewrite, found)

    def _screened(self, staged: Staged, original: Data, rewrite: Data) -> Observation:
        """Left until the rewrite misses, as it costs a compile."""
        bench = InstrumentedEntry(staged.pair.original, None, staged.builder.pins, staged.builder.shape, False)
        observer = Observer(self.pool, self.device, staged.pair, bench)
        return Observation(observer, observer.screen.screen(staged.inputs), original, rewrite, {})

    def _witnessed(self, result: Result, outcome: _Outcome) -> Result:
        staged, found = outcome.demand.staged, outcome.found
        witness = witness_of_miss(found, [output for output, _, _ in outcome.demand.wanted])
        inputs = list(columns(staged.builder.memories))
        witness = replace(witness, rewrite=witness.rewrite if self.subject.changed else "")
        result = replace(result, rows=rows(found), pictures=pictures(found) if self.pool.settings.details else ())
        if outcome.verdict is not Verdict.DIFFERS:
            return replace(result, witness=witness)
        witness = replace(witness, inputs=name_inputs(staged.inputs, inputs))
        notes = odd_note([column.get(staged.inputs) for column in inputs])
        expected = {each.output.label: bytearray(outcome.rewrite[each.output.label]) for each in found}
        for each in found:
            assert each.expected is not None
            np.copyto(each.output.of(expected), each.expected, where=each.where)
        bundle = Bundle(
            name=result.name,
            device=result.device,
            witness=witness,
            job=outcome.demand.job(self.subject.original),
            rewrite=staged.pair.runnable(staged.builder, self.subject.rewrite.binary),
            outputs=tuple(each.output for each in found),
            expected={label: bytes(data) for label, data in expected.items()},
        )
        return replace(result, witness=witness, notes=notes, bundle=pack(with_reproducer(bundle, found)))
