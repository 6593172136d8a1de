"""The Job controller: what it watches, and the writes that carry out its plan."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import anyio

from kcm_controllers.common.jobs import final_condition
from kcm_controllers.common.large_inputs import decide, size_of
from kcm_controllers.common.ownership import claim, newly_adoptable, orphan_index
from kcm_controllers.common.selectors import SelectorIndex
from kcm_controllers.common.writes import is_gone
from kcm_controllers.workloads.job import finalizers, metrics
from kcm_controllers.workloads.job.conditions import UnstoredStatus
from kcm_controllers.workloads.job.failures import BackoffRecord
from kcm_controllers.workloads.job.indexes import Indexes
from kcm_controllers.workloads.job.job_pods import FINALIZER
from kcm_controllers.workloads.job.plan import Plan, plan
from kcm_controllers.workloads.pod_writes import all_at_once, create_each, delete_pods
from pyinformer import Context, Controller, Watch
from pyinformer.api.batch.v1 import Job
from pyinformer.api.core.v1 import Pod
from pyinformer.client import Conflict, KubernetesError, NotFound
from pyinformer.runtime import Caches
from pyinformer.workqueue import ExponentialRateLimiter

# A sync reads all of a Job's pods, so syncs are spaced by this much per pod, up to a second.
_PAUSE_PER_POD = 0.001

# A namespace may hold thousands of Jobs, so an index finds those that could adopt an orphan.
UNFINISHED = SelectorIndex(Job, lambda job: None if final_condition(job) else job.spec.selector)
_TRACKED_WATCH = Watch(
    Pod, lambda pod, _: finalizers.job_keys(pod), when=metrics.passes_tracked_pods
)
"""This watch also fires for the initial list, so it finds pods abandoned while kcm was down."""
_STATUS_TIMEOUT = 1
"""How many seconds pod creations and deletions wait for the response to the status write."""


def adopters(orphan: Pod, caches: Caches) -> list[str]:
    return [job.key for job in UNFINISHED.selecting(orphan, caches)]


@dataclass
class _JobState:
    """What the controller remembers about one Job between syncs."""

    uid: str
    backoff: BackoffRecord = field(default_factory=BackoffRecord)
    next_step: float = 0
    unstored: UnstoredStatus = field(default_factory=UnstoredStatus)
    had_conflict: bool = False
    known: Sequence[Indexes] = ()


class JobController(Controller[Job]):
    def __init__(self, *, honours_managed_by: bool = True, clears_start_time: bool = False) -> None:
        """With `clears_start_time`, a Job loses its `startTime` when it is suspended."""
        self._is_ours = finalizers.is_managed_here if honours_managed_by else lambda _: True
        self._clears_start_time = clears_start_time
        super().__init__(
            Job,
            name="job-controller",
            owns=[Pod],
            watches=[Watch(Pod, adopters, when=newly_adoptable), _TRACKED_WATCH, metrics.JOB_WATCH],
            indexes=[orphan_index(Pod), finalizers.TRACKED_INDEX, UNFINISHED.by_path],
            rate_limiter=ExponentialRateLimiter(1, 60),
        )
        self._states: dict[str, _JobState] = {}

    async def reconcile(self, job: Job, ctx: Context) -> None:
        try:
            if final_condition(job) or not self._is_ours(job):
                self._states.pop(job.key, None)
            elif job.spec.completion_mode in (None, "NonIndexed", "Indexed"):
                await self._step(job, ctx)
            else:
                message = "Skipped Job sync because completion mode is unknown"
                ctx.event(job, "UnknownCompletionMode", message, warning=True)
        except KubernetesError:
            # Pods of an earlier Job with this name may be using up the quota that this one needs.
            await finalizers.release_abandoned(ctx, job, self._is_ours)
            raise
        await finalizers.release_abandoned(ctx, job, self._is_ours)

    async def deleted(self, key: str, ctx: Context) -> None:
        self._states.pop(key, None)
        await finalizers.release_abandoned(ctx, None, self._is_ours)

    async def _step(self, job: Job, ctx: Context) -> None:
        state = self._states.get(job.key)
        if state is None or state.uid != job.uid:
            state = self._states[job.key] = _JobState(job.uid)
        moment = asyncio.get_running_loop().time()
        if moment < state.next_step:
            ctx.requeue_after(state.next_step - moment)
            return
        with metrics.measured_sync(job) as record:
            await self._sync(job, state, record, ctx)

    async def _sync(
        self, job: Job, state: _JobState, record: metrics.SyncRecord, ctx: Context
    ) -> None:
        moment = asyncio.get_running_loop().time()
        pods = await claim(ctx, job, Pod, job.spec.selector, finalizer=FINALIZER)
        if pods is None:
            return
        size = size_of([job], pods)
        step = await decide(
            size,
            plan,
            job,
            pods,
            state.backoff,
            ctx.now(),
            state.unstored,
            state.known,
            self._clears_start_time,
        )
        state.known = step.known
        record.plan = step
        state.backoff, state.next_step = step.backoff, moment + min(len(pods) * _PAUSE_PER_POD, 1)
        if step.wait is not None:
            ctx.requeue_after(step.wait)
        # A first conflict means that the cached Job is stale, and stops the sync. A second in a row
        # may come from admission, so pods are then created and deleted regardless.
        writer = Writer(job, step, ctx, despite_conflict=state.had_conflict)
        try:
            await writer.write()
        finally:
            state.had_conflict = writer.had_conflict
            if not writer.is_outdated:
                state.unstored = UnstoredStatus() if writer.is_stored else step.if_refused


class Writer:
    """Carries out a plan, whether or not the server accepts its status.

    The status is sent first, so that a plan made from a stale Job ends in a conflict.

    Only the counting of pods depends on the status being stored.
    """

    def __init__(self, job: Job, step: Plan, ctx: Context, *, despite_conflict: bool) -> None:
        self._job = job
        self._step = step
        self._ctx = ctx
        self._despite_conflict = despite_conflict
        self._answered = asyncio.Event()
        self.is_stored = False
        self.had_conflict = False
        self.is_outdated = False

    async def write(self) -> None:
        resizes = self._step.create or self._step.delete
        if error := await all_at_once([self._count, self._resize] if resizes else [self._count]):
            raise error

    async def _count(self) -> None:
        job, step, ctx = self._job, self._step, self._ctx
        try:
            await ctx.set_status(job, step.status)
            self.is_stored = True
        except NotFound as missing:
            if not is_gone(missing, job.name, job.namespace):
                raise
            self.is_outdated = True
            return
        except Conflict:
            self.had_conflict, self.is_outdated = True, not self._despite_conflict
            raise
        finally:
            self._answered.set()
        metrics.count_stored_status(job, step)
        for notice in step.notices:
            ctx.event(job, notice.reason, notice.message, warning=notice.warning)
        if error := await all_at_once(partial(finalizers.release, ctx, p) for p in step.release):
            raise error

    async def _resize(self) -> None:
        with anyio.move_on_after(_STATUS_TIMEOUT):
            await self._answered.wait()
        if self.is_outdated:
            return
        count = partial(metrics.count_creation, self._job, self._step)
        await create_each(self._ctx, self._job, self._step.create, count)
        if error := await all_at_once(partial(self._remove, pod) for pod in self._step.delete):
            raise error

    async def _remove(self, pod: Pod) -> None:
        """Deletes a pod. A failing Job's pod keeps its finalizer until a stored status lists it."""
        step = self._step
        if not step.keeps_finalizers and (self.is_stored or not step.if_refused.has_failed):
            await finalizers.release(self._ctx, pod)
        await delete_pods(self._ctx, self._job, [pod])
