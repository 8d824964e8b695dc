"""Chooses the values that must be mutated to learn whether a fault in some code would show.

A *point* is an instruction whose value can be mutated (see `mutants.py`). Each component of a vector is asked about by
itself, since an alpha channel that shows says nothing of the colour beside it.

Most points need no run of their own. If a value has only one user, then a mutation of it that moves an output has gone
through that user, whose value is thereby observed too. Such a user is *spared*.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

from gpuval.instrument.undefined_values import computes_with
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.edit.context import GLSL, Context
from gpuval.spirv.enums import BuiltIn, Glsl, Op, StorageClass
from gpuval.spirv.ir.debug import is_debug
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.ir.types import Type
from gpuval.spirv.memory import operand_position, write_by

COMPONENTS = 4
ALL_COMPONENTS = (1 << COMPONENTS) - 1
Points = dict[int, int]  # by origin: the components to mutate, with a bit for each

_HAND_ON_FIRST_OPERAND = (Op.ReturnValue, Op.BranchConditional, Op.Switch)
_STRUCTURE = (Op.Label, Op.Branch, Op.SelectionMerge, Op.LoopMerge, Op.Variable, Op.Return, Op.Unreachable)
_ONLY_MOVE = (Op.Phi, Op.FunctionCall, Op.Undef)  # and so do the instructions of the class Composite
_BY_COMPONENT = ("Arithmetic", "Bit", "Conversion", "Relational_and_Logical", "Derivative")
_MIX_COMPONENTS = (Op.MatrixTimesVector, Op.VectorTimesMatrix)
_LANE_MASKS = range(BuiltIn.SubgroupEqMask, BuiltIn.SubgroupLtMask + 1)
_FUNCTIONS_THAT_MIX = (Glsl.Normalize, Glsl.Cross, Glsl.Reflect, Glsl.Refract, Glsl.FaceForward)


def find_operand_handed_on(ctx: Context, instruction: Instruction) -> int | None:
    """Return the position in `args` of the value that an instruction stores, returns or branches on, if it does."""
    if instruction.opcode in _HAND_ON_FIRST_OPERAND:
        return 0
    write = write_by(ctx, instruction)
    return operand_position(instruction, "value") if write and write.value else None


def _find_type(ctx: Context, instruction: Instruction) -> Type | None:
    """Return the type of the value that a mutation of this instruction would change, if it has one."""
    position = find_operand_handed_on(ctx, instruction)
    if position is not None:
        return ctx.type_of(instruction.args[position])
    return ctx.types[instruction.type] if instruction.type else None


def can_mutate(ctx: Context, instruction: Instruction) -> bool:
    """Tell whether an instruction's value is a scalar, a vector or a matrix of numbers or booleans."""
    type = _find_type(ctx, instruction)
    if not type:
        return False
    scalar = ctx.types.scalar(type.id)
    return scalar.opcode == Op.TypeBool or computes_with(ctx, scalar)


def is_condition(ctx: Context, point: Instruction) -> bool:
    """Tell whether the value at a point is made of booleans."""
    type = _find_type(ctx, point)
    return type is not None and ctx.types.scalar(type.id).opcode == Op.TypeBool


def _is_splat(instruction: Instruction) -> bool:
    """Tell whether an instruction repeats one value to fill a vector, of which its user may well need only a part."""
    return instruction.opcode == Op.CompositeConstruct and len(set(instruction.args)) == 1


