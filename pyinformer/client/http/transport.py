"""HTTP to the API server: authentication, timeouts and safe retries."""

import asyncio
import logging
import math
import re
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import NoReturn
from urllib.parse import urlencode

import msgspec
from msgspec.structs import replace

from pyinformer.api import ResourceType
from pyinformer.client.auth.credentials import BorrowedCredentials, Credentials
from pyinformer.client.errors import (
    ApiError,
    ReadOnlyError,
    RequestTimeout,
    TransportError,
    error_from_response,
)
from pyinformer.client.hooks import Hooks
from pyinformer.client.http.connection import BadResponse, ConnectionLost, Request, Response
from pyinformer.client.http.dialing import NotConnected, NotConnectedInTime
from pyinformer.client.http.health_check import mark_resumable
from pyinformer.client.http.limits import ConnectionShare, Throttle
from pyinformer.client.http.pool import Connections, Pool, Sender
from pyinformer.client.paths import group_path
from pyinformer.client.writes import Write

log = logging.getLogger("pyinformer.client")

JSON = "application/json"
_MAX_ATTEMPTS = 10
_MAX_ERROR_BYTES = 8 * 1024 * 1024
_WATCH_OPENING_SECONDS = 30
# The server answers a TokenReview, or a SubjectAccessReview and its kin, and stores nothing.
_REVIEW = re.compile(
    r"/apis/(authentication|authorization)\.k8s\.io/\w+/(namespaces/[^/]+/)?[a-z]+reviews"
)

Query = Mapping[str, str | int | list[str] | None]

wrap_pool: ContextVar[Callable[[Pool], Sender] | None] = ContextVar("wrap_pool", default=None)
"""While this is set, every client passes its pool to it and sends through the result."""


@lru_cache(maxsize=256)
def _warn_once(warning: str) -> None:
    log.warning("the API server warns: %s", warning.removeprefix("299 - "))


def translated(error: OSError, what: str) -> TransportError:
    match error:
        case NotConnectedInTime():
            return RequestTimeout(f"{what}: {error}", outcome_unknown=False)
        case TimeoutError():
            return RequestTimeout(f"{what}: the server did not answer in time")
        case NotConnected():
            return TransportError(f"{what}: {error}", outcome_unknown=False)
        case BadResponse():
            return TransportError(f"{what}: bad answer ({error})")
    return TransportError(f"{what}: connection lost ({error})")


def _sender(pool: Pool) -> Sender:
    return pool if (wrap := wrap_pool.get()) is None else wrap(pool)


def _namespace_of(path: str) -> str:
    return path.partition("/namespaces/")[2].partition("/")[0]


def encode_query(query: Query) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return urlencode(given, doseq=True)


async def _refuse(refusal: ReadOnlyError) -> NoReturn:
    await asyncio.sleep(0)  # A caller that keeps trying must not hold the loop.
    raise refusal


