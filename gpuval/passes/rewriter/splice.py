"""Puts the recorded edits into the module, and mends the blocks that they split."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from gpuval.spirv.edit.builder import CodeBuilder, into_blocks
from gpuval.spirv.edit.context import Context
from gpuval.spirv.effects import CHAIN_OPS
from gpuval.spirv.enums import DebugOp, Op
from gpuval.spirv.ir.debug import DEBUG_SETS, LINE_OPS
from gpuval.spirv.ir.module import Block, Function, Instruction

_LEADING = (Op.Phi, Op.Variable, Op.UntypedVariableKHR)  # these start a block
_POSITIONS = {DebugOp.DebugScope: "scope", DebugOp.DebugNoScope: "scope"}
_POSITIONS |= {DebugOp.DebugLine: "line", DebugOp.DebugNoLine: "line"}


class Edit(Struct):
    """All that is to happen at one instruction."""

    old: Instruction
    code: list[Instruction] = []  # goes before it, and may have labels
    variables: list[Instruction] = []
    annotations: list[Instruction] = []
    erased: bool = False
    replacement: int = 0  # the id that its users get


def splice(ctx: Context, edits: Sequence[Edit]) -> None:
    """Takes time linear in the module, however many edits there are."""
    by_function: dict[Function | None, dict[Block | None, list[Edit]]] = defaultdict(lambda: defaultdict(list))
    for edit in edits:
        by_function[ctx.function_of(edit.old)][ctx.block_of(edit.old)].append(edit)
    for function in filter(None, by_function):
        own = by_function[function]
        pieces = {block: _rebuilt(ctx, block, own[block]) for block in function.blocks if block in own}
        function.blocks[:] = [piece for block in function.blocks for piece in pieces.get(block, [block])]
        function.blocks[0].body[:0] = [each for found in own.values() for edit in found for each in edit.variables]
        _mend_phis(function, pieces.values())
        _keep_sampled_images_with_their_users(ctx, function)
    ctx.module.annotations += [each for edit in edits for each in edit.annotations]
    ctx.keep_only(())
    _retire(ctx, [edit for edit in edits if edit.erased])


def _rebuilt(ctx: Context, block: Block, edits: list[Edit]) -> list[Block]:
    """The blocks that it becomes. The first keeps the label, so branches to it stay right."""
    last, merge = block.terminator, block.merge
    ending = [each for each in (merge, last) if each]
    leading = next((at + 1 for at in reversed(range(len(block.body))) if block.body[at].opcode in _LEADING), 0)
    first = merge if block.body[leading] is last and merge else block.body[leading]
    before: dict[Instruction, list[Instruction]] = defaultdict(list)
    for edit in edits:
        before[first if edit.old.opcode in _LEADING else ending[0] if edit.old in ending else edit.old] += edit.code
    ends_anew = any(edit.erased and edit.old is last for edit in edits)
    splits = ends_anew or any(inst.opcode == Op.Label for edit in edits for inst in edit.code)
    loop = merge if splits and merge and merge.opcode == Op.LoopMerge else None
    # An instruction with a result stays until its names and users have been dealt with.
    dropped = {edit.old for edit in edits if edit.erased and not edit.old.id} | {merge if loop or ends_anew else None}
    # This record must stay in a function's first block, so it goes ahead of all new code.
    hoisted = [i for i in block.body[leading:] if splits and _debug_op(ctx, i) == DebugOp.DebugFunctionDefinition]
    before[first][:0] = hoisted
    dropped.update(hoisted)
    out, position = CodeBuilder(ctx), _SourcePosition(ctx)
    out.code.append(block.label)
    for inst in block.body:
        new = before.get(inst, [])
        if loop and inst is first:  # a loop's header is the target of its back edge, so it must stay the header
            label = ctx.make(Op.Label, 0)
            new = [loop, ctx.make(Op.Branch, 0, label.id), label, *new]
        for each in new:
            position.append(out.code, each)
        if loop and inst is last and loop.args[1] == block.id and block.id in block.successors() and not ends_anew:
            loop.args[1] = out.begin_block()  # a loop of one block now needs a continue target of its own
        if inst not in dropped:
            position.append(out.code, inst)
    return into_blocks(out.code)


def _debug_op(ctx: Context, inst: Instruction) -> int:
    """The number of a debug-info record, or -1."""
    extended = ctx.extended(inst)
    return extended[1] if extended and extended[0] in DEBUG_SETS else -1


class _SourcePosition:
    """The line and the scope in force. They end with a block, so each new block states them again."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._stated: dict[str, Instruction] = {}
        self._lapsed = False

    def append(self, code: list[Instruction], inst: Instruction) -> None:
        if self._lapsed and inst.opcode not in (Op.Label, Op.Phi):
            code += [self._ctx.make(each.opcode, each.type, *each.args) for each in self._stated.values()]
        self._lapsed = inst.opcode == Op.Label or (self._lapsed and inst.opcode == Op.Phi)
        code.append(inst)
        if inst.opcode in LINE_OPS:
            self._stated["OpLine"] = inst
        elif kind := _POSITIONS.get(_debug_op(self._ctx, inst)):
            self._stated[kind] = inst


