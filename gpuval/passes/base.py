"""What a pass is."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import ClassVar

from gpuval.base.errors import GpuvalError
from gpuval.spirv.analysis import Analysis
from gpuval.spirv.edit.context import Context
from gpuval.spirv.ir import Instruction


class PassError(GpuvalError):
    """A failure of a pass on a module."""

    def __init__(self, message: str, pass_spec: str = "") -> None:
        super().__init__(message)
        self.pass_spec = pass_spec


@dataclass(frozen=True)
class Change:
    """One site that a pass reports having rewritten. It counts as tested when any of its instructions has run."""

    instructions: Sequence[Instruction]
    note: str = ""
    epsilon: float = 0.0  # results may differ where the compared operand is inside it; 0.0 promises the same bits


@dataclass(frozen=True)
class Pass:
    """A SPIR-V rewrite. A subclass's fields are its options, and its docstring's first line is its summary."""

    name: ClassVar[str] = ""
    # The analyses that are still right afterwards. `(Analysis,)` is all, for a pass that edits only through `ctx`.
    preserves: ClassVar[tuple[type[Analysis], ...]] = ()

    def apply(self, ctx: Context) -> Iterable[Change] | None:
        raise NotImplementedError(f"{type(self).__name__} has no apply method")

    @property
    def spec(self) -> str:
        """The text for `-p` that gives this pass."""
        return spec_of(self.name, self)


def spec_of(head: str, configured: Pass) -> str:
    values = ((option, getattr(configured, option.name)) for option in fields(configured))
    options = ",".join(f"{option.name}={show(value)}" for option, value in values if value != option.default)
    return f"{head}:{options}" if options else head


def show(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)
