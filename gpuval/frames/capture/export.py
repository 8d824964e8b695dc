"""Opens an export: the ZIP file that `exporter.py` writes. It is a step on the way to a frame, and is not kept.

export.json         the ExportHeader
steps/EVENT.json    each ExportedStep
pieces/NUMBER       up to 64 KiB of a buffer, an image or a module, as a zlib stream
"""

import zipfile
import zlib
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from gpuval.base.blobs import MAX_BLOB_BYTES
from gpuval.base.errors import InputError, UnsupportedError
from gpuval.base.files import MAX_FILE_BYTES
from gpuval.base.recent import RecentValues
from gpuval.frames.format import MAX_STEPS
from gpuval.runtime.job import Image

EXPORT_VERSION = 1
_PIECE_BYTES = 1 << 16
_KEPT_PIECES = 1024
_KEPT_IMAGE_BYTES = 256 << 20

Record = dict[str, Any]  # one of RenderDoc's objects or Vulkan's structs, with their own names
Pieces = tuple[int, ...]
Value = TypeVar("Value")


class MakingDevice(Struct, frozen=True):
    """The device that made a capture, as Vulkan described it."""

    name: str
    driver: str
    driver_info: str
    driver_version: int
    subpixel_bits: int


class ListedGpu(Struct, frozen=True, rename={"device_id": "deviceID"}):
    """A GPU that RenderDoc can replay on."""

    name: str
    vendor: str | int
    device_id: int


class ForcedGpu(Struct, frozen=True, rename={"vendor": "forceGPUVendor", "device_id": "forceGPUDeviceID"}):
    """The GPU that RenderDoc's replay options ask for. Its vendor is "Unknown" if they ask for none."""

    vendor: str | int
    device_id: int


class ReplayChoice(Struct, frozen=True):
    """What RenderDoc tells of the device that replayed a capture."""

    gpus: list[ListedGpu]  # those that it chose among
    options: ForcedGpu
    vendor: str | int


class ExportedObject(Struct, frozen=True):
    """A Vulkan object that some step uses."""

    name: str  # that the application gave it
    calls: dict[str, Record]  # the arguments of the calls that made it
    image: Record | None = None


class ExportHeader(Struct, frozen=True):
    """What an export says of the whole capture."""

    capture: str
    renderdoc: str
    made_on: MakingDevice
    replay: ReplayChoice
    events: Annotated[list[Annotated[int, Meta(ge=0)]], Meta(max_length=MAX_STEPS)]
    objects: dict[int, ExportedObject]
    defaults: Record  # the pipeline state where nothing has been set


class BoundResource(Struct, frozen=True):
    """A descriptor or an attachment, with the part of its resource that the step can reach."""

    resource: int
    view: int
    # ("buffer", id, first byte, bytes) or ("image", id, first level, levels, first layer, layers)
    part: tuple[Any, ...] = ()
    data: tuple[Pieces, ...] = ()  # before the step; of an image, for each sample, level and layer
    after: tuple[Pieces, ...] = ()  # if the step can write it
    set: int = 0
    binding: int = 0
    element: Annotated[int, Meta(ge=0)] = 0
    sampler: int = 0


class ExportedShader(Struct, frozen=True):
    """One stage of a pipeline."""

    module: Pieces
    entry: str
    spec: dict[int, str]  # eight bytes in hex for each SpecId


class VertexRange(Struct, frozen=True):
    """The elements of a vertex buffer that a draw reaches."""

    first: int
    data: Pieces


class ExportedStep(Struct, frozen=True):
    """One draw or dispatch, as RenderDoc describes it."""

    call: str
    markers: tuple[str, ...]
    problem: str = ""  # why the rest is absent
    flags: tuple[str, ...] = ()
    action: Record = {}
    state: Record = {}
    shaders: dict[str, ExportedShader] = {}  # by "vert", "frag" or "comp"
    descriptors: tuple[BoundResource, ...] = ()
    attachments: dict[int, BoundResource] = {}  # by their indices in the framebuffer
    indices: Pieces = ()
    vertex_buffers: dict[int, VertexRange] = {}


