import shutil
import socket
import socketserver
import stat
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpuval.base.errors import InputError
from gpuval.farm.certificates import certify
from gpuval.farm.link import Link, UnreachableError
from gpuval.farm.scheduler import schedule
from tests.farm.farms import Site, assert_needs_a_certificate


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls") / "certificats à nous"
    certify(folder, 1)
    return folder


@pytest.mark.parametrize(
    ("address", "url"),
    [("LocalHost", "tls://127.0.0.1:8786"), ("tcp://127.0.0.2:9/", "tls://127.0.0.2:9"), ("[::1]:9", "tls://[::1]:9")],
)
def test_loopback_needs_no_flag(address, url):
    assert Link.parse(address, None, "client").url == url


@pytest.mark.parametrize("address", ["192.0.2.1", "0.0.0.0:1", "[::]", "localhost.example"])
def test_any_other_address_does(address, tls):
    with pytest.raises(InputError, match="needs --tls"):
        Link.parse(address, None, "client")
    assert Link.parse(address, tls, "client").url.startswith("tls://")


@pytest.mark.parametrize("address", ["", ":1", "a:b", "a:70000", "http://a", "a/b", "me@localhost", "[::1", "a..b"])
def test_a_bad_address_is_named(address):
    with pytest.raises(InputError, match="not a farm's address"):
        Link.parse(address, None, "client")


def test_a_port_that_is_closed_or_taken_is_named(tls):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        link = Link("127.0.0.1", taken.getsockname()[1], tls, "scheduler")
        with pytest.raises(InputError, match=r"Address already in use$"):
            schedule(link, 1, print)
    with socket.socket() as closed, pytest.raises(UnreachableError, match="Connection refused"):
        closed.bind(("127.0.0.1", 0))
        Link("127.0.0.1", closed.getsockname()[1], tls, "client").knock()


def test_another_kind_of_server_is_named(cli):
    class Greeter(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.sendall(b"220 a mail server\r\n")
            self.request.recv(4096)

    with socketserver.TCPServer(("127.0.0.1", 0), Greeter) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            done = cli("farm", "status", f"127.0.0.1:{server.server_address[1]}")
        finally:
            server.shutdown()
    assert done.returncode == 2
    assert done.stderr.endswith("is not `gpuval farm scheduler`\n") and done.stderr.count("\n") == 1


def test_a_scheduler_takes_no_wildcard(tls):
    with pytest.raises(InputError, match="give the one address"):
        schedule(Link.parse("0.0.0.0", tls, "scheduler"), 1, print)


def test_keys_are_private_and_never_replaced(tls):
    before = {path.name: path.read_bytes() for path in tls.iterdir()}
    assert sorted(before) == ["ca.pem", "client.pem", "scheduler.pem", "worker.pem"]
    assert b"PRIVATE" not in before["ca.pem"]
    assert {stat.S_IMODE(path.stat().st_mode) for path in tls.iterdir()} == {0o600}
    with pytest.raises(InputError, match="new folder"):
        certify(tls, 1)
    assert {path.name: path.read_bytes() for path in tls.iterdir()} == before
    assert list(tls.parent.iterdir()) == [tls]


def test_a_missing_or_damaged_certificate_is_named(tmp_path):
    with pytest.raises(InputError, match=r"ca\.pem: cannot read"):
        Link.parse("localhost", tmp_path, "client")
    (tmp_path / "ca.pem").write_text("hello")
    with pytest.raises(InputError, match=r"ca\.pem: not a certificate"):
        Link.parse("localhost", tmp_path, "client")


def test_a_users_own_certificates_are_made_once_and_kept_private(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with ThreadPoolExecutor(3) as threads:  # as when a scheduler, a worker and a client start together
        links = list(threads.map(lambda role: Link.parse("localhost", None, role), ["scheduler", "worker", "client"]))
    (folder,) = (tmp_path / "gpuval").iterdir()
    assert {link.tls for link in links} == {folder}
    assert {path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir())} == {0}
    folder.chmod(0o755)
    with pytest.raises(InputError, match=folder.name):
        Link.parse("localhost", None, "client")


@pytest.mark.parametrize(("name", "mode"), [("client.pem", 0o644), ("ca.pem", 0o666)])
def test_a_certificate_that_is_open_to_all_users_is_refused(tls, tmp_path, monkeypatch, name, mode):
    copy = shutil.copytree(tls, tmp_path / "certificates")
    (copy / name).chmod(mode)
    assert Link.parse("localhost", copy, "client")  # its folder is still private
    copy.chmod(0o755)
    monkeypatch.setattr(type(copy), "parents", property(lambda path: [path.parent]))  # pytest's folders are private too
    with pytest.raises(InputError, match=name):
        Link.parse("localhost", copy, "client")


def test_a_default_scheduler_takes_only_its_own_user(tmp_path, tls):
    (tmp_path / "tmp").mkdir()
    with Site(tmp_path) as site:
        site.env["TMPDIR"] = str(tmp_path / "tmp")
        site.schedule()
        own = Link.parse(site.address, None, "client")
        assert own.knock() == "127.0.0.1"
        with pytest.raises(InputError):
            Link.parse(site.address, tls, "client").knock()
        assert_needs_a_certificate(own.port)
        assert {path.stat().st_mode & 0o077 for path in (tmp_path / "tmp").iterdir()} == {0}
        site.scheduler.process.terminate()
        assert site.scheduler.finish() == 0
    assert list((tmp_path / "tmp").iterdir()) == []
