"""Reads what a module promises or permits beyond its values: decorations, modes, and memory scopes and semantics.

Each of those is a Trait. This file reads them from one module, and `guarantees` compares an original's with its
rewrite's. After an optimiser, instructions no longer match one to one, so there is also the Census: a count of
instructions by their traits and their family. A family is the instructions that may take each other's place.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import groupby, product
from math import prod
from typing import NamedTuple

from gpuval.instrument.uniformity import list_handles_used
from gpuval.spirv.analysis.dependence import Source
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.analysis.pointers import storage_of
from gpuval.spirv.edit.context import GLSL
from gpuval.spirv.enums import (
    BuiltIn,
    Capability,
    Decoration,
    ExecutionMode,
    Glsl,
    ImageOperands,
    Op,
    Scope,
    StorageClass,
)
from gpuval.spirv.ir.debug import is_debug
from gpuval.spirv.ir.grammar import OP_CLASSES, enum_name
from gpuval.spirv.ir.module import Block, Function, Instruction
from gpuval.spirv.loops import Loops
from gpuval.spirv.memory import Barrier, MemoryAccess, accesses_of, barrier_of
from gpuval.spirv.memory_bits import BEYOND_WORKGROUP, MemoryOperands, Semantics
from gpuval.spirv.reflect.layout import MAX_FIELDS
from gpuval.spirv.reflect.places import Place
from gpuval.spirv.trips import TripCounts


class Trait(NamedTuple):
    """One promise or permission: its name, which is mostly SPIR-V's, and its operands."""

    name: str
    operands: tuple[int, ...] = ()


class BarrierOrder(NamedTuple):
    """One thing that a barrier orders, in the words of a message."""

    memory: str  # such as "buffer memory"
    scope: str  # "Device scope" or "Workgroup scope"
    ordering: str  # "Acquire" or "Release"


class DescriptorUse(NamedTuple):
    """A use of a descriptor, in terms that are the same in an original and its rewrite."""

    sources: frozenset[Source]  # the resource, and the inputs that its index is computed from
    non_uniform: bool  # whether it has that decoration


Census = Counter[tuple[str, frozenset[Trait]]]  # how many instructions of each family have exactly these traits
OTHER = "other"  # the family of moves and composites, which optimisers make and remove freely
# What an operation promises, and its plainer form leaves to the driver.
IMPLIED = {
    **dict.fromkeys(("OpDPdxFine", "OpDPdyFine", "OpFwidthFine"), "a derivative's fineness"),
    **dict.fromkeys(("OpDPdxCoarse", "OpDPdyCoarse", "OpFwidthCoarse"), "a derivative's coarseness"),
    "RoundEven": "rounding of ties to even",
}

# The traits that the bits of a mask stand for. Where a key has several bits, any of them counts.
_POINTER_OPERANDS = {
    MemoryOperands.Volatile: "Volatile",
    MemoryOperands.MakePointerAvailable: "MakeAvailable",
    MemoryOperands.MakePointerVisible: "MakeVisible",
    MemoryOperands.NonPrivatePointer: "NonPrivate",
}
_TEXEL_OPERANDS = {
    ImageOperands.VolatileTexel: "Volatile",
    ImageOperands.MakeTexelAvailable: "MakeAvailable",
    ImageOperands.MakeTexelVisible: "MakeVisible",
    ImageOperands.NonPrivateTexel: "NonPrivate",
}
_BOTH_WAYS = Semantics.AcquireRelease | Semantics.SequentiallyConsistent
_ORDERINGS = {Semantics.Acquire | _BOTH_WAYS: "Acquire", Semantics.Release | _BOTH_WAYS: "Release"}
_MEMORIES = {
    Semantics.UniformMemory: "buffer memory",
    Semantics.WorkgroupMemory: "workgroup memory",
    Semantics.ImageMemory: "image memory",
}
_SEMANTICS = {
    Semantics.MakeAvailable: "MakeAvailable",
    Semantics.MakeVisible: "MakeVisible",
    Semantics.Volatile: "Volatile",
}

_COMPUTING_CLASSES = ("Arithmetic", "Bit", "Conversion", "Extension", "Relational_and_Logical")
_ROUNDINGS = ((GLSL, Glsl.Round), (GLSL, Glsl.RoundEven))
_SHADERS_OWN = (StorageClass.Function, StorageClass.Private, StorageClass.Workgroup)
_RELAXED = Trait("RelaxedPrecision")


def decorations_of(flow: Flow, id: int, member: int | None = None) -> set[Trait]:
    """Return the decorations of an id, or of one member of a struct type."""
    traits = set()
    for decoration, kind_position in flow.ctx.decorations.of(id, member):
        name = enum_name(Decoration, decoration.args[kind_position])
        traits.add(Trait(name, _comparable_operands(flow, decoration, start=kind_position + 1)))
    return traits


