"""The garbage collector's caches, queue and workers."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import anyio
from anyio.abc import TaskGroup

from kcm_controllers.common.discovery import DiscoveredKinds
from kcm_controllers.common.metrics import counter
from kcm_controllers.lifecycle.garbagecollector.collector import Collector, RetryLater
from kcm_controllers.lifecycle.garbagecollector.dependents import DependentsLister
from kcm_controllers.lifecycle.garbagecollector.graph import CachedKind, Graph
from kcm_controllers.lifecycle.garbagecollector.misplaced import MisplacedOwners
from pyinformer import Context, SharedInformer
from pyinformer.api import DecodeError, Resource, ResourceType
from pyinformer.cache import InformerStopped, SyncTimeout
from pyinformer.client import Conflict, KubernetesError, NotFound
from pyinformer.runtime import BackgroundTask, Deferred, Pacer, TaskContext
from pyinformer.workqueue import ExponentialRateLimiter

_VERBS = ("list", "watch", "delete")
_RESERVE_WORKERS = 10
_IGNORED = (("", "events"), ("events.k8s.io", "events"))
_SYNC_ERRORS = counter(
    "garbagecollector_controller_resources_sync_error_total",
    "Discoveries that failed, and kinds whose caches did not sync in time.",
).labels()


def _count_sync_error() -> None:
    _SYNC_ERRORS.value += 1


@dataclass(frozen=True)
class Timeouts:
    """The garbage collector's timeouts, in seconds."""

    sync: float = 30
    """How long to wait for a kind's informer to sync before looking up its owners with GETs."""
    listing: float = 2
    """The limit for one round of lists that look for an owner's dependents."""
    orphaning: float = 15
    """How long an orphaning waits for a kind that cannot be listed."""


class GarbageCollector(BackgroundTask):
    """The garbage collector.

    One namespace gets at most `workers` workers, and a few more are reserved for other namespaces.
    """

    WORKERS = 20

    def __init__(self, *, workers: int = WORKERS, timeouts: Timeouts | None = None) -> None:
        super().__init__(name="garbage-collector-controller")
        self._workers = workers
        self._timeouts = timeouts or Timeouts()

    async def run(self, ctx: TaskContext) -> None:
        async with anyio.create_task_group() as group:
            _RunningCollector(ctx, group, self._workers, self._timeouts).start()


class _RunningCollector:
    def __init__(
        self, ctx: TaskContext, group: TaskGroup, workers: int, timeouts: Timeouts
    ) -> None:
        self._group = group
        self._sync_timeout = timeouts.sync
        self._failing: set[str] = set()
        self._workers = ctx.workers(
            "garbage_collector",
            self._process,
            lambda item: self._graph.find(item),
            workers=workers + _RESERVE_WORKERS,
            workers_per_namespace=workers,
            rate_limiter=ExponentialRateLimiter(0.05, 300),
            routine_errors=(RetryLater, KubernetesError, DecodeError),
        )
        enqueue = self._workers.queue.add
        self._graph: Graph = Graph(enqueue)
        self._kinds = DiscoveredKinds(
            ctx,
            _VERBS,
            self._following,
            ignored=_IGNORED,
            on_change=self._retry_failing,
            on_failure=_count_sync_error,
        )
        # The lists get their own rate limit, so that they and the deletions do not slow each other.
        self._lister = DependentsLister(ctx.client.derive(), self._graph, enqueue, timeouts.listing)
        self._misplaced = MisplacedOwners(ctx, self._graph)
        self._collector = Collector(
            ctx, self._kinds, self._graph, self._lister, self._misplaced, timeouts.orphaning
        )

    def start(self) -> None:
        self._group.start_soon(self._kinds.run)
        self._group.start_soon(self._lister.run)
        self._group.start_soon(self._misplaced.run)
        self._group.start_soon(self._workers.run)

    @contextmanager
    def _following(self, kind: ResourceType, informer: SharedInformer[Resource]) -> Iterator[None]:
        cache = CachedKind(kind, informer)
        with self._graph.following(cache):
            self._group.start_soon(self._await_first_list, cache)
            yield

    async def _await_first_list(self, cache: CachedKind) -> None:
        try:
            with suppress(InformerStopped):
                await cache.informer.wait_for_sync(self._sync_timeout)
        except SyncTimeout:
            _count_sync_error()
        async for _ in Pacer().each(self._graph.stop_awaiting(cache)):
            pass

    def _retry_failing(self) -> None:
        """Requeues the failing items, which may have needed a kind that the server now serves."""
        for item in self._failing:
            self._workers.queue.add(item)

    async def _process(self, item: str, ctx: Context) -> None:
        try:
            await self._collector.process(item, ctx.client)
        except Deferred:
            raise
        except Exception as error:
            self._failing.add(item)
            # A broken API is no fault of the collector's, so it gets a warning and not an error.
            is_refusal = isinstance(error, KubernetesError | DecodeError)
            if is_refusal and not isinstance(error, Conflict | NotFound):
                ctx.log.warning("retrying: %s", error)
            raise
        self._failing.discard(item)
