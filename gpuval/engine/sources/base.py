"""What a source of given inputs is."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from gpuval.engine.device_check import DeviceCheck
from gpuval.pairs.entry_points import EntryPointPair, pairs_of
from gpuval.pairs.modules import ModulePair
from gpuval.verdict.ledger import Outcome

Pairs = Mapping[str, Sequence[EntryPointPair]]  # by the Job's name for the module


class InputSource(ABC):
    """Plain data from which scenarios, and the oracles for them, are made."""

    def to_test(self, modules: Mapping[str, ModulePair]) -> Pairs:
        """The entry points whose sites must run."""
        return {name: pairs_of(each) for name, each in modules.items()}

    @abstractmethod
    def feed(self, check: DeviceCheck, modules: Mapping[str, ModulePair]) -> None:
        """Has the check examine each of its scenarios."""

    def wants_blessing(self, check: DeviceCheck, outcomes: Sequence[Outcome]) -> bool:
        """Whether `gpuval bless` would mend some of these outcomes of `feed`."""
        return False
