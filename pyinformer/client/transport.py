"""HTTP to the API server: authentication, timeouts and safe retries."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import urlencode

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from yarl import URL

from pyinformer.client.connections import Connections
from pyinformer.client.credentials import Credentials
from pyinformer.client.errors import (
    ApiError,
    ReadOnlyError,
    RequestTimeout,
    TransportError,
    error_from_response,
)
from pyinformer.client.throttle import TokenBucket

log = logging.getLogger("pyinformer.client")

JSON = "application/json"
_MAX_ATTEMPTS = 10
_MAX_ERROR_BYTES = 1024 * 1024

Query = Mapping[str, str | int | None]
Meter = Callable[[str, str, int | None, float], None]
"""Hears of each request: its method, host, status code if one came, and seconds to the answer."""


class _FencedBody(aiohttp.BytesPayload):
    """Asks the fence at the last moment, since a request may wait long for its connection."""

    def __init__(self, body: bytes, fence: Callable[[], None]) -> None:
        super().__init__(body)
        self._fence = fence

    async def write_with_length(
        self, writer: AbstractStreamWriter, content_length: int | None
    ) -> None:
        self._fence()
        await super().write_with_length(writer, content_length)


@lru_cache(maxsize=256)
def _warn_once(warning: str) -> None:
    log.warning("the API server warns: %s", warning.removeprefix("299 - "))


@contextmanager
def translating_errors(what: str) -> Iterator[None]:
    """Raises ours in place of aiohttp's errors, some of which hold the request's headers."""
    try:
        yield
    except TimeoutError:
        raise RequestTimeout(f"{what}: the server did not answer in time") from None
    except aiohttp.ClientConnectorError as error:
        raise TransportError(f"{what}: {error}", outcome_unknown=False) from None
    except aiohttp.ClientHttpProxyError as error:
        refusal = f"{what}: the proxy answered {error.status} {error.message}"
        raise TransportError(refusal, outcome_unknown=False) from None
    except aiohttp.ClientResponseError as error:
        raise TransportError(f"{what}: bad answer ({error.status} {error.message})") from None
    except (aiohttp.ClientError, OSError) as error:
        raise TransportError(f"{what}: connection lost ({type(error).__name__})") from None


@dataclass(frozen=True)
class Transport:
    connections: Connections
    credentials: Credentials
    throttle: TokenBucket | None
    user_agent: str
    timeout: float
    meter: Meter | None = None
    fence: Callable[[], None] | None = None
    """Raises when no write may be sent any more."""
    urgent: bool = False
    """Whether requests use the watches' pool, which has no limit to wait for."""
    read_only: bool = False
    on_write: Callable[[ReadOnlyError], None] | None = None
    """Hears of each request that `read_only` keeps back."""

    async def request(
        self,
        method: str,
        path: str,
        query: Query | None = None,
        body: bytes | None = None,
        *,
        accept: str = JSON,
        content_type: str = JSON,
    ) -> bytes:
        """The timeout starts after the wait for the throttle, and covers retries too."""
        if self.read_only and method != "GET":
            refusal = ReadOnlyError(method, path, body, content_type)
            if self.on_write is not None:
                self.on_write(refusal)
            await asyncio.sleep(0)  # A caller that keeps trying must not hold the loop.
            raise refusal
        headers = [("Accept", accept)]
        if body is not None:
            headers.append(("Content-Type", content_type))
        # Told the timeout, the server gives up too, and does not apply a write much later.
        url = self._url(path, {"timeout": f"{self.timeout * 1000:.0f}ms", **(query or {})})
        await self.credentials.current()
        if self.throttle:
            await self.throttle.wait()
        clock, attempts = asyncio.get_running_loop().time, 0
        deadline = clock() + self.timeout
        pool = self.connections.watches if self.urgent else self.connections.requests
        with translating_errors(f"{method} {path}"):
            async with asyncio.timeout_at(deadline):
                while True:
                    try:
                        async with await self._send(pool, method, url, headers, body) as response:
                            return await response.read()
                    except ApiError as error:
                        attempts += 1
                        # A 429 was not carried out. After a 5xx only a read is safe to repeat.
                        safe = error.code == 429 or (error.code >= 500 and method == "GET")
                        delay = error.retry_after
                        if not safe or delay is None or attempts == _MAX_ATTEMPTS:
                            raise
                        if clock() + delay >= deadline:
                            raise
                    await asyncio.sleep(delay)

    async def stream(
        self, path: str, query: Query, accept: str, silence: float
    ) -> aiohttp.ClientResponse:
        """Open a watch. It is not throttled, and times out only after `silence` without data."""
        await self.credentials.current()
        with translating_errors(f"watch {path}"):
            async with asyncio.timeout(self.timeout):
                response = await self._send(
                    self.connections.watches,
                    "GET",
                    self._url(path, query),
                    [("Accept", accept)],
                    silence=silence,
                )
        self.connections.streams.add(response)
        return response

    def _url(self, path: str, query: Query) -> URL:
        given = {name: value for name, value in query.items() if value not in (None, "")}
        server = self.connections.endpoint.server
        return URL(f"{server}{path}?{urlencode(given, doseq=True)}", encoded=True)

    async def _send(
        self,
        pool: aiohttp.ClientSession,
        method: str,
        url: URL,
        headers: list[tuple[str, str]],
        body: bytes | None = None,
        silence: float | None = None,
        *,
        refreshed: bool = False,
    ) -> aiohttp.ClientResponse:
        endpoint, identity = self.connections.endpoint, await self.credentials.current()
        sent = [*headers, ("User-Agent", self.user_agent), *identity.impersonation]
        if identity.authorization:
            sent.append(("Authorization", identity.authorization))
        data: bytes | _FencedBody | None = body
        if self.fence is not None and method != "GET":
            self.fence()
            data = body and _FencedBody(body, self.fence)
        clock = asyncio.get_running_loop().time
        started, status = clock(), None
        try:
            response = await pool.request(
                method,
                url,
                headers=sent,
                data=data,
                ssl=identity.tls,
                server_hostname=endpoint.server_name if url.scheme == "https" else None,
                proxy=endpoint.proxy,
                proxy_headers=endpoint.proxy_headers,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(sock_read=silence),
            )
            status = response.status
        finally:
            if self.meter is not None:
                self.meter(method, url.host_port_subcomponent or "", status, clock() - started)
        for warning in response.headers.getall("Warning", ()):
            _warn_once(warning)
        if response.status < 300:
            return response
        async with response:
            failure = await _read_at_most(response, _MAX_ERROR_BYTES)
        if response.status == 401 and not refreshed:
            self.credentials.refused(identity)
            return await self._send(pool, method, url, headers, body, silence, refreshed=True)
        raise error_from_response(response.status, failure, response.headers.get("Retry-After"))


async def _read_at_most(response: aiohttp.ClientResponse, limit: int) -> bytes:
    try:
        return await response.content.readexactly(limit)
    except asyncio.IncompleteReadError as ended:
        return ended.partial
