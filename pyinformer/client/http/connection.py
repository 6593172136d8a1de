"""One HTTP/1.1 connection, which carries one request and its response at a time."""

import asyncio
import io
import math
import ssl
import zlib
from collections.abc import Callable
from typing import Any, cast

import httptools
import msgspec

from pyinformer.client.http.gunzip import Gunzip

MAX_REPLY_BYTES = 128 * 1024 * 1024
# The socket is not read while this much of a body waits for its reader.
_READ_BUFFER = 256 * 1024
# The server may send a Warning header for each problem in an object.
_MAX_HEAD_BYTES = 1024 * 1024
_BODILESS = "GET", "CONNECT"
# The server gives a write 34 seconds, webhooks included.
_LONGEST_WRITE_SECONDS = 35.0


class ConnectionLost(OSError):
    """The connection ended before the response did."""


class BadResponse(OSError):
    """The peer sent something other than HTTP, or more than a limit allows."""


def keep_unread_data(transport: asyncio.BaseTransport) -> None:
    """Makes a TLS transport whose reader has paused stop reading its socket too.

    uvloop would otherwise read ahead, and discard all that it holds if it met the connection's end.
    """
    if transport.get_extra_info("ssl_object") is not None:
        cast(Any, transport).set_read_buffer_limits(high=1, low=0)


class Request(msgspec.Struct, gc=False):
    method: str
    target: str
    """The path and the query, already escaped."""
    headers: str = ""
    """Whole lines, each with its CRLF. Their values have been checked for line breaks."""
    body: bytes | None = None
    deadline: float = math.inf
    """When the whole response must have come, on the event loop's clock."""
    read_timeout: float = math.inf
    """How long the server may stay silent."""
    fences: tuple[Callable[[], None], ...] = ()
    """Each may raise to cancel the request. Nothing is awaited between them and the write."""
    is_read: bool = False
    """Only a read may be sent twice."""
    is_bulk: bool = False
    """A part of a long list is compressed only on a slow link, since that costs both ends CPU."""


