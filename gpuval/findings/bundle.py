"""A finding saved whole, as a zip file that `gpuval replay` runs on any device. It holds data only."""

import hashlib
import io
import re
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from gpuval.base.errors import GpuvalError, InputError
from gpuval.base.files import read_bytes, write_atomic
from gpuval.compare.arrays import bits
from gpuval.engine.contracts import Allowance
from gpuval.engine.differences import Difference, Output, differences
from gpuval.engine.execute import Observation
from gpuval.harness.job_builder import SHADER
from gpuval.results.result import Witness
from gpuval.results.run_record import RunRecord
from gpuval.runtime.job import Image, Job, Read
from gpuval.runtime.registry import read_size
from gpuval.runtime.shapes import shape_of
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.tools.validation import unwaived

BUNDLE_VERSION = 1
MAX_BUNDLE_BYTES = 512 << 20  # unpacked
MAX_MODULES = 256
MAX_OUTPUTS = 65_536
_MANIFEST, _ORIGINAL, _REWRITE, _RUN = "bundle.json", "original.spv", "rewrite.spv", "run.json"
_DAMAGE = (zipfile.BadZipFile, zlib.error, KeyError, ValueError, EOFError, RuntimeError, OSError, OverflowError)
_DTYPES = {f"<{kind}{size}" for kind in "fiu" for size in (1, 2, 4, 8)} - {"<f1"}


class Bundle(Struct, frozen=True, kw_only=True):
    """A Job, the rewrite of one of its modules, and how to compare what they give."""

    version: int = BUNDLE_VERSION
    name: str
    device: str  # where it was found
    witness: Witness
    job: Job  # with the original
    module: str = SHADER  # the Job's name for the original
    rewrite: bytes
    outputs: tuple[Output, ...]
    ignored: dict[str, bytes] = {}  # by output: 1 for each byte that is undefined, or that the pass may change
    expected: dict[str, bytes] = {}  # what the rewrite gave on the reference device, if one decided
    undefined_rewrite: bool = False  # the finding is undefined behaviour, which values need not show
    reproducer: str = ""  # an Amber script
    no_reproducer: str = ""  # why there is none

    @property
    def rewrite_job(self) -> Job:
        return replace(self.job, modules=self.job.modules | {self.module: self.rewrite})


class _BundleHeader(Struct):
    """The part of a manifest that every version has."""

    version: int


def bundle_of(seen: Observation, found: Sequence[Difference], witness: Witness, undefined: bool) -> Bundle | None:
    """A bundle holds one rewritten module: the first that shows the finding by itself. None if none does."""
    workload, scenario = seen.scenario.workload, seen.scenario
    by_oracle = any(each.expected is not None for each in found)
    if not workload.modules or not (found or undefined):
        return None
    ignored, allowance, expected = (
        {label: marks.copy() for label, marks in seen.ignored.items()},
        Allowance(seen),
        dict[str, bytearray](),
    )
    for output in seen.outputs:
        accused = [each for each in found if (each.output.label, each.output.field) == (output.label, output.field)]
        wrong = np.logical_or.reduce([each.where for each in accused], initial=False) | np.zeros(
            output.field.shape, np.bool_
        )
        unequal = bits(output.of(seen.original)) != bits(output.of(seen.rewrite))
        excused = ~wrong if by_oracle or seen.fault else (allowance.of(output) | unequal) & ~wrong
        output.mark(ignored, excused, len(seen.original[output.label]))
        for each in accused:
            if each.expected is not None:
                expected.setdefault(output.label, bytearray(seen.rewrite[output.label]))
                np.copyto(output.of(expected), each.expected, where=each.where)
    for module, binary in workload.rewrites.items():
        alone = {**workload.originals, module: binary}
        if len(workload.modules) > 1 and not differences(
            seen.outputs, seen.original, seen.runner.run(scenario, alone, "rewrite"), ignored
        ):
            continue
        bundle = Bundle(
            name=workload.name,
            device=seen.runner.device.name,
            witness=witness,
            job=workload.job(workload.originals, scenario.inputs),
            module=workload.name_in_job(module),
            rewrite=workload.job(alone, scenario.inputs).modules[workload.name_in_job(module)],
            outputs=tuple(seen.outputs),
            ignored={label: marks.tobytes() for label, marks in ignored.items() if marks.any()},
            expected={label: bytes(data) for label, data in expected.items()},
            undefined_rewrite=undefined,
        )
        if undefined and not differences(seen.outputs, seen.original, seen.rewrite, ignored):
            return replace(bundle, no_reproducer="the values agree on this device, so no EXPECT can show it")
        return with_reproducer(bundle, found)
    return None


def with_reproducer(bundle: Bundle, found: Sequence[Difference]) -> Bundle:
    from gpuval.findings.reproducer import reproducer

    title, jobs = f"gpuval's finding for {bundle.name} on {bundle.device}", (bundle.job, bundle.rewrite_job)
    try:
        return replace(bundle, reproducer=reproducer(title, jobs, found))
    except GpuvalError as error:
        return replace(bundle, no_reproducer=str(error))


