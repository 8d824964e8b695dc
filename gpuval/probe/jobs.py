"""Builds and runs the Job for a question about floats."""

import struct
from collections.abc import Sequence
from math import ceil
from typing import Protocol

from gpuval.probe.questions import Question, Stage, Subject
from gpuval.probe.samples import Sample
from gpuval.probe.shaders import COUNTERS, NO, OPERANDS, RAN, YES, module_for, run_length, vertex_module
from gpuval.probe.stages import GROUP, ROW
from gpuval.runtime.errors import CrashError
from gpuval.runtime.job import Binding, Buffer, Descriptor, Dispatch, Draw, Image, Job, Outputs, Read, Shader, Target


class Runner(Protocol):
    """Anything that runs a Job, such as a Worker."""

    def run(self, job: Job) -> Outputs: ...


def ask(runner: Runner, question: Question, samples: Sequence[Sample]) -> list[bool]:
    """Return the device's answer for each sample. Raise CrashError if it leaves one unanswered."""
    words = [bits for sample in samples for bits in (*sample.operands, 0, 0)[:OPERANDS]]
    operands = struct.pack(f"<{len(words)}{'Q' if question.precision.width == 64 else 'I'}", *words)
    answers = _run(runner, question, operands, len(samples), len(samples))
    if silent := sum(answer not in (NO, YES) for answer in answers):
        raise CrashError(f"the driver gave no answer for {silent} of {len(answers)} operands")
    return [answer == YES for answer in answers]


def count_true(runner: Runner, question: Question, floats: range) -> int:
    """Return for how many of the floats with these bit patterns the device answers true."""
    rows = ceil(len(floats) / (run_length(question.precision) * ROW))
    invocations = rows * ROW
    counters = _run(runner, question, struct.pack("<2I", floats.start, len(floats)), invocations, COUNTERS)
    if (ran := sum(counter // RAN for counter in counters)) != invocations:
        raise CrashError(f"the driver ran {ran:,} of {invocations:,} invocations")
    return sum(counter % RAN for counter in counters)


def _run(runner: Runner, question: Question, inputs: bytes, invocations: int, results: int) -> tuple[int, ...]:
    """Run the question's shader with this input buffer, and return the `results` words of its output."""
    modules, size = {"probe": module_for(question)}, (ROW, invocations // ROW)
    drawn = question.stage is Stage.FRAGMENT
    # Only a sweep needs the device to let a fragment shader write to a buffer.
    to_target = drawn and question.subject is not Subject.EVERY
    output = Image("R32_UINT", (*size, 1)) if to_target else Buffer(bytes(4 * results))
    bound = ["input"] if to_target else ["input", "output"]
    bindings = tuple(Binding(0, place, "storage_buffer", (Descriptor(name),)) for place, name in enumerate(bound))
    step: Dispatch | Draw = Dispatch(Shader("probe"), bindings, (invocations // GROUP, 1, 1))
    if drawn:
        modules["vertex"] = vertex_module()
        step = Draw(Shader("vertex"), Shader("probe"), bindings, (Target(0, "output"),) if to_target else (), size, 3)
    features = ("fragmentStoresAndAtomics",) if drawn and not to_target else ()
    job = Job(modules, {"input": Buffer(inputs), "output": output}, (step, Read("output", "output")), features)
    return struct.unpack(f"<{results}I", runner.run(job).data["output"])
