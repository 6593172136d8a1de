"""An HTTP server. Import this only to open a port, since aiohttp takes 11 MiB."""

import asyncio
import logging
import os
import socket
import ssl
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress

import anyio
from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Middleware

from pyinformer.runtime.serving import ServingError, split_address

_CLOSING_SECONDS = 1
_MAX_BODY_BYTES = 8 * 1024 * 1024
"""An admission request holds two objects of up to 3 MiB."""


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
