"""Gathers the resources of one step from its descriptors and attachments, with what the step left in them."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from msgspec.structs import replace

from gpuval.base.errors import UnsupportedError
from gpuval.frames.capture.export import BoundResource, Export
from gpuval.frames.capture.images import ViewedPart, describe_view, read_image, read_sampler, read_swizzle
from gpuval.frames.capture.shaders import ShaderUse
from gpuval.runtime.checks import MAX_DESCRIPTORS
from gpuval.runtime.job import Binding, Buffer, Descriptor, Image, Read, Resource, Sampler
from gpuval.runtime.registry import format_of

_MAX_NAME_LENGTH = 60
_OFFSET_ALIGNMENT = 256  # every device takes a descriptor at a multiple of this


class _Slot(NamedTuple):
    """One set and binding that the step's shaders use."""

    name: str  # in the shader
    kind: Any  # a DescriptorKind
    length: int  # 0 for an array with no declared length
    block_size: int  # of a uniform buffer
    is_written: bool
    attachment: int
    elements: dict[int, BoundResource]  # those that the step reached


class _Range(NamedTuple):
    """The bytes that one buffer descriptor covers, and where they are in device memory."""

    memory: int
    start: int
    data: bytes
    bound: BoundResource
    slot: _Slot

    @property
    def end(self) -> int:
        return self.start + len(self.data)


