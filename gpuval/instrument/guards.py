"""Checks on indices and loops. Past a guard the instrumented copy stays harmless, and it records which one tripped."""

from math import prod

from gpuval.base.errors import UnsupportedError
from gpuval.instrument.emit import IdEmitter
from gpuval.instrument.faults import Fault
from gpuval.instrument.launch import Launch, RuntimeArray
from gpuval.instrument.undefined_values import Condition, UndefinedValues
from gpuval.spirv.analysis.flow import POINTER_CHAINS, Flow
from gpuval.spirv.effects import CHAIN_OPS
from gpuval.spirv.enums import Capability, Decoration, Dim, Glsl, ImageOperands, Op, StorageClass
from gpuval.spirv.ir.module import Block, Function, Instruction
from gpuval.spirv.loops import Loops
from gpuval.spirv.reflect.places import POINTED
from gpuval.spirv.trips import TripCounts

# Below the 65,535 iterations after which lavapipe 22 leaves every loop without a word.
LOOP_BUDGET = 50_000
MAX_COUNTED_ITERATIONS = 1_000_000  # on top of that, for loops whose trip count is known

_ROBUST = (StorageClass.Uniform, StorageClass.StorageBuffer)
_DESCRIPTORS = (*_ROBUST, StorageClass.UniformConstant)


