"""Turns the harness's inputs into a StoredInput, and makes a StoredInput ready to run again.

A StoredInput (a *sample*) has values by member name, and a Setup with all else that the harness chose, such as the
dispatch size and the formats. To *stage* it is to make a JobBuilder from the Setup, and to lay the values out in that
builder's buffers and images. The shader or its case may have been edited in between, so staging checks that all still
fits, and raises an InputError that says what does not.
"""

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
    """Return each member of each resource by a unique name. Where the shader repeats a name, primes are added."""
    members: dict[str, InputField] = {}
    for block in builder.blocks:
        for field in block.fields:
            name = field.name
            while name in members:
                name += "'"
            if field.kind != "pointer":
                members[name] = InputField(block, field)
    return members


def make_sample(builder: JobBuilder, inputs: Inputs) -> StoredInput:
    """Store one input. A specialisation constant left at its default is not stored, so that an edit of that shows."""
    pinned = {member.block for member, _ in builder.pinned}
    stored = {}
    for name, member in members_of(builder).items():
        block = member.block
        if block.role == "target":  # the harness fills a render target itself
            continue
        if block in pinned or inputs[block.name] != block.default:
            stored[name] = StoredMember(member.field, member.get(inputs).copy())
    return StoredInput(_describe_setup(builder), stored).with_hash()


def _describe_setup(builder: JobBuilder) -> Setup:
    """Return all that the harness chose for a Job, other than values. `_make_builder` does the reverse."""
    entry, pins, options = builder.flow.interface.entry, builder.pins, builder.options
    samplers = builder.resources.defaults
    namesakes = [
        each for each in runnable_entries(builder.flow.ctx) if each.name == entry.name and each.stage != "vertex"
    ]
    needs_stage = entry.stage == "vertex" or len(namesakes) > 1  # else `Stager._find_pair` finds it by its name
    extents = {block.name: extent for block in builder.blocks if (extent := extent_of(builder, block))}
    return Setup(
        entry=entry.name,
        groups=pins.groups or builder.groups,
        size=pins.size or builder.size,
        sizes=extents | dict(pins.sizes),
        formats={block.name: block.format for block in builder.blocks if block.format},
        linear=samplers.linear,
        stretch=options.stretch,
        lone=options.lone,
        serial=options.serial,
        spec=tuple(sorted(pins.spec.items())),
        point=pins.point,
        stage=entry.stage if needs_stage else "",
        variation=None if options.variation == PLAIN else options.variation,
        linear_compare=samplers.linear_compares and bool(samplers.compared),
    )


class Stager:
    """A shader's entry points, on which stored inputs are staged. Inputs with one Setup share a JobBuilder."""

    def __init__(self, pairs: Sequence[EntryPointPair], zero_new_inputs: bool = False) -> None:
        """With `zero_new_inputs`, an input that the shader has gained is filled with zeros, and is no error."""
        self._pairs, self._zero_new_inputs = pairs, zero_new_inputs
        self._builders: dict[bytes, tuple[EntryPointPair, JobBuilder]] = {}  # by the encoded Setup

    def stage(self, samples: Sequence[StoredInput]) -> list[Staged]:
        """Make each input ready, or raise an InputError that says how they no longer fit."""
        # A vertex entry point may lack inputs, as version 1 of the format stored none for one.
        new = [pair.entry.name for pair in self.find_pairs_without_inputs(samples) if pair.entry.stage != "vertex"]
        if new:
            raise InputError(f"the entry point {min(new)!r} is new")
        return [self._stage_one(sample) for sample in samples]

    def find_pairs_without_inputs(self, samples: Sequence[StoredInput]) -> list[EntryPointPair]:
        """Return the entry points that none of these inputs is for."""
        with_inputs = {self._find_pair(sample.setup) for sample in samples}
        return [pair for pair in self._pairs if pair not in with_inputs]

    def _find_pair(self, setup: Setup) -> EntryPointPair | None:
        """Return the entry point that a Setup is for, if the shader still has it."""
        stages = (setup.stage,) if setup.stage else ("compute", "fragment")
        return next(
            (pair for pair in self._pairs if pair.entry.name == setup.entry and pair.entry.stage in stages), None
        )

    def _stage_one(self, sample: StoredInput) -> Staged:
        pair = self._find_pair(sample.setup)
        if not pair:
            raise InputError(f"the entry point {sample.setup.entry!r} is gone")
        if sample.setup.point >= len(pair.modules.all_pins):
            raise InputError("the case's sweep has changed")
        pins = pair.modules.all_pins[sample.setup.point]
        setup = replace(sample.setup, spec=(*_find_sizing_constants(pair, pins, sample).items(), *sample.setup.spec))
        key = msgspec.json.encode(setup)
        if key not in self._builders:
            pair = pair.under(replace(pins, spec=dict(setup.spec)))
            self._builders[key] = pair, _make_builder(pair, setup)
        pair, builder = self._builders[key]
        return Staged(pair, builder, _fill_inputs(builder, sample.inputs, self._zero_new_inputs))


