"""Adapts modules for OpenGL to run on Vulkan. Their arithmetic and control flow stay as they are."""

import re
from collections.abc import Hashable, Iterator

from gpuval.base.errors import UnsupportedError
from gpuval.spirv.edit.context import Context
from gpuval.spirv.edit.loose_uniforms import Slots, gather, leaf_kinds, list_in_entry_points, name_id, uses_in_code
from gpuval.spirv.edit.stage_variables import emitting_before, undecorate
from gpuval.spirv.effects import CHAIN_OPS
from gpuval.spirv.enums import BuiltIn, Capability, Decoration, ExecutionMode, Op, StorageClass
from gpuval.spirv.ir.constants import Constant
from gpuval.spirv.ir.debug import is_debug
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.ir.source_text import built_for_opengl, compiler_options, embedded_sources
from gpuval.spirv.reflect.interface import descriptor_kind, entry_points, reflect

_BUILT_INS = {BuiltIn.VertexId: BuiltIn.VertexIndex, BuiltIn.InstanceId: BuiltIn.InstanceIndex}
_MODES = {ExecutionMode.OriginLowerLeft: "lower left", ExecutionMode.PixelCenterInteger: "at whole numbers"}
_RESOURCES = (StorageClass.UniformConstant, StorageClass.Uniform, StorageClass.StorageBuffer)
_PLACES = (Decoration.Location, Decoration.Binding)
_KINDS = {"uniform_buffer", "storage_buffer", "combined_image_sampler", "storage_image"}  # each numbered on its own
_FIRST_VERTEX_BINDING = 128  # a case may draw with a vertex and a fragment shader that were adapted apart


def is_for_opengl(ctx: Context) -> bool:
    if not any(entry.runnable for entry in entry_points(ctx)):
        return False
    return (
        built_for_opengl(ctx.module)
        or ctx.has_capability(Capability.AtomicStorage)
        or any(mode.args[1] in _MODES for mode in ctx.module.modes if mode.opcode == Op.ExecutionMode)
        or any(_built_in(inst) in _BUILT_INS for inst in ctx.module.annotations)
        or any(_is_loose(ctx, variable.id) for variable in _variables(ctx, StorageClass.UniformConstant))
        or _kinds_share_a_binding(ctx)
    )


class OpenGlAdapter:
    """Adapts an original and then its rewrites, so that what OpenGL would bind alike Vulkan binds alike."""

    def __init__(self, original: Context) -> None:
        self._sources = embedded_sources(original.module)
        self._by_name = {name: _places(original, id) for name, id in _placed_by_linker(original).items()}
        self._first = _FIRST_VERTEX_BINDING * all(entry.stage == "vertex" for entry in entry_points(original))
        self._bindings: dict[Hashable, int] = {}
        self._slots: Slots = {}
        self._counts_from_zero = any(_built_in(each) == BuiltIn.InstanceId for each in original.module.annotations)

    def adapt(self, ctx: Context) -> dict[Hashable, tuple[str, str]]:
        """Gives what the adapted module no longer shows, each with its name and value."""
        if _variables(ctx, StorageClass.AtomicCounter):
            raise UnsupportedError("gpuval cannot adapt OpenGL's atomic counters to Vulkan")
        if self._by_name and embedded_sources(ctx.module) != self._sources:
            self._take_places_by_name(ctx)
        if self._counts_from_zero:
            _add_first_instance(ctx)
        lost = _adapt_stage(ctx)
        loose: dict[Hashable, int] = {}
        for variable in _variables(ctx, *_RESOURCES):
            location, binding = _places(ctx, variable.id)
            for path, id in _split(ctx, variable.id):
                if not _is_loose(ctx, id):
                    place = binding or ("location", location or ctx.name(id))
                    self._bind(ctx, id, (_kind(ctx, id), place, path))
                    continue
                if not uses_in_code(ctx, id):
                    ctx.kill(ctx.definition(id))
                    continue
                key = location or ctx.name(id) or len(loose), path
                if loose.setdefault(key, id) != id:
                    raise UnsupportedError(f"gpuval cannot adapt two uniforms at location {location[0]}")
                initial = [_bits(ctx.constants.get(each)) for each in variable.args[1:]]
                lost[key] = f"the initial value of {ctx.name(id) or 'a uniform'}", "".join(initial) or "absent"
        if loose:
            self._bind(ctx, gather(ctx, loose, self._slots), "loose")
        _drop_structs_of_samplers(ctx)
        return lost

    def _bind(self, ctx: Context, variable: int, key: Hashable) -> None:
        undecorate(ctx, variable, (Decoration.DescriptorSet, *_PLACES))
        ctx.decorate(variable, Decoration.DescriptorSet, 0)
        ctx.decorate(variable, Decoration.Binding, self._bindings.setdefault(key, self._first + len(self._bindings)))

    def _take_places_by_name(self, ctx: Context) -> None:
        """Two sources that leave places to the linker meet by their names, whatever numbers the compiler chose."""
        for name, id in _placed_by_linker(ctx).items():
            if name in self._by_name or ctx.type_of(id).storage in _RESOURCES:
                undecorate(ctx, id, _PLACES)
                for kind, place in zip(_PLACES, self._by_name.get(name, ()), strict=False):
                    if place:
                        ctx.decorate(id, kind, *place)