def pack(bundle: Bundle) -> bytes:
    """The two modules and the script are files of their own, so that other tools can take them."""
    others = {name: binary for name, binary in bundle.job.modules.items() if name != bundle.module}
    name = bundle.name.encode(errors="replace").decode()
    manifest = replace(bundle, name=name, job=replace(bundle.job, modules=others), rewrite=b"", reproducer="")
    files = {_MANIFEST: msgspec.json.format(msgspec.json.encode(manifest))}
    files |= {_ORIGINAL: bundle.job.modules[bundle.module], _REWRITE: bundle.rewrite}
    files |= {"reproducer.amber": bundle.reproducer.encode()} if bundle.reproducer else {}
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def save(packed: bytes, name: str, folder: Path, run: RunRecord | None = None) -> Path:
    """The file is named after the finding alone, so that each run which sees it does not leave one more."""
    stem = re.sub(r"[^\w.-]+", "_", Path(name).name)[:60].lstrip(".")
    path = folder / f"{stem}-{hashlib.sha256(packed).hexdigest()[:8]}.zip"
    stream = io.BytesIO(packed)
    if run:
        with zipfile.ZipFile(stream, "a") as archive:
            archive.writestr(zipfile.ZipInfo(_RUN), msgspec.json.format(msgspec.json.encode(run)))
    write_atomic(path, stream.getvalue())
    return path


def load(path: Path, waived: Sequence[str] = ()) -> Bundle:
    """Nothing is unpacked to disk, and all is checked before a driver sees it."""
    try:
        manifest, original, rewrite = _unpack(path)
        if (version := msgspec.json.decode(manifest, type=_BundleHeader).version) != BUNDLE_VERSION:
            raise InputError(f"{path}: bundle version {version} is not one that this gpuval knows; upgrade gpuval")
        bundle = msgspec.json.decode(manifest, type=Bundle)
    except _DAMAGE as error:
        raise InputError(f"{path}: not a whole gpuval bundle: {' '.join(str(error).split())[:200]}") from None
    job = replace(bundle.job, modules=bundle.job.modules | {bundle.module: original})
    if len(job.modules) > MAX_MODULES:
        raise InputError(f"{path}: {len(job.modules):,} modules is over the limit of {MAX_MODULES}")
    for name, binary in (*job.modules.items(), ("rewrite", rewrite)):
        _check_module(binary, f"{path}: {name!r}", waived)
    bundle = replace(bundle, job=job, rewrite=rewrite)
    try:
        shape_of(job)
        _check_outputs(bundle)
    except GpuvalError as error:
        raise InputError(f"{path}: {error}") from None
    return bundle


def _unpack(path: Path) -> list[bytes]:
    """Reads no further than each member says that it goes, since a size can lie."""
    with zipfile.ZipFile(io.BytesIO(read_bytes(path))) as archive:
        members = [archive.getinfo(name) for name in (_MANIFEST, _ORIGINAL, _REWRITE)]
        if sum(member.file_size for member in members) > MAX_BUNDLE_BYTES:
            raise InputError(f"{path}: unpacks to over the limit of {MAX_BUNDLE_BYTES >> 20} MiB")
        if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
            raise InputError(f"{path}: not a gpuval bundle: a member is neither stored nor deflated")
        return [archive.open(member).read(member.file_size) for member in members]


def _check_module(binary: bytes, name: str, waived: Sequence[str]) -> None:
    big_endian = read_module(binary, name).big_endian
    if complaint := "big-endian" if big_endian else unwaived(binary, waived):
        raise InputError(f"{name}: invalid: {complaint}")


def _check_outputs(bundle: Bundle) -> None:
    if not 0 < len(bundle.outputs) <= MAX_OUTPUTS:
        raise InputError(f"a bundle has 1 to {MAX_OUTPUTS:,} outputs to compare")
    reads = {step: bundle.job.resources[step.resource] for step in bundle.job.steps if isinstance(step, Read)}
    sizes = {
        read.label: read_size(resource, read) if isinstance(resource, Image) else len(getattr(resource, "data", b""))
        for read, resource in reads.items()
    }
    odd = [
        label for each in (bundle.ignored, bundle.expected) for label in each if len(each[label]) != sizes.get(label)
    ]
    room = dict(sizes)  # outputs do not overlap, which bounds the work of comparing them
    for output in bundle.outputs:
        if output.label in sizes and _fits(output, sizes[output.label]):
            room[output.label] -= output.field.size * output.field.itemsize
        else:
            odd.append(output.label)
    if odd := odd or [label for label, left in room.items() if left < 0]:
        raise InputError(f"the output {odd[0]!r} does not fit what the Job reads")


def _fits(output: Output, size: int) -> bool:
    field, axes = output.field, len(output.field.shape)
    if field.dtype not in _DTYPES or not 0 <= field.grid <= field.array_axes <= axes == len(field.strides) <= 40:
        return False
    reaches = [(count - 1) * stride for count, stride in zip(field.shape, field.strides, strict=True)]
    start = field.offset + sum(min(reach, 0) for reach in reaches)
    end = field.offset + sum(max(reach, 0) for reach in reaches) + field.itemsize
    bounded = all(count > 0 for count in field.shape) and all(abs(stride) < 1 << 32 for stride in field.strides)
    picture = field.kind != "texel" or (axes == field.array_axes + 1 and field.shape[-1] <= 4)
    return bounded and picture and start >= 0 and end <= size and 0 <= output.tolerance.ulp < 1 << 64
