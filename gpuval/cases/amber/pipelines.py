"""Reads PIPELINE and DERIVE_PIPELINE."""

import re
from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import partial

from gpuval.base.errors import InputError
from gpuval.cases.amber import state
from gpuval.cases.amber.datatypes import convert, format_type, named_type
from gpuval.cases.amber.script import Attached, Script, ScriptPipeline, Store
from gpuval.cases.amber.words import Words, misspelt, outside, quoted
from gpuval.runtime.job import Attribute, Binding, Descriptor, DescriptorKind, Target

STAGES = ("compute", "fragment", "vertex")
UNSUPPORTED_STAGES = (
    *("geometry", "tessellation_control", "tessellation_evaluation"),
    *("ray_generation", "any_hit", "closest_hit", "miss", "intersection", "callable"),
)
# A dynamic offset is fixed in a script, so it adds to the descriptor's own.
BUFFER_KINDS: dict[str, DescriptorKind] = {
    "uniform_dynamic": "uniform_buffer",
    "storage_dynamic": "storage_buffer",
    "uniform": "uniform_buffer",
    "storage": "storage_buffer",
    "uniform_texel_buffer": "uniform_texel_buffer",
    "storage_texel_buffer": "storage_texel_buffer",
    "storage_image": "storage_image",
    "sampled_image": "sampled_image",
    "combined_image_sampler": "combined_image_sampler",
}
_DEFAULT_TARGET = "framebuffer"
# Passes alone: spirv-opt also has flags that name files.
_OPTIMISATION = re.compile(r"-Os?|--[a-z][a-z0-9-]*(=[0-9]+)?")


def pipeline(script: Script, words: Words) -> None:
    # Amber's parser and its manual spell ray tracing differently.
    made = ScriptPipeline(words.choice(("compute", "graphics"), ("raytracing", "ray_tracing")) == "graphics")
    _body(script, words, words.fresh(script.pipelines), made)


def derived(script: Script, words: Words) -> None:
    name = words.fresh(script.pipelines)
    words.keyword("FROM")
    _body(script, words, name, deepcopy(words.known(script.pipelines, "pipeline")))


def _body(script: Script, words: Words, name: str, made: ScriptPipeline) -> None:
    for command in words.statements(block=True):
        if command not in PIPELINE_COMMANDS:
            raise misspelt(command, "command of a PIPELINE", (*PIPELINE_COMMANDS, "END"))
        if command not in _CONTENT:
            raise outside("this command")
        _CONTENT[command](script, words, made)
    if (stage := "vertex" if made.graphics else "compute") not in made.shaders:
        raise InputError(f"no {stage} shader is attached")
    for target in made.targets.values():
        frame(script, script.stores[target.image], made, target.mip)
    if made.depth:
        frame(script, script.stores[made.depth], made, 0)
    script.pipelines[name] = made


def frame(script: Script, store: Store, pipeline: ScriptPipeline, mip: int) -> None:
    """An attachment takes the size of its pipeline's framebuffer."""
    size = (pipeline.size[0] << mip, pipeline.size[1] << mip, 1)
    if store.framed and store.size != size:
        raise InputError(f"another pipeline gives {quoted(store.name)} another FRAMEBUFFER_SIZE")
    script.resize(store, size)
    store.framed = True


def add_default_target(script: Script, pipeline: ScriptPipeline) -> None:
    if pipeline.graphics and not pipeline.targets:
        store = script.stores.setdefault(_DEFAULT_TARGET, Store(_DEFAULT_TARGET, format_type("B8G8R8A8_UNORM")))
        frame(script, store, pipeline, 0)
        pipeline.targets[0] = Target(0, store.name)


def _attach(script: Script, words: Words, pipeline: ScriptPipeline) -> None:
    name = words.name_in(script.shaders, "shader")
    given = words.options({"TYPE": partial(words.choice, STAGES, UNSUPPORTED_STAGES), "ENTRY_POINT": words.take})
    stage = given.get("TYPE", script.shaders[name].stage)
    if stage == "multi" or (stage == "compute") == pipeline.graphics:
        raise InputError(f"a {stage} shader does not fit this pipeline")
    # As in Amber, a shader that replaces an inherited one keeps its entry point and constants.
    before = pipeline.shaders.get(stage, Attached(name))
    spec = dict(before.spec)
    while words.accept("SPECIALIZE"):
        number = words.integer()
        type_ = named_type(words.after("AS", partial(words.choice, ("int32", "uint32", "float"))), False)
        spec[number] = convert([words.number()], type_.fields[0].dtype).tobytes()
    pipeline.shaders[stage] = Attached(name, given.get("ENTRY_POINT", before.entry), tuple(spec.items()))


def _optimise(script: Script, words: Words, pipeline: ScriptPipeline) -> None:
    name, flags = words.take(), tuple(words.until_end())
    if odd := [flag for flag in flags if not _OPTIMISATION.fullmatch(flag)]:
        if not odd[0].startswith("-"):
            raise InputError(f"{quoted(odd[0])} is neither a flag of spirv-opt nor END")
        raise outside(f"the flag {quoted(odd[0])}")
    stages = [stage for stage, attached in pipeline.shaders.items() if attached.shader == name]
    if not stages:
        raise InputError(f"{quoted(name)} is not attached")
    pipeline.shaders |= {stage: pipeline.shaders[stage]._replace(optimisations=flags) for stage in stages}


