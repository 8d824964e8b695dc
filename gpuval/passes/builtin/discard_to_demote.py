"""The discard-to-demote pass.

A helper invocation runs on, so the pass keeps it from any risky code that the discard may have guarded (see
helper_risks.py). Where nothing is risky and the module takes derivatives, the helper goes on after the `if`, which
keeps its neighbours' derivatives defined. Otherwise it returns from the function. Where the risky code is in a caller,
the discard stays and is no site.
"""

from gpuval.passes.builtin.helper_risks import HelperRisks
from gpuval.passes.rewriter.pattern import PatternPass, matches
from gpuval.passes.rewriter.rewriter import Rewriter
from gpuval.spirv.edit.context import Context
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Capability, Op
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.ir.module import Block, Function
from gpuval.spirv.loops import Loops, Structure


class DiscardToDemote(PatternPass):
    """Rewrite discard as a demotion to a helper invocation, which keeps its neighbours' derivatives defined."""

    name = "discard-to-demote"

    @matches(Op.Kill, Op.TerminateInvocation)
    def rewrite(self, kill: Value, r: Rewriter) -> None:
        """Let the helper go on after the `if`, or else return. Keep the discard if both could reach risky code."""
        function, block = r.ctx.function_of(kill.instruction), r.ctx.block_of(kill.instruction)
        assert function and block
        risks = r.ctx.analysis(HelperRisks)
        if not risks.is_safe_to_return(function):
            return
        r.ctx.add_capability(Capability.DemoteToHelperInvocation)
        if r.ctx.module.version < (1, 6):
            r.ctx.add_extension("SPV_EXT_demote_to_helper_invocation")
        r.emit(Op.DemoteToHelperInvocation)
        returned = r.value(function.id).type
        merge = _find_block_to_go_on_at(r.ctx, function, block)
        if merge and risks.is_safe_to_go_on(function, merge) and _needs_neighbours(r.ctx):
            r.jump(merge)
        elif returned.opcode == Op.TypeVoid:
            r.emit(Op.Return)
        else:
            r.emit(Op.ReturnValue, r.null(returned))
        r.erase(kill)


def _needs_neighbours(ctx: Context) -> bool:
    """Tell whether the module looks at other pixels. If not, a helper may return, and skip what follows."""
    code = (inst for function in ctx.module.functions for inst in function.instructions())
    words = ("ImplicitLod", "QueryLod", "Quad")
    return any(OP_CLASSES[inst.opcode] == "Derivative" or any(word in inst.name for word in words) for inst in code)


def _find_block_to_go_on_at(ctx: Context, function: Function, block: Block) -> int:
    """Return the merge of the `if` around a block, or 0 where going on could use a missing value, or never end."""
    header = ctx.analysis(Structure, function).header.get(block.id)
    if not header or ctx.analysis(Loops, function).innermost.get(block.id):
        return 0
    blocks = ctx.cfg(function).blocks
    merge = blocks[header].merge
    assert merge
    label, *_ = merge.args
    if ctx.dominators(function).parent(label) != header:
        return 0
    return 0 if any(inst.opcode == Op.Phi for inst in blocks[label].body) else label
