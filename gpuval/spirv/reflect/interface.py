"""What an entry point takes and gives: its resources, stage variables and specialisation constants."""

from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from gpuval.spirv.edit.context import Context
from gpuval.spirv.edit.specialising import SPEC_SCALARS
from gpuval.spirv.effects import CHAIN_OPS
from gpuval.spirv.enums import BuiltIn, Decoration, Dim, ExecutionMode, ExecutionModel, Op, StorageClass
from gpuval.spirv.ir.debug import is_debug
from gpuval.spirv.ir.grammar import enum_name
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.reflect.layout import Layout

_RESOURCE_STORAGE = (StorageClass.UniformConstant, StorageClass.Uniform, StorageClass.StorageBuffer)


class EntryPoint(Struct, frozen=True):
    """An entry point of a module: its name, execution model and function."""

    name: str
    model: int
    function: int

    @property
    def stage(self) -> str:
        return "compute" if self.model == ExecutionModel.GLCompute else enum_name(ExecutionModel, self.model).lower()

    @property
    def runnable(self) -> bool:
        return self.model in (ExecutionModel.GLCompute, ExecutionModel.Fragment, ExecutionModel.Vertex)

    @property
    def has_workgroups(self) -> bool:
        return self.model == ExecutionModel.GLCompute


class Resource(Struct, frozen=True):
    """A descriptor or push-constant block that a shader declares."""

    name: str
    variable: int
    type: int  # of one descriptor
    kind: str  # a Vulkan descriptor type in lower case, or "push_constant"
    set: int = 0
    binding: int = 0
    count: int | None = None  # of a descriptor array; 0 where it has no declared length


class StageVariable(Struct, frozen=True):
    """An input or output variable of a shader stage, at its location and component."""

    name: str
    variable: int
    type: int
    location: int
    component: int


class SpecConstant(Struct, frozen=True):
    """A specialisation constant and its default value."""

    name: str
    id: int
    spec_id: int
    type: int
    bits: int
    structural: bool  # it sizes a type or the workgroup


class Interface(Struct, frozen=True):
    """The resources, inputs, outputs, built-ins and specialisation constants that an entry point's code uses."""

    entry: EntryPoint
    resources: tuple[Resource, ...]
    inputs: tuple[StageVariable, ...]
    outputs: tuple[StageVariable, ...]
    builtins: dict[int, int]  # BuiltIn to variable
    spec: tuple[SpecConstant, ...]
    local_size: tuple[int, int, int]
    idle_inputs: tuple[StageVariable, ...]  # listed but unused; the stage before must write them all the same
    local_size_ids: tuple[int, ...] = ()  # the constants that give it, if any do

    def lines(self) -> Iterator[str]:
        size = f", workgroup {'x'.join(map(str, self.local_size))}" if self.entry.stage == "compute" else ""
        yield f"{self.entry.stage} entry point {self.entry.name}{size}"
        for r in self.resources:
            place = "" if r.kind == "push_constant" else f"set {r.set} binding {r.binding}: "
            array = "" if r.count is None else f"[{r.count or ''}]"
            yield f"  {place}{r.kind.replace('_', ' ')} {r.name}{array}"
        for direction, variables in (("input", self.inputs), ("output", self.outputs)):
            yield from (f"  location {v.location}: {direction} {v.name}" for v in variables)
        yield from (f"  constant {c.spec_id}: {c.name}" for c in self.spec)
        yield from (f"  built-in {enum_name(BuiltIn, builtin)}" for builtin in self.builtins)


def entry_points(ctx: Context) -> list[EntryPoint]:
    return [EntryPoint(i.string(2), i.args[0], i.args[1]) for i in ctx.module.entry_points if i.opcode == Op.EntryPoint]


