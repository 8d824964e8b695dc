"""A Vulkan instance, and who its devices say they are."""

from typing import Any

from gpuval.base.errors import UnsupportedError
from gpuval.runtime.errors import DeviceError
from gpuval.runtime.limits import INDEXING_FEATURE_WORDS, ShaderLimits
from gpuval.runtime.vulkan.api import Api
from gpuval.runtime.vulkan.binding import constant, ffi
from gpuval.runtime.vulkan.marshal import Fields, Next
from gpuval.runtime.vulkan.physical import NEWEST_MINOR, Physical, extensions_of, feature_struct, property_struct
from gpuval.runtime.vulkan.port import CallError, Port
from gpuval.runtime.wire import Identity, Route

_GLOBAL_FUNCTIONS = ("CreateInstance", "EnumerateInstanceVersion", "EnumerateInstanceExtensionProperties")
_PORTABILITY = "VK_KHR_portability_enumeration"  # without it, the loader hides such drivers as MoltenVK
_FUNCTIONS = (
    "CreateDevice",
    "DestroyInstance",
    "EnumerateDeviceExtensionProperties",
    "EnumeratePhysicalDevices",
    "GetDeviceProcAddr",
    "GetPhysicalDeviceCooperativeMatrixPropertiesKHR",
    "GetPhysicalDeviceFeatures",
    "GetPhysicalDeviceFeatures2",
    "GetPhysicalDeviceFormatProperties",
    "GetPhysicalDeviceFormatProperties2",
    "GetPhysicalDeviceImageFormatProperties",
    "GetPhysicalDeviceMemoryProperties",
    "GetPhysicalDeviceProperties",
    "GetPhysicalDeviceProperties2",
    "GetPhysicalDeviceQueueFamilyProperties",
)
_VALIDATION: Fields = {
    "enabledLayerCount": 1,
    "ppEnabledLayerNames": ["VK_LAYER_KHRONOS_validation"],
    "pNext": Next(
        "VkValidationFeaturesEXT",
        {
            "enabledValidationFeatureCount": 1,
            "pEnabledValidationFeatures": ["VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT"],
        },
    ),
}
_NO_DEVICE = ("VK_ERROR_INCOMPATIBLE_DRIVER", "VK_ERROR_INITIALIZATION_FAILED")
_KINDS = {1: "integrated", 2: "discrete", 3: "virtual", 4: "cpu"}
_VENDORS = {
    0x1002: "AMD",
    0x1010: "Imagination",
    0x106B: "Apple",
    0x10DE: "NVIDIA",
    0x13B5: "Arm",
    0x144D: "Samsung",
    0x14E4: "Broadcom",
    0x1AE0: "Google",
    0x5143: "Qualcomm",
    0x8086: "Intel",
    0x10005: "Mesa",
}