def _find_sizing_constants(pair: EntryPointPair, pins: Pins, sample: StoredInput) -> dict[int, int]:
    """Return, by SpecId, the values of specialisation constants that size something and are stored as inputs.

    Such values are usually in the Setup. But a constant that shares its id with a sizing one may be among the inputs.
    """
    return {
        constant.spec_id: int(sample.inputs[constant.name].values)
        for constant in pair.original.flow.interface.spec
        if constant.structural and constant.name not in pins.values and constant.name in sample.inputs
    }


def _make_builder(pair: EntryPointPair, setup: Setup) -> JobBuilder:
    """Return a builder of Jobs for the shader as it is now, with the sizes, formats and options of a stored Setup."""
    pins, flow = pair.modules.pins, pair.original.flow
    if changed := _find_changed_pin(pins, setup):
        raise InputError(f"the case's {changed} has changed")
    # What the shader no longer uses is left out: an edit that drops an input is still held to the outputs.
    blocks = JobBuilder(flow, pins).blocks
    used = {block.name for block in blocks}
    open_ended = {block.name for block in blocks if block.open_ended}
    pins = replace(
        pins,
        groups=setup.groups,
        size=setup.size,
        sizes={name: size for name, size in setup.sizes.items() if name in open_ended},
        formats={name: format for name, format in setup.formats.items() if name in used},
        fit=Fit(short_depth=setup.formats.get(DEPTH_TARGET) == SHORT_DEPTH),
    )
    options = DispatchOptions(
        stretch=setup.stretch,
        linear=setup.linear,
        lone=setup.lone,
        serial=setup.serial,
        nearest_compares=not setup.linear_compare,
        variation=setup.variation or PLAIN,
    )
    return JobBuilder(flow, pins, options, also_written=pair.rewrite.flow.may_write)


def _find_changed_pin(pins: Pins, setup: Setup) -> str | None:
    """Name something that the case now fixes otherwise than the stored input has it."""
    vertices, instances, _ = setup.groups  # as a vertex shader's setup stores them
    # A pin of None fixes nothing. A `lone` input ran one vertex alone, whatever numbers the case gives.
    agrees = {
        "dispatch": pins.groups in (None, setup.groups),
        "number of vertices": setup.stage != "vertex" or pins.vertices in (None, vertices) or setup.lone,
        "number of instances": pins.instances in (None, instances) or setup.lone,
        "framebuffer": pins.size in (None, setup.size),
        "filter": pins.filter in (None, "linear" if setup.linear else "nearest"),
        **{f"size of {name!r}": setup.sizes.get(name) == size for name, size in pins.sizes.items()},
        **{f"format of {name!r}": setup.formats.get(name) == format for name, format in pins.formats.items()},
    }
    return next((what for what, same in agrees.items() if not same), None)


def _fill_inputs(builder: JobBuilder, stored: Mapping[str, StoredMember], zero_new: bool) -> Inputs:
    """Write the stored values into the buffers and images of the shader as it is now."""
    # `blank` has the case's pinned values, and else defaults and zeros. It draws nothing, so the seed is of no account.
    blank = InputGenerator(builder, seed=0, finite=False, epsilon=0).blank
    data = {name: bytearray(content) for name, content in blank.items()}
    free = {(member.block, member.field) for member in builder.free}
    for name, member in members_of(builder).items():
        block = member.block
        is_pinned = (block, member.field) not in free
        may_be_absent = zero_new or (block.role == "spec" and not is_pinned)  # see `make_sample`
        if block.role == "target" or (may_be_absent and name not in stored):
            continue
        _check_type("input", name, stored.get(name), member)
        if is_pinned and (bits(member.get(blank)) != bits(stored[name].values)).any():
            raise InputError(f"the case gives {name!r} other values now")
        member.view(data[block.name])[...] = stored[name].values
    return {name: bytes(content) for name, content in data.items()}


def check_outputs(builder: JobBuilder, sample: StoredInput, answer: StoredOutputs) -> None:
    """Raise an InputError unless the shader still has the outputs of an answer, with the same types, and no others."""
    outputs = {name: member for name, member in members_of(builder).items() if member.block.output}
    if gone := answer.outputs.keys() - outputs.keys():
        raise InputError(f"the output {min(gone)!r} is gone")
    for name, member in outputs.items():
        _check_type("output", name, answer.get_output(name, sample), member)


def _check_type(what: str, name: str, stored: StoredMember | None, now: InputField) -> None:
    if not stored:
        raise InputError(f"the {what} {name!r} is new")
    if stored.type != type_name(now.field):
        raise InputError(f"the {what} {name!r} was {stored.type} and is now {type_name(now.field)}")