def _comparable_operands(flow: Flow, instruction: Instruction, start: int) -> tuple[int, ...]:
    """Return the operands from `start` on, in a form that two modules can agree in.

    Ids differ between modules. So that of a plain constant is replaced by the sum of its literal words, which for 32
    bits is its value, and that of anything built from other ids by its opcode.
    """
    words = list(instruction.args)
    for position in instruction.id_positions:
        definition = flow.ctx.definition(words[position])
        words[position] = definition.opcode if definition.id_positions else sum(definition.args)
    return tuple(words[start:])


def modes_of(flow: Flow) -> set[Trait]:
    """Return the entry point's execution modes."""
    modes = set()
    for instruction in flow.ctx.module.modes:
        function, mode, *_ = instruction.args
        if function == flow.interface.entry.function:
            modes.add(Trait(enum_name(ExecutionMode, mode), _comparable_operands(flow, instruction, start=2)))
    return modes


def interface_variables(flow: Flow) -> dict[Place, int]:
    """Return the id of each input, output, resource and built-in, by its place."""
    variables = {}
    for id, place in flow.places.items():
        kind, _, _ = place
        if kind != "spec":  # a specialisation constant is no variable
            variables[place] = id
    return variables | {("output", each.location, each.component): each.variable for each in flow.interface.outputs}


def variable_name(flow: Flow, variable: int) -> str:
    """Return the name that a message gives an interface variable."""
    interface = flow.interface
    names = {each.variable: each.name for each in interface.resources}
    names |= {each.variable: each.name for each in (*interface.inputs, *interface.outputs)}
    names |= {id: flow.ctx.name(id) or enum_name(BuiltIn, builtin) for builtin, id in interface.builtins.items()}
    return names[variable]


def member_traits(flow: Flow, variable: int) -> dict[tuple[int, ...], set[Trait]]:
    """Return the decorations of each innermost member of a variable, with those of the structs and variable around it.

    A member's key is its path: the Offset of each member on the way to it, or its number where it has none.
    """
    types = flow.ctx.types
    found: dict[tuple[int, ...], set[Trait]] = {}
    empty_path: tuple[int, ...] = ()
    pending = [(empty_path, flow.ctx.type_of(variable).element, decorations_of(flow, variable))]
    while pending and len(found) < MAX_FIELDS:
        path, type_id, traits = pending.pop()
        while types[type_id].opcode in (Op.TypeArray, Op.TypeRuntimeArray):
            type_id = types[type_id].element
        for number, member_type in enumerate(types[type_id].members):
            offset = flow.ctx.decoration(type_id, Decoration.Offset, number) or (number,)
            pending.append((path + offset, member_type, traits | decorations_of(flow, type_id, number)))
        if not types[type_id].members:
            found[path] = traits
    return found


def traits_of(flow: Flow, instruction: Instruction) -> frozenset[Trait]:
    """Return the instruction's decorations, what its opcode implies, and the traits of its access to memory."""
    ctx = flow.ctx
    traits = decorations_of(flow, instruction.id) if instruction.id else set()
    if _RELAXED in traits and _fits_mediump(flow, instruction):
        traits.remove(_RELAXED)
    if instruction.opcode == Op.FNegate or ctx.extended(instruction) == (GLSL, Glsl.FAbs):
        traits.discard(Trait("NoContraction"))  # these do not round, so fusing them changes nothing
    if implied := IMPLIED.get(ctx.mnemonic(instruction)):
        traits.add(Trait(implied))
    for access in accesses_of(ctx, instruction):
        traits.update(map(Trait, _access_trait_names(flow, access)))
        if instruction.opcode in (Op.Load, Op.Store):
            variable = flow.origin(access.target).root
            if storage_of(ctx, variable) in _SHADERS_OWN:  # those of the interface are compared by themselves
                traits |= decorations_of(flow, variable.id)
    return frozenset(traits)


def _access_trait_names(flow: Flow, access: MemoryAccess) -> list[str]:
    """Name the traits of an access: its memory or image operands, or an atomic's scope and semantics."""
    if not access.atomic:
        return _names_of_bits(_TEXEL_OPERANDS if access.through_image else _POINTER_OPERANDS, access.mask)
    scope, semantics = flow.layout.integer(access.scope), flow.layout.integer(access.semantics)
    in_workgroup_memory = flow.ctx.type_of(access.target).storage == StorageClass.Workgroup
    names = _scopes_within(scope, in_workgroup_memory) + _names_of_bits(_SEMANTICS, semantics)
    if orderings := _names_of_bits(_ORDERINGS, semantics):
        names += orderings + _names_of_bits(_MEMORIES, semantics)
    return names


def _fits_mediump(flow: Flow, instruction: Instruction) -> bool:
    """Tell whether the result is an integer made from just a lane's number or the subgroup's size.

    GLSL declares those built-ins mediump, which does no harm unless a product or a shift makes them large.
    """
    if not instruction.type or flow.ctx.types.scalar(instruction.type).opcode == Op.TypeFloat:
        return False
    return instruction.opcode not in (Op.IMul, Op.ShiftLeftLogical) and flow.is_lane_number([instruction.id])


