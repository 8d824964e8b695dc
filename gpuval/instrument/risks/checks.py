"""The instruments for undefined behaviour, changed to note where each condition holds and to spoil one at a time."""

from dataclasses import dataclass, replace

from gpuval.instrument.domains import Domains, Undefined, _Operands
from gpuval.instrument.emit import IdEmitter
from gpuval.instrument.faults import Fault
from gpuval.instrument.guards import Guards
from gpuval.instrument.launch import Launch, RuntimeArray
from gpuval.instrument.probes import Probes
from gpuval.instrument.undefined_values import Condition, UndefinedValues, computes_with
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Glsl, ImageOperands, Op, StorageClass
from gpuval.spirv.ir.module import Instruction

ALL_UNSET = 0xFFFF_FFFF  # in place of a risk's number: every variable that may be unset
_CALM_FLOAT, _CALM_INTEGER = 0x3F00_0000, 1  # 0.5 and 1
_OUT_OF_BOUNDS = "an index is out of bounds"
_TEXEL_READS = (Op.ImageFetch, Op.ImageRead)
_SIZE_QUERIES = (Op.ArrayLength, Op.ImageQuerySize, Op.ImageQuerySizeLod)


@dataclass(frozen=True)
class Risk:
    """One place in a module that can be undefined, and in what way."""

    at: Instruction
    what: str
    number: int = 0  # by which the host has its value spoilt; 0 where it gives no value
    bit: int | None = None  # set by each invocation in which it is undefined; None for memory that may be unset
    indices: tuple[int, ...] = ()  # of an access out of bounds


class RiskValues(UndefinedValues):
    """The risk that the host names takes its stand-in. All others take a harmless value, so that no NaN hides it."""

    def __init__(self, emit: IdEmitter, flow: Flow, probes: Probes) -> None:
        super().__init__(emit, flow)
        self.risks: list[Risk] = []
        self._probes, self._replacing = probes, 0

    def _is_named(self, number: int) -> int:
        emit = self.emit
        return emit(Op.IEqual, emit.bool, emit(Op.Load, emit.uint, self.strict_causes), emit.word(number))

    def _in_use(self, cause: int, limit: int) -> int:
        return self.emit.constant(self.emit.bool, True)

    def stand_in(self, type_id: int, in_use: int = 0) -> int:
        emit, type_ = self.emit, self.emit.ctx.types[type_id]
        if type_.opcode != Op.TypeBool and not (type_.width and computes_with(self.flow.ctx, type_)):
            return super().stand_in(type_id, in_use)
        given, calm = (self.float_bits, _CALM_FLOAT) if type_.opcode == Op.TypeFloat else (self.integer, _CALM_INTEGER)
        word = emit(Op.Select, emit.uint, in_use or self._replacing, emit(Op.Load, emit.uint, given), emit.word(calm))
        return self._scalar(type_, word)

    def on_demand(self, type_id: int, what: str, at: Instruction) -> int:
        self.risks.append(risk := Risk(at, what, len(self.risks) + 1))
        named = self.emit(Op.LogicalOr, self.emit.bool, self._is_named(risk.number), self._is_named(ALL_UNSET))
        return self.stand_in(type_id, named)

    def fill(self, variable: Instruction) -> None:
        super().fill(variable)
        if variable.args[0] != StorageClass.Output and not self.flow.ctx.name(variable.id):
            self.risks[-1] = replace(self.risks[-1], what="a variable is read before it is set")

    def replace(self, original: Instruction, what: str, condition: Condition) -> int:
        emit, type_ = self.emit, self.emit.ctx.types[original.type]
        mask = emit.like(emit.bool, type_.members[0] if type_.members else original.type)
        held = [emit.any(each, mask) if condition.by_component else each for each in condition[:2] if each]
        bit = self._probes.mark(emit(Op.LogicalOr, emit.bool, held[0], held[-1]))
        self.risks.append(risk := Risk(original, what, len(self.risks) + 1, bit))
        self._replacing = self._is_named(risk.number)
        return super().replace(original, what, condition)

    def note(self, at: Instruction, what: str, condition: int, indices: tuple[int, ...]) -> None:
        """For what is undefined as a whole, and has no value to spoil."""
        self.risks.append(Risk(at, what, 0, self._probes.mark(condition), indices))


