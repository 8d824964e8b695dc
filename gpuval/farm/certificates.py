"""A farm's own certificate authority, and a certificate for each role."""

import os
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import get_args

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ec import SECP256R1, EllipticCurvePrivateKey, generate_private_key
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from gpuval.base.errors import InputError
from gpuval.farm.link import AUTHORITY, Role


def certify(folder: Path, days: int) -> None:
    """Make a private folder of certificates. The authority's key is never written, so nobody can sign more."""
    authority = generate_private_key(SECP256R1())
    issuer = f"gpuval farm {x509.random_serial_number():x}"
    files = {AUTHORITY: _signed(issuer, authority, issuer, authority, days)}
    for role in get_args(Role):
        key = generate_private_key(SECP256R1())
        secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        files[f"{role}.pem"] = secret + _signed(role, key, issuer, authority, days)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as draft:
            for name, data in files.items():
                Path(draft, name).touch(0o600)
                Path(draft, name).write_bytes(data)
            os.rename(draft, folder)  # which replaces no folder but an empty one
    except OSError as error:
        raise InputError(f"{folder}: cannot make this a new folder of certificates: {error.strerror}") from None


def _signed(
    subject: str, key: EllipticCurvePrivateKey, issuer: str, authority: EllipticCurvePrivateKey, days: int
) -> bytes:
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        subject_name=x509.Name.from_rfc4514_string(f"CN={subject}"),
        issuer_name=x509.Name.from_rfc4514_string(f"CN={issuer}"),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(days=1),  # hosts' clocks differ
        not_valid_after=now + timedelta(days=days),
    ).add_extension(x509.BasicConstraints(ca=key is authority, path_length=None), critical=True)
    return builder.sign(authority, SHA256()).public_bytes(Encoding.PEM)
