"""From the harness's inputs to a StoredInput, and back again for a shader that may have been edited since."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from gpuval.base.errors import InputError
from gpuval.compare.arrays import bits
from gpuval.goldens.recording import Setup, StoredInput, StoredMember, StoredOutputs, type_name
from gpuval.harness.inputs.values import InputGenerator
from gpuval.harness.job_builder import JobBuilder, runnable_entries
from gpuval.harness.options import PLAIN, DispatchOptions
from gpuval.harness.resources.blocks import InputField
from gpuval.harness.resources.extents import extent_of
from gpuval.harness.resources.formats import SHORT_DEPTH, Fit
from gpuval.harness.resources.pins import Pins
from gpuval.harness.stages.targets import DEPTH_TARGET
from gpuval.instrument.launch import Inputs
from gpuval.pairs.entry_points import EntryPointPair


@dataclass(frozen=True, eq=False)
class Staged:
    """A stored input, made ready for the shader as it is now."""

    pair: EntryPointPair
    builder: JobBuilder
    inputs: Inputs


def members_of(builder: JobBuilder) -> dict[str, InputField]:
    """By a name that is unique, even where the shader's are not."""
    found: dict[str, InputField] = {}
    for memory in builder.memories:
        for field in memory.fields:
            name = field.name
            while name in found:
                name += "'"
            if field.kind != "pointer":
                found[name] = InputField(memory, field)
    return found


def sample_of(builder: JobBuilder, inputs: Inputs) -> StoredInput:
    """A specialisation constant left at its default is not stored, so that an edit of the default shows."""
    entry = builder.flow.interface.entry
    namesakes = [
        each for each in runnable_entries(builder.flow.ctx) if each.name == entry.name and each.stage != "vertex"
    ]
    setup = Setup(
        entry=entry.name,
        groups=builder.pins.groups or builder.groups,
        size=builder.pins.size or builder.size,
        sizes={memory.name: extent for memory in builder.memories if (extent := extent_of(builder, memory))}
        | dict(builder.pins.sizes),
        formats={memory.name: memory.format for memory in builder.memories if memory.format},
        linear=builder.resources.defaults.linear,
        stretch=builder.options.stretch,
        lone=builder.options.lone,
        serial=builder.options.serial,
        spec=tuple(sorted(builder.pins.spec.items())),
        point=builder.pins.point,
        stage=entry.stage if entry.stage == "vertex" or len(namesakes) > 1 else "",
        variation=None if builder.options.variation == PLAIN else builder.options.variation,
        linear_compare=builder.resources.defaults.linear_compares and bool(builder.resources.defaults.compared),
    )
    pinned = {column.memory for column, _ in builder.pinned}
    members = {
        name: StoredMember(column.field, column.get(inputs).copy())
        for name, column in members_of(builder).items()
        if column.memory.role != "target"
        and (column.memory in pinned or inputs[column.memory.name] != column.memory.default)
    }
    return StoredInput(setup, members).hashed()


class Stager:
    """Makes stored inputs ready to run, or raises an InputError that says how they no longer fit."""

    def __init__(self, pairs: Sequence[EntryPointPair], zero_new_inputs: bool = False) -> None:
        self._zero_new_inputs = zero_new_inputs
        self._pairs = pairs
        self._builders: dict[bytes, tuple[EntryPointPair, JobBuilder]] = {}

    def all(self, samples: tuple[StoredInput, ...]) -> list[Staged]:
        if new := [pair.entry.name for pair in self.without_inputs(samples) if pair.entry.stage != "vertex"]:
            raise InputError(f"the entry point {min(new)!r} is new")
        return [self._one(sample) for sample in samples]

    def without_inputs(self, samples: Sequence[StoredInput]) -> list[EntryPointPair]:
        """A vertex entry point may be among them, as the first release stored nothing for one."""
        run = {self._pair_for(sample.setup) for sample in samples}
        return [pair for pair in self._pairs if pair not in run]

    def _pair_for(self, setup: Setup) -> EntryPointPair | None:
        stages = (setup.stage,) if setup.stage else ("compute", "fragment")
        return next((p for p in self._pairs if p.entry.name == setup.entry and p.entry.stage in stages), None)

    def _one(self, sample: StoredInput) -> Staged:
        if not (pair := self._pair_for(sample.setup)):
            raise InputError(f"the entry point {sample.setup.entry!r} is gone")
        if sample.setup.point >= len(pair.modules.all_pins):
            raise InputError("the case's sweep has changed")
        pins = pair.modules.all_pins[sample.setup.point]
        # A constant that shares its id with one that sizes something may be stored among the inputs.
        constants = (
            each for each in pair.original.flow.interface.spec if each.structural and each.name not in pins.values
        )
        spec = {each.spec_id: int(sample.inputs[each.name].values) for each in constants if each.name in sample.inputs}
        setup = msgspec.structs.replace(sample.setup, spec=(*spec.items(), *sample.setup.spec))
        if (key := msgspec.json.encode(setup)) not in self._builders:
            pair = pair.under(replace(pins, spec=dict(setup.spec)))
            self._builders[key] = pair, _builder(pair, setup)
        pair, builder = self._builders[key]
        return Staged(pair, builder, _inputs(builder, sample.inputs, self._zero_new_inputs))


