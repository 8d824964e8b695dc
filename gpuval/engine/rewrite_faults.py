"""Finds where the rewrite is undefined on an input on which the original is not, even if their values agree."""

from collections.abc import Iterator

import numpy as np

from gpuval.engine.contracts import Allowance
from gpuval.engine.differences import Difference
from gpuval.engine.elements import Elements
from gpuval.engine.execute import Observation
from gpuval.instrument.barriers import workgroups_of
from gpuval.instrument.definedness import ByteMasks, Screening
from gpuval.instrument.faults import Fault
from gpuval.instrument.guards import LOOP_BUDGET
from gpuval.instrument.undefined_values import LOOSE, STRICT
from gpuval.verdict.element_class import ElementClass

_HEADLINE = "only the rewrite is undefined"


def rewrite_faults(seen: Observation, allowance: Allowance) -> Iterator[Elements]:
    uses = seen.scenario.workload.uses
    for use, before, after in zip(uses, seen.screenings, seen.rewrite_screenings, strict=True):
        if not (after and after.trace and before.trace) or (before.fault and before.fault.kind != "order"):
            continue
        if fault := _new_fault(before, after):
            if not allowance.leads_to_faults:
                yield Elements(ElementClass.BROKEN, f"{_HEADLINE}: {fault.text}", undefined_at=fault.location)
        elif not before.fault and (found := _newly_undefined(seen, after, allowance)):
            # Naming the cause costs runs, and a first sight is not reported.
            marks: ByteMasks = {}
            found[0].output.mark(marks, found[0].where, len(seen.original[found[0].output.label]))
            check = seen.runner.definedness(use.instrumented.rewrite_tracer, of_rewrite=True)
            cause = check.cause_of(seen.scenario.inputs, marks) if seen.thorough else None
            reason = f"{_HEADLINE} in {found[0].output.field.name}" + (f": {cause.text}" if cause else "")
            yield Elements(ElementClass.BROKEN, reason, found, undefined_at=cause.location if cause else "")
        elif not (before.fault or after.fault) and (found := _new_nan(seen, before, after, allowance)):
            reason = f"only the rewrite stores NaN in {found[0].output.field.name}, which drivers make 0 or 1"
            yield Elements(ElementClass.BROKEN, reason, found, undefined_at="")


def untraced_rewrite(seen: Observation) -> str:
    """Why the rewrite could not be screened on this input, if it could not."""
    for before, after in zip(seen.screenings, seen.rewrite_screenings, strict=True):
        if after and after.fault and before.trace and not before.fault:
            # An original that comes near the limit on loops leaves a rewrite no room for a few more.
            runs_long = after.fault.kind == "loop" and 4 * before.trace.longest < LOOP_BUDGET
            unsure = after.fault.depends_on_order and before.trace.tracer.misses_accesses
            if after.fault.kind == "driver" or runs_long or unsure:
                return after.fault.text
    return ""


def _new_fault(before: Screening, after: Screening) -> Fault | None:
    old, new = before.trace, after.trace
    assert old and new
    lanes = ~old.out_of_bounds & (old.records[:, old.tracer.met_word] & (STRICT | LOOSE) == 0)
    flow, launch = new.tracer.flow, new.tracer.launch
    if flow.interface.entry.has_workgroups and flow.shares_values and len(lanes) == launch.lanes:
        # One invocation may then do another's reads, so what excuses one excuses its workgroup.
        groups = workgroups_of(np.arange(len(lanes)), flow, launch)
        lanes = ~np.isin(groups, groups[~lanes])
    indices = [*new.faults(new.tracer.tripped_word, lanes), *new.faults(new.tracer.overran_word, lanes)]
    if found := next((fault for fault in indices if fault.kind == "index"), None):
        return found
    # Shaders that ship let invocations leave before a barrier, so that counts only where it is new.
    if not (new.tripped or old.met_undefined & (STRICT | LOOSE) or old.uneven_barrier) and new.uneven_barrier:
        return new.uneven_barrier
    # The original may get away with these, and only a rewrite that brings one in is at fault.
    for had, has in (
        (before.logged.any_race, after.logged.any_race),
        (before.logged.unset_read, after.logged.unset_read),
    ):
        if has and not (had or old.tracer.misses_accesses):
            return has
    if not after.fault or after.fault.kind == "loop":
        return None
    if after.fault.kind == "index":  # in a lane that is excused, or by an undefined index
        return None if new.tripped or old.met_undefined else after.fault
    if old.tracer.misses_accesses or (after.fault.kind == "order" and before.fault):
        return None
    return after.fault


def _newly_undefined(seen: Observation, after: Screening, allowance: Allowance) -> list[Difference]:
    """An original's NaN or infinity is no firmer than an undefined value."""
    found = []
    for output in seen.outputs:
        if output.label in after.undefined:
            old = output.of(seen.original)
            where = output.any_byte(after.undefined) & ~output.any_byte(seen.ignored) & np.isfinite(old)
            if where.any():
                found.append(Difference(output, where & ~allowance.near_zero(output), old, output.of(seen.rewrite)))
    return list(filter(None, found))


def _new_nan(seen: Observation, before: Screening, after: Screening, allowance: Allowance) -> list[Difference]:
    """In a normalised image, where it may equal the original's number. One that Vulkan allows accuses nothing."""
    assert before.trace and after.trace
    inputs, found = seen.scenario.inputs, list[Difference]()
    new, marked = seen.runner.definedness(after.trace.tracer, of_rewrite=True).stored_nan(inputs)
    old = seen.runner.definedness(before.trace.tracer).stored_nan(inputs)[0] if new else {}
    for output in (each for each in seen.outputs if each.label in new):
        values = output.of(seen.original)
        where = output.any_byte(new) & ~output.any_byte(old) & ~output.any_byte(seen.ignored)
        if values.dtype.kind == "f" or not (where.any() and (where := where & ~allowance.near_zero(output)).any()):
            continue
        if classed := allowance.bounds.between_modules.classed(output, values, output.of(marked), where):
            where = classed.beyond
        if classed or not allowance.bounded:
            found.append(Difference(output, where, values, output.of(seen.rewrite)))
    return list(filter(None, found))
