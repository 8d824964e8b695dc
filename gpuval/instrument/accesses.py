"""Logs each access to memory that invocations share, so that the host can look for races (races.py).

An entry of the log says which access it was, how many barriers the invocation had passed, and the address. What is the
same each time that an instruction runs stays on the host, in a SharedAccess.

A space is one variable or resource, and has addresses of its own. They count scalars and not bytes, since workgroup
memory has no layout. Where several variables are views of one buffer, they count its smallest scalar: the unit.
Memory that is reached by device addresses is the one space POINTED, whose addresses count 32-bit words.

If some barrier makes invocations wait but does not release this log's memory (releases.py), the log also has an entry
for the first barrier that releases each write.
"""

from math import ceil, prod

from msgspec import Struct

from gpuval.instrument.barriers import Barriers
from gpuval.instrument.control import LogRoom, PrivateWord
from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.launch import Launch
from gpuval.instrument.matrices import find_matrix_lines
from gpuval.instrument.outside_reads import is_outside_image
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.releases import find_releases, find_storage_bit, is_released_at_every_wait, to_all_scopes
from gpuval.instrument.subgroups import WITH_SUBGROUPS
from gpuval.instrument.walker import Visit
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.edit.emitter import Callee
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import BuiltIn, Capability, Op, Scope, StorageClass
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.memory import Footprint, MemoryAccess
from gpuval.spirv.reflect.places import POINTED, Place

# The words of an entry. The tag is 1 + the access's index in `accesses`, plus `Barriers.passed`. The detail is a hash
# of the value stored, or 0 for unknown. For a cooperative matrix it is the stride, or NOT_LEADER. Only a shader with
# subgroup barriers has the last word, which `Barriers.emit_subgroup_word` gives.
TAG, ADDRESS, DETAIL, SUBGROUP = range(4)
OUTSIDE_IMAGE = 0xFFFF_FFFF  # the address of any texel that the image lacks. A write to one is discarded.
NOT_LEADER = 0xFFFF_FFFF  # all of a subgroup access a matrix together, and only its first invocation's entry counts
MAX_ENTRIES = 1 << 17  # of one log, over all invocations
_MAX_QUICK_ENTRIES = MAX_ENTRIES // 8  # for workgroup memory in the shape probe, which runs very often
# The kinds of access. An ORDERED_ATOMIC gives other results in another order, as an exchange does. Any further kind is
# the opcode of an atomic that commutes with its like, as an addition whose result is not used does. A RELEASE is
# a barrier, and touches nothing.
READ, WRITE, ATOMIC_READ, ORDERED_ATOMIC, RELEASE = range(5)
_COMMUTING_KINDS: dict[int, int] = {
    **dict.fromkeys((Op.AtomicIAdd, Op.AtomicISub, Op.AtomicIIncrement, Op.AtomicIDecrement), Op.AtomicIAdd),
    **{opcode: opcode for opcode in (Op.AtomicAnd, Op.AtomicOr, Op.AtomicXor)},
    **{opcode: opcode for opcode in (Op.AtomicSMin, Op.AtomicSMax, Op.AtomicUMin, Op.AtomicUMax)},
}
BUFFERS = (StorageClass.Uniform, StorageClass.StorageBuffer, StorageClass.PhysicalStorageBuffer)
_MAX_SPAN = 64  # the addresses that count of one load or store of a large struct or array
_DESCRIPTORS_APART = 1 << 26  # the addresses of the buffers of one array
_TEXELS_ACROSS = 4096  # on each axis, in the address of a texel
_HASH_FACTOR = 0x9E3779B1  # a prime near 2**32 over the golden ratio, as in multiplicative hashing
# A race in a buffer may be between any two workgroups, so its log covers at least so many, of at least this size.
_FEWEST_GROUPS, _SMALLEST_GROUP = 16, 16


class SharedAccess(Struct, frozen=True):
    """One read or write, by one instruction, of memory that invocations share."""

    instruction: Instruction
    space: int  # the number of the variable or resource
    kind: int  # READ, WRITE and so on
    reads: bool  # whether it would see memory that nothing has written
    span: int  # the addresses in a row that it covers
    lines: int = 0  # for a cooperative matrix: how many such spans, a stride apart
    storage_bit: int = 0  # of Semantics
    is_private: bool = False  # as MemoryAccess has it
    releases: int = 0  # of a RELEASE


