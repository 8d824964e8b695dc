"""Judges a device's answers: what is right, what Vulkan permits, and what is a bug."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from enum import StrEnum
from typing import TypeVar

from msgspec import Struct

from gpuval.probe.floats import Precision
from gpuval.probe.questions import UNIFY, Compare, Question, Stage, Subject
from gpuval.probe.record import AnswerCounts, ProbeRecord, Trial
from gpuval.probe.truth import Liberty

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")


class Status(StrEnum):
    """The probe's verdict on one check."""

    OK = "ok"
    PERMITTED = "permitted"
    CURED = "cured"
    BUG = "bug"
    CRASH = "crash"
    TIMEOUT = "timeout"
    ERROR = "error"
    UNSUPPORTED = "unsupported"


class Check(Struct, frozen=True):
    """The probe's result for one subject at one stage and precision, over all its opcodes and rewritten forms."""

    stage: Stage
    precision: Precision
    subject: Subject
    status: Status
    reason: str = ""
    cure: str = ""  # as -p takes it


class Departure(Struct, frozen=True, kw_only=True):
    """A group of answers that differ from IEEE 754's for one cause."""

    subject: Subject
    kind: str
    liberty: Liberty | None
    expressions: tuple[str, ...]
    compares: tuple[Compare, ...]
    places: tuple[tuple[Stage, Precision], ...]
    wrong: int
    tried: int
    example: str


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Return the items in lists by their key, in the order of first appearance."""
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def checks(record: ProbeRecord) -> list[Check]:
    """Return the verdict on each subject at each stage and precision."""
    return [Check(*place, *_judge(trials)) for place, trials in grouped(record.trials, _place).items()]


def _place(trial: Trial) -> tuple[Stage, Precision, Subject]:
    """Return what identifies the check that a trial belongs to."""
    return trial.question.stage, trial.question.precision, trial.question.subject


def _judge(trials: Sequence[Trial]) -> tuple[Status, str, str]:
    """Return the status of one check's trials, with its reason and its cure."""
    if faulty := [trial for trial in trials if trial.faulty]:
        # Show the worst: one with no cure before one with, and an original before a rewrite.
        first = min(faulty, key=lambda trial: (bool(trial.cure), bool(trial.question.rewrite)))
        remedy = ("" if first.question.rewrite else cure(trials)) or " -p ".join(cures_of(faulty))
        return Status.CURED if remedy else Status(first.trouble or "bug"), fault(first), remedy
    # A variant that needs a feature which the device lacks says nothing against the others.
    answered = any(trial.question.variant and trial.tallies for trial in trials)
    for trial in trials:
        if trial.trouble and not (answered and trial.trouble == "unsupported"):
            return Status(trial.trouble), trial.reason, ""
    if taken := dict.fromkeys(tally.liberty for trial in trials for tally in trial.tallies if tally.wrong):
        return Status.PERMITTED, "; ".join(map(str, taken)), " -p ".join(cures_of([t for t in trials if t.cure]))
    return Status.OK, "", ""


def cures_of(trials: Sequence[Trial]) -> tuple[str, ...]:
    """Return the passes that these trials need between them, or none unless each trial has a cure."""
    names = (name for trial in trials for name in trial.cure)
    return tuple(dict.fromkeys(names)) if all(trial.cure for trial in trials) else ()


def passes_for(record: ProbeRecord, check: Check) -> tuple[str, ...]:
    """Return the names of the passes that cure a check, or at least some of its shaders."""
    own = (trial for trial in record.trials if _place(trial) == (check.stage, check.precision, check.subject))
    named = [spec.partition(":")[0] for spec in check.cure.split(" -p ") if spec]
    return tuple(dict.fromkeys(named or (name for trial in own for name in trial.cure)))


def needs(record: ProbeRecord) -> list[str]:
    """Return the passes that cure a fault of this device."""
    faulty = (check for check in checks(record) if check.status is not Status.PERMITTED)
    return list(dict.fromkeys(name for check in faulty for name in passes_for(record, check)))


def fault(trial: Trial) -> str:
    """Describe a faulty trial by its expression and one wrong outcome."""
    return _describe_outcome(trial.question, trial.reason or trial.bugs[0].example)


def _describe_outcome(question: Question, outcome: str) -> str:
    opcode = f" ({question.compare})" if question.compare else ""
    return f"{question.precision} {question.expression}{opcode}: {outcome}"


def cure(trials: Sequence[Trial]) -> str:
    """Return the mildest rewrite that is right wherever an original was wrong, and spoils nothing, or else ""."""
    wrong = {trial.question.precision for trial in trials if trial.faulty and not trial.question.rewrite}
    for form in sorted((trial.question for trial in trials if trial.question.rewrite), key=lambda q: q.epsilon or 0):
        alike = [trial for trial in trials if _is_form(trial.question, form) and trial.trouble != "unsupported"]
        if wrong <= {t.question.precision for t in alike} and not any(t.bugs or t.trouble for t in alike):
            return form.rewrite
    return ""


def _is_form(question: Question, form: Question) -> bool:
    """Tell whether the rewrite of `form` gives this question, at this question's own precision."""
    if form.epsilon is None or question.epsilon is None:
        return question.rewrite == form.rewrite == UNIFY
    return question.precision.epsilon_in_effect(question.epsilon) == question.precision.epsilon_in_effect(form.epsilon)


def departures(record: ProbeRecord) -> list[Departure]:
    """Group a device's wrong answers by cause. Bugs come first, each expression apart, as a vendor needs that."""

    def cause(pair: tuple[Question, AnswerCounts]) -> Hashable:
        question, tally = pair
        kind = "" if question.variant and tally.liberty else tally.kind  # one liberty shows in all of a construct
        return question.subject, kind, tally.liberty or question.expression

    wrong = [(trial.question, tally) for trial in record.trials for tally in trial.tallies if tally.wrong]
    found = [_merge_counts(pairs) for pairs in grouped(wrong, cause).values()]
    return sorted(found, key=lambda departure: bool(departure.liberty))


def _merge_counts(pairs: Sequence[tuple[Question, AnswerCounts]]) -> Departure:
    """Merge the counts of wrong answers that have one cause."""
    question, tally = pairs[0]
    return Departure(
        subject=question.subject,
        kind=", ".join(dict.fromkeys(each.kind for _, each in pairs)),
        liberty=tally.liberty,
        expressions=tuple(dict.fromkeys(each.expression for each, _ in pairs)),
        compares=tuple(dict.fromkeys(each.compare for each, _ in pairs if each.compare)),
        places=tuple(dict.fromkeys((each.stage, each.precision) for each, _ in pairs)),
        wrong=sum(each.wrong for _, each in pairs),
        tried=sum(each.tried for _, each in pairs),
        example=_describe_outcome(question, tally.example),
    )
