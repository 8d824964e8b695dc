import socket
import socketserver
import stat
import threading

import pytest

from gpuval.base.errors import InputError
from gpuval.farm.certificates import certify
from gpuval.farm.link import Link, UnreachableError
from gpuval.farm.scheduler import schedule
from tests.farm.farms import Site


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls") / "certificats à nous"
    certify(folder, 1)
    return folder


@pytest.mark.parametrize(
    ("address", "url"),
    [("LocalHost", "tcp://127.0.0.1:8786"), ("tcp://127.0.0.2:9/", "tcp://127.0.0.2:9"), ("[::1]:9", "tcp://[::1]:9")],
)
def test_loopback_needs_no_certificate(address, url):
    assert Link.parse(address, None, "client").url == url


@pytest.mark.parametrize("address", ["192.0.2.1", "0.0.0.0:1", "[::]", "localhost.example", "tls://127.0.0.1"])
def test_any_other_address_does(address, tls):
    with pytest.raises(InputError, match="needs --tls"):
        Link.parse(address, None, "client")
    assert Link.parse(address, tls, "client").protocol == "tls"


@pytest.mark.parametrize("address", ["", ":1", "a:b", "a:70000", "http://a", "a/b", "me@localhost", "[::1", "a..b"])
def test_a_bad_address_is_named(address):
    with pytest.raises(InputError, match="not a farm's address"):
        Link.parse(address, None, "client")


def test_a_port_that_is_closed_or_taken_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        link = Link("127.0.0.1", taken.getsockname()[1], None, "scheduler")
        with pytest.raises(InputError, match=r"Address already in use$"):
            schedule(link, 1, print)
    with socket.socket() as closed, pytest.raises(UnreachableError, match="Connection refused"):
        closed.bind(("127.0.0.1", 0))
        Link("127.0.0.1", closed.getsockname()[1], None, "client").knock()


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


@pytest.mark.parametrize(("secure", "words"), [(True, "may need --tls"), (False, "does not use TLS")])
def test_tls_at_one_end_only_is_named(tmp_path, tls, secure, words):
    with Site(tmp_path) as site:
        site.schedule("127.0.0.1:0", *(["--tls", tls] if secure else []))
        with pytest.raises(InputError, match=words):
            Link.parse(site.address, None if secure else tls, "client").knock()
        site.scheduler.process.terminate()
        assert site.scheduler.finish() == 0
