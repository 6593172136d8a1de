"""One reconcile: its writes, its sets, its requeue, and what can cut it short."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import anyio

from pyinformer._async.task_host import no_stray_cancellation
from pyinformer._async.thread_calls import ThreadCalls, current_calls
from pyinformer.api import Resource
from pyinformer.runtime.cluster.gates import Permit
from pyinformer.runtime.controller.children.sets import prune
from pyinformer.runtime.controller.children.work import Applier, Work
from pyinformer.runtime.controller.context.clusters import Links, OtherClusters
from pyinformer.runtime.controller.context.context import Context, context_for
from pyinformer.runtime.controller.errors import ClusterUnavailable, OwnerDeleted, ReconcileTimeout
from pyinformer.runtime.controller.loop.queue import MeteredQueue
from pyinformer.runtime.observe.logs import working_on
from pyinformer.runtime.observe.trace import Cause
from pyinformer.runtime.settings import Attempt


@dataclass
class Reconciler:
    """What all the reconciles of one worker loop share."""

    process: Callable[["Reconcile", Context], Awaitable[None]]
    find: Callable[[str], Resource | None]
    """Gives the cached object that a key stands for."""
    queue: MeteredQueue
    applier: Applier
    links: Links
    timeout: float | None


class Reconcile:
    """It lasts for a `with` block, which ends with no error if a term of its permit runs out.

    `Context` is its public face.
    """

    obj: Resource | None = None
    requeue_in: float | None = None
    others: OtherClusters | None = None
    is_clean_up = was_cut_off = False
    ended_because = ""
    """Why it ended early without having failed, for the trace."""
    _term_scope: anyio.CancelScope | None = None
    _cancel_for_cluster: Callable[[], object] | None = None

    def __init__(self, reconciler: Reconciler, key: str, permit: Permit, retries: int) -> None:
        self.key = key
        self.retries = retries
        self.work = Work(reconciler.applier, key, permit.terms)
        self.threads = ThreadCalls(self.work.services.cluster.threads)
        self._reconciler = reconciler
        self._permit = permit

    def __enter__(self) -> Self:
        work = self.work.services.name, self.key
        self._tokens = working_on.set(work), current_calls.set(self.threads)
        if self._permit.terms:
            self._term_scope = anyio.CancelScope().__enter__()
            self._finish = self._permit.begin_work(self._term_scope.cancel)
        return self

    def __exit__(self, *exc_info: Any) -> bool:
        working_on.reset(self._tokens[0])
        current_calls.reset(self._tokens[1])
        self.work.end(self.key, self.obj is None)
        for work, _ in self.others.used.values() if self.others else ():
            work.end(self.key, self.obj is None)
        if self._term_scope is not None:
            if self.threads:
                self.threads.when_ended(self._finish)
            else:
                self._finish()
            self.was_cut_off = bool(self._term_scope.__exit__(*exc_info))
        return self.was_cut_off

    def run(self) -> Awaitable[None]:
        """Most controllers need none of the limits, and then do not pay for them."""
        shared, settings = self._reconciler, self.work.services.cluster.settings
        self.began_at = settings.clock()
        self.obj = shared.find(self.key)
        if settings.around is None and shared.timeout is None and not shared.links.appliers:
            return self._process()
        return self._process_within_limits()

    async def _process_within_limits(self) -> None:
        """Adds the manager's `around`, the timeout, and an end once a cluster in use is lost."""
        shared, services = self._reconciler, self.work.services
        around, limit = services.cluster.settings.around, shared.timeout
        again = partial(shared.queue.trigger, self.key, Cause("enqueued by the program"))
        async with around(Attempt(services.name, self.key, again)) if around else nullcontext():
            try:
                async with asyncio.timeout(limit) as timeout:
                    if not shared.links.appliers:
                        return await self._process()
                    with anyio.CancelScope() as scope:
                        self._cancel_for_cluster = scope.cancel
                        return await self._process()
                    raise ClusterUnavailable(self.other_clusters().lost())
            except TimeoutError:
                if not timeout.expired():
                    raise
                raise ReconcileTimeout(f"it took over {limit:g} s") from None
            finally:
                self._cancel_for_cluster = None
                if self.others is not None:
                    self.others.release()

    async def _process(self) -> None:
        """What `apply_all` has left out is deleted last, so that a later `apply` can keep it."""
        with no_stray_cancellation:
            try:
                await self._reconciler.process(self, context_for(self, self.work))
            except* OwnerDeleted as ended:
                self.ended_because = str(ended.exceptions[0])
            else:
                if self.work.sets:
                    await prune(self, self.work)

    async def wait_for_threads(self) -> None:
        log = self.work.services.log_for(self.key)
        log.warning("the key is held until the reconcile's call in a thread ends")
        await self.threads.wait()

    def requeue_after(self, seconds: float) -> None:
        if self.requeue_in is None or seconds < self.requeue_in:
            self.requeue_in = seconds

    def may_follow_a_deletion(self) -> bool:
        request = self._reconciler.queue.in_progress.get(self.key)
        if request is None or request.more_causes:
            return True
        return any(cause.what == "deleted" for cause in request.causes)

    def other_clusters(self) -> OtherClusters:
        if self.others is None:
            links = self._reconciler.links
            links.are_used = True
            self.others = OtherClusters(links, self.key, self._permit, self._cancel_for_cluster)
        return self.others
