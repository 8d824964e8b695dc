"""Exports each draw and dispatch of a Vulkan capture, for `gpuval import`. This file runs inside RenderDoc.

With the capture open in RenderDoc, as one from Android must be, load this file in Window > Python Shell, and run it.
It prints where the export is. Without the window, use one of these:

    python3 export.py bug.rdc                                 # a Python that has the renderdoc module
    GPUVAL_CAPTURE=bug.rdc qrenderdoc --python export.py

The export is bug.gpuval.zip beside the capture, unless a second argument or GPUVAL_EXPORT names another file. Finish
with `gpuval import bug.gpuval.zip -o frame`.
"""

# RenderDoc may hold a Python as old as 3.6, with nothing but the standard library.
# ruff: noqa: UP006, UP035, UP045

import array
import bisect
import enum
import hashlib
import json
import os
import re
import sys
import zipfile
import zlib
from typing import Any, Callable, Dict, Iterator, List, Optional, Tuple

import renderdoc as rd

EXPORT_VERSION = 1
PIECE_BYTES = 1 << 16
MAX_PART_BYTES = 512 << 20
MIN_UNIFORM_BYTES = 1 << 16  # that are read of a longer range, whatever its block is said to need

Record = Dict[str, Any]
# A part of a resource: ("buffer", id, first byte, bytes) or ("image", id, first level, levels, first layer, layers).
Part = Tuple[Any, ...]

STAGES = {"vertexShader": "vert", "fragmentShader": "frag", "computeShader": "comp"}
STEP_FLAGS = {"Drawcall", "Dispatch", "MeshDispatch", "DispatchRay"}
# Members that are large, or that are exported in another form.
SKIPPED = {"this", "thisown", "reflection", "bindpointMapping", "specializationData", "specializationIds", "images"}
SKIPPED |= {"descriptorSets", "attachments", "shaderMessages", "children", "events", "parent", "previous", "next"}
CREATING_CALLS = ("vkCreate", "vkBindBufferMemory", "vkBindImageMemory")
# Calls that change the contents of no resource.
HARMLESS_CALLS = re.compile(r"vkCmd(Bind|Set|Push|DebugMarker|\w+DebugUtilsLabel)")
READING_USES = ("Barrier", "CopySrc", "ResolveSrc", "InputTarget", "_Resource")
WRITABLE_TYPES = {"ReadWriteBuffer", "ReadWriteImage", "ReadWriteTBuffer", "ReadWriteTypedBuffer"}

MEMBERS: Dict[type, List[str]] = {}  # of each of RenderDoc's types that has been seen


class ExportError(Exception):
    """A reason why the capture cannot be exported, in words for the user."""


def to_plain(value: Any) -> Any:
    """Return one of RenderDoc's objects as JSON data, with all the members that this version of it has."""
    if isinstance(value, enum.Enum):
        return value.name or int(value.value)
    if value is None or isinstance(value, (bool, int, str)):
        return value
    if isinstance(value, float):
        return value if abs(value) < float("inf") else None
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, rd.ResourceId):
        return int(value)
    if isinstance(value, rd.ResourceFormat):
        parts = {name: to_plain(getattr(value, name)) for name in ("type", "compType", "compCount", "compByteWidth")}
        return dict(parts, is_bgra=value.BGRAOrder())
    if hasattr(value, "__len__"):
        return [to_plain(each) for each in value]
    if type(value) not in MEMBERS:
        names = (name for name in dir(value) if not name.startswith("_") and name not in SKIPPED)
        MEMBERS[type(value)] = [name for name in names if not callable(getattr(value, name))]
    return {name: to_plain(getattr(value, name)) for name in MEMBERS[type(value)]}


def call_to_plain(value: Any) -> Any:
    """Return the arguments of a recorded Vulkan call as JSON data. Enums have Vulkan's names."""
    kind = rd.SDBasic(value.type.basetype).name
    if kind in ("Chunk", "Struct", "Array"):
        children = [value.GetChild(index) for index in range(value.NumChildren())]
        if kind == "Array":
            return [call_to_plain(child) for child in children]
        return {str(child.name): call_to_plain(child) for child in children}
    if kind in ("Null", "Buffer"):
        return None
    if kind == "Float":
        return to_plain(value.AsFloat())
    if kind == "Boolean":
        return value.AsBool()
    return value.AsString() if kind in ("Enum", "String") else value.AsInt()


