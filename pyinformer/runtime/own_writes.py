"""Read-your-own-writes: what a cache must show before a key is reconciled again."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Iterator
from functools import partial
from typing import Any

from pyinformer.api import DecodeError, Resource
from pyinformer.cache import SharedInformer
from pyinformer.cache.waiters import version_number
from pyinformer.client import Conflict, KubernetesError, NotFound
from pyinformer.client.writes import Write

log = logging.getLogger("pyinformer.runtime")

Informer = SharedInformer[Any]
Wait = Callable[[], Awaitable[object]]

_LONGEST_RETRY = 10.0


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
    unsure: dict[str, set[str | None]] = {}
    for write in writes:
        key = f"{write.namespace}/{write.name}" if write.namespace else write.name or ""
        if _needs_consistent_read(write):
            unsure.setdefault(write.namespace, set()).add(write.name)
        elif (condition := _condition(write, informer, informer.store.get(key))) is not None:
            yield partial(informer.wait_for, key, condition)
        elif write.reply is not None:
            newest = max(newest, version_number(write.reply.resource_version))
    if newest > version_number(informer.store.resource_version):
        yield partial(informer.wait_for_version, str(newest))
    for namespace, names in unsure.items():
        yield partial(_catch_up, informer, namespace, names.pop() if len(names) == 1 else None)


def _needs_consistent_read(write: Write) -> bool:
    """Whether the outcome is unknown, or the reply does not tell what to look for."""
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
    if isinstance(write.error, Conflict) and write.sent_version:
        # The cache is behind someone else's write, so another try now would fail the same way.
        return lambda obj: obj is None or obj.resource_version != write.sent_version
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


async def _catch_up(informer: Informer, namespace: str, name: str | None) -> None:
    delay = 0.1
    while True:
        try:
            return await informer.catch_up(namespace=namespace or None, name=name)
        except (KubernetesError, DecodeError) as error:
            log.debug("cannot yet tell whether %s is fresh: %s", informer, error)
        await asyncio.sleep(delay)
        delay = min(2 * delay, _LONGEST_RETRY)
