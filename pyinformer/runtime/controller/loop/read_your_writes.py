"""Read-your-writes: a reconcile never acts on a cache that lacks its key's earlier writes.

Within a reconcile, its `WriteLog` gives the objects as it last wrote them. After it, `Holds` keeps
the key from the workers until the informers show those writes.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import anyio

from pyinformer.api import Resource
from pyinformer.api.internal import is_terminating
from pyinformer.cache import InformerStopped, SharedInformer
from pyinformer.cache.informer import Informer
from pyinformer.cache.waiters import version_number
from pyinformer.client import Conflict, KubernetesError, NotFound
from pyinformer.client.writes import Write
from pyinformer.runtime.cluster.cache_gates import Trusted
from pyinformer.runtime.cluster.catch_up import catch_up
from pyinformer.runtime.cluster.gates import Permit
from pyinformer.runtime.controller.loop.own_objects import OwnObjects
from pyinformer.runtime.controller.loop.queue import MeteredQueue
from pyinformer.runtime.controller.loop.reconcile import Reconcile
from pyinformer.runtime.controller.services import Services
from pyinformer.runtime.controller.write_log import WriteLog
from pyinformer.runtime.observe.logs import working_on
from pyinformer.runtime.observe.trace import Cause

Wait = Callable[[], Awaitable[object]]

_CONFLICT_TIMEOUT = 1.0
"""How long the watch gets to deliver the write behind a conflict, before the server is asked."""
_RETRY_SECONDS = 2


class Holds:
    """Keeps keys from the workers until the informers show their last reconciles' writes.

    A held key is one that the queue has not been told is `done`. The queue hands it to no one, and
    remembers whether it was added meanwhile. No hold waits for another, and none takes a worker.
    """

    def __init__(self, services: Services, queue: MeteredQueue, own: OwnObjects | None) -> None:
        self._own = own
        self._name = services.name
        self._timeout = services.cluster.settings.hold_timeout
        self._queue = queue
        self._services = services
        self._tasks: dict[str, asyncio.Task[None]] = {}

    def release_when_seen(self, reconcile: Reconcile) -> None:
        key, writes = reconcile.key, reconcile.work.writes
        try:
            waits = self._waits_at_home(key, writes, reconcile.retries > 0) if writes else []
            for work, permit in reconcile.others.used.values() if reconcile.others else ():
                theirs = waits_for(work.writes, work.writes.informers.values())
                waits += [partial(_during, permit, wait) for wait in theirs]
        except Exception as error:
            retry_after_bug(self._services, self._queue, key, error)
            waits = [partial(asyncio.sleep, _RETRY_SECONDS)]
        if not waits:
            self._queue.done(key)
        else:
            self._start(key, waits)

    def _waits_at_home(self, key: str, writes: WriteLog, is_retry: bool) -> list[Wait]:
        own = self._own
        mine = [write for write in writes if own.stands_in_for(write, key)] if own else []
        if own is None or not mine or (informer := own.informer_for(mine[-1].namespace)) is None:
            return waits_for(writes, writes.informers.values())
        others = [write for write in writes if not any(write is each for each in mine)]
        waits = waits_for(others, writes.informers.values()) if others else []
        if own.is_shown(mine[-1]):
            return waits

        async def catch_up_with_own_object() -> None:
            if not await own.catch_up(informer, self._services.client, mine[-1], is_retry):
                for wait in waits_for(mine, [informer]):
                    await wait()

        return [*waits, catch_up_with_own_object]

    def retry_when_fit(self, key: str, gate: Trusted) -> None:
        """Puts the key back into the queue once its caches have synced and can be trusted."""
        self._queue.trigger(key, Cause("its caches have become fit for use"))
        self._start(key, [partial(gate.wait_for, key)])

    def _start(self, key: str, waits: list[Wait]) -> None:
        # Nearly every write is followed by a hold, and an anyio task costs several of asyncio's.
        self._tasks[key] = asyncio.create_task(self._hold(key, waits), name="a hold")

    async def cancel_all(self) -> None:
        for task in (tasks := list(self._tasks.values())):
            task.cancel()
        with anyio.CancelScope(shield=True):
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _hold(self, key: str, waits: list[Wait]) -> None:
        working_on.set((self._name, key))
        try:
            async with asyncio.timeout(self._timeout):
                for wait in waits:
                    with suppress(InformerStopped):  # Its namespace or its kind has gone.
                        await wait()
        except TimeoutError:
            text = "the caches have not shown its writes in %g s; going on without them"
            self._services.log_for(key).warning(text, self._timeout)
            self._queue.trigger(key, Cause("its writes did not reach the caches"))
        except Exception as error:
            retry_after_bug(self._services, self._queue, key, error)
            await asyncio.sleep(_RETRY_SECONDS)  # The caches get this long to show the writes.
        del self._tasks[key]
        self._queue.done(key)


def retry_after_bug(services: Services, queue: MeteredQueue, key: str, error: Exception) -> None:
    """An error in the bookkeeping around a reconcile costs that key a retry, and no more.

    The controller's rate limiter is not asked, since it may be what raised.
    """
    log = services.log_for(key)
    log.error("the bookkeeping around its reconcile failed; retrying", exc_info=error)
    queue.trigger_after(key, Cause("retry"), _RETRY_SECONDS)


async def _during(permit: Permit, wait: Wait) -> None:
    """A cluster that is unavailable holds no key, since its caches catch up before its next use."""
    if not permit.is_ending:
        with anyio.CancelScope() as scope:
            finish = permit.begin_work(scope.cancel)
            try:
                await wait()
            finally:
                finish()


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
    has_relisted = informer.history.relisted_since_now()
    for write in writes:
        key = write.key
        cached = informer.store.get(key)
        if _needs_consistent_read(write, cached):
            to_list.setdefault(write.namespace, set()).add(write.name)
        elif isinstance(write.error, Conflict) and write.sent_version:
            per_object.append(partial(_wait_out_conflict, informer, key, write))
        elif (condition := _condition(write, informer, cached)) is not None:
            per_object.append(partial(_wait_for_object, informer, key, condition, has_relisted))
        elif write.reply is not None:
            newest = max(newest, version_number(write.reply.resource_version))
    if newest > version_number(informer.store.resource_version):
        yield partial(_wait_for_version, informer, newest, has_relisted)
    # These come after the version. Before it, an object not yet cached would pass for deleted.
    yield from per_object
    for namespace, names in to_list.items():
        yield partial(catch_up, informer, namespace, names.pop() if len(names) == 1 else None)


async def _wait_for_version(
    informer: SharedInformer[Any], version: int, has_relisted: Callable[[], bool]
) -> None:
    if not has_relisted():
        await informer.wait_for_version(str(version))


async def _wait_for_object(
    informer: SharedInformer[Any],
    key: str,
    condition: Callable[[Resource | None], bool],
    has_relisted: Callable[[], bool],
) -> None:
    """A later list shows the write, unless a restore of etcd has undone it for good."""
    await informer.wait_for(key, lambda obj: condition(obj) or has_relisted())


def _needs_consistent_read(write: Write, cached: Resource | None) -> bool:
    """Whether the outcome is unknown, or the reply does not tell what to look for."""
    if write.verb == "delete" and isinstance(write.error, NotFound) and not write.uid:
        return cached is not None  # The cached object is stale, or was created since.
    if isinstance(write.error, KubernetesError):
        return write.error.outcome_unknown
    if write.error is not None or write.verb == "delete_collection":
        return True
    reply = write.reply
    # An eviction or a binding is answered with no version; a token changes nothing.
    return reply is not None and not reply.resource_version and write.subresource != "token"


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
