"""Tells whether a draft still shows a finding that is not about values: undefined behaviour, or a driver's crash."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import product

from msgspec.structs import replace

from gpuval.base.errors import UnsupportedError
from gpuval.engine.differences import Difference, not_empty
from gpuval.engine.judge import judge
from gpuval.engine.observation import first_fault
from gpuval.engine.observe import ScenarioRunner
from gpuval.engine.sighting import Sighting
from gpuval.findings.attachments import add_attachments
from gpuval.findings.bundle import Bundle
from gpuval.findings.bundling import describe_circumstances
from gpuval.findings.reducing.draft import Draft
from gpuval.findings.reducing.symptom import Shown, Symptom
from gpuval.instrument.definedness import Screening
from gpuval.pairs.modules import ModulePair
from gpuval.results.failures import VerdictError
from gpuval.results.result import Verdict, Witness


class UndefinedRewrite(Symptom):
    """A rewrite that has a fault, such as a race, or an undefined output, where the original has none."""

    def __init__(self, bundle: Bundle, here: ScenarioRunner) -> None:
        super().__init__(bundle, here, there=None)
        self._fault_kinds: set[str] | None = None  # of the first draft, which has none if only an output is undefined
        self._needs_confirming = False

    def _has_same_faults(self, screenings: Iterable[Screening | None]) -> bool:
        # A race or an unset read need not spoil the run, and is then only in the log.
        faults = ((each.fault, each.logged.any_race, each.logged.unset_read) for each in screenings if each)
        kinds: set[str] = {fault.kind for of_one in faults for fault in of_one if fault}
        if self._fault_kinds is None:
            self._fault_kinds = kinds
        return kinds == self._fault_kinds

    def glance(self, draft: Draft, make_pair: Callable[[], ModulePair]) -> Shown | None:
        """Screen the rewrite alone."""
        if draft.original == draft.rewrite:
            return None
        tracers = (use.instrumented.rewrite_tracer for use in self.make_scenario(draft, make_pair()).workload.uses)
        screenings = [self.here.definedness(tracer, of_rewrite=True).screen({}, thorough=True) for tracer in tracers]
        if not self._has_same_faults(screenings):
            return None
        if not (self._fault_kinds or any(each.undefined for each in screenings)):
            # A NaN that is stored in an image leaves no mark, so for such a finding only confirming can tell.
            self._needs_confirming |= draft == self.start
            return self.confirm(draft, make_pair()) if self._needs_confirming else None
        found = []
        for each, output in product(screenings, self.outputs):
            if output.label in each.outputs:
                values = output.of(each.outputs)
                found.append(Difference(output, output.any_byte(each.undefined), values, values))
        return Shown.in_elements(not_empty(found))

    def confirm(self, draft: Draft, pair: ModulePair) -> Shown | None:
        seen = self.here.observe_thoroughly(self.make_scenario(draft, pair))
        if not seen or (seen.fault and seen.fault.kind != "order"):
            return None
        if "race" in (self._fault_kinds or ()) and any(each.logged.any_race for each in seen.screenings):
            return None
        classes = judge(seen, (), with_leeway=False)
        elements = next((each for each in classes if each.undefined_at is not None), None)
        if elements and self._has_same_faults(seen.rewrite_screenings):
            return Shown.in_sighting(Sighting(seen, elements, classes, ()))
        return None


class DriverCrash(Symptom):
    """A module on which the driver fails, always with the same message."""

    def __init__(self, bundle: Bundle, here: ScenarioRunner, there: ScenarioRunner | None) -> None:
        """Raise UnsupportedError unless the driver fails again."""
        self._of_rewrite = bool(bundle.witness.rewrite)
        super().__init__(
            bundle if self._of_rewrite else replace(bundle, rewrite=bundle.job.modules[bundle.module]), here, there
        )
        self._message = self._find_failure(self.start, self.start.rewrite)
        if not self._message:
            raise UnsupportedError("the finding did not show again")

    def _find_failure(self, draft: Draft, binary: bytes) -> str:
        """Run a module, and return the words for the driver's failure, or "" if it runs."""
        try:
            self.run(draft, binary)
        except VerdictError as error:
            if error.verdict is not Verdict.CRASH:
                raise
            return str(error)
        return ""

    def glance(self, draft: Draft, make_pair: Callable[[], ModulePair]) -> Shown | None:
        if self._of_rewrite and self._find_failure(draft, draft.original):
            return None
        return Shown() if self._find_failure(draft, draft.rewrite) == self._message else None

    def confirm(self, draft: Draft, pair: ModulePair) -> Shown | None:
        if first_fault(self.trusted.screen(self.make_scenario(draft, pair), thorough=True)):
            return None
        return Shown(make_bundle=partial(self._make_bundle, draft)) if self.glance(draft, lambda: pair) else None

    def _make_bundle(self, draft: Draft, large: Witness) -> Bundle:
        workload, version = self.make_scenario(draft).workload, "rewrite" if self._of_rewrite else "original"
        job, witness = workload.job(workload.originals, {}), replace(large, inputs={})
        bundle = replace(self.bundle, job=job, rewrite=draft.rewrite, witness=witness)
        about = describe_circumstances(self.here, None)._replace(reason=self._message, failed_version=version)
        return add_attachments(bundle, about, self.here.pool.settings.timeout)
