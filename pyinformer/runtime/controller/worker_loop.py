"""The worker loop: it takes keys from a queue and calls an async function with each.

Retries, metrics, the trace and read-your-writes all live here. A `Controller` is this loop plus a
cache lookup, and a background task can start one of its own.
"""

import asyncio
import logging
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any, NoReturn, TypedDict, cast

import anyio
from anyio.abc import TaskGroup

from pyinformer._async.pacing import Pacer
from pyinformer._async.task_host import no_stray_cancellation
from pyinformer._async.thread_calls import ThreadCalls, current_calls
from pyinformer.api import Resource, ResourceType
from pyinformer.client import Client, Conflict
from pyinformer.client.writes import Write
from pyinformer.runtime.cluster.cluster import CacheSuspect
from pyinformer.runtime.cluster.events import forget_deleted
from pyinformer.runtime.cluster.terms import Term
from pyinformer.runtime.controller.clusters import ClusterUnavailable, watching
from pyinformer.runtime.controller.context import (
    Context,
    clusters_of,
    contexts_elsewhere,
    prune,
    state_of,
    writes_of,
)
from pyinformer.runtime.controller.failures import (
    Deferred,
    OwnerDeleted,
    PermanentError,
    ReconcileTimeout,
    RetryAfter,
    event_message,
    explains_itself,
    log_failure,
)
from pyinformer.runtime.controller.own_objects import OwnObjects
from pyinformer.runtime.controller.queue import MeteredQueue, namespace_of
from pyinformer.runtime.controller.read_your_writes import Holds
from pyinformer.runtime.controller.reconcile_state import Applied, ClusterWrites, ReconcileState
from pyinformer.runtime.controller.services import ControllerServices
from pyinformer.runtime.controller.shard_gate import ShardGate
from pyinformer.runtime.controller.write_log import WriteLog
from pyinformer.runtime.observe.logs import working_on
from pyinformer.runtime.observe.metrics import ReconcileMetrics
from pyinformer.runtime.observe.stalls import where_it_waits
from pyinformer.runtime.observe.trace import LOOP_LENGTH, Cause, Trace, TraceEntry
from pyinformer.runtime.settings import Around, Attempt
from pyinformer.workqueue import RateLimiter, ShutDown

Process = Callable[[str, Context], Awaitable[None]]
Subject = type[Resource] | Callable[[str], Resource | None]
"""What the keys stand for: objects of one cached kind, or whatever object a function finds."""

DEFAULT_WORKERS, DEFAULT_RESERVE_WORKERS = 5, 10
_MAX_QUIET_CONFLICTS = 5
"""A lagging cache explains a few conflicts in a row, so only later ones are logged as errors."""
_SWEEP_SECONDS = 30
_STUCK_SECONDS = 0.25
_HANG_SECONDS, _CROWDED_HANG_SECONDS = 30, 5
"""A reconcile is logged after this long, and sooner if every worker is occupied."""


class LoopOptions(TypedDict, total=False):
    """The keywords that both a controller and a task's worker loop take."""

    workers: int
    """How many keys are processed at once. The default is 5."""
    rate_limiter: RateLimiter[str] | None
    max_retries: int | None
    """After this many retries in a row, a key waits for its next trigger."""
    timeout: float | None
    """After this many seconds, a reconcile is cancelled and retried."""
    every: float | None
    """Each object is reconciled again at most this many seconds after its last reconcile."""
    report_errors: bool
    """Whether a failure is shown on the object as a warning Event. The manager has the default."""


def check_loop_options(options: LoopOptions) -> None:
    if options.get("workers", DEFAULT_WORKERS) < 1:
        raise ValueError("a controller needs at least one worker")
    for option, seconds in ("timeout", options.get("timeout")), ("every", options.get("every")):
        if seconds is not None and not seconds > 0:
            raise ValueError(f"{option} must be a positive number of seconds")


