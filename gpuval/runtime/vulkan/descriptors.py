"""The descriptor sets and framebuffers through which steps see their resources."""

from collections import Counter

from gpuval.runtime.job import Binding, Descriptor, Dispatch, Draw
from gpuval.runtime.vulkan.device import Owner
from gpuval.runtime.vulkan.marshal import Fields, Out
from gpuval.runtime.vulkan.needs import bound_size
from gpuval.runtime.vulkan.pipelines import GENERAL, Pipeline, attachments_of
from gpuval.runtime.vulkan.port import CallResult
from gpuval.runtime.vulkan.resources import Resources


class Descriptors:
    """The descriptor sets and framebuffers of a Job's steps.

    They are made in three stages, each of which needs the device's answers to the one before.
    """

    def __init__(self, owner: Owner, pipelines: dict[Dispatch | Draw, Pipeline]) -> None:
        self._owner = owner
        self._pipelines = pipelines
        self._sets: dict[Dispatch | Draw, Out] = {}
        self._views: dict[Dispatch | Draw, list[list[CallResult | None]]] = {}
        self._attachments: dict[Draw, list[CallResult]] = {}
        self.framebuffers: dict[Draw, CallResult] = {}
        counts: Counter[str] = Counter()
        for step in pipelines:
            for binding in step.bindings:
                counts[f"DESCRIPTOR_TYPE_{binding.kind.upper()}"] += len(binding.descriptors)
        sets = sum(len(pipeline.set_layouts) for pipeline in pipelines.values())
        info = {"maxSets": sets, "poolSizeCount": len(counts), "pPoolSizes": list(counts.items())}
        self._pool = owner.create("DescriptorPool", info) if counts else None

    def allocate(self, resources: Resources) -> None:
        device = self._owner.device
        for step, pipeline in self._pipelines.items():
            layouts = pipeline.set_layouts
            if self._pool and layouts:
                self._sets[step] = Out(bytes(8 * len(layouts)))
                info = {"descriptorPool": self._pool.value, "descriptorSetCount": len(layouts), "pSetLayouts": layouts}
                device.api.call("AllocateDescriptorSets", device.handle, info, self._sets[step])
            self._views[step] = [[_view(resources, step, b, d) for d in b.descriptors] for b in step.bindings]
            if isinstance(step, Draw):
                self._attachments[step] = [
                    resources.attachment_view(name, mip, step, True) for name, mip in attachments_of(step)
                ]

    def write(self, resources: Resources) -> None:
        device = self._owner.device
        for step in self._sets:
            sets = self.sets(step)
            writes = [
                _write(resources, binding, views) | {"dstSet": sets[binding.set]}
                for binding, views in zip(step.bindings, self._views[step], strict=True)
            ]
            device.api.call("UpdateDescriptorSets", device.handle, len(writes), writes, 0, 0)
        for draw, attachments in self._attachments.items():
            info = {
                "renderPass": self._pipelines[draw].render_pass,
                "attachmentCount": len(attachments),
                "pAttachments": [view.value for view in attachments],
                "width": draw.size[0],
                "height": draw.size[1],
                "layers": 1 if draw.multiview else draw.layers,
            }
            self.framebuffers[draw] = self._owner.create("Framebuffer", info)

    def sets(self, step: Dispatch | Draw) -> list[int]:
        return list(self._sets[step].view("uint64_t")) if step in self._sets else []


def _view(resources: Resources, step: Dispatch | Draw, binding: Binding, descriptor: Descriptor) -> CallResult | None:
    name = descriptor.resource
    if "texel" in binding.kind:
        size = bound_size(resources.shape, descriptor)
        return resources.texel_view(name, descriptor.format or "", descriptor.offset, size)
    if binding.kind == "input_attachment" and isinstance(step, Draw):
        return resources.attachment_view(name, descriptor.base_mip, step, False)
    if "image" in binding.kind:
        return resources.shader_view(descriptor, binding.kind == "storage_image")
    return None


def _write(resources: Resources, binding: Binding, views: list[CallResult | None]) -> Fields:
    write: Fields = {
        "dstBinding": binding.binding,
        "descriptorCount": len(views),
        "descriptorType": f"DESCRIPTOR_TYPE_{binding.kind.upper()}",
    }
    handles = [view.value if view else 0 for view in views]
    if "texel" in binding.kind:
        write["pTexelBufferView"] = handles
    elif "buffer" in binding.kind:
        write["pBufferInfo"] = [
            (resources.buffers[d.resource].value, d.offset, bound_size(resources.shape, d)) for d in binding.descriptors
        ]
    else:
        names = [d.resource if binding.kind == "sampler" else d.sampler or "" for d in binding.descriptors]
        samplers = [resources.samplers[name].value if "sampler" in binding.kind else 0 for name in names]
        write["pImageInfo"] = [(sampler, view, GENERAL) for sampler, view in zip(samplers, handles, strict=True)]
    return write
