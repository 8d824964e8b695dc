"""Tells which of a kernel's parameters each value is computed from, and whether the value is a position.

A position is a value that differs from one invocation or loop iteration to the next, such as the `i` of `i < count`.
This is narrower than the dependence graph's sources: a load does not come from its index, nor a select from its
condition, since a number that picks a value is not a part of that value.

Roles asks this about the operands of each instruction. The answer for a value is a mask with one bit for each input and
one for "is a position". ReachableBits works it out, as the value's own bits with those of all that flows into it.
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
        self._position = self._numbers.bit_of(None)  # None stands for "is a position"
        # The bit of each input, and for each struct around inputs the bits of all of them.
        self._bits_within: dict[Source, int] = defaultdict(int)
        for source in inputs:
            place, members = source
            for depth in range(len(members) + 1):
                self._bits_within[place, members[:depth]] |= self._numbers.bit_of(source)
        self._bits = ReachableBits(self._describe)

    def is_position(self, value: int) -> bool:
        """Tell whether the value may differ by invocation or by loop iteration."""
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
            own_bits = self._position if self._is_loop_phi(instruction) else 0
            return own_bits, choices_of(instruction)
        if OP_CLASSES[opcode] in ("Image", "Atomic"):
            if "Query" in instruction.name:  # an image's size is the same for all
                return 0, ()
            return self._position, ()
        # What is assigned to an id is, for a function, what it returns, and for a parameter, its arguments.
        operands = instruction.operand_ids() if instruction.type else []
        return 0, [*self._flow.graph.assigned.get(value, ()), *operands]

    def _describe_storage(self, instruction: Instruction) -> tuple[int, Sequence[int]]:
        """Return the own bits of a variable, an access chain or a specialisation constant, and what flows into it."""
        flow = self._flow
        root, indices = flow.origin(instruction.id)
        if root.id in flow.places:
            return self._bits_of_input(root, indices), ()
        if root is not instruction:  # a part of a local variable counts as the whole
            return 0, [root.id]
        stored = flow.graph.assigned.get(root.id, [])
        if storage_of(self._ctx, root) == StorageClass.Workgroup or self._is_counter(root, stored):
            return self._position, stored
        return 0, stored

    def _bits_of_input(self, root: Instruction, indices: Sequence[int]) -> int:
        """Return the bits of a resource, a built-in or a specialisation constant, or of the part at these indices."""
        place = self._flow.places[root.id]
        members = self._flow.members(root, indices) if root.opcode == Op.Variable else ()
        if bits := self._bits_within.get((place, members)):
            return bits
        kind, number, _ = place
        if kind == "builtin":
            is_same_for_all = number in _SAME_FOR_ALL
        else:
            is_same_for_all = all(self._ctx.constants.get(index) for index in indices)
        return 0 if is_same_for_all else self._position

    def _is_loop_phi(self, instruction: Instruction) -> bool:
        """Tell whether the instruction is an OpPhi in a loop's header, and so changes with each iteration."""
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
