"""`gpuval setup`, with a mirror and a proxy on loopback."""

import hashlib
import io
import json
import os
import tarfile
import threading
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from gpuval.base.cache import toolchain_dir
from gpuval.base.errors import GpuvalError, InputError
from gpuval.base.installs import STAMP
from gpuval.runtime import toolchain


def make_mirror(folder, pins):
    """Write a channel in which each package has one file, which holds its version."""
    (folder / "noarch").mkdir(parents=True)
    records = {}
    for name, version in (pin.split("==") for pin in pins):
        record = {"name": name, "version": version, "build": "0", "build_number": 0, "depends": [], "subdir": "noarch"}
        path = {"_path": f"share/{name}", "path_type": "hardlink", "size_in_bytes": len(version)}
        path["sha256"] = hashlib.sha256(version.encode()).hexdigest()
        files = {"info/index.json": json.dumps(record), f"share/{name}": version}
        files["info/paths.json"] = json.dumps({"paths": [path], "paths_version": 1})
        archive = folder / "noarch" / f"{name}-{version}-0.tar.bz2"
        with tarfile.open(archive, "w:bz2") as tar:
            for member, text in files.items():
                entry = tarfile.TarInfo(member)
                entry.size = len(text)
                tar.addfile(entry, io.BytesIO(text.encode()))
        records[archive.name] = record | {"sha256": hashlib.sha256(archive.read_bytes()).hexdigest()}
    (folder / "noarch/repodata.json").write_text(json.dumps({"info": {"subdir": "noarch"}, "packages": records}))
    return str(folder)


@contextmanager
def serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUVAL_CACHE", str(tmp_path / "cache"))
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


def test_setup_takes_the_pinned_llvm_from_a_mirror(cli, tmp_path):
    mirror = make_mirror(tmp_path / "mirror", [*toolchain.PINS, "libllvm23==23.1.9"])
    with serving(partial(SimpleHTTPRequestHandler, directory=mirror)) as address:
        assert cli("setup", "--mirror", f"http://{address}").returncode == 0
    assert (toolchain_dir() / "share/libllvm23").read_text() == "23.1.3"


def test_only_other_versions_are_installed_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_mirror(tmp_path / "lab mirror", ["a==1", "b==1", "b==2"])
    pins = (["a==1", "b==1"], ["a==1"], ["a==1", "b==1"], ["a==1", "b==2"])
    assert [toolchain.install(each, toolchain_dir(), "", "lab mirror") for each in pins] == [True, False, False, True]
    assert (toolchain_dir() / "share/b").read_text() == "2"


def test_a_failed_setup_leaves_the_earlier_one_whole(tmp_path):
    mirror = make_mirror(tmp_path / "mirror", ["a==1", "a==2"])
    toolchain.install(["a==1"], toolchain_dir(), "", mirror)
    (tmp_path / "mirror/noarch/a-2-0.tar.bz2").unlink()
    for pin, source, error in (
        ("a==2", mirror, GpuvalError),
        ("a==3", mirror, GpuvalError),
        ("a==2", "no", InputError),
    ):
        with pytest.raises(error, match=source):
            toolchain.install([pin], toolchain_dir(), "", source)
        assert (toolchain_dir() / "share/a").read_text() == "1" and (toolchain_dir() / STAMP).exists()


def test_setup_removes_no_folder_of_the_users(tmp_path):
    mirror = make_mirror(tmp_path / "mirror", toolchain.PINS)
    cache = tmp_path / "cache"
    for name in ("toolchain", "downloads"):
        (cache / name).mkdir(parents=True)
        (cache / name / "mine").touch()
    with pytest.raises(GpuvalError):
        toolchain.install_toolchain(mirror)
    (cache / "toolchain").rename(cache / "moved")
    assert toolchain.install_toolchain(mirror)
    assert {path.parent.name for path in cache.glob("*/mine")} == {"moved", "downloads"}
    assert list(cache.glob(".*")) == []


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("status", [403, 407])
def test_a_proxy_that_refuses_is_named_without_its_password(scheme, status, monkeypatch):
    class Refusing(BaseHTTPRequestHandler):
        def refuse(self):
            self.send_error(status)

        do_CONNECT = do_GET = do_HEAD = refuse

    with serving(Refusing) as address:
        monkeypatch.setenv(f"{scheme}_proxy", f"http://me:secret@{address}")
        with pytest.raises(GpuvalError, match=f"proxy http://{address}") as failure:
            toolchain.install_toolchain(f"{scheme}://me:secret@{address}/t/secret/channel")
    assert "secret" not in str(failure.value)
