"""Matches each descriptor of a rewrite to one of the original's: by name, and then by place."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from gpuval.pairs.interface.descriptors import COMBINED, SAMPLER, TEXTURE, describe_kind
from gpuval.pairs.interface.members import BUFFER_KINDS, list_members
from gpuval.pairs.remap.workbench import Workbench, no_such_name
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op
from gpuval.spirv.reflect.interface import Resource
from gpuval.spirv.reflect.places import resource_place

Owners = dict[Resource, Flow]  # each resource of a module, with an entry point that uses it


def list_resources(flows: Sequence[Flow]) -> Owners:
    return {resource: flow for flow in flows for resource in flow.interface.resources}


def match_resources(bench: Workbench, old: Owners, new: Owners) -> dict[Resource, Resource]:
    """Return the original's resource for each of the rewrite's that has one."""
    return _ResourceMatcher(bench, old, new).match()


def _place_name(resource: Resource) -> str:
    return "push" if resource.kind == "push_constant" else f"set{resource.set}_binding{resource.binding}"


def _list_names(flow: Flow, resource: Resource) -> set[str]:
    """Return the names that the source gives a variable and its block."""
    block = flow.ctx.name(resource.type) if resource.kind in BUFFER_KINDS else ""
    return {flow.ctx.name(resource.variable), block} - {""}


def _can_stand_for(old: Resource, new: Resource) -> bool:
    if new.kind in BUFFER_KINDS:
        return old.kind in BUFFER_KINDS
    return old.kind == new.kind or {old.kind, new.kind} in ({COMBINED, TEXTURE}, {COMBINED, SAMPLER})


def find_sampled_with(flow: Flow, resource: Resource) -> list[Resource]:
    """Return the samplers that a texture is sampled through, or the textures of a sampler."""
    own = (1, 0) if resource.kind == SAMPLER else (0, 1)  # among the operands of OpSampledImage, and then the other
    found: list[Resource] = []
    for joined in (each for each in flow.code if each.opcode == Op.SampledImage):
        ours, theirs = (flow.places_of(joined.args[at]) for at in own)
        if resource_place(resource) in ours:
            wanted = TEXTURE if resource.kind == SAMPLER else SAMPLER
            found += (
                each for each in flow.interface.resources if each.kind == wanted and resource_place(each) in theirs
            )
    return list(dict.fromkeys(found))


class _ResourceMatcher:
    """Applies one way of matching after another, each to the resources that are still left."""

    def __init__(self, bench: Workbench, old: Owners, new: Owners) -> None:
        self._bench, self._old, self._new = bench, old, new
        self._found: dict[Resource, Resource] = {}

    def match(self) -> dict[Resource, Resource]:
        self._apply(self._as_given)
        self._apply(self._by_name)
        self._apply(self._by_members)
        for way in (self._with_its_other_view, self._by_place, self._as_the_last_of_its_kind):
            self._apply(way, except_kind=SAMPLER)
        for way in (self._with_its_texture, self._by_place, self._as_the_last_of_its_kind):
            self._apply(way)
        return self._found

    def _apply(self, way: Callable[[Resource], Iterator[Resource]], except_kind: str = "") -> None:
        for resource in self._new:
            if resource not in self._found and resource.kind != except_kind:
                candidates = (each for each in way(resource) if _can_stand_for(each, resource))
                if partner := next(candidates, None):
                    self._found[resource] = partner

    def _list_free(self) -> list[Resource]:
        """Return those that nothing stands for yet. A sampler takes only half of a combined descriptor."""
        taken = {old for new, old in self._found.items() if new.kind != SAMPLER or old.kind == SAMPLER}
        return [each for each in self._old if each not in taken]

    def _as_given(self, resource: Resource) -> Iterator[Resource]:
        given = self._bench.find_given(resource.name, _place_name(resource))
        if isinstance(given, str):
            found = [each for each, flow in self._old.items() if given in {_place_name(each), *_list_names(flow, each)}]
            if not any(_can_stand_for(each, resource) for each in found):
                raise no_such_name(resource.name, given, resource.kind.replace("_", " "))
            yield from found

    def _by_name(self, resource: Resource) -> Iterator[Resource]:
        """Yield the one that shares most names with it, since several variables may share the name of a block."""
        names = _list_names(self._new[resource], resource)
        shared = Counter({each: len(names & _list_names(self._old[each], each)) for each in self._list_free()})
        yield from _list_clear_winner(shared)

    def _by_members(self, resource: Resource) -> Iterator[Resource]:
        """Yield the buffer that has most of its members' names, if that is more than half of them."""
        if resource.kind in BUFFER_KINDS:
            names = _list_member_names(self._new[resource], resource)
            buffers = (each for each in self._list_free() if each.kind in BUFFER_KINDS)
            shared = {each: len(names & _list_member_names(self._old[each], each)) for each in buffers}
            yield from _list_clear_winner(Counter({each: n for each, n in shared.items() if 2 * n > len(names)}))

    def _with_its_other_view(self, resource: Resource) -> Iterator[Resource]:
        return (old for new, old in self._found.items() if resource_place(new) == resource_place(resource))

    def _by_place(self, resource: Resource) -> Iterator[Resource]:
        there = [each for each in self._list_free() if resource_place(each) == resource_place(resource)]
        return iter(sorted(there, key=lambda each: each.kind != resource.kind))

    def _as_the_last_of_its_kind(self, resource: Resource) -> Iterator[Resource]:
        """Yield the only one of its kind that is left in the original, if none other is left in the rewrite."""
        kind = describe_kind(self._bench.new_layout, resource)
        rivals = [each for each in self._new if each not in self._found]
        found = [each for each in self._list_free() if describe_kind(self._bench.old_layout, each) == kind]
        if len(found) == 1 == sum(describe_kind(self._bench.new_layout, each) == kind for each in rivals):
            yield found[0]

    def _with_its_texture(self, resource: Resource) -> Iterator[Resource]:
        """Yield the sampler that the original has for the textures of this one, if they all have the same."""
        if resource.kind != SAMPLER:
            return
        partners = (self._found.get(texture) for texture in find_sampled_with(self._new[resource], resource))
        samplers: set[Resource] = set()
        for partner in filter(None, partners):
            samplers.update([partner] if partner.kind == COMBINED else find_sampled_with(self._old[partner], partner))
        if len(samplers) == 1:
            yield from samplers


def _list_member_names(flow: Flow, resource: Resource) -> set[str]:
    return {member.own_name for member in list_members(flow, resource)} - {""}


def _list_clear_winner(scores: Counter[Resource]) -> list[Resource]:
    best = [each for each, score in scores.items() if score and score == max(scores.values())]
    return best if len(best) == 1 else []
