"""Puts the recorded edits into the module, and mends the blocks that they split."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct

from gpuval.spirv.edit.builder import CodeBuilder, into_blocks
from gpuval.spirv.edit.context import Context
from gpuval.spirv.effects import CHAIN_OPS
from gpuval.spirv.enums import DebugOp, Op
from gpuval.spirv.ir.debug import DEBUG_SETS, LINE_OPS
from gpuval.spirv.ir.module import Block, Function, Instruction

_LEADING = (Op.Phi, Op.Variable, Op.UntypedVariableKHR)  # these start a block
_CONTINUE_TARGET = 1  # among the operands of OpLoopMerge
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
    """Make all the edits in the module. It takes time linear in the module's size, however many there are."""
    by_function: dict[Function | None, dict[Block | None, list[Edit]]] = defaultdict(lambda: defaultdict(list))
    for edit in edits:
        by_function[ctx.function_of(edit.old)][ctx.block_of(edit.old)].append(edit)
    for function in filter(None, by_function):
        by_block = by_function[function]
        pieces = {block: _rebuild_block(ctx, block, by_block[block]) for block in function.blocks if block in by_block}
        function.blocks[:] = [piece for block in function.blocks for piece in pieces.get(block, [block])]
        variables = [variable for own in by_block.values() for edit in own for variable in edit.variables]
        function.blocks[0].body[:0] = variables
        _mend_phis(function, pieces.values())
        _keep_sampled_images_with_their_users(ctx, function)
    ctx.module.annotations += [each for edit in edits for each in edit.annotations]
    ctx.keep_only(())
    _remove_erased(ctx, [edit for edit in edits if edit.erased])


def _find_first_place(block: Block) -> Instruction:
    """Return the first instruction of a block that new code may go before."""
    openers = [at for at, inst in enumerate(block.body) if inst.opcode in _LEADING]
    first = block.body[openers[-1] + 1 if openers else 0]
    return block.merge if first is block.terminator and block.merge else first


def _place_new_code(block: Block, edits: list[Edit]) -> dict[Instruction, list[Instruction]]:
    """Return the new code by the instruction that it goes before. None may go among phis, or after a merge."""
    first, ending = _find_first_place(block), [each for each in (block.merge, block.terminator) if each]
    code_before: dict[Instruction, list[Instruction]] = defaultdict(list)
    for edit in edits:
        if edit.old.opcode in _LEADING:
            code_before[first] += edit.code
        elif edit.old in ending:
            code_before[ending[0]] += edit.code
        else:
            code_before[edit.old] += edit.code
    return code_before


def _rebuild_block(ctx: Context, block: Block, edits: list[Edit]) -> list[Block]:
    """Return the blocks that a block becomes with its edits. The first keeps the label, for branches to it."""
    first, merge, terminator = _find_first_place(block), block.merge, block.terminator
    code_before = _place_new_code(block, edits)
    has_new_terminator = any(edit.erased and edit.old is terminator for edit in edits)
    splits = has_new_terminator or any(inst.opcode == Op.Label for edit in edits for inst in edit.code)
    loop_merge = merge if splits and merge and merge.opcode == Op.LoopMerge else None
    # An instruction with a result stays until its names and users have been dealt with.
    dropped = {edit.old for edit in edits if edit.erased and not edit.old.id}
    if merge and (loop_merge or has_new_terminator):
        dropped.add(merge)
    if splits:  # this record must stay in a function's first block, so it goes ahead of all new code
        rest = block.body[block.body.index(first) :]
        definitions = [inst for inst in rest if _debug_op(ctx, inst) == DebugOp.DebugFunctionDefinition]
        code_before[first][:0] = definitions
        dropped.update(definitions)
    out, position = CodeBuilder(ctx), _SourcePosition(ctx)
    out.code.append(block.label)
    for inst in block.body:
        new_code = code_before.get(inst, [])
        if loop_merge and inst is first:  # a loop's header is the target of its back edge, so it must stay the header
            label = ctx.make(Op.Label, 0)
            new_code = [loop_merge, ctx.make(Op.Branch, 0, label.id), label, *new_code]
        for each in new_code:
            position.append(out.code, each)
        if loop_merge and inst is terminator and not has_new_terminator:
            is_whole_loop = loop_merge.args[_CONTINUE_TARGET] == block.id and block.id in block.successors()
            if is_whole_loop:  # now that it has several blocks, it needs a continue target of its own
                loop_merge.args[_CONTINUE_TARGET] = out.begin_block()
        if inst not in dropped:
            position.append(out.code, inst)
    return into_blocks(out.code)


