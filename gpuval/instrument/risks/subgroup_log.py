"""Runs a shader as if subgroups had any size: each subgroup operation logs its operands, and reads its result.

The host works the results out from the log and runs the shader again, until they stop changing. Unlike an exchange
through workgroup memory, that needs no barrier, so it works in divergent flow and in every stage.
"""

from math import prod
from typing import NamedTuple

from gpuval.base.errors import UnsupportedError
from gpuval.instrument.control import Merge, PrivateWord
from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.dynamic_instances import DynamicInstances
from gpuval.instrument.subgroups import (
    ABSENT_BIT,
    ABSENT_LANE,
    COMBINING,
    LARGE_CLUSTER,
    MAX_SUBGROUP,
    SHUFFLES,
    find_subgroup_barriers,
)
from gpuval.instrument.undefined_values import Condition, UndefinedValues, can_replace
from gpuval.instrument.walker import Visit
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.edit.values import Value
from gpuval.spirv.effects import CHAIN_OPS
from gpuval.spirv.enums import BuiltIn, Glsl, Op, Scope, StorageClass
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.ir.types import Type

# The words of an entry. The shader writes the first half:
SITE = 0  # 1 + the operation's index in `SubgroupLog.sites`
CONTEXT = 1  # see DynamicInstances
LANE = 2  # a shuffle's id, mask or delta, or a ballot's bit index
OPERAND = 3  # four words
# The host writes the second half:
ANSWER = 7  # two words: the SITE and the CONTEXT that it answers
ABSENT = 9  # whether the result is undefined
RESULT = 10  # four words
ENTRY = 14  # the words in all

SIZE_BUILTINS = (BuiltIn.SubgroupSize, BuiltIn.NumSubgroups, BuiltIn.SubgroupId)
MASK_BUILTINS = (
    BuiltIn.SubgroupEqMask,
    BuiltIn.SubgroupGeMask,
    BuiltIn.SubgroupGtMask,
    BuiltIn.SubgroupLeMask,
    BuiltIn.SubgroupLtMask,
)
SUBGROUP_BUILTINS = (*SIZE_BUILTINS, BuiltIn.SubgroupLocalInvocationId, *MASK_BUILTINS)
# The operations of older extensions, which have no scope, each with its equal in core SPIR-V.
_OLDER: dict[int, int] = {
    Op.SubgroupBallotKHR: Op.GroupNonUniformBallot,
    Op.SubgroupFirstInvocationKHR: Op.GroupNonUniformBroadcastFirst,
    Op.SubgroupReadInvocationKHR: Op.GroupNonUniformBroadcast,
    Op.SubgroupAllKHR: Op.GroupNonUniformAll,
    Op.SubgroupAnyKHR: Op.GroupNonUniformAny,
    Op.SubgroupAllEqualKHR: Op.GroupNonUniformAllEqual,
}
_EMULATED = frozenset({*range(Op.GroupNonUniformElect, COMBINING.stop), Op.GroupNonUniformRotateKHR, *_OLDER})
_READING_A_LANE = (Op.SubgroupReadInvocationKHR, Op.GroupNonUniformRotateKHR, *SHUFFLES)
_OF_BALLOTS = (Op.GroupNonUniformBallotFindLSB, Op.GroupNonUniformBallotFindMSB, Op.GroupNonUniformBallotBitExtract)
_EXECUTION_SCOPE, _MEMORY_SCOPE = 0, 1  # among the operands of OpControlBarrier


def is_subgroup_operation(instruction: Instruction) -> bool:
    """Tell whether its result may depend on the subgroup's size. That of an operation on quads does not."""
    in_group = OP_CLASSES[instruction.opcode] in ("Group", "Non-Uniform") or instruction.opcode in _EMULATED
    return in_group and "Quad" not in instruction.name


def is_reached_by_all(flow: Flow, at: Instruction) -> bool:
    """Tell whether the branches that lead to an instruction plainly go the same way in a whole workgroup."""
    return flow.interface.entry.has_workgroups and flow.graph.runs_uniformly(at)


def uses_subgroups(flow: Flow) -> bool:
    reads_builtin = not flow.interface.builtins.keys().isdisjoint(SUBGROUP_BUILTINS)
    return reads_builtin or any(map(is_subgroup_operation, flow.code)) or bool(find_subgroup_barriers(flow))


class SubgroupSite(NamedTuple):
    """One subgroup operation, as the host needs to know it."""

    at: Instruction
    opcode: int
    dtype: str  # of its operand, as logged
    scan: int = 0  # SPIR-V's GroupOperation
    cluster: int = 0


