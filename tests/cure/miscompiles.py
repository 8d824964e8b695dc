"""Drivers that each miscompile one construct: every module of every Job is altered on its way to a real driver."""

from msgspec.structs import replace

from gpuval.harness.stages.capture import has_invariant
from gpuval.pool.devices import DevicePool
from gpuval.spirv.enums import BuiltIn, Decoration, Glsl, Op, StorageClass
from tests.check.pairs import pool_for
from tests.probe.faulty import Miscompiling


def miscompiling_pool(device, *faults, reference=True, alone=False, **settings):
    class Pool(DevicePool):
        def worker(self, wanted, backend=None):
            if wanted.name == "faulty":
                return Miscompiling(super().worker(device, backend), *faults)
            return super().worker(wanted, backend)

    faulty = replace(device, name="faulty", model="faulty", pinned=False)
    pool = pool_for(faulty, reference=device if reference else None, kind=Pool, **settings)
    pool.own_lavapipe = None if alone else device
    return pool


def _before(ctx, inst, opcode, type_id, *args):
    ctx.insert(made := ctx.make(opcode, type_id, *args), ctx.block_of(inst), inst)
    return made.id


def doubled(ctx, inst, operand):
    return _before(ctx, inst, Op.IAdd, ctx.type_of(operand).id, operand, operand)


def is_vector(ctx, inst):
    return ctx.types[inst.type].opcode == Op.TypeVector


def is_glsl(ctx, inst, *numbers):
    return ctx.extended(inst) in [("GLSL.std.450", number) for number in numbers]


def _variable(ctx, pointer):
    while (found := ctx.definition(pointer)).opcode == Op.AccessChain:
        pointer = found.args[0]
    return found


def vector_max(ctx, inst):
    """The last component is that of the first operand."""
    if is_glsl(ctx, inst, Glsl.FMax) and is_vector(ctx, inst):
        right, count = _before(ctx, inst, inst.opcode, inst.type, *inst.args), ctx.types[inst.type].count
        ctx.update(inst, Op.VectorShuffle, right, inst.args[2], *range(count - 1), 2 * count - 1)


def vector_and(ctx, inst):
    if inst.opcode == Op.BitwiseAnd and is_vector(ctx, inst):
        ctx.update(inst, Op.BitwiseOr, *inst.args)


def unpack_snorm(ctx, inst):
    if is_glsl(ctx, inst, Glsl.UnpackSnorm4x8):
        ctx.update(inst, Op.ExtInst, inst.args[0], Glsl.UnpackUnorm4x8, inst.args[2])


def matrix_transposed(ctx, inst):
    if inst.opcode == Op.MatrixTimesVector and ctx.type_of(inst.args[1]).id == inst.type:
        ctx.update(inst, Op.VectorTimesMatrix, *inst.args[::-1])


def last_case_lost(ctx, inst):
    if inst.opcode == Op.Switch and len(inst.args) > 4:
        inst.args[-2] += 100


def select_swapped(ctx, inst):
    if inst.opcode == Op.Select:
        ctx.update(inst, Op.Select, inst.args[0], inst.args[2], inst.args[1])


def negate_ignored(ctx, inst):
    if inst.opcode == Op.FNegate:
        ctx.update(inst, Op.CopyObject, inst.args[0])


def unsigned_zero_signed(ctx, inst):
    """`x == 0` is also true from 2^31 on."""
    zero = ctx.constants.get(inst.args[1]) if inst.opcode == Op.IEqual else None
    if zero and zero.type.opcode == Op.TypeInt and zero.bits == 0 and not zero.type.signed:
        ctx.update(inst, Op.SLessThanEqual, *inst.args)


def atomic_store_of_zero(ctx, inst):
    if inst.opcode == Op.AtomicStore and _variable(ctx, inst.args[0]).args[0] == StorageClass.Workgroup:
        ctx.update(inst, Op.AtomicStore, *inst.args[:3], ctx.constants.id_of(ctx.type_of(inst.args[3]).id, 0))