def reflect(ctx: Context, entry: EntryPoint, spec: Mapping[int, int] | None = None) -> Interface:
    layout = Layout(ctx, spec)
    code = [i for function in ctx.call_tree(entry.function) for i in function.instructions() if not is_debug(ctx, i)]
    used = {id for i in code for id in i.operand_ids()}
    resources: list[Resource] = []
    stage: dict[int, list[StageVariable]] = {StorageClass.Input: [], StorageClass.Output: []}
    builtins: dict[int, int] = {}
    for variable in ctx.module.declarations:
        # An output with an initialiser is written though no code names it.
        if variable.opcode != Op.Variable or (variable.id not in used and variable.args[:-1] != [StorageClass.Output]):
            continue
        storage, pointee = variable.args[0], ctx.types[variable.type].element
        if builtin := ctx.decoration(variable.id, Decoration.BuiltIn):
            builtins[builtin[0]] = variable.id
        elif storage == StorageClass.Output and ctx.decoration(pointee, Decoration.BuiltIn, 0):
            members = used_members(ctx, variable, code)
            builtins |= {_number(ctx, pointee, Decoration.BuiltIn, member): variable.id for member in members}
        elif storage in stage:
            stage[storage].append(_stage_variable(ctx, variable.id, pointee))
        elif storage == StorageClass.PushConstant:
            resources.append(Resource(_name(ctx, variable.id, pointee, "push"), variable.id, pointee, "push_constant"))
        elif storage in _RESOURCE_STORAGE:
            resources.append(_resource(layout, variable))
    resources.sort(key=lambda resource: (resource.kind == "push_constant", resource.set, resource.binding))
    inputs, outputs = (tuple(sorted(found, key=lambda v: (v.location, v.component))) for found in stage.values())
    size_ids, local_size = _local_size(layout, entry)
    spec_constants, idle = _spec_constants(ctx, size_ids), tuple(_idle_inputs(ctx, entry, used))
    return Interface(
        entry, tuple(resources), inputs, outputs, builtins, spec_constants, local_size, idle, tuple(size_ids)
    )


def listed_variables(ctx: Context, entry: EntryPoint) -> list[int]:
    """Those that the entry point names as its interface, whether or not it uses them."""
    listed = (id for i in ctx.entry_points() if i.args[1] == entry.function for id in i.operand_ids()[1:])
    return list(dict.fromkeys(listed))


def located_outputs(ctx: Context, entry: EntryPoint) -> dict[int, int]:
    """The location of each listed output that has one, by its variable."""
    outputs = (id for id in listed_variables(ctx, entry) if ctx.type_of(id).storage == StorageClass.Output)
    return {id: at[0] for id in outputs if (at := ctx.decoration(id, Decoration.Location))}


def used_members(ctx: Context, variable: Instruction, code: Iterable[Instruction]) -> list[int]:
    """Of a variable that is a struct. Where the code takes it whole, or it has an initialiser, that is all."""
    uses = [i for i in code if variable.id in i.operand_ids()]
    if variable.args[1:] or any(i.opcode not in CHAIN_OPS or len(i.args) < 2 for i in uses):
        return list(range(len(ctx.types[ctx.types[variable.type].element].members)))
    return sorted({Layout(ctx).integer(i.args[1]) for i in uses})


def _idle_inputs(ctx: Context, entry: EntryPoint, used: set[int]) -> Iterator[StageVariable]:
    for id in listed_variables(ctx, entry):
        pointer = ctx.type_of(id)
        located = ctx.decoration(id, Decoration.Location) or ctx.decoration(pointer.element, Decoration.Location, 0)
        if id not in used and pointer.storage == StorageClass.Input and located:
            yield _stage_variable(ctx, id, pointer.element)


def _name(ctx: Context, variable: int, type_id: int, fallback: str) -> str:
    return ctx.name(variable) or ctx.name(type_id) or fallback


def _number(ctx: Context, id: int, decoration: int, member: int | None = None) -> int:
    return (ctx.decoration(id, decoration, member) or (0,))[0]


def _stage_variable(ctx: Context, variable: int, type_id: int) -> StageVariable:
    location = _number(ctx, variable, Decoration.Location) or _number(ctx, type_id, Decoration.Location, 0)
    name = _name(ctx, variable, type_id, f"location{location}")
    return StageVariable(name, variable, type_id, location, _number(ctx, variable, Decoration.Component))