class Transport(msgspec.Struct, frozen=True):
    """All that a client consists of. Clients that are derived from one another share most of it."""

    connections: Connections
    credentials: Credentials
    throttle: Throttle | None
    user_agent: str
    timeout: float
    hooks: Hooks = Hooks()
    share: ConnectionShare = msgspec.field(default_factory=ConnectionShare)
    kinds: dict[ResourceType, ResourceType] = {}
    """The plural and the scope that discovery has given for each kind that does not state them."""

    def unthrottled(self) -> "Transport":
        """A transport with no rate limit, and a share of connections of its own."""
        return replace(self, throttle=None, share=ConnectionShare())

    @asynccontextmanager
    async def borrowed(self, lender: asyncio.AbstractEventLoop) -> AsyncIterator["Transport"]:
        """An unthrottled transport for another loop, which needs `lender` only for credentials."""
        connections = Connections(self.connections.endpoint)
        credentials = BorrowedCredentials(self.credentials, lender)
        try:
            yield replace(self.unthrottled(), connections=connections, credentials=credentials)
        finally:
            await connections.close()

    async def request(
        self,
        method: str,
        path: str,
        query: Query | str | None = None,
        body: bytes | None = None,
        *,
        accept: str = JSON,
        content_type: str = JSON,
        max_bytes: int | None = None,
        write: Write | None = None,
        is_dry_run: bool = False,
        is_bulk: bool = False,
    ) -> bytes:
        """The timeout starts after the waits for a connection and for the rate limit, and covers
        retries too. A longer reply than `max_bytes` is cut off there. `write` says what the
        request is, in case a read-only client must refuse it. A text `query` is already encoded.
        """
        if self.hooks.read_only and method != "GET":
            is_harmless = is_dry_run or _REVIEW.fullmatch(path)
            if self.hooks.read_only == "strictly" or not is_harmless:
                refusal = self._refusal(ReadOnlyError(method, path, body, content_type), write)
                refusal.query = query if isinstance(query, str) else encode_query(query or {})
                refusal.is_dry_run = is_dry_run
                return await (self.hooks.stand_in or _refuse)(refusal)
        headers = f"Accept: {accept}\r\n"
        if body is not None:
            headers += f"Content-Type: {content_type}\r\n"
        # The server is told the timeout, so that it does not apply a write much later.
        timeout = f"{round(self.timeout * 1000)}ms"
        if not query:
            target = f"{path}?timeout={timeout}"
        elif isinstance(query, str):
            target = f"{path}?timeout={timeout}&{query}"
        else:
            target = f"{path}?{encode_query({'timeout': timeout, **query})}"
        if self.credentials.fresh() is None:
            await self.credentials.refresh_if_due()
        namespace = _namespace_of(path)
        if not self.share.try_acquire(namespace):
            await self.share.wait(namespace)
        clock, attempts = asyncio.get_running_loop().time, 0
        pool = _sender(self.connections.requests)
        try:
            if self.throttle:
                await self.throttle.wait(namespace)
            request = Request(
                method, target, headers, body, clock() + self.timeout, is_bulk=is_bulk
            )
            while True:
                try:
                    response = await self._send(pool, request, method != "GET")
                    return await response.read(max_bytes)
                except ApiError as error:
                    attempts += 1
                    # A 429 was not carried out. After a 5xx only a read is safe to repeat.
                    safe = error.code == 429 or (error.code >= 500 and method == "GET")
                    delay = error.retry_after
                    if not safe or delay is None or attempts == _MAX_ATTEMPTS:
                        raise
                    if clock() + delay >= request.deadline:
                        raise
                await asyncio.sleep(delay)
        except OSError as error:
            raise translated(error, f"{method} {path}") from None
        finally:
            self.share.release(namespace)

    async def stream(self, path: str, query: Query, accept: str, read_timeout: float) -> Response:
        """Opens a watch. It is not throttled, and times out after `read_timeout` without data.

        One that asks for bookmarks has a caller that resumes it, so the health check may cut it.
        """
        await self.credentials.refresh_if_due()
        target, headers = f"{path}?{encode_query(query)}", f"Accept: {accept}\r\n"
        request = Request("GET", target, headers, read_timeout=read_timeout)
        try:
            async with asyncio.timeout(min(self.timeout, _WATCH_OPENING_SECONDS)):
                response = await self._send(_sender(self.connections.watches), request, False)
        except OSError as error:
            raise translated(error, f"watch {path}") from None
        response.patience = math.inf
        if query.get("allowWatchBookmarks") and isinstance(
            ends := query.get("timeoutSeconds"), int
        ):
            mark_resumable(response, ends)
        return response

    async def connect(
        self,
        pool: Pool,
        path: str,
        query: Query,
        *,
        write: Write | None = None,
        read_timeout: float | None = None,
    ) -> Response:
        """Opens a log, an exec or a port-forward. The rate limit and the timeout cover only that.

        With `write`, the GET counts as a write: it is fenced, and not repeated if it breaks.
        """
        if self.hooks.read_only and write is not None:
            await _refuse(self._refusal(ReadOnlyError("GET", path), write))
        await self.credentials.refresh_if_due()
        if self.throttle:
            await self.throttle.wait(_namespace_of(path))
        target, headers = f"{path}?{encode_query(query)}", f"Accept: {JSON}, */*\r\n"
        request = Request("GET", target, headers, read_timeout=read_timeout or math.inf)
        try:
            async with asyncio.timeout(self.timeout):
                response = await self._send(_sender(pool), request, write is not None)
        except OSError as error:
            raise translated(error, f"GET {path}") from None
        response.patience = math.inf  # A log may be quiet for any time, and cannot be resumed.
        return response

    def _refusal(self, refusal: ReadOnlyError, write: Write | None) -> ReadOnlyError:
        if self.hooks.read_only == "for a webhook":
            refusal.reason = "a webhook must have no side effects; let a controller make this write"
        if write is not None:
            refusal.verb, refusal.resource_type = write.verb, write.resource_type
            refusal.namespace, refusal.name = write.namespace, write.name or ""
            refusal.subresource = write.subresource or ""
        if self.hooks.on_refusal is not None:
            self.hooks.on_refusal(refusal)
        return refusal

    async def _send(self, pool: Sender, request: Request, is_write: bool) -> Response:
        """Tries once more after a 401, and for a read whose connection breaks."""
        may_refresh, may_reconnect = True, not is_write
        fences = self.hooks.fences if is_write else ()
        clock = asyncio.get_running_loop().time
        while True:
            if (identity := self.credentials.fresh()) is None:
                async with asyncio.timeout_at(request.deadline):
                    identity = await self.credentials.current()
            headers = f"{request.headers}User-Agent: {self.user_agent}\r\n{identity.header_lines}"
            started, status = clock(), None
            try:
                sent = replace(request, headers=headers, fences=fences, is_read=not is_write)
                response = await pool.send(identity.tls, sent)
                status = response.status
            except ConnectionLost:
                if not may_reconnect:
                    raise
                may_reconnect = False
                continue
            finally:
                if self.hooks.meter is not None:
                    self.hooks.meter(request.method, pool.host, status, clock() - started)
            for warning in response.warnings:
                _warn_once(warning)
            if status < 300:
                return response
            failure = await response.read(_MAX_ERROR_BYTES)
            if status != 401 or not may_refresh:
                raise self._error(request, response, failure)
            may_refresh = False
            self.credentials.refused(identity)

    def _error(self, request: Request, response: Response, body: bytes) -> ApiError:
        error = error_from_response(response.status, body, response.retry_after)
        # A 404 that names no object is about the path. The CRD may return with another plural.
        if error.code == 404 and not (error.status.details and error.status.details.name):
            path = request.target.partition("?")[0]
            for kind, served in self.kinds.copy().items():
                if path.startswith(f"{group_path(kind)}/") and served.plural in path.split("/"):
                    self.kinds.pop(kind, None)
        return error
