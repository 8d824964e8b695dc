"""Makes one instruction of a module compute as its counterpart in another module does. That is a *graft*.

If the original with one graft gives the very value that is wrong in the rewrite, that instruction is where the rewrite
goes wrong. One copy holds all the grafts, and the host switches on one for each run.

A graft repeats the counterpart's operation on this module's operands, and so holds in every invocation and iteration.
Where that cannot be written down, the graft is only the value that the counterpart gave in the logged invocation.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from gpuval.compare.arrays import Array
from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.definedness import Run, data_from
from gpuval.instrument.departure.counterparts import Counterparts
from gpuval.instrument.departure.history import list_value_operands
from gpuval.instrument.guards import Guards
from gpuval.instrument.influence import JobData
from gpuval.instrument.launch import Inputs, Launch
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.walker import Visit
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.edit.context import GLSL
from gpuval.spirv.edit.values import Value
from gpuval.spirv.effects import PURE_CLASSES
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.ir.types import Type

CHOSEN = "graft"  # the parameter that holds 1 + the index of the graft that is on, or 0
_STORED_VALUE = 1  # its position among the operands of OpStore
Graft = TypeVar("Graft")


def repeats_operation(pair: Counterparts, their_flow: Flow) -> bool:
    """Tell whether a pair's graft is the counterpart's operation, and not only the value that it gave."""
    instruction, ours, theirs = pair.theirs.instruction, pair.ours.execution, pair.theirs.execution
    extended = their_flow.ctx.extended(instruction)
    is_pure = extended[0] == GLSL if extended else OP_CLASSES[instruction.opcode] in PURE_CLASSES
    if pair.by_structure or not is_pure or ours.result is None or None in pair.theirs.operands:
        return False
    # Each constant must have a type that our instruction names, and the sign of an integer may matter to an opcode.
    our_types = {_describe_type(each) for each in (*ours.operands, ours.result) if each is not None}
    their_types = {_describe_type(each) for each in (*theirs.operands, theirs.result) if each is not None}
    return their_types <= our_types and theirs.result is not None and theirs.result.dtype == ours.result.dtype


def _describe_type(value: Array) -> tuple[str, tuple[int, ...]]:
    return value.dtype.str, value.shape


class Grafts(Instrument):
    """The instrument that replaces the value of one instruction, which the host chooses, by that of its graft."""

    def __init__(self, copy: InstrumentedCopy, pairs: Sequence[Counterparts], their_flow: Flow) -> None:
        super().__init__(copy)
        self._their_flow = their_flow
        self._chosen = self.control.parameter(CHOSEN)
        self._pairs: dict[Instruction, list[tuple[int, Counterparts]]] = defaultdict(list)
        for number, pair in enumerate(pairs, start=1):
            self._pairs[pair.ours.instruction].append((number, pair))

    def before(self, visit: Visit) -> None:
        if visit.opcode == Op.Store and visit.original in self._pairs:
            visit.set_operand(_STORED_VALUE, self._graft(visit, visit.operand(_STORED_VALUE)))

    def after(self, visit: Visit) -> None:
        if visit.opcode != Op.Store and visit.original in self._pairs:
            visit.replace_result(self._graft(visit, visit.result))

    def _graft(self, visit: Visit, value: Value) -> Value:
        """Emit the choice between an instruction's own value and that of each of its grafts."""
        for number, pair in self._pairs[visit.original]:
            if repeats_operation(pair, self._their_flow):
                grafted = self._repeat_operation(visit, pair)
            else:
                assert pair.theirs.outcome is not None and pair.ours.outcome is not None
                grafted = self._make_constant(value.type, pair.theirs.outcome.astype(pair.ours.outcome.dtype))
            value = self._select(self._chosen.load().equals(number), grafted, value)
        return value

    def _select(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        emit = self.emit
        if if_true.type.opcode != Op.TypeMatrix:
            return emit.select(condition, if_true, if_false)
        columns = zip(emit.components(if_true), emit.components(if_false), strict=True)
        return emit.construct(if_true.type, [emit.select(condition, *pair) for pair in columns])

    def _make_constant(self, type: Type, value: Array) -> Value:
        return self.emit.value(self.emit.ctx.constants.id_of(type.id, value.tolist()))

    def _repeat_operation(self, visit: Visit, pair: Counterparts) -> Value:
        """Emit the counterpart's instruction, with those of our operands that had the values of its own."""
        emit, theirs, result = self.emit, pair.theirs.instruction, visit.result
        own = [emit.value(id) for id in list_value_operands(visit.copy)]
        logged = [each for each in zip(own, pair.ours.execution.operands, pair.ours.operands, strict=True) if each[2]]
        types = {_describe_type(value): operand.type for operand, value, _ in logged if value is not None}
        by_numbers = {(numbers, operand.type.id): operand for operand, _, numbers in logged}
        assert pair.ours.execution.result is not None
        types[_describe_type(pair.ours.execution.result)] = result.type
        operands = []
        for value, numbers in zip(pair.theirs.execution.operands, pair.theirs.operands, strict=True):
            assert value is not None
            type = types[_describe_type(value)]
            operands.append(by_numbers.get((numbers, type.id)) or self._make_constant(type, value))
        if extended := self._their_flow.ctx.extended(theirs):
            return emit.glsl(extended[1], *operands, type=result.type)
        words = theirs.args.copy()
        for position, operand in zip(theirs.id_positions, operands, strict=True):
            words[position] = operand.id
        return emit.append(theirs.opcode, result.type, *words, ids=theirs.id_positions)


class GraftedCopy(InstrumentedCopy):
    """A copy of the first module with some grafts. It stays in bounds and always ends."""

    def __init__(
        self,
        flow: Flow,
        launch: Launch,
        make_instrument: Callable[[InstrumentedCopy, Sequence[Graft]], Instrument],
        grafts: Sequence[Graft],
    ) -> None:
        super().__init__(flow, launch)
        self._count = len(grafts)
        self.build([make_instrument(self, grafts), Guards(self)])

    def run_each(self, run: Run, inputs: Inputs) -> Iterator[JobData]:
        """Yield the outputs with no graft, and then with each in turn."""
        for number in range(self._count + 1):
            yield from data_from(run, [self.launch.job(self.binary, inputs, self.pack_control({CHOSEN: number}))])
