"""The connections to one API server, which a client shares with those derived from it."""

import asyncio
import math
import ssl
from contextlib import AsyncExitStack
from functools import partial
from typing import Protocol

import aiohttp
import anyio
from msgspec.structs import replace
from yarl import URL

from pyinformer.client.endpoint import Endpoint
from pyinformer.client.http.connection import Connection, ConnectionLost, Request, Response
from pyinformer.client.http.dialing import (
    NotConnected,
    OwnThreadResolver,
    dial,
    header_lines,
    keepalive_socket,
    proxy_authorization,
)

# Idle connections are kept because a handshake costs as much as several requests. They are closed
# before the one minute that load balancers commonly allow.
_IDLE_SECONDS, _SWEEP_SECONDS = 45, 5
# A TLS handshake takes milliseconds of CPU, so only a few are under way at a time.
_CONCURRENT_HANDSHAKES = 10
_CLOSING_SECONDS = 1


class Sender(Protocol):
    """What a request needs of a `Pool`."""

    host: str

    async def send(self, tls: ssl.SSLContext, request: Request) -> Response: ...


class Pool:
    """Keeps idle connections by TLS context, so that two identities never share one.

    It has no limit of its own, since each client keeps to its `ConnectionShare`.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.server = server = URL(endpoint.server, encoded=True)
        self.host = server.host_port_subcomponent or ""
        self.is_closed = False
        self._prefix = server.raw_path.rstrip("/")
        headers = [("Host", self.host)]
        # HTTPS goes through a proxy in a CONNECT tunnel. Plain HTTP sends it the absolute URL.
        if endpoint.proxy and server.scheme == "http":
            self._prefix = endpoint.server
            headers += proxy_authorization(URL(endpoint.proxy))
        self._headers = header_lines(headers)
        self._loop = asyncio.get_running_loop()
        self._handshakes = asyncio.Semaphore(_CONCURRENT_HANDSHAKES)
        self._connections: set[Connection] = set()
        self._idle: dict[ssl.SSLContext, list[tuple[Connection, float]]] = {}
        self._sweeper: asyncio.TimerHandle | None = None

    def _take_idle(self, tls: ssl.SSLContext) -> Connection | None:
        idle = self._idle.get(tls)
        while idle:
            connection, since = idle.pop()
            if connection.is_open and self._loop.time() - since < _IDLE_SECONDS:
                return connection
            connection.abort()
        return None

    async def _dial(self, tls: ssl.SSLContext, deadline: float) -> Connection:
        async with asyncio.timeout_at(deadline), self._handshakes:
            connection = await dial(self.endpoint, tls, partial(self._release, tls))
        if self.is_closed:
            connection.abort()
            raise NotConnected("the client has been closed")
        self._connections.add(connection)
        self._sweeper = self._sweeper or self._loop.call_later(_SWEEP_SECONDS, self._sweep)
        return connection

    def _release(self, tls: ssl.SSLContext, connection: Connection) -> None:
        self._idle.setdefault(tls, []).append((connection, self._loop.time()))

    def _drop_idle(self, before: float) -> None:
        for idle in self._idle.values():
            while idle and idle[0][1] < before:
                idle.pop(0)[0].abort()

    def _sweep(self) -> None:
        self._drop_idle(before=self._loop.time() - _IDLE_SECONDS)
        self._idle = {tls: idle for tls, idle in self._idle.items() if idle}
        self._connections = {each for each in self._connections if not each.lost.is_set()}
        self._sweeper = None
        if self._connections or self._idle:
            self._sweeper = self._loop.call_later(_SWEEP_SECONDS, self._sweep)

    async def send(self, tls: ssl.SSLContext, request: Request) -> Response:
        """Sends once."""
        reused = self._take_idle(tls)
        connection = reused or await self._dial(tls, request.deadline)
        target, headers = self._prefix + request.target, self._headers + request.headers
        if request.method == "GET" and self.endpoint.compression:
            # Lists are worth compressing. For a write's reply, it costs more than it saves.
            headers += "Accept-Encoding: gzip\r\n"
        try:
            return await connection.exchange(replace(request, target=target, headers=headers))
        except BaseException as error:
            connection.abort()
            if reused is not None and isinstance(error, ConnectionLost | TimeoutError):
                # Whatever forgot this connection, such as a load balancer, forgot the others too.
                self._drop_idle(before=math.inf)
            raise

    async def close(self) -> None:
        """Cuts every connection, and waits until their sockets are closed."""
        self.is_closed = True
        if self._sweeper is not None:
            self._sweeper.cancel()
        connections, self._connections, self._idle = self._connections, set(), {}
        for connection in connections:
            connection.abort()
        with anyio.move_on_after(_CLOSING_SECONDS, shield=True):
            for connection in connections:
                await connection.lost.wait()


class Connections:
    """Watches have a pool of their own, so that a burst of requests does not delay their start."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.requests = Pool(endpoint)
        self.watches = Pool(endpoint)
        self.websockets = aiohttp.TCPConnector(
            limit=0, resolver=OwnThreadResolver(), socket_factory=keepalive_socket
        )

    async def close(self) -> None:
        async with AsyncExitStack() as stack:
            for each in self.websockets, self.requests, self.watches:
                stack.push_async_callback(each.close)