class _ExportVersion(Struct):
    """The part of a header that every version has."""

    version: int


class Export:
    """An open export. It may come from anyone, so sizes are checked before anything is unpacked."""

    def __init__(self, archive: zipfile.ZipFile, path: Path) -> None:
        self._archive, self.path = archive, path
        self._read_piece = lru_cache(maxsize=_KEPT_PIECES)(self._unpack_piece)
        self.images = RecentValues[Image](_KEPT_IMAGE_BYTES, lambda image: len(image.data) + len(image.stencil))
        if self._decode("export.json", _ExportVersion).version != EXPORT_VERSION:
            raise InputError(f"{path}: another gpuval's script wrote it; export again with `gpuval import --script`")
        self.header = self._decode("export.json", ExportHeader)

    def read_step(self, event: int) -> ExportedStep:
        return self._decode(f"steps/{event}.json", ExportedStep)

    def read(self, pieces: Pieces) -> bytes:
        if len(pieces) * _PIECE_BYTES > MAX_BLOB_BYTES:
            raise UnsupportedError(f"a resource of over {MAX_BLOB_BYTES >> 20} MiB")
        return b"".join(map(self._read_piece, pieces))

    def get_name(self, number: int) -> str:
        """Return the name that the application gave an object, if it gave one."""
        return self.header.objects[number].name if number in self.header.objects else ""

    def get_calls(self, number: int) -> dict[str, Record]:
        return self.header.objects[number].calls if number in self.header.objects else {}

    def get_creation(self, number: int, call: str) -> Record:
        """Return the create info of an object, or nothing if this call did not make it."""
        return dict(self.get_calls(number).get(call, {}).get("CreateInfo", {}))

    def _unpack_piece(self, number: int) -> bytes:
        unpacker = zlib.decompressobj()
        try:
            data = unpacker.decompress(self._read_member(f"pieces/{number}", 2 * _PIECE_BYTES), _PIECE_BYTES + 1)
        except zlib.error as error:
            raise self.damaged(error) from None
        if not unpacker.eof or len(data) > _PIECE_BYTES:
            raise self.damaged(f"piece {number} is not whole")
        return data

    def _decode(self, name: str, kind: type[Value]) -> Value:
        try:
            return msgspec.json.decode(self._read_member(name, MAX_FILE_BYTES), type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise self.damaged(f"{name}: {error}") from None

    def _read_member(self, name: str, limit: int) -> bytes:
        try:
            if self._archive.getinfo(name).file_size > limit:
                raise self.damaged(f"{name} is over the limit of {limit:,} bytes")
            with self._archive.open(name) as member:
                return member.read(limit)
        except KeyError:
            raise self.damaged(f"it has no {name}") from None
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
            raise self.damaged(error) from None

    def damaged(self, cause: object) -> "DamagedExportError":
        return DamagedExportError(f"{self.path}: not a whole export of gpuval's script: {cause}")


class DamagedExportError(InputError):
    """A fault of the whole export, as against something in one step that a Job cannot hold."""


def find_all(data: Any, name: str) -> list[Any]:
    """Return each member of this name, at any depth of a Record."""
    if isinstance(data, dict):
        return ([data[name]] if name in data else []) + find_all(list(data.values()), name)
    return [found for child in data for found in find_all(child, name)] if isinstance(data, list) else []


def list_extensions(info: Any) -> list[str]:
    """Return the types of all the structs in a create info's pNext chains, such as "SAMPLER_REDUCTION_MODE"."""
    types = [link["sType"] for link in find_all(info, "pNext") if link]
    return [name.removeprefix("VK_STRUCTURE_TYPE_").partition("_CREATE_INFO")[0] for name in types]
