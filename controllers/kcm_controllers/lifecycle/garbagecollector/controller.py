"""The garbage collector's caches, queue and workers."""

import logging
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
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
from pyinformer.runtime import BackgroundTask, Pacer, TaskContext
from pyinformer.workqueue import ExponentialRateLimiter

_VERBS = ("list", "watch", "delete")
_RESERVE_WORKERS = 10
_IGNORED = (("", "events"), ("events.k8s.io", "events"))


class _Counting(Exception):
    """The attempt has neither failed nor succeeded. The census enqueues its item again."""


@dataclass(frozen=True)
class Timeouts:
    """In seconds."""

    sync: float = 30
    """After this, the owners of a kind that has not synced are asked for one by one."""
    census: float = 2
    """For one round of lists."""
    orphaning: float = 15
    """How long an orphaning waits for a kind that cannot be listed."""


class GarbageCollector(BackgroundTask):
    """A namespace gets at most `workers` workers, and there are a few more for the others."""

    WORKERS = 20

    def __init__(self, *, workers: int = WORKERS, timeouts: Timeouts | None = None) -> None:
        super().__init__(name="garbage-collector-controller")
        self._workers = workers
        self._timeouts = timeouts or Timeouts()

    async def run(self, ctx: TaskContext) -> None:
        async with anyio.create_task_group() as group:
            _Run(ctx, group, self._workers, self._timeouts).start()


class _Run:
    def __init__(
        self, ctx: TaskContext, group: TaskGroup, workers: int, timeouts: Timeouts
    ) -> None:
        self._workers = workers
        self._busy: Counter[str] = Counter()
        self._set_aside: dict[str, deque[str]] = {}
        self._log = ctx.log
        self._attempt = ctx.attempt
        self._group = group
        self._sync_patience = timeouts.sync
        self._queue = ctx.queue("garbage_collector", ExponentialRateLimiter(0.05, 300))
        self._failing: set[str] = set()
        self._graph = Graph(self._queue.add)
        self._kinds = DiscoveredKinds(
            ctx, _VERBS, self._following, ignored=_IGNORED, on_change=self._retry_failing
        )
        # With a rate limit of its own, so that its lists and the deletions do not slow each other.
        self._census = Census(ctx.client.derive(), self._graph, self._queue.add, timeouts.census)
        self._collector = Collector(ctx, self._kinds, self._graph, self._census, timeouts.orphaning)

    def start(self) -> None:
        self._group.start_soon(self._kinds.run)
        self._group.start_soon(self._census.run)
        for _ in range(self._workers + _RESERVE_WORKERS):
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
        async for _ in Pacer().each(self._graph.stop_awaiting(cache)):
            pass

    def _retry_failing(self) -> None:
        """What they lacked may be a kind that is served now."""
        for item in self._failing:
            self._queue.add(item)

    async def _work(self) -> NoReturn:
        pacer = Pacer()
        while True:
            item = await self._queue.get()
            namespace = item.partition("/")[2].rpartition("/")[0]
            if self._busy[namespace] == self._workers:
                self._set_aside.setdefault(namespace, deque()).append(item)
                continue
            self._busy[namespace] += 1
            await self._process(item)
            # Items that are set aside are not done, so the queue hands them to no one else.
            while waiting := self._set_aside.get(namespace):
                await self._process(waiting.popleft())
                if pacer.due():
                    await pacer.pause()
            self._set_aside.pop(namespace, None)
            self._busy -= Counter([namespace])

    async def _process(self, item: str) -> None:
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
