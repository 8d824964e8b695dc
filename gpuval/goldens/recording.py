"""Defines a Recording: what a shader was given, and what devices made of it. Goldens and saved results are both one.

Values are kept member by member, by name, so that a buffer's layout and the input generator are free to change.
"""

import hashlib
from collections.abc import Sequence
from typing import Annotated, Literal, Self

import msgspec
import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import replace

from gpuval.compare.arrays import Array, Mask, Tolerance
from gpuval.harness.options import Variation
from gpuval.results.result import Doubt, Verdict, Witness
from gpuval.results.run_record import RunRecord
from gpuval.runtime.devices import Device
from gpuval.spirv.reflect.layout import Field

RECORDING_VERSION = 2
Scope = Literal["all", "vendor", "device", "driver"]
SCOPES: tuple[Scope, ...] = ("all", "vendor", "device", "driver")  # the later, the more specific
ModuleRole = Literal["shader", "vertex"]  # the latter is the vertex shader that a case names
_Count = Annotated[int, Meta(ge=1, le=1 << 28)]


class StoredMember:
    """The values of one member of a buffer, or of one image. It is no Struct, so that msgspec asks how to store it."""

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
    """Write a field's type and shape as the formats store it, such as "float32[128, 4]"."""
    return f"{np.dtype(field.dtype).name}{list(field.shape)}"


def digest_of(*parts: bytes) -> str:
    """Return a short hash of several strings of bytes. It is part of the format."""
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()[:16]


class Setup(Struct, frozen=True, omit_defaults=True):
    """How the harness ran the shader for one input: all that it chose, other than values."""

    entry: str
    groups: tuple[_Count, _Count, _Count]
    size: tuple[_Count, _Count]  # of the framebuffer
    sizes: dict[str, Annotated[tuple[_Count, ...], Meta(min_length=1)]] = {}  # of runtime arrays and images
    formats: dict[str, str] = {}
    linear: bool = True  # samplers filter
    stretch: _Count = 1  # runtime arrays are this many times their usual length
    lone: bool = False  # one workgroup, pixel or vertex ran alone
    serial: bool = False  # invocations ran one at a time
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

    @property
    def interpolates(self) -> bool:
        """Tell whether it draws slopes or picks mip levels. No two drivers do that alike to the bit."""
        variation = self.setup.variation
        return bool(variation and (variation.slopes or variation.sampling))

    @property
    def is_finite(self) -> bool:
        """Tell whether it holds no NaN and no infinity."""
        return all(np.isfinite(member.values).all() for member in self.inputs.values())

    def with_hash(self) -> Self:
        """Return a copy whose `hash` is that of its setup and its values."""
        digests = {name: member.digest for name, member in self.inputs.items()}
        chosen = msgspec.to_builtins(self.setup)  # this omits defaults, so a new field changes no old hash
        return replace(self, hash=digest_of(msgspec.json.encode((chosen, digests), order="sorted")))


class StoredOutputs(Struct, frozen=True, omit_defaults=True):
    """What one device gave for one input. The code calls this an answer."""

    outputs: dict[str, StoredMember]  # all but those that still hold their input
    undefined: dict[str, StoredMember] = {}  # a mask for each output that is partly undefined
    grades: dict[str, StoredMember] = {}  # only in saved results; see goldens/grades.py

    def get_output(self, name: str, sample: StoredInput) -> StoredMember | None:
        """Return what an output held after the run, which is its input if the shader did not write it."""
        return self.outputs.get(name) or sample.inputs.get(name)

    def get_undefined(self, name: str, shape: tuple[int, ...]) -> Mask:
        """Return the undefined elements of an output."""
        return self.undefined[name].values != 0 if name in self.undefined else np.zeros(shape, np.bool_)


class DeviceScope(Struct, frozen=True):
    """What tells devices apart, from the widest to the narrowest."""

    vendor: str
    device: str
    driver: str

    @classmethod
    def of(cls, device: Device) -> Self:
        return cls(device.vendor, device.model or device.name, f"{device.driver} {device.driver_version}")

    def is_like(self, other: "DeviceScope", scope: Scope) -> bool:
        """Tell whether two devices are the same as far as a scope looks. Any two are alike under "all"."""
        parts = SCOPES.index(scope)
        return (self.vendor, self.device, self.driver)[:parts] == (other.vendor, other.device, other.driver)[:parts]


class DeviceRecord(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What one device gave for all the inputs. In a golden, the first serves all devices, and others are overrides."""

    scope: Scope  # how like `made_on` a device must be for this record to serve it
    made_on: DeviceScope
    answers: tuple[StoredOutputs | None, ...] = ()  # for each sample; None where it is not defined on this device
    blocks: tuple[int, int] | None = None  # how many ran, of how many
    failure: tuple[Verdict, str] | None = None  # why there are no answers
    uneven_barrier: bool = False  # on some input, not all invocations of a workgroup reached a barrier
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
    capabilities: tuple[int, ...] | None = None  # that the module declared, to tell which devices could run it
    observed: tuple[int, int] | None = None  # how many of the shader's values the samples observe, of how many
    blessed: dict[ModuleRole, bytes] = {}  # the modules themselves; see blessed_modules.py


def find_serving_record(records: Sequence[DeviceRecord], device: DeviceScope) -> DeviceRecord | None:
    """Return the most specific record that applies to a device."""
    fitting = [record for record in records if record.made_on.is_like(device, record.scope)]
    return max(fitting, key=lambda record: SCOPES.index(record.scope), default=None)
