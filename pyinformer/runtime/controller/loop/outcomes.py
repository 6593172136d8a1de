"""What follows a reconcile: the key's next turn, the metrics and the trace."""

import asyncio

from pyinformer.client.writes import Write
from pyinformer.runtime.cluster.events import forget_deleted
from pyinformer.runtime.controller.errors import (
    Deferred,
    PermanentError,
    ReconcileTimeout,
    RetryAfter,
)
from pyinformer.runtime.controller.failures import FailurePolicy
from pyinformer.runtime.controller.loop.holds import retry_after_bug
from pyinformer.runtime.controller.loop.own_objects import OwnObjects
from pyinformer.runtime.controller.loop.reconcile import Reconcile, Reconciler
from pyinformer.runtime.observe.metrics import ReconcileMetrics
from pyinformer.runtime.observe.trace import LOOP_LENGTH, Cause, Trace, TraceEntry

_SWEEP_SECONDS = 30


class Outcomes:
    """`every` is the option of that name."""

    def __init__(
        self,
        reconciler: Reconciler,
        failures: FailurePolicy,
        metrics: ReconcileMetrics,
        trace: Trace,
        every: float | None,
        own: OwnObjects | None,
    ) -> None:
        self._reconciler = reconciler
        self._services = reconciler.applier.services
        self._queue = reconciler.queue
        self._failures = failures
        self._metrics = metrics
        self._trace = trace
        self._every = every
        self._own = own
        self._clock = asyncio.get_running_loop().time
        self._next_sweep = 0.0

    def settle(self, reconcile: Reconcile, error: Exception | None) -> None:
        """An error in here, as from the program's rate limiter, costs the key only a retry."""
        key, results = reconcile.key, self._metrics.results
        try:
            if error is None:
                self._failures.forget(key)
                if self._every is not None and reconcile.obj is not None:
                    self._queue.trigger_after(key, Cause("every"), self._every)
                results["success" if reconcile.requeue_in is None else "requeue_after"].value += 1
                result = "done" if reconcile.obj is not None else "done; the object is gone"
                if reconcile.ended_because:
                    result += f"; {reconcile.ended_because}"
            elif isinstance(error, Deferred):
                results["requeue"].value += 1
                result = f"deferred: {error}"
            else:
                result = self._retry_or_give_up(reconcile, error)
            if reconcile.requeue_in is not None:
                self._queue.trigger_after(key, Cause("requeue_after"), reconcile.requeue_in)
                result += f"; again in {max(reconcile.requeue_in, 0):g} s"
            self._record(reconcile, result)
        except Exception as bug:
            retry_after_bug(self._services, self._queue, key, bug)

    def _retry_or_give_up(self, reconcile: Reconcile, error: Exception) -> str:
        """Returns the result for the trace."""
        key, metrics = reconcile.key, self._metrics
        metrics.results["error"].value += 1
        metrics.errors.value += 1
        metrics.permanent_errors.value += isinstance(error, PermanentError)
        metrics.timeouts.value += isinstance(error, ReconcileTimeout)
        delay, result = self._failures.judge(key, reconcile.obj, error)
        if delay is None or isinstance(error, RetryAfter):
            self._queue.cancel_requeue(key)
            reconcile.requeue_in = None
        elif self._every is not None and reconcile.obj is not None:
            self._queue.trigger_after(key, Cause("every"), self._every)
        if delay is not None:
            self._queue.add_after(key, delay)
        return result

    def _record(self, reconcile: Reconcile, result: str) -> None:
        key, obj, request = reconcile.key, reconcile.obj, self._queue.in_progress[reconcile.key]
        kind, object_key = (self._trace.kind, key) if obj is None else (obj.resource_type, obj.key)
        seconds = self._clock() - request.taken_at
        entry = TraceEntry(kind, object_key, reconcile.began_at, request, seconds, result)
        self._metrics.seconds.observe(seconds)
        writes: list[Write] = reconcile.work.writes
        for work, _ in reconcile.others.used.values() if reconcile.others else ():
            writes = [*writes, *work.writes]
        self._trace.add(key, entry, writes)
        if (listener := self._services.cluster.settings.on_reconcile) is not None:
            listener(self._trace, entry)
        if entry.streak == LOOP_LENGTH:
            self._metrics.loops.value += 1
            self._services.log_for(key).warning(
                "keeps triggering itself: %d reconciles in a row were caused only by the writes "
                "of the one before (%s); write only what has changed, or pass when=",
                LOOP_LENGTH,
                ", ".join(map(str, entry.writes)),
            )
        if request.taken_at >= self._next_sweep:
            self._next_sweep = request.taken_at + _SWEEP_SECONDS
            self._forget_deleted()

    def _forget_deleted(self) -> None:
        """This asks the cache, since a predicate may keep deletions from the workers."""
        shared = self._reconciler

        def exists(key: str) -> bool:
            return shared.find(key) is not None

        self._trace.forget_deleted(exists)
        if self._own is not None:
            self._own.forget_overtaken()
        for applier in shared.applier, *shared.links.appliers.values():
            for key in [key for key in applier.applied if not exists(key)]:
                del applier.applied[key]
        if self._trace.kind is not None:
            forget_deleted(self._services.recorder, self._trace.kind.kind, exists)
