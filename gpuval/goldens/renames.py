"""Finds the golden that a shader, a case or a frame had before it was renamed or moved."""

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

Orphans = dict[Path, store.ManifestSummary | None]  # None for a step's golden, or one that is damaged
_latest_search: tuple[Settings, Orphans] | None = None  # so that a run walks the goldens once, and not for each shader


def find_former_golden(manifest: Path, modules: ModulePair, shader: str, settings: Settings) -> Path | None:
    """Return a golden whose own file is gone, that is of this shader's source or code, and whose inputs still fit.

    `manifest` is where the shader's golden would be, and `shader` is the hash of its source.
    """
    every = _get_orphans(settings).items()
    orphans = {path: each for path, each in every if each and _is_of_case(path) == _is_of_case(manifest)}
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


def find_former_step_golden(manifest: Path, step: str, settings: Settings) -> Path | None:
    """Return a golden whose own frame is gone, and that is for the step with this digest and event."""
    from gpuval.goldens import step_store  # a run with no frame starts sooner without

    _, mark, event = manifest.parent.name.rpartition(VARIANT_MARK)
    for path in _get_orphans(settings):
        with suppress(GpuvalError):
            if path.parent.name.endswith(mark + event) and step_store.load(path).is_for(step):
                return path
    return None


def _is_of_case(manifest: Path) -> bool:
    file_name, _, _ = manifest.parent.name.partition(VARIANT_MARK)
    return file_name.lower().endswith(CASE_SUFFIX)


def _get_orphans(settings: Settings) -> Orphans:
    global _latest_search
    if _latest_search and _latest_search[0] is settings:
        return _latest_search[1]
    orphans: Orphans = {}
    if os.path.isdir(settings.goldens_folder):
        for path in find_orphans(settings.root, settings):
            orphans[path] = None
            with suppress(GpuvalError):
                orphans[path] = store.read_summary(path)
    _latest_search = settings, orphans
    return orphans
