"""Explains a large difference between two devices that Vulkan allows, such as a branch that rounding tipped."""

from contextlib import suppress

from msgspec.structs import replace

from gpuval.base.errors import GpuvalError
from gpuval.engine.differences import Difference, worst_first
from gpuval.engine.observation import Observation
from gpuval.engine.scenario import Use
from gpuval.engine.sighting import Sighting
from gpuval.engine.witnesses import make_witness
from gpuval.findings.blame import MAX_SUSPECTS, mutate_original
from gpuval.instrument.influence import JobData
from gpuval.instrument.mutants import Mutant, set_to
from gpuval.results.result import Witness
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.analysis.relations import COMPARES
from gpuval.spirv.ir.module import Instruction


def explain_legal(sighting: Sighting) -> Witness:
    """Return the witness for the legal elements of a sighting, with the line at which the two values part."""
    seen, found = sighting.seen, sighting.elements.found
    other = next(oracle.what for oracle in sighting.oracles if oracle.what)
    witness = replace(make_witness(found, seen.outputs), rewrite="", expected_from=other, between_devices=True)
    return replace(witness, location=find_deciding_line(seen, worst_first(found)[0]))


def find_deciding_line(seen: Observation, found: Difference) -> str:
    """Return the line that decides between the two values of the worst element, or "" if the shader is not at hand.

    That is the first compare of floats that gives the other value when it is forced. If there is none, as where
    `floor` or a conversion to an integer tipped, it is the line that writes the element.
    """
    uses = seen.scenario.workload.uses
    if not uses:
        return ""
    use = next((each for each in uses if each.pair.entry.stage != "vertex"), uses[0])  # the one that writes the outputs
    flow = use.pair.original.flow
    writes = _find_writes(seen, flow, found)
    behind = flow.behind(writes)
    compares = [
        each for each in flow.code if each in behind and each.opcode in COMPARES and COMPARES[each.opcode].floating
    ]
    compares = compares[:MAX_SUSPECTS]
    with suppress(GpuvalError):
        if compares and (tipping := _find_tipping_compare(seen, use, found, compares)):
            return flow.where(tipping)
    return flow.where(writes[-1]) if writes else ""


def _find_tipping_compare(
    seen: Observation, use: Use, found: Difference, compares: list[Instruction]
) -> Instruction | None:
    """Return the first compare that turns the worst element from one of its two values to the other when forced."""
    influence = mutate_original(seen, use, compares)

    def is_near_expected(data: JobData) -> bool:
        value = float(found.output.of({**seen.original, **data})[found.worst_position])
        expected, actual = (float(side[found.worst_position]) for side in (found.wanted, found.original))
        return abs(value - expected) < abs(value - actual)

    unforced = is_near_expected(influence.plain)
    for compare in compares:
        forced = [Mutant(set_to(0.0, outcome), [compare.origin or 0]) for outcome in (False, True)]
        if any(is_near_expected(data) != unforced for data in influence.outputs_with(forced)):
            return compare
    return None


def _find_writes(seen: Observation, flow: Flow, found: Difference) -> list[Instruction]:
    """Return the instructions that may write the output's buffer or image. For a target, return all writes."""
    builder = seen.scenario.workload.builder
    places = {block.place for block in builder.outputs if block.name == found.output.label} if builder else set()
    own = [write for place in places for write in flow.graph.writes_by_place.get(place, ())]
    return own or list(flow.output_writes)
