"""What a shader was given and what devices made of it, member by member, so that layouts and generators may change."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated, Literal, Self

import msgspec
import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import replace

from gpuval.base.errors import InputError
from gpuval.compare.arrays import Array, Mask, Tolerance, own_or_usual
from gpuval.engine.bounds import Bounds
from gpuval.engine.differences import Difference, Output
from gpuval.harness.options import Variation
from gpuval.results.result import Doubt, Verdict, Witness
from gpuval.results.run_record import RunRecord
from gpuval.runtime.devices import Device
from gpuval.spirv.reflect.layout import Field

RECORDING_VERSION = 2
WIDE = 4  # in a grade: the element's bound is one that any value would meet
Scope = Literal["all", "vendor", "device", "driver"]
SCOPES: tuple[Scope, ...] = ("all", "vendor", "device", "driver")  # the later, the more specific
_Count = Annotated[int, Meta(ge=1, le=1 << 28)]


class StoredMember:
    """The values of one field. A plain class, so that msgspec leaves its storage to hooks."""

    def __init__(self, field: Field, values: Array) -> None:
        self.field = Field(field.path, values.dtype.str, shape=values.shape, kind=field.kind, grid=field.grid)
        self.values = values

    @property
    def type(self) -> str:
        return type_name(self.field)

    @property
    def digest(self) -> str:
        return digest_of(self.type.encode(), self.values.tobytes())


def type_name(field: Field) -> str:
    return f"{np.dtype(field.dtype).name}{list(field.shape)}"


def digest_of(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()[:16]


class Setup(Struct, frozen=True, omit_defaults=True):
    """All that the harness chose, other than values."""

    entry: str
    groups: tuple[_Count, _Count, _Count]
    size: tuple[_Count, _Count]
    sizes: dict[str, Annotated[tuple[_Count, ...], Meta(min_length=1)]] = {}
    formats: dict[str, str] = {}
    linear: bool = True
    stretch: _Count = 1
    lone: bool = False
    serial: bool = False
    spec: tuple[tuple[int, Annotated[int, Meta(ge=0, lt=1 << 32)]], ...] = ()  # ids and values that size things
    point: Annotated[int, Meta(ge=0)] = 0  # of the case's sweep
    stage: str = ""  # of the entry point, if it is a vertex shader or has a namesake
    variation: Variation | None = None
    linear_compare: bool = False  # depth compares filter


class StoredInput(Struct, frozen=True):
    """One input: how the shader was run, and the values that it was given."""

    setup: Setup
    inputs: dict[str, StoredMember]
    hash: str = ""

    def counts_on(self, device: "DeviceScope", recorded_on: "DeviceScope", tolerance: Tolerance) -> bool:
        """No two drivers interpolate or pick mip levels alike, so only Vulkan's bounds can hold another to that."""
        variation = self.setup.variation
        return tolerance.vulkan or device == recorded_on or not (variation and (variation.slopes or variation.sampling))

    def hashed(self) -> Self:
        digests = {name: member.digest for name, member in self.inputs.items()}
        # Not the Struct itself, which may gain fields.
        chosen = msgspec.to_builtins(self.setup)
        return replace(self, hash=digest_of(msgspec.json.encode((chosen, digests), order="sorted")))


class StoredOutputs(Struct, frozen=True, omit_defaults=True):
    """What one device gave for one input."""

    outputs: dict[str, StoredMember]  # but those that still hold the input
    undefined: dict[str, StoredMember] = {}
    # Only in saved results: each element's Leeway from the value of the record's `bounded_on`, plus WIDE.
    grades: dict[str, StoredMember] = {}

    def output(self, name: str, sample: StoredInput) -> StoredMember | None:
        return self.outputs.get(name) or sample.inputs.get(name)

    def mask(self, name: str, shape: tuple[int, ...]) -> Mask:
        return self.undefined[name].values != 0 if name in self.undefined else np.zeros(shape, np.bool_)


class DeviceScope(Struct, frozen=True):
    """What tells devices apart, from the widest to the narrowest."""

    vendor: str
    device: str
    driver: str

    @classmethod
    def of(cls, device: Device) -> Self:
        return cls(device.vendor, device.model or device.name, f"{device.driver} {device.driver_version}")

    def within(self, scope: Scope) -> tuple[str, ...]:
        return (self.vendor, self.device, self.driver)[: SCOPES.index(scope)]


class DeviceRecord(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What one device gave for all the inputs."""

    scope: Scope  # how like `made_on` a device must be for this record to serve it
    made_on: DeviceScope
    answers: tuple[StoredOutputs | None, ...] = ()  # for each sample; None where it is not defined on this device
    blocks: tuple[int, int] | None = None
    failure: tuple[Verdict, str] | None = None  # why there are no answers
    # Only in saved results:
    doubts: tuple[Doubt, ...] = ()
    notes: tuple[str, ...] = ()
    bounded_on: str = ""  # the device that the answers were graded against, if they were
    departure: tuple[str, Witness] | None = None  # how the rewrite differs from the original on this device


class Recording(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A golden, or a saved result."""

    version: int
    name: str
    shader: str  # a hash of its file
    samples: Annotated[tuple[StoredInput, ...], Meta(max_length=1024)] = ()
    records: Annotated[tuple[DeviceRecord, ...], Meta(min_length=1, max_length=1024)]
    tolerances: dict[str, Tolerance] = {}  # a case's, in saved results
    run: RunRecord | None = None  # only in saved results, so that blessing again changes no file without cause
    # Only in goldens, and not in all:
    code: str = ""  # a digest of the shader's code
    missed: tuple[str, ...] | None = None  # digests of the code that the samples do not run


def serving(records: Sequence[DeviceRecord], device: DeviceScope) -> DeviceRecord | None:
    """The most specific that applies."""
    fitting = [record for record in records if record.made_on.within(record.scope) == device.within(record.scope)]
    return max(fitting, key=lambda record: SCOPES.index(record.scope), default=None)


ToleranceOf = Callable[[Field], Tolerance]


def tolerance_of(by_name: Mapping[str, Tolerance], usual: Tolerance) -> ToleranceOf:
    return lambda field: own_or_usual(by_name.get(field.name), usual)


def misses(
    sample: StoredInput,
    expected: StoredOutputs,
    actual: StoredOutputs,
    tolerance: ToleranceOf,
    shared_only: bool = False,
    bounds: Callable[[Output], tuple[Bounds, Output]] = lambda output: (Bounds(), output),
) -> Iterator[Difference]:
    """One for each output, and false where they agree. What either leaves undefined is not compared.

    `bounds` gives what Vulkan allows for a stored output, and that output as those bounds know it.
    """
    for name in expected.outputs | actual.outputs:
        wanted, got = expected.output(name, sample), actual.output(name, sample)
        if not (wanted and got and wanted.type == got.type):
            if shared_only:
                continue
            raise InputError(f"the two do not have the same output {name!r}")
        output, shape = Output(name, got.field, tolerance(got.field)), got.field.shape
        own, output = bounds(output)
        where = own.differing(output, wanted.values, got.values, expected.mask(name, shape) | actual.mask(name, shape))
        found = Difference(output, where, got.values, got.values, wanted.values)
        yield from own.with_classes([found]) if found else [found]