def _resource(layout: Layout, variable: Instruction) -> Resource:
    ctx = layout.ctx
    type_, count = ctx.types[ctx.types[variable.type].element], None
    if type_.opcode in (Op.TypeArray, Op.TypeRuntimeArray):
        type_, count = ctx.types[type_.element], layout.length(type_.id, 0)
    set_, binding = _number(ctx, variable.id, Decoration.DescriptorSet), _number(ctx, variable.id, Decoration.Binding)
    name = _name(ctx, variable.id, type_.id, f"set{set_}_binding{binding}")
    return Resource(name, variable.id, type_.id, descriptor_kind(ctx, variable.args[0], type_.id), set_, binding, count)


def descriptor_kind(ctx: Context, storage: int, type_id: int) -> str:
    type_ = ctx.types[type_id]
    if type_.opcode == Op.TypeStruct:
        old_style = ctx.decoration(type_id, Decoration.BufferBlock) is not None
        return "storage_buffer" if old_style or storage == StorageClass.StorageBuffer else "uniform_buffer"
    if type_.opcode == Op.TypeSampler:
        return "sampler"
    if type_.opcode not in (Op.TypeImage, Op.TypeSampledImage):
        return "acceleration_structure" if type_.opcode == Op.TypeAccelerationStructureKHR else "unknown_resource"
    image = type_ if type_.opcode == Op.TypeImage else ctx.types[type_.element]
    dim, storable = image.args[1], image.args[5] == 2
    if dim == Dim.SubpassData:
        return "input_attachment"
    if dim == Dim.Buffer:
        return "storage_texel_buffer" if storable else "uniform_texel_buffer"
    if type_.opcode == Op.TypeSampledImage:
        return "combined_image_sampler"
    return "storage_image" if storable else "sampled_image"


def _local_size(layout: Layout, entry: EntryPoint) -> tuple[list[int], tuple[int, int, int]]:
    """The constants that give the workgroup's size, if any do, and the size."""
    ids, size = _declared_local_size(layout.ctx, entry)
    x, y, z = [layout.integer(id) for id in ids] or size
    return ids, (x, y, z)


def fixed_local_size(ctx: Context, entry: EntryPoint) -> list[int] | None:
    """Return the size of a kernel's workgroup, or None for another stage or if specialisation can change it."""
    ids, size = _declared_local_size(ctx, entry)
    extents = [constant.bits for id in ids if (constant := ctx.constants.get(id))]
    if not entry.has_workgroups or len(extents) < len(ids):
        return None
    return extents or size


def _declared_local_size(ctx: Context, entry: EntryPoint) -> tuple[list[int], list[int]]:
    """Return the ids of the constants that give the workgroup's size, and the size that holds if there are none."""
    ids: list[int] = []
    size = [1, 1, 1]
    for mode in ctx.module.modes:
        if mode.args[:2] == [entry.function, ExecutionMode.LocalSize]:
            size = mode.args[2:]
        elif mode.args[:2] == [entry.function, ExecutionMode.LocalSizeId]:
            ids = mode.args[2:]
    for constant in ctx.module.declarations:
        composite = constant.opcode in (Op.ConstantComposite, Op.SpecConstantComposite)
        if composite and ctx.decoration(constant.id, Decoration.BuiltIn) == (BuiltIn.WorkgroupSize,):
            ids = constant.args
    return ids, size


def _spec_constants(ctx: Context, size_ids: list[int]) -> tuple[SpecConstant, ...]:
    structural = set(size_ids)
    for declaration in reversed(ctx.module.declarations):
        if declaration.id in structural or declaration.name.startswith("OpType"):
            structural.update(declaration.operand_ids())
    constants = []
    for i in ctx.module.declarations:
        if i.opcode in SPEC_SCALARS and (spec_id := ctx.decoration(i.id, Decoration.SpecId)):
            bits = sum(word << 32 * at for at, word in enumerate(i.args)) + (i.opcode == Op.SpecConstantTrue)
            name = ctx.name(i.id) or f"constant{spec_id[0]}"
            constants.append(SpecConstant(name, i.id, spec_id[0], i.type, bits, i.id in structural))
    sizing = {constant.spec_id for constant in constants if constant.structural}
    return tuple(replace(constant, structural=constant.spec_id in sizing) for constant in constants)
