"""Builds the whole bridge between a rewrite and the original's interface."""

from gpuval.base.errors import UnsupportedError
from gpuval.pairs.interface.changes import interface_error
from gpuval.pairs.remap.stage_bridge import bridge_stage_variables
from gpuval.pairs.remap.workbench import NoBridgeError, Workbench, no_such_name
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Decoration
from gpuval.spirv.reflect.interface import Interface, entry_points, reflect
from gpuval.spirv.reflect.places import Remap


def build_bridge(old: Context, new: Context, remap: Remap | None, is_linked: bool) -> Workbench:
    """Edit the rewrite so that it takes the original's interface, and return the account of that.

    With `is_linked`, the varyings stay as they are. Raise a VerdictError that names all which could not be matched.
    """
    bench = Workbench(old, new, remap)
    twins = {(entry.name, entry.model): entry for entry in entry_points(new)}
    pairs = [
        (reflect(old, entry), reflect(new, twins[entry.name, entry.model]))
        for entry in entry_points(old)
        if entry.runnable and (entry.name, entry.model) in twins and (bench.is_remapped or entry.stage != "compute")
    ]
    try:
        _bridge_all(bench, pairs, is_linked)
    except NoBridgeError as error:
        raise UnsupportedError(f"gpuval cannot give the rewrite the original's interface: {error}") from None
    if bench.unmatched:
        raise interface_error(list(dict.fromkeys(bench.unmatched)), is_remapped=True)
    return bench


def _bridge_all(bench: Workbench, pairs: list[tuple[Interface, Interface]], is_linked: bool) -> None:
    if bench.is_remapped and pairs:
        from gpuval.pairs.remap.resource_bridge import ResourceBridge  # most checks have no need of it

        old_flows = [Flow(bench.old_layout, old) for old, _ in pairs]
        resources = ResourceBridge(bench, old_flows, [Flow(bench.new_layout, new) for _, new in pairs])
        resources.plan()
        if not bench.unmatched:
            resources.build()
        _match_constants(bench, *pairs[0])
    for old, new in pairs:
        bridge_stage_variables(bench, old, new, is_linked)


def _match_constants(bench: Workbench, old: Interface, new: Interface) -> None:
    """Give each specialisation constant the id of the original's that has its name."""
    ids = {constant.name: constant.spec_id for constant in old.spec}
    for constant in new.spec:
        given = bench.find_given(constant.name)
        name = given if isinstance(given, str) else constant.name
        if name not in ids and name == given:
            raise no_such_name(constant.name, name, "specialisation constant")
        if ids.get(name, constant.spec_id) != constant.spec_id:
            bench.redecorate(constant.id, Decoration.SpecId, ids[name])
            bench.matches.append(f"{constant.name} (constant {constant.spec_id}) to {name} (constant {ids[name]})")
