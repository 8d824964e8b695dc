"""Stores the inputs that a search found for one entry point, and hands them out again in place of a search.

Only a search that ran to its end is stored. With each input goes what the mutants observed on it, since they run on the
steering device whatever device is under test. Its screening does not: each device makes its own.
"""

from collections.abc import Iterator

from msgspec import Struct

from gpuval.base.byte_table import ByteTable
from gpuval.engine.cached.entries import MAX_PARTS_BYTES
from gpuval.engine.cached.ledgers import PackedLedger
from gpuval.engine.scenario import MutantAnswers
from gpuval.harness.inputs.rounds import ScreenedInput
from gpuval.harness.job_builder import JobBuilder
from gpuval.harness.options import DispatchOptions, PipelineState
from gpuval.harness.resources.pins import Pins
from gpuval.harness.versions import Versions
from gpuval.instrument.entry import InstrumentedEntry
from gpuval.instrument.launch import Inputs


class SearchSummary(Struct, frozen=True):
    """What a search learnt besides the inputs that it handed out."""

    facts: PackedLedger
    wanted: dict[PipelineState, str]  # each state that a variation needed: why it could not be made, or ""


class _Launch(Struct, frozen=True):
    """What it takes to build one dispatch or draw again."""

    pins: Pins
    options: DispatchOptions
    steering: bool  # whether its instrumented copies were those that can steer


class _Input(Struct, frozen=True, array_like=True):
    """One input of a stored search."""

    launch: int  # an index into the search's launches
    data: dict[str, int]  # by resource: an index into its parts
    mutants: MutantAnswers


class FoundInputs(Struct, frozen=True):
    """A whole search."""

    launches: list[_Launch]
    inputs: list[_Input]
    parts: list[bytes]  # most inputs differ from an earlier one in a single resource
    summary: SearchSummary

    def __post_init__(self) -> None:
        for each in self.inputs:
            if each.launch >= len(self.launches) or max(each.data.values(), default=-1) >= len(self.parts):
                raise ValueError("an input names a launch or a part that is not there")

    def unpack(self, versions: Versions) -> Iterator[tuple[JobBuilder, InstrumentedEntry, Inputs, MutantAnswers]]:
        """Yield each input in turn, with the dispatch or draw that runs it."""
        current = None
        for each in self.inputs:
            if each.launch != current:
                current, launch = each.launch, self.launches[each.launch]
                versions = versions.under(launch.pins)
                original, rewrite = versions.original, versions.rewrite
                also_written = rewrite.flow.may_write if rewrite else ()
                builder = JobBuilder(original.flow, launch.pins, launch.options, also_written)
                entry = InstrumentedEntry(original, rewrite, builder.launches, launch.steering)
            yield builder, entry, {name: self.parts[number] for name, number in each.data.items()}, dict(each.mutants)


class SearchRecorder:
    """Collects the inputs of a search as it goes."""

    def __init__(self) -> None:
        self._launches: list[_Launch] = []
        self._inputs: list[_Input] = []
        self._parts = ByteTable(MAX_PARTS_BYTES)

    def add(self, found: ScreenedInput, is_new_launch: bool, mutants: MutantAnswers) -> None:
        """Record one input. `mutants` may still grow, as the input is yet to be examined."""
        if is_new_launch:
            self._launches.append(_Launch(found.builder.pins, found.builder.options, found.entry.steering))
        data = {name: self._parts.add(each) for name, each in found.screening.inputs.items()}
        self._inputs.append(_Input(len(self._launches) - 1, data, mutants))

    def finish(self, summary: SearchSummary) -> FoundInputs | None:
        """Return the search, or None if it found nothing or is too large to keep."""
        if self._parts.overflowed or not self._inputs:
            return None
        return FoundInputs(self._launches, self._inputs, self._parts.contents, summary)
