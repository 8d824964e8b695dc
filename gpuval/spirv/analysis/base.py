"""What a Context asks of an analysis."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from gpuval.spirv.ir.module import Function, Instruction

if TYPE_CHECKING:
    from gpuval.spirv.edit.context import Context


class Analysis:
    """The base class of cached facts about a module. An edit either updates one, or has it rebuilt on next use.

    An instruction that changes in place is removed, then added.
    """

    built_on: ClassVar[tuple[type[Analysis], ...]] = ()

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx

    def spoiled_by(self, inst: Instruction) -> bool:
        return False

    def added(self, inst: Instruction) -> None:
        pass

    def removed(self, inst: Instruction) -> None:
        pass

    def state(self) -> object:
        """Equal for two analyses that give the same answers."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


class FunctionAnalysis(Analysis):
    """An analysis of one function. It is told only of edits in that function."""

    def __init__(self, ctx: Context, function: Function) -> None:
        super().__init__(ctx)
        self.function = function

    def spoiled_by(self, inst: Instruction) -> bool:
        return True
