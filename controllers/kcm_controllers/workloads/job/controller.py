"""What the Job controller watches and remembers."""

import asyncio
from dataclasses import dataclass, field

from kcm_controllers.common.jobs import final_condition
from kcm_controllers.common.large_inputs import decide, size_of
from kcm_controllers.common.ownership import claim, newly_adoptable, orphan_index
from kcm_controllers.common.selectors import SelectorIndex
from kcm_controllers.workloads.job import finalizers
from kcm_controllers.workloads.job.backoff import Streak
from kcm_controllers.workloads.job.job_pods import FINALIZER
from kcm_controllers.workloads.job.plan import plan
from kcm_controllers.workloads.job.verdict import Unstored
from kcm_controllers.workloads.job.writes import Writer
from pyinformer import Context, Controller, Watch
from pyinformer.api.batch.v1 import Job
from pyinformer.api.core.v1 import Pod
from pyinformer.client import KubernetesError
from pyinformer.runtime import Caches
from pyinformer.workqueue import ExponentialRateLimiter

# A step reads all of a Job's pods, so a large Job lets their events gather, for up to a second.
_PAUSE_PER_POD = 0.001

# A namespace may hold thousands of Jobs, too many to try on each pod that has no owner.
UNFINISHED = SelectorIndex(Job, lambda job: None if final_condition(job) else job.spec.selector)


def adopters(orphan: Pod, caches: Caches) -> list[str]:
    return [job.key for job in UNFINISHED.selecting(orphan, caches)]


@dataclass
class _Memory:
    uid: str
    streak: Streak = field(default_factory=Streak)
    next_step: float = 0
    unstored: Unstored = field(default_factory=Unstored)
    had_conflict: bool = False


class JobController(Controller[Job]):
    def __init__(self) -> None:
        super().__init__(
            Job,
            name="job-controller",
            owns=[Pod],
            watches=[Watch(Pod, adopters, when=newly_adoptable), finalizers.TRACKED_WATCH],
            indexes=[orphan_index(Pod), finalizers.TRACKED_INDEX, UNFINISHED.by_path],
            rate_limiter=ExponentialRateLimiter(1, 60),
        )
        self._memories: dict[str, _Memory] = {}

    async def reconcile(self, job: Job, ctx: Context) -> None:
        try:
            if final_condition(job) or not finalizers.is_ours(job):
                self._memories.pop(job.key, None)
            elif job.spec.completion_mode in (None, "NonIndexed", "Indexed"):
                await self._step(job, ctx)
            else:
                message = "Skipped Job sync because completion mode is unknown"
                ctx.event(job, "UnknownCompletionMode", message, warning=True)
        except KubernetesError:
            # What a former Job of this name left behind may be using up this one's quota.
            await finalizers.release_abandoned(ctx, job)
            raise
        await finalizers.release_abandoned(ctx, job)

    async def deleted(self, key: str, ctx: Context) -> None:
        self._memories.pop(key, None)
        await finalizers.release_abandoned(ctx, None)

    async def _step(self, job: Job, ctx: Context) -> None:
        memory = self._memories.get(job.key)
        if memory is None or memory.uid != job.uid:
            memory = self._memories[job.key] = _Memory(job.uid)
        moment = asyncio.get_running_loop().time()
        if moment < memory.next_step:
            ctx.requeue_after(memory.next_step - moment)
            return
        pods = await claim(ctx, job, Pod, job.spec.selector, finalizer=FINALIZER)
        if pods is None:
            return
        size = size_of([job], pods)
        step = await decide(size, plan, job, pods, memory.streak, ctx.now(), memory.unstored)
        memory.streak, memory.next_step = step.streak, moment + min(len(pods) * _PAUSE_PER_POD, 1)
        if step.wait is not None:
            ctx.requeue_after(step.wait)
        # One conflict means an outdated Job. A second may be admission's, and stops nothing.
        writer = Writer(job, step, ctx, despite_conflict=memory.had_conflict)
        try:
            await writer.write()
        finally:
            memory.had_conflict = writer.had_conflict
            if not writer.is_outdated:
                memory.unstored = Unstored() if writer.is_stored else step.if_refused
