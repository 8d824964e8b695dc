"""Dask's settings, the same for every process of a farm."""

import logging
import warnings

import dask.config
from distributed.security import Security

from gpuval.farm.link import CONNECT_SECONDS, Link

SILENT_SECONDS = 30  # a host that says nothing for this long is dead

_SETTINGS = {
    "scheduler.worker-ttl": f"{SILENT_SECONDS}s",
    "scheduler.no-workers-timeout": "10 minutes",  # clients give up sooner; this is for those that froze
    "scheduler.work-stealing-interval": "200ms",
    "scheduler.active-memory-manager.start": False,
    "scheduler.http.routes": [],
    "worker.http.routes": [],
    "worker.profile.enabled": False,
    "client.scheduler-info-interval": "1h",
    "comm.timeouts.connect": f"{CONNECT_SECONDS}s",
    "comm.tls.min-version": 1.3,
    "diagnostics.nvml": False,
    "admin.tick.interval": "1s",
    "admin.system-monitor.interval": "1 minute",
    "admin.system-monitor.gil.enabled": False,
}


def tune(link: Link) -> Security:
    """Apply our settings to Dask in this process, and return the certificates for all its connections."""
    dask.config.set({f"distributed.{name}": value for name, value in _SETTINGS.items()})
    # A lost host is routine here and has its own message. Dask would log tracebacks for it.
    for name in ("distributed", "distributed.client", "tornado", "tornado.application", "asyncio"):
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    warnings.filterwarnings("ignore", "Sending large graph")
    authority, own = map(str, link.files)
    roles = {f"tls_{role}_{part}": own for role in ("scheduler", "worker", "client") for part in ("cert", "key")}
    return Security(require_encryption=True, tls_ca_file=authority, **roles)  # type: ignore[no-untyped-call]


class WithoutHttp:
    """A mixin that stops a Dask server's HTTP port, which would open even with no dashboard, and without TLS."""

    def start_http_server(self, *_: object, **__: object) -> None:
        pass
