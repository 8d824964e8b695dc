"""Tells which gpuval this is."""

import hashlib
import os
import time
from functools import cache

VERSION = "0.3.0"  # as in pyproject.toml; asking importlib.metadata would slow every start
_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_CODE = (".py", ".json", ".spv", ".c")
_LOADED_AT = time.time()


@cache
def _list_code() -> list[str]:
    """Return the path of each file of the installed code. These are strings, since Paths would take twice as long."""
    paths = []
    for folder, subfolders, names in os.walk(_PACKAGE):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        paths += [folder + os.sep + name for name in names if name.endswith(_CODE)]
    return sorted(paths)


@cache
def build() -> str:
    """Return a digest of the installed code, which tells apart two commits that have one version."""
    digest = hashlib.sha256()
    for path in _list_code():
        with open(path, "rb", buffering=0) as file:
            digest.update(os.fsencode(path[len(_PACKAGE) + 1 :]) + hashlib.sha256(file.read()).digest())
    return digest.hexdigest()[:12]


def was_edited_while_running() -> bool:
    """Tell whether the code has changed under this process, which may then be running other code than `build` names."""
    try:
        return any(os.stat(path).st_ctime >= _LOADED_AT for path in _list_code())
    except OSError:
        return True
