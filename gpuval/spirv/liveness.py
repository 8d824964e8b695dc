"""Liveness of interface variables: which of them an entry point really reads or writes."""

from dataclasses import dataclass, field

from gpuval.spirv.analysis.base import Analysis
from gpuval.spirv.edit.context import Context
from gpuval.spirv.effects import CHAIN_OPS, is_removable
from gpuval.spirv.enums import Op, StorageClass
from gpuval.spirv.ir.debug import is_debug
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.ir.module import Instruction

_INSIDE = (StorageClass.Private, StorageClass.Workgroup)
_LEADS_TO_VARIABLE = CHAIN_OPS | {Op.CopyObject, Op.ImageTexelPointer}


@dataclass
class Access:
    """The interface variables that one entry point reads, and those that it writes."""

    read: set[int] = field(default_factory=set)
    written: set[int] = field(default_factory=set)


class Liveness(Analysis):
    """An analysis of which interface variables each entry point uses, keyed by the entry point's function.

    A read counts only where its value can reach a store, a call or a branch.
    """

    def __init__(self, ctx: Context) -> None:
        super().__init__(ctx)
        declared = ctx.module.declarations
        self.variables = [i.id for i in declared if i.opcode == Op.Variable and i.args[0] not in _INSIDE]
        self.by_entry = {entry.args[1]: self._access(entry.args[1]) for entry in ctx.entry_points()}

    def spoiled_by(self, inst: Instruction) -> bool:
        return True

    def _access(self, entry: int) -> Access:
        ctx = self._ctx
        blocks = [ctx.cfg(f).blocks[label] for f in ctx.call_tree(entry) for label in ctx.cfg(f).order]
        code = [inst for block in blocks for inst in block.body if not is_debug(ctx, inst)]
        live = self._live(code)
        roots = {id: id for id in self.variables}
        access = Access()
        for inst in code:
            touched = [roots.get(id, 0) for id in inst.operand_ids()]
            if inst not in live or not any(touched):
                continue
            handle = inst.opcode == Op.Load and ctx.type_of(inst.args[0]).storage == StorageClass.UniformConstant
            if touched[0] and (handle or inst.opcode in _LEADS_TO_VARIABLE):
                roots[inst.id] = touched[0]
                continue
            if inst.opcode in (Op.Store, Op.CopyMemory, Op.ImageWrite, Op.AtomicStore):
                access.written.add(touched.pop(0))
            elif inst.opcode == Op.FunctionCall:
                access.written.update(id for id in touched if id and self._writable(id))
            elif OP_CLASSES[inst.opcode] == "Atomic" and inst.opcode != Op.AtomicLoad:
                access.written.add(touched[0])
            access.read.update(touched)
        return Access(access.read - {0}, access.written - {0})

    def _writable(self, variable: int) -> bool:
        return self._ctx.definition(variable).args[0] in (StorageClass.Output, StorageClass.StorageBuffer)

    def _live(self, code: list[Instruction]) -> set[Instruction]:
        results = {inst.id: inst for inst in code if inst.id}
        live = {inst for inst in code if not is_removable(self._ctx, inst)}
        pending = list(live)
        while pending:
            for id in pending.pop().operand_ids():
                if (source := results.get(id)) and source not in live:
                    live.add(source)
                    pending.append(source)
        return live
