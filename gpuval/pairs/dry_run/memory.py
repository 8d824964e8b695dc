"""The memory of a dry run.

An invocation's own variables and its outputs hold values. All other memory is shared, and has one fingerprint in each
lane: the `history` of all that the lane has done which others could see. A load from it is a hash of that history.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from gpuval.pairs.dry_run.declared import Declared
from gpuval.pairs.dry_run.lanes import Fingerprint, GaveUpError, digest_in, draw, flags_of, lanes_where, mix, symbol
from gpuval.pairs.dry_run.numbers import Number
from gpuval.pairs.dry_run.values import Cell, Reference, Trail, Value, cells_of
from gpuval.spirv.effects import never_changes
from gpuval.spirv.enums import Decoration, StorageClass

_OWN = (StorageClass.Function, StorageClass.Private, StorageClass.Output)


class Memory:
    """All that one module's lanes have stored."""

    def __init__(self, declared: Declared, trail: Trail) -> None:
        self._declared, self._trail, self._ctx = declared, trail, declared.ctx
        self.own: dict[int, Value] = {}  # by variable
        self.history: Fingerprint = 0
        self.indexed: set[bytes] = set()  # the accesses that could be out of bounds
        self._names: dict[int, int] = {}  # by shared variable

    def is_own(self, pointer: Reference) -> bool:
        return self._ctx.definition(pointer.variable).args[0] in _OWN

    def get_whole(self, variable: int) -> Value:
        """Return the value of one of the invocation's own variables."""
        if variable not in self.own:
            self.own[variable] = self.first_value_of(variable)
        return self.own[variable]

    def first_value_of(self, variable: int) -> Value:
        declaration = self._ctx.definition(variable)
        _storage, *initialiser = declaration.args
        if initialiser:
            return self._declared.value_of(initialiser[0])
        return self._declared.undefined(self._ctx.types[declaration.type].element)

    def load(self, pointer: Reference, lanes: int) -> Value:
        return self.read_part(self.get_whole(pointer.variable), pointer.indices, lanes)

    def store(self, pointer: Reference, value: Value, lanes: int) -> None:
        self.own[pointer.variable] = self.write_part(self.get_whole(pointer.variable), pointer.indices, value, lanes)

    def read_part(self, whole: Value, indices: Sequence[Cell], lanes: int) -> Value:
        if not indices:
            return whole
        result = None
        for index, choosers in self._split_by_index(indices[0], whole, lanes):
            part = self.read_part(whole[index], indices[1:], choosers)
            result = part if result is None else self._trail.choose(choosers, part, result)
        return result

    def write_part(self, whole: Value, indices: Sequence[Cell], value: Value, lanes: int) -> Value:
        if not indices:
            return self._trail.choose(lanes, value, whole)
        parts = list(whole)
        for index, choosers in self._split_by_index(indices[0], whole, lanes):
            parts[index] = self.write_part(parts[index], indices[1:], value, choosers)
        return tuple(parts)

    def _split_by_index(self, index: Cell, whole: Value, lanes: int) -> Iterator[tuple[int, int]]:
        """Yield each element that some of these lanes pick, with those lanes. An unknown index picks any."""
        self._trail.end_at(index.step, lanes)
        unknown_in, count = 0, len(whole)
        for holders, number in index.parts:
            if number.value is None or not 0 <= number.value < count:
                unknown_in |= holders & lanes
            elif holders & lanes:
                yield int(number.value), holders & lanes
        if unknown_in:
            fingerprint = index.number(unknown_in).fingerprint
            # A few lanes do not pick every element, so the constants of a table must agree by themselves.
            numbers = (cell.number(unknown_in) for cell in cells_of(whole))
            constants = (each.fingerprint if each.value is not None else 0 for each in numbers)
            self.note_index(mix(count, *constants, fingerprint), unknown_in)
            picks = draw(fingerprint) % count
            for element in range(count):
                if choosers := lanes_where(picks == element) & unknown_in:
                    yield element, choosers

    def note_index(self, access: Fingerprint, lanes: int) -> None:
        self.indexed.add(digest_in(access, lanes))

    def address_of(self, pointer: Reference, lanes: int) -> Cell:
        """Return a hash of a place in shared memory. That of a member follows from it as `made_from` has it."""
        address = self._name(pointer.variable)
        for index in pointer.indices:
            number = index.number(lanes)
            address = mix(address, number.fingerprint)
            if number.value is None:
                self.note_index(address, lanes)
        return Cell.of(Number(address), self._trail.add([(index.step, lanes) for index in pointer.indices]))

    def may_change(self, pointer: Reference) -> bool:
        return not never_changes(self._ctx, pointer.variable)

    def record(self, event: Fingerprint, lanes: int) -> None:
        """Add something that others could see to the history of these lanes."""
        self.history = np.where(flags_of(lanes), mix(self.history, event), self.history)

    def _name(self, variable: int) -> int:
        if variable not in self._names:
            storage = self._ctx.definition(variable).args[0]
            if storage in _OWN:
                raise GaveUpError("an invocation's own variable is used as shared memory")
            # Only the order of their first use tells workgroup variables of one type apart.
            is_anonymous = storage == StorageClass.Workgroup
            is_anonymous &= self._ctx.decoration(variable, Decoration.Aliased) is None
            number = len([each for each in self._names if self._ctx.definition(each).args[0] == storage])
            shape = self._declared.shapes.declared[variable]
            self._names[variable] = symbol("variable", shape, number if is_anonymous else 0)
        return self._names[variable]