class Guards:
    """The instrument that checks each index and counts each loop's iterations."""

    def __init__(self, emit: IdEmitter, flow: Flow, launch: Launch, undefined_values: UndefinedValues) -> None:
        self.emit, self.flow, self.launch, self.undefined_values = emit, flow, launch, undefined_values
        self.loop_budget = LOOP_BUDGET + min(_counted_iterations(flow), MAX_COUNTED_ITERATIONS)
        self.faults: list[Fault] = []
        self.tripped = emit.counter()  # 1 + the index of the first fault
        self.overran = emit.counter()  # 1 + the index of the fault, where a read went past the end of a buffer
        self.iterations = emit.counter()
        self.limits: dict[RuntimeArray, int] = {}  # the counter that holds the length of each
        self._exits: dict[Instruction, tuple[int, bool]] = {}  # of loops: whether to leave, and which way that is
        self._outside: dict[int, tuple[int, tuple[int, ...]]] = {}  # by pointer: whether it is, and the indices

    def _trip(self, condition: int, fault: Fault) -> None:
        emit = self.emit
        self.faults.append(fault)
        earlier = emit(Op.Load, emit.uint, self.tripped)
        clean = emit(Op.IEqual, emit.bool, earlier, emit.word(0))
        emit(
            Op.Store,
            0,
            self.tripped,
            emit(Op.Select, emit.uint, clean, emit.choose(condition, len(self.faults)), earlier),
        )

    def _index_fault(self, at: Instruction, indices: tuple[int, ...]) -> Fault:
        ctx = self.flow.ctx
        own = (None, StorageClass.Function, StorageClass.Private)
        contained = (
            at.opcode == Op.Load or ctx.type_of(at.args[0]).storage in own if at.opcode != Op.FunctionCall else False
        )
        text = f"an index is out of bounds at {self.flow.where(at)}"
        return Fault("index", text, indices, ctx.location(at), contained)

    def before(self, original: Instruction, copy: Instruction) -> None:
        """May change the copy's operands."""
        if original in self._exits:
            emit, (spent, leaves_if_true) = self.emit, self._exits[original]
            forced = emit.constant(emit.bool, leaves_if_true)
            copy.args[0] = emit(Op.Select, emit.bool, spent, forced, copy.args[0])
        elif original.opcode in (*CHAIN_OPS, *POINTER_CHAINS):
            self._chain(original, copy)
        elif original.opcode in (Op.VectorExtractDynamic, Op.VectorInsertDynamic):
            if outside := self._clamp(original, copy, -1, self.flow.ctx.type_of(original.args[0]).count):
                self._trip(outside, self._index_fault(original, (original.args[-1],)))
        elif not self._is_robust_load(original):
            if original.opcode in (Op.Load, Op.Store) or "Atomic" in original.name:
                self._refuse_forged(original)
            for pointer in original.operand_ids():
                if pointer in self._outside:
                    outside, indices = self._outside[pointer]
                    self._trip(outside, self._index_fault(original, indices))

    def after(self, original: Instruction, copy: Instruction) -> int:
        """The id to use in place of the result, or 0."""
        undefined = self.undefined_values
        if outside := self.note_overrun(original):
            return undefined.replace(original, "a read beyond the end of a buffer", Condition(outside))
        if original.opcode in (Op.ImageFetch, Op.ImageRead) and (outside := self._outside_image(original, copy)):
            return undefined.replace(original, "a read outside an image", Condition(outside))
        return 0

    def note_overrun(self, original: Instruction) -> int:
        """After a load from a buffer: whether it was beyond the end, or 0 where it never is."""
        if not (self._is_robust_load(original) and original.args[0] in self._outside):
            return 0
        emit, (outside, indices) = self.emit, self._outside[original.args[0]]
        self.faults.append(self._index_fault(original, indices))
        earlier = emit(Op.Load, emit.uint, self.overran)
        emit(Op.Store, 0, self.overran, emit(Op.Select, emit.uint, outside, emit.word(len(self.faults)), earlier))
        return outside

    def _is_robust_load(self, i: Instruction) -> bool:
        """Robust access makes it safe, though its value is anyone's guess."""
        return (
            i.opcode == Op.Load
            and self.flow.ctx.type_of(i.args[0]).storage in _ROBUST
            and self.undefined_values.can_replace(i.type)
        )

    def _refuse_forged(self, access: Instruction) -> None:
        root = self.flow.origin(access.args[0])[0]
        if root.opcode in (Op.ConvertUToPtr, Op.Bitcast) and self.flow.ctx.type_of(root.args[0]).storage is None:
            raise UnsupportedError(f"gpuval cannot supply the address made from an integer at {self.flow.where(root)}")

    def _chain(self, original: Instruction, copy: Instruction) -> None:
        flow, emit = self.flow, self.emit
        base = flow.ctx.type_of(original.args[0])
        outside, indices = self._outside.get(original.args[0], (0, ()))
        type_ = flow.ctx.types[base.element]
        for at in range(1, len(original.args)):
            offsets = at == 1 and original.opcode in POINTER_CHAINS
            if type_.opcode == Op.TypeStruct and not offsets:
                type_ = flow.ctx.types[type_.members[flow.layout.integer(original.args[at])]]
                continue
            descriptors = at == 1 and base.storage in _DESCRIPTORS and original.args[0] in flow.places
            if offsets or (type_.opcode == Op.TypeRuntimeArray and not descriptors):
                beyond = self._check_open_end(original, copy, at, self._runtime_array(original, type_.id))
            else:
                length = flow.layout.length(type_.id, self.launch.descriptors)
                beyond = self._clamp(original, copy, at, length) if length else 0
            if beyond and descriptors:
                self._trip(beyond, self._index_fault(original, (original.args[at],)))
            elif beyond:
                outside = emit(Op.LogicalOr, emit.bool, outside, beyond) if outside else beyond
                indices += (original.args[at],)
            type_ = type_ if offsets else flow.ctx.types[type_.element]
        if outside:
            self._outside[original.id] = outside, indices

    def _runtime_array(self, chain: Instruction, type_id: int) -> RuntimeArray:
        flow, ctx = self.flow, self.flow.ctx
        block = ctx.types[ctx.types[flow.origin(chain.args[0])[0].type].element]
        block = block if block.members or not block.element else ctx.types[block.element]
        offset = ctx.decoration(block.id, Decoration.Offset, len(block.members) - 1) if block.members else None
        stride = ctx.decoration(type_id, Decoration.ArrayStride)
        place = min(flow.places_of(chain.args[0]), default=POINTED)
        return RuntimeArray(place, offset[0] if offset else 0, stride[0] if stride else 4)

    def _check_open_end(self, original: Instruction, copy: Instruction, at: int, array: RuntimeArray) -> int:
        emit, type_ = self.emit, self.flow.ctx.type_of(original.args[at])
        if array not in self.limits:
            self.limits[array] = emit.counter()
        index, limit = copy.args[at], emit(Op.Load, emit.uint, self.limits[array])
        if type_.width != 32:
            widened = emit(Op.SConvert, *((emit.uint, index) if type_.width < 32 else (type_.id, limit)))
            index, limit = (widened, limit) if type_.width < 32 else (index, widened)
        outside = emit(Op.UGreaterThanEqual, emit.bool, index, limit)
        copy.args[at] = emit(Op.Select, type_.id, outside, emit.constant(type_.id, 0), copy.args[at])
        return outside

    def _clamp(self, original: Instruction, copy: Instruction, at: int, length: int) -> int:
        """Returns whether the index was out of bounds, or 0 where it never is."""
        emit, ctx = self.emit, self.flow.ctx
        constant, type_ = ctx.constants.get(original.args[at]), ctx.type_of(original.args[at])
        if constant and constant.bits < length:
            return 0
        limit = emit.constant(type_.id, min(length, 2 ** (type_.width - 1) - 1))
        outside = emit(Op.UGreaterThanEqual, emit.bool, copy.args[at], limit)
        copy.args[at] = emit(Op.Select, type_.id, outside, emit.constant(type_.id, 0), copy.args[at])
        return outside

    def _outside_image(self, original: Instruction, copy: Instruction) -> int:
        emit, ctx = self.emit, self.flow.ctx
        _, dim, _, arrayed, multisampled, sampled = ctx.type_of(original.args[0]).args[:6]
        axes = {Dim._1D: 1, Dim.Buffer: 1, Dim._2D: 2, Dim.Cube: 2, Dim._3D: 3}.get(dim)
        if not axes or not self.undefined_values.can_replace(original.type):
            return 0
        emit.ctx.add_capability(Capability.ImageQuery)
        image, mask, operands = (
            copy.args[0],
            sum(original.args[2:3]),
            iter(zip(original.args[3:], copy.args[3:], strict=True)),
        )
        given = {bit: next(operands) for bit in (1 << n for n in range(7)) if mask & bit}

        def words(pair: tuple[int, int]) -> list[int]:
            type_ = ctx.type_of(pair[0])
            return [emit.to_uint(part, ctx.types.scalar(type_.id).id) for part in emit.components(pair[1], type_.id)]

        limits: list[tuple[int, int]] = []
        size_type = emit.vector(emit.uint, axes + arrayed)
        if sampled == 1 and not multisampled and dim != Dim.Buffer:
            level = words(given[ImageOperands.Lod])[0] if ImageOperands.Lod in given else emit.word(0)
            limits.append((level, emit(Op.ImageQueryLevels, emit.uint, image)))
            size = emit(Op.ImageQuerySizeLod, size_type, image, emit.glsl(Glsl.UMin, emit.uint, level, emit.word(15)))
        else:
            size = emit(Op.ImageQuerySize, size_type, image)
        if ImageOperands.Sample in given:
            limits.append((words(given[ImageOperands.Sample])[0], emit.word(self.launch.samples)))
        place = words((original.args[1], copy.args[1]))
        for at, step in enumerate(
            words(given[ImageOperands.ConstOffset]) if ImageOperands.ConstOffset in given else ()
        ):
            place[at] = emit(Op.IAdd, emit.uint, place[at], step)
        limits += zip(place, emit.components(size, size_type)[: 2 if dim == Dim.Cube else None], strict=False)
        outside = 0
        for value, limit in limits:
            beyond = emit(Op.UGreaterThanEqual, emit.bool, value, limit)
            outside = emit(Op.LogicalOr, emit.bool, outside, beyond) if outside else beyond
        return outside

    def loop(self, header: Block, merge: Instruction, function: Function) -> None:
        """Ends the header with its merge, and leaves the loop once the budget is spent.

        It takes an exit that every iteration passes, or else returns, which is slower to compile. Neither needs a new
        edge to the loop's merge block, so every value there stays defined.
        """
        emit, ctx = self.emit, self.flow.ctx
        check, body = emit.ctx.fresh_id(), emit.ctx.fresh_id()
        emit(Op.LoopMerge, 0, merge.args[0], body if merge.args[1] == header.id else merge.args[1], 0)
        emit(Op.Branch, 0, check)
        emit(Op.Label, 0, result=check)
        spent = emit(
            Op.UGreaterThan, emit.bool, emit.update(self.iterations, Op.IAdd, emit.word(1)), emit.word(self.loop_budget)
        )
        exits = [block for block in function.blocks if merge.args[0] in block.successors()]
        conditions = tuple(block.terminator.args[0] for block in exits if block.terminator.opcode != Op.Branch)
        text = f"the loop at {self.flow.where(header.terminator)} passes {self.loop_budget:,} iterations"
        self._trip(spent, Fault("loop", text, conditions, ctx.location(header.terminator)))
        tests = (b for b in exits if b.terminator.opcode == Op.BranchConditional and b.merge in (None, merge))
        cfg, dominates = ctx.cfg(function), ctx.dominators(function).dominates
        latches = [label for label in cfg.predecessors[header.id] if dominates(header.id, label)]
        if test := next((b for b in tests if latches and all(dominates(b.id, label) for label in latches)), None):
            self._exits[test.terminator] = spent, test.terminator.args[1] == merge.args[0]
        else:
            after, result = emit.begin_if(spent), function.head[0].type
            if ctx.types[result].opcode == Op.TypeVoid:
                emit(Op.Return, 0)
            else:
                emit(Op.ReturnValue, 0, emit.ctx.declare(Op.Undef, result))
            emit(Op.Label, 0, result=after)
        emit(Op.Branch, 0, body)
        emit(Op.Label, 0, result=body)


def _counted_iterations(flow: Flow) -> int:
    total = 0
    for function in flow.functions if Op.LoopMerge in flow.opcodes else ():
        loops, trips = flow.ctx.analysis(Loops, function), flow.ctx.analysis(TripCounts, function).by_header
        for header in trips:
            total += prod(trips[loop.header].count + 1 for loop in loops.around(header) if loop.header in trips)
    return total
