"""Making instructions inside a block."""

from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op
from gpuval.spirv.ir import Block, Instruction


class Builder:
    """An insertion point in a block. Instructions go in order before `before`, or at the end of the block."""

    def __init__(self, ctx: Context, block: Block, before: Instruction | None = None) -> None:
        self.ctx = ctx
        self.block = block
        self.before = before

    @classmethod
    def at(cls, ctx: Context, inst: Instruction) -> "Builder":
        """One that emits just before `inst`."""
        block = ctx.block_of(inst)
        if not block:
            raise ValueError(f"{inst} is not in a block")
        return cls(ctx, block, inst)

    def emit(self, opcode: int, type_id: int, *args: int) -> int:
        """The new instruction's result id, or 0 if it has none. `type_id` is 0 for one with no type."""
        inst = self.ctx.make(opcode, type_id, *args)
        self.ctx.insert(inst, self.block, self.before)
        return inst.id

    def glsl(self, number: int, type_id: int, *args: int) -> int:
        """Emit an instruction of GLSL.std.450."""
        return self.emit(Op.ExtInst, type_id, self.ctx.glsl(), number, *args)
