"""Chooses how many invocations a shader gets.

The *wide* sizes are for a shader whose sites only far invocations reach, and the *small* one for one that loops long.
"""

from math import ceil, prod

from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.effects import CHAIN_OPS
from gpuval.spirv.enums import BuiltIn, Op
from gpuval.spirv.ir.module import Instruction

FRAMEBUFFER = (16, 16)
SMALL_FRAMEBUFFER = (4, 4)
WIDE_FRAMEBUFFER = (128, 128)
VERTICES, INSTANCES = 96, 4
WIDE_VERTICES, WIDE_INSTANCES = 512, 32
VIEWS = (2, 6)  # for two eyes, and the most that every device has
LAYERS_DRAWN = 3
_POSITIONS = (
    BuiltIn.GlobalInvocationId,
    BuiltIn.WorkgroupId,
    BuiltIn.FragCoord,
    BuiltIn.VertexIndex,
    BuiltIn.InstanceIndex,
)
# Invocations along each axis, by how many axes the shader tells apart.
_SPANS = {1: 128, 2: 16, 3: 4}
_WIDE_SPANS = {1: 4096, 2: 128, 3: 16}
_LARGE_GROUP = 256  # invocations; a larger workgroup may be the only one
# The least that a kernel's shapes start with along x, y and z. The sides differ, so that swapped axes show.
_AMPLE_GROUPS = (4, 3, 5)
_AMPLE_LARGE_GROUPS = (3, 3, 3)  # where four along each axis would be more invocations than this:
_MANY_LANES = 4096
_AMPLE_ROW, _AMPLE_PLANE, _AMPLE_VOLUME = (130, 1, 1), (19, 11, 1), (9, 7, 5)  # in invocations


def default_groups(flow: Flow, wide: bool = False) -> tuple[int, int, int]:
    """Return the usual dispatch. An axis that the shader ignores has one workgroup, as more would repeat its writes."""
    local_size = flow.interface.local_size
    axes = (_axes_used(flow) | {axis for axis in range(3) if local_size[axis] > 1}) or {0}
    span = (_WIDE_SPANS if wide else _SPANS)[len(axes)]
    groups = [ceil(span / size) if axis in axes else 1 for axis, size in enumerate(local_size)]
    if groups == [1, 1, 1] and prod(local_size) <= _LARGE_GROUP:
        groups[min(axes)] = 2  # so that the workgroup's id is not always 0
    x, y, z = groups
    return x, y, z


def ample_groups(flow: Flow) -> tuple[int, int, int]:
    """Return a dispatch of at least three workgroups along each axis that the shader may use, but no square."""
    local_size, axes = flow.interface.local_size, _axes_used(flow, generous=True)
    fewest_groups = _AMPLE_GROUPS if prod(local_size) * 4 ** len(axes) <= _MANY_LANES else _AMPLE_LARGE_GROUPS
    if axes == {0}:
        fewest_invocations = _AMPLE_ROW
    elif len(axes) == 2:
        fewest_invocations = _AMPLE_PLANE
    else:
        fewest_invocations = _AMPLE_VOLUME
    groups = [1, 1, 1]
    for axis in axes.intersection(range(3)):
        groups[axis] = max(fewest_groups[axis], ceil(fewest_invocations[axis] / local_size[axis]))
    x, y, z = groups
    if x > 1 and x * local_size[0] == y * local_size[1]:
        x += 1
    return x, y, z


def tells_groups_apart(flow: Flow) -> bool:
    """Tell whether a kernel reads which workgroup it is in."""
    return bool(_axes_used(flow))


def branches_on_position(flow: Flow) -> bool:
    """Tell whether some branch depends on the invocation's place in the dispatch or draw."""
    places = (place for place, _ in flow.graph.source_set(flow.branch_conditions))
    return any(kind == "builtin" and number in _POSITIONS for kind, number, _ in places)


def _axes_used(flow: Flow, generous: bool = False) -> set[int]:
    """Return the components of the global and the workgroup id that a kernel reads.

    An id that is used whole counts as x, or as x and y in a kernel with images, or with `generous` as all three.
    """
    ctx, builtins = flow.ctx, flow.interface.builtins
    has_images = any("image" in resource.kind for resource in flow.interface.resources)
    guess = [0, 1] if has_images else [0]
    if generous:
        guess = [0, 1, 2]
    axes: set[int] = set()
    for variable in filter(None, map(builtins.get, (BuiltIn.GlobalInvocationId, BuiltIn.WorkgroupId))):
        for use in ctx.users(variable):
            if use.opcode in CHAIN_OPS:
                _base, *indices = use.args
                axes.update(flow.layout.integer(index) for index in indices if ctx.constants.get(index))
            elif use.opcode == Op.Load:
                for taker in filter(ctx.function_of, ctx.users(use.id)):
                    axes.update(_components_taken(taker) or guess)
    return axes


def _components_taken(instruction: Instruction) -> list[int]:
    """Return the components that an instruction picks from a vector of three, and none if it uses the whole."""
    if instruction.opcode == Op.CompositeExtract:
        _vector, *indices = instruction.args
        return indices
    if instruction.opcode == Op.VectorShuffle:
        _first, _second, *components = instruction.args
        return [component % 3 for component in components]
    return []
