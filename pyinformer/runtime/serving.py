"""The addresses and the certificate of a manager's HTTP servers."""

import ipaddress
import ssl
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NoReturn

from pyinformer._async.followed_files import FollowedFiles

HEALTH_PORT, TRACE_PORT, METRICS_PORT, WEBHOOK_PORT = 8081, 8082, 8443, 9443


class ServingError(OSError):
    """An address cannot be listened on, or a certificate cannot be used."""


@dataclass(frozen=True, kw_only=True)
class Serving:
    """Each address is `host:port`, or `:port` for every interface. None serves nothing.

    `health` has /healthz, /readyz and /metrics. `trace` has what `pyinformer explain` prints, and
    must be on loopback. `webhooks` is served with `tls.crt` and `tls.key` from the directory
    `certificates`, which are read again when they change.

    With `metrics`, /metrics moves to that address, over TLS, for callers whose bearer token the API
    server allows to get it. The certificate is self-signed, unless `metrics_certificates` has one.
    """

    health: str | None = None
    trace: str | None = None
    webhooks: str | None = None
    certificates: Path | None = None
    metrics: str | None = None
    metrics_certificates: Path | None = None

    def __post_init__(self) -> None:
        for address in self.health, self.trace, self.webhooks, self.metrics:
            if address is not None:
                split_address(address)
        if self.trace is not None and not is_loopback(split_address(self.trace)[0]):
            raise ValueError(
                f"the trace has no authentication, so it cannot be served on {self.trace!r}; "
                "use 127.0.0.1, and reach it with kubectl port-forward"
            )
        if self.webhooks is not None and self.certificates is None:
            raise ValueError("webhooks need a directory with tls.crt and tls.key")
        if self.metrics_certificates is not None and self.metrics is None:
            raise ValueError("a certificate for metrics needs an address for metrics")


def split_address(address: str) -> tuple[str, int]:
    if not isinstance(address, str) or "," in address:
        raise ValueError(f"{address!r} is not one address, such as 127.0.0.1:8081 or :8081")
    host, colon, port = address.rpartition(":")
    if not (colon and port.isascii() and port.isdigit() and len(port) < 6 and int(port) < 65536):
        raise ValueError(f"{address!r} is not an address such as 127.0.0.1:8081 or :8081")
    return host.removeprefix("[").removesuffix("]"), int(port)


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _load_pair(certificate: Path, key: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        # With no password at all, OpenSSL would ask the terminal for an encrypted key's.
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        is_malformed = isinstance(error, ssl.SSLError)
        reason = "not a PEM certificate and its key" if is_malformed else error.strerror
        raise ServingError(f"cannot serve with {certificate} and {key}: {reason}") from None
    return context


class ServingCertificate:
    """A certificate and its key, which `follow` loads again when their files change.

    `tls` presents the last pair that worked, so a rotation that is half done breaks nothing.
    The constructor reads files; call it in a thread.
    """

    def __init__(self, certificate: Path, key: Path) -> None:
        load = partial(_load_pair, certificate, key)
        self._pair = FollowedFiles([certificate, key], load, (ServingError,))
        self.tls = self._pair.value
        self.tls.sni_callback = self._present_current

    def _present_current(self, connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        connection.context = self._pair.value

    async def follow(self) -> NoReturn:
        await self._pair.follow()