class Instance:
    """A VkInstance, from which the physical devices are listed."""

    def __init__(self, port: Port, validate: bool) -> None:
        self.api = api = Api(port)
        api.load("GetInstanceProcAddr", 0, _GLOBAL_FUNCTIONS)
        if not api.has("EnumerateInstanceVersion"):
            raise UnsupportedError("the Vulkan loader is version 1.0, and gpuval needs 1.1")
        self._minor = min(NEWEST_MINOR, _version(api.get("EnumerateInstanceVersion").value)[1])
        application = {"pApplicationName": "gpuval", "apiVersion": 1 << 22 | self._minor << 12}
        self._devices: list[int] = []
        try:
            offered = api.enumerate("EnumerateInstanceExtensionProperties", "VkExtensionProperties", 0)
            portable = any(_text(each.extensionName) == _PORTABILITY for each in offered)
            extensions = [_PORTABILITY] * portable + ["VK_EXT_validation_features"] * validate
            info = {
                "flags": int(portable),  # VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR
                "pApplicationInfo": application,
                "enabledExtensionCount": len(extensions),
                "ppEnabledExtensionNames": extensions,
                **(_VALIDATION if validate else {}),
            }
            self._handle = api.get("CreateInstance", info, 0).value
            api.load("GetInstanceProcAddr", self._handle, _FUNCTIONS)
            self._devices = list(api.enumerate("EnumeratePhysicalDevices", "uint64_t", self._handle))
        except CallError as error:
            if error.result == "VK_ERROR_LAYER_NOT_PRESENT":
                raise DeviceError(
                    "the Khronos validation layer is not installed (Debian, Ubuntu: vulkan-validationlayers)"
                ) from None
            if error.result not in _NO_DEVICE:
                raise

    def identities(self) -> tuple[Identity, ...]:
        return tuple(map(self._identity, self._devices))

    def physical(self, route: Route, robust: bool = True) -> Physical:
        if route.ordinal >= len(self._devices):
            raise DeviceError("the driver no longer offers this device")
        if route.as_phone:
            from gpuval.runtime.vulkan.baseline import BaselinePhone

            return BaselinePhone(self.api, self._devices[route.ordinal], robust)
        return Physical(self.api, self._devices[route.ordinal], self._minor, robust)

    def close(self) -> None:
        self.api.call("DestroyInstance", self._handle, 0)
        self.api.port.sync()

    def _identity(self, handle: int) -> Identity:
        answer = self.api.query("GetPhysicalDeviceProperties", "VkPhysicalDeviceProperties", handle)
        properties = answer.view("VkPhysicalDeviceProperties")[0]
        vendor = _VENDORS.get(properties.vendorID, f"{properties.vendorID:#x}")
        api_version = _version(properties.apiVersion)
        driver, version = vendor, ""
        if self._has(handle, api_version, "VK_KHR_driver_properties"):
            about = property_struct(self.api, handle, "VkPhysicalDeviceDriverProperties")
            lavapipe = about.driverID == constant("DRIVER_ID_MESA_LLVMPIPE")  # which calls itself llvmpipe
            driver = "lavapipe" if lavapipe else _text(about.driverName).removesuffix(" driver")
            version = _text(about.driverInfo).removeprefix("Mesa ")
        limits = properties.limits
        kind, uuid = _KINDS.get(properties.deviceType, "other"), b""
        subgroup_size = 0
        if api_version >= (1, 1):
            ids = property_struct(self.api, handle, "VkPhysicalDeviceIDProperties")
            uuid = bytes(ids.deviceUUID)
            subgroup_size = property_struct(self.api, handle, "VkPhysicalDeviceSubgroupProperties").subgroupSize
        return Identity(
            model=_text(properties.deviceName),
            driver=driver,
            driver_version=version or _dotted(_version(properties.driverVersion)),
            vendor=vendor,
            kind=kind,
            api_version=_dotted(api_version),
            uuid=uuid.hex() if kind != "cpu" else "",
            fraction_bits=(limits.subTexelPrecisionBits, limits.mipmapPrecisionBits, limits.subPixelPrecisionBits),
            limits=ShaderLimits(
                max_sampler_lod_bias=limits.maxSamplerLodBias,
                texel_offsets=(limits.minTexelOffset, limits.maxTexelOffset),
                gather_offsets=(limits.minTexelGatherOffset, limits.maxTexelGatherOffset),
                interpolation_offsets=(limits.minInterpolationOffset, limits.maxInterpolationOffset),
                interpolation_offset_bits=limits.subPixelInterpolationOffsetBits,
                non_uniform_indexing=self._list_non_uniform_indexing(handle, api_version),
                subgroup_size=subgroup_size,
            ),
        )

    def _has(self, handle: int, api_version: tuple[int, int, int], extension: str) -> bool:
        """Tell whether a device has the structs of an extension that became part of Vulkan 1.2."""
        return api_version >= (1, 2) or extension in extensions_of(self.api, handle)

    def _list_non_uniform_indexing(self, handle: int, api_version: tuple[int, int, int]) -> tuple[str, ...]:
        """Return the kinds of descriptor whose arrays this device lets a shader index non-uniformly."""
        if not self._has(handle, api_version, "VK_EXT_descriptor_indexing"):
            return ()
        features = feature_struct(self.api, handle, "VkPhysicalDeviceDescriptorIndexingFeatures")
        words = INDEXING_FEATURE_WORDS.items()
        return tuple(kind for kind, word in words if getattr(features, f"shader{word}ArrayNonUniformIndexing"))


def _version(packed: int) -> tuple[int, int, int]:
    return packed >> 22, packed >> 12 & 0x3FF, packed & 0xFFF


def _dotted(version: tuple[int, int, int]) -> str:
    return ".".join(map(str, version))


def _text(characters: Any) -> str:
    return " ".join(ffi.string(characters).decode(errors="replace").split())
