"""The buffers, images and samplers of one shape of Job. Each kind of call is made for all at once, to save waits."""

from collections.abc import Hashable
from typing import NamedTuple

from gpuval.runtime.job import Buffer, Descriptor, Draw, Image, Job, Sampler, Timestamp
from gpuval.runtime.registry import format_of
from gpuval.runtime.vulkan.device import Owner
from gpuval.runtime.vulkan.marshal import Fields
from gpuval.runtime.vulkan.memory import Unbound
from gpuval.runtime.vulkan.port import CallResult
from gpuval.runtime.vulkan.usage import TRANSFER, Usage
from gpuval.runtime.wire import JobShape

_CONSTANT_CHANNELS = {"0": "ZERO", "1": "ONE"}


def is_timed(job: Job) -> bool:
    """Tell whether a Job measures its own time. Its buffers must then be where an application would put them."""
    return any(isinstance(step, Timestamp) for step in job.steps)


class Staging(NamedTuple):
    """The key of the mapped buffer through which a device-local buffer gets its initial bytes."""

    of_buffer: str


class StencilOf(NamedTuple):
    """The key of the mapped buffer that holds the initial stencil of an image."""

    image: str
    aspect: str = "stencil"  # a key with one member would equal a Staging


class Resources:
    """The Vulkan buffers, images and samplers of one JobShape.

    Buffers live in mapped memory. One that has an image's name is that image's staging buffer. On a discrete GPU
    mapped memory is the host's, across a bus, so a timed Job's own buffers are device-local, and are staged too.
    """

    def __init__(self, owner: Owner, shape: JobShape, usage: Usage, extra: dict[Hashable, int]) -> None:
        self._owner = owner
        self._device = owner.device
        self._api = owner.device.api
        self.shape = shape
        own = {name: shape.sizes.get(name, 0) for name, made in shape.job.resources.items() if isinstance(made, Buffer)}
        self.staged = own if is_timed(shape.job) else {}  # the device-local buffers, with their sizes
        extra = extra | {Staging(name): size for name, size in self.staged.items()}
        self.sizes = extra | own
        self.buffers = {
            key: owner.create("Buffer", {"size": max(size, 4), "usage": TRANSFER}) for key, size in extra.items()
        }
        for name, size in own.items():
            info = {"size": max(size, 4) + usage.padding[name], "usage": usage.flags[name]}
            self.buffers[name] = owner.create("Buffer", info)
        self.images = {name: owner.create("Image", info) for name, info in usage.images.items()}
        self.samplers = {
            name: owner.create("Sampler", _sampler_info(sampler))
            for name, sampler in shape.job.resources.items()
            if isinstance(sampler, Sampler)
        }
        self._addressed = usage.addressed
        self._mapped: dict[Hashable, tuple[CallResult, int]] = {}
        self._views: dict[Hashable, CallResult] = {}
        self.addresses: dict[str, CallResult] = {}
        self.incoherent: list[Fields] = []  # memory ranges to flush and invalidate

    def allocate(self) -> None:
        handle, physical = self._device.handle, self._device.physical
        objects = [Unbound("Buffer", key, made.value, key not in self.staged) for key, made in self.buffers.items()]
        objects += [Unbound("Image", name, made.value, False) for name, made in self.images.items()]
        self._mapped, self.incoherent = self._device.bind_memory(self._owner, objects, bool(self._addressed))
        function = "GetBufferDeviceAddress" if physical.minor >= 2 else "GetBufferDeviceAddressKHR"
        for name in self._addressed:
            self.addresses[name] = self._api.call(function, handle, {"buffer": self.buffers[name].value})

    def host_address(self, key: Hashable) -> int:
        """Return where the host reaches a buffer's bytes, or those of its staging buffer."""
        mapping, offset = self._mapped[Staging(str(key)) if key in self.staged else key]
        return mapping.value + offset

    def image(self, name: str) -> Image:
        image = self.shape.job.resources[name]
        assert isinstance(image, Image)
        return image

    def whole(self, name: str) -> Fields:
        image = self.image(name)
        return {"aspectMask": aspects(image, with_stencil=True), "levelCount": image.mips, "layerCount": image.layers}

    def shader_view(self, descriptor: Descriptor, storage: bool) -> CallResult:
        name, base_mip = descriptor.resource, descriptor.base_mip
        image = self.image(name)
        aspect = "IMAGE_ASPECT_STENCIL_BIT" if descriptor.stencil else aspects(image)
        levels = (base_mip, 1 if storage else image.mips - base_mip)
        return self._image_view(name, image.view, (aspect, *levels, 0, image.layers), descriptor.swizzle)

    def attachment_view(self, name: str, mip: int, draw: Draw, with_stencil: bool) -> CallResult:
        image = self.image(name)
        view = "1d" if image.view.startswith("1d") else "2d"
        if draw.layers > 1:
            view += "_array"
        return self._image_view(name, view, (aspects(image, with_stencil), mip, 1, draw.layer, draw.layers))

    def texel_view(self, name: str, format_name: str, offset: int, size: int) -> CallResult:
        size -= size % format_of(format_name).size
        info = {"buffer": self.buffers[name].value, "format": f"FORMAT_{format_name}", "offset": offset, "range": size}
        return self._view("BufferView", info)

    def _image_view(
        self, name: str, view: str, part: tuple[str, int, int, int, int], swizzle: str = "RGBA"
    ) -> CallResult:
        info: Fields = {
            "image": self.images[name].value,
            "viewType": f"IMAGE_VIEW_TYPE_{view.upper()}",
            "format": f"FORMAT_{self.image(name).format}",
            "subresourceRange": part,
        }
        if swizzle != "RGBA":
            info["components"] = tuple(f"COMPONENT_SWIZZLE_{_CONSTANT_CHANNELS.get(each, each)}" for each in swizzle)
        return self._view("ImageView", info)

    def _view(self, kind: str, info: Fields) -> CallResult:
        key = (kind, *info.values())
        if key not in self._views:
            self._views[key] = self._owner.create(kind, info)
        return self._views[key]


def aspects(image: Image, with_stencil: bool = False) -> str:
    texel = format_of(image.format)
    if texel.stencil and with_stencil:
        return "IMAGE_ASPECT_DEPTH_BIT|IMAGE_ASPECT_STENCIL_BIT"
    return "IMAGE_ASPECT_DEPTH_BIT" if texel.depth else "IMAGE_ASPECT_COLOR_BIT"


def _sampler_info(sampler: Sampler) -> Fields:
    info: Fields = {
        "magFilter": f"FILTER_{sampler.mag_filter.upper()}",
        "minFilter": f"FILTER_{sampler.min_filter.upper()}",
        "borderColor": f"BORDER_COLOR_{sampler.border}",
        "unnormalizedCoordinates": not sampler.normalized,
    }
    for axis, wrap in zip("UVW", sampler.wrap, strict=True):
        info[f"addressMode{axis}"] = f"SAMPLER_ADDRESS_MODE_{wrap.upper()}"
    if sampler.normalized:
        mode = f"SAMPLER_MIPMAP_MODE_{sampler.mip_filter.upper()}"
        info |= {"mipmapMode": mode, "minLod": sampler.min_lod, "maxLod": sampler.max_lod}
    if sampler.lod_bias:
        info["mipLodBias"] = sampler.lod_bias
    if sampler.anisotropy:
        info |= {"anisotropyEnable": True, "maxAnisotropy": sampler.anisotropy}
    if sampler.compare:
        info |= {"compareEnable": True, "compareOp": f"COMPARE_OP_{sampler.compare}"}
    return info
