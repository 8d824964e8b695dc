"""Reads the commands that act. Each gives an Action, which is played once all sizes are known."""

from collections.abc import Callable
from functools import partial

from gpuval.base.errors import InputError
from gpuval.cases.amber.datatypes import convert
from gpuval.cases.amber.draws import GEOMETRIES, draw
from gpuval.cases.amber.expectations import (
    DISTANCES,
    ORDERINGS,
    Equal,
    ExpectPixels,
    ExpectValues,
    Near,
    Slack,
    Vacuous,
)
from gpuval.cases.amber.script import Script, ScriptPipeline, Store
from gpuval.cases.amber.timeline import Timeline, shader_of
from gpuval.cases.amber.words import Number, Words, is_number, outside, quoted, to_number
from gpuval.runtime.job import Dispatch

Action = Callable[[Timeline], None]


def _run(script: Script, words: Words) -> Action:
    if words.accept("TIMED_EXECUTION"):
        script.notes.append(f"line {words.place.line}: TIMED_EXECUTION runs, but is not timed")
    pipeline = words.known(script.pipelines, "pipeline")
    if pipeline.graphics:
        return partial(draw, pipeline, GEOMETRIES[words.choice(GEOMETRIES)](words, pipeline))
    groups = words.integer(), words.integer(), words.integer()

    def dispatch(timeline: Timeline) -> None:
        if all(groups):
            push, bindings = timeline.push(pipeline), timeline.bindings(pipeline)
            timeline.steps.append(Dispatch(shader_of(pipeline.shaders["compute"]), bindings, groups, push))

    return dispatch


def _graphics(script: Script, words: Words) -> ScriptPipeline:
    if not (pipeline := words.known(script.pipelines, "pipeline")).graphics:
        raise InputError("it takes a graphics pipeline")
    return pipeline


def _clear_colour(script: Script, words: Words) -> Action:
    pipeline = _graphics(script, words)
    red, green, blue, alpha = (words.integer(0, 255) / 255 for _ in range(4))
    return lambda timeline: timeline.colours.update({pipeline: (red, green, blue, alpha)})


def _clear_depth(script: Script, words: Words) -> Action:
    pipeline, depth = _graphics(script, words), float(words.number())
    return lambda timeline: timeline.depths.update({pipeline: (depth, 0.0, 0.0, 0.0)})


def _clear_stencil(script: Script, words: Words) -> Action:
    pipeline, stencil = _graphics(script, words), words.integer(0, 255)
    return lambda timeline: timeline.stencils.update({pipeline: stencil})


def _clear(script: Script, words: Words) -> Action:
    pipeline = _graphics(script, words)

    def clear(timeline: Timeline) -> None:
        for target in pipeline.targets.values():
            timeline.clear(target.image, target.mip, timeline.colours.get(pipeline, (0.0, 0.0, 0.0, 0.0)))
        if pipeline.depth:
            depth = timeline.depths.get(pipeline, (1.0, 0.0, 0.0, 0.0))
            timeline.clear(pipeline.depth, 0, depth, timeline.stencils.get(pipeline, 0))

    return clear


def _copy(script: Script, words: Words) -> Action:
    source = words.known(script.stores, "buffer")
    target = words.after("TO", partial(words.known, script.stores, "buffer"))
    if source is target:
        raise InputError("a buffer cannot be copied to itself")
    if not target.framed:
        script.resize(target, source.size)
    return lambda timeline: timeline.copy(source, target)


def _expect(script: Script, words: Words) -> Action:
    stores = [words.known(script.stores, "buffer")]
    how = words.choice(("IDX", "EQ_BUFFER", *DISTANCES))
    if how == "IDX":
        x = words.integer()
        expect = (_pixels if is_number(words.peek()) else _values)(words, stores[0], x)
    else:
        stores.append(words.known(script.stores, "buffer"))
        expect = _comparison(words, stores[0], stores[1], how)

    def unless_blank(timeline: Timeline) -> None:
        if blank := [store for store in stores if store in timeline.blank]:
            timeline.expectations.append(Vacuous(timeline.place.line, blank[0].name))
        else:
            expect(timeline)

    return unless_blank


