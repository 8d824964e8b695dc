"""What the passes did to a module."""

from collections.abc import Mapping

from msgspec import Struct

from gpuval.passes.contract import EXACT, Contract
from gpuval.spirv.reflect.places import Remap, join_remaps


class Site(Struct, frozen=True):
    """One changed place. It ran if any of `original` ran and, unless `rewrite` is empty, any of `rewrite` ran.

    Both hold word offsets of instructions or labels inside functions: `Instruction.origin` in a fresh read.
    """

    pass_name: str
    description: str
    location: str = ""
    original: tuple[int, ...] = ()
    rewrite: tuple[int, ...] = ()
    epsilon: float = 0.0  # results may differ where this compare's operand is inside it; 0.0 promises the same bits
    is_branch: bool = False  # an arm of the control flow that another site brought in, which must run too


class SiteChoice(Struct, frozen=True):
    """A place that a pass's option `sites` can pick."""

    number: int
    description: str
    location: str = ""


class PassOutput(Struct, frozen=True):
    """What one pass of a chain made."""

    spec: str
    binary: bytes
    given: bytes = b""  # its input
    sites: int = 0
    epsilons: Mapping[int, float] = {}  # by the offset of a compare in its input
    sites_with_epsilon: int = 0
    contract: Contract = EXACT
    name: str = ""  # as its sites have it


class Rewrite(Struct, frozen=True):
    """A module after all passes, and where it differs from the original."""

    binary: bytes
    sites: tuple[Site, ...] = ()
    mostly_rewritten: bool = False  # most of the module changed, so blocks say more than sites
    stages: tuple[PassOutput, ...] = ()

    @property
    def baked(self) -> dict[int, int]:
        """The specialisation constants that the passes removed on purpose: the bits of each, by SpecId."""
        return {id: bits for stage in self.stages for id, bits in stage.contract.baked.items()}

    @property
    def remap(self) -> Remap | None:
        """The mappings that the passes declare, as one. It is None if none declares any."""
        return join_remaps(*(stage.contract.remap for stage in self.stages))
