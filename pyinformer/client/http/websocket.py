"""A WebSocket to the API server, whose messages each begin with the number of a channel."""

import asyncio
import socket
import ssl
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from pyinformer.client.endpoint import explain_tls_error
from pyinformer.client.errors import TransportError
from pyinformer.client.hooks import Fence
from pyinformer.client.http.connection import (
    BadResponse,
    ConnectionLost,
    Request,
    Response,
    keep_unread_data,
)
from pyinformer.client.http.dialing import NotConnected, addresses_of, keepalive_socket
from pyinformer.client.http.pool import Connections, Pool
from pyinformer.client.http.transport import Query, Transport
from pyinformer.client.writes import Write

_NETWORK_ERRORS = aiohttp.ClientError, OSError
_MAX_REFUSAL_BYTES = 1024 * 1024
_MESSAGE_BYTES = 32 * 1024
# Load balancers commonly close a connection that has been idle for a minute. A ping is sent
# after at most twice this time.
_PING_SECONDS = 20


class WebSocket:
    """One task may receive while another sends."""

    def __init__(
        self,
        messages: aiohttp.ClientWebSocketResponse,
        handshake: aiohttp.ClientResponse,
        path: str,
        fences: Sequence[Fence],
    ) -> None:
        self.path = path
        self._messages = messages
        self._handshake = handshake
        self._fences = fences
        self._has_sent = False
        self._received = 0

    async def receive(self) -> tuple[int, bytes] | None:
        """The next message's channel and data, or None once the server has closed the WebSocket."""
        while True:
            message = await self._messages.receive()
            if message.type is aiohttp.WSMsgType.CLOSE:
                return None
            if message.type is not aiohttp.WSMsgType.BINARY:
                raise TransportError(f"GET {self.path}: connection lost")
            self._received += 1
            if message.data:
                return message.data[0], message.data[1:]

    async def send(self, channel: int, data: bytes) -> None:
        """Waits while the server is not reading. Each message passes the write fence.

        A broken connection is reported by `receive`, after the messages that came before it.
        """
        with suppress(*_NETWORK_ERRORS):
            if not self._has_sent:
                self._has_sent = True
                self._allow_slow_reader()
            for start in range(0, len(data), _MESSAGE_BYTES):
                for fence in self._fences:
                    fence()
                piece = data[start : start + _MESSAGE_BYTES]
                await self._messages.send_bytes(bytes([channel]) + piece)
                # A write that fails discards what is unread, such as an exit code. Within one turn
                # of the loop this task would run before the read, so it waits for two.
                await asyncio.sleep(0)
                await asyncio.sleep(0)

    def _allow_slow_reader(self) -> None:
        """Linux would otherwise cut the connection to a process that reads nothing for 45 s."""
        connection = self._messages.get_extra_info("socket")
        if connection is not None and hasattr(socket, "TCP_USER_TIMEOUT"):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 0)

    async def keep_alive(self) -> NoReturn:
        """Sends pings. No pong is expected, since a server that is not reading sends none.

        None is sent while messages arrive. The server may have closed its socket already, and its
        kernel would then answer with a reset in place of the rest.
        """
        while True:
            before = self._received
            await asyncio.sleep(_PING_SECONDS)
            if self._received == before:
                with suppress(*_NETWORK_ERRORS):
                    await self._messages.ping()

    def close(self) -> None:
        """Cuts the connection, since a closing handshake could wait behind unread data."""
        _abort(self._handshake)


def _transport_of(response: aiohttp.ClientResponse) -> asyncio.Transport | None:
    return None if response.connection is None else response.connection.transport


def _abort(response: aiohttp.ClientResponse) -> None:
    if transport := _transport_of(response):
        transport.abort()
    response.close()


class _HandshakeResponse(Response):
    """The response to an upgrade, in the form that the transport reads. It holds no connection."""

    def __init__(self, response: aiohttp.ClientResponse, body: bytes = b"") -> None:
        self.status = response.status
        self.warnings = response.headers.getall("Warning", [])
        self.retry_after = response.headers.get("Retry-After")
        self._body = body

    async def read(self, limit: int | None = None) -> bytes:
        return self._body[:limit]

    def close(self) -> None:
        pass


class _NotUpgraded(Exception):
    """Carries an outcome past `ClientSession`, which would follow a redirect, drop the body of a
    refusal, and repeat a GET whose connection broke."""

    def __init__(self, outcome: _HandshakeResponse | Exception) -> None:
        self.outcome = outcome


