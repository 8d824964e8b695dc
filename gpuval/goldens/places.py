"""Says where the golden of an input lies. Its *key* is the file's path from the project's root."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path

from gpuval.base.errors import InputError
from gpuval.frames.names import MANIFEST as FRAME_MANIFEST
from gpuval.pool.settings import Settings
from gpuval.spirv.tools.sources import VARIANT_MARK, Input

MANIFEST = "golden.json"
KNOWN_FAILURES = "known-failures.toml"
_FRAME_LABEL = re.compile(r"[0-9]+|[0-9a-f]{12}\.[a-z]{4}")  # an event, or a shader
_ELSEWHERE = "_absolute"  # the folder for the goldens of files outside the project


def find_blessed_root() -> Path:
    """Return the project's root for a run that has no project file.

    That is the working directory, unless it has no goldens and a folder above it in the repository has goldens for it.
    """
    here = Path.cwd()
    if os.path.isdir("goldens"):
        return Path()
    for folder in (here, *here.parents):
        if os.path.isdir(folder / "goldens" / here.relative_to(folder)):
            return Path(os.path.relpath(folder))
        if os.path.lexists(folder / ".git"):
            break
    return Path()


def list_keys(path: Path, settings: Settings) -> list[Path]:
    """Return the keys that a file's golden may have, the usual one first.

    For a run from another folder, the folder that holds the goldens stands in for the project's root.
    """
    path, root = _make_absolute(path), _make_absolute(settings.root)
    holder = _make_absolute(settings.goldens_folder).parent
    roots = [root] if path.is_relative_to(root) else []
    if path.is_relative_to(holder) and (root.is_relative_to(holder) or not roots):
        # A folder of goldens that is named after the current one shows that this is not the project's root.
        is_subfolder = root != holder and roots and os.path.isdir(settings.goldens_folder / root.relative_to(holder))
        roots = [holder] if is_subfolder else [*roots, holder]
    return [path.relative_to(each) for each in roots] or [Path(_ELSEWHERE, *path.parts[1:])]


def _make_absolute(path: Path) -> Path:
    """Make a path absolute. A link to the project itself is followed, but a link inside it keeps its own name."""
    path, here = Path(os.path.abspath(path)), Path.cwd()
    entrance = next((parent for parent in (path, *path.parents) if os.path.realpath(parent) == str(here)), None)
    return here / path.relative_to(entrance) if entrance else path


def find_manifest(path: Path, settings: Settings) -> Path:
    """Return the manifest of a file's golden, or where it would be written if there is none."""
    manifests = [settings.goldens_folder / key / MANIFEST for key in list_keys(path, settings)]
    return next(filter(os.path.lexists, manifests), manifests[0])


def has_golden(path: Path, settings: Settings) -> bool:
    return os.path.lexists(find_manifest(path, settings))


def find_orphans(folder: Path, settings: Settings, inputs: Sequence[Input] = ()) -> list[Path]:
    """Return the manifests of files that were in this folder and are gone, and of variants that `inputs` lack."""
    key = list_keys(folder, settings)[0]
    goldens = settings.goldens_folder / key
    holder = _make_absolute(settings.goldens_folder).parent
    files_with_variants = {os.path.abspath(each.path) for each in inputs if each.label}
    variants = {os.path.abspath(each.key) for each in inputs if each.label}

    def is_there(path: Path) -> bool:
        if os.path.lexists(path):
            return True
        if VARIANT_MARK not in path.name:
            return False
        file, _, label = os.path.abspath(path).rpartition(VARIANT_MARK)
        if os.path.isdir(file):
            return _frame_has(Path(file), label)
        return os.path.abspath(path) in variants if file in files_with_variants else os.path.isfile(file)

    orphans = []
    for manifest in sorted(goldens.rglob(MANIFEST)):
        name = manifest.parent.relative_to(goldens)
        # One that was blessed from another folder may lie here by chance, so its file must be gone by either reading.
        if not (name.is_relative_to(_ELSEWHERE) or is_there(folder / name) or is_there(holder / key / name)):
            orphans.append(manifest)
    return orphans


def find_orphans_of_frame(frame: Path, settings: Settings) -> list[Path]:
    """Return the manifests of the steps and shaders that a frame no longer has, since it was imported anew."""
    prefix = settings.goldens_folder / list_keys(Path(f"{frame}{VARIANT_MARK}"), settings)[0]
    folders = sorted(prefix.parent.glob(f"{glob.escape(prefix.name)}*"))
    labels = {folder / MANIFEST: folder.name.removeprefix(prefix.name) for folder in folders}
    # Another input's name may start like these, as that of a shader called frame@2x.frag does.
    own = (manifest for manifest, label in labels.items() if _FRAME_LABEL.fullmatch(label))
    return [manifest for manifest in own if os.path.lexists(manifest) and not _frame_has(frame, labels[manifest])]


def _frame_has(folder: Path, label: str) -> bool:
    """Tell whether a folder is a frame with this event or shader. One that does not open may have any."""
    from gpuval.frames.reading import open_frame  # most runs have no frame, and start sooner without

    try:
        frame = open_frame(folder)
    except InputError:
        return os.path.lexists(folder / FRAME_MANIFEST)
    return int(label) in frame.steps if label.isdecimal() else f"{label}.spv" in frame.shaders
