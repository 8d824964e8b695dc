"""Runs a shader as if subgroups had any size: each subgroup operation logs its operands, and reads its result.

The host works the results out from the log and runs the shader again, until they stop changing. Unlike an exchange
through workgroup memory, that needs no barrier, so it works in divergent flow and in every stage.
"""

from math import prod
from typing import NamedTuple

from gpuval.base.errors import UnsupportedError
from gpuval.instrument.emit import IdEmitter, WordBuffer
from gpuval.instrument.subgroups import subgroup_barriers
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.effects import CHAIN_OPS
from gpuval.spirv.enums import BuiltIn, Glsl, Op, Scope, StorageClass
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.ir.module import Block, Function, Instruction
from gpuval.spirv.ir.types import Type

# The words of an entry. The shader writes one half and the host the other. Each starts with a site and a context.
SITE, CONTEXT, LANE, OPERAND = 0, 1, 2, 3
ANSWER, ABSENT, RESULT = 7, 9, 10
ENTRY = 14

SIZE_BUILTINS = (BuiltIn.SubgroupSize, BuiltIn.NumSubgroups, BuiltIn.SubgroupId)
MASK_BUILTINS = (
    *(BuiltIn.SubgroupEqMask, BuiltIn.SubgroupGeMask, BuiltIn.SubgroupGtMask),
    *(BuiltIn.SubgroupLeMask, BuiltIn.SubgroupLtMask),
)
SUBGROUP_BUILTINS = (*SIZE_BUILTINS, BuiltIn.SubgroupLocalInvocationId, *MASK_BUILTINS)
_OLDER: dict[int, int] = {
    Op.SubgroupBallotKHR: Op.GroupNonUniformBallot,
    Op.SubgroupFirstInvocationKHR: Op.GroupNonUniformBroadcastFirst,
    Op.SubgroupReadInvocationKHR: Op.GroupNonUniformBroadcast,
    Op.SubgroupAllKHR: Op.GroupNonUniformAll,
    Op.SubgroupAnyKHR: Op.GroupNonUniformAny,
    Op.SubgroupAllEqualKHR: Op.GroupNonUniformAllEqual,
}
_COMBINING = range(Op.GroupNonUniformIAdd, Op.GroupNonUniformLogicalXor + 1)
_KNOWN = (*range(Op.GroupNonUniformElect, _COMBINING.stop), Op.GroupNonUniformRotateKHR, *_OLDER)
_UNIFORM = ("uniform_buffer", "push_constant")
_ALIKE_IN_GROUP = (BuiltIn.SubgroupSize, BuiltIn.NumSubgroups, BuiltIn.WorkgroupId, BuiltIn.NumWorkgroups)
_ODD = 0x9E3779B1


def is_subgroup_operation(i: Instruction) -> bool:
    """Those on quads are alike at every size."""
    return (OP_CLASSES[i.opcode] in ("Group", "Non-Uniform") or i.opcode in _KNOWN) and "Quad" not in i.name


def is_reached_by_all(flow: Flow, at: Instruction) -> bool:
    """Whether the branches that lead to it plainly go the same way in a whole workgroup."""
    behind = flow.behind([at])
    kinds = {flow.places[each.variable]: each.kind for each in flow.interface.resources}
    sources = flow.sources(i.args[0] for i in behind if i.opcode in (Op.BranchConditional, Op.Switch))
    alike = (
        place[0] == "spec" or kinds.get(place) in _UNIFORM or (place[0] == "builtin" and place[1] in _ALIKE_IN_GROUP)
        for place, _ in sources
    )
    return flow.interface.entry.has_workgroups and all(alike) and not any(map(is_subgroup_operation, behind))


def uses_subgroups(flow: Flow) -> bool:
    asks = not flow.interface.builtins.keys().isdisjoint(SUBGROUP_BUILTINS)
    return asks or any(map(is_subgroup_operation, flow.code)) or bool(subgroup_barriers(flow))


class SubgroupSite(NamedTuple):
    """One subgroup operation, as the host needs to know it."""

    at: Instruction
    opcode: int
    dtype: str  # of its operand, as logged
    scan: int = 0  # SPIR-V's GroupOperation
    cluster: int = 0


