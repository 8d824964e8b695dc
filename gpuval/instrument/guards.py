"""Checks indices and loops, so that an instrumented copy neither runs off an array nor hangs.

A guard is one such check. It trips when it fails: the invocation notes the number of a Fault, which makes the run
undefined, and goes on harmlessly, with an index of 0 or by leaving the loop.

An overrun is milder. It is a load out of bounds that robust buffer access keeps safe, so that only the loaded value is
undefined. It trips no guard; OutsideReads calls `note_overrun` for it.

RiskGuards (for `audit`) and MeasuringGuards (for a kernel's shapes) override some of the public methods.
"""

from collections.abc import Callable
from math import prod
from typing import NamedTuple

from gpuval.base.errors import UnsupportedError
from gpuval.compare.arrays import Array, Mask
from gpuval.instrument.control import PrivateWord
from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.faults import Fault
from gpuval.instrument.helpers import is_skipped_by_helpers
from gpuval.instrument.launch import RuntimeArray
from gpuval.instrument.matrices import MISALIGNED, MatrixLines, find_matrix_lines
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.undefined_values import can_replace
from gpuval.instrument.walker import Visit
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.analysis.pointers import ALL_CHAINS, POINTER_CHAINS
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Decoration, Op, StorageClass
from gpuval.spirv.ir.module import Block, Function, Instruction
from gpuval.spirv.loops import Loops
from gpuval.spirv.memory import Footprint, MemoryAccess, operand_position
from gpuval.spirv.reflect.places import POINTED
from gpuval.spirv.trips import TripCounts

# Below the 65,535 iterations after which lavapipe 22 leaves every loop without a word.
LOOP_BUDGET = 50_000
MAX_COUNTED_ITERATIONS = 1_000_000  # on top of that, for loops whose trip count is known

_ROBUST = (StorageClass.Uniform, StorageClass.StorageBuffer)  # what robust buffer access covers
_DESCRIPTORS = (*_ROBUST, StorageClass.UniformConstant)
_WORD_BYTES = 4
_DYNAMIC_COMPONENTS = (Op.VectorExtractDynamic, Op.VectorInsertDynamic)
MarkRecords = Callable[[Array, Mask], None]  # notes a fault in those rows of a run's records


class BoundsCheck(NamedTuple):
    """The result of checking the indices that led to a pointer."""

    outside: Value  # whether any was out of bounds
    indices: tuple[int, ...]  # their ids in the original


class _ArrayElement(NamedTuple):
    """The element of an array that an access chain ends at."""

    chain: Instruction
    position: Value
    length: int  # or 0 for a runtime array
    runtime_array: RuntimeArray | None


class _ForcedExit(NamedTuple):
    """How to make the branch that tests a loop's condition leave that loop."""

    budget_spent: Value
    leaves_if_true: bool


