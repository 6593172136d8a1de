"""Decides when a quota is recounted.

Admission adds an object's charge just before the object is stored, and a recount in between would
remove that charge. So only a deletion, a changed charge or a new spec causes a recount at once.
After any other event, the recount waits until the quota has been quiet for a few seconds.
"""

import asyncio
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import anyio
from anyio.abc import TaskGroup

from kcm_controllers.policy.resourcequota.evaluators import METERED, Kind
from kcm_controllers.policy.resourcequota.metering import Metering
from kcm_controllers.policy.resourcequota.monitors import QuotaMonitors
from kcm_controllers.policy.resourcequota.recount import QuotaSync, charge_of, size_of
from pyinformer import Index, SharedInformer
from pyinformer.api import Resource
from pyinformer.api.core.v1 import ResourceQuota
from pyinformer.api.resource.v1 import DeviceClass
from pyinformer.cache import InformerStopped
from pyinformer.runtime import BackgroundTask, TaskContext
from pyinformer.workqueue import Priority

_BY_KIND = "by-limited-kind"
_MAX_INDEXED_KINDS = 64
_MANY_KINDS = "many kinds"
_MAX_COMPARED_SIZE = 1000


def _limited_kinds(metering: Metering, quota: ResourceQuota) -> Iterator[Hashable]:
    kinds = metering.sources(quota).kinds
    for kind in kinds if len(kinds) <= _MAX_INDEXED_KINDS else [_MANY_KINDS]:
        yield from (kind, (quota.namespace, kind))


class ResourceQuotaController(BackgroundTask):
    """Recounts each quota every `sync_period` seconds, and `quiet` seconds after its last use."""

    WORKERS = 5

    def __init__(
        self,
        sync_period: float = 300,
        *,
        quiet: float = 5,
        workers: int = WORKERS,
        metering: Metering | None = None,
    ) -> None:
        self._metering = metering = metering or Metering()
        super().__init__(
            name="resourcequota-controller",
            reads=[ResourceQuota, *([DeviceClass] if metering.extended_devices else [])],
            indexes=[Index(ResourceQuota, _BY_KIND, partial(_limited_kinds, metering))],
        )
        self._sync_period = sync_period
        self._workers = workers
        self._quiet = quiet

    async def run(self, ctx: TaskContext) -> None:
        with ctx.informer(ResourceQuota) as quotas:
            async with anyio.create_task_group() as group:
                handlers = _EventHandlers(
                    ctx, group, quotas, self._quiet, self._workers, self._metering
                )
                await handlers.run(self._sync_period)


class _EventHandlers:
    """The informer event handlers that queue quotas."""

    def __init__(
        self,
        ctx: TaskContext,
        group: TaskGroup,
        quotas: SharedInformer[ResourceQuota],
        quiet: float,
        workers: int,
        metering: Metering,
    ) -> None:
        self._metering = metering
        self._ctx = ctx
        self._group = group
        self._quotas = quotas
        self._quiet = quiet
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._monitors = QuotaMonitors(ctx, self._is_needed, self._handling_events)
        self._sync = QuotaSync(ctx, group, self._monitors, workers, metering)
        self._queue = self._sync.workers.queue

    async def run(self, sync_period: float) -> None:
        handler = self._quotas.add_handler(
            on_add=self._quota_added,
            on_update=self._quota_updated,
            on_delete=self._quota_deleted,
            resync=sync_period or None,
        )
        try:
            self._group.start_soon(self._sync.workers.run)
            await self._monitors.run()
        finally:
            self._quotas.remove_handler(handler)
            for timer in self._timers.values():
                timer.cancel()

    def _quotas_on(self, kind: Kind, namespace: str = "") -> list[ResourceQuota]:
        few, many = (
            self._quotas.store.by_index(_BY_KIND, (namespace, each) if namespace else each)
            for each in (kind, _MANY_KINDS)
        )
        return few + [quota for quota in many if kind in self._metering.sources(quota).kinds]

    def _is_needed(self, kind: Kind) -> bool:
        return bool(self._quotas.store.count_by_index(_BY_KIND, kind) or self._quotas_on(kind))

    def _quota_added(self, quota: ResourceQuota) -> None:
        self._queue.add(quota.key)
        if not all(map(self._monitors.get, self._metering.sources(quota).kinds)):
            self._monitors.review()

    def _quota_updated(self, old: ResourceQuota, new: ResourceQuota) -> None:
        if old is new:
            self._queue.add(new.key, Priority.LOW)
        elif old.spec.to_json() != new.spec.to_json():  # `!=` would decode both.
            self._quota_added(new)
            self._review_if_unneeded(old)
        else:
            self._recount_when_quiet(new.key)

    def _quota_deleted(self, quota: ResourceQuota) -> None:
        self._queue.add(quota.key)  # The worker drops the quota's state.
        self._review_if_unneeded(quota)

    def _review_if_unneeded(self, old: ResourceQuota) -> None:
        kinds = self._metering.sources(old).kinds
        if len(kinds) > _MAX_INDEXED_KINDS or not all(map(self._is_needed, kinds)):
            self._monitors.review()

    def _recount_when_quiet(self, key: str) -> None:
        def recount() -> None:
            del self._timers[key]
            self._queue.add(key)

        if key in self._timers:
            self._timers[key].cancel()
        self._timers[key] = asyncio.get_running_loop().call_later(self._quiet, recount)

    @contextmanager
    def _handling_events(self, kind: Kind, informer: SharedInformer[Any]) -> Iterator[None]:
        def added(obj: Resource) -> None:
            for quota in self._quotas_on(kind, obj.namespace):
                self._recount_when_quiet(quota.key)

        def updated(old: Resource, new: Resource) -> None:
            if self._quotas_on(kind, new.namespace):
                charge = partial(charge_of, now=self._ctx.now(), sizing=self._metering.sizing)
                if size_of(new) > _MAX_COMPARED_SIZE or charge(old) is not charge(new):
                    freed(new)

        def freed(obj: Resource) -> None:
            for quota in self._quotas_on(kind, obj.namespace):
                self._sync.freed(quota.key, kind)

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
