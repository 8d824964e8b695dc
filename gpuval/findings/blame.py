"""Names the source line, and the pass, that is at fault for a wrong element.

`findings/explain.py` calls this for the witness. A line is *confirmed* in one of two ways: it is the only changed line
that ran, or one of its instructions, made to compute as in the rewrite, gives the wrong value (see `culprits.py`). Any
other line is a guess. It comes from a graft that proved less, from `likely_edits.py`, from reversing each compare of
the original, from the first value that the rewrite lacks, or from setting one site after another to fixed numbers until
the element moves.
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
from gpuval.findings.culprits import Leads, Proof, align, are_alike
from gpuval.findings.likely_edits import choose_nearest_change, guess_in_common_form, guess_wrong_variable
from gpuval.findings.source_edits import SourceEdits, line_of
from gpuval.instrument.definedness import MORE_STAND_INS, STAND_INS, Screening
from gpuval.instrument.entry import validated
from gpuval.instrument.influence import Influence
from gpuval.instrument.mutants import Mutant, MutantCopy, Mutation, set_to
from gpuval.instrument.mutation_points import can_mutate
from gpuval.instrument.probes import INSIDE, NAN, ZERO
from gpuval.instrument.trace import Trace
from gpuval.pairs.entry_points import EntryPointPair, LiveSite
from gpuval.pairs.modules import little_endian
from gpuval.passes.sites.site import Site
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.analysis.pointers import ALL_CHAINS
from gpuval.spirv.analysis.relations import COMPARES
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.tools.validation import validate
from gpuval.verdict.element_class import ElementClass

MAX_SUSPECTS = 64  # each costs a few runs
FEW_LINES = 3  # among more changed lines, the first is not worth a guess
_MAX_COMPARES = 256  # each costs one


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


class Blame(NamedTuple):
    """A source line, or "" for none, and how sure it is."""

    location: str = ""
    is_guess: bool = False


def list_changed_lines(uses: Sequence[Use], screenings: Sequence[Screening]) -> list[str]:
    """Return the location of all the changed code that ran, each line once. A change with no known line gives ""."""
    locations = []
    for use, screening in zip(uses, screenings, strict=False):
        ran = screening.trace.origins() if screening.trace else None
        for live in use.pair.sites:
            if ran is None or not live.original or not ran.isdisjoint(live.original):
                locations += _locate_site(use.pair, live)
    return list({line_of(location): location for location in reversed(locations)}.values())[::-1]


def _locate_site(pair: EntryPointPair, site: LiveSite) -> list[str]:
    """Return the locations of a site in the original. New code has those of the rewrite."""
    old, new = _locate_code(pair.original.flow, site.original), _locate_code(pair.rewrite.flow, site.rewrite)
    if not old:
        return new or [""]
    has_new_lines = len(set(map(line_of, new))) > len(set(map(line_of, old)))
    return [*old, ""] if has_new_lines else old


def _locate_code(flow: Flow, origins: Sequence[int]) -> list[str]:
    """Return the locations of some instructions. Loads count only alone, as one is easily taken for its neighbour."""
    code = [flow.live_code[origin] for origin in origins if origin in flow.live_code]
    code = [each for each in code if each.opcode != Op.Label]
    computing = [each for each in code if each.opcode not in (Op.Load, *ALL_CHAINS)]
    return [flow.ctx.location(each) for each in computing or code]


def blame_by_elimination(uses: Sequence[Use], screenings: Sequence[Screening]) -> Blame | None:
    """Return the one edited line behind all the changed code that ran, or None if there is no such line."""
    lines = list_changed_lines(uses, screenings)
    if len(lines) == 1 and lines[0]:
        return _move_to_edit(uses, Blame(lines[0]))
    changed = [use.pair for use in uses if use.pair.runs_changed_code]
    if len(changed) != 1 or not (edits := _read_edits(changed[0])).only_edit:
        return None
    # The sources differ in one line. That is the cause unless a compiler or a pass changed other lines too.
    old, new = align(changed[0].original.flow, changed[0].rewrite.flow).list_unlike_lines()
    if old:
        is_behind_all = len(new) <= len(old) and all(edits.find_edits_behind([line]) for line in old)
    else:
        is_behind_all = set(map(line_of, new)) == {edits.only_edit}
    return Blame(edits.only_edit) if is_behind_all else None


def _read_edits(pair: EntryPointPair) -> SourceEdits:
    return SourceEdits(pair.original.flow.ctx.module, pair.rewrite.flow.ctx.module)


def _move_to_edit(uses: Sequence[Use], blame: Blame, in_constant: bool = True) -> Blame:
    """Move the blame from a line whose text is unchanged to the edit behind it, such as that of a macro.

    Without `in_constant`, the change is known not to be that of a number.
    """
    for use in uses:
        edits = _read_edits(use.pair)
        may_be_edited = edits.lacks_new_source and not use.pair.modules.rewrite.stages
        if may_be_edited and edits.may_come_from_definition(blame.location, in_constant):
            return blame._replace(is_guess=True)
        if not blame.location and edits.only_edit:
            return Blame(edits.only_edit, is_guess=True)
        behind = edits.find_edits_behind([blame.location])
        if line_of(blame.location) in (*behind, edits.only_edit):
            return blame
        if behind:
            return Blame(behind[0], is_guess=blame.is_guess or len(behind) > 1)
        if edits.has_edits:  # they may act from afar, as through an #if, or a compiler may be at fault
            return Blame(edits.only_edit or blame.location, is_guess=True)
    return blame


def blame_among_many(sighting: Sighting, leads: Leads) -> Blame:
    """Return the line to name where several changed lines ran. `leads` are what the search with grafts found."""
    culprit, in_constant = leads.culprit, True
    if culprit and culprit.proof is Proof.CONFIRMED:
        blame, in_constant = Blame(culprit.location), culprit.pair.takes_other_constants
    else:
        blame = Blame(next(filter(None, _list_guesses(sighting, leads)), ""), is_guess=True)
    blame = _move_to_edit(sighting.seen.scenario.workload.uses, blame, in_constant)
    return blame if blame.location else Blame()


def _list_guesses(sighting: Sighting, leads: Leads) -> Iterator[str]:
    """Yield the line that each way of guessing gives, or "", with the better ways first."""
    seen, elements, found = sighting.seen, sighting.elements, sighting.differing
    culprit, alike = leads.culprit, are_alike(seen.scenario.workload)
    if found and not alike:
        yield guess_wrong_variable(leads, seen, worst_first(found)[0])
        yield guess_in_common_form(leads, seen, worst_first(found)[0])
    if culprit and culprit.proof is Proof.GIVES_WRONG_VALUE and culprit.pair.starts_here:
        yield culprit.location
    if not alike:
        yield _find_one_of_few_unlike_lines(seen.scenario.workload.uses)
    if found and elements.unexplained and not alike:
        yield _find_reversed_compare(seen, worst_first(found)[0])
    if not alike:
        yield leads.first_missing
    if culprit and (alike or culprit.proof is Proof.GIVES_WRONG_VALUE):
        yield culprit.location
    yield elements.undefined_at or ""
    if found and alike:
        yield _find_line_that_reaches(seen, elements.kind, found)


def _find_one_of_few_unlike_lines(uses: Sequence[Use]) -> str:
    """Return the first line that compiled otherwise, if few did. A new branch leaves two modules hard to align."""
    for use in uses:
        old, new = align(use.pair.original.flow, use.pair.rewrite.flow).list_unlike_lines()
        if (old or new) and "" not in (*old, *new) and max(len(old), len(new)) <= FEW_LINES:
            return (old if len(old) >= len(new) else new)[0]
    return ""


def _find_reversed_compare(seen: Observation, wrong: Difference) -> str:
    """Return the line of the compare that, reversed in the original, makes an output the most like the rewrite's.

    An optimiser may negate a compare or fold it away, and it then has no counterpart.
    """
    for use, screening in zip(seen.scenario.workload.uses, seen.screenings, strict=False):
        flow, ran = use.pair.original.flow, screening.trace.origins() if screening.trace else set()
        compares = [each for each in flow.code if each.opcode in COMPARES and each.origin in ran][:_MAX_COMPARES]
        if not compares:
            continue
        with suppress(GpuvalError):
            influence = mutate_original(seen, use, compares)
            plain = wrong.output.of({**seen.original, **influence.plain})
            mutants = [Mutant(Mutation(integer_offset=1), [each.origin or 0]) for each in compares]
            runs = (wrong.output.of({**seen.original, **data}) for data in influence.outputs_with(mutants))
            if location := choose_nearest_change(
                wrong, plain, zip(map(flow.ctx.location, compares), runs, strict=True)
            ):
                return location
    return ""


def _find_line_that_reaches(seen: Observation, kind: ElementClass, found: Sequence[Difference]) -> str:
    """Return the line of the likeliest site that ran and can reach the worst element, or "" if there is none."""
    worst = worst_first(found)[0]
    untested = ""  # the first line for which running could not tell
    for use, screening in zip(seen.scenario.workload.uses, seen.screenings, strict=True):
        suspects = _rank_sites(use, screening.trace, kind)[:MAX_SUSPECTS] if screening.trace else []
        if not suspects:
            continue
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
