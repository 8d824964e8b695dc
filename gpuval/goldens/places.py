"""Where the golden of a shader or a case lies."""

import os
from collections.abc import Sequence
from pathlib import Path

from gpuval.devices.settings import Settings
from gpuval.spirv.tools.sources import VARIANT_MARK, Input

MANIFEST = "golden.json"
KNOWN_FAILURES = "known-failures.toml"
VERTEX_MARKER = "vertex-goldens.txt"  # says that the folder was blessed by a gpuval that runs vertex shaders
_ELSEWHERE = "_absolute"


def keys_of(path: Path, settings: Settings) -> list[Path]:
    """Its path from the project's root. Run from elsewhere, the folder that holds the goldens stands in for that."""
    path, root = _real(path), _real(settings.root)
    beside = _real(settings.goldens_folder).parent
    roots = [root] if path.is_relative_to(root) else []
    if path.is_relative_to(beside) and (root.is_relative_to(beside) or not roots):
        # A folder of goldens named after the current one shows that this is not the project's root.
        below_root = root != beside and roots and os.path.isdir(settings.goldens_folder / root.relative_to(beside))
        roots = [beside] if below_root else [*roots, beside]
    return [path.relative_to(each) for each in roots] or [Path(_ELSEWHERE, *path.parts[1:])]


def _real(path: Path) -> Path:
    """A link to a folder inside the project keeps its own name; a link to the project itself is followed."""
    path, here = Path(os.path.abspath(path)), Path.cwd()
    entrance = next((parent for parent in (path, *path.parents) if os.path.realpath(parent) == str(here)), None)
    return here / path.relative_to(entrance) if entrance else path


def manifest_of(path: Path, settings: Settings) -> Path:
    manifests = [settings.goldens_folder / key / MANIFEST for key in keys_of(path, settings)]
    return next(filter(os.path.lexists, manifests), manifests[0])


def wants_vertex_goldens(manifest: Path, settings: Settings) -> bool:
    """Whether a folder around it was blessed with its vertex shaders. Until then, those need no golden."""
    folders = (each for each in manifest.parents if each.is_relative_to(settings.goldens_folder))
    return any(os.path.lexists(folder / VERTEX_MARKER) for folder in folders)


def orphans(folder: Path, settings: Settings, inputs: Sequence[Input] = ()) -> list[Path]:
    """The goldens of files that were in this folder and are gone, and of variants that `inputs` no longer have."""
    key = keys_of(folder, settings)[0]
    below = settings.goldens_folder / key
    manifests = sorted(path for path in below.rglob(MANIFEST) if not path.is_relative_to(below / _ELSEWHERE))
    # One that was blessed from another folder may lie here by chance, so its file must be gone by either reading.
    beside = _real(settings.goldens_folder).parent
    varied, keys = ({os.path.abspath(getattr(each, part)) for each in inputs if each.label} for part in ("path", "key"))

    def is_there(path: Path) -> bool:
        file = os.path.abspath(path).rpartition(VARIANT_MARK)[0] if VARIANT_MARK in path.name else ""
        return os.path.lexists(path) or (os.path.abspath(path) in keys if file in varied else os.path.isfile(file))

    files = ((path, path.parent.relative_to(below)) for path in manifests)
    return [path for path, name in files if not any(map(is_there, (folder / name, beside / key / name)))]
