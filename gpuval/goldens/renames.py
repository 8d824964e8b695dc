"""Finds the golden that a shader or a case had before it was renamed or moved."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from gpuval.base.errors import GpuvalError
from gpuval.cases.recognise import CASE_SUFFIX
from gpuval.devices.settings import Settings
from gpuval.goldens import store
from gpuval.goldens.missed_code import code_digest
from gpuval.goldens.places import orphans
from gpuval.goldens.staging import Stager
from gpuval.pairs.entry_points import pairs_of
from gpuval.pairs.modules import ModulePair
from gpuval.spirv.tools.sources import VARIANT_MARK

_searched: list[tuple[Settings, dict[Path, tuple[str, str]]]] = []  # the last run's, so that it searches only once


def former_golden(manifest: Path, modules: ModulePair, shader: str, settings: Settings) -> Path | None:
    """For one that has none at `manifest`: a golden whose file is gone, that is of the same source or code, and fits.

    `shader` is the hash of the source. Of several, one with the same file name comes first.
    """
    alike = {path: each for path, each in _orphans(settings).items() if _is_case(path) == _is_case(manifest)}
    pairs = cache(lambda: pairs_of(modules))
    code = cache(lambda: code_digest(pairs()))
    for path in sorted(alike, key=lambda path: (alike[path][0] != shader, path.parent.name != manifest.parent.name)):
        with suppress(GpuvalError):
            if alike[path][0] == shader or alike[path][1] == code():
                if samples := store.load(path).samples:
                    Stager(pairs()).all(samples)
                return path
    return None


def _is_case(manifest: Path) -> bool:
    return manifest.parent.name.partition(VARIANT_MARK)[0].lower().endswith(CASE_SUFFIX)


def _orphans(settings: Settings) -> dict[Path, tuple[str, str]]:
    if not (_searched and _searched[0][0] is settings):
        hashes = {}
        for path in orphans(settings.root, settings) if os.path.isdir(settings.goldens_folder) else ():
            with suppress(GpuvalError):
                hashes[path] = store.hashes_in(path)
        _searched[:] = [(settings, hashes)]
    return _searched[0][1]
