"""Removing the tracking finalizer from pods, including pods that no Job will ever count."""

from collections.abc import Callable, Iterable
from functools import partial

from kcm_controllers.common.jobs import final_condition
from kcm_controllers.common.live import get_named, list_live, write_if
from kcm_controllers.common.pods import is_terminating
from kcm_controllers.common.writes import preconditions, unless_gone
from kcm_controllers.workloads.job.job_pods import FINALIZER, is_tracked
from kcm_controllers.workloads.job.sizing import MAX_PER_SYNC
from kcm_controllers.workloads.pod_writes import all_at_once
from pyinformer import Context, Index
from pyinformer.api.batch.v1 import Job
from pyinformer.api.core.v1 import Pod

_TRACKED = "tracked-by-job-key"


def is_managed_here(job: Job) -> bool:
    return job.spec.managed_by in (None, "kubernetes.io/job-controller")


def job_keys(pod: Pod) -> list[str]:
    """Returns the queue key for a pod with the finalizer: its Job's, even if that Job is gone.

    Orphans get the key `<namespace>/`, which no Job can have. Pods of other kinds get no key.
    """
    owner = pod.controller_ref
    if owner and (owner.api_version, owner.kind) != ("batch/v1", "Job"):
        return []
    return [f"{pod.namespace}/{owner.name if owner else ''}"] if is_tracked(pod) else []


TRACKED_INDEX = Index(Pod, _TRACKED, job_keys)


async def release(ctx: Context, pod: Pod, version: str | None = None) -> None:
    if not is_tracked(pod):
        return
    metadata = {**preconditions(pod, version), "$deleteFromPrimitiveList/finalizers": [FINALIZER]}
    with unless_gone(pod):
        await ctx.client.patch(
            Pod, pod.name, {"metadata": metadata}, namespace=pod.namespace, type="strategic"
        )


def abandoned(
    pods: Iterable[Pod], job: Job | None, is_ours: Callable[[Job], bool] = is_managed_here
) -> list[Pod]:
    """Returns the pods that no Job will count. `job` is the Job that now has their key, if any."""
    if job is None or (is_ours(job) and final_condition(job)):
        return list(pods)
    return [pod for pod in pods if not pod.controller_ref or pod.controller_ref.uid != job.uid]


async def release_abandoned(ctx: Context, job: Job | None, is_ours: Callable[[Job], bool]) -> None:
    pods = abandoned(ctx.caches[Pod].by_index(_TRACKED, ctx.key), job, is_ours)[:MAX_PER_SYNC]
    namespace, _, name = ctx.key.partition("/")
    if pods and name:
        # The pods may belong to a Job that is not in the cache yet.
        pods = abandoned(pods, await get_named(ctx.client, Job, name, namespace), is_ours)
    if error := await all_at_once(partial(_release_unless_adopted, ctx, pod) for pod in pods):
        raise error


async def _release_unless_adopted(ctx: Context, pod: Pod) -> None:
    def is_still_abandoned(live: Pod) -> bool:
        return live.controller_ref in (None, pod.controller_ref)

    if is_terminating(pod):  # No Job adopts a terminating pod.
        await release(ctx, pod)
    else:
        await write_if(ctx.client, pod, is_still_abandoned, partial(release, ctx), list_live)
