"""The pools of connections to the API server."""

import asyncio
import socket
from contextlib import suppress
from typing import Any
from weakref import WeakSet

import aiohttp
import anyio

from pyinformer.client.endpoint import Endpoint
from pyinformer.client.http.pool import Pool, Response

# Idle connections are kept because a handshake costs as much as several requests. They are closed
# before the one minute that load balancers commonly allow.
_IDLE_SECONDS = 50
_CONCURRENT_HANDSHAKES = 10
_TURNS_TO_CLOSE = 20
# A peer that has gone is noticed after 15 + 3 * 10 = 45 seconds, with or without data in flight.
_KEEPALIVE = {
    "TCP_KEEPIDLE": 15,
    "TCP_KEEPALIVE": 15,  # This is macOS's name for TCP_KEEPIDLE.
    "TCP_KEEPINTVL": 10,
    "TCP_KEEPCNT": 3,
    "TCP_USER_TIMEOUT": 45_000,
}


class _Connector(aiohttp.TCPConnector):
    """A TLS handshake takes milliseconds of CPU, so only a few are under way at a time."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._handshakes = asyncio.Semaphore(_CONCURRENT_HANDSHAKES)

    async def _create_connection(self, *arguments: Any, **options: Any) -> Any:
        async with self._handshakes:
            return await super()._create_connection(*arguments, **options)


class Connections:
    """The pools for requests and for watches, which a client shares with those derived from it."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.requests = self._pool()
        self.watches = self._pool()
        self.streams: WeakSet[Response] = WeakSet()
        self._sockets: WeakSet[socket.socket] = WeakSet()

    def _pool(self) -> Pool:
        """The pool has no limit of its own, since each client keeps to its `ConnectionShare`."""
        connector = _Connector(
            limit=0, keepalive_timeout=_IDLE_SECONDS, socket_factory=self._keepalive_socket
        )
        return Pool(self.endpoint, connector)

    def _keepalive_socket(self, address: aiohttp.AddrInfoType) -> socket.socket:
        connection = socket.socket(*address[:3])
        self._sockets.add(connection)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in _KEEPALIVE.items():
            if hasattr(socket, option):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
        return connection

    async def close(self) -> None:
        for response in self.streams:
            # Closing the pool would leave the watch's reader waiting for ever.
            response.content.set_exception(aiohttp.ClientConnectionError())
        try:
            await self.watches.connector.close()
        finally:
            try:
                await self.requests.connector.close()
            finally:
                with anyio.CancelScope(shield=True):
                    await self._abort_closing_sockets()

    async def _abort_closing_sockets(self) -> None:
        """Shuts down the sockets that have left their pool and still wait for TLS `close_notify`.

        They would otherwise outlive the client, and perhaps the loop.
        """
        for connection in list(self._sockets):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        for _ in range(_TURNS_TO_CLOSE):
            if all(connection.fileno() < 0 for connection in self._sockets):
                return
            await asyncio.sleep(0)
