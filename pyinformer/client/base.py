"""Opening, closing and deriving clients. The verbs are added by subclasses, up to `Client`."""

import os
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote

from pyinformer._async.own_threads import in_own_thread
from pyinformer.client import discovery
from pyinformer.client.auth import interop, sources
from pyinformer.client.auth.credentials import Credentials, Identity
from pyinformer.client.errors import ConfigError, ReadOnlyError
from pyinformer.client.http.limits import ConnectionShare, Throttle
from pyinformer.client.http.pool import Connections
from pyinformer.client.http.transport import Transport
from pyinformer.client.writes import WriteObserver

if TYPE_CHECKING:
    from kubernetes_asyncio.client import Configuration

TokenSource = Callable[[], Awaitable[tuple[str, float]]]
"""Gives a bearer token and the seconds for which it is valid."""


def _check_user_agent(user_agent: str) -> None:
    if not user_agent or not user_agent.isprintable():
        raise ValueError(f"{user_agent!r} is not a valid user agent")


class BaseClient:
    _open: Callable[[], Awaitable[Transport]] | None = None
    """This opens the transport. It is None for a client that was derived from another."""
    _opened: Transport | None = None
    _resolver: discovery.Resolver
    _observer: WriteObserver | None = None

    def __init__(self) -> None:
        raise TypeError("use `async with Client.connect(...) as client`")

    @classmethod
    def connect(
        cls,
        *,
        kubeconfig: str | os.PathLike[str] | None = None,
        context: str | None = None,
        configuration: "Configuration | None" = None,
        qps: float | None = 20,
        burst: int = 30,
        timeout: float = 65,
        user_agent: str = "pyinformer",
        server: str | None = None,
    ) -> Self:
        """A client to open with `async with`, which may end in another task than it began in.

        Credentials come from `configuration` or `kubeconfig` if given, else from KUBECONFIG,
        ~/.kube/config or the pod's service account. `qps=None` lifts the rate limit. `timeout`
        is the most seconds that a request may take; the default outlasts the server's own limit,
        so a slow webhook gets all its time. `server` replaces the address found there.
        """
        if configuration is not None and (kubeconfig or context):
            raise ValueError("give either a configuration or a kubeconfig and context, not both")
        if not 0 < timeout < 1e9:
            raise ValueError("the timeout must be a positive number of seconds")

        throttle = None if qps is None else Throttle(qps, burst)
        _check_user_agent(user_agent)

        async def open_transport() -> Transport:
            if configuration is not None:
                source = interop.from_configuration(configuration, server)
            else:
                source = await in_own_thread(sources.find_source, kubeconfig, context, server)
            endpoint, credentials = source.endpoint, Credentials(source.load_identity)
            await credentials.current()
            return Transport(Connections(endpoint), credentials, throttle, user_agent, timeout)

        client = object.__new__(cls)
        client._open, client._resolver = open_transport, discovery.Resolver()
        return client

    def _view(self, transport: Transport | None, observer: WriteObserver | None) -> Self:
        """A client that sends through `transport`, and shares what this one has discovered."""
        view = object.__new__(type(self))
        view._opened, view._resolver, view._observer = transport, self._resolver, observer
        return view

    async def __aenter__(self) -> Self:
        if self._open is None:
            raise RuntimeError("a derived client opens and closes with the one it came from")
        if self._opened is not None:
            raise RuntimeError("this client is already open")
        self._opened = await self._open()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        transport, self._opened = self._opened, None
        if transport is not None:
            await transport.connections.close()

    @property
    def _transport(self) -> Transport:
        if self._opened is None or self._opened.connections.requests.is_closed:
            raise RuntimeError("this client is not open; use `async with Client.connect(...)`")
        return self._opened

    @property
    def server(self) -> str:
        """The API server's URL."""
        return self._transport.connections.endpoint.server

    @property
    def ca_file(self) -> Path | None:
        """The file of the CA that verifies the server, or None if the system's CAs do."""
        name = self._transport.connections.endpoint.ca_file
        return Path(name) if name else None

    @property
    def namespace(self) -> str:
        """The context's or the pod's namespace.

        A request that names no namespace goes there, except that the client of a reconcile, a
        daemon, a task or a webhook refuses it.
        """
        return self._transport.connections.endpoint.namespace

    def derive(
        self,
        *,
        user_agent: str | None = None,
        token: TokenSource | None = None,
        qps: float | None = None,
        burst: int = 30,
    ) -> Self:
        """A client with a rate limit and a share of connections of its own. It needs no closing.

        Its limit is as high as this client's, unless `qps` is given, which goes with `burst`.
        With `token` it has another identity: it presents that token alone, and calls `token`
        again before it expires and after a 401.
        """
        transport = self._transport
        endpoint, credentials = transport.connections.endpoint, transport.credentials
        if token is not None:

            async def load() -> Identity:
                try:
                    bearer, lifetime = await token()
                except Exception as error:
                    # A NotFound from here must not look like one about the caller's object.
                    raise ConfigError(f"cannot get a token: {error}") from error
                tls = await in_own_thread(endpoint.tls)
                return Identity(tls, f"Bearer {bearer}", lifetime=lifetime)

            credentials = Credentials(load)
        user_agent = user_agent or transport.user_agent
        _check_user_agent(user_agent)
        same_limit = transport.throttle and transport.throttle.with_same_limits()
        derived = replace(
            transport,
            credentials=credentials,
            throttle=same_limit if qps is None else Throttle(qps, burst),
            share=ConnectionShare(),
            user_agent=user_agent,
        )
        return self._view(derived, self._observer)

    def read_only(self, on_write: Callable[[ReadOnlyError], None] | None = None) -> Self:
        """This client, except that it only reads, as does any client derived from it.

        Any request but a GET raises `ReadOnlyError`, a dry run too, as do `exec` and
        `port_forward`. `on_write` gets that error first, in the caller's task.
        """
        transport = self._transport
        guarded = replace(transport, read_only="strictly", on_write=on_write or transport.on_write)
        return self._view(guarded, self._observer)

    async def lend_configuration(self) -> "Configuration":
        """This client's credentials for kubernetes_asyncio.

        The token in it stays fresh for as long as this client is open.
        """
        transport = self._transport
        if transport.read_only:
            raise ConfigError(
                "kubernetes_asyncio cannot be kept from writing; lend from a client that may write"
            )
        lent: Configuration = await interop.lend_configuration(
            transport.connections.endpoint, transport.credentials
        )
        return lent

    async def discover(self) -> discovery.Discovery:
        """Every kind that the server serves now. A broken API group is reported, not raised."""
        return await discovery.discover(self._transport)

    async def request(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, Any] | None = None,
        body: bytes | None = None,
    ) -> bytes:
        """Any other request, such as `GET /version`. `body` is JSON."""
        if not path.startswith("/"):
            raise ValueError(f"the path {path!r} must start with '/'")
        if not (method.isascii() and method.isalpha()):
            raise ValueError(f"{method!r} is not an HTTP method")
        return await self._transport.request(
            method.upper(), quote(path, safe="/:@"), query, body, accept="application/json, */*"
        )
