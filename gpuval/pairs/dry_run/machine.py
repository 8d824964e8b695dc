"""Takes all lanes of a dry run through one entry point together, as a GPU takes the invocations of a subgroup.

Each compare of unknown numbers gets an answer by chance in each lane, so the lanes spread over the paths. A loop makes
three trips at most. After the first, its counters are unknown numbers, and so stand for any trip.
"""

from collections.abc import Collection, Sequence
from functools import cache
from typing import NamedTuple

from gpuval.pairs.dry_run.declared import Declared
from gpuval.pairs.dry_run.lanes import GaveUpError, symbol
from gpuval.pairs.dry_run.numbers import Algebra, integer
from gpuval.pairs.dry_run.operations import lanes_in_which
from gpuval.pairs.dry_run.steps import Stepper
from gpuval.pairs.dry_run.values import Cell, Value
from gpuval.pairs.unrolling import UNROLL
from gpuval.spirv.analysis.cfg import reverse_post_order
from gpuval.spirv.analysis.relations import COMPARES
from gpuval.spirv.analysis.switches import switch_cases
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Block, Instruction

_TRIPS = 3
_MAX_INSTRUCTIONS = 600_000
_NOT_CARRIED_OUT = (Op.Phi, Op.SelectionMerge, Op.LoopMerge)


class _Outline(NamedTuple):
    """What the dry run needs to know of a function before it starts."""

    blocks: dict[int, Block]
    rank: dict[int, int]  # by label; a merge block comes after all of its construct
    variables: list[int]
    escaping: set[int]  # the ids that are used outside their own block


class _Arrival(NamedTuple):
    """Some lanes on their way to a block, with the values for its phis."""

    lanes: int
    phis: list[Value]


class _Loop(NamedTuple):
    """A loop as it was at the start of its latest trip."""

    trips: int
    lanes: int
    memory: dict[int, Value]


class Machine:
    """The dry run of one module."""

    def __init__(self, declared: Declared, algebra: Algebra) -> None:
        self.declared, self.steps = declared, Stepper(declared, algebra)
        self.ran: set[int | None] = set()  # the origins of the labels that some lane got to
        self.outline_of = cache(self._make_outline)
        self.global_value = cache(declared.value_of)
        self._instructions = 0

    def call(self, function: int, arguments: Sequence[Value], lanes: int) -> tuple[Value, int]:
        """Run a function, and return its value and the lanes that came back."""
        return _Call(self, function, arguments).run(lanes)

    def note_block(self, block: Block) -> None:
        self.ran.add(block.label.origin)
        self._instructions += len(self.declared.shapes.code[block])
        if self._instructions > _MAX_INSTRUCTIONS:
            raise GaveUpError("the shader is too long")

    def _make_outline(self, function_id: int) -> _Outline:
        function, code = self.declared.ctx.function(function_id), self.declared.shapes.code
        blocks = {block.id: block for block in function.blocks}
        onward = {
            id: [*(each.merge.operand_ids() if each.merge else ()), *each.successors()] for id, each in blocks.items()
        }
        order = reverse_post_order(function.blocks[0].id, onward)
        escaping = set()
        for block in function.blocks:
            own = {each.id for each in code[block]}
            escaping |= {id for each in code[block] for id in each.operand_ids()} - own
        variables = [each.id for each in function.blocks[0].body if each.opcode == Op.Variable]
        return _Outline(blocks, {label: rank for rank, label in enumerate(order)}, variables, escaping)