def uniform_component_zero(ctx, inst):
    """A component of a uniform vector is always the first."""
    if inst.opcode != Op.AccessChain or (variable := ctx.definition(inst.args[0])).opcode != Op.Variable:
        return
    reached = ctx.types[ctx.types[variable.type].element]
    if variable.args[0] != StorageClass.Uniform or ctx.decoration(reached.id, Decoration.Block) is None:
        return
    for index in inst.args[1:-1]:
        member = ctx.constants.get(index).bits if reached.opcode == Op.TypeStruct else 0
        reached = ctx.types[ctx.definition(reached.id).args[member]]
    if reached.opcode == Op.TypeVector:
        ctx.update(inst, Op.AccessChain, *inst.args[:-1], ctx.constants.id_of(ctx.type_of(inst.args[-1]).id, 0))


def kill_only_returns(ctx, inst):
    if inst.opcode == Op.Kill:
        inst.opcode = Op.Return


def relaxed_product_is_sum(ctx, inst):
    if inst.opcode == Op.FMul and ctx.decoration(inst.id, Decoration.RelaxedPrecision) is not None:
        inst.opcode = Op.FAdd


def spec_default_zero(ctx, inst):
    if inst.opcode == Op.SpecConstant:
        inst.args[0] = 0


def specialisation_ignored(ctx, inst):
    if inst.opcode == Op.Decorate and inst.args[1] == Decoration.SpecId:
        inst.args[2] += 1000


def position_moves(ctx, inst):
    """By a thousandth, unless it is Invariant."""
    if inst.opcode != Op.Store or ctx.type_of(inst.args[1]).opcode != Op.TypeVector:
        return
    variable, pointer = _variable(ctx, inst.args[0]), ctx.definition(inst.args[0])
    target, member = (variable.id, None) if pointer is variable else (ctx.types[variable.type].element, 0)
    is_position = ctx.decoration(target, Decoration.BuiltIn, member) == (BuiltIn.Position,)
    if is_position and ctx.decoration(target, Decoration.Invariant, member) is None:
        vec4 = ctx.type_of(inst.args[1]).id
        moved = _before(ctx, inst, Op.FAdd, vec4, inst.args[1], ctx.constants.id_of(vec4, (0.0, 0.0, 1e-3, 0.0)))
        ctx.update(inst, Op.Store, inst.args[0], moved)


def variant_product(ctx, inst):
    """A vertex shader's matrix product loses its last row, unless the module has something Invariant."""
    if inst.opcode == Op.MatrixTimesVector and not has_invariant(ctx):
        right = _before(ctx, inst, inst.opcode, inst.type, *inst.args)
        ctx.update(inst, Op.VectorShuffle, right, inst.args[1], 0, 1, 2, 7)


def reversed_components(ctx, inst):
    right = _before(ctx, inst, inst.opcode, inst.type, *inst.args)
    ctx.update(inst, Op.VectorShuffle, right, right, *reversed(range(ctx.types[inst.type].count)))


def dies_of(opcode, error):
    def fault(ctx, inst):
        if inst.opcode == opcode:
            raise error

    return fault


CURED_BY = {
    vector_max: "scalarize-min-max-clamp",
    vector_and: "scalarize-bitwise",
    unpack_snorm: "expand-pack-4x8",
    matrix_transposed: "expand-matrix-times-vector",
    last_case_lost: "switch-to-if",
    select_swapped: "select-to-branch",
    negate_ignored: "float-sign-by-bits",
    unsigned_zero_signed: "unsigned-equals-zero",
    atomic_store_of_zero: "atomic-store-to-exchange",
    uniform_component_zero: "load-whole-vectors",
    kill_only_returns: "discard-to-demote",
    relaxed_product_is_sum: "full-precision",
    spec_default_zero: "bake-spec-constants",
    specialisation_ignored: "bake-spec-constants",
    position_moves: "invariant-position",
}
