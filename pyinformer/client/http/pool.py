"""The connections to one API server, which a client shares with those derived from it."""

import asyncio
import contextvars
import math
import ssl
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Protocol

import anyio
from msgspec.structs import replace
from yarl import URL

from pyinformer._async.race import cancel_and_wait
from pyinformer.client.endpoint import Endpoint
from pyinformer.client.http.connection import Connection, ConnectionLost, Request, Response
from pyinformer.client.http.dialing import (
    Dialer,
    NotConnected,
    header_lines,
    proxy_authorization,
)
from pyinformer.client.http.health_check import HealthCheck
from pyinformer.client.http.hedging import MIN_HEDGE_SECONDS, Hedger
from pyinformer.client.http.subpool import Subpool

if TYPE_CHECKING:
    from aiohttp import BaseConnector

# Idle connections are kept because a handshake costs as much as several requests. They are closed
# before the one minute that load balancers commonly allow.
_IDLE_SECONDS, _SWEEP_SECONDS = 45, 1
_CLOSING_SECONDS = 1


class Sender(Protocol):
    """What a request needs of a `Pool`."""

    host: str

    async def send(self, tls: ssl.SSLContext, request: Request) -> Response: ...


class Pool:
    """Keeps connections by TLS context, so that two identities never share one.

    It has no limit of its own, since each client keeps to its `ConnectionShare`.
    """

    def __init__(self, endpoint: Endpoint, health_check: HealthCheck) -> None:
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
        self._dialer = Dialer(endpoint)
        self._health_check = health_check
        self._subpools: dict[ssl.SSLContext, Subpool] = {}
        self._hedger = Hedger()
        self._sweeper: asyncio.TimerHandle | None = None

    @property
    def _connections(self) -> list[Connection]:
        return [connection for each in self._subpools.values() for connection in each.connections]

    async def send(self, tls: ssl.SSLContext, request: Request) -> Response:
        """Waits for the response's headers. A write is sent once, and a read at most twice."""
        subpool = self._subpools.get(tls) or self._add_subpool(tls)
        reused = subpool.take()
        connection = reused or await subpool.wait(request.deadline)
        target, headers = self._prefix + request.target, self._headers + request.headers
        # Lists may be worth compressing. For a write's reply, it costs more than it saves.
        may_compress = request.method == "GET" and self.endpoint.compression
        if may_compress and not (request.is_bulk and self._dialer.is_near):
            headers += "Accept-Encoding: gzip\r\n"
        request = replace(request, target=target, headers=headers)
        try:
            response = connection.send(request)
            if await response.begins(MIN_HEDGE_SECONDS if reused and request.is_read else math.inf):
                return response
            return await self._hedger.race(subpool, request, response)
        except BaseException as error:
            connection.abort()
            if reused is not None and isinstance(error, ConnectionLost | TimeoutError):
                # Whatever forgot this connection, such as a load balancer, forgot the others too.
                for each in self._subpools.values():
                    each.distrust_idle(heard_before=math.inf)
            raise

    def _add_subpool(self, tls: ssl.SSLContext) -> Subpool:
        if self.is_closed:
            raise NotConnected("the client has been closed")
        subpool = self._subpools[tls] = Subpool(self._dialer, tls, self._headers, _IDLE_SECONDS)
        if self._sweeper is None:
            self._sweep_later()
        return subpool

    def _sweep_later(self) -> None:
        due = self._loop.time() + _SWEEP_SECONDS
        self._sweeper = self._loop.call_at(due, self._sweep, due, context=contextvars.Context())

    def _sweep(self, due: float) -> None:
        now, self._sweeper = self._loop.time(), None
        # After the loop has been held up, answers may be waiting unread.
        if now - due < _SWEEP_SECONDS:
            self._health_check.run(self._connections, now)
        for subpool in self._subpools.values():
            subpool.sweep()
        self._subpools = {tls: each for tls, each in self._subpools.items() if not each.is_empty}
        if self._subpools:
            self._sweep_later()

    async def close(self) -> None:
        """Cuts every connection, and waits until their sockets are closed."""
        self.is_closed = True
        if self._sweeper is not None:
            self._sweeper.cancel()
        connections, subpools, self._subpools = self._connections, self._subpools, {}
        await cancel_and_wait([attempt for each in subpools.values() for attempt in each.close()])
        with anyio.move_on_after(_CLOSING_SECONDS, shield=True):
            for connection in connections:
                await connection.lost.wait()


class Connections:
    """Watches have a pool of their own, so that a burst of requests does not delay their start."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.health_check = HealthCheck(endpoint.server)
        self.requests = Pool(endpoint, self.health_check)
        self.watches = Pool(endpoint, self.health_check)
        self.websockets: BaseConnector | None = None
        """The first exec or port-forward makes this, so that no other program imports aiohttp."""

    async def close(self) -> None:
        async with AsyncExitStack() as stack:
            if self.websockets is not None:
                stack.push_async_callback(self.websockets.close)
            for each in self.requests, self.watches:
                stack.push_async_callback(each.close)
