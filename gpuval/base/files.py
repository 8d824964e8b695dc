"""Reading within a limit, and writing that never leaves half a file."""

import os
import secrets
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


def write_atomic(path: Path, data: bytes) -> None:
    """Replace `path` whole or not at all, making its folder if need be."""
    draft = path.parent / f".{secrets.token_hex(6)}.tmp"
    try:
        if path.parent in _STREAM_FOLDERS:
            path.write_bytes(data)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(data)
            os.replace(draft, path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot write: {error.strerror}") from None
