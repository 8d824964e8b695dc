"""Makes the Job of one exported step, or says what a Job would miss of it."""

import struct
from typing import NamedTuple

from msgspec.structs import replace

from gpuval.base.blobs import MAX_BLOB_BYTES
from gpuval.base.errors import GpuvalError, UnsupportedError
from gpuval.frames.capture.draws import make_draw
from gpuval.frames.capture.export import DamagedExportError, Export, ExportedStep
from gpuval.frames.capture.pipelines import PipelineFacts, read_pipeline
from gpuval.frames.capture.resources import StepResources
from gpuval.frames.capture.shaders import ShaderUse, make_empty_fragment_shader, read_use
from gpuval.frames.capture.state import list_dropped_state
from gpuval.frames.format import MAX_STEP_BYTES, StepData
from gpuval.frames.reading import check_step
from gpuval.frames.writing import name_shader
from gpuval.runtime.draw_checks import check_contents, indirect_arguments
from gpuval.runtime.job import Buffer, Dispatch, Draw, Image, Indirect, Job, Sampler, Shader

_STAGES = {"vert": "vertexShader", "frag": "fragmentShader", "comp": "computeShader"}  # with RenderDoc's names


class ConvertedStep(NamedTuple):
    """A step as a frame holds it. It has either `data`, or something `missing`."""

    call: str
    modules: dict[str, bytes]  # by their ShaderNames
    missing: tuple[str, ...]
    data: StepData | None


def convert_step(export: Export, step: ExportedStep) -> ConvertedStep:
    if step.problem:
        return ConvertedStep(step.call, {}, (step.problem,), None)
    call, data = step.call, None
    binaries: dict[str, bytes] = {}
    missing: list[str] = []
    try:
        call, binaries = _describe_call(step), _read_modules(export, step)
        bind_point = step.state["compute" if "Dispatch" in step.flags else "graphics"]
        pipeline = read_pipeline(export, bind_point["pipelineResourceId"])
        missing += list_dropped_state(export, step)
        missing += [f"a pipeline with {extension}" for extension in pipeline.unknown_extensions]
        if not missing:
            data = _make_data(export, step, pipeline, binaries)
    except DamagedExportError:
        raise
    except GpuvalError as error:
        missing.append(str(error).removeprefix("bad Job: "))
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, StopIteration, struct.error) as error:
        # RenderDoc's records are plain data that differs between versions. One odd step must not cost the others.
        missing.append(f"what RenderDoc {export.header.renderdoc} describes in an unexpected way ({error!r})")
    modules = {name_shader(binary, stage): binary for stage, binary in binaries.items()}
    return ConvertedStep(call, modules, tuple(dict.fromkeys(missing)), data)


def _read_modules(export: Export, step: ExportedStep) -> dict[str, bytes]:
    binaries = {stage: export.read(step.shaders[stage].module) for stage in _STAGES if stage in step.shaders}
    if list(binaries) == ["vert"]:
        binaries["frag"] = make_empty_fragment_shader()
    return binaries


def _describe_call(step: ExportedStep) -> str:
    """RenderDoc's window adds the counts to the name of a plain call, and its API does not."""
    action = step.action
    counts = (
        action["dispatchDimension"] if "Drawcall" not in step.flags else [action["numIndices"], action["numInstances"]]
    )
    return f"{step.call[:-2]}({', '.join(map(str, counts))})" if step.call.endswith("()") else step.call


def _make_data(export: Export, step: ExportedStep, pipeline: PipelineFacts, binaries: dict[str, bytes]) -> StepData:
    if not binaries or list(binaries) == ["frag"]:
        raise UnsupportedError("its shaders, which RenderDoc does not give")
    uses = {stage: _read_use(step, stage, binary, pipeline) for stage, binary in binaries.items()}
    if any(use.has_addresses for use in uses.values()):
        raise UnsupportedError("buffer device addresses")
    shaders = {
        stage: Shader(name_shader(binaries[stage], stage), use.interface.entry.name, use.spec)
        for stage, use in uses.items()
    }
    resources = StepResources(export)
    command: Dispatch | Draw
    if "comp" in shaders:
        command = _make_dispatch(step, shaders["comp"])
    else:
        command = make_draw(export, step, pipeline, shaders, uses, resources)
    sets_size = pipeline.sets_subgroup_size or any(
        step.state[_STAGES[stage]].get("requiredSubgroupSize") for stage in uses
    )
    if sets_size and any(use.has_subgroups for use in uses.values()):
        raise UnsupportedError("a subgroup size that the pipeline requires")
    command = replace(command, bindings=resources.bind(step.descriptors, uses.values()))
    command = replace(command, push=_add_push_constants(step, list(uses.values()), resources))
    if "Indirect" in step.flags:
        arguments = resources.add("indirect arguments", Buffer(indirect_arguments(command)))
        command = replace(command, indirect=Indirect(arguments))
    features = tuple(dict.fromkeys(feature for use in uses.values() for feature in use.features))
    modules = {shaders[stage].module: binary for stage, binary in binaries.items()}
    data = StepData(Job(modules, resources.resources, (command, *resources.reads), features), resources.captured)
    _check_sizes(data)
    check_step(data)
    check_contents(data.job)
    return data


def _read_use(step: ExportedStep, stage: str, binary: bytes, pipeline: PipelineFacts) -> ShaderUse:
    if stage not in step.shaders:
        return read_use(binary, stage, "main", ())
    # RenderDoc also gives the default of a constant that the pipeline does not set.
    shader, set_ids = step.shaders[stage], pipeline.spec_ids
    spec = [(id, bytes.fromhex(value)) for id, value in sorted(shader.spec.items()) if set_ids is None or id in set_ids]
    return read_use(binary, stage, shader.entry, tuple(spec))


def _make_dispatch(step: ExportedStep, shader: Shader) -> Dispatch:
    if any(step.action["dispatchBase"]):
        raise UnsupportedError("a base workgroup")
    x, y, z = step.action["dispatchDimension"]
    return Dispatch(shader, (), (x, y, z))


def _add_push_constants(step: ExportedStep, uses: list[ShaderUse], resources: StepResources) -> str | None:
    sizes = [
        use.block_sizes[each.variable]
        for use in uses
        for each in use.interface.resources
        if each.kind == "push_constant"
    ]
    if not sizes:
        return None
    return resources.add("push constants", Buffer(bytes.fromhex(step.state["pushconsts"])[: max(sizes)] or bytes(4)))


def _check_sizes(data: StepData) -> None:
    resources = data.job.resources.values()
    sizes = [len(each.data) for each in resources if not isinstance(each, Sampler)]
    sizes += [len(each.stencil) for each in resources if isinstance(each, Image)]
    sizes += map(len, data.captured.values())
    if max(sizes, default=0) > MAX_BLOB_BYTES:
        raise UnsupportedError(f"a resource of over {MAX_BLOB_BYTES >> 20} MiB")
    if sum(sizes) > MAX_STEP_BYTES:
        raise UnsupportedError(f"resources of over {MAX_STEP_BYTES >> 20} MiB in all")
