"""Loads the vertex shader that a case draws its fragment shader with, and counts the vertices of a vertex case."""

import dataclasses
from collections.abc import Mapping
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from gpuval.cases.case import Case
from gpuval.harness.job_builder import JobBuilder, flow_of, runnable_entries
from gpuval.harness.resources.pins import Pins, names
from gpuval.harness.stages.fragment import USUAL_VERTICES
from gpuval.loaders.members import list_inputs, list_outputs
from gpuval.loaders.shaders import load_pair
from gpuval.pairs.modules import ModulePair
from gpuval.pairs.remap.fitting import HostChanges
from gpuval.spirv.edit.context import Context
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.reflect.places import Remap
from gpuval.spirv.tools.options import BuildOptions

_Setting = TypeVar("_Setting")


def load_vertex_shader(case: Case, name: str, build: BuildOptions, remap: Remap | None) -> ModulePair | None:
    """Load the vertex shader that a case names, with its rewrite. Its varyings are left as the rewrite has them."""
    if not case.vertex:
        return None
    build, called = dataclasses.replace(build, entry="", stage="vert"), ("the vertex shader", "its rewrite")
    host = HostChanges(remap, is_linked=True)
    return replace(
        load_pair(called[0], case.vertex, case.vertex_rewrite, case.passes, build, called, host=host), name=name
    )


def count_given_vertices(case: Case, blank: JobBuilder) -> int | None:
    """Return how many rows a given attribute or an expected output has, if the case gives one for each vertex."""
    given = {**case.expect, **case.inputs}
    for member in list_inputs(blank) + list_outputs(blank):
        if member.role not in ("attribute", "target"):
            continue
        for name in names(member):
            value = given.get(name)
            if isinstance(value, np.ndarray) and value.ndim == len(member.field.shape):
                vertex_axis = max(member.field.grid, 1) - 1  # the instances come before it
                return int(value.shape[vertex_axis])
    return None


def bind_vertex_shader(modules: ModulePair, given: ModulePair | None) -> ModulePair | None:
    """Return the vertex shader as one to be checked by itself, with those of the case's values that it reads.

    If the case gives none, that is the vertex entry point in the fragment shader's own module, if there is one.
    """
    alone = Pins(stage="vertex")
    if not given:
        has_one = runnable_entries(Context(read_module(modules.original)), alone)
        return (
            ModulePair(modules.name, modules.original, modules.rewrite, alone, is_remapped=modules.is_remapped)
            if has_one
            else None
        )
    ctx = Context(read_module(given.original))
    entry = runnable_entries(ctx, alone)[0]
    alone = replace(alone, entry=entry.name, vertices=modules.pins.vertices or USUAL_VERTICES)
    blank = JobBuilder(flow_of(ctx, entry), alone)
    known = {name for member in list_inputs(blank) for name in (*names(member), member.block.name)}

    def keep_known(by_name: Mapping[str, _Setting]) -> dict[str, _Setting]:
        return {name: value for name, value in by_name.items() if name in known}

    def narrow(pins: Pins) -> Pins:
        return replace(
            alone,
            values=keep_known(pins.values),
            ranges=keep_known(pins.ranges),
            sizes=keep_known(pins.sizes),
            formats=keep_known(pins.formats),
            filter=pins.filter,
            point=pins.point,
        )

    pair = modules if given.original == modules.original else given
    return replace(pair.with_pins(map(narrow, modules.all_pins)), name=modules.name, tolerances={})
