"""Defines the facts that a check can show on one device, and the Ledger that collects them.

Coverage is counted in *targets*. A target is a number that stands for one site or block, in one of the two modules, in
one entry point.
"""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from msgspec import Struct

from gpuval.harness.options import PipelineState
from gpuval.instrument.faults import Fault
from gpuval.results.failures import Failed
from gpuval.results.result import Doubt
from gpuval.verdict.element_class import ElementClass


def all_targets(sets: Iterable[frozenset[int]]) -> frozenset[int]:
    """Return the union of several sets of targets."""
    return frozenset[int]().union(*sets)


class MustRun(Struct, frozen=True):
    """Code that must run before the check can pass: a site, or a block of a module that was rewritten throughout."""

    place: str
    in_original: frozenset[int]  # a target for each entry point that can run it
    in_rewrite: frozenset[int] = frozenset()
    is_block: bool = False
    may_be_guard: bool = True  # it reads no data, like a check that only gives up or gives a constant

    @property
    def targets(self) -> frozenset[int]:
        return self.in_original | self.in_rewrite


class Compared(Struct, frozen=True):
    """One input on which the modules ran, and whose comparison concluded."""

    entries: frozenset[str] = frozenset()  # the entry points that it ran
    reached: frozenset[int] = frozenset()  # the targets that ran
    wrote: bool = True  # the original wrote some defined element
    all_undefined: bool = False  # every element that the original wrote is undefined
    undefined_by: str = ""  # a cause of that
    all_wide: bool = False  # most of what it wrote differs, within bounds that any value would meet
    far: int = 0  # how many of those that differ by rounding are plainly different in the two modules
    allowed: int = 0  # how many elements differ within a pass's contract
    groups: int = 1  # how many workgroups ran
    writing_groups: int = 1  # how many of those wrote an output
    writers: int = 1  # how many invocations wrote, in the workgroup with the most
    states: frozenset[PipelineState] = frozenset()  # the pipeline states that it had beyond the plain ones

    @property
    def is_meaningful(self) -> bool:
        """Tell whether a fault in the code that ran could have shown in this comparison."""
        return not (self.all_undefined or self.all_wide)


class Accepted(Struct, frozen=True):
    """How one component of an output, such as a colour's red, fared on one input under what Vulkan allows."""

    output: str
    component: int
    written: int  # how many elements were written
    rounded: int = 0  # how many of those differ by rounding
    special: int = 0  # how many differ by a denormal, the sign of a zero, a NaN or an infinity
    wide: int = 0  # how many of both kinds have a bound that any value would meet
    far: int = 0  # how many of those that differ by rounding are plainly different in the two modules


class Extent(Struct, frozen=True):
    """How much of a dispatch a kernel can fill, by any input that was tried, whether or not it could be compared."""

    entry: str
    writers: int = 0  # the most invocations of one workgroup that wrote
    tells_groups_apart: bool = False
    several_groups_write: bool = False

    def describe_shortfall(self, runs: Sequence[Compared]) -> str:
        """Say how these compared runs fell short of what the kernel can fill. Return "" if they did not."""
        if self.tells_groups_apart and max(run.groups for run in runs) < 2:
            return "only one workgroup ran on every input, though the kernel tells them apart; set `dispatch` in a case"
        if self.several_groups_write and max(run.writing_groups for run in runs) < 2:
            return "only one workgroup wrote output in every run, though several can; set `dispatch` in a case"
        most = max(run.writers for run in runs)
        if 2 * most < self.writers:
            return f"at most {most} invocations of a workgroup wrote output in any run, though {self.writers} can"
        return ""


class Wanted(Struct, frozen=True):
    """A pipeline state that an entry point must be compared in, because only that state can show some change."""

    entry: str
    state: PipelineState
    text: str  # the doubt, if it was not compared so
    targets: frozenset[int] = frozenset()  # that must run in this state

    def is_met_by(self, runs: Sequence[Compared]) -> bool:
        in_state = [run for run in runs if self.entry in run.entries and self.state in run.states and run.is_meaningful]
        return bool(in_state) and self.targets <= all_targets(run.reached for run in in_state)


