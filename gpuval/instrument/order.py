"""Runs the invocations of a dispatch in another order, to see whether the order of their atomics reaches an output.

No driver can be asked for an order. So the invocations swap their ids, within a workgroup and between workgroups.
"""

from gpuval.instrument.emit import IdEmitter
from gpuval.instrument.launch import Launch
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import BuiltIn, Op
from gpuval.spirv.ir.module import Instruction

# The lowest bit mirrors each axis, and the others say by how many places it is then rotated.
ORDERS = (1, 2, 7)
MORE_ORDERS = (3, 10, 22, 35)
_IDS = (BuiltIn.GlobalInvocationId, BuiltIn.LocalInvocationId, BuiltIn.WorkgroupId, BuiltIn.LocalInvocationIndex)


class Reordering:
    """The instrument that gives each invocation the ids of another."""

    def __init__(self, emit: IdEmitter, flow: Flow, launch: Launch) -> None:
        self.emit, self.flow = emit, flow
        self.order = emit.counter()
        atomics = any("Atomic" in i.name for i in flow.code)
        self.used = flow.interface.entry.has_workgroups and atomics and not launch.serial
        builtins = flow.interface.builtins
        self._read = {builtins[which]: which for which in _IDS if which in builtins and self.used}
        self._ids = {which: [emit.counter() for _ in range(3)] for which in self._read.values()}

    def begin(self, position: list[int], groups: list[int]) -> None:
        emit, sizes = self.emit, self.flow.interface.local_size

        def scaled(high: int, scale: int, low: int) -> int:
            return emit(Op.IAdd, emit.uint, emit(Op.IMul, emit.uint, high, emit.word(scale)), low)

        local = [
            self._moved(emit(Op.UMod, emit.uint, at, emit.word(n)), emit.word(n))
            for at, n in zip(position, sizes, strict=True)
        ]
        group = [
            self._moved(emit(Op.UDiv, emit.uint, at, emit.word(n)), many)
            for at, n, many in zip(position, sizes, groups, strict=True)
        ]
        index = scaled(scaled(local[2], sizes[1], local[1]), sizes[0], local[0])
        values = dict(zip(_IDS, (list(map(scaled, group, sizes, local)), local, group, [index]), strict=True))
        for which, counters in self._ids.items():
            for counter, value in zip(counters, values[which], strict=False):
                emit(Op.Store, 0, counter, value)

    def _moved(self, place: int, places: int) -> int:
        emit = self.emit
        order = emit(Op.Load, emit.uint, self.order)
        mirrored = emit(Op.INotEqual, emit.bool, emit(Op.BitwiseAnd, emit.uint, order, emit.word(1)), emit.word(0))
        last = emit(Op.ISub, emit.uint, places, emit.word(1))
        place = emit(Op.Select, emit.uint, mirrored, emit(Op.ISub, emit.uint, last, place), place)
        place = emit(Op.IAdd, emit.uint, place, emit(Op.ShiftRightLogical, emit.uint, order, emit.word(1)))
        return emit(Op.UMod, emit.uint, place, places)

    def after(self, original: Instruction) -> int:
        """The id to use in place of a load of one of the invocation's ids, or 0."""
        if not self._read or original.opcode != Op.Load:
            return 0
        emit, (root, indices) = self.emit, self.flow.origin(original.args[0])
        if root.id not in self._read:
            return 0
        scalar = emit.ctx.types.scalar(original.type).id
        parts = [emit(Op.Load, emit.uint, counter) for counter in self._ids[self._read[root.id]]]
        parts = [part if scalar == emit.uint else emit(Op.Bitcast, scalar, part) for part in parts]
        if scalar == original.type and not indices:
            return parts[0]
        whole = emit(Op.CompositeConstruct, emit.vector(scalar, 3), *parts)
        return emit(Op.VectorExtractDynamic, scalar, whole, indices[0]) if indices else whole
