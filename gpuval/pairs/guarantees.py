"""Finds the changes that running cannot show: a guarantee that was weakened, and outputs that are not captured.

A rewrite that drops `coherent` or `precise` may give the right results on this device and wrong ones on the next. So
the engine calls `weakened_guarantees`, which reads such changes from the two modules and makes a doubt of each.

A trait is a decoration, an execution mode, or a memory scope or semantic: see traits.py. A change to one counts unless
the tables below say that it is tested or harmless, so one that gpuval has never heard of counts too.
Each `_check` function yields a phrase for each change that it finds, `old` being the original and `new` the rewrite.
"""

from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import Literal, NamedTuple

from gpuval.harness.options import PipelineState
from gpuval.instrument.repeated_vertices import find_reads_of_own_writes
from gpuval.instrument.subgroups import find_subgroup_barriers
from gpuval.pairs.copied_code import find_losses_on_copies
from gpuval.pairs.entry_points import EntryPointPair
from gpuval.pairs.fences import lost_orderings
from gpuval.pairs.interface.comparing import dropped_constants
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
from gpuval.pairs.unknown_effects import changes_affecting_unknown_effects
from gpuval.results.result import Doubt, DoubtKind
from gpuval.spirv.analysis.flow import ENDS_INVOCATION, Flow
from gpuval.spirv.enums import BuiltIn, StorageClass
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.memory import read_by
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
# NonUniform counts only on a descriptor, which has checks of its own.
_KEPT_BY_COPIES = _GUARANTEES - {"NonUniform"}
# What the driver may take advantage of, so that dropping one does no harm.
_PERMISSIONS = {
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


class _TraitChange(NamedTuple):
    """A trait that only one of the two modules has."""

    trait: Trait
    how: Literal["dropped", "added"]


def weakened_guarantees(pair: EntryPointPair, entry: str, relaxes: bool = False) -> list[Doubt | Wanted]:
    """Return a doubt for each change that the runs cannot show.

    Where a run in another pipeline state would show it, return a Wanted, which is a doubt only until there is one.
    `entry` is the Ledger's name for the entry point. `relaxes` says that the device is known to compute
    RelaxedPrecision in 16 bits, so that running tests that decoration.
    """
    if not pair.sites:
        return []
    old, new = pair.original.flow, pair.rewrite.flow
    tested_here = ["RelaxedPrecision"] if relaxes else []
    dropped = dropped_constants(old, new, pair.modules.rewrite.baked, surely=False)
    never_shown = [
        *_check_variables(old, new, tested_here, pair.modules.is_linked),
        *_check_vertex_outputs(old, new, tested_here),
        *_check_code(pair, tested_here),
        *_check_descriptors(old, new),
        *islice(_check_barriers(old, new), 1),  # one changed barrier gives many phrases, and the first is enough
        *(f"the specialisation constant {constant.name} was dropped" for constant in dropped),
        *changes_affecting_unknown_effects(pair),
        *islice(_check_vertex_counts(pair), 1),
    ]
    changes = [*_check_modes(old, new), *((phrase, None) for phrase in never_shown), *_check_builtins(old, new)]
    # By the text of each doubt: the pipeline state in which a run would settle it, if there is one.
    states = {f"{phrase}, which these runs cannot test": state for phrase, state in changes}
    if pair.entry.stage == "fragment":
        for (kind, builtin, _), name in outputs_reached(pair):
            if kind == "builtin" and builtin != BuiltIn.FragDepth:
                states[not_captured(name)] = STATE_OF_BUILTIN.get(builtin)
    return [
        Wanted(entry, state, text) if state else Doubt(DoubtKind.UNOBSERVABLE, text) for text, state in states.items()
    ]


def not_captured(name: str) -> str:
    """Return the text of the doubt about an output that no run compares."""
    return f"changed code reaches the output {name}, which is not captured"


def outputs_reached(pair: EntryPointPair) -> Iterator[tuple[Place, str]]:
    """Yield each output that changed code can reach, in either module, with its name."""
    for flow, changed in pair.changed_code():
        affected = flow.graph.forward_slice(changed)
        for place, name, producers in _outputs(flow):
            if not affected.isdisjoint(producers):
                yield place, name


def _outputs(flow: Flow) -> Iterator[tuple[Place, str, list[Instruction]]]:
    """Yield each output with its name, and with the instructions that give it its value."""
    ctx = flow.ctx
    if flow.interface.entry.stage != "vertex":
        for place, variable in interface_variables(flow).items():
            if _is_output(flow, variable):
                yield place, variable_name(flow, variable), [ctx.definition(variable)]
        return
    for output in vertex_outputs(flow.layout, flow.interface.entry):
        if output.member is None:
            producers = [ctx.definition(output.variable)]
        else:
            producers = list(_values_stored_in_member(flow, output.variable, output.member))
        if output.scalars:
            first_place = next(iter(output.scalars))
            yield first_place, output.name, producers


def _values_stored_in_member(flow: Flow, block_variable: int, member: int) -> Iterator[Instruction]:
    """Yield what is stored in one member of an output block, by itself or with the whole block."""
    for write in flow.graph.possible_writes:
        root, indices = flow.origin(write.target)
        if root.id != block_variable:
            continue
        members = flow.members(root, indices)  # the outermost first, and none for a store of the whole block
        if not members or members[0] == member:
            yield from map(flow.ctx.definition, write.stored_ids)


def _is_output(flow: Flow, variable: int) -> bool:
    return flow.ctx.type_of(variable).storage == StorageClass.Output


def _describe_weakening(changes: Iterable[_TraitChange], tested_here: Collection[str] = ()) -> Iterator[str]:
    """Yield a phrase for each change that could do harm unseen. This device acts on the traits in `tested_here`."""
    for trait, how in changes:
        harmless = _PERMISSIONS if how == "dropped" else _GUARANTEES
        if trait.name in _TESTED or trait.name in tested_here or trait.name in harmless:
            continue
        yield f"{trait.name} was {how}"


def _changes_between(old: Collection[Trait], new: Collection[Trait]) -> Iterator[_TraitChange]:
    yield from (_TraitChange(trait, "dropped") for trait in sorted(old) if trait not in new)
    yield from (_TraitChange(trait, "added") for trait in sorted(new) if trait not in old)


def _check_modes(old: Flow, new: Flow) -> Iterator[tuple[str, PipelineState | None]]:
    """Compare the execution modes and the memory model. Each phrase comes with the state that would test it, if any."""
    for change in _changes_between(modes_of(old), modes_of(new)):
        # For a shader that only gives colours, a draw with a depth test shows all that early tests change.
        testable = change.trait.name == "EarlyFragmentTests" and _only_gives_colours(old) and _only_gives_colours(new)
        for text in _describe_weakening([change]):
            yield text, PipelineState.DEPTH_TEST if testable else None
    if _memory_model(old) != _memory_model(new):
        yield "the memory model was changed", None


def _memory_model(flow: Flow) -> list[int]:
    return [model for _addressing, model in (each.args for each in flow.ctx.module.memory_model)]


def _only_gives_colours(flow: Flow) -> bool:
    """Tell whether a fragment shader neither discards nor writes a resource or a built-in."""
    return not flow.written and flow.opcodes.isdisjoint(ENDS_INVOCATION)


def _check_vertex_outputs(old: Flow, new: Flow, tested_here: Collection[str]) -> Iterator[str]:
    """Compare the outputs scalar by scalar, as compilers group them in their own ways."""
    if old.interface.entry.stage != "vertex":
        return
    in_rewrite = _vertex_output_traits(new)
    for place, (name, before) in _vertex_output_traits(old).items():
        if place in in_rewrite:
            _, after = in_rewrite[place]
            for text in _describe_weakening(_changes_between(before, after), tested_here):
                yield f"on {name}, {text}"


def _vertex_output_traits(flow: Flow) -> dict[Place, tuple[str, set[Trait]]]:
    """Return the name and the traits of each output scalar. Only the fragment shader's interpolation counts."""
    found: dict[Place, tuple[str, set[Trait]]] = {}
    for output in vertex_outputs(flow.layout, flow.interface.entry):
        traits = decorations_of(flow, output.variable)
        if output.member is not None:
            traits |= decorations_of(flow, flow.ctx.type_of(output.variable).element, output.member)
        traits = {trait for trait in traits if trait.name not in _INTERPOLATION}
        found |= dict.fromkeys(output.scalars, (output.name, traits))
    return found


def _check_variables(old: Flow, new: Flow, tested_here: Collection[str], is_linked: bool) -> Iterator[str]:
    """Compare the decorations of the interface variables that both modules have, member by member."""
    in_rewrite = interface_variables(new)
    for place, variable in interface_variables(old).items():
        is_vertex_output = old.interface.entry.stage == "vertex" and _is_output(old, variable)  # compared elsewhere
        is_linked_varying = is_linked and old.interface.entry.stage == "fragment" and place[0] == "input"
        if is_vertex_output or is_linked_varying or place not in in_rewrite:
            continue
        before, after = member_traits(old, variable), member_traits(new, in_rewrite[place])
        shared_members = before.keys() & after.keys()
        changes = {change for member in shared_members for change in _changes_between(before[member], after[member])}
        in_doubt = (change for change in sorted(changes) if not _is_redundant(new, place, change.trait))
        for text in _describe_weakening(in_doubt, tested_here):
            yield f"on {variable_name(old, variable)}, {text}"


def _is_redundant(flow: Flow, place: Place, trait: Trait) -> bool:
    """Tell whether a variable's trait makes no difference, as NonWritable on a buffer that the code never writes."""
    if trait.name == "NonWritable":
        return place not in flow.may_write
    if trait.name == "NonReadable":
        return not _may_read(flow, place)
    kind, _, _ = place
    return trait.name == "Flat" and kind == "builtin"


def _may_read(flow: Flow, place: Place) -> bool:
    """Tell whether the code may read a resource's contents. Loading an image's handle does not."""
    for instruction in flow.code:
        read = read_by(flow.ctx, instruction)
        reads_data = read and flow.ctx.type_of(read.target).storage != StorageClass.UniformConstant
        if read and reads_data and place in flow.places_of(read.target):
            return True
    return any(place in flow.places_of(operand) for each in flow.graph.unknown for operand in each.operand_ids())


def _check_code(pair: EntryPointPair, tested_here: Collection[str]) -> Iterator[str]:
    """Compare the traits of instructions: site by site where the opcodes are the same, by count, and on copies."""
    old, new = pair.original.flow, pair.rewrite.flow
    reported: set[str] = set()
    for site in pair.sites:
        before, after = [old.live_code[at] for at in site.original], [new.live_code[at] for at in site.rewrite]
        if [each.opcode for each in before] != [each.opcode for each in after]:
            continue
        for old_instruction, new_instruction in zip(before, after, strict=True):
            changes = _changes_between(traits_of(old, old_instruction), traits_of(new, new_instruction))
            for text in _describe_weakening(changes, tested_here):
                if text not in reported:
                    reported.add(text)
                    yield f"at {old.where(old_instruction)}, {text}"
    old_census = census(old)
    for text in _describe_weakening(_changes_in_counts(old_census, census(new)), tested_here):
        if text not in reported:
            reported.add(text)
            yield text
    guarantees = {trait for _family, traits in old_census for trait in traits if trait.name in _KEPT_BY_COPIES}
    for trait, instruction in find_losses_on_copies(old, new, guarantees):
        if (text := f"{trait.name} was dropped") not in reported:
            reported.add(text)
            yield f"at {new.where(instruction)}, {text}"


def _changes_in_counts(old: Census, new: Census) -> Iterator[_TraitChange]:
    """Yield the traits that were dropped or added, as far as the counts of instructions tell.

    Removing or repeating code moves the count of those with a trait, or of those without it. Dropping or adding the
    trait moves both, in opposite directions.
    """
    in_old = {trait for _family, traits in old for trait in traits}
    in_new = {trait for _family, traits in new for trait in traits}
    for trait in sorted(in_old | in_new):
        if trait not in in_old:
            yield _TraitChange(trait, "added")
        elif trait not in in_new and trait.name not in _GUARANTEES:  # a guarantee may have gone with its code
            yield _TraitChange(trait, "dropped")
        for family in {family for family, traits in (*old, *new) if trait in traits}:
            if family == OTHER and trait.name == "RelaxedPrecision":  # optimisers make and remove such moves freely
                continue
            before, after = _count(old, family, trait), _count(new, family, trait)
            if after.having > before.having and after.lacking < before.lacking:
                yield _TraitChange(trait, "added")
            elif after.having < before.having and after.lacking > before.lacking:
                yield _TraitChange(trait, "dropped")


class _TraitCount(NamedTuple):
    """How many instructions of one family have a trait, and how many lack it."""

    having: int
    lacking: int


def _count(counts: Census, family: str, trait: Trait) -> _TraitCount:
    in_family = {traits: number for (own_family, traits), number in counts.items() if own_family == family}
    having = sum(number for traits, number in in_family.items() if trait in traits)
    return _TraitCount(having, lacking=sum(in_family.values()) - having)


def _check_descriptors(old: Flow, new: Flow) -> Iterator[str]:
    """Check that NonUniform stays with each index that had it."""
    before = descriptor_uses(old)
    for use, instruction in descriptor_uses(new).items():
        is_newly_unmarked = not use.non_uniform and use not in before
        if is_newly_unmarked and use._replace(non_uniform=True) in before:
            yield f"at {new.where(instruction)}, NonUniform was dropped"


def _check_barriers(old: Flow, new: Flow) -> Iterator[str]:
    """Check that barriers order what they did. A workgroup's barrier that goes altogether is left to the race log."""
    (old_orders, old_waits), (new_orders, new_waits) = barrier_census(old), barrier_census(new)
    removed_waits = max(old_waits - new_waits, 0)
    for order, count in sorted(old_orders.items()):
        # Each barrier that went altogether may have taken one order at Workgroup scope with it.
        needed = count if order.scope == "Device scope" else count - removed_waits
        if new_orders[order] < needed:
            yield f"a barrier on {order.memory} at {order.scope} was dropped or weakened"
    if removed_waits and find_subgroup_barriers(new):  # the race log knows only the size of subgroup that ran
        yield "a workgroup's barrier was dropped, and a subgroup's may be enough only where subgroups are large"
    for barrier, place in lost_orderings(old, new):
        variable = interface_variables(old).get(place)
        name = variable_name(old, variable) if variable else "a buffer"
        yield f"the barrier at {old.where(barrier)} no longer orders an access to {name}"


def _check_vertex_counts(pair: EntryPointPair) -> Iterator[str]:
    """Find changes to what a vertex shader accumulates. That is not compared, as a vertex may be shaded twice."""
    for flow, changed in pair.changed_code():
        if reads := find_reads_of_own_writes(flow):
            accumulating = flow.graph.forward_slice(reads) & flow.graph.forward_slice(changed)
            for write in flow.output_writes:
                if write in accumulating:
                    yield f"changed code reaches what a vertex shader accumulates at {flow.where(write)}"


def _check_builtins(old: Flow, new: Flow) -> Iterator[tuple[str, PipelineState | None]]:
    """Find the built-ins that matter in only one module, and that plain runs neither vary nor capture."""
    for flow, other, how in ((old, new, "dropped"), (new, old, "added")):
        for builtin in flow.interface.builtins.keys() - other.interface.builtins.keys() - _EXERCISED_BUILTINS:
            variable = flow.interface.builtins[builtin]
            is_captured = flow.interface.entry.stage == "vertex" and _is_output(flow, variable)
            if not is_captured and flow.ctx.definition(variable) in flow.behind(flow.effects):
                yield f"the built-in {variable_name(flow, variable)} was {how}", STATE_OF_BUILTIN.get(builtin)
