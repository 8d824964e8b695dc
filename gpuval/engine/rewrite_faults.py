"""Finds where the rewrite is undefined on an input on which the original is not, even if their values agree."""

from collections.abc import Iterator

import numpy as np

from gpuval.compare.arrays import Mask
from gpuval.engine.contracts import Allowance
from gpuval.engine.differences import Difference, not_empty
from gpuval.engine.elements import Elements
from gpuval.engine.observation import Observation
from gpuval.instrument.barriers import workgroups_of
from gpuval.instrument.definedness import ByteMasks, Screening
from gpuval.instrument.faults import Fault
from gpuval.instrument.guards import LOOP_BUDGET
from gpuval.instrument.trace import Trace
from gpuval.instrument.undefined_values import LOOSE, STRICT, Cause
from gpuval.verdict.element_class import ElementClass

_HEADLINE = "only the rewrite is undefined"


def find_rewrite_faults(seen: Observation, allowance: Allowance) -> Iterator[Elements]:
    """Compare the screenings of the two modules, and yield a finding for each use in which the rewrite fares worse."""
    for before, after in zip(seen.screenings, seen.rewrite_screenings, strict=True):
        if not (after and after.trace and before.trace):
            continue
        if before.fault and before.fault.kind != "order":
            continue
        if fault := _find_new_fault(before, after):
            if not allowance.flips_cause_faults:
                yield Elements(ElementClass.BROKEN, f"{_HEADLINE}: {fault.text}", undefined_at=fault.location)
        elif before.fault:
            continue
        elif found := _find_newly_undefined(seen, after, allowance):
            reason = f"{_HEADLINE} in {found[0].output.field.name}"
            if cause := find_cause(seen, after, found[0]):
                reason += f": {cause.text}"
            yield Elements(ElementClass.BROKEN, reason, found, undefined_at=cause.location if cause else "")
        elif not after.fault and (found := _find_new_nan(seen, before.trace, after.trace, allowance)):
            reason = f"only the rewrite stores NaN in {found[0].output.field.name}, which drivers make 0 or 1"
            yield Elements(ElementClass.BROKEN, reason, found, undefined_at="")


def find_cause(seen: Observation, screening: Screening, undefined: Difference) -> Cause | None:
    """Return what makes these elements strictly undefined. That costs runs, so only a second look asks."""
    if not (seen.thorough and screening.trace):
        return None
    marks: ByteMasks = {}
    undefined.output.mark(marks, undefined.where, len(seen.original[undefined.output.label]))
    return seen.runner.definedness(screening.trace.tracer, of_rewrite=True).cause_of(seen.scenario.inputs, marks)


def explain_untraced_rewrite(seen: Observation) -> str:
    """Say why the rewrite could not be screened on this input. Return "" if it could."""
    for before, after in zip(seen.screenings, seen.rewrite_screenings, strict=True):
        if not (after and after.fault and before.trace) or before.fault:
            continue
        # An original that comes near the limit on loops leaves a rewrite no room for a few more iterations.
        runs_much_longer = after.fault.kind == "loop" and 4 * before.trace.longest < LOOP_BUDGET
        original_may_race_too = after.fault.depends_on_order and before.trace.tracer.misses_accesses
        if after.fault.kind == "driver" or runs_much_longer or original_may_race_too:
            return after.fault.text
    return ""


def _find_new_fault(before: Screening, after: Screening) -> Fault | None:
    """Return an index out of bounds, an uneven barrier, a race or an unset read that only the rewrite has."""
    old, new = before.trace, after.trace
    assert old and new
    sound = _find_sound_invocations(old, new)
    for fault in (*new.faults(new.tracer.tripped_word, sound), *new.faults(new.tracer.overran_word, sound)):
        if fault.kind == "index":
            return fault
    # Shaders that ship let invocations leave before a barrier, so that counts only where it is new.
    barriers_were_even = not (old.met_undefined & (STRICT | LOOSE) or old.uneven_barrier)
    if barriers_were_even and not new.tripped and new.uneven_barrier:
        return new.uneven_barrier
    # The original may get away with these two, and only a rewrite that brings one in is at fault.
    if not old.tracer.misses_accesses:
        if after.logged.any_race and not before.logged.any_race:
            return after.logged.any_race
        if after.logged.unset_read and not before.logged.unset_read:
            return after.logged.unset_read
    if not after.fault or after.fault.kind == "loop":
        return None
    if after.fault.kind == "index":  # in an invocation that is excused, or by an undefined index
        return None if new.tripped or old.met_undefined else after.fault
    if old.tracer.misses_accesses or (after.fault.kind == "order" and before.fault):
        return None
    return after.fault


def _find_sound_invocations(old: Trace, new: Trace) -> Mask:
    """Return the invocations in which the original stays in bounds and meets no undefined value."""
    met_undefined = old.records[:, old.tracer.met_word] & (STRICT | LOOSE)
    sound: Mask = ~old.out_of_bounds & (met_undefined == 0)
    flow, launch = new.tracer.flow, new.tracer.launch
    if flow.interface.entry.has_workgroups and flow.shares_values and len(sound) == launch.lanes:
        # One invocation may then do another's reads, so what excuses one excuses its whole workgroup.
        groups = workgroups_of(np.arange(len(sound)), flow, launch)
        return ~np.isin(groups, groups[~sound])
    return sound


def _find_newly_undefined(seen: Observation, after: Screening, allowance: Allowance) -> list[Difference]:
    """Return the elements that are undefined in the rewrite, and for which the original gives a defined number."""
    found = []
    for output in seen.outputs:
        if output.label not in after.undefined:
            continue
        original = output.of(seen.original)
        where = output.any_byte(after.undefined) & ~output.any_byte(seen.ignored) & np.isfinite(original)
        if where.any():
            found.append(Difference(output, where & ~allowance.by_epsilon(output), original, output.of(seen.rewrite)))
    return not_empty(found)


def _find_new_nan(seen: Observation, old: Trace, new: Trace, allowance: Allowance) -> list[Difference]:
    """Return the texels of normalised images to which only the rewrite stores a NaN.

    The driver turns that NaN into a number, which may equal the original's. One that Vulkan allows accuses nothing.
    """
    inputs = seen.scenario.inputs
    in_rewrite, with_nan_marked = seen.runner.definedness(new.tracer, of_rewrite=True).stored_nan(inputs)
    if not in_rewrite:
        return []
    in_original, _ = seen.runner.definedness(old.tracer).stored_nan(inputs)
    found = []
    for output in seen.outputs:
        original = output.of(seen.original)
        if output.label not in in_rewrite or original.dtype.kind == "f":
            continue
        where = output.any_byte(in_rewrite) & ~output.any_byte(in_original) & ~output.any_byte(seen.ignored)
        if where.any():
            where &= ~allowance.by_epsilon(output)
        if not where.any():
            continue
        classed = allowance.bounds.between_modules.classify(output, original, output.of(with_nan_marked), where)
        if classed or not allowance.bounded:
            found.append(Difference(output, classed.beyond if classed else where, original, output.of(seen.rewrite)))
    return not_empty(found)
