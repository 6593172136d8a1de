"""One running controller: its queue and its workers."""

import asyncio
import logging
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from pyinformer._async.task_host import no_stray_cancellation
from pyinformer.api import DecodeError, Resource
from pyinformer.client import Client, Conflict, KubernetesError
from pyinformer.runtime.controller import finalizers, triggers
from pyinformer.runtime.controller.context import Applied, Context
from pyinformer.runtime.controller.controller import Controller, PermanentError
from pyinformer.runtime.controller.queue import Cause, MeteredQueue, namespace_of
from pyinformer.runtime.controller.runners import Provisions, Runner
from pyinformer.runtime.controller.services import Attempt
from pyinformer.runtime.holds import Holds
from pyinformer.runtime.observe.explain import describe_write
from pyinformer.runtime.observe.logs import shortened, working_on
from pyinformer.runtime.observe.trace import LOOP, Trace
from pyinformer.workqueue import ShutDown

# So many conflicts in a row are no longer just a lagging cache.
_QUIET_CONFLICTS = 5
_SWEEP_SECONDS = 30
_STUCK_SECONDS = 0.25


class _Overdue(Exception):
    pass


class ControllerRunner(Runner):
    def __init__(self, controller: Controller[Any], client: Client, provisions: Provisions) -> None:
        name, metrics = controller.name, provisions.metrics
        super().__init__(
            "controller", name, controller._needs, client, provisions, controller._event_source
        )
        self._controller = controller
        self._declared = controller._declared
        self.queue = MeteredQueue(name, name, metrics, self._declared.rate_limiter)
        self._holds = Holds(name, self.queue, provisions.host, provisions.hold_timeout)
        self.trace = Trace(name, controller.kind.resource_type)
        self._applied: dict[str, Applied] = {}
        self._next_sweep = 0.0
        self._reconciling: set[str] = set()
        self._keys_taken = 0
        self._all_busy = asyncio.Event()
        self._at_rest = asyncio.Event()

        results = "success", "error", "requeue", "requeue_after"
        self._results = {result: metrics.reconciles.labels(name, result) for result in results}
        self._errors = metrics.errors.labels(name)
        self._permanent_errors = metrics.permanent_errors.labels(name)
        self._timeouts = metrics.timeouts.labels(name)
        self._loops = metrics.loops.labels(name)
        self._reconcile_time = metrics.reconcile_time.labels(name)
        metrics.workers.labels(name).set(self._declared.workers)
        metrics.active_workers.labels(name).set_function(self._reconciling.__len__)

    async def _begin(self) -> None:
        # Handlers come only now, so that no mapping function reads an empty cache, and a standby
        # piles up no keys.
        resync = self._provisions.resync
        for watch in triggers.watches_of(self._controller):
            informer = self._informers[watch.kind]
            triggers.connect(watch, informer, self._shared.caches, self.queue, resync)
            resync = None
        await self._caches_synced()
        for _ in range(self._declared.workers):
            self._provisions.host.spawn(self._work, f"a worker of {self.title}")
        if self._declared.reserve_workers:
            self._provisions.host.spawn(self._call_on_reserve, f"the reserve of {self.title}")
        self._shared.logger.info("started with %d workers", self._declared.workers)

    def stop(self) -> None:
        super().stop()
        self.queue.shut_down()

    async def finish(self) -> None:
        if self._reconciling:
            await self._at_rest.wait()
        await super().finish()

    async def _work(self) -> None:
        with suppress(ShutDown):
            while True:
                key = await self.queue.get()
                if self._stopping:
                    return
                self._keys_taken += 1
                await self._process(key)

    async def _call_on_reserve(self) -> NoReturn:
        """While no worker gets to its next key, serves the namespaces that have no worker."""
        workers, most = self._declared.workers, self._declared.reserve_workers
        while True:
            await self._all_busy.wait()
            taken = self._keys_taken
            await asyncio.sleep(_STUCK_SECONDS)
            busy = set(map(namespace_of, self._reconciling))
            room = workers + most - len(self._reconciling)
            while taken == self._keys_taken and self._all_busy.is_set() and room > 0:
                if self._stopping or (key := self.queue.get_outside(busy)) is None:
                    break
                busy.add(namespace_of(key))
                room -= 1
                work = partial(self._process, key)
                self._provisions.host.spawn(work, f"a reserve worker of {self.title}")

    async def _process(self, key: str) -> None:
        working_on.set((self._shared.name, key))
        ctx = Context(key, self._client, self._shared, self._applied.pop(key, {}))
        self._reconciling.add(key)
        if len(self._reconciling) >= self._declared.workers:
            self._all_busy.set()
        try:
            await self._reconcile_and_note(ctx)
        except Exception as error:
            self._holds.note_bug(ctx, error)
        finally:
            ctx._write_log.is_open = False
            self._reconciling.remove(key)
            if len(self._reconciling) < self._declared.workers:
                self._all_busy.clear()
            if self._stopping and not self._reconciling:
                self._at_rest.set()
        self._holds.release_when_seen(ctx, self._informers.values())

    async def _reconcile_and_note(self, ctx: Context) -> None:
        key, at, request = ctx.key, ctx.now(), self.queue.in_progress[ctx.key]
        obj = self._informers[self._controller.kind].store.get(key)
        try:
            if (around := self._provisions.around) is None:
                await self._reconcile(obj, ctx)
            else:
                again = partial(self.queue.trigger, key, Cause("enqueued by the program"))
                async with around(Attempt(self._shared.name, key, again)):
                    await self._reconcile(obj, ctx)
        except Exception as error:
            result = self._failed(ctx, error)
        else:
            self.queue.forget(key)
            self._results["success" if ctx._requeue_in is None else "requeue_after"].inc()
            result = "done" if obj is not None else "done; the object is gone"
        if obj is not None and ctx._applied:
            self._applied[key] = ctx._applied
        if ctx._requeue_in is not None:
            self.queue.trigger_after(key, Cause("requeue_after"), ctx._requeue_in)
            result += f"; again in {max(ctx._requeue_in, 0):g} s"
        ran = asyncio.get_running_loop().time() - request.taken
        self._reconcile_time.observe(ran)
        entry = self.trace.note(key, at, request, ran, ctx._writes, result)
        if request.taken >= self._next_sweep:
            self._next_sweep = request.taken + _SWEEP_SECONDS
            self._forget_gone()
        if entry.streak == LOOP:
            self._loops.inc()
            ctx.log.warning(
                "keeps triggering itself: %d reconciles in a row were caused only by the writes "
                "of the one before (%s); write only what has changed, or pass when=",
                LOOP,
                ", ".join(map(describe_write, entry.writes)),
            )

    def _forget_gone(self) -> None:
        """By the cache, since a predicate may keep deletions from the workers."""
        store = self._informers[self._controller.kind].store

        def exists(key: str) -> bool:
            return store.get(key) is not None

        self.trace.forget_gone(exists)
        self._shared.recorder._forget_gone(self.trace.kind.kind, exists)

    async def _reconcile(self, obj: Resource | None, ctx: Context) -> None:
        limit, finalizer = self._declared.timeout, self._declared.finalizer
        try:
            async with asyncio.timeout(limit) as patience:
                with no_stray_cancellation():
                    if obj is None:
                        return await self._controller.deleted(ctx.key, ctx)
                    if finalizer is not None:
                        obj = await finalizers.settle(finalizer, obj, ctx)
                    if obj is not None:
                        await self._controller.reconcile(obj, ctx)
        except TimeoutError:
            if not patience.expired():
                raise
            self._timeouts.inc()
            raise _Overdue(f"it took over {limit:g} s") from None

    def _failed(self, ctx: Context, error: Exception) -> str:
        """Arrange the retry, if any, and return the result for the trace."""
        self._results["error"].inc()
        self._errors.inc()
        failures, limit = self.queue.num_requeues(ctx.key), self._declared.max_retries
        if isinstance(error, PermanentError):
            self._permanent_errors.inc()
        if isinstance(error, PermanentError) or (limit is not None and failures >= limit):
            self.queue.forget(ctx.key)
            self.queue.cancel_requeue(ctx.key)
            ctx._requeue_in = None
            level, verdict = logging.ERROR, "giving up until it changes"
        else:
            self.queue.add_rate_limited(ctx.key)
            routine = isinstance(error, Conflict) and failures < _QUIET_CONFLICTS
            level, verdict = logging.DEBUG if routine else logging.ERROR, "retrying"
        # These errors explain themselves. Any other is a bug, which needs its traceback, and
        # whose text could quote anything.
        known = isinstance(error, KubernetesError | DecodeError | PermanentError | _Overdue)
        trace = None if known else error
        # Log filters look at the error itself, so it is only replaced when it is too long.
        shown = error if (text := shortened(error)) == str(error) else text
        ctx.log.log(level, "reconcile failed, %s: %s", verdict, shown, exc_info=trace)
        return f"failed, {verdict}: {error if known else f'{type(error).__name__}; see the log'}"