def _names(words: Words, names: Mapping[str, object], kind: str, several: bool) -> list[str]:
    found: list[str] = []
    while not found or (several and words.peek() not in ("", "AS", "DESCRIPTOR_SET", "KERNEL")):
        found.append(words.name_in(names, kind))
    return found


def _bind(script: Script, words: Words, pipeline: ScriptPipeline) -> None:
    what = words.choice(("BUFFER", "BUFFER_ARRAY", "SAMPLER", "SAMPLER_ARRAY"), ("ACCELERATION_STRUCTURE",))
    if what.startswith("SAMPLER"):
        names = _names(words, script.samplers, "sampler", what.endswith("ARRAY"))
        place = _place(words)
        pipeline.bindings[place] = Binding(*place, "sampler", tuple(map(Descriptor, names)))
        return
    names = _names(words, script.stores, "buffer", what.endswith("ARRAY"))
    words.keyword("AS", unsupported=("KERNEL", "DESCRIPTOR_SET"))  # OpenCL C needs no kind
    kind = words.choice([*BUFFER_KINDS, "color", "depth_stencil", "push_constant"], ("resolve",))
    if kind in BUFFER_KINDS:
        _bind_descriptors(script, words, pipeline, names, kind)
    elif len(names) > 1:
        raise InputError(f"an array cannot be bound as {kind}")
    elif kind == "color":
        location = words.after("LOCATION", words.integer)
        pipeline.targets[location] = Target(location, names[0], _base_mip(script, words, names))
    elif kind == "depth_stencil":
        pipeline.depth = names[0]
    else:
        pipeline.push = names[0]


def _place(words: Words) -> tuple[int, int]:
    words.keyword("DESCRIPTOR_SET", unsupported=("KERNEL",))
    return words.integer(), words.after("BINDING", words.integer)


def _base_mip(script: Script, words: Words, names: list[str]) -> int:
    return (
        words.integer(0, min(script.stores[name].mips for name in names) - 1) if words.accept("BASE_MIP_LEVEL") else 0
    )


def _bind_descriptors(script: Script, words: Words, pipeline: ScriptPipeline, names: list[str], kind: str) -> None:
    combined = kind == "combined_image_sampler"
    sampler = words.after("SAMPLER", partial(words.name_in, script.samplers, "sampler")) if combined else None
    place, mip = _place(words), _base_mip(script, words, names)

    def one_each(keyword: str, least: int, default: int) -> list[int]:
        present = BUFFER_KINDS[kind] in ("uniform_buffer", "storage_buffer") and words.accept(keyword)
        return [words.integer(least) if present else default for _ in names]

    ranges = one_each("OFFSET", 0, 0), one_each("DESCRIPTOR_OFFSET", 0, 0), one_each("DESCRIPTOR_RANGE", -1, -1)
    descriptors = []
    for name, dynamic, offset, size in zip(names, *ranges, strict=True):
        format = script.stores[name].type.format if "texel" in kind else None
        descriptors.append(Descriptor(name, sampler, format, dynamic + offset, None if size < 0 else size, mip))
    pipeline.bindings[place] = Binding(*place, BUFFER_KINDS[kind], tuple(descriptors))


def _vertex_data(script: Script, words: Words, pipeline: ScriptPipeline) -> None:
    store, location = words.known(script.stores, "buffer"), words.after("LOCATION", words.integer)
    rate = partial(words.choice, ("vertex", "instance"))
    given = words.options({"RATE": rate, "FORMAT": words.take, "OFFSET": words.integer, "STRIDE": words.positive})
    type_ = format_type(given["FORMAT"]) if "FORMAT" in given else store.type
    if not type_.format:
        raise InputError(f"{quoted(store.name)} has no format that a vertex can take")
    stride, offset = given.get("STRIDE", type_.size), given.get("OFFSET", 0)
    per_instance = given.get("RATE") == "instance"
    pipeline.attributes[location] = Attribute(location, store.name, type_.format, stride, offset, per_instance)


def _index_data(script: Script, words: Words, pipeline: ScriptPipeline) -> None:
    pipeline.indices = words.name_in(script.stores, "buffer")


def _framebuffer_size(script: Script, words: Words, pipeline: ScriptPipeline) -> None:
    pipeline.size = words.positive(), words.positive()


_CONTENT: dict[str, Callable[[Script, Words, ScriptPipeline], None]] = {
    "ATTACH": _attach,
    "SHADER_OPTIMIZATION": _optimise,
    "BIND": _bind,
    "VERTEX_DATA": _vertex_data,
    "INDEX_DATA": _index_data,
    "FRAMEBUFFER_SIZE": _framebuffer_size,
    "DEPTH": state.depth,
    "STENCIL": state.stencil,
    "BLEND": state.blend,
    "VIEWPORT": state.viewport,
    "POLYGON_MODE": lambda script, words, pipeline: words.keyword("fill", unsupported=("line", "point")),
}
# All that AmberScript has. Those that _CONTENT lacks are unsupported.
PIPELINE_COMMANDS = (
    *_CONTENT,
    *("SUBGROUP", "PATCH_CONTROL_POINTS", "SET", "COMPILE_OPTIONS"),
    *("SHADER_GROUP", "SHADER_BINDING_TABLE", "FLAGS", "USE_LIBRARY"),
    *("MAX_RAY_PAYLOAD_SIZE", "MAX_RAY_HIT_ATTRIBUTE_SIZE", "MAX_RAY_RECURSION_DEPTH"),
)
