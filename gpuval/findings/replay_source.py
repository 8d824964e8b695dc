"""A saved finding. The question is only whether it shows on this device, so no site has to run."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from gpuval.base.errors import InputError
from gpuval.compare.arrays import EXACT
from gpuval.engine.contracts import Allowance
from gpuval.engine.device_check import DeviceCheck
from gpuval.engine.differences import Difference, differences, witness_of
from gpuval.engine.elements import Elements
from gpuval.engine.execute import Observation
from gpuval.engine.fixed_jobs import FixedWorkload
from gpuval.engine.oracles.base import Oracle
from gpuval.engine.scenario import Scenario
from gpuval.engine.sources.base import InputSource, Pairs
from gpuval.findings.bundle import Bundle
from gpuval.pairs.modules import ModulePair
from gpuval.verdict.element_class import ElementClass


@dataclass(frozen=True, eq=False)
class BundleInput(InputSource):
    """A bundle that has been read and checked."""

    bundle: Bundle
    path: Path  # for messages

    def to_test(self, modules: Mapping[str, ModulePair]) -> Pairs:
        return {}

    def feed(self, check: DeviceCheck, modules: Mapping[str, ModulePair]) -> None:
        bundle, tolerance = self.bundle, check.pool.settings.tolerance
        check.ledger.asked, check.ledger.must_write = True, False
        outputs = [output if tolerance == EXACT else replace(output, tolerance=tolerance) for output in bundle.outputs]
        ignored = {label: np.frombuffer(marks, np.uint8) for label, marks in bundle.ignored.items()}
        try:
            workload = FixedWorkload(bundle.name, bundle.job, modules, outputs, {}, screened=bundle.undefined_rewrite)
            check.examine(Scenario(workload, given=True, ignored=ignored, replayed=True), [_SavedFinding(bundle)])
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None


class _SavedFinding(Oracle):
    """Holds the rewrite to the bundle's expected values, or else to the original."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle, self.met = bundle, f"the difference found on {bundle.device} does not show here"

    def rule(self, seen: Observation, allowance: Allowance) -> Iterator[Elements]:
        bundle, bounds = self._bundle, allowance.bounds
        if bundle.expected:
            yield Elements(ElementClass.AGREE, found=seen.unequal)
            missed = differences(seen.outputs, {**seen.rewrite, **bundle.expected}, seen.rewrite, seen.ignored)
            found = [
                Difference(each.output, each.where, each.output.of(seen.original), each.rewrite, each.original)
                for each in bounds.unaccepted(missed)
            ]
        else:
            found = bounds.unaccepted(seen.unequal)
        if found := bounds.with_classes(found):
            saved = bundle.witness
            told = {
                "location": saved.location,
                "inputs": saved.inputs,
                "needs": saved.needs,
                "first_pass": saved.first_pass,
            }
            witness = replace(witness_of(found, seen.outputs), **told)
            reason = f"{witness.element} differs, as found on {bundle.device}"
            yield Elements(ElementClass.BROKEN, reason, found, witness=witness)