def find_all(data: Any, name: str) -> Iterator[Any]:
    """Yield each member of this name, at any depth of some JSON data."""
    if isinstance(data, dict) and name in data:
        yield data[name]
    if isinstance(data, (dict, list)):
        for child in data.values() if isinstance(data, dict) else data:
            yield from find_all(child, name)


def describe_maker(calls: Any) -> Record:
    """Return what a capture says of the device that made it."""
    devices = {}
    for call in calls.chunks:
        if call.name == "vkEnumeratePhysicalDevices":
            device = call_to_plain(call)
            devices[device["PhysicalDevice"]] = device
        elif call.name == "vkCreateDevice":
            device = devices[call.FindChild("physicalDevice").AsInt()]
            properties, driver = device["physProps"], device.get("driverProps", {})
            return {
                "name": properties["deviceName"],
                "driver": driver.get("driverName", ""),
                "driver_info": driver.get("driverInfo", ""),
                "driver_version": properties["driverVersion"],
                "subpixel_bits": properties["limits"]["subPixelPrecisionBits"],
            }
    raise ExportError("it holds no Vulkan device")


def list_gpus(access: Any) -> List[Any]:
    return [gpu for gpu in access.GetAvailableGPUs() if rd.GraphicsAPI.Vulkan in list(gpu.apis)]


# The next two classes hold all that RenderDoc 1.33 changed.


class OldDescriptors:
    """Lists descriptors as RenderDoc did before 1.33."""

    @staticmethod
    def list_used(controller: Any, state: Any, shader: Any) -> Iterator[Tuple[Record, Any, int]]:
        """Yield each descriptor that a shader uses, its resource, and the size of its block if it has one."""
        code, places = shader.reflection, shader.bindpointMapping
        sets = (state.compute if shader.stage == rd.ShaderStage.Compute else state.graphics).descriptorSets
        for group in ("constantBlocks", "readOnlyResources", "readWriteResources", "samplers"):
            for variable in getattr(code, group):
                place = getattr(places, group)[variable.bindPoint]
                if not (getattr(variable, "bufferBacked", True) and place.used and place.bindset < len(sets)):
                    continue
                bindings = sets[place.bindset].bindings
                for element, bound in enumerate(bindings[place.bind].binds if place.bind < len(bindings) else ()):
                    if bound.dynamicallyUsed:
                        record = {"set": place.bindset, "binding": place.bind, "element": element}
                        record["type"] = rd.BindType(bound.type).name
                        record["view"], record["sampler"] = int(bound.viewResourceId), int(bound.samplerResourceId)
                        record["offset"], record["size"] = bound.byteOffset, bound.byteSize
                        yield record, bound.resourceResourceId, getattr(variable, "byteSize", 0)

    @staticmethod
    def of_attachment(attachment: Any) -> Tuple[Any, Any]:
        """Return an attachment's image and view."""
        return attachment.imageResourceId, attachment.viewResourceId


class NewDescriptors:
    """Lists descriptors as RenderDoc does from 1.33 on."""

    @staticmethod
    def list_used(controller: Any, state: Any, shader: Any) -> Iterator[Tuple[Record, Any, int]]:
        pipeline, code = controller.GetPipelineState(), shader.reflection
        for list_group, variables in (
            (pipeline.GetConstantBlocks, code.constantBlocks),
            (pipeline.GetReadOnlyResources, code.readOnlyResources),
            (pipeline.GetReadWriteResources, code.readWriteResources),
            (pipeline.GetSamplers, code.samplers),
        ):
            for used in list_group(shader.stage, True):
                access, bound = used.access, used.descriptor
                kind = rd.DescriptorType(access.type).name
                if list_group == pipeline.GetSamplers and kind != "Sampler":
                    continue  # a combined image sampler is in two groups
                variable = variables[access.index]
                if getattr(variable, "bufferBacked", True):
                    record = {"set": variable.fixedBindSetOrSpace, "binding": variable.fixedBindNumber}
                    record["element"], record["type"] = access.arrayElement, kind
                    record["view"], record["sampler"] = int(bound.view), int(used.sampler.object)
                    record["offset"], record["size"] = bound.byteOffset, bound.byteSize
                    yield record, bound.resource, getattr(variable, "byteSize", 0)

    @staticmethod
    def of_attachment(attachment: Any) -> Tuple[Any, Any]:
        return attachment.resource, attachment.view


