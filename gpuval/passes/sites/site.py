"""What the passes did to a module."""

from dataclasses import dataclass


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
class Rewrite:
    binary: bytes
    sites: tuple[Site, ...] = ()
    aligned: bool = False  # some site was found by alignment, not reported by its pass
    mostly_rewritten: bool = False  # most of the module changed, so blocks say more than sites
    stages: tuple[tuple[str, bytes], ...] = ()  # each pass's spec and output
