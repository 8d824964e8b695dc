"""Reports a step of a frame that differs from its capture, and says which of the two devices is at fault.

The trusted device decides. If it gives the captured values too, the device under test is wrong, as against a golden.
If it does not, the capturing device is. That one is not at hand, so the finding is turned round: the capture's values
are the wrong ones, and the line is found by asking which fault would give them (`findings/hypotheses.py`).
"""

from contextlib import suppress

from msgspec.structs import replace

from gpuval.base.deadline import TimeUpError, using_reserve
from gpuval.base.errors import GpuvalError
from gpuval.engine.device_check import DeviceCheck
from gpuval.engine.differences import Data, Difference, not_empty, worst_first
from gpuval.engine.observe import ScenarioRunner
from gpuval.engine.oracles.step_values import CapturedValues
from gpuval.engine.sighting import Sighting
from gpuval.engine.witnesses import make_pictures, make_rows, make_witness
from gpuval.findings.explain import report_check
from gpuval.findings.repeats import explain_briefly, is_repeat
from gpuval.frames.format import CapturingDevice
from gpuval.pool.devices import likeness
from gpuval.results.result import THE_CAPTURE, Result, Witness
from gpuval.runtime.devices import Device
from gpuval.verdict.conclude import Account
from gpuval.verdict.decide import decide, find_heaviest
from gpuval.verdict.element_class import ACCUSING


def report_step(check: DeviceCheck, captured_on: CapturingDevice) -> Result:
    """Close the check of a step, and return its Result."""
    finding = find_heaviest(check.ledger, *ACCUSING)
    sighting = check.get_sighting(finding) if finding else None
    capture = next((each for each in sighting.oracles if isinstance(each, CapturedValues)), None) if sighting else None
    if not (sighting and capture and sighting.differing) or _trusted_sides_with_capture(sighting):
        return report_check(check)
    result = check.make_result(decide(check.close()), explain_capture(sighting, capture.data, captured_on))
    return replace(result, reason=f"the capture, made on {captured_on.name}, differs from what this device draws")


def _trusted_sides_with_capture(sighting: Sighting) -> bool:
    """Tell whether the trusted device gives the worst element a value that is nearer to the capture's."""
    seen, worst = sighting.seen, worst_first(sighting.differing)[0]
    pool = seen.runner.pool
    if likeness(pool.trusted) == likeness(seen.runner.device):
        return False
    with suppress(GpuvalError, TimeUpError), using_reserve("explaining the finding"):
        data = ScenarioRunner(pool, pool.trusted).run(seen.scenario, seen.scenario.workload.originals, "reference")
        trusted, own, captured = (
            float(values[worst.worst_position]) for values in (worst.output.of(data), worst.original, worst.wanted)
        )
        return trusted != own and not abs(trusted - own) < abs(trusted - captured)
    return False


def explain_capture(sighting: Sighting, captured: Data, captured_on: CapturingDevice) -> Account:
    """Return the account in which the capture has the wrong values, and this device the right ones."""
    from gpuval.findings.bundle import pack
    from gpuval.findings.bundling import make_bundle
    from gpuval.findings.hypotheses import find_fault_behind

    seen, found = sighting.seen, not_empty(map(_turn_round, sighting.differing))
    witness: Witness = replace(
        make_witness(found, seen.outputs),
        rewrite="",
        original_from=f"{THE_CAPTURE}, made on {captured_on.name}",
        expected_from=seen.runner.device.name,
        between_devices=True,
    )
    if is_repeat(seen, THE_CAPTURE):
        return explain_briefly(witness, seen, found)
    bundle = None
    with suppress(GpuvalError, TimeUpError), using_reserve("explaining the finding"):
        witness = find_fault_behind(witness, seen, worst_first(found)[0])
        as_captured = replace(seen, original=captured, rewrite=captured)
        device = _stand_in_for(captured_on, seen.runner.device)
        reason = f"the shader gives other values than on {seen.runner.device.name}"
        bundle = make_bundle(as_captured, found, witness, False, replace(sighting.elements, reason=reason), device)
    pictures = make_pictures(found) if seen.runner.pool.settings.details else ()
    return Account(witness, make_rows(found), pictures, pack(bundle) if bundle else b"")


def _turn_round(found: Difference) -> Difference:
    return replace(found, original=found.wanted, rewrite=found.wanted, expected=found.original)


def _stand_in_for(captured_on: CapturingDevice, like: Device) -> Device:
    """Return the capturing device as a bug report describes it. Nothing can run on it."""
    names = {"name": captured_on.name, "model": captured_on.name, "driver": captured_on.driver or "not known"}
    unknown = {"vendor": "as captured", "driver_version": "", "api_version": "version not known"}
    return replace(like, **names, **unknown, route=type(like.route)())
