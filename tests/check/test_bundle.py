import io
import json
import os
import random
import struct
import zipfile
from pathlib import Path

import pytest
from msgspec.structs import replace

from gpuval.base.errors import GpuvalError, InputError
from gpuval.findings.bundle import load, pack, save
from tests.check.pairs import compute, diff, replay

SAMPLE = Path(__file__).with_name("bundle-1.zip")
with zipfile.ZipFile(SAMPLE) as _sample:
    FILES = {name: _sample.read(name) for name in _sample.namelist()}
ROUNDS = int(os.environ.get("GPUVAL_FUZZ_ROUNDS", 150))


def zipped(path, files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return path


def edited(path, edit):
    manifest = json.loads(FILES["bundle.json"])
    edit(manifest)
    return zipped(path, FILES | {"bundle.json": json.dumps(manifest)})


def test_a_version_1_bundle_replays_on_each_driver(each_pool):
    (result,) = replay(SAMPLE, each_pool)
    assert (result.name, result.verdict) == ("one-lane.comp", "differs")
    assert [each.differing for each in result.witness.outputs.values()] == [128]
    assert (
        replace(result.witness, difference=None, departure=None, outputs={}, max_difference=None)
        == load(SAMPLE).witness
    )


def test_a_finding_replays_from_the_command_line(cli, pool, tmp_path):
    found = diff(compute("dst[i] = x == 3.0 ? <<1.0|2.0>> : x;"), pool)
    done = cli("replay", save(found.bundle, "shader", tmp_path), report=True)
    witness = done.results["shader"]["witness"]
    assert (done.returncode, witness["element"], witness["original"]) == (1, found.witness.element, "1.0")


def test_a_difference_that_is_gone_replays_as_same(pool, tmp_path):
    (result,) = replay(zipped(tmp_path / "b.zip", FILES | {"rewrite.spv": FILES["original.spv"]}), pool)
    assert result.verdict == "same" and "does not show here" in result.reason


def test_packing_keeps_everything_and_gives_the_same_bytes(tmp_path):
    bundle = load(SAMPLE)
    assert pack(bundle) == pack(replace(bundle))
    assert load(save(pack(bundle), "b", tmp_path)) == bundle


@pytest.mark.parametrize("name", ["../../up", "/etc/x", "..", ".hidden", "a\nb\0" + "c" * 300])
def test_a_name_cannot_lead_out_of_the_folder(name, tmp_path):
    assert [save(b"", name, tmp_path / "findings")] == [path for path in tmp_path.rglob("*") if path.is_file()]
    assert next(tmp_path.rglob("*.zip")).parent == tmp_path / "findings"


def test_other_members_are_never_unpacked(cli, tmp_path):
    (folder := tmp_path / "inner").mkdir()
    zipped(folder / "b.zip", FILES | {"../escaped": b"x", "reproducer.amber": b"not read"})
    assert cli("replay", "b.zip", cwd=folder).returncode == 1
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["b.zip", "inner"]


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        (lambda m: m.update(version=2), "version 2 .* upgrade"),
        (lambda m: m.pop("job"), "not a whole gpuval bundle"),
        (lambda m: m.update(outputs=[]), "outputs to compare"),
        (lambda m: m.update(module="other"), "no module named 'shader'"),
        (lambda m: m.update(expected={"other": "AA=="}), "'other' does not fit"),
        (lambda m: m.update(outputs=m["outputs"] * 9), "does not fit"),
        (lambda m: m["outputs"][0]["field"].update(offset=-4), "does not fit"),
        (lambda m: m["outputs"][0]["field"].update(strides=[-4]), "does not fit"),
        (lambda m: m["outputs"][0]["field"].update(dtype="O"), "does not fit"),
        (
            lambda m: m["job"]["resources"].update(x={"type": "image", "format": "R8_UINT", "size": [9**9, 99, 1]}),
            "limit",
        ),
    ],
)
def test_a_bad_manifest_is_refused_before_any_driver_sees_it(edit, said, tmp_path):
    with pytest.raises(InputError, match=rf"b\.zip: .*{said}"):
        load(edited(tmp_path / "b.zip", edit))


def test_an_invalid_module_is_refused(tmp_path):
    with pytest.raises(InputError, match="'rewrite'"):
        load(zipped(tmp_path / "b.zip", FILES | {"rewrite.spv": FILES["rewrite.spv"][:-8]}))


@pytest.mark.parametrize(("claimed", "said"), [(1 << 30, "over the limit of 512 MiB"), (100, "not a whole")])
def test_a_member_is_held_to_the_size_that_it_claims(claimed, said, tmp_path):
    data = bytearray(zipped(io.BytesIO(), FILES).getvalue())
    struct.pack_into("<I", data, data.index(b"PK\1\2") + 24, claimed)
    (tmp_path / "b.zip").write_bytes(data)
    with pytest.raises(InputError, match=said):
        load(tmp_path / "b.zip")


def outcome(path, pool):
    try:
        return replay(path, pool)[0].verdict
    except GpuvalError as error:
        assert "\n" not in str(error) and path.name in str(error)
        return "refused"


@pytest.mark.slow
def test_damaged_bytes_give_a_result_or_one_line(pool, tmp_path):
    rng, path, seen = random.Random(8), tmp_path / "b.zip", set()
    for _ in range(ROUNDS):
        data = bytearray(SAMPLE.read_bytes())
        at = rng.choice((rng.randrange(len(data)), rng.randrange(64), len(data) - 1 - rng.randrange(280)))
        data[at : at + rng.choice((1, 1, 1, 4, 9999))] = rng.choice((rng.randbytes(1), b"\xff", b"\xff" * 4, b""))
        path.write_bytes(data)
        seen.add(outcome(path, pool))
    assert seen == {"refused", "differs"}


def places(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        yield from places(node[key]) if isinstance(node[key], dict | list) else ()


@pytest.mark.slow
def test_a_damaged_manifest_gives_a_result_or_one_line(pool, tmp_path):
    rng = random.Random(8)
    odd = [0, 1, 2, -1, 3, 2**31, 2**63, 2**70, 1e300, "", "a\nb", "[][]", "texel", "<u1", "<f8", None, [], [1, 1], {}]
    extra = {"grid": [1, 2, 3], "kind": ["texel"], "offset": [1, 4], "ulp": odd, "addresses": [[[0, "Output"]]]}

    def edit(manifest):
        for node, key in rng.choices(everywhere := list(places(manifest)), k=rng.randint(1, 2)):
            other, where = rng.choice(everywhere)
            if isinstance(node, dict) and rng.random() < 0.2:
                node[key] = rng.choice(extra[key := rng.choice(list(extra))])
            else:
                node[key] = json.loads(json.dumps(other[where] if rng.random() < 0.3 else rng.choice(odd)))

    assert {outcome(edited(tmp_path / "b.zip", edit), pool) for _ in range(ROUNDS)} >= {"refused", "differs"}
