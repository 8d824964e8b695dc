"""All that one check has shown on one device, as plain facts. A ledger only grows."""

from collections.abc import Sequence
from typing import TypeVar

from msgspec import Struct

from gpuval.harness.options import PipelineState
from gpuval.instrument.faults import Fault
from gpuval.results.failures import Failed
from gpuval.results.hazards import Hazard
from gpuval.results.result import Doubt
from gpuval.verdict.element_class import ElementClass


class MustRun(Struct, frozen=True):
    """A site, or a block of a module that is new throughout."""

    place: str
    in_original: frozenset[int]  # targets: one for each entry point that can run it
    in_rewrite: frozenset[int] = frozenset()
    is_block: bool = False
    may_be_guard: bool = True  # it reads no data, like a check that only gives up or gives a constant


class Compared(Struct, frozen=True):
    """One input on which the modules ran, and whose comparison concluded."""

    entries: frozenset[str] = frozenset()  # the entry points that it ran
    reached: frozenset[int] = frozenset()  # targets
    wrote: bool = True  # some defined element
    all_undefined: bool = False  # every element that it wrote
    undefined_by: str = ""  # a cause of that
    all_wide: bool = False  # most of what it wrote differs, within bounds that any value would meet
    allowed: int = 0  # elements that differ within a contract
    groups: int = 1  # the workgroups that ran
    writing_groups: int = 1
    writers: int = 1  # the invocations that wrote, in the workgroup with the most
    states: frozenset[PipelineState] = frozenset()  # that it had beyond the plain ones


class Accepted(Struct, frozen=True):
    """How one component of an output, such as a colour's red, fared on one input under what Vulkan allows."""

    output: str
    component: int
    written: int  # elements
    rounded: int = 0  # of those, the ones that differ by rounding
    special: int = 0  # or by a liberty with special values
    wide: int = 0  # of both, the ones whose bound any value would meet


class Extent(Struct, frozen=True):
    """How much of a dispatch a kernel can fill, by any input that was tried, whether or not it could be compared."""

    entry: str
    writers: int = 0  # in one workgroup
    tells_groups_apart: bool = False
    several_groups_write: bool = False

    def shortfall(self, runs: Sequence[Compared]) -> str:
        """What these runs, which all wrote, left untested."""
        if self.tells_groups_apart and max(each.groups for each in runs) < 2:
            return "no input ran several workgroups, though the kernel tells them apart"
        if self.several_groups_write and max(each.writing_groups for each in runs) < 2:
            return "on no input did several workgroups write, though they can"
        if 2 * (most := max(each.writers for each in runs)) < self.writers:
            return f"on no input did more than {most} invocations of a workgroup write, though {self.writers} can"
        return ""


class Wanted(Struct, frozen=True):
    """A state that an entry point must be compared in, as only that can show some change."""

    entry: str
    state: PipelineState
    text: str  # the doubt, if it is not
    targets: frozenset[int] = frozenset()  # that must run in it

    def met_by(self, runs: Sequence[Compared]) -> bool:
        own = [each for each in runs if self.entry in each.entries and self.state in each.states]
        own = [each for each in own if not (each.all_undefined or each.all_wide)]
        return bool(own) and self.targets <= frozenset[int]().union(*(each.reached for each in own))


class Rejected(Struct, frozen=True):
    """Inputs that were not compared, as the original is undefined on them or its instrumented copy failed."""

    fault: Fault
    count: int = 1
    reached: frozenset[int] = frozenset()


class Guarded(Struct, frozen=True):
    """Targets in the rewrite that ran in invocations in which the original is undefined."""

    reached: frozenset[int]


class Finding(Struct, frozen=True, eq=False):
    """Confirmed elements of a class that the verdict must tell of."""

    kind: ElementClass
    reason: str
    weight: tuple[float, ...] = ()  # of its kind, the heaviest is reported
    workaround: str = ""


Outcome = Compared | Accepted | Extent | Wanted | Rejected | Guarded | Finding | Doubt | Failed
Kind = TypeVar("Kind", Compared, Accepted, Extent, Wanted, Rejected, Guarded, Finding, Doubt, Failed)


class Ledger(Struct):
    """What must be shown on one device, and what has been."""

    asked: bool = False  # whether there is a rewrite or an oracle, and so anything to decide
    must_write: bool = True
    hazards: list[Hazard] | None = None  # a list in an audit, which has no rewrite and no oracle
    entries: Sequence[str] = ()  # the entry points that must run
    must_run: Sequence[MustRun] = ()
    outcomes: list[Outcome] = []
    remarks: list[str] = []  # the reason, if all is well
    notes: list[str] = []

    def add(self, *outcomes: Outcome) -> None:
        self.outcomes += outcomes

    def all(self, kind: type[Kind]) -> list[Kind]:
        return [outcome for outcome in self.outcomes if isinstance(outcome, kind)]

    def reached(self) -> frozenset[int]:
        """The targets that ran in a comparison of defined values, within bounds that mean something."""
        return frozenset[int]().union(
            *(each.reached for each in self.all(Compared) if not (each.all_undefined or each.all_wide))
        )

    def guarding(self) -> frozenset[int]:
        """The other targets of the rewrite that ran: new code that matters only where the original is undefined."""
        runs: list[Compared | Guarded] = [
            *(each for each in self.all(Compared) if not each.all_wide),
            *self.all(Guarded),
        ]
        ran = frozenset[int]().union(*(each.reached for each in runs))
        return (ran - self.reached()) & frozenset[int]().union(
            *(each.in_rewrite for each in self.must_run if each.may_be_guard)
        )

    def missed(self) -> list[MustRun]:
        covered = self.reached() | self.guarding()
        return [each for each in self.must_run if not (each.in_original | each.in_rewrite) <= covered]
