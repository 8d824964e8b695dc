"""Explains a crash or a hang of the driver: the input on which it happened, the line, and a bundle.

The input is not shrunk, since each try that still hangs costs the whole timeout, and may reset a GPU.
"""

from contextlib import suppress

from gpuval.base.deadline import TimeUpError, using_reserve
from gpuval.base.errors import GpuvalError
from gpuval.engine.observe import ScenarioRunner
from gpuval.engine.sighting import Breakdown
from gpuval.engine.witnesses import describe_input
from gpuval.findings.attachments import add_attachments
from gpuval.findings.blame import FEW_LINES, Blame, blame_by_elimination, list_changed_lines
from gpuval.findings.bundle import Bundle, pack
from gpuval.findings.bundling import describe_circumstances
from gpuval.instrument.faults import Fault
from gpuval.results.failures import Failed
from gpuval.results.result import Verdict, Witness
from gpuval.verdict.conclude import Account

_WHAT_HAPPENS = {Verdict.TIMEOUT: "does not end", Verdict.CRASH: "fails in the driver"}


def explain_breakdown(breakdown: Breakdown, failed: Failed, runner: ScenarioRunner, bundles: bool) -> Account:
    """Return what a report shows of a crash or a hang."""
    scenario, verdict, of_rewrite = breakdown.scenario, failed.verdict, breakdown.version == "rewrite"
    fault, blame = None, Blame()
    if of_rewrite:
        with suppress(GpuvalError, TimeUpError), using_reserve("explaining the finding"):
            fault = _find_endless_loop(breakdown, runner) if verdict is Verdict.TIMEOUT else None
        blame = _blame(breakdown, fault)
    witness = Witness(
        element="the run",
        original="ends" if of_rewrite else _WHAT_HAPPENS[verdict],
        rewrite=_WHAT_HAPPENS[verdict] if of_rewrite else "",
        differing=0,
        compared=0,
        location=blame.location,
        location_is_guess=blame.is_guess,
        inputs=describe_input(scenario),
    )
    bundle = _make_bundle(breakdown, witness, runner) if bundles and not scenario.replayed else None
    if bundle:
        about = describe_circumstances(runner, None)._replace(reason=failed.reason, failed_version=breakdown.version)
        bundle = add_attachments(bundle, about, runner.pool.settings.timeout)
    notes = (f"in the rewrite, {fault.text}",) if fault else ()
    return Account(witness, bundle=pack(bundle) if bundle else b"", notes=notes)


def _find_endless_loop(breakdown: Breakdown, runner: ScenarioRunner) -> Fault | None:
    """Run the rewrite with a limit on its loops, and return the fault of one that reaches the limit."""
    for use, of_original in zip(breakdown.scenario.workload.uses, breakdown.screenings, strict=False):
        if use.pair.runs_changed_code:
            fault = runner.screen_rewrite(breakdown.scenario, use, of_original, thorough=False).fault
            if fault and fault.kind == "loop":
                return fault
    return None


def _blame(breakdown: Breakdown, endless_loop: Fault | None) -> Blame:
    """Return the only changed line that ran. Of several, guess at the loop that does not end, or else the first."""
    uses = breakdown.scenario.workload.uses
    if certain := blame_by_elimination(uses, breakdown.screenings):
        return certain
    lines = list(filter(None, list_changed_lines(uses, breakdown.screenings)))
    if endless_loop and endless_loop.location:
        return Blame(endless_loop.location, is_guess=True)
    return Blame(lines[0], is_guess=True) if 0 < len(lines) <= FEW_LINES else Blame()


def _make_bundle(breakdown: Breakdown, witness: Witness, runner: ScenarioRunner) -> Bundle | None:
    """Bundle the Job. A bundle holds one rewritten module, and which of several is at fault is not known."""
    workload, inputs = breakdown.scenario.workload, breakdown.scenario.inputs
    changed = [name for name, pair in workload.modules.items() if pair.changed]
    if len(changed) > 1 or not (workload.modules and workload.outputs_read):
        return None
    module = workload.name_in_job((changed or list(workload.modules))[0])
    return Bundle(
        name=workload.name,
        device=runner.device.name,
        witness=witness,
        job=workload.job(workload.originals, inputs),
        module=module,
        rewrite=workload.job(workload.rewrites, inputs).modules[module],
        outputs=tuple(workload.outputs_read),
    )
