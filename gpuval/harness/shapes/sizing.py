"""Chooses values for the specialisation constants that size the workgroup and arrays. Each choice costs a compile.

Reflection calls such a constant *structural*. A choice, or `spec`, is a mapping from SpecId to value, and
`flow.layout.spec` is the one in force. The explorer runs a kernel with `usual_sizes`, and a changed one also with
`other_sizes`. The usual sizes depart from the module's defaults where a host is plainly meant to set them:

- An id that has two defaults, as in `local_size_x_id = 0` beside a constant of 32, gets the larger.
- A workgroup of 1, by ids that have no other default, gets 64 invocations.
- A constant of 16, 32 or 64 that stands for the subgroup's size gets 8, as on the lavapipe that steers.
- Where the defaults leave an array with no element, one constant is halved or doubled until none is empty.

If the kernel is then undefined on every input, its own defaults run. A changed kernel also runs with each such constant
doubled or halved, within the 128 invocations and 16 KiB of workgroup memory that every device has, or within what its
defaults need. A case's values, a script's and `gpuval.run` are never changed.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from math import prod

from msgspec.structs import replace

from gpuval.base.errors import UnsupportedError
from gpuval.harness.job_builder import flow_of
from gpuval.harness.resources.pins import Pins
from gpuval.instrument.subgroups import SHUFFLES
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.analysis.pointers import storage_of
from gpuval.spirv.analysis.relations import COMPARES
from gpuval.spirv.enums import BuiltIn, Op, StorageClass
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.reflect.layout import Layout

# The workgroup's size, by the number of axes that the module leaves at 1 for the host to fill in.
_OPEN_WORKGROUP = {1: (64,), 2: (8, 8), 3: (4, 4, 4)}
# What every device takes. A kernel whose defaults need more may have that much.
_MAX_INVOCATIONS, _MAX_DEPTH, _MAX_SHARED_BYTES = 128, 64, 16 << 10
_PLACE_IN_WORKGROUP = (
    BuiltIn.GlobalInvocationId,
    BuiltIn.LocalInvocationId,
    BuiltIn.LocalInvocationIndex,
    BuiltIn.SubgroupId,
)
_STEERING_SUBGROUP = 8  # the subgroup size of the lavapipe that steers
_GPU_SUBGROUPS = (16, 32, 64)
_MAX_ARRAY_LENGTH = 1 << 24  # a longer one comes from a subtraction that wrapped


def usual_sizes(flow: Flow) -> dict[int, int]:
    """Return the values to use where the module's own defaults will not do, along with those already chosen."""
    chosen = flow.layout.spec
    defaults: dict[int, set[int]] = defaultdict(set)  # by SpecId, which several constants may share
    for constant in flow.interface.spec:
        if constant.structural and constant.spec_id not in chosen:
            defaults[constant.spec_id].add(constant.bits)

    spec = dict(chosen)
    if prod(flow.interface.local_size) == 1:
        left_open = [spec_id for spec_id in _workgroup_spec_ids(flow) if defaults.get(spec_id) == {1}]
        spec.update(zip(left_open, _OPEN_WORKGROUP.get(len(left_open), ()), strict=True))
    # `local_size_x_id = 0` beside `const uint LANES = 32` gives one id two defaults, and the 1 is not meant.
    spec.update({spec_id: max(values) for spec_id, values in defaults.items() if len(values) > 1})
    sized_for_a_gpu = {each.spec_id for each in flow.interface.spec if each.bits in _GPU_SUBGROUPS} - chosen.keys()
    spec.update({spec_id: _STEERING_SUBGROUP for spec_id in _subgroup_size_ids(flow) if spec_id in sized_for_a_gpu})

    current = {spec_id: spec.get(spec_id, max(values)) for spec_id, values in defaults.items()}
    return _with_valid_arrays(flow, spec, current)