def _as_the_pool_raises(error: Exception) -> OSError:
    """aiohttp's own errors may quote the request's headers."""
    match error:
        case aiohttp.ClientConnectorError():
            return NotConnected(explain_tls_error(error))
        case aiohttp.ClientHttpProxyError():
            return NotConnected(f"the proxy answered {error.status}")
        case aiohttp.ClientResponseError():
            return BadResponse(error.message)
    return ConnectionLost(type(error).__name__)


class _OwnThreadResolver(AbstractResolver):
    """aiohttp's own resolver needs the loop's default pool, which a program may have filled."""

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_UNSPEC
    ) -> list[ResolveResult]:
        return [
            ResolveResult(hostname=host, host=ip, port=port, family=found, proto=proto, flags=0)
            for found, _, proto, _, (ip, *_) in await addresses_of(host, port)
        ]

    async def close(self) -> None:
        pass


def _connector_of(connections: Connections) -> aiohttp.BaseConnector:
    if connections.requests.is_closed:
        raise TransportError("the client has been closed", outcome_unknown=False)
    if connections.websockets is None:
        connections.websockets = aiohttp.TCPConnector(
            limit=0, resolver=_OwnThreadResolver(), socket_factory=keepalive_socket
        )
    return connections.websockets


class _UpgradingPool(Pool):
    """Sends a request as a WebSocket handshake, and keeps the WebSocket in `opened`."""

    def __init__(self, transport: Transport, path: str, protocols: Sequence[str]) -> None:
        super().__init__(transport.connections.endpoint, transport.connections.health_check)
        self._connector = _connector_of(transport.connections)
        self._path = path
        self._protocols = protocols
        self._handshake: aiohttp.ClientResponse | None = None
        self.opened: WebSocket | None = None

    async def _intercept(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        try:
            response = await send(request)
        except _NETWORK_ERRORS as error:
            raise _NotUpgraded(error) from None
        if response.status == 101:
            self._handshake = response
            if transport := _transport_of(response):
                keep_unread_data(transport)
            return response
        body = b""
        try:
            while len(body) < _MAX_REFUSAL_BYTES and (chunk := await response.content.readany()):
                body += chunk
        except _NETWORK_ERRORS as error:
            raise _NotUpgraded(error) from None
        finally:
            _abort(response)
        raise _NotUpgraded(_HandshakeResponse(response, body))

    async def send(self, tls: ssl.SSLContext, request: Request) -> Response:
        async def check_fence(*_: object) -> None:
            for fence in request.fences:
                fence()

        # aiohttp gives this signal once it has a connection, just before it writes the headers.
        signals = aiohttp.TraceConfig()
        signals.on_request_headers_sent.append(check_fence)
        endpoint = self.endpoint
        async with aiohttp.ClientSession(
            connector=self._connector,
            connector_owner=False,
            timeout=aiohttp.ClientTimeout(),
            middlewares=[self._intercept],
            trace_configs=[signals],
        ) as session:
            try:
                messages = await session.ws_connect(
                    URL(endpoint.server + request.target, encoded=True),
                    protocols=self._protocols,
                    headers=[line.partition(": ")[::2] for line in request.headers.splitlines()],
                    autoclose=False,
                    ssl=tls,
                    server_hostname=endpoint.server_name if self.server.scheme == "https" else None,
                    proxy=endpoint.proxy or None,
                    proxy_headers=endpoint.proxy_headers,
                )
            except _NotUpgraded as stopped:
                if isinstance(stopped.outcome, Exception):
                    raise _as_the_pool_raises(stopped.outcome) from None
                return stopped.outcome
            except _NETWORK_ERRORS as error:
                raise _as_the_pool_raises(error) from None
            assert self._handshake is not None
            self.opened = WebSocket(messages, self._handshake, self._path, request.fences)
        if messages.protocol is None:
            self.opened.close()
            self.opened = None
        return _HandshakeResponse(self._handshake)


async def open_websocket(
    transport: Transport, path: str, query: Query, protocols: Sequence[str], write: Write
) -> WebSocket:
    """The caller must close the result. `protocols` are in order of preference."""
    pool = _UpgradingPool(transport, path, protocols)
    try:
        response = await transport.connect(pool, path, query, write=write)
    except BaseException:
        if pool.opened is not None:
            pool.opened.close()
        raise
    if pool.opened is None:
        raise TransportError(
            f"GET {path}: the server answered {response.status}, and did not switch to the "
            f"WebSocket protocol {' or '.join(protocols)}"
        )
    return pool.opened
