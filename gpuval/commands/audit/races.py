"""Makes hazards of races and uneven barriers, but not of those that only the generated integers bring about."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import chain
from math import prod

import numpy as np

from gpuval.commands.audit.evidence import HazardKey
from gpuval.commands.audit.grouping import identify_stretch
from gpuval.commands.audit.guessed_ranges import list_guessed
from gpuval.commands.audit.showing import (
    describe_inputs,
    find_access,
    find_storage,
    list_conditions,
    name_memory,
    name_outputs_after,
)
from gpuval.commands.audit.trial import AuditTrial, Likelihood
from gpuval.instrument.barriers import workgroups_of
from gpuval.instrument.races import Race
from gpuval.instrument.subgroups import find_subgroup_barriers
from gpuval.results.hazards import Hazard, HazardKind
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import StorageClass
from gpuval.spirv.ir.module import Instruction

_ENOUGH_WRITERS = 3
_ADD_BARRIER = "put a barrier between the two, or use an atomic"
_ADD_MEMORY_BARRIER = "put a barrier that orders buffer and image memory between the two, or use an atomic"


def find_races(trial: AuditTrial, team: int) -> Iterator[Race]:
    """Yield the races in a trial's logs. Each `team` invocations in a row count as in step; 0 is the real subgroups."""
    for log in trial.trace.logs:
        yield from log.races(team)


def race_hazards(trials: Sequence[AuditTrial], size: int = 0) -> dict[HazardKey, Hazard]:
    """Return a hazard for each write that races, and for an uneven barrier. `size` is that of emulated subgroups."""
    found: dict[HazardKey, Hazard] = {}
    trials = [each for each in trials if each.likelihood is not Likelihood.EXTREME]
    races_by_trial = {each: list(find_races(each, _count_lanes_in_step(each, size))) for each in trials}
    for trial, races in races_by_trial.items():
        for race in races:
            key = race.write, "race"
            has_likely_hazard = key in found and not found[key].extreme
            if has_likely_hazard or _is_absent_in_a_fitting_shape(trial, race, races_by_trial):
                continue
            if (hazard := _make_race_hazard(trial, race)).outputs:
                found[key] = hazard
    for trial in trials:
        if fault := trial.trace.uneven_barrier:
            barrier = _choose_uneven_barrier(trial, fault.location)
            return found | {(barrier, "barrier"): _make_barrier_hazard(trial, barrier)}
    return found


def identify_race(flow: Flow, write: Instruction, hazard: Hazard) -> Hashable:
    """Return a key that is equal for races with one cause."""
    needs_barrier = hazard.fix in (_ADD_BARRIER, _ADD_MEMORY_BARRIER)
    return (hazard.fix, identify_stretch(flow, write)) if needs_barrier else hazard.text


def _count_lanes_in_step(trial: AuditTrial, emulated_size: int) -> int:
    """Return the size of the emulated subgroup if the shader has barriers for it, or else 0."""
    return emulated_size if find_subgroup_barriers(trial.flow) else 0


def _list_address_values(flow: Flow, instruction: Instruction) -> list[int]:
    """Return the ids of the indices, or of the texel's coordinate, that say where an instruction accesses memory."""
    access = find_access(flow, instruction)
    return [access.coordinate] if access.coordinate else list(flow.origin(access.target).indices)


def _is_absent_in_a_fitting_shape(trial: AuditTrial, race: Race, races_by_trial: dict[AuditTrial, list[Race]]) -> bool:
    """Tell whether extents and strides that fit each other let the write run without a race."""
    flow = trial.flow
    addresses = [*_list_address_values(flow, race.write), *_list_address_values(flow, race.other)]
    feeding = list_guessed(trial, addresses) if trial.setup.is_seeded else trial.setup.list_generated(addresses)
    roles = ("uniform", "spec") if trial.setup.is_seeded else ("uniform",)  # steering may have changed one of a seed's
    if not any(each.block.role in roles and not each.is_float for each in feeding):
        return False
    for shaped, races in races_by_trial.items():
        is_free_of_it = shaped.setup.is_shaped and all(other.write is not race.write for other in races)
        if is_free_of_it and shaped.lanes_at(race.write).sum() >= _ENOUGH_WRITERS:
            return True
    return False


def _make_race_hazard(trial: AuditTrial, race: Race) -> Hazard:
    flow, address = trial.flow, _list_address_values(trial.flow, race.write)
    between_groups = flow.interface.entry.has_workgroups and not race.within_group
    who = "workgroup" if between_groups else "invocation"
    does = "writes" if find_access(flow, race.other).writes else "reads"
    # Stores collide by the application's choice where it gives the indices, or where one workgroup would do.
    indexed_by_data = any(each.field.array_axes for each in trial.setup.list_generated(address))
    has_fixed_address = not any(flow.ctx.block_of(flow.ctx.definition(id)) for id in address)
    is_chosen_by_application = indexed_by_data or (between_groups and has_fixed_address)
    writer, other = (_find_lane(trial, place) for place in race.lanes)
    (other_position,) = describe_inputs(trial, (), other).values()
    return Hazard(
        kind=HazardKind.RACE,
        location=flow.where(race.write),
        text=f"{name_memory(flow, race.write)} is written while another {who} {does} it at {flow.where(race.other)}",
        outputs=name_outputs_after(trial, race.write),
        inputs=describe_inputs(trial, address, writer) | {"other invocation": other_position},
        fix=_advise_on_race(flow, race),
        extreme=race.both_store and is_chosen_by_application and not trial.setup.is_captured,
    )


def _advise_on_race(flow: Flow, race: Race) -> str:
    if not (flow.interface.entry.has_workgroups and race.within_group):
        return "no barrier orders these; use an atomic, a second buffer or a second pass"
    if race.both_store and race.write is race.other:
        return "let one invocation store it, or use an atomic"
    if find_storage(flow, race.write) == StorageClass.Workgroup:
        return _ADD_BARRIER
    return _ADD_MEMORY_BARRIER


def _find_lane(trial: AuditTrial, place_by_group: int) -> int:
    """Return an invocation's lane, from its number when they are counted workgroup by workgroup."""
    launch = trial.setup.launch
    if not trial.flow.interface.entry.has_workgroups:
        return place_by_group
    group, place = divmod(place_by_group, prod(trial.flow.interface.local_size))
    return int(np.flatnonzero(workgroups_of(np.arange(launch.lanes), trial.flow, launch) == group)[place])


def _choose_uneven_barrier(trial: AuditTrial, location: str) -> Instruction:
    """Return a barrier that only some lanes ran, or else the one at the location of the trace's fault."""
    barriers = trial.trace.tracer.barriers.found
    skipped = (each for each in barriers if trial.lanes_at(each).any() and not trial.lanes_at(each).all())
    at_location = (each for each in barriers if trial.flow.ctx.location(each) == location)
    return next(chain(skipped, at_location, barriers))


def _make_barrier_hazard(trial: AuditTrial, barrier: Instruction) -> Hazard:
    flow = trial.flow
    conditions = sorted(list_conditions(flow.behind([barrier])))
    return Hazard(
        kind=HazardKind.RACE,
        location=flow.where(barrier),
        text="only some invocations of a workgroup reach a barrier",
        outputs=tuple(dict.fromkeys(name for write in flow.output_writes for name in name_outputs_after(trial, write))),
        inputs=describe_inputs(trial, conditions, int(np.argmax(trial.lanes_at(barrier)))),
        fix="let every invocation reach it, and guard only the loads and stores",
    )
