"""The cases of an OpSwitch, and how control leaves them."""

from itertools import pairwise

from msgspec import Struct

from gpuval.base.errors import InputError
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Block, Instruction


class SwitchCases(Struct, frozen=True):
    """One switch. Blocks go by their labels."""

    merge: int
    default: int
    values: dict[int, int]  # the target of each value, by its bits, but for those that go to the default anyway
    runs: list[list[int]]  # every target, in runs where each falls through into the next
    leaves_loop_body: bool  # a case breaks or continues a loop around the switch


def switch_cases(switch: Instruction) -> dict[int, int]:
    """The label for each literal."""
    return {
        sum(word << 32 * n for n, word in enumerate(switch.args[before + 1 : at])): switch.args[at]
        for before, at in pairwise(switch.id_positions[1:])
    }


def cases_of(ctx: Context, switch: Instruction) -> SwitchCases:
    function, header = ctx.function_of(switch), ctx.block_of(switch)
    if not (function and header and header.merge):
        raise InputError(f"{ctx.describe(switch)} has no OpSelectionMerge")
    merge, default = header.merge.args[0], switch.args[1]
    values = {value: label for value, label in switch_cases(switch).items() if label != default}
    targets = dict.fromkeys([default, *values.values()])
    blocks = ctx.cfg(function).blocks
    exits = {label: _exits(ctx, blocks, label, targets) - {merge} for label in targets}
    cases = {label for label in targets if label != merge and label not in exits[label]}
    following = {label: each for label in cases for each in exits[label] & cases}
    fallen_into = set(following.values())
    runs = [[label] for label in targets if label not in fallen_into]
    for run in runs:
        while run[-1] in following and len(run) <= len(targets):
            run.append(following[run[-1]])
    return SwitchCases(merge, default, values, runs, any(each - cases for each in exits.values()))


def _exits(ctx: Context, blocks: dict[int, Block], start: int, targets: dict[int, None]) -> set[int]:
    """Where a case goes on: to another target, or to a merge block or continue target of a construct around it."""
    inside, exits, pending = set[int](), set[int](), [start]
    while pending:
        if (label := pending.pop()) in inside:
            continue
        owners = (ctx.block_of(user) for user in ctx.users(label) if user.opcode in (Op.SelectionMerge, Op.LoopMerge))
        if (label in targets and label != start) or any(b and b.id not in inside and b.id != label for b in owners):
            exits.add(label)
            continue
        inside.add(label)
        block = blocks[label]
        pending += block.successors() + (block.merge.operand_ids() if block.merge else [])
    return exits
