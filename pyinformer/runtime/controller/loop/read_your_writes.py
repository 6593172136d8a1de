"""Read-your-writes: a reconcile never acts on a cache that lacks its key's earlier writes.

Within a reconcile, its `WriteLog` gives the objects as it last wrote them. After it, `Holds` keeps
the key from the workers until the informers show those writes. This file tells what to wait for.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from functools import partial
from typing import Any

from pyinformer.api import Resource
from pyinformer.api.internal import is_terminating
from pyinformer.cache import SharedInformer
from pyinformer.cache.informer import Informer
from pyinformer.cache.waiters import version_number
from pyinformer.client import Conflict, KubernetesError, NotFound
from pyinformer.client.writes import Write
from pyinformer.runtime.cluster.catch_up import catch_up

Wait = Callable[[], Awaitable[object]]

_CONFLICT_TIMEOUT = 1.0
"""How long the watch gets to deliver the write behind a conflict, before the server is asked."""


class ForVersion:
    """A wait until an informer has reached a version. With `instead`, calling it awaits that."""

    __slots__ = ("_has_relisted", "_informer", "_instead", "_version")

    def __init__(
        self, informer: SharedInformer[Any], version: int, instead: Wait | None = None
    ) -> None:
        self._informer, self._version, self._instead = informer, version, instead
        self._has_relisted = informer.history.relisted_since_now()

    def future(self) -> asyncio.Future[None] | None:
        """The wait in a form that needs no task, or None if it is over."""
        return None if self._has_relisted() else self._informer.future_for_version(self._version)

    async def __call__(self) -> None:
        if self._instead is not None:
            await self._instead()
        elif not self._has_relisted():
            await self._informer.wait_for_version(str(self._version))


def waits_for(writes: Iterable[Write], informers: Iterable[Informer[Any]]) -> list[Wait]:
    """What to await, one after the other, until `informers` have seen `writes`."""
    waits: list[Wait] = []
    namespaces = {write.namespace for write in writes}
    for informer in informers:
        for member in informer.members_for(namespaces):
            scope = member.scope
            kind = scope.kind.resource_type
            relevant = [
                write
                for write in writes
                if (write.resource_type.kind, write.resource_type.group) == (kind.kind, kind.group)
                and scope.covers_namespace(write.namespace)
            ]
            if relevant:
                waits += _waits_of(member, relevant)
    return waits


def _waits_of(informer: SharedInformer[Any], writes: list[Write]) -> Iterator[Wait]:
    newest = 0
    per_object: list[Wait] = []
    to_list: dict[str, set[str | None]] = {}
    for write in writes:
        key = write.key
        cached = informer.store.get(key)
        if _needs_consistent_read(write, informer, cached):
            to_list.setdefault(write.namespace, set()).add(write.name)
        elif isinstance(write.error, Conflict) and write.sent_version:
            per_object.append(partial(_wait_out_conflict, informer, key, write))
        elif (condition := _condition(write, informer, cached)) is not None:
            has_relisted = informer.history.relisted_since_now()
            per_object.append(partial(_wait_for_object, informer, key, condition, has_relisted))
        elif write.reply is not None:
            newest = max(newest, version_number(write.reply.resource_version))
    if newest > version_number(informer.store.resource_version):
        yield ForVersion(informer, newest)
    # These come after the version. Before it, an object not yet cached would pass for deleted.
    yield from per_object
    for namespace, names in to_list.items():
        yield partial(catch_up, informer, namespace, names.pop() if len(names) == 1 else None)


async def _wait_for_object(
    informer: SharedInformer[Any],
    key: str,
    condition: Callable[[Resource | None], bool],
    has_relisted: Callable[[], bool],
) -> None:
    """A later list shows the write, unless a restore of etcd has undone it for good."""
    await informer.wait_for(key, lambda obj: condition(obj) or has_relisted())


def _needs_consistent_read(
    write: Write, informer: SharedInformer[Any], cached: Resource | None
) -> bool:
    """Whether the outcome is unknown, or the reply does not tell what to look for."""
    if write.verb == "delete" and isinstance(write.error, NotFound) and not write.uid:
        return cached is not None  # The cached object is stale, or was created since.
    if isinstance(write.error, KubernetesError):
        return write.error.outcome_unknown
    if write.error is not None or write.verb == "delete_collection":
        return True
    if (reply := write.reply) is None or write.subresource == "token":  # That changes nothing.
        return False
    if write.subresource == "scale" and (informer.scope.selector or informer.scope.field_selector):
        return True  # A Scale does not tell whether the watch will report its object.
    return not reply.resource_version  # An eviction or a binding is answered with no version.


def _condition(
    write: Write, informer: SharedInformer[Any], cached: Resource | None
) -> Callable[[Resource | None], bool] | None:
    """What the cached object must be like, where the store's version cannot tell."""
    reply, uid = write.reply, write.uid or (cached.uid if cached else "")
    if write.verb == "delete" and (write.error is None or _says_it_is_gone(write)):
        return lambda obj: obj is None or obj.uid != uid or is_terminating(obj)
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
    if not informer.scope.selects(reply):
        # The watch reports this write only if it took the object out of the selection.
        return lambda obj: obj is None or version_number(obj.resource_version) >= written
    return None


def _says_it_is_gone(write: Write) -> bool:
    """A webhook may refuse with a 404 too, which names no object."""
    details = write.error.status.details if isinstance(write.error, NotFound) else None
    return details is not None and details.name == write.name


def _may_be_gone(reply: Resource) -> bool:
    return is_terminating(reply) and not reply.metadata.finalizers


async def _wait_out_conflict(informer: SharedInformer[Any], key: str, write: Write) -> None:
    """Waits for the write that caused a conflict, since an earlier retry would conflict again."""
    sent = version_number(write.sent_version)
    try:
        async with asyncio.timeout(_CONFLICT_TIMEOUT):
            await informer.wait_for(
                key, lambda obj: obj is None or version_number(obj.resource_version) > sent
            )
    except TimeoutError:
        # There may be no newer version: a quota or a webhook can answer 409 too.
        await catch_up(informer, write.namespace, write.name)
