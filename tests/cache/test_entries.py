"""Nothing that lies in the cache's folder can make a check go wrong, and the folder stays within its size."""

import os
import shutil
import subprocess
import sys
from functools import partial

import msgspec
import pytest

from gpuval.base import release
from gpuval.base.cache import read_entry, toolchain_dir, write_entry
from gpuval.commands.check import repeating
from gpuval.engine.cached import entries, searches
from tests.cache.test_second_run import BOTH, is_zero
from tests.cache.watched import kinds
from tests.check.pairs import examine
from tests.support import ROOT


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def make_a_pipe(path):
    path.unlink()
    os.mkfifo(path)


DAMAGES = {
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-40]),
    "empty": lambda path: path.write_bytes(b""),
    "one bit": flip_a_bit,
    "a pipe": make_a_pipe,
    "other data with a good digest": lambda path: write_entry(path, msgspec.msgpack.encode({"tape": 1})),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_entry_is_made_anew(damage, pool, folder, searches):
    first = examine(is_zero(), pool)
    for path in list(folder.iterdir()):
        DAMAGES[damage](path)
    assert examine(is_zero(), pool) == examine(is_zero(), pool) == first
    assert len(searches) == 2


def test_an_entry_under_another_name_is_not_read(tmp_path):
    write_entry(tmp_path / "one", b"data")
    shutil.copy(tmp_path / "one", tmp_path / "other")
    assert (read_entry(tmp_path / "one"), read_entry(tmp_path / "other")) == (b"data", None)


def test_no_driver_gets_an_invalid_module_from_the_cache(pool, folder):
    first = examine(is_zero(), pool)
    (path,) = folder.glob("*.TapedCheck")
    entry, invalid = msgspec.msgpack.decode(read_entry(path)), is_zero().original[:-4]
    tape = entry["tape"]
    _device, _frame, modules, *_ = tape["runs"][0]
    modules["shader"] = 2 + len(tape["parts"])  # the two modules under test come first
    tape["parts"].append(invalid)
    write_entry(path, msgspec.msgpack.encode(entry))
    given = set()
    pool.watch.alter = lambda job: given.update(job.modules.values()) or job
    assert examine(is_zero(), pool) == first
    assert invalid not in given


def test_a_folder_that_cannot_be_made_costs_only_time(pool, folder):
    folder.parent.mkdir()
    folder.touch()
    assert examine(is_zero(), pool)[0].verdict == "same"


def test_a_search_that_is_too_large_is_not_kept(pool, folder, monkeypatch):
    for module in (searches, repeating):
        monkeypatch.setattr(module, "MAX_PARTS_BYTES", 20_000)
    assert (examine(is_zero(), pool)[0].verdict, kinds(folder)) == ("same", [])


def test_the_least_recently_used_searches_make_room(pool, folder, monkeypatch):
    monkeypatch.setenv("GPUVAL_CACHE_MB", "4")
    folder.mkdir(parents=True)
    old = folder / f"{0:032x}.FoundInputs"
    old.write_bytes(bytes(4 << 20))
    os.utime(old, (old.stat().st_mtime - 60,) * 2)
    examine(is_zero(), pool)
    assert (old.exists(), kinds(folder)) == (False, BOTH)
    monkeypatch.setenv("GPUVAL_CACHE_MB", "4G")
    assert examine(is_zero(), pool)[0].reason == "GPUVAL_CACHE_MB must be a whole number of megabytes above 0, not '4G'"


def test_nothing_is_kept_once_the_code_has_changed_under_the_process(pool, folder, monkeypatch):
    monkeypatch.setattr(entries, "was_edited_while_running", release.was_edited_while_running)
    monkeypatch.setattr(release, "_LOADED_AT", 0.0)
    assert (examine(is_zero(), pool)[0].verdict, kinds(folder)) == ("same", [])


def environment_for(folder):
    """Return the environment of a gpuval that keeps its searches in this folder."""
    folder.parent.mkdir()
    (folder.parent / "toolchain").symlink_to(toolchain_dir())
    return os.environ | {"GPUVAL_CACHE": str(folder.parent)}


@pytest.mark.slow
def test_another_process_finds_the_entries_of_a_case_with_a_golden(cli, tmp_path, folder):
    """A second `bless` or `check` that missed would add an entry. Each process has another seed for its hashes."""
    environment = environment_for(folder)
    shutil.copy(ROOT / "shaders" / "highlight.frag", tmp_path)

    def run(seed, *arguments):
        done = cli(*arguments, "highlight.frag", env=environment | {"PYTHONHASHSEED": seed}, report=True)
        assert done.returncode == 0, done.stdout
        result = done.results["highlight.frag"]
        return {name: value for name, value in result.items() if "seconds" not in name}

    run("1", "bless")
    first = run("1", "check")
    entries_at_first = {path: path.stat().st_ino for path in folder.iterdir()}
    assert kinds(folder) == ["ChosenInputs", *BOTH]
    assert run("2", "check") == first
    shutil.rmtree(tmp_path / "goldens")
    run("2", "bless")
    run("3", "check", "--no-cache")
    assert {path: path.stat().st_ino for path in folder.iterdir()} == entries_at_first


def test_a_check_that_is_repeated_never_loads_the_engine(tmp_path, folder):
    environment = environment_for(folder) | {"PYTHONPROFILEIMPORTTIME": "1"}
    line = [sys.executable, "-m", "gpuval", "check", ROOT / "shaders" / "exact-zero.comp"]
    run = partial(subprocess.run, line, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True)
    first, second = run(), run()
    assert second.stdout == first.stdout
    for module in ("engine.device_check", "instrument.tracer", "harness.job_builder"):
        assert (module in first.stderr, module in second.stderr) == (True, False)
