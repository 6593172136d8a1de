"""The `Client` class. The modules beside this one hold the longer bodies of its verbs."""

import os
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar
from urllib.parse import quote

from msgspec import structs

from pyinformer._async.own_threads import in_own_thread
from pyinformer.api import FieldSelector, Resource, Selector
from pyinformer.api.field_selectors import FieldSelectorLike
from pyinformer.api.selectors import EVERYTHING, SelectorLike, narrowing
from pyinformer.api.wire import decoder_for
from pyinformer.client import go_yaml
from pyinformer.client.auth import interop, sources
from pyinformer.client.auth.credentials import Credentials, Identity
from pyinformer.client.discovery import Discovery, discover, locate
from pyinformer.client.errors import ConfigError, Gone, ReadOnlyError
from pyinformer.client.http.limits import ConnectionShare, Throttle
from pyinformer.client.http.pool import Connections
from pyinformer.client.http.transport import Query, Transport, encode_query
from pyinformer.client.http.watch import WatchStream
from pyinformer.client.paths import resource_path
from pyinformer.client.reading import ObjectList, accept_header, open_watch, read_pages, selection
from pyinformer.client.streams.exec import ExecResult, run_command
from pyinformer.client.streams.logs import read_lines
from pyinformer.client.streams.pods import PodTarget
from pyinformer.client.streams.port_forward import listen
from pyinformer.client.writing import (
    APPLY,
    Patch,
    PatchType,
    Propagation,
    Subresource,
    Target,
    apply_query,
    delete_options,
    encoded_patch,
    full_body,
)

if TYPE_CHECKING:
    from kubernetes_asyncio.client import Configuration

T = TypeVar("T", bound=Resource)

TokenSource = Callable[[], Awaitable[tuple[str, float]]]
"""Gives a bearer token and the seconds for which it is valid."""

_LIST_ATTEMPTS = 3


def _check_user_agent(user_agent: str) -> None:
    if not user_agent or not user_agent.isprintable():
        raise ValueError(f"{user_agent!r} is not a valid user agent")


