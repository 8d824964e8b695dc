"""Keeps the keys of a farm away from the other users of this machine. Whoever has one can run code on the farm."""

import os
import stat
from pathlib import Path

from platformdirs import user_state_path

from gpuval.base.errors import InputError

_OWN_DAYS = 36500  # nobody asked for these certificates, so nobody should have to renew them


def ensure_own_certificates() -> Path:
    """Return the folder of certificates for this user's farms on this machine, and make it if it is missing.

    It is not in the cache, which people share between users and upload from CI.
    """
    folder = user_state_path("gpuval").absolute() / "farm-certificates"
    if not os.path.lexists(folder):
        from gpuval.farm.certificates import certify

        try:
            certify(folder, _OWN_DAYS)
        except InputError:
            if not os.path.isdir(folder):  # else another process of the farm has just made it
                raise
    try:
        status = folder.stat()
    except OSError as error:
        raise InputError(f"{folder}: cannot read: {error.strerror}") from None
    if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        raise InputError(f"{folder}: other users may have read or changed these keys; delete it to get new ones")
    return folder


def require_private(path: Path, is_secret: bool) -> None:
    """Refuse a certificate that every user of the machine can change, or a secret key that all of them can read."""
    real = path.resolve()
    if not all(folder.stat().st_mode & stat.S_IXOTH for folder in real.parents):
        return
    forbidden = stat.S_IWOTH | stat.S_IROTH if is_secret else stat.S_IWOTH
    if real.stat().st_mode & forbidden:
        raise InputError(
            f"{path}: is open to every user of this machine, and so the farm would be; run chmod 600 on it"
        )
