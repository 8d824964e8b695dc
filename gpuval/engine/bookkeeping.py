"""Turns each comparison that concluded into facts for the Ledger: what ran, what was written, and what is in doubt."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from gpuval.engine.acceptance import count_accepted, is_mostly_wide
from gpuval.engine.coverage import Coverage
from gpuval.engine.elements import Elements
from gpuval.engine.observation import Observation
from gpuval.engine.oracles.base import Oracle
from gpuval.engine.output_notes import OutputNotes
from gpuval.engine.rewrite_faults import explain_untraced_rewrite
from gpuval.engine.scenario import entry_name
from gpuval.results.result import Doubt, DoubtKind
from gpuval.verdict.element_class import ElementClass
from gpuval.verdict.ledger import Accepted, Compared, Fact, Note, Remark

_TOOK_TURNS = "invocations race or depend on their order, so they ran one at a time"
_RAN_ALONE = "invocations race or depend on their order, so one workgroup, pixel or vertex ran alone"
_LIGHTER_COPY = (
    "the driver failed on the fully instrumented shader, so races and undefined operations were not looked for"
)


class Bookkeeper:
    """Follows the comparisons of one check on one device."""

    def __init__(self, coverage: Coverage) -> None:
        self._coverage = coverage
        self.output_notes = OutputNotes()
        self.subgroup_size = 0  # the largest that any run had

    def list_facts(self, seen: Observation, classes: Sequence[Elements], oracles: Sequence[Oracle]) -> Iterator[Fact]:
        """Yield the facts of one comparison. Exactly one of them is a Compared."""
        yield from self._list_limits_of_screening(seen)
        yield from list_open_questions(classes)
        if builder := seen.scenario.workload.builder:
            if builder.options.serial:
                yield Note(_TOOK_TURNS)
            if builder.options.lone:
                yield Note(_RAN_ALONE)
        accepted = count_accepted(seen, seen.bounds.accepted) if may_accept_rounding(seen, oracles) else []
        yield from accepted
        if seen.bounds.failures:
            yield Note(f"what Vulkan allows could not be worked out for some inputs: {seen.bounds.failures[0]}")
        yield self._summarise(seen, classes, accepted)
        for oracle in oracles:
            if oracle.met:
                yield Remark(oracle.met)

    def _list_limits_of_screening(self, seen: Observation) -> Iterator[Fact]:
        fault = seen.fault
        if fault and fault.kind == "driver":
            yield Doubt(DoubtKind.UNTRACED, f"the instrumented copy does not run: {fault.text}")
        elif fault:
            yield Note(f"on the given input, {fault.text}")
        if why := explain_untraced_rewrite(seen):
            yield Doubt(DoubtKind.UNTRACED, f"the rewrite could not be checked for undefined behaviour: {why}")
        for screening in (*seen.screenings, *seen.rewrite_screenings):
            if screening and screening.trace:
                self.subgroup_size = max(self.subgroup_size, screening.trace.subgroup_size)
                if screening.trace.tracer.light:
                    yield Doubt(DoubtKind.UNTRACED, _LIGHTER_COPY)
        for screening in seen.rewrite_screenings:
            tracer = screening.trace.tracer if screening and screening.trace else None
            if tracer and tracer.misses_accesses and not tracer.light:
                yield Doubt(DoubtKind.UNTRACED, "some of the rewrite's accesses could not be followed, and may race")

    def _summarise(self, seen: Observation, classes: Sequence[Elements], accepted: Sequence[Accepted]) -> Compared:
        workload = seen.scenario.workload
        wrote = self.output_notes.add(seen)
        allowed = [found for elements in classes if elements.kind is ElementClass.ALLOWED for found in elements.found]
        compared = Compared(
            entries=frozenset(entry_name(use.module, use.pair.entry) for use in workload.uses),
            reached=self._coverage.add(seen),
            wrote=wrote,
            all_undefined=not wrote and any(screening.undefined for screening in seen.screenings),
            undefined_by=self.output_notes.first_cause,
            all_wide=is_mostly_wide(accepted),
            allowed=sum(found.count for found in allowed),
            states=workload.states,
        )
        trace = seen.screenings[0].trace if seen.screenings else None
        if not (workload.builder and trace):
            return compared
        return replace(
            compared,
            groups=workload.builder.groups_run,
            writing_groups=int(np.count_nonzero(trace.writers)),
            writers=int(trace.writers.max()),
        )


def list_open_questions(classes: Sequence[Elements]) -> Iterator[Fact]:
    """Yield a doubt for elements that could not be judged, and a note for those that drift from the reference."""
    for elements in classes:
        if elements.kind is ElementClass.UNJUDGED:
            yield Doubt(DoubtKind.UNJUDGED, elements.reason)
        elif elements.kind is ElementClass.DRIFT:
            yield Note(elements.reason)


def may_accept_rounding(seen: Observation, oracles: Sequence[Oracle]) -> bool:
    """Tell whether a tolerance, an oracle or a pass's contract accepts what Vulkan allows. Counting costs time."""
    if any(output.tolerance.vulkan for output in seen.outputs) or any(oracle.accepts_rounding for oracle in oracles):
        return True
    modules = seen.scenario.workload.modules.values()
    return any(stage.contract.rounding for pair in modules for stage in pair.rewrite.stages)
