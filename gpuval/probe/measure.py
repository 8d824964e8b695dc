"""Puts every question to one device, and tries workarounds on those that it answers wrongly."""

from collections.abc import Callable

from msgspec.structs import replace

from gpuval.base.errors import UnsupportedError
from gpuval.probe.constructs.asking import ask_construct
from gpuval.probe.jobs import Runner, ask
from gpuval.probe.questions import Options, Question, Subject, questions
from gpuval.probe.record import AnswerCounts, ProbeRecord, Trial, Trouble, summed
from gpuval.probe.samples import samples
from gpuval.probe.sweep import chunks, sweep
from gpuval.probe.truth import Liberty, answer, liberty
from gpuval.probe.workarounds import Rewriting, cures, workarounds_for
from gpuval.runtime.errors import CrashError, DeviceError, DeviceTimeoutError
from gpuval.runtime.worker import Worker

PATIENCE = 5  # shaders in a row that hang or cannot reach the device, before the rest are given up
_TROUBLES: dict[type[Exception], Trouble] = {
    UnsupportedError: "unsupported",
    CrashError: "crash",
    DeviceTimeoutError: "timeout",
    DeviceError: "error",
}


def steps(options: Options) -> int:
    """Return how often `probe_device` calls `advance` when all goes well."""
    return sum(len(chunks(question)) if question.subject is Subject.EVERY else 1 for question in questions(options))


def probe_device(worker: Worker, options: Options, advance: Callable[[], None] = lambda: None) -> ProbeRecord:
    """Ask every question. What the device cannot or will not answer is recorded, not raised."""
    trials: list[Trial] = []
    silent = 0  # the shaders in a row that hung or could not reach the device

    def ask_once(question: Question, runner: Runner, step: Callable[[], None]) -> Trial:
        nonlocal silent
        trial = _run_trial(runner, question, options, step)
        silent = silent + 1 if trial.trouble in ("timeout", "error") else 0
        return trial

    for question in questions(options):
        if silent >= PATIENCE:
            reason = f"given up after {PATIENCE} shaders in a row: {trials[-1].reason}"
            trials += [Trial(rest, trouble="error", reason=reason) for rest in questions(options)[len(trials) :]]
            break
        trial = ask_once(question, worker, advance)
        for passes in workarounds_for(trial, options.seed):
            if cures(ask_once(question, Rewriting(worker, passes), lambda: None), trial):
                trial = replace(trial, cure=passes)
                break
        trials.append(trial)
    device = worker.device
    return ProbeRecord(device.name, f"{device.driver} {device.driver_version}", tuple(trials))


def _run_trial(runner: Runner, question: Question, options: Options, advance: Callable[[], None]) -> Trial:
    """Ask one question of any kind, and return the answers or the trouble that it met."""
    try:
        if question.subject is Subject.EVERY:
            return Trial(question, sweep(runner, question, chunks(question), advance))
        advance()
        if question.variant:
            return Trial(question, ask_construct(runner, question, options.seed))
        return _ask_on_samples(runner, question, options)
    except tuple(_TROUBLES) as error:
        trouble = next(name for kind, name in _TROUBLES.items() if isinstance(error, kind))
        return Trial(question, trouble=trouble, reason=str(error))


def _ask_on_samples(runner: Runner, question: Question, options: Options) -> Trial:
    """Ask a question about floats on its samples, and compare the answers with IEEE 754's."""
    chosen = samples(question.subject, question.precision, options)
    tallies, answers, shown = [], [], set()
    for sample, given in zip(chosen, ask(runner, question, chosen), strict=True):
        excuse, wrong, example = liberty(question, sample), given != answer(question, sample), ""
        if wrong and (sample.kind, excuse) not in shown:
            shown.add((sample.kind, excuse))
            named = zip("xyz", map(question.precision.show, sample.operands), strict=False)
            example = f"{', '.join(f'{name} = {text}' for name, text in named)} gave {str(given).lower()}"
        tallies.append(AnswerCounts(sample.kind, excuse, 1, int(given), int(wrong), example))
        if excuse in (Liberty.NOT_FINITE, Liberty.RELAXED_COARSE):
            answers.append("?")
        else:
            answers.append("1" if given else "0")
    return Trial(question, summed(tallies), "".join(answers))
