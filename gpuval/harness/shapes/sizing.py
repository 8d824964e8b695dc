"""Values for the specialisation constants that size the workgroup and arrays. Each set of them costs a compile."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from math import prod

from msgspec.structs import replace

from gpuval.base.errors import UnsupportedError
from gpuval.harness.job_builder import flow_of
from gpuval.harness.resources.pins import Pins
from gpuval.instrument.subgroups import SHUFFLES, is_lane_number
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.analysis.relations import COMPARES
from gpuval.spirv.enums import BuiltIn, Op, StorageClass
from gpuval.spirv.reflect.layout import Layout

_OPEN_WORKGROUP = {1: (64,), 2: (8, 8), 3: (4, 4, 4)}  # by the axes that the module leaves at 1 for the host to fill
# What every device takes. A kernel whose defaults need more may have that much.
_INVOCATIONS, _SHARED_BYTES = 128, 16 << 10
_WITHIN_GROUP = (
    BuiltIn.GlobalInvocationId,
    BuiltIn.LocalInvocationId,
    BuiltIn.LocalInvocationIndex,
    BuiltIn.SubgroupId,
)
_SUBGROUP = 8  # that of the lavapipe which steers


def usual_sizes(flow: Flow) -> dict[int, int]:
    """By id, where the module's own defaults will not do.

    `local_size_x_id = 0` beside `const uint LANES = 32` has two defaults, and the 1 is not meant.
    """
    defaults: dict[int, set[int]] = defaultdict(set)
    for each in flow.interface.spec:
        if each.structural and each.spec_id not in flow.layout.spec:
            defaults[each.spec_id].add(each.bits)
    ids = _workgroup_spec_ids(flow)
    left_open = [id for id in ids if defaults.get(id) == {1}] if prod(flow.interface.local_size) == 1 else []
    filled = dict(zip(left_open, _OPEN_WORKGROUP.get(len(left_open), ()), strict=True))
    sized_for_a_gpu = {
        each.spec_id for each in flow.interface.spec if each.bits in (16, 32, 64)
    } - flow.layout.spec.keys()
    narrowed = {id: _SUBGROUP for id in _subgroup_sizes(flow) if id in sized_for_a_gpu}
    spec = {
        **flow.layout.spec,
        **filled,
        **{id: max(each) for id, each in defaults.items() if len(each) > 1},
        **narrowed,
    }
    now = {id: spec.get(id, max(each)) for id, each in defaults.items()}
    for _ in now:  # defaults that the host always overrides may leave an array with no element
        changes = [{}, *({id: value} for id, old in now.items() for value in (old // 2, 2 * old or 1) if value)]
        if not (change := min(changes, key=lambda change: _bad_arrays(Layout(flow.ctx, spec | change)))):
            break
        spec, now = spec | change, now | change
    return spec


def _workgroup_spec_ids(flow: Flow) -> list[int]:
    return [flow.places[id][1] for id in flow.interface.local_size_ids if id in flow.places]


def _subgroup_sizes(flow: Flow) -> Iterator[int]:
    """The constants that the host is meant to set to the device's subgroup size, or keep within it.

    They pick or bound a shuffle's lanes, are compared with a lane's number, or size a workgroup that only lanes tell
    apart.
    """
    builtins, tested = flow.interface.builtins, list[int]()
    for block in filter(None, (flow.ctx.block_of(i) for i in flow.code if i.opcode in SHUFFLES)):
        tests = (decider.terminator.args[0] for decider in flow.deciders_of(block))
        compares = (found for test in tests if test in flow.loop_conditions for found, _ in flow.deciders(test, True))
        tested += (id for compare in compares for id in compare.args if id in flow.places)
    if BuiltIn.SubgroupLocalInvocationId in builtins:
        for sides in (i.args for i in flow.code if i.opcode in COMPARES):
            tested += (own for own, other in (sides, sides[::-1]) if is_lane_number(flow, [other]))
        tested += flow.interface.local_size_ids if builtins.keys().isdisjoint(_WITHIN_GROUP) else ()
    lanes = flow.sources(i.args[2] for i in flow.code if i.opcode in SHUFFLES)
    yield from (place[1] for place, _ in lanes if place[0] == "spec")
    for sources in (flow.sources([id]) for id in tested):
        yield from (place[1] for place, _ in sources if place[0] == "spec" and len(sources) == 1)


def _bad_arrays(layout: Layout) -> int:
    def is_bad(type_id: int) -> bool:
        with suppress(UnsupportedError):
            return not 0 < layout.length(type_id) < 1 << 24
        return True

    return sum(is_bad(i.id) for i in layout.ctx.module.declarations if i.opcode == Op.TypeArray)


def other_sizes(usual: Flow, pins: Pins, fixed: Mapping[int, int]) -> Iterator[dict[int, int]]:
    """All that are 1 made larger together, and then each constant by itself, those of the workgroup first."""
    now = {
        each.spec_id: usual.layout.spec.get(each.spec_id, each.bits) for each in usual.interface.spec if each.structural
    }
    first = _workgroup_spec_ids(usual)
    free = [id for id in dict.fromkeys([*first, *now]) if id in now and id not in fixed]
    ones = {id: 2 + at % 2 for at, id in enumerate(id for id in free if now[id] == 1 and id not in first)}
    choices = [[ones]] * bool(ones)
    choices += [[{id: value} for value in (2 * now[id] or 1, now[id] // 2) if value] for id in free if id not in ones]
    for options in choices:
        specs = ({**usual.layout.spec, **change} for change in options)
        if spec := next((spec for spec in specs if _is_portable(usual, replace(pins, spec=spec))), None):
            yield spec


def _is_portable(usual: Flow, pins: Pins) -> bool:
    with suppress(UnsupportedError):
        flow = flow_of(usual.ctx, usual.interface.entry, pins)
        invocations = prod(flow.interface.local_size) <= max(_INVOCATIONS, prod(usual.interface.local_size))
        fits = _shared_bytes(flow) <= max(_SHARED_BYTES, _shared_bytes(usual)) and flow.interface.local_size[2] <= 64
        return invocations and fits and not _bad_arrays(flow.layout)
    return False


def _shared_bytes(flow: Flow) -> int:
    variables = (
        i for i in flow.ctx.module.declarations if i.opcode == Op.Variable and i.args[0] == StorageClass.Workgroup
    )
    return sum(f.size * f.itemsize for i in variables for f in flow.layout.fields(flow.ctx.types[i.type].element, ""))
