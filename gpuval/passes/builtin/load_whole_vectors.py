"""The load-whole-vectors pass."""

from gpuval.passes.rewriter.pattern import PatternPass, matches
from gpuval.passes.rewriter.rewriter import Rewriter
from gpuval.spirv.edit.context import Context
from gpuval.spirv.edit.values import Value
from gpuval.spirv.effects import CHAIN_OPS
from gpuval.spirv.enums import Capability, Decoration, Op, StorageClass
from gpuval.spirv.ir.types import Type
from gpuval.spirv.memory import accesses_of

# Without these, a narrow vector may be loaded but not taken apart.
_ARITHMETIC_CAPABILITIES = {
    (Op.TypeFloat, 16): Capability.Float16,
    (Op.TypeInt, 16): Capability.Int16,
    (Op.TypeInt, 8): Capability.Int8,
}


class LoadWholeVectors(PatternPass):
    """Load a vector of a uniform buffer whole, and then extract the component."""

    name = "load-whole-vectors"

    @matches(Op.Load)
    def rewrite(self, load: Value, r: Rewriter) -> None:
        (read,) = accesses_of(r.ctx, load.instruction)
        chain = r.value(read.target)
        if chain.opcode not in CHAIN_OPS or not _in_uniform_buffer(r.ctx, chain) or read.mask:
            return
        base, *indices = chain.operands
        vector = _find_indexed_type(r.ctx, base, indices[:-1])
        needs = _ARITHMETIC_CAPABILITIES.get((load.scalar.opcode, load.scalar.width), Capability.Shader)
        if not indices or vector.opcode != Op.TypeVector or not r.ctx.has_capability(needs):
            return
        pointer = r.type(Op.TypePointer, StorageClass.Uniform, vector)
        whole = r.load(r.inherit(r.emit(Op.AccessChain, base, *indices[:-1], type=pointer), chain))
        if (fixed := indices[-1].constant) and fixed.bits < vector.count:
            r.replace(load, r.emit(Op.CompositeExtract, whole, fixed.bits, type=load.type))
        else:
            r.replace(load, r.emit(Op.VectorExtractDynamic, whole, indices[-1], type=load.type))


def _find_indexed_type(ctx: Context, pointer: Value, indices: list[Value]) -> Type:
    """Return the type that an access chain with these indices leads to."""
    found = ctx.types[pointer.type.element]
    for index in indices:
        found = ctx.types[found.members[index.constant.bits] if found.members and index.constant else found.element]
    return found


def _in_uniform_buffer(ctx: Context, pointer: Value) -> bool:
    """Tell whether a pointer leads into a true uniform buffer.

    Before SPIR-V 1.3 a storage buffer is Uniform too, and there others may be writing the other components.
    """
    while pointer.opcode in (*CHAIN_OPS, Op.CopyObject):
        pointer = pointer.operands[0]
    if pointer.type.storage != StorageClass.Uniform or not (block := pointer.type.element):
        return False
    return ctx.decoration(ctx.types[block].element or block, Decoration.Block) is not None