class Response:
    """A response whose body is yet to be read. It holds its connection until `close`."""

    status = 0
    retry_after: str | None = None
    due_at = math.inf
    """A working server has ended the response by this time."""
    patience = _LONGEST_WRITE_SECONDS
    """The response may stay silent for this long once some server is known to have frozen."""

    def __init__(self, connection: "Connection", request: Request) -> None:
        self.warnings: list[str] = []
        self._connection: Connection | None = connection
        self._loop = connection.loop
        self._deadline, self._read_timeout = request.deadline, request.read_timeout
        self._last_read = self._loop.time()
        self._chunks: list[bytes] = []
        self._buffered = 0
        self._gunzip: Gunzip | None = None
        self._is_complete = False
        self._error: OSError | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._wake_at = math.inf

    def _wake(self, error: OSError | None = None) -> None:
        self._error = self._error or error
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    @property
    def _expires_at(self) -> float:
        return min(self._deadline, self._last_read + self._read_timeout, self._wake_at)

    @property
    def silent_since(self) -> float:
        return self._last_read

    def _wait(self) -> asyncio.Future[None]:
        if self._error is not None:
            raise self._error
        # On uvloop, a body that keeps coming wakes its reader before the timer is looked at.
        if self._last_read >= self._deadline:
            raise TimeoutError
        if self._connection is not None:
            self._connection.check_by(self._expires_at)
        self._waiter = self._loop.create_future()
        return self._waiter

    async def begins(self, within: float = math.inf) -> bool:
        """Waits for the headers. Returns False if they have not come `within` so many seconds."""
        self._wake_at = self._last_read + within
        while not self.status and self._wake_at > -math.inf:
            await self._wait()
        self._wake_at = math.inf
        return bool(self.status)

    async def read_chunks(self) -> list[bytes]:
        """What has come of the body since the last call. The list is empty only at its end."""
        while True:
            if chunks := self._take() if self._gunzip is None else self._inflate(self._gunzip):
                return chunks
            if self._is_complete:
                if self._gunzip is not None and self._gunzip.is_inside_member:
                    raise BadResponse("its gzip data is cut short")
                return []
            await self._wait()

    def _take(self) -> list[bytes]:
        if self._buffered > _READ_BUFFER and self._connection is not None:
            self._last_read = self._loop.time()
            self._connection.transport.resume_reading()
        chunks, self._chunks, self._buffered = self._chunks, [], 0
        return chunks

    def _inflate(self, gunzip: Gunzip) -> list[bytes]:
        """Like `_take`, but gives a limited amount, however well the body was compressed."""
        try:
            # What zlib still holds comes first, so that the socket stays paused meanwhile.
            if chunks := gunzip.read(_READ_BUFFER):
                return chunks
            gunzip.feed(b"".join(self._take()))
            return gunzip.read(_READ_BUFFER)
        except zlib.error as error:
            raise BadResponse(str(error)) from None

    async def read(self, limit: int | None = None) -> bytes:
        """The body, cut off at `limit`. One over `MAX_REPLY_BYTES` raises. Closes the response."""
        try:
            if self._is_complete and self._gunzip is None:
                return b"".join(self._take())[:limit]
            # A list of chunks would take many times the body's size if they were tiny.
            with io.BytesIO() as body:
                while (limit is None or body.tell() < limit) and (more := await self.read_chunks()):
                    body.writelines(more)
                    if body.tell() > MAX_REPLY_BYTES:
                        raise BadResponse(f"it is over the limit of {MAX_REPLY_BYTES >> 20} MiB")
                return body.getvalue()[:limit]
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
        self.loop = asyncio.get_running_loop()
        self.lost = asyncio.Event()
        self.used_at = self.loop.time()
        """The pool notes here when the last request other than a ping ended."""
        self.is_direct = False
        """The peer may be the API server itself, which has TLS and sends no Server header."""
        self._release = release
        self._parser = httptools.HttpResponseParser(self)
        self._response: Response | None = None
        """This is the response that is still arriving."""
        self._is_reusable = self._has_body = self._ends_at_close = False
        self._head_bytes = 0
        """This counts what has come since the last piece of a body: headers, or trailers."""
        self._timer: asyncio.TimerHandle | None = None
        self._check_at = math.inf

    @property
    def is_open(self) -> bool:
        return not (self._has_ended or self.transport.is_closing())

    @property
    def awaited(self) -> Response | None:
        """The response, while its reader is waiting for more of it."""
        response = self._response
        is_awaited = response and response._waiter and not response._waiter.done()
        return response if is_awaited else None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    async def start_tls(self, context: ssl.SSLContext, hostname: str) -> None:
        secure = await self.loop.start_tls(self.transport, self, context, server_hostname=hostname)
        if secure is None or self._has_ended:
            raise ConnectionLost("closed during the TLS handshake")
        keep_unread_data(secure)
        self.transport, self.is_direct = secure, True

    def send(self, request: Request) -> Response:
        """Writes at once. The caller then waits until the response `begins`."""
        if not self.is_open:
            raise ConnectionLost("closed by the server")
        method, body = request.method, request.body or b""
        length = f"Content-Length: {len(body)}\r\n" if body or method not in _BODILESS else ""
        head = f"{method} {request.target} HTTP/1.1\r\n{request.headers}{length}\r\n"
        response = self._response = Response(self, request)
        self._has_body, self._ends_at_close = method not in ("HEAD", "CONNECT"), True
        self._is_reusable, self._head_bytes = False, 0
        for fence in request.fences:
            fence()
        self.transport.write(head.encode() + body)
        return response

    def check_by(self, moment: float) -> None:
        """Looks at the response's time limits no later than `moment`.

        A timer costs more than the rest of a wait, so one that is due earlier is left to run.
        """
        if moment < self._check_at:
            if self._timer is not None:
                self._timer.cancel()
            self._check_at, self._timer = moment, self.loop.call_at(moment, self._check)

    def _check(self) -> None:
        now, self._check_at = self._check_at, math.inf
        if (response := self.awaited) is None:
            return  # The next wait sets a new timer.
        if response._wake_at <= now:
            response._wake_at = -math.inf
            response._wake()
        elif response._expires_at <= now:
            response._wake(TimeoutError())
        else:
            self.check_by(response._expires_at)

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
        if self._timer is not None:
            self._timer.cancel()
        if response is not None:
            response._connection = None
            response._wake(error)

    def data_received(self, data: bytes) -> None:
        if (response := self._response) is None:
            self.abort()
            return
        self._head_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self.abort(BadResponse(str(error)))
        if self._head_bytes > _MAX_HEAD_BYTES:
            self.abort(BadResponse("its headers are too long"))
        if not response.status:
            return
        was_reading = response._buffered <= _READ_BUFFER
        response._buffered += len(data)
        response._last_read = self.loop.time()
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
                response._gunzip = Gunzip()
            case b"retry-after":
                response.retry_after = value.decode(errors="replace")
            case b"server":
                self.is_direct = False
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
        self._head_bytes = 0
        if self._response is not None:
            self._response._chunks.append(chunk)

    def on_message_complete(self) -> None:
        if (response := self._response) is not None and response.status:
            response._is_complete, self._response = True, None
            self._is_reusable = self._parser.should_keep_alive()
