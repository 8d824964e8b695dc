"""Changes that running cannot show: a guarantee that was weakened, and outputs that are not captured.

One device may honour a guarantee that nobody asked for, so these are read from the modules. Any decoration, mode or
built-in that is not known here counts when it changes.
"""

from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import Literal

from gpuval.harness.options import PipelineState
from gpuval.pairs.entry_points import EntryPointPair
from gpuval.pairs.fences import lost_orderings
from gpuval.pairs.interfaces import dropped_constants
from gpuval.pairs.states import STATE_OF_BUILTIN
from gpuval.pairs.traits import (
    IMPLIED,
    OTHER,
    Census,
    Trait,
    barrier_census,
    census,
    decorations_of,
    descriptor_uses,
    interface_variables,
    member_traits,
    modes_of,
    traits_of,
    variable_name,
)
from gpuval.results.result import Doubt, DoubtKind
from gpuval.spirv.analysis.flow import ENDS_INVOCATION, Flow
from gpuval.spirv.enums import BuiltIn, Op, StorageClass
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.reflect.places import Place
from gpuval.spirv.reflect.vertex_io import vertex_outputs
from gpuval.verdict.ledger import Wanted

# Running shows these, or the comparison of the interfaces does.
_TESTED = {
    *("Location", "Component", "Binding", "DescriptorSet", "SpecId", "BuiltIn", "Block", "BufferBlock"),
    *("Offset", "ArrayStride", "MatrixStride", "RowMajor", "ColMajor", "GLSLShared", "GLSLPacked"),
    *("UserSemantic", "HlslSemanticGOOGLE", "UserTypeGOOGLE", "CounterBuffer", "HlslCounterBufferGOOGLE"),
    *("LocalSize", "LocalSizeId", "LocalSizeHint", "OriginUpperLeft", "DepthReplacing"),
}
# What the driver must uphold, so that adding one does no harm.
_GUARANTEES = {
    *("NoContraction", "Coherent", "Volatile", "NonUniform", "Invariant", "Aliased", "AliasedPointer"),
    *("MakeAvailable", "MakeVisible", "NonPrivate", "Acquire", "Release", "Device scope", "Workgroup scope"),
    *("buffer memory", "workgroup memory", "image memory"),
    *IMPLIED.values(),
    *("SignedZeroInfNanPreserve", "MaximallyReconvergesKHR", "SubgroupUniformControlFlowKHR"),
}
# What the driver may take advantage of, so that dropping one does no harm.
_LIBERTIES = {
    *("RelaxedPrecision", "Restrict", "RestrictPointer", "NonWritable", "NonReadable"),
    *("NoSignedWrap", "NoUnsignedWrap", "Uniform", "UniformId", "Alignment"),
}
# The generated dispatches and draws vary or capture these.
_EXERCISED_BUILTINS = {
    *(BuiltIn.GlobalInvocationId, BuiltIn.LocalInvocationId, BuiltIn.LocalInvocationIndex, BuiltIn.WorkgroupId),
    *(BuiltIn.NumWorkgroups, BuiltIn.WorkgroupSize, BuiltIn.FragCoord, BuiltIn.FrontFacing, BuiltIn.PointCoord),
    *(BuiltIn.FragDepth, BuiltIn.HelperInvocation, BuiltIn.SubgroupSize, BuiltIn.SubgroupLocalInvocationId),
    *(BuiltIn.SubgroupId, BuiltIn.NumSubgroups, BuiltIn.SubgroupEqMask, BuiltIn.SubgroupGeMask),
    *(BuiltIn.SubgroupGtMask, BuiltIn.SubgroupLeMask, BuiltIn.SubgroupLtMask),
    *(BuiltIn.VertexIndex, BuiltIn.InstanceIndex, BuiltIn.PrimitiveId),
}
_INTERPOLATION = ("Flat", "NoPerspective", "Centroid", "Sample")
Shift = tuple[Trait, Literal["dropped", "added"]]


def weakened_guarantees(pair: EntryPointPair, entry: str, relaxes: bool = False) -> list[Doubt | Wanted]:
    """`entry` is the ledger's name for it. What a run in some state would show is a doubt only until there is one.

    `relaxes` says that the device is known to compute RelaxedPrecision in 16 bits.
    """
    if not pair.sites:
        return []
    old, new = pair.original.flow, pair.rewrite.flow
    shown = ["RelaxedPrecision"] * relaxes
    dropped = dropped_constants(old, new, pair.modules.rewrite.baked, surely=False)
    found = [
        *_of_variables(old, new, shown),
        *_of_vertex_outputs(old, new, shown),
        *_of_code(pair, shown),
        *_of_descriptors(old, new),
        *islice(_of_barriers(old, new), 1),
        *(f"the specialisation constant {each.name} was dropped" for each in dropped),
    ]
    shown_by = dict(_of_modes(old, new)) | dict.fromkeys(found) | dict(_of_builtins(old, new))
    shown_by = {f"{text}, which these runs cannot test": state for text, state in shown_by.items()}
    for (kind, which, _), name in outputs_reached(pair) if pair.entry.stage == "fragment" else ():
        if kind == "builtin" and which != BuiltIn.FragDepth:
            shown_by[not_captured(name)] = STATE_OF_BUILTIN.get(which)
    return [
        Wanted(entry, state, text) if state else Doubt(DoubtKind.UNOBSERVABLE, text) for text, state in shown_by.items()
    ]


