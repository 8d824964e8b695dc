"""Guesses the edited line between two unlike modules, where no graft was confirmed. `blame.py` ranks these guesses.

Each stays a guess even if running bears it out. An optimiser merges the code of several lines, and a value that is
stored on one line and used on another may have been changed on either.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from operator import itemgetter

from gpuval.base.errors import GpuvalError
from gpuval.compare.arrays import Array, mismatches
from gpuval.engine.differences import FAR_OFF, Difference
from gpuval.engine.observation import Observation
from gpuval.findings.common_form import find_common_form
from gpuval.findings.culprits import (
    BothVersions,
    Leads,
    Proof,
    align,
    compare_with_wrong_value,
    search_shaders,
    try_pairs,
)
from gpuval.harness.job_builder import flow_of
from gpuval.harness.resources.pins import Pins
from gpuval.instrument.departure.counterparts import Counterparts, PairedSteps
from gpuval.instrument.departure.grafts import GraftedCopy
from gpuval.instrument.departure.matching import match_replacements
from gpuval.instrument.departure.other_variables import VariableSwaps, list_swaps
from gpuval.instrument.departure.sides import ComparedSide
from gpuval.instrument.entry import validated
from gpuval.pairs.entry_points import same_entry
from gpuval.spirv.analysis.pointers import ALL_CHAINS
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.binary import read_module, write_module

_SHARE_OF_MISSES = 0.05  # of the wrong elements, that an edit may leave unexplained


def choose_nearest_change(wrong: Difference, plain: Array, changed: Iterable[tuple[str, Array]]) -> str:
    """Return the location of the change that gives the wrong value, and an output that is the most like the rewrite's.

    `plain` has the values of the output with no change, and `changed` has each change's location and values.
    """
    misses = (
        (int(mismatches(wrong.rewrite, values, FAR_OFF).sum()), location)
        for location, values in changed
        if compare_with_wrong_value(wrong, plain, values) is Proof.GIVES_WRONG_VALUE
    )
    return min(misses, key=itemgetter(0), default=(0, ""))[1]


def guess_wrong_variable(leads: Leads, seen: Observation, wrong: Difference) -> str:
    """Return the line of a load that gives the wrong value if it reads another variable, or ""."""
    for shader, steps in leads.logs:
        ours = shader.ours
        if not (swaps := list_swaps(ours.flow.ctx, steps)):
            continue
        with suppress(GpuvalError):
            copy = validated(GraftedCopy(ours.flow, ours.launch, VariableSwaps, swaps))
            runs = (
                wrong.output.of({**seen.original, **data}) for data in copy.run_each(ours.run, seen.scenario.inputs)
            )
            plain, is_defined = next(runs), ~wrong.output.any_byte(seen.ignored)
            most_misses = _SHARE_OF_MISSES * (mismatches(wrong.rewrite, plain, FAR_OFF) & is_defined).sum()
            # One element may get the wrong value by chance, but the true edit gives the whole output.
            fitting = (
                (ours.flow.ctx.location(swap.load), values)
                for swap, values in zip(swaps, runs, strict=True)
                if (mismatches(wrong.rewrite, values, FAR_OFF) & is_defined).sum() <= most_misses
            )
            if location := choose_nearest_change(wrong, plain, fitting):
                return location
    return ""


def guess_in_common_form(leads: Leads, seen: Observation, wrong: Difference) -> str:
    """Return the line at which the modules part once both are optimised, or "" if that does not tell."""
    for shader, steps in leads.logs:
        with suppress(GpuvalError):
            if location := _guess_in_shader(shader, steps, seen, wrong):
                return location
    return ""


def _guess_in_shader(shader: BothVersions, steps: PairedSteps, seen: Observation, wrong: Difference) -> str:
    if not (optimised := _optimise(shader)):
        return ""
    flow = optimised.ours.flow
    changed = align(flow, optimised.theirs.flow).list_changed()
    code = [each for each in flow.code if each in changed]
    computing = [each for each in code if each.opcode not in (Op.Phi, Op.Load, *ALL_CHAINS)]
    lines = list(dict.fromkeys(map(flow.ctx.location, computing or code)))
    if not lines:
        return ""
    logged = optimised.log(seen, wrong)
    if logged and (location := _find_folded_code(shader, steps, _pair_changed(optimised, logged.pair()), seen, wrong)):
        return location
    if len(lines) == 1:
        return lines[0]
    culprit, first_missing, _ = search_shaders([optimised], seen, wrong)
    if culprit and culprit.proof >= Proof.GIVES_WRONG_VALUE and culprit.location in lines:
        return culprit.location
    return first_missing if first_missing in lines else ""


def _pair_changed(shader: BothVersions, steps: PairedSteps) -> list[Counterparts]:
    ours, theirs = shader.ours, shader.theirs
    return steps.pair_by_structure(
        match_replacements(align(ours.flow, theirs.flow).origins(), ours.slots, theirs.slots)
    )


def _find_folded_code(
    shader: BothVersions, steps: PairedSteps, changed: Iterable[Counterparts], seen: Observation, wrong: Difference
) -> str:
    """Return the line of the original's code that the optimiser turned into a changed phi or a changed constant."""
    pairs = [pair for each in changed for pair in steps.pair_with_folded(each)]
    culprits = try_pairs(shader, pairs, seen, wrong)
    return next((each.location for each in culprits if each.proof is Proof.GIVES_WRONG_VALUE), "")


def _optimise(shader: BothVersions) -> BothVersions | None:
    """Return a shader in the common form of its two modules, if they have one."""

    def with_module(side: ComparedSide, binary: bytes) -> ComparedSide:
        ctx, old = Context(read_module(binary)), side.flow
        return replace(side, flow=flow_of(ctx, same_entry(ctx, old.interface.entry), Pins(spec=old.layout.spec)))

    if not (form := find_common_form(*(write_module(side.flow.ctx.module) for side in (shader.ours, shader.theirs)))):
        return None
    return BothVersions(with_module(shader.ours, form.original), with_module(shader.theirs, form.rewrite))