class Client:
    """Talks to one API server. Safe to share between the tasks of one event loop.

    A request is sent again only where that cannot apply it twice: once after a 401, after a 429
    with Retry-After, and for a read after a 5xx with Retry-After. For any other failure, the
    error's `outcome_unknown` tells whether a write may have been applied.
    """

    _open: Callable[[], Awaitable[Transport]] | None = None
    """This opens the transport. It is None for a client that was derived from another."""
    _opened: Transport | None = None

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
        client._open = open_transport
        return client

    @classmethod
    def over(cls, transport: Transport) -> Self:
        """Internal: a client that sends through `transport`, which is open and is not its own."""
        client = object.__new__(cls)
        client._opened = transport
        return client

    def with_hooks(self, **hooks: Any) -> Self:
        """Internal: this client with these fields of `Hooks` changed. Its limits are shared."""
        transport = self._opened or self.transport
        return self.over(
            structs.replace(transport, hooks=structs.replace(transport.hooks, **hooks))
        )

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
    def transport(self) -> Transport:
        """Internal: what the client sends through, with its hooks."""
        if self._opened is None or self._opened.connections.requests.is_closed:
            raise RuntimeError("this client is not open; use `async with Client.connect(...)`")
        return self._opened

    @property
    def server(self) -> str:
        """The API server's URL."""
        return self.transport.connections.endpoint.server

    @property
    def ca_file(self) -> Path | None:
        """The file of the CA that verifies the server, or None if the system's CAs do."""
        name = self.transport.connections.endpoint.ca_file
        return Path(name) if name else None

    @property
    def namespace(self) -> str:
        """The context's or the pod's namespace.

        A request that names no namespace goes there, except that the client of a reconcile, a
        daemon, a task or a webhook refuses it.
        """
        return self.transport.connections.endpoint.namespace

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
        transport = self.transport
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
        derived = structs.replace(
            transport,
            credentials=credentials,
            throttle=same_limit if qps is None else Throttle(qps, burst),
            share=ConnectionShare(),
            user_agent=user_agent,
        )
        return self.over(derived)

    def read_only(self, on_write: Callable[[ReadOnlyError], None] | None = None) -> Self:
        """This client, except that it only reads, as does any client derived from it.

        Any request but a GET raises `ReadOnlyError`, a dry run too, as do `exec` and
        `port_forward`. `on_write` gets that error first, in the caller's task.
        """
        on_refusal = on_write or self.transport.hooks.on_refusal
        return self.with_hooks(read_only="strictly", on_refusal=on_refusal, stand_in=None)

    async def lend_configuration(self) -> "Configuration":
        """This client's credentials for kubernetes_asyncio.

        The token in it stays fresh for as long as this client is open.
        """
        transport = self.transport
        if transport.hooks.read_only:
            raise ConfigError(
                "kubernetes_asyncio cannot be kept from writing; lend from a client that may write"
            )
        lent: Configuration = await interop.lend_configuration(
            transport.connections.endpoint, transport.credentials
        )
        return lent

    async def discover(self) -> Discovery:
        """Every kind that the server serves now. A broken API group is reported, not raised."""
        return await discover(self.transport)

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
        return await self.transport.request(
            method.upper(), quote(path, safe="/:@"), query, body, accept="application/json, */*"
        )

    async def get(
        self,
        kind: type[T],
        name: str,
        *,
        namespace: str | None = None,
        managed_fields: bool = False,
    ) -> T:
        """Reads the object from the server. Raises `NotFound` if there is none."""
        transport = self.transport
        path = resource_path(*await locate(transport, kind, namespace), name or "")
        reply = await transport.request("GET", path, accept=accept_header(kind))
        obj = decoder_for(kind, managed_fields).object(reply)
        if transport.hooks.on_read is not None:
            transport.hooks.on_read(obj)
        return obj

    def pages(
        self,
        kind: type[T],
        *,
        namespace: str | None = None,
        selector: SelectorLike = "",
        field_selector: FieldSelectorLike = "",
        page_size: int = 500,
        managed_fields: bool = False,
    ) -> AsyncGenerator[ObjectList[T], None]:
        """One consistent snapshot, page by page; of all namespaces unless one is named.

        Pages of large objects are shorter than `page_size`. Raises `Gone` if the snapshot expires
        on the way.
        """
        selected = selection(selector, field_selector)
        return read_pages(self.transport, kind, namespace, selected, page_size, managed_fields)

    async def list(
        self,
        kind: type[T],
        *,
        namespace: str | None = None,
        selector: SelectorLike = "",
        field_selector: FieldSelectorLike = "",
        page_size: int = 500,
        managed_fields: bool = False,
    ) -> ObjectList[T]:
        """All of `pages` in one list. It starts over if the snapshot expires."""
        attempts, selected = 0, selection(selector, field_selector)
        while True:
            found = ObjectList[T]()
            pages = read_pages(self.transport, kind, namespace, selected, page_size, managed_fields)
            try:
                async for page in pages:
                    found += page
                    found.resource_version = page.resource_version
                return found
            except Gone:
                if (attempts := attempts + 1) == _LIST_ATTEMPTS:
                    raise

    @asynccontextmanager
    async def watch(
        self,
        kind: type[T],
        *,
        namespace: str | None = None,
        selector: SelectorLike = "",
        field_selector: FieldSelectorLike = "",
        resource_version: str = "",
        timeout_seconds: int = 60,
        bookmarks: bool = False,
        send_initial_events: bool = False,
        managed_fields: bool = False,
    ) -> AsyncIterator[WatchStream[T]]:
        """One watch connection, which the server ends after `timeout_seconds`.

        Without a `resource_version` it lists first, and begins with an ADDED event per object.
        `send_initial_events` asks for a streaming list, whose end a bookmark marks.
        """
        if timeout_seconds < 1:
            raise ValueError("timeout_seconds must be at least 1")
        existing = ObjectList[T]()
        if not resource_version and not send_initial_events:
            # The server's own initial list fails for a quiet kind if etcd cannot report progress.
            existing = await self.list(
                kind,
                namespace=namespace,
                selector=selector,
                field_selector=field_selector,
                managed_fields=managed_fields,
            )
            resource_version = existing.resource_version
        async with open_watch(
            self.transport,
            kind,
            namespace,
            selection(selector, field_selector),
            resource_version=resource_version,
            timeout_seconds=timeout_seconds,
            bookmarks=bookmarks,
            send_initial_events=send_initial_events,
            managed_fields=managed_fields,
            existing=existing,
        ) as stream:
            yield stream

    async def create(self, obj: T, *, dry_run: bool = False) -> T:
        """Returns the object as it was stored. Raises `AlreadyExists` if its name is taken."""
        target = Target(self.transport, type(obj), obj.namespace, obj.name or None)
        decode = decoder_for(type(obj)).object
        return await target.write("create", full_body(obj), decode, dry_run, whole=obj)

    async def replace(self, obj: T, *, subresource: str | None = None, dry_run: bool = False) -> T:
        """PUT. Raises `Conflict` if the object has changed since `obj` was read."""
        return await Target(self.transport, type(obj), obj.namespace, obj.name, subresource).write(
            "replace",
            full_body(obj),
            decoder_for(type(obj)).object,
            dry_run,
            whole=obj if subresource is None else None,
            uid=obj.uid,
            sent_version=obj.resource_version,
        )

    async def patch(
        self,
        kind: type[T],
        name: str,
        patch: Patch,
        *,
        namespace: str | None = None,
        type: PatchType = "merge",
        subresource: str | None = None,
        dry_run: bool = False,
    ) -> T:
        """The patch may name a field as on the wire or as in Python, and hold typed values."""
        target = Target(self.transport, kind, namespace, name, subresource)
        body, content_type = encoded_patch(kind, patch, type)
        decode = decoder_for(kind).object
        return await target.write("patch", body, decode, dry_run, content_type=content_type)

    async def apply(
        self,
        obj: T,
        *,
        field_manager: str,
        force: bool = False,
        subresource: str | None = None,
        dry_run: bool = False,
    ) -> T:
        """Server-side apply of the fields that are set in `obj`."""
        return await Target(self.transport, type(obj), obj.namespace, obj.name, subresource).write(
            "patch",
            go_yaml.from_json(full_body(obj)),
            decoder_for(type(obj)).object,
            dry_run,
            whole=obj,
            query=apply_query(field_manager, force),
            content_type=APPLY,
        )

    async def delete(
        self,
        kind: type[Resource],
        name: str,
        *,
        namespace: str | None = None,
        uid: str | None = None,
        resource_version: str | None = None,
        propagation: Propagation | None = None,
        grace_period_seconds: int | None = None,
        dry_run: bool = False,
    ) -> None:
        """`uid` and `resource_version` are preconditions: a mismatch raises `Conflict`.

        As with kubectl, the object's dependents go too, unless `propagation` says otherwise.
        """
        if uid == "" or resource_version == "":
            raise ValueError("a precondition is empty; take it from an object that the server sent")
        located, _ = await locate(self.transport, kind, namespace)
        await Target(self.transport, kind, namespace, name).write(
            "delete",
            delete_options(
                located, propagation, grace_period_seconds, dry_run, uid, resource_version
            ),
            lambda _: None,
            dry_run,
            uid=uid or "",
            sent_version=resource_version or "",
        )

    async def delete_collection(
        self,
        kind: type[Resource],
        *,
        namespace: str | None = None,
        selector: SelectorLike = EVERYTHING,
        field_selector: FieldSelectorLike = EVERYTHING,
        propagation: Propagation | None = None,
        grace_period_seconds: int | None = None,
        dry_run: bool = False,
    ) -> None:
        """Deletes what matches in one namespace, or all that is there if no selector is given.

        A selector that is given but empty raises `ValueError`, as does a namespace for a kind that
        has none, since either would delete more than the call seems to say.
        """
        labels = narrowing(Selector, selector, "selector")
        fields = narrowing(FieldSelector, field_selector, "field_selector")
        resolved, _ = await locate(self.transport, kind, namespace)
        if namespace and not resolved.namespaced:
            raise ValueError(f"a {resolved.kind} is in no namespace; omit namespace= to mean all")
        await Target(self.transport, kind, namespace, None).write(
            "delete_collection",
            delete_options(resolved, propagation, grace_period_seconds, dry_run),
            lambda _: None,
            dry_run,
            query=encode_query(selection(labels, fields)),
        )

    def subresource(
        self, kind: type[Resource], name: str, subresource: str, *, namespace: str | None = None
    ) -> Subresource:
        """A subresource whose body is of another kind: `scale`, `eviction`, `binding`, `token`.

        For one that takes the object itself, like `status`, the verbs have `subresource=`.
        """
        return Subresource(Target(self.transport, kind, namespace, name, subresource))

    def logs(
        self,
        pod: Resource | str,
        *,
        namespace: str | None = None,
        container: str | None = None,
        follow: bool = False,
        previous: bool = False,
        tail_lines: int | None = None,
        since_seconds: int | None = None,
        since_time: datetime | None = None,
        timestamps: bool = False,
        limit_bytes: int | None = None,
    ) -> AsyncGenerator[str, None]:
        """The lines of a container's log, without their newlines.

        With `follow` it goes on until the container ends, and does not reconnect. Bytes that are
        not UTF-8 become U+FFFD. A line over 16 MiB raises `OutputTooLarge`.
        """
        target = PodTarget(self.transport, pod, namespace)
        if since_time is not None and since_time.utcoffset() is None:
            raise ValueError("since_time needs a time zone")
        query: Query = {
            "follow": "true" if follow else None,
            "previous": "true" if previous else None,
            "tailLines": tail_lines,
            "sinceSeconds": since_seconds,
            "sinceTime": since_time.astimezone(UTC).isoformat() if since_time else None,
            "timestamps": "true" if timestamps else None,
            "limitBytes": limit_bytes,
        }
        return read_lines(target, container, query)

    async def exec(
        self,
        pod: Resource | str,
        command: Sequence[str],
        *,
        namespace: str | None = None,
        container: str | None = None,
        stdin: bytes | str = b"",
        max_bytes: int = 16 * 1024 * 1024,
    ) -> ExecResult:
        """Runs a command to its end, with no shell and no terminal. This counts as a write.

        A non-zero exit code is no error. More than `max_bytes` of stdout and stderr together
        raises `OutputTooLarge`. There is no timeout once the command has started. Cancelling
        closes the connection, but Kubernetes may leave the command running.
        """
        target = PodTarget(self.transport, pod, namespace)
        return await run_command(target, container, command, stdin, max_bytes)

    @asynccontextmanager
    async def port_forward(
        self, pod: Resource | str, port: int, *, namespace: str | None = None, local_port: int = 0
    ) -> AsyncIterator[tuple[str, int]]:
        """Yields a host and a port on loopback that lead to the pod's. This counts as a write.

        A missing pod or permission raises at once. A connection that fails later is closed, and
        the cause is logged. Leaving the block cuts the connections that are still open.
        """
        async with listen(PodTarget(self.transport, pod, namespace), port, local_port) as address:
            yield address
