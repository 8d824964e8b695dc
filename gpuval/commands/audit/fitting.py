"""Fits lengths, counts and indices to each other, as an application would."""

from collections.abc import Iterable

import numpy as np
from msgspec.structs import replace

from gpuval.commands.audit.trial import AuditTrial, tried
from gpuval.compare.arrays import Mask
from gpuval.harness.inputs.plausible import Meaning, meaning_of
from gpuval.harness.resources.blocks import InputField
from gpuval.harness.resources.pins import Pins
from gpuval.instrument.risks.checks import Risk
from gpuval.spirv.enums import BuiltIn, Op

_BY_PLACE = (BuiltIn.GlobalInvocationId, BuiltIn.WorkgroupId, BuiltIn.VertexIndex, BuiltIn.InstanceIndex)


def measured_for(trial: AuditTrial, conditions: Iterable[int]) -> list[str]:
    """The buffers whose length these conditions test, unless the user gave it."""
    flow, builder = trial.flow, trial.setup.builder
    if Op.ArrayLength not in flow.opcodes:
        return []
    tested = flow.behind(map(flow.ctx.definition, conditions), by_control=False)
    places = {place for i in tested if i.opcode == Op.ArrayLength for place in flow.places_of(i.args[0])}
    free = (each for each in builder.memories if each.place in places)
    free = (each for each in free if all(column.memory is not each for column, _ in builder.pinned))
    named = ((each.name, {each.name, *(part.name for part in each.open_ended)}) for each in free)
    return [name for name, names in named if names.isdisjoint(builder.pins.sizes)]


def ending_early(trial: AuditTrial, pins: Pins, turn: int) -> Pins | None:
    """With buffers that end inside the dispatch, for a shader that tests their length. They take turns to end first."""
    conditions = (i.args[0] for i in trial.flow.code if i.opcode == Op.BranchConditional)
    names = measured_for(trial, conditions)[:: -1 if turn else 1]
    sizes = {name: (max(trial.setup.builder.grid[0] - 3 - 2 * at, 1),) for at, name in enumerate(names)}
    return replace(pins, sizes={**sizes, **pins.sizes}) if sizes else None


def beyond_by_place(trial: AuditTrial) -> Mask:
    """The lanes that are past the end of an array which the shader indexes by vertex or invocation."""
    beyond, flow = np.zeros(len(trial.trace.bits), np.bool_), trial.flow
    for risk in filter(trial.meets, trial.risks):
        lanes = trial.trace.bits[:, risk.bit]
        by_place = any(place[0] == "builtin" and place[1] in _BY_PLACE for place, _ in flow.sources(risk.indices))
        # An index that is out of bounds early on and in bounds later is not so for want of room.
        if by_place and not lanes[0] and lanes[np.flatnonzero(trial.lanes_at(risk.at))[-1]]:
            beyond |= lanes
    return beyond


def in_bounds(trial: AuditTrial, held: frozenset[InputField] = frozenset()) -> AuditTrial:
    """An application keeps its indices and counts in range, so this tries smaller ones."""

    def overruns(each: AuditTrial) -> list[Risk]:
        return [risk for risk in each.risks if risk.indices and each.meets(risk)]

    best, setup, flow = trial, trial.setup, trial.flow
    deciding = [id for risk in overruns(trial) for id in risk.indices]
    if deciding and flow.loop_conditions:
        behind = {i.id for i in flow.behind(risk.at for risk in overruns(trial))}
        deciding += behind.intersection(flow.loop_conditions)
    deciding += trial.trace.tripped.values if trial.trace.tripped else ()
    columns = [c for c in setup.values.feeding(flow, deciding) if c not in held and _is_adjustable(c)]
    for number, fraction in ((2, 0.25), (1, 0.0625), (0, 1.0)) if columns else ():
        inputs = trial.inputs
        for column in columns:
            floats = column.field.dtype[1] == "f" and meaning_of(column.field.name) is not Meaning.INDEX
            inputs = column.set(inputs, fraction if floats else np.clip(column.get(inputs), 0, number))
        other = tried(setup, inputs, trial.likelihood)
        # A count of 0 hides a fault by not running it.
        runs = all(other.lanes_at(risk.at).any() for risk in overruns(trial)) or other.trace.tripped
        if runs and (bool(other.trace.tripped), len(overruns(other))) < (bool(best.trace.tripped), len(overruns(best))):
            best = other
        if not (best.trace.tripped or overruns(best)):
            break
    return best


def _is_adjustable(column: InputField) -> bool:
    meaning, role = meaning_of(column.field.name), column.memory.role
    unknown_scale = role == "uniform" and meaning in (Meaning.UNKNOWN, Meaning.SCALE, Meaning.COUNT, Meaning.TIME)
    return role != "spec" and (column.field.dtype[1] != "f" or meaning is Meaning.INDEX or unknown_scale)