def _builder(pair: EntryPointPair, setup: Setup) -> JobBuilder:
    pins, flow = pair.modules.pins, pair.original.flow
    if changed := _changed_pin(pins, setup):
        raise InputError(f"the case's {changed} has changed")
    # What the shader no longer uses is left out: an edit that drops an input is still held to the outputs.
    memories = JobBuilder(flow, pins).memories
    used, sized = {memory.name for memory in memories}, {memory.name for memory in memories if memory.open_ended}
    pins = replace(
        pins,
        groups=setup.groups,
        size=setup.size,
        sizes={name: size for name, size in setup.sizes.items() if name in sized},
        formats={name: format for name, format in setup.formats.items() if name in used},
        fit=Fit(short_depth=setup.formats.get(DEPTH_TARGET) == SHORT_DEPTH),
    )
    return JobBuilder(
        flow,
        pins,
        DispatchOptions(
            stretch=setup.stretch,
            linear=setup.linear,
            lone=setup.lone,
            serial=setup.serial,
            nearest_compares=not setup.linear_compare,
            variation=setup.variation or PLAIN,
        ),
        pair.rewrite.flow.may_write,
    )


def _changed_pin(pins: Pins, setup: Setup) -> str | None:
    agrees = {
        "dispatch": pins.groups in (None, setup.groups),
        "number of vertices": setup.stage != "vertex" or pins.vertices in (None, setup.groups[0]) or setup.lone,
        "number of instances": pins.instances in (None, setup.groups[1]) or setup.lone,
        "framebuffer": pins.size in (None, setup.size),
        "filter": pins.filter in (None, "linear" if setup.linear else "nearest"),
        **{f"size of {name!r}": setup.sizes.get(name) == size for name, size in pins.sizes.items()},
        **{f"format of {name!r}": setup.formats.get(name) == format for name, format in pins.formats.items()},
    }
    return next((what for what, same in agrees.items() if not same), None)


def _inputs(builder: JobBuilder, stored: Mapping[str, StoredMember], zero_new: bool) -> Inputs:
    blank = InputGenerator(builder, 0, False, 0).blank
    data = {name: bytearray(content) for name, content in blank.items()}
    free = {(column.memory, column.field) for column in builder.free}
    for name, column in members_of(builder).items():
        is_pinned = (column.memory, column.field) not in free
        may_lack = zero_new or (column.memory.role == "spec" and not is_pinned)
        if column.memory.role == "target" or (may_lack and name not in stored):
            continue
        _check_type("input", name, stored.get(name), column)
        if is_pinned and (bits(column.get(blank)) != bits(stored[name].values)).any():
            raise InputError(f"the case gives {name!r} other values now")
        column.view(data[column.memory.name])[...] = stored[name].values
    return {name: bytes(content) for name, content in data.items()}


def check_outputs(builder: JobBuilder, sample: StoredInput, answer: StoredOutputs) -> None:
    outputs = {name: column for name, column in members_of(builder).items() if column.memory.output}
    if gone := answer.outputs.keys() - outputs.keys():
        raise InputError(f"the output {min(gone)!r} is gone")
    for name, column in outputs.items():
        _check_type("output", name, answer.output(name, sample), column)


def _check_type(what: str, name: str, member: StoredMember | None, column: InputField) -> None:
    if not member:
        raise InputError(f"the {what} {name!r} is new")
    if member.type != type_name(column.field):
        raise InputError(f"the {what} {name!r} was {member.type} and is now {type_name(column.field)}")
