"""When a quota is recounted, and writing the result.

Admission adds an object's charge just before the object is stored, and a recount in between would
take it off again. So only what frees quota, and a new spec, cause one at once. After anything else
the quota must first have been left alone for a moment.

A usage is lowered on the cache's word when an object of its kind has freed quota. Without that, the
cache may merely lack an object that admission has charged, so it first catches up with the server.
"""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

import anyio
from anyio.abc import TaskGroup

from kcm_controllers.large_inputs import decide
from kcm_controllers.policy.pod_resources import Amounts
from kcm_controllers.policy.resourcequota.charges import (
    METERED,
    Kind,
    names_by_kind,
)
from kcm_controllers.policy.resourcequota.recount import charge_of, count, size_of, status_of
from kcm_controllers.policy.resourcequota.sources import Sources
from pyinformer import Index, SharedInformer
from pyinformer.api import DecodeError, Quantity, Resource
from pyinformer.api.core.v1 import ResourceQuota
from pyinformer.cache import InformerStopped
from pyinformer.client import Conflict, KubernetesError, NotFound
from pyinformer.runtime import BackgroundTask, Pacer, TaskContext
from pyinformer.workqueue import ExponentialRateLimiter, Priority

_TIMEOUT = 5.0
_TIMEOUT_PER_OBJECT = 0.005  # A large namespace takes many pages to list.
_MAX_FILED_KINDS = 64
_MANY_KINDS = "many kinds"
_MAX_COMPARED_SIZE = 1000


def _limited_kinds(quota: ResourceQuota) -> Iterator[Hashable]:
    kinds = names_by_kind(quota)
    for kind in kinds if len(kinds) <= _MAX_FILED_KINDS else [_MANY_KINDS]:
        yield from (kind, (quota.namespace, kind))


_BY_KIND = Index(ResourceQuota, "by-limited-kind", _limited_kinds)


@dataclass
class _Trust:
    """The kinds whose usage may be lowered, until one recount of a quota has been written."""

    freed: set[Kind] = field(default_factory=set)
    caught_up: dict[Kind, Amounts] = field(default_factory=dict)
    """Each with the quota's usage before its cache caught up. A later charge may be missing."""


@dataclass
class _Load:
    """What one namespace has of the workers."""

    workers: int = 0
    waiting: OrderedDict[str, None] = field(default_factory=OrderedDict)


class ResourceQuotaController(BackgroundTask):
    """Recounts each quota every `sync_period` seconds, and `quiet` seconds after it was in use."""

    WORKERS = 5

    def __init__(
        self, sync_period: float = 300, *, quiet: float = 5, workers: int = WORKERS
    ) -> None:
        super().__init__(name="resourcequota-controller", reads=[ResourceQuota], indexes=[_BY_KIND])
        self._sync_period = sync_period
        self._workers = workers
        self._quiet = quiet

    async def run(self, ctx: TaskContext) -> None:
        with ctx.informer(ResourceQuota) as quotas:
            async with anyio.create_task_group() as group:
                await _Run(ctx, group, quotas, self._quiet).run(self._sync_period, self._workers)


