"""Writes the shader for each question about floats. Rewritten forms come from the real passes."""

from functools import cache

from msgspec.structs import replace

from gpuval.passes.pipeline import apply_passes, parse_passes
from gpuval.probe.floats import Precision
from gpuval.probe.questions import Question, Stage, Subject
from gpuval.probe.stages import (
    declare_float,
    declare_word_output,
    define_entry_point,
    load_invocation_index,
    to_clip_coordinate,
)
from gpuval.probe.truth import LANDMARKS
from gpuval.spirv.edit.buffers import ArrayBuffer
from gpuval.spirv.edit.new_shader import NewShader
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import BuiltIn, Decoration, Glsl, Op, StorageClass
from gpuval.spirv.ir.binary import write_module

OPERANDS = 3  # for each sample in the input buffer
NO, YES = 1, 2  # so that an invocation that never ran is not taken for an answer
COUNTERS = 1024
RAN = 1 << 20  # what an invocation of a sweep adds to its counter, beside its count of true answers


def run_length(precision: Precision) -> int:
    """Return how many floats one invocation of a sweep tries. It has no loop, since some drivers cut loops short."""
    return 4 if precision is Precision.HALF else 128


@cache
def module_for(question: Question) -> bytes:
    """Return the shader that asks a question about floats."""
    if question.rewrite:
        original = module_for(replace(question, epsilon=None, unified=False))
        # With the epsilon already rounded, the pass and the host's IEEE 754 answers cannot take it differently.
        rounded = replace(question, epsilon=question.epsilon and question.precision.epsilon_in_effect(question.epsilon))
        return apply_passes(original, parse_passes([rounded.rewrite]), "the probe's shader").binary
    emit = NewShader()
    with define_entry_point(emit, question.stage):
        writer = _QuestionWriter(emit, question)
        if question.subject is Subject.EVERY:
            writer.count_answers()
        else:
            writer.give_answer()
    return write_module(emit.ctx.module)


