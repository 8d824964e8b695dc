"""Turns steps into commands. They are laid out once, and recorded again only when push constants change."""

import math
import struct
from collections.abc import Hashable
from typing import Any, NamedTuple

from gpuval.runtime.checks import packed_size, size_read
from gpuval.runtime.job import Clear, Copy, Dispatch, Draw, Image, Indirect, Read, Step, Timestamp, Write
from gpuval.runtime.registry import area_offsets, format_of, mip_extent, mip_offsets
from gpuval.runtime.vulkan.api import Api, Call
from gpuval.runtime.vulkan.descriptors import Descriptors
from gpuval.runtime.vulkan.fixed_state import scissor_info, viewport_info
from gpuval.runtime.vulkan.pipelines import GENERAL, Pipeline
from gpuval.runtime.vulkan.resources import Resources, Staging, StencilOf, aspects, is_timed
from gpuval.runtime.vulkan.timestamps import TimestampQueries
from gpuval.runtime.wire import JobShape

_ALL_STAGES = "PIPELINE_STAGE_ALL_COMMANDS_BIT"
_ALL_ACCESS = "ACCESS_MEMORY_READ_BIT|ACCESS_MEMORY_WRITE_BIT"
_WRITES = "ACCESS_MEMORY_WRITE_BIT"
_NO_FAMILY = 0xFFFF_FFFF
_FLOAT_MAX = 3.4028234663852886e38
# A Job's last command writes this mark into a buffer of its own. A lost device's fence may succeed without it.
END_BUFFER = object()  # its key, which no resource can have
END_MARK = b"done"


class Push(NamedTuple):
    """A placeholder for vkCmdPushConstants in a list of commands, since each Job brings its own bytes."""

    pipeline: Pipeline
    buffer: str | None


def read_places(shape: JobShape) -> dict[Read, Hashable]:
    """The buffer in which each Read's bytes end up. At the Job's end, that is the resource's own, if it is mapped."""
    steps = shape.job.steps
    last_change = max((index for index, step in enumerate(steps) if not isinstance(step, Read)), default=-1)
    if is_timed(shape.job):
        last_change = len(steps)
    return {
        step: step.resource if index > last_change and not step.stencil else step
        for index, step in enumerate(steps)
        if isinstance(step, Read)
    }


def transfer_buffers(shape: JobShape) -> dict[Hashable, int]:
    """The sizes of the buffers that carry bytes to and from the Job's own resources."""
    names = list(shape.sizes)
    sizes: dict[Hashable, int] = {END_BUFFER: len(END_MARK)}
    for read, place in read_places(shape).items():
        names += [read.resource] if place != read else []
        sizes |= {read: size_read(shape, read)} if place == read else {}
    for step in shape.job.steps:
        if isinstance(step, Copy):
            names += [step.source, step.target]
        elif isinstance(step, Write):
            sizes[step] = len(step.data)
    for name, image in shape.job.resources.items():
        if isinstance(image, Image) and image.stencil:
            sizes[StencilOf(name)] = len(image.stencil)
        if isinstance(image, Image) and format_of(image.format).is_compressed:
            names.append(name)  # it cannot be cleared, so even its zeros come from a buffer
    return sizes | {name: packed_size(shape, name) for name in names if isinstance(shape.job.resources[name], Image)}


