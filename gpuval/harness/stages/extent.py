"""How many invocations a shader gets."""

from math import prod

from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.effects import CHAIN_OPS
from gpuval.spirv.enums import BuiltIn, Op

FRAMEBUFFER = (16, 16)
SMALL_FRAMEBUFFER = (4, 4)
WIDE_FRAMEBUFFER = (128, 128)
VERTICES, INSTANCES = 96, 4
WIDE_VERTICES, WIDE_INSTANCES = 512, 32
VIEWS = (2, 6)  # for two eyes, and the most that every device has
LAYERS_DRAWN = 3
_WIDE_SPANS = {1: 4096, 2: 128, 3: 16}
_POSITIONS = (
    BuiltIn.GlobalInvocationId,
    BuiltIn.WorkgroupId,
    BuiltIn.FragCoord,
    BuiltIn.VertexIndex,
    BuiltIn.InstanceIndex,
)
# Invocations along each axis, by how many axes the shader tells apart.
_SPANS = {1: 128, 2: 16, 3: 4}
_LARGE_GROUP = 256
_MANY_LANES = 4096


def default_groups(flow: Flow, wide: bool = False) -> tuple[int, int, int]:
    """Groups along an axis that the shader ignores would only repeat each other's writes."""
    local = flow.interface.local_size
    axes = _axes(flow) | {axis for axis in range(3) if local[axis] > 1} or {0}
    groups = [
        -(-(_WIDE_SPANS if wide else _SPANS)[len(axes)] // size) if axis in axes else 1
        for axis, size in enumerate(local)
    ]
    if groups == [1, 1, 1] and local[0] * local[1] * local[2] <= _LARGE_GROUP:
        groups[min(axes)] = 2
    return groups[0], groups[1], groups[2]


def ample_groups(flow: Flow) -> tuple[int, int, int]:
    """At least three along each axis that the shader may tell apart, and another number of invocations along each."""
    local, axes = flow.interface.local_size, _axes(flow, generous=True)
    fewest = (4, 3, 5) if prod(local) * 4 ** len(axes) <= _MANY_LANES else (3, 3, 3)
    least = (130, 1, 1) if axes == {0} else (19, 11, 1) if len(axes) == 2 else (9, 7, 5)
    x, y, z = (max(fewest[at], -(-least[at] // local[at])) if at in axes else 1 for at in range(3))
    return x + (x * local[0] == y * local[1] and x > 1), y, z


def tells_groups_apart(flow: Flow) -> bool:
    return bool(_axes(flow))


def branches_on_position(flow: Flow) -> bool:
    conditions = [i.args[0] for i in flow.code if i.opcode in (Op.BranchConditional, Op.Switch)]
    return any(place[0] == "builtin" and place[1] in _POSITIONS for place, _ in flow.sources(conditions))


def _axes(flow: Flow, generous: bool = False) -> set[int]:
    """Where an id is used whole, it guesses, or with `generous` takes all three."""
    ctx, builtins = flow.ctx, flow.interface.builtins
    ids = [builtins[which] for which in (BuiltIn.GlobalInvocationId, BuiltIn.WorkgroupId) if which in builtins]
    images = any("image" in resource.kind for resource in flow.interface.resources)
    axes: set[int] = set()
    for user in (user for id in ids for user in ctx.users(id)):
        if user.opcode in CHAIN_OPS and len(user.args) > 1 and ctx.constants.get(user.args[1]):
            axes.add(flow.layout.integer(user.args[1]))
        for taker in ctx.users(user.id) if user.opcode == Op.Load else ():
            if taker.opcode == Op.CompositeExtract:
                axes.add(taker.args[1])
            elif taker.opcode == Op.VectorShuffle:
                axes.update(component % 3 for component in taker.args[2:])
            elif ctx.function_of(taker):
                axes.update((0, 1, 2) if generous else (0, 1) if images else (0,))
    return axes
