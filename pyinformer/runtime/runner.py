"""One running controller: its queue, its workers and its holds."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any

from pyinformer.api import DecodeError, Resource
from pyinformer.cache import SharedInformerFactory
from pyinformer.cache.informer import wait_for_all
from pyinformer.cache.tasks import TaskHost
from pyinformer.client import Client, Conflict, KubernetesError
from pyinformer.runtime import triggers
from pyinformer.runtime.caches import BY_CONTROLLER, Caches, controller_uid
from pyinformer.runtime.context import Applied, Context, Surroundings
from pyinformer.runtime.controller import Controller
from pyinformer.runtime.events import EventRecorder
from pyinformer.runtime.own_writes import Wait, waits_for
from pyinformer.workqueue import Priority, RateLimitingQueue, ShutDown

# So many conflicts in a row are no longer just a lagging cache.
_QUIET_CONFLICTS = 5


class Runner:
    def __init__(
        self,
        controller: Controller[Any],
        client: Client,
        factory: SharedInformerFactory,
        *,
        field_manager: str,
        clock: Callable[[], datetime],
        resync: float | None,
        hold_timeout: float,
    ) -> None:
        self._controller = controller
        self._declared = declared = controller._declared
        self._client = client
        self._resync = resync
        self._hold_timeout = hold_timeout
        self._informers = {kind: factory.informer(kind) for kind in declared.kinds}
        for informer in self._informers.values():
            informer.add_index(BY_CONTROLLER, controller_uid)
        for index in declared.indexes:
            self._informers[index.kind].add_index(index.name, index.values)
        self._shared = Surroundings(
            controller.name,
            field_manager,
            Caches(controller.name, self._informers),
            EventRecorder(client, controller.name, clock=clock),
            clock,
            logging.getLogger(f"pyinformer.controller.{controller.name}"),
        )
        self.queue = RateLimitingQueue[str](declared.rate_limiter)
        self._applied: dict[str, Applied] = {}
        self._stopping = False
        self._reconciling = 0
        self._at_rest = asyncio.Event()
        self.start_is_over = asyncio.Event()
        self.has_started = False

    async def start(self, host: TaskHost) -> None:
        try:
            await self._start(host)
            self.has_started = True
        finally:
            self.start_is_over.set()

    async def _start(self, host: TaskHost) -> None:
        name, informers = self._controller.name, list(self._informers.values())
        # Handlers come after the sync, so that no mapping function reads an empty cache.
        await wait_for_all(informers, None)
        for watch in triggers.watches_of(self._controller):
            triggers.connect(watch, self._informers[watch.kind], self._shared.caches, self.queue)
        if self._resync is not None:
            self._informers[self._controller.kind].add_handler(
                on_update=self._resync_one, resync=self._resync
            )
        await wait_for_all(informers, None)
        host.spawn(self._shared.recorder.run, f"the event recorder of {name}")
        for _ in range(self._declared.workers):
            host.spawn(partial(self._work, host), f"a worker of {name}")
        self._shared.logger.info("started with %d workers", self._declared.workers)

    def _resync_one(self, old: Resource, new: Resource) -> None:
        when = self._declared.when
        if old is new and (when is None or when(None, new)):
            self.queue.add(new.key, Priority.LOW)

    def stop(self) -> None:
        """Start no further reconcile."""
        self._stopping = True
        self.queue.shut_down()

    async def finish(self) -> None:
        """After `stop`: wait for the reconciles that are under way, and for their Events."""
        if self._reconciling:
            await self._at_rest.wait()
        await self._shared.recorder.flush()

    async def _work(self, host: TaskHost) -> None:
        with suppress(ShutDown):
            while True:
                key = await self.queue.get()
                if self._stopping:
                    return
                ctx = Context(key, self._client, self._shared, self._applied.pop(key, {}))
                self._reconciling += 1
                try:
                    await self._reconcile(ctx)
                finally:
                    self._reconciling -= 1
                    if self._stopping and not self._reconciling:
                        self._at_rest.set()
                # A hold is a key that is not yet `done`: the queue hands it to no one, and
                # remembers whether it was added meanwhile.
                if ctx._writes and (waits := waits_for(ctx._writes, self._informers.values())):
                    host.spawn(partial(self._hold, key, waits), f"the hold on {key}")
                else:
                    self.queue.done(key)

    async def _hold(self, key: str, waits: list[Wait]) -> None:
        try:
            async with asyncio.timeout(self._hold_timeout):
                for wait in waits:
                    await wait()
        except TimeoutError:
            self._shared.logger.warning(
                "%r: the caches have not shown its writes in %g s; going on without them",
                key,
                self._hold_timeout,
            )
            self.queue.add(key)
        self.queue.done(key)

    async def _reconcile(self, ctx: Context) -> None:
        key = ctx.key
        obj = self._informers[self._controller.kind].store.get(key)
        try:
            if obj is None:
                await self._controller.deleted(key, ctx)
            else:
                await self._controller.reconcile(obj, ctx)
        except asyncio.CancelledError as error:
            if (task := asyncio.current_task()) is None or task.cancelling():
                raise
            self._retry(ctx, error)  # It awaited something else that was cancelled.
        except Exception as error:
            self._retry(ctx, error)
        else:
            self.queue.forget(key)
        if obj is not None and ctx._applied:
            self._applied[key] = ctx._applied
        if ctx._requeue_in is not None:
            self.queue.add_after(ctx.key, ctx._requeue_in)

    def _retry(self, ctx: Context, error: BaseException) -> None:
        failures, limit = self.queue.num_requeues(ctx.key), self._declared.max_retries
        if limit is not None and failures >= limit:
            self.queue.forget(ctx.key)
            level, verdict = logging.ERROR, "giving up until it changes"
        else:
            self.queue.add_rate_limited(ctx.key)
            routine = isinstance(error, Conflict) and failures < _QUIET_CONFLICTS
            level, verdict = logging.DEBUG if routine else logging.ERROR, "retrying"
        # These errors explain themselves. Any other is a bug, which needs its traceback.
        trace = None if isinstance(error, KubernetesError | DecodeError) else error
        ctx.log.log(level, "reconcile failed, %s: %s", verdict, error, exc_info=trace)
