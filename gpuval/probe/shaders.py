"""The shader for each question. Rewritten forms come from the real passes."""

from functools import cache, reduce

from msgspec.structs import replace

from gpuval.passes.pipeline import apply_passes, parse_passes
from gpuval.probe.emitter import ProbeEmitter
from gpuval.probe.floats import Precision
from gpuval.probe.questions import Question, Stage, Subject
from gpuval.probe.truth import LANDMARKS
from gpuval.spirv.enums import BuiltIn, Decoration, ExecutionModel, Glsl, Op, Scope, StorageClass
from gpuval.spirv.ir.binary import write_module

OPERANDS = 3  # for each sample in the input buffer
NO, YES = 1, 2  # so that an invocation that never ran is not taken for an answer
COUNTERS = 1024
RAN = 1 << 20  # what an invocation of a sweep adds to its counter, beside its count of true answers


def run_length(precision: Precision) -> int:
    """How many floats one invocation of a sweep tries. It has no loop, since some drivers cut loops short."""
    return 4 if precision is Precision.HALF else 128


@cache
def module_for(question: Question) -> bytes:
    if question.rewrite:
        original = module_for(replace(question, epsilon=None, unified=False))
        # With the epsilon already rounded, the pass and the host's IEEE 754 answers cannot take it differently.
        rounded = replace(question, epsilon=question.epsilon and question.precision.epsilon_in_effect(question.epsilon))
        return apply_passes(original, parse_passes([rounded.rewrite]), "the probe's shader").binary
    shader = _Shader(question)
    if question.subject is Subject.EVERY:
        shader.count_answers()
    else:
        shader.give_answer()
    return write_module(shader.finish())


@cache
def vertex_module() -> bytes:
    """One triangle that covers the target. It has none of the constructs that the probe asks about."""
    shader = ProbeEmitter(ExecutionModel.Vertex)
    real, index = shader.real(32), shader.invocation()
    x, y = (shader.scaled(shader.integer(opcode, index, 2), 4.0, -1.0) for opcode in (Op.UMod, Op.UDiv))
    vec4 = shader.vector(real, 4)
    position = shader.interface(StorageClass.Output, vec4, Decoration.BuiltIn, BuiltIn.Position)
    shader.ctx.decorate(position, Decoration.Invariant)
    z, w = (shader.constant(real, each) for each in (0.0, 1.0))
    shader.emit(Op.Store, 0, position, shader.emit(Op.CompositeConstruct, vec4, x, y, z, w))
    return write_module(shader.finish())


