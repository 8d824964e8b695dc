"""Checks that a rewrite still fits the application that the original was made for.

Each aspect of the interface, such as a binding's kind or an input's type, is described in words for the original
(`old`) and for the rewrite (`new`). An aspect whose two descriptions differ is a change that the application would have
to follow. Names may change, and an input may fall out of use: if the result needed it, running shows that.
"""

from collections.abc import Collection, Iterator

from gpuval.pairs.interface.changes import InterfaceChange, interface_error, keep_real, type_name
from gpuval.pairs.interface.descriptors import compare_descriptors
from gpuval.pairs.interface.layouts import LayoutChanges, compare_layouts
from gpuval.pairs.interface.stage_variables import compare_link, compare_with_application
from gpuval.pairs.modules import ModulePair
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.reflect.interface import SpecConstant


def require_fit(old: Flow, new: Flow, modules: ModulePair) -> LayoutChanges:
    """Return the changes that running can judge. If there are others, raise a VerdictError that lists them all."""
    baked = modules.rewrite.baked  # the constants that a pass was asked to replace by their values, which may be gone
    layouts = compare_layouts(old, new)
    aspects = [
        *_compare_workgroups(old, new, baked),
        *compare_descriptors(old, new),
        *(() if modules.is_linked else compare_link(old, new)),
        *compare_with_application(old, new),
        *_compare_constants(old, new, baked),
        *layouts.unrunnable,
    ]
    if changes := list(keep_real(aspects)):
        raise interface_error(list(keep_real([*changes, *layouts.suspects])), modules.is_remapped)
    return layouts


def _compare_workgroups(old: Flow, new: Flow, baked: Collection[int]) -> Iterator[InterfaceChange]:
    before, after = ("x".join(map(str, flow.interface.local_size)) for flow in (old, new))
    yield InterfaceChange("the workgroup size", before, after, can_remap=False)
    yield InterfaceChange("the workgroup size", _workgroup_constants(old, baked), _workgroup_constants(new, baked))


def _workgroup_constants(flow: Flow, baked: Collection[int]) -> str:
    """Describe which specialisation constants size the workgroup."""
    named = []
    for axis, id in zip("xyz", flow.interface.local_size_ids, strict=False):
        if id in flow.places:  # it is a specialisation constant
            _kind, spec_id, _ = flow.places[id]
            if spec_id not in baked:
                named.append(f"constant {spec_id} in {axis}")
    return f"specialised by {' and '.join(named)}" if named else "fixed"


def _compare_constants(old: Flow, new: Flow, baked: Collection[int]) -> Iterator[InterfaceChange]:
    # Constants that share an id may differ in sign.
    old_types = {each.spec_id: type_name(old.layout, each.type, keep_sign=False) for each in old.interface.spec}
    for constant in new.interface.spec:
        before, after = old_types.get(constant.spec_id, "absent"), type_name(new.layout, constant.type, keep_sign=False)
        yield InterfaceChange(f"specialisation constant {constant.spec_id}", before, after)
    for constant in dropped_constants(old, new, baked, surely=True):
        yield InterfaceChange(f"specialisation constant {constant.spec_id} ({constant.name})", "present", "absent")


def dropped_constants(old: Flow, new: Flow, baked: Collection[int], surely: bool) -> list[SpecConstant]:
    """Return the specialisation constants that can reach an output of the original, and that the rewrite lacks.

    With `surely`, one is left out if its value may be overwritten on the way.
    """
    kept = {*baked, *(constant.spec_id for constant in new.interface.spec)}
    if not (dropped := [constant for constant in old.interface.spec if constant.spec_id not in kept]):
        return []
    live_effects = (effect for effect in old.effects if effect.origin in old.live_code)
    reaching = old.graph.backward_slice(live_effects, surely=surely)
    return [constant for constant in dropped if old.ctx.definition(constant.id) in reaching]