class SubgroupLog(DynamicInstances):
    """The instrument that stands in for subgroup operations and built-ins, at the parameter "subgroup_size".

    Invocations meet at an operation if their contexts are equal.
    """

    opcodes = None

    def __init__(self, copy: InstrumentedCopy, undefined_values: UndefinedValues) -> None:
        super().__init__(copy)
        emit, flow = self.emit, self.flow
        self._values = undefined_values
        self.sites: list[SubgroupSite] = []
        self.entries = self.control.log(ENTRY, by_workgroup=True)
        self.control.record(self.entries.count, Merge.MAX)
        self._size = self.control.parameter("subgroup_size")
        self._absent = PrivateWord(emit)  # the ABSENT word of the latest answer
        self._uvec4 = emit.vector(emit.uint, 4)
        self._exchange = emit.declare_function(emit.uint, emit.uint, self._uvec4, returns=self._uvec4)
        self._define_exchange()
        # The private variables that stand in for built-ins, by the id of the real one.
        self._emulated_builtins = {
            variable: (which, emit.global_variable(StorageClass.Private, emit.element_of(emit.value(variable).type)))
            for which, variable in flow.interface.builtins.items()
            if which in SUBGROUP_BUILTINS
        }
        # An emulated subgroup may be larger than the device's, so its barriers become the workgroup's where they can.
        self._widened_barriers = {each for each in find_subgroup_barriers(flow) if is_reached_by_all(flow, each)}

    def before(self, visit: Visit) -> None:
        if is_subgroup_operation(visit.original):
            self._emulate(visit)
        elif visit.opcode == Op.FunctionCall:
            super().before(visit)
        elif visit.original in self._widened_barriers:
            for position in _EXECUTION_SCOPE, _MEMORY_SCOPE:
                visit.set_operand(position, self.emit.word(Scope.Workgroup))
        elif visit.opcode == Op.Load or visit.opcode in CHAIN_OPS:
            self._redirect_builtin(visit)

    def after(self, visit: Visit) -> None:
        if visit.opcode == Op.FunctionCall:
            super().after(visit)
        elif is_subgroup_operation(visit.original):
            what = self._describe_undefined(self.sites[-1])
            if what and can_replace(self.flow.ctx, visit.original.type):
                self._values.replace(visit, what, Condition(self._absent.load().differs(0)))

    # Operations

    def _describe_undefined(self, site: SubgroupSite) -> str:
        """Return the way in which an operation's result can be undefined, or "" if it cannot."""
        if site.at.opcode in _READING_A_LANE:
            return ABSENT_LANE
        if site.at.opcode in _OF_BALLOTS:
            return ABSENT_BIT
        return LARGE_CLUSTER if site.cluster else ""

    def _emulate(self, visit: Visit) -> None:
        """Replace an operation by an exchange with the host."""
        emit, original = self.emit, visit.original
        if visit.opcode not in _EMULATED:
            raise UnsupportedError(f"gpuval cannot emulate {original.name} at {self.flow.where(original)}")
        opcode = _OLDER.get(visit.opcode, visit.opcode)
        operands = visit.operands if visit.opcode in _OLDER else visit.operands[1:]  # without the scope
        value, *further = operands or [emit.constant(emit.boolean, True)]  # OpGroupNonUniformElect has none
        scan, lane = 0, emit.word(0)
        if opcode in COMBINING or opcode == Op.GroupNonUniformBallotBitCount:
            _scope, scan, *_ = original.args
        elif further:
            lane = emit.to_uint(further.pop(0))
        cluster = self.flow.layout.integer(further[0].id) if further else 0
        self.sites.append(SubgroupSite(original, opcode, _choose_dtype(value.scalar, opcode), scan, cluster))
        answer = emit.call(self._exchange, len(self.sites), lane, self._pack(value, original))
        visit.drop(self._unpack(answer, emit.type_by_id(original.type)))

    def _pack(self, value: Value, at: Instruction) -> Value:
        """Emit a scalar or vector as four words. A component of less than 32 bits takes a word to itself."""
        emit, scalar, words = self.emit, value.scalar, []
        for part in emit.components(value):
            if scalar.opcode == Op.TypeBool:
                words.append(emit.select(part, 1, 0))
            elif scalar.width >= 32:
                words += emit.to_words(part)
            elif scalar.opcode == Op.TypeFloat:
                words += emit.to_words(emit.convert(Op.FConvert, part, emit.float32))
            else:
                words.append(emit.convert(Op.SConvert if scalar.signed else Op.UConvert, part, emit.uint))
        if len(words) > 4:
            raise UnsupportedError(f"gpuval cannot emulate {at.name} on over 128 bits at {self.flow.where(at)}")
        return emit.join(words + [emit.word(0)] * (4 - len(words)))

    def _unpack(self, packed: Value, type: Type) -> Value:
        """Emit the inverse of `_pack`."""
        emit, scalar, parts = self.emit, self.emit.scalar_of(type), []
        words = iter(emit.components(packed))
        for _ in range(type.count or 1):
            word = next(words)
            if scalar.opcode == Op.TypeBool:
                parts.append(word.differs(0))
            elif scalar.width == 64:
                parts.append(emit(Op.Bitcast, emit.join([word, next(words)]), type=scalar))
            elif scalar.opcode == Op.TypeFloat:
                parts.append(emit.convert(Op.FConvert, emit.bitcast(word, emit.float32), scalar))
            else:
                parts.append(emit.convert(Op.Bitcast if scalar.width == 32 else Op.SConvert, word, scalar))
        return emit.join(parts)

    def _define_exchange(self) -> None:
        """Define the function that logs an operand and returns the host's answer, or else that operand."""
        emit, buffer = self.emit, self.control.buffer
        with emit.define(self._exchange) as (site, lane, value):
            entry, context, operand = self.entries.claim_entry(), self.context.load(), emit.components(value)
            for offset, word in enumerate((site, context, lane, *operand)):
                buffer.store(entry + offset, word)
            answered = buffer.load(entry + (ANSWER + SITE)).equals(site)
            answered &= buffer.load(entry + (ANSWER + CONTEXT)).equals(context)
            self._absent.store(emit.select(answered, buffer.load(entry + ABSENT), 0))
            result = [emit.select(answered, buffer.load(entry + (RESULT + at)), own) for at, own in enumerate(operand)]
            emit(Op.ReturnValue, emit.join(result))

    # Built-ins

    def _redirect_builtin(self, visit: Visit) -> None:
        """Make a load or an access chain use the private variable that stands in for a built-in."""
        if emulated := self._emulated_builtins.get(visit.copy.operand_ids()[0]):
            _, variable = emulated
            visit.set_operand(0, variable)
            if visit.opcode in CHAIN_OPS:
                pointee = self.emit.element_of(self.emit.type_by_id(visit.copy.type))
                visit.copy.type = self.emit.pointer(StorageClass.Private, pointee).id

    def begin_invocation(self) -> None:
        emit, interface, size = self.emit, self.flow.interface, self._size.load()
        place, group_size = self.copy.numbering.emit_place_by_group(self.copy.lane.load()), prod(interface.local_size)
        if interface.entry.has_workgroups:
            place %= group_size
        lane = place % size
        below = self._emit_low_bits(lane)  # the lanes below this one
        through = self._emit_low_bits(lane + 1)  # those, and this one
        every = self._emit_low_bits(size)
        values = {
            BuiltIn.SubgroupSize: size,
            BuiltIn.NumSubgroups: (size + (group_size - 1)) // size,
            BuiltIn.SubgroupId: place // size,
            BuiltIn.SubgroupLocalInvocationId: lane,
            BuiltIn.SubgroupEqMask: through ^ below,
            BuiltIn.SubgroupGeMask: every ^ below,
            BuiltIn.SubgroupGtMask: every ^ through,
            BuiltIn.SubgroupLeMask: through,
            BuiltIn.SubgroupLtMask: below,
        }
        for which, variable in self._emulated_builtins.values():
            emit.store(variable, emit.bitcast(values[which], emit.scalar_of(emit.element_of(variable.type))))

    def _emit_low_bits(self, count: Value) -> Value:
        """Emit a ballot in which so many of the lowest bits are set."""
        emit, words = self.emit, []
        for first in range(0, MAX_SUBGROUP, 32):
            in_this_word = emit.glsl(Glsl.UClamp, count, first, first + 32) - first
            words.append(emit(Op.BitFieldInsert, emit.word(0), 0xFFFF_FFFF, 0, in_this_word))
        return emit.join(words)


def _choose_dtype(scalar: Type, opcode: int) -> str:
    """Return the NumPy type in which the host must read an operation's logged operand."""
    size = 8 if scalar.width == 64 else 4
    if scalar.opcode == Op.TypeFloat:
        return f"<f{size}"
    return f"<i{size}" if opcode in (Op.GroupNonUniformSMin, Op.GroupNonUniformSMax) else f"<u{size}"
