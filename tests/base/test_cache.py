"""A cache folder stays within its limits, and gpuval removes nothing there that is not its own."""

import os

import pytest

from gpuval.base import cache
from gpuval.spirv.tools import glsl
from gpuval.spirv.tools.glsl import GlslSource, compiled

DAY = 24 * 3600


def age(path, days):
    when = path.stat().st_mtime - days * DAY
    os.utime(path, (when, when))


def fill(folder, ages_in_days, size=0):
    folder.mkdir(exist_ok=True)
    entries = [folder / f"{number:032x}.comp" for number in range(len(ages_in_days))]
    for entry, days in zip(entries, ages_in_days, strict=True):
        entry.write_bytes(bytes(size))
        age(entry, days)
    return entries


@pytest.mark.parametrize(
    ("limit", "value", "kept"),
    [("MAX_ENTRIES", 20, 20), ("MAX_ENTRIES", 8, 6), ("MAX_BYTES", 1200, 9), ("MAX_UNUSED_SECONDS", 10 * DAY, 8)],
)
def test_the_least_recently_used_entries_go(tmp_path, monkeypatch, limit, value, kept):
    entries = fill(tmp_path, range(20), size=100)
    monkeypatch.setattr(cache, limit, value)
    cache.trim_cache(tmp_path)
    assert sorted(tmp_path.iterdir()) == entries[:kept]


def test_compiling_trims_the_cache_but_keeps_what_is_in_use_or_not_ours(tmp_path, monkeypatch):
    monkeypatch.setattr(glsl, "cache_dir", lambda: tmp_path)
    used, new = (GlslSource(f"#version 450\nvoid main() {{ int a = {n}; }}", "comp") for n in range(2))
    compiled(used, "used")
    fill(folder := tmp_path / "glsl", [0] * 300)
    (folder / "mine.comp").touch()
    for path in folder.iterdir():
        age(path, 400)
    compiled(used, "used")
    compiled(new, "new")
    assert {path.name for path in folder.iterdir()} == {used.key, new.key, "mine.comp"}