@cache
def vertex_module() -> bytes:
    """Return the shader of one triangle that covers the target. It has no construct that the probe asks about."""
    emit = NewShader()
    with define_entry_point(emit, Stage.VERTEX):
        index = load_invocation_index(emit, Stage.VERTEX)
        x, y = to_clip_coordinate(index % 2, 4.0, -1.0), to_clip_coordinate(index // 2, 4.0, -1.0)
        vec4 = emit.vector(emit.float32, 4)
        position = emit.stage_variable(StorageClass.Output, vec4, Decoration.BuiltIn, BuiltIn.Position)
        emit.ctx.decorate(position.id, Decoration.Invariant)
        emit.store(position, emit.join([x, y, emit.constant(emit.float32, 0.0), emit.constant(emit.float32, 1.0)]))
    return write_module(emit.ctx.module)


class _QuestionWriter:
    """A writer of the code that evaluates one question about floats."""

    def __init__(self, emit: NewShader, question: Question) -> None:
        self._emit, self._question, self._width = emit, question, question.precision.width
        self._float = declare_float(emit, self._width)
        self._index = load_invocation_index(emit, question.stage)

    def give_answer(self) -> None:
        """Emit code that loads this invocation's operands, and writes YES or NO."""
        emit, question = self._emit, self._question
        # Halves travel in words, since 16-bit storage is a feature apart from 16-bit arithmetic.
        inputs = ArrayBuffer(emit, 0, emit.uint if self._width == 16 else self._float, writable=False)
        first, operands = self._index * OPERANDS, []
        for offset in range({Subject.CANCELLATION: 3, Subject.RESIDUE: 2}.get(question.subject, 1)):
            loaded = self._relax(inputs.load(first + offset))
            operands.append(self._from_word(loaded) if self._width == 16 else loaded)
        answer = self._evaluate(*operands)
        in_kernel = question.stage is Stage.COMPUTE
        target = ArrayBuffer(emit, 1).point_at(self._index) if in_kernel else declare_word_output(emit)
        emit.store(target, NO)
        with emit.if_(answer):  # a branch, since a select has a question of its own
            emit.store(target, YES)

    def count_answers(self) -> None:
        """Emit code that tries a run of consecutive floats, and adds the number of true answers to a counter.

        The input buffer holds the bits of the first float, and how many floats to count.
        """
        emit, length = self._emit, run_length(self._question.precision)
        inputs = ArrayBuffer(emit, 0, writable=False)
        first_bits, count = inputs.load(0), inputs.load(1)
        start, total = self._index * length, emit.word(RAN)
        for step in range(length):
            offset = start + step
            answer = self._evaluate(self._from_word(first_bits + offset))
            total += emit.select(answer & (offset < count), 1, 0)
        emit.atomic(Op.AtomicIAdd, ArrayBuffer(emit, 1).point_at(self._index & (COUNTERS - 1)), total)

    def _relax(self, value: Value) -> Value:
        """Decorate a result as RelaxedPrecision if the question is about that, and return it."""
        if self._question.precision is Precision.RELAXED:
            self._emit.ctx.decorate(value.id, Decoration.RelaxedPrecision)
        return value

    def _from_word(self, word: Value) -> Value:
        """Emit the float of 32 or 16 bits whose bits start a word."""
        emit = self._emit
        if self._width == 32:
            return emit.bitcast(word, self._float)
        return emit.extract(emit(Op.Bitcast, word, type=emit.vector(self._float, 2)), 0)

    def _to_words(self, value: Value) -> list[Value]:
        """Emit a float's bits, low word first, with the sign at the top of the last."""
        emit = self._emit
        if self._width == 16:
            return [emit(Op.Bitcast, emit.join([value, value]), type=emit.uint) & 0xFFFF0000]
        return emit.to_words(value)

    def _evaluate(self, x: Value, *others: Value) -> Value:
        """Emit the question's expression, which gives a bool."""
        emit, relax, subject = self._emit, self._relax, self._question.subject
        if subject is Subject.CONSTANTS:
            return self._is_landmark(x)
        if subject is Subject.NAN:
            return relax(x.differs(x))
        if subject is Subject.DENORMAL:
            *low_words, high_word = self._to_words(relax(x + x))
            magnitude_bits = high_word & 0x7FFFFFFF
            for word in low_words:
                magnitude_bits |= word
            return magnitude_bits > 0
        if not self._question.compare:  # it asks for the sign of x + 0
            return self._to_words(relax(x + 0.0))[-1] > 0x7FFFFFFF
        if subject is Subject.CANCELLATION:
            y, z = others
            x = relax(relax(relax(x + y) - x) - z)
        elif subject is Subject.RESIDUE:
            (y,) = others
            x = relax(emit.glsl(Glsl.Fma, x, y, relax(-relax(x * y))))
        return relax(emit.compare(getattr(Op, self._question.compare.removeprefix("Op")), x, 0.0))

    def _is_landmark(self, x: Value) -> Value:
        """Emit the test of whether x is one of LANDMARKS. It declares them twice, and all four constants decide."""
        emit = self._emit
        both = self._relax(emit.join([x, x]))
        below = self._relax(both < self._declare_landmarks())
        at_most = self._relax(both <= self._declare_landmarks())
        return emit.any(below ^ at_most)

    def _declare_landmarks(self) -> Value:
        """Declare a vector of LANDMARKS from new scalar constants, even if equal ones exist."""
        emit, scalars = self._emit, []
        for bits in map(self._question.precision.bits, LANDMARKS):
            words = [(bits >> shift) & 0xFFFFFFFF for shift in range(0, self._width, 32)]
            scalars.append(emit.ctx.declare(Op.Constant, self._float.id, *words))
        return emit.value(emit.ctx.declare(Op.ConstantComposite, emit.vector(self._float, 2).id, *scalars))
