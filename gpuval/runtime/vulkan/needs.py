"""Decides whether a device can run a Job, before its driver sees any of it."""

import math
from collections import Counter, defaultdict

from gpuval.base.errors import UnsupportedError
from gpuval.runtime.declarations import COMPUTE, FRAGMENT, VERTEX, Declarations, declarations_of
from gpuval.runtime.entry_code import read_entry_code
from gpuval.runtime.job import FORMAT_QUESTIONS, Binding, Buffer, Descriptor, Dispatch, Draw, Image, Sampler, Shader
from gpuval.runtime.registry import REGISTRY, format_of
from gpuval.runtime.vulkan.code_needs import check_constant_offsets, list_needs, list_waivable_features
from gpuval.runtime.vulkan.float_needs import Modes, check_independence, list_fast_math_needs
from gpuval.runtime.vulkan.format_needs import check_bound_formats
from gpuval.runtime.vulkan.matrix_needs import list_matrix_needs
from gpuval.runtime.vulkan.physical import Physical
from gpuval.runtime.vulkan.pipelines import stages_of
from gpuval.runtime.vulkan.state_needs import (
    check_draw_limits,
    check_sampler_limits,
    list_draw_features,
    list_sampler_features,
)
from gpuval.runtime.wire import JobShape

_ASKED_OF_ANY_FORMAT = ("SAMPLED_IMAGE", "DEPTH_STENCIL_ATTACHMENT")

_SPIRV_VERSIONS = {4: ("VK_VERSION_1_2", "VK_KHR_spirv_1_4"), 5: ("VK_VERSION_1_2",), 6: ("VK_VERSION_1_3",)}
_FLOAT_CONTROLS = ("DenormPreserve", "DenormFlushToZero", "SignedZeroInfNanPreserve", "RoundingModeRT")
# SwiftShader optimises a module first, and crashes when that takes the ids past SPIR-V's limit.
_SWIFTSHADER, _SWIFTSHADER_ID_BOUND = 0x1AE0, 0x3F0000
_STAGES = {VERTEX: "VERTEX", FRAGMENT: "FRAGMENT", COMPUTE: "COMPUTE"}
_DESCRIPTOR_LIMITS = {
    "Samplers": ("sampler", "combined_image_sampler"),
    "UniformBuffers": ("uniform_buffer",),
    "StorageBuffers": ("storage_buffer",),
    "SampledImages": ("sampled_image", "combined_image_sampler", "uniform_texel_buffer"),
    "StorageImages": ("storage_image", "storage_texel_buffer"),
    "InputAttachments": ("input_attachment",),
}


def bound_size(shape: JobShape, descriptor: Descriptor) -> int:
    return shape.sizes[descriptor.resource] - descriptor.offset if descriptor.size is None else descriptor.size


def extensions_for(physical: Physical, shape: JobShape) -> set[str]:
    """Raises UnsupportedError for a lacking feature or limit. Formats are asked about with the resources."""
    needs = _Needs(physical, shape)
    for name in shape.job.features + shape.job.extensions:
        format, _, feature = name.partition(" ")
        if not feature:
            # Enabling an extension costs a new device, and changes nothing once it is part of Vulkan.
            promoted = name in physical.offers and REGISTRY.promotions.get(name) in physical.offers
            needs.any_of("the Job", REGISTRY.promotions[name] if promoted else name)
            continue
        is_question = name in FORMAT_QUESTIONS or (feature in _ASKED_OF_ANY_FORMAT and format in REGISTRY.formats)
        if not is_question or not physical.format_has(format, feature):
            raise UnsupportedError(f"the device lacks {feature} for format {format}")
    for name, resource in shape.job.resources.items():
        needs.resource(name, resource)
    for step in dict.fromkeys(shape.job.steps):
        if isinstance(step, Dispatch):
            needs.dispatch(step)
        elif isinstance(step, Draw):
            needs.draw(step)
    return needs.extensions