def descriptor_uses(flow: Flow) -> dict[DescriptorUse, Instruction]:
    """Return each distinct use of a descriptor, with one instruction that makes it."""
    if not flow.ctx.has_capability(Capability.ShaderNonUniform):
        return {}
    uses = {}
    for instruction in flow.live_code.values():
        for handle in list_handles_used(flow, instruction):
            if flow.places_of(handle):
                marked = flow.ctx.decoration(handle, Decoration.NonUniform) is not None
                uses[DescriptorUse(frozenset(flow.graph.source_set([handle])), marked)] = instruction
    return uses


def _names_of_bits(names: Mapping[int, str], mask: int) -> list[str]:
    return [name for bits, name in names.items() if mask & bits]


def _scopes_within(scope: int, in_workgroup_memory: bool) -> list[str]:
    """Return the names of the scope and of those inside it. Workgroup memory has none wider than its workgroup."""
    if scope in BEYOND_WORKGROUP and not in_workgroup_memory:
        return ["Device scope", "Workgroup scope"]
    if scope in (*BEYOND_WORKGROUP, Scope.Workgroup):
        return ["Workgroup scope"]
    return []


def blocks_with_copies(flow: Flow, unrolled: bool = False) -> Iterator[tuple[Block, int]]:
    """Yield each block that can run, with the number of copies that inlining would make of it.

    With `unrolled`, the loops whose trip count is known are taken to be unrolled too.
    """
    ctx, live = flow.ctx, set(flow.live_blocks)

    @cache
    def copies_of_function(function: Function) -> int:
        callers = (ctx.block_of(call) for call in flow.calls[function.id])
        return sum(copies_of_block(caller) for caller in callers if caller and caller in live) or 1

    def copies_of_block(block: Block) -> int:
        function = ctx.function_of(block.label)
        assert function
        copies = copies_of_function(function)
        if unrolled:
            trips = ctx.analysis(TripCounts, function).by_header
            loops = ctx.analysis(Loops, function).around(block.id)
            copies *= prod(trips[loop.header].count for loop in loops if loop.header in trips)
        return copies

    return ((block, copies_of_block(block)) for block in flow.live_blocks)


def census(flow: Flow) -> Census:
    """Count the instructions that can run, as if every call were inlined, by their family and their traits."""
    counts = Census()
    for block, copies in blocks_with_copies(flow):
        for instruction in block.body:
            if instruction.opcode != Op.Variable and not is_debug(flow.ctx, instruction):
                counts[family_of(flow, instruction), traits_of(flow, instruction)] += copies
    return counts


def family_of(flow: Flow, instruction: Instruction) -> str:
    """Return a name that the instruction shares with those that an optimiser may put in its place."""
    if flow.ctx.extended(instruction) in _ROUNDINGS:
        return "rounding"
    if instruction.opcode in (Op.Load, Op.Store):
        return instruction.name
    class_name = OP_CLASSES[instruction.opcode]
    if class_name in _COMPUTING_CLASSES:
        return "computing"
    return class_name if class_name in ("Image", "Atomic", "Derivative") else OTHER


def barrier_census(flow: Flow) -> tuple[Counter[BarrierOrder], int]:
    """Return how many barriers give each BarrierOrder, and how many make the whole workgroup wait.

    Barriers that directly follow each other count as one.
    """
    orders, waits = Counter[BarrierOrder](), 0
    if flow.opcodes.isdisjoint((Op.ControlBarrier, Op.MemoryBarrier)):
        return orders, waits
    for block, copies in blocks_with_copies(flow):
        code = (instruction for instruction in block.body if not is_debug(flow.ctx, instruction))
        for barriers in _group_adjacent_barriers(code):
            for order in set(_orders_of(flow, barriers)):
                orders[order] += copies
            waiting_scopes = (barrier.execution_scope for barrier in barriers if barrier.execution_scope)
            if Scope.Workgroup in map(flow.layout.integer, waiting_scopes):
                waits += copies
    return orders, waits


def _group_adjacent_barriers(code: Iterable[Instruction]) -> Iterator[list[Barrier]]:
    """Yield each run of barriers that have no other instruction between them."""
    for are_barriers, run in groupby(map(barrier_of, code), key=lambda barrier: barrier is not None):
        if are_barriers:
            yield [barrier for barrier in run if barrier]


def _orders_of(flow: Flow, barriers: Iterable[Barrier]) -> Iterator[BarrierOrder]:
    """Yield what these barriers order. Memory that the shader does not write needs no order."""
    for barrier in barriers:
        scope, semantics = flow.layout.integer(barrier.memory_scope), flow.layout.integer(barrier.semantics)
        for memory, ordering in product(_names_of_bits(_MEMORIES, semantics), _names_of_bits(_ORDERINGS, semantics)):
            is_workgroup_memory = memory == "workgroup memory"
            is_written = flow.has_workgroup_memory if is_workgroup_memory else bool(flow.written)
            if is_written:
                yield from (BarrierOrder(memory, name, ordering) for name in _scopes_within(scope, is_workgroup_memory))
