"""Gives a rewrite the original's descriptors and push constants."""

from collections.abc import Iterator, Sequence

from gpuval.harness.resources.formats import declared_format
from gpuval.pairs.interface.changes import InterfaceChange, type_name
from gpuval.pairs.interface.descriptors import COMBINED, SAMPLER, TEXTURE, describe_kind
from gpuval.pairs.interface.members import BUFFER_KINDS, BufferMember, has_same_bytes, is_turned, list_members
from gpuval.pairs.remap.added_channels import doubt_added_channels, doubt_finer_channels
from gpuval.pairs.remap.buffer_bridge import BufferBridge, is_regrouped
from gpuval.pairs.remap.claims import claim_bytes, claim_descriptor, find_clashes
from gpuval.pairs.remap.image_bridge import ImageBridge, can_bridge_image, count_channels, has_finer_channels
from gpuval.pairs.remap.member_matching import MemberMatch, match_members
from gpuval.pairs.remap.resource_matching import find_sampled_with, list_resources, match_resources
from gpuval.pairs.remap.workbench import NoBridgeError, Workbench
from gpuval.pairs.traits import Trait, member_traits
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.edit.loose_uniforms import uses_in_code
from gpuval.spirv.edit.stage_variables import (
    emitting_before,
)
from gpuval.spirv.enums import Decoration, Op, StorageClass
from gpuval.spirv.ir.types import ImageType, image_type_of
from gpuval.spirv.reflect.interface import Resource
from gpuval.spirv.reflect.places import describe_place, resource_place

_GUARANTEES = (Trait("Coherent"), Trait("Volatile"))


class ResourceBridge:
    """The bridge for all resources of a module. `plan` only reads the modules, and `build` then edits the rewrite."""

    def __init__(self, bench: Workbench, old: Sequence[Flow], new: Sequence[Flow]) -> None:
        self._bench, self._old, self._new = bench, list_resources(old), list_resources(new)
        self._rebound: dict[Resource, Resource] = {}
        self._redirected: dict[Resource, list[MemberMatch]] = {}
        self._images: dict[int, ImageType] = {}
        self._split: dict[Resource, Resource | None] = {}  # combined ones, each with the original's separate sampler

    def plan(self) -> None:
        bench = self._bench
        partners = match_resources(bench, self._old, self._new)
        buffers = [(flow, each) for each, flow in self._old.items() if each.kind in BUFFER_KINDS]
        old_members = [member for flow, each in buffers for member in list_members(flow, each)]
        for resource, flow in self._new.items():
            partner = partners.get(resource)
            if resource.kind in BUFFER_KINDS:
                self._plan_buffer(
                    resource, partner, match_members(bench, old_members, list_members(flow, resource), partner)
                )
            elif partner:
                self._plan_image(resource, partner)
            else:
                bench.leave_unmatched(f"{resource.name} at {describe_place(resource)}", self._describe_new(resource))
        bench.unmatched += find_clashes(bench.claims)

    def _describe_new(self, resource: Resource) -> str:
        textures = find_sampled_with(self._new[resource], resource) if resource.kind == SAMPLER else []
        if len(textures) > 1:
            return f"one sampler for {' and '.join(each.name for each in textures)}, which did not share one"
        return f"a {describe_kind(self._bench.new_layout, resource)}"

    def _rebind(self, resource: Resource, partner: Resource) -> None:
        self._rebound[resource] = partner
        self._note_match(resource, partner, is_converted=resource.variable in self._images or resource in self._split)

    def _note_match(self, resource: Resource, partner: Resource, is_converted: bool) -> None:
        bench, old, new = self._bench, describe_place(partner), describe_place(resource)
        if is_converted:
            old = f"{describe_kind(bench.old_layout, partner)} at {old}"
            new = f"{describe_kind(bench.new_layout, resource)} at {new}"
        if is_converted or old != new:
            bench.matches.append(f"{resource.name} ({new}) to {partner.name} ({old})")

    def _plan_image(self, resource: Resource, partner: Resource) -> None:
        bench = self._bench
        bench.claims.append(claim_descriptor(resource, partner))
        old, new = image_type_of(bench.old.types, partner.type), image_type_of(bench.new.types, resource.type)
        if old and new and (old.dim, old.format) != (new.dim, new.format):
            same_numbers = type_name(bench.old_layout, old.sampled_type) == type_name(
                bench.new_layout, new.sampled_type
            )
            if same_numbers and can_bridge_image(old, new):
                self._images[resource.variable] = old
                if declared_format(new.format):
                    added = range(count_channels(old), count_channels(new))
                    bench.doubts += doubt_added_channels(self._new[resource], resource, added)
                    if has_finer_channels(old, new):
                        bench.doubts += doubt_finer_channels(self._new[resource], resource)
        if (partner.kind, resource.kind) == (TEXTURE, COMBINED):
            samplers = find_sampled_with(self._old[partner], partner)
            if len(samplers) > 1:
                raise NoBridgeError(f"the original samples {partner.name} through several samplers")
            if not samplers or resource_place(samplers[0]) != resource_place(partner):
                self._split[resource] = samplers[0] if samplers else None
        self._rebind(resource, partner)

    def _plan_buffer(self, resource: Resource, partner: Resource | None, matches: list[MemberMatch]) -> None:
        bench, used = self._bench, [match for match in matches if match.new.is_used]
        is_alike = partner and (partner.kind, partner.count) == (resource.kind, resource.count)
        if partner and is_alike and _keeps_its_bytes(matches, list_members(self._old[partner], partner)):
            bench.claims += (claim_bytes(match.new, partner) for match in used)
            self._rebind(resource, partner)
            return
        self._redirected[resource] = matches
        if partner:
            self._note_match(resource, partner, is_converted=partner.kind != resource.kind)
        for match in used:
            new, old = match.new, match.old
            what = f"{new.path} at {describe_place(resource)}"
            if old and not _is_convertible(old, new):
                bench.unmatched.append(InterfaceChange(what, old.layout, new.layout))
            elif not (old or match.numbers) and new.is_named:
                bench.leave_unmatched(what, new.layout)
            elif match.numbers or (old and not _is_in_place(match, resource)):
                bench.matches.append(_describe_match(match))
            if match.numbers:
                bench.claims.append(claim_bytes(new, None))
            elif old:
                bench.claims.append(claim_bytes(new, old.resource, old.field.offset - new.field.offset))
                bench.doubts += _list_lost_guarantees(old, new)

    def build(self) -> None:
        bench = self._bench
        if self._images:
            ImageBridge(bench, self._images).build()
        for resource, partner in self._rebound.items():
            if resource.kind != "push_constant":
                self._bind_like(resource.variable, partner)
        for resource, sampler in self._split.items():
            self._split_combined(resource, sampler)
        buffers = BufferBridge(bench)
        for resource, matches in self._redirected.items():
            buffers.redirect(resource, matches)

    def _bind_like(self, variable: int, partner: Resource) -> None:
        for kind, number in ((Decoration.DescriptorSet, partner.set), (Decoration.Binding, partner.binding)):
            if self._bench.new.decoration(variable, kind) is None:
                self._bench.new.decorate(variable, kind, number)
            self._bench.redecorate(variable, kind, number)

    def _split_combined(self, resource: Resource, sampler: Resource | None) -> None:
        """Replace a combined image and sampler by the original's texture, and by its sampler if it has one."""
        bench, ctx = self._bench, self._bench.new
        loads = uses_in_code(ctx, resource.variable)
        if any(load.opcode != Op.Load for load in loads) or (sampler and sampler.count is not None):
            raise NoBridgeError(f"it joins {resource.name} with its sampler, and indexes or passes it")
        image_type = ctx.types[ctx.type_of(resource.variable).element].element
        halves = [
            (image_type, self._rebound[resource]),
            *([(ctx.types.get(Op.TypeSampler), sampler)] if sampler else []),
        ]
        variables = []
        for type_id, old in halves:
            variables.append(bench.declare_variable(StorageClass.UniformConstant, type_id, old.name, resource.variable))
            self._bind_like(variables[-1], old)
        for load in loads:
            with emitting_before(ctx, load) as emit:
                values = [emit.load(emit.value(variable)).id for variable in variables]
            if sampler:
                ctx.update(load, Op.SampledImage, *values)
                continue
            for user in uses_in_code(ctx, load.id):
                if user.opcode != Op.Image:
                    raise NoBridgeError(f"it samples {resource.name}, for which the original has no sampler")
                ctx.update(user, Op.CopyObject, *values)
            ctx.kill(load)
        ctx.kill(ctx.definition(resource.variable))


