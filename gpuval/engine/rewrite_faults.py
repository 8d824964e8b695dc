"""Finds where the rewrite is undefined on an input on which the original is not, even if their values agree.

`judge` calls `find_rewrite_faults`, which sets the screening of the original (`before`) against that of the rewrite
(`after`). A screening's Trace has a record for each invocation. These are its words:

- A guard *trips* where an index is out of range, or a loop does not end. That makes the whole run undefined.
- A read *overruns* where it is outside its buffer, which robust access makes safe.
- A STRICT undefined value, such as the quotient of an integer by zero, can accuse a rewrite. A LOOSE one, such as a
  result for a NaN, can only excuse the original. If it is *indeterminate*, as 0/0 is, it puts a rewrite in doubt.
- A copy that `misses_accesses` did not log every access to shared memory, so it proves no absence of races.
"""

from collections.abc import Iterator

import numpy as np

from gpuval.compare.arrays import Mask, mismatches
from gpuval.engine.contracts import Allowance
from gpuval.engine.differences import FAR_OFF, Difference, not_empty
from gpuval.engine.elements import Elements
from gpuval.engine.observation import Observation
from gpuval.engine.observed.compared import ComparedOutputs
from gpuval.instrument.barriers import workgroups_of
from gpuval.instrument.definedness import Screening
from gpuval.instrument.faults import Fault
from gpuval.instrument.guards import LOOP_BUDGET
from gpuval.instrument.influence import ByteMasks, mark_changes
from gpuval.instrument.trace import Trace
from gpuval.instrument.undefined_values import LOOSE, STRICT, UNSET, Cause
from gpuval.pairs.entry_points import EntryPointPair
from gpuval.spirv.enums import Capability
from gpuval.verdict.element_class import ElementClass

_UNDEFINED_PER_MISSED = 20  # the stand-ins may well miss one undefined element for this many that they find
_HEADLINE = "only the rewrite is undefined"
# A rewrite that hits the limit on loops is in doubt only if the original stayed below this many iterations. An
# original that comes nearer to the limit leaves a rewrite no room for a few more.
_FAR_BELOW_LOOP_BUDGET = LOOP_BUDGET / 4


def find_rewrite_faults(seen: Observation, allowance: Allowance) -> Iterator[Elements]:
    """Yield a finding for each step of the Job in which the rewrite is less defined than the original."""
    if not seen.screenings:  # as for a stored record, or a run of `cure`
        return
    for use, before, after in zip(seen.scenario.workload.uses, seen.screenings, seen.rewrite_screenings, strict=True):
        if after and (finding := _compare_screenings(seen, use.pair, before, after, allowance)):
            yield finding


def _compare_screenings(
    seen: Observation, pair: EntryPointPair, before: Screening, after: Screening, allowance: Allowance
) -> Elements | None:
    """Return the first of these that only the rewrite has: a fault, an undefined output, or a NaN in an image.

    Failing those, an output that is indeterminate only in the rewrite is left unjudged.
    """
    if not (before.trace and after.trace):
        return None
    # An undefined original excuses everything. One whose values only depend on the order of atomics is still defined.
    if before.fault and before.fault.kind != "order":
        return None
    if fault := _find_new_fault(before, after):
        if allowance.flips_cause_faults:  # the original does the same once its compares flip, as the contract lets them
            return None
        reason = f"{_HEADLINE}: {fault.text}"
        return Elements(ElementClass.BROKEN, reason, undefined_at=fault.location, rules=fault.rules)
    if before.fault:  # the original's values are not fixed, and the rest is about values
        return None
    found = _find_newly_undefined(seen, after, allowance)
    if found and before.trace.met_undefined & (STRICT | LOOSE):
        # Modules that compute alike have the same undefined outputs, even if the stand-ins found more of them in one.
        found = [] if pair.dry_run(accepts_rounding=True) else _keep_beyond_tolerance(seen, after, found)
        if found and pair.modules.rewrite.mostly_rewritten and all(_may_be_chance(each, before) for each in found):
            # Stand-ins are samples, and two modules with little in common get other ones at each place.
            name = found[0].output.field.name
            reason = f"both modules meet undefined values, which were seen to reach more of {name} in the rewrite"
            return Elements(ElementClass.UNJUDGED, reason)
    elif found and after.trace.met_undefined == UNSET and pair.modules.rewrite.mostly_rewritten:
        # An optimiser's idle OpUndef earns the rewrite stand-ins that the original never got. Those also replace what
        # is undefined only in helper invocations, which leave no record, and which both modules have.
        found = [] if pair.dry_run(accepts_rounding=True) else found
    if found:
        reason, location = f"{_HEADLINE} in {found[0].output.field.name}", ""
        if cause := find_cause(seen, after, found[0]):
            reason, location = f"{reason}: {cause.text}", cause.location
        return Elements(ElementClass.BROKEN, reason, found, undefined_at=location, rules=cause.rules if cause else ())
    if not after.fault and (found := _find_new_nan(seen, before.trace, after.trace, allowance)):
        reason = f"only the rewrite stores NaN in {found[0].output.field.name}, which drivers make 0 or 1"
        # It is undefined at no known line.
        return Elements(ElementClass.BROKEN, reason, found, undefined_at="", rules=("fundamentals-general",))
    cause = None if after.fault else _find_new_indeterminate(seen, before.trace, after.trace, allowance)
    if cause and not pair.dry_run(accepts_rounding=True):  # one that computes alike gets there by other instructions
        reason = f"only in the rewrite does an output depend on a result that may be NaN: {cause.text}"
        return Elements(ElementClass.UNJUDGED, reason)
    return None


