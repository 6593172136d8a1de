"""The sockets on both sides of a proxy, held so that every one can be ended and waited for.

asyncio's servers and aiohttp's pools lose sight of a connection during its TLS handshake and its
TLS shutdown, and so may leave it open.
"""

import asyncio
import socket
import ssl
from collections.abc import Callable, Iterable
from contextlib import suppress
from weakref import WeakSet

import aiohttp

_CLOSING_SECONDS = 30


class Sockets:
    """Listens on a free port of loopback from its creation until `close`."""

    def __init__(self, serve: Callable[[], asyncio.Protocol], tls: ssl.SSLContext) -> None:
        self._serve, self._tls = serve, tls
        self._loop = asyncio.get_running_loop()
        self._incoming: WeakSet[socket.socket] = WeakSet()
        self._outgoing: WeakSet[socket.socket] = WeakSet()
        self._handshakes: set[asyncio.Task[None]] = set()
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self._listener.setblocking(False)
        self._loop.add_reader(self._listener.fileno(), self._accept)
        self.port: int = self._listener.getsockname()[1]

    def _accept(self) -> None:
        with suppress(BlockingIOError, ConnectionError):
            connection, _ = self._listener.accept()
            self._incoming.add(connection)
            # asyncio does not set TCP_NODELAY on an accepted socket whose protocol number is 0.
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            handshake = self._loop.create_task(self._shake_hands(connection))
            self._handshakes.add(handshake)
            handshake.add_done_callback(self._handshakes.discard)

    async def _shake_hands(self, connection: socket.socket) -> None:
        with suppress(OSError):
            await self._loop.connect_accepted_socket(self._serve, connection, ssl=self._tls)

    def outgoing(self, address: aiohttp.AddrInfoType) -> socket.socket:
        """A socket factory for aiohttp."""
        connection = socket.socket(*address[:3])
        self._outgoing.add(connection)
        return connection

    def cut_incoming(self) -> None:
        _cut(self._incoming)

    async def close(self) -> None:
        self._loop.remove_reader(self._listener.fileno())
        self._listener.close()
        deadline = self._loop.time() + _CLOSING_SECONDS
        while self._loop.time() < deadline:
            remaining = [each for each in (*self._incoming, *self._outgoing) if each.fileno() >= 0]
            if not (remaining or self._handshakes):
                return
            _cut(remaining)
            await asyncio.sleep(0.001)


def _cut(connections: Iterable[socket.socket]) -> None:
    """Shuts the socket down. Its transport then reads end-of-file and closes it."""
    for connection in connections:
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
