"""What the analysis knows at the instruction that it has come to, and what it records on its way."""

from collections.abc import Callable, Sequence

from gpuval.spirv.analysis.ranges import floats
from gpuval.spirv.analysis.ranges.intervals import ANY, Interval, range_of_truth
from gpuval.spirv.analysis.ranges.scalars import (
    UNDEFINED,
    Facts,
    FlatType,
    FlatTypes,
    Node,
    Part,
    Pointer,
    ScalarNode,
    Symbol,
    Value,
    unknown_value,
)
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.constants import Constant
from gpuval.spirv.ir.module import Block, Instruction

Memory = dict[int, Value]  # the contents of each variable that only this invocation can see, by the variable's id
Step = Callable[[Instruction], Value]  # evaluates an instruction, and returns its result or the value that it hands on


class CannotProve(Exception):
    """The module has something that the analysis cannot follow, or is too large for it."""


class BlockRun(Node):
    """One visit of the walk to a block, or to its part after a call. Each call of a function has its own.

    As a Node, it stands for the fact that this code runs, and so needs the branches that decide that.
    """

    def __init__(self, block: Block, call: Node, predecessors: list["BlockRun"]) -> None:
        super().__init__()
        self.block = block
        self.call = call  # of the block's function
        self.predecessors = predecessors
        self.branch: Node | None = None  # the branch at its end, if that can go more than one way
        self.results: list[tuple[Instruction, Value]] = []
        self.actions: list[tuple[Instruction, Node]] = []  # what instructions do besides giving a value
        self.effects: list[Node] = []  # what the world outside can see
        self.decisions: list[tuple[Instruction, object]] = []  # each outcome that was proved
        self.premises: list[Node] = []  # the operands that those outcomes made needless
        self.nan_tests: list[Node] = []  # the results that tell whether an operand is NaN


class Values(dict[int, Value]):
    """The value of each id. Those of constants and global variables are made on first use."""

    def __init__(self, ctx: Context, shapes: FlatTypes) -> None:
        self._ctx, self._shapes = ctx, shapes
        self._constants: dict[Constant, Value] = {}

    def __missing__(self, id: int) -> Value:
        ctx = self._ctx
        definition = ctx.definition(id)
        if ctx.block_of(definition):
            raise CannotProve(f"{ctx.describe(definition)} is used before it is computed")
        if constant := ctx.constants.get(id):
            value = self._from_constant(constant)
        elif not definition.type:
            value = ()
        elif definition.opcode == Op.Variable:
            value = (Pointer(id, Part(self._shapes[ctx.types[definition.type].element])),)
        elif definition.opcode == Op.Undef:
            value = (UNDEFINED,) * self._shapes[definition.type].size
        else:  # a specialisation constant, which may be given any value
            value = unknown_value(self._shapes[definition.type].size)
        self[id] = value
        return value

    def _from_constant(self, constant: Constant) -> Value:
        if constant not in self._constants:
            shape = self._shapes[constant.type.id]
            if shape.parts:
                value = tuple(scalar for part in constant.components for scalar in self._from_constant(part))
            else:
                value = (ScalarNode(Symbol(_range_of_constant(constant, shape))),)
            self._constants[constant] = value
        return self._constants[constant]


def _range_of_constant(constant: Constant, shape: FlatType) -> Interval:
    if shape.scalar == Op.TypeBool:
        return range_of_truth(constant.value)
    if shape.scalar == Op.TypeInt:
        return Interval(constant.signed, constant.signed)
    return floats.range_of_constant(constant.value) if shape.scalar == Op.TypeFloat else ANY


class WalkState:
    """The values, the memory and the facts at one instruction, with the BlockRun that the instruction is part of."""

    visit: BlockRun

    def __init__(self, ctx: Context) -> None:
        self.ctx = ctx
        self.shapes = FlatTypes(ctx)
        self.values = Values(ctx, self.shapes)
        self.memory: Memory = {}
        self.facts: Facts = {}
        # The operands that cannot change a result other than by making it NaN, as `x` in `0 * x`.
        self.nan_sources: dict[Node, Sequence[Node]] = {}

    def range_of(self, scalar: ScalarNode) -> Interval:
        """Return the range that a scalar has here."""
        return self.facts.get(scalar.symbol, scalar.symbol.range)

    def shape_of(self, value_id: int) -> FlatType:
        """Return the shape of a value's type."""
        return self.shapes[self.ctx.definition(value_id).type]

    def gather_operands(self, instruction: Instruction) -> list[Node]:
        """Return every scalar of every operand."""
        return [scalar for operand in instruction.operand_ids() for scalar in self.values[operand]]

    def note_decision(self, instruction: Instruction, outcome: object, needless: Sequence[Node]) -> None:
        """Record an outcome that was proved, and the operands that the instruction therefore does not need."""
        self.visit.decisions.append((instruction, outcome))
        self.visit.premises += needless