def _with_valid_arrays(flow: Flow, spec: dict[int, int], current: dict[int, int]) -> dict[int, int]:
    """Halve or double constants while that mends arrays: defaults that the host always overrides may leave one empty.

    `current` has the value of every constant that may be changed.
    """
    for _ in range(len(current)):
        changes: list[dict[int, int]] = [{}]  # no change comes first, so it wins unless another does better
        for spec_id, value in current.items():
            changes += [{spec_id: other} for other in (value // 2, _doubled(value)) if other]
        best = min(changes, key=lambda change: count_bad_arrays(Layout(flow.ctx, spec | change)))
        if not best:
            break
        spec, current = spec | best, current | best
    return spec


def _doubled(value: int) -> int:
    """Return twice the value, or 1 for 0."""
    return 2 * value or 1


def _workgroup_spec_ids(flow: Flow) -> list[int]:
    """Return the SpecIds of the constants that give the workgroup's size."""
    places = [flow.places[id] for id in flow.interface.local_size_ids if id in flow.places]
    return [spec_id for _kind, spec_id, _ in places]


def _subgroup_size_ids(flow: Flow) -> Iterator[int]:
    """Yield the constants that the host is meant to set to the device's subgroup size, or to keep within it.

    They pick or bound a shuffle's lanes, are compared with a lane's number, or size a workgroup in which only lane
    numbers tell invocations apart.
    """
    shuffles = [instruction for instruction in flow.code if instruction.opcode in SHUFFLES]
    lane_operands = [lane for _scope, _value, lane in (shuffle.args for shuffle in shuffles)]
    sources = flow.sources(lane_operands)
    limits = [*_bounds_of_loops_around(flow, shuffles), *_limits_of_lane_numbers(flow)]
    sources += filter(None, map(flow.graph.only_source, limits))
    for (kind, spec_id, _), _members in sources:
        if kind == "spec":
            yield spec_id


def _bounds_of_loops_around(flow: Flow, instructions: Iterable[Instruction]) -> Iterator[int]:
    """Yield the ids of the inputs that the loops around these instructions compare with directly."""
    loop_conditions = set(flow.loop_conditions)
    for block in filter(None, map(flow.ctx.block_of, instructions)):
        for decider in flow.deciders_of(block):  # the blocks whose branches decide whether it runs
            condition, *_ = decider.terminator.args
            if condition in loop_conditions:
                for compare, _outcome in flow.find_compares(condition, True):
                    yield from (operand for operand in compare.args if operand in flow.places)


def _limits_of_lane_numbers(flow: Flow) -> Iterator[int]:
    """Yield the ids that a lane's number is compared with, and the workgroup's size if only lanes are told apart."""
    if BuiltIn.SubgroupLocalInvocationId not in flow.interface.builtins:
        return
    for left, right in (i.args for i in flow.code if i.opcode in COMPARES):
        if flow.is_lane_number([right]):
            yield left
        if flow.is_lane_number([left]):
            yield right
    if flow.interface.builtins.keys().isdisjoint(_PLACE_IN_WORKGROUP):
        yield from flow.interface.local_size_ids


def count_bad_arrays(layout: Layout) -> int:
    """Count the array types that are empty, absurdly long, or of a length that cannot be worked out."""
    bad = 0
    for declaration in layout.ctx.module.declarations:
        if declaration.opcode == Op.TypeArray:
            try:
                length = layout.length(declaration.id)
                if length <= 0 or length >= _MAX_ARRAY_LENGTH:
                    bad += 1
            except UnsupportedError:
                bad += 1
    return bad


def other_sizes(usual: Flow, pins: Pins, fixed: Mapping[int, int]) -> Iterator[dict[int, int]]:
    """Yield further choices that every device takes, leaving the `fixed` constants as they are.

    First all constants that are 1 are made larger together. Then each other one is doubled, or else halved, by itself.
    Those that size the workgroup come first.
    """
    structural = (constant for constant in usual.interface.spec if constant.structural)
    current = {each.spec_id: usual.layout.spec.get(each.spec_id, each.bits) for each in structural}
    of_workgroup = _workgroup_spec_ids(usual)
    free = [each for each in dict.fromkeys([*of_workgroup, *current]) if each in current and each not in fixed]
    ones = [spec_id for spec_id in free if current[spec_id] == 1 and spec_id not in of_workgroup]

    alternatives = []  # of each list, the first change that will do is taken
    if ones:
        alternatives.append([{spec_id: 2 + number % 2 for number, spec_id in enumerate(ones)}])  # 2 and 3 by turns
    for spec_id in free:
        if spec_id not in ones:
            value = current[spec_id]
            alternatives.append([{spec_id: other} for other in (_doubled(value), value // 2) if other])
    for changes in alternatives:
        for change in changes:
            spec = {**usual.layout.spec, **change}
            if _is_portable(usual, replace(pins, spec=spec)):
                yield spec
                break


def _is_portable(usual: Flow, pins: Pins) -> bool:
    """Tell whether the kernel, under these pins, asks no more of a device than all give or than it usually asks."""
    try:
        flow = flow_of(usual.ctx, usual.interface.entry, pins)
        _, _, depth = flow.interface.local_size
        return (
            prod(flow.interface.local_size) <= max(_MAX_INVOCATIONS, prod(usual.interface.local_size))
            and depth <= _MAX_DEPTH
            and _shared_bytes(flow) <= max(_MAX_SHARED_BYTES, _shared_bytes(usual))
            and not count_bad_arrays(flow.layout)
        )
    except UnsupportedError:
        return False


def _shared_bytes(flow: Flow) -> int:
    """Return the bytes of the kernel's workgroup memory, without padding."""
    ctx, total = flow.ctx, 0
    for variable in ctx.module.declarations:
        if variable.opcode == Op.Variable and storage_of(ctx, variable) == StorageClass.Workgroup:
            fields = flow.layout.fields(ctx.types[variable.type].element, "")
            total += sum(field.size * field.itemsize for field in fields)
    return total
