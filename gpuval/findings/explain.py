"""Turns a difference into a finding that a vendor can act on: confirmed, shrunk, blamed and bundled."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from gpuval.base.errors import GpuvalError
from gpuval.checking.differences import Difference, pictures, rows, witness_of
from gpuval.checking.modules import little_endian
from gpuval.checking.observe import Observation
from gpuval.findings.bundle import Bundle, bundle_of
from gpuval.harness.inputs.shrink import name_inputs, odd_floats, shrink
from gpuval.harness.resources.blocks import Inputs, columns
from gpuval.instrument.probes import INSIDE, NAN, ZERO
from gpuval.results.failures import VerdictError
from gpuval.results.result import Picture, Row, Witness
from gpuval.spirv.tools import validate

# Runs an input afresh. Gives what was seen and what is wrong in it, or None where the input is not defined.
Test = Callable[[Inputs], tuple[Observation, list[Difference]] | None]


@dataclass(frozen=True)
class Finding:
    witness: Witness
    rows: tuple[Row, ...]
    pictures: tuple[Picture, ...]
    bundle: Bundle | None

    @classmethod
    def of(
        cls, witness: Witness, found: list[Difference], seen: Observation, bundle: Bundle | None = None
    ) -> "Finding":
        return cls(witness, rows(found), pictures(found) if seen.observer.pool.settings.details else (), bundle)


def confirm(inputs: Inputs, test: Test) -> Finding | None:
    """None if the difference does not come again."""
    first = test(inputs)
    if not first or not first[1]:
        return None
    best, builder = first, first[0].observer.bench.builder
    numbers = _between_numbers(first[1])

    def still_fails(candidate: Inputs) -> bool:
        nonlocal best
        try:
            outcome = test(candidate)
        except VerdictError:  # a crash would be another finding
            return False
        if not outcome or not outcome[1] or (numbers and not _between_numbers(outcome[1])):
            return False
        best = outcome
        return True

    pinned = {(column.memory, column.field) for column, _ in builder.pinned}
    free = [column for column in columns(builder.memories) if (column.memory, column.field) not in pinned]
    trace = first[0].screening.trace
    assert trace
    inputs = shrink(inputs, free, still_fails, trace.cost + 8 * first[0].observer.device.remote)
    seen, found = best
    witness = replace(
        describe(seen, found),
        inputs=name_inputs(inputs, free),
        needs=odd_floats(inputs, free),
        first_pass=_first_pass(seen) if seen.accusing else "",
    )
    # The rows and pictures are as first seen, since shrunk inputs make dull ones.
    return Finding.of(witness, first[1], seen, bundle_of(seen, found, witness))


def describe(seen: Observation, found: list[Difference]) -> Witness:
    return replace(witness_of(found, seen.observer.outputs), location=_likeliest_site(seen, found))


def _between_numbers(found: list[Difference]) -> bool:
    return any(difference.between_numbers.any() for difference in found)


def _likeliest_site(seen: Observation, found: list[Difference]) -> str:
    """Of the sites that ran, one whose compare saw something else than an ordinary number, and in the fewest lanes."""
    trace = seen.screening.trace
    assert trace
    watches = {compare.origin: watch for compare, watch in trace.tracer.probes.watches.items()}
    ranked = []
    for site in seen.observer.pair.subject.rewrite.sites:
        bits = [trace.tracer.bit_at[at] for at in site.original if at in trace.tracer.bit_at]
        lanes = np.asarray(trace.bits[:, bits].any(axis=1))
        if site.location and any((seen.reach_of(lanes, each.output) & each.where).any() for each in found):
            odd = any(
                (trace.records[:, watches[at].seen] & (ZERO | INSIDE | NAN)).any()
                for at in site.original
                if at in watches
            )
            ranked.append((not odd, int(lanes.sum()), site.location))
    return min(ranked, key=lambda rank: rank[:2])[2] if ranked else ""


def _first_pass(seen: Observation) -> str:
    observer, stages = seen.observer, seen.observer.pair.subject.rewrite.stages
    for spec, binary in stages[:-1]:
        if binary != observer.pair.subject.original and not validate(binary):
            try:
                data = observer.run(little_endian(binary), seen.screening.inputs, spec)
            except GpuvalError:
                return spec
            if Observation(observer, seen.screening, seen.original, data, seen.ignored).accusing:
                return spec
    return stages[-1][0] if len(stages) > 1 else ""