def _debug_op(ctx: Context, inst: Instruction) -> int:
    """Return the DebugOp of a debug-info record, or -1 for any other instruction."""
    set_name, number = ctx.extended(inst) or ("", -1)
    return number if set_name in DEBUG_SETS else -1


class _SourcePosition:
    """The line and the scope in force. They end with a block, so each new block states them again."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._stated: dict[str, Instruction] = {}
        self._lapsed = False  # a block has begun in which they are not yet stated

    def append(self, code: list[Instruction], inst: Instruction) -> None:
        """Append an instruction to the code, after the line and the scope if it is the first of a new block."""
        if self._lapsed and inst.opcode not in (Op.Label, Op.Phi):
            code += [self._ctx.make(each.opcode, each.type, *each.args) for each in self._stated.values()]
        self._lapsed = inst.opcode == Op.Label or (self._lapsed and inst.opcode == Op.Phi)
        code.append(inst)
        if inst.opcode in LINE_OPS:
            self._stated["OpLine"] = inst
        elif kind := _POSITIONS.get(_debug_op(self._ctx, inst)):
            self._stated[kind] = inst


def _mend_phis(function: Function, split: Iterable[list[Block]]) -> None:
    """Make each phi that names a split block name those of its pieces that now branch to the phi's block."""
    parents: dict[int, dict[int, list[int]]] = {}  # by the old label, then by the target
    new = set[Block]()
    for pieces in split:
        parents[pieces[0].id] = defaultdict(list)
        new.update(pieces[1:])
        for piece in pieces:
            for target in dict.fromkeys(piece.successors()):
                parents[pieces[0].id][target].append(piece.id)
    for block in function.blocks:
        if block in new:
            continue
        for phi in (inst for inst in block.body if inst.opcode == Op.Phi):
            operands = []
            for value, old_parent in zip(phi.args[::2], phi.args[1::2], strict=True):
                for parent in parents[old_parent][block.id] if old_parent in parents else [old_parent]:
                    operands += [value, parent]
            phi.args, phi.id_positions = operands, tuple(range(len(operands)))


def _keep_sampled_images_with_their_users(ctx: Context, function: Function) -> None:
    """Give each user that was split off from its OpSampledImage a copy of that, as SPIR-V wants both in one block."""
    sampled_images = {
        inst.id: (inst, block) for block in function.blocks for inst in block.body if inst.opcode == Op.SampledImage
    }
    if not sampled_images:
        return
    for block in function.blocks:
        body = []
        for inst in block.body:
            for position in inst.id_positions:
                source, home = sampled_images.get(inst.args[position], (inst, block))
                if home is not block and inst.opcode != Op.Phi:
                    body.append(_copy_with_decorations(ctx, source))
                    inst.args[position] = body[-1].id
            body.append(inst)
        block.body[:] = body


def _copy_with_decorations(ctx: Context, source: Instruction) -> Instruction:
    copy = ctx.make(source.opcode, source.type, *source.args)
    for annotation, kind_position in ctx.decorations.of(source.id):
        ctx.module.annotations.append(ctx.make(annotation.opcode, 0, copy.id, *annotation.args[kind_position:]))
    return copy


def _remove_erased(ctx: Context, edits: list[Edit]) -> None:
    """Redirect the users of what was replaced, and remove it with the access chains that only it needed."""
    new_ids = {edit.old.id: edit.replacement for edit in edits if edit.replacement}
    for old in new_ids:  # a replacement dominates what it replaces, so one that is replaced too comes earlier
        new_ids[old] = new_ids.get(new_ids[old], new_ids[old])
    # Only a new instruction inherits the name. One that was there already keeps its own.
    heirs = {edit.old.id: edit.replacement for edit in edits if any(inst.id == edit.replacement for inst in edit.code)}
    for name in ctx.module.names:
        named, *text = name.args
        name.args[:] = [heirs.get(named, named), *text]
    ctx.keep_only(())
    ctx.replace_all(new_ids)
    gone = {edit.old for edit in edits}
    operands = dict.fromkeys(ctx.definition(id) for edit in edits for id in edit.old.operand_ids())
    chains = [each for each in operands if each.opcode in CHAIN_OPS and each not in gone]
    unused = [each for each in chains if all(user in gone or not ctx.block_of(user) for user in ctx.users(each.id))]
    ctx.kill(*(edit.old for edit in edits if edit.old.id), *unused)
