"""Debug information: which instructions are only that, and the source line of those that are not."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpuval.spirv.analysis.base import Analysis
from gpuval.spirv.enums import DebugOp, Op
from gpuval.spirv.ir.constants import Constants
from gpuval.spirv.ir.indexes import Features
from gpuval.spirv.ir.module import Block, Instruction

if TYPE_CHECKING:
    from gpuval.spirv.edit.context import Context

_SHADER_DEBUG_SETS = frozenset(
    f"NonSemantic.Shader.DebugInfo.{n}" for n in range(100, 200)
)  # later ones only add to it
DEBUG_SETS = _SHADER_DEBUG_SETS | {"OpenCL.DebugInfo.100", "DebugInfo"}
NON_SEMANTIC_EXTENSION = "SPV_KHR_non_semantic_info"
EXTENDED_OPS = frozenset({Op.ExtInst, Op.ExtInstWithForwardRefsKHR})
LINE_OPS = frozenset({Op.Line, Op.NoLine})


def is_non_semantic_set(name: str) -> bool:
    return name.startswith("NonSemantic.") or name in DEBUG_SETS


def is_debug(ctx: Context, inst: Instruction) -> bool:
    """Whether this is line information or of a non-semantic set, and so has no bearing on results."""
    if inst.opcode in EXTENDED_OPS:
        return is_non_semantic_set(ctx.features.imports.get(inst.args[0], ""))
    return inst.opcode in LINE_OPS


class DebugInfo(Analysis):
    """The source position of each instruction, from OpLine and DebugLine, worked out a block at a time."""

    built_on = (Constants, Features)

    def __init__(self, ctx: Context) -> None:
        super().__init__(ctx)
        self._locations: dict[Instruction, str] = {}

    def spoiled_by(self, inst: Instruction) -> bool:
        return inst.opcode == Op.String or is_debug(self._ctx, inst)

    def state(self) -> object:
        return [self.location(inst) for function in self._ctx.module.functions for inst in function.instructions()]

    def location(self, inst: Instruction) -> str:
        """A label has the first position in its block."""
        if (block := self._ctx.block_of(inst)) and (inst not in self._locations or inst is block.label):
            self._scan(block)
        return self._locations.get(inst, "")

    def _scan(self, block: Block) -> None:
        current = first = ""
        for inst in block.body:
            if (position := self._position(inst)) is not None:
                current, first = position, first or position
            self._locations[inst] = current
        self._locations[block.label] = first

    def _position(self, inst: Instruction) -> str | None:
        """What this instruction sets the position to, or None if it does not."""
        if inst.opcode == Op.Line:
            return self._format(*inst.args)
        extended = self._ctx.extended(inst)
        record = extended[1] if extended and extended[0] in _SHADER_DEBUG_SETS else None
        if inst.opcode == Op.NoLine or record == DebugOp.DebugNoLine:
            return ""
        if record != DebugOp.DebugLine or len(inst.args) < 6:
            return None
        source = self._ctx.definition(inst.args[2])
        line, column = self._ctx.constants.get(inst.args[3]), self._ctx.constants.get(inst.args[5])
        if not line or source.opcode not in EXTENDED_OPS or len(source.args) < 3:
            return ""
        return self._format(source.args[2], line.bits, column.bits if column else 0)

    def _format(self, file: int, line: int, column: int) -> str:
        return f"{self._ctx.definition(file).string(0)}:{line}" + (f":{column}" if column else "")
