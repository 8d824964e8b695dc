"""The DEVICE_FEATURE and DEVICE_EXTENSION lines of a written script. Amber turns on only what a script asks for."""

from collections.abc import Iterable

from gpuval.base.errors import UnsupportedError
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


def requirements(jobs: Iterable[Job]) -> list[str]:
    lines = _any_of("robustBufferAccess")  # as in every run of gpuval's
    for job in jobs:
        shaded = [step for step in job.steps if isinstance(step, Dispatch | Draw)]
        if any(isinstance(s, Draw) and binding.kind.startswith("storage") for s in shaded for binding in s.bindings):
            lines += _any_of("fragmentStoresAndAtomics")
        for name in job.features + job.extensions:
            lines += _any_of(name)
        for module in map(read_module, job.modules.values()):
            for capability in module.capabilities:
                lines += _any_of(*REGISTRY.capabilities.get(capability.args[0], ("", ()))[1])
            for extension in module.extensions:
                lines += _any_of(*REGISTRY.spirv_extensions.get(extension.string(0), ()))
    return sorted(set(lines))


def _any_of(*ways: str) -> list[str]:
    if any(way.startswith(_GIVEN) for way in ways):
        return []
    for way in ways:
        if way in _LINES:
            return list(_LINES[way])
        if way.startswith("VK_") and way.isidentifier() and not way.startswith("VK_VERSION"):
            return [f"DEVICE_EXTENSION {way}"]
    raise UnsupportedError(f"Amber has no way to ask for {' or '.join(ways) or 'a capability of the module'}")
