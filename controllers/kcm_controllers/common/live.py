"""Reads from the server, and writes that land although the cache is behind or ahead of it.

Each write is first sent with the cached resourceVersion. If the server accepts it, the cache was
right, and no read was needed. After a conflict, the decision is made again on a live read.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from kcm_controllers.common.writes import Propagation, delete, is_gone, unless_gone
from pyinformer import Client
from pyinformer.api import Resource
from pyinformer.client import Conflict, NotFound

T = TypeVar("T", bound=Resource)
R = TypeVar("R")

Read = Callable[[Client, Any], Awaitable[Any]]

_MAX_READS = 4


def deletion_of(obj: Resource) -> object:
    """Identifies one deletion, since an object that a restore brought back can be deleted again."""
    return obj.uid, obj.metadata.deletion_timestamp


async def get_named(client: Client, kind: type[T], name: str, namespace: str = "") -> T | None:
    """Returns the object of this name, or None if the server says that there is none."""
    try:
        return await client.get(kind, name, namespace=namespace)
    except NotFound as error:
        if is_gone(error, name):
            return None
        raise


async def get_live(client: Client, obj: T) -> T | None:
    """Returns `obj` as the server has it, or None if it is gone or has been replaced."""
    live = await get_named(client, type(obj), obj.name, obj.namespace)
    return live if live is not None and live.uid == obj.uid else None


async def list_live(client: Client, obj: T) -> T | None:
    """Does what `get_live` does, for a role that may list the kind but not get it."""
    named = {"metadata.name": obj.name}
    found = await client.list(type(obj), namespace=obj.namespace, field_selector=named)
    return next((live for live in found if live.uid == obj.uid), None)


async def retry_live(
    client: Client, obj: T, write: Callable[[T], Awaitable[R]], read: Read = get_live
) -> R | None:
    """Calls `write` with `obj`, and after each conflict with the live object.

    `write` makes its decision from its argument, and sends that one's resourceVersion. The result
    is None if the object is gone or has been replaced.
    """
    with unless_gone(obj):
        for _ in range(_MAX_READS):
            try:
                return await write(obj)
            except Conflict:
                if (live := await read(client, obj)) is None:
                    return None
                if live.resource_version == obj.resource_version:
                    raise  # The object has not changed, so admission has refused the write.
                obj = live
        return await write(obj)
    return None


async def update(
    client: Client,
    obj: T,
    change: Callable[[T], T],
    inputs: Callable[[T], object],
    subresource: str | None = None,
) -> T | None:
    """Writes `change(obj)`, even while others keep changing parts that the decision did not read.

    `inputs` picks the parts that it did read. The result is None if those have changed, or if the
    object is gone. The event of that change then brings the next reconcile.
    """

    async def write(base: T) -> T | None:
        if base is obj or inputs(base) == inputs(obj):
            return await client.replace(change(base), subresource=subresource)
        return None

    return await retry_live(client, obj, write)


async def write_if(
    client: Client,
    obj: T,
    holds: Callable[[T], object],
    write: Callable[[T, str | None], Awaitable[R]],
    read: Read = get_live,
) -> R | None:
    """Calls `write(obj, version)` for a cached object, provided that the server agrees with it.

    After a conflict, `holds` is asked about the live object. That one is written with no version,
    so that no other writer can keep the write from landing. The result is None if `holds` is false,
    or if the object is gone or has been replaced.
    """
    with unless_gone(obj):
        try:
            return await write(obj, obj.resource_version)
        except Conflict:
            live = await read(client, obj)
        if live is not None and holds(live):
            return await write(live, None)
    return None


async def delete_if(
    client: Client,
    obj: T,
    holds: Callable[[T], object],
    propagation: Propagation | None = None,
    read: Read = get_live,
) -> bool:
    """Deletes `obj` as `write_if` writes it, and returns whether it did."""
    send = partial(delete, client, propagation=propagation)
    return bool(await write_if(client, obj, holds, send, read))
