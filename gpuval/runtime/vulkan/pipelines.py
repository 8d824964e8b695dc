"""Compiled pipelines, kept while they may be wanted again: compiling is what a run costs."""

from collections import OrderedDict
from collections.abc import Iterable
from typing import NamedTuple

from gpuval.runtime.declarations import declarations_of
from gpuval.runtime.job import Binding, Dispatch, Draw, Image, Job, Shader
from gpuval.runtime.vulkan.device import LogicalDevice, Owner
from gpuval.runtime.vulkan.fixed_state import FixedState, fixed_state_of, pipeline_info
from gpuval.runtime.vulkan.marshal import Fields, Next
from gpuval.runtime.vulkan.physical import Physical
from gpuval.runtime.wire import JobShape

KEPT_PIPELINES = 64
GENERAL = "IMAGE_LAYOUT_GENERAL"  # the one layout that serves every use
_UNUSED = 0xFFFF_FFFF
_LEAST_PUSH_BYTES = 128  # every device has these, and a module that reads past what it was given then reads zeros


class _Stage(NamedTuple):
    """One shader stage of a pipeline: its SPIR-V, entry point and specialisation constants."""

    name: str
    code: bytes
    entry: str
    spec: tuple[tuple[int, bytes], ...]


class _Raster(NamedTuple):
    """The attachments of a graphics pipeline, and its fixed-function state."""

    attachments: tuple[tuple[str, int], ...]  # format and samples
    colours: tuple[int, ...]  # these three are indices into the attachments
    inputs: tuple[int, ...]
    depth: int
    view_mask: int
    state: FixedState


class Recipe(NamedTuple):
    """A description of all that a pipeline is compiled from. It is the key of the pipeline cache."""

    stages: tuple[_Stage, ...]
    bindings: tuple[tuple[int, int, str, int, tuple[str, ...]], ...]  # set, binding, kind, count and stages
    push_bytes: int
    raster: _Raster | None


def attachments_of(draw: Draw) -> list[tuple[str, int]]:
    """The image and mip level of each attachment, in the render pass's order."""
    inputs = [d for binding in draw.bindings if binding.kind == "input_attachment" for d in binding.descriptors]
    named = [(target.image, target.mip) for target in draw.targets] + [(d.resource, d.base_mip) for d in inputs]
    return list(dict.fromkeys(named + ([(draw.depth, 0)] if draw.depth else [])))


def stages_of(job: Job, step: Dispatch | Draw, binding: Binding) -> tuple[str, ...]:
    """Those that may use it. Limits on descriptors hold for each stage, so one's should not count against another."""
    if isinstance(step, Dispatch):
        return ("COMPUTE",)
    shaders = {"FRAGMENT": step.fragment} | ({} if binding.kind == "input_attachment" else {"VERTEX": step.vertex})
    bound = {stage: declarations_of(job.modules[each.module]).bindings() for stage, each in shaders.items()}
    return tuple(stage for stage in shaders if (binding.set, binding.binding) in bound[stage]) or ("FRAGMENT",)


