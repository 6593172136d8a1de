"""The worker loop, which takes keys from a queue and reconciles each.

`triggers.py` puts a key into the queue, where it waits once however often it is added. A worker
then takes five steps with it.

1. Get. `workers.py` picks the key, so that no namespace can occupy every worker.
2. Admit. The gate gives the right to work on the key. Without that right the key is dropped, and
   the runner adds it again if the gate opens for it. If only the caches are unfit, the key waits.
3. Run. A `Reconcile` calls the program's function with a `Context`, and then prunes its sets. It
   is cancelled if the right ends, if it times out, or if a cluster that it uses is lost.
4. Retry. `outcomes.py` arranges the key's next turn, and records the metrics and the trace.
5. Hold. `holds.py` keeps the key until the caches show the reconcile's writes. Only
   then is the queue told that the key is done, and can hand it out again.

So one key is never reconciled twice at once, nor before the caches show its last writes. A
controller is this loop with a cache lookup, and a background task can start a loop of its own.
"""

from collections.abc import Awaitable, Callable
from typing import cast

from pyinformer.api import Resource
from pyinformer.runtime.cluster.cache_gates import Trusted, namespace_of
from pyinformer.runtime.controller.children.work import Applier
from pyinformer.runtime.controller.context.clusters import Links
from pyinformer.runtime.controller.context.context import Context
from pyinformer.runtime.controller.declaring.requirements import DEFAULT_WORKERS, LoopOptions
from pyinformer.runtime.controller.failures import FailurePolicy
from pyinformer.runtime.controller.loop.holds import Holds
from pyinformer.runtime.controller.loop.outcomes import Outcomes
from pyinformer.runtime.controller.loop.own_objects import OwnObjects
from pyinformer.runtime.controller.loop.queue import MeteredQueue
from pyinformer.runtime.controller.loop.reconcile import Reconcile, Reconciler
from pyinformer.runtime.controller.loop.workers import Take, WorkerPool
from pyinformer.runtime.observe.metrics import ReconcileMetrics
from pyinformer.runtime.observe.trace import Trace
from pyinformer.workqueue.rate_limiters import default_rate_limiter

Subject = type[Resource] | Callable[[str], Resource | None]
"""What the keys stand for: objects of one cached kind, or whatever object a function finds."""


class WorkerLoop:
    def __init__(
        self,
        applier: Applier,
        links: Links,
        queue_name: str,
        process: Callable[[Reconcile, Context], Awaitable[None]],
        subject: Subject,
        options: LoopOptions,
        *,
        reserve_workers: int = 0,
        workers_per_namespace: int | None = None,
        routine_errors: tuple[type[Exception], ...] = (),
        own: OwnObjects | None = None,
    ) -> None:
        services, name, cluster = applier.services, applier.services.name, applier.services.cluster
        kind = cast(type[Resource], subject) if isinstance(subject, type) else None
        find = (
            services.stores[kind].get if kind else cast(Callable[[str], Resource | None], subject)
        )
        group_of = namespace_of if kind else lambda key: obj.namespace if (obj := find(key)) else ""
        limiter = options.get("rate_limiter") or default_rate_limiter()
        size = options.get("workers", DEFAULT_WORKERS)
        trace = Trace(name, kind.resource_type if kind else None, cluster.name)
        cluster.traces[name, queue_name] = trace

        self.queue = queue = MeteredQueue(queue_name, name, cluster.metrics, limiter, group_of)
        self.workers = WorkerPool(services, queue, size, reserve_workers, workers_per_namespace)
        self.reconciler = Reconciler(process, find, queue, applier, links, options.get("timeout"))
        self._gate = Trusted(services.gate, group_of)
        self._failures = FailurePolicy(services, "reconcile", limiter, options, routine_errors)
        metrics = ReconcileMetrics(cluster.metrics, name, size, self.workers.busy)
        self._outcomes = Outcomes(
            self.reconciler, self._failures, metrics, trace, options.get("every"), own
        )
        self._holds = Holds(services, queue, own)

    async def run(self) -> None:
        """Runs until it is cancelled, which cancels the keys that are being processed too."""
        try:
            await self.workers.run(self._work)
        finally:
            self.queue.shut_down()
            await self._holds.cancel_all()

    async def _work(self, take: Take) -> None:
        while (key := await take()) is not None:
            try:
                if (permit := self._gate.admit(key)) is None:
                    self._turn_away(key)
                    continue
                retries = self._failures.counts.get(key, 0)
                with Reconcile(self.reconciler, key, permit, retries) as reconcile:
                    try:
                        await reconcile.run()
                    except Exception as error:
                        self._outcomes.settle(reconcile, error)
                    else:
                        self._outcomes.settle(reconcile, None)
                    if reconcile.threads:
                        await reconcile.wait_for_threads()
                if reconcile.was_cut_off:
                    self._turn_away(key)
                else:
                    self._holds.release_when_seen(reconcile)
                del reconcile  # An idle worker must not keep the replies in memory.
            finally:
                self.workers.give_back(key)

    def _turn_away(self, key: str) -> None:
        if self._gate.outer.admit(key) is not None:
            self._holds.retry_when_fit(key, self._gate)
            return
        self._failures.forget(key)
        self.reconciler.applier.applied.pop(key, None)
        self.queue.done(key)
