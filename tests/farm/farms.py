"""A farm made of real `gpuval farm` processes."""

import json
import re
import socket
import ssl
from contextlib import ExitStack, suppress

from tests.processes import Background, own_cache


class Site(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.env, self._count = folder, own_cache(folder / "cache"), 0

    def start(self, *arguments, env=None, prefix=()):
        self._count += 1
        log = self.folder / f"{self._count}-{arguments[0]}.log"
        return self.enter_context(Background(log, *arguments, env=self.env | (env or {}), prefix=prefix))

    def schedule(self, address="127.0.0.1:0", *arguments, prefix=()):
        self.scheduler = self.start("farm", "scheduler", address, *arguments, prefix=prefix)
        self.address = re.search(r"listening on (\S+)", self.scheduler.says("listening on"))[1]

    def offer(self, name, *arguments, env=None, prefix=()):
        env = {"TEST_HOST": name} | (env or {})
        return self.start("farm", "worker", self.address, "--name", name, *arguments, env=env, prefix=prefix)

    def ask(self, *arguments, prefix=()):
        """A command on the farm. `report` waits for it."""
        path = self.folder / f"{self._count + 1}.json"
        where = [self.address] if arguments[0] == "farm" else ["--farm", self.address]
        run = self.start(*arguments, *where, "--json", path, prefix=prefix)
        run.json = path
        return run


def assert_needs_a_certificate(port):
    """Dask greets whoever it accepts. This port of the test's own farm must greet no client without a certificate."""
    anonymous = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    anonymous.check_hostname, anonymous.verify_mode = False, ssl.CERT_NONE
    # The client's half of a TLS 1.3 handshake succeeds, which also shows that the port is not plain text.
    with socket.create_connection(("127.0.0.1", port), 60) as plain, anonymous.wrap_socket(plain) as secured:
        greeting = b""
        with suppress(ssl.SSLError, ConnectionError):
            greeting = secured.recv(1)
    assert greeting == b""


def report(run, code=0, part="results"):
    assert run.finish() == code, run.said
    return json.loads(run.json.read_text())[part]


def timeless(results):
    return [
        {k: v for k, v in result.items() if k not in ("seconds", "driver_seconds", "command", "replay")}
        for result in results
    ]
