"""The instrumented copies of one entry point, in the original and in the rewrite."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from gpuval.base.errors import UnsupportedError
from gpuval.instrument.flow import Flow
from gpuval.instrument.launch import Launch
from gpuval.instrument.tracer import Tracer
from gpuval.spirv.tools import validate


@dataclass(frozen=True)
class EntryVersion:
    """An entry point in one of the two modules, with what to look for in it."""

    flow: Flow
    anchors: Sequence[Sequence[int]] = ()  # for each site: origins, any of which counts as the site
    watched: Mapping[int, float] = field(default_factory=dict)  # the compares among them, with their epsilons


class InstrumentedEntry:
    """Makes each copy when it is first needed, as it costs a compile."""

    def __init__(
        self, original: EntryVersion, rewrite: EntryVersion | None, launches: tuple[Launch, Launch], steering: bool
    ) -> None:
        self.original, self.rewrite, self._launches, self._steering = original, rewrite, launches, steering
        self.of_stages: dict[tuple[bytes, ...], Tracer] = {}  # of versions between the two

    @cached_property
    def tracer(self) -> Tracer:
        return validated(Tracer(self.original.flow, self._launches[0], self.original.watched, self._steering))

    @cached_property
    def rewrite_tracer(self) -> Tracer:
        assert self.rewrite
        return validated(Tracer(self.rewrite.flow, self._launches[1], self.rewrite.watched, self._steering))


def validated(tracer: Tracer) -> Tracer:
    """Drivers run an invalid module without a word, or crash on it."""
    if complaint := validate(tracer.binary):
        raise UnsupportedError(f"gpuval cannot instrument this module ({complaint})")
    return tracer
