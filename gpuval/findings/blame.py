"""Picks the source line, and the pass, that is most likely at fault for a wrong element.

`findings/explain.py` calls this for the witness. The *suspects* are the sites that ran. A copy of the original sets the
values of one suspect after another to fixed numbers. If that moves the wrong element, the site can reach it. The first
suspect that can is blamed.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from enum import Enum, auto
from typing import NamedTuple

from gpuval.base.errors import GpuvalError
from gpuval.compare.arrays import bits
from gpuval.engine.differences import Data, Difference, worst_first
from gpuval.engine.observation import Observation
from gpuval.engine.scenario import Use
from gpuval.engine.sighting import Sighting
from gpuval.instrument.definedness import MORE_STAND_INS, STAND_INS
from gpuval.instrument.entry import validated
from gpuval.instrument.influence import Influence
from gpuval.instrument.mutants import Mutant, MutantCopy, set_to
from gpuval.instrument.mutation_points import can_mutate
from gpuval.instrument.probes import INSIDE, NAN, ZERO
from gpuval.instrument.trace import Trace
from gpuval.pairs.modules import little_endian
from gpuval.passes.sites.site import Site
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.tools.validation import validate
from gpuval.verdict.element_class import ElementClass

MAX_SUSPECTS = 64  # each costs a few runs


class _Reach(Enum):
    """Whether mutating a site moved the wrong element."""

    REACHES = auto()
    DOES_NOT_REACH = auto()
    UNKNOWN = auto()  # it did not move, but some of the site's instructions have no value that can be mutated


class _Rank(NamedTuple):
    """The key by which suspects are sorted, field by field. The likeliest has the least."""

    # A site with an epsilon is likely for a cure, and unlikely for a fault, which its contract would have excused.
    contract_speaks_against: bool
    saw_only_plain_operands: bool  # its compares saw no zero, tiny number or NaN
    invocations: int  # that ran it


def find_blamed_line(seen: Observation, kind: ElementClass, found: Sequence[Difference]) -> str:
    """Return the line of the likeliest site that ran and can reach the worst element, or "" if there is none."""
    worst = worst_first(found)[0]
    untested = ""  # the first line for which running could not tell
    for use, screening in zip(seen.scenario.workload.uses, seen.screenings, strict=True):
        suspects = _rank_sites(use, screening.trace, kind)[:MAX_SUSPECTS] if screening.trace else []
        if not suspects:
            continue
        suspect_lines = {site.location for site in suspects}
        if len(suspect_lines) == 1 and len(seen.screenings) == 1:  # one line in the only shader, so nothing need run
            return suspects[0].location
        with suppress(GpuvalError):
            for site, reach in _try_sites(seen, use, suspects, worst):
                if reach is _Reach.REACHES:
                    return site.location
                if reach is _Reach.UNKNOWN and not untested:
                    untested = site.location
    return untested


def _rank_sites(use: Use, trace: Trace, kind: ElementClass) -> list[Site]:
    """Return the sites that ran and have a source line, the likeliest first."""
    # For each changed compare, by origin: the column of the records that says which kinds of operand it saw.
    operand_columns = {compare.origin: watch.seen for compare, watch in trace.tracer.probes.watches.items()}
    ranked: list[tuple[_Rank, Site]] = []
    for live in use.pair.sites:
        site = use.pair.modules.rewrite.sites[live.number]
        coverage_bits = [trace.tracer.bit_at[origin] for origin in live.original]
        invocations = int(trace.bits[:, coverage_bits].any(axis=1).sum())
        if not (site.location and invocations):
            continue
        columns = [operand_columns[origin] for origin in live.original if origin in operand_columns]
        saw_special = any((trace.records[:, column] & (ZERO | INSIDE | NAN)).any() for column in columns)
        has_epsilon = bool(site.epsilon)
        rank = _Rank(
            contract_speaks_against=has_epsilon if kind is ElementClass.BROKEN else not has_epsilon,
            saw_only_plain_operands=not saw_special,
            invocations=invocations,
        )
        ranked.append((rank, site))
    return [site for _, site in sorted(ranked, key=lambda rank_and_site: rank_and_site[0])]


def mutate_original(seen: Observation, use: Use, points: Iterable[Instruction]) -> Influence[Mutant]:
    """Return the query for which outputs of an observation move when these values of the original are mutated."""
    workload = seen.scenario.workload
    launch = workload.launch(use, workload.originals)
    copy = validated(MutantCopy(use.pair.original.flow, launch, list(points), replaces_nan=True))
    return copy.influence(seen.runner.run_instrumented, seen.scenario.inputs)


def _try_sites(seen: Observation, use: Use, sites: list[Site], wrong: Difference) -> Iterator[tuple[Site, _Reach]]:
    """Mutate one site after another, and yield each with whether that moves the wrong element."""
    flow = use.pair.original.flow
    origins = {origin for site in sites for origin in site.original}
    points = {each.origin: each for each in flow.code if each.origin in origins and can_mutate(flow.ctx, each)}
    influence = mutate_original(seen, use, points.values())
    for site in sites:
        own_points = [origin for origin in site.original if origin in points]
        moved = influence.moved_by(*(Mutant(set_to(*each), own_points) for each in STAND_INS + MORE_STAND_INS))
        if wrong.output.any_byte(moved).flat[wrong.worst_index]:
            yield site, _Reach.REACHES
        elif len(own_points) == len(site.original):
            yield site, _Reach.DOES_NOT_REACH
        else:
            yield site, _Reach.UNKNOWN


def _get_worst_bits(wrong: Difference, data: Data) -> int:
    """Return the bits that some run's outputs have in the worst of the wrong elements."""
    return int(bits(wrong.output.of(data)).flat[wrong.worst_index])


def find_first_wrong_pass(sighting: Sighting) -> str:
    """Return the first pass of a chain after which the worst element has changed, or "" if that cannot be told.

    A pass that only flips compares is named only if it gives the very value that is wrong in the end.
    """
    seen = sighting.seen
    (name, modules), *other_modules = seen.scenario.workload.modules.items()
    is_one_chain = not other_modules and len(modules.rewrite.stages) > 1
    suspects = [stage for stage in modules.rewrite.stages if stage.sites]  # each is one pass, with what it made
    if not (is_one_chain and suspects and sighting.differing):
        return ""
    if sighting.elements.undefined_at is not None and len(suspects) > 1:
        return ""  # values do not show which pass brought undefined behaviour in
    worst = worst_first(sighting.differing)[0]
    before, in_the_end = _get_worst_bits(worst, seen.original), _get_worst_bits(worst, seen.rewrite)
    *earlier_suspects, last_suspect = suspects
    for stage in earlier_suspects:
        complaint = validate(stage.binary, like=read_module(modules.original))
        if complaint:  # an invalid module must not reach a driver
            continue
        try:
            outputs = seen.runner.run(seen.scenario, {name: little_endian(stage.binary)}, stage.spec)
        except GpuvalError:  # the original ran, and this pass's output does not
            return stage.spec
        after = _get_worst_bits(worst, outputs)
        only_flips = stage.sites <= stage.sites_with_epsilon
        if after != before and (not only_flips or after == in_the_end):
            return stage.spec
        before = after
    return last_suspect.spec
