"""The garbage collector's caches, queue and workers."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import NoReturn

import anyio
from anyio.abc import TaskGroup

from kcm_controllers.discovered_kinds import DiscoveredKinds
from kcm_controllers.lifecycle.garbagecollector.census import Census
from kcm_controllers.lifecycle.garbagecollector.collector import Blocked, Collector, NotYet
from kcm_controllers.lifecycle.garbagecollector.graph import Cache, Graph
from pyinformer import SharedInformer
from pyinformer.api import DecodeError, Resource, ResourceType
from pyinformer.cache import InformerStopped, SyncTimeout
from pyinformer.client import Conflict, KubernetesError, NotFound
from pyinformer.runtime import BackgroundTask, TaskContext
from pyinformer.workqueue import ExponentialRateLimiter

_VERBS = ("list", "watch", "delete")
_IGNORED = (("", "events"), ("events.k8s.io", "events"))


class _Counting(Exception):
    """The attempt has neither failed nor succeeded. The census enqueues its item again."""


class GarbageCollector(BackgroundTask):
    """Owners of a kind that has not synced in `sync_patience` seconds are asked for one by one."""

    WORKERS = 20

    def __init__(self, *, workers: int = WORKERS, sync_patience: float = 30) -> None:
        super().__init__(name="garbage-collector-controller")
        self._workers = workers
        self._sync_patience = sync_patience

    async def run(self, ctx: TaskContext) -> None:
        async with anyio.create_task_group() as group:
            _Run(ctx, group, self._sync_patience).start(self._workers)


class _Run:
    def __init__(self, ctx: TaskContext, group: TaskGroup, sync_patience: float) -> None:
        self._log = ctx.log
        self._attempt = ctx.attempt
        self._group = group
        self._sync_patience = sync_patience
        self._queue = ctx.queue("garbage_collector", ExponentialRateLimiter(0.05, 300))
        self._failing: set[str] = set()
        self._graph = Graph(self._queue.add)
        self._kinds = DiscoveredKinds(
            ctx, _VERBS, self._following, ignored=_IGNORED, on_change=self._retry_failing
        )
        # With a rate limit of its own, so that its lists and the deletions do not slow each other.
        self._census = Census(ctx.client.derive(), self._kinds, self._queue.add)
        self._collector = Collector(ctx, self._kinds, self._graph, self._census)

    def start(self, workers: int) -> None:
        self._group.start_soon(self._kinds.run)
        self._group.start_soon(self._census.run)
        for _ in range(workers):
            self._group.start_soon(self._work)

    @contextmanager
    def _following(self, kind: ResourceType, informer: SharedInformer[Resource]) -> Iterator[None]:
        cache = Cache(kind, informer)
        with self._graph.following(cache):
            self._group.start_soon(self._await_first_list, cache)
            yield

    async def _await_first_list(self, cache: Cache) -> None:
        with suppress(SyncTimeout, InformerStopped):
            await cache.informer.wait_for_sync(self._sync_patience)
        for _ in self._graph.stop_awaiting(cache):
            await asyncio.sleep(0)

    def _retry_failing(self) -> None:
        """What they lacked may be a kind that is served now."""
        for item in self._failing:
            self._queue.add(item)

    async def _work(self) -> NoReturn:
        while True:
            item = await self._queue.get()
            try:
                async with self._attempt(item, partial(self._queue.add, item)):
                    if not await self._collector.process(item):
                        raise _Counting
                self._queue.forget(item)
                self._failing.discard(item)
            except _Counting:
                pass
            except Exception as error:
                self._note_failure(item, error)
            finally:
                self._queue.done(item)

    def _note_failure(self, item: str, error: Exception) -> None:
        if isinstance(error, NotYet | Conflict | NotFound):
            self._log.debug("retrying %r: %s", item, error)
        else:
            # Any other error is a bug, which needs its traceback.
            known = isinstance(error, Blocked | KubernetesError | DecodeError)
            level, trace = (logging.WARNING, None) if known else (logging.ERROR, error)
            self._log.log(level, "retrying %r: %s", item, error, exc_info=trace)
        self._failing.add(item)
        self._queue.add_rate_limited(item)
