"""Where a farm's scheduler is, and the certificates to reach it with."""

import importlib.util
import ipaddress
import socket
import ssl
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from gpuval.base.errors import GpuvalError, InputError
from gpuval.base.files import read_bytes
from gpuval.runtime.errors import DeviceError

Role = Literal["scheduler", "worker", "client"]

DEFAULT_PORT = 8786
DEFAULT_ADDRESS = f"127.0.0.1:{DEFAULT_PORT}"
CONNECT_SECONDS = 10
AUTHORITY = "ca.pem"


class UnreachableError(DeviceError):
    """A failure to reach the farm's scheduler. A later try may work."""


def require_dask() -> None:
    if not importlib.util.find_spec("distributed"):
        raise GpuvalError("a farm needs Dask: install gpuval with its extra, as in pip install '.[farm]'")


@dataclass(frozen=True)
class Link:
    """The address of a farm's scheduler, and the TLS certificates to connect with."""

    host: str
    port: int
    tls: Path | None
    role: Role

    @classmethod
    def parse(cls, address: str, tls: Path | None, role: Role) -> "Link":
        """Work travels as pickles, so whoever can connect can run code. Hence no plain text beyond this host."""
        try:
            parts = urlsplit(address if "://" in address else f"//{address}")
            host, port = parts.hostname, DEFAULT_PORT if parts.port is None else parts.port
            if not host or parts.scheme not in ("", "tcp", "tls") or parts.path.strip("/") or parts.username:
                raise ValueError
            host.encode("idna")
        except ValueError:
            raise InputError(f"{address!r} is not a farm's address; write HOST or HOST:PORT") from None
        if not tls and (parts.scheme == "tls" or not _loopback(host)):
            raise InputError(f"{address} needs --tls DIR, as all but plain loopback does; see `gpuval farm certify`")
        link = cls("127.0.0.1" if host == "localhost" else host, port, tls and tls.absolute(), role)
        if tls:
            link.context()
        return link

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def protocol(self) -> str:
        return "tls" if self.tls else "tcp"

    @property
    def url(self) -> str:
        return f"{self.protocol}://{self}"

    @property
    def files(self) -> tuple[Path, Path]:
        """The authority's certificate, and this role's with its key."""
        assert self.tls
        return self.tls / AUTHORITY, self.tls / f"{self.role}.pem"

    def context(self) -> ssl.SSLContext:
        authority, own = self.files
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False  # the authority signs for this farm alone
        for path, load in ((authority, context.load_verify_locations), (own, context.load_cert_chain)):
            read_bytes(path)
            try:
                load(path)
            except ssl.SSLError:
                raise InputError(f"{path}: not a certificate as `gpuval farm certify` writes them") from None
        return context

    def knock(self) -> str:
        """Our own address on the way there. Dask would only time out, whatever the cause."""
        try:
            connection = socket.create_connection((self.host, self.port), CONNECT_SECONDS)
        except OSError as error:
            raise UnreachableError(f"cannot reach a farm at {self}: {error.strerror or error}") from None
        with connection:
            ours: str = connection.getsockname()[0]
            try:
                greeted = self._greeted(connection)
            except TimeoutError:
                raise UnreachableError(f"the farm at {self} did not answer in {CONNECT_SECONDS} s") from None
            except ssl.SSLCertVerificationError as error:
                problem = f"its certificate is refused by {self.files[0]} ({error.verify_message})"
                raise InputError(f"the farm at {self} is not to be trusted: {problem}") from None
            except OSError as error:
                if getattr(error, "reason", "") == "WRONG_VERSION_NUMBER":
                    raise InputError(f"the farm at {self} does not use TLS; leave out --tls") from None
                greeted = False
        if not greeted:
            cause = f"refused the certificate {self.files[1]}" if self.tls else "hung up; it may need --tls DIR"
            raise InputError(f"the farm at {self} {cause}")
        return ours

    def _greeted(self, connection: socket.socket) -> bool:
        """A scheduler speaks first, once it has accepted the certificate."""
        if self.tls:
            with self.context().wrap_socket(connection) as secured:
                return bool(secured.recv(1))
        connection.sendall(bytes(5))  # enough for TLS to hang up on, and too little for Dask to read
        return connection.recv(1) not in (b"", b"\x15")  # a TLS alert


def _loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
