"""Reading within a limit, and writing that never leaves half a file."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from gpuval.base.errors import InputError

MAX_FILE_BYTES = 256 << 20
_STREAM_FOLDERS = (Path("/dev"), Path("/dev/fd"))  # /dev/stdout and /dev/null must be written, not replaced


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path}: not a regular file")
        if (size := path.stat().st_size) > limit:
            raise InputError(f"{path}: {size:,} bytes is over the limit of {limit:,}")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot read: {error.strerror}") from None


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text (byte {error.start}); save it as UTF-8") from None


def read_head(path: Path, size: int) -> bytes:
    """Return the start of a regular file, to tell what it is. Return nothing for what cannot be read."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(size)
    return b""


def is_stream(path: Path) -> bool:
    return path.parent in _STREAM_FOLDERS


def write_output(path: Path, data: bytes) -> None:
    """Write a file that the user named. A link is followed, and a pipe or a device is written to."""
    try:
        if is_stream(path) or path.is_fifo() or path.is_char_device():
            path.write_bytes(data)
        else:
            _replace(Path(os.path.realpath(path)), data)
    except OSError as error:
        raise InputError(f"{path}: cannot write: {error.strerror}") from None


def write_atomic(path: Path, data: bytes) -> None:
    """Write a file that gpuval named. A link in its place is replaced, as it could lead anywhere."""
    try:
        _replace(path, data)
    except OSError as error:
        raise InputError(f"{path}: cannot write: {error.strerror}") from None


def _replace(path: Path, data: bytes) -> None:
    """Write a file whole or not at all, with the mode and owner that it had. Make its folder if need be."""
    draft = path.parent / f".{os.urandom(6).hex()}.tmp"
    path.parent.mkdir(parents=True, exist_ok=True)
    old = None
    with suppress(FileNotFoundError):
        if stat.S_ISREG((status := path.lstat()).st_mode):
            old = status
    # The draft of a private file is private from its first moment.
    mode = old.st_mode & 0o777 if old else 0o666
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
        if old:
            with suppress(PermissionError):  # only root may give a file away, and some file systems have no modes
                draft.chmod(mode)
                os.chown(draft, old.st_uid, old.st_gid)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)
