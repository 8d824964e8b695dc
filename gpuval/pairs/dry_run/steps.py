"""Carries out the instructions of a dry run that are no control flow."""

from collections.abc import Sequence

from gpuval.instrument.divergence import takes_derivative
from gpuval.instrument.mutation_points import COMPONENTS
from gpuval.pairs.dry_run.declared import Declared
from gpuval.pairs.dry_run.lanes import GaveUpError, mix, symbol, toss
from gpuval.pairs.dry_run.memory import Memory
from gpuval.pairs.dry_run.numbers import Algebra, Number
from gpuval.pairs.dry_run.operations import Operations
from gpuval.pairs.dry_run.values import Cell, Reference, Trail, Value
from gpuval.spirv.effects import CHAIN_OPS, is_pure
from gpuval.spirv.enums import Glsl, Op, StorageClass
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.memory import Footprint, MemoryEffect, accesses_of, effect_of

_FRESH_EACH_TIME = (Op.DemoteToHelperInvocation, Op.ReadClockKHR)
_GROUP_CLASSES = ("Non-Uniform", "Group")
_SEE_THE_HISTORY = (Op.ImageRead, Op.ImageSparseRead, Op.IsHelperInvocationEXT)


class Stepper:
    """The state of one module's dry run, but for the values of its ids and where its lanes are."""

    def __init__(self, declared: Declared, algebra: Algebra) -> None:
        self._declared, self._ctx = declared, declared.ctx
        self.trail = Trail()
        self.memory = Memory(declared, self.trail)
        self.operations = Operations(declared, algebra, self.trail)

    def take(self, instruction: Instruction, operands: Sequence[Value], lanes: int) -> Value:
        """Carry out an instruction in these lanes, and return its value."""
        opcode, memory = instruction.opcode, self.memory
        self.operations.lanes = lanes
        if opcode in CHAIN_OPS and isinstance(operands[0], Reference):
            return Reference(operands[0].variable, (*operands[0].indices, *operands[1:]))
        if opcode in (Op.Load, Op.Store) and not isinstance(operands[0], Reference):
            raise GaveUpError("a pointer is made from a number")
        if opcode == Op.Load:
            return self._load(instruction, operands[0], lanes)
        if opcode == Op.Store and memory.is_own(operands[0]):
            return self._store_own(instruction, operands[0], operands[1], lanes)
        if opcode == Op.VectorExtractDynamic:
            return memory.read_part(operands[0], operands[1:], lanes)
        if opcode == Op.VectorInsertDynamic:
            return memory.write_part(operands[0], operands[2:], operands[1], lanes)
        if opcode == Op.Undef:
            return self._declared.undefined(instruction.type)
        if opcode == Op.ExtInst and instruction.args[1] in (Glsl.Modf, Glsl.Frexp) and memory.is_own(operands[1]):
            return self._split_float(instruction, operands[0], operands[1], lanes)
        if is_pure(self._ctx, instruction):
            return self.operations.compute(instruction, operands)
        return self._take_with_others(instruction, operands, lanes)

    def _load(self, load: Instruction, pointer: Reference, lanes: int) -> Value:
        if self.memory.is_own(pointer):
            value = self.memory.load(pointer, lanes)
            return self.operations.credit(load, value) if self._is_output(pointer) else value
        address = self.memory.address_of(pointer, lanes)
        value = self._declared.made_from(load.type, address.number(lanes).fingerprint, address.step)
        if self.memory.may_change(pointer):
            value = self._with_history(value, lanes)
        return self.operations.credit(load, value)

    def _with_history(self, value: Value, lanes: int) -> Value:
        if not isinstance(value, Cell):
            return tuple(self._with_history(each, lanes) for each in value)
        fingerprint = mix(value.number(lanes).fingerprint, self.memory.history)
        return Cell.of(Number(fingerprint), value.step) if value.parts else Cell(true_in=toss(fingerprint))

    def _is_output(self, pointer: Reference) -> bool:
        return self._ctx.definition(pointer.variable).args[0] == StorageClass.Output

    def _store_own(self, store: Instruction, pointer: Reference, value: Value, lanes: int) -> None:
        self.memory.store(pointer, self.operations.credit(store, value) if self._is_output(pointer) else value, lanes)

    def _split_float(self, instruction: Instruction, whole: Value, pointer: Reference, lanes: int) -> Value:
        """Carry out `modf` or `frexp`, which return one part and store the other."""
        fingerprint, step = self.operations.digest(instruction, [whole])
        stored_type = self._ctx.type_of(instruction.args[3]).element
        self.memory.store(pointer, self._declared.made_from(stored_type, mix(fingerprint, 1, 1), step), lanes)
        return self.operations.spread(instruction, fingerprint, step)

    def _take_with_others(self, instruction: Instruction, operands: Sequence[Value], lanes: int) -> Value:
        """Carry out an instruction that uses an image, shared memory or other invocations."""
        opcode, memory = instruction.opcode, self.memory
        effect, accesses = effect_of(self._ctx, instruction), accesses_of(self._ctx, instruction)
        is_followed = effect is not MemoryEffect.UNKNOWN and opcode != Op.CopyMemory
        if not is_followed or (opcode == Op.ExtInst and not accesses):
            raise GaveUpError(f"{instruction.name} is not known")
        operands = [memory.address_of(each, lanes) if isinstance(each, Reference) else each for each in operands]
        writes = effect is MemoryEffect.BARRIER or opcode in _FRESH_EACH_TIME
        writes |= any(each.writes or each.atomic for each in accesses)
        is_group_operation = OP_CLASSES[opcode] in _GROUP_CLASSES
        context = [memory.history] if writes or is_group_operation or opcode in _SEE_THE_HISTORY else []
        if is_group_operation or takes_derivative(instruction) or effect is MemoryEffect.BARRIER:
            context.append(symbol("lanes", hex(lanes)))  # it matters which invocations run it together
        fingerprint, step = self.operations.digest(instruction, operands, *context)
        if any(each.footprint is Footprint.TEXEL for each in accesses):
            memory.note_index(fingerprint, lanes)
        if writes:
            memory.record(fingerprint, lanes)
            self.trail.end_at(step, lanes)
            for component in range(COMPONENTS):
                self.trail.end_at(self.trail.add((), instruction.origin, component), lanes)
        return self.operations.spread(instruction, fingerprint, step) if instruction.type else None
