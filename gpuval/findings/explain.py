"""Turns a confirmed difference into a finding that a vendor can act on: shrunk, blamed on a line, and bundled.

A Sighting holds the wrong elements and the run in which they were seen. An Account is what a report shows of them.
"""

from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from gpuval.base.deadline import TimeUpError, using_reserve
from gpuval.compare.arrays import Array
from gpuval.engine.device_check import DeviceCheck
from gpuval.engine.differences import worst_first
from gpuval.engine.sighting import Sighting
from gpuval.engine.witnesses import describe_input, make_pictures, make_rows, make_witness, summarise_outputs
from gpuval.findings.repeats import explain_briefly, is_repeat
from gpuval.harness.inputs.shrink import ODD_FLOATS, odd_floats
from gpuval.harness.job_builder import JobBuilder
from gpuval.harness.resources.blocks import input_fields
from gpuval.results.failures import Failed
from gpuval.results.result import Result, Witness
from gpuval.verdict.conclude import Account
from gpuval.verdict.decide import decide, find_heaviest
from gpuval.verdict.element_class import ACCUSING, ElementClass
from gpuval.verdict.ledger import Finding


def report_check(check: DeviceCheck, bundles: bool = True) -> Result:
    """Close a check, decide on it, and return its Result with the finding explained and, with `bundles`, bundled."""
    decision = decide(check.close())
    account = explain(check.get_sighting(decision.basis), bundles) if isinstance(decision.basis, Finding) else None
    if isinstance(decision.basis, Failed) and (breakdown := check.breakdowns.get(decision.basis.reason)):
        from gpuval.findings.breakdowns import explain_breakdown

        account = explain_breakdown(breakdown, decision.basis, check.runner, bundles)
    result = check.make_result(decision, account)
    legal = find_heaviest(check.ledger, ElementClass.LEGAL)
    if legal and not find_heaviest(check.ledger, *ACCUSING):
        from gpuval.findings.legal import explain_legal

        with suppress(TimeUpError), using_reserve("explaining a difference that Vulkan allows"):
            return replace(result, legal_difference=explain_legal(check.get_sighting(legal)))
    return result


def explain(sighting: Sighting, bundles: bool = True) -> Account:
    """Return what a report shows of a finding. If the time runs out, that is the finding as it was first seen."""
    if sighting.differing and is_repeat(sighting.seen, sighting.elements.kind):
        return explain_briefly(_describe_values(sighting), sighting.seen, sighting.differing)
    try:
        with using_reserve("explaining the finding"):
            return _explain_in_full(sighting, bundles)
    except TimeUpError:
        return _explain_without_device(sighting)


def _explain_without_device(sighting: Sighting) -> Account:
    """Return the account of a finding that is not shrunk, and has a line only if no run is needed to find that."""
    from gpuval.findings.blame import blame_by_elimination
    from gpuval.findings.bundle import pack
    from gpuval.findings.bundling import make_bundle

    seen, elements, found = sighting.seen, sighting.elements, sighting.differing
    witness, builder = _describe_values(sighting), seen.scenario.workload.builder
    if elements.kind is ElementClass.BROKEN and not (elements.witness or elements.location):
        blame = blame_by_elimination(seen.scenario.workload.uses, seen.screenings)
        witness = replace(witness, location=blame.location, location_is_guess=blame.is_guess) if blame else witness
    if builder:
        witness, _notes = _add_inputs(witness, sighting, builder)
    bundle = None
    if elements.kind in ACCUSING and not seen.scenario.replayed:
        with suppress(TimeUpError):  # of several rewritten modules, only a run can tell which to bundle
            bundle = make_bundle(seen, found, witness, elements.undefined_at is not None, elements)
    pictures = make_pictures(found) if seen.runner.pool.settings.details else ()
    return Account(witness, elements.rows or make_rows(found), pictures, pack(bundle) if bundle else b"")


def _explain_in_full(sighting: Sighting, bundles: bool) -> Account:
    seen, elements = sighting.seen, sighting.elements
    # The rows and pictures are as first seen, since shrunk inputs make dull ones.
    rows = elements.rows or make_rows(sighting.differing)
    pictures = make_pictures(sighting.differing) if seen.runner.pool.settings.details else ()
    if elements.kind is ElementClass.ALLOWED:
        return Account(_add_blame(_describe_values(sighting), sighting, sighting), rows, pictures)
    # Most runs have no finding, and start sooner without these.
    from gpuval.findings.blame import find_first_wrong_pass
    from gpuval.findings.bundle import pack
    from gpuval.findings.bundling import make_bundle
    from gpuval.findings.departure import add_departure
    from gpuval.findings.shrinking import shrink_inputs

    builder = seen.scenario.workload.builder
    shrunk = shrink_inputs(sighting, builder) if builder and not seen.scenario.given else sighting
    witness, notes = _add_blame(_describe_values(shrunk), sighting, shrunk), list[str]()
    if shrunk is not sighting:
        witness = replace(witness, outputs=summarise_outputs(sighting.differing), shrunk=True)
    other_device = next((oracle.device for oracle in sighting.oracles if oracle.device), None)
    witness = add_departure(witness, shrunk.seen, shrunk.elements, other_device)
    if builder:
        witness, notes = _add_inputs(witness, shrunk, builder)
    if elements.kind is ElementClass.CURED or seen.scenario.replayed or not bundles:
        return Account(witness, rows, pictures)
    # A finding with a `workaround` comes from a reference device, and is the device's fault and no one pass's.
    if elements.kind is ElementClass.BROKEN and not elements.workaround:
        witness = replace(witness, first_pass=find_first_wrong_pass(shrunk))
    bundle = make_bundle(shrunk.seen, shrunk.differing, witness, elements.undefined_at is not None, elements)
    if bundle and seen.has_rewrite and not builder:  # a script, which may have several rewritten shaders
        notes = [f"the rewrite of {bundle.module} alone shows it"]
    return Account(witness, rows, pictures, pack(bundle) if bundle else b"", tuple(notes))


