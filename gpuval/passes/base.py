"""What a pass is."""

from collections.abc import Iterable, Sequence
from dataclasses import Field, dataclass, fields
from typing import Any, ClassVar

from gpuval.base.errors import GpuvalError
from gpuval.passes.contract import EXACT, Contract
from gpuval.spirv.analysis.base import Analysis
from gpuval.spirv.edit.context import Context
from gpuval.spirv.ir.module import Instruction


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
    epsilon: float = 0.0  # short for contract=near_zero(epsilon)
    contract: Contract | None = None  # where it is not the pass's
    made: Sequence[Instruction] = ()  # the new code, where the rewriter recorded it


@dataclass(frozen=True)
class Pass:
    """A SPIR-V rewrite. A subclass's fields are its options, and its docstring's first line is its summary."""

    name: ClassVar[str] = ""
    # The analyses that are still right afterwards. `(Analysis,)` is all, for a pass that edits only through `ctx`.
    preserves: ClassVar[tuple[type[Analysis], ...]] = ()
    contract: ClassVar[Contract] = EXACT

    def apply(self, ctx: Context) -> Iterable[Change] | None:
        raise NotImplementedError(f"{type(self).__name__} has no apply method")

    def contract_for(self, ctx: Context) -> Contract:
        """Override it where the contract depends on the options or on the pass's input, which `ctx` holds."""
        return self.contract if isinstance(self.contract, Contract) else EXACT  # an option may have that name

    @property
    def spec(self) -> str:
        """The text for `-p` that gives this pass."""
        return spec_of(self.name, self)


def options_of(kind: type[Pass]) -> list[Field[Any]]:
    """The pass's own come before those that many passes share."""
    return sorted(fields(kind), key=lambda option: option.kw_only is True)


def spec_of(head: str, configured: Pass) -> str:
    values = ((option, getattr(configured, option.name)) for option in options_of(type(configured)))
    options = ",".join(f"{option.name}={show(value)}" for option, value in values if value != option.default)
    return f"{head}:{options}" if options else head


def show(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)
