"""Defines a symptom, which tells whether a draft still shows the finding of a bundle.

A *glance* takes a run or two, and may be wrong. To *confirm* is to screen and judge the draft as a check does, which
shows that its original is defined and that its finding is of the same kind. The kinds are in `wrong_values.py` and
`misbehaviour.py`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from gpuval.engine.differences import Data, Difference, Output, worst_first
from gpuval.engine.fixed_jobs import FixedWorkload
from gpuval.engine.observe import ScenarioRunner
from gpuval.engine.scenario import Scenario
from gpuval.engine.sighting import Sighting
from gpuval.engine.witnesses import make_witness
from gpuval.findings.bundle import Bundle
from gpuval.findings.bundling import make_bundle
from gpuval.findings.reducing.draft import Draft
from gpuval.instrument.departure.sides import OutputElement
from gpuval.pairs.modules import ModulePair
from gpuval.passes.sites.site import Rewrite
from gpuval.results.result import Witness
from gpuval.runtime.job import Dispatch, Job


class Shown(NamedTuple):
    """What a draft that has the symptom showed."""

    element: OutputElement | None = None  # the worst one, if the finding is about any
    make_bundle: Callable[[Witness], Bundle] | None = None  # if it is confirmed; it takes the large shader's witness

    @classmethod
    def in_elements(cls, found: Sequence[Difference]) -> "Shown":
        worst = next(iter(worst_first(found)), None)
        return cls(OutputElement(worst.output.label, worst.output.field, worst.worst_position) if worst else None)

    @classmethod
    def in_sighting(cls, sighting: Sighting) -> "Shown":
        return cls.in_elements(sighting.differing)._replace(make_bundle=partial(_bundle_sighting, sighting))


class Symptom(ABC):
    """One finding, with the Job and the devices on which it shows."""

    def __init__(self, bundle: Bundle, here: ScenarioRunner, there: ScenarioRunner | None) -> None:
        """`here` is the device of the finding, and `there` another that is trusted, if there is any."""
        self.bundle, self.here, self.there = bundle, here, there
        self.job = bundle.job
        self.start = Draft(bundle.job.modules[bundle.module], bundle.rewrite)
        self.outputs: Sequence[Output] = bundle.outputs

    @property
    def trusted(self) -> ScenarioRunner:
        """Return the device on which the original is screened and logged."""
        return self.there or self.here

    def make_scenario(self, draft: Draft, pair: ModulePair | None = None) -> Scenario:
        """Put a draft into the bundle's Job. With `pair`, which has its sites, the scenario can be screened."""
        name, module = self.bundle.name, self.bundle.module
        job = _dispatch_once(self.job, module) if draft.alone else self.job
        job = replace(job, modules=job.modules | {module: draft.original})
        modules = {module: pair or ModulePair(name, draft.original, Rewrite(draft.rewrite))}
        return Scenario(FixedWorkload(name, job, modules, self.outputs, given={}, screened=pair is not None))

    def run(self, draft: Draft, binary: bytes, runner: ScenarioRunner | None = None) -> Data:
        """Run one module of a draft, by default on the device of the finding."""
        return (runner or self.here).run(self.make_scenario(draft), {self.bundle.module: binary}, "module")

    @abstractmethod
    def glance(self, draft: Draft, make_pair: Callable[[], ModulePair]) -> Shown | None:
        """Return what a draft seems to show, or None. `make_pair` finds its sites, which takes time."""

    @abstractmethod
    def confirm(self, draft: Draft, pair: ModulePair) -> Shown | None:
        """Return what a draft shows, or None unless that is the same finding and the original is defined."""


def _dispatch_once(job: Job, module: str) -> Job:
    """Return the Job with one workgroup in each dispatch of a module."""
    steps = [
        replace(step, groups=(1, 1, 1)) if isinstance(step, Dispatch) and step.shader.module == module else step
        for step in job.steps
    ]
    return replace(job, steps=tuple(steps))


def _bundle_sighting(sighting: Sighting, large: Witness) -> Bundle:
    """Bundle a draft. Its witness has the values of the small modules, and the source line of the large ones."""
    seen, elements, found = sighting.seen, sighting.elements, sighting.differing
    small = make_witness(found, seen.outputs) if found else replace(large, inputs={}, departure=None)
    small = replace(
        small,
        rewrite=small.rewrite if seen.has_rewrite else "",
        location=large.location,
        location_is_guess=large.location_is_guess,
        first_pass=large.first_pass,
        reduced=large.reduced,
    )
    if device := next((oracle.device for oracle in sighting.oracles), None):
        own = "" if seen.has_rewrite else seen.runner.device.name
        small = replace(small, original_from=own, expected_from=device.name, between_devices=True)
    bundle = make_bundle(seen, found, small, elements.undefined_at is not None, elements)
    assert bundle
    return bundle
