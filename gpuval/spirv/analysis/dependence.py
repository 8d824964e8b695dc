"""The dependence graph of an entry point: what each instruction's result or effect may depend on.

It follows values through operands, memory, calls and branches. It takes no account of order or of which call is which,
so a load depends on every store to its variable: the graph may show a dependence that is not there, but hides none.
An instruction whose effect on memory is unknown counts as a store through each pointer that it is given.

    backward_slice, forward_slice   what these instructions depend on, and what depends on them
    source_set, nearest_sources     the inputs that a value is computed from
    places_of, stores_seen_by       the resources behind a pointer, and the writes that a read may see
    is_uniform, runs_uniformly      whether all invocations of a workgroup agree

The graph is built once, in time linear in the module's size, and must not outlive an edit. A slice takes time linear in
its own size, so to ask one question of many instructions, take one forward slice and not a backward slice of each.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property

from gpuval.spirv.analysis.base import Analysis
from gpuval.spirv.analysis.control import ControlDependence
from gpuval.spirv.analysis.pointers import (
    ALL_CHAINS,
    choices_of,
    is_device_address,
    members_along,
    origin_of,
    storage_of,
)
from gpuval.spirv.analysis.reachability import BitNumbering, ReachableBits, reachable
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import BuiltIn, Op, StorageClass
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.ir.module import Block, Function, Instruction
from gpuval.spirv.memory import Footprint, MemoryAccess, MemoryEffect, accesses_of, effect_of
from gpuval.spirv.reflect.places import POINTED, Place

Source = tuple[Place, tuple[int, ...]]  # an input, and the struct members that lead to the value within it
# A Function stands for all the calls to it, and a Place for all the writes to it. That keeps the edges few.
GraphNode = Instruction | Function | Place

SAME_IN_WORKGROUP = (
    BuiltIn.WorkgroupId,
    BuiltIn.NumWorkgroups,
    BuiltIn.WorkgroupSize,
    BuiltIn.SubgroupSize,
    BuiltIn.NumSubgroups,
)
_KEEP_RESOURCE = ALL_CHAINS | {Op.Load, Op.Image, Op.CopyObject, Op.ImageTexelPointer}  # that of their first operand
_READ_ONLY = (StorageClass.Input, StorageClass.UniformConstant, StorageClass.PushConstant)


class DependenceGraph:
    """The dependences among the instructions of one entry point and of all that it calls."""

    def __init__(self, ctx: Context, entry_function: int, places: Mapping[int, Place]) -> None:
        """`places` gives the place of each interface variable and specialisation constant, by its id."""
        self._ctx, self._places = ctx, places
        self.functions = ctx.call_tree(entry_function)
        self.code = [i for function in self.functions for block in function.blocks for i in block.body]
        self._place_numbers = BitNumbering[Place]()
        self._place_bits = ReachableBits(self._describe_handle)
        self._source_numbers = BitNumbering[Source]()
        self._source_bits = ReachableBits(self._describe_value)
        self._nearest: dict[tuple[int, ...], list[Source]] = {}  # the cache of `nearest_sources`
        self._steps_back: dict[int, tuple[int, int, list[int]]] = {}  # the cache of `_step_back`

    # Calls and branches

    @cached_property
    def calls(self) -> dict[int, list[Instruction]]:
        """The calls to each function, by the function's id."""
        calls = defaultdict(list)
        for instruction in self.code:
            if instruction.opcode == Op.FunctionCall:
                calls[_callee(instruction)].append(instruction)
        return calls

    @cached_property
    def _arguments(self) -> dict[int, list[int]]:
        """The values that calls pass for each parameter, by the parameter's id."""
        arguments = defaultdict(list)
        for function in self.functions:
            parameters = function.parameters
            for call in self.calls[function.id]:
                for parameter, value in zip(parameters, call.args[1:], strict=True):
                    arguments[parameter.id].append(value)
        return dict(arguments)

    def deciders_of(self, block: Block) -> list[Block]:
        """Return the blocks of the same function whose branch directly decides whether this block runs."""
        function = self._ctx.function_of(block.label)
        assert function
        labels = self._ctx.analysis(ControlDependence, function).deciders[block.id]
        return [self._ctx.cfg(function).blocks[label] for label in labels]

    # Memory

    @cached_property
    def accesses(self) -> list[MemoryAccess]:
        """Every known access to memory, in the order of the code."""
        return [access for instruction in self.code for access in accesses_of(self._ctx, instruction)]

    @cached_property
    def unknown(self) -> list[Instruction]:
        """The instructions whose effect on memory is not known."""
        return [i for i in self.code if effect_of(self._ctx, i) is MemoryEffect.UNKNOWN]

    @cached_property
    def possible_writes(self) -> list[MemoryAccess]:
        """Every known write, and then one for each pointer that an unknown instruction could write through."""
        writes = [access for access in self.accesses if access.writes]
        for instruction in self.unknown:
            for operand in instruction.operand_ids():
                if storage_of(self._ctx, self._ctx.definition(operand)) not in (None, *_READ_ONLY):
                    writes.append(MemoryAccess(instruction, operand, reads=True, writes=True))
        return writes

    @cached_property
    def _writes_by_root(self) -> dict[int, list[MemoryAccess]]:
        """The writes through pointers, by the id of the variable or parameter at which each pointer starts."""
        writes = defaultdict(list)
        for write in self.possible_writes:
            if not write.through_image:
                writes[origin_of(self._ctx, write.target).root.id].append(write)
        return dict(writes)

    @cached_property
    def writes_by_place(self) -> dict[Place, list[Instruction]]:
        """The instructions that may write each buffer, image and built-in."""
        writes = defaultdict(list)
        for write in self.possible_writes:
            for place in self.places_of(write.target):
                writes[place].append(write.instruction)
        return dict(writes)

    @cached_property
    def _aliases(self) -> dict[int, list[int]]:
        """For each variable or parameter: the parameters, phis and selects that may point into it."""
        ctx = self._ctx
        chosen = {i.id: choices_of(i) for i in self.code if i.opcode in (Op.Phi, Op.Select)}
        aliases = defaultdict(list)
        for alias, values in (self._arguments | chosen).items():
            if ctx.type_of(alias).opcode == Op.TypePointer:
                for value in values:
                    aliases[origin_of(ctx, value).root.id].append(alias)
        return dict(aliases)

    @cached_property
    def assigned(self) -> dict[int, list[int]]:
        """The ids of what may end up in each variable, parameter and function result, by the id of that."""
        assigned = defaultdict(list, {parameter: list(values) for parameter, values in self._arguments.items()})
        for function in self.functions:
            assigned[function.id] = [value for each in _returns_of(function) for value in each.operand_ids()]
        for root, aliases in self._aliases.items():
            assigned[root] += aliases
        for root, writes in self._writes_by_root.items():
            for write in writes:
                assigned[root] += write.stored_ids
        return assigned

    def places_of(self, handle: int) -> set[Place]:
        """Return the resources that a pointer, an image or a sampler may stand for."""
        return set(self._place_numbers.items_in(self._place_bits[handle]))

    def _describe_handle(self, handle: int) -> tuple[int, Sequence[int]]:
        """Return the bit of the place that the handle is itself, and the handles that it is made from."""
        if handle in self._places:
            return self._place_numbers.bit_of(self._places[handle]), ()
        definition = self._ctx.definition(handle)
        if is_device_address(self._ctx, definition):
            return self._place_numbers.bit_of(POINTED), ()
        if definition.opcode == Op.SampledImage:
            return 0, definition.args
        if definition.opcode in _KEEP_RESOURCE:
            return 0, definition.args[:1]
        return 0, choices_of(definition) or self._arguments.get(handle, ())

    def stores_seen_by(self, read: MemoryAccess) -> set[Instruction]:
        """Return the instructions that may write the variable or resource that this access reads."""
        stores = {store for place in self.places_of(read.target) for store in self.writes_by_place.get(place, ())}

        def root_of(pointer: int) -> int:
            return origin_of(self._ctx, pointer).root.id

        def stands_for(root: int) -> Iterable[int]:
            return map(root_of, self._arguments.get(root) or choices_of(self._ctx.definition(root)))

        variables = reachable([root_of(read.target)], stands_for)
        for root in reachable(variables, lambda root: self._aliases.get(root, ())):
            stores.update(write.instruction for write in self._writes_by_root.get(root, ()))
        return stores

    # Slices

    def backward_slice(
        self, instructions: Iterable[Instruction], by_control: bool = True, surely: bool = False
    ) -> set[Instruction]:
        """Return these instructions and all that they may depend on.

        Without `by_control`, the branches and calls that decide whether they run are left out. With `surely`, the
        slice stops at memory that is written more than once or in parts, where a value may be overwritten.
        """

        def edges(node: GraphNode) -> list[GraphNode]:
            if surely and self._may_lose_values(node):
                return []
            return self._data_edges(node) + self._control_edges(node) if by_control else self._data_edges(node)

        return _instructions_among(reachable(instructions, edges))

    def forward_slice(
        self, instructions: Iterable[Instruction], by_control: bool = True, only: Collection[int] | None = None
    ) -> set[Instruction]:
        """Return these instructions and all that may depend on them.

        Without `by_control`, code is left out if they only decide whether it runs. With `only`, the slice takes in
        and passes through no instruction of another opcode.
        """

        def edges(node: GraphNode) -> list[GraphNode]:
            users = self._data_users.get(node, [])
            if by_control:
                users = users + self._control_users.get(node, [])
            if only is not None:
                users = [user for user in users if isinstance(user, Instruction) and user.opcode in only]
            return users

        return _instructions_among(reachable(instructions, edges))

    def marks_behind(self, marks: Mapping[Instruction, int]) -> ReachableBits[GraphNode]:
        """Return a table of the marks, as bits, in the backward slice without control of each instruction."""

        def describe(node: GraphNode) -> tuple[int, list[GraphNode]]:
            return marks.get(node, 0) if isinstance(node, Instruction) else 0, self._data_edges(node)

        return ReachableBits(describe)

    def _may_lose_values(self, node: GraphNode) -> bool:
        if not isinstance(node, Instruction):
            return not isinstance(node, Function)
        if node.opcode != Op.Variable:
            return False
        return [write.target for write in self._writes_by_root.get(node.id, ())] != [node.id]

    def _data_edges(self, node: GraphNode) -> list[GraphNode]:
        """Return what the node takes values from: its operands, and what is stored in it or passed for it."""
        if isinstance(node, Function):
            return []
        if not isinstance(node, Instruction):
            return list(self.writes_by_place.get(node, ()))
        is_branch = node.opcode in (Op.BranchConditional, Op.Switch)
        operands = node.args[:1] if is_branch else node.operand_ids()
        edges: list[GraphNode] = list(map(self._ctx.definition, operands))
        if node.id in self.assigned:
            edges += map(self._ctx.definition, self.assigned[node.id])
            edges += (write.instruction for write in self._writes_by_root.get(node.id, ()))
        if node.opcode == Op.Function:  # which of its returns runs decides its result too
            edges += _returns_of(self._ctx.function(node.id))
        edges += self._written_places_read.get(node, ())
        return edges

    @cached_property
    def _written_places_read(self) -> dict[Instruction, set[Place]]:
        """The written resources that each instruction reads. A write may reach them through another variable."""
        found = {}
        for access in self.accesses if self.writes_by_place else ():
            loads_handle = self._ctx.type_of(access.target).storage == StorageClass.UniformConstant
            if access.reads and not loads_handle:
                found[access.instruction] = self.places_of(access.target) & self.writes_by_place.keys()
        return found

    def _control_edges(self, node: GraphNode) -> list[GraphNode]:
        """Return what decides whether the node runs: its block, and for a block its branches and its function."""
        if isinstance(node, Function):
            return list(self.calls[node.id])
        if not isinstance(node, Instruction) or not (function := self._ctx.function_of(node)):
            return []
        if not (block := self._ctx.block_of(node)):
            return [function] if node.opcode == Op.FunctionParameter else []
        if node is not block.label:
            return [block.label]
        return [function, *(decider.terminator for decider in self.deciders_of(block))]

    @cached_property
    def _nodes(self) -> list[GraphNode]:
        code = (instruction for function in self.functions for instruction in function.instructions())
        return [*self._ctx.module.declarations, *code, *self.functions, *self.writes_by_place]

    @cached_property
    def _data_users(self) -> dict[GraphNode, list[GraphNode]]:
        return _reversed_edges((node, self._data_edges(node)) for node in self._nodes)

    @cached_property
    def _control_users(self) -> dict[GraphNode, list[GraphNode]]:
        return _reversed_edges((node, self._control_edges(node)) for node in self._nodes)

    # Sources

    def source_set(self, values: Iterable[int]) -> set[Source]:
        """Return the inputs that these values are computed from. This is a look-up, cheap enough for every operand."""
        return set(self._source_numbers.items_in(self._joined_source_bits(values)))

    def only_source(self, value: int) -> Source | None:
        """Return the input that the value is computed from, if there is exactly one."""
        bits = self._source_bits[value]
        return next(self._source_numbers.items_in(bits)) if bits.bit_count() == 1 else None

    def nearest_sources(self, values: Iterable[int]) -> list[Source]:
        """Return the same inputs as `source_set`, the nearest first. Where there are several, that takes a search."""
        key = tuple(values)
        if key not in self._nearest:
            self._nearest[key] = self._search_for_sources(key)
        return list(self._nearest[key])

    def _search_for_sources(self, values: Sequence[int]) -> list[Source]:
        """Search breadth first, through only those values behind which some input is still to be found."""
        missing = self._joined_source_bits(values)
        found: list[Source] = []
        seen: set[int] = set()
        pending = list(values) if missing.bit_count() > 1 else []
        for value in pending:  # the list grows as it is read
            if value in seen:
                continue
            seen.add(value)
            all_bits, own_bit, feeders = self._steps_back.get(value) or self._step_back(value)
            if not all_bits & missing:
                continue
            if own_bit & missing:
                found += self._source_numbers.items_in(own_bit)
                missing ^= own_bit
                if missing.bit_count() == 1:
                    break
            for feeder in feeders:
                if feeder > 0:
                    pending.append(feeder)
                elif feeder not in seen:  # what a variable holds is as near as an operand
                    seen.add(feeder)
                    pending += self.assigned.get(-feeder, ())
        return [*found, *self._source_numbers.items_in(missing)]

    def _step_back(self, value: int) -> tuple[int, int, list[int]]:
        """Return the bits of all the inputs behind a value, its own bit, and those of its feeders that have inputs."""
        own_bit, feeders = self._describe_value(value)
        with_inputs = [feeder for feeder in feeders if self._source_bits[feeder]]
        self._steps_back[value] = step = self._source_bits[value], own_bit, with_inputs
        return step

    def _joined_source_bits(self, values: Iterable[int]) -> int:
        bits = 0
        for value in values:
            bits |= self._source_bits[value]
        return bits

    def _describe_value(self, value: int) -> tuple[int, Sequence[int]]:
        """Return the bit of the input that the value is itself, and the ids that it is computed from.

        A negative id stands for all that is `assigned` to the positive one.
        """
        if value < 0:
            return 0, self.assigned.get(-value, ())
        definition = self._ctx.definition(value)
        if definition.opcode in ALL_CHAINS or definition.opcode == Op.Variable:
            return self._describe_pointer(value)
        if value in self._places:
            return self._source_numbers.bit_of((self._places[value], ())), ()
        if definition.opcode == Op.FunctionCall:
            return 0, [-_callee(definition)]
        if not definition.type:
            return 0, ()
        if value in self.assigned:
            return 0, [-value, *definition.operand_ids()]
        return 0, definition.operand_ids()

    def _describe_pointer(self, pointer: int) -> tuple[int, Sequence[int]]:
        root, indices = origin_of(self._ctx, pointer)
        feeders = [-root.id, *indices]
        if root.id in self._places:
            source = self._places[root.id], members_along(self._ctx, root, indices)
            return self._source_numbers.bit_of(source), feeders
        if is_device_address(self._ctx, root):
            return self._source_numbers.bit_of((POINTED, ())), feeders
        # The operands are a variable's initialiser, or the pointers that a phi or a select chooses between.
        return 0, feeders + root.operand_ids()

    # Uniformity

    def is_uniform(self, value: int) -> bool:
        """Tell whether the value is sure to be the same in all invocations of a workgroup."""
        return self._ctx.definition(value) not in self._varying

    def runs_uniformly(self, instruction: Instruction) -> bool:
        """Tell whether every branch and call that leads to the instruction goes the same way in a whole workgroup."""
        block = self._ctx.block_of(instruction)
        return not block or block.label not in self._varying

    @cached_property
    def _varying(self) -> set[Instruction]:
        """The instructions whose result, and the labels whose running, may differ within a workgroup."""
        seeds = [*self.unknown, *filter(self._is_varying_variable, self._ctx.module.declarations)]
        seeds += (i for i in self.code if OP_CLASSES[i.opcode] in ("Group", "Non-Uniform"))
        seeds += (i for i in self.code if i.opcode in (Op.ReadClockKHR, Op.IsHelperInvocationEXT))
        seeds += (each.instruction for each in self.accesses if each.atomic or each.footprint is Footprint.MATRIX)
        seeds += (read for read, places in self._written_places_read.items() if places)
        return self.forward_slice(seeds)

    def _is_varying_variable(self, declaration: Instruction) -> bool:
        if declaration.opcode != Op.Variable:
            return False
        kind, number, _ = self._places.get(declaration.id, ("", 0, 0))
        if kind == "builtin" and number in SAME_IN_WORKGROUP:
            return False
        return storage_of(self._ctx, declaration) in (StorageClass.Input, StorageClass.Workgroup)


