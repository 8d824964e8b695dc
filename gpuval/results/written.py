"""Notes which files a Result reports as written, so that a resumed run can tell whether they are still so."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path


def digest_files(paths: Iterable[Path]) -> dict[str, str]:
    """Return a digest of each file by its absolute path. One that cannot be read gets ""."""
    digests = {}
    for path in paths:
        try:
            digests[str(path.absolute())] = hashlib.sha256(path.read_bytes()).hexdigest()
        except OSError:
            digests[str(path.absolute())] = ""
    return digests


def are_unchanged(written: Mapping[str, str]) -> bool:
    """Tell whether the files still have the digests that `digest_files` gave."""
    return digest_files(map(Path, written)) == written
