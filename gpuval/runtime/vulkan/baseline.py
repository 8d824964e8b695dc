"""A device that offers only what Android's 2022 baseline profile promises, and what Vulkan 1.1 requires of all."""

import re

from gpuval.runtime.limits import ANDROID_BASELINE
from gpuval.runtime.vulkan.api import Api
from gpuval.runtime.vulkan.binding import constant
from gpuval.runtime.vulkan.marshal import Fields
from gpuval.runtime.vulkan.physical import ImageLimits, Physical

_EXTENSIONS = {
    f"VK_KHR_{name}"
    for name in ("storage_buffer_storage_class", "variable_pointers", "sampler_mirror_clamp_to_edge", "maintenance1")
}
_INDEXED = ("SampledImage", "StorageImage", "UniformBuffer", "StorageBuffer")
_FEATURES = {
    *("robustBufferAccess", "fragmentStoresAndAtomics", "imageCubeArray", "independentBlend", "sampleRateShading"),
    *("shaderInt16", "largePoints", "depthBiasClamp", "fullDrawIndexUint32", "multiview", "shaderDrawParameters"),
    *("variablePointers", "variablePointersStorageBuffer"),
    *(f"shader{kind}ArrayDynamicIndexing" for kind in _INDEXED),
}
_LIMITS = {
    "maxTexelBufferElements": 1 << 16,
    "maxUniformBufferRange": 1 << 14,
    "maxStorageBufferRange": 1 << 27,
    "maxPushConstantsSize": 128,
    "maxBoundDescriptorSets": 4,
    "maxPerStageDescriptorSamplers": 16,
    "maxPerStageDescriptorUniformBuffers": 12,
    "maxPerStageDescriptorStorageBuffers": 4,
    "maxPerStageDescriptorSampledImages": 16,
    "maxPerStageDescriptorStorageImages": 4,
    "maxPerStageDescriptorInputAttachments": 4,
    "maxPerStageResources": 44,
    "maxVertexInputAttributes": 16,
    "maxVertexInputBindings": 16,
    "maxVertexInputBindingStride": 2048,
    "maxVertexOutputComponents": 64,
    "maxFragmentInputComponents": 64,
    "maxFragmentCombinedOutputResources": 8,
    "maxColorAttachments": 4,
    "maxComputeSharedMemorySize": 1 << 14,
    "maxComputeWorkGroupCount": [65535] * 3,
    "maxComputeWorkGroupInvocations": 128,
    "maxComputeWorkGroupSize": [128, 128, 64],
    "maxFramebufferWidth": 4096,
    "maxFramebufferHeight": 4096,
    "maxFramebufferLayers": 256,
    "maxViewportDimensions": [4096, 4096],
    "viewportBoundsRange": [-8192, 8191],
    "maxSamplerLodBias": ANDROID_BASELINE.max_sampler_lod_bias,
    "minTexelOffset": ANDROID_BASELINE.texel_offsets[0],
    "maxTexelOffset": ANDROID_BASELINE.texel_offsets[1],
    "minTexelGatherOffset": ANDROID_BASELINE.gather_offsets[0],
    "maxTexelGatherOffset": ANDROID_BASELINE.gather_offsets[1],
    **{f"min{kind}BufferOffsetAlignment": 256 for kind in ("Texel", "Uniform", "Storage")},
}
_SIDE, _SIDE_IN_3D, _LAYERS = 4096, 512, 256

_BYTES, _HALVES, _WORDS = "R8(G8|G8B8A8)?", "R16(G16|G16B16A16)?", "R32(G32|G32B32A32)?"
_INTEGERS = f"({_BYTES}|{_HALVES}|{_WORDS})_[US]INT|A2B10G10R10_UINT_PACK32"
_COLOURS = f"{_BYTES}_UNORM|{_HALVES}_SFLOAT|(R8G8B8A8|B8G8R8A8)_(UNORM|SRGB)|A2B10G10R10_UNORM_PACK32"
_FILTERED = f"{_COLOURS}|{_BYTES}_SNORM|B10G11R11_UFLOAT_PACK32"
_PACKED_COLOURS = "(R5G6B5|A1R5G5B5)_UNORM_PACK16|A8B8G8R8_(UNORM|SRGB)_PACK32"  # these two are for images alone
_TEXTURES = f"{_PACKED_COLOURS}|B4G4R4A4_UNORM_PACK16|A8B8G8R8_SNORM_PACK32|E5B9G9R9_UFLOAT_PACK32|(ETC2|EAC|ASTC)_.*"
_STORED = f"R8G8B8A8_([US]NORM|[US]INT)|(R16G16B16A16|{_WORDS})_([US]INT|SFLOAT)"
# The formats that have each feature.
_FORMATS = {
    "SAMPLED_IMAGE": f"{_FILTERED}|{_TEXTURES}|{_INTEGERS}|{_WORDS}_SFLOAT|D16_UNORM|D32_SFLOAT",
    "SAMPLED_IMAGE_FILTER_LINEAR": f"{_FILTERED}|{_TEXTURES}",
    "COLOR_ATTACHMENT": f"{_COLOURS}|{_PACKED_COLOURS}|{_INTEGERS}|{_WORDS}_SFLOAT",
    "COLOR_ATTACHMENT_BLEND": f"{_COLOURS}|{_PACKED_COLOURS}",
    "DEPTH_STENCIL_ATTACHMENT": "D16_UNORM",
    "STORAGE_IMAGE": _STORED,
    "STORAGE_TEXEL_BUFFER": _STORED,
    "STORAGE_IMAGE_ATOMIC": "R32_[US]INT",
    "STORAGE_TEXEL_BUFFER_ATOMIC": "R32_[US]INT",
    "UNIFORM_TEXEL_BUFFER": f"(?!.*SRGB)({_FILTERED}|{_INTEGERS}|{_WORDS}_SFLOAT)",
    "VERTEX_BUFFER": f"(?!.*SRGB)({_COLOURS}|{_INTEGERS})|({_BYTES}|{_HALVES})_[US]NORM|R32.*",
}


class BaselinePhone(Physical):
    """A device behind the profile's limits. It must have at least those itself, as lavapipe has."""

    lacker = "Android's 2022 baseline"

    def __init__(self, api: Api, handle: int, robust: bool) -> None:
        super().__init__(api, handle, 1, robust)
        for name, value in _LIMITS.items():
            setattr(self.limits, name, value)
        self.subgroup_stages = constant("SHADER_STAGE_COMPUTE_BIT")
        self.offers = {name: by for name, by in self.offers.items() if "SUBGROUP" not in name or "BASIC" in name}

    def _may_use(self, name: str) -> bool:
        return (name in _EXTENSIONS or name in _FEATURES) and super()._may_use(name)

    def format_has(self, format: str, feature: str) -> bool:
        return bool(re.fullmatch(_FORMATS[feature], format)) and super().format_has(format, feature)

    def image_limits(self, info: Fields) -> ImageLimits | None:
        if not (most := super().image_limits(info)):
            return None
        side = _SIDE_IN_3D if info["imageType"] == "IMAGE_TYPE_3D" else _SIDE
        single = str(info["format"]).endswith("INT") or info["usage"] & constant("IMAGE_USAGE_STORAGE_BIT")
        return most._replace(
            extent=tuple(min(each, side) for each in most.extent),
            layers=min(most.layers, _LAYERS),
            samples=most.samples & (1 if single else 1 | 4),
        )
