"""Deletes a finished Job once its `ttlSecondsAfterFinished` has passed."""

from datetime import datetime

from kcm_controllers.common.jobs import final_condition
from kcm_controllers.common.live import delete_if
from kcm_controllers.common.metrics import exponential, histogram
from pyinformer import Context, Controller
from pyinformer.api.batch.v1 import Job

_DELAYS = histogram(
    "ttl_after_finished_controller_job_deletion_duration_seconds",
    "From the expiry of a finished Job to its deletion.",
    bounds=exponential(0.1, 2, 14),
).labels()


def seconds_to_live(job: Job, now: datetime) -> float | None:
    """Returns 0 if the Job has expired, and None if waiting will not make it expire."""
    overdue = _seconds_overdue(job, now)
    return None if overdue is None else max(0, -overdue)


def _seconds_overdue(job: Job, now: datetime) -> float | None:
    ttl, final = job.spec.ttl_seconds_after_finished, final_condition(job)
    finished = final.last_transition_time if final else None
    if ttl is None or finished is None or job.metadata.deletion_timestamp:
        return None
    return (now - finished).total_seconds() - ttl


class TtlAfterFinishedController(Controller[Job]):
    def __init__(self) -> None:
        super().__init__(Job, name="ttl-after-finished-controller")

    async def reconcile(self, job: Job, ctx: Context) -> None:
        def has_expired(current: Job) -> bool:
            if left := seconds_to_live(current, ctx.now()):
                ctx.requeue_after(left)
            return left == 0

        if has_expired(job) and await delete_if(ctx.client, job, has_expired, "Foreground"):
            _DELAYS.observe(_seconds_overdue(job, ctx.now()) or 0)
