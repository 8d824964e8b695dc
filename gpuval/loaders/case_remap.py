"""Gathers what a case says of a rewrite whose application changes with it."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from gpuval.cases.case import Case
from gpuval.harness.job_builder import JobBuilder, flow_of, runnable_entries
from gpuval.harness.resources.pins import names
from gpuval.loaders.members import list_inputs
from gpuval.loaders.shaders import load_pair
from gpuval.pairs.remap.fitting import NO_HOST_CHANGES, HostChanges
from gpuval.spirv.edit.context import Context
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.reflect.places import Remap, join_remaps
from gpuval.spirv.tools.options import BuildOptions


def find_host_changes(case: Case, name: str, build: BuildOptions, shared: Remap | None) -> tuple[Case, HostChanges]:
    """Return the case's mapping over the run's, and the case without those of its inputs that only a rewrite has.

    With a vertex shader, a name may be of either stage, so none is required to be this shader's.
    """
    remap = join_remaps(shared, case.remap)
    if remap is None:
        return case, NO_HOST_CHANGES
    if case.vertex:
        return case, HostChanges(remap)
    known = set(_list_input_names(case, name, build)) if case.inputs else set()
    new = {
        key: tuple(value.ravel().tolist())
        for key, value in case.inputs.items()
        if key not in known and isinstance(value, np.ndarray)
    }
    case = dataclasses.replace(case, inputs={key: value for key, value in case.inputs.items() if key not in new})
    return case, HostChanges({**remap, **new}, required=frozenset({*(case.remap or ()), *new}))


def _list_input_names(case: Case, name: str, build: BuildOptions) -> Iterator[str]:
    ctx = Context(read_module(load_pair(name, case.shader, None, (), build, (name, name)).original))
    for entry in runnable_entries(ctx):
        blank = JobBuilder(flow_of(ctx, entry))
        for member in (*list_inputs(blank), *blank.sizing_constants):
            yield from (*names(member), *member.block.aliases)
