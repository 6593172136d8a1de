"""A proxy in front of the local API server, which injects the faults that a test asks for."""

import asyncio
import json
import math
import ssl
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn, Self

import aiohttp
import anyio
from aiohttp import web
from yarl import URL

from pyinformer.client import TransportError
from pyinformer.testing.control_plane.control_plane import ControlPlane
from pyinformer.testing.faults.sockets import Sockets

# These headers describe one connection, or would let a caller choose its identity.
_NOT_PASSED_ON = (
    *("accept-encoding", "connection", "content-encoding", "content-length", "expect", "host"),
    *("keep-alive", "transfer-encoding", "upgrade", "x-remote-"),
)


@dataclass(eq=False)
class ProxiedRequest:
    """A request that reached a `FaultProxy`."""

    method: str
    path: str
    query: Mapping[str, str]
    headers: Mapping[str, str] = field(repr=False)
    body: bytes = field(repr=False)
    at: float
    """This is when the request arrived, on the event loop's clock."""
    _http: web.BaseRequest = field(repr=False)
    _certified: list[tuple[str, str]] = field(repr=False)

    @property
    def is_watch(self) -> bool:
        """Whether it asks for a watch, which a streaming list does too."""
        return self.query.get("watch") in ("true", "1")

    def cut(self) -> None:
        """Break its connection."""
        if self._http.transport is not None:
            self._http.transport.abort()


Fault = Callable[["FaultProxy", ProxiedRequest], Awaitable[web.StreamResponse]]


@dataclass(eq=False)
class _Rule:
    matches: Callable[[ProxiedRequest], object]
    fault: Fault
    times: int | None


async def _never_replayed(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Keeps aiohttp from resending a PUT or DELETE, which the server may already have applied."""
    try:
        return await send(request)
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        if request.method == "GET" or isinstance(error, aiohttp.ClientConnectorError):
            raise
        what = f"{request.method} {request.url.path}"
        raise TransportError(f"{what}: connection lost ({type(error).__name__})") from None


class FaultProxy:
    """Serves TLS on loopback for an `async with` block, at whose end every connection is closed.

    It has no rights of its own: the server sees each caller's certificate name or bearer token.
    `requests` holds the latest `log_size` requests.
    """

    server: str
    kubeconfig: Path
    """This kubeconfig has an administrator's rights."""

    def __init__(self, plane: ControlPlane, *, log_size: int = 10_000) -> None:
        if log_size < 0:
            raise ValueError("log_size must not be negative")
        self.requests: list[ProxiedRequest] = []
        self._plane = plane
        self._log_size = log_size
        self._rules: list[_Rule] = []
        self._handlers: set[asyncio.Task[object]] = set()
        self._watches: set[ProxiedRequest] = set()
        self._paused: dict[str | None, asyncio.Event] = {}
        self._delays: dict[str, float] = {}

    async def __aenter__(self) -> Self:
        tls = await asyncio.to_thread(self._load_keys)
        http = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._sockets = Sockets(http, tls)
        self._upstream = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, socket_factory=self._sockets.outgoing),
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept-Encoding", "Content-Type", "User-Agent"),
            middlewares=(_never_replayed,),
        )
        self.server = f"https://127.0.0.1:{self._sockets.port}"
        try:
            self.kubeconfig = await asyncio.to_thread(self._redirected, self._plane.kubeconfig)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        with anyio.CancelScope(shield=True):
            await self._sockets.close()
            for handler in self._handlers:
                handler.cancel()
            await asyncio.gather(*self._handlers, return_exceptions=True)
            await self._upstream.close()

    def _load_keys(self) -> ssl.SSLContext:
        """Returns the listener's TLS context, which uses the API server's own certificate.

        It also loads the front proxy's certificate, with which the server trusts `X-Remote-User`.
        """
        keys, authority = self._plane.directory, self._plane.ca_file
        self._anonymous_tls = ssl.create_default_context(cafile=authority)
        self._front_proxy_tls = ssl.create_default_context(cafile=authority)
        self._front_proxy_tls.load_cert_chain(keys / "proxy.crt", keys / "proxy.key")
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=authority)
        tls.load_cert_chain(keys / "apiserver.crt", keys / "apiserver.key")
        tls.verify_mode = ssl.CERT_OPTIONAL
        return tls

    def kubeconfig_for(self, user: str, groups: Sequence[str] = ()) -> Path:
        """A new kubeconfig that leads through the proxy, with a certificate for this user."""
        return self._redirected(self._plane.kubeconfig_for(user, groups))

    def _redirected(self, kubeconfig: Path) -> Path:
        document = json.loads(kubeconfig.read_text())
        document["clusters"][0]["cluster"]["server"] = self.server
        path = kubeconfig.with_stem(f"{kubeconfig.stem}-via-{self._sockets.port}")
        path.write_text(json.dumps(document))
        return path

    def intercept(
        self, matches: Callable[[ProxiedRequest], object], fault: Fault, times: int | None = 1
    ) -> Callable[[], None]:
        """The next `times` requests that match (None: all) go to `await fault(proxy, request)`.

        The earliest interception that matches holds. Returns a function that ends this one.
        """
        if times is not None and times < 0:
            raise ValueError("times must not be negative; None stands for every request")
        rule = _Rule(matches, fault, times)
        if times != 0:
            self._rules.append(rule)
        return lambda: self._end(rule)

    def _end(self, rule: _Rule) -> None:
        self._rules = [other for other in self._rules if other is not rule]

    def cut_connections(self) -> None:
        """Break every connection, idle or not. New ones are still accepted."""
        self._sockets.cut_incoming()

    def cut_watches(self) -> None:
        """Breaks the connection of every open watch."""
        for request in self._watches:
            request.cut()

    def pause_watches(self, plural: str | None = None) -> None:
        """Watches of this resource, or of all, stay open and deliver nothing. So do new ones."""
        self._paused.setdefault(plural, asyncio.Event())

    def resume_watches(self, plural: str | None = None) -> None:
        """End the pause that was begun with the same argument. What was held back follows."""
        if plural not in self._paused:
            raise ValueError(f"there was no pause_watches({plural!r})")
        self._paused.pop(plural).set()

    def delay_watches(self, plural: str, seconds: float) -> None:
        """Each event of this resource's watches comes at least that late. 0 ends the delay."""
        if not 0 <= seconds < math.inf:
            raise ValueError(f"cannot delay watches by {seconds} seconds")
        self._delays[plural] = seconds

    async def _handle(self, http: web.BaseRequest) -> web.StreamResponse:
        if handler := asyncio.current_task():
            self._handlers.add(handler)
            handler.add_done_callback(self._handlers.discard)
        # The certificate is read before any await, since it is lost if the connection closes.
        user = _certified_user(http)
        body, now = await http.content.read(), asyncio.get_running_loop().time()
        request = ProxiedRequest(
            http.method, http.path, dict(http.query), http.headers, body, now, http, user
        )
        self.requests.append(request)
        if len(self.requests) > self._log_size:
            del self.requests[0]
        for rule in self._rules:
            if rule.matches(request):
                if rule.times is not None:
                    rule.times -= 1
                if rule.times == 0:
                    self._end(rule)
                return await rule.fault(self, request)
        return await self.forward(request)

    async def forward(
        self,
        request: ProxiedRequest,
        rewrite: Callable[[bytes], bytes] | None = None,
        *,
        query: Mapping[str, str] | None = None,
    ) -> web.StreamResponse:
        """Sends the request to the server and returns the response. A watch is relayed to its end.

        `rewrite` gets the body, or each line of a watch, and returns the bytes to send. `query`
        sets parameters in the URL. If the server cannot be reached, the caller's connection is cut.
        """
        user_headers = request._certified
        url = URL(self._plane.server + request._http.raw_path, encoded=True)
        try:
            async with self._upstream.request(
                request.method,
                url.update_query(query) if query else url,
                data=request.body or None,
                headers=_passed_on(request.headers) + user_headers,
                ssl=self._front_proxy_tls if user_headers else self._anonymous_tls,
                allow_redirects=False,
            ) as upstream:
                if request.is_watch and upstream.ok:
                    return await self._relay(request, upstream, rewrite)
                body = await upstream.read()
        except (OSError, aiohttp.ClientError, TransportError):
            request.cut()
            return web.Response(status=502)
        body = rewrite(body) if rewrite else body
        return web.Response(status=upstream.status, body=body, headers=_passed_on(upstream.headers))

    async def _relay(
        self,
        request: ProxiedRequest,
        upstream: aiohttp.ClientResponse,
        rewrite: Callable[[bytes], bytes] | None,
    ) -> web.StreamResponse:
        response = web.StreamResponse(headers=_passed_on(upstream.headers))
        plural, pending = request.path.rpartition("/")[2], b""
        self._watches.add(request)
        try:
            await response.prepare(request._http)
            while True:
                chunk = await upstream.content.readany()
                if delay := self._delays.get(plural):
                    await asyncio.sleep(delay)
                while pause := self._paused.get(plural) or self._paused.get(None):
                    await pause.wait()
                if not chunk:
                    return response
                if rewrite:
                    *lines, pending = (pending + chunk).split(b"\n")
                    chunk = b"".join(rewrite(line + b"\n") for line in lines)
                if chunk:
                    await response.write(chunk)
        finally:
            self._watches.remove(request)


