"""Tells which of a kernel's parameters each value is computed from, and whether the value is a position.

A position is a value that differs from one invocation or loop iteration to the next, such as the `i` of `i < count`.
This is narrower than the dependence graph's sources: a load does not come from its index, nor a select from its
condition, since a number that picks a value is not a part of that value.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from gpuval.spirv.analysis.dependence import Source
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.analysis.pointers import ALL_CHAINS, choices_of, storage_of
from gpuval.spirv.analysis.reachability import BitNumbering, ReachableBits
from gpuval.spirv.enums import BuiltIn, Op, StorageClass
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.ir.module import Instruction

_SAME_FOR_ALL = (BuiltIn.NumWorkgroups, BuiltIn.WorkgroupSize, BuiltIn.SubgroupSize, BuiltIn.NumSubgroups)


class Ingredients:
    """A table of what each value of a kernel is made from: some of the given inputs, and perhaps a position."""

    def __init__(self, flow: Flow, inputs: Iterable[Source]) -> None:
        self._flow, self._ctx = flow, flow.ctx
        self._numbers = BitNumbering[Source | None]()
        self._position = self._numbers.bit_of(None)
        self._bits_within: dict[Source, int] = defaultdict(int)  # also for each struct around an input
        for source in inputs:
            place, members = source
            for depth in range(len(members) + 1):
                self._bits_within[place, members[:depth]] |= self._numbers.bit_of(source)
        self._bits = ReachableBits(self._describe)

    def is_position(self, value: int) -> bool:
        return bool(self._bits[value] & self._position)

    def inputs_of(self, value: int) -> list[Source]:
        """Return those of the given inputs that the value is computed from, in the order in which they were given."""
        return [source for source in self._numbers.items_in(self._bits[value]) if source]

    def _describe(self, value: int) -> tuple[int, Sequence[int]]:
        """Return the bits that the value has by itself, and the ids that flow into it."""
        instruction = self._ctx.definition(value)
        opcode = instruction.opcode
        if opcode in ALL_CHAINS or opcode == Op.Variable or value in self._flow.places:
            return self._describe_storage(instruction)
        if opcode == Op.FunctionCall:
            callee = instruction.args[0]
            return 0, [callee]
        if opcode in (Op.Phi, Op.Select):
            return self._position if self._is_loop_phi(instruction) else 0, choices_of(instruction)
        if OP_CLASSES[opcode] in ("Image", "Atomic"):
            return 0 if "Query" in instruction.name else self._position, ()
        operands = instruction.operand_ids() if instruction.type else []
        return 0, [*self._flow.graph.assigned.get(value, ()), *operands]

    def _describe_storage(self, instruction: Instruction) -> tuple[int, Sequence[int]]:
        """Do the same for a variable, an access chain or a specialisation constant."""
        flow = self._flow
        root, indices = flow.origin(instruction.id)
        if place := flow.places.get(root.id):
            members = flow.members(root, indices) if root.opcode == Op.Variable else ()
            if bits := self._bits_within.get((place, members)):
                return bits, ()
            kind, number, _ = place
            same_for_all = number in _SAME_FOR_ALL if kind == "builtin" else all(map(self._ctx.constants.get, indices))
            return 0 if same_for_all else self._position, ()
        if root is not instruction:
            return 0, [root.id]
        stored = flow.graph.assigned.get(root.id, [])
        varies = storage_of(self._ctx, root) == StorageClass.Workgroup or self._is_counter(root, stored)
        return self._position if varies else 0, stored

    def _is_loop_phi(self, instruction: Instruction) -> bool:
        block = self._ctx.block_of(instruction)
        merge = block.merge if block and instruction.opcode == Op.Phi else None
        return merge is not None and merge.opcode == Op.LoopMerge

    def _is_counter(self, variable: Instruction, stored: Iterable[int]) -> bool:
        """Tell whether the variable is updated from its own value, as a loop's counter is."""
        for value in map(self._ctx.definition, stored):
            for operand in map(self._ctx.definition, value.operand_ids()):
                if operand.opcode == Op.Load and operand.operand_ids()[0] == variable.id:
                    return True
        return False
