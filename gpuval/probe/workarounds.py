"""Confirms which pass cures a wrong answer, by asking again with the question's shader rewritten."""

from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from gpuval.passes.builtin.bake_spec_constants import BakeSpecConstants
from gpuval.passes.pipeline import apply_passes, parse_passes
from gpuval.probe.constructs.asking import written
from gpuval.probe.floats import Precision
from gpuval.probe.jobs import Runner
from gpuval.probe.questions import CONSTRUCTS, Subject
from gpuval.probe.record import Trial
from gpuval.probe.truth import Liberty
from gpuval.runtime.job import Dispatch, Draw, Job, Outputs

_AVOIDABLE = (Liberty.RELAXED_COARSE, Liberty.SIGN)  # worth naming a pass for, though Vulkan permits them


@dataclass(frozen=True)
class Rewriting:
    """A Runner that puts the question's shader through passes first."""

    runner: Runner
    passes: tuple[str, ...]

    def run(self, job: Job) -> Outputs:
        return self.runner.run(replace(job, modules={**job.modules, "probe": rewritten(job, self.passes)}))


def rewritten(job: Job, passes: tuple[str, ...]) -> bytes:
    """Return the Job's probe shader after these passes. Specialisation constants are baked at the Job's values."""
    step = job.steps[0]
    assert isinstance(step, Dispatch | Draw)
    shaders = (step.shader,) if isinstance(step, Dispatch) else (step.vertex, step.fragment)
    given = {id: int.from_bytes(value, "little") for shader in shaders for id, value in shader.spec}
    values = "+".join(f"{id}:{bits:#x}" for id, bits in given.items())
    specs = [f"{name}:values={values}" if name == BakeSpecConstants.name and values else name for name in passes]
    return apply_passes(job.modules["probe"], parse_passes(specs), "the probe's shader").binary


def workarounds_for(trial: Trial, seed: int) -> Iterator[tuple[str, ...]]:
    """Yield the lists of passes to try on a trial. A hang costs the whole time limit, so it gets one at most."""
    question = trial.question
    if not question.variant:
        if trial.faulty and trial.trouble != "timeout":  # the expression may hold a construct that is at fault
            if question.subject is Subject.RESIDUE:
                yield (CONSTRUCTS[Subject.SIGN].workaround,)
            if question.precision is Precision.RELAXED:
                yield (CONSTRUCTS[Subject.RELAXED].workaround,)
        return
    own = CONSTRUCTS[question.subject].workaround
    if trial.faulty or _takes_liberty(trial):
        yield (own,)
    if trial.faulty and trial.trouble != "timeout":
        # What its own pass makes may meet a second fault, and so may the shader itself.
        job, others = written(question, seed)[0], [each.workaround for each in CONSTRUCTS.values()]
        for first in ((), (own,)):
            before = rewritten(job, first)
            yield from ((*first, name) for name in others if name != own and rewritten(job, (*first, name)) != before)


def cures(again: Trial, trial: Trial) -> bool:
    """Tell whether `again`, the answers of the rewritten shader, are rid of what was amiss in `trial`."""
    return bool(again.tallies) and not again.faulty and (trial.faulty or not _takes_liberty(again))


def _takes_liberty(trial: Trial) -> bool:
    """Tell whether the device took a liberty that a pass can avoid."""
    return any(tally.wrong and tally.liberty in _AVOIDABLE for tally in trial.tallies)