def not_captured(name: str) -> str:
    return f"changed code reaches the output {name}, which is not captured"


def outputs_reached(pair: EntryPointPair) -> Iterator[tuple[Place, str]]:
    """Each output that changed code can reach, with its name."""
    for flow, anchors in (
        (pair.original.flow, [s.original for s in pair.sites]),
        (pair.rewrite.flow, [s.rewrite for s in pair.sites]),
    ):
        changed = {flow.live_code[at] for site in anchors for at in site if flow.live_code[at].opcode != Op.Label}
        yield from ((place, name) for place, name, writes in _outputs(flow) if changed & flow.behind(writes))


def _outputs(flow: Flow) -> Iterator[tuple[Place, str, list[Instruction]]]:
    """Each with what gives it its value. Of a block, only the stores that may go to that member do."""
    ctx = flow.ctx
    if flow.interface.entry.stage != "vertex":
        for place, variable in interface_variables(flow).items():
            if _is_output(flow, variable):
                yield place, variable_name(flow, variable), [ctx.definition(variable)]
        return
    for output in vertex_outputs(flow.layout, flow.interface.entry):
        writes = [ctx.definition(output.variable)]
        if output.member is not None:
            stores = ((i, *flow.origin(i.args[0])) for i in flow.effects if i.opcode in (Op.Store, Op.CopyMemory))
            own = (each for each in stores if each[1].id == output.variable)
            chosen = (i for i, root, path in own if flow.members(root, path)[:1] in ((), (output.member,)))
            writes = [ctx.definition(i.args[1]) for i in chosen]
        yield from ((place, output.name, writes) for place in list(output.scalars)[:1])


def _is_output(flow: Flow, variable: int) -> bool:
    return flow.ctx.type_of(variable).storage == StorageClass.Output


def _weakening(shifts: Iterable[Shift], shown: Collection[str] = ()) -> Iterator[str]:
    """`shown` are the traits that this device is known to act on."""
    for (name, _), how in shifts:
        if name not in (*_TESTED, *shown) and name not in (_LIBERTIES if how == "dropped" else _GUARANTEES):
            yield f"{name} was {how}"


def _between(old: Collection[Trait], new: Collection[Trait]) -> Iterator[Shift]:
    yield from ((trait, "dropped") for trait in sorted(old) if trait not in new)
    yield from ((trait, "added") for trait in sorted(new) if trait not in old)


def _of_modes(old: Flow, new: Flow) -> Iterator[tuple[str, PipelineState | None]]:
    for shift in _between(modes_of(old), modes_of(new)):
        # When the tests happen matters only to a shader that does more than give colours.
        harmless = shift[0][0] == "EarlyFragmentTests" and _only_colours(old) and _only_colours(new)
        yield from ((text, PipelineState.DEPTH_TEST if harmless else None) for text in _weakening([shift]))
    if [i.args[1:] for i in old.ctx.module.memory_model] != [i.args[1:] for i in new.ctx.module.memory_model]:
        yield "the memory model was changed", None


def _only_colours(flow: Flow) -> bool:
    return not flow.written and flow.opcodes.isdisjoint(ENDS_INVOCATION)


def _of_vertex_outputs(old: Flow, new: Flow, shown: Collection[str]) -> Iterator[str]:
    """By scalar, as compilers group outputs in their own ways. Only the fragment shader's interpolation counts."""

    def traits(flow: Flow) -> dict[Place, tuple[str, set[Trait]]]:
        found: dict[Place, tuple[str, set[Trait]]] = {}
        for output in vertex_outputs(flow.layout, flow.interface.entry):
            block = flow.ctx.type_of(output.variable).element
            own = decorations_of(flow, output.variable)
            own |= set() if output.member is None else decorations_of(flow, block, output.member)
            found |= dict.fromkeys(
                output.scalars, (output.name, {each for each in own if each[0] not in _INTERPOLATION})
            )
        return found

    ours, theirs = (traits(each) if each.interface.entry.stage == "vertex" else {} for each in (old, new))
    for place, (name, before) in ours.items():
        for text in _weakening(_between(before, theirs[place][1]), shown) if place in theirs else ():
            yield f"on {name}, {text}"


