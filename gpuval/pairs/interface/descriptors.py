"""Finds the descriptors of a rewrite that the original's application does not bind.

Each function yields an InterfaceChange for every aspect, also where its two descriptions are the same. A view is one of
the variables at a binding, as a shader may declare a buffer with several types, or an image apart from its sampler.
"""

from collections.abc import Iterator, Sequence

from gpuval.pairs.interface.changes import InterfaceChange, type_name
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Dim, ImageFormat
from gpuval.spirv.ir.grammar import enum_name
from gpuval.spirv.ir.types import image_type_of
from gpuval.spirv.memory import Footprint
from gpuval.spirv.reflect.interface import Resource
from gpuval.spirv.reflect.layout import Layout
from gpuval.spirv.reflect.places import Place, describe_place, resource_place

COMBINED, TEXTURE, SAMPLER = "combined_image_sampler", "sampled_image", "sampler"


def list_views(flow: Flow, place: Place) -> list[Resource]:
    return [each for each in flow.interface.resources if resource_place(each) == place]


def compare_descriptors(old: Flow, new: Flow) -> Iterator[InterfaceChange]:
    for resource in new.interface.resources:
        where, old_views = describe_place(resource), list_views(old, resource_place(resource))
        if not old_views:
            yield InterfaceChange(f"{resource.name} at {where}", "unused", "used")
        elif not is_served_by(old.layout, old_views, new.layout, resource):
            view = next((each for each in old_views if each.kind != SAMPLER), old_views[0])
            before, after = describe_kind(old.layout, view), describe_kind(new.layout, resource)
            yield InterfaceChange(f"{view.name} at {where}", before, after)
    yield from _compare_samplers(old, new)


def is_served_by(old: Layout, old_views: Sequence[Resource], new: Layout, resource: Resource) -> bool:
    """Tell whether the descriptors that are bound for the original's variables also do for one of the rewrite's."""
    kinds = {view.kind for view in old_views}
    if COMBINED in kinds or {TEXTURE, SAMPLER} <= kinds:  # a combined descriptor serves either half, or both
        kinds |= {COMBINED, TEXTURE, SAMPLER}
    if resource.kind not in kinds:
        return False
    if resource.kind == SAMPLER:  # one sampler may serve a whole array of images
        return resource.count is None or any(view.count == resource.count for view in old_views)
    return any(
        _count(view) == _count(resource) and _fits_image(old, view, new, resource)
        for view in old_views
        if view.kind != SAMPLER
    )


def _count(resource: Resource) -> int:
    return 1 if resource.count is None else resource.count


def _fits_image(old: Layout, view: Resource, new: Layout, resource: Resource) -> bool:
    before, after = image_type_of(old.ctx.types, view.type), image_type_of(new.ctx.types, resource.type)
    if not (before and after):
        return before == after
    fits_format = after.format in (before.format, ImageFormat.Unknown) or not resource.kind.startswith("storage")
    same_shape = (before.dim, before.arrayed, before.multisampled) == (after.dim, after.arrayed, after.multisampled)
    return fits_format and same_shape and type_name(old, before.sampled_type) == type_name(new, after.sampled_type)


def describe_kind(layout: Layout, resource: Resource) -> str:
    """Describe the kind of descriptor, with the type of an image and the length of an array."""
    text = resource.kind.replace("_", " ")
    if image := image_type_of(layout.ctx.types, resource.type):
        text += f" {enum_name(Dim, image.dim)}"
        if image.arrayed:
            text += " array"
        if image.multisampled:
            text += " multisampled"
        text += f" of {type_name(layout, image.sampled_type)}"
        if resource.kind.startswith("storage"):
            text += f", format {enum_name(ImageFormat, image.format)}"
    return text if resource.count is None else f"{text} [{resource.count or ''}]"


def _compare_samplers(old: Flow, new: Flow) -> Iterator[InterfaceChange]:
    """Find a sampler that starts or stops being used in a depth compare, which takes a sampler of its own kind."""
    ways = {False: "sampled", True: "sampled with a depth compare"}
    old_uses = _sampler_uses(old)
    for place, compares in sorted(_sampler_uses(new) - old_uses):
        former_way = not compares
        if (place, former_way) in old_uses:
            for resource in list_views(old, place):
                if resource.kind != TEXTURE:  # which has no sampler
                    what = f"{resource.name} at {describe_place(resource)}"
                    yield InterfaceChange(what, ways[former_way], ways[compares], can_remap=False)


def _sampler_uses(flow: Flow) -> set[tuple[Place, bool]]:
    """Return each image and sampler that is sampled through, with whether that is in a depth compare."""
    samples = (access for access in flow.graph.accesses if access.footprint is Footprint.FILTERED)
    return {(place, "Dref" in sample.instruction.name) for sample in samples for place in flow.places_of(sample.target)}