def _may_be_chance(found: Difference, of_original: Screening) -> bool:
    """Tell whether newly undefined elements are few beside the original's own, and have its values on this device."""
    are_few = found.count * _UNDEFINED_PER_MISSED <= np.count_nonzero(found.output.any_byte(of_original.undefined))
    return bool(are_few) and not (found.where & mismatches(found.original, found.rewrite, FAR_OFF)).any()


def find_cause(seen: Observation, screening: Screening, undefined: Difference) -> Cause | None:
    """Return what makes these elements of the rewrite undefined. That costs runs, so only a thorough look asks."""
    if not (seen.thorough and screening.trace):
        return None
    marks: ByteMasks = {}
    undefined.output.mark(marks, undefined.where, len(seen.original[undefined.output.label]))
    return seen.runner.definedness(screening.trace.tracer, of_rewrite=True).cause_of(seen.scenario.inputs, marks)


def explain_untraced_rewrite(seen: Observation) -> str:
    """Say why the rewrite could not be screened on this input. Return "" if it could."""
    for before, after in zip(seen.screenings, seen.rewrite_screenings, strict=True):
        if before.fault or not before.trace:  # the original fared no better
            continue
        if not (after and after.fault):
            continue
        runs_much_longer = after.fault.kind == "loop" and before.trace.longest < _FAR_BELOW_LOOP_BUDGET
        original_may_race_too = after.fault.depends_on_order and before.trace.tracer.misses_accesses
        if after.fault.kind == "driver" or runs_much_longer or original_may_race_too:
            return after.fault.text
    return ""


def _find_new_fault(before: Screening, after: Screening) -> Fault | None:
    """Return an index out of bounds, an uneven barrier, a race or an unset read that only the rewrite has."""
    old, new = before.trace, after.trace
    assert old and new
    if fault := _find_new_bad_index(old, new) or _find_new_uneven_barrier(old, new) or _find_new_tolerated(old, new):
        return fault
    # A race or an unset read need not spoil the original's run, so only a rewrite that brings one in is at fault.
    original_was_fully_logged = not old.tracer.misses_accesses
    if original_was_fully_logged:
        if after.logged.any_race and not before.logged.any_race:
            return after.logged.any_race
        if after.logged.unset_read and not before.logged.unset_read:
            return after.logged.unset_read
        if handover := _find_new_private_handover(old, new):
            return handover
    # What is left is the fault for which the screening gave up on the rewrite as a whole.
    fault = after.fault
    if not fault or fault.kind == "loop":  # a long loop is at most a doubt; see `explain_untraced_rewrite`
        return None
    if fault.kind == "index":
        # A guard that tripped did so in an invocation that the original excuses, or it was returned above. If none
        # did, the index is an undefined value, which is new only if the original had no such value.
        is_excused = new.tripped or old.met_undefined
        return None if is_excused else fault
    both_depend_on_order = fault.kind == "order" and before.fault is not None
    return fault if original_was_fully_logged and not both_depend_on_order else None


def _find_new_bad_index(old: Trace, new: Trace) -> Fault | None:
    """Return an index of the rewrite that is out of bounds, in an invocation in which the original is sound."""
    sound = _find_sound_invocations(old, new)
    faults = [*new.faults(new.tracer.tripped_word, sound), *new.faults(new.tracer.overran_word, sound)]
    return next((fault for fault in faults if fault.kind == "index"), None)


def _find_new_uneven_barrier(old: Trace, new: Trace) -> Fault | None:
    """Return the fault if only part of a workgroup reaches a barrier, and only in the rewrite.

    Shaders that ship let invocations leave before a barrier, so that counts only where it is new.
    """
    if old.met_undefined & (STRICT | LOOSE) or old.uneven_barrier or new.tripped:
        return None
    return new.uneven_barrier


def _find_new_tolerated(old: Trace, new: Trace) -> Fault | None:
    """Return a fault that shipping shaders get away with, if only the rewrite has one of its kind."""
    if old.met_undefined & (STRICT | LOOSE) or new.tripped:
        return None
    old_kinds = {fault.kind for fault in old.tracer.tolerated.find(old.records)}
    return next((fault for fault in new.tracer.tolerated.find(new.records) if fault.kind not in old_kinds), None)


