"""Lists the inputs of a full Round, in the order in which they are tried.

Those likeliest to show a difference come first, as a check stops asking for more once it has its verdict. Each line
tries either generated inputs, one for each Style, or the inputs that one stage of Steering finds. All draw from the
same random numbers, so moving a line changes every later input.
"""

from collections.abc import Iterator, Sequence

from gpuval.harness.inputs.rounds import Round, ScreenedInput
from gpuval.harness.inputs.values import (
    MORE_STYLES,
    SPECIALISED_STYLES,
    TAME_STYLES,
    WITH_NAN_AND_LIMITS,
    WITH_TINY_VALUES,
    WITH_ZEROS,
    WRAPPING,
    Style,
)
from gpuval.spirv.enums import Op

_TEXEL_READS = (Op.ImageFetch, Op.ImageRead)
_WRAPPING_INPUTS = 2  # each has the wrapping numbers in other places


def full_trials(round_: Round) -> Iterator[ScreenedInput]:
    """Yield all the inputs of a round on which the two modules can be compared."""
    yield from round_.try_first()
    if round_.builder.large:
        yield from _trials_with_large_buffers(round_)
        return
    # Each set of values for specialisation constants costs a compile, so only one is tried early.
    early_specialised, *late_specialised = SPECIALISED_STYLES
    yield from round_.try_styles([WITH_ZEROS, WITH_NAN_AND_LIMITS])
    if round_.has_free_constants:
        yield from round_.try_styles([early_specialised])
    yield from round_.try_styles([WITH_TINY_VALUES])
    may_read_outside_image = round_.first.undefined and not round_.builder.flow.opcodes.isdisjoint(_TEXEL_READS)
    if may_read_outside_image:
        yield from round_.try_styles(TAME_STYLES)
    if round_.progress.steers:
        yield from _steered_trials(round_, late_specialised)
    else:
        yield from round_.try_styles(MORE_STYLES)


def _trials_with_large_buffers(round_: Round) -> Iterator[ScreenedInput]:
    """Yield the few further inputs that are affordable where each takes megabytes."""
    round_.release_first()
    yield from round_.try_styles([WITH_NAN_AND_LIMITS, WITH_TINY_VALUES])
    if round_.progress.steers:
        yield from round_.try_states(round_.original_steering.to_sites(edges=False))


def _steered_trials(round_: Round, specialised: Sequence[Style]) -> Iterator[ScreenedInput]:
    """Yield inputs that reach the sites, then those that test them hard, then those that reach the other code."""
    yield from round_.try_states(round_.original_steering.to_sites())
    yield from round_.try_styles(MORE_STYLES)
    if round_.has_free_constants and round_.progress.budget.affords_compiles(round_.builder):
        yield from round_.try_styles(specialised)
    round_.start_steering_rewrite()
    if round_.rewrite_steering:
        yield from round_.try_states(round_.rewrite_steering.to_sites())

    for steering in round_.steerings:
        yield from round_.try_states(steering.to_other_constants())
    if any(version.integer_sites for version in round_.versions.both):
        for _ in range(_WRAPPING_INPUTS):
            yield from round_.try_styles([WRAPPING])
    for steering in round_.steerings:
        yield from round_.try_states(steering.to_extremes())

    yield from round_.try_states(round_.original_steering.to_other_code())
    # Other code may have set the flag that a site waits for.
    for steering in round_.steerings:
        yield from round_.try_states(steering.to_sites())
