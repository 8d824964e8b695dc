"""Runs an entry point again with real triangles, other samplers and other pipeline state."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpuval.harness.inputs.rounds import Round, ScreenedInput
from gpuval.harness.inputs.solve import Budget, State
from gpuval.harness.inputs.values import BASIC_STYLES, VARIED_STYLES
from gpuval.harness.options import PipelineState, Variation

_MAX_REPLAYED = 10
_UNSTEERED = {PipelineState.SLOPES, PipelineState.SAMPLING}  # these change values, and seldom the way to a site
_SHARE_OF_BUDGET = 4


def round_with(plain: Round, variation: Variation) -> Round:
    """It has a budget of its own, as code that only this state reaches has used up the plain round's."""
    progress = replace(plain.progress, budget=Budget(plain.progress.search.budget / _SHARE_OF_BUDGET))
    options = replace(plain.builder.options, variation=variation, wide=False)
    return Round(progress, plain.versions, options, plain.shaped)


def varied_trials(plain: Round, varied: Round) -> Iterator[ScreenedInput]:
    """What steering found in the plain round is tried again, so that code behind a condition gets the variation too."""
    states = varied.builder.options.variation.states
    steers = not states & _UNSTEERED and varied.progress.steers
    if not steers:
        yield from varied.unsteered(VARIED_STYLES)
    for state in plain.telling[:_MAX_REPLAYED]:
        yield from varied.given(_carried_over(state, plain, varied))
    if steers:
        yield from varied.trials()


def _carried_over(state: State, plain: Round, varied: Round) -> Iterator[State]:
    """All of its values that still fit, and then only those that steering set, among plausible ones."""
    agreeing = {column for column, _ in varied.builder.image_sizes}
    old = {(column.memory.name, column.field.path, column.field.shape): column for column in plain.builder.free}
    held = {(column.memory.name, column.field.path) for column in state.held}
    twins = [(old.get((new.memory.name, new.field.path, new.field.shape)), new) for new in varied.builder.free]
    steered = frozenset(new for _, new in twins if (new.memory.name, new.field.path) in held)
    for whole in (True, False)[: 1 + bool(steered)]:
        inputs = varied.values.make(BASIC_STYLES[0])
        for twin, new in twins:
            if twin and (new in steered or (whole and new not in agreeing)):
                inputs = new.set(inputs, twin.get(state.inputs))
        yield State(inputs, steered)