DESCRIPTORS = NewDescriptors if hasattr(rd, "DescriptorAccess") else OldDescriptors  # type: Any


class ContentReader:
    """Reads resources into the export. Bytes are cut into numbered pieces, and each piece is stored once."""

    def __init__(self, controller: Any, archive: zipfile.ZipFile) -> None:
        self.controller, self.archive = controller, archive
        self.buffers = {int(each.resourceId): each for each in controller.GetBuffers()}
        self.images = {int(each.resourceId): each for each in controller.GetTextures()}
        self.numbers: Dict[bytes, int] = {}
        self.writes: Dict[int, List[int]] = {}  # the events that may change each image
        self.kept: Dict[Tuple[Part, int], Any] = {}

    def store(self, data: bytes) -> List[int]:
        numbers = []
        for start in range(0, len(data), PIECE_BYTES):
            piece = data[start : start + PIECE_BYTES]
            digest = hashlib.sha256(piece).digest()
            if digest not in self.numbers:
                self.numbers[digest] = len(self.numbers)
                self.archive.writestr(f"pieces/{self.numbers[digest]}", zlib.compress(piece, 1), zipfile.ZIP_STORED)
            numbers.append(self.numbers[digest])
        return numbers

    def read_buffer(self, number: int, start: int, size: int) -> bytes:
        buffer = self.buffers.get(number)
        size = min(size, buffer.length - start) if buffer else 0
        if size > MAX_PART_BYTES:
            raise ExportError(f"a buffer of over {MAX_PART_BYTES >> 20} MiB")
        return bytes(self.controller.GetBufferData(buffer.resourceId, start, size)) if buffer and size > 0 else b""

    def read(self, part: Part) -> List[List[int]]:
        """Return the pieces of a buffer's range, or of each subresource of an image by sample, level and layer."""
        if part[0] == "buffer":
            return [self.store(self.read_buffer(*part[1:]))]
        _, number, first_level, levels, first_layer, layers = part
        image = self.images[number]
        if image.byteSize * layers // image.arraysize > MAX_PART_BYTES << 2 * first_level:
            raise ExportError(f"an image of over {MAX_PART_BYTES >> 20} MiB")
        return [
            self.store(self.controller.GetTextureData(image.resourceId, rd.Subresource(level, layer, sample)))
            for sample in range(image.msSamp)
            for level in range(first_level, first_level + levels)
            for layer in range(first_layer, first_layer + layers)
        ]

    def read_texture(self, part: Part, event: int) -> Any:
        """Like `read`, but an image is read again only if something has written it since."""
        image = self.images[part[1]]
        if part[1] not in self.writes:
            uses = self.controller.GetUsage(image.resourceId)
            changes = (use for use in uses if not rd.ResourceUsage(use.usage).name.endswith(READING_USES))
            self.writes[part[1]] = sorted(use.eventId for use in changes)
        key = part, bisect.bisect_right(self.writes[part[1]], event)
        if key not in self.kept:
            self.kept[key] = self.read(part)
        return self.kept[key]


