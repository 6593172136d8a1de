"""A manager's HTTP servers: their addresses, their sockets and their certificate."""

import asyncio
import ipaddress
import logging
import os
import socket
import ssl
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NoReturn

import anyio
from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Middleware

from pyinformer._async.followed_files import FollowedFiles

HEALTH_PORT, TRACE_PORT, METRICS_PORT, WEBHOOK_PORT = 8081, 8082, 8443, 9443

_CLOSING_SECONDS = 1
_MAX_BODY_BYTES = 8 * 1024 * 1024
"""An admission request holds two objects of up to 3 MiB."""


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


def _is_our_fault(record: logging.LogRecord) -> bool:
    """Anyone can send a malformed request, and the error quotes its headers, a token included."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


_requests_log = logging.getLogger("aiohttp.server.pyinformer")
_requests_log.addFilter(_is_our_fault)


@asynccontextmanager
async def listening(
    what: str,
    address: str,
    routes: Iterable[web.RouteDef],
    shutdown_timeout: float,
    tls: ssl.SSLContext | None = None,
    *,
    middlewares: Iterable[Middleware] = (),
    reuse_port: bool = False,
) -> AsyncIterator[str]:
    """Gives the bound address. At the end, open requests get `shutdown_timeout` seconds."""
    host, port = split_address(address)
    application = web.Application(middlewares=middlewares, client_max_size=_MAX_BODY_BYTES)
    application.add_routes(routes)
    runner = web.AppRunner(
        application,
        logger=_requests_log,
        access_log=None,
        handler_cancellation=True,
        shutdown_timeout=shutdown_timeout,
    )
    await runner.setup()
    try:
        try:
            await web.TCPSite(
                runner, host or None, port, ssl_context=tls, reuse_port=reuse_port
            ).start()
        except (OSError, UnicodeError) as error:
            code = getattr(error, "errno", None) or 0
            reason = os.strerror(code) if code > 0 else error
            raise ServingError(f"cannot serve {what} on {address}: {reason}") from None
        host, port = runner.addresses[0][:2]
        yield f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    finally:
        with anyio.CancelScope(shield=True):
            await _close(runner)


async def _close(runner: web.AppRunner) -> None:
    """aiohttp leaves a TLS connection open until the peer says goodbye, which it may never do."""
    transports = (each.transport for each in runner.server.connections) if runner.server else ()
    sockets = [each.get_extra_info("socket") for each in transports if each is not None]
    await runner.cleanup()
    with anyio.move_on_after(_CLOSING_SECONDS):
        for each in filter(None, sockets):
            with suppress(OSError), each.dup() as own:  # uvloop's sockets have no `shutdown`.
                own.shutdown(socket.SHUT_RD)
        while any(each.fileno() >= 0 for each in filter(None, sockets)):
            await asyncio.sleep(0.001)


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
