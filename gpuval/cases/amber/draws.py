"""The three ways to draw. Each gives vertices to a Job's one plain kind of draw."""

from collections.abc import Callable
from functools import cache, partial
from typing import Literal, NamedTuple

import numpy as np
from msgspec.structs import replace

from gpuval.base.errors import InputError
from gpuval.cases.amber.datatypes import Array, format_type
from gpuval.cases.amber.script import ScriptPipeline
from gpuval.cases.amber.timeline import Timeline, shader_of
from gpuval.cases.amber.words import Words, outside, quoted
from gpuval.runtime.job import Attribute, Draw

MAX_VERTICES = 1 << 22  # that the host makes for one draw
Topology = Literal["triangle_list", "triangle_strip", "point_list"]
TOPOLOGIES: dict[str, Topology] = {
    "TRIANGLE_LIST": "triangle_list",
    "TRIANGLE_STRIP": "triangle_strip",
    "POINT_LIST": "point_list",
    "TRIANGLE_FAN": "triangle_list",
}
_UNSUPPORTED_TOPOLOGIES = (
    *("LINE_LIST", "LINE_STRIP", "PATCH_LIST"),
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


Geometry = Callable[[Timeline], Vertices]


def draw(pipeline: ScriptPipeline, geometry: Geometry, timeline: Timeline) -> None:
    if "fragment" not in pipeline.shaders:
        raise outside("a draw with no fragment shader")
    topology, count, attributes, first, (first_instance, instances) = geometry(timeline)
    if not count:
        return
    vertex, fragment = (shader_of(pipeline.shaders[stage]) for stage in ("vertex", "fragment"))
    push, bindings = timeline.push(pipeline), timeline.bindings(pipeline)
    targets = tuple(replace(each, image=timeline.use(each.image, True, True)) for each in pipeline.targets.values())
    depth = timeline.use(pipeline.depth, True, True) if pipeline.depth and pipeline.writes_depth else None
    step = Draw(vertex, fragment, bindings, targets, pipeline.size, count, topology, attributes, depth, push)
    numbered = replace(step, first_vertex=first, instances=instances, first_instance=first_instance)
    timeline.steps.append(replace(numbered, depth_test=pipeline.depth_test))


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
    def gathered(timeline: Timeline, count: int) -> Vertices:
        _check_count(3 * count)
        order = _indices(timeline, indices)[start : start + count] if indices else np.arange(start, start + count)
        if topology == "TRIANGLE_FAN":
            order = np.stack(np.broadcast_arrays(order[1:-1], order[2:], order[:1]), axis=1).ravel()
        timeline.renumbered[pipeline.shaders["vertex"].module] = timeline.place
        return Vertices(TOPOLOGIES[topology], len(order), tuple(_gather(timeline, each, order) for each in attributes))

    def vertices(timeline: Timeline) -> Vertices:
        available = timeline.script.stores[indices or attributes[0].buffer].count - start
        if not 0 <= (count := given.get("COUNT", available)) <= available:
            raise InputError("START_IDX and COUNT reach past the buffer's end")
        if indices or topology == "TRIANGLE_FAN":
            if not count:
                return Vertices(TOPOLOGIES[topology], 0, ())
            for name in (*(each.buffer for each in attributes), *filter(None, [indices])):
                timeline.as_declared(name, "the vertices of a fan or an indexed draw")
            return gathered(timeline, count)._replace(instances=instances)
        bound = tuple(replace(each, buffer=timeline.use(each.buffer, False)) for each in attributes)
        return Vertices(TOPOLOGIES[topology], count, bound, start, instances)

    return vertices


def _check_count(vertices: int) -> None:
    if vertices > MAX_VERTICES:
        raise InputError(f"the draw is over the limit of {MAX_VERTICES:,} vertices")


def _indices(timeline: Timeline, name: str) -> Array:
    store = timeline.script.stores[name]
    column, *more = store.type.columns(store.initial(), store.count)
    if more or column.dtype.kind == "f" or column.itemsize > 4:
        raise InputError(f"{quoted(name)} does not hold indices of 8, 16 or 32 bits")
    return column.view(f"u{column.itemsize}").astype(np.int64)


def _gather(timeline: Timeline, attribute: Attribute, order: Array) -> Attribute:
    data, size = timeline.script.stores[attribute.buffer].initial(), format_type(attribute.format).size
    last = int(order.max(initial=0))
    if attribute.offset + attribute.stride * last + size > len(data):
        raise InputError(f"{quoted(attribute.buffer)} has no vertex {last:,}")
    records = np.ndarray((last + 1, size), np.uint8, data, attribute.offset, (attribute.stride, 1))
    return replace(attribute, buffer=timeline.constant(records[order].tobytes()), stride=size, offset=0)


GEOMETRIES: dict[str, Callable[[Words, ScriptPipeline], Geometry]] = {
    "DRAW_RECT": partial(_rectangles, grid=False),
    "DRAW_GRID": partial(_rectangles, grid=True),
    "DRAW_ARRAY": _array,
}
