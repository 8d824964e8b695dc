"""Reads from a captured module what its step needs: the resources, inputs and outputs that it really uses."""

from functools import cache, lru_cache
from typing import NamedTuple

from gpuval.base.errors import UnsupportedError
from gpuval.runtime.entry_code import read_entry_code
from gpuval.spirv.edit.context import Context
from gpuval.spirv.edit.new_shader import NewShader
from gpuval.spirv.enums import BuiltIn, Capability, Decoration, ExecutionModel, Op
from gpuval.spirv.ir.binary import read_module, write_module
from gpuval.spirv.reflect.interface import Interface, Resource, StageVariable, entry_points, reflect
from gpuval.spirv.reflect.layout import Layout, list_layout_features
from gpuval.spirv.reflect.vertex_io import scalars_at

_MODELS = {"vert": ExecutionModel.Vertex, "frag": ExecutionModel.Fragment, "comp": ExecutionModel.GLCompute}
_SUBGROUP_BUILTINS = {BuiltIn.SubgroupSize, BuiltIn.NumSubgroups, BuiltIn.SubgroupId, BuiltIn.SubgroupLocalInvocationId}
_SUBGROUP_OPERATIONS = ("OpGroup", "OpSubgroup", "OpCooperativeMatrix")
_KEPT_SHADERS = 1024


class ShaderUse(NamedTuple):
    """What one entry point uses, once it is specialised."""

    interface: Interface
    spec: tuple[tuple[int, bytes], ...]  # as a Job gives it
    written: frozenset[tuple[int, int]]  # the sets and bindings that are not declared read-only
    block_sizes: dict[int, int]  # of each uniform or push-constant block, by its variable
    attachments: dict[tuple[int, int], int]  # the InputAttachmentIndex at a set and binding
    features: tuple[str, ...]
    inputs: frozenset[int]  # locations
    outputs: frozenset[int]
    has_addresses: bool
    has_transform_feedback: bool
    has_subgroups: bool


@lru_cache(maxsize=_KEPT_SHADERS)
def read_use(binary: bytes, stage: str, entry_name: str, spec: tuple[tuple[int, bytes], ...]) -> ShaderUse:
    """`spec` has eight bytes for each SpecId that the pipeline sets."""
    ctx = Context(read_module(binary, f"its {stage} shader"))
    entry = next((each for each in entry_points(ctx) if (each.name, each.model) == (entry_name, _MODELS[stage])), None)
    if not entry:
        raise UnsupportedError(f"a {stage} shader without the entry point {entry_name!r}")
    widths = {constant.spec_id: _count_bytes(ctx, constant.type) for constant in reflect(ctx, entry).spec}
    spec = tuple((spec_id, value[: widths[spec_id]]) for spec_id, value in spec if spec_id in widths)
    layout = Layout(ctx, {spec_id: int.from_bytes(value, "little") for spec_id, value in spec})
    interface = reflect(ctx, entry, layout.spec)
    code = [instruction for function in ctx.call_tree(entry.function) for instruction in function.instructions()]
    variables = read_entry_code(binary, entry.function).descriptors.values()
    blocks = [each for each in interface.resources if ctx.types[each.type].opcode == Op.TypeStruct]
    return ShaderUse(
        interface,
        spec,
        written=frozenset(variable.place for variable in variables if variable.is_writable),
        block_sizes={each.variable: _measure_block(layout, each) for each in blocks if each.kind != "storage_buffer"},
        attachments={
            (each.set, each.binding): index[0]
            for each in interface.resources
            if (index := ctx.decoration(each.variable, Decoration.InputAttachmentIndex))
        },
        features=tuple(
            feature
            for each in blocks
            for feature in list_layout_features(layout.fields(each.type, ""), each.kind == "uniform_buffer")
        ),
        inputs=_list_locations(layout, interface.inputs + interface.idle_inputs),
        outputs=_list_locations(layout, interface.outputs),
        has_addresses=ctx.has_capability(Capability.PhysicalStorageBufferAddresses),
        has_transform_feedback=ctx.has_capability(Capability.TransformFeedback),
        has_subgroups=not _SUBGROUP_BUILTINS.isdisjoint(interface.builtins)
        or any(instruction.name.startswith(_SUBGROUP_OPERATIONS) for instruction in code),
    )


def _count_bytes(ctx: Context, scalar_type: int) -> int:
    definition = ctx.definition(scalar_type)
    return 4 if definition.opcode == Op.TypeBool else definition.args[0] // 8


def _measure_block(layout: Layout, block: Resource) -> int:
    """Return the bytes that a block spans, with the padding of its last vector."""
    end = max((field.end for field in layout.fields(block.type, "")), default=1)
    return -(-end // 16) * 16


def _list_locations(layout: Layout, variables: tuple[StageVariable, ...]) -> frozenset[int]:
    return frozenset(each.location for var in variables for each in scalars_at(layout, var.type, var.location))


@cache
def make_empty_fragment_shader() -> bytes:
    """Return the shader for a draw that has none, and so writes only depth and stencil."""
    shader = NewShader()
    with shader.define_main(ExecutionModel.Fragment):
        pass
    return write_module(shader.ctx.module)
