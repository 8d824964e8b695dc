"""The rewrites that may be cures, each prepared as `gpuval check -p` would prepare it."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from gpuval.base.errors import GpuvalError
from gpuval.commands.check.plan import CheckPlan
from gpuval.commands.cure.exhibits import constants_given
from gpuval.commands.cure.search import Specs
from gpuval.commands.plan import FailedPlan
from gpuval.commands.tasks import Task
from gpuval.devices.settings import Settings
from gpuval.engine.scenario import Binaries
from gpuval.engine.sources.scripts import ScriptInput
from gpuval.harness.job_builder import SHADER, JobBuilder
from gpuval.pairs.entry_points import pairs_of
from gpuval.passes.builtin.bake_spec_constants import BakeSpecConstants
from gpuval.passes.builtin.eliminate_float_equals_zero import EliminateFloatEqualsZero
from gpuval.passes.external import UserPass
from gpuval.passes.pipeline import NO_PASS, site_choices
from gpuval.passes.registry import BUILT_IN, installed, parse_pass
from gpuval.passes.selective import SelectivePass
from gpuval.passes.sites.site import Site, SiteChoice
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
    def sites(self) -> list[Site | SiteChoice]:
        """Those that the option `sites` picks, or for a pass without it, the places that changed."""
        found: list[Site | SiteChoice] = []
        for rewrite in (each.rewrite for each in self.plan.modules.values() if each.changed):
            for spec, stage in zip(self.specs, rewrite.stages, strict=True):
                each = parse_pass(spec)
                inner = each.inner if isinstance(each, UserPass) else each
                if isinstance(inner, SelectivePass) and stage.given:
                    found += inner.chosen(site_choices(stage.given, each))
                else:
                    found += (site for site in rewrite.sites if site.pass_name == stage.name)
        return found

    @property
    def near_zero(self) -> bool:
        """Whether it may change how a compare comes out."""
        return any(site.epsilon for each in self.plan.modules.values() for site in each.rewrite.sites)

    @property
    def baked(self) -> dict[int, int]:
        return {id: bits for each in self.plan.modules.values() for id, bits in each.rewrite.baked.items()}

    def site_numbers(self, at: int) -> range:
        """Those that the option `sites` of one of its passes takes, in the module where it has the most."""
        inputs = (each.rewrite.stages[at].given for each in self.plan.modules.values() if each.changed)
        counts = (len(site_choices(given, parse_pass(self.specs[at]))) for given in inputs if given)
        return range(1, max(counts, default=0) + 1)

    def __str__(self) -> str:
        return " + ".join(self.specs)


def pass_name(spec: str) -> str:
    """Without its options."""
    return spec if spec.startswith("exec:") else spec.partition(":")[0]


def _baking(spec: str, constants: Mapping[int, int]) -> str:
    """Any other pass stays as it is."""
    if pass_name(spec) != BakeSpecConstants.name or not isinstance(bake := parse_pass(spec), BakeSpecConstants):
        return spec
    return dataclasses.replace(bake, values="+".join(f"{id}:{bits:#x}" for id, bits in sorted(constants.items()))).spec


def _constants_fixed(plan: CheckPlan) -> dict[int, int]:
    """The bits that a case or a script gives to specialisation constants, by SpecId."""
    if scripts := [source for source in plan.sources if isinstance(source, ScriptInput)]:
        return constants_given(scripts[0].program.job)
    if not (modules := plan.modules[SHADER]).pins.values:
        return {}
    flow = pairs_of(modules)[0].original.flow
    pinned = JobBuilder(flow, modules.pins).pinned
    return {c.memory.place[1]: int.from_bytes(v.tobytes(), "little") for c, v in pinned if c.memory.role == "spec"}


@dataclass
class Candidates:
    """Prepares each list of passes once."""

    task: Task
    settings: Settings
    failures: dict[Specs, str] = field(default_factory=dict)
    _made: dict[Specs, Candidate | None] = field(default_factory=dict)

    @cached_property
    def original(self) -> Candidate:
        return self._prepared(())

    def specs(self) -> Specs:
        """Those of -p, or else all that are installed and the project's. Baking keeps the values that the user gave."""
        settings = self.settings
        given = settings.passes or (*BUILT_IN, *_EXACT_FORMS, *installed(), *settings.project_passes)
        specs = tuple(dict.fromkeys(spec for spec in given if spec != NO_PASS))
        if BakeSpecConstants.name in specs and (constants := _constants_fixed(self.original.plan)):
            return tuple(_baking(spec, constants) if spec == BakeSpecConstants.name else spec for spec in specs)
        return specs

    def baked_for(self, candidate: Candidate, constants: Mapping[int, int]) -> Candidate:
        """An engine bakes each pipeline's own values. Baking others would only hide the code that an input runs."""
        baked = candidate.baked
        own = {id: constants[id] for id in baked if id in constants}
        specs = tuple(_baking(spec, own) for spec in candidate.specs) if baked else candidate.specs
        return self.of(specs) or self.original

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