class _Graphs(Analysis):
    """The dependence graphs that have been built for a module, by the function of their entry point."""

    def __init__(self, ctx: Context) -> None:
        super().__init__(ctx)
        self._by_entry: dict[tuple[int, frozenset[tuple[int, Place]]], DependenceGraph] = {}

    def spoiled_by(self, inst: Instruction) -> bool:
        return True

    def get(self, entry_function: int, places: Mapping[int, Place]) -> DependenceGraph:
        key = entry_function, frozenset(places.items())  # two entry points may share a function
        if key not in self._by_entry:
            self._by_entry[key] = DependenceGraph(self._ctx, entry_function, places)
        return self._by_entry[key]


def graph_of(ctx: Context, entry_function: int, places: Mapping[int, Place]) -> DependenceGraph:
    """Return the graph of an entry point, which all who ask share until the module is edited."""
    return ctx.analysis(_Graphs).get(entry_function, places)


def _returns_of(function: Function) -> list[Instruction]:
    """Return the instructions by which a function returns a value."""
    return [block.terminator for block in function.blocks if block.terminator.opcode == Op.ReturnValue]


def _callee(call: Instruction) -> int:
    return call.args[0]


def _instructions_among(nodes: Iterable[GraphNode]) -> set[Instruction]:
    return {node for node in nodes if isinstance(node, Instruction)}


def _reversed_edges(edges: Iterable[tuple[GraphNode, list[GraphNode]]]) -> dict[GraphNode, list[GraphNode]]:
    users = defaultdict(list)
    for node, targets in edges:
        for target in targets:
            users[target].append(node)
    return dict(users)
