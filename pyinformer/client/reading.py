"""Reading a collection page by page, and watching it."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from typing import Generic, TypeVar

from pyinformer._async.own_threads import in_own_thread
from pyinformer._async.pacing import Pacer
from pyinformer.api import DecodeError, FieldSelector, PartialObjectMetadata, Resource, Selector
from pyinformer.api.field_selectors import FieldSelectorLike
from pyinformer.api.selectors import SelectorLike
from pyinformer.api.wire import decoder_for
from pyinformer.client.discovery import locate
from pyinformer.client.errors import ApiError
from pyinformer.client.http.transport import JSON, Query, Transport
from pyinformer.client.http.watch import WatchStream
from pyinformer.client.paths import resource_path

T = TypeVar("T", bound=Resource)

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


def names_shard_selector(error: ApiError) -> bool:
    """The server gives no code or reason of its own for a shard selector that it cannot read."""
    return "shard selector" in str(error)


async def read_pages(
    transport: Transport,
    kind: type[T],
    namespace: str | None,
    selected: Query,
    page_size: int,
    managed_fields: bool,
    on_unreadable: Callable[[DecodeError], None] | None = None,
    first_page_size: int | None = None,
) -> AsyncGenerator[ObjectList[T], None]:
    """With `on_unreadable`, an item that cannot be read is reported there and left out."""
    path = resource_path(*await locate(transport, kind, namespace, everywhere=True))
    query, limit = dict(selected), min(page_size, first_page_size or page_size)
    decoder = decoder_for(kind, managed_fields, transport.hooks.own_managers)
    accept = accept_header(kind, "List")
    while True:
        max_bytes = _MAX_PAGE_BYTES if limit > 1 else None
        reply = await transport.request(
            "GET",
            path,
            {**query, "limit": limit},
            accept=accept,
            max_bytes=max_bytes,
            is_bulk="continue" in query,
        )
        if len(reply) == max_bytes:
            limit = max(1, limit // 8)
            continue
        pacer = Pacer()
        metadata, items = decoder.ordinary_page(reply) or await in_own_thread(decoder.page, reply)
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
        if transport.hooks.on_read is not None:
            for obj in page:
                transport.hooks.on_read(obj)
        yield page
        if not metadata.continue_:
            return
        query["continue"] = metadata.continue_
        limit = min(page_size, max(1, limit * _MAX_PAGE_BYTES // (2 * len(reply))))


@asynccontextmanager
async def open_watch(
    transport: Transport,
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
    path = resource_path(*await locate(transport, kind, namespace, everywhere=True))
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
    decoder = decoder_for(kind, managed_fields, transport.hooks.own_managers)
    response = await transport.stream(path, query, accept_header(kind), read_timeout)
    try:
        yield WatchStream(response, decoder.event, path, existing)
    finally:
        response.close()
