"""One HTTP/1.1 connection, which carries one request and its response at a time."""

import asyncio
import ssl
import zlib
from collections.abc import Callable
from typing import Protocol, cast

import httptools

# The socket is not read while this much of a body waits for its reader.
_READ_BUFFER = 256 * 1024
# The server may send a Warning header for each problem in an object.
_MAX_HEAD_BYTES = 1024 * 1024
_GZIP = zlib.MAX_WBITS | 16


class ConnectionLost(OSError):
    """The connection ended before the response did."""


class BadResponse(OSError):
    """The peer sent something other than HTTP."""


class _Decompressor(Protocol):
    """zlib gives the type of its own no public name."""

    @property
    def unconsumed_tail(self) -> bytes: ...
    def decompress(self, data: bytes, /, max_length: int) -> bytes: ...


class Response:
    """A response whose body is yet to be read. It holds its connection until `close`."""

    status = 0
    retry_after: str | None = None

    def __init__(self, connection: "Connection", read_timeout: float | None) -> None:
        self.warnings: list[str] = []
        self._connection: Connection | None = connection
        self._loop = asyncio.get_running_loop()
        self._read_timeout = read_timeout
        self._last_read = self._loop.time()
        self._chunks: list[bytes] = []
        self._buffered = 0
        self._gunzip: _Decompressor | None = None
        self._is_complete = False
        self._error: OSError | None = None
        self._waiter: asyncio.Future[None] | None = None

    def _wake(self, error: OSError | None = None) -> None:
        self._error = self._error or error
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    async def _wait(self) -> None:
        if self._error is not None:
            raise self._error
        self._waiter, timer = self._loop.create_future(), None
        if self._read_timeout is not None:
            timer = self._loop.call_at(self._last_read + self._read_timeout, self._time_out)
        try:
            await self._waiter
        finally:
            if timer is not None:
                timer.cancel()

    def _time_out(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._wake(TimeoutError())

    async def read_chunks(self) -> list[bytes]:
        """What has come of the body since the last call. The list is empty only at its end."""
        while True:
            if self._gunzip is not None and (chunk := self._decompress(self._gunzip)):
                return [chunk]
            if chunks := self._take():
                return chunks
            if self._is_complete:
                return []
            await self._wait()

    def _take(self) -> list[bytes]:
        if self._buffered > _READ_BUFFER and self._connection is not None:
            self._last_read = self._loop.time()
            self._connection.transport.resume_reading()
        chunks, self._chunks, self._buffered = self._chunks, [], 0
        return chunks

    def _decompress(self, gunzip: _Decompressor) -> bytes:
        """Gives a limited amount at a time, however well the body was compressed."""
        try:
            chunk = gunzip.decompress(gunzip.unconsumed_tail, _READ_BUFFER)
            return chunk or gunzip.decompress(b"".join(self._take()), _READ_BUFFER)
        except zlib.error as error:
            raise BadResponse(str(error)) from None

    async def read(self, limit: int | None = None) -> bytes:
        """The body, cut off at `limit`. Closes the response."""
        try:
            if self._is_complete and self._gunzip is None:
                return b"".join(self._take())[:limit]
            body, size = [], 0
            while (limit is None or size < limit) and (chunks := await self.read_chunks()):
                body += chunks
                size += sum(map(len, chunks))
            return b"".join(body)[:limit]
        finally:
            self.close()

    def close(self) -> None:
        self._take()
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.finish()


class Connection(asyncio.Protocol):
    """The methods whose names begin with `on_` are called by the parser.

    `release` is called each time that the connection is free for another request.
    """

    transport: asyncio.Transport

    def __init__(self, release: Callable[["Connection"], None]) -> None:
        self._has_ended = False
        self.lost = asyncio.Event()
        self._release = release
        self._parser = httptools.HttpResponseParser(self)
        self._response: Response | None = None
        """This is the response that is still arriving."""
        self._is_reusable = self._has_body = self._ends_at_close = False
        self._head_bytes = 0

    @property
    def is_open(self) -> bool:
        return not (self._has_ended or self.transport.is_closing())

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    async def start_tls(self, context: ssl.SSLContext, hostname: str) -> None:
        loop = asyncio.get_running_loop()
        secure = await loop.start_tls(self.transport, self, context, server_hostname=hostname)
        if secure is None or self._has_ended:
            raise ConnectionLost("closed during the TLS handshake")
        self.transport = secure

    async def exchange(
        self, request: bytes, *, has_body: bool = True, read_timeout: float | None = None
    ) -> Response:
        """Writes at once, and waits for the response's headers. A HEAD's response has no body."""
        if not self.is_open:
            raise ConnectionLost("closed by the server")
        response = self._response = Response(self, read_timeout)
        self._has_body, self._ends_at_close, self._head_bytes = has_body, True, 0
        self._is_reusable = False
        self.transport.write(request)
        while not response.status:
            await response._wait()
        return response

    def finish(self) -> None:
        if self._is_reusable and not self._has_ended:
            self._release(self)
        else:
            self.abort()

    def abort(self, error: OSError | None = None) -> None:
        """Waiting for TLS `close_notify` would keep the socket until a dead peer times out."""
        if not self._has_ended:
            self._end(error or ConnectionLost("closed by this client"))
            self.transport.abort()

    def connection_lost(self, error: Exception | None) -> None:
        response = self._response
        if response is not None and response.status and self._ends_at_close and error is None:
            response._is_complete = True
        self._end(ConnectionLost(type(error).__name__ if error else "closed by the server"))
        self.lost.set()
        del self._parser  # It refers to this object, and a frozen heap would keep the cycle.

    def _end(self, error: OSError) -> None:
        response, self._response = self._response, None
        self._has_ended = True
        if response is not None:
            response._connection = None
            response._wake(error)

    def data_received(self, data: bytes) -> None:
        if (response := self._response) is None:
            self.abort()
            return
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self.abort(BadResponse(str(error)))
        if not response.status:
            self._head_bytes += len(data)
            if self._head_bytes > _MAX_HEAD_BYTES:
                self.abort(BadResponse("its headers are too long"))
            return
        was_reading = response._buffered <= _READ_BUFFER
        response._buffered += len(data)
        response._last_read = response._loop.time()
        if was_reading and response._buffered > _READ_BUFFER and not self._has_ended:
            self.transport.pause_reading()
        response._wake()

    def on_message_begin(self) -> None:
        self._is_reusable = False  # It stays so if nothing was asked.

    def on_header(self, name: bytes, value: bytes) -> None:
        if (response := self._response) is None or response.status:
            return
        match name.lower():
            case b"content-length" | b"transfer-encoding":
                self._ends_at_close = False
            case b"content-encoding" if value.lower() == b"gzip":
                response._gunzip = zlib.decompressobj(_GZIP)
            case b"retry-after":
                response.retry_after = value.decode(errors="replace")
            case b"warning":
                response.warnings.append(value.decode(errors="replace"))

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if self._response is not None and status >= 200:
            self._response.status = status
            if not self._has_body:
                self.on_message_complete()
                # The old parser would wait for the body that the headers announce.
                self._parser = httptools.HttpResponseParser(self)

    def on_body(self, chunk: bytes) -> None:
        if self._response is not None:
            self._response._chunks.append(chunk)

    def on_message_complete(self) -> None:
        if (response := self._response) is not None and response.status:
            response._is_complete, self._response = True, None
            self._is_reusable = self._parser.should_keep_alive()
