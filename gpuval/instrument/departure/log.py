"""The instrument that logs one invocation's values in the order in which it computes them.

The search for a departure compares two such logs. An *entry* is a number and up to four words of a value, and an
instruction's *slot* (see `slots.py`) says which numbers mark its entries. A *probe* is the code that logs one
instruction. Probes change what a compiler does and can hide its fault, so a copy may have only some of them.
"""

from collections.abc import Collection

from gpuval.instrument.control import InvocationLog, LogRoom
from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.departure.slots import BRANCHES, VALUE_WORDS, LogSlots
from gpuval.instrument.launch import Launch
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.walker import Visit
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Block, Instruction


class ValueLog(Instrument):
    """The instrument that logs each result, stored value and branch. An entry is its slot's number, and then words.

    An instruction that is not probed leaves its entries empty, so logs of different probes can be overlaid.
    """

    def __init__(self, copy: InstrumentedCopy, slots: LogSlots, probes: Collection[int] | None = None) -> None:
        """`probes` are the origins (word offsets in the module) of the instructions to log, or None for all."""
        super().__init__(copy)
        self._slots = slots
        self._log = self.control.log(entry_words=1 + VALUE_WORDS)
        self._probed = set(slots.by_instruction) if probes is None else self._find_probed(probes)
        # By the first block of each function, which is where they are logged.
        self._parameters = {function.blocks[0]: function.parameters for function in self.flow.functions}
        self._zero_unset_values()

    def _find_probed(self, origins: Collection[int]) -> set[Instruction]:
        """Return the instructions with these origins, and the labels that the branches among them can go to."""
        probed = {each for each in self._slots.by_instruction if each.origin in origins and each.opcode != Op.Label}
        for function in self.flow.functions:
            for block in function.blocks:
                if block.terminator in probed:
                    probed.update(map(self.flow.ctx.definition, block.successors()))
        return probed

    def _zero_unset_values(self) -> None:
        """Make zeros of OpUndef and of unset local variables. Two drivers differ in them, though no output may."""
        ctx, can_log = self.emit.ctx, self._slots.find_form
        for declaration in ctx.module.declarations:
            if declaration.opcode == Op.Undef and can_log(declaration.type):
                declaration.opcode = Op.ConstantNull
        code = (each for function in ctx.module.functions for block in function.blocks for each in block.body)
        for instruction in code:
            if instruction.opcode == Op.Undef and can_log(instruction.type):
                # A constant cannot be declared inside a function.
                instruction.opcode, instruction.args = Op.CopyObject, [ctx.constants.null(instruction.type)]
            elif instruction.opcode == Op.Variable:
                pointee, has_initialiser = ctx.types[instruction.type].element, bool(instruction.id_positions)
                if not has_initialiser and can_log(pointee):
                    instruction.args.append(ctx.constants.null(pointee))

    def begin_block(self, block: Block) -> None:
        """Log that the block was entered, and the values that it starts with."""
        phis = [each for each in block.body if each.opcode == Op.Phi]
        for instruction in (block.label, *self._parameters.get(block, ()), *phis):
            self._log_value(instruction)

    def before(self, visit: Visit) -> None:
        """Log the condition of a branch, since no code can follow it."""
        if visit.opcode in BRANCHES:
            self._log_value(visit.original)

    def after(self, visit: Visit) -> None:
        if visit.opcode == Op.Store:
            _pointer, stored, *_ = visit.copy.operand_ids()  # an earlier instrument may have changed what is stored
            self._log_value(visit.original, stored)
        else:
            self._log_value(visit.original)

    def _log_value(self, original: Instruction, value_id: int = 0) -> None:
        """Emit the entries of an instruction's slot, if it has one. `value_id` overrides the slot's own value."""
        slot = self._slots.by_instruction.get(original)
        if not slot:
            return
        if original not in self._probed:
            self._log.count.add(slot.entries)  # skip its entries
            return
        words = self._split_into_words(self.copy.walker.current(value_id or slot.value)) if slot.value else []
        for entry in range(slot.entries):
            self._log.append(slot.number + entry, *words[entry * VALUE_WORDS : (entry + 1) * VALUE_WORDS])

    def _split_into_words(self, value: Value) -> list[Value]:
        """Emit the 32-bit words of a scalar, vector or matrix."""
        if value.type.count:
            return [word for part in self.emit.components(value) for word in self._split_into_words(part)]
        if value.type.opcode == Op.TypeBool:
            return [self.emit.select(value, 1, 0)]
        return self.emit.to_words(value)


def build_logging_copy(slots: LogSlots, launch: Launch, probes: Collection[int] | None = None) -> InstrumentedCopy:
    """Return a copy that only logs. It checks no index and limits no loop, so the input must be a defined one."""
    copy = InstrumentedCopy(slots.flow, launch)
    copy.build([ValueLog(copy, slots, probes)])
    return copy


def make_room_for_lane(copy: InstrumentedCopy, lane: int, depth: int) -> dict[InvocationLog, LogRoom]:
    """Return the space to give a copy's only log in a run, so that it keeps `depth` entries of one invocation."""
    (log,) = copy.control_block.logs
    return {log: LogRoom(depth, lanes=1, first=lane)}