class Guards(Instrument):
    """The instrument that checks each index and counts each loop's iterations.

    An access chain may point out of bounds as long as nothing uses it. So its indices are checked where the chain is,
    and the guard trips where the pointer is used.
    """

    def __init__(self, copy: InstrumentedCopy, loop_budget: int = 0) -> None:
        super().__init__(copy)
        # The iterations that one invocation may run, in all its loops together.
        self.loop_budget = loop_budget or LOOP_BUDGET + min(_count_known_iterations(self.flow), MAX_COUNTED_ITERATIONS)
        self.faults: list[Fault] = []  # all that can happen, one for each guard
        self.tripped = PrivateWord(self.emit)  # 1 + the index in `faults` of the first guard that tripped
        self.overran = PrivateWord(self.emit)  # the same for the last overrun
        self.iterations = PrivateWord(self.emit)
        self.is_helper: PrivateWord | None = None  # for a copy to set, if it puts a demote off: see helpers.py
        self.limits: dict[RuntimeArray, PrivateWord] = {}  # the parameters that hold their lengths
        self._exits: dict[Instruction, _ForcedExit] = {}  # by branch; `begin_iteration` adds them ahead of `before`
        self._checks: dict[int, BoundsCheck] = {}  # by the id of each pointer that may be out of bounds
        self._elements: dict[int, _ArrayElement] = {}  # by the id of each pointer to one

    def trip(self, at: Instruction, condition: Value, fault: Fault) -> None:
        """Emit code that notes a fault where the condition holds, unless the invocation has had one."""
        self.faults.append(fault)
        earlier = self.tripped.load()
        is_first = earlier.equals(0)
        number = self.emit.select(condition, len(self.faults), 0)
        self.tripped.store(self.emit.select(is_first, number, earlier))

    def declare_on_host(self, at: Instruction, what: str, fault: Fault) -> MarkRecords:
        """Add a guard that only the host can test, and return the function that trips it in records."""
        self.faults.append(fault)
        number = len(self.faults)

        def mark(records: Array, rows: Mask) -> None:
            tripped = records[:, self.tripped.column]
            tripped[rows & (tripped == 0)] = number

        return mark

    def before(self, visit: Visit) -> None:
        if visit.opcode in ALL_CHAINS:
            self._check_chain(visit)
        elif visit.opcode in _DYNAMIC_COMPONENTS:
            self._check_component(visit)
        elif visit.opcode == Op.Unreachable:
            self._check_unreachable(visit)
        elif visit.original in self._exits:
            self._force_exit(visit)
        else:
            self._check_pointer_uses(visit)

    def _check_component(self, visit: Visit) -> None:
        """Emit the check of a dynamic index into a vector, which is the instruction's last operand."""
        vector, index_position = visit.operand(0), -1
        if outside := self._clamp_index(visit, index_position, vector.type.count):
            self._trip_on_index(visit.original, BoundsCheck(outside, (visit.original.args[index_position],)))

    def _check_unreachable(self, visit: Visit) -> None:
        """Trip and return ahead of an OpUnreachable that some path leads to."""
        emit, flow, at = self.emit, self.flow, visit.original
        cfg = flow.ctx.cfg(self._function)
        if not any(
            cfg.blocks[label].label.origin in flow.live_code for label in cfg.predecessors.get(visit.block.id, ())
        ):
            return
        conditions = tuple(branch.terminator.operand_ids()[0] for branch in flow.deciders_of(visit.block))
        text = f"code that is marked unreachable runs at {flow.where(at)}"
        true = emit.constant(emit.boolean, True)
        self.trip(at, true, Fault("unreachable", text, conditions, flow.ctx.location(at)))
        with emit.if_(true):  # the walker still adds the instruction itself, so this must not end the block
            self._emit_return()

    def _force_exit(self, branch: Visit) -> None:
        """Change the condition of a loop's test, so that it leaves the loop once the budget is spent."""
        budget_spent, leaves_if_true = self._exits[branch.original]
        condition = branch.operand(0)
        branch.set_operand(0, self.emit.select(budget_spent, leaves_if_true, condition))

    def _check_pointer_uses(self, visit: Visit) -> None:
        """Emit a guard for each pointer that an instruction uses and that may be out of bounds."""
        original = visit.original
        for access in self.copy.accesses.get(original, ()):
            self._refuse_forged_address(access)
            if access.footprint is Footprint.MATRIX:
                self._check_matrix(visit, access)
        for id in original.operand_ids():
            if id in self._checks and not self.is_safe_load(original):
                self._trip_on_index(original, self._checks[id])

    # Indices

    def is_safe_load(self, instruction: Instruction) -> bool:
        """Tell whether it is a load that robust buffer access keeps safe out of bounds, though its value is unknown."""
        if instruction.opcode != Op.Load:
            return False
        ctx, pointer = self.flow.ctx, instruction.operand_ids()[0]
        return ctx.type_of(pointer).storage in _ROBUST and can_replace(ctx, instruction.type)

    def note_overrun(self, load: Instruction) -> BoundsCheck | None:
        """Emit code that notes whether a load overran its buffer, and return the check of its indices.

        Return None for any instruction but a safe load that can be out of bounds.
        """
        check = self._checks.get(load.operand_ids()[0])
        if not (check and self.is_safe_load(load)):
            return None
        self.faults.append(self._describe_index_fault(load, check.indices))
        self.overran.store_if(check.outside, len(self.faults))
        return check

    def _trip_on_index(self, at: Instruction, check: BoundsCheck) -> None:
        outside = check.outside
        if self.is_helper and is_skipped_by_helpers(self.flow, at):
            outside &= self.is_helper.load().equals(0)
        self.trip(at, outside, self._describe_index_fault(at, check.indices))

    def _describe_index_fault(self, at: Instruction, indices: tuple[int, ...]) -> Fault:
        text = f"an index is out of bounds at {self.flow.where(at)}"
        return Fault("index", text, indices, self.flow.ctx.location(at), contained=self._is_contained(at))

    def _is_contained(self, at: Instruction) -> bool:
        """Tell whether an index out of bounds here can spoil only the values of its own invocation."""
        if at.opcode in (Op.FunctionCall, Op.ExtInst):  # these may write through the pointer
            return False
        storage = self.flow.ctx.type_of(at.operand_ids()[0]).storage  # None for a vector, which is no pointer
        return at.opcode == Op.Load or storage in (None, StorageClass.Function, StorageClass.Private)

    def _refuse_forged_address(self, access: MemoryAccess) -> None:
        """Raise UnsupportedError for an access through an address that was made from an integer."""
        if self.emit.value(access.target).type.storage != StorageClass.PhysicalStorageBuffer:
            return
        root = self.flow.origin(access.target).root
        if root.opcode in (Op.ConvertUToPtr, Op.Bitcast) and self.emit.wrap(root).operands[0].type.storage is None:
            raise UnsupportedError(f"gpuval cannot supply the address made from an integer at {self.flow.where(root)}")

    def _check_chain(self, chain: Visit) -> None:
        """Emit a check of each index of an access chain, and remember the result for the users of the pointer."""
        emit, flow, original = self.emit, self.flow, chain.original
        base, *indices = original.args
        pointer_type = emit.value(base).type
        indexed = emit.element_of(pointer_type)  # the type that the next index goes into
        check = self._checks.get(base)  # of all indices so far, with those of an earlier chain
        for position, index in enumerate(indices, 1):  # the position in `args`
            # The first index of an OpPtrAccessChain steps over whole pointees, and does not go into the type.
            offsets_base = position == 1 and chain.opcode in POINTER_CHAINS
            if indexed.opcode == Op.TypeStruct and not offsets_base:  # a member's number is constant and valid
                indexed = emit.element_of(indexed, flow.layout.integer(index))
                continue
            picks_descriptor = position == 1 and pointer_type.storage in _DESCRIPTORS and base in flow.places
            outside, array, length = None, None, 0
            if offsets_base or (indexed.opcode == Op.TypeRuntimeArray and not picks_descriptor):
                array = self._find_runtime_array(base, indexed.id)
                outside = self.check_runtime_index(chain, position, array)
            elif length := flow.layout.length(indexed.id, self.copy.launch.descriptors):
                outside = self._clamp_index(chain, position, length)
            if position == len(indices) and (array or length):  # for `_check_matrix`
                self._elements[original.id] = _ArrayElement(original, chain.operand(position), length, array)
            if outside and picks_descriptor:  # robust access does not cover an array of descriptors, so trip at once
                self._trip_on_index(original, BoundsCheck(outside, (index,)))
            elif outside:
                check = _extend_check(check, outside, index)
            if not offsets_base:
                indexed = emit.element_of(indexed)
        if check:
            self._checks[original.id] = check

    def _check_matrix(self, visit: Visit, access: MemoryAccess) -> None:
        """Emit a check that the last element of a cooperative matrix lies in the array in which its first does."""
        emit, lines, first = self.emit, find_matrix_lines(self.flow, access), self._elements.get(access.target)
        stride_position = operand_position(visit.original, "stride")
        if not (lines and first and stride_position):  # it is not known what the matrix covers
            return
        if first.runtime_array and not self.counts_far_end(first.chain):
            return
        length = self.limits[first.runtime_array].load() if first.runtime_array else emit.word(first.length)
        stride = visit.operand(stride_position)
        capped_stride = emit.to_uint(stride).at_most(length)  # so that the product cannot wrap around
        last = emit.to_uint(first.position) + capped_stride * (lines.number - 1) + (lines.line_pointees - 1)
        outside = last >= length
        self._trip_on_index(visit.original, BoundsCheck(outside, (first.chain.args[-1], access.stride)))
        visit.set_operand(stride_position, emit.select(outside, 0, stride))
        if first.runtime_array:
            self.note_index(first.runtime_array, emit.select(outside, 0, last))
        elif emit.value(access.target).type.storage == StorageClass.Workgroup:
            self._check_alignment(access, lines, first, stride)

    def _check_alignment(self, access: MemoryAccess, lines: MatrixLines, first: _ArrayElement, stride: Value) -> None:
        """Emit a check that a matrix's lines start where Vulkan asks. In a buffer, the application sees to that."""
        emit, flow, at = self.emit, self.flow, access.instruction
        if lines.alignment <= lines.pointee_bytes:
            return
        start, step = (
            emit.to_uint(count) * lines.pointee_bytes % lines.alignment for count in (first.position, stride)
        )
        text = f"{MISALIGNED} to {lines.alignment} bytes at {flow.where(at)}"
        values = (first.chain.args[-1], access.stride)
        rule = "VUID-RuntimeSpirv-OpCooperativeMatrixLoadKHR-08986"
        self.trip(at, (start | step).differs(0), Fault("index", text, values, flow.ctx.location(at), own_rule=rule))

    def counts_far_end(self, chain: Instruction) -> bool:
        """Tell whether it is a fault for this access chain to go past the end of its runtime array."""
        return True

    def _find_runtime_array(self, pointer: int, array_type: int) -> RuntimeArray:
        """Return where the runtime array behind a pointer lies in its buffer. It is its block's last member."""
        flow, ctx = self.flow, self.flow.ctx
        root, _ = flow.origin(pointer)
        block = ctx.types[ctx.types[root.type].element]
        if block.element and not block.members:  # an array of buffers
            block = ctx.types[block.element]
        offset = ctx.decoration(block.id, Decoration.Offset, len(block.members) - 1) if block.members else None
        stride = ctx.decoration(array_type, Decoration.ArrayStride)
        place = min(flow.places_of(pointer), default=POINTED)
        return RuntimeArray(place, offset=offset[0] if offset else 0, stride=stride[0] if stride else _WORD_BYTES)

    def check_runtime_index(self, chain: Visit, position: int, array: RuntimeArray) -> Value:
        """Emit the check of an index into a runtime array, and return whether it was out of bounds."""
        emit = self.emit
        if array not in self.limits:
            self.limits[array] = self.control.parameter(array, default=lambda launch: launch.length_of(array))
        index, length = chain.operand(position), self.limits[array].load()
        if index.type.width < 32:
            index = emit.convert(Op.SConvert, index, emit.uint)
        elif index.type.width > 32:
            length = emit.convert(Op.SConvert, length, index.type)
        outside = self._zero_index_where(chain, position, emit.compare(Op.UGreaterThanEqual, index, length))
        self.note_index(array, chain.operand(position))
        return outside

    def note_index(self, array: RuntimeArray, index: Value) -> None:
        """Emit what a subclass wants for each index into a runtime array, once that is in bounds."""

    def _clamp_index(self, visit: Visit, position: int, length: int) -> Value | None:
        """Emit the check of an index against a fixed length. Return whether it was out of bounds, or None for never."""
        index = visit.operand(position)
        if (constant := index.constant) and constant.bits < length:
            return None
        # Compared as unsigned, a negative index is too large, as long as the limit is below the sign bit.
        largest_positive = 2 ** (index.type.width - 1) - 1
        outside = self.emit.compare(Op.UGreaterThanEqual, index, min(length, largest_positive))
        return self._zero_index_where(visit, position, outside)

    def _zero_index_where(self, visit: Visit, position: int, outside: Value) -> Value:
        """Make an index 0 where it is `outside`, and return that condition."""
        visit.set_operand(position, self.emit.select(outside, 0, visit.operand(position)))
        return outside

    # Loops

    def begin_function(self, function: Function) -> None:
        self._function = function  # the one whose loops are being visited

    def begin_iteration(self, header: Block) -> None:
        """Count the iteration, and leave the loop once the budget is spent.

        It takes an exit that every iteration passes, or else returns, which is slower to compile. Neither needs a new
        edge to the loop's merge block, so every value there stays defined.
        """
        assert header.merge
        merge_label, branch = header.merge.operand_ids()[0], header.terminator
        cfg = self.flow.ctx.cfg(self._function)
        exits = [cfg.blocks[label] for label in cfg.predecessors[merge_label]]
        conditions = tuple(each.terminator.operand_ids()[0] for each in exits if each.terminator.opcode != Op.Branch)
        text = f"the loop at {self.flow.where(branch)} passes {self.loop_budget:,} iterations"
        budget_spent = self.iterations.add(1) > self.loop_budget
        self.trip(branch, budget_spent, Fault("loop", text, conditions, self.flow.ctx.location(branch)))
        if test := self._find_loop_test(header, exits):
            _condition, label_if_true, _label_if_false = test.operand_ids()
            self._exits[test] = _ForcedExit(budget_spent, leaves_if_true=label_if_true == merge_label)
        else:
            with self.emit.if_(budget_spent):
                self._emit_return()

    def _find_loop_test(self, header: Block, exits: list[Block]) -> Instruction | None:
        """Return a conditional branch out of the loop that every iteration passes, if there is one."""
        ctx = self.flow.ctx
        dominates = ctx.dominators(self._function).dominates
        # A latch is a block that branches back to the header.
        latches = [label for label in ctx.cfg(self._function).predecessors[header.id] if dominates(header.id, label)]
        for block in exits:
            is_plain_test = block.terminator.opcode == Op.BranchConditional and block.merge in (None, header.merge)
            if is_plain_test and latches and all(dominates(block.id, latch) for latch in latches):
                return block.terminator
        return None

    def _emit_return(self) -> None:
        emit = self.emit
        returns = emit.value(self._function.id).type
        if returns.opcode == Op.TypeVoid:
            emit(Op.Return)
        else:
            emit(Op.ReturnValue, emit.value(emit.ctx.declare(Op.Undef, returns.id)))


def _extend_check(earlier: BoundsCheck | None, outside: Value, index: int) -> BoundsCheck:
    """Emit the check that covers one more index of a pointer."""
    if not earlier:
        return BoundsCheck(outside, (index,))
    return BoundsCheck(earlier.outside | outside, (*earlier.indices, index))


def _count_known_iterations(flow: Flow) -> int:
    """Return how many iterations the loops with a known trip count run in all."""
    if Op.LoopMerge not in flow.opcodes:
        return 0
    total = 0
    for function in flow.functions:
        loops, trips = flow.ctx.analysis(Loops, function), flow.ctx.analysis(TripCounts, function).by_header
        for header in trips:  # a header runs once more than its loop's body, and again for each trip of outer loops
            total += prod(trips[loop.header].count + 1 for loop in loops.around(header) if loop.header in trips)
    return total
