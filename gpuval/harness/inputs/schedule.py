"""Lists the inputs of a full Round, in the order in which they are tried.

Those likeliest to show a difference come first, as a check stops asking for more once it has its verdict. Each line
tries either generated inputs, one for each Style, or the inputs that one stage of the search finds. All draw from the
same random numbers, so moving a line changes every later input.

Every goal gets one short try, whatever that costs. Each stage that could go on for ever gets a share of what the budget
has left, so that later stages and later rounds have some too.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial

from gpuval.harness.inputs.fuzz import Fuzzer
from gpuval.harness.inputs.pairing import to_pairs
from gpuval.harness.inputs.rounds import Round, ScreenedInput
from gpuval.harness.inputs.seeded import SEEDED_STYLES, make_seeded_states
from gpuval.harness.inputs.solve import State
from gpuval.harness.inputs.steer import QUICK_RUNS, THOROUGH_RUNS, USUAL_RUNS, Steering
from gpuval.harness.inputs.unmask import Unmasker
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
_REMIXES_AT_A_SITE = 5  # that no generated input reached
_SHARE_FOR_OBSERVING = 2 / 3  # of the budget that is left
_SHARE_IN_LARGE_REWRITE = 1 / 3  # there each input is slow to judge, and a dry run may answer for the rest
_WRAPPING_INPUTS = 2  # each has the wrapping numbers in other places


def full_trials(round_: Round) -> Iterator[ScreenedInput]:
    """Yield all the inputs of a round on which the two modules can be compared."""
    yield from round_.try_states(make_seeded_states(round_.progress.seeds, round_.values))
    yield from round_.try_first()
    if round_.builder.large:
        yield from _trials_with_large_buffers(round_)
        return
    # A wide dispatch or draw is costly, and is only for sites that the usual one missed.
    if round_.builder.options.wide and not (yield from _reaches_new_site(round_)):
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


def seeded_trials(round_: Round) -> Iterator[ScreenedInput]:
    """Yield the inputs of a round that has one seed: that in a few styles, and then changed to reach other sites."""
    yield from round_.unsteered(SEEDED_STYLES)
    if round_.progress.steers and round_.defined:
        yield from _try_candidates(round_, round_.original_steering.to_sites(USUAL_RUNS))


def _trials_with_large_buffers(round_: Round) -> Iterator[ScreenedInput]:
    """Yield the few further inputs that are affordable where each takes megabytes."""
    round_.release_first()
    yield from round_.try_styles([WITH_NAN_AND_LIMITS, WITH_TINY_VALUES])
    if round_.progress.steers:
        yield from round_.try_states(round_.original_steering.to_sites(THOROUGH_RUNS))


def _steered_trials(round_: Round, specialised: Sequence[Style]) -> Iterator[ScreenedInput]:
    """Yield inputs that reach the sites and test them hard, then those that reach the other code, then the rest."""
    progress, budget = round_.progress, round_.progress.budget
    if round_.has_many_sites:
        yield from round_.try_styles(MORE_STYLES)  # these reach most sites, at less cost than aiming at each
    else:
        with budget.at_most(budget.left / 2):
            yield from _test_few_sites(round_, round_.original_steering)
        yield from round_.try_styles(MORE_STYLES)
    if round_.has_free_constants and budget.affords_compiles(round_.builder):
        yield from round_.try_styles(specialised)
    if not round_.defined:
        return  # there is no input to start from
    round_.start_steering_rewrite()
    if round_.rewrite_steering and not round_.has_many_sites:
        with budget.at_most(budget.left / 2):
            yield from _test_few_sites(round_, round_.rewrite_steering)
    yield from _try_stage(round_, Steering.to_other_constants, share=1 / 2)
    if any(version.integer_sites for version in round_.versions.both):
        for _ in range(_WRAPPING_INPUTS):
            yield from round_.try_styles([WRAPPING])

    fuzzer = Fuzzer(round_.steerings, round_.scout, round_.held_by_shape)
    with budget.at_most(budget.left / 4):
        yield from round_.try_if_new(fuzzer.try_words())
        yield from round_.try_if_new(fuzzer.try_loop_bounds())
    yield from _try_each_goal_once(round_, observing=True)
    if not round_.builder.options.variation.states:
        effort = progress.search.effort
        with budget.at_most(budget.left / 6):
            yield from round_.try_if_new(to_pairs(round_.original_steering, round_.patterns, effort))
        with budget.at_most(min(budget.left * 2 / 3, progress.search.budget)):
            yield from round_.try_if_new(fuzzer.try_sequences(effort))
        with budget.at_most(min(budget.left / 2, progress.search.budget)):
            yield from round_.try_if_new(fuzzer.mutate_until_dry(effort))
    with budget.at_most(budget.left / 2):
        yield from _try_harder(round_)
    yield from _try_each_goal_once(round_)  # those in code that has only now run

    yield from _try_stage(round_, Steering.to_rare_sites, share=1 / 4)
    yield from _try_to_observe(round_)
    # A large rewrite has very many of these goals, so they come last, where they can starve no other stage.
    yield from _try_stage(round_, partial(Steering.to_extremes, runs=QUICK_RUNS))
    progress.note_open_goals(goal for steering in round_.steerings for goal in steering.untried.values())


def _try_to_observe(round_: Round) -> Iterator[ScreenedInput]:
    """Yield inputs for the values that have run and changed no output yet."""
    progress, budget = round_.progress, round_.progress.budget
    finders = {each: partial(progress.unobserved, each is round_.rewrite_steering) for each in round_.steerings}
    wanting = [steering for steering, find_unobserved in finders.items() if find_unobserved()]
    is_large_rewrite = round_.has_many_sites and round_.versions.rewrite is not None
    runs = budget.left * (_SHARE_IN_LARGE_REWRITE if is_large_rewrite else _SHARE_FOR_OBSERVING)
    for steering in wanting:
        round_.allow_more_recovery()
        with budget.at_most(runs / len(wanting)):
            yield from round_.try_states(Unmasker(steering, finders[steering]).to_unobserved(progress.search.effort))


def _test_few_sites(round_: Round, steering: Steering) -> Iterator[ScreenedInput]:
    """Yield inputs that reach each site of one module, and that put each changed compare on its edge cases."""
    yield from round_.try_states(steering.to_sites(THOROUGH_RUNS, remixes=_REMIXES_AT_A_SITE))
    yield from round_.try_states(steering.to_edge_cases(THOROUGH_RUNS))


def _reaches_new_site(round_: Round) -> Generator[ScreenedInput, None, bool]:
    """Yield inputs for the sites that no earlier round has reached, and return whether any has now run."""
    round_.start_steering_rewrite()
    yield from _try_stage(round_, partial(Steering.to_sites, runs=USUAL_RUNS), share=1 / 2)
    return round_.reached_new_site


def _try_each_goal_once(round_: Round, observing: bool = False) -> Iterator[ScreenedInput]:
    """Give a short try to each goal that has had none. Only these may use up the budget, and so leave goals open.

    With `observing`, the values that have run get their turn before the outcomes that have not come up.
    """
    runs = QUICK_RUNS if round_.has_many_sites else USUAL_RUNS
    for steering in round_.steerings:
        steering.untried.clear()
    yield from _try_stage(round_, partial(Steering.to_sites, runs=runs))
    yield from _try_stage(round_, partial(Steering.to_changed_selects, runs=runs))
    if not round_.has_many_sites:
        yield from _try_stage(round_, partial(Steering.to_extremes, runs=USUAL_RUNS), share=1 / 2)
    yield from _try_candidates(round_, round_.original_steering.to_other_code(runs))
    if observing:  # in a large shader, the outcomes are so many that they take all that is left
        yield from _try_to_observe(round_)
    yield from _try_candidates(round_, round_.original_steering.to_outcomes(runs))
    if round_.rewrite_steering and not round_.has_many_sites:
        yield from _try_candidates(round_, round_.rewrite_steering.to_outcomes(runs, only_at_sites=True))
    if not round_.has_many_sites or any(round_.versions.original.watched.values()):  # or a pass has an epsilon
        yield from _try_stage(round_, partial(Steering.to_edge_cases, runs=runs))


def _try_harder(round_: Round) -> Iterator[ScreenedInput]:
    """Try again, with more runs and from more seeds, for what the first tries missed."""
    effort, original = round_.progress.search.effort, round_.original_steering
    for steering in round_.steerings:
        steering.forget_failed_branches()  # other code may have set the flag that a site waits for
    # Many sites that cannot run must not take all from the few that can, so the runs for each goal go up in steps.
    steps = (2 * USUAL_RUNS, THOROUGH_RUNS * effort) if round_.has_many_sites else (THOROUGH_RUNS * effort,)
    for runs in steps:
        yield from _try_stage(round_, partial(Steering.to_sites, runs=runs), share=1 / 2)
        yield from _try_stage(round_, partial(Steering.to_changed_selects, runs=runs), share=1 / 4)
    if round_.has_many_sites:  # goals that are too many there to be sure of a try, and that mostly repeat others
        yield from _try_stage(round_, partial(Steering.to_outcomes, runs=QUICK_RUNS, only_at_sites=True), share=1 / 2)
        yield from _try_stage(round_, partial(Steering.to_edge_cases, runs=QUICK_RUNS), share=1 / 4)
    else:
        yield from _try_stage(round_, partial(Steering.to_edge_cases, runs=THOROUGH_RUNS * effort), share=1 / 2)
    yield from _try_candidates(round_, original.to_other_code(USUAL_RUNS * effort))
    yield from _try_candidates(round_, original.to_outcomes(USUAL_RUNS * effort))


def _try_stage(
    round_: Round, stage: Callable[[Steering], Iterator[State]], share: float | None = None
) -> Iterator[ScreenedInput]:
    """Run one stage of Steering in each module. With a `share`, they divide that much of the budget between them."""
    budget = round_.progress.budget
    runs_for_each = budget.left * share / len(round_.steerings) if share else budget.left
    for steering in round_.steerings:
        with budget.at_most(runs_for_each):
            yield from _try_candidates(round_, stage(steering))


def _try_candidates(round_: Round, candidates: Iterator[State]) -> Iterator[ScreenedInput]:
    """Screen all the candidates where there are few sites. With many, only those that are new are affordable."""
    return round_.try_if_new(candidates) if round_.has_many_sites else round_.try_states(candidates)
