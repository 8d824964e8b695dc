"""The atomic-store-to-exchange pass."""

from gpuval.passes.rewriter.pattern import PatternPass, matches
from gpuval.passes.rewriter.rewriter import Rewriter
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Op, StorageClass


class AtomicStoreToExchange(PatternPass):
    """Rewrite an atomic store to workgroup memory as an exchange."""

    name = "atomic-store-to-exchange"

    @matches(Op.AtomicStore)
    def rewrite(self, store: Value, r: Rewriter) -> None:
        pointer, scope, semantics, value = store.operands
        if pointer.type.storage == StorageClass.Workgroup:
            r.emit(Op.AtomicExchange, pointer, scope, semantics, value, type=value.type)
            r.erase(store)
