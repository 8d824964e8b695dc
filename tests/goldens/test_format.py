"""Both versions of the format open whole, and nothing else does."""

import hashlib
import json
import lzma
import random
import re
import shutil
from pathlib import Path

import msgspec
import numpy as np
import pytest

from gpuval.base.errors import InputError
from gpuval.compare.arrays import Tolerance
from gpuval.goldens import store
from gpuval.goldens.archive import read_archive
from gpuval.goldens.packing import pack, unpack
from gpuval.harness.inputs.noise import CYCLE, noise, smooth
from tests.support import DATA

FIRST, SECOND = DATA / "goldens-1", DATA / "goldens-2"
WITH_MODULE = DATA / "goldens-2-with-module"
SLIPS = ("0", "-1", "null", '""', "[]", '"uint8[]"', "99999999999", "true", '"float32[999999999, 999999999]"')


def content(recording):
    plain = msgspec.to_builtins(recording, enc_hook=lambda member: (member.field, member.digest))
    return plain | {"version": None}


@pytest.mark.parametrize("old", sorted(FIRST.rglob("golden.json")), ids=lambda path: path.parent.name)
def test_version_1_loses_nothing_in_version_2(old, tmp_path):
    shutil.copytree(old.parent, tmp_path / "g")
    recording = store.load(new := tmp_path / "g" / "golden.json")
    store.save(tmp_path, new, recording)
    assert (recording.version, store.load(new).version, len(list(new.parent.iterdir()))) == (1, 2, 2)
    assert content(store.load(new)) == content(recording)


@pytest.mark.parametrize("sample", [FIRST, SECOND], ids=["1", "2"])
def test_a_stored_golden_still_holds_its_shader(project, sample):
    shutil.copytree(FIRST / "shaders", "shaders", dirs_exist_ok=True)
    shutil.copytree(sample / "goldens", "goldens")
    loose = {"passes": ("none",), "tolerance": Tolerance(atol=1e-4, rtol=1e-4)}
    for path in Path("goldens/shaders").iterdir():
        assert project.check(path.name, **loose).verdict == "same"
    project.edit("cutout.frag", "texel.rgb", "texel.bgr")
    assert project.check("cutout.frag", **loose).verdict == "differs"


@pytest.mark.parametrize("sample", [FIRST, SECOND], ids=["1", "2"])
def test_a_released_golden_holds_by_default_and_blessing_it_unedited_keeps_its_inputs_and_adds_the_module(
    project, sample
):
    shutil.copytree(FIRST / "shaders", "shaders", dirs_exist_ok=True)
    shutil.copytree(sample / "goldens", "goldens")
    for path in Path("goldens/shaders").iterdir():
        assert project.check(path.name, goldens=None).verdict == "same"
        before = content(store.load(path / "golden.json"))
        assert project.bless(path.name) == ["kept"]
        after = content(store.load(path / "golden.json"))
        assert after["blessed"] and after["samples"] == before["samples"]


def test_a_stored_module_still_shows_an_edit_that_the_stored_inputs_miss(project):
    shutil.copytree(WITH_MODULE, ".", dirs_exist_ok=True)
    assert project.check("levels.comp", passes=("none",)).verdict == "same"
    project.edit("levels.comp", "level < 700", "level == 123 || level < 700")
    assert not project.check("levels.comp", passes=("none",)).fails()
    project.edit("levels.comp", "level == 123", "level == 7331")
    result = project.check("levels.comp", passes=("none",))
    assert (result.verdict, result.witness.location) == ("differs", "levels.comp:8")


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(path.read_bytes()[:-8]),
        lambda path: np.save(path, np.load(path) + 1),
        lambda path: np.save(path, np.array([{}], object)),
        Path.unlink,
    ],
)
def test_a_damaged_array_of_version_1_is_named(tmp_path, damage):
    shutil.copytree(FIRST / "goldens/shaders/exact-zero.comp", tmp_path / "g")
    damage(array := min((tmp_path / "g").glob("ratios.*")))
    with pytest.raises(InputError, match=f"damaged: .*{array.name}"):
        store.load(tmp_path / "g" / "golden.json")


def mangled(text, dice):
    value = dice.choice(list(re.finditer(r'(?<=[:\[,])\s*("[^"]*"(?!:)|\d+|true)', text)))
    return text[: value.start()] + dice.choice(SLIPS) + text[value.end() :]


@pytest.mark.parametrize("sample", [FIRST, SECOND], ids=["1", "2"])
def test_a_mangled_manifest_is_read_or_refused(tmp_path, sample):
    shutil.copytree(sample / "goldens/shaders/cutout.frag", tmp_path / "g")
    dice, text, refused = random.Random(1), (path := tmp_path / "g" / "golden.json").read_text(), 0
    for _ in range(60):
        path.write_text(mangled(text, dice))
        try:
            store.load(path)
        except InputError:
            refused += 1
    assert refused > 40


def test_a_forged_index_is_read_or_refused():
    data = lzma.decompress(min(SECOND.glob("goldens/shaders/cutout.frag/*.xz")).read_bytes())
    end, dice, refused = 4 + int.from_bytes(data[:4], "little"), random.Random(1), 0
    assert {"like", "noise", "smooth"} <= {key for _, way in json.loads(data[4:end])["arrays"] for key in way}
    for _ in range(100):
        index = mangled(data[4:end].decode(), dice).encode()
        forged = len(index).to_bytes(4, "little") + index + data[end:]
        try:
            read_archive(lzma.compress(forged, preset=0), hashlib.sha256(forged).hexdigest()[:16])
        except ValueError:
            refused += 1
    assert 50 < refused < 100


def test_a_bomb_is_not_unpacked():
    with pytest.raises(ValueError, match="over the limit"):
        read_archive(lzma.compress(b"\xff" * (1 << 20), preset=0), "")


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "u1", "i2", "i8", "bool"])
def test_any_array_comes_back_bit_for_bit(dtype):
    dice, dtype = np.random.default_rng(0), np.dtype(dtype)
    for shape in ((), (1,), (33,), (5, 7, 3), (2, 8, 12, 4), (CYCLE + 9,)):
        wild = dice.integers(0, 2 if dtype == "bool" else 256, (*shape, dtype.itemsize), np.uint8).view(dtype)[..., 0]
        run = (noise(CYCLE - 5, shape) * 2 - 1).astype(dtype)
        blended = (0.0625 + 0.875 * smooth(lambda of: noise(7, of), shape)).astype(dtype) if len(shape) > 2 else run
        earlier = []
        for values in (wild, *(np.where(dice.random(shape) < 0.3, wild, each) for each in (run, blended)), run):
            for array in (np.asarray(values), np.resize(values.ravel()[:999], shape)):
                way, data = pack(array, earlier, range(len(earlier)))
                assert way.fits(dtype, shape, earlier) and len(data) == way.count_bytes(dtype, shape)
                assert unpack(way, data, dtype, shape, earlier).tobytes() == array.tobytes()
                earlier.append(array)


def test_a_long_run_of_noise_takes_next_to_no_room():
    values = np.resize((noise(12345, (65537,)) * 2 - 1).astype("f4"), 1 << 19)
    way, data = pack(values, [], [])
    assert (way.period, way.noise) == (65537, ("signed", 12345)) and len(lzma.compress(data)) < 500
