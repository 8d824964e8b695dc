import json
import random
import tracemalloc
import zlib

import msgspec
import pytest

from gpuval.base import blobs
from gpuval.base.blobs import MAX_BLOB_BYTES, MAX_CHAIN, BlobEntry, BlobIndex, BlobReader, BlobWriter, hash_of
from gpuval.base.errors import InputError


class Store(BlobWriter):
    """A store in memory, which notes each read."""

    def __init__(self):
        self.packed, self.reads = {}, []
        super().__init__(self._keep)

    def _keep(self, name, data):
        assert name not in self.packed
        self.packed[name] = data

    def _read(self, name):
        self.reads.append(name)
        return self.packed[name]

    def open(self):
        return BlobReader(msgspec.json.decode(msgspec.json.encode(self.index), type=BlobIndex), self._read, "store")


class Tree(msgspec.Struct):
    data: bytes
    texts: dict[str, str]
    by_number: dict[int, bytes]
    children: "dict[str, Tree]"


def make_tree(rng, depth):
    def keys():
        return rng.sample(["blob", "hex", "plain", "other"], rng.choice((0, 1, 1, 1, 2)))

    def data():
        return rng.randbytes(rng.choice((0, 1, 16, 17, 300)))

    children = {key: make_tree(rng, depth - 1) for key in keys()} if depth else {}
    return Tree(data(), {key: rng.choice(("00", "text")) for key in keys()}, {rng.randrange(9): data()}, children)


@pytest.mark.parametrize("seed", range(10))
def test_every_blob_comes_back_in_any_order(seed, monkeypatch):
    rng, store, added = random.Random(seed), Store(), [b""]
    monkeypatch.setattr(blobs, "_KEPT_BYTES", rng.choice((0, 500, 1 << 20)))
    store.add(b"")
    for _ in range(100):
        like = rng.choice(added)
        edited = bytes(byte ^ (rng.random() < 0.02) for byte in like)
        data = rng.choice((like, edited, edited, rng.randbytes(rng.choice((1, 64, 200)))))
        assert store.add(data, rng.choice((like, like, b"", rng.randbytes(len(data))))) == hash_of(data)
        added.append(data)
    assert len(store.packed) == len(set(added)) and any(entry.base for entry in store.index.values())
    reader = store.open()
    assert all(reader.get(hash_of(data)) == data for data in rng.sample(added, len(added)))


def test_any_value_comes_back_through_json():
    rng = random.Random(0)
    for _ in range(200):
        store, tree = Store(), make_tree(rng, 3)
        plain = json.loads(json.dumps(store.take_bytes_from(tree)))
        assert store.open().put_bytes_into(plain, Tree, 1 << 20) == tree


def test_a_small_change_takes_little_room():
    store, before = Store(), random.Random(0).randbytes(1 << 16)
    store.add(before)
    assert len(store.packed[store.add(b"new" + before[3:], like=before)]) < 200


def test_a_long_run_of_changes_starts_again_from_a_whole_blob():
    store, versions = Store(), [number.to_bytes(4, "little") for number in range(MAX_CHAIN + 3)]
    for like, data in zip([b"", *versions], versions, strict=False):
        store.add(data, like)
    assert [at for at, entry in enumerate(store.index.values()) if not entry.base] == [0, MAX_CHAIN + 1]
    assert [store.open().get(hash_of(data)) for data in versions[-4:]] == versions[-4:]


@pytest.mark.parametrize("which", [0, 1])
@pytest.mark.parametrize(
    "packed", [b"", b"not zlib", zlib.compress(b"x" * 8), zlib.compress(b"x" * 7), zlib.compress(b"x" * 9)]
)
def test_damage_to_a_blob_or_to_its_base_is_refused(which, packed):
    store = Store()
    names = store.add(b"12345678"), store.add(b"12345679", like=b"12345678")
    store.packed[names[which]] = packed
    with pytest.raises(InputError, match=r"^store: the blob \w+ is damaged"):
        store.open().get(names[1])


def test_a_stream_is_unpacked_no_further_than_its_stated_size():
    store = Store()
    name = store.add(b"small")
    store.packed[name], reader = zlib.compress(bytes(16 << 20), 1), store.open()
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="damaged"):
            reader.get(name)
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


def test_too_many_bytes_are_refused_before_any_is_read():
    store = Store()
    plain = store.take_bytes_from([bytes(1 << 20)] * 3)
    with pytest.raises(InputError, match="store: unpacks to over the limit of 2 MiB"):
        store.open().put_bytes_into(plain, list[bytes], 2 << 20)
    assert not store.reads


@pytest.mark.parametrize("index", [{"0" * 32: {"size": size}} for size in (-1, MAX_BLOB_BYTES + 1)] + [{"../x": {}}])
def test_an_index_holds_only_hashes_and_sizes_within_the_limit(index):
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert(index, BlobIndex)


@pytest.mark.parametrize(
    ("bases", "said"),
    [
        ([0], "does not fit"),
        ([1, 0], "does not fit"),
        ([1, 2, 1], "does not fit"),
        ([*range(1, MAX_CHAIN + 2), None], "does not fit"),
        ([5], "not in the index"),
    ],
)
def test_a_cycle_a_long_chain_or_a_missing_base_is_refused_before_any_read(bases, said):
    store = Store()
    store.index = {f"{at:032}": BlobEntry(4, None if base is None else f"{base:032}") for at, base in enumerate(bases)}
    with pytest.raises(InputError, match=said):
        store.open().get("0" * 32)
    assert not store.reads


def test_a_base_of_another_size_is_refused():
    store = Store()
    short, long = store.add(b"abc"), store.add(b"abcd")
    store.index[long] = BlobEntry(4, short)
    with pytest.raises(InputError, match="does not fit"):
        store.open().get(long)


@pytest.mark.parametrize("plain", [{"hex": "xyz"}, {"blob": "../x"}, {"blob": 3}, "AA==", None])
def test_what_names_no_bytes_is_refused(plain):
    with pytest.raises(InputError, match=r"^store: "):
        Store().open().put_bytes_into(plain, bytes, 100)


def test_endless_nesting_is_refused():
    plain = []
    for _ in range(100_000):
        plain = [plain]
    with pytest.raises(InputError, match="recursion"):
        Store().open().put_bytes_into(plain, list, 100)
