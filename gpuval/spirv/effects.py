"""Which instructions have no side effects. An instruction that is not known here is taken to have them."""

from gpuval.spirv.edit.context import GLSL, Context
from gpuval.spirv.enums import BuiltIn, Decoration, Glsl, Op, StorageClass
from gpuval.spirv.ir.grammar import OP_CLASSES, OP_NAMES
from gpuval.spirv.ir.module import Instruction

CHAIN_OPS = frozenset({Op.AccessChain, Op.InBoundsAccessChain})

_PURE_CLASSES = ("Arithmetic", "Bit", "Composite", "Conversion", "Relational_and_Logical")
# Vendors' opcodes in these classes may involve other invocations.
_PURE_OPS = CHAIN_OPS | {
    op for op, group in OP_CLASSES.items() if group in _PURE_CLASSES and OP_NAMES[op][-2:].islower()
}
_ONLY_READ_OPS = {Op.Phi} | {op for op, group in OP_CLASSES.items() if group in ("Image", "Derivative")}
_GLSL_WITH_POINTERS = frozenset(
    {Glsl.Modf, Glsl.Frexp, Glsl.InterpolateAtCentroid, Glsl.InterpolateAtSample, Glsl.InterpolateAtOffset}
)
_READ_ONLY = (StorageClass.Input, StorageClass.UniformConstant, StorageClass.PushConstant)


def is_pure(ctx: Context, inst: Instruction) -> bool:
    """Whether it has no side effect and gives the same result whenever its operands are the same."""
    if inst.opcode == Op.Load:
        return len(inst.args) == 1 and _never_changes(ctx, inst.args[0])
    if extended := ctx.extended(inst):
        return extended[0] == GLSL and extended[1] not in _GLSL_WITH_POINTERS
    return inst.opcode in _PURE_OPS


def is_removable(ctx: Context, inst: Instruction) -> bool:
    """Whether nothing is lost with it if its result is not used."""
    if inst.opcode == Op.Load:
        return len(inst.args) == 1  # a memory operand may make it volatile
    return is_pure(ctx, inst) or (bool(inst.id) and inst.opcode in _ONLY_READ_OPS)


def base_pointer(ctx: Context, pointer: int) -> Instruction:
    """What a chain of access chains starts from."""
    seen = set()
    while (inst := ctx.definition(pointer)).opcode in CHAIN_OPS and pointer not in seen:
        seen.add(pointer)
        pointer = inst.args[0]
    return inst


def _never_changes(ctx: Context, pointer: int) -> bool:
    variable = base_pointer(ctx, pointer)
    if variable.opcode != Op.Variable or ctx.decoration(variable.id, Decoration.Volatile) is not None:
        return False
    if variable.args[0] == StorageClass.Uniform:
        # Without Block it is an old-style storage buffer, or an array that may hold them.
        return ctx.decoration(ctx.types[variable.type].element, Decoration.Block) is not None
    helper = ctx.decoration(variable.id, Decoration.BuiltIn) == (BuiltIn.HelperInvocation,)
    return variable.args[0] in _READ_ONLY and not helper
