"""Makes instructions from bare ids. To write more than a few, use the typed Emitter, which is built on this."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.grammar import id_positions, signature
from gpuval.spirv.ir.module import Block, Instruction

TERMINATORS = frozenset(
    {Op.Branch, Op.BranchConditional, Op.Switch, Op.Return, Op.ReturnValue, Op.Unreachable}
    | {Op.Kill, Op.TerminateInvocation, Op.IgnoreIntersectionKHR, Op.TerminateRayKHR, Op.EmitMeshTasksEXT}
)


class BaseBuilder:
    """Straight-line code, types and constants, all by id. A subclass says where an instruction goes."""

    def __init__(self, ctx: Context) -> None:
        self.ctx = ctx
        self._known_words: dict[int, int] = {}

    def emit(self, opcode: int, type_id: int, *args: int) -> int:
        """Emit an instruction, and return its result id, or 0 if it has none. `type_id` is 0 for one with no type."""
        raise NotImplementedError

    def glsl(self, number: int, type_id: int, *args: int) -> int:
        """Emit an instruction of GLSL.std.450."""
        return self.emit(Op.ExtInst, type_id, self.ctx.glsl(), number, *args)

    def constant(self, type_id: int, value: float) -> int:
        return self.ctx.constants.id_of(type_id, value)

    def word(self, value: int) -> int:
        """Find or declare an unsigned constant of 32 bits."""
        if value not in self._known_words:
            self._known_words[value] = self.constant(self.ctx.types.get(Op.TypeInt, 32, 0), value)
        return self._known_words[value]

    def vector(self, scalar: int, count: int) -> int:
        return self.ctx.types.get(Op.TypeVector, scalar, count) if count > 1 else scalar

    def like(self, scalar: int, type_id: int) -> int:
        """Return `scalar`, or a vector of it as long as `type_id`."""
        return self.vector(scalar, self.ctx.types[type_id].count)

    def pointer(self, storage: int, pointee: int) -> int:
        return self.ctx.types.get(Op.TypePointer, storage, pointee)

    def components(self, value: int, type_id: int) -> list[int]:
        """Return the components of a vector, the columns of a matrix, or else the value alone."""
        type_ = self.ctx.types[type_id]
        return [self.emit(Op.CompositeExtract, type_.element, value, at) for at in range(type_.count)] or [value]

    def splat(self, scalar: int, type_id: int) -> int:
        count = self.ctx.types[type_id].count
        return self.emit(Op.CompositeConstruct, type_id, *[scalar] * count) if count else scalar


class Builder(BaseBuilder):
    """An insertion point in a block. Instructions go in order before `before`, or at the end of the block."""

    def __init__(self, ctx: Context, block: Block, before: Instruction | None = None) -> None:
        super().__init__(ctx)
        self.block = block
        self.before = before

    @classmethod
    def at(cls, ctx: Context, inst: Instruction) -> "Builder":
        """Return a Builder that emits just before `inst`."""
        block = ctx.block_of(inst)
        if not block:
            raise ValueError(f"{inst} is not in a block")
        return cls(ctx, block, inst)

    def emit(self, opcode: int, type_id: int, *args: int) -> int:
        inst = self.ctx.make(opcode, type_id, *args)
        self.ctx.insert(inst, self.block, self.before)
        return inst.id


class LoopLabels(NamedTuple):
    """Where a `continue` and a `break` of one loop go."""

    again: int
    after: int


class CodeBuilder(BaseBuilder):
    """A builder that appends structured code to `code`, a plain list with labels in it, which the caller places.

    The Context's analyses are not told of this code, which keeps writing thousands of instructions cheap.
    """

    def __init__(self, ctx: Context) -> None:
        super().__init__(ctx)
        self.code: list[Instruction] = []
        self.made: dict[int, Instruction] = {}  # by id, as the Context cannot find them

    def emit(self, opcode: int, type_id: int, *args: int, result: int = 0) -> int:
        result = result or (self.ctx.fresh_id() if signature(opcode)[1] else 0)
        self.code.append(Instruction(opcode, type_id, result, list(args), id_positions(opcode, args)))
        if result:
            self.made[result] = self.code[-1]
        return result

    @property
    def ended(self) -> bool:
        """Whether the current block has its terminator."""
        return bool(self.code) and self.code[-1].opcode in TERMINATORS

    def jump(self, label: int) -> None:
        """End the current block with a branch, unless it has ended."""
        if not self.ended:
            self.emit(Op.Branch, 0, label)

    def begin_block(self, label: int = 0) -> int:
        """Start a block, which the current one falls into unless it has ended."""
        self.jump(label := label or self.ctx.fresh_id())
        return self.emit(Op.Label, 0, result=label)

    def begin_if(self, condition: int, otherwise: int = 0, after: int = 0) -> int:
        """Begin the first arm of an `if`, and return the label of its merge. `otherwise` is that of an else arm."""
        inside, after = self.ctx.fresh_id(), after or self.ctx.fresh_id()
        self.emit(Op.SelectionMerge, 0, after, 0)
        self.emit(Op.BranchConditional, 0, condition, inside, otherwise or after)
        self.begin_block(inside)
        return after

    @contextmanager
    def loop(self, step: Callable[[], object] = lambda: None, after: int = 0, control: int = 0) -> Iterator[LoopLabels]:
        """Repeat what is emitted inside until it leaves the loop. `step` emits what runs between two trips.

        With `after`, the loop merges at that block, which exists elsewhere. `control` is a mask of LoopControl.
        """
        header, body = self.begin_block(), self.ctx.fresh_id()
        labels = LoopLabels(self.ctx.fresh_id(), after or self.ctx.fresh_id())
        self.emit(Op.LoopMerge, 0, labels.after, labels.again, control)
        self.begin_block(body)
        yield labels
        self.begin_block(labels.again)
        step()
        self.jump(header)
        if not after:
            self.begin_block(labels.after)

    def break_unless(self, condition: int, loop: LoopLabels) -> None:
        """Leave the loop where the condition fails. It must not stand inside an `if`."""
        self.emit(Op.BranchConditional, 0, condition, onward := self.ctx.fresh_id(), loop.after)
        self.begin_block(onward)


def into_blocks(code: list[Instruction]) -> list[Block]:
    """Split a list of instructions, which starts with a label, at each label."""
    blocks: list[Block] = []
    for instruction in code:
        if instruction.opcode == Op.Label:
            blocks.append(Block(instruction))
        else:
            blocks[-1].body.append(instruction)
    return blocks
