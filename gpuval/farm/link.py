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
from gpuval.farm.credentials import ensure_own_certificates, require_private
from gpuval.runtime.errors import DeviceError

Role = Literal["scheduler", "worker", "client"]

DEFAULT_PORT = 8786
DEFAULT_ADDRESS = f"127.0.0.1:{DEFAULT_PORT}"
CONNECT_SECONDS = 10
AUTHORITY = "ca.pem"


class UnreachableError(DeviceError):
    """A failure to reach the farm's scheduler. A later try may work."""


def require_dask() -> None:
    """Raise unless the farm's optional packages are installed."""
    if not importlib.util.find_spec("distributed"):
        raise GpuvalError("a farm needs Dask: install gpuval with its extra, as in pip install '.[farm]'")


@dataclass(frozen=True)
class Link:
    """The address of a farm's scheduler, and the TLS certificates to connect with."""

    host: str
    port: int
    tls: Path
    role: Role

    @classmethod
    def parse(cls, address: str, tls: Path | None, role: Role) -> "Link":
        """Read an address. With no `tls` it must be loopback, and the user's own certificates are used.

        Work travels as pickles, so whoever can connect can run code. Hence every connection is mutual TLS.
        """
        try:
            parts = urlsplit(address if "://" in address else f"//{address}")
            host, port = parts.hostname, DEFAULT_PORT if parts.port is None else parts.port
            if not host or parts.scheme not in ("", "tcp", "tls") or parts.path.strip("/") or parts.username:
                raise ValueError
            host.encode("idna")
        except ValueError:
            raise InputError(f"{address!r} is not a farm's address; write HOST or HOST:PORT") from None
        if not tls:
            if not _loopback(host):
                raise InputError(f"{address} needs --tls DIR, as all but loopback does; see `gpuval farm certify`")
            require_dask()
            tls = ensure_own_certificates()
        link = cls("127.0.0.1" if host == "localhost" else host, port, tls.absolute(), role)
        link.context()
        return link

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def url(self) -> str:
        return f"tls://{self}"

    @property
    def files(self) -> tuple[Path, Path]:
        """The authority's certificate, and this role's with its key."""
        return self.tls / AUTHORITY, self.tls / f"{self.role}.pem"

    def context(self) -> ssl.SSLContext:
        """Load the certificates, and raise if one is missing, damaged or open to other users."""
        authority, own = self.files
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False  # the authority signs for this farm alone
        for path, load in ((authority, context.load_verify_locations), (own, context.load_cert_chain)):
            read_bytes(path)
            try:
                load(path)
            except ssl.SSLError:
                raise InputError(f"{path}: not a certificate as `gpuval farm certify` writes them") from None
            require_private(path, is_secret=path == own)
        return context

    def knock(self) -> str:
        """Try a connection, and return our own address on it. Raise the cause of a failure, which Dask would hide."""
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
                advice = "give --tls the certificates that its scheduler uses"
                raise InputError(f"the farm at {self} is not to be trusted: {problem}; {advice}") from None
            except OSError as error:
                if getattr(error, "reason", "") == "WRONG_VERSION_NUMBER":
                    raise InputError(f"what answers at {self} is not `gpuval farm scheduler`") from None
                greeted = False
        if not greeted:
            raise InputError(f"the farm at {self} refused the certificate {self.files[1]}")
        return ours

    def _greeted(self, connection: socket.socket) -> bool:
        """Tell whether the scheduler greets us, which it does once it has accepted our certificate."""
        with self.context().wrap_socket(connection) as secured:
            return bool(secured.recv(1))


def _loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