class Rejected(Struct, frozen=True):
    """Inputs that were not compared, because the original is undefined on them or its instrumented copy failed."""

    fault: Fault
    count: int = 1
    reached: frozenset[int] = frozenset()


class Guarded(Struct, frozen=True):
    """Targets in the rewrite that ran in invocations in which the original is undefined."""

    reached: frozenset[int]


class Unobserved(Struct, frozen=True):
    """A value in changed code that ran, and in which a fault would have moved no output that was compared."""

    place: str
    cause: str = ""  # such as "reaches only `colour`, which is undefined where u_Ior < 1"
    is_computed_alike: bool = False  # a dry run vouches for it, so it is no doubt


class OpenGoals(Struct, frozen=True):
    """Goals of the search that had no try before its budget ended."""

    first: str
    count: int = 1


class ComputedAlike(Struct, frozen=True):
    """A dry run shows that both modules compute alike."""

    reached: frozenset[int] = frozenset()  # the targets that it vouches for, which need not run
    everywhere: bool = True  # whether it holds for every entry point that was changed


class Finding(Struct, frozen=True, eq=False):
    """Confirmed output elements of a class that the result must tell of."""

    kind: ElementClass
    reason: str
    weight: tuple[float, ...] = ()  # among findings of one kind, the heaviest is reported
    workaround: str = ""  # with a reference: what the rewrite does for this device


class StoredCoverage(Struct, frozen=True):
    """How many blocks some stored inputs ran when they were recorded. It spares tracing them again."""

    blocks: tuple[int, int] | None  # how many ran, of how many


class Remark(Struct, frozen=True):
    """A part of the reason that the result gives if all is well."""

    text: str


class Note(Struct, frozen=True):
    """Something that the user should know, and that changes no verdict."""

    text: str


Fact = (
    Compared
    | Accepted
    | Extent
    | Wanted
    | Rejected
    | Guarded
    | Unobserved
    | OpenGoals
    | ComputedAlike
    | Finding
    | StoredCoverage
    | Remark
    | Note
    | Doubt
    | Failed
)
Kind = TypeVar("Kind", bound=Fact)


class Ledger(Struct):
    """What a check must show on one device, and the facts that it has shown. Facts are only ever added."""

    asked: bool = False  # whether there is a rewrite or an oracle, and so anything to compare
    must_write: bool = True  # whether a shader that writes nothing leaves a doubt
    must_cover_code: bool = True  # false where the question is about one input alone, as for a step of a frame
    entries: Sequence[str] = ()  # the entry points that must run
    must_run: Sequence[MustRun] = ()
    facts: list[Fact] = []

    def add(self, *facts: Fact) -> None:
        self.facts += facts

    def all(self, kind: type[Kind]) -> list[Kind]:
        """Return the facts of one kind, in the order that they were added."""
        return [fact for fact in self.facts if isinstance(fact, kind)]

    def find_reached(self) -> frozenset[int]:
        """Return the targets that ran in a comparison in which a fault could have shown."""
        return all_targets(run.reached for run in self.all(Compared) if run.is_meaningful)

    def find_guards(self) -> frozenset[int]:
        """Return the targets of new code that ran only where the original is undefined, as a division's guard does."""
        ran = all_targets(run.reached for run in self.all(Compared) if not run.all_wide)
        ran |= all_targets(guarded.reached for guarded in self.all(Guarded))
        possible_guards = all_targets(code.in_rewrite for code in self.must_run if code.may_be_guard)
        return (ran - self.find_reached()) & possible_guards

    def find_missed(self) -> list[MustRun]:
        """Return the code that had to run, and did not."""
        covered = self.find_reached() | self.find_guards()
        covered |= all_targets(each.reached for each in self.all(ComputedAlike))
        return [code for code in self.must_run if not code.targets <= covered]