def _keeps_its_bytes(matches: Sequence[MemberMatch], old: Sequence[BufferMember]) -> bool:
    """Tell whether the rewrite's buffer is the original's as it lies, perhaps seen through other types.

    HLSL, for one, can declare a writable struct only as the first element of an array.
    """
    taken = {match.old.field for match in matches if match.old}
    for new, matched, numbers in (match for match in matches if match.new.is_used):
        if numbers or (matched and matched.resource != old[0].resource):
            return False
        if matched:
            is_another_view = matched.field.offset == new.field.offset and matched.is_open_ended != new.is_open_ended
            if not (has_same_bytes(matched, new) or is_another_view):
                return False
        elif new.is_named and not any(new.overlaps(each) for each in old if each.field not in taken):
            return False
    return True


def _is_in_place(match: MemberMatch, buffer: Resource) -> bool:
    """Tell whether a member's match has the same bytes, at the place of this buffer."""
    old = match.old
    return bool(old and resource_place(old.resource) == resource_place(buffer) and has_same_bytes(old, match.new))


def _list_lengths(member: BufferMember) -> list[float]:
    """Return the lengths of the arrays around a member, the outermost first."""
    lengths: list[float] = list(member.field.shape[: member.field.array_axes])
    if member.is_open_ended:
        lengths[0] = float("inf")
    count = member.resource.count
    return lengths if count is None else [count or float("inf"), *lengths]


def _is_convertible(old: BufferMember, new: BufferMember) -> bool:
    """Tell whether one can stand for the other. In a longer array of the original, a wrong index would not show."""
    before, after = _list_lengths(old), _list_lengths(new)
    if is_regrouped(old, new):
        before, after = before[: len(after)], after[: len(before)]
    fits_arrays = len(before) == len(after) and all(a <= b for a, b in zip(before, after, strict=True))
    are_numbers = old.field.kind == new.field.kind == "number"
    return fits_arrays and are_numbers and bool(old.order) == bool(new.order)


def _describe_match(match: MemberMatch) -> str:
    def describe(member: BufferMember) -> str:
        return f"{member.path} ({member.layout})"

    if not match.old:
        return f"{describe(match.new)} to {', '.join(map(str, match.numbers))}"
    how = ", transposed" if is_turned(match.old, match.new) else ""
    return f"{describe(match.new)} to {describe(match.old)}{how}"


def _list_lost_guarantees(old: BufferMember, new: BufferMember) -> Iterator[str]:
    """The bridge declares the original's buffer, so it must say itself what the rewrite's own lacks."""
    before, after = (set().union(*member_traits(each.flow, each.resource.variable).values()) for each in (old, new))
    for trait in _GUARANTEES:
        if trait in before and trait not in after:
            yield f"on {old.resource.name}, {trait.name} was dropped, which these runs cannot test"
