"""Prepares the rewrites that may be cures, each as `gpuval check -p` would prepare it."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from gpuval.base.errors import GpuvalError
from gpuval.commands.check.plan import CheckPlan
from gpuval.commands.cure.inputs import find_constants
from gpuval.commands.cure.search import Specs
from gpuval.commands.plan import FailedPlan
from gpuval.commands.tasks import Task
from gpuval.engine.scenario import Binaries
from gpuval.engine.sources.scripts import ScriptInput
from gpuval.engine.sources.steps import StepInput
from gpuval.harness.job_builder import JobBuilder
from gpuval.harness.module_names import SHADER
from gpuval.pairs.entry_points import pairs_of
from gpuval.passes.builtin.bake_spec_constants import BakeSpecConstants
from gpuval.passes.builtin.eliminate_float_equals_zero import EliminateFloatEqualsZero
from gpuval.passes.external import UserPass
from gpuval.passes.pipeline import NO_PASS, SET_UP, site_choices
from gpuval.passes.registry import BUILT_IN, installed, parse_pass
from gpuval.passes.selective import SelectivePass
from gpuval.passes.sites.site import Rewrite, Site, SiteChoice
from gpuval.pool.settings import Settings
from gpuval.results.failures import VerdictError

# Where both cure, the form that changes no result is the one to ship.
_EXACT_FORMS = (f"{EliminateFloatEqualsZero.name}:epsilon=0",)


@dataclass(frozen=True, eq=False)
class Candidate:
    """Some passes, and the Plan that checks what they make of one shader."""

    specs: Specs
    plan: CheckPlan

    @property
    def _changed(self) -> dict[str, Rewrite]:
        return {name: modules.rewrite for name, modules in self.plan.modules.items() if modules.changed}

    @property
    def binaries(self) -> Binaries:
        """Return the modules that the passes changed."""
        return {name: rewrite.binary for name, rewrite in self._changed.items()}

    @property
    def has_epsilon(self) -> bool:
        """Tell whether it may change how a compare comes out."""
        return any(site.epsilon for modules in self.plan.modules.values() for site in modules.rewrite.sites)

    @property
    def may_round(self) -> bool:
        """Tell whether a pass with a contract of rounding changed something."""
        return any(stage.contract.rounding and stage.sites for each in self._changed.values() for stage in each.stages)

    @property
    def baked(self) -> dict[int, int]:
        """Return the bits of the specialisation constants that it turns into plain ones, by SpecId."""
        return {id: bits for modules in self.plan.modules.values() for id, bits in modules.rewrite.baked.items()}

    def list_sites(self) -> list[Site | SiteChoice]:
        """Return the sites that each pass's option `sites` picks. For a pass without it, return what it changed."""
        found: list[Site | SiteChoice] = []
        for rewrite in self._changed.values():
            for spec, stage in zip(self.specs, rewrite.stages, strict=True):
                parsed = parse_pass(spec)
                inner = parsed.inner if isinstance(parsed, UserPass) else parsed
                if isinstance(inner, SelectivePass) and stage.given:
                    found += inner.chosen(site_choices(stage.given, parsed))
                else:
                    found += (site for site in rewrite.sites if site.pass_name == stage.name)
        return found

    def list_site_numbers(self, index: int) -> range:
        """Return the numbers that the option `sites` of one of its passes takes, in the module with the most."""
        inputs = (rewrite.stages[index].given for rewrite in self._changed.values())
        counts = (len(site_choices(given, parse_pass(self.specs[index]))) for given in inputs if given)
        return range(1, max(counts, default=0) + 1)

    def __str__(self) -> str:
        return " + ".join(self.specs)


def pass_name(spec: str) -> str:
    """Return the name of a pass without its options."""
    return spec if spec.startswith("exec:") else spec.partition(":")[0]


def _with_baked_values(spec: str, constants: Mapping[int, int]) -> str:
    """Make bake-spec-constants bake these values. Return any other pass as it is."""
    if pass_name(spec) != BakeSpecConstants.name or not isinstance(bake := parse_pass(spec), BakeSpecConstants):
        return spec
    return dataclasses.replace(bake, values="+".join(f"{id}:{bits:#x}" for id, bits in sorted(constants.items()))).spec


def _find_given_constants(plan: CheckPlan) -> dict[int, int]:
    """Return the bits that a case or a script gives to specialisation constants, by SpecId."""
    for source in plan.sources:
        if isinstance(source, ScriptInput):
            return find_constants(source.program.job)
        if isinstance(source, StepInput):
            return find_constants(source.data.job)
    modules = plan.modules[SHADER]
    if not modules.pins.values:
        return {}
    constants = {}
    for member, value in JobBuilder(pairs_of(modules)[0].original.flow, modules.pins).pinned:
        if member.block.role == "spec":
            spec_id = member.block.place[1]
            constants[spec_id] = int.from_bytes(value.tobytes(), "little")
    return constants


@dataclass
class Candidates:
    """Prepares candidates for one shader, each list of passes once."""

    task: Task
    settings: Settings
    failures: dict[Specs, str] = field(default_factory=dict)  # why each list that failed did
    _made: dict[Specs, Candidate | None] = field(default_factory=dict)

    @cached_property
    def original(self) -> Candidate:
        """Return the candidate with no passes."""
        return self._make(())

    def list_specs(self) -> Specs:
        """Return the passes to try: those of -p, or else all that are installed and the project's."""
        settings = self.settings
        given = settings.passes or (*BUILT_IN, *_EXACT_FORMS, *installed(), *settings.project_passes)
        specs = tuple(dict.fromkeys(spec.removeprefix(SET_UP) for spec in given if spec != NO_PASS))
        if BakeSpecConstants.name not in specs or not (constants := _find_given_constants(self.original.plan)):
            return specs
        return tuple(_with_baked_values(spec, constants) if spec == BakeSpecConstants.name else spec for spec in specs)

    def bake_for(self, candidate: Candidate, constants: Mapping[int, int]) -> Candidate:
        """Return the candidate with the constants that it bakes set to an input's own values.

        An engine bakes each pipeline's own values. Baking others would only hide the code that the input runs.
        """
        baked, specs = candidate.baked, candidate.specs
        if baked:
            own = {id: constants[id] for id in baked if id in constants}
            specs = tuple(_with_baked_values(spec, own) for spec in specs)
        return self.prepare(specs) or self.original

    def prepare(self, specs: Specs) -> Candidate | None:
        """Return the candidate for these passes, or None if they change nothing or fail."""
        if specs not in self._made:
            self._made[specs] = None
            try:
                candidate = self._make(specs)
            except GpuvalError as error:
                self.failures[specs] = str(error)
            else:
                self._made[specs] = candidate if candidate.binaries else None
        return self._made[specs]

    def _make(self, specs: Specs) -> Candidate:
        plan = self.task.prepare(replace(self.settings, passes=specs or (NO_PASS,)))
        if isinstance(plan, FailedPlan):
            raise VerdictError(plan.failed.verdict, plan.failed.reason)
        assert isinstance(plan, CheckPlan)
        return Candidate(specs, plan)
