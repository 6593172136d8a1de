"""Work that is not a reconcile, and that only the leader does."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from typing import Any, TypedDict, TypeVar

from pyinformer.api import Resource, ResourceType
from pyinformer.cache import SharedInformer
from pyinformer.client import Client
from pyinformer.runtime.cluster.caches import Index
from pyinformer.runtime.controller.context import BaseContext, Surroundings
from pyinformer.runtime.controller.queue import MeteredQueue
from pyinformer.runtime.controller.requirements import Needs, Permission, checked_name
from pyinformer.runtime.controller.runners import Provisions, Runner
from pyinformer.runtime.controller.services import Attempt
from pyinformer.runtime.observe.logs import working_on
from pyinformer.workqueue import RateLimiter, RateLimitingQueue

T = TypeVar("T", bound=Resource)


class TaskContext(BaseContext):
    """What a background task is given. Unlike a reconcile's, its writes are not waited for."""

    def __init__(self, client: Client, shared: Surroundings, provisions: Provisions) -> None:
        super().__init__(client, shared)
        self.log: logging.Logger = shared.logger
        self._provisions = provisions

    def enqueue(self, controller: str, key: str) -> None:
        """Have the manager's controller of that name reconcile `key`."""
        self._provisions.enqueue(controller, key, f"the task {self._shared.name}")

    def attempt(
        self, key: str = "", again: Callable[[], None] | None = None
    ) -> AbstractAsyncContextManager[object]:
        """Marks an `async with` block as one piece of work, for the manager's `around`."""
        around = self._provisions.around
        return nullcontext() if around is None else around(Attempt(self._shared.name, key, again))

    def informer(self, kind: type[T]) -> AbstractContextManager[SharedInformer[T]]:
        """The manager's informer for `kind`, declared or not, for the length of a `with` block.

        It may not have synced yet. Others may share it, so remove the handlers that you add.
        """
        return self._provisions.caches.borrow(kind)

    def metadata_informer(
        self, kind: ResourceType
    ) -> AbstractContextManager[SharedInformer[Resource]]:
        """Like `informer`, for a task that reads only metadata, of a kind found by discovery.

        It is the typed informer if the manager has one, which saves a watch and a cache.
        """
        return self.informer(self._provisions.caches.cheapest_with_metadata(kind))

    def queue(
        self, name: str, rate_limiter: RateLimiter[str] | None = None
    ) -> RateLimitingQueue[str]:
        """A new work queue that shows in the manager's metrics under `name`."""
        return MeteredQueue(name, self._shared.name, self._provisions.metrics, rate_limiter)


class TaskOptions(TypedDict, total=False):
    """The keywords of `BackgroundTask`, for the decorator that passes them on."""

    reads: Sequence[type[Resource]]
    indexes: Sequence[Index[Any]]
    permissions: Sequence[Permission]


class BackgroundTask(ABC):
    """A background task as a class. The options are those of `Controller`.

    `run` starts once this process leads and the caches in `reads` have synced, and is cancelled
    at shutdown, with the shutdown timeout to clean up in. It may return. If it raises, the manager
    stops.
    """

    def __init__(
        self,
        *,
        name: str,
        reads: Sequence[type[Resource]] = (),
        indexes: Sequence[Index[Any]] = (),
        permissions: Sequence[Permission] = (),
    ) -> None:
        self.name = checked_name(name, "task")
        self._needs = Needs.of(reads, indexes, permissions)

    @abstractmethod
    async def run(self, ctx: TaskContext, /) -> None: ...


class TaskRunner(Runner):
    def __init__(self, task: BackgroundTask, client: Client, provisions: Provisions) -> None:
        super().__init__("task", task.name, task._needs, client, provisions)
        self._task = task
        self._running: asyncio.Task[Any] | None = None

    async def _begin(self) -> None:
        if not self._stopping:
            self._provisions.host.spawn(self._run, self.title)
            self._shared.logger.info("started")

    async def _run(self) -> None:
        if self._stopping:
            return
        working_on.set((self._task.name, None))
        self._running = asyncio.current_task()
        try:
            await self._task.run(TaskContext(self._client, self._shared, self._provisions))
        except asyncio.CancelledError:
            if not self._stopping:  # Ours must not reach the group, which would end all its work.
                raise

    def stop(self) -> None:
        super().stop()
        # Once only. A cancel scope would also cut short every await of the task's clean-up.
        if self._running is not None:
            self._running.cancel()

    async def finish(self) -> None:
        if self._running is not None:
            await asyncio.wait([self._running])
        await super().finish()
