"""One request and its response, over aiohttp's connector and parser.

`ClientSession` is left out. It prepares each request for cookies, redirects, uploads and tracing,
which cost a busy controller manager a fifth of its CPU.
"""

import asyncio
import ssl
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Protocol

import aiohttp
from aiohttp.connector import Connection
from aiohttp.http import RawResponseMessage
from yarl import URL

from pyinformer.client.endpoint import Endpoint

_NO_TIMEOUT = aiohttp.ClientTimeout()
_READ_BUFFER = 256 * 1024
_MAX_ROUTES = 8
# The server may send a Warning header for each problem in an object, up to 4,096 characters in all.
_MAX_HEADERS, _MAX_HEADER_BYTES = 4200, 64 * 1024


class Response:
    """A response whose body is yet to be read. It holds its connection until `close`."""

    def __init__(
        self, connection: Connection, head: RawResponseMessage, content: aiohttp.StreamReader
    ) -> None:
        self._connection = connection
        self.status = head.code
        self.headers = head.headers
        self.content = content

    async def read(self, limit: int | None = None) -> bytes:
        """The body, cut off at `limit`. Closes the response."""
        try:
            if self.content.is_eof():
                return self.content.read_nowait()[:limit]
            chunks, size = [], 0
            while (limit is None or size < limit) and (chunk := await self.content.readany()):
                chunks.append(chunk)
                size += len(chunk)
            return b"".join(chunks)[:limit]
        finally:
            self.close()

    def close(self) -> None:
        if self.content.at_eof():
            self._connection.release()
        else:
            _drop(self._connection)


def _drop(connection: Connection) -> None:
    # Waiting for TLS `close_notify` would keep the socket until a dead peer times out.
    if connection.transport is not None:
        connection.transport.abort()
    connection.close()


class Sender(Protocol):
    """What a request needs of a `Pool`."""

    host: str

    async def send(
        self,
        tls: ssl.SSLContext,
        method: str,
        target: str,
        headers: Sequence[str],
        body: bytes | None,
        *,
        read_timeout: float | None,
        before_send: Callable[[], None] | None,
    ) -> Response: ...


class Pool:
    """Connections to one server, directly or through its proxy."""

    def __init__(self, endpoint: Endpoint, connector: aiohttp.TCPConnector) -> None:
        self.connector = connector
        self._endpoint = endpoint
        self.server = server = URL(endpoint.server, encoded=True)
        self.host = server.host_port_subcomponent or ""
        # HTTPS goes through a proxy in a CONNECT tunnel. Plain HTTP sends it the absolute URL.
        needs_absolute_url = endpoint.proxy and server.scheme == "http"
        self._prefix = endpoint.server if needs_absolute_url else server.raw_path.rstrip("/")
        self._route = lru_cache(_MAX_ROUTES)(self._new_route)

    def _new_route(self, tls: ssl.SSLContext) -> aiohttp.ClientRequest:
        """A request that is never sent. It tells the connector where to go, and holds `Host`."""
        endpoint = self._endpoint
        return aiohttp.ClientRequest(
            "GET",
            self.server,
            headers={"Accept-Encoding": "gzip"},
            skip_auto_headers=("Accept", "User-Agent"),
            ssl=tls,
            server_hostname=endpoint.server_name if self.server.scheme == "https" else None,
            proxy=URL(endpoint.proxy) if endpoint.proxy else None,
            proxy_headers=endpoint.proxy_headers,
            loop=asyncio.get_running_loop(),
        )

    async def send(
        self,
        tls: ssl.SSLContext,
        method: str,
        target: str,
        headers: Sequence[str],
        body: bytes | None,
        *,
        read_timeout: float | None,
        before_send: Callable[[], None] | None,
    ) -> Response:
        """Sends once. `target` is already escaped, and each header is a whole line.

        `before_send` may raise to cancel the request. Nothing is awaited between it and the write.
        """
        route = self._route(tls)
        connection = await self.connector.connect(route, [], _NO_TIMEOUT)
        try:
            lines = [f"{method} {self._prefix}{target} HTTP/1.1", *headers]
            lines += map(": ".join, route.headers.items())
            if body is not None or method != "GET":
                lines.append(f"Content-Length: {len(body or b'')}")
            if not all(map(str.isprintable, lines)):
                raise ValueError("a header holds a line break or a control character")
            request = "\r\n".join([*lines, "\r\n"]).encode() + (body or b"")

            protocol, transport = connection.protocol, connection.transport
            if protocol is None or transport is None or transport.is_closing():
                raise aiohttp.ServerDisconnectedError
            protocol.set_response_params(
                skip_payload=method == "HEAD",
                read_until_eof=True,
                read_timeout=read_timeout,
                read_bufsize=_READ_BUFFER,
                max_field_size=_MAX_HEADER_BYTES,
                max_headers=_MAX_HEADERS,
            )
            if before_send is not None:
                before_send()
            transport.write(request)
            protocol.start_timeout()
            while True:
                head, content = await protocol.read()
                if head.code >= 200 or head.code == 101:
                    return Response(connection, head, content)
        except BaseException:
            _drop(connection)
            raise
