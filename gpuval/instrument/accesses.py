"""Logs each access to memory that invocations share.

Each invocation has a stretch of the log to itself. A shared counter would need an atomic and a branch at every access,
and those take lavapipe longer to compile than all the rest of a kernel.
"""

from math import prod
from typing import NamedTuple

from msgspec import Struct

from gpuval.instrument.emit import IdEmitter, WordBuffer
from gpuval.instrument.launch import Launch
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op, StorageClass
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.reflect.places import POINTED, Place

ENTRY_WORDS = 3  # 1 + the access's number, with the barriers passed above it; the address; a hash of the value stored
MAX_ENTRIES = 1 << 17
# The kinds of access. Any other is the opcode of an atomic whose order among its like does not matter.
READ, WRITE, ATOMIC_READ, ORDERED_ATOMIC = range(4)
_COMMUTATIVE = {Op.AtomicISub: Op.AtomicIAdd, Op.AtomicIIncrement: Op.AtomicIAdd, Op.AtomicIDecrement: Op.AtomicIAdd}
_COMMUTATIVE |= {op: op for op in (Op.AtomicIAdd, Op.AtomicAnd, Op.AtomicOr, Op.AtomicXor)}
_COMMUTATIVE |= {op: op for op in (Op.AtomicSMin, Op.AtomicSMax, Op.AtomicUMin, Op.AtomicUMax)}
BUFFERS = (StorageClass.Uniform, StorageClass.StorageBuffer, StorageClass.PhysicalStorageBuffer)
_STORES: dict[int, int] = {Op.Store: 1, Op.ImageWrite: 2}  # with the place of the value
_MAX_SPAN = 64
_DESCRIPTOR_APART = 1 << 26  # the addresses of the buffers of one array
_FEWEST_GROUPS = 16  # that are logged, for buffers; races there may be between any two


class SharedAccess(Struct, frozen=True):
    """One instruction that reads or writes memory which invocations share."""

    instruction: Instruction
    space: int
    kind: int
    reads: bool  # what may never have been written
    span: int  # in the smallest scalars of its space


class LogRoom(NamedTuple):
    """Where a log lies in the control buffer. It has `depth` entries for each of the first `lanes` invocations."""

    start: int = 0
    depth: int = 0
    lanes: int = 0

    @property
    def end(self) -> int:
        return self.start + ENTRY_WORDS * self.depth * self.lanes


