"""What a module promises or permits beyond its values: decorations, modes, and memory scopes and semantics."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import groupby, product

from gpuval.spirv.analysis.flow import Flow, Source
from gpuval.spirv.enums import BuiltIn, Capability, Decoration, ExecutionMode, Glsl, Op, Scope, StorageClass
from gpuval.spirv.ir.debug import is_debug
from gpuval.spirv.ir.grammar import OP_CLASSES, enum_name
from gpuval.spirv.ir.module import Block, Function, Instruction
from gpuval.spirv.reflect.layout import MAX_FIELDS
from gpuval.spirv.reflect.places import Place

Trait = tuple[str, tuple[int, ...]]  # its name in SPIR-V, and its operands
Census = Counter[tuple[str, frozenset[Trait]]]  # how many instructions of each family have just these traits
OTHER = "other"  # the family of moves and composites, which optimisers make and remove freely

_COMPUTING = ("Arithmetic", "Bit", "Conversion", "Extension", "Relational_and_Logical")
_POINTER_OPERANDS = {0x1: "Volatile", 0x8: "MakeAvailable", 0x10: "MakeVisible", 0x20: "NonPrivate"}
_TEXEL_OPERANDS = {0x800: "Volatile", 0x100: "MakeAvailable", 0x200: "MakeVisible", 0x400: "NonPrivate"}
_OPERAND_MASKS: dict[int, tuple[int, dict[int, str]]] = {
    Op.Load: (1, _POINTER_OPERANDS),
    Op.Store: (2, _POINTER_OPERANDS),
    Op.CopyMemory: (2, _POINTER_OPERANDS),
    Op.ImageRead: (2, _TEXEL_OPERANDS),
    Op.ImageWrite: (3, _TEXEL_OPERANDS),
}
_ORDERINGS = {0x2 | 0x8 | 0x10: "Acquire", 0x4 | 0x8 | 0x10: "Release"}
_MEMORIES = {0x40: "buffer memory", 0x100: "workgroup memory", 0x800: "image memory"}
_SEMANTICS = {0x2000: "MakeAvailable", 0x4000: "MakeVisible", 0x8000: "Volatile"}
# What an operation promises and its plainer form leaves to the driver.
IMPLIED = {
    **dict.fromkeys(("OpDPdxFine", "OpDPdyFine", "OpFwidthFine"), "a derivative's fineness"),
    **dict.fromkeys(("OpDPdxCoarse", "OpDPdyCoarse", "OpFwidthCoarse"), "a derivative's coarseness"),
    "RoundEven": "rounding of ties to even",
}
_ROUNDINGS: dict[object, str] = {("GLSL.std.450", Glsl.Round): "Round", ("GLSL.std.450", Glsl.RoundEven): "RoundEven"}
_RELAXED: Trait = "RelaxedPrecision", ()
_GROWING = (Op.IMul, Op.ShiftLeftLogical)
_BARRIERS = (Op.ControlBarrier, Op.MemoryBarrier)


def decorations_of(flow: Flow, id: int, member: int | None = None) -> set[Trait]:
    found = flow.ctx.decorations.of(id, member)
    return {(enum_name(Decoration, each.args[at]), _literals(flow, each, at + 1)) for each, at in found}


def _literals(flow: Flow, instruction: Instruction, start: int) -> tuple[int, ...]:
    """Its operands from there on, with what each id stands for in its place."""
    words = list(instruction.args)
    for at in instruction.id_positions:
        definition = flow.ctx.definition(words[at])
        words[at] = definition.opcode if definition.id_positions else sum(definition.args)
    return tuple(words[start:])


def modes_of(flow: Flow) -> set[Trait]:
    modes = (mode for mode in flow.ctx.module.modes if mode.args[0] == flow.interface.entry.function)
    return {(enum_name(ExecutionMode, mode.args[1]), _literals(flow, mode, 2)) for mode in modes}


def interface_variables(flow: Flow) -> dict[Place, int]:
    found = {place: id for id, place in flow.places.items() if place[0] != "spec"}
    return found | {("output", each.location, each.component): each.variable for each in flow.interface.outputs}


def variable_name(flow: Flow, variable: int) -> str:
    interface = flow.interface
    named = {each.variable: each.name for each in interface.resources} | {
        each.variable: each.name for each in (*interface.inputs, *interface.outputs)
    }
    named |= {id: flow.ctx.name(id) or enum_name(BuiltIn, builtin) for builtin, id in interface.builtins.items()}
    return named[variable]


def member_traits(flow: Flow, variable: int) -> dict[tuple[int, ...], set[Trait]]:
    """For each innermost member, by the offsets that lead to it: its decorations, and those of all around it."""
    found, types = dict[tuple[int, ...], set[Trait]](), flow.ctx.types
    pending = [(tuple[int, ...](), flow.ctx.type_of(variable).element, decorations_of(flow, variable))]
    while pending and len(found) < MAX_FIELDS:
        path, type_id, traits = pending.pop()
        while types[type_id].opcode in (Op.TypeArray, Op.TypeRuntimeArray):
            type_id = types[type_id].element
        for at, member in enumerate(types[type_id].members):
            offset = flow.ctx.decoration(type_id, Decoration.Offset, at) or (at,)
            pending.append((path + offset, member, traits | decorations_of(flow, type_id, at)))
        if not types[type_id].members:
            found[path] = traits
    return found


def traits_of(flow: Flow, instruction: Instruction) -> frozenset[Trait]:
    """Its decorations, those of a variable of the shader's own that it reads or writes, and its memory operands."""
    opcode, args = instruction.opcode, instruction.args
    traits, names = decorations_of(flow, instruction.id) if instruction.id else set(), list[str]()
    if _RELAXED in traits and _is_small(flow, instruction):
        traits.remove(_RELAXED)
    if opcode == Op.FNegate or flow.ctx.extended(instruction) == ("GLSL.std.450", Glsl.FAbs):
        traits.discard(("NoContraction", ()))  # these do not round, so fusing them changes nothing
    if opcode in (Op.Load, Op.Store):
        root = flow.origin(args[0])[0]
        if flow.ctx.types[root.type].storage in (StorageClass.Function, StorageClass.Private, StorageClass.Workgroup):
            traits |= decorations_of(flow, root.id)
    if implied := IMPLIED.get(_rounding(flow, instruction) or instruction.name):
        names.append(implied)
    elif opcode in _OPERAND_MASKS:
        at, meanings = _OPERAND_MASKS[opcode]
        names += _named(meanings, sum(args[at : at + 1]))
    elif "Atomic" in instruction.name:
        semantics, in_workgroup = (
            flow.layout.integer(args[2]),
            flow.ctx.type_of(args[0]).storage == StorageClass.Workgroup,
        )
        names += [*_scopes(flow.layout.integer(args[1]), in_workgroup), *_named(_SEMANTICS, semantics)]
        if orderings := _named(_ORDERINGS, semantics):
            names += [*orderings, *_named(_MEMORIES, semantics)]
    return frozenset(traits | {(name, ()) for name in names})


