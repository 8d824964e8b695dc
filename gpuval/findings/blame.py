"""Picks the source line that is most likely at fault for a wrong element."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from gpuval.base.errors import GpuvalError
from gpuval.compare.arrays import bits
from gpuval.engine.differences import Difference, worst_first
from gpuval.engine.execute import Observation
from gpuval.engine.scenario import Use
from gpuval.instrument.definedness import MORE_STAND_INS, STAND_INS
from gpuval.instrument.entry import validated
from gpuval.instrument.probes import INSIDE, NAN, ZERO
from gpuval.instrument.trace import Trace
from gpuval.instrument.tracer import Tracer
from gpuval.passes.sites.site import Site
from gpuval.verdict.element_class import ElementClass

_MAX_SUSPECTS = 64


def blamed_line(seen: Observation, kind: ElementClass, found: Sequence[Difference]) -> str:
    """Of the sites that ran, the likeliest that can reach the worst element."""
    worst, unproven = worst_first(found)[0], list[str]()
    for use, screening in zip(seen.scenario.workload.uses, seen.screenings, strict=True):
        ranked = _ranked(use, screening.trace, kind)[:_MAX_SUSPECTS] if screening.trace else []
        if len({site.location for site in ranked}) == 1 and len(seen.screenings) == 1:
            return ranked[0].location
        with suppress(GpuvalError):
            for site, reaches in _tried(seen, use, ranked, worst) if ranked else ():
                if reaches:
                    return site.location
                unproven += [site.location] * (reaches is None)
    return next(iter(unproven), "")


def _ranked(use: Use, trace: Trace, kind: ElementClass) -> list[Site]:
    """First those whose compare saw something other than an ordinary number, and those that ran in few lanes."""
    watches = {compare.origin: watch for compare, watch in trace.tracer.probes.watches.items()}
    ranked = []
    for live in use.pair.sites:
        site = use.pair.modules.rewrite.sites[live.number]
        lanes = int(trace.bits[:, [trace.tracer.bit_at[at] for at in live.original]].any(axis=1).sum())
        if site.location and lanes:
            seen = (trace.records[:, watches[at].seen] for at in live.original if at in watches)
            odd = any((each & (ZERO | INSIDE | NAN)).any() for each in seen)
            ranked.append(((bool(site.epsilon) == (kind is ElementClass.BROKEN), not odd, lanes), site))
    return [site for _, site in sorted(ranked, key=lambda each: each[0])]


def _tried(seen: Observation, use: Use, sites: list[Site], wrong: Difference) -> Iterator[tuple[Site, bool | None]]:
    """Whether spoiling each site's values changes the element. None where some of them could not be spoiled."""
    numbers = {at: number for number, site in enumerate(sites, 1) for at in site.original}
    launch = seen.scenario.workload.launch(use, seen.scenario.workload.originals)
    tracer = validated(Tracer(use.pair.original.flow, launch, {}, False, numbers))
    check = seen.runner.definedness(tracer)

    def values(suspect: int) -> list[int]:
        controls = [check.with_stand_ins(each, 0)._replace(suspect=suspect) for each in STAND_INS + MORE_STAND_INS]
        runs = check.runs(seen.scenario.inputs, controls)
        return [int(bits(wrong.output.of({**seen.original, **data})).flat[wrong.worst[1]]) for _, data in runs]

    plain = values(0)
    for site in sites:
        reaches = any(values(number) != plain for number in {numbers[at] for at in site.original})
        yield site, True if reaches else False if tracer.suspects.spoiled.issuperset(site.original) else None
