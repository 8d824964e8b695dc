"""Takes one shader through an audit, and into a ledger."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain

from msgspec.structs import replace

from gpuval.base.errors import InputError, UnsupportedError
from gpuval.commands.audit.evidence import HazardKey, RiskEvidence
from gpuval.commands.audit.inputs import TrialMaker, blocks_to_run
from gpuval.commands.audit.precision import PrecisionAudit, has_mediump
from gpuval.commands.audit.races import race_hazards
from gpuval.commands.audit.subgroups import SubgroupAudit, in_words
from gpuval.commands.audit.trial import AuditTrial, Likelihood
from gpuval.commands.plan import Plan
from gpuval.devices.pool import DevicePool
from gpuval.engine.scenario import entry_name
from gpuval.harness.job_builder import SHADER, flow_of, runnable_entries
from gpuval.instrument.definedness import TraceFailedError
from gpuval.instrument.risks.subgroup_log import uses_subgroups
from gpuval.pairs.modules import ModulePair
from gpuval.results.failures import Failed
from gpuval.results.hazards import Hazard, HazardKind
from gpuval.results.result import Doubt, DoubtKind, Result
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.reflect.interface import located_outputs
from gpuval.verdict.conclude import conclude
from gpuval.verdict.decide import decide
from gpuval.verdict.ledger import Compared, Ledger, MustRun, Rejected

_ENTRIES_APART = 1 << 32  # the targets of two entry points


@dataclass(frozen=True, kw_only=True, eq=False)
class AuditPlan(Plan):
    """The question is about every GPU, so it runs on the device that steers. Those under test lend their subgroups."""

    modules: ModulePair

    @property
    def quoted(self) -> Sequence[ModulePair]:
        return [self.modules, *filter(None, [self.modules.vertex])]

    def _results(self, pool: DevicePool) -> list[Result]:
        ledger, hazards = Ledger(asked=True, must_write=False), list[Hazard]()
        for modules in self.quoted:
            ledger.notes += modules.notes
            ledger.add(*modules.doubts)
            ctx = Context(read_module(modules.original))
            for entry in runnable_entries(ctx, modules.pins):
                hazards += _EntryAudit(modules, flow_of(ctx, entry, modules.pins), pool, ledger).hazards()
            if hazards and not any(ctx.location(i) for each in ctx.module.functions for i in each.instructions()):
                ledger.notes.append("the module has no source lines; audit its source, or build it with -g")
        ledger.hazards = _merged(hazards)
        decision, blocks = decide(ledger), len(ledger.must_run)
        results = []
        for device in pool.devices:
            result = conclude(self.name, device.name, ledger, decision)
            notes = (*result.notes, *[f"the audit ran on {pool.steering.name}"] * (device != pool.steering))
            ran = blocks - len(ledger.missed()), blocks
            results.append(replace(result, hazards=tuple(ledger.hazards), blocks=ran, notes=notes))
        return results


class _EntryAudit:
    """One entry point. What cannot be looked into becomes a doubt, and the rest goes on."""

    def __init__(self, modules: ModulePair, flow: Flow, pool: DevicePool, ledger: Ledger) -> None:
        self._modules, self._flow, self._pool, self._ledger = modules, flow, pool, ledger
        self._maker = TrialMaker(flow, modules.all_pins, pool.tracing(pool.steering), pool.settings.search)
        self._name, self._first = entry_name(SHADER, flow.interface.entry), len(ledger.entries) * _ENTRIES_APART
        self._evidence, self._trials = RiskEvidence(), list[AuditTrial]()
        ledger.entries = [*ledger.entries, self._name]
        ledger.must_run = [
            *ledger.must_run,
            *(
                MustRun(flow.where(block.label), frozenset({self._first + (block.label.origin or 0)}), is_block=True)
                for block in blocks_to_run(flow)
            ),
        ]

    @contextmanager
    def _looking_for(self, what: str) -> Iterator[None]:
        try:
            yield
        except TraceFailedError as error:
            self._ledger.add(Doubt(DoubtKind.UNTRACED, f"the search for {what} failed: {error}"))
        except UnsupportedError as error:
            self._ledger.add(Failed.of(error))

    def _record(self, trial: AuditTrial) -> bool:
        """Whether it ran to its end."""
        reached = frozenset(self._first + (origin or 0) for origin in trial.trace.origins())
        if fault := trial.trace.tripped:
            self._ledger.add(Rejected(fault, 1, reached))
        elif trial.likelihood is not Likelihood.EXTREME:
            self._ledger.add(Compared(frozenset({self._name}), reached))
        if trial.trace.tracer.misses_accesses:
            self._ledger.add(Doubt(DoubtKind.UNTRACED, "some accesses could not be followed, and may race"))
        return not fault

    def _take(self, trials: Iterator[AuditTrial]) -> None:
        for trial in filter(self._record, trials):
            self._trials.append(trial)
            # Where the order of workgroups decides the outputs, they would seem to follow any stand-in.
            self._evidence.add(self._maker.again(trial) if trial.by_order else trial)

    def hazards(self) -> list[Hazard]:
        flow, maker = self._flow, self._maker
        with self._looking_for("undefined behaviour"):
            self._take(maker.plausible())
            self._take(maker.steered(self._trials[:]))
            self._take(maker.extreme())
        found = dict(self._evidence.hazards()) | race_hazards(self._trials)
        usable = any(each.likelihood is not Likelihood.EXTREME for each in self._trials)
        if usable and uses_subgroups(flow):
            with self._looking_for("sizes of subgroup that go wrong"):
                found = self._with_subgroups(found)
        hazards = [*found.values(), *_never_written(flow)]
        if usable and has_mediump(flow):
            with self._looking_for("lost precision"):
                groups = [*([each] for each in maker.across_a_screen()), *maker.at_each_finish()]
                groups = [group for group in groups if not any(each.trace.tripped for each in group)]
                for trial in chain(*groups):
                    RiskEvidence().add(trial)  # marks what is undefined
                precision = PrecisionAudit(self._modules.original, flow, maker.run)
                hazards += precision.hazards(self._evidence.trials, groups)
        return hazards

    def _with_subgroups(self, native: Mapping[HazardKey, Hazard]) -> dict[HazardKey, Hazard]:
        audit, pool, ledger = SubgroupAudit(self._maker, self._trials), self._pool, self._ledger
        for size, trials in audit.trials.items():
            for trial in trials:
                if not self._record(trial):
                    ledger.add(Doubt(DoubtKind.UNDEFINED, f"with subgroups of {size}, a loop does not end"))
        found, real = audit.merged_with(native), []
        spoilt = any(not each.extreme for each in found.values())
        for device in dict.fromkeys((pool.steering, *pool.devices)):
            try:
                real.append(f"{audit.really_run(pool.tracing(device), device.name, spoilt)} on {device.name}")
            except (UnsupportedError, InputError, TraceFailedError) as error:
                ledger.notes.append(f"it did not run on {device.name}: {error}")
        sizes = f"subgroups of {in_words(audit.sizes)} were emulated; really run: {', '.join(real) or 'none'}"
        ledger.notes += [sizes, *audit.notes]
        ledger.add(*audit.doubts)
        return found


def _never_written(flow: Flow) -> Iterator[Hazard]:
    ctx = flow.ctx
    used = {each.variable for each in flow.interface.outputs}
    end = next((b.terminator for b in reversed(flow.functions[0].blocks) if b.terminator.opcode == Op.Return), None)
    for id in located_outputs(ctx, flow.interface.entry):
        if end and id not in used:
            yield Hazard(
                kind=HazardKind.UNDEFINED,
                location=flow.where(end),
                text=f"the output {(name := ctx.name(id) or f'%{id}')} is never written",
                outputs=(name,),
                fix="write it, or remove it",
            )


def _merged(hazards: Sequence[Hazard]) -> list[Hazard]:
    """One for each thing that is wrong on a line, in the order of the source."""
    merged: dict[tuple[HazardKind, str, str], Hazard] = {}
    for hazard in sorted(hazards, key=lambda each: each.extreme):
        first = merged.setdefault(key := (hazard.kind, hazard.location, hazard.text), hazard)
        # The buffers behind an array of addresses differ only in their primes, and the first stands for all.
        names = dict.fromkeys((*first.outputs, *hazard.outputs))
        outputs = (name for name in names if "'" not in name or name.replace("'", "") not in names)
        merged[key] = replace(first, outputs=tuple(outputs))
    return sorted(merged.values(), key=lambda each: (each.extreme, [p.zfill(9) for p in each.location.split(":")]))
