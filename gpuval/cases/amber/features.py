"""Amber's names for device features: checks those that a script gives, and writes those that a Job needs.

Amber turns on only what a script asks for.
"""

from collections.abc import Iterable, Iterator

from gpuval.base.errors import UnsupportedError
from gpuval.cases.amber.words import misspelt
from gpuval.runtime.job import Dispatch, Draw, Job
from gpuval.runtime.registry import REGISTRY
from gpuval.spirv.ir.binary import read_module

# Beyond Vulkan 1.0's: Amber's name for each group of features, the extension that brings it, and its features.
_GROUPS = {
    "VariablePointerFeatures": ("VK_KHR_variable_pointers", "variablePointers variablePointersStorageBuffer"),
    "Float16Int8Features": ("VK_KHR_shader_float16_int8", "shaderFloat16 shaderInt8"),
    "VulkanMemoryModelFeatures": ("VK_KHR_vulkan_memory_model", "vulkanMemoryModel vulkanMemoryModelDeviceScope"),
    "ZeroInitializeWorkgroupMemoryFeatures": (
        "VK_KHR_zero_initialize_workgroup_memory",
        "shaderZeroInitializeWorkgroupMemory",
    ),
    "Storage8BitFeatures": (
        "VK_KHR_8bit_storage",
        "storageBuffer8BitAccess uniformAndStorageBuffer8BitAccess storagePushConstant8",
    ),
    "Storage16BitFeatures": (
        "VK_KHR_16bit_storage",
        "storageBuffer16BitAccess uniformAndStorageBuffer16BitAccess storagePushConstant16 storageInputOutput16",
    ),
}
_LINES = {name: [f"DEVICE_FEATURE {name}"] for name in REGISTRY.core_features} | {
    name: [f"DEVICE_EXTENSION {extension}", f"DEVICE_FEATURE {group}.{name}"]
    for group, (extension, names) in _GROUPS.items()
    for name in names.split()
}
_GIVEN = ("VK_VERSION_1_0", "VK_VERSION_1_1", "VK_SUBGROUP_FEATURE_")
_FLOAT_CONTROLS = "SignedZeroInfNanPreserve DenormPreserve DenormFlushToZero RoundingModeRTE RoundingModeRTZ"
_NAMES = {
    *REGISTRY.core_features,
    *(name for struct in REGISTRY.feature_structs for name in struct.features),
    *(f"shader{control}Float{width}" for control in _FLOAT_CONTROLS.split() for width in (16, 32, 64)),
    *("accelerationStructure", "depthClampZeroOne"),  # Amber has these, and the registry does not
}
_SUBGROUP_NAMES = [
    f"SubgroupSupported{group}.{name}"
    for group, names in (
        ("Operations", "basic vote arithmetic ballot shuffle shuffleRelative clustered quad"),
        ("Stages", "vertex tessellationControl tessellationEvaluation geometry fragment compute"),
    )
    for name in names.split()
]


def checked(feature: str) -> str:
    """Refuses a misspelt feature or property, which would otherwise pass for one that the device lacks."""
    group, dot, name = feature.rpartition(".")
    if feature in _SUBGROUP_NAMES or (name in _NAMES and not group.startswith("SubgroupSupported")):
        return feature
    prefix = "" if group.startswith("SubgroupSupported") else group + dot
    raise misspelt(feature, "feature or property", [*(prefix + each for each in _NAMES), *_SUBGROUP_NAMES])


def requirements(jobs: Iterable[Job]) -> list[str]:
    lines = _any_of("robustBufferAccess")  # as in every run of gpuval's
    for job in jobs:
        shaded = [step for step in job.steps if isinstance(step, Dispatch | Draw)]
        if any(isinstance(s, Draw) and binding.kind.startswith("storage") for s in shaded for binding in s.bindings):
            lines += _any_of("fragmentStoresAndAtomics")
        for draw in (step for step in shaded if isinstance(step, Draw)):
            lines += [line for need in _list_state_needs(draw) for line in _any_of(need)]
        for name in job.features + job.extensions:
            lines += _any_of(name)
        for module in map(read_module, job.modules.values()):
            for capability in module.capabilities:
                lines += _any_of(*REGISTRY.capabilities.get(capability.args[0], ("", ()))[1])
            for extension in module.extensions:
                lines += _any_of(*REGISTRY.spirv_extensions.get(extension.string(0), ()))
    return sorted(set(lines))


def _list_state_needs(draw: Draw) -> Iterator[str]:
    """Yield the features and extensions for that part of a draw's state which a script can have."""
    state = draw.rasteriser
    if state.depth_clamp:
        yield "depthClamp"
    if state.depth_bias and state.depth_bias.clamp:
        yield "depthBiasClamp"
    if state.viewport and state.viewport.height <= 0:
        yield "VK_KHR_maintenance1"
    if any(target.blend and target.blend.has_second_source for target in draw.targets):
        yield "dualSrcBlend"


def _any_of(*ways: str) -> list[str]:
    if any(way.startswith(_GIVEN) for way in ways):
        return []
    for way in ways:
        if way in _LINES:
            return list(_LINES[way])
        if way.startswith("VK_") and way.isidentifier() and not way.startswith("VK_VERSION"):
            return [f"DEVICE_EXTENSION {way}"]
    raise UnsupportedError(f"Amber has no way to ask for {' or '.join(ways) or 'a capability of the module'}")
