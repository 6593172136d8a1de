"""When a quota is recounted, and writing the result.

Admission adds an object's charge just before the object is stored, and a recount in between would
take it off again. So only what frees quota, and a new spec, cause one at once. After anything else
the quota must first have been left alone for a moment.
"""

import asyncio
import logging
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NoReturn

import anyio
from anyio.abc import TaskGroup

from kcm_controllers.policy.pod_resources import Amounts
from kcm_controllers.policy.resourcequota.charges import (
    METERED,
    Kind,
    charges,
    names_by_kind,
    written_off_at,
)
from kcm_controllers.policy.resourcequota.recount import count, status_of
from kcm_controllers.policy.resourcequota.scopes import in_scope
from kcm_controllers.policy.resourcequota.sources import Sources
from pyinformer import Index, SharedInformer
from pyinformer.api import DecodeError, Resource, equivalent
from pyinformer.api.core.v1 import ResourceQuota
from pyinformer.cache import InformerStopped
from pyinformer.client import Conflict, KubernetesError, NotFound
from pyinformer.runtime import BackgroundTask, TaskContext
from pyinformer.workqueue import ExponentialRateLimiter

_PATIENCE = 5.0


def _limited_kinds(quota: ResourceQuota) -> Iterator[Hashable]:
    for kind in names_by_kind(quota):
        yield from (kind, (quota.namespace, kind))


_BY_KIND = Index(ResourceQuota, "by-limited-kind", _limited_kinds)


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
        self._sources = Sources(ctx, self._is_needed, self._following)

    async def run(self, sync_period: float, workers: int) -> None:
        handler = self._quotas.add_handler(
            on_add=self._quota_added,
            on_update=self._quota_updated,
            on_delete=self._review_if_unneeded,
            resync=sync_period or None,
        )
        try:
            for _ in range(workers):
                self._group.start_soon(self._work)
            await self._sources.run()
        finally:
            self._quotas.remove_handler(handler)
            for timer in self._timers.values():
                timer.cancel()

    def _is_needed(self, kind: Kind) -> bool:
        return self._quotas.store.count_by_index(_BY_KIND.name, kind) > 0

    def _quota_added(self, quota: ResourceQuota) -> None:
        self._queue.add(quota.key)
        if not all(map(self._sources.get, names_by_kind(quota))):
            self._sources.review()

    def _quota_updated(self, old: ResourceQuota, new: ResourceQuota) -> None:
        if old is new:
            self._queue.add(new.key)
        elif old.spec != new.spec:
            self._quota_added(new)
            self._review_if_unneeded(old)
        else:
            self._recount_when_quiet(new.key)

    def _review_if_unneeded(self, old: ResourceQuota) -> None:
        if not all(map(self._is_needed, names_by_kind(old))):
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
        def quotas_on(obj: Resource) -> list[ResourceQuota]:
            return self._quotas.store.by_index(_BY_KIND.name, (obj.namespace, kind))

        def added(obj: Resource) -> None:
            for quota in quotas_on(obj):
                self._recount_when_quiet(quota.key)

        def updated(old: Resource, new: Resource) -> None:
            if quotas := quotas_on(new):
                now = self._ctx.now()
                before, after = ((charges(obj, now), written_off_at(obj)) for obj in (old, new))
                for quota in quotas:
                    if before != after or in_scope(old, quota) != in_scope(new, quota):
                        self._queue.add(quota.key)

        def deleted(obj: Resource) -> None:
            for quota in quotas_on(obj):
                self._queue.add(quota.key)

        async def recount_when_synced() -> None:
            with waiting, suppress(InformerStopped):
                await informer.wait_for_sync()
                for quota in self._quotas.store.by_index(_BY_KIND.name, kind):
                    self._queue.add(quota.key)

        waiting = anyio.CancelScope()
        handler = informer.add_handler(
            on_initial=lambda _: None,
            on_add=added,
            on_update=updated if kind in METERED else None,
            on_delete=deleted,
        )
        self._group.start_soon(recount_when_synced)
        try:
            yield
        finally:
            waiting.cancel()
            informer.remove_handler(handler)

    async def _work(self) -> NoReturn:
        while True:
            key = await self._queue.get()
            try:
                async with self._ctx.attempt(key, partial(self._queue.add, key)):
                    if (quota := self._quotas.store.get(key)) is None or await self._recount(quota):
                        self._queue.forget(key)
                    else:
                        self._queue.add_rate_limited(key)
            except Exception as error:
                routine = isinstance(error, Conflict | NotFound)
                # Any other error is a bug, which needs its traceback.
                known = isinstance(error, KubernetesError | DecodeError | TimeoutError)
                level = logging.DEBUG if routine else logging.WARNING
                self._ctx.log.log(level, "retrying %s: %s", key, error, exc_info=not known)
                self._queue.add_rate_limited(key)
            finally:
                self._queue.done(key)

    async def _recount(self, quota: ResourceQuota) -> bool:
        """Writes what can be counted. False if a kind that had synced could not be."""
        now, complete = self._ctx.now(), True
        counted: Amounts = {}
        for kind, names in names_by_kind(quota).items():
            if (informer := self._sources.get(kind)) is None:
                continue
            if informer.problem:  # The informer reports it, and its store is out of date.
                complete = False
                continue
            try:
                used, expires = await count(quota, names, informer, now)
            except (TimeoutError, KubernetesError, InformerStopped) as error:
                reason = str(error) or "its cache is behind"
                self._ctx.log.warning("%s: cannot count %s: %s", quota.key, kind[1], reason)
                complete = False
                continue
            counted = {**counted, **used}
            if expires:
                self._queue.add_after(quota.key, (expires - now).total_seconds())
        status = status_of(quota, counted)
        if not equivalent(status, quota.status):
            changed = quota.replace(status=status)
            written = await self._ctx.client.replace(changed, subresource="status")
            with anyio.move_on_after(_PATIENCE):
                await self._quotas.wait_for_version(written.resource_version)
        return complete