def _variables(ctx: Context, *storage: int) -> list[Instruction]:
    return [inst for inst in ctx.module.declarations if inst.opcode == Op.Variable and inst.args[0] in storage]


def _built_in(inst: Instruction) -> int | None:
    return inst.args[2] if inst.opcode == Op.Decorate and inst.args[1] == Decoration.BuiltIn else None


def _is_loose(ctx: Context, variable: int) -> bool:
    pointer = ctx.type_of(variable)
    is_constant = pointer.storage == StorageClass.UniformConstant and pointer.element in ctx.types
    return is_constant and True in leaf_kinds(ctx, pointer.element)


def _places(ctx: Context, variable: int) -> tuple[tuple[int, ...], ...]:
    return tuple(ctx.decoration(variable, kind) or () for kind in _PLACES)


def _kind(ctx: Context, variable: int) -> str:
    pointer = ctx.type_of(variable)
    type_ = ctx.types[pointer.element]
    while type_.opcode in (Op.TypeArray, Op.TypeRuntimeArray):
        type_ = ctx.types[type_.element]
    return descriptor_kind(ctx, pointer.storage or 0, type_.id)


def _kinds_share_a_binding(ctx: Context) -> bool:
    bound = [(ctx.decoration(v.id, Decoration.DescriptorSet), _places(ctx, v.id)) for v in _variables(ctx, *_RESOURCES)]
    if len(set(bound)) == len(bound) or any(set_ not in (None, (0,)) for set_, _ in bound):
        return False
    for entry in entry_points(ctx):
        used = {(r.binding, r.kind) for r in reflect(ctx, entry).resources if r.kind in _KINDS and r.count is None}
        if len(used) > len(dict(used)):
            return True
    return False


def _placed_by_linker(ctx: Context) -> dict[str, int]:
    """By name, the variables for which the module's source states no location or binding."""
    if "auto-map-locations" not in compiler_options(ctx.module):
        return {}
    text = b"\n".join(embedded_sources(ctx.module)).decode(errors="replace")
    stated = re.findall(r"\b(?:location|binding)\s*=[^;{)]*\)([^;{]*)", text)
    words = set(re.findall(r"\w+", " ".join(stated)))
    variables = _variables(ctx, StorageClass.Input, StorageClass.Output, *_RESOURCES)
    names = {_linked_name(ctx, each.id): each.id for each in variables if any(_places(ctx, each.id))}
    return {name: id for name, id in names.items() if name and name not in words}


def _linked_name(ctx: Context, variable: int) -> str:
    """A block goes by its type's name."""
    pointer = ctx.type_of(variable)
    return (pointer.storage != StorageClass.UniformConstant and ctx.name(pointer.element)) or ctx.name(variable)


def _bits(constant: Constant | None) -> str:
    if not constant or constant.type.width or constant.type.opcode == Op.TypeBool:
        return str(constant.value) if constant else "no constant"
    return f"[{', '.join(map(_bits, constant.components))}]"


