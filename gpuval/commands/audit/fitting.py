"""Fits lengths, counts and indices to each other, as an application would."""

from collections.abc import Iterable

import numpy as np
from msgspec.structs import replace

from gpuval.commands.audit.showing import list_conditions
from gpuval.commands.audit.trial import AuditTrial, run_trial
from gpuval.compare.arrays import Mask
from gpuval.harness.inputs.plausible import Meaning, meaning_of
from gpuval.harness.inputs.repair import TRIES_FOR_ONE_FAULT, make_smaller
from gpuval.harness.resources.blocks import InputField
from gpuval.harness.resources.pins import Pins
from gpuval.instrument.risks.checks import Risk
from gpuval.spirv.enums import BuiltIn, Op

_POSITION_BUILTINS = (BuiltIn.GlobalInvocationId, BuiltIn.WorkgroupId, BuiltIn.VertexIndex, BuiltIn.InstanceIndex)


def find_measured_buffers(trial: AuditTrial, conditions: Iterable[int]) -> list[str]:
    """Name the buffers whose length these conditions test, unless the user gave their length or their values."""
    flow, builder = trial.flow, trial.generated.builder
    if Op.ArrayLength not in flow.opcodes:
        return []
    tested = flow.behind(map(flow.ctx.definition, conditions), by_control=False)
    queries = (each for each in tested if each.opcode == Op.ArrayLength)
    places = {place for query in queries for place in flow.places_of(query.operand_ids()[0])}
    found = []
    for buffer in builder.blocks:
        has_values = any(pinned.block is buffer for pinned, _ in builder.pinned)
        names = {buffer.name, *(array.name for array in buffer.open_ended)}
        if buffer.place in places and not has_values and names.isdisjoint(builder.pins.sizes):
            found.append(buffer.name)
    return found


def end_buffers_early(trial: AuditTrial, pins: Pins, turn: int) -> Pins | None:
    """Return pins that make buffers end inside the dispatch, or None unless the shader tests their length.

    On turn 0 the last buffer ends first, and on turn 1 the first does.
    """
    branches = (each for each in trial.flow.code if each.opcode == Op.BranchConditional)
    names = find_measured_buffers(trial, list_conditions(branches))
    if not names:
        return None
    if turn:
        names.reverse()
    width = trial.generated.builder.grid[0]
    # Each ends a few elements short of the dispatch, and no two at the same place.
    sizes = {name: (max(width - 3 - 2 * index, 1),) for index, name in enumerate(names)}
    return replace(pins, sizes={**sizes, **pins.sizes})


def find_lanes_past_the_end(trial: AuditTrial) -> Mask:
    """Return the lanes that are past the end of an array which the shader indexes by vertex or invocation."""
    beyond = np.zeros(len(trial.trace.bits), np.bool_)
    for risk in filter(trial.meets, trial.risks):
        outside = trial.trace.bits[:, risk.bit]
        places = (place for place, _ in trial.flow.graph.source_set(risk.indices))
        by_position = any(kind == "builtin" and number in _POSITION_BUILTINS for kind, number, _ in places)
        # The array is too short only if the first invocation is in bounds and the last is not.
        if by_position and not outside[0] and outside[np.flatnonzero(trial.lanes_at(risk.at))[-1]]:
            beyond |= outside
    return beyond


def bring_in_bounds(trial: AuditTrial, held: frozenset[InputField] = frozenset()) -> AuditTrial:
    """Try smaller indices and counts, as an application keeps them in range, and return the trial that fares best.

    The inputs in `held` stay as they are.
    """
    feeding = trial.generated.values.feeding(trial.flow, _list_values_behind_faults(trial))
    adjustable = [each for each in feeding if each not in held and _is_adjustable(each)]
    if not adjustable:
        return trial
    best = trial
    for earlier_tries in range(TRIES_FOR_ONE_FAULT):
        inputs = make_smaller(trial.generated.values, adjustable, trial.inputs, earlier_tries)
        smaller = run_trial(trial.setup, inputs, trial.likelihood)
        # A count of 0 hides a fault by not running it.
        still_runs = all(smaller.lanes_at(risk.at).any() for risk in _list_overruns(trial)) or smaller.trace.tripped
        if still_runs and _rate_faults(smaller) < _rate_faults(best):
            best = smaller
        if not any(_rate_faults(best)):
            break
    return best


def _list_overruns(trial: AuditTrial) -> list[Risk]:
    return [risk for risk in trial.risks if risk.indices and trial.meets(risk)]


def _rate_faults(trial: AuditTrial) -> tuple[bool, int]:
    """Return whether a loop did not end, and how many indices were out of bounds. Less is better."""
    return bool(trial.trace.tripped), len(_list_overruns(trial))


def _list_values_behind_faults(trial: AuditTrial) -> list[int]:
    """Return the ids of the indices that were out of bounds, and of the conditions of the loops that were at fault."""
    flow, overruns = trial.flow, _list_overruns(trial)
    values = [id for risk in overruns for id in risk.indices]
    if values and flow.loop_conditions:
        behind = {each.id for each in flow.behind(risk.at for risk in overruns)}
        values += behind.intersection(flow.loop_conditions)
    if trial.trace.tripped:
        values += trial.trace.tripped.values
    return values


def _is_adjustable(input_field: InputField) -> bool:
    """Tell whether an input may be an index, a count or a scale whose range only the application knows."""
    meaning, role = meaning_of(input_field.field.name), input_field.block.role
    unknown_scale = role == "uniform" and meaning in (Meaning.UNKNOWN, Meaning.SCALE, Meaning.COUNT, Meaning.TIME)
    return (
        role != "spec"
        and not input_field.declared
        and (not input_field.is_float or meaning is Meaning.INDEX or unknown_scale)
    )
