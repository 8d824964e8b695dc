"""Tells which instructions have no side effects. An instruction that is not known here is taken to have them."""

from gpuval.spirv.edit.context import GLSL, Context
from gpuval.spirv.enums import BuiltIn, Decoration, Op, StorageClass
from gpuval.spirv.ir.grammar import OP_CLASSES, OP_NAMES
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.memory import MemoryEffect, effect_of

CHAIN_OPS = frozenset({Op.AccessChain, Op.InBoundsAccessChain})

PURE_CLASSES = ("Arithmetic", "Bit", "Composite", "Conversion", "Relational_and_Logical")
# Vendors' opcodes in these classes may involve other invocations.
_PURE_OPS = CHAIN_OPS | {
    op for op, group in OP_CLASSES.items() if group in PURE_CLASSES and not OP_NAMES[op][-2:].isupper()
}
_ONLY_READ_OPS = {Op.Phi} | {op for op, group in OP_CLASSES.items() if group in ("Image", "Derivative")}
_READ_ONLY = (StorageClass.Input, StorageClass.UniformConstant, StorageClass.PushConstant)


def is_pure(ctx: Context, inst: Instruction) -> bool:
    """Tell whether the instruction has no side effect, and gives the same result whenever its operands are the same."""
    if inst.opcode == Op.Load:
        pointer, *memory_operands = inst.args
        return not memory_operands and never_changes(ctx, pointer)
    if extended := ctx.extended(inst):
        set_name, _ = extended
        return set_name == GLSL and effect_of(ctx, inst) is MemoryEffect.NONE
    return inst.opcode in _PURE_OPS


def is_removable(ctx: Context, inst: Instruction) -> bool:
    """Tell whether the instruction can go if its result is not used."""
    if inst.opcode == Op.Load:
        _pointer, *memory_operands = inst.args
        return not memory_operands  # one may make it volatile
    return is_pure(ctx, inst) or (bool(inst.id) and inst.opcode in _ONLY_READ_OPS)


def base_pointer(ctx: Context, pointer: int) -> Instruction:
    """Return the instruction that a chain of access chains starts from."""
    seen = set()  # an invalid module may have a cycle
    while (inst := ctx.definition(pointer)).opcode in CHAIN_OPS and pointer not in seen:
        seen.add(pointer)
        pointer, *_indices = inst.args
    return inst


def never_changes(ctx: Context, pointer: int) -> bool:
    """Tell whether what the pointer points to keeps its value throughout an invocation."""
    variable = base_pointer(ctx, pointer)
    if variable.opcode != Op.Variable or ctx.decoration(variable.id, Decoration.Volatile) is not None:
        return False
    storage, *_initialiser = variable.args
    if storage == StorageClass.Uniform:
        # Without Block it is an old-style storage buffer, or an array that may hold them.
        return ctx.decoration(ctx.types[variable.type].element, Decoration.Block) is not None
    is_helper_flag = ctx.decoration(variable.id, Decoration.BuiltIn) == (BuiltIn.HelperInvocation,)
    return storage in _READ_ONLY and not is_helper_flag
