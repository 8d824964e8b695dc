"""Defines a source of given inputs, such as a case, a golden, a script or a bundle."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from msgspec import Struct

from gpuval.base.errors import GpuvalError
from gpuval.engine.observation import Observation
from gpuval.engine.oracles.base import Oracle
from gpuval.engine.scenario import Scenario
from gpuval.pairs.entry_points import EntryPointPair, pairs_of
from gpuval.pairs.modules import ModulePair
from gpuval.pool.devices import DevicePool
from gpuval.runtime.devices import Device
from gpuval.verdict.ledger import Fact

Pairs = Mapping[str, Sequence[EntryPointPair]]  # by the Job's name for the module


class CheckedShader(Struct, frozen=True):
    """What a source makes scenarios for: some modules, on one device."""

    name: str
    modules: Mapping[str, ModulePair]
    pairs: Pairs
    pool: DevicePool
    device: Device


class GivenTrial(Struct, frozen=True):
    """One scenario, with the oracles that say which of its values are right."""

    scenario: Scenario
    oracles: Sequence[Oracle] = ()
    on_observed: Callable[[Observation], Iterable[Fact]] | None = None  # gives more facts, once it was compared
    # The right values are only what this device gave for this original. A cure must change those, so where a reference
    # device says what is right, they cannot accuse a rewrite.
    is_own_record: bool = False


class InputSource(ABC):
    """Plain data from which trials are made. A source runs nothing, and never writes to a check."""

    must_cover_code = True  # whether changed code that its trials leave untested is a doubt

    @property
    def has_oracle(self) -> bool:
        """Tell whether the source says which values are right, so that there is a question even with no rewrite."""
        return True

    def needs_output(self, modules: Mapping[str, ModulePair]) -> bool:
        """Tell whether a run that writes nothing leaves a doubt."""
        return True

    def find_pairs(self, modules: Mapping[str, ModulePair]) -> Pairs:
        """Return the entry points whose sites must run."""
        return {name: pairs_of(pair) for name, pair in modules.items()}

    @abstractmethod
    def make_trials(self, subject: CheckedShader) -> Iterator[GivenTrial | Fact]:
        """Yield the trials, and any facts that the source knows. Each trial is examined before the next is made."""

    def explain_failure(self, error: GpuvalError, subject: CheckedShader) -> GpuvalError:
        """Return the error to report for one that making or running the trials raised."""
        return error

    def wants_blessing(self, subject: CheckedShader, facts: Sequence[Fact]) -> bool:
        """Tell whether `gpuval bless` would mend any of these facts, which came from this source's trials."""
        return False
