"""Makes the one trial of a saved finding. The question is only whether it shows here, so no site has to run."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from gpuval.base.errors import GpuvalError, InputError
from gpuval.compare.arrays import EXACT
from gpuval.engine.contracts import Allowance
from gpuval.engine.differences import Difference, differences
from gpuval.engine.elements import Elements
from gpuval.engine.fixed_jobs import FixedWorkload
from gpuval.engine.observation import Observation
from gpuval.engine.oracles.base import Oracle
from gpuval.engine.scenario import Scenario
from gpuval.engine.sources.base import CheckedShader, GivenTrial, InputSource, Pairs
from gpuval.engine.witnesses import make_witness
from gpuval.findings.bundle import Bundle
from gpuval.pairs.modules import ModulePair
from gpuval.verdict.element_class import ElementClass


@dataclass(frozen=True, eq=False)
class BundleInput(InputSource):
    """A bundle that has been read and checked."""

    bundle: Bundle
    path: Path  # for messages

    def needs_output(self, modules: Mapping[str, ModulePair]) -> bool:
        return False

    def find_pairs(self, modules: Mapping[str, ModulePair]) -> Pairs:
        return {}

    def make_trials(self, subject: CheckedShader) -> Iterator[GivenTrial]:
        bundle, tolerance = self.bundle, subject.pool.settings.tolerance
        outputs = bundle.outputs
        if tolerance != EXACT:  # one that the user gives now replaces the bundle's own
            outputs = tuple(replace(output, tolerance=tolerance) for output in outputs)
        ignored = {label: np.frombuffer(marks, np.uint8) for label, marks in bundle.ignored.items()}
        workload = FixedWorkload(
            bundle.name, bundle.job, subject.modules, outputs, given={}, screened=bundle.undefined_rewrite
        )
        yield GivenTrial(Scenario(workload, given=True, ignored=ignored, replayed=True), [_SavedFinding(bundle)])

    def explain_failure(self, error: GpuvalError, subject: CheckedShader) -> GpuvalError:
        return InputError(f"{self.path}: {error}") if isinstance(error, InputError) else error


class _SavedFinding(Oracle):
    """Holds the rewrite to the bundle's expected values, or else to the original, and reports in the bundle's words."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self.met = f"the difference found on {bundle.device} does not show here"

    def rule(self, seen: Observation, allowance: Allowance) -> Iterator[Elements]:
        bundle, bounds = self._bundle, allowance.bounds
        if bundle.expected:
            yield Elements(ElementClass.AGREE, found=seen.unequal)  # the original is not what the rewrite must meet
            misses = differences(seen.outputs, {**seen.rewrite, **bundle.expected}, seen.rewrite, seen.ignored)
            found = [
                Difference(miss.output, miss.where, miss.output.of(seen.original), miss.rewrite, expected=miss.original)
                for miss in bounds.drop_accepted(misses)
            ]
        else:
            found = bounds.drop_accepted(seen.unequal)
        if not found:
            return
        found, saved = bounds.add_leeway(found), bundle.witness
        witness = replace(
            make_witness(found, seen.outputs),
            location=saved.location,
            location_is_guess=saved.location_is_guess,
            inputs=saved.inputs,
            needs=saved.needs,
            first_pass=saved.first_pass,
        )
        reason = f"{witness.element} differs, as found on {bundle.device}"
        yield Elements(ElementClass.BROKEN, reason, found, witness=witness)
