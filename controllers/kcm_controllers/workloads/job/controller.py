"""What the Job controller watches and remembers, and the order of its writes."""

import asyncio
from dataclasses import dataclass, field
from functools import partial

from kcm_controllers.selector_index import SelectorIndex
from kcm_controllers.workloads.job import finalizers
from kcm_controllers.workloads.job.backoff import Streak
from kcm_controllers.workloads.job.job_pods import FINALIZER
from kcm_controllers.workloads.job.plan import Plan, plan
from kcm_controllers.workloads.jobs import final_condition
from kcm_controllers.workloads.ownership import claim, newly_adoptable, orphan_index
from kcm_controllers.workloads.pod_writes import all_at_once, create_each, delete_pods
from pyinformer import Context, Controller, Watch
from pyinformer.api import Selector
from pyinformer.api.batch.v1 import Job
from pyinformer.api.core.v1 import Pod
from pyinformer.client import KubernetesError, NotFound
from pyinformer.runtime import Caches
from pyinformer.workqueue import ExponentialRateLimiter

# A step reads all of a Job's pods, so a large Job lets their events gather, for up to a second.
_PAUSE_PER_POD = 0.001

# A namespace may hold thousands of Jobs, too many to try on each pod that has no owner.
UNFINISHED = SelectorIndex(Job, lambda job: None if final_condition(job) else job.spec.selector)


def adopters(orphan: Pod, caches: Caches) -> list[str]:
    return [job.key for job in UNFINISHED.selecting(orphan, caches)]


def _selector(job: Job) -> Selector:
    return Selector(job.spec.selector or "")


@dataclass
class _Memory:
    uid: str
    streak: Streak = field(default_factory=Streak)
    next_step: float = 0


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
        pods = await claim(ctx, job, Pod, _selector(job), finalizer=FINALIZER)
        if pods is None:
            return
        step = plan(job, pods, memory.streak, ctx.now())
        memory.streak, memory.next_step = step.streak, moment + min(len(pods) * _PAUSE_PER_POD, 1)
        if step.wait is not None:
            ctx.requeue_after(step.wait)
        try:
            # This comes first, so a step that rests on an outdated Job ends here, in a conflict.
            await ctx.set_status(job, step.status)
        except NotFound:
            return
        for notice in step.notices:
            ctx.event(job, notice.reason, notice.message, warning=notice.warning)
        await _write_pods(job, step, ctx)


async def _write_pods(job: Job, step: Plan, ctx: Context) -> None:
    async def remove(pod: Pod) -> None:
        await finalizers.release(ctx, pod)
        await delete_pods(ctx, job, [pod])

    writes = [
        partial(create_each, ctx, job, step.create),
        *(partial(finalizers.release, ctx, pod) for pod in step.release),
        *(partial(remove, pod) for pod in step.delete),
    ]
    if error := await all_at_once(writes):
        raise error
