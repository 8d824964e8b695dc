"""Where one entry point's values come from: which inputs feed an operand, and which compares decide a branch."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from functools import cache, cached_property

from gpuval.spirv.analysis.control import ControlDependence, live_blocks
from gpuval.spirv.analysis.relations import COMPARES
from gpuval.spirv.edit.context import Context
from gpuval.spirv.effects import CHAIN_OPS
from gpuval.spirv.enums import Op, StorageClass
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.ir.module import Block, Instruction
from gpuval.spirv.liveness import Liveness
from gpuval.spirv.reflect.interface import Interface
from gpuval.spirv.reflect.layout import Layout
from gpuval.spirv.reflect.places import POINTED, Place, places

POINTER_CHAINS = (Op.PtrAccessChain, Op.InBoundsPtrAccessChain)
ENDS_INVOCATION = (Op.Kill, Op.TerminateInvocation, Op.DemoteToHelperInvocation)
_HANDLES = (Op.Load, Op.SampledImage, Op.Image, Op.CopyObject, Op.ImageTexelPointer, *CHAIN_OPS, *POINTER_CHAINS)
_KEEP_TRUTH = (Op.LogicalAnd, Op.LogicalOr, Op.Any, Op.All, Op.CopyObject, Op.CompositeExtract, Op.CompositeConstruct)

Source = tuple[Place, tuple[int, ...]]  # and the struct members that lead to the value


class Flow:
    """One entry point of a module: its interface, its code, and how values flow through that."""

    def __init__(self, layout: Layout, interface: Interface) -> None:
        self.layout = layout
        self.ctx: Context = layout.ctx
        self.interface = interface
        self.places = places(interface)
        self.functions = self.ctx.call_tree(interface.entry.function)
        self.code = [i for function in self.functions for block in function.blocks for i in block.body]
        self.opcodes = {i.opcode for i in self.code}

    def where(self, instruction: Instruction) -> str:
        return self.ctx.location(instruction) or self.ctx.describe(instruction)

    @cached_property
    def live_blocks(self) -> list[Block]:
        return list(live_blocks(self.ctx, self.interface.entry.function))

    @cached_property
    def live_code(self) -> dict[int, Instruction]:
        """The instructions and labels that can run, by origin."""
        return {i.origin or 0: i for block in self.live_blocks for i in (block.label, *block.body)}

    def deciders_of(self, block: Block) -> list[Block]:
        """The blocks of its function whose branch directly decides whether it runs."""
        function = self.ctx.function_of(block.label)
        assert function
        labels = self.ctx.analysis(ControlDependence, function).deciders[block.id]
        return [self.ctx.cfg(function).blocks[label] for label in labels]

    @cached_property
    def calls(self) -> dict[int, list[Instruction]]:
        """By the id of the function called."""
        calls = defaultdict(list)
        for i in self.code:
            if i.opcode == Op.FunctionCall:
                calls[i.args[0]].append(i)
        return calls

    @cached_property
    def _arguments(self) -> dict[int, list[int]]:
        """By the id of each parameter."""
        return {
            parameter.id: [call.args[at + 1] for call in self.calls[function.id]]
            for function in self.functions
            for at, parameter in enumerate(function.parameters)
        }

    @cached_property
    def assigned(self) -> dict[int, list[int]]:
        """What may end up in each variable, parameter or function result."""
        assigned = defaultdict(list, {parameter: list(values) for parameter, values in self._arguments.items()})
        for function in self.functions:
            returns = (block.terminator for block in function.blocks)
            assigned[function.id] = [last.args[0] for last in returns if last.opcode == Op.ReturnValue]
        for parameter, values in self._arguments.items():
            if self.ctx.type_of(parameter).opcode == Op.TypePointer:
                for value in values:
                    assigned[self.origin(value)[0].id].append(parameter)
        for i in self.code:
            if i.opcode in (Op.Store, Op.CopyMemory):
                assigned[self.origin(i.args[0])[0].id].append(i.args[1])
        return assigned

    def origin(self, pointer: int) -> tuple[Instruction, list[int]]:
        """The start of a pointer's access chains, and their indices."""
        indices: list[int] = []
        at = self.ctx.definition(pointer)
        while at.opcode in (*CHAIN_OPS, *POINTER_CHAINS, Op.CopyObject):
            indices[:0] = at.args[1 + (at.opcode in POINTER_CHAINS) :]
            at = self.ctx.definition(at.args[0])
        return at, indices

    def places_of(self, handle: int) -> set[Place]:
        """The resources that a pointer, image or sampler may stand for."""
        found, seen, pending = set(), set(), [handle]
        while pending:
            if (id := pending.pop()) not in seen:
                seen.add(id)
                definition = self.ctx.definition(id)
                if id in self.places:
                    found.add(self.places[id])
                elif definition.type and self.ctx.types[definition.type].storage == StorageClass.PhysicalStorageBuffer:
                    found.add(POINTED)
                elif definition.opcode in _HANDLES:
                    pending += definition.args[: 2 if definition.opcode == Op.SampledImage else 1]
                else:
                    pending += self._arguments.get(id, ())
        return found

    @cached_property
    def written(self) -> set[Place]:
        writes = (Op.Store, Op.CopyMemory, Op.ImageWrite)
        stores = (i for i in self.code if i.opcode in writes or OP_CLASSES[i.opcode] == "Atomic")
        return {place for i in stores for place in self.places_of(i.args[0])}

    @property
    def writes_resources(self) -> bool:
        return any(place[0] != "builtin" for place in self.written)

    @cached_property
    def may_write(self) -> set[Place]:
        """Also what is handed to a function."""
        variables = self.ctx.analysis(Liveness).by_entry[self.interface.entry.function].written
        return self.written | {self.places[variable] for variable in variables if variable in self.places}

    @cached_property
    def size(self) -> int:
        """The instructions that a driver compiles, once every call is inlined."""

        @cache
        def inlined(function: int) -> int:
            code = self.ctx.function(function).instructions()
            return sum(inlined(i.args[0]) if i.opcode == Op.FunctionCall else i.opcode != Op.Line for i in code)

        return inlined(self.interface.entry.function)

    @cached_property
    def effects(self) -> list[Instruction]:
        """The instructions by which a run can be told from outside, or by other invocations."""
        own = (StorageClass.Function, StorageClass.Private)
        return [
            i
            for i in self.code
            if (i.opcode in (Op.Store, Op.CopyMemory) and self.ctx.type_of(i.args[0]).storage not in own)
            or i.opcode in (Op.ImageWrite, *ENDS_INVOCATION)
            or ("Atomic" in i.name and i.opcode != Op.AtomicLoad)
        ]

    @cached_property
    def output_writes(self) -> list[Instruction]:
        return [i for i in self.effects if i.args and self.ctx.type_of(i.args[0]).storage != StorageClass.Workgroup]

    @cached_property
    def has_workgroup_memory(self) -> bool:
        variables = (i for i in self.ctx.module.declarations if i.opcode == Op.Variable)
        return any(variable.args[0] == StorageClass.Workgroup for variable in variables)

    @cached_property
    def shares_values(self) -> bool:
        """Whether invocations can hand each other values within a workgroup."""
        return self.has_workgroup_memory or any(
            OP_CLASSES[opcode] in ("Group", "Non-Uniform") for opcode in self.opcodes
        )

    @cached_property
    def loop_conditions(self) -> list[int]:
        merges = {i.args[0] for i in self.code if i.opcode == Op.LoopMerge}
        return [i.args[0] for i in self.code if i.opcode == Op.BranchConditional and not merges.isdisjoint(i.args[1:3])]

    @cached_property
    def compared(self) -> frozenset[Place]:
        samples = (i for i in self.code if OP_CLASSES[i.opcode] == "Image" and "Dref" in i.name)
        return frozenset(place for i in samples for place in self.places_of(i.args[0]))

    def sources(self, values: Iterable[int]) -> list[Source]:
        """The inputs that these values are computed from, the nearest first."""
        found: dict[Source, None] = {}
        pending, seen = deque(values), set()
        while pending:
            if (id := pending.popleft()) in seen:
                continue
            seen.add(id)
            definition = self.ctx.definition(id)
            if definition.opcode in (*CHAIN_OPS, *POINTER_CHAINS, Op.Variable):
                root, indices = self.origin(id)
                if root.id in self.places:
                    found[self.places[root.id], self.members(root, indices)] = None
                elif self.ctx.types[root.type].storage == StorageClass.PhysicalStorageBuffer:
                    found[POINTED, ()] = None
                pending += [*self.assigned.get(root.id, ()), *indices]
            elif id in self.places:
                found[self.places[id], ()] = None
            elif definition.opcode == Op.FunctionCall:
                pending += self.assigned[definition.args[0]]
            elif definition.type:
                pending += [*self.assigned.get(id, ()), *definition.operand_ids()]
        return list(found)

    def behind(
        self, instructions: Iterable[Instruction], by_control: bool = True, surely: bool = False
    ) -> set[Instruction]:
        """These instructions, and all that they may depend on: by values, by memory and, if asked, by branches.

        `surely` stops at memory that is stored more than once or in parts, where a value may be lost.
        """
        stores = defaultdict(list)
        for i in self.code:
            for pointer in i.args[:1] if i.opcode in (Op.Store, Op.CopyMemory) else ():
                stores[self.origin(pointer)[0].id].append(i)
        found, pending = set(), list(instructions)
        while pending:
            if (at := pending.pop()) in found:
                continue
            found.add(at)
            if surely and at.opcode == Op.Variable and [i.args[0] for i in stores.get(at.id, ())] != [at.id]:
                continue
            operands = at.args[:1] if at.opcode in (Op.BranchConditional, Op.Switch) else at.operand_ids()
            ids = [*operands, *self.assigned.get(at.id, ())]
            pending += [*map(self.ctx.definition, ids), *stores.get(at.id, ())]
            if by_control and (block := self.ctx.block_of(at)) and (function := self.ctx.function_of(at)):
                branches = [decider.terminator for decider in self.deciders_of(block)]
                pending += [*branches, *self.calls[function.id], block.label]
        return found

    def members(self, root: Instruction, indices: list[int]) -> tuple[int, ...]:
        members, type_ = [], self.ctx.types[self.ctx.types[root.type].element]
        for index in indices:
            if type_.opcode == Op.TypeStruct:
                members.append(self.layout.integer(index))
            type_ = self.ctx.types[type_.members[members[-1]] if type_.members else type_.element]
        return tuple(members)

    def deciders(self, condition: int, wanted: bool) -> Iterator[tuple[Instruction, bool | None]]:
        """The compares behind a condition, in the order written, each with the outcome that helps, if that is plain."""
        pending: list[tuple[int, bool | None]] = [(condition, wanted)]
        seen = set()
        while pending:
            id, truth = pending.pop()
            if id in seen:
                continue
            seen.add(id)
            at = self.ctx.definition(id)
            if at.opcode in COMPARES:
                yield at, truth
                continue
            behind = at.operand_ids()
            if at.opcode == Op.LogicalNot:
                truth = None if truth is None else not truth
            elif at.opcode in (Op.Load, Op.FunctionCall, Op.FunctionParameter, Op.Variable):
                holder = at.args[0] if at.opcode == Op.FunctionCall else self.origin(behind[0])[0].id if behind else id
                behind = self.assigned.get(holder, [])
            elif at.opcode == Op.Phi:
                behind = behind[::2]
            elif at.opcode in (Op.Select, Op.LogicalEqual, Op.LogicalNotEqual):
                truth = None
            elif at.opcode not in _KEEP_TRUTH:
                continue
            pending += [(value, truth) for value in reversed(behind)]