def _find_new_private_handover(old: Trace, new: Trace) -> Fault | None:
    """Return the race if only the rewrite shares memory between invocations by accesses that it leaves private.

    The same accesses in an original under the older GLSL450 model excuse it, since a pass may just change the model.
    """
    if new.tripped or not new.tracer.flow.ctx.has_capability(Capability.VulkanMemoryModel):
        return None
    fault = next(filter(None, (log.find_private_handover() for log in new.logs)), None)
    return fault if fault and not any(log.find_private_handover() for log in old.logs) else None


def _find_sound_invocations(old: Trace, new: Trace) -> Mask:
    """Return the invocations in which the original stays in bounds and meets no undefined value."""
    met_undefined = old.records[:, old.tracer.met_word] & (STRICT | LOOSE)
    sound: Mask = ~old.out_of_bounds & (met_undefined == 0)
    flow, launch = new.tracer.flow, new.tracer.launch
    each_has_own_record = len(sound) == launch.lanes  # in a very large launch, invocations share records
    if flow.interface.entry.has_workgroups and flow.shares_values and each_has_own_record:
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


def _keep_beyond_tolerance(seen: Observation, after: Screening, found: list[Difference]) -> list[Difference]:
    """Leave out those of the rewrite's undefined elements that the stand-ins move only within their tolerance.

    Both modules may have an undefined value that all but cancels out, as the weights of a filter do over a flat image.
    It is then luck in which of them the last bit follows it.
    """
    assert after.trace
    if all(each.output.tolerance.is_exact for each in found):
        return found
    compared = ComparedOutputs(seen, accepts_rounding=False)
    moved = {output: np.zeros(output.of(seen.original).shape, np.bool_) for output in seen.outputs}
    moved_far = {output: where.copy() for output, where in moved.items()}
    for plain, changed in seen.runner.definedness(after.trace.tracer, of_rewrite=True).run_stand_ins(after):
        marks: ByteMasks = {}
        mark_changes(marks, plain, changed)
        for output in moved:
            moved[output] |= output.any_byte(marks)
        for output, where in compared.find_moved(plain, changed, nan_counts=True):
            moved_far[output] |= where
    return not_empty(
        each if each.output.tolerance.is_exact else each.within(moved_far[each.output] | ~moved[each.output])
        for each in found
    )


def _find_new_indeterminate(seen: Observation, old: Trace, new: Trace, allowance: Allowance) -> Cause | None:
    """Return an indeterminate result of the rewrite that moves an output for which the original gives a number.

    It must arise in an invocation in which the original meets no undefined value.
    """
    if not new.met_undefined & LOOSE:
        return None
    values = new.tracer.undefined_values
    is_new = _find_sound_invocations(old, new) & (new.records[:, new.tracer.met_word] & LOOSE != 0)
    check = seen.runner.definedness(new.tracer, of_rewrite=True)
    compared = ComparedOutputs(seen, accepts_rounding=False)
    for index in values.find_causes_met(new.records[is_new]):
        if not values.causes[index].is_indeterminate:
            continue
        for plain, changed in check.run_loose_cause(seen.scenario.inputs, index):
            for output, where in compared.find_moved(plain, changed, nan_counts=True):
                where = where & np.isfinite(output.of(seen.original))
                if where.any() and (where & ~allowance.by_epsilon(output)).any():
                    return values.causes[index]
    return None


def _find_new_nan(seen: Observation, old: Trace, new: Trace, allowance: Allowance) -> list[Difference]:
    """Return the texels of normalised images to which only the rewrite stores a NaN.

    The driver turns that NaN into a number, which may equal the original's. One that Vulkan allows accuses nothing.
    """
    inputs = seen.scenario.inputs
    # An instrumented copy stores a mark in the place of each NaN, which the image could not hold.
    nan_in_rewrite, with_nan_marked = seen.runner.definedness(new.tracer, of_rewrite=True).stored_nan(inputs)
    if not nan_in_rewrite:
        return []
    nan_in_original, _ = seen.runner.definedness(old.tracer).stored_nan(inputs)
    found = []
    for output in seen.outputs:
        original = output.of(seen.original)
        if output.label not in nan_in_rewrite or original.dtype.kind == "f":
            continue
        where = output.any_byte(nan_in_rewrite) & ~output.any_byte(nan_in_original) & ~output.any_byte(seen.ignored)
        if where.any():  # asking the contract costs runs
            where &= ~allowance.by_epsilon(output)
        if not where.any():
            continue
        classed = allowance.bounds.between_modules.classify(output, original, output.of(with_nan_marked), where)
        if classed:
            where = classed.beyond
        elif allowance.bounded:  # the bounds were wanted and could not be measured, so nothing is proved
            continue
        found.append(Difference(output, where, original, output.of(seen.rewrite)))
    return not_empty(found)
