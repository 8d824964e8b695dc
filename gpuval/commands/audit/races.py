"""Races and uneven barriers, but not those that only the generated integers bring about."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from math import prod

import numpy as np

from gpuval.commands.audit.evidence import HazardKey
from gpuval.commands.audit.showing import inputs_behind, memory_named, outputs_after
from gpuval.commands.audit.trial import AuditTrial, Likelihood
from gpuval.instrument.barriers import workgroups_of
from gpuval.instrument.races import Race
from gpuval.instrument.subgroups import find_subgroup_barriers
from gpuval.results.hazards import Hazard, HazardKind
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op, StorageClass
from gpuval.spirv.ir.module import Instruction

_BUFFERS_OR_IMAGES = 0x40 | 0x800  # of a barrier's semantics
_ENOUGH_WRITERS = 3


def races_in(trial: AuditTrial, team: int) -> Iterator[Race]:
    fences = (i for i in trial.flow.code if i.opcode in (Op.ControlBarrier, Op.MemoryBarrier))
    orders_buffers = any(trial.flow.layout.integer(i.args[-1]) & _BUFFERS_OR_IMAGES for i in fences)
    for log in trial.trace.logs:
        yield from log.races(team, barriers_order=log.log.of_workgroup or orders_buffers)


def race_hazards(trials: Sequence[AuditTrial], size: int = 0) -> dict[HazardKey, Hazard]:
    """`size` is that of the subgroups, where they were emulated."""
    found: dict[HazardKey, Hazard] = {}
    trials = [each for each in trials if each.likelihood is not Likelihood.EXTREME]
    races = {each: list(races_in(each, _team(each, size))) for each in trials}
    for trial, own in races.items():
        for race in own:
            key, excused = (race.write, "race"), _fits_another_shape(trial, race, races)
            if not excused and (key not in found or found[key].extreme) and (hazard := _hazard(trial, race)).outputs:
                found[key] = hazard
    return found | dict(islice(filter(None, map(_uneven_barrier, trials)), 1))


def _team(trial: AuditTrial, size: int) -> int:
    return (size or trial.trace.subgroup_size or 1) if find_subgroup_barriers(trial.flow) else 1


def _address(flow: Flow, access: Instruction) -> list[int]:
    root, indices = flow.origin(access.args[0])
    texel = access if access.opcode in (Op.ImageRead, Op.ImageWrite) else root
    return texel.args[1:2] if texel is access or root.opcode == Op.ImageTexelPointer else indices


def _fits_another_shape(trial: AuditTrial, race: Race, races: dict[AuditTrial, list[Race]]) -> bool:
    """Whether extents and strides that fit each other let the write run without a race."""
    flow = trial.flow
    columns = trial.setup.values.feeding(flow, [*_address(flow, race.write), *_address(flow, race.other)])
    if not any(each.memory.role == "uniform" and each.field.dtype[1] != "f" for each in columns):
        return False
    shaped = (
        each for each in races if each.setup.shape and all(other.write is not race.write for other in races[each])
    )
    return any(each.lanes_at(race.write).sum() >= _ENOUGH_WRITERS for each in shaped)


def _hazard(trial: AuditTrial, race: Race) -> Hazard:
    flow, address = trial.flow, _address(trial.flow, race.write)
    shared = flow.ctx.type_of(race.write.args[0]).storage == StorageClass.Workgroup
    does = "reads" if race.other.opcode in (Op.Load, Op.ImageRead, Op.AtomicLoad) else "writes"
    whose = "invocation" if race.within_group or not flow.interface.entry.has_workgroups else "workgroup"
    if whose == "workgroup" or not flow.interface.entry.has_workgroups:
        fix = "no barrier orders these; use an atomic, a second buffer or a second pass"
    elif race.both_store and race.write is race.other:
        fix = "let one invocation store it, or use an atomic"
    else:
        fix = f"put {'a barrier' if shared else 'a barrier that orders buffer and image memory'} between the two"
        fix += ", or use an atomic"
    # Stores collide by the application's choice where it gives the indices, or where one workgroup would do.
    by_data = any(each.field.array_axes for each in trial.setup.values.feeding(flow, address))
    by_dispatch = whose == "workgroup" and not any(flow.ctx.block_of(flow.ctx.definition(id)) for id in address)
    first, second = (_invocation(trial, lane) for lane in race.lanes)
    return Hazard(
        kind=HazardKind.RACE,
        location=flow.where(race.write),
        text=f"{memory_named(flow, race.write)} is written while another {whose} {does} it at {flow.where(race.other)}",
        outputs=outputs_after(trial, race.write),
        inputs=inputs_behind(trial, address, first) | {"other invocation": _place(trial, second)},
        fix=fix,
        extreme=race.both_store and (by_data or by_dispatch),
    )


def _place(trial: AuditTrial, lane: int) -> str:
    return next(iter(inputs_behind(trial, (), lane).values()))


def _invocation(trial: AuditTrial, by_group: int) -> int:
    """Its lane, from its number when they are counted workgroup by workgroup."""
    builder = trial.setup.builder
    if not trial.flow.interface.entry.has_workgroups:
        return by_group
    group, place = divmod(by_group, prod(trial.flow.interface.local_size))
    return int(np.flatnonzero(workgroups_of(np.arange(builder.lanes), trial.flow, builder) == group)[place])


def _uneven_barrier(trial: AuditTrial) -> tuple[HazardKey, Hazard] | None:
    if not (fault := trial.trace.uneven_barrier):
        return None
    flow, barriers = trial.flow, trial.trace.tracer.barriers.found
    skipped = (i for i in barriers if trial.lanes_at(i).any() and not trial.lanes_at(i).all())
    at = next(chain(skipped, (i for i in barriers if flow.ctx.location(i) == fault.location), barriers))
    conditions = [i.args[0] for i in flow.behind([at]) if i.opcode in (Op.BranchConditional, Op.Switch)]
    return (at, "barrier"), Hazard(
        kind=HazardKind.RACE,
        location=flow.where(at),
        text="only some invocations of a workgroup reach a barrier",
        outputs=tuple(dict.fromkeys(name for i in flow.output_writes for name in outputs_after(trial, i))),
        inputs=inputs_behind(trial, sorted(conditions), int(np.argmax(trial.lanes_at(at)))),
        fix="let every invocation reach it, and guard only the loads and stores",
    )
