"""Finds the golden that a shader or a case had before it was renamed or moved."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from gpuval.base.errors import GpuvalError
from gpuval.cases.recognise import CASE_SUFFIX
from gpuval.goldens import store
from gpuval.goldens.missed_code import digest_code
from gpuval.goldens.places import find_orphans
from gpuval.goldens.staging import Stager
from gpuval.pairs.entry_points import pairs_of
from gpuval.pairs.modules import ModulePair
from gpuval.pool.settings import Settings
from gpuval.spirv.tools.sources import VARIANT_MARK

Orphans = dict[Path, store.ManifestSummary]
_latest_search: tuple[Settings, Orphans] | None = None  # so that a run walks the goldens once, and not for each shader


def find_former_golden(manifest: Path, modules: ModulePair, shader: str, settings: Settings) -> Path | None:
    """Return a golden whose own file is gone, that is of this shader's source or code, and whose inputs still fit.

    `manifest` is where the shader's golden would be, and `shader` is the hash of its source.
    """
    orphans = {
        path: each for path, each in _get_orphans(settings).items() if _is_of_case(path) == _is_of_case(manifest)
    }
    get_pairs = cache(lambda: pairs_of(modules))
    get_code = cache(lambda: digest_code(get_pairs()))

    def rank(path: Path) -> tuple[bool, bool]:
        """Put a golden of the same source first, and among those, one of a file with the same name."""
        return orphans[path].shader != shader, path.parent.name != manifest.parent.name

    for path in sorted(orphans, key=rank):
        with suppress(GpuvalError):
            if orphans[path].shader == shader or orphans[path].code == get_code():
                if samples := store.load(path, require_modules=False).samples:
                    Stager(get_pairs()).stage(samples)
                return path
    return None


def _is_of_case(manifest: Path) -> bool:
    file_name, _, _ = manifest.parent.name.partition(VARIANT_MARK)
    return file_name.lower().endswith(CASE_SUFFIX)


def _get_orphans(settings: Settings) -> Orphans:
    global _latest_search
    if _latest_search and _latest_search[0] is settings:
        return _latest_search[1]
    orphans = {}
    if os.path.isdir(settings.goldens_folder):
        for path in find_orphans(settings.root, settings):
            with suppress(GpuvalError):
                orphans[path] = store.read_summary(path)
    _latest_search = settings, orphans
    return orphans
