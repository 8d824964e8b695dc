"""One entry point of a module, with the facts about its code that instruments and the harness ask for."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property

from gpuval.spirv.analysis.control import reachable_blocks
from gpuval.spirv.analysis.dependence import Source, graph_of
from gpuval.spirv.analysis.pointers import PointerOrigin, choices_of, members_along, origin_of, storage_of
from gpuval.spirv.analysis.ranges.proofs import Proofs, proofs_of
from gpuval.spirv.analysis.relations import COMPARES
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import BuiltIn, Op, StorageClass
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.ir.module import Block, Instruction
from gpuval.spirv.liveness import Liveness
from gpuval.spirv.memory import write_by
from gpuval.spirv.reflect.interface import Interface
from gpuval.spirv.reflect.layout import Layout
from gpuval.spirv.reflect.places import Place, places

ENDS_INVOCATION = (Op.Kill, Op.TerminateInvocation, Op.DemoteToHelperInvocation)
# Making an operand of these true helps to make their result true.
_KEEP_TRUTH = (Op.LogicalAnd, Op.LogicalOr, Op.Any, Op.All, Op.CopyObject, Op.CompositeExtract, Op.CompositeConstruct)
_LANE_NUMBERS = {("builtin", BuiltIn.SubgroupLocalInvocationId, 0), ("builtin", BuiltIn.SubgroupSize, 0)}
_OWN_MEMORY = (StorageClass.Function, StorageClass.Private)


class Flow:
    """One entry point of a module: its interface, its code, and the `graph` of how values flow through that code."""

    def __init__(self, layout: Layout, interface: Interface) -> None:
        self.layout = layout
        self.ctx: Context = layout.ctx
        self.interface = interface
        self.places = places(interface)
        self.graph = graph_of(self.ctx, interface.entry.function, self.places)
        self.functions = self.graph.functions  # the entry function first
        self.code = self.graph.code
        self.opcodes = {instruction.opcode for instruction in self.code}

    def where(self, instruction: Instruction) -> str:
        """Return the instruction's file and line for a message, or a description if the module has no lines."""
        return self.ctx.location(instruction) or self.ctx.describe(instruction)

    @cached_property
    def reachable_blocks(self) -> list[Block]:
        """The blocks that a path leads to. Unlike `live_blocks`, they do not depend on what gpuval can prove."""
        return list(reachable_blocks(self.ctx, self.interface.entry.function))

    @cached_property
    def proofs(self) -> Proofs:
        """What an analysis of ranges proves about the code."""
        return proofs_of(self.ctx, self.interface.entry)

    @property
    def live_blocks(self) -> list[Block]:
        """The blocks that are not proved never to run."""
        return self.proofs.live_blocks

    @cached_property
    def live_code(self) -> dict[int, Instruction]:
        """The instructions and labels that can run, by origin."""
        return {i.origin or 0: i for block in self.live_blocks for i in (block.label, *block.body)}

    @property
    def components_used(self) -> dict[Instruction, int]:
        """For each instruction and label that can change an output, a bit for each component of its value that can."""
        return self.proofs.components_used

    @cached_property
    def idle(self) -> frozenset[Instruction]:
        """The instructions and labels that can run, but provably cannot change any output."""
        return frozenset(self.live_code.values()).difference(self.components_used)

    @cached_property
    def size(self) -> int:
        """The number of instructions that a driver compiles, once every call is inlined."""

        @cache
        def inlined_size(function_id: int) -> int:
            size = 0
            for instruction in self.ctx.function(function_id).instructions():
                if instruction.opcode == Op.FunctionCall:
                    size += inlined_size(instruction.args[0])
                elif instruction.opcode != Op.Line:
                    size += 1
            return size

        return inlined_size(self.interface.entry.function)

    # The commonest questions for the graph

    @property
    def calls(self) -> dict[int, list[Instruction]]:
        """The calls to each function, by the function's id."""
        return self.graph.calls

    @property
    def assigned(self) -> dict[int, list[int]]:
        """The ids of what may end up in each variable, parameter and function result."""
        return self.graph.assigned

    def deciders_of(self, block: Block) -> list[Block]:
        """Return the blocks of the same function whose branch directly decides whether this block runs."""
        return self.graph.deciders_of(block)

    def origin(self, pointer: int) -> PointerOrigin:
        """Return the start of a pointer's access chains, and their indices."""
        return origin_of(self.ctx, pointer)

    def members(self, root: Instruction, indices: Sequence[int]) -> tuple[int, ...]:
        """Return the numbers of the struct members that the indices of an access chain pick."""
        return members_along(self.ctx, root, indices)

    def places_of(self, handle: int) -> set[Place]:
        """Return the resources that a pointer, an image or a sampler may stand for."""
        return self.graph.places_of(handle)

    def sources(self, values: Iterable[int]) -> list[Source]:
        """Return the inputs that these values are computed from, the nearest first.

        Where the order does not matter, `graph.source_set` is quicker.
        """
        return self.graph.nearest_sources(values)

    def behind(self, instructions: Iterable[Instruction], by_control: bool = True) -> set[Instruction]:
        """Return these instructions and all that they may depend on: by values, by memory and by branches."""
        return self.graph.backward_slice(instructions, by_control)

    def is_lane_number(self, values: Iterable[int]) -> bool:
        """Tell whether these values come from nothing but constants, the lane's number and the subgroup's size."""
        inputs = {place for place, _ in self.graph.source_set(values)}
        return bool(inputs) and inputs <= _LANE_NUMBERS

    # What it writes

    @cached_property
    def written(self) -> set[Place]:
        """The buffers, images and built-ins that it may write, or that it accesses atomically."""
        atomics = (access for access in self.graph.accesses if access.atomic)
        return set(self.graph.writes_by_place).union(*(self.places_of(access.target) for access in atomics))

    @property
    def writes_resources(self) -> bool:
        return any(kind != "builtin" for kind, _, _ in self.written)

    @cached_property
    def may_write(self) -> set[Place]:
        """The places in `written`, and the writable ones that it hands to a function."""
        variables = self.ctx.analysis(Liveness).by_entry[self.interface.entry.function].written
        return self.written | {self.places[variable] for variable in variables if variable in self.places}

    @cached_property
    def effects(self) -> list[Instruction]:
        """The discards, and the writes that the host or another invocation can see."""
        effects = []
        for instruction in self.code:
            write = write_by(self.ctx, instruction)
            is_visible = write and self.ctx.type_of(write.target).storage not in _OWN_MEMORY
            if is_visible or instruction.opcode in ENDS_INVOCATION:
                effects.append(instruction)
        return effects

    @cached_property
    def output_writes(self) -> list[Instruction]:
        """The writes among the `effects` that the host can see."""
        writes = filter(None, (write_by(self.ctx, instruction) for instruction in self.effects))
        return [each.instruction for each in writes if self.ctx.type_of(each.target).storage != StorageClass.Workgroup]

    @cached_property
    def has_workgroup_memory(self) -> bool:
        variables = (i for i in self.ctx.module.declarations if i.opcode == Op.Variable)
        return any(storage_of(self.ctx, variable) == StorageClass.Workgroup for variable in variables)

    @cached_property
    def shares_values(self) -> bool:
        """Whether invocations can hand each other values within a workgroup."""
        uses_subgroups = any(OP_CLASSES[opcode] in ("Group", "Non-Uniform") for opcode in self.opcodes)
        return self.has_workgroup_memory or uses_subgroups

    @cached_property
    def compared(self) -> frozenset[Place]:
        """The images and samplers that are used in a depth compare."""
        samples = (access for access in self.graph.accesses if "Dref" in access.instruction.name)
        return frozenset(place for sample in samples for place in self.places_of(sample.target))

    # Conditions

    @cached_property
    def branch_conditions(self) -> list[int]:
        """The condition of each conditional branch, and the selector of each switch."""
        return [branch.args[0] for branch in self.code if branch.opcode in (Op.BranchConditional, Op.Switch)]

    @cached_property
    def loop_conditions(self) -> list[int]:
        """The conditions of the branches that can leave a loop."""
        loop_exits = {i.args[0] for i in self.code if i.opcode == Op.LoopMerge}
        conditions = []
        for branch in self.code:
            if branch.opcode == Op.BranchConditional:
                condition, if_true, if_false, *_weights = branch.args
                if if_true in loop_exits or if_false in loop_exits:
                    conditions.append(condition)
        return conditions

    def find_compares(self, condition: int, wanted: bool) -> Iterator[tuple[Instruction, bool | None]]:
        """Yield the compares behind a condition in the order written, each with the outcome that helps it to `wanted`.

        The outcome is None where either may help.
        """
        pending: list[tuple[int, bool | None]] = [(condition, wanted)]
        seen = set()
        while pending:
            value, outcome = pending.pop()
            if value in seen:
                continue
            seen.add(value)
            definition = self.ctx.definition(value)
            if definition.opcode in COMPARES:
                yield definition, outcome
                continue
            if definition.opcode == Op.LogicalNot and outcome is not None:
                outcome = not outcome
            elif definition.opcode in (Op.Select, Op.LogicalEqual, Op.LogicalNotEqual):
                outcome = None
            pending += [(operand, outcome) for operand in reversed(self._booleans_behind(definition))]

    def _booleans_behind(self, instruction: Instruction) -> Sequence[int]:
        """Return the values that a boolean is put together from, or none if it is not plain how."""
        opcode = instruction.opcode
        if opcode in (*_KEEP_TRUTH, Op.LogicalNot, Op.Select, Op.LogicalEqual, Op.LogicalNotEqual):
            return instruction.operand_ids()
        if opcode in (Op.Load, Op.FunctionCall):
            pointer_or_function = instruction.args[0]
            return self.assigned.get(self.origin(pointer_or_function).root.id, [])
        if opcode in (Op.FunctionParameter, Op.Variable):
            return self.assigned.get(instruction.id, [])
        return choices_of(instruction)
