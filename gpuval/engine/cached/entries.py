"""Reads and writes one entry of the cache of searches. An entry is plain data in MessagePack, so it can run no code.

Its key has the caller's question, and all else that could change the answer: the run's settings, the steering driver,
and the code of gpuval and numpy. An entry that cannot be read counts as absent, and one that cannot be written is left
out, since either only costs time.
"""

import os
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import msgspec
import numpy as np
from msgspec.structs import replace

from gpuval.base.cache import cache_dir, read_entry, trim_cache, write_entry
from gpuval.base.deadline import was_cut_short
from gpuval.base.digests import digest_of_value
from gpuval.base.errors import InputError
from gpuval.base.release import build, was_edited_while_running
from gpuval.pool.devices import DevicePool
from gpuval.pool.settings import Settings
from gpuval.runtime.devices import Device
from gpuval.runtime.drivers import describe_build
from gpuval.runtime.wire import Route

MAX_PARTS_BYTES = 128 << 20  # of the inputs in one entry; a search that has more is not kept
_OFF_VARIABLE, _SIZE_VARIABLE = "GPUVAL_NO_CACHE", "GPUVAL_CACHE_MB"
_USUAL_MEGABYTES = 4096  # random textures do not compress, so a very large shader takes over 100
# These settings act only before or after a check, or only limit the time. All others are in every key.
_NOT_IN_KEY = (
    *("passes", "project_passes", "default_passes", "build", "goldens", "root", "timeout", "time"),
    *("reduce", "on_farm_worker"),
)
_UNREADABLE = (msgspec.DecodeError, RecursionError, LookupError, TypeError, ValueError)

Content = TypeVar("Content")


class Packable(ABC):
    """A part of an entry that turns itself into plain data and back, where msgspec could not."""

    @abstractmethod
    def pack(self) -> object: ...

    @classmethod
    @abstractmethod
    def unpack(cls, packed: Any) -> Self: ...


def _is_cache_on(settings: Settings) -> bool:
    """Tell whether searches are to be looked up and kept."""
    return settings.cache and os.environ.get(_OFF_VARIABLE, "") in ("", "0")


def _read_size_limit() -> int:
    """Return the bytes that all entries together may take."""
    megabytes = os.environ.get(_SIZE_VARIABLE) or str(_USUAL_MEGABYTES)
    if not (megabytes.isdecimal() and int(megabytes)):
        raise InputError(f"{_SIZE_VARIABLE} must be a whole number of megabytes above 0, not {megabytes!r}")
    return int(megabytes) << 20


def describe_device(device: Device | None) -> object:
    """Return what a key needs of a device. It is equal for two phones of one model and driver."""
    if not device:
        return None
    name, route = "" if device.remote else device.name, Route(as_phone=device.route.as_phone)
    return replace(device, index=0, name=name, route=route, uuid="", other_names=()), describe_build(device.route)


class CacheEntry(Generic[Content]):
    """The place of one answer in the cache. Make it before the work starts, as it notes how the drivers fare."""

    def __init__(self, kind: type[Content], pool: DevicePool, question: object) -> None:
        """`question` holds the modules, and whatever else the answer depends on beside the settings."""
        self._kind, self._pool = kind, pool
        self._failures_before = pool.failures
        self._path: Path | None = None
        if _is_cache_on(pool.settings):
            self._most_bytes, usual = _read_size_limit(), Settings()
            settings = replace(pool.settings, **{name: getattr(usual, name) for name in _NOT_IN_KEY})
            key = digest_of_value((question, settings, describe_device(pool.steering), build(), np.__version__))
            self._path = cache_dir() / "searches" / f"{key}.{kind.__name__}"

    @property
    def is_on(self) -> bool:
        return self._path is not None

    def load(self) -> Content | None:
        """Return what an earlier run saved, or None if there is nothing that is whole."""
        if self._path and (data := read_entry(self._path)):
            with suppress(*_UNREADABLE):
                return msgspec.msgpack.decode(data, type=self._kind, dec_hook=unpack)
        return None

    def save(self, content: Content) -> None:
        """Keep the answer, unless a failed run or a lack of time had a part in it. Another run may fare better."""
        if not self._path or self._pool.failures != self._failures_before:
            return
        if was_cut_short() or was_edited_while_running():
            return
        with suppress(UnicodeEncodeError, OverflowError):  # a name that is not UTF-8, or an integer of over 64 bits
            write_entry(self._path, msgspec.msgpack.encode(content, enc_hook=_pack))
            trim_cache(self._path.parent, self._most_bytes)


def _pack(value: object) -> object:
    if isinstance(value, Packable):
        return value.pack()
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, value.tobytes()
    if isinstance(value, np.generic):
        return value.item()
    raise NotImplementedError(f"the cache cannot hold a {type(value).__name__}")


def unpack(kind: type, packed: Any) -> object:
    """Return the Packable or the array that some plain data stands for."""
    if isinstance(kind, type) and issubclass(kind, Packable):
        return kind.unpack(packed)
    dtype, shape, data = packed
    return np.frombuffer(data, dtype).reshape(shape).copy()  # this refuses a type that holds Python objects