def _add_first_instance(ctx: Context) -> None:
    """Make a rewrite's gl_InstanceIndex larger than the original's gl_InstanceID by the first instance, as it would be.

    gl_InstanceID leaves the first instance out, but is adapted to Vulkan's index, which has it in.
    """
    variables = [each.args[0] for each in ctx.module.annotations if _built_in(each) == BuiltIn.InstanceIndex]
    for load in [user for id in variables for user in uses_in_code(ctx, id) if user.opcode == Op.Load]:
        ctx.add_capability(Capability.DrawParameters)
        ctx.add_extension("SPV_KHR_shader_draw_parameters")
        first = ctx.builtin_input(BuiltIn.BaseInstance, load.type)
        with emitting_before(ctx, load) as emit:
            terms = [emit.load(emit.value(variable)).id for variable in (load.args[0], first)]
        ctx.update(load, Op.IAdd, *terms)


def _adapt_stage(ctx: Context) -> dict[Hashable, tuple[str, str]]:
    for inst in list(ctx.module.annotations):
        if (built_in := _built_in(inst)) in _BUILT_INS:
            ctx.update(inst, inst.opcode, *inst.args[:2], _BUILT_INS[built_in])
    modes = [mode for mode in ctx.module.modes if mode.opcode == Op.ExecutionMode and mode.args[1] in _MODES]
    origin = ", ".join(sorted({_MODES[mode.args[1]] for mode in modes})) or "upper left"
    for mode in modes:
        if mode.args[1] == ExecutionMode.OriginLowerLeft:
            ctx.update(mode, mode.opcode, mode.args[0], ExecutionMode.OriginUpperLeft)
        else:
            ctx.kill(mode)
    reads_position = any(_built_in(inst) == BuiltIn.FragCoord for inst in ctx.module.annotations)
    return {"origin": ("the origin of gl_FragCoord", origin)} if reads_position else {}


def _split(ctx: Context, variable: int) -> Iterator[tuple[tuple[int, ...], int]]:
    """The variable, or one for each member of a struct that holds samplers, with the indices that lead to it."""
    pending: list[tuple[tuple[int, ...], int]] = [((), variable)]
    for path, id in pending:
        pointer = ctx.type_of(id)
        struct = ctx.types[pointer.element]
        is_opaque = pointer.storage == StorageClass.UniformConstant and False in leaf_kinds(ctx, struct.id)
        if is_opaque and (struct.members or _is_loose(ctx, id)):
            pending += (((*path, index), part) for index, part in _members(ctx, id).items())
        else:
            yield path, id


def _drop_structs_of_samplers(ctx: Context) -> None:
    """Vulkan refuses such a type even where nothing has it."""
    for inst in ctx.module.declarations[::-1]:
        is_opaque = inst.opcode in (Op.TypeStruct, Op.TypeArray, Op.TypePointer) and _holds_samplers(ctx, inst.id)
        if is_opaque and not any(user.id and not is_debug(ctx, user) for user in ctx.users(inst.id)):
            ctx.kill(inst)


def _holds_samplers(ctx: Context, type_id: int) -> bool:
    type_ = ctx.types[type_id]
    return False in leaf_kinds(ctx, type_.element if type_.opcode == Op.TypePointer else type_id)


def _members(ctx: Context, variable: int) -> dict[int, int]:
    """Replaces a struct's variable by one for each member that is used."""
    struct, name = ctx.types[ctx.type_of(variable).element], ctx.name(variable)
    parts: dict[int, int] = {}
    for user in uses_in_code(ctx, variable):
        index = ctx.constants.get(user.args[1]) if user.opcode in CHAIN_OPS and user.args[1:] else None
        if not (index and struct.members):
            raise UnsupportedError(f"gpuval cannot adapt {name or 'a uniform'}, whose samplers are passed or indexed")
        if index.bits not in parts:
            pointer = ctx.types.get(Op.TypePointer, StorageClass.UniformConstant, struct.members[index.bits])
            parts[index.bits] = part = ctx.declare(Op.Variable, pointer, StorageClass.UniformConstant)
            list_in_entry_points(ctx, part)
            name_id(ctx, part, f"{name}.{ctx.member_name(struct.id, index.bits) or index.bits}")
        if user.args[2:]:
            ctx.update(user, user.opcode, parts[index.bits], *user.args[2:])
        else:
            ctx.replace_uses(user.id, parts[index.bits])
            ctx.kill(user)
    ctx.kill(ctx.definition(variable))
    return dict(sorted(parts.items()))