class PointChooser:
    """The choice of points in one entry point."""

    def __init__(self, flow: Flow, used: Mapping[Instruction, int] | None = None) -> None:
        """`used` has the components that can matter, if those are more than the module alone tells."""
        self._flow, self._ctx = flow, flow.ctx
        self._used = flow.components_used if used is None else used
        code = (each for each in flow.code if not is_debug(flow.ctx, each))
        self._uses = Counter(operand for each in code for operand in each.operand_ids())
        self._spared_by: dict[int, int] = {}  # by origin: that of an operand which spares it

    def find_point_for(self, origin: int) -> int:
        """Return the origin of the point that answers for an instruction. That is its own, unless it was spared."""
        while origin in self._spared_by:
            origin = self._spared_by[origin]
        return origin

    def can_matter(self, instruction: Instruction) -> bool:
        """Tell whether an instruction does something that can change an output."""
        is_structure = instruction.opcode in _STRUCTURE or is_debug(self._ctx, instruction)
        return not is_structure and instruction in self._used

    def for_all_code(self, with_assignments: bool = False) -> Points:
        """Return the points for all that the entry point reads, computes, branches on, or writes for others to see.

        Assignments to the shader's own variables are left out unless asked for. They hand on a constant, or a value
        that has its own point, and an optimiser turns them into the operands of phis.
        """
        code = (each for each in self._flow.live_code.values() if not self._only_moves(each))
        return self._spare([each for each in code if with_assignments or not self._is_assignment(each)])

    def for_site(self, origins: Iterable[int]) -> Points:
        """Return the points for some changed instructions. A pointer or the like shows only in what is done with it."""
        live = self._flow.live_code
        return self._spare(list(dict.fromkeys(self._follow_to_numbers(live[at] for at in origins if at in live))))

    def _follow_to_numbers(self, instructions: Iterable[Instruction]) -> Iterator[Instruction]:
        pending = list(instructions)[::-1]
        seen = set(pending)
        while pending:
            instruction = pending.pop()
            if can_mutate(self._ctx, instruction) and not _is_splat(instruction):
                yield instruction
            elif instruction.type and instruction.opcode != Op.Variable:
                users = {user for user in self._ctx.users(instruction.id) if user.origin in self._flow.live_code} - seen
                seen |= users
                pending += sorted(users, key=lambda user: user.origin or 0, reverse=True)

    def _only_moves(self, instruction: Instruction) -> bool:
        """Tell whether an instruction only passes on values that the shader has made, which have their own points."""
        if instruction.opcode == Op.Load:
            return self._uses_own_variable(instruction)
        return instruction.opcode in _ONLY_MOVE or OP_CLASSES[instruction.opcode] == "Composite"

    def _is_assignment(self, instruction: Instruction) -> bool:
        if instruction.opcode == Op.Store:
            return self._uses_own_variable(instruction)
        return instruction.opcode == Op.ReturnValue

    def _uses_own_variable(self, load_or_store: Instruction) -> bool:
        pointer, *_ = load_or_store.args
        return self._ctx.type_of(pointer).storage in (StorageClass.Function, StorageClass.Private)

    def _spare(self, instructions: list[Instruction]) -> Points:
        """Return those of the instructions that can matter and that no other one spares."""
        wanted = {each: components for each in instructions if (components := self._find_components(each))}
        points: Points = {}
        for user, components in wanted.items():
            operands = map(self._ctx.definition, user.operand_ids())
            if sparing := next((each for each in operands if self._is_spared_by(user, each, wanted)), None):
                self._spared_by[user.origin or 0] = sparing.origin or 0
            else:
                points[user.origin or 0] = components
        return points

    def _find_components(self, instruction: Instruction) -> int:
        """Return the components of an instruction's value that can be mutated, and can change an output."""
        used = self._used.get(instruction, 0)
        type = _find_type(self._ctx, instruction) if used and can_mutate(self._ctx, instruction) else None
        if not type:
            return 0
        if type.opcode != Op.TypeVector or type.count > COMPONENTS:
            return 1  # a matrix counts as one component
        is_ballot = type.count == 4 and self._ctx.types.scalar(type.id).opcode == Op.TypeInt
        if is_ballot and instruction in self._after_ballots:
            return used & 1  # only a larger subgroup has the other words, which `pairs/subgroup_sizes.py` asks about
        return used & (1 << type.count) - 1

    @cached_property
    def _after_ballots(self) -> set[Instruction]:
        """The code that computes with a bit for each invocation of a subgroup."""
        flow = self._flow
        masks = [
            self._ctx.definition(id)
            for id, (kind, number, _) in flow.places.items()
            if kind == "builtin" and number in _LANE_MASKS
        ]
        ballots = [each for each in flow.code if each.opcode in (Op.GroupNonUniformBallot, Op.SubgroupBallotKHR)]
        return flow.graph.forward_slice([*masks, *ballots], by_control=False) if masks or ballots else set()

    def _is_spared_by(self, user: Instruction, operand: Instruction, wanted: dict[Instruction, int]) -> bool:
        """Tell whether all of a user's value is observed once all of this operand is."""
        if operand not in wanted or self._uses[operand.id] > 1 or user.opcode == Op.Phi:
            return False
        position = find_operand_handed_on(self._ctx, user)
        if position is not None:
            return user.args[position] == operand.id and wanted[user] == wanted[operand]
        if user.opcode == Op.FunctionCall:  # an argument may act through what the function stores
            return False
        if wanted[user].bit_count() == 1:
            return True
        return wanted[user] == wanted[operand] and self._works_by_component(user)

    def _works_by_component(self, instruction: Instruction) -> bool:
        if extended := self._ctx.extended(instruction):
            set_name, number = extended
            return set_name == GLSL and number not in _FUNCTIONS_THAT_MIX
        return OP_CLASSES[instruction.opcode] in _BY_COMPONENT and instruction.opcode not in _MIX_COMPONENTS
