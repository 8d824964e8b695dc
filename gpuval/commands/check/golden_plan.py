"""Defines the Plan of a check that holds a shader to its golden.

It adds two things to the ordinary check. A miss of the golden is reported with all that differs on any stored input.
And a shader whose code has been edited is compared with the blessed module too (see edits.py).
"""

import dataclasses
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from msgspec.structs import replace

from gpuval.base.deadline import TimeUpError, using_reserve
from gpuval.commands.check.edits import EditOutcome, ShaderEdit, compare_across_edit
from gpuval.commands.check.golden_review import find_missed_input, review_stored_inputs
from gpuval.commands.check.plan import CheckPlan, widen_tolerances
from gpuval.engine.device_check import DeviceCheck
from gpuval.findings.explain import report_check
from gpuval.goldens.golden_source import GoldenInputs
from gpuval.goldens.review import Review
from gpuval.pool.devices import DevicePool
from gpuval.results.failures import Failed
from gpuval.results.result import FINDINGS, Doubt, Result, Verdict
from gpuval.runtime.devices import Device
from gpuval.verdict.decide import decide, find_heaviest
from gpuval.verdict.element_class import ElementClass
from gpuval.verdict.ledger import Compared

if TYPE_CHECKING:
    from gpuval.goldens.known import KnownFailure


@dataclass(frozen=True, kw_only=True, eq=False)
class GoldenPlan(CheckPlan):
    """A check whose sources include a golden."""

    golden: GoldenInputs
    edit: ShaderEdit | None = None  # None if the code is as it was blessed, or if the golden keeps no module

    def widen(self, known: "KnownFailure") -> Self:
        edit = self.edit
        if edit and edit.modules:
            edit = replace(edit, modules=widen_tolerances(edit.modules, known))
        return dataclasses.replace(super().widen(known), edit=edit)

    def report_checks(self, checks: Sequence[DeviceCheck], pool: DevicePool) -> list[Result]:
        reviews: dict[DeviceCheck, Review | None] = dict.fromkeys(checks)
        with suppress(TimeUpError), using_reserve("finding all that differs from the golden"):
            for check in checks:
                reviews[check] = review_stored_inputs(self.golden, self.inputs, check)
        outcomes = self._compare_across_edit([check.device for check in checks if _leaves_edit_open(check)], pool)
        results = []
        for check, review in reviews.items():
            outcome = outcomes.get(check.device)
            result = _report_with_edit(check, outcome) if outcome else report_check(check)
            if review:
                result = self._name_edit(review.add_to(result, pool.settings.details), check)
            elif not (result.observed or result.sites or result.verdict in FINDINGS or self.golden.code_edited):
                result = replace(result, observed=self.golden.golden.observed)  # as `bless` measured it
            results.append(result)
        return results

    def _compare_across_edit(self, devices: Sequence[Device], pool: DevicePool) -> dict[Device, EditOutcome]:
        if not (self.edit and devices):
            return {}
        return compare_across_edit(self.edit, pool.only(devices), [self.golden.for_blessed_module()])

    def _name_edit(self, result: Result, check: DeviceCheck) -> Result:
        """Run the blessed module on the stored input of the witness, to find the line that makes the shader miss."""
        if not (self.edit and result.witness and find_heaviest(check.ledger, ElementClass.BOTH_WRONG)):
            return result
        one_input = self.golden.for_blessed_module(only_input=find_missed_input(check))
        pool = check.runner.pool.only([check.device]).with_reference(None)
        outcome = compare_across_edit(self.edit, pool, [one_input], generates=False)[check.device]
        return replace(result, witness=outcome.locate(result.witness))


def _leaves_edit_open(check: DeviceCheck) -> bool:
    """Tell whether the edited shader ran and met its golden, so that only new inputs can show what the edit did."""
    has_error = any(not failed.doubts for failed in check.ledger.all(Failed))
    misses = find_heaviest(check.ledger, ElementClass.BOTH_WRONG)
    return bool(check.ledger.all(Compared)) and not (has_error or misses)


def _report_with_edit(check: DeviceCheck, outcome: EditOutcome) -> Result:
    """Return the Result of a check, or that of the edit if only the edit has a finding."""
    facts = outcome.list_facts(known_doubts=decide(check.ledger).doubts)
    check.ledger.add(*facts)
    result = report_check(check)
    if not outcome.blames_edit:
        return replace(
            result,
            runs=result.runs + outcome.result.runs,
            observed=result.observed or outcome.result.observed,
            golden_stale=any(isinstance(fact, Doubt) for fact in facts),
        )
    finding = outcome.describe_finding()
    if result.verdict in FINDINGS:
        return replace(result, notes=(*result.notes, f"also: {finding.reason}"))
    notes = tuple(dict.fromkeys((*result.notes, *finding.notes)))
    return replace(finding, notes=notes, golden_stale=finding.verdict is Verdict.DIFFERS)
