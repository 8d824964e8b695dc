"""What one physical device offers: versions, extensions, features, limits, formats and memory."""

import struct
from collections.abc import Iterable
from typing import Any, NamedTuple

from gpuval.base.errors import UnsupportedError
from gpuval.runtime.errors import LimitError
from gpuval.runtime.registry import REGISTRY, FeatureStruct
from gpuval.runtime.vulkan.api import Api
from gpuval.runtime.vulkan.binding import constant, ffi
from gpuval.runtime.vulkan.marshal import Chain, Fields, Out

NEWEST_MINOR = 3  # what 1.4 adds for shaders is reached through its extensions
_HEADER = 16  # sType and pNext
# These cost speed or memory, and do nothing for a shader. UpdateAfterBind may also rule out robust buffer access.
NEVER_ENABLED = ("sparse", "protectedMemory", "CaptureReplay", "MultiDevice", "UpdateAfterBind")
WITHOUT_FORMAT_BITS = {"READ": 1 << 31, "WRITE": 1 << 32}  # of VkFormatFeatureFlagBits2, which the binding lacks
PORTABILITY = "VK_KHR_portability_subset"  # a device that has it must have it enabled
PORTABILITY_FEATURES = FeatureStruct(
    type=1000163000,
    providers=(PORTABILITY,),
    features=(
        *("constantAlphaColorBlendFactors", "events", "imageViewFormatReinterpretation", "imageViewFormatSwizzle"),
        *("imageView2DOn3DImage", "multisampleArrayImage", "mutableComparisonSamplers", "pointPolygons"),
        *("samplerMipLodBias", "separateStencilMaskRef", "shaderSampleRateInterpolationFunctions"),
        *("tessellationIsolines", "tessellationPointMode", "triangleFans", "vertexAttributeAccessBeyondStride"),
    ),
)


class ImageLimits(NamedTuple):
    """The largest image of one format and usage."""

    extent: tuple[int, ...]
    layers: int
    mips: int
    samples: int  # a bit for each count


def extensions_of(api: Api, handle: int) -> set[str]:
    found = api.enumerate("EnumerateDeviceExtensionProperties", "VkExtensionProperties", handle, 0)
    return {ffi.string(extension.extensionName).decode() for extension in found}


def property_struct(api: Api, handle: int, type_name: str) -> Any:
    """Return one of the structs that extend VkPhysicalDeviceProperties2."""
    return _query_extension_struct(api, "GetPhysicalDeviceProperties2", handle, type_name)


def feature_struct(api: Api, handle: int, type_name: str) -> Any:
    """Return one of the structs that extend VkPhysicalDeviceFeatures2."""
    return _query_extension_struct(api, "GetPhysicalDeviceFeatures2", handle, type_name)


def _query_extension_struct(api: Api, function: str, handle: int, type_name: str) -> Any:
    out = Out.of(type_name)
    api.call(function, handle, {"pNext": out})
    return ffi.new(f"{type_name} *", out.view(type_name)[0])


