"""The verbs that read: get, list and watch."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from typing import Generic, TypeVar

from pyinformer._async.own_threads import in_own_thread
from pyinformer._async.pacing import Pacer
from pyinformer.api import (
    DecodeError,
    FieldSelector,
    PartialObjectMetadata,
    Resource,
    ResourceType,
    Selector,
)
from pyinformer.api.field_selectors import FieldSelectorLike
from pyinformer.api.selectors import SelectorLike
from pyinformer.api.wire import decoder_for
from pyinformer.client.base import BaseClient
from pyinformer.client.errors import Gone
from pyinformer.client.http.transport import JSON, Query
from pyinformer.client.http.watch import WatchStream
from pyinformer.client.paths import one_namespace, resource_path

T = TypeVar("T", bound=Resource)

_LIST_ATTEMPTS = 3
# A page is scanned in one go, and 500 of the largest objects would be 750 MB.
_MAX_PAGE_BYTES = 16 * 1024 * 1024
# A watch counts as dead once it has been silent for this many times its own timeout.
_SILENCE_FACTOR = 1.25


class ObjectList(list[T], Generic[T]):
    """Objects, and the version of the collection to start a watch from."""

    def __init__(self, objects: Iterable[T] = (), resource_version: str = "") -> None:
        super().__init__(objects)
        self.resource_version = resource_version


def accept_header(kind: type[Resource], suffix: str = "") -> str:
    if issubclass(kind, PartialObjectMetadata):
        return f"{JSON};as=PartialObjectMetadata{suffix};g=meta.k8s.io;v=v1,{JSON}"
    return JSON


def selection(
    selector: SelectorLike, field_selector: FieldSelectorLike, shard_selector: str = ""
) -> Query:
    return {
        "labelSelector": str(Selector(selector)),
        "fieldSelector": str(FieldSelector(field_selector)),
        "shardSelector": shard_selector,
    }


class ReadingClient(BaseClient):
    async def _locate(
        self, kind: type[Resource], namespace: str | None, *, everywhere: bool = False
    ) -> tuple[ResourceType, str]:
        """Resolve a kind, and settle which namespace the URL has, if any."""
        if not hasattr(kind, "resource_type"):
            raise TypeError(f"{kind!r} is not a kind; use a class like Pod, or Unstructured.of()")
        if namespace is not None and not isinstance(namespace, str):
            one_namespace(namespace)
        resolved = kind.resource_type
        if resolved.plural is None or resolved.namespaced is None:
            resolved = await self._resolver.resolve(self._transport, resolved)
        if not resolved.namespaced:
            return resolved, ""
        return resolved, namespace or ("" if everywhere else self._default_namespace(resolved))

    def _default_namespace(self, kind: ResourceType) -> str:
        if self._transport.needs_namespace:
            raise ValueError(
                f"this request for a {kind.kind} names no namespace; give namespace= to the call "
                "or the object's metadata, or namespace=ctx.client.namespace for the operator's own"
            )
        return self.namespace

    async def get(
        self,
        kind: type[T],
        name: str,
        *,
        namespace: str | None = None,
        managed_fields: bool = False,
    ) -> T:
        path = resource_path(*await self._locate(kind, namespace), name or "")
        with self._resolver.checking(kind.resource_type):
            reply = await self._transport.request("GET", path, accept=accept_header(kind))
        return decoder_for(kind, managed_fields).object(reply)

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
        return self._pages(kind, namespace, selector, field_selector, page_size, managed_fields)

    async def _pages(
        self,
        kind: type[T],
        namespace: str | None,
        selector: SelectorLike,
        field_selector: FieldSelectorLike,
        page_size: int,
        managed_fields: bool,
        on_unreadable: Callable[[DecodeError], None] | None = None,
        shard_selector: str = "",
    ) -> AsyncGenerator[ObjectList[T], None]:
        """With `on_unreadable`, an item that cannot be read is reported there and left out."""
        path = resource_path(*await self._locate(kind, namespace, everywhere=True))
        query, limit = dict(selection(selector, field_selector, shard_selector)), page_size
        decoder = decoder_for(kind, managed_fields, self._transport.own_managers)
        accept = accept_header(kind, "List")
        while True:
            max_bytes = _MAX_PAGE_BYTES if limit > 1 else None
            with self._resolver.checking(kind.resource_type):
                reply = await self._transport.request(
                    "GET", path, {**query, "limit": limit}, accept=accept, max_bytes=max_bytes
                )
            if len(reply) == max_bytes:
                limit = max(1, limit // 8)
                continue
            pacer = Pacer()
            metadata, items = decoder.ordinary_page(reply) or await in_own_thread(
                decoder.page, reply
            )
            page = ObjectList[T]((), metadata.resource_version)
            for item in items:
                if pacer.due():
                    await pacer.pause()
                try:
                    page.append(decoder.object(item))
                except DecodeError as error:
                    if on_unreadable is None:
                        raise
                    on_unreadable(error)
            yield page
            if not metadata.continue_:
                return
            query["continue"] = metadata.continue_
            limit = min(page_size, max(1, limit * _MAX_PAGE_BYTES // (2 * len(reply))))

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
        attempts = 0
        while True:
            found = ObjectList[T]()
            try:
                async for page in self.pages(
                    kind,
                    namespace=namespace,
                    selector=selector,
                    field_selector=field_selector,
                    page_size=page_size,
                    managed_fields=managed_fields,
                ):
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
        async with self._watch(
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

    @asynccontextmanager
    async def _watch(
        self,
        kind: type[T],
        namespace: str | None,
        selected: Query,
        *,
        resource_version: str,
        timeout_seconds: int,
        bookmarks: bool,
        send_initial_events: bool,
        managed_fields: bool,
        existing: Iterable[T] = (),
    ) -> AsyncIterator[WatchStream[T]]:
        path = resource_path(*await self._locate(kind, namespace, everywhere=True))
        query = {
            **selected,
            "watch": "true",
            "resourceVersion": resource_version,
            "timeoutSeconds": timeout_seconds,
            "allowWatchBookmarks": "true" if bookmarks or send_initial_events else None,
        }
        if send_initial_events:
            query |= {"sendInitialEvents": "true", "resourceVersionMatch": "NotOlderThan"}
        read_timeout = timeout_seconds * _SILENCE_FACTOR
        decoder = decoder_for(kind, managed_fields, self._transport.own_managers)
        with self._resolver.checking(kind.resource_type):
            response = await self._transport.stream(path, query, accept_header(kind), read_timeout)
        try:
            yield WatchStream(response, decoder.event, path, existing)
        finally:
            response.close()