class StepResources:
    """The resources of one step's Job, its Reads, and the captured bytes for each of those."""

    def __init__(self, export: Export) -> None:
        self._export = export
        self.resources: dict[str, Resource] = {}
        self.reads: list[Read] = []
        self.captured: dict[str, bytes] = {}
        self._images: dict[ViewedPart, str] = {}
        self._attachments: set[ViewedPart] = set()
        self._written: set[ViewedPart] = set()
        self._samplers: dict[Sampler, str] = {}

    def add(self, wanted_name: str, resource: Resource) -> str:
        """Add a resource under a name of its own, and return that."""
        name = stem = "".join(filter(str.isprintable, wanted_name))[:_MAX_NAME_LENGTH] or "unnamed"
        copies = 1
        while name in self.resources or name == "stencil":
            copies += 1
            name = f"{stem} #{copies}"
        self.resources[name] = resource
        return name

    def _add_read(self, read: Read, captured: bytes) -> None:
        if read.label not in self.captured:
            self.reads.append(read)
            self.captured[read.label] = captured

    def add_attachment(
        self,
        name: str,
        bound: BoundResource,
        writes: bool,
        has_stencil_test: bool = False,
        writes_stencil: bool = False,
    ) -> None:
        """Add a colour or depth attachment under exactly this name. Attachments are added before all else."""
        part = describe_view(self._export, bound, is_attachment=True)._replace(is_stencil=False)
        image = read_image(self._export, part, bound.data)
        self.resources[name] = image if has_stencil_test else replace(image, stencil=b"")
        self._images[part] = name
        self._attachments.add(part)
        if writes or writes_stencil:
            after = read_image(self._export, part, bound.after)
            if writes:
                self._written.add(part)
                self._add_read(Read(name, name), after.data)
            if writes_stencil:
                self._written.add(part._replace(is_stencil=True))
                self._add_read(Read(name, "stencil", stencil=True), after.stencil)

    def has_stencil(self, bound: BoundResource) -> bool:
        return format_of(describe_view(self._export, bound, is_attachment=True).format).stencil

    def bind(self, descriptors: Iterable[BoundResource], shaders: Iterable[ShaderUse]) -> tuple[Binding, ...]:
        """Add what the shaders reach through descriptors, and return their bindings."""
        slots = _list_slots(descriptors, shaders)
        buffers = self._add_buffers(slot for slot in slots.values() if slot.kind.endswith("buffer"))
        # What is written comes first, since only that was also read as it was before the step.
        images = sorted(
            (slot for slot in slots.values() if not slot.kind.endswith("buffer")), key=lambda slot: not slot.is_written
        )
        made = buffers | {bound: self._describe(slot, bound) for slot in images for bound in slot.elements.values()}
        for written in self._written:
            if any(part != written and part.overlaps(written) for part in self._images):
                raise UnsupportedError("two different views of an image that it writes")
        return tuple(
            Binding(*place, slot.kind, self._fill(slot, made), slot.attachment) for place, slot in slots.items()
        )

    def _fill(self, slot: _Slot, made: dict[BoundResource, Descriptor]) -> tuple[Descriptor, ...]:
        """Return a whole array. The elements that the step did not reach hold zeros."""
        count = slot.length or max(slot.elements) + 1
        if count > MAX_DESCRIPTORS:
            raise UnsupportedError(f"an array of over {MAX_DESCRIPTORS:,} descriptors")
        reached = {index: made[bound] for index, bound in slot.elements.items()}
        filler = next(iter(reached.values()))
        if any(index not in reached for index in range(count)) and slot.kind != "sampler":
            like = self.resources[filler.resource]
            if isinstance(like, Image):
                layers = 6 if like.view.startswith("cube") else 1
                like = Image(like.format, (1, 1, 1), view=like.view, layers=layers, samples=like.samples)
            elif isinstance(like, Buffer):
                like = Buffer(bytes(slot.block_size or _OFFSET_ALIGNMENT))
            filler = replace(filler, resource=self.add(f"unused {slot.name}", like), offset=0, size=None)
        return tuple(reached.get(index, filler) for index in range(count))

    def _name(self, slot: _Slot, bound: BoundResource) -> str:
        in_shader = slot.name if slot.length == 1 else f"{slot.name}[{bound.element}]"
        return self._export.get_name(bound.resource) or in_shader

    def _describe(self, slot: _Slot, bound: BoundResource) -> Descriptor:
        """Add the image and the sampler of a descriptor."""
        if slot.kind == "sampler":
            return Descriptor(self._add_sampler(bound))
        is_input = slot.kind == "input_attachment"
        part = describe_view(self._export, bound, is_input)
        if is_input and part.is_stencil:
            raise UnsupportedError("a stencil as an input attachment")
        if part in self._written and (part.is_stencil or (part in self._attachments and not is_input)):
            raise UnsupportedError("a target that its own shaders also read")
        if part in self._attachments and not is_input:
            name = self.add(self._name(slot, bound), self._read_viewed(part, bound))
        elif part in self._images:
            name = self._images[part]
            # Of a depth attachment that is not tested, only this descriptor has the contents.
            if isinstance(depth := self.resources[name], Image) and part in self._attachments and not depth.data:
                self.resources[name] = self._read_viewed(part, bound)
        else:
            name = self._images[part] = self.add(self._name(slot, bound), self._read_viewed(part, bound))
        if slot.is_written:
            self._written.add(part)
            self._add_read(Read(name, name), read_image(self._export, part, bound.after).data)
        sampler = self._add_sampler(bound) if slot.kind == "combined_image_sampler" else None
        return Descriptor(name, sampler, swizzle=read_swizzle(self._export, bound), stencil=part.is_stencil)

    def _read_viewed(self, part: ViewedPart, bound: BoundResource) -> Image:
        image = read_image(self._export, part, bound.data)
        return replace(image, data=b"") if part.is_stencil else replace(image, stencil=b"")

    def _add_sampler(self, bound: BoundResource) -> str:
        sampler = read_sampler(self._export, bound.sampler)
        if sampler not in self._samplers:
            self._samplers[sampler] = self.add(self._export.get_name(bound.sampler) or "sampler", sampler)
        return self._samplers[sampler]

    def _add_buffers(self, slots: Iterable[_Slot]) -> dict[BoundResource, Descriptor]:
        """Add a Buffer for each range. Ranges that overlap share one, if any of them is written."""
        ranges = [self._locate(slot, bound) for slot in slots for bound in slot.elements.values()]
        made: dict[BoundResource, Descriptor] = {}
        for group in _group_overlapping(ranges):
            if any(each.slot.is_written for each in group):
                made |= self._add_shared_buffer(group)
                continue
            for each in group:
                made[each.bound] = self._view(each, self.add(self._name(each.slot, each.bound), Buffer(each.data)))
        return made

    def _locate(self, slot: _Slot, bound: BoundResource) -> _Range:
        data = self._export.read(bound.data[0]) if bound.part[:1] == ("buffer",) else b""
        if not data:
            raise UnsupportedError(f"a descriptor that holds no buffer ({slot.name})")
        placed = next((call for call in self._export.get_calls(bound.resource).values() if "memory" in call), None)
        if infos := self._export.get_calls(bound.resource).get("vkBindBufferMemory2", {}).get("pBindInfos"):
            placed = next(info for info in infos if info["buffer"] == bound.resource)
        memory, start = (placed["memory"], placed["memoryOffset"]) if placed else (bound.resource, 0)
        return _Range(memory, start + bound.part[2], data[: slot.block_size or None], bound, slot)

    def _add_shared_buffer(self, group: list[_Range]) -> dict[BoundResource, Descriptor]:
        start, end = group[0].start, max(each.end for each in group)
        before, after = bytearray(end - start), bytearray(end - start)
        # A range that cannot be written was read after the step, so the others are laid over it.
        for each in sorted(group, key=lambda each: bool(each.bound.after)):
            place = slice(each.start - start, each.end - start)
            before[place] = each.data
            after[place] = self._export.read(each.bound.after[0]) if each.bound.after else each.data
        writer = next(each for each in group if each.slot.is_written)
        name = self.add(self._name(writer.slot, writer.bound), Buffer(bytes(before)))
        self._add_read(Read(name, name), bytes(after))
        if len(group) == 1:
            return {writer.bound: self._view(writer, name)}
        return {
            each.bound: replace(self._view(each, name), offset=each.start - start, size=len(each.data))
            for each in group
        }

    def _view(self, bound_range: _Range, name: str) -> Descriptor:
        if "texel" not in bound_range.slot.kind:
            return Descriptor(name)
        format = self._export.get_creation(bound_range.bound.view, "vkCreateBufferView")["format"]
        return Descriptor(name, format=format.removeprefix("VK_FORMAT_"))