def _passed_on(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    return [pair for pair in headers.items() if not pair[0].lower().startswith(_NOT_PASSED_ON)]


def _certified_user(http: web.BaseRequest) -> list[tuple[str, str]]:
    """The headers that name the holder of the caller's certificate, which TLS has verified."""
    headers = {"commonName": "X-Remote-User", "organizationName": "X-Remote-Group"}
    subject = (http.get_extra_info("peercert") or {}).get("subject", ())
    return [(headers[name], value) for part in subject for name, value in part if name in headers]


def refuse(code: int, reason: str = "", retry_after: int | None = None, **members: object) -> Fault:
    """A fault: answer with a failure `Status`, which has `members` too, and forward nothing."""
    if not 400 <= code <= 599:
        raise ValueError(f"a refusal needs a code from 400 to 599, not {code}")
    status = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "metadata": {}}
    body = {**status, "code": code, "reason": reason, "message": f"injected {code}", **members}
    headers = {} if retry_after is None else {"Retry-After": str(retry_after)}

    async def answer(proxy: FaultProxy, request: ProxiedRequest) -> web.StreamResponse:
        return web.json_response(body, status=code, headers=headers)

    return answer


async def lose_reply(proxy: FaultProxy, request: ProxiedRequest) -> web.StreamResponse:
    """A fault: the server carries the request out, and the connection breaks."""
    response = web.Response() if request.is_watch else await proxy.forward(request)
    request.cut()
    return response


async def hang(proxy: FaultProxy, request: ProxiedRequest) -> NoReturn:
    """A fault: forward nothing, and never answer."""
    while True:
        await asyncio.Event().wait()