def _is_small(flow: Flow, i: Instruction) -> bool:
    """GLSL makes lane numbers mediump, and they fit."""
    is_float = not i.type or flow.ctx.types.scalar(i.type).opcode == Op.TypeFloat
    return not is_float and i.opcode not in _GROWING and flow.is_lane_number([i.id])


def _rounding(flow: Flow, i: Instruction) -> str | None:
    return _ROUNDINGS.get(flow.ctx.extended(i)) if i.opcode == Op.ExtInst else None


def descriptor_uses(flow: Flow) -> dict[tuple[frozenset[Source], bool], Instruction]:
    """An access for each resource and index, by where those come from and whether they are marked NonUniform."""
    found = {}
    for i in flow.live_code.values() if flow.ctx.has_capability(Capability.ShaderNonUniform) else ():
        loads_data = i.opcode == Op.Load and flow.ctx.type_of(i.args[0]).storage != StorageClass.UniformConstant
        takes_image = OP_CLASSES[i.opcode] == "Image" and i.opcode not in (Op.SampledImage, Op.Image)
        if (loads_data or takes_image or i.opcode == Op.Store or "Atomic" in i.name) and flow.places_of(i.args[0]):
            marked = flow.ctx.decoration(i.args[0], Decoration.NonUniform) is not None
            found[frozenset(flow.graph.source_set(i.args[:1])), marked] = i
    return found


def _named(meanings: Mapping[int, str], mask: int) -> list[str]:
    return [name for bits, name in meanings.items() if mask & bits]


def _scopes(scope: int, in_workgroup: bool) -> list[str]:
    """The scope and those inside it. Workgroup memory has none wider than its workgroup."""
    wide = scope in (Scope.CrossDevice, Scope.Device, Scope.QueueFamily)
    return ["Device scope"] * (wide and not in_workgroup) + ["Workgroup scope"] * (wide or scope == Scope.Workgroup)


def _weighted_blocks(flow: Flow) -> Iterator[tuple[Block, int]]:
    """Each block that can run, with the number of copies that inlining would make of it."""
    live = set(flow.live_blocks)

    @cache
    def copies(function: Function | None) -> int:
        calls = [call for call in flow.calls[function.id] if flow.ctx.block_of(call) in live] if function else []
        return sum(copies(flow.ctx.function_of(call)) for call in calls) or 1

    return ((block, copies(flow.ctx.function_of(block.label))) for block in flow.live_blocks)


def census(flow: Flow) -> Census:
    found = Census()
    for block, copies in _weighted_blocks(flow):
        for i in block.body:
            if i.opcode != Op.Variable and not is_debug(flow.ctx, i):
                found[_family(flow, i), traits_of(flow, i)] += copies
    return found


def _family(flow: Flow, i: Instruction) -> str:
    if _rounding(flow, i):
        return "rounding"
    if i.opcode in (Op.Load, Op.Store):
        return i.name
    group = OP_CLASSES[i.opcode]
    return "computing" if group in _COMPUTING else group if group in ("Image", "Atomic", "Derivative") else OTHER


def barrier_census(flow: Flow) -> tuple[Counter[tuple[str, str, str]], int]:
    """How many barriers give each kind of memory, scope and ordering, and how many make the workgroup wait.

    Barriers that follow each other count as one. Memory that the shader does not write needs no order.
    """
    ordered, waits = Counter[tuple[str, str, str]](), 0
    written = ["buffer memory", "image memory"] * bool(flow.written) + ["workgroup memory"] * flow.has_workgroup_memory
    for block, copies in _weighted_blocks(flow) if not flow.opcodes.isdisjoint(_BARRIERS) else ():
        code = (i for i in block.body if not is_debug(flow.ctx, i))
        for run in (list(run) for barriers, run in groupby(code, lambda i: i.opcode in _BARRIERS) if barriers):
            found = set()
            for scope, semantics in (map(flow.layout.integer, i.args[-2:]) for i in run):
                memories = [each for each in _named(_MEMORIES, semantics) if each in written]
                for memory, ordering in product(memories, _named(_ORDERINGS, semantics)):
                    found |= {(memory, each, ordering) for each in _scopes(scope, memory == "workgroup memory")}
            ordered.update(dict.fromkeys(found, copies))
            controls = (i for i in run if i.opcode == Op.ControlBarrier)
            waits += copies * any(flow.layout.integer(i.args[0]) == Scope.Workgroup for i in controls)
    return ordered, waits