class Exporter:
    """Writes the export of the capture that a controller replays."""

    def __init__(self, controller: Any, archive: zipfile.ZipFile) -> None:
        self.controller, self.archive = controller, archive
        self.calls = controller.GetStructuredFile()
        self.contents = ContentReader(controller, archive)
        self.resources = {int(each.resourceId): each for each in controller.GetResources()}
        self.objects: Dict[int, Record] = {}  # the name of each that a step uses, and the calls that made it
        self.defaults: Record = {}
        self.current: Dict[Part, Any] = {}  # what the last step left in its outputs, until something may change them
        self.outputs: List[Tuple[Record, Part]] = []  # of the step in hand

    def export_steps(self, report: Callable[[int, int], None]) -> List[int]:
        """Write each step, and return their events."""
        actions = list(self.walk(self.controller.GetRootActions(), []))
        events = [action.eventId for action, _ in actions if is_step(action)]
        for action, markers in actions:
            if not self.follows_harmlessly(action):
                self.current = {}
            if is_step(action):
                report(bisect.bisect_left(events, action.eventId), len(events))
                step = {"event": action.eventId, "call": action.GetName(self.calls), "markers": markers}
                try:
                    step.update(self.export_step(action))
                except ExportError as error:
                    step["problem"], self.current = str(error), {}
                except (LookupError, AttributeError, TypeError) as error:  # one odd step must not cost the others
                    step["problem"], self.current = f"what the exporter could not read ({error!r})", {}
                status = self.controller.GetFatalErrorStatus()
                if not status.OK():
                    raise ExportError(f"its replay failed at event {action.eventId}: {status.Message()}")
                self.archive.writestr(f"steps/{action.eventId}.json", json.dumps(step))
        return events

    def walk(self, actions: Any, markers: List[str]) -> Iterator[Tuple[Any, List[str]]]:
        for action in actions:
            yield action, markers
            is_region = "PushMarker" in list_flags(action) and not action.IsFakeMarker()
            yield from self.walk(action.children, [*markers, action.GetName(self.calls)] if is_region else markers)

    def follows_harmlessly(self, action: Any) -> bool:
        """Tell whether no call since the last action, but for a step itself, can have changed a resource."""
        indices = [event.chunkIndex for event in action.events]
        if is_step(action):
            indices = indices[:-1]
        chunks = self.calls.chunks
        return all(index < len(chunks) and HARMLESS_CALLS.match(chunks[index].name) for index in indices)

    def export_step(self, action: Any) -> Record:
        self.controller.SetFrameEvent(action.eventId, True)  # this gives the state and the contents after the event
        state, flags = self.controller.GetVulkanPipelineState(), list_flags(action)
        is_draw = "Dispatch" not in flags
        self.defaults = self.defaults or describe_defaults(state)
        self.outputs = []
        step = {"flags": flags, "action": to_plain(action), "state": to_plain(state)}
        if "MeshDispatch" in flags or "DispatchRay" in flags:
            self.current = {}
            return step
        step["shaders"], step["descriptors"] = {}, []
        for member, stage in STAGES.items():
            shader = getattr(state, member)
            if shader.reflection and is_draw == (stage != "comp"):
                step["shaders"][stage] = self.export_shader(shader)
                for record, resource, block_size in DESCRIPTORS.list_used(self.controller, state, shader):
                    step["descriptors"].append(self.export_descriptor(record, resource, block_size, action.eventId))
        self.describe(int((state.graphics if is_draw else state.compute).pipelineResourceId))
        if is_draw:
            step.update(self.export_vertices(action, state, "Indexed" in flags))
            step["attachments"] = self.export_attachments(state)
        self.read_outputs(action.eventId)
        return step

    def describe(self, number: int) -> Record:
        """Put an object into the export, and return the calls that made it."""
        if number not in self.resources:
            return {}
        if number not in self.objects:
            resource = self.resources[number]
            chunks = [self.calls.chunks[index] for index in resource.initialisationChunks]
            calls = {str(each.name): call_to_plain(each) for each in chunks if each.name.startswith(CREATING_CALLS)}
            self.objects[number] = {"name": "" if resource.autogeneratedName else resource.name, "calls": calls}
            if number in self.contents.images:
                self.objects[number]["image"] = to_plain(self.contents.images[number])
            for libraries in find_all(calls, "pLibraries"):
                for library in libraries:
                    self.describe(library)
        return dict(self.objects[number]["calls"])

    def export_shader(self, shader: Any) -> Record:
        values = bytes(shader.specializationData)
        spec: Dict[int, str] = {}
        for slot, spec_id in enumerate(shader.specializationIds):
            spec.setdefault(spec_id, values[8 * slot : 8 * slot + 8].hex())  # of two slots, only the first is set
        return {"module": self.contents.store(shader.reflection.rawBytes), "entry": shader.entryPoint, "spec": spec}

    def export_descriptor(self, record: Record, resource: Any, block_size: int, event: int) -> Record:
        record["resource"] = number = int(resource)
        self.describe(record["sampler"])
        self.describe(record["view"])
        calls = self.describe(number)
        if number in self.contents.images:
            part = self.find_viewed_part(number, record["view"])
        elif number in self.contents.buffers:
            size = record["size"]
            if record["type"] == "ConstantBuffer":
                size = min(size, max(block_size, MIN_UNIFORM_BYTES))
            part = ("buffer", number, record["offset"], size)
        else:
            return record
        record["part"] = part
        if record["type"] in WRITABLE_TYPES:
            self.outputs.append((record, part))
        elif part[0] == "image" and has_known_writes(calls):
            record["data"] = self.contents.read_texture(part, event)
        else:
            record["data"] = self.contents.read(part)
        return record

    def find_viewed_part(self, number: int, view: int) -> Part:
        image = self.contents.images[number]
        seen = self.describe(view)["vkCreateImageView"]["CreateInfo"]["subresourceRange"]
        level, layer = seen["baseMipLevel"], seen["baseArrayLayer"] if image.dimension < 3 else 0
        levels, layers = min(seen["levelCount"], image.mips - level), min(seen["layerCount"], image.arraysize - layer)
        return "image", number, level, levels, layer, layers

    def export_attachments(self, state: Any) -> Record:
        """Export the colour and depth attachments of the subpass, by their indices in the framebuffer."""
        subpass, attachments = state.currentPass.renderpass, state.currentPass.framebuffer.attachments
        is_depth_tested = state.depthStencil.depthTestEnable or state.depthStencil.stencilTestEnable
        records = {}
        for index in [*subpass.colorAttachments, subpass.depthstencilAttachment]:
            image, view = DESCRIPTORS.of_attachment(attachments[index]) if 0 <= index < len(attachments) else (0, 0)
            if int(image):
                self.describe(int(image))
                part = self.find_viewed_part(int(image), int(view))
                records[str(index)] = record = {"resource": int(image), "view": int(view), "part": part}
                if is_depth_tested or index != subpass.depthstencilAttachment:
                    self.outputs.append((record, part))
        return records

    def export_vertices(self, action: Any, state: Any, is_indexed: bool) -> Record:
        """Export the indices of a draw, and of each vertex buffer the elements that the draw reaches."""
        exported: Record = {"vertex_buffers": {}}
        first, count = action.vertexOffset, action.numIndices
        if is_indexed:
            indices = self.read_indices(action, state.inputAssembly)
            exported["indices"] = self.contents.store(indices.tobytes())
            restart = (1 << 8 * indices.itemsize) - 1 if state.inputAssembly.primitiveRestartEnable else None
            used = set(indices) - {restart} or {0}
            first, count = action.baseVertex + min(used), max(used) - min(used) + 1
        inputs = state.vertexInput
        per_instance = {binding.vertexBufferBinding for binding in inputs.bindings if binding.perInstance}
        for number, bound in enumerate(inputs.vertexBuffers):
            ends = [each.byteOffset + each.format.ElementSize() for each in inputs.attributes if each.binding == number]
            start, elements = (action.instanceOffset, action.numInstances) if number in per_instance else (first, count)
            if ends and start >= 0:
                size = max(elements - 1, 0) * bound.byteStride + max(ends)
                offset = bound.byteOffset + start * bound.byteStride
                data = self.contents.read_buffer(int(bound.resourceId), offset, size)
                exported["vertex_buffers"][number] = {"first": start, "data": self.contents.store(data)}
        return exported

    def read_indices(self, action: Any, assembly: Any) -> "array.array[int]":
        bound = assembly.indexBuffer
        width = bound.byteStride or 4
        start = bound.byteOffset + action.indexOffset * width
        data = self.contents.read_buffer(int(bound.resourceId), start, action.numIndices * width)
        if len(data) != action.numIndices * width:
            raise ExportError("indices beyond the end of their buffer")
        return array.array({1: "B", 2: "H", 4: "I"}[width], data)

    def read_outputs(self, event: int) -> None:
        """Read all that the step may write, as it is now and as it was before the step."""
        after = {part: self.contents.read(part) for part in {part for _, part in self.outputs}}
        before = {part: self.current[part] for part in after if part in self.current}
        if len(before) < len(after):
            self.controller.SetFrameEvent(event - 1, True)
            before.update({part: self.contents.read(part) for part in after if part not in before})
        # The two readings come from two replays. A race in an earlier step would make them not belong together.
        changed = {part for record, part in self.outputs if "type" in record and before[part] != after[part]}
        if changed:
            self.controller.SetFrameEvent(event - 1, True)
            if any(self.contents.read(part) != before[part] for part in changed):
                raise ExportError("inputs that differ from one replay of the capture to the next")
        for record, part in self.outputs:
            record["data"], record["after"] = before[part], after[part]
        # Two parts of one resource can overlap, so only what the step cannot have written stays current.
        written = {part[1] for part in after}
        self.current = {
            part: data for part, data in self.current.items() if part[1] not in written and part[0] == "image"
        }
        self.current.update(after)