class Physical:
    """A VkPhysicalDevice, with the versions, extensions, features, limits and formats that it supports."""

    lacker = "the device"  # whom a message blames
    lists_matrices = True  # it can be asked which cooperative matrices it has

    def __init__(self, api: Api, handle: int, instance_minor: int, robust: bool = True) -> None:
        self.api = api
        self._robust = robust
        self.handle = handle
        self._properties = self._query("Properties")
        self._memory = self._query("MemoryProperties")
        self.limits = self._properties[0].limits
        self.vendor_id: int = self._properties[0].vendorID
        self.minor = min(instance_minor, self._properties[0].apiVersion >> 12 & 0x3FF)
        if self.minor < 1:
            raise UnsupportedError("the device has Vulkan 1.0, and gpuval needs 1.1")
        self._versions = {f"VK_VERSION_1_{minor}" for minor in range(self.minor + 1)}
        self._extensions = set(filter(self._may_use, extensions_of(api, handle)))
        self.is_subset = PORTABILITY in self._extensions
        # Each version, extension, feature and property that the device has, with the extension that brings it.
        self.offers: dict[str, str | None] = dict.fromkeys(self._versions) | {name: name for name in self._extensions}
        self._features: dict[FeatureStruct, list[int]] = {}
        self._core_features = self._read_features()
        self._read_properties()
        self._formats: dict[str, Out] = {}
        self._wide_format_features: dict[str, Any] = {}
        self._images: dict[tuple[Any, ...], tuple[Any, Out]] = {}

    def need(self, ways: Iterable[str], purpose: str) -> set[str]:
        """The extensions to enable for any one of these."""
        ways = list(ways)
        offered = [self.offers[way] for way in ways if way in self.offers]
        if not offered:
            names = " or ".join(way.replace("VK_VERSION_1_", "Vulkan 1.") for way in ways)
            raise UnsupportedError(f"{self.lacker} lacks {names}, which {purpose} needs")
        return {extension for extension in offered if extension} if all(offered) else set()

    def want(self, feature: str) -> set[str]:
        """Return the extensions to enable for a feature that the Job can do without."""
        return self.need([feature], feature) if feature in self.offers else set()

    def within(self, limit: str, amount: int, what: str, axis: int | None = None) -> None:
        most = getattr(self.limits, limit) if axis is None else getattr(self.limits, limit)[axis]
        if amount > most:
            raise LimitError(f"{what}: {amount:,} is over the device's {limit} of {most:,}")

    def check_float(self, limit: str, value: float, what: str) -> None:
        """Refuse a value above a limit that is a float, or outside one that is a range."""
        allowed = getattr(self.limits, limit)
        least, most = allowed if limit.endswith("Range") else (value, allowed)
        if not least <= value <= most:
            spelt = f"{least:g} to {most:g}" if limit.endswith("Range") else f"{most:g}"
            raise LimitError(f"{what}: {value:g} is beyond the device's {limit} of {spelt}")

    def check_alignment(self, limit: str, offset: int, what: str) -> None:
        """Refuse an offset in a buffer that is no multiple of this limit."""
        alignment = getattr(self.limits, limit)
        if offset % alignment:
            raise UnsupportedError(f"{what}: offset {offset} misses the device's {limit} of {alignment}")

    def check_texel_offset(self, limit: str, offset: int, opcode: str) -> None:
        """Refuse an offset outside the limits, which are those of "TexelOffset" or "TexelGatherOffset"."""
        least, most = getattr(self.limits, f"min{limit}"), getattr(self.limits, f"max{limit}")
        if not least <= offset <= most:
            limits = f"min{limit} and max{limit} of {least} and {most}"
            raise UnsupportedError(f"{opcode}: the offset {offset} is outside the device's {limits}")

    def check_subgroup_stage(self, stage: str) -> None:
        """Refuse subgroup operations in a stage, such as "VERTEX", that lacks them."""
        if not self.subgroup_stages & constant(f"SHADER_STAGE_{stage}_BIT"):
            raise UnsupportedError(f"the device lacks subgroup operations in {stage.lower()} shaders")

    def can_fill_subgroups(self, width: int) -> bool:
        """Tell whether a kernel whose workgroups are this wide can ask for full subgroups."""
        return self.minor >= 3 and "computeFullSubgroups" in self.offers and width % self.subgroup_size == 0

    def device_info(self, wanted: set[str]) -> Fields:
        """The part of a VkDeviceCreateInfo that enables these extensions, and all the features that come with them."""
        extensions: set[str] = set()
        wanted = wanted | {PORTABILITY}
        while fresh := (wanted & self._extensions) - extensions:
            extensions |= fresh
            wanted = {needed for name in fresh for needed in REGISTRY.dependencies.get(name, ())}
        links = [
            (table.type, struct.pack(f"<{len(flags)}I", *flags))
            for table, flags in self._features.items()
            if (self._versions | extensions).intersection(table.providers)
        ]
        return {
            "pNext": Chain(links),
            "pEnabledFeatures": struct.pack(f"<{len(self._core_features)}I", *self._core_features),
            "enabledExtensionCount": len(extensions),
            "ppEnabledExtensionNames": sorted(extensions),
        }

    def queue_family(self) -> tuple[int, bool]:
        """A family that computes, and whether it also draws."""
        families = self.api.enumerate("GetPhysicalDeviceQueueFamilyProperties", "VkQueueFamilyProperties", self.handle)
        computing = [
            (index, bool(family.queueFlags & constant("QUEUE_GRAPHICS_BIT")))
            for index, family in enumerate(families)
            if family.queueFlags & constant("QUEUE_COMPUTE_BIT")
        ]
        if not computing:
            raise UnsupportedError("the device has no compute queue")
        return max(computing, key=lambda family: family[1])

    def memory_type(self, allowed: int, required: int, preferred: int) -> int:
        memory = self._memory[0]
        exotic = constant("MEMORY_PROPERTY_PROTECTED_BIT|MEMORY_PROPERTY_DEVICE_COHERENT_BIT_AMD")
        flags = {index: memory.memoryTypes[index].propertyFlags for index in range(memory.memoryTypeCount)}
        fitting = [index for index in flags if allowed >> index & 1 and flags[index] & (required | exotic) == required]
        return max(fitting, key=lambda index: flags[index] & preferred)

    def is_coherent(self, memory_type: int) -> bool:
        flags = self._memory[0].memoryTypes[memory_type].propertyFlags
        return bool(flags & constant("MEMORY_PROPERTY_HOST_COHERENT_BIT"))

    def ask_format(self, name: str) -> Out:
        if name not in self._formats:
            query = ("GetPhysicalDeviceFormatProperties", "VkFormatProperties", self.handle, f"FORMAT_{name}")
            self._formats[name] = self.api.query(*query)
        return self._formats[name]

    def format_has(self, format: str, feature: str) -> bool:
        """`feature` is a VkFormatFeatureFlagBits without its prefix and its ending."""
        answer = self.ask_format(format).view("VkFormatProperties")
        features = answer[0].bufferFeatures if "BUFFER" in feature else answer[0].optimalTilingFeatures
        return bool(features & constant(f"FORMAT_FEATURE_{feature}_BIT"))

    def allows_access_without_format(self, format: str, access: str, is_image: bool) -> bool:
        """Tell whether a shader may "READ" or "WRITE" a storage image or texel buffer without declaring this format."""
        if self.minor < 3 and "VK_KHR_format_feature_flags2" not in self._extensions:
            return f"shaderStorageImage{access.title()}WithoutFormat" in self.offers  # one answer for all formats
        if format not in self._wide_format_features:
            out = Out.of("VkFormatProperties3")
            self.api.call("GetPhysicalDeviceFormatProperties2", self.handle, f"FORMAT_{format}", {"pNext": out})
            self._wide_format_features[format] = out.view("VkFormatProperties3")
        answer = self._wide_format_features[format][0]
        return bool((answer.optimalTilingFeatures if is_image else answer.bufferFeatures) & WITHOUT_FORMAT_BITS[access])

    def image_limits(self, info: Fields) -> ImageLimits | None:
        """None if there can be no such image."""
        result, out = self.ask_image(info)
        if result.value & 0xFFFF_FFFF:
            return None
        answer = out.view("VkImageFormatProperties")
        most = answer[0]
        extent = most.maxExtent.width, most.maxExtent.height, most.maxExtent.depth
        return ImageLimits(extent, most.maxArrayLayers, most.maxMipLevels, most.sampleCounts)

    def ask_image(self, info: Fields) -> tuple[Any, Out]:
        """The VkResult and the VkImageFormatProperties for a VkImageCreateInfo."""
        key = (info["format"], info["imageType"], "IMAGE_TILING_OPTIMAL", info["usage"], info["flags"])
        if key not in self._images:
            out = Out.of("VkImageFormatProperties")
            result = self.api.call("GetPhysicalDeviceImageFormatProperties", self.handle, *key, out, checked=False)
            self._images[key] = result, out
        return self._images[key]

    def _may_use(self, name: str) -> bool:
        """Of a feature or an extension that the device has."""
        return not any(word in name for word in NEVER_ENABLED) and (self._robust or "robustBufferAccess" not in name)

    def _query(self, what: str) -> Any:
        type_name = f"VkPhysicalDevice{what}"
        return self.api.query(f"GetPhysicalDevice{what}", type_name, self.handle).view(type_name)

    def _read_features(self) -> list[int]:
        core = self.api.query("GetPhysicalDeviceFeatures", "VkPhysicalDeviceFeatures", self.handle)
        asked = []
        covered: set[str] = set()
        for table in (*REGISTRY.feature_structs, PORTABILITY_FEATURES):
            providers = [self.offers[name] for name in table.providers if name in self.offers]
            # A struct may not be enabled beside the one that gathers its version's features.
            if providers and not covered.issuperset(table.features):
                if not all(providers):
                    covered.update(table.features)
                out = Out(struct.pack("<I", table.type).ljust(_HEADER + 4 * len(table.features), b"\0"))
                self.api.call("GetPhysicalDeviceFeatures2", self.handle, {"pNext": out})
                asked.append((table, out, providers[0] if all(providers) else None))
        for table, out, extension in asked:
            self._features[table] = self._offer_flags(table.features, out.answer.data[_HEADER:], extension)
        return self._offer_flags(REGISTRY.core_features, core.answer.data, None)

    def _offer_flags(self, names: tuple[str, ...], data: bytes, extension: str | None) -> list[int]:
        flags = []
        for name, (flag,) in zip(names, struct.iter_unpack("<I", data), strict=True):
            flags.append(int(flag and self._may_use(name)))
            if flags[-1]:
                self.offers.setdefault(name, extension)
        return flags

    def _read_properties(self) -> None:
        subgroups = property_struct(self.api, self.handle, "VkPhysicalDeviceSubgroupProperties")
        self.subgroup_stages: int = subgroups.supportedStages
        self.subgroup_size: int = subgroups.subgroupSize
        if subgroups.quadOperationsInAllStages:
            self.offers["quadOperationsInAllStages"] = None
        for name, bit in ffi.typeof("VkSubgroupFeatureFlagBits").relements.items():
            if name.endswith("_BIT") and subgroups.supportedOperations & bit:
                self.offers[name] = None
        self.float_independence: dict[str, int] = {}  # each VkShaderFloatControlsIndependence, by its name
        if self.minor >= 2 or "VK_KHR_shader_float_controls" in self._extensions:
            controls = property_struct(self.api, self.handle, "VkPhysicalDeviceFloatControlsProperties")
            for name in dir(controls):
                if name.startswith("shader") and getattr(controls, name):
                    self.offers[name] = None if self.minor >= 2 else "VK_KHR_shader_float_controls"
                elif name.endswith("Independence"):
                    self.float_independence[name] = getattr(controls, name)