class SubgroupLog:
    """The instrument that stands in for subgroup operations and built-ins.

    Invocations meet at an operation if their contexts are equal. That is a hash of the calls and the iterations that
    an invocation is in.
    """

    def __init__(self, emit: IdEmitter, flow: Flow) -> None:
        self.emit, self.flow = emit, flow
        self.sites: list[SubgroupSite] = []
        self.count = emit.counter()  # of this invocation's operations, logged or not
        self._context, self._start, self._depth, self._absent = (emit.counter() for _ in range(4))
        self._words = emit.vector(emit.uint, 4)
        self._result, self._function = emit.variable(StorageClass.Private, self._words), emit.ctx.fresh_id()
        builtins = {variable: which for which, variable in flow.interface.builtins.items()}
        self._own = {
            variable: (which, emit.variable(StorageClass.Private, flow.ctx.type_of(variable).element))
            for variable, which in builtins.items()
            if which in SUBGROUP_BUILTINS
        }
        self._loops = {i: emit.counter() for i in flow.code if i.opcode == Op.LoopMerge}  # its share of the context
        self._widened = {i for i in subgroup_barriers(flow) if is_reached_by_all(flow, i)}
        self._ending = {merge.args[0]: share for merge, share in self._loops.items()}

    def begin_function(self, function: Function) -> None:
        for block in function.blocks:
            if block.merge in self._loops:
                self.emit(Op.Store, 0, self._loops[block.merge], self.emit.word(0))

    def begin_block(self, block: Block) -> None:
        emit = self.emit
        if share := self._ending.get(block.id):
            emit.update(self._context, Op.ISub, emit(Op.Load, emit.uint, share))
            emit(Op.Store, 0, share, emit.word(0))
        if block.merge in self._loops:
            for counter in self._context, self._loops[block.merge]:
                emit.update(counter, Op.IAdd, emit.word(pow(_ODD, block.id, 1 << 32)))

    def enter_call(self, call: Instruction) -> int:
        """Returns what `leave_call` takes."""
        emit = self.emit
        before = emit(Op.Load, emit.uint, self._context)
        emit.update(self._context, Op.IAdd, emit.word(pow(_ODD, call.id, 1 << 32)))
        return before

    def leave_call(self, before: int) -> None:
        self.emit(Op.Store, 0, self._context, before)

    def redirect(self, original: Instruction, copy: Instruction) -> None:
        """From a built-in to the variable that stands in for it, and from a subgroup's barrier to a workgroup's."""
        if original in self._widened:
            copy.args[0] = copy.args[1] = self.emit.word(Scope.Workgroup)
        if copy.opcode in (Op.Load, *CHAIN_OPS) and copy.args[0] in self._own:
            copy.args[0] = self._own[copy.args[0]][1]
            if copy.opcode in CHAIN_OPS:
                copy.type = self.emit.pointer(StorageClass.Private, self.flow.ctx.types[copy.type].element)

    def replace(self, original: Instruction, copy: Instruction) -> int:
        """Emits what takes the operation's place. Returns whether the lane that it reads is absent."""
        emit, ctx, opcode = self.emit, self.flow.ctx, _OLDER.get(original.opcode, original.opcode)
        if original.opcode not in _KNOWN:
            raise UnsupportedError(f"gpuval cannot emulate {original.name} at {self.flow.where(original)}")
        scans = opcode in _COMBINING or opcode == Op.GroupNonUniformBallotBitCount
        first = 0 if original.opcode in _OLDER else 1 + scans
        given, ids = original.args[first:], copy.args[first:]
        type_ = ctx.type_of(given[0]) if given else ctx.types[original.type]
        value = self._packed(ids[0] if ids else emit.constant(emit.bool, True), type_, original)
        lane = emit.to_uint(ids[1], ctx.type_of(given[1]).id) if given[1:] and not scans else emit.word(0)
        cluster = self.flow.layout.integer(given[-1]) if len(given) == 3 - scans else 0
        dtype = _logged_as(ctx.types.scalar(type_.id), original)
        self.sites.append(SubgroupSite(original, opcode, dtype, original.args[1] if scans else 0, cluster))
        emit(Op.FunctionCall, emit.void, self._function, emit.word(len(self.sites)), lane, value)
        result = self._unpacked(emit(Op.Load, self._words, self._result), ctx.types[original.type])
        emit(Op.CopyObject, original.type, result, result=original.id)
        return emit(Op.INotEqual, emit.bool, emit(Op.Load, emit.uint, self._absent), emit.word(0))

    def _packed(self, value: int, type_: Type, at: Instruction) -> int:
        emit, scalar, words = self.emit, self.flow.ctx.types.scalar(type_.id), []
        for part in emit.components(value, type_.id):
            if scalar.opcode == Op.TypeBool:
                words.append(emit.choose(part, 1))
            elif scalar.width >= 32:
                words += emit.bits(part, scalar.id)
            elif scalar.opcode == Op.TypeFloat:
                words += emit.bits(emit(Op.FConvert, emit.float, part), emit.float)
            else:
                words.append(emit(Op.SConvert if scalar.signed else Op.UConvert, emit.uint, part))
        if len(words) > 4:
            raise UnsupportedError(f"gpuval cannot emulate {at.name} on over 128 bits at {self.flow.where(at)}")
        return emit(Op.CompositeConstruct, self._words, *words, *[emit.word(0)] * (4 - len(words)))

    def _unpacked(self, packed: int, type_: Type) -> int:
        emit, scalar, parts = self.emit, self.flow.ctx.types.scalar(type_.id), []
        words = iter(emit.components(packed, self._words))
        for _ in range(type_.count or 1):
            word = next(words)
            if scalar.opcode == Op.TypeBool:
                word = emit(Op.INotEqual, scalar.id, word, emit.word(0))
            elif scalar.width == 64:
                pair = emit(Op.CompositeConstruct, emit.vector(emit.uint, 2), word, next(words))
                word = emit(Op.Bitcast, scalar.id, pair)
            elif scalar.width == 32:
                word = word if scalar.id == emit.uint else emit(Op.Bitcast, scalar.id, word)
            elif scalar.opcode == Op.TypeFloat:
                word = emit(Op.FConvert, scalar.id, emit(Op.Bitcast, emit.float, word))
            else:
                word = emit(Op.SConvert, scalar.id, word)
            parts.append(word)
        return emit(Op.CompositeConstruct, type_.id, *parts) if type_.count else parts[0]

    def emit_function(self, control: WordBuffer) -> None:
        """Until the host has answered, an invocation gets its own operand back. Its last entry takes any overflow."""
        emit = self.emit
        site, lane, value = emit.begin_function(self._function, emit.uint, emit.uint, self._words)
        number = emit.glsl(
            Glsl.UMin, emit.uint, *(emit(Op.Load, emit.uint, each) for each in (self.count, self._depth))
        )
        emit.update(self.count, Op.IAdd, emit.word(1))
        entry = emit(Op.IMul, emit.uint, number, emit.word(ENTRY))
        entry = emit(Op.IAdd, emit.uint, entry, emit(Op.Load, emit.uint, self._start))
        tags, operand = (site, emit(Op.Load, emit.uint, self._context)), emit.components(value, self._words)
        for at, word in enumerate((*tags, lane, *operand)):
            emit(Op.Store, 0, control.at(at, entry), word)
        alike = (emit(Op.IEqual, emit.bool, control.load(ANSWER + at, entry), tag) for at, tag in enumerate(tags))
        answered = emit(Op.LogicalAnd, emit.bool, *alike)
        absent, *result = (
            emit(Op.Select, emit.uint, answered, control.load(ABSENT + at, entry), otherwise)
            for at, otherwise in enumerate((emit.word(0), *operand))
        )
        emit(Op.Store, 0, self._absent, absent)
        emit(Op.Store, 0, self._result, emit(Op.CompositeConstruct, self._words, *result))
        emit.end_function()

    def begin(self, size: int, start: int, depth: int, place: int) -> None:
        """`place` is the invocation's number when they are counted workgroup by workgroup."""
        emit, uint = self.emit, self.emit.uint
        words = emit(Op.IMul, uint, emit(Op.IAdd, uint, depth, emit.word(1)), emit.word(ENTRY))
        emit(Op.Store, 0, self._start, emit(Op.IAdd, uint, start, emit(Op.IMul, uint, place, words)))
        emit(Op.Store, 0, self._depth, depth)
        group = prod(self.flow.interface.local_size)
        if self.flow.interface.entry.has_workgroups:
            place = emit(Op.UMod, uint, place, emit.word(group))
        lane = emit(Op.UMod, uint, place, size)
        none, below, through, every = map(
            self._ones, (emit.word(0), lane, emit(Op.IAdd, uint, lane, emit.word(1)), size)
        )
        spans = (through, below), (every, below), (every, through), (through, none), (below, none)
        values: dict[int, int] = {
            BuiltIn.SubgroupSize: size,
            BuiltIn.NumSubgroups: emit(Op.UDiv, uint, emit(Op.IAdd, uint, size, emit.word(group - 1)), size),
            BuiltIn.SubgroupId: emit(Op.UDiv, uint, place, size),
            BuiltIn.SubgroupLocalInvocationId: lane,
            **{
                which: emit(Op.BitwiseXor, self._words, *span) for which, span in zip(MASK_BUILTINS, spans, strict=True)
            },
        }
        for which, variable in self._own.values():
            type_id, value = emit.ctx.type_of(variable).element, values[which]
            emit(Op.Store, 0, variable, value if type_id in (uint, self._words) else emit(Op.Bitcast, type_id, value))

    def _ones(self, count: int) -> int:
        """A ballot with so many low bits."""
        emit, words = self.emit, []
        for first in range(0, 128, 32):
            within = emit.glsl(Glsl.UClamp, emit.uint, count, emit.word(first), emit.word(first + 32))
            within = emit(Op.ISub, emit.uint, within, emit.word(first))
            words.append(emit(Op.BitFieldInsert, emit.uint, emit.word(0), emit.word(0xFFFF_FFFF), emit.word(0), within))
        return emit(Op.CompositeConstruct, self._words, *words)


def _logged_as(scalar: Type, operation: Instruction) -> str:
    signed = operation.opcode in (Op.GroupNonUniformSMin, Op.GroupNonUniformSMax)
    return f"<{'f' if scalar.opcode == Op.TypeFloat else 'i' if signed else 'u'}{8 if scalar.width == 64 else 4}"
