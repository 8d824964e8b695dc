"""Runs the invocations of a dispatch in another order, to see whether the order of their atomics reaches an output.

No driver can be asked for an order. So the invocations swap their ids, within a workgroup and between workgroups.
"""

from gpuval.instrument.control import PrivateWord
from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.numbering import WorkgroupNumbering, flatten
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.walker import Visit
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import BuiltIn, Op

# Values of the parameter "order". The lowest bit mirrors each axis, and the others say how far it is then rotated.
ORDERS = (1, 2, 7)
MORE_ORDERS = (3, 10, 22, 35)
_COMPONENTS_OF_IDS = {
    BuiltIn.GlobalInvocationId: 3,
    BuiltIn.LocalInvocationId: 3,
    BuiltIn.WorkgroupId: 3,
    BuiltIn.LocalInvocationIndex: 1,
}


class Reordering(Instrument):
    """The instrument that gives each invocation the ids of another."""

    def __init__(self, copy: InstrumentedCopy) -> None:
        super().__init__(copy)
        has_atomics = any(access.atomic for access in self.flow.graph.accesses)
        self.used = self.flow.interface.entry.has_workgroups and has_atomics and not copy.launch.serial
        self.opcodes = (Op.Load,) if self.used else ()
        builtins = self.flow.interface.builtins
        read = [which for which in _COMPONENTS_OF_IDS if which in builtins] if self.used else []
        self._builtin_of = {builtins[which]: which for which in read}  # by the id of its variable
        self._new_ids = {which: [PrivateWord(self.emit) for _ in range(_COMPONENTS_OF_IDS[which])] for which in read}

    def begin_invocation(self) -> None:
        numbering = self.copy.numbering
        if not (self.used and isinstance(numbering, WorkgroupNumbering)):
            return
        sizes = self.flow.interface.local_size
        local_id, group_id, global_id = [], [], []
        for old_id, groups, size in zip(numbering.load_global_id(), numbering.load_group_counts(), sizes, strict=True):
            local_id.append(self._permute(old_id % size, self.emit.word(size)))
            group_id.append(self._permute(old_id // size, groups))
            global_id.append(group_id[-1] * size + local_id[-1])
        values = {
            BuiltIn.GlobalInvocationId: global_id,
            BuiltIn.LocalInvocationId: local_id,
            BuiltIn.WorkgroupId: group_id,
            BuiltIn.LocalInvocationIndex: [flatten(local_id, sizes)],
        }
        for which, words in self._new_ids.items():
            for word, value in zip(words, values[which], strict=True):
                word.store(value)

    def _permute(self, place: Value, places: Value) -> Value:
        """Emit the place along one axis that the host's order moves this one to."""
        order = self.control.parameter("order").load()
        place = self.emit.select((order & 1).differs(0), places - 1 - place, place)
        return (place + (order >> 1)) % places

    def after(self, visit: Visit) -> None:
        emit = self.emit
        variable, indices = self.flow.origin(visit.original.operand_ids()[0])
        if variable.id not in self._builtin_of:
            return
        words = self._new_ids[self._builtin_of[variable.id]]
        new_id = emit.join([emit.bitcast(word.load(), visit.result.scalar) for word in words])
        if indices:
            new_id = emit(Op.VectorExtractDynamic, new_id, emit.value(indices[0]), type=new_id.scalar)
        visit.replace_result(new_id)
