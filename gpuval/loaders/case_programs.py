"""Sets up the draw of a case whose two stages are judged as one program, since its picture is the main evidence."""

import dataclasses

import numpy as np
from msgspec.structs import replace

from gpuval.cases.case import Case
from gpuval.compare.arrays import Tolerance
from gpuval.harness.job_builder import JobBuilder, flow_of, runnable_entries
from gpuval.harness.resources.pins import names
from gpuval.loaders.members import list_inputs
from gpuval.pairs.linking import changes_clipping
from gpuval.pairs.modules import ModulePair
from gpuval.pairs.whole_triangles import keep_whole_triangles
from gpuval.spirv.edit.context import Context
from gpuval.spirv.ir.binary import read_module

_VERTICES = 1536  # few random triangles lie wholly in view
_EDGE_PIXELS = 3  # clipping makes new corners, which a device snaps to its grid, and that moves the edges a little
_EDGES_NOTE = f"the rewrite changes how triangles are clipped, so {_EDGE_PIXELS} pixels of each picture may differ"


def prepare_program(case: Case, bound: ModulePair, vertex: ModulePair, usual: Tolerance) -> tuple[Case, ModulePair]:
    """Return the case and its vertex shader as they are to be bound. `bound` is the program with the case as it was."""
    tolerance = case.tolerance or usual
    if changes_clipping(vertex) and tolerance.outliers < _EDGE_PIXELS:
        case = dataclasses.replace(case, tolerance=dataclasses.replace(tolerance, outliers=_EDGE_PIXELS))
        vertex = replace(vertex, notes=(*vertex.notes, _EDGES_NOTE))
    if not _leaves_triangles_open(case, bound):
        return case, vertex
    return dataclasses.replace(case, vertices=_VERTICES), keep_whole_triangles(vertex)


def has_own_triangles(case: Case, bound: ModulePair) -> bool:
    """Tell whether a program is drawn with other triangles than its case is when no rewrite links its stages."""
    return bound.is_linked and bound.pins.vertices != case.vertices


def _leaves_triangles_open(case: Case, bound: ModulePair) -> bool:
    """Tell whether generated attributes place the triangles, so that any number of them can be drawn."""
    ctx = Context(read_module(bound.original))
    builder = JobBuilder(flow_of(ctx, runnable_entries(ctx, bound.pins)[0], bound.pins), bound.pins)
    attributes = [name for member in list_inputs(builder) if member.role == "attribute" for name in names(member)]
    is_given = any(isinstance(value, np.ndarray) and value.size > 1 for value in map(case.inputs.get, attributes))
    return bool(attributes) and not (case.vertices or is_given)
