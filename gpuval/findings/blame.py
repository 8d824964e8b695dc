"""Picks the source line, and the pass, that is most likely at fault for a wrong element."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from gpuval.base.errors import GpuvalError
from gpuval.compare.arrays import bits
from gpuval.engine.differences import Data, Difference, worst_first
from gpuval.engine.observation import Observation
from gpuval.engine.scenario import Use
from gpuval.engine.sighting import Sighting
from gpuval.instrument.definedness import MORE_STAND_INS, STAND_INS, DefinednessCheck
from gpuval.instrument.entry import validated
from gpuval.instrument.probes import INSIDE, NAN, ZERO
from gpuval.instrument.trace import Trace
from gpuval.instrument.tracer import Tracer
from gpuval.pairs.modules import little_endian
from gpuval.passes.sites.site import Site
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.tools.validation import validate
from gpuval.verdict.element_class import ElementClass

MAX_SUSPECTS = 64


def find_blamed_line(seen: Observation, kind: ElementClass, found: Sequence[Difference]) -> str:
    """Return the line of the likeliest site that ran and can reach the worst element, or "" if there is none."""
    worst = worst_first(found)[0]
    untested = ""  # the first line for which running could not tell
    for use, screening in zip(seen.scenario.workload.uses, seen.screenings, strict=True):
        suspects = _rank_sites(use, screening.trace, kind)[:MAX_SUSPECTS] if screening.trace else []
        if not suspects:
            continue
        if len({site.location for site in suspects}) == 1 and len(seen.screenings) == 1:
            return suspects[0].location
        with suppress(GpuvalError):
            for site, reaches in _try_spoiling(seen, use, suspects, worst):
                if reaches:
                    return site.location
                if reaches is None:
                    untested = untested or site.location
    return untested


def _rank_sites(use: Use, trace: Trace, kind: ElementClass) -> list[Site]:
    """Return the sites that ran and have a line, the likeliest first.

    A site with an epsilon is likely for a cure, and unlikely for a fault, which its contract would have excused. Then
    come those whose compare saw a zero, a tiny number or a NaN, and those that ran in few invocations.
    """
    watches = {compare.origin: watch for compare, watch in trace.tracer.probes.watches.items()}
    order: list[tuple[tuple[bool, bool, int], Site]] = []
    for live in use.pair.sites:
        site = use.pair.modules.rewrite.sites[live.number]
        coverage_bits = [trace.tracer.bit_at[origin] for origin in live.original]
        invocations = int(trace.bits[:, coverage_bits].any(axis=1).sum())
        if not (site.location and invocations):
            continue
        operands = (trace.records[:, watches[origin].seen] for origin in live.original if origin in watches)
        saw_special = any((kinds & (ZERO | INSIDE | NAN)).any() for kinds in operands)
        is_unlikely = bool(site.epsilon) == (kind is ElementClass.BROKEN)
        order.append(((is_unlikely, not saw_special, invocations), site))
    return [site for _, site in sorted(order, key=lambda entry: entry[0])]


def make_spoiling_copy(seen: Observation, use: Use, numbers: Mapping[int, int]) -> DefinednessCheck:
    """Make a copy of the original in which a run can replace the results of one group of instructions.

    `numbers` gives each such instruction, by its origin, the number of its group, from 1.
    """
    workload = seen.scenario.workload
    tracer = Tracer(use.pair.original.flow, workload.launch(use, workload.originals), {}, False, numbers)
    return seen.runner.definedness(validated(tracer))


def _try_spoiling(
    seen: Observation, use: Use, sites: list[Site], wrong: Difference
) -> Iterator[tuple[Site, bool | None]]:
    """Yield each site, and whether replacing its values changes the wrong element. None means that it is not known."""
    numbers = {origin: number for number, site in enumerate(sites, 1) for origin in site.original}
    check = make_spoiling_copy(seen, use, numbers)

    def run_with_spoiled(number: int) -> list[int]:
        controls = [check.with_stand_ins(each, 0)._replace(suspect=number) for each in STAND_INS + MORE_STAND_INS]
        return [
            _get_worst_bits(wrong, {**seen.original, **data}) for _, data in check.runs(seen.scenario.inputs, controls)
        ]

    unspoiled = run_with_spoiled(0)
    for site in sites:
        if any(run_with_spoiled(number) != unspoiled for number in {numbers[origin] for origin in site.original}):
            yield site, True
        elif check.tracer.suspects.spoiled.issuperset(site.original):
            yield site, False
        else:
            yield site, None


def _get_worst_bits(wrong: Difference, data: Data) -> int:
    return int(bits(wrong.output.of(data)).flat[wrong.worst_index])


def find_first_wrong_pass(sighting: Sighting) -> str:
    """Return the first pass of a chain after which the worst element has changed, or "" if there is no chain.

    A pass that only flips compares is named only if it gives the very value that is wrong in the end.
    """
    seen = sighting.seen
    (name, modules), *other_modules = seen.scenario.workload.modules.items()
    suspects = [stage for stage in modules.rewrite.stages if stage.sites]
    if other_modules or len(modules.rewrite.stages) < 2 or not (suspects and sighting.differing):
        return ""
    if sighting.elements.undefined_at is not None and len(suspects) > 1:
        return ""
    worst = worst_first(sighting.differing)[0]
    before, in_the_end = _get_worst_bits(worst, seen.original), _get_worst_bits(worst, seen.rewrite)
    for stage in suspects[:-1]:
        if validate(stage.binary, like=read_module(modules.original)):
            continue
        try:
            after = _get_worst_bits(
                worst, seen.runner.run(seen.scenario, {name: little_endian(stage.binary)}, stage.spec)
            )
        except GpuvalError:
            return stage.spec
        only_flips = stage.sites <= stage.sites_with_epsilon
        if after != before and (not only_flips or after == in_the_end):
            return stage.spec
        before = after
    return suspects[-1].spec
