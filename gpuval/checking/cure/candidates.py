"""The rewrites that may be cures, each prepared as `gpuval check -p` would prepare it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from gpuval.base.errors import GpuvalError
from gpuval.checking.cure.search import Specs
from gpuval.checking.loaders.tasks import Task
from gpuval.checking.plan import CheckPlan, FailedPlan
from gpuval.checking.scenario import Binaries
from gpuval.checking.settings import Settings
from gpuval.passes.builtin.float_equals_zero import EliminateFloatEqualsZero
from gpuval.passes.pipeline import NO_PASS
from gpuval.passes.registry import BUILT_IN, installed
from gpuval.passes.sites.site import Site
from gpuval.results.failures import VerdictError

# Where both cure, the form that changes no result is the one to ship.
_EXACT_FORMS = (f"{EliminateFloatEqualsZero.name}:epsilon=0",)


@dataclass(frozen=True, eq=False)
class Candidate:
    """Some passes, and the check of what they make of one input."""

    specs: Specs
    plan: CheckPlan

    @property
    def binaries(self) -> Binaries:
        """Of the modules that it changes."""
        return {name: each.rewrite.binary for name, each in self.plan.modules.items() if each.changed}

    @property
    def sites(self) -> list[Site]:
        return [site for each in self.plan.modules.values() for site in each.rewrite.sites]

    @property
    def near_zero(self) -> bool:
        """Whether it may change how a compare comes out."""
        return any(site.epsilon for site in self.sites)

    def choosable_sites(self, at: int) -> int:
        """How many sites one of its passes has, in the module where it has the most."""
        return 0

    def __str__(self) -> str:
        return " + ".join(self.specs)


def pass_name(spec: str) -> str:
    """Without its options."""
    return spec if spec.startswith("exec:") else spec.partition(":")[0]


def at_sites(spec: str, sites: Sequence[int]) -> str:
    return f"{spec}{',' if ':' in spec else ':'}sites={'+'.join(map(str, sites))}"


def specs_to_try(settings: Settings) -> Specs:
    """Those of -p, or else all that are installed and the project's."""
    given = settings.passes or (*BUILT_IN, *_EXACT_FORMS, *installed(), *settings.project_passes)
    return tuple(dict.fromkeys(spec for spec in given if spec != NO_PASS))


@dataclass
class Candidates:
    """Prepares each list of passes once."""

    task: Task
    settings: Settings
    failures: dict[Specs, str] = field(default_factory=dict)
    _made: dict[Specs, Candidate | None] = field(default_factory=dict)

    def original(self) -> Candidate:
        return self._prepared(())

    def of(self, specs: Specs) -> Candidate | None:
        """None if they change nothing, or fail."""
        if specs not in self._made:
            try:
                candidate = self._prepared(specs)
                self._made[specs] = candidate if candidate.binaries else None
            except GpuvalError as error:
                self._made[specs], self.failures[specs] = None, str(error)
        return self._made[specs]

    def _prepared(self, specs: Specs) -> Candidate:
        plan = self.task.prepare(replace(self.settings, passes=specs or (NO_PASS,)))
        if isinstance(plan, FailedPlan):
            raise VerdictError(plan.failed.verdict, plan.failed.reason)
        assert isinstance(plan, CheckPlan)
        return Candidate(specs, plan)
