"""Repeats a Round with a variation: real triangles, other samplers or other pipeline state.

`explore` calls this with the *plain* round that did best. The *varied* one has resources of its own, so the plain
round's inputs are carried over to it field by field, by name.

A changed shader then runs again in the variations below, on new inputs and on those that steering found. A variation is
used where either module could tell it from the plain draw, first alone and then with all the others.

- Every shader gets sloping triangles of 4x4 pixels, in perspective, with helper lanes at their edges.
- One that reads a texture gets images that are not square, mip levels that differ, and samplers that differ.
- One that uses a sample's id, position or mask, `centroid`, `sample` or `interpolateAt` gets four samples.
- One that reads `gl_ViewIndex` gets two views and six, and one that reads `gl_Layer` gets three layers.
- One with early tests, a depth mode, or a discard and no colour gets a depth test that hides some primitives.
- One that writes `gl_FragStencilRefARB` gets a stencil test.
"""

from collections.abc import Collection, Iterator

import numpy as np
from msgspec.structs import replace

from gpuval.harness.inputs.corpus import CorpusEntry
from gpuval.harness.inputs.rounds import Round, ScreenedInput
from gpuval.harness.inputs.schedule import full_trials
from gpuval.harness.inputs.solve import State
from gpuval.harness.inputs.values import PLAIN_STYLE, VARIED_STYLES
from gpuval.harness.options import PipelineState, Variation
from gpuval.harness.resources.blocks import InputField

_MAX_REPLAYED = 10  # of the plain round's inputs
_UNSTEERED = {PipelineState.SLOPES, PipelineState.SAMPLING}  # these change values, and seldom the way to a site


def round_with(plain: Round, variation: Variation) -> Round:
    """Return a round like the plain one, but with this variation."""
    options = replace(plain.builder.options, variation=variation, wide=False)
    return Round(plain.progress, plain.versions, options, plain.shaped)


def varied_trials(plain: Round, varied: Round) -> Iterator[ScreenedInput]:
    """Yield the inputs of a varied round.

    What steering found in the plain round is tried again, so that code behind a condition gets the variation too.
    """
    steers = varied.progress.steers and varied.builder.options.variation.states.isdisjoint(_UNSTEERED)
    if not steers:
        yield from varied.unsteered(VARIED_STYLES)
    yield from varied.try_states(
        _replay_missing_sites(plain, varied) if plain.has_many_sites else _replay(plain, varied)
    )
    if steers:
        budget = varied.progress.budget
        with budget.at_most(budget.left / 2):  # the next variation needs some too
            yield from full_trials(varied)


def _replay(plain: Round, varied: Round) -> Iterator[State]:
    """Yield the first inputs that added to the plain round's coverage."""
    for state in plain.with_new_coverage[:_MAX_REPLAYED]:
        yield from _carry_over(state, plain, varied)


def _replay_missing_sites(plain: Round, varied: Round) -> Iterator[State]:
    """Yield the plain round's inputs that ran most of the sites which the varied one has not.

    A varied draw is larger than a plain one, and so a large shader can afford only those that add something.
    """
    corpus, ran_in_varied = plain.original_steering.corpus, varied.original_steering.corpus.ran
    bit_in_varied = varied.definedness.tracer.bit_at
    site_bits = set(corpus.site_bits)
    bits = {bit: bit_in_varied[origin] for origin, bit in plain.definedness.tracer.bit_at.items() if bit in site_bits}

    def count_missing(kept: CorpusEntry) -> int:
        return int((kept.ran[list(bits)] & ~ran_in_varied[list(bits.values())]).sum())

    unused = list(corpus.first_at_sites)
    for _ in range(min(len(unused), _MAX_REPLAYED)):
        best = unused.pop(int(np.argmax([count_missing(kept) for kept in unused])))
        for state in _carry_over(best.state, plain, varied):
            if count_missing(best):
                yield state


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