def list_flags(action: Any) -> List[str]:
    return [name for name, flag in rd.ActionFlags.__members__.items() if action.flags & flag]


def is_step(action: Any) -> bool:
    return not (STEP_FLAGS.isdisjoint(list_flags(action)) or len(action.children))


def has_known_writes(calls: Record) -> bool:
    """Tell whether RenderDoc lists each write to an image. It misses some by the host and by shaders."""
    info = calls.get("vkCreateImage", {}).get("CreateInfo")
    return bool(info) and "OPTIMAL" in info["tiling"] and "STORAGE" not in info["usage"]


def describe_defaults(state: Any) -> Record:
    """Return the state that nothing has set. With it gpuval can tell whether a step uses state that is new to it."""
    defaults = {}
    for name in to_plain(state):
        try:
            defaults[name] = to_plain(type(getattr(state, name))())
        except (AttributeError, TypeError):  # some types cannot be made
            continue
    return defaults


def export(controller: Any, capture: str, path: str, replay: Record, report: Callable[[int, int], None]) -> None:
    """Write a whole export, or none."""
    if controller.GetAPIProperties().pipelineType != rd.GraphicsAPI.Vulkan:
        raise ExportError("it is not a capture of Vulkan")
    if os.path.lexists(path) and not is_export(path):
        raise ExportError(f"{path} is in the way, and is not an earlier export")
    draft = f"{path}.{os.getpid()}.tmp"
    try:
        with zipfile.ZipFile(draft, "x", zipfile.ZIP_DEFLATED) as archive:
            exporter = Exporter(controller, archive)
            header = {"version": EXPORT_VERSION, "renderdoc": rd.GetVersionString()}
            header["capture"] = os.path.basename(capture).encode(errors="replace").decode()
            header["made_on"] = describe_maker(exporter.calls)
            header["replay"] = dict(replay, vendor=to_plain(rd.GPUVendor(controller.GetAPIProperties().vendor)))
            header["events"] = exporter.export_steps(report)
            header["objects"], header["defaults"] = exporter.objects, exporter.defaults
            archive.writestr("export.json", json.dumps(header))
        os.replace(draft, path)
    finally:
        if os.path.exists(draft):
            os.remove(draft)


