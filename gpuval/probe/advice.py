"""Writes the probe's advice: whether a device needs a workaround, and which epsilon makes devices agree."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from gpuval.probe.findings import cure, fault, grouped
from gpuval.probe.floats import Precision
from gpuval.probe.questions import COMPUTED, UNIFY, WORKAROUND, Subject, epsilon_text
from gpuval.probe.record import ProbeRecord, Trial
from gpuval.probe.truth import Liberty

_NOT_NEEDED = "is not needed"
_OPERANDS = {"loaded": (Subject.LOADED,), "computed": COMPUTED}


class Agreement(Struct, frozen=True):
    """A finding on whether all devices and stages answer alike, NaN and infinity aside, or with which epsilon."""

    precision: Precision
    operands: str  # "loaded" or "computed"
    already: bool  # with no rewrite
    epsilon: float | None = None  # else the smallest that does it, if one does
    normals_moved: int = 0
    denormals_moved: int = 0


def agreements(records: Sequence[ProbeRecord]) -> list[Agreement]:
    """Return, for each precision and kind of operand, whether the answers agree. It needs two or more to compare."""
    answered = [trial for record in records for trial in record.trials if trial.answers]
    found = []
    for precision, trials in grouped(answered, lambda trial: trial.question.precision).items():
        for operands, subjects in _OPERANDS.items():
            forms = grouped((t for t in trials if t.question.subject in subjects), lambda t: t.question.epsilon)
            originals = forms.pop(None, [])
            if any(len(alike) > 1 for alike in _group_by_expression(originals)):
                found.append(_find_agreement(precision, operands, originals, forms))
    return found


def _group_by_expression(trials: Sequence[Trial]) -> list[list[Trial]]:
    """Group the trials that ask about the same expression with the same opcode."""
    return list(grouped(trials, lambda trial: (trial.question.subject, trial.question.compare)).values())


def _agree(trials: Sequence[Trial]) -> bool:
    """Tell whether all devices and stages gave the same answers to each expression."""
    return all(len({trial.answers for trial in alike}) == 1 for alike in _group_by_expression(trials))


def _find_agreement(
    precision: Precision, operands: str, originals: list[Trial], forms: dict[float | None, list[Trial]]
) -> Agreement:
    """Return whether the original shaders agree, or else the smallest epsilon whose rewritten `forms` do."""
    if _agree(originals):
        return Agreement(precision, operands, already=True)
    # A form that some device did not answer proves nothing.
    whole = {form: trials for form, trials in forms.items() if len(trials) >= len(originals)}
    epsilon = min((form for form, trials in whole.items() if form is not None and _agree(trials)), default=None)
    return Agreement(precision, operands, False, epsilon, *precision.moved_by(epsilon or 0))


def advice(records: Sequence[ProbeRecord]) -> list[str]:
    """Return the lines of advice: those for each device, and then those on whether the devices agree."""
    lines = [f"{record.device}: {line}" for record in records for line in _advise_device(record)]
    return [*lines, *_advise_on_agreement(records)]


def _advise_device(record: ProbeRecord) -> Iterator[str]:
    """Yield the advice for one device: the passes that it needs, its uncured bugs, and its liberties."""
    constructs = [trial for trial in record.trials if trial.question.variant]
    # The faulty constructs, by the passes that cure them.
    needed = grouped((trial for trial in constructs if trial.faulty and trial.cure), lambda trial: trial.cure)
    # An expression may hold a construct too, and its fault is then told once.
    floats = [trial for trial in record.trials if not (trial.question.variant or trial.cure in needed)]
    compares = [trial for trial in floats if trial.question.compare]
    constants = [trial for trial in floats if trial.question.subject is Subject.CONSTANTS]
    needs = {name: _describe_need(trials) for name, trials in ((WORKAROUND, compares), (UNIFY, constants)) if trials}
    uncured = [t for t in record.trials if t.faulty and t.cure not in needed and t not in compares + constants]
    unasked = [trial for trial in constructs if trial.trouble == "error"]
    if not (needed or uncured or unasked) and all(need == _NOT_NEEDED for need in needs.values()):
        if needs:
            yield "no workaround is needed: it compares with zero and treats constants as Vulkan requires."
        if ran := {trial.question.subject for trial in constructs if trial.tallies}:
            yield f"it compiles the {len(ran)} constructs that were tried as Vulkan requires."
    else:
        yield from (f"{name} {need}." for name, need in needs.items() if need != _NOT_NEEDED or not needed)
    yield from _describe_cures(needed)
    for first, *_ in grouped(uncured, lambda trial: trial.question.subject).values():
        yield f"a bug that no pass cures: {fault(first)}."
    if unasked:
        yield f"{len(unasked)} questions about constructs got no answer: {unasked[0].reason}."
    yield from _describe_liberties(constructs, compares)


def _describe_cures(needed: dict[tuple[str, ...], list[Trial]]) -> Iterator[str]:
    """Yield a sentence for each list of passes that cures some faulty constructs."""
    for passes, trials in needed.items():
        where = " and ".join(dict.fromkeys(trial.question.stage for trial in trials))
        verb = "are" if len(passes) > 1 else "is"
        verdict = f"{verb} needed in {where} shaders, and -p {' -p '.join(passes)} cures it"
        yield f"{' and '.join(passes)} {verdict}. The fault is {fault(trials[0])}."


def _describe_liberties(constructs: Sequence[Trial], compares: Sequence[Trial]) -> Iterator[str]:
    """Yield a sentence for each departure from IEEE 754 that Vulkan permits, but that may matter to the user."""
    avoidable = [trial for trial in constructs if trial.cure and not trial.faulty]
    for passes, (first, *_) in grouped(avoidable, lambda trial: trial.cure).items():
        liberty = next(tally.liberty for tally in first.tallies if tally.wrong)
        subject = first.question.subject
        yield f"it is inexact in {subject}, as Vulkan allows: {liberty}. If that matters, -p {passes[0]} avoids it."
    tallies = (tally for trial in compares for tally in trial.tallies)
    if any(tally.wrong and tally.liberty is Liberty.NOT_FINITE for tally in tallies):
        yield "it compares NaN or infinity loosely, as Vulkan permits. No epsilon changes that."


def _describe_need(trials: Sequence[Trial]) -> str:
    """Return the end of a sentence that says whether the pass for these trials is needed."""
    faulty = [trial for trial in trials if trial.faulty]
    if wrong := [trial for trial in faulty if not trial.question.rewrite]:
        remedy = cure(trials)
        verdict = f"is needed, and -p {remedy} cures it" if remedy else "does not cure it, in any form tried"
        return f"{verdict}. The fault is {fault(wrong[0])}"
    if faulty:
        return f"is not needed, and -p {faulty[0].question.rewrite} breaks it. The fault is {fault(faulty[0])}"
    unanswered = [trial for trial in trials if trial.trouble == "error"]
    if unanswered or not any(trial.tallies for trial in trials):
        return f"could not be judged: {(unanswered or trials)[0].reason}"
    return _NOT_NEEDED


def _advise_on_agreement(records: Sequence[ProbeRecord]) -> Iterator[str]:
    """Yield the advice on which epsilon makes the devices, or one device's stages, agree."""
    who = "these devices" if len(records) > 1 else "this device's stages"
    found = agreements(records)
    split = [agreement for agreement in found if not agreement.already]
    if found and not split:
        yield f"With no rewrite, {who} agree on every comparison with zero that was tried."
    for (precision, epsilon), alike in grouped(split, lambda each: (each.precision, each.epsilon)).items():
        what = f"{who} agree on {' and '.join(each.operands for each in alike)} {precision} operands"
        if epsilon is None:
            yield f"No epsilon that was tried makes {what}; try a larger one with --epsilon."
        else:
            moved = f"{alike[0].normals_moved:,} normal numbers and {alike[0].denormals_moved:,} denormals"
            yield f"epsilon={epsilon_text(epsilon)} makes {what}. It moves {moved} to zero."
    if len(records) == 1:
        yield "Other devices may differ where Vulkan lets them: probe them together, with -d all."
