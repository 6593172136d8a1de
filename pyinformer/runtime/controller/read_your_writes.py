"""Read-your-own-writes: what a cache must show before a key is reconciled again."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from functools import partial
from typing import Any

from pyinformer.api import Resource
from pyinformer.cache import SharedInformer
from pyinformer.cache.waiters import version_number
from pyinformer.client import Conflict, KubernetesError, NotFound
from pyinformer.client.writes import Write
from pyinformer.runtime.cluster.catch_up import catch_up

Informer = SharedInformer[Any]
Wait = Callable[[], Awaitable[object]]

# How long the watch gets to explain a conflict before the server is asked.
_CONFLICT_PATIENCE = 1.0


def waits_for(writes: Iterable[Write], informers: Iterable[Informer]) -> list[Wait]:
    """What to await, one after the other, until `informers` have seen `writes`."""
    waits: list[Wait] = []
    for informer in informers:
        scope = informer._scope
        kind = scope.kind.resource_type
        relevant = [
            write
            for write in writes
            if (write.resource_type.kind, write.resource_type.group) == (kind.kind, kind.group)
            and scope.covers_namespace(write.namespace)
        ]
        waits += _waits_of(informer, relevant)
    return waits


def _waits_of(informer: Informer, writes: list[Write]) -> Iterator[Wait]:
    newest = 0
    per_object: list[Wait] = []
    unsure: dict[str, set[str | None]] = {}
    for write in writes:
        key = write.key
        cached = informer.store.get(key)
        if _needs_consistent_read(write, cached):
            unsure.setdefault(write.namespace, set()).add(write.name)
        elif isinstance(write.error, Conflict) and write.sent_version:
            per_object.append(partial(_outgrow_conflict, informer, key, write))
        elif (condition := _condition(write, informer, cached)) is not None:
            per_object.append(partial(informer.wait_for, key, condition))
        elif write.reply is not None:
            newest = max(newest, version_number(write.reply.resource_version))
    if newest > version_number(informer.store.resource_version):
        yield partial(informer.wait_for_version, str(newest))
    # Only now, or an object that the cache has yet to hear of would pass for deleted.
    yield from per_object
    for namespace, names in unsure.items():
        yield partial(catch_up, informer, namespace, names.pop() if len(names) == 1 else None)


def _needs_consistent_read(write: Write, cached: Resource | None) -> bool:
    """Whether the outcome is unknown, or the reply does not tell what to look for."""
    if write.verb == "delete" and isinstance(write.error, NotFound) and not write.uid:
        return cached is not None  # It is stale, or else it was created since.
    if isinstance(write.error, KubernetesError):
        return write.error.outcome_unknown
    if write.error is not None or write.verb == "delete_collection":
        return True
    reply = write.reply
    # An eviction or a binding is answered with no version; a token changes nothing.
    return reply is not None and not reply.resource_version and write.subresource != "token"


def _condition(
    write: Write, informer: Informer, cached: Resource | None
) -> Callable[[Resource | None], bool] | None:
    """What the cached object must be like, where the store's version cannot tell."""
    reply, uid = write.reply, write.uid or (cached.uid if cached else "")
    if write.verb == "delete" and (write.error is None or isinstance(write.error, NotFound)):
        return lambda obj: obj is None or obj.uid != uid or bool(obj.metadata.deletion_timestamp)
    if reply is None or reply.resource_type.kind != write.resource_type.kind:
        return None
    written = version_number(reply.resource_version)
    if _may_be_gone(reply):
        # Removing the last finalizer deletes the object, and the reply keeps the old version.
        return lambda obj: (
            obj is None
            or obj.uid != reply.uid
            or (not obj.metadata.finalizers and version_number(obj.resource_version) >= written)
        )
    if not informer._scope.selects(reply):
        # The watch says nothing of it, unless this write took it out of the selection.
        return lambda obj: obj is None or version_number(obj.resource_version) >= written
    return None


def _may_be_gone(reply: Resource) -> bool:
    return bool(reply.metadata.deletion_timestamp) and not reply.metadata.finalizers


async def _outgrow_conflict(informer: Informer, key: str, write: Write) -> None:
    """While the cache is behind someone else's write, another try would fail the same way."""
    sent = version_number(write.sent_version)
    try:
        async with asyncio.timeout(_CONFLICT_PATIENCE):
            await informer.wait_for(
                key, lambda obj: obj is None or version_number(obj.resource_version) > sent
            )
    except TimeoutError:
        # There may be no newer version: a quota or a webhook can answer 409 too.
        await catch_up(informer, write.namespace, write.name)
