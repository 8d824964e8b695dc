"""Tells which gpuval this is."""

import hashlib
from functools import cache
from pathlib import Path

VERSION = "0.2.0"  # as in pyproject.toml; asking importlib.metadata would slow every start
_PACKAGE = Path(__file__).parent.parent
_CODE = (".py", ".json", ".spv", ".c")


@cache
def build() -> str:
    """Return a digest of the installed code, which tells apart two commits that have one version."""
    digest = hashlib.sha256()
    for name in sorted(str(path.relative_to(_PACKAGE)) for path in _PACKAGE.rglob("*") if path.suffix in _CODE):
        digest.update(name.encode() + hashlib.sha256((_PACKAGE / name).read_bytes()).digest())
    return digest.hexdigest()[:12]
