"""Background tasks: work that is not a reconcile, and that only the leader does."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    nullcontext,
)
from typing import Any, TypeVar, Unpack, cast

from pyinformer._async.thread_calls import current_calls
from pyinformer.api import Resource, ResourceType
from pyinformer.cache import SharedInformer
from pyinformer.runtime.checks import check_keywords, checked_name
from pyinformer.runtime.cluster.gates import Permit
from pyinformer.runtime.controller.children.work import Applier
from pyinformer.runtime.controller.context.clusters import Links
from pyinformer.runtime.controller.context.context import BaseContext, Context, new_context
from pyinformer.runtime.controller.declaring.requirements import (
    DEFAULT_RESERVE_WORKERS,
    LoopOptions,
    Requirements,
    TaskOptions,
    check_loop_options,
)
from pyinformer.runtime.controller.loop.queue import MeteredQueue
from pyinformer.runtime.controller.loop.worker_loop import Subject, WorkerLoop
from pyinformer.runtime.controller.runner import Runner
from pyinformer.runtime.controller.services import Services
from pyinformer.runtime.observe.logs import working_on
from pyinformer.runtime.settings import Attempt
from pyinformer.workqueue import RateLimiter, RateLimitingQueue

T = TypeVar("T", bound=Resource)

Enqueue = Callable[[str, str, str], None]
"""Takes a controller's name, a key, and who asks, for the trace."""


class Workers:
    """What `ctx.workers` gives. Add keys to `queue` at any time, and await `run` to serve them."""

    def __init__(self, loop: WorkerLoop) -> None:
        self._loop = loop
        self.queue: RateLimitingQueue[str] = loop.queue

    async def run(self) -> None:
        """Runs until it is cancelled, which cancels the keys that are being processed too."""
        await self._loop.run()


class TaskContext(BaseContext):
    """The manager makes one for each background task. Its writes are not waited for."""

    log: logging.Logger
    _enqueue: Enqueue
    _others: Collection[str]

    def enqueue(self, controller: str, key: str) -> None:
        """Have the manager's controller of that name reconcile `key`."""
        self._enqueue(controller, key, f"the task {self._services.name}")

    def attempt(
        self, key: str = "", again: Callable[[], None] | None = None
    ) -> AbstractAsyncContextManager[object]:
        """Marks an `async with` block as one piece of work, for the manager's `around`."""
        around = self._services.cluster.settings.around
        return nullcontext() if around is None else around(Attempt(self._services.name, key, again))

    def informer(self, kind: type[T]) -> AbstractContextManager[SharedInformer[T]]:
        """The manager's informer for `kind`, declared or not, for the length of a `with` block.

        It may not have synced yet. Others may share it, so remove the handlers that you add.
        """
        # With several namespaces this is a group of informers, which has the same methods.
        borrowed = self._services.cluster.borrow_informer(kind)
        return cast(AbstractContextManager[SharedInformer[T]], borrowed)

    def metadata_informer(
        self, kind: ResourceType
    ) -> AbstractContextManager[SharedInformer[Resource]]:
        """Like `informer`, for a task that reads only metadata, of a kind found by discovery.

        It is the typed informer if the manager has one, which saves a watch and a cache.
        """
        return self.informer(self._services.cluster.class_for_metadata(kind))

    def queue(
        self, name: str, rate_limiter: RateLimiter[str] | None = None
    ) -> RateLimitingQueue[str]:
        """A new work queue that shows in the manager's metrics under `name`."""
        return MeteredQueue(name, self._services.name, self._services.cluster.metrics, rate_limiter)

    def workers(
        self,
        queue_name: str,
        process: Callable[[str, Context], Awaitable[None]],
        subject: Subject,
        *,
        workers_per_namespace: int | None = None,
        routine_errors: tuple[type[Exception], ...] = (),
        **options: Unpack[LoopOptions],
    ) -> Workers:
        """A controller's worker loop, for a task that finds its keys by itself.

        `await process(key, ctx)` runs for each key as a reconcile would: with retries, metrics
        and the trace, and not before the task's own caches show the key's last writes.

        `subject` says what the keys stand for. It is either a kind in the task's `reads`, or a
        quick function that gives a key's cached object or None. One namespace occupies at most
        `workers_per_namespace` workers. An error of a type in `routine_errors` is retried with no
        more than a debug line.
        """
        check_keywords(options, LoopOptions.__optional_keys__, "ctx.workers")
        check_loop_options(options)
        if workers_per_namespace is not None and workers_per_namespace < 1:
            raise ValueError("workers_per_namespace must be at least 1")
        loop = WorkerLoop(
            Applier(self._services),
            Links(self._others),
            queue_name,
            lambda reconcile, ctx: process(reconcile.key, ctx),
            subject,
            options,
            reserve_workers=0 if workers_per_namespace else DEFAULT_RESERVE_WORKERS,
            workers_per_namespace=workers_per_namespace,
            routine_errors=routine_errors,
        )
        return Workers(loop)


class BackgroundTask(ABC):
    """A background task as a class. It takes a controller's `reads`, `indexes` and `permissions`.

    `run` starts once this process leads and the caches in `reads` have synced, and is cancelled
    at shutdown, with the shutdown timeout to clean up in. It may return. If it raises, the manager
    stops.
    """

    def __init__(self, *, name: str, **options: Unpack[TaskOptions]) -> None:
        check_keywords(options, TaskOptions.__optional_keys__, "a background task")
        self.name = checked_name(name, "task")
        self.declaration = Requirements(options)
        """Internal: the options as the manager reads them."""

    @abstractmethod
    async def run(self, ctx: TaskContext, /) -> None:
        """Does the work. It may return, and is cancelled when the manager stops."""


class TaskRunner(Runner):
    """`others` names the added clusters, which a task's reconciles cannot reach."""

    def __init__(
        self, task: BackgroundTask, services: Services, enqueue: Enqueue, others: Collection[str]
    ) -> None:
        super().__init__(services)
        self._task = task
        self._ctx = ctx = new_context(TaskContext, services, services.client)
        ctx.log, ctx._enqueue, ctx._others = services.logger, enqueue, others
        self._running: asyncio.Task[Any] | None = None
        self._is_stopping = False

    async def _start(self, permits: set[Permit]) -> None:
        if not self._is_stopping:
            self._spawn(self._run, self.services.title)
            self.services.logger.info("started")

    async def _take_up(self, permits: set[Permit]) -> None:
        """A task has no keys, and its gate opens only once."""

    async def _run(self) -> None:
        if self._is_stopping:
            return
        working_on.set((self._task.name, None))
        self._running = asyncio.current_task()
        current_calls.set(self.services.cluster.threads)
        try:
            await self._task.run(self._ctx)
        except asyncio.CancelledError:
            # The cancellation from `stop` must not reach the task group, which would end all work.
            if not self._is_stopping:
                raise

    def stop(self) -> None:
        self._is_stopping = True
        # The task is cancelled once. A cancel scope would also cancel each await of its clean-up.
        if self._running is not None:
            self._running.cancel()

    async def finish(self) -> None:
        if self._running is not None:
            await asyncio.wait([self._running])
        await super().finish()