class CommandRecorder:
    """A translator from a Job's steps to Vulkan commands, with the barriers between them."""

    def __init__(
        self,
        api: Api,
        command_buffer: int,
        resources: Resources,
        descriptors: Descriptors,
        pipelines: dict[Dispatch | Draw, Pipeline],
        timestamps: TimestampQueries,
    ) -> None:
        self._timestamps = timestamps
        self._api = api
        self._command_buffer = command_buffer
        self._resources = resources
        self._descriptors = descriptors
        self._pipelines = pipelines
        self._shape = resources.shape
        self._places = read_places(self._shape)
        self._commands: list[Call | Push] = []
        self._barrier = self._memory_barrier(_ALL_STAGES, _ALL_ACCESS)

    def commands(self) -> list[Call | Push]:
        if labels := self._timestamps.labels:
            self._add("CmdResetQueryPool", self._timestamps.pool.value, 0, len(labels))
        for name in self._resources.staged:
            self._copy_buffer(Staging(name), name)
        self._start_images()
        laid_out: dict[Step, list[Call | Push]] = {}
        for step in self._shape.job.steps:
            # Colours that are equal can still differ, in the sign of a zero.
            if step in laid_out and not isinstance(step, Clear):
                self._commands += laid_out[step]
                continue
            start = len(self._commands)
            self._step(step)
            laid_out[step] = self._commands[start:]
        end_buffer = self._resources.buffers[END_BUFFER].value
        self._add_after_all("CmdFillBuffer", end_buffer, 0, len(END_MARK), int.from_bytes(END_MARK, "little"))
        return [*self._commands, self._memory_barrier("PIPELINE_STAGE_HOST_BIT", "ACCESS_HOST_READ_BIT")]

    def _add(self, name: str, *values: Any) -> None:
        self._commands.append(self._api.prepare(name, self._command_buffer, *values))

    def _add_after_all(self, name: str, *values: Any) -> None:
        self._commands.append(self._barrier)
        self._add(name, *values)

    def _memory_barrier(self, stage: str, access: str) -> Call:
        barrier = {"srcAccessMask": _WRITES, "dstAccessMask": access}
        arguments = (self._command_buffer, _ALL_STAGES, stage, 0, 1, barrier, 0, 0, 0, 0)
        return self._api.prepare("CmdPipelineBarrier", *arguments)

    def _start_images(self) -> None:
        barriers = [
            {
                "srcAccessMask": _WRITES,
                "dstAccessMask": _ALL_ACCESS,
                "newLayout": GENERAL,
                "srcQueueFamilyIndex": _NO_FAMILY,
                "dstQueueFamilyIndex": _NO_FAMILY,
                "image": image.value,
                "subresourceRange": self._resources.whole(name),
            }
            for name, image in self._resources.images.items()
        ]
        if barriers:
            self._add("CmdPipelineBarrier", _ALL_STAGES, _ALL_STAGES, 0, 0, 0, 0, 0, len(barriers), barriers)
        for name in self._resources.images:
            self._start_image(name)

    def _start_image(self, name: str) -> None:
        image, given = self._resources.image(name), name in self._shape.sizes
        texel = format_of(image.format)
        if texel.is_compressed and not given:
            self._add("CmdFillBuffer", self._resources.buffers[name].value, 0, self._resources.sizes[name], 0)
        elif texel.stencil or not given:
            self._add(*self._clear(Clear(name, (0.0, 0.0, 0.0, 0.0))))
        if given or texel.is_compressed:
            (self._add if given and not texel.stencil else self._add_after_all)(
                "CmdCopyBufferToImage", *self._upload(name)
            )
        if image.stencil:
            self._add_after_all("CmdCopyBufferToImage", *self._upload(name, stencil=True))

    def _step(self, step: Step) -> None:
        match step:
            case Dispatch():
                self._bind(step)
                if step.indirect:
                    self._add_after_all("CmdDispatchIndirect", *self._arguments(step.indirect))
                else:
                    self._add_after_all("CmdDispatch", *step.groups)
            case Draw():
                self._draw(step)
            case Clear():
                self._add_after_all(*self._clear(step))
            case Copy():
                self._copy(step)
            case Write():
                self._copy_buffer(step, step.buffer, step.offset)
            case Timestamp():
                query = self._timestamps.pool.value, self._timestamps.labels[step.label]
                self._add_after_all("CmdWriteTimestamp", "PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT", *query)
            case Read() if step.resource in self._resources.images:
                self._pack(step.resource, self._places[step], step.stencil)
            case Read():
                self._copy_buffer(step.resource, self._places[step])

    def _bind(self, step: Dispatch | Draw) -> None:
        pipeline = self._pipelines[step]
        self._add("CmdBindPipeline", pipeline.bind_point, pipeline.handle)
        if sets := self._descriptors.sets(step):
            self._add("CmdBindDescriptorSets", pipeline.bind_point, pipeline.layout, 0, len(sets), sets, 0, 0)
        self._commands.append(Push(pipeline, step.push))

    def _draw(self, draw: Draw) -> None:
        begin = {
            "renderPass": self._pipelines[draw].render_pass,
            "framebuffer": self._descriptors.framebuffers[draw].value,
            "renderArea": {"extent": draw.size},
        }
        self._add_after_all("CmdBeginRenderPass", begin, "SUBPASS_CONTENTS_INLINE")
        self._bind(draw)
        self._add("CmdSetViewport", 0, 1, [viewport_info(draw)])
        self._add("CmdSetScissor", 0, 1, scissor_info(draw))
        if draw.attributes:
            buffers = [self._resources.buffers[attribute.buffer].value for attribute in draw.attributes]
            offsets = [attribute.offset for attribute in draw.attributes]
            self._add("CmdBindVertexBuffers", 0, len(buffers), buffers, offsets)
        if indices := draw.indices:
            index_type = f"INDEX_TYPE_{indices.type}{'_EXT' if indices.type == 'UINT8' else ''}"
            self._add("CmdBindIndexBuffer", self._resources.buffers[indices.buffer].value, 0, index_type)
        command = "CmdDrawIndexed" if indices else "CmdDraw"
        if draw.indirect:
            self._add(f"{command}Indirect", *self._arguments(draw.indirect), 1, 0)
        else:
            first_index = [indices.first] if indices else []
            self._add(command, draw.vertices, draw.instances, *first_index, draw.first_vertex, draw.first_instance)
        self._add("CmdEndRenderPass")

    def _arguments(self, indirect: Indirect) -> tuple[int, int]:
        return self._resources.buffers[indirect.buffer].value, indirect.offset

    def _clear(self, step: Clear) -> tuple[Any, ...]:
        texel = format_of(self._resources.image(step.image).format)
        if texel.depth:
            depth = min(1.0, max(0.0, step.color[0]))
            name, value = "CmdClearDepthStencilImage", struct.pack("<fI", depth, step.stencil)
        else:
            name, value = "CmdClearColorImage", b"".join(_channel(texel.numeric, part) for part in step.color)
        return name, self._resources.images[step.image].value, GENERAL, value, 1, self._resources.whole(step.image)

    def _copy(self, step: Copy) -> None:
        """An image goes by way of its packed bytes. So does the target, as the source may not cover it."""
        for name in (step.source, step.target):
            if name in self._resources.images:
                self._pack(name, name)
        self._copy_buffer(step.source, step.target)
        if step.target in self._resources.images:
            self._add_after_all("CmdCopyBufferToImage", *self._upload(step.target))

    def _copy_buffer(self, source: Hashable, target: Hashable, offset: int = 0) -> None:
        buffers, sizes = self._resources.buffers, self._resources.sizes
        size = min(sizes[source], sizes[target])
        if size and source != target:
            self._add_after_all("CmdCopyBuffer", buffers[source].value, buffers[target].value, 1, [(0, offset, size)])

    def _pack(self, name: str, buffer: Hashable, stencil: bool = False) -> None:
        image, target = self._resources.images[name].value, self._resources.buffers[buffer].value
        self._add_after_all("CmdCopyImageToBuffer", image, GENERAL, target, *self._levels(name, stencil))

    def _upload(self, name: str, stencil: bool = False) -> tuple[Any, ...]:
        source = self._resources.buffers[StencilOf(name) if stencil else name].value
        return source, self._resources.images[name].value, GENERAL, *self._levels(name, stencil)

    def _levels(self, name: str, stencil: bool = False) -> tuple[int, list[Any]]:
        image = self._resources.image(name)
        aspect = "IMAGE_ASPECT_STENCIL_BIT" if stencil else aspects(image)
        if image.areas:
            texel_bytes = 1 if stencil else format_of(image.format).size
            return len(image.areas), [
                {
                    "bufferOffset": offset * texel_bytes,
                    "imageSubresource": (aspect, 0, 0, 1),
                    "imageOffset": (x, y, 0),
                    "imageExtent": (width, height, 1),
                }
                for (x, y, width, height), offset in zip(image.areas, area_offsets(image.areas), strict=False)
            ]
        return image.mips, [
            {
                "bufferOffset": offset,
                "imageSubresource": (aspect, mip, 0, image.layers),
                "imageExtent": mip_extent(image, mip),
            }
            for mip, offset in enumerate(mip_offsets(image)[:-1])
        ]


def _channel(numeric: str, value: float) -> bytes:
    if numeric in ("UINT", "SINT"):
        return struct.pack("<I", int(value) & 0xFFFF_FFFF if math.isfinite(value) else 0)
    return struct.pack("<f", math.copysign(math.inf, value) if abs(value) > _FLOAT_MAX else value)
