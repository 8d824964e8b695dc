"""Makes a switch end only at its merge block, where its cases also broke or continued a loop around it."""

from gpuval.spirv.edit.builder import CodeBuilder, into_blocks
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Decoration, Op
from gpuval.spirv.ir.module import Block, Function, Instruction
from gpuval.spirv.ir.types import PLAIN_TYPES
from gpuval.spirv.loops import Loops

_INHERITED = (Decoration.RelaxedPrecision, Decoration.NonUniform)


def funnel_exits(ctx: Context, switch: Instruction) -> list[Instruction]:
    """The switch gets a new merge block, which goes on to where each case meant to go. Gives the new code.

    It changes nothing where a pointer or a handle is used after the case that made it, as no phi can carry that.
    """
    function, header = ctx.function_of(switch), ctx.block_of(switch)
    if not (function and header and header.merge and (loop := ctx.analysis(Loops, function).innermost.get(header.id))):
        return []
    exits = ctx.cfg(function).blocks[loop.header].merge
    assert exits
    funnel = _Funnel(ctx, function, header, header.merge, exits.args[:2])
    return funnel.build() if funnel.can_build else []


class _Funnel:
    """One switch, with the branches and the values that leave it. Blocks go by their labels."""

    def __init__(self, ctx: Context, function: Function, header: Block, merge: Instruction, exits: list[int]) -> None:
        self._ctx, self._function, self._header, self._merge = ctx, function, header, merge
        self._blocks, self._dominators = ctx.cfg(function).blocks, ctx.dominators(function)
        self._after, self._ends = merge.args[0], {merge.args[0], *exits}
        self._inside: dict[int, Block] = {}
        pending = [header.id]
        while pending:
            if (label := pending.pop()) not in self._inside and (label not in self._ends or label == header.id):
                pending += self._inside.setdefault(label, self._blocks[label]).successors()
        self._leaving = [each for each in self._inside.values() if not self._ends.isdisjoint(each.successors())]
        self._exits = [label for label in exits if label != self._after and self._going_to(label)]
        results = (i for block in self._inside.values() if block is not header for i in block.body if i.type)
        self._escaping = {inst: uses for inst in results if (uses := self._uses_outside(inst.id))}
        self._out = CodeBuilder(ctx)

    def _going_to(self, label: int) -> list[Block]:
        return [block for block in self._leaving if label in block.successors()]

    def _phis(self, label: int) -> list[Instruction]:
        return [inst for inst in self._blocks[label].body if inst.opcode == Op.Phi and self._going_to(label)]

    def _uses_outside(self, id: int) -> list[tuple[Instruction, int]]:
        """A phi uses a value in the block that it comes from."""
        return [
            (user, at)
            for user in self._ctx.users(id)
            if (block := self._ctx.block_of(user))
            for at in user.id_positions
            if user.args[at] == id and (user.args[at + 1] if user.opcode == Op.Phi else block.id) not in self._inside
        ]

    @property
    def can_build(self) -> bool:
        carried = [*self._escaping, *(phi for label in self._ends for phi in self._phis(label))]
        direct = (each.terminator.opcode == Op.Switch for label in self._exits for each in self._going_to(label))
        plain = all(self._ctx.types[each.type].opcode in PLAIN_TYPES for each in carried)
        return bool(self._exits) and plain and not any(direct)

    def build(self) -> list[Instruction]:
        ctx, out, place = self._ctx, self._out, self._place()
        merge = out.emit(Op.Label, 0)
        arms = {label: ctx.fresh_id() for label in (*self._exits, self._after)}
        for inst, uses in self._escaping.items():
            home = ctx.block_of(inst)
            assert home
            reached = (each.id for each in self._leaving if self._dominators.dominates(home.id, each.id))
            carried = self._carry(inst, dict.fromkeys(reached, inst.id))
            for user, at in uses:
                user.args[at] = carried
        for label, arm in arms.items():
            for phi in self._phis(label):
                given = dict(zip(phi.args[1::2], phi.args[::2], strict=True))
                others = [word for parent in given if parent not in self._inside for word in (given[parent], parent)]
                phi.args = [*others, self._carry(phi, given), arm]
                phi.id_positions = tuple(range(len(phi.args)))
        idle = self._dispatch(arms)
        for block in self._leaving:
            self._redirect(block, merge)
        self._merge.args[0] = merge
        self._function.blocks[place:place] = into_blocks(out.code)
        ctx.keep_only(())
        return [inst for inst in out.code if not (inst.opcode == Op.Label and inst.id in idle)]

    def _place(self) -> int:
        """A block must come after its dominator, and before all that it dominates."""
        above = self._leaving[0].id
        while not all(self._dominators.dominates(above, each.id) for each in self._leaving):
            above = self._dominators.parent(above) or self._header.id
        blocks = self._function.blocks
        later = range(blocks.index(self._blocks[above]) + 1, len(blocks))
        outside = (at for at in later if blocks[at].id not in self._inside)
        return next((at for at in outside if self._dominators.dominates(above, blocks[at].id)), later.start)

    def _phi(self, type_id: int, given: dict[int, int]) -> int:
        """Zero from the blocks that give nothing."""
        pairs = ((given.get(each.id) or self._ctx.constants.null(type_id), each.id) for each in self._leaving)
        return self._out.emit(Op.Phi, type_id, *(word for pair in pairs for word in pair))

    def _carry(self, old: Instruction, given: dict[int, int]) -> int:
        new = self._phi(old.type, given)
        for kind in _INHERITED:
            if self._ctx.decoration(old.id, kind) is not None:
                self._ctx.decorate(new, kind)
        return new

    def _meant(self, label: int) -> int:
        """Whether the switch was left for this block."""
        ctx, flag, given = self._ctx, self._ctx.types.get(Op.TypeBool), dict[int, int]()
        for block in self._going_to(label):
            branch, given[block.id] = block.terminator, ctx.constants.id_of(flag, True)
            if len(self._ends.intersection(block.successors())) > 1:
                given[block.id] = branch.args[0]
                if branch.args[1] != label:
                    negated = ctx.make(Op.LogicalNot, flag, branch.args[0])
                    block.body.insert(block.body.index(block.merge or branch), negated)
                    given[block.id] = negated.id
        return self._phi(flag, given)

    def _dispatch(self, arms: dict[int, int]) -> set[int]:
        """An `if` for each exit, the last of which merges at the old merge block. Gives the arms that cannot run."""
        out, breaks = self._out, bool(self._going_to(self._after))
        for label, meant in [(label, self._meant(label)) for label in self._exits]:
            last = label == self._exits[-1]
            onward = arms[self._after] if last else self._ctx.fresh_id()
            out.emit(Op.SelectionMerge, 0, self._after if last else onward, 0)
            if last and not breaks:
                meant = out.constant(self._ctx.types.get(Op.TypeBool), True)
            out.emit(Op.BranchConditional, 0, meant, arms[label], onward)
            out.begin_block(arms[label])
            out.jump(label)
            out.begin_block(onward)
        if not breaks:
            out.emit(Op.Unreachable, 0)
        out.jump(self._after)
        return set() if breaks else {arms[self._after]}

    def _redirect(self, block: Block, merge: int) -> None:
        branch = block.terminator
        if branch.opcode == Op.BranchConditional and self._ends.issuperset(block.successors()):
            block.body[block.body.index(block.merge or branch) :] = [self._ctx.make(Op.Branch, 0, merge)]
            return
        for at in branch.id_positions:
            if branch.args[at] in self._ends:
                branch.args[at] = merge