class AccessLog:
    """The instrument that logs accesses either to workgroup memory, or to buffers and images that are written."""

    def __init__(self, emit: IdEmitter, flow: Flow, barriers: int, of_workgroup: bool, values: bool = True) -> None:
        """`barriers` is the counter of those passed. Without `values`, every hash is 0, which stands for unknown."""
        self._values = values
        self.emit, self.flow, self.of_workgroup = emit, flow, of_workgroup
        self.accesses: list[SharedAccess] = []
        self.incomplete = False  # some access goes through a pointer that could not be followed
        self.count = emit.counter()  # of this invocation's accesses, logged or not
        self._spaces: dict[Place | int, int] = {}
        self._function, self._barriers = emit.ctx.fresh_id(), barriers
        self._start, self._depth = emit.counter(), emit.counter()

    def visit(self, original: Instruction) -> None:
        opcode, ctx = original.opcode, self.flow.ctx
        if opcode in (Op.Load, Op.AtomicLoad, Op.ImageRead):
            self._record(original, original.args[0], ATOMIC_READ if opcode == Op.AtomicLoad else READ, True)
        elif opcode == Op.AtomicStore:
            self._record(original, original.args[0], ORDERED_ATOMIC, False)
        elif opcode in (Op.Store, Op.ImageWrite, Op.CopyMemory):
            if opcode == Op.CopyMemory:
                self._record(original, original.args[1], READ, True)
            self._record(original, original.args[0], WRITE, False)
        elif OP_CLASSES[opcode] == "Atomic" or "Atomic" in original.name:
            # Once its result is used, even an addition tells which invocation came first.
            used = any(ctx.function_of(user) for user in ctx.users(original.id))
            kind = ORDERED_ATOMIC if used else _COMMUTATIVE.get(opcode, ORDERED_ATOMIC)
            self._record(original, original.args[0], kind, used or opcode != Op.AtomicExchange)

    def _record(self, at: Instruction, pointer: int, kind: int, reads: bool) -> None:
        flow, emit = self.flow, self.emit
        storage, (root, indices) = flow.ctx.type_of(pointer).storage, flow.origin(pointer)
        texel = (
            at if at.opcode in (Op.ImageRead, Op.ImageWrite) else root if root.opcode == Op.ImageTexelPointer else None
        )
        if self.of_workgroup:
            if storage != StorageClass.Workgroup:
                return
        elif not ((texel or storage in BUFFERS) and flow.places_of(pointer) & flow.written):
            return
        space: Place | int = min(flow.places_of(pointer), default=root.id)
        unit = self._unit(space)
        span = 1 if texel else min(self._units(flow.ctx.type_of(pointer).element, unit), _MAX_SPAN)
        if texel:
            address = self._texel_address(texel.args[1])
        elif space == POINTED:
            low = emit(Op.CompositeExtract, emit.uint, emit(Op.Bitcast, emit.vector(emit.uint, 2), pointer), 0)
            address = emit(Op.ShiftRightLogical, emit.uint, low, emit.word(2))
        elif root.opcode == Op.Variable:
            address = self._address(root, indices, unit)
        else:
            self.incomplete = True
            return
        initialised = root.opcode == Op.Variable and len(root.args) > 1
        number = self._spaces.setdefault(space, len(self._spaces))
        self.accesses.append(SharedAccess(at, number, kind, reads and not initialised, span))
        emit(Op.FunctionCall, emit.void, self._function, emit.word(len(self.accesses)), address, self._hash(at))

    def _hash(self, at: Instruction) -> int:
        emit, ctx = self.emit, self.flow.ctx
        type_ = ctx.type_of(at.args[_STORES[at.opcode]]) if at.opcode in _STORES else None
        if not (self._values and type_ and type_.opcode != Op.TypeMatrix and ctx.types.scalar(type_.id).width == 32):
            return emit.word(0)
        total = emit.word(1)
        for part in emit.components(at.args[_STORES[at.opcode]], type_.id):
            word = part if ctx.types.scalar(type_.id).id == emit.uint else emit(Op.Bitcast, emit.uint, part)
            total = emit(Op.IAdd, emit.uint, emit(Op.IMul, emit.uint, total, emit.word(0x9E3779B1)), word)
        return total

    def _unit(self, space: Place | int) -> int:
        """The bytes of the smallest scalar among the views of a buffer, or 0 where each scalar counts as one."""
        views = [each for each in self.flow.interface.resources if self.flow.places[each.variable] == space]
        if len(views) < 2 or views[0].kind != "storage_buffer":
            return 0
        return min(field.itemsize for view in views for field in self.flow.layout.fields(view.type, ""))

    def _units(self, type_id: int, unit: int) -> int:
        return sum(
            field.size * (field.itemsize // unit if unit else 1) for field in self.flow.layout.fields(type_id, "")
        )

    def _scaled(self, address: int, index: int, type_id: int, scale: int) -> int:
        emit = self.emit
        step = emit(Op.IMul, emit.uint, emit.to_uint(index, type_id), emit.word(scale % 2**32))
        return emit(Op.IAdd, emit.uint, address, step)

    def _texel_address(self, coordinate: int) -> int:
        type_ = self.flow.ctx.type_of(coordinate)
        address = self.emit.word(0)
        for at, part in enumerate(self.emit.components(coordinate, type_.id)[:3]):
            address = self._scaled(address, part, type_.element or type_.id, 4096**at)
        return address

    def _address(self, root: Instruction, indices: list[int], unit: int) -> int:
        """Counts scalars, not bytes, since workgroup memory has no layout."""
        flow, ctx = self.flow, self.flow.ctx
        type_, address, fixed = ctx.types[ctx.types[root.type].element], self.emit.word(0), 0
        for at, index in enumerate(indices):
            if type_.opcode == Op.TypeStruct:
                member = flow.layout.integer(index)
                fixed += sum(self._units(earlier, unit) for earlier in type_.members[:member])
                type_ = ctx.types[type_.members[member]]
            else:
                type_ = ctx.types[type_.element]
                scale = _DESCRIPTOR_APART if at == 0 and root.id in flow.places else self._units(type_.id, unit)
                address = self._scaled(address, index, ctx.type_of(index).id, scale)
        return self.emit(Op.IAdd, self.emit.uint, address, self.emit.word(fixed % 2**32))

    def emit_function(self, control: WordBuffer, spare: int, looped: bool) -> None:
        """What does not fit goes to the words at `spare`."""
        emit = self.emit
        number, address, stored = emit.begin_function(self._function, emit.uint, emit.uint, emit.uint)
        before = emit(Op.Load, emit.uint, self.count)
        emit.update(self.count, Op.IAdd, emit.word(1))
        fits = emit(Op.ULessThan, emit.bool, before, emit(Op.Load, emit.uint, self._depth))
        entry = emit(Op.IMul, emit.uint, before, emit.word(ENTRY_WORDS))
        entry = emit(Op.IAdd, emit.uint, entry, emit(Op.Load, emit.uint, self._start))
        entry = emit(Op.Select, emit.uint, fits, entry, emit.word(spare))
        tag = emit(Op.IAdd, emit.uint, emit(Op.Load, emit.uint, self._barriers), number)
        rows = [(emit.word(at), value) for at, value in enumerate((tag, address, stored)[: 2 + self._values])]
        for at, value in emit.each(rows, looped):
            emit(Op.Store, 0, control.indexed(emit(Op.IAdd, emit.uint, entry, at)), value)
        emit.end_function()

    def begin(self, control: WordBuffer, room_word: int, place: int) -> None:
        """`place` is the invocation's number when they are counted workgroup by workgroup."""
        emit = self.emit
        start, depth, lanes = (control.load(room_word + at) for at in range(len(LogRoom._fields)))
        offset = emit(Op.IMul, emit.uint, emit(Op.IMul, emit.uint, place, depth), emit.word(ENTRY_WORDS))
        emit(Op.Store, 0, self._start, emit(Op.IAdd, emit.uint, start, offset))
        logged = emit(Op.ULessThan, emit.bool, place, lanes)
        emit(Op.Store, 0, self._depth, emit(Op.Select, emit.uint, logged, depth, emit.word(0)))

    def room(self, start: int, depth: int, launch: Launch) -> LogRoom:
        """As deep as is asked and fits. Where all does not, it is the last workgroups that go unlogged."""
        if not (self.accesses and depth):
            return LogRoom(start)
        size = prod(self.flow.interface.local_size)
        fewest = min(launch.lanes, size if self.of_workgroup else max(size, 16) * _FEWEST_GROUPS)
        most = MAX_ENTRIES if self._values or not self.of_workgroup else MAX_ENTRIES // 8  # a probe runs very often
        depth = max(1, min(depth, most // fewest))
        return LogRoom(start, depth, min(launch.lanes, max(1, most // depth // size) * size))
