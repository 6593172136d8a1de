"""What the layers above need of a client beyond the public API. None of this is public."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import replace
from typing import TypeVar

from pyinformer.api import (
    DecodeError,
    FieldSelector,
    PartialObjectMetadata,
    Resource,
    ResourceType,
    Selector,
)
from pyinformer.client.auth.credentials import BorrowedCredentials
from pyinformer.client.client import Client
from pyinformer.client.discovery import Resolver
from pyinformer.client.errors import ApiError
from pyinformer.client.http.limits import ConnectionShare
from pyinformer.client.http.pool import Connections
from pyinformer.client.http.transport import Meter
from pyinformer.client.http.watch import WatchStream
from pyinformer.client.paths import resource_path
from pyinformer.client.reading import ObjectList, accept_header, selection
from pyinformer.client.writes import WriteObserver

T = TypeVar("T", bound=Resource)


def observed(client: Client, observer: WriteObserver) -> Client:
    """Returns a view of `client` that reports each of its writes to `observer`."""
    return client._view(client._opened, observer)


def metered(client: Client, meter: Meter, fence: Callable[[], None] | None = None) -> Client:
    """Returns a view of `client` that reports its requests to `meter`.

    `fence` is called just before each write, and may raise to keep it from being sent.
    """
    return client._view(replace(client._transport, meter=meter, fence=fence), client._observer)


def fenced(client: Client, fence: Callable[[], None]) -> Client:
    """`client`, with a further fence. The two share their rate limit."""
    inner = client._transport.fence

    def both() -> None:
        fence()
        if inner is not None:
            inner()

    return client._view(replace(client._transport, fence=both), client._observer)


def checking_owners(client: Client, check: Callable[[Resource], Awaitable[None]]) -> Client:
    """`client`, except that `check` may refuse to create, replace or apply an owned object."""
    return client._view(replace(client._transport, check_owners=check), client._observer)


def needing_namespaces(client: Client) -> Client:
    """`client`, except that it has no default namespace. Lists and watches still cover all."""
    return client._view(replace(client._transport, needs_namespace=True), client._observer)


def without_side_effects(client: Client) -> Client:
    """`client`, except that it sends only reads, reviews and dry runs."""
    read_only = client._transport.read_only or "for a webhook"
    return client._view(replace(client._transport, read_only=read_only), client._observer)


def keeping_managed_fields(client: Client, prefix: str) -> Client:
    """`client`, whose lists and watches keep the `managedFields` that name such a manager."""
    return client._view(replace(client._transport, own_managers=prefix), client._observer)


def unthrottled(client: Client) -> Client:
    """`client`, with no rate limit and a share of connections of its own."""
    transport = replace(client._transport, throttle=None, share=ConnectionShare())
    return client._view(transport, client._observer)


@asynccontextmanager
async def on_this_loop(client: Client, home: asyncio.AbstractEventLoop) -> AsyncIterator[Client]:
    """`client`, which belongs to the loop `home`, for use on another thread's loop.

    The result has no rate limit, and needs `home` only to renew its credentials.
    """
    transport = client._transport
    connections = Connections(transport.connections.endpoint)
    borrowed = replace(
        transport,
        connections=connections,
        credentials=BorrowedCredentials(transport.credentials, home),
        throttle=None,
        share=ConnectionShare(),
    )
    try:
        yield client._view(borrowed, None)
    finally:
        await connections.close()


async def locate(client: Client, obj: Resource) -> tuple[ResourceType, str]:
    """The kind of `obj` with its plural and scope, and the namespace that a write would go to."""
    return await client._locate(type(obj), obj.namespace)


async def look_up(client: Client, kind: ResourceType) -> ResourceType:
    """Asks the server now for the kind's plural and scope. Raises `KindNotServed`."""
    return await Resolver().resolve(client._transport, replace(kind, plural=None, namespaced=None))


def forget_discovery(client: Client, kind: ResourceType) -> None:
    """Makes the client ask for the kind's plural and scope again."""
    client._resolver.forget(kind)


async def create_from_json(client: Client, kind: ResourceType, namespace: str, body: bytes) -> None:
    """Creates an object without building a typed one or decoding the response."""
    await client._transport.request("POST", resource_path(kind, namespace), body=body)


async def table_of(client: Client, kind: ResourceType) -> bytes:
    """Lists one object of the kind as a `Table`, the form that kubectl prints."""
    accept = "application/json;as=Table;v=v1;g=meta.k8s.io"
    path = resource_path(kind, "")
    return await client._transport.request("GET", path, {"limit": 1}, accept=accept)


def readable_pages(
    client: Client,
    kind: type[T],
    *,
    namespace: str | None,
    selector: Selector,
    field_selector: FieldSelector,
    shard_selector: str,
    page_size: int,
    managed_fields: bool,
    on_unreadable: Callable[[DecodeError], None],
) -> AsyncGenerator[ObjectList[T], None]:
    """Like `client.pages`, but an item that cannot be read is reported and left out."""
    return client._pages(
        kind,
        namespace,
        selector,
        field_selector,
        page_size,
        managed_fields,
        on_unreadable,
        shard_selector,
    )


def watch_shards(
    client: Client,
    kind: type[T],
    *,
    namespace: str | None,
    selector: Selector,
    field_selector: FieldSelector,
    shard_selector: str,
    resource_version: str,
    timeout_seconds: int,
    send_initial_events: bool,
    managed_fields: bool,
) -> AbstractAsyncContextManager[WatchStream[T]]:
    """Like `client.watch` with bookmarks, but with a shard selector too, which may be empty."""
    return client._watch(
        kind,
        namespace,
        selection(selector, field_selector, shard_selector),
        resource_version=resource_version,
        timeout_seconds=timeout_seconds,
        bookmarks=True,
        send_initial_events=send_initial_events,
        managed_fields=managed_fields,
    )


def names_shard_selector(error: ApiError) -> bool:
    """The server gives no code or reason of its own for a shard selector that it cannot read."""
    return "shard selector" in str(error)


async def filters_by_shard(client: Client, kind: type[Resource], namespace: str | None) -> bool:
    """Asks whether the server heeds a shard selector for this kind, by sending an invalid one.

    A list is meant to confirm a valid one in its `shardInfo`, but those of custom kinds do not.
    """
    path = resource_path(*await client._locate(kind, namespace, everywhere=True))
    accept = accept_header(PartialObjectMetadata, "List")
    try:
        await client._transport.request(
            "GET", path, {"limit": 1, "shardSelector": "probe"}, accept=accept
        )
    except ApiError as error:
        if names_shard_selector(error):
            return True
        raise
    return False


async def read_batch(stream: WatchStream[T]) -> list[tuple[str, T]]:
    """The events of the next network chunk. The list is empty once the server ends the watch."""
    return await stream._read_batch()