class _Call:
    """One call of a function."""

    def __init__(self, machine: Machine, function: int, arguments: Sequence[Value]) -> None:
        self._machine, self._outline = machine, machine.outline_of(function)
        self._ctx, self._code = machine.declared.ctx, machine.declared.shapes.code
        self._trail, self._memory = machine.steps.trail, machine.steps.memory
        self._predecessors = self._ctx.cfg(self._ctx.function(function)).predecessors
        parameters = self._ctx.function(function).parameters
        self._values = {each.id: value for each, value in zip(parameters, arguments, strict=True)}
        self._waiting: dict[int, list[_Arrival]] = {}  # by the label that they go to
        self._loops: dict[int, _Loop] = {}  # by header
        self._closing: dict[int, set[int]] = {}  # by header: the blocks of each loop that has made all its trips
        self._result: Value = None
        self._returned = 0

    def run(self, lanes: int) -> tuple[Value, int]:
        outline = self._outline
        self._waiting[next(iter(outline.blocks))] = [_Arrival(lanes, [])]
        while self._waiting:
            label = min(self._waiting, key=outline.rank.__getitem__)
            self._run_block(outline.blocks[label], self._waiting.pop(label))
        for variable in outline.variables:
            self._memory.own.pop(variable, None)
        return self._result, self._returned

    def _get(self, id: int) -> Value:
        return self._values[id] if id in self._values else self._machine.global_value(id)

    def _set(self, id: int, value: Value, lanes: int) -> None:
        if id in self._outline.escaping and id in self._values:  # lanes that have left a loop keep their value
            value = self._trail.choose(lanes, value, self._values[id])
        self._values[id] = value

    def _phis_of(self, block: Block) -> list[Instruction]:
        return [each for each in self._code[block] if each.opcode == Op.Phi]

    def _run_block(self, block: Block, edges: list[_Arrival]) -> None:
        self._machine.note_block(block)
        lanes, values = edges[0]
        for edge in edges[1:]:
            lanes |= edge.lanes
            values = [self._trail.choose(edge.lanes, *pair) for pair in zip(edge.phis, values, strict=True)]
        for phi, value in zip(self._phis_of(block), values, strict=True):
            self._set(phi.id, value, lanes)
        if block.merge and block.merge.opcode == Op.LoopMerge and block.id not in self._loops:
            self._loops[block.id] = _Loop(0, lanes, dict(self._memory.own))
            self._closing.pop(block.id, None)
        *body, terminator = self._code[block]
        for instruction in body:
            if instruction.opcode in _NOT_CARRIED_OUT:
                continue
            if instruction.opcode == Op.FunctionCall:
                function, *arguments = instruction.args
                value, lanes = self._machine.call(function, list(map(self._get, arguments)), lanes)
                if not lanes:
                    return
            else:
                operands = instruction.operand_ids()[1 if instruction.opcode == Op.ExtInst else 0 :]
                value = self._machine.steps.take(instruction, list(map(self._get, operands)), lanes)
            if value is not None:
                self._set(instruction.id, value, lanes)
        self._end_block(block, terminator, lanes)

    def _end_block(self, block: Block, terminator: Instruction, lanes: int) -> None:
        opcode = terminator.opcode
        if opcode == Op.Branch:
            self._go(block, terminator.args[0], lanes)
        elif opcode in (Op.BranchConditional, Op.Switch):
            condition = self._get(terminator.args[0])
            self._trail.end_at(self._trail.add([(condition.step, lanes)], terminator.origin), lanes)
            split = self._split_switch if opcode == Op.Switch else self._split_branch
            by_label = {label: goers for label, goers in split(terminator, condition, lanes).items() if goers}
            for label, goers in (self._end_loop(block, by_label, lanes) or by_label).items():
                self._go(block, label, goers)
        elif opcode in (Op.Return, Op.ReturnValue):
            if opcode == Op.ReturnValue:
                value = self._get(terminator.args[0])
                self._result = self._trail.choose(lanes, value, self._result) if self._returned else value
            self._returned |= lanes
        else:  # such as a discard
            self._memory.record(symbol("end", int(opcode)), lanes)

    def _end_loop(self, block: Block, labels: Collection[int], lanes: int) -> dict[int, int] | None:
        """Once a loop has made all its trips, send all lanes out by the first way that any of them takes."""
        for loop in self._closing.values():
            for label in labels if block.id in loop else ():
                if label not in loop:
                    return {label: lanes}
        return None

    def _split_branch(self, branch: Instruction, condition: Cell, lanes: int) -> dict[int, int]:
        """Return the lanes that go to each label."""
        _, if_true, if_false, *_weights = branch.args
        if if_true == if_false:
            return {if_true: lanes}
        return {if_true: lanes & condition.true_in, if_false: lanes & ~condition.true_in}

    def _split_switch(self, switch: Instruction, selector: Cell, lanes: int) -> dict[int, int]:
        width = self._ctx.type_of(switch.args[0]).width
        goers = dict.fromkeys(switch.operand_ids()[1:], 0)
        for value, label in sorted(switch_cases(switch).items()):
            if not lanes:
                break
            matching = lanes_in_which(COMPARES[Op.IEqual], (selector, Cell.of(integer(value, width))), lanes, width)
            goers[label] |= matching
            lanes ^= matching
        goers[switch.args[1]] |= lanes
        return goers

    def _go(self, source: Block, label: int, lanes: int) -> None:
        target = self._outline.blocks[label]
        values = []
        for phi in self._phis_of(target):
            by_source = dict(zip(phi.args[1::2], phi.args[::2], strict=True))
            values.append(self._get(by_source[source.id]))
        if self._outline.rank[label] > self._outline.rank[source.id]:
            self._loops.pop(label, None)
            self._waiting.setdefault(label, []).append(_Arrival(lanes, values))
        else:
            self._go_round(source, target, _Arrival(lanes, values))

    def _go_round(self, source: Block, header: Block, edge: _Arrival) -> None:
        """Send lanes into the next trip of a loop."""
        assert header.merge
        _merge, _continue, control, *_ = header.merge.args
        loop, own, lanes = self._loops[header.id], self._memory.own, edge.lanes
        if loop.trips == _TRIPS:  # none of these lanes found a way out
            self._memory.record(symbol("endless"), lanes)
            return
        # An optimiser may unroll a loop that asks for it, so that one is followed for as long as its count is known.
        if control & UNROLL and loop.trips == 0 and lanes == loop.lanes:
            self._loops[header.id] = _Loop(0, lanes, dict(own))
            self._waiting[header.id] = [edge]
            return
        forget = self._trail.forget_constants
        for variable, value in own.items():
            before = loop.memory[variable] if variable in loop.memory else self._memory.first_value_of(variable)
            own[variable] = forget(value, before, lanes)
        phis = zip(self._phis_of(header), edge.phis, strict=True)
        self._waiting[header.id] = [
            _Arrival(lanes, [forget(value, self._values[phi.id], lanes) for phi, value in phis])
        ]
        self._loops[header.id] = _Loop(loop.trips + 1, lanes, dict(own))
        if loop.trips + 1 == _TRIPS:
            backward = {**self._predecessors, header.id: []}
            self._closing[header.id] = set(reverse_post_order(source.id, backward))