class WorkerLoop:
    """One key is never processed twice at once, nor before the caches show its last writes.

    Two options keep one namespace from occupying every worker. `workers_per_namespace` is a plain
    limit. `reserve_workers` are extra ones that start only while all the others are stuck.
    An error of a type in `routine_errors` is retried with no more than a debug line.
    """

    def __init__(
        self,
        services: ControllerServices,
        queue_name: str,
        process: Process,
        subject: Subject,
        options: LoopOptions,
        *,
        reserve_workers: int = 0,
        workers_per_namespace: int | None = None,
        routine_errors: tuple[type[Exception], ...] = (),
        own: OwnObjects | None = None,
    ) -> None:
        self._own = own
        self._services = services
        self._process = process
        self._options = options
        self._workers = options.get("workers", DEFAULT_WORKERS)
        # A single worker may be counted on to process one key at a time.
        self._reserve_workers = reserve_workers if self._workers > 1 else 0
        self._workers_per_namespace = workers_per_namespace
        self._routine_errors = (*routine_errors, ClusterUnavailable, CacheSuspect)
        self._kind: ResourceType | None = None
        self._find: Callable[[str], Resource | None]
        if isinstance(subject, type):
            kind = cast(type[Resource], subject)
            self._kind, self._find = kind.resource_type, services.caches[kind].get
            self._namespace_of: Callable[[str], str] = namespace_of
        else:
            self._find = subject
            self._namespace_of = lambda key: obj.namespace if (obj := subject(key)) else ""

        name, metrics = services.name, services.manager.metrics
        limiter = options.get("rate_limiter")
        self.queue = MeteredQueue(queue_name, name, metrics, limiter, self._namespace_of)
        self._trace = services.cluster.traces[name, queue_name] = Trace(
            name, self._kind, services.cluster.name
        )
        self._holds = Holds(services, self.queue, own)
        self._running: dict[str, asyncio.Task[Any]] = {}
        self._metrics = ReconcileMetrics(metrics, name, self._workers, self._running)
        self._applied: dict[str, Applied] = {}
        self._failures: dict[str, int] = {}
        self._running_by_namespace: Counter[str] = Counter()
        self._set_aside: dict[str, deque[str]] = {}
        self._keys_taken = 0
        self._next_sweep = 0.0
        self._is_stopping = False
        self._all_busy = asyncio.Event()
        self._all_idle = asyncio.Event()

    async def run(self) -> None:
        """Runs until it is cancelled, which cancels the keys that are being processed too."""
        try:
            async with anyio.create_task_group() as group:
                for _ in range(self._workers):
                    group.start_soon(self._work, name=f"a worker of {self._services.title}")
                group.start_soon(self._log_hangs, name=f"the hangs of {self._services.title}")
                await self._use_reserve_when_stuck(group)
        finally:
            self.queue.shut_down()
            await self._holds.cancel_all()

    def stop(self) -> None:
        """Lets the workers take no further key."""
        self._is_stopping = True
        self.queue.shut_down()

    async def finish(self) -> None:
        """After `stop`, waits for the keys that are being processed."""
        if self._running:
            await self._all_idle.wait()

    async def process_once(self, key: str) -> tuple[list[Write], Exception | None]:
        """In place of `run`, processes one key with no retry. Returns its writes and its error."""
        state = ReconcileState(key, ThreadCalls())
        own = ClusterWrites(state, self._services.informers, None)
        ctx = Context(state, self._services.client, self._services, own)
        work, calls = working_on.set((self._services.name, key)), current_calls.set(state.threads)
        try:
            await self._process_within_limits(ctx)
        except Exception as error:
            return own.writes, error
        finally:
            state.has_ended = True
            working_on.reset(work)
            current_calls.reset(calls)
        return own.writes, None

    async def _work(self) -> None:
        handle = self._handle if self._workers_per_namespace is None else self._handle_within_limit
        with suppress(ShutDown):
            while True:
                key = await self.queue.get()
                if self._is_stopping:
                    return
                self._keys_taken += 1
                await handle(key)

    async def _handle_within_limit(self, key: str) -> None:
        """If the key's namespace is at its limit, one of that namespace's workers takes it next."""
        namespace, pacer = self._namespace_of(key), Pacer()
        # A key that is set aside is not done, so the queue hands it to no one else.
        waiting = self._set_aside.setdefault(namespace, deque())
        waiting.append(key)
        if self._running_by_namespace[namespace] == self._workers_per_namespace:
            return
        self._running_by_namespace[namespace] += 1
        while waiting and not self._is_stopping:
            await self._handle(waiting.popleft())
            if pacer.due():
                await pacer.pause()
        self._running_by_namespace[namespace] -= 1
        if not self._running_by_namespace[namespace]:
            del self._running_by_namespace[namespace], self._set_aside[namespace]

    async def _use_reserve_when_stuck(self, group: TaskGroup) -> NoReturn:
        """While no worker gets to its next key, serves the namespaces that have no worker."""
        while True:
            await (self._all_busy if self._reserve_workers else asyncio.Event()).wait()
            taken = self._keys_taken
            await asyncio.sleep(_STUCK_SECONDS)
            busy = set(map(self._namespace_of, self._running))
            room = self._workers + self._reserve_workers - len(self._running)
            while taken == self._keys_taken and self._all_busy.is_set() and room > 0:
                if self._is_stopping or (key := self.queue.get_outside(busy)) is None:
                    break
                busy.add(self._namespace_of(key))
                room -= 1
                name = f"a reserve worker of {self._services.title}"
                group.start_soon(self._work_in_reserve, key, name=name)

    async def _work_in_reserve(self, key: str | None) -> None:
        """Goes on with other namespaces' keys for as long as the regular workers stay stuck."""
        taken, pacer = self._keys_taken, Pacer()
        while key is not None:
            await self._handle(key)
            if pacer.due():
                await pacer.pause()
            if self._is_stopping or taken != self._keys_taken:
                return
            key = self.queue.get_outside(set(map(self._namespace_of, self._running)))

    async def _log_hangs(self) -> NoReturn:
        clock, logged = asyncio.get_running_loop().time, set[tuple[str, float]]()
        while True:
            await asyncio.sleep(_CROWDED_HANG_SECONDS / 2)
            limit = _CROWDED_HANG_SECONDS if self._all_busy.is_set() else _HANG_SECONDS
            running = {(key, self.queue.in_progress[key].taken_at) for key in self._running}
            logged &= running
            for key, began in running - logged:
                if clock() - began > limit and (where := where_it_waits(self._running[key])):
                    logged.add((key, began))
                    text = "the reconcile has been running for %.0f s, and waits at %s"
                    self._services.log_for(key).warning(text, clock() - began, where)

    def _handle(self, key: str) -> Coroutine[Any, Any, None]:
        if (gate := self._services.gate) is None:
            return self._handle_with(self._services.client, key, self._new_threads())
        return self._handle_if_admitted(gate, key)

    def _new_threads(self) -> ThreadCalls:
        return ThreadCalls(self._services.manager.threads)

    async def _handle_if_admitted(self, gate: ShardGate, key: str) -> None:
        if (admitted := gate.admit(key)) is not None:
            threads = self._new_threads()
            with admitted.term.working(threads):
                return await self._handle_with(admitted.client, key, threads)
        # The key is another replica's. It is added again if its shard comes here.
        self._forget_failures(key)
        self._applied.pop(key, None)
        return self.queue.done(key)

    async def _handle_with(self, client: Client, key: str, threads: ThreadCalls) -> None:
        services = self._services
        working_on.set((services.name, key))
        if services.groups and (unsynced := services.unsynced_for(self._namespace_of(key))):
            self._holds.retry_when_synced(key, unsynced)
            return
        if services.cluster.suspect_among(services.informers) is not None:
            self._holds.retry_when_trusted(key)
            return
        current_calls.set(threads)
        state = ReconcileState(key, threads)
        own = ClusterWrites(state, services.informers, self._applied.pop(key, None))
        ctx = Context(state, client, services, own)
        state.retries = self._failures.get(key, 0)
        state.request = self.queue.in_progress[key]
        self._running[key] = cast(asyncio.Task[Any], asyncio.current_task())
        if len(self._running) >= self._workers:
            self._all_busy.set()
        try:
            try:
                await self._attempt(ctx)
            except Exception as error:
                self._holds.retry_after_bug(key, error)
            if threads:
                ctx.log.warning("the key is held until the reconcile's call in a thread ends")
                await threads.wait()
        finally:
            state.has_ended = True
            del self._running[key]
            if len(self._running) < self._workers:
                self._all_busy.clear()
            if self._is_stopping and not self._running:
                self._all_idle.set()
        elsewhere = self._end_elsewhere(ctx) if services.has_used_links else ()
        self._holds.release_when_seen(key, own.writes, elsewhere, state.retries > 0)

    def _end_elsewhere(self, ctx: Context) -> list[tuple[Term, WriteLog]]:
        """Remembers what the reconcile has applied in other clusters, and returns its writes."""
        writes = []
        for link, term, theirs in contexts_elsewhere(ctx):
            link.applied[ctx.key] = writes_of(theirs).to_remember()
            writes.append((term, writes_of(theirs).writes))
        if self._services.links and not self._exists(ctx.key):
            for link in self._services.links.values():
                link.applied.pop(ctx.key, None)
        return writes

    async def _attempt(self, ctx: Context) -> None:
        """Processes the key once, arranges its next turn, and records the outcome."""
        key, state, at = ctx.key, state_of(ctx), ctx.now()
        request, clock = self.queue.in_progress[key], asyncio.get_running_loop().time
        obj, request.taken_at = self._find(key), clock()
        try:
            await self._process_within_limits(ctx)
        except Deferred as reason:
            self._metrics.results["requeue"].value += 1
            result = f"deferred: {reason}"
        except Exception as error:
            result = self._retry_or_give_up(ctx, obj, error)
        else:
            self._forget_failures(key)
            self._schedule_next(key, obj)
            outcome = "success" if state.requeue_in is None else "requeue_after"
            self._metrics.results[outcome].value += 1
            result = "done" if obj is not None else "done; the object is gone"
            if state.ended_because:
                result += f"; {state.ended_because}"
        if obj is not None and (applied := writes_of(ctx).to_remember()) is not None:
            self._applied[key] = applied
        if state.requeue_in is not None:
            self.queue.trigger_after(key, Cause("requeue_after"), state.requeue_in)
            result += f"; again in {max(state.requeue_in, 0):g} s"
        kind, object_key = (self._kind, key) if obj is None else (obj.resource_type, obj.key)
        seconds = clock() - request.taken_at
        self._record(ctx, TraceEntry(kind, object_key, at, request, seconds, result))

    def _process_within_limits(self, ctx: Context) -> Awaitable[None]:
        """Most controllers need none of the limits, and then do not pay for them."""
        around = self._services.manager.settings.around
        if around is not None:
            return self._process_within(around, ctx)
        if self._services.links or self._options.get("timeout"):
            return self._process_with_timeout(ctx)
        return self._process_and_prune(ctx)

    async def _process_within(self, around: Around, ctx: Context) -> None:
        again = partial(self.queue.trigger, ctx.key, Cause("enqueued by the program"))
        async with around(Attempt(self._services.name, ctx.key, again)):
            await self._process_with_timeout(ctx)

    async def _process_with_timeout(self, ctx: Context) -> None:
        limit = self._options.get("timeout")
        try:
            async with asyncio.timeout(limit) as timeout:
                with watching(clusters_of(ctx)) if self._services.links else nullcontext():
                    await self._process_and_prune(ctx)
        except TimeoutError:
            if not timeout.expired():
                raise
            self._metrics.timeouts.inc()
            raise ReconcileTimeout(f"it took over {limit:g} s") from None

    async def _process_and_prune(self, ctx: Context) -> None:
        """What `apply_all` has left out is deleted last, so that a later `apply` can keep it."""
        with no_stray_cancellation:
            try:
                await self._process(ctx.key, ctx)
            except* OwnerDeleted as ended:
                state_of(ctx).ended_because = str(ended.exceptions[0])
            else:
                await prune(ctx)

    def _forget_failures(self, key: str) -> None:
        self.queue.forget(key)
        self._failures.pop(key, None)

    def _schedule_next(self, key: str, obj: Resource | None) -> None:
        if (every := self._options.get("every")) is not None and obj is not None:
            self.queue.trigger_after(key, Cause("every"), every)

    def _retry_or_give_up(self, ctx: Context, obj: Resource | None, error: Exception) -> str:
        """Returns the result for the trace."""
        self._metrics.results["error"].value += 1
        self._metrics.errors.inc()
        key, failures, limit = ctx.key, ctx.retries, self._options.get("max_retries")
        self._failures[key] = failures + 1
        is_routine = isinstance(error, self._routine_errors)
        if isinstance(error, PermanentError):
            self._metrics.permanent_errors.inc()
        if isinstance(error, PermanentError) or (limit is not None and failures >= limit):
            self._forget_failures(key)
            self._cancel_requeue(ctx)
            level, verdict = logging.ERROR, "giving up until it changes"
        elif isinstance(error, RetryAfter):
            self._cancel_requeue(ctx)
            self.queue.add_after(key, error.seconds)
            level, verdict = logging.WARNING, f"retrying in {error.seconds:g} s"
        else:
            self.queue.add_rate_limited(key)
            self._schedule_next(key, obj)
            is_routine |= isinstance(error, Conflict) and failures < _MAX_QUIET_CONFLICTS
            level, verdict = logging.DEBUG if is_routine else logging.ERROR, "retrying"
        is_known = is_routine or explains_itself(error)
        log_failure(ctx.log, level, f"reconcile failed, {verdict}", error, is_known)
        by_default = self._services.manager.settings.report_errors
        if self._options.get("report_errors", by_default) and obj is not None and not is_routine:
            ctx.event(obj, "ReconcileFailed", event_message(error), warning=True)
        return f"failed, {verdict}: {error if is_known else f'{type(error).__name__}; see the log'}"

    def _cancel_requeue(self, ctx: Context) -> None:
        self.queue.cancel_requeue(ctx.key)
        state_of(ctx).requeue_in = None

    def _record(self, ctx: Context, entry: TraceEntry) -> None:
        self._metrics.seconds.observe(entry.seconds)
        writes: list[Write] = writes_of(ctx).writes
        for _, _, theirs in contexts_elsewhere(ctx):
            writes = [*writes, *writes_of(theirs).writes]
        self._trace.add(ctx.key, entry, writes)
        if (listener := self._services.manager.settings.on_reconcile) is not None:
            listener(self._trace, entry)
        if entry.streak == LOOP_LENGTH:
            self._metrics.loops.inc()
            ctx.log.warning(
                "keeps triggering itself: %d reconciles in a row were caused only by the writes "
                "of the one before (%s); write only what has changed, or pass when=",
                LOOP_LENGTH,
                ", ".join(map(str, entry.writes)),
            )
        if entry.request.taken_at >= self._next_sweep:
            # This asks the cache, since a predicate may keep deletions from the workers.
            self._next_sweep = entry.request.taken_at + _SWEEP_SECONDS
            self._trace.forget_deleted(self._exists)
            if self._own is not None:
                self._own.forget_overtaken()
            for key in [key for key in self._applied if not self._exists(key)]:
                del self._applied[key]
            if self._kind is not None:
                forget_deleted(self._services.recorder, self._kind.kind, self._exists)

    def _exists(self, key: str) -> bool:
        return self._find(key) is not None