def _mend_phis(function: Function, split: Iterable[list[Block]]) -> None:
    """A phi that names a split block must name those of its pieces that now branch to the phi's block."""
    parents: dict[int, dict[int, list[int]]] = {}  # by the old label, then by the target
    new = set[Block]()
    for pieces in split:
        parents[pieces[0].id] = defaultdict(list)
        new.update(pieces[1:])
        for piece in pieces:
            for target in dict.fromkeys(piece.successors()):
                parents[pieces[0].id][target].append(piece.id)
    for block in function.blocks:
        for phi in (inst for inst in block.body if inst.opcode == Op.Phi and block not in new):
            pairs = list(zip(phi.args[::2], phi.args[1::2], strict=True))
            now = [(value, each) for value, old in pairs for each in _parents(parents, old, block.id)]
            phi.args = [word for pair in now for word in pair]
            phi.id_positions = tuple(range(len(phi.args)))


def _parents(parents: dict[int, dict[int, list[int]]], old: int, target: int) -> list[int]:
    return parents[old][target] if old in parents else [old]


def _keep_sampled_images_with_their_users(ctx: Context, function: Function) -> None:
    """SPIR-V wants an OpSampledImage in the block that uses it, so a user that was split off gets its own."""
    made = {i.id: (i, block) for block in function.blocks for i in block.body if i.opcode == Op.SampledImage}

    def with_copies(block: Block) -> Iterator[Instruction]:
        for inst in block.body:
            for at in inst.id_positions if inst.opcode != Op.Phi else ():
                source, home = made.get(inst.args[at], (inst, block))
                if home is not block:
                    yield (copy := ctx.make(source.opcode, source.type, *source.args))
                    inst.args[at] = copy.id
                    for each, kind_at in ctx.decorations.of(source.id):
                        ctx.module.annotations.append(ctx.make(each.opcode, 0, copy.id, *each.args[kind_at:]))
            yield inst

    for block in function.blocks if made else ():
        block.body[:] = list(with_copies(block))


def _retire(ctx: Context, edits: list[Edit]) -> None:
    """Redirects the users of what was replaced, and removes it with the access chains that only it needed."""
    new_ids = {edit.old.id: edit.replacement for edit in edits if edit.replacement}
    for old in new_ids:  # a replacement dominates what it replaces, so one that is replaced too comes earlier
        new_ids[old] = new_ids.get(new_ids[old], new_ids[old])
    heirs = {e.old.id: e.replacement for e in edits if any(inst.id == e.replacement for inst in e.code)}
    for name in ctx.module.names:
        name.args[0] = heirs.get(name.args[0], name.args[0])
    ctx.keep_only(())
    ctx.replace_all(new_ids)
    gone = {edit.old for edit in edits}
    operands = dict.fromkeys(ctx.definition(id) for edit in edits for id in edit.old.operand_ids())
    chains = [each for each in operands if each.opcode in CHAIN_OPS and each not in gone]
    idle = [each for each in chains if all(user in gone or not ctx.block_of(user) for user in ctx.users(each.id))]
    ctx.kill(*(edit.old for edit in edits if edit.old.id), *idle)
