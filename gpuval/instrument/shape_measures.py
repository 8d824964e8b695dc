"""The instruments that only the shape probe has."""

import zlib

from gpuval.instrument.accesses import BUFFERS
from gpuval.instrument.control import Merge, PrivateWord
from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.guards import Guards
from gpuval.instrument.launch import RuntimeArray
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.walker import Visit
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Op, StorageClass
from gpuval.spirv.memory import Footprint, MemoryAccess, operand_position
from gpuval.spirv.reflect.places import POINTED, Place

_LOOP_BUDGET = 20_000
_DIVISIONS = (Op.UDiv, Op.SDiv, Op.UMod, Op.SMod, Op.SRem)
_TEXELS_ACROSS = 4096


class MeasuringGuards(Guards):
    """Guards that also record the highest index into each runtime array, and a checksum of all that were used."""

    def __init__(self, copy: InstrumentedCopy) -> None:
        super().__init__(copy, _LOOP_BUDGET)
        self.highest_indices: dict[RuntimeArray, PrivateWord] = {}
        self.checksum = self.control.counter(Merge.SUM)
        self.control.record(self.iterations, Merge.SUM)

    def note_index(self, array: RuntimeArray, index: Value) -> None:
        if array not in self.highest_indices:
            self.highest_indices[array] = self.control.counter(Merge.MAX)
        highest, index = self.highest_indices[array], self.emit.to_uint(index)
        highest.store(highest.load().at_least(index))
        self._add_to_checksum(index, array.stride, array.place)

    def before(self, visit: Visit) -> None:
        super().before(visit)
        for access in self.copy.accesses.get(visit.original, ()):
            if access.through_image and access.footprint is Footprint.TEXEL:
                position = operand_position(visit.original, "coordinate")
                assert position is not None
                place = min(self.flow.places_of(access.target), default=POINTED)
                for axis, part in enumerate(self.emit.components(self.emit.to_uint(visit.operand(position)))):
                    self._add_to_checksum(part, 1 + _TEXELS_ACROSS * axis, place)

    def after(self, visit: Visit) -> None:
        if visit.opcode == Op.Load:
            self.note_overrun(visit.original)

    def _add_to_checksum(self, index: Value, scale: int, place: Place) -> None:
        mixed = index * (scale * 0x9E3779B1) + zlib.crc32(repr(place).encode())
        self.checksum.add(mixed ^ (mixed >> 13))

    def end_invocation(self) -> None:
        odd_number_of_lane = self.copy.lane.load() * 2 | 1  # so that the sum shows which lane used which index
        self.checksum.store(self.checksum.load() * odd_number_of_lane)


class ShapeTotals(Instrument):
    """The instrument that counts what a kernel wrote, and how often it went wrong. ShapeReading explains each count."""

    def __init__(self, copy: InstrumentedCopy, guards: Guards) -> None:
        super().__init__(copy)
        self._guards, self._output_writes = guards, set(self.flow.output_writes)
        self.opcodes = {*_DIVISIONS, *(each.opcode for each in self._output_writes)}
        self.writes, self.writers, self.stuck, self.sloppy = (self.control.counter(Merge.SUM) for _ in range(4))

    def before(self, visit: Visit) -> None:
        if visit.original in self._output_writes:
            self.writes.add(1)
        elif visit.opcode in _DIVISIONS:
            _dividend, divisor = visit.operands
            if divisor.type.width == 32 and not divisor.constant:
                self.sloppy.add(self.emit.select(divisor.equals(0), 1, 0))

    def end_invocation(self) -> None:
        self.writers.store(self.writes.load().at_most(1))
        self.stuck.store(self._guards.tripped.load().at_most(1))
        self.sloppy.add(self._guards.overran.load().at_most(1))


class FloatRemoval(Instrument):
    """The instrument that leaves out each store of floats to shared memory, so that their arithmetic becomes dead code.

    A load of floats from workgroup memory gives zero. Barriers go too, unless invocations hand each other integers.
    """

    opcodes = (Op.Load, Op.Store, Op.ImageWrite, Op.ControlBarrier)

    def __init__(self, copy: InstrumentedCopy) -> None:
        super().__init__(copy)
        writes = (access for access in self.flow.graph.accesses if access.writes)
        self._shares_integers = any(
            self._find_storage(write) == StorageClass.Workgroup and not self._moves_floats(write) for write in writes
        )

    def _find_storage(self, access: MemoryAccess) -> int | None:
        return self.emit.value(access.target).type.storage

    def _moves_floats(self, access: MemoryAccess) -> bool:
        """Tell whether it is a plain load or store of floats."""
        if access.instruction.opcode not in (Op.Load, Op.Store):
            return False
        pointee = self.emit.element_of(self.emit.value(access.target).type)
        return self.emit.scalar_of(pointee).opcode == Op.TypeFloat

    def before(self, visit: Visit) -> None:
        if self._is_removed(visit):
            result_type = visit.original.type
            visit.drop(self.emit.null(self.emit.type_by_id(result_type)) if result_type else None)

    def _is_removed(self, visit: Visit) -> bool:
        if visit.opcode == Op.ControlBarrier:
            return not self._shares_integers
        if visit.opcode == Op.ImageWrite:
            return True
        (access,) = self.copy.accesses[visit.original]
        storage = self._find_storage(access)
        is_shared = storage == StorageClass.Workgroup or (access.writes and storage in BUFFERS)
        return is_shared and self._moves_floats(access)
