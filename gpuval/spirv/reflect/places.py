"""Where a variable meets the pipeline. Unlike an id, that is the same in the original and in the rewrite."""

from collections.abc import Mapping

from gpuval.spirv.reflect.interface import Interface, Resource

Place = tuple[str, int, int]
PUSH: Place = ("push", 0, 0)
POINTED: Place = ("pointed", 0, 0)  # all that is reached through buffer device addresses
# What stands for each name of a rewrite whose application changes with it: a name of the original, or a fixed value.
Remap = Mapping[str, str | tuple[int | float, ...]]


def join_remaps(*remaps: Remap | None) -> Remap | None:
    """Return one mapping in which the later ones win, or None if all are None."""
    given = [remap for remap in remaps if remap is not None]
    return {name: target for remap in given for name, target in remap.items()} if given else None


def resource_place(resource: Resource) -> Place:
    return PUSH if resource.kind == "push_constant" else ("binding", resource.set, resource.binding)


def describe_place(resource: Resource) -> str:
    if resource.kind == "push_constant":
        return "the push constants"
    return f"set {resource.set} binding {resource.binding}"


def places(interface: Interface) -> dict[int, Place]:
    """By the id of each variable and specialisation constant."""
    found = {resource.variable: resource_place(resource) for resource in interface.resources}
    found |= {v.variable: ("input", v.location, v.component) for v in interface.inputs}
    found |= {variable: ("builtin", builtin, 0) for builtin, variable in interface.builtins.items()}
    return found | {constant.id: ("spec", constant.spec_id, 0) for constant in interface.spec}
