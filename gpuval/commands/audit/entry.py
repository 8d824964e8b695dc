"""Holds the steps that the audit of any entry point takes, whether its inputs are generated or captured."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from gpuval.base.activity import doing
from gpuval.base.deadline import TimeUpError, was_cut_short
from gpuval.base.errors import InputError, UnsupportedError
from gpuval.commands.audit.evidence import HazardKey, RiskEvidence
from gpuval.commands.audit.grouping import group_hazards
from gpuval.commands.audit.inputs import blocks_to_run
from gpuval.commands.audit.races import identify_race
from gpuval.commands.audit.size_dependence import in_words
from gpuval.commands.audit.subgroups import SubgroupAudit
from gpuval.commands.audit.trial import AuditTrial, Likelihood, Repeater
from gpuval.engine.scenario import entry_name
from gpuval.harness.module_names import SHADER
from gpuval.instrument.definedness import TraceFailedError
from gpuval.instrument.risks.subgroup_log import is_subgroup_operation
from gpuval.pool.devices import DevicePool
from gpuval.results.failures import Failed
from gpuval.results.hazards import Hazard, HazardKind
from gpuval.results.result import Doubt, DoubtKind, Result
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.edit.context import Context
from gpuval.spirv.reflect.interface import located_outputs
from gpuval.verdict.conclude import make_result
from gpuval.verdict.decide import AuditFacts, decide_audit
from gpuval.verdict.ledger import Rejected


class EntryAudit(ABC):
    """The audit of one entry point. What cannot be looked into becomes a doubt, and the rest goes on."""

    def __init__(
        self,
        flow: Flow,
        repeater: Repeater,
        evidence: RiskEvidence,
        pool: DevicePool,
        facts: AuditFacts,
        notes: list[str],
    ) -> None:
        self._flow, self._repeater, self._evidence = flow, repeater, evidence
        self._pool, self._facts, self._notes = pool, facts, notes
        self._trials: list[AuditTrial] = []  # those that ran to their end
        self._reached: set[int | None] = set()  # the origins of the blocks that a likely input ran

    def carry_out(self) -> None:
        """Look for each kind of hazard, and add those and the coverage to the facts."""
        facts, runs_before = self._facts, self._facts.runs
        facts.hazards += self._find_hazards()
        if facts.runs == runs_before:
            facts.idle_entries.append(entry_name(SHADER, self._flow.interface.entry))
        for block in blocks_to_run(self._flow):
            facts.blocks += 1
            if block.label.origin not in self._reached:
                facts.missed_blocks.append(self._flow.where(block.label))

    @abstractmethod
    def _find_hazards(self) -> list[Hazard]: ...

    def _group_by_cause(self, found: Mapping[HazardKey, Hazard]) -> list[Hazard]:
        """Return one hazard for each cause, at the first of its places."""
        with_causes = []
        for (at, what), hazard in sorted(found.items(), key=lambda each: _place_in_report(each[1])):
            is_race = hazard.kind is HazardKind.RACE
            cause = identify_race(self._flow, at, hazard) if is_race else self._evidence.causes.get((at, what))
            with_causes.append((hazard, cause))
        return group_hazards(with_causes)

    @contextmanager
    def _looking_for(self, what: str) -> Iterator[None]:
        try:
            with doing(f"looking for {what}"):
                yield
        except TimeUpError:
            self._facts.doubts.append(Doubt(DoubtKind.UNFINISHED, f"the search for {what} did not end"))
        except TraceFailedError as error:
            self._facts.doubts.append(Doubt(DoubtKind.UNTRACED, f"the search for {what} failed: {error}"))
        except UnsupportedError as error:
            self._facts.failures.append(Failed.of(error))

    def _examine(self, trials: Iterable[AuditTrial]) -> None:
        for trial in trials:
            self._count(trial)
            if not trial.trace.tripped:
                self._trials.append(trial)
                # Where the order of workgroups decides the outputs, they would seem to follow any stand-in.
                self._evidence.add(self._repeater.again(trial) if trial.by_order else trial)

    def _count(self, trial: AuditTrial) -> None:
        """Add one trial to the count of runs and to the coverage, or to the inputs that did not run to their end."""
        facts = self._facts
        if fault := trial.trace.tripped:
            facts.rejected.append(Rejected(fault))
        elif trial.likelihood is not Likelihood.EXTREME:
            facts.runs += 1
            self._reached.update(trial.trace.origins())
        if trial.trace.tracer.misses_accesses:
            facts.doubts.append(Doubt(DoubtKind.UNTRACED, "some accesses could not be followed, and may race"))

    def _look_at_subgroup_sizes(self, found: dict[HazardKey, Hazard]) -> dict[HazardKey, Hazard]:
        """Return the hazards that were found so far, with those of other sizes of subgroup."""
        with self._looking_for("sizes of subgroup that go wrong"):
            found = self._add_subgroup_hazards(found)
        if was_cut_short():  # the device's own size may be one that the shader is not meant for
            return {(at, what): each for (at, what), each in found.items() if not is_subgroup_operation(at)}
        return found

    def _add_subgroup_hazards(self, native: Mapping[HazardKey, Hazard]) -> dict[HazardKey, Hazard]:
        """Emulate each size of subgroup, and return what that shows together with the hazards of the native size."""
        audit, pool = SubgroupAudit(self._repeater, self._trials), self._pool
        for size, trials in audit.trials.items():
            for trial in trials:
                self._count(trial)
                if trial.trace.tripped:
                    self._facts.doubts.append(
                        Doubt(DoubtKind.UNDEFINED, f"with subgroups of {size}, a loop does not end")
                    )
        found = audit.merged_with(native)
        is_fragile = any(not hazard.extreme for hazard in found.values())
        real_runs = []
        for device in dict.fromkeys((pool.steering, *pool.devices)):
            try:
                outcome = audit.really_run(pool.tracing_driver(device), device.name, is_fragile)
                real_runs.append(f"{outcome} on {device.name}")
            except (UnsupportedError, InputError, TraceFailedError) as error:
                self._notes.append(f"it did not run on {device.name}: {error}")
        really_run = ", ".join(real_runs) or "none"
        self._notes += [f"subgroups of {in_words(audit.sizes)} were emulated; really run: {really_run}", *audit.notes]
        self._facts.doubts += audit.doubts
        return found


def report_audit(name: str, facts: AuditFacts, notes: Sequence[str], pool: DevicePool) -> list[Result]:
    """Return the Result for each device, once every entry point has been audited."""
    facts.hazards = _merge_hazards(facts.hazards)
    decision, blocks = decide_audit(facts), (facts.blocks - len(facts.missed_blocks), facts.blocks)
    results = []
    for device in pool.devices:
        elsewhere = [] if device == pool.steering else [f"the audit ran on {pool.steering.name}"]
        result = make_result(name, device.name, decision, [*notes, *elsewhere])
        results.append(replace(result, hazards=tuple(facts.hazards), blocks=blocks, runs=facts.runs))
    return results


def has_source_lines(ctx: Context) -> bool:
    return any(ctx.location(each) for function in ctx.module.functions for each in function.instructions())


def find_unwritten_outputs(flow: Flow, is_used: Callable[[int], bool] = lambda variable: True) -> Iterator[Hazard]:
    """Yield a hazard, at the end of the entry point, for each output that is declared and used, but never written."""
    ctx, returns = flow.ctx, flow.functions[0].returns
    written = {output.variable for output in flow.interface.outputs}
    for variable in located_outputs(ctx, flow.interface.entry):
        if returns and variable not in written and is_used(variable):
            name = ctx.name(variable) or f"%{variable}"
            yield Hazard(
                kind=HazardKind.UNDEFINED,
                location=flow.where(returns[-1]),
                text=f"the output {name} is never written",
                outputs=(name,),
                fix="write it, or remove it",
            )


def _merge_hazards(hazards: Sequence[Hazard]) -> list[Hazard]:
    """Return one hazard for each thing that is wrong on a line, in the order of the source."""
    merged: dict[tuple[HazardKind, str, str], Hazard] = {}
    for hazard in sorted(hazards, key=lambda each: each.extreme):
        key = hazard.kind, hazard.location, hazard.text
        first = merged.setdefault(key, hazard)
        # The buffers behind an array of addresses differ only in their primes, and the first stands for all.
        names = dict.fromkeys((*first.outputs, *hazard.outputs))
        outputs = (name for name in names if "'" not in name or name.replace("'", "") not in names)
        merged[key] = replace(first, outputs=tuple(outputs), also=tuple(dict.fromkeys((*first.also, *hazard.also))))
    return sorted(merged.values(), key=_place_in_report)


def _place_in_report(hazard: Hazard) -> tuple[bool, list[str]]:
    """Return a key that puts extreme hazards last, and sorts line 9 before line 10."""
    return hazard.extreme, [part.zfill(9) for part in hazard.location.split(":")]
