"""Makes scenarios of inputs whose values were fixed beforehand, and finds their outputs by name."""

from collections.abc import Sequence

from gpuval.compare.arrays import Tolerance
from gpuval.engine.differences import Output, make_output
from gpuval.engine.scenario import GeneratedWorkload, Scenario
from gpuval.engine.sources.base import CheckedShader
from gpuval.goldens.staging import Staged, members_of
from gpuval.harness.job_builder import JobBuilder
from gpuval.harness.module_names import VERTEX
from gpuval.instrument.entry import InstrumentedEntry
from gpuval.pairs.entry_points import EntryPointPair


def make_scenarios(
    staged: Sequence[Staged],
    tolerance: Tolerance,
    traced: bool,
    given: bool,
    follows_selects: bool = False,
    vertex: EntryPointPair | None = None,
) -> list[Scenario]:
    """Return a scenario for each input. Inputs with one JobBuilder share a workload, and so its compiled copies.

    Only with `traced` are they screened. `follows_selects` also records which way each select went. `vertex` is
    the case's
    vertex shader, if that is under test too.
    """
    workloads: dict[JobBuilder, GeneratedWorkload] = {}
    for each in staged:
        pair, builder = each.pair, each.builder
        if builder in workloads:
            continue
        drawn_with = vertex if builder.pins.vertex else None
        entry = None
        if traced or drawn_with:
            entry = InstrumentedEntry(pair.original, pair.rewrite, builder.launches, steering=follows_selects)
        workloads[builder] = GeneratedWorkload(pair, builder, entry, tolerance, vertex=drawn_with)
    return [Scenario(workloads[each.builder], each.inputs, given) for each in staged]


def find_vertex_under_test(subject: CheckedShader) -> EntryPointPair | None:
    """Return the vertex entry point that a case draws with, if the passes changed it."""
    return next(iter(subject.pairs.get(VERTEX, ())), None)


def find_named_outputs(staged: Staged) -> dict[str, Output]:
    """Return the outputs of an input's Job, by the names that records know them by. They have no tolerance."""
    return {
        name: make_output(staged.builder, member.block, member.field)
        for name, member in members_of(staged.builder).items()
        if member.block.output
    }
