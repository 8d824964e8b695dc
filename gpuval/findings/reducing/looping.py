"""Finds the code that makes a loop end, which no cut may touch, and turns a loop into one run of its body.

An *exit* is a conditional branch by which a loop can be left. To freeze the wrong value would hang the device.
"""

from collections.abc import Iterator, Sequence

from gpuval.spirv.analysis.dependence import DependenceGraph
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Block, Function, Instruction
from gpuval.spirv.loops import Loop, Loops

_MOST_IN_A_COUNTER = 12  # instructions of a loop that an exit depends on, if it only counts


def find_loops_around(ctx: Context, instruction: Instruction) -> list[Loop]:
    """Return the loops of its own function that hold an instruction, the innermost first."""
    function, block = ctx.function_of(instruction), ctx.block_of(instruction)
    return list(ctx.analysis(Loops, function).around(block.id)) if function and block else []


def list_users_after_loop(ctx: Context, instruction: Instruction) -> list[Instruction]:
    """List the code that uses a result outside the innermost loop that computes it."""
    loops = find_loops_around(ctx, instruction)
    users = (user for user in ctx.users(instruction.id) if ctx.block_of(user)) if loops else ()
    return [user for user in users if loops[0] not in find_loops_around(ctx, user)]


def _list_exits(ctx: Context, function: Function) -> Iterator[tuple[Loop, list[Block]]]:
    """Yield each loop with the blocks that end in an exit, either straight out or by a block that only leaves."""
    cfg, loops = ctx.cfg(function), ctx.analysis(Loops, function)
    exits: dict[Loop, list[Block]] = {loop: [] for loop in loops.by_header.values()}
    for label in cfg.order:
        loop, targets = loops.innermost.get(label), cfg.successors[label]
        if (
            loop
            and len(targets) > 1
            and any(cfg.successors[at] in ([], [loop.merge]) or at == loop.merge for at in targets)
        ):
            exits[loop].append(cfg.blocks[label])
    return iter(exits.items())


def find_what_ends_loops(ctx: Context, graphs: Sequence[DependenceGraph]) -> set[Instruction]:
    """Return all that the first exit of each loop, and any other that only counts, is computed from."""
    found = set[Instruction]()
    for function in ctx.call_tree():
        for loop, exits in _list_exits(ctx, function):
            for block in exits:
                behind = set[Instruction]().union(*(each.backward_slice([block.terminator], False) for each in graphs))
                inside = sum(loop in find_loops_around(ctx, each) for each in behind)
                if block is exits[0] or inside <= _MOST_IN_A_COUNTER:
                    found |= behind
    return found


def run_once(ctx: Context, loop_merge: Instruction) -> None:
    """Make a loop run its body once, with no branch back. With a break or a continue in it, the result is invalid."""
    function, header = ctx.function_of(loop_merge), ctx.block_of(loop_merge)
    assert function and header
    loop = ctx.analysis(Loops, function).by_header.get(header.id)
    if not (loop and loop.latch):
        return
    cfg = ctx.cfg(function)
    phis = [each for each in header.body if each.opcode == Op.Phi]
    after_loop = {phi: list_users_after_loop(ctx, phi) for phi in phis}
    test = next((cfg.blocks[each] for each in cfg.predecessors[loop.merge] if len(cfg.successors[each]) > 1), None)
    for phi in phis:
        incoming = dict(zip(phi.args[1::2], phi.args[::2], strict=True))
        ctx.replace_uses(phi.id, incoming.pop(loop.latch), where=after_loop[phi].__contains__)
        ctx.replace_uses(phi.id, next(iter(incoming.values())))
    if test and test.id != loop.latch:
        stay = next(each for each in test.successors() if each != loop.merge)
        ctx.update(test.terminator, Op.Branch, stay)
        arrivals = [each for each in cfg.blocks[loop.merge].body if each.opcode == Op.Phi]
        ctx.replace_uses(test.id, loop.latch, where=arrivals.__contains__)
    ctx.update(cfg.blocks[loop.latch].terminator, Op.Branch, loop.merge)
    ctx.kill(loop_merge, *phis)