def _slacks(words: Words) -> tuple[Slack, ...]:
    if not words.accept("TOLERANCE"):
        return ()
    slacks: list[Slack] = []
    while not slacks or is_number(words.peek().removesuffix("%")):
        word = words.take("a tolerance")
        slacks.append(Slack(float(to_number(word.removesuffix("%"))), word.endswith("%") or bool(words.accept("%"))))
    if len(slacks) > 4:
        raise InputError("TOLERANCE takes 1 to 4 values")
    return tuple(slacks)


def _values(words: Words, store: Store, offset: int) -> Action:
    slacks = _slacks(words)
    comparator = words.choice(("EQ",) if slacks else ("EQ", "NE", *ORDERINGS))
    dtypes = [scalar.dtype.replace("f2", "f4") for scalar in store.type.scalars()]
    values: list[Number] = []
    while not values or words.peek():
        values.append(convert([words.number()], dtypes[len(values) % len(dtypes)]).item())
    wanted, (first, rest) = tuple(values), divmod(offset, store.type.size)
    if rest:
        raise InputError(f"IDX {offset} is not a multiple of the element's {store.type.size} bytes")

    def expect(timeline: Timeline) -> None:
        if len(values) > (store.count - first) * len(dtypes):
            raise InputError(f"it reaches past the end of {quoted(store.name)}")
        line, snapshot = timeline.place.line, timeline.snapshot(store)
        timeline.expectations.append(ExpectValues(line, snapshot, first, comparator, wanted, slacks))

    return expect


def _pixels(words: Words, store: Store, x: int) -> Action:
    y, width, height = words.integer(), words.after("SIZE", words.positive), words.positive()
    colour = tuple(words.integer(0, 255) for _ in words.choice(("EQ_RGB", "EQ_RGBA")).removeprefix("EQ_"))
    slacks = _slacks(words)
    if not store.type.format or "_PACK" in store.type.format:
        raise outside("a colour in a packed format, a matrix or a struct")

    def expect(timeline: Timeline) -> None:
        if x + width > store.size[0] or y + height > store.size[1]:
            raise InputError(f"it reaches outside {quoted(store.name)}, which is {store.size[0]}x{store.size[1]}")
        line, snapshot = timeline.place.line, timeline.snapshot(store)
        timeline.expectations.append(ExpectPixels(line, snapshot, (x, y), (width, height), colour, slacks))

    return expect


def _comparison(words: Words, store: Store, other: Store, how: str) -> Action:
    limit = convert([words.after("TOLERANCE", words.number)], "<f4").item() if how in DISTANCES else 0.0
    layouts = [[(s.dtype, s.offset) for s in each.type.scalars()] for each in (store, other)]
    if layouts[0] != layouts[1] or (store.type.size, store.type.format) != (other.type.size, other.type.format):
        raise InputError("the two buffers differ in type")
    if how == "EQ_HISTOGRAM_EMD_BUFFER" and [dtype for dtype, _ in layouts[0]] != ["<u1"] * 4:
        raise InputError("histograms take four unsigned channels of 8 bits")

    def expect(timeline: Timeline) -> None:
        if store.size != other.size:
            raise InputError("the two buffers differ in size")
        given = timeline.place.line, timeline.snapshot(store), timeline.snapshot(other)
        timeline.expectations.append(Near(*given, how, limit) if how in DISTANCES else Equal(*given))

    return expect


COMMANDS: dict[str, Callable[[Script, Words], Action]] = {
    "RUN": _run,
    "CLEAR": _clear,
    "CLEAR_COLOR": _clear_colour,
    "CLEAR_DEPTH": _clear_depth,
    "CLEAR_STENCIL": _clear_stencil,
    "COPY": _copy,
    "EXPECT": _expect,
}
