"""What the passes did to a module."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Site:
    """One changed place. It ran if any of `original` ran and, unless `rewrite` is empty, any of `rewrite` ran.

    Both hold word offsets of instructions or labels inside functions: `Instruction.origin` in a fresh read.
    """

    pass_name: str
    description: str
    location: str = ""
    original: tuple[int, ...] = ()
    rewrite: tuple[int, ...] = ()
    epsilon: float = 0.0  # results may differ where this compare's operand is inside it; 0.0 promises the same bits


@dataclass(frozen=True)
class PassOutput:
    """What one pass of a chain made."""

    spec: str
    binary: bytes
    given: bytes = b""  # its input
    sites: int = 0
    epsilons: Mapping[int, float] = field(default_factory=dict)  # by the offset of a compare in its input
    sites_with_epsilon: int = 0


@dataclass(frozen=True)
class Rewrite:
    """A module after all passes, and where it differs from the original."""

    binary: bytes
    sites: tuple[Site, ...] = ()
    mostly_rewritten: bool = False  # most of the module changed, so blocks say more than sites
    stages: tuple[PassOutput, ...] = ()
