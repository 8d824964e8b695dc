"""Repeats a Round with a variation: real triangles, other samplers or other pipeline state.

`explore` calls this with the *plain* round that did best. The *varied* one has resources of its own, so the plain
round's inputs are carried over to it field by field, by name.
"""

from collections.abc import Collection, Iterator

from msgspec.structs import replace

from gpuval.harness.inputs.rounds import Round, ScreenedInput
from gpuval.harness.inputs.schedule import full_trials
from gpuval.harness.inputs.solve import Budget, State
from gpuval.harness.inputs.values import PLAIN_STYLE, VARIED_STYLES
from gpuval.harness.options import PipelineState, Variation
from gpuval.harness.resources.blocks import InputField

_MAX_REPLAYED = 10  # of the plain round's inputs
_UNSTEERED = {PipelineState.SLOPES, PipelineState.SAMPLING}  # these change values, and seldom the way to a site
_BUDGET_DIVISOR = 4  # each varied round may steer for this fraction of the user's budget


def round_with(plain: Round, variation: Variation) -> Round:
    """Return a round like the plain one, but with this variation.

    It has a budget of its own, as code that only this state reaches has used up the plain round's.
    """
    progress = replace(plain.progress, budget=Budget(plain.progress.search.budget / _BUDGET_DIVISOR))
    options = replace(plain.builder.options, variation=variation, wide=False)
    return Round(progress, plain.versions, options, plain.shaped)


def varied_trials(plain: Round, varied: Round) -> Iterator[ScreenedInput]:
    """Yield the inputs of a varied round.

    What steering found in the plain round is tried again, so that code behind a condition gets the variation too.
    """
    steers = varied.progress.steers and varied.builder.options.variation.states.isdisjoint(_UNSTEERED)
    if not steers:
        yield from varied.unsteered(VARIED_STYLES)
    for state in plain.with_new_coverage[:_MAX_REPLAYED]:
        yield from varied.try_states(_carry_over(state, plain, varied))
    if steers:
        yield from full_trials(varied)


def _carry_over(state: State, plain: Round, varied: Round) -> Iterator[State]:
    """Yield a plain round's input for a varied one: with all values that still fit, then with only the steered ones."""
    old_fields = {(_name_of(old), old.field.shape): old for old in plain.builder.free}
    held_names = set(map(_name_of, state.held))
    steered = frozenset(new for new in varied.builder.free if _name_of(new) in held_names)
    image_sizes = {uniform for uniform, _ in varied.builder.image_sizes}  # these must agree with the new images

    def with_old_values(carried: Collection[InputField]) -> State:
        inputs = varied.values.make(PLAIN_STYLE)
        for new in varied.builder.free:
            old = old_fields.get((_name_of(new), new.field.shape))
            if old and new in carried:
                inputs = new.set(inputs, old.get(state.inputs))
        return State(inputs, steered)

    yield with_old_values(steered | (set(varied.builder.free) - image_sizes))
    if steered:
        yield with_old_values(steered)


def _name_of(input_field: InputField) -> tuple[str, str]:
    """Return a name that the input has in every round."""
    return input_field.block.name, input_field.field.path
