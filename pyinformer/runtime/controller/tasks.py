"""Background tasks: work that is not a reconcile, and that only the leader does."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    nullcontext,
)
from typing import TypeVar, Unpack, cast

from pyinformer.api import Resource, ResourceType
from pyinformer.cache import SharedInformer
from pyinformer.runtime.controller.context import BaseContext
from pyinformer.runtime.controller.queue import MeteredQueue
from pyinformer.runtime.controller.requirements import (
    Requirements,
    TaskOptions,
    check_keywords,
    checked_name,
)
from pyinformer.runtime.controller.services import ControllerServices
from pyinformer.runtime.controller.worker_loop import (
    DEFAULT_RESERVE_WORKERS,
    LoopOptions,
    Process,
    Subject,
    WorkerLoop,
    check_loop_options,
)
from pyinformer.runtime.settings import Attempt
from pyinformer.workqueue import RateLimiter, RateLimitingQueue

T = TypeVar("T", bound=Resource)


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

    def __init__(self, services: ControllerServices) -> None:
        super().__init__(services.client, services)
        self.log: logging.Logger = services.logger
        self._manager = services.manager

    def enqueue(self, controller: str, key: str) -> None:
        """Have the manager's controller of that name reconcile `key`."""
        self._manager.enqueue(controller, key, f"the task {self._services.name}")

    def attempt(
        self, key: str = "", again: Callable[[], None] | None = None
    ) -> AbstractAsyncContextManager[object]:
        """Marks an `async with` block as one piece of work, for the manager's `around`."""
        around = self._manager.settings.around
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
        return MeteredQueue(name, self._services.name, self._manager.metrics, rate_limiter)

    def workers(
        self,
        queue_name: str,
        process: Process,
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
            self._services,
            queue_name,
            process,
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
        self._task_requirements = Requirements.of(options)

    @abstractmethod
    async def run(self, ctx: TaskContext, /) -> None: ...


def requirements_of(task: BackgroundTask) -> Requirements:
    return task._task_requirements