def is_export(path: str) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return "export.json" in archive.namelist()


def name_export(capture: str) -> str:
    return os.environ.get("GPUVAL_EXPORT") or os.path.splitext(capture)[0] + ".gpuval.zip"


def tell_gpuval(**status: Any) -> None:
    """Add a line to the file through which `gpuval import` follows this script, if that started it."""
    if os.environ.get("GPUVAL_STATUS"):
        with open(os.environ["GPUVAL_STATUS"], "a") as file:
            file.write(json.dumps(status) + "\n")


def report_progress(done: int, total: int) -> None:
    tell_gpuval(done=done, total=total)
    if done % 100 == 0:
        print(f"Exporting step {done + 1} of {total}")


def print_next_step(path: str) -> None:
    print(f"Wrote {path}. Finish with: gpuval import {os.path.basename(path)} -o frame")


def export_open_capture(window: Any) -> None:
    """Export the capture that RenderDoc's window has open, on the device that replays it there."""
    manager, capture, errors = window.Replay(), window.GetCaptureFilename(), []
    is_at_hand = window.IsCaptureLocal() and not window.IsCaptureTemporary()
    path = name_export(capture if is_at_hand else os.path.join(os.path.expanduser("~"), os.path.basename(capture)))
    event, options = window.CurEvent(), window.Config().DefaultReplayOptions

    def run(controller: Any) -> None:
        try:
            replay = {"gpus": to_plain(list_gpus(manager.GetCaptureAccess())), "options": to_plain(options)}
            export(controller, capture, path, replay, report_progress)
        except Exception as error:  # raised again on the shell's own thread
            errors.append(error)
        controller.SetFrameEvent(event, True)

    manager.BlockInvoke(run)
    if errors:
        raise errors[0]
    print_next_step(path)


