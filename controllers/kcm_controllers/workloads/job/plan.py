"""One step of a Job: the status to store, and the writes to pods that this status allows."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from kcm_controllers.common.jobs import true_condition
from kcm_controllers.common.notices import Notice
from kcm_controllers.common.pods import is_ready
from kcm_controllers.workloads.job.backoff import Streak
from kcm_controllers.workloads.job.counting import count
from kcm_controllers.workloads.job.job_pods import NewPods
from kcm_controllers.workloads.job.sizing import MOST_PER_SYNC, Resize, resize
from kcm_controllers.workloads.job.tally import Tally
from kcm_controllers.workloads.job.verdict import (
    SUCCESS,
    Unstored,
    Verdict,
    seconds_to_deadline,
    start_time,
    verdict_on,
)
from pyinformer.api import set_condition
from pyinformer.api.batch.v1 import Job, JobCondition, JobStatus
from pyinformer.api.core.v1 import Pod


class Plan(NamedTuple):
    status: JobStatus
    notices: Sequence[Notice]
    release: Sequence[Pod]
    delete: Sequence[Pod]
    """These lose their finalizer first, so that being deleted does not count as failing."""
    create: NewPods | tuple[()]
    wait: float | None
    streak: Streak
    if_refused: Unstored
    """What to give the next step if `status` is not stored."""
    keeps_finalizers: bool
    """Whether the pods in `delete` lose their finalizer only by being in `release`."""


def plan(job: Job, pods: Sequence[Pod], streak: Streak, now: datetime, unstored: Unstored) -> Plan:
    started = unstored.start_time or now
    tally = Tally(job, pods)
    streak = streak.after(tally.new_successes, tally.new_failures)
    verdict = verdict_on(tally, now, unstored)
    status, release = count(tally, verdict)
    status = status.replace(
        start_time=job.status.start_time or start_time(job, started),
        active=len(tally.active),
        ready=sum(map(is_ready, tally.active)),
        terminating=len(tally.terminating),
    )
    notices: list[Notice] = []
    change, deadline = Resize(), None
    if verdict:
        status, notices = _concluding(status, tally, verdict, now)
        # A pod whose failure did not fit into this status keeps running until the next.
        unlisted = {pod.uid for pod in tally.tracked} - {pod.uid for pod in release}
        stoppable = (p for p in tally.active if unstored.has_failed or p.uid not in unlisted)
        change = Resize(delete=list(stoppable)[:MOST_PER_SYNC])
    elif not job.metadata.deletion_timestamp:
        status, notices = _suspending(status, job, started, now)
        change, deadline = resize(tally, streak, now), seconds_to_deadline(job, now, unstored)
    # After a refused failure, a pod is deleted whether or not this status has room to list it.
    doomed = set() if unstored.has_failed else {pod.uid for pod in change.delete}
    release = [pod for pod in release if pod.uid not in doomed]
    wait = min(filter(None, [change.wait, deadline]), default=None)
    if_refused = Unstored(None if job.spec.suspend else started, verdict)
    return Plan(
        status,
        notices,
        release,
        change.delete,
        change.create,
        wait,
        streak,
        if_refused,
        unstored.has_failed,
    )


def _with_condition(
    status: JobStatus, type: str, reason: str, message: str, now: datetime, holds: bool = True
) -> JobStatus:
    condition = JobCondition(
        type=type, status=str(holds), reason=reason, message=message, last_probe_time=now
    )
    return status.replace(conditions=set_condition(status.conditions, condition, now))


def _suspending(
    status: JobStatus, job: Job, started: datetime, now: datetime
) -> tuple[JobStatus, list[Notice]]:
    suspend = bool(job.spec.suspend)
    if suspend == bool(true_condition(job, "Suspended")):
        return status, []
    word = "Suspended" if suspend else "Resumed"
    message = f"Job {word.lower()}"
    status = _with_condition(status, "Suspended", f"Job{word}", message, now, holds=suspend)
    status = status.replace(start_time=start_time(job, started))
    return status, [Notice(word, message, warning=False)]


def _concluding(
    status: JobStatus, tally: Tally, verdict: Verdict, now: datetime
) -> tuple[JobStatus, list[Notice]]:
    """The final condition waits until every pod has stopped and has been counted."""
    if not true_condition(tally.job, verdict.type):
        status = _with_condition(status, *verdict, now)
    if tally.active or tally.terminating or tally.tracked:
        return status, []
    _, reason, message = verdict
    if verdict.type != SUCCESS:
        status = _with_condition(status, "Failed", reason, message, now)
        return status, [Notice(reason, message, warning=True)]
    notices = [Notice("Completed", "Job completed", warning=False)]
    if tally.job.spec.completions is not None and status.succeeded > tally.completions:
        excess = "Too many succeeded pods running after completion count reached"
        notices.insert(0, Notice("TooManySucceededPods", excess, warning=True))
    # The server refuses an end before the start, which another manager's clock may have set.
    status = status.replace(completion_time=max(now, status.start_time or now))
    return _with_condition(status, "Complete", reason, message, now), notices