def push_bytes(shape: JobShape, step: Dispatch | Draw) -> int:
    return max(_LEAST_PUSH_BYTES, (shape.sizes.get(step.push or "", 0) + 3) // 4 * 4)


def recipe_for(shape: JobShape, step: Dispatch | Draw) -> Recipe:
    def stage(name: str, shader: Shader) -> _Stage:
        return _Stage(f"SHADER_STAGE_{name}_BIT", shape.job.modules[shader.module], shader.entry, shader.spec)

    bindings = tuple(
        sorted((b.set, b.binding, b.kind, len(b.descriptors), stages_of(shape.job, step, b)) for b in step.bindings)
    )
    if isinstance(step, Dispatch):
        return Recipe((stage("COMPUTE", step.shader),), bindings, push_bytes(shape, step), None)
    stages = (stage("VERTEX", step.vertex), stage("FRAGMENT", step.fragment))
    return Recipe(stages, bindings, push_bytes(shape, step), _raster(shape.job, step))


def _raster(job: Job, draw: Draw) -> _Raster:
    attachments = attachments_of(draw)

    def references(by_slot: dict[int, tuple[str, int]]) -> tuple[int, ...]:
        slots = range(max(by_slot, default=-1) + 1)
        return tuple(attachments.index(by_slot[slot]) if slot in by_slot else _UNUSED for slot in slots)

    inputs = {
        binding.attachment + index: (descriptor.resource, descriptor.base_mip)
        for binding in draw.bindings
        if binding.kind == "input_attachment"
        for index, descriptor in enumerate(binding.descriptors)
    }
    images = (job.resources[name] for name, _ in attachments)
    return _Raster(
        attachments=tuple((image.format, image.samples) for image in images if isinstance(image, Image)),
        colours=references({target.location: (target.image, target.mip) for target in draw.targets}),
        inputs=references(inputs),
        depth=attachments.index((draw.depth, 0)) if draw.depth else _UNUSED,
        view_mask=(1 << draw.layers) - 1 if draw.multiview else 0,
        state=fixed_state_of(draw),
    )


class Pipeline:
    """A compiled VkPipeline, with its layouts and, for a draw, its render pass."""

    def __init__(self, device: LogicalDevice, recipe: Recipe) -> None:
        self.owner = owner = Owner(device)
        self.stages = "|".join(stage.name for stage in recipe.stages)
        self.push_bytes = recipe.push_bytes
        self.bind_point = "PIPELINE_BIND_POINT_GRAPHICS" if recipe.raster else "PIPELINE_BIND_POINT_COMPUTE"
        sets = range(recipe.bindings[-1][0] + 1 if recipe.bindings else 0)
        set_layouts = [owner.create("DescriptorSetLayout", self._set_layout(recipe, number)) for number in sets]
        sources = [{"codeSize": len(stage.code), "pCode": stage.code} for stage in recipe.stages]
        modules = [owner.compile("DestroyShaderModule", "CreateShaderModule", source, 0) for source in sources]
        self.render_pass = owner.create("RenderPass", _render_pass(recipe.raster)).value if recipe.raster else 0
        self.set_layouts = [layout.value for layout in set_layouts]
        layout = {
            "setLayoutCount": len(sets),
            "pSetLayouts": self.set_layouts,
            "pushConstantRangeCount": 1,
            "pPushConstantRanges": {"stageFlags": self.stages, "size": recipe.push_bytes},
        }
        self.layout = owner.create("PipelineLayout", layout).value
        stages = [_stage_info(stage, module) for stage, module in zip(recipe.stages, modules, strict=True)]
        info: Fields
        if recipe.raster:
            function = "CreateGraphicsPipelines"
            info = {"stageCount": 2, "pStages": stages, "renderPass": self.render_pass, **_fixed_state(recipe.raster)}
        else:
            function, info = "CreateComputePipelines", {"stage": stages[0]}
            if _needs_full_subgroups(device.physical, recipe.stages[0]):
                info["stage"]["flags"] = "PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT"
        self.handle = owner.compile("DestroyPipeline", function, 0, 1, info | {"layout": self.layout}, 0)

    def _set_layout(self, recipe: Recipe, number: int) -> Fields:
        bindings = [
            {
                "binding": binding,
                "descriptorType": f"DESCRIPTOR_TYPE_{kind.upper()}",
                "descriptorCount": count,
                "stageFlags": "|".join(f"SHADER_STAGE_{stage}_BIT" for stage in stages),
            }
            for in_set, binding, kind, count, stages in recipe.bindings
            if in_set == number
        ]
        return {"bindingCount": len(bindings), "pBindings": bindings}


class Pipelines:
    """A cache of compiled pipelines, which drops the least recently used."""

    def __init__(self, device: LogicalDevice) -> None:
        self._device = device
        self._kept: OrderedDict[Recipe, Pipeline] = OrderedDict()

    def get(self, recipe: Recipe) -> Pipeline:
        if recipe not in self._kept:
            self._kept[recipe] = Pipeline(self._device, recipe)
        self._kept.move_to_end(recipe)
        return self._kept[recipe]

    def trim(self, in_use: Iterable[Pipeline], keep: int = KEPT_PIPELINES) -> None:
        if len(self._kept) > keep:
            held = set(in_use)
            idle = [recipe for recipe, pipeline in self._kept.items() if pipeline not in held]
            for recipe in idle[: len(self._kept) - keep]:
                self._kept.pop(recipe).owner.destroy()


def _needs_full_subgroups(physical: Physical, stage: _Stage) -> bool:
    """Tell whether a kernel must ask for full subgroups, and can.

    Cooperative matrices need them, and only from SPIR-V 1.6 on is that implied (VUID-RuntimeSpirv 10770).
    """
    module = declarations_of(stage.code)
    if module.minor >= 6 or not module.all("OpTypeCooperativeMatrixKHR"):
        return False
    width, *_ = module.workgroup_size(Shader("", stage.entry, stage.spec))
    return physical.can_fill_subgroups(width)


def _stage_info(stage: _Stage, module: int) -> Fields:
    info: Fields = {"stage": stage.name, "module": module, "pName": stage.entry}
    if stage.spec:
        info["pSpecializationInfo"] = {
            "mapEntryCount": len(stage.spec),
            "pMapEntries": [(number, 8 * index, len(value)) for index, (number, value) in enumerate(stage.spec)],
            "dataSize": 8 * len(stage.spec),
            "pData": b"".join(value.ljust(8, b"\0") for _, value in stage.spec),
        }
    return info


def _render_pass(raster: _Raster) -> Fields:
    # Loading and storing are the operations numbered zero.
    attachments = [
        {"format": f"FORMAT_{name}", "samples": samples, "initialLayout": GENERAL, "finalLayout": GENERAL}
        for name, samples in raster.attachments
    ]
    subpass = {
        "inputAttachmentCount": len(raster.inputs),
        "pInputAttachments": [(index, GENERAL) for index in raster.inputs],
        "colorAttachmentCount": len(raster.colours),
        "pColorAttachments": [(index, GENERAL) for index in raster.colours],
        "pDepthStencilAttachment": 0 if raster.depth == _UNUSED else [(raster.depth, GENERAL)],
    }
    views = Next("VkRenderPassMultiviewCreateInfo", {"subpassCount": 1, "pViewMasks": [raster.view_mask]})
    return {
        "pNext": views if raster.view_mask else 0,
        "attachmentCount": len(attachments),
        "pAttachments": attachments,
        "subpassCount": 1,
        "pSubpasses": subpass,
    }


def _fixed_state(raster: _Raster) -> Fields:
    drawn = [raster.attachments[index][1] for index in (*raster.colours, raster.depth) if index != _UNUSED]
    samples = (drawn or [samples for _, samples in raster.attachments] or [1])[0]
    return pipeline_info(raster.state, samples)