def _list_slots(descriptors: Iterable[BoundResource], shaders: Iterable[ShaderUse]) -> dict[tuple[int, int], _Slot]:
    elements: dict[tuple[int, int], dict[int, BoundResource]] = defaultdict(dict)
    for bound in descriptors:
        elements[bound.set, bound.binding].setdefault(bound.element, bound)
    slots: dict[tuple[int, int], _Slot] = {}
    for shader in shaders:
        for variable in shader.interface.resources:
            place = variable.set, variable.binding
            if variable.kind == "push_constant":
                continue
            if variable.kind in ("acceleration_structure", "unknown_resource"):
                raise UnsupportedError(f"the {variable.kind.replace('_', ' ')} {variable.name}")
            if not elements[place]:
                raise UnsupportedError(f"any descriptor for set {place[0]} binding {place[1]} ({variable.name})")
            count = 1 if variable.count is None else variable.count
            size, attachment = shader.block_sizes.get(variable.variable, 0), shader.attachments.get(place, 0)
            slot = _Slot(
                variable.name, variable.kind, count, size, place in shader.written, attachment, elements[place]
            )
            slots[place] = _merge_slots(slots[place], slot) if place in slots else slot
    return dict(sorted(slots.items()))


def _merge_slots(first: _Slot, second: _Slot) -> _Slot:
    """Return the slot that serves two variables with one set and binding."""
    kinds = {first.kind, second.kind}
    if len(kinds) > 1 and not kinds <= {"sampler", "sampled_image", "combined_image_sampler"}:
        raise UnsupportedError(f"a binding that is both {first.kind} and {second.kind} ({first.name})")
    return first._replace(
        kind=first.kind if len(kinds) == 1 else "combined_image_sampler",
        length=first.length and second.length and max(first.length, second.length),
        block_size=max(first.block_size, second.block_size),
        is_written=first.is_written or second.is_written,
    )


def _group_overlapping(ranges: list[_Range]) -> list[list[_Range]]:
    groups: list[list[_Range]] = []
    for each in sorted(ranges, key=lambda each: (each.memory, each.start)):
        if groups and any(other.memory == each.memory and other.end > each.start for other in groups[-1]):
            groups[-1].append(each)
        else:
            groups.append([each])
    return groups
