"""From a rig and its inputs to a Sample, and back again for a shader that may have been edited since."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import msgspec

from gpuval.base.errors import InputError
from gpuval.compare.arrays import bits
from gpuval.harness.memory import Column, Inputs
from gpuval.harness.pins import Pins
from gpuval.harness.rig import Rig, Shape
from gpuval.harness.values import Values
from gpuval.verify.goldens.recording import Answer, Member, Sample, Setup, type_name
from gpuval.verify.pair import Pair
from gpuval.verify.pinning import extent_of


@dataclass(frozen=True, eq=False)
class Staged:
    pair: Pair
    rig: Rig
    inputs: Inputs


def members_of(rig: Rig) -> dict[str, Column]:
    """By a name that is unique, even where the shader's are not."""
    found: dict[str, Column] = {}
    for memory in rig.memories:
        for field in memory.fields:
            name = field.name
            while name in found:
                name += "'"
            if field.kind != "pointer":
                found[name] = Column(memory, field)
    return found


def sample_of(rig: Rig, inputs: Inputs) -> Sample:
    """A specialisation constant left at its default is not stored, so that an edit of the default shows."""
    setup = Setup(
        entry=rig.flow.interface.entry.name,
        groups=rig.pins.groups or rig.groups,
        size=rig.pins.size or rig.size,
        sizes={memory.name: extent for memory in rig.memories if (extent := extent_of(rig, memory))}
        | dict(rig.pins.sizes),
        formats={memory.name: memory.format for memory in rig.memories if memory.format},
        linear=rig.resources.defaults.linear,
        stretch=rig.shape.stretch,
        lone=rig.shape.lone,
        serial=rig.shape.serial,
    )
    pinned = {column.memory for column, _ in rig.pinned}
    members = {
        name: Member(column.field, column.get(inputs).copy())
        for name, column in members_of(rig).items()
        if column.memory.role != "target"
        and (column.memory in pinned or inputs[column.memory.name] != column.memory.default)
    }
    return Sample(setup, members).hashed()


class Stage:
    """Raises an InputError that says how a Sample no longer fits."""

    def __init__(self, pairs: list[Pair]) -> None:
        self._pairs = {pair.original.flow.interface.entry.name: pair for pair in pairs}
        self._rigs: dict[bytes, Rig] = {}

    def all(self, samples: tuple[Sample, ...]) -> list[Staged]:
        if new := self._pairs.keys() - {sample.setup.entry for sample in samples}:
            raise InputError(f"the entry point {min(new)!r} is new")
        return [self._one(sample) for sample in samples]

    def _one(self, sample: Sample) -> Staged:
        if not (pair := self._pairs.get(sample.setup.entry)):
            raise InputError(f"the entry point {sample.setup.entry!r} is gone")
        if (key := msgspec.json.encode(sample.setup)) not in self._rigs:
            self._rigs[key] = _rig(pair, sample.setup)
        return Staged(pair, self._rigs[key], _inputs(self._rigs[key], sample.inputs))


def _rig(pair: Pair, setup: Setup) -> Rig:
    pins, flow = pair.subject.pins, pair.original.flow
    if changed := _changed_pin(pins, setup):
        raise InputError(f"the case's {changed} has changed")
    # What the shader no longer uses is left out: an edit that drops an input is still held to the outputs.
    used = {memory.name for memory in Rig(flow, pins).memories}
    pins = replace(
        pins,
        groups=setup.groups,
        size=setup.size,
        sizes={name: size for name, size in setup.sizes.items() if name in used},
        formats={name: format for name, format in setup.formats.items() if name in used},
    )
    return Rig(flow, pins, Shape(stretch=setup.stretch, linear=setup.linear, lone=setup.lone, serial=setup.serial))


def _changed_pin(pins: Pins, setup: Setup) -> str | None:
    agrees = {
        "dispatch": pins.groups in (None, setup.groups),
        "framebuffer": pins.size in (None, setup.size),
        "filter": pins.filter in (None, "linear" if setup.linear else "nearest"),
        **{f"size of {name!r}": setup.sizes.get(name) == size for name, size in pins.sizes.items()},
        **{f"format of {name!r}": setup.formats.get(name) == format for name, format in pins.formats.items()},
    }
    return next((what for what, same in agrees.items() if not same), None)


def _inputs(rig: Rig, stored: Mapping[str, Member]) -> Inputs:
    blank = Values(rig, 0, False, 0).blank
    data = {name: bytearray(content) for name, content in blank.items()}
    pinned = {(column.memory, column.field) for column, _ in rig.pinned}
    for name, column in members_of(rig).items():
        is_pinned = (column.memory, column.field) in pinned
        if column.memory.role == "target" or (column.memory.role == "spec" and name not in stored and not is_pinned):
            continue
        _check_type("input", name, stored.get(name), column)
        if is_pinned and (bits(column.get(blank)) != bits(stored[name].values)).any():
            raise InputError(f"the case gives {name!r} other values now")
        column.view(data[column.memory.name])[...] = stored[name].values
    return {name: bytes(content) for name, content in data.items()}


def check_outputs(rig: Rig, sample: Sample, answer: Answer) -> None:
    outputs = {name: column for name, column in members_of(rig).items() if column.memory.output}
    if gone := answer.outputs.keys() - outputs.keys():
        raise InputError(f"the output {min(gone)!r} is gone")
    for name, column in outputs.items():
        _check_type("output", name, answer.output(name, sample), column)


def _check_type(what: str, name: str, member: Member | None, column: Column) -> None:
    if not member:
        raise InputError(f"the {what} {name!r} is new")
    if member.type != type_name(column.field):
        raise InputError(f"the {what} {name!r} was {member.type} and is now {type_name(column.field)}")
