"""Reads and writes the golden of a frame's step. It lies where that of a variant would, as in goldens/frame@57/.

The frame has the inputs and the modules, so the manifest only names each output by its hash. An output that equals the
captured one has no file. Any other is a blob (see `base/blobs.py`) whose base is the captured one.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from gpuval.base.blobs import BlobIndex, BlobReader, BlobWriter, Hash
from gpuval.base.errors import InputError
from gpuval.base.files import read_bytes, read_text, write_atomic
from gpuval.engine.differences import Data
from gpuval.frames.format import StoredStep
from gpuval.goldens import store
from gpuval.goldens.members import MAX_RECORDING_BYTES
from gpuval.goldens.recording import RECORDING_VERSION, DeviceRecord, DeviceScope, Recording, Scope, digest_of
from gpuval.goldens.step_records import get_bytes, make_step_answer, make_step_sample
from gpuval.results.result import DOUBTS, Verdict

STEP_GOLDEN_VERSION = 1


class StepRecord(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What one device made of the step. Each record is whole by itself, so that git can merge those of two branches."""

    scope: Scope
    made_on: DeviceScope
    step: str  # see `digest_step`
    outputs: dict[str, Hash] = {}  # by the label of each Read; where the step is undefined, they are as captured
    undefined: dict[str, Hash] = {}  # for an output that is partly undefined, a byte of 1 for each such byte
    blobs: BlobIndex = {}  # those of the above that are not the capture's
    failure: tuple[Verdict, str] | None = None  # the doubt for which there are no outputs

    def name_file(self, blob: str) -> str:
        return _name_file(blob, self.blobs)


class StepManifest(Struct, frozen=True):
    """The golden.json of a step. The first record serves every device, and the others are overrides."""

    version: int
    kind: Literal["step"]
    records: Annotated[tuple[StepRecord, ...], Meta(min_length=1, max_length=1024)]


class StepGolden(Struct, frozen=True):
    """The golden of a step with its blobs still packed, so that it is small enough to go into a Plan."""

    manifest: Path  # for messages
    records: tuple[StepRecord, ...]
    files: dict[str, bytes]  # by name; one that could not be read is left out

    def is_for(self, step: str) -> bool:
        return all(record.step == step for record in self.records)

    def unpack(self, step: str, captured: Data) -> Recording:
        """Return the golden as a Recording. If it is for another import of the frame, that has no values."""
        fits = self.is_for(step)
        return Recording(
            version=RECORDING_VERSION,
            name="",
            shader=step if fits else "",
            samples=(make_step_sample(step),) if fits and not self.records[0].failure else (),
            records=tuple(self._unpack_record(record, captured if fits else None) for record in self.records),
        )

    def _unpack_record(self, record: StepRecord, captured: Data | None) -> DeviceRecord:
        if record.failure or captured is None:
            return DeviceRecord(scope=record.scope, made_on=record.made_on, failure=record.failure)
        name = f"{self.manifest}: damaged"
        if record.outputs.keys() != captured.keys() or not record.undefined.keys() <= captured.keys():
            raise InputError(f"{name}: its outputs are not those of the step")

        def read_file(blob: str) -> bytes:
            if record.name_file(blob) not in self.files:
                raise InputError(f"{name}: {record.name_file(blob)} is missing or cannot be read")
            return self.files[record.name_file(blob)]

        blobs = BlobReader(record.blobs, read_file, name, held_elsewhere=captured.values())

        def get(label: str, blob: str) -> bytes:
            if blobs.size_of(blob) != len(captured[label]):
                raise InputError(f"{name}: its {label!r} does not fit the step")
            return blobs.get(blob)

        outputs = {label: get(label, blob) for label, blob in record.outputs.items()}
        undefined = {label: get(label, blob) for label, blob in record.undefined.items()}
        return DeviceRecord(scope=record.scope, made_on=record.made_on, answers=(make_step_answer(outputs, undefined),))


def digest_step(step: StoredStep) -> str:
    """Return a hash of a step's modules, of all that it reads, and of what was captured. It is part of the format."""
    return digest_of(msgspec.json.encode((step.shaders, step.data), order="sorted"))


def _name_file(blob: str, index: BlobIndex) -> str:
    """Name a blob's file. The same bytes on another base get another name, so that no old golden is overwritten."""
    return f"values.{digest_of(blob.encode(), (index[blob].base or '').encode())}.z"


def load(manifest: Path) -> StepGolden:
    return _decode(manifest, read_text(manifest, store.MAX_MANIFEST_BYTES))


def load_both_sides(manifest: Path) -> Iterator[StepGolden]:
    """Read the two goldens that a manifest with a merge conflict stands for."""
    return (_decode(manifest, text) for text in store.read_both_sides(manifest))


def _decode(manifest: Path, text: str) -> StepGolden:
    with store.decoding(manifest, text, newest=STEP_GOLDEN_VERSION):
        records = msgspec.json.decode(text, type=StepManifest).records
        if records[0].scope != "all":
            raise ValueError("it has no record for all devices")
        if any(record.failure and (record.failure[0] not in DOUBTS or len(records) > 1) for record in records):
            raise ValueError("a record's failure is none")
        if sum(blob.size for record in records for blob in record.blobs.values()) > MAX_RECORDING_BYTES:
            raise ValueError(f"it unpacks to over the limit of {MAX_RECORDING_BYTES >> 20} MiB")
    files = {}
    for record in records:
        for blob, entry in record.blobs.items():
            with suppress(InputError):
                files[record.name_file(blob)] = read_bytes(manifest.parent / record.name_file(blob), entry.most_packed)
    return StepGolden(manifest, records, files)


def pack(manifest: Path, step: str, captured: Data, records: list[DeviceRecord]) -> StepGolden:
    """Undo `StepGolden.unpack`."""
    packed, files = [], dict[str, bytes]()
    for record in records:
        blobs: dict[str, bytes] = {}
        writer = BlobWriter(blobs.__setitem__, held_elsewhere=captured.values())
        answer = next(filter(None, record.answers), make_step_answer({}))
        outputs = {label: writer.add(data, like=captured[label]) for label, data in get_bytes(answer.outputs).items()}
        undefined = {label: writer.add(mask) for label, mask in get_bytes(answer.undefined).items()}
        files |= {_name_file(blob, writer.index): data for blob, data in blobs.items()}
        packed.append(
            StepRecord(
                scope=record.scope,
                made_on=record.made_on,
                step=step,
                outputs=outputs,
                undefined=undefined,
                blobs=writer.index,
                failure=record.failure,
            )
        )
    return StepGolden(manifest, tuple(packed), files)


def save(root: Path, manifest: Path, golden: StepGolden) -> None:
    """Write a golden, and remove the files that it no longer uses. `root` must be locked."""
    text = msgspec.json.encode(StepManifest(STEP_GOLDEN_VERSION, "step", golden.records))
    writers = {name: partial(write_atomic, data=data) for name, data in golden.files.items()}
    store.write_files(root, manifest, msgspec.json.format(text, indent=1) + b"\n", writers)


def move(root: Path, former: Path, manifest: Path) -> bool:
    """Move a golden to its frame's new name. Return False if another run has come first."""
    with store.locked(root):
        if os.path.lexists(manifest) or not os.path.lexists(former):
            return False
        save(root, manifest, load(former))
        store.remove(root, former)
    return True
