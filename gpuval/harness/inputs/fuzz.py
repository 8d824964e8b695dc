"""Searches by changing kept inputs, where no single branch shows the way. `schedule` calls the stages.

The stages yield many candidates, most of which are of no interest. A Scout picks among them.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

from gpuval.harness.inputs.dictionary import Dictionary
from gpuval.harness.inputs.mutate import Mutator
from gpuval.harness.inputs.outcomes import Outcome
from gpuval.harness.inputs.scout import Scout
from gpuval.harness.inputs.solve import State
from gpuval.harness.inputs.steer import Steering
from gpuval.harness.inputs.values import PLAIN_STYLE, Style
from gpuval.harness.resources.blocks import InputField

_FIELDS_FOR_AN_OUTCOME = 2  # the nearest, to try words in
_FIELDS_FOR_A_LOOP = 3
_FILLS_OF_AN_ARRAY = 2
_MAX_WORDS_IN_TURN = 12
_COSTLY_LOOP = 24  # in runs: a bound is raised no further once one candidate has cost this much
# How many candidates in a row may bring nothing new, with the default budget:
_PATIENCE_FOR_AN_OUTCOME = 3
_PATIENCE_FOR_SEQUENCES = 40
_MAX_PATIENCE = 200
_ENOUGH_ITERATIONS = 9  # visits to a loop's header, for the 8 iterations of which it keeps a history
_SEEDS_FOR_SEQUENCES = 4
_DATA_STYLES = (PLAIN_STYLE, Style("signed", "few"), Style("mixed", "few"))
_MAX_CHANGES = 4  # in one candidate


class Fuzzer:
    """The random search of one round, in both modules."""

    def __init__(self, steerings: Sequence[Steering], scout: Scout, fixed: frozenset[InputField]) -> None:
        """The `fixed` fields are never changed. Nor are specialisation constants, as each value costs a compile."""
        self._steerings, self._scout = steerings, scout
        self._original = steerings[0]
        self._values, self._budget = self._original.values, self._original.budget
        self._fixed = fixed | {each for each in self._values.free if each.role == "spec"}

    @cached_property
    def _dictionary(self) -> Dictionary:
        return Dictionary(self._values, [steering.flow for steering in self._steerings])

    @cached_property
    def _mutator(self) -> Mutator:
        return Mutator(self._values, self._dictionary)

    def _list_fields_behind(self, steering: Steering, outcome: Outcome) -> list[InputField]:
        return [each for each in steering.list_fields_behind(outcome.goal.at) if each not in self._fixed]

    def try_words(self) -> Iterator[State]:
        """Yield candidates with the dictionary's words in the inputs behind each decision that has not come up."""
        tried: set[InputField] = set()
        for steering in self._steerings:
            for outcome in steering.find_missing_outcomes():
                if not outcome.is_decision:
                    continue
                for input_field in self._list_fields_behind(steering, outcome)[:_FIELDS_FOR_AN_OUTCOME]:
                    if input_field not in tried and not steering.corpus.ran[outcome.bit]:
                        tried.add(input_field)
                        [seed] = steering.corpus.choose_seeds(outcome.ran_bit, count=1)
                        yield from self._try_words_in(seed, input_field)

    def _try_words_in(self, seed: State, input_field: InputField) -> Iterator[State]:
        words = self._dictionary.list_words(input_field, with_neighbours=True)
        if words and input_field.in_array:  # one candidate then tries many words at once
            for _ in range(_FILLS_OF_AN_ARRAY):
                if self._budget.left > 0:
                    yield self._mutator.fill_with_words(seed, input_field)
            return
        for word in words[:_MAX_WORDS_IN_TURN]:
            if self._budget.left > 0:
                yield State(input_field.set(seed.inputs, word), seed.held | {input_field})

    def try_loop_bounds(self) -> Iterator[State]:
        """Yield candidates in which a loop's bound is each small number, and lies around each of the constants."""
        tried = set(self._fixed)
        for steering in self._steerings:
            for compare in steering.list_loop_tests():
                seeds = steering.corpus.choose_seeds(steering.bit_of(compare), count=1)
                for input_field in steering.list_fields_behind(compare)[:_FIELDS_FOR_A_LOOP]:
                    if seeds and input_field not in tried and len(input_field.element_shape) < 2:  # no matrix
                        tried.add(input_field)
                        yield from self._raise_bound(seeds[0], input_field)

    def _raise_bound(self, seed: State, bound: InputField) -> Iterator[State]:
        usual_cost = None
        for count in self._dictionary.trip_counts:
            left_before = self._budget.left
            if left_before > 0 and self._values.allowed(bound, count):
                yield State(bound.set(seed.inputs, count), seed.held | {bound})
                cost = left_before - self._budget.left
                usual_cost = usual_cost or cost
                if cost > usual_cost + _COSTLY_LOOP:
                    return

    def try_sequences(self, effort: float) -> Iterator[State]:
        """Yield candidates in which the arrays that steer a loop's iterations hold random sequences of telling values.

        It goes on until many in a row have brought nothing new, or no runs are left.
        """
        if not (arrays := self._list_arrays_behind_iterations()):
            return
        dice, mutator, corpus = self._values.dice, self._mutator, self._original.corpus
        enough = min(max(kept.iterations for kept in corpus.kept), _ENOUGH_ITERATIONS)
        long_enough = [kept for kept in corpus.kept if kept.iterations >= enough]
        seeds = sorted(long_enough, key=lambda kept: (not kept.ran_a_site, kept.iterations))[:_SEEDS_FOR_SEQUENCES]
        data = [each for each in self._values.free if each.is_float and each not in self._fixed]
        for _ in self._count_until_dry(_PATIENCE_FOR_SEQUENCES * effort):
            state = dice.pick(seeds).state
            state = mutator.renew(state, [each for each in data if each not in state.held], dice.pick(_DATA_STYLES))
            for array in arrays:
                if self._dictionary.list_words(array, with_neighbours=False) and not dice.one_in(8):
                    state = mutator.fill_with_words(state, array)
                elif dice.one_in(2):
                    state = mutator.mix_elements(state, array, corpus.firsts)
            yield state

    def _list_arrays_behind_iterations(self) -> list[InputField]:
        """Return the arrays that are nearest behind the decisions within loops, in either module."""
        found = []
        for steering in self._steerings:
            history = steering.definedness.tracer.probes.history
            for outcome in steering.outcomes:
                if history and outcome.goal.at in history.decisions:
                    found += self._list_fields_behind(steering, outcome)[:_FIELDS_FOR_AN_OUTCOME]
        return [each for each in dict.fromkeys(found) if each.in_array and each.role != "varying"]

    def _count_until_dry(self, patience: float) -> Iterator[None]:
        """Yield once for each candidate to make, until so many in a row were of no interest or no runs are left."""
        self._dictionary.learn_from(state for steering in self._steerings for state in steering.corpus.firsts)
        self._scout.runs_without_news = 0
        while self._scout.runs_without_news < patience and self._budget.left > 0:
            yield

    def mutate_until_dry(self, effort: float) -> Iterator[State]:
        """Yield mutations of kept inputs, until many in a row have brought nothing new, or no runs are left."""
        targets = [
            (steering, outcome)
            for steering in self._steerings
            for outcome in steering.outcomes
            if steering.corpus.ran[outcome.ran_bit] and self._list_fields_behind(steering, outcome)
        ]
        patience = min(_PATIENCE_FOR_AN_OUTCOME * len(targets) / len(self._steerings), _MAX_PATIENCE)
        for _ in self._count_until_dry(patience * effort):
            yield self._make_mutant(*self._choose_target(targets))

    def _choose_target(self, targets: Sequence[tuple[Steering, Outcome]]) -> tuple[Steering, Outcome]:
        """Return the outcome that has come up least often of a few, so that missing and rare ones get most turns."""
        dice = self._values.dice
        drawn = [dice.pick(targets) for _ in range(dice.pick((1, 4, 16)))]
        return min(drawn, key=lambda target: target[0].corpus.times_run[target[1].bit])

    def _make_mutant(self, steering: Steering, outcome: Outcome) -> State:
        """Return a kept input that gets to an outcome's instruction, with changes to what feeds that, and to more."""
        dice, mutator, corpus = self._values.dice, self._mutator, steering.corpus
        others = corpus.firsts
        if self._scout.with_new_patterns and dice.one_in(2):
            state = dice.pick(self._scout.with_new_patterns)
        else:
            state = dice.pick(corpus.list_inputs_with(outcome.bit) or corpus.list_inputs_with(outcome.ran_bit))
        if dice.one_in(3):  # the same path, most likely, with other data
            state = mutator.renew(state, [each for each in self._values.free if each not in state.held | self._fixed])
        if dice.one_in(4):  # many conditions at once
            for input_field in self._deciding_fields:
                if self._dictionary.list_words(input_field, with_neighbours=False) and not dice.one_in(4):
                    state = mutator.fill_with_words(state, input_field)
        behind = self._list_fields_behind(steering, outcome)
        nearest = behind[: dice.pick((1, 3, len(behind)))]
        state = mutator.mutate(state, dice.pick(nearest), others)
        for _ in range(dice.pick(range(_MAX_CHANGES))):
            pool = dice.pick((behind, self._deciding_fields or behind))
            state = mutator.mutate(state, dice.pick(pool), others)
        return state

    @cached_property
    def _deciding_fields(self) -> list[InputField]:
        """The inputs that are nearest behind some decision."""
        fields = (
            input_field
            for steering in self._steerings
            for outcome in steering.outcomes
            if outcome.is_decision
            for input_field in self._list_fields_behind(steering, outcome)[:_FIELDS_FOR_AN_OUTCOME]
        )
        return list(dict.fromkeys(fields))
