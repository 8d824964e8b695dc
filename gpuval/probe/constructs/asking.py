"""Puts a question about a construct to a device, and counts its answers."""

from collections.abc import Callable, Iterator
from functools import cache, lru_cache

import numpy as np

from gpuval.probe.constructs import arithmetic, control, memory
from gpuval.probe.constructs.shader import MARK, SAMPLES, AskedTerm, ConstructShader, Values
from gpuval.probe.jobs import Runner
from gpuval.probe.questions import Question, Stage, Subject
from gpuval.probe.record import AnswerCounts, summed
from gpuval.probe.shaders import vertex_module
from gpuval.probe.stages import (
    GROUP,
    declare_word_output,
    define_entry_point,
    load_builtin,
)
from gpuval.probe.truth import Liberty
from gpuval.runtime.errors import CrashError
from gpuval.runtime.job import Binding, Buffer, Descriptor, Dispatch, Draw, Image, Job, Read, Resource, Shader, Target
from gpuval.spirv.edit.new_shader import NewShader
from gpuval.spirv.enums import BuiltIn, Decoration, StorageClass
from gpuval.spirv.ir.binary import write_module

_WRITERS: dict[Subject, Callable[[ConstructShader], None]] = {
    Subject.MIN_MAX: arithmetic.min_max_clamp,
    Subject.BITWISE: arithmetic.bitwise,
    Subject.PACKING: arithmetic.packing,
    Subject.MATRIX: arithmetic.matrix_times_vector,
    Subject.SWITCH: control.switch,
    Subject.SELECT: arithmetic.select,
    Subject.SIGN: arithmetic.float_sign,
    Subject.UNSIGNED_ZERO: arithmetic.unsigned_equals_zero,
    Subject.ATOMIC_STORE: memory.atomic_store,
    Subject.UNIFORM_VECTOR: memory.uniform_vector,
    Subject.DISCARD: control.discard,
    Subject.RELAXED: arithmetic.relaxed,
    Subject.SPECIALISATION: memory.specialisation,
    Subject.POSITION: memory.position,
}


@lru_cache(maxsize=256)
def written(question: Question, seed: int) -> tuple[Job, tuple[AskedTerm, ...]]:
    """Return the Job, whose module "probe" is the question's shader, and what it must deliver."""
    shader = ConstructShader(question, seed)
    modules = {"probe": shader.build(_WRITERS[question.subject])}
    size = SAMPLES, shader.rows
    resources: dict[str, Resource] = {
        "input": Buffer(shader.pack_input()),
        "output": Buffer(bytes(4 * SAMPLES * shader.rows)) if shader.stores else Image("R32_UINT", (*size, 1)),
    }
    buffers = ["input", "output"] if shader.stores else ["input"]
    bindings = [Binding(0, at, "storage_buffer", (Descriptor(name),)) for at, name in enumerate(buffers)]
    if shader.uniforms:
        resources["uniforms"] = Buffer(shader.uniforms)
        bindings.append(Binding(0, memory.UNIFORMS, "uniform_buffer", (Descriptor("uniforms"),)))
    own, targets = Shader("probe", spec=tuple(shader.spec.items())), () if shader.stores else (Target(0, "output"),)
    step: Dispatch | Draw = Dispatch(own, tuple(bindings), (SAMPLES * shader.rows // GROUP, 1, 1))
    if question.stage is Stage.FRAGMENT:
        modules["vertex"] = vertex_module()
        step = Draw(Shader("vertex"), own, tuple(bindings), targets, size, 3)
    elif question.stage is Stage.VERTEX:
        modules["fragment"] = _fragment_module(shader.by_depth)
        step = Draw(own, Shader("fragment"), tuple(bindings), targets, size, SAMPLES * shader.rows, "point_list")
    return Job(modules, resources, (step, Read("output", "output")), shader.features), tuple(shader.terms)


@cache
def _fragment_module(by_depth: bool) -> bytes:
    """Return the fragment shader that passes on a vertex's word, or else gives the bits of its depth."""
    emit = NewShader()
    with define_entry_point(emit, Stage.FRAGMENT):
        varying = emit.stage_variable(StorageClass.Input, emit.uint, Decoration.Location, 0)
        emit.ctx.decorate(varying.id, Decoration.Flat)
        word = emit.load(varying)
        if by_depth:
            depth = emit.extract(load_builtin(emit, BuiltIn.FragCoord, emit.vector(emit.float32, 4)), 2)
            word = emit.bitcast(depth, emit.uint) + MARK
        emit.store(declare_word_output(emit), word)
    return write_module(emit.ctx.module)


def ask_construct(runner: Runner, question: Question, seed: int) -> tuple[AnswerCounts, ...]:
    """Run a construct's shader, and return the counts of right and wrong results for each of its terms."""
    job, terms = written(question, seed)
    words = np.frombuffer(runner.run(job).data["output"], "<u4").reshape(-1, SAMPLES)
    if not words.any():
        raise CrashError("the driver gave no answer")
    tallies, row = list[AnswerCounts](), 0
    for term in terms:
        dtype, count = term.expected.dtype, term.expected.shape[1]
        rows = count * (2 if dtype.itemsize == 8 else 1)
        own, row = np.ascontiguousarray((words[row : row + rows] - np.uint32(MARK)).T), row + rows
        given = own != 0 if dtype.kind == "b" else own.view(dtype)[:, :: max(4 // dtype.itemsize, 1)]
        tallies += _count_answers(term, given)
    return summed(tallies)


def _count_answers(term: AskedTerm, given: Values) -> Iterator[AnswerCounts]:
    """Yield the count of wrong results under each liberty that excuses some, and then of those that none does."""
    expected, excuses = term.expected, dict[Liberty | None, Values]()
    with np.errstate(all="ignore"):
        off = abs(given.astype(float) - expected.astype(float))
        wrong = (given != expected) & ~(off <= term.error) if expected.dtype.kind == "f" else given != expected
        if term.loose:
            excuses[term.loose[0]] = off <= term.loose[1]
        if term.special:
            wrong |= np.signbit(given) != np.signbit(expected)
            excuses[Liberty.NOT_FINITE] = ~np.isfinite(expected)
            excuses[Liberty.SIGN] = (given == 0) & (expected == 0)
            excuses[Liberty.FLUSH] = (given == 0) & (abs(expected) < np.finfo(expected.dtype).smallest_normal)
    if not wrong.any():
        yield AnswerCounts(term.name, None, wrong.size, 0, 0)
    for liberty, where in (*excuses.items(), (None, wrong)):
        if (these := wrong & where).any():
            sample, _ = np.argwhere(these)[0]
            yield AnswerCounts(
                term.name, liberty, wrong.size, 0, int(these.sum()), _describe_sample(term, given, sample)
            )
            wrong = wrong & ~these


def _describe_sample(term: AskedTerm, given: Values, sample: int) -> str:
    """Return one sample's operands, result and right result, for a message."""

    def shown(values: Values) -> str:
        if term.discards and values[sample, 0] == (1 << 32) - MARK:
            return "nothing"
        text = ", ".join(str(each).lower() for each in values[sample])
        return f"({text})" if values.shape[1] > 1 else text

    operands = f" of {', '.join(map(shown, term.operands))}" if term.operands else ""
    return f"{term.name}{operands} gave {shown(given)}, not {shown(term.expected)}"