class _Needs:
    """A check of a Job against a device's features and limits, which also collects the extensions to enable."""

    def __init__(self, physical: Physical, shape: JobShape) -> None:
        self.physical = physical
        self.within = physical.within
        self.shape = shape
        self.extensions: set[str] = set()

    def any_of(self, purpose: str, *ways: str) -> None:
        if not ways:
            raise UnsupportedError(f"{purpose} is not part of Vulkan, as far as gpuval knows")
        self.extensions |= self.physical.need(ways, purpose)

    def resource(self, name: str, resource: Buffer | Image | Sampler) -> None:
        if self.physical.is_subset and isinstance(resource, Sampler) and resource.compare:
            self.any_of(f"sampler {name!r}", "mutableComparisonSamplers")
        if self.physical.is_subset and isinstance(resource, Image) and min(resource.samples, resource.layers) > 1:
            self.any_of(f"image {name!r}", "multisampleArrayImage")
        if isinstance(resource, Sampler):
            for feature in list_sampler_features(resource, self.physical.is_subset):
                self.any_of(f"sampler {name!r}", feature)
            check_sampler_limits(name, resource, self.physical)
        if isinstance(resource, Buffer) and resource.addresses:
            self.any_of(f"buffer {name!r}", "bufferDeviceAddress")
        elif isinstance(resource, Image) and resource.view == "cube_array":
            self.any_of(f"image {name!r}", "imageCubeArray")
        elif isinstance(resource, Sampler) and "mirror_clamp_to_edge" in resource.wrap:
            self.any_of(f"sampler {name!r}", "samplerMirrorClampToEdge", "VK_KHR_sampler_mirror_clamp_to_edge")

    def dispatch(self, step: Dispatch) -> None:
        module = self._shader(step.shader, COMPUTE, step.bindings)
        size = module.workgroup_size(step.shader)
        for axis, side in enumerate(size):
            self.within("maxComputeWorkGroupSize", side, "the workgroup's size", axis)
        for axis, count in enumerate(step.groups):
            self.within("maxComputeWorkGroupCount", count, "the number of workgroups", axis)
        self.within("maxComputeWorkGroupInvocations", math.prod(size), "the workgroup's size")
        self.within("maxComputeSharedMemorySize", module.shared_bytes(step.shader), "bytes of shared memory")
        self._bindings(step, 0)

    def draw(self, step: Draw) -> None:
        self._shader(step.vertex, VERTEX, step.bindings)
        if step.multiview:
            self.any_of("a draw with several views", "multiview")
        else:
            self.within("maxFramebufferLayers", step.layers, "the draw's layers")
        components = 4 * self._shader(step.fragment, FRAGMENT, step.bindings).input_locations(step.fragment)
        self.within("maxFragmentInputComponents", components, "components of the fragment shader's inputs")
        self.within("maxVertexOutputComponents", components, "components of the fragment shader's inputs")
        self.within("maxFramebufferWidth", step.size[0], "the draw's width")
        self.within("maxFramebufferHeight", step.size[1], "the draw's height")
        for target in step.targets:
            self.within("maxColorAttachments", target.location + 1, "colour outputs")
        for attribute in step.attributes:
            self.within("maxVertexInputAttributes", attribute.location + 1, "vertex attributes")
            self.within("maxVertexInputBindingStride", attribute.stride, "a vertex's stride")
        self.within("maxVertexInputBindings", len(step.attributes), "vertex attributes")
        for feature, reason in list_draw_features(step, self.physical.is_subset):
            self.any_of(reason, feature)
        check_draw_limits(step, self.physical)
        self._bindings(step, len(step.targets))

    def _shader(self, shader: Shader, model: int, bindings: tuple[Binding, ...]) -> Declarations:
        module = declarations_of(self.shape.job.modules[shader.module])
        modes = module.modes(module.entry_point(shader, model))
        bound = int.from_bytes(self.shape.job.modules[shader.module][12:16], "little")
        if self.physical.vendor_id == _SWIFTSHADER and bound > _SWIFTSHADER_ID_BOUND:
            raise UnsupportedError(f"the device lacks room for ids above the bound {bound:,}; use canonicalize-ids")
        if module.minor > 3:
            self.any_of(f"SPIR-V 1.{module.minor}", *_SPIRV_VERSIONS.get(module.minor, ()))
        for number in module.capabilities:
            name, ways = REGISTRY.capabilities.get(number, (str(number), ()))
            self.any_of(f"capability {name}", *ways)
            if name == "InterpolationFunction" and self.physical.is_subset:
                self.any_of(f"capability {name}", "shaderSampleRateInterpolationFunctions")
            if name.startswith("GroupNonUniform"):
                self.physical.check_subgroup_stage(_STAGES[model])
        for name in module.extensions:
            self.any_of(name, *REGISTRY.spirv_extensions.get(name, ()))
        for mode, operands in modes:
            if mode.startswith(_FLOAT_CONTROLS):
                self.any_of(f"execution mode {mode}", f"shader{mode}Float{operands[0]}")
            elif mode == "LocalSizeId":
                self.any_of(f"execution mode {mode}", "maintenance4")
            elif mode == "SubgroupUniformControlFlowKHR":
                self.any_of(f"execution mode {mode}", "shaderSubgroupUniformControlFlow")
        check_independence(modes, self.physical)
        self._code(shader, module.entry_point(shader, model), _STAGES[model], modes, bindings)
        return module

    def _code(
        self, shader: Shader, entry_function: int, stage: str, modes: Modes, bindings: tuple[Binding, ...]
    ) -> None:
        """Check what the instructions of an entry point need, once its capabilities are known to be there."""
        code = read_entry_code(self.shape.job.modules[shader.module], entry_function)
        needs = list_needs(code, stage).union(list_fast_math_needs(code, modes))
        for need in (*sorted(needs), *list_matrix_needs(code, shader, stage, self.physical)):
            self.any_of(need.purpose, need.feature)
        for feature in sorted(set(list_waivable_features(code))):
            self.extensions |= self.physical.want(feature)
        check_constant_offsets(code, self.physical)
        check_bound_formats(code, self.physical, self.shape.job, bindings)

    def _bindings(self, step: Dispatch | Draw, targets: int) -> None:
        if step.push:
            self.within("maxPushConstantsSize", self.shape.sizes.get(step.push, 0), "bytes of push constants")
        by_stage: dict[str, Counter[str]] = defaultdict(Counter)
        for binding in step.bindings:
            self.within("maxBoundDescriptorSets", binding.set + 1, "descriptor sets")
            for stage in stages_of(self.shape.job, step, binding):
                by_stage[stage][binding.kind] += len(binding.descriptors)
            if self.physical.is_subset and any(each.swizzle != "RGBA" for each in binding.descriptors):
                self.any_of("a swizzled image", "imageViewFormatSwizzle")
            if binding.kind.endswith("buffer"):
                self._buffer_ranges(binding)
            elif binding.kind == "input_attachment":
                count = binding.attachment + len(binding.descriptors)
                self.within("maxPerStageDescriptorInputAttachments", count, "input attachments")
        for stage, counts in by_stage.items():
            for limit, kinds in _DESCRIPTOR_LIMITS.items():
                self.within(f"maxPerStageDescriptor{limit}", sum(counts[kind] for kind in kinds), "descriptors")
            total = counts.total() - counts["sampler"] + targets * (stage == "FRAGMENT")
            if stage == "FRAGMENT":
                outputs = targets + sum(count for kind, count in counts.items() if kind.startswith("storage"))
                self.within("maxFragmentCombinedOutputResources", outputs, "targets and storage resources")
            self.within("maxPerStageResources", total, "resources of a shader")

    def _buffer_ranges(self, binding: Binding) -> None:
        kind = "Texel" if "texel" in binding.kind else binding.kind.split("_")[0].title()
        for descriptor in binding.descriptors:
            what, size = f"buffer {descriptor.resource!r}", bound_size(self.shape, descriptor)
            if kind == "Texel":
                self.within("maxTexelBufferElements", size // format_of(descriptor.format or "").size, what)
            else:
                self.within(f"max{kind}BufferRange", size, what)
            self.physical.check_alignment(f"min{kind}BufferOffsetAlignment", descriptor.offset, what)
