import io
import json
import os
import random
import struct
import zipfile
import zlib
from pathlib import Path

import pytest
from msgspec.structs import replace

from gpuval.base.errors import GpuvalError, InputError
from gpuval.findings.bundle import load, pack, save
from gpuval.runtime.job import Buffer
from tests.check.pairs import compute, diff, replay

OLD_SAMPLE, SAMPLE = (Path(__file__).with_name(f"bundle-{version}.zip") for version in (1, 2))
ROUNDS = int(os.environ.get("GPUVAL_FUZZ_ROUNDS", 150))


def members(source):
    with zipfile.ZipFile(source) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


FILES = members(SAMPLE)
BLOB = next(name for name in FILES if name.startswith("blobs/"))
HASH = BLOB.removeprefix("blobs/")


def zipped(path, files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return path


def edited(path, edit, files=FILES):
    manifest = json.loads(files["bundle.json"])
    edit(manifest)
    return zipped(path, files | {"bundle.json": json.dumps(manifest)})


def test_the_samples_of_both_versions_hold_the_same_finding():
    assert [json.loads(members(each)["bundle.json"])["version"] for each in (OLD_SAMPLE, SAMPLE)] == [1, 2]
    assert load(OLD_SAMPLE) == load(SAMPLE)


def test_a_version_1_bundle_replays_on_each_driver(each_pool):
    (result,) = replay(OLD_SAMPLE, each_pool)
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


def test_equal_bytes_are_one_blob_and_none_are_in_the_manifest(tmp_path):
    bundle, noise = load(SAMPLE), random.Random(1).randbytes(1 << 16)
    resources = bundle.job.resources | {"first": Buffer(noise), "second": Buffer(noise)}
    bundle = replace(bundle, job=replace(bundle.job, resources=resources))
    files = members(io.BytesIO(pack(bundle)))
    assert [zlib.decompress(files[name]) for name in files.keys() - FILES.keys()] == [noise]
    assert len(files["bundle.json"]) < len(FILES["bundle.json"]) + 1000
    assert load(save(pack(bundle), "b", tmp_path)) == bundle


def test_an_input_may_be_named_as_the_store_names_bytes(tmp_path):
    bundle = load(SAMPLE)
    bundle = replace(bundle, witness=replace(bundle.witness, inputs={"hex": "10"}))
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
        (lambda m: m.update(version=3), "version 3 .* upgrade"),
        (lambda m: m.pop("job"), "missing required field `job`"),
        (lambda m: m.pop("blobs"), "not a whole gpuval bundle"),
        (lambda m: m["blobs"].pop(HASH), "not in the index"),
        (lambda m: m["blobs"].update({"../x": {"size": 1}}), "not a whole gpuval bundle"),
        (lambda m: m["blobs"][HASH].update(size=20), "is damaged"),
        (lambda m: m["blobs"][HASH].update(size=512 << 20), "over the limit of 512 MiB"),
        (lambda m: m["blobs"][HASH].update(base=HASH), "difference from another"),
        (lambda m: m.update(expected={"other": "AA=="}), "Expected `bytes`"),
        (lambda m: m.update(outputs=[]), "outputs to compare"),
        (lambda m: m.update(module="other"), "no module named 'shader'"),
        (lambda m: m.update(expected={"other": {"hex": "00"}}), "'other' does not fit"),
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


def test_a_version_1_manifest_is_checked_too(tmp_path):
    with pytest.raises(InputError, match="'other' does not fit"):
        load(edited(tmp_path / "b.zip", lambda m: m.update(expected={"other": "AA=="}), members(OLD_SAMPLE)))


def test_a_blob_counts_towards_the_limit_each_time_that_it_is_used(tmp_path):
    def edit(manifest):
        manifest["blobs"][HASH]["size"] = 100 << 20
        manifest["expected"] = {str(number): {"blob": HASH} for number in range(6)}

    with pytest.raises(InputError, match="over the limit of 512 MiB"):
        load(edited(tmp_path / "b.zip", edit))


def test_a_missing_blob_is_named(tmp_path):
    with pytest.raises(InputError, match=f"not a whole gpuval bundle: .*{BLOB}"):
        load(zipped(tmp_path / "b.zip", {name: data for name, data in FILES.items() if name != BLOB}))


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