def refuse(status: Any, what_failed: str) -> ExportError:
    if status.code in (rd.ResultCode.FileIncompatibleVersion, rd.ResultCode.APIIncompatibleVersion):
        what_failed = "it needs the version of RenderDoc that made it, or a later one"
    return ExportError(f"{what_failed} (RenderDoc {rd.GetVersionString()} says: {status.Message().rstrip('. ')})")


def open_file(capture: str) -> Any:
    file = rd.OpenCaptureFile()
    status = file.OpenFile(capture, "", None)
    if not status.OK():
        raise refuse(status, "it cannot be opened")
    if file.DriverName() != "Vulkan":
        raise ExportError(f"it is a capture of {file.DriverName()}, and only those of Vulkan can be imported")
    return file


def export_file(capture: str, path: str) -> None:
    """Replay a capture on this machine, on the GPU that GPUVAL_GPU names or else on the one most like its own."""
    file, options = open_file(capture), rd.ReplayOptions()
    if os.environ.get("GPUVAL_IDENTIFY"):
        calls = file.GetStructuredData()
        if not len(calls.chunks):  # only an attempt to replay it tells why
            raise refuse(file.OpenCapture(options, None)[0], "it cannot be read")
        tell_gpuval(made_on=describe_maker(calls))
        return
    gpus, wanted = list_gpus(file), os.environ.get("GPUVAL_GPU")
    if wanted:
        gpus = [gpu for gpu in gpus if gpu.name == wanted][:1]
        if not gpus:
            raise ExportError(f"RenderDoc {rd.GetVersionString()} does not find the device {wanted}")
        options.forceGPUVendor, options.forceGPUDeviceID = gpus[0].vendor, gpus[0].deviceID
        options.forceGPUDriverName = gpus[0].driver
    status, controller = file.OpenCapture(options, None)
    if not status.OK():
        tell_gpuval(does_not_replay=True)
        raise refuse(status, f"it does not replay on {wanted or 'this machine'}")
    export(controller, capture, path, {"gpus": to_plain(gpus), "options": to_plain(options)}, report_progress)
    controller.Shutdown()
    tell_gpuval(is_finished=True)
    print_next_step(path)


def main(window: Optional[Any]) -> None:
    if window and window.IsCaptureLoaded():
        export_open_capture(window)
        return
    arguments = [] if window else sys.argv[1:]
    capture = arguments[0] if arguments else os.environ.get("GPUVAL_CAPTURE", "")
    if not capture:
        print("Open a capture first." if window else __doc__)
        return
    tell_gpuval()
    if not window:  # qrenderdoc has done this
        rd.InitialiseReplay(rd.GlobalEnvironment(), [])
    status = 0
    try:
        export_file(capture, arguments[1] if arguments[1:] else name_export(capture))
    except Exception as error:  # qrenderdoc would show it to nobody, and then open its window
        reason = str(error) if isinstance(error, (ExportError, OSError)) else f"the exporter failed: {error!r}"
        tell_gpuval(error=reason)
        os.write(2, f"{capture}: {reason}\n".encode(errors="replace"))
        status = 2
    sys.stdout.flush()
    os._exit(status)  # or qrenderdoc would open its window


if __name__ == "__main__" or "pyrenderdoc" in globals():
    main(globals().get("pyrenderdoc"))