class RiskDomains(Domains):
    """Also holds a shader to the order of smoothstep's edges."""

    def _extended(self, number: int, x: _Operands) -> Undefined | None:
        if number != Glsl.SmoothStep:
            return super()._extended(number, x)
        # Between equal edges, as where fwidth is 0, the formula divides by zero and still gives 0 or 1 on either side.
        on_step = x.both(x.compare(Op.FOrdEqual, 0, 1), x.compare(Op.FOrdEqual, 0, 2))
        undefined = x.either(x.compare(Op.FOrdGreaterThan, 0, 1), on_step)
        return "smoothstep with reversed or equal edges", Condition(undefined, 0, True)


class RiskGuards(Guards):
    """The application sizes buffers and images, so their far end counts only where the shader asked for it."""

    def __init__(self, emit: IdEmitter, flow: Flow, launch: Launch, values: RiskValues) -> None:
        super().__init__(emit, flow, launch, values)
        self._values, self._at = values, flow.code[0]

    def before(self, original: Instruction, copy: Instruction) -> None:
        self._at = original
        mask = original.args[2] if original.opcode in _TEXEL_READS and original.args[2:] else 0
        if mask & ImageOperands.Sample:  # the application chooses how many there are
            at = 3 + (mask % ImageOperands.Sample).bit_count()
            type_id = self.flow.ctx.type_of(original.args[at]).id
            last = self.emit.constant(type_id, self.launch.samples - 1)
            copy.args[at] = self.emit(Op.BitwiseAnd, type_id, copy.args[at], last)
        super().before(original, copy)

    def _trip(self, condition: int, fault: Fault) -> None:
        if fault.kind == "index":
            self._values.note(self._at, _OUT_OF_BOUNDS, condition, fault.values)
        else:
            super()._trip(condition, fault)

    def after(self, original: Instruction, copy: Instruction) -> int:
        if original.opcode in _TEXEL_READS:
            return self._texel(original, copy)
        if not (outside := self.note_overrun(original)):
            return 0
        result, risks = self._values.replace(original, _OUT_OF_BOUNDS, Condition(outside)), self._values.risks
        risks[-1] = replace(risks[-1], indices=self.faults[-1].values)
        return result

    def _is_robust_load(self, i: Instruction) -> bool:
        """Any load of numbers, so that the host can see whether its value reaches an output."""
        own = i.opcode == Op.Load and self.flow.ctx.type_of(i.args[0]).storage != StorageClass.PhysicalStorageBuffer
        return own and self._values.can_replace(i.type)

    def _check_open_end(self, original: Instruction, copy: Instruction, at: int, array: RuntimeArray) -> int:
        index = copy.args[at]
        outside = super()._check_open_end(original, copy, at, array)
        return outside if self._was_measured(original) else self._negative(index, original.args[at], outside)

    def _texel(self, original: Instruction, copy: Instruction) -> int:
        """Beyond an end that does not count, it is a harmless value and not the zero that a driver gives."""
        if not (outside := self._outside_image(original, copy)):
            return 0
        emit, values, mask = self.emit, self._values, self.emit.like(self.emit.bool, original.type)
        counts = outside if self._was_measured(original) else self._negative(copy.args[1], original.args[1], outside)
        texel = values.replace(original, "a read outside an image", Condition(counts))
        spared = emit.splat(emit(Op.LogicalNotEqual, emit.bool, outside, counts), mask)
        return emit(
            Op.Select, original.type, spared, values.stand_in(original.type, emit.constant(emit.bool, False)), texel
        )

    def _negative(self, value: int, in_original: int, outside: int) -> int:
        emit, type_id = self.emit, self.flow.ctx.type_of(in_original).id
        below = emit(Op.SLessThan, emit.like(emit.bool, type_id), value, emit.constant(type_id, 0))
        return emit(Op.LogicalAnd, emit.bool, outside, emit.any(below, type_id))

    def _was_measured(self, access: Instruction) -> bool:
        flow = self.flow
        if flow.opcodes.isdisjoint(_SIZE_QUERIES):
            return False
        queries = (i for i in flow.behind([access]) if i.opcode in _SIZE_QUERIES)
        return any(flow.places_of(i.args[0]) & flow.places_of(access.args[0]) for i in queries)