def _of_variables(old: Flow, new: Flow, shown: Collection[str]) -> Iterator[str]:
    ours, theirs = interface_variables(old), interface_variables(new)
    for place in filter(theirs.get, ours):
        if old.interface.entry.stage == "vertex" and _is_output(old, ours[place]):
            continue
        before, after = member_traits(old, ours[place]), member_traits(new, theirs[place])
        shifts = {shift for member in before.keys() & after.keys() for shift in _between(before[member], after[member])}
        # These are promises about the shader's own code, and it is plain whether they are kept.
        kept = {
            "NonWritable": place not in new.may_write,
            "NonReadable": not _is_read(new, place),
            "Flat": place[0] == "builtin",
        }
        for text in _weakening((shift for shift in sorted(shifts) if not kept.get(shift[0][0])), shown):
            yield f"on {variable_name(old, ours[place])}, {text}"


def _is_read(flow: Flow, place: Place) -> bool:
    reads = (i for i in flow.code if i.opcode == Op.ImageRead or "Atomic" in i.name or _loads_data(flow, i))
    return any(place in flow.places_of(i.args[0]) for i in reads)


def _loads_data(flow: Flow, i: Instruction) -> bool:
    return i.opcode == Op.Load and flow.ctx.type_of(i.args[0]).storage != StorageClass.UniformConstant


def _of_code(pair: EntryPointPair, shown: Collection[str]) -> Iterator[str]:
    """Site by site where the instructions are the same ones, and by their numbers where code has moved."""
    old, new, told = pair.original.flow, pair.rewrite.flow, set[str]()
    for live in pair.sites:
        before, after = [old.live_code[at] for at in live.original], [new.live_code[at] for at in live.rewrite]
        if [i.opcode for i in before] == [i.opcode for i in after]:
            for a, b in zip(before, after, strict=True):
                for text in set(_weakening(_between(traits_of(old, a), traits_of(new, b)), shown)) - told:
                    told.add(text)
                    yield f"at {old.where(a)}, {text}"
    yield from (text for text in _weakening(_shifts(census(old), census(new)), shown) if text not in told)


def _shifts(old: Census, new: Census) -> Iterator[Shift]:
    """Removing or repeating code changes one count. A trait that was dropped or added moves both, opposite ways."""
    had, has = ({trait for _, traits in each for trait in traits} for each in (old, new))
    for trait in sorted(had | has):
        if trait not in had or (trait not in has and trait[0] not in _GUARANTEES):
            yield trait, "added" if trait in has else "dropped"
        for family in {family for family, traits in (*old, *new) if trait in traits}:
            with_it, without = (
                _count(new, family, trait, held) - _count(old, family, trait, held) for held in (True, False)
            )
            if with_it * without < 0 and (family != OTHER or trait[0] != "RelaxedPrecision"):
                yield trait, "added" if with_it > 0 else "dropped"


def _count(among: Census, family: str, trait: Trait, held: bool) -> int:
    return sum(number for (kind, traits), number in among.items() if kind == family and (trait in traits) == held)


def _of_descriptors(old: Flow, new: Flow) -> Iterator[str]:
    """NonUniform must stay with the index that needs it."""
    had = descriptor_uses(old)
    for (sources, marked), at in descriptor_uses(new).items():
        if not marked and (sources, True) in had and (sources, False) not in had:
            yield f"at {new.where(at)}, NonUniform was dropped"


def _of_barriers(old: Flow, new: Flow) -> Iterator[str]:
    """A workgroup's barrier that goes altogether is left to the search for races."""
    (had, waits), (has, still_waits) = barrier_census(old), barrier_census(new)
    for (memory, scope, ordering), number in sorted(had.items()):
        if has[memory, scope, ordering] < number - max(waits - still_waits, 0) * (scope != "Device scope"):
            yield f"a barrier on {memory} at {scope} was dropped or weakened"
    for fence, place in lost_orderings(old, new):
        variable = interface_variables(old).get(place)
        name = variable_name(old, variable) if variable else "a buffer"
        yield f"the barrier at {old.where(fence)} no longer orders an access to {name}"


def _of_builtins(old: Flow, new: Flow) -> Iterator[tuple[str, PipelineState | None]]:
    for flow, other, how in ((old, new, "dropped"), (new, old, "added")):
        for builtin in flow.interface.builtins.keys() - other.interface.builtins.keys() - _EXERCISED_BUILTINS:
            variable = flow.interface.builtins[builtin]
            compared = flow.interface.entry.stage == "vertex" and _is_output(flow, variable)
            if not compared and flow.ctx.definition(variable) in flow.behind(flow.effects):
                yield f"the built-in {variable_name(flow, variable)} was {how}", STATE_OF_BUILTIN.get(builtin)