class _Run:
    def __init__(
        self,
        ctx: TaskContext,
        group: TaskGroup,
        quotas: SharedInformer[ResourceQuota],
        quiet: float,
    ) -> None:
        self._ctx = ctx
        self._group = group
        self._quotas = quotas
        self._quiet = quiet
        self._queue = ctx.queue("resource_quota", ExponentialRateLimiter(0.05, 30))
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._trust: dict[str, _Trust] = {}
        self._loads: dict[str, _Load] = {}
        self._catching_up: set[tuple[str, Kind]] = set()
        self._sources = Sources(ctx, self._is_needed, self._following)

    async def run(self, sync_period: float, workers: int) -> None:
        handler = self._quotas.add_handler(
            on_add=self._quota_added,
            on_update=self._quota_updated,
            on_delete=self._quota_deleted,
            resync=sync_period or None,
        )
        try:
            for _ in range(2 * workers):  # The Go binary has two pools of this size.
                self._group.start_soon(self._work, workers)
            await self._sources.run()
        finally:
            self._quotas.remove_handler(handler)
            for timer in self._timers.values():
                timer.cancel()

    def _quotas_on(self, kind: Kind, namespace: str = "") -> list[ResourceQuota]:
        few, many = (
            self._quotas.store.by_index(_BY_KIND.name, (namespace, each) if namespace else each)
            for each in (kind, _MANY_KINDS)
        )
        return few + [quota for quota in many if kind in names_by_kind(quota)]

    def _is_needed(self, kind: Kind) -> bool:
        return bool(self._quotas.store.count_by_index(_BY_KIND.name, kind) or self._quotas_on(kind))

    def _quota_added(self, quota: ResourceQuota) -> None:
        self._queue.add(quota.key)
        if not all(map(self._sources.get, names_by_kind(quota))):
            self._sources.review()

    def _quota_updated(self, old: ResourceQuota, new: ResourceQuota) -> None:
        if old is new:
            self._queue.add(new.key, Priority.LOW)
        elif old.spec != new.spec:
            self._quota_added(new)
            self._review_if_unneeded(old)
        else:
            self._recount_when_quiet(new.key)

    def _quota_deleted(self, quota: ResourceQuota) -> None:
        self._queue.add(quota.key)  # The worker drops what is kept for it.
        self._review_if_unneeded(quota)

    def _review_if_unneeded(self, old: ResourceQuota) -> None:
        kinds = names_by_kind(old)
        if len(kinds) > _MAX_FILED_KINDS or not all(map(self._is_needed, kinds)):
            self._sources.review()

    def _recount_when_quiet(self, key: str) -> None:
        def recount() -> None:
            del self._timers[key]
            self._queue.add(key)

        if key in self._timers:
            self._timers[key].cancel()
        self._timers[key] = asyncio.get_running_loop().call_later(self._quiet, recount)

    @contextmanager
    def _following(self, kind: Kind, informer: SharedInformer[Any]) -> Iterator[None]:
        def added(obj: Resource) -> None:
            for quota in self._quotas_on(kind, obj.namespace):
                self._recount_when_quiet(quota.key)

        def updated(old: Resource, new: Resource) -> None:
            if self._quotas_on(kind, new.namespace):
                now, is_large = self._ctx.now(), size_of(new) > _MAX_COMPARED_SIZE
                if is_large or charge_of(old, now) is not charge_of(new, now):
                    freed(new)

        def freed(obj: Resource) -> None:
            for quota in self._quotas_on(kind, obj.namespace):
                self._trust.setdefault(quota.key, _Trust()).freed.add(kind)
                self._queue.add(quota.key)

        async def recount_when_synced() -> None:
            with waiting, suppress(InformerStopped):
                await informer.wait_for_sync()
                for quota in self._quotas_on(kind):
                    self._queue.add(quota.key)

        waiting = anyio.CancelScope()
        handler = informer.add_handler(
            on_initial=lambda _: None,
            on_add=added,
            on_update=updated if kind in METERED else None,
            on_delete=freed,
        )
        self._group.start_soon(recount_when_synced)
        try:
            yield
        finally:
            waiting.cancel()
            informer.remove_handler(handler)

    async def _work(self, share: int) -> NoReturn:
        """A namespace gets at most `share` workers. Its other keys wait aside."""
        while True:
            key = await self._queue.get()
            namespace = key.partition("/")[0]
            load = self._loads.setdefault(namespace, _Load())
            if load.workers == share:
                load.waiting[key] = None
                self._queue.done(key)
                continue
            load.workers += 1
            load.waiting.pop(key, None)
            try:
                await self._process(key)
            finally:
                self._queue.done(key)
                load.workers -= 1
                if load.waiting:
                    self._queue.add(load.waiting.popitem(last=False)[0])
                elif not load.workers:
                    del self._loads[namespace]

    async def _process(self, key: str) -> None:
        trust = self._trust.pop(key, None) or _Trust()
        try:
            async with self._ctx.attempt(key, partial(self._queue.add, key)):
                quota = self._quotas.store.get(key)
                if quota is None or await self._recount(quota, trust):
                    self._queue.forget(key)
                else:
                    self._queue.add_rate_limited(key)
        except Exception as error:
            self._trust.setdefault(key, _Trust()).freed |= trust.freed
            routine = isinstance(error, Conflict | NotFound)
            # Any other error is a bug, which needs its traceback.
            known = isinstance(error, KubernetesError | DecodeError | TimeoutError)
            level = logging.DEBUG if routine else logging.WARNING
            self._ctx.log.log(level, "retrying %s: %s", key, error, exc_info=not known)
            self._queue.add_rate_limited(key)

    async def _recount(self, quota: ResourceQuota, trust: _Trust) -> bool:
        """Writes what can be counted. False if a kind that had synced could not be."""
        now, complete, size = self._ctx.now(), True, size_of(quota)
        before = await decide(size, lambda: quota.status.used)
        counted: dict[str, Quantity] = {}
        async for kind, names in Pacer().each(names_by_kind(quota).items()):
            if (informer := self._sources.get(kind)) is None:
                continue
            if informer.problem:  # The informer reports it, and its store is out of date.
                complete = False
                continue
            objects = informer.store.list(namespace=quota.namespace)
            used, expires = await count(quota, names, objects, now)
            if expires:
                self._queue.add_after(quota.key, (expires - now).total_seconds())
            lower = {name for name in names if name in before and used[name] < before[name]}
            checked = trust.caught_up.get(kind, {})
            if kind not in trust.freed and any(before[n] != checked.get(n) for n in lower):
                used = {name: used[name] for name in names if name not in lower}
                if (quota.key, kind) not in self._catching_up:
                    self._catching_up.add((quota.key, kind))
                    self._group.start_soon(self._catch_up, quota, kind, informer, len(objects))
            counted |= used
        if status := await decide(size, status_of, quota, counted):
            changed = quota.replace(status=status)
            written = await self._ctx.client.replace(changed, subresource="status")
            with anyio.move_on_after(_TIMEOUT):
                await self._quotas.wait_for_version(written.resource_version)
        return complete

    async def _catch_up(
        self, quota: ResourceQuota, kind: Kind, informer: SharedInformer[Any], objects: int
    ) -> None:
        """This has a task of its own, so that a slow list holds up no worker."""
        try:
            async with asyncio.timeout(_TIMEOUT + _TIMEOUT_PER_OBJECT * objects):
                await informer.catch_up(namespace=quota.namespace)
        except (TimeoutError, KubernetesError, DecodeError, InformerStopped) as error:
            reason = str(error) or "its cache is behind"
            self._ctx.log.warning("%s: cannot count %s: %s", quota.key, kind[1], reason)
            self._recount_when_quiet(quota.key)
        else:
            self._trust.setdefault(quota.key, _Trust()).caught_up[kind] = quota.status.used
            self._queue.add(quota.key)
        finally:
            self._catching_up.remove((quota.key, kind))