def _add_blame(witness: Witness, first: Sighting, shrunk: Sighting) -> Witness:
    """Name the line at fault in a witness. Where that takes a search with grafts, add the departure that it finds."""
    from gpuval.findings.blame import blame_among_many, blame_by_elimination
    from gpuval.findings.culprits import Leads, Proof, are_alike, find_leads
    from gpuval.findings.departure import describe_culprit, is_fault_of_rewrite

    seen, elements = shrunk.seen, shrunk.elements
    if not seen.has_rewrite:
        return witness
    workload, has_line = seen.scenario.workload, bool(elements.witness or elements.location)
    blame = None if has_line else blame_by_elimination(workload.uses, seen.screenings)
    leads = Leads()
    # Where the rewrite is undefined, any value that differs can lead to the edit.
    wrong = first.differing if elements.undefined_at is None else first.seen.unequal
    is_worth_a_search = bool(wrong and first.seen.unequal) and (
        elements.unexplained or elements.undefined_at is not None
    )
    if is_fault_of_rewrite(seen, elements) and is_worth_a_search and not ((blame or has_line) and are_alike(workload)):
        leads = find_leads(first.seen, worst_first(wrong)[0])
    if leads.culprit and leads.culprit.proof is Proof.CONFIRMED and shrunk.differing:
        witness = replace(witness, departure=describe_culprit(leads.culprit, seen, worst_first(shrunk.differing)[0]))
    if has_line:
        return witness
    blame = blame or blame_among_many(first, leads)
    # Where the original is wrong too, a change is at most a bystander.
    is_guess = blame.is_guess or elements.kind is ElementClass.BOTH_WRONG
    return replace(witness, location=blame.location, location_is_guess=is_guess and bool(blame.location))


def _add_inputs(witness: Witness, sighting: Sighting, builder: JobBuilder) -> tuple[Witness, list[str]]:
    """Name the inputs in a witness, and return it with any notes.

    A NaN or the like that survived shrinking goes into the witness's `needs`. Among given inputs it only gets a note.
    """
    scenario = sighting.seen.scenario
    named = describe_input(scenario)
    if not scenario.given:
        return replace(witness, inputs=named, needs=odd_floats(scenario.inputs, builder.free)), []
    values = [each.get(scenario.inputs) for each in input_fields(builder.blocks)]
    return replace(witness, inputs=named, needs=()), note_special_values(values)


def note_special_values(inputs: Sequence[Array]) -> list[str]:
    """Return a note if these inputs hold a NaN, an infinity or a denormal."""
    floats = [values for values in inputs if values.dtype.kind == "f"]
    present = [name for name, is_special in ODD_FLOATS.items() if any(is_special(each).any() for each in floats)]
    if not present:
        return []
    return [f"this input holds values that Vulkan lets drivers treat loosely: {', '.join(present)}"]


def _describe_values(sighting: Sighting) -> Witness:
    """Make the witness, and say in it where the expected value comes from."""
    seen, witness = sighting.seen, _make_bare_witness(sighting)
    if not witness.expected:
        return witness
    if not seen.has_rewrite:
        witness = replace(witness, rewrite="")
    for oracle in sighting.oracles:
        if oracle.device:
            own = "" if seen.has_rewrite else seen.runner.device.name
            return replace(witness, original_from=own, expected_from=oracle.device.name, between_devices=True)
        if oracle.what:
            return replace(witness, expected_from=oracle.what)
    return witness


def _make_bare_witness(sighting: Sighting) -> Witness:
    """Make a witness with its element, its values and any line that the evidence itself names."""
    seen, elements, found = sighting.seen, sighting.elements, sighting.differing
    if elements.witness:
        return elements.witness
    if not found:
        witness = Witness(element="the run", original="defined", rewrite="undefined")
    else:
        witness = make_witness(found, seen.outputs)
    if not seen.has_rewrite:
        return replace(witness, rewrite="")
    if elements.undefined_at is not None and witness.original == witness.rewrite:
        witness = replace(witness, rewrite=f"undefined, though {witness.rewrite} here")
    # The line at which a rewrite is undefined need not be the one that was edited.
    is_guess = bool(elements.undefined_at)
    return replace(witness, location=elements.undefined_at or elements.location, location_is_guess=is_guess)