def trace_to_variable(flow: Flow, pointer: int) -> tuple[Instruction, list[int]]:
    """Like `flow.origin`, but look through a function's parameter if every call passes the same whole variable."""
    root, indices = flow.origin(pointer)
    if root.opcode == Op.FunctionParameter and (function := flow.ctx.function_of(root)):
        position = 1 + function.parameters.index(root)  # a call's first operand is the function
        origins = [trace_to_variable(flow, call.args[position]) for call in flow.calls[function.id]]
        variables = {variable for variable, _ in origins}
        if len(variables) == 1 and not any(outer_indices for _, outer_indices in origins):
            root = variables.pop()
    return root, list(indices)


class AccessLog(Instrument):
    """The instrument that logs accesses either to workgroup memory, or to buffers and images that are written."""

    def __init__(self, copy: InstrumentedCopy, barriers: Barriers, of_workgroup: bool, hashes: bool = True) -> None:
        """Without `hashes`, it does not log what is stored."""
        super().__init__(copy)
        self.of_workgroup, self._barriers, self._hashes = of_workgroup, barriers, hashes
        self.has_subgroup_words = barriers.counts_subgroup_barriers
        entry_words = 1 + (SUBGROUP if self.has_subgroup_words else DETAIL)
        self.entries = self.control.log(entry_words, by_workgroup=True, loops_over_stores=True)
        self.accesses: list[SharedAccess] = []
        self.unfollowed: list[Instruction] = []  # these may touch the memory too, but it is not known where
        # A space is known by its resource's Place, or else by its variable's id.
        self._spaces: dict[Place | int, int] = {}  # the number of each
        self._units: dict[Place | int, int] = {}  # the cache of `_find_unit`
        self._writers: dict[int, Callee] = {}  # the cache of `_find_writer`
        # Whether the shader has any memory of this log's kind.
        self.has_memory = self.flow.has_workgroup_memory if of_workgroup else bool(self.flow.written)
        self._unknown = set(self.flow.graph.unknown if self.has_memory else ())  # their effect on memory is not known
        self.opcodes = {each.opcode for each in (*copy.accesses, *self._unknown)} if self.has_memory else set()
        self._written_bits = self._find_written_storage() if Op.ControlBarrier in self.flow.opcodes else 0
        self.has_releases = not is_released_at_every_wait(self.flow, self._written_bits)
        if self.has_releases:
            self._unreleased = PrivateWord(self.emit)  # the releases that this invocation's writes still lack
            self.opcodes |= {Op.ControlBarrier, Op.MemoryBarrier}

    def _find_written_storage(self) -> int:
        """Return the bits of Semantics for the storage classes of this log that the shader writes."""
        writes = (each for each in self.flow.graph.accesses if each.writes and self._is_shared(each.target))
        return sum({find_storage_bit(self.flow, write) for write in writes})

    def _log_release(self, barrier: Instruction) -> None:
        """Emit an entry for a barrier, but only where it releases a write. A loop's barriers would fill the log."""
        releases = find_releases(self.flow, barrier) & to_all_scopes(self._written_bits)
        if not releases:
            return
        self.accesses.append(SharedAccess(barrier, space=0, kind=RELEASE, reads=False, span=0, releases=releases))
        unreleased = self._unreleased.load()
        with self.emit.if_((unreleased & releases).differs(0)):
            self._write_entry(self.emit.word(0))
            self._unreleased.store(unreleased & ~releases)

    def before(self, visit: Visit) -> None:
        original = visit.original
        if visit.opcode in (Op.ControlBarrier, Op.MemoryBarrier):
            self._log_release(original)
        for access in self.copy.accesses.get(original, ()):
            if self._is_shared(access.target):
                was_logged = self._log(visit, access)
                if not was_logged:
                    self.unfollowed.append(original)
        if original in self._unknown:
            operands = self.emit.wrap(original).operands
            if any(self._is_shared(operand.id) for operand in operands):
                self.unfollowed.append(original)

    def _is_shared(self, target: int) -> bool:
        """Tell whether a pointer or an image leads to the memory that this log is for."""
        type = self.emit.value(target).type
        if self.of_workgroup:
            return type.storage == StorageClass.Workgroup
        is_resource = type.opcode == Op.TypeImage or type.storage in (*BUFFERS, StorageClass.Image)
        return is_resource and not self.flow.places_of(target).isdisjoint(self.flow.written)

    def _log(self, visit: Visit, access: MemoryAccess) -> bool:
        """Emit the entry for an access. Return False if the addresses that it covers cannot be worked out."""
        root, indices = trace_to_variable(self.flow, access.target)
        space: Place | int = min(self.flow.places_of(access.target), default=root.id)
        unit = self._find_unit(space)
        if access.footprint is Footprint.TEXEL:
            self._append(access, space, span=1, address=self._emit_texel_address(visit, access))
            return True
        if access.footprint not in (Footprint.POINTEE, Footprint.MATRIX):
            return False
        pointee = self.flow.ctx.type_of(access.target).element
        if space == POINTED:
            address = self._emit_device_address(access.target)
        elif root.opcode == Op.Variable:
            address = self._emit_address(root, indices, unit)
        else:
            return False
        if access.footprint is Footprint.MATRIX:
            return self._log_matrix(access, space, address, self._count_addresses(pointee, unit))
        self._append(access, space, min(self._count_addresses(pointee, unit), _MAX_SPAN), address)
        return True

    def _log_matrix(self, access: MemoryAccess, space: Place | int, address: Value, pointee_span: int) -> bool:
        """Emit one entry for a whole cooperative matrix, which the host expands by its stride."""
        emit, lines = self.emit, find_matrix_lines(self.flow, access)
        if not (lines and lines.scope == Scope.Subgroup and emit.ctx.module.version >= WITH_SUBGROUPS):
            return False
        if space == POINTED:  # such addresses count words
            if lines.pointee_bytes % 4:
                return False
            pointee_span = lines.pointee_bytes // 4
        emit.ctx.add_capability(Capability.GroupNonUniform)
        is_leader = emit.load(emit.builtin_input(BuiltIn.SubgroupLocalInvocationId, emit.uint)).equals(0)
        stride = emit.to_uint(self.copy.walker.current(access.stride)) * pointee_span
        span = ceil(lines.line_bytes * pointee_span / lines.pointee_bytes)
        self._append(access, space, span, address, lines.number, emit.select(is_leader, stride, NOT_LEADER))
        return True

    def _append(
        self,
        access: MemoryAccess,
        space: Place | int,
        span: int,
        address: Value,
        lines: int = 0,
        detail: Value | None = None,
    ) -> None:
        """Add a SharedAccess, and emit the writing of its entry. The detail is by default a hash of what it stores."""
        kind, reads = self._classify(access)
        number = self._spaces.setdefault(space, len(self._spaces))
        storage_bit = find_storage_bit(self.flow, access)
        self.accesses.append(
            SharedAccess(access.instruction, number, kind, reads, span, lines, storage_bit, access.is_private)
        )
        if self._hashes and not detail:
            detail = self._emit_hash(access)
        self._write_entry(address, detail)
        if self.has_releases and access.writes:
            self._unreleased.set_bits(to_all_scopes(storage_bit))

    def _write_entry(self, address: Value, detail: Value | None = None) -> None:
        """Emit the writing of an entry for the latest of `accesses`."""
        words = [address, detail] if detail else [address]
        if self.has_subgroup_words:
            words = [address, detail or self.emit.word(0), self._barriers.emit_subgroup_word()]
        self.emit.call(self._find_writer(len(words)), len(self.accesses), *words)

    def _find_writer(self, words_after_tag: int) -> Callee:
        """Return the shader function that appends an entry, given an access's number and the words after the tag."""
        emit = self.emit
        if words_after_tag not in self._writers:
            self._writers[words_after_tag] = emit.declare_function(*[emit.uint] * (1 + words_after_tag))
            with emit.define(self._writers[words_after_tag]) as (number, *words):
                self.entries.append_inline(self._barriers.passed.load() + number, *words)
        return self._writers[words_after_tag]

    def _classify(self, access: MemoryAccess) -> tuple[int, bool]:
        """Return the kind of an access, and whether it can see memory that nothing has written."""
        ctx, instruction = self.flow.ctx, access.instruction
        root, _ = trace_to_variable(self.flow, access.target)
        has_initialiser = root.opcode == Op.Variable and bool(root.operand_ids())
        reads = access.reads and not has_initialiser
        if not access.atomic:
            return (WRITE if access.writes else READ), reads
        if not access.writes:
            return ATOMIC_READ, reads
        # Once its result is used, even an addition tells which invocation came first.
        if instruction.id and any(ctx.function_of(user) for user in ctx.users(instruction.id)):
            return ORDERED_ATOMIC, reads
        kind = _COMMUTING_KINDS.get(instruction.opcode, ORDERED_ATOMIC)
        return kind, reads and instruction.opcode != Op.AtomicExchange

    def _emit_hash(self, access: MemoryAccess) -> Value:
        """Emit a hash of the value that a plain store of 32-bit numbers writes, or else 0."""
        emit = self.emit
        value = emit.value(access.value) if access.value and not access.atomic else None
        if not value or value.type.opcode == Op.TypeMatrix or value.scalar.width != 32:
            return emit.word(0)
        total = emit.word(1)
        for part in emit.components(value):
            total = total * _HASH_FACTOR + emit.to_uint(part)
        return total

    # Addresses

    def _find_unit(self, space: Place | int) -> int:
        """Return the bytes of the smallest scalar among a buffer's several views, or 0 if any scalar counts as 1."""
        if space not in self._units:
            flow = self.flow
            views = [each for each in flow.interface.resources if flow.places[each.variable] == space]
            self._units[space] = 0
            if len(views) > 1 and views[0].kind == "storage_buffer":
                self._units[space] = min(
                    field.itemsize for view in views for field in flow.layout.fields(view.type, "")
                )
        return self._units[space]

    def _count_addresses(self, type_id: int, unit: int) -> int:
        """Return how many addresses a value of this type covers."""
        fields = self.flow.layout.fields(type_id, "")
        return sum(field.size * (field.itemsize // unit if unit else 1) for field in fields)

    def _emit_texel_address(self, visit: Visit, access: MemoryAccess) -> Value:
        emit = self.emit
        address, *further_axes = emit.components(emit.to_uint(emit.value(access.coordinate)))[:3]
        for axis, part in enumerate(further_axes, 1):
            address += part * _TEXELS_ACROSS**axis
        if access.writes and (outside := is_outside_image(self.copy, visit, access)):
            return emit.select(outside, OUTSIDE_IMAGE, address)
        return address

    def _emit_device_address(self, pointer: int) -> Value:
        """Emit the address, in words, of a pointer into a physical storage buffer. Only its low 32 bits count."""
        emit = self.emit
        halves = emit(Op.Bitcast, emit.value(pointer), type=emit.vector(emit.uint, 2))
        return emit.extract(halves, 0) >> 2

    def _emit_address(self, variable: Instruction, indices: list[int], unit: int) -> Value:
        """Emit the address that the indices of an access chain lead to, as if the variable were tightly packed."""
        emit = self.emit
        indexed = emit.element_of(emit.type_by_id(variable.type))  # the type that the next index goes into
        address = emit.word(0)  # what arrays and vectors add, at run time
        fixed = 0  # what struct members add
        for depth, index in enumerate(indices):
            if indexed.opcode == Op.TypeStruct:
                member = self.flow.layout.integer(index)
                fixed += sum(self._count_addresses(earlier, unit) for earlier in indexed.members[:member])
                indexed = emit.element_of(indexed, member)
            else:
                indexed = emit.element_of(indexed)
                picks_descriptor = depth == 0 and variable.id in self.flow.places
                step = _DESCRIPTORS_APART if picks_descriptor else self._count_addresses(indexed.id, unit)
                address += emit.to_uint(emit.value(index)) * step
        return address + fixed if fixed else address

    def make_room(self, depth: int, launch: Launch) -> LogRoom:
        """Return room for `depth` entries for each invocation, as far as the limit on entries allows.

        To stay within it, the last workgroups go unlogged. Only when few are left does the log get shallower.
        """
        if not (self.accesses and depth):
            return LogRoom()
        group_size = prod(self.flow.interface.local_size)
        if self.of_workgroup:
            fewest_lanes = group_size
            most_entries = MAX_ENTRIES if self._hashes else _MAX_QUICK_ENTRIES
        else:
            fewest_lanes = max(group_size, _SMALLEST_GROUP) * _FEWEST_GROUPS
            most_entries = MAX_ENTRIES
        deepest = most_entries // min(fewest_lanes, launch.lanes)
        depth = max(1, min(depth, deepest))
        groups = max(1, most_entries // depth // group_size)
        return LogRoom(depth, lanes=min(launch.lanes, groups * group_size))
