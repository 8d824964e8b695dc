"""Asks a question of every float of a width. The device counts its true answers, a chunk at a time."""

from collections.abc import Callable, Iterable
from itertools import pairwise

from gpuval.probe.jobs import Runner, count_true
from gpuval.probe.questions import Question
from gpuval.probe.record import AnswerCounts, summed
from gpuval.probe.samples import Sample
from gpuval.probe.truth import answer, liberty

CHUNK = 1 << 25  # floats in one submission: a few hundred million operations, to stay short of a phone's watchdog


def chunks(question: Question) -> list[range]:
    """Cut all bit patterns into ranges whose floats are of one kind and have one right answer."""
    precision = question.precision
    epsilon = precision.bits(precision.epsilon_in_effect(question.epsilon or 0))
    edges = {0, 1, precision.least_normal, epsilon, precision.infinity, precision.infinity + 1}
    cuts = {sign + edge for sign in (0, precision.sign) for edge in edges} | {*range(0, 1 << precision.width, CHUNK)}
    return [range(start, stop) for start, stop in pairwise([*sorted(cuts), 1 << precision.width])]


def sweep(
    runner: Runner, question: Question, parts: Iterable[range], advance: Callable[[], None]
) -> tuple[AnswerCounts, ...]:
    """Return the counts of the device's answers on these chunks, with an example of each kind that is wrong."""
    tallies: list[AnswerCounts] = []
    for floats in parts:
        sample = Sample(question.precision.kind(floats.start), (floats.start,))
        right, true = answer(question, sample), count_true(runner, question, floats)
        wrong = len(floats) - true if right else true
        example = ""
        if wrong and not any(tally.example and tally.kind == sample.kind for tally in tallies):
            first = floats.start if wrong == len(floats) else _find_first_wrong(runner, question, floats, right)
            example = f"x = {question.precision.show(first)} gave {str(not right).lower()}"
        tallies.append(AnswerCounts(sample.kind, liberty(question, sample), len(floats), true, wrong, example))
        advance()
    return summed(tallies)


def _find_first_wrong(runner: Runner, question: Question, floats: range, right: bool) -> int:
    """Bisect a chunk for the first float on which the device does not answer `right`."""
    while len(floats) > 1:
        lower, upper = floats[: len(floats) // 2], floats[len(floats) // 2 :]
        expected_count = len(lower) if right else 0
        floats = upper if count_true(runner, question, lower) == expected_count else lower
    return floats.start
