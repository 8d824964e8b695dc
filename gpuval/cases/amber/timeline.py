"""Turns a script's commands into the steps of one Job, and keeps track of where each buffer's contents are."""

from collections import Counter
from math import prod

from msgspec.structs import replace

from gpuval.base.errors import InputError
from gpuval.cases.amber.datatypes import format_type
from gpuval.cases.amber.expectations import Expectation, Snapshot
from gpuval.cases.amber.script import Attached, Script, ScriptPipeline, Store
from gpuval.cases.amber.words import Place, outside, quoted
from gpuval.runtime.job import Binding, Buffer, Clear, Copy, Image, Read, Resource, Shader, Step

Colour = tuple[float, float, float, float]


class Timeline:
    """A builder of one Job's resources and steps, and of the expectations, from a script's commands in order.

    A name in a script holds no space, so a name made here with one cannot clash.
    """

    def __init__(self, script: Script) -> None:
        self.script = script
        self.place = Place(1, "")  # of the command at hand
        self.resources: dict[str, Resource] = {}
        self.steps: list[Step] = []
        self.expectations: list[Expectation] = []
        self.snapshots: dict[str, Snapshot] = {}  # what the Job reads back, by label
        self.given: dict[str, bytes] = {}  # by label: what no step has touched, and so needs no reading
        self.blank = {store for store in script.stores.values() if store.data is None}  # so far
        self.colours: dict[ScriptPipeline, Colour] = {}
        self.depths: dict[ScriptPipeline, Colour] = {}
        self.stencils: dict[ScriptPipeline, int] = {}
        self._holder: dict[Store, str] = {}  # the resource that was last written
        self._writes: Counter[Store] = Counter()

    def use(self, name: str, image: bool, writes: bool = False) -> str:
        """The resource that stands for a Store. One that is both a buffer and an image is copied to and fro."""
        store = self.script.stores[name]
        resource = f"{name} image" if image else name
        if not store.count:
            raise InputError(f"{quoted(name)} has no size")
        if resource not in self.resources:
            self.resources[resource] = _image(store) if image else Buffer(store.initial())
        if self._holder.get(store, resource) != resource:
            self.steps.append(Copy(self._holder[store], resource))
        if writes:
            self._holder[store] = resource
            self._writes[store] += 1
            self.blank.discard(store)
        return resource

    def as_declared(self, name: str, purpose: str) -> Store:
        if (store := self.script.stores[name]) in self._holder:
            raise outside(f"taking {purpose} from a buffer that a command has written")
        return store

    def constant(self, data: bytes) -> str:
        self.script.spend(len(data))
        name = f"vertices of line {self.place.line} number {len(self.resources)}"
        self.resources[name] = Buffer(data)
        return name

    def push(self, pipeline: ScriptPipeline) -> str | None:
        return pipeline.push and self.use(self.as_declared(pipeline.push, "push constants").name, False)

    def bindings(self, pipeline: ScriptPipeline) -> tuple[Binding, ...]:
        return tuple(self._binding(binding) for binding in pipeline.bindings.values())

    def _binding(self, binding: Binding) -> Binding:
        image, writes = "image" in binding.kind, binding.kind.startswith("storage")
        descriptors = [
            replace(each, resource=self._sampler(each.resource))
            if binding.kind == "sampler"
            else replace(
                each,
                resource=self.use(each.resource, image, writes),
                sampler=each.sampler and self._sampler(each.sampler),
            )
            for each in binding.descriptors
        ]
        return replace(binding, descriptors=tuple(descriptors))

    def _sampler(self, name: str) -> str:
        self.resources[f"{name} sampler"] = self.script.samplers[name]
        return f"{name} sampler"

    def clear(self, name: str, mip: int, colour: Colour, stencil: int = 0) -> None:
        """A Job clears whole images and copies from the start, so one level is cleared by way of shorter images."""
        resource = self.use(name, True, True)
        image = self.resources[resource]
        assert isinstance(image, Image)
        if image.mips == 1:
            self.steps.append(Clear(resource, colour, stencil))
            return
        if self.script.stores[name].has_stencil:
            raise outside("clearing a stencil with several mip levels")
        kept, cleared = (f"{resource} of {levels} levels" for levels in (mip, mip + 1))
        self.resources[cleared] = replace(image, data=b"", mips=mip + 1)
        self.steps.append(Clear(cleared, colour))
        if mip:
            self.resources[kept] = replace(image, data=b"", mips=mip)
            self.steps += [Copy(resource, kept), Copy(kept, cleared)]
        self.steps.append(Copy(cleared, resource))

    def copy(self, source: Store, target: Store) -> None:
        _check_readable(source)
        _check_readable(target)
        if (source.count, source.type.size) != (target.count, target.type.size):
            raise InputError(f"{quoted(source.name)} and {quoted(target.name)} differ in size")
        holder = self._holder.get(source) or self.use(source.name, False)
        self._holder.pop(target, None)  # its old contents need not be brought up to date
        self.steps.append(Copy(holder, self.use(target.name, f"{target.name} image" in self.resources, True)))
        if source in self.blank:
            self.blank.add(target)

    def snapshot(self, store: Store) -> Snapshot:
        _check_readable(store)
        return self._snapshot(store)

    def _snapshot(self, store: Store) -> Snapshot:
        label = f"{store.name} {self._writes[store]}"
        snapshot = Snapshot(label, store.name, store.type, store.size)
        if store not in self._holder:
            if label not in self.given:
                self.given[label] = store.initial()
        elif label not in self.snapshots:
            self.snapshots[label] = snapshot
            self.steps.append(Read(self._holder[store], label))
        return snapshot

    def read_all(self) -> None:
        """Read all that a command has written, as far as a Job can. A script itself cannot look at a stencil."""
        for store, holder in self._holder.items():
            if store.samples > 1:
                continue
            self._snapshot(store)
            if store.has_stencil and store.mips == 1 and isinstance(self.resources[holder], Image):
                label = f"{store.name} stencil"
                self.snapshots[label] = Snapshot(label, f"{store.name}.stencil", format_type("R8_UINT"), store.size)
                self.steps.append(Read(holder, label, stencil=True))


def shader_of(attached: Attached) -> Shader:
    return Shader(attached.module, attached.entry, attached.spec)


def _check_readable(store: Store) -> None:
    if store.samples > 1 or store.has_stencil:
        raise outside("reading a stencil or a multisampled image")


def _image(store: Store) -> Image:
    """As in Amber, every mip level starts with the first bytes of the data."""
    if not store.type.format or store.type.size != store.type.fields[0].end:
        raise InputError(f"the type of {quoted(store.name)} is no format of an image")
    data = b""
    if store.data and store.data.count(0) < len(store.data):
        first = store.initial()
        levels = (prod(max(1, side >> mip) for side in store.size) for mip in range(store.mips))
        data = b"".join(first[: texels * store.type.size] for texels in levels)
    return Image(store.type.format, store.size, data, store.view, mips=store.mips, samples=store.samples)