class _Shader(ProbeEmitter):
    """A builder of the shader that evaluates one question."""

    def __init__(self, question: Question) -> None:
        super().__init__(ExecutionModel.GLCompute if question.stage is Stage.COMPUTE else ExecutionModel.Fragment)
        self.question = question
        self.width = question.precision.width
        self.number = self.real(self.width)
        self.index = self.invocation()

    def give_answer(self) -> None:
        # Halves travel in words, since 16-bit storage is a feature apart from 16-bit arithmetic.
        stored = self.uint if self.width == 16 else self.number
        operands, base = self.buffer(0, stored, writable=False), self.integer(Op.IMul, self.index, OPERANDS)

        def load(place: int) -> int:
            value = self._math(Op.Load, stored, self.element(operands, stored, self.integer(Op.IAdd, base, place)))
            return self._from_word(value) if self.width == 16 else value

        used = {Subject.CANCELLATION: 3, Subject.RESIDUE: 2}.get(self.question.subject, 1)
        answer = self._answer(*map(load, range(used)))
        if self.question.stage is Stage.COMPUTE:
            target = self.element(self.buffer(1, self.uint, writable=True), self.uint, self.index)
        else:
            target = self.interface(StorageClass.Output, self.uint, Decoration.Location, 0)
        self.emit(Op.Store, 0, target, self.word(NO))
        # A branch, since a select has a question of its own.
        after = self.begin_if(answer)
        self.emit(Op.Store, 0, target, self.word(YES))
        self.end_if(after)

    def count_answers(self) -> None:
        """The input buffer holds the bits of the first float, and how many floats to count."""
        span = self.buffer(0, self.uint, writable=False)
        first, size = (self.emit(Op.Load, self.uint, self.element(span, self.uint, self.word(at))) for at in (0, 1))
        length = run_length(self.question.precision)
        base, total = self.integer(Op.IMul, self.index, length), self.word(RAN)
        for step in range(length):
            offset = self.integer(Op.IAdd, base, step)
            answer = self._answer(self._from_word(self.emit(Op.IAdd, self.uint, first, offset)))
            counts = self.emit(Op.LogicalAnd, self.boolean, answer, self.emit(Op.ULessThan, self.boolean, offset, size))
            total = self.emit(
                Op.IAdd, self.uint, total, self.emit(Op.Select, self.uint, counts, *map(self.word, (1, 0)))
            )
        slot = self.integer(Op.BitwiseAnd, self.index, COUNTERS - 1)
        counter = self.element(self.buffer(1, self.uint, writable=True), self.uint, slot)
        self.emit(Op.AtomicIAdd, self.uint, counter, self.word(Scope.Device), self.word(0), total)

    def _math(self, opcode: int, type_id: int, *args: int) -> int:
        result = self.emit(opcode, type_id, *args)
        if self.question.precision is Precision.RELAXED:
            self.ctx.decorate(result, Decoration.RelaxedPrecision)
        return result

    def _from_word(self, word: int) -> int:
        if self.width == 32:
            return self.emit(Op.Bitcast, self.number, word)
        return self.emit(Op.CompositeExtract, self.number, self.emit(Op.Bitcast, self.vector(self.number, 2), word), 0)

    def _words(self, value: int) -> list[int]:
        """The bits, low word first, with the sign at the top of the last."""
        if self.width == 64:
            pair = self.emit(Op.Bitcast, self.vector(self.uint, 2), value)
            return [self.emit(Op.CompositeExtract, self.uint, pair, at) for at in (0, 1)]
        if self.width == 32:
            return [self.emit(Op.Bitcast, self.uint, value)]
        pair = self.emit(Op.CompositeConstruct, self.vector(self.number, 2), value, value)
        return [self.integer(Op.BitwiseAnd, self.emit(Op.Bitcast, self.uint, pair), 0xFFFF0000)]

    def _answer(self, x: int, y: int = 0, z: int = 0) -> int:
        subject, number, math = self.question.subject, self.number, self._math
        if subject is Subject.CONSTANTS:
            return self._is_landmark(x)
        if subject is Subject.NAN:
            return math(Op.FUnordNotEqual, self.boolean, x, x)
        if subject is Subject.DENORMAL:
            *low, high = self._words(math(Op.FAdd, number, x, x))
            magnitude = self.integer(Op.BitwiseAnd, high, 0x7FFFFFFF)
            merged = reduce(lambda a, b: self.emit(Op.BitwiseOr, self.uint, a, b), low, magnitude)
            return self.emit(Op.UGreaterThan, self.boolean, merged, self.word(0))
        zero = self.ctx.constants.id_of(number, 0.0)
        if not self.question.compare:
            high = self._words(math(Op.FAdd, number, x, zero))[-1]
            return self.emit(Op.UGreaterThan, self.boolean, high, self.word(0x7FFFFFFF))
        if subject is Subject.CANCELLATION:
            x = math(Op.FSub, number, math(Op.FSub, number, math(Op.FAdd, number, x, y), x), z)
        elif subject is Subject.RESIDUE:
            product = math(Op.FNegate, number, math(Op.FMul, number, x, y))
            x = math(Op.ExtInst, number, self.ctx.glsl(), Glsl.Fma, x, y, product)
        return math(getattr(Op, self.question.compare.removeprefix("Op")), self.boolean, x, zero)

    def _is_landmark(self, x: int) -> int:
        """Compares with two copies of a vector, each made of scalars of its own. All four scalars decide."""
        ctx, pair, flags = self.ctx, self.vector(self.number, 2), self.vector(self.boolean, 2)
        both = self._math(Op.CompositeConstruct, pair, x, x)

        def compared(opcode: int) -> int:
            bits = map(self.question.precision.bits, LANDMARKS)
            literals = ([each >> shift & 0xFFFFFFFF for shift in range(0, self.width, 32)] for each in bits)
            scalars = [ctx.declare(Op.Constant, self.number, *literal) for literal in literals]
            return self._math(opcode, flags, both, ctx.declare(Op.ConstantComposite, pair, *scalars))

        between = self.emit(Op.LogicalNotEqual, flags, compared(Op.FOrdLessThan), compared(Op.FOrdLessThanEqual))
        return self.emit(Op.Any, self.boolean, between)
