"""The three ways to draw. Each gives the vertices, and the pipeline gives the state."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple, get_args

import numpy as np
from msgspec.structs import replace

from gpuval.base.errors import InputError
from gpuval.cases.amber.datatypes import format_type
from gpuval.cases.amber.script import ScriptPipeline
from gpuval.cases.amber.timeline import Timeline, shader_of
from gpuval.cases.amber.words import Words, outside, quoted
from gpuval.runtime.job import Attribute, Draw, IndexType, Indices, Topology

MAX_VERTICES = 1 << 22  # that the host makes for one draw
TOPOLOGIES: dict[str, Topology] = {name.upper(): name for name in get_args(Topology)}
_INDEX_TYPES: dict[int, IndexType] = {1: "UINT8", 2: "UINT16", 4: "UINT32"}
_UNSUPPORTED_TOPOLOGIES = (
    "PATCH_LIST",
    *(f"{shape}_{order}_WITH_ADJACENCY" for shape in ("LINE", "TRIANGLE") for order in ("LIST", "STRIP")),
    # Amber also takes OpenGL's names.
    *("GL_POINTS", "GL_LINES", "GL_LINE_STRIP", "GL_TRIANGLES", "GL_TRIANGLE_STRIP", "GL_TRIANGLE_FAN", "GL_PATCHES"),
    *(f"GL_{shape}_ADJACENCY" for shape in ("LINES", "LINE_STRIP", "TRIANGLES", "TRIANGLE_STRIP")),
)
_STRIP = [(0, 1), (0, 0), (1, 1), (1, 0)]
_CELL = [(1, 1), (0, 1), (0, 0), (1, 1), (0, 0), (1, 0)]


class Vertices(NamedTuple):
    """The vertex input of one draw: topology, vertex count and attributes."""

    topology: Topology
    total: int
    attributes: tuple[Attribute, ...]
    first: int = 0
    instances: tuple[int, int] = (0, 1)  # the first, and how many
    indices: Indices | None = None


Geometry = Callable[[Timeline], Vertices]


def draw(pipeline: ScriptPipeline, geometry: Geometry, timeline: Timeline) -> None:
    if "fragment" not in pipeline.shaders:
        raise outside("a draw with no fragment shader")
    topology, count, attributes, first, (first_instance, instances), indices = geometry(timeline)
    if not count:
        return
    vertex, fragment = (shader_of(pipeline.shaders[stage]) for stage in ("vertex", "fragment"))
    push, bindings = timeline.push(pipeline), timeline.bindings(pipeline)
    targets = tuple(
        replace(each, image=timeline.use(each.image, True, True), blend=pipeline.blend)
        for each in pipeline.targets.values()
    )
    step = Draw(vertex, fragment, bindings, targets, pipeline.size, count, topology, attributes, push=push)
    step = replace(step, first_vertex=first, instances=instances, first_instance=first_instance, indices=indices)
    timeline.steps.append(_with_tests(replace(step, rasteriser=pipeline.rasteriser), pipeline, timeline))


def _with_tests(step: Draw, pipeline: ScriptPipeline, timeline: Timeline) -> Draw:
    """Add the depth and stencil tests. As in Vulkan, one that has no buffer always passes."""
    if not pipeline.depth:
        return step
    writes = pipeline.tests_depth and pipeline.writes_depth
    test = pipeline.depth_test if pipeline.tests_depth else "always"
    faces = (
        pipeline.stencil_faces
        if pipeline.tests_stencil and timeline.script.stores[pipeline.depth].has_stencil
        else None
    )
    if test == "always" and not writes and not faces and not pipeline.rasteriser.depth_bias:
        return step
    image = timeline.use(pipeline.depth, True, True)
    return replace(step, depth=image, depth_test=test, depth_write=writes, stencil_faces=faces)


def _rectangles(words: Words, pipeline: ScriptPipeline, grid: bool) -> Geometry:
    if len(pipeline.attributes) > (not grid):
        raise InputError(f"the pipeline has VERTEX_DATA that {'DRAW_GRID' if grid else 'DRAW_RECT'} cannot feed")
    position = words.after("POS", words.number), words.number()
    size = words.after("SIZE", words.number), words.number()
    cells = (words.after("CELLS", words.positive), words.positive()) if grid else (1, 1)
    _check_count(len(_CELL) * cells[0] * cells[1])

    @cache
    def vertices(timeline: Timeline) -> Vertices:
        # In 32 bits and in Amber's order, so that the same pixels are covered.
        rows, columns = np.mgrid[: cells[1], : cells[0]]
        corners = np.stack([columns, rows], axis=-1).reshape(-1, 1, 2) + (_CELL if grid else _STRIP)
        with np.errstate(all="ignore"):
            start, extent, frame, counts = np.array([position, size, pipeline.size, cells], np.float32)
            points = start / frame * 2 - 1 + extent / frame * 2 / counts * corners.astype(np.float32)
        attribute = Attribute(0, timeline.constant(points.tobytes()), "R32G32_SFLOAT", 8)
        return Vertices("triangle_list" if grid else "triangle_strip", points.size // 2, (attribute,))

    return vertices


def _array(words: Words, pipeline: ScriptPipeline) -> Geometry:
    topology = words.after("AS", partial(words.choice, TOPOLOGIES, _UNSUPPORTED_TOPOLOGIES))
    table = dict.fromkeys(("START_IDX", "COUNT", "START_INSTANCE", "INSTANCE_COUNT"), words.integer)
    given = words.options(table | {"INDEXED": lambda: True})
    instances = given.get("START_INSTANCE", 0), given.get("INSTANCE_COUNT", 1)
    if not pipeline.attributes or ("INDEXED" in given and not pipeline.indices):
        raise InputError("the pipeline lacks VERTEX_DATA or INDEX_DATA")
    indices, start = pipeline.indices if "INDEXED" in given else None, given.get("START_IDX", 0)
    attributes = list(pipeline.attributes.values())

    @cache
    def checked_indices(timeline: Timeline, name: str, count: int) -> IndexType:
        store = timeline.script.stores[name]
        column, *more = store.type.columns(store.initial(), store.count)
        if more or column.dtype.kind == "f" or column.itemsize != store.type.size or column.itemsize > 4:
            raise InputError(f"{quoted(name)} does not hold indices of 8, 16 or 32 bits")
        last = int(column.view(f"u{column.itemsize}")[start : start + count].max(initial=0))
        for attribute in attributes:
            if not attribute.per_instance:
                _check_vertex(timeline, attribute, last)
        return _INDEX_TYPES[column.itemsize]

    def vertices(timeline: Timeline) -> Vertices:
        available = timeline.script.stores[indices or attributes[0].buffer].count - start
        if not 0 <= (count := given.get("COUNT", available)) <= available:
            raise InputError("START_IDX and COUNT reach past the buffer's end")
        bound = tuple(replace(each, buffer=timeline.use(each.buffer, False)) for each in attributes)
        if not indices:
            return Vertices(TOPOLOGIES[topology], count, bound, start, instances)
        buffer = timeline.use(timeline.as_declared(indices, "indices").name, False)
        order = Indices(buffer, checked_indices(timeline, indices, count), start)
        return Vertices(TOPOLOGIES[topology], count, bound, 0, instances, order)

    return vertices


def _check_count(vertices: int) -> None:
    if vertices > MAX_VERTICES:
        raise InputError(f"the draw is over the limit of {MAX_VERTICES:,} vertices")


def _check_vertex(timeline: Timeline, attribute: Attribute, vertex: int) -> None:
    store = timeline.script.stores[attribute.buffer]
    if (
        attribute.offset + attribute.stride * vertex + format_type(attribute.format).size
        > store.count * store.type.size
    ):
        raise InputError(f"{quoted(attribute.buffer)} has no vertex {vertex:,}")


GEOMETRIES: dict[str, Callable[[Words, ScriptPipeline], Geometry]] = {
    "DRAW_RECT": partial(_rectangles, grid=False),
    "DRAW_GRID": partial(_rectangles, grid=True),
    "DRAW_ARRAY": _array,
}
