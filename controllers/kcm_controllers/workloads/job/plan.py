"""Planning one sync of a Job: the status to write, and the pod writes that go with it."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from kcm_controllers.common.jobs import true_condition
from kcm_controllers.common.notices import Notice
from kcm_controllers.common.pods import is_ready
from kcm_controllers.workloads.job.conditions import (
    FAILURE,
    SUCCESS,
    InterimCondition,
    UnstoredStatus,
    interim_condition,
    seconds_to_deadline,
    start_time,
)
from kcm_controllers.workloads.job.failures import BackoffRecord, match_failure_policy
from kcm_controllers.workloads.job.indexes import Indexes
from kcm_controllers.workloads.job.job_pods import NewPods, index_of, is_indexed
from kcm_controllers.workloads.job.pod_counts import JobPodCounts
from kcm_controllers.workloads.job.sizing import MAX_PER_SYNC, Resize, resize
from pyinformer.api import set_condition
from pyinformer.api.batch.v1 import Job, JobCondition, JobStatus, UncountedTerminatedPods
from pyinformer.api.core.v1 import Pod

# This bounds the size of the status, and how long one Job keeps a worker.
_MAX_UNCOUNTED = 500


class Count(NamedTuple):
    status: JobStatus
    release: list[Pod]
    """The pods that may lose their finalizer once `status` is stored."""


def count(counts: JobPodCounts, interim: InterimCondition | None) -> Count:
    """Computes the status and the finalizer removals that count each pod exactly once.

    Counting takes three writes, and may be interrupted between any two:

    1. The pod's UID is added to `status.uncountedTerminatedPods`.

    2. The pod loses its finalizer, and may then disappear.

    3. A listed UID whose pod has no finalizer moves into `succeeded` or `failed`.

    An Indexed Job's success needs no third write, as adding an index twice changes nothing.
    """
    job, status, before = counts.job, counts.job.status, counts.uncounted
    tracked = {pod.uid for pod in counts.tracked}
    succeeded = [uid for uid in before.succeeded if uid in tracked]
    failed = [uid for uid in before.failed if uid in tracked]
    status = status.replace(
        succeeded=status.succeeded + len(before.succeeded) - len(succeeded),
        failed=status.failed + len(before.failed) - len(failed),
    )

    releasable = _releasable(counts, interim)
    failures = list(counts.new_failures)
    if interim and interim.type == FAILURE:
        failures += [
            p for p in counts.tracked if not counts.has_ended(p) and counts.is_uncounted(p)
        ]
    failures = [pod for pod in failures if pod.uid in releasable and not counts.is_ignored(pod)]
    # Failures are listed first, because an index's pods are ignored once it is recorded as
    # complete.
    room = max(0, _MAX_UNCOUNTED - len(succeeded) - len(failed))
    failed += [pod.uid for pod in failures[:room]]
    successes = counts.new_successes[: max(0, room - len(failures))]
    for postponed in [*failures, *counts.new_successes][room:]:
        del releasable[postponed.uid]

    if is_indexed(job):
        completed = counts.completed_indexes
        if len(successes) < len(counts.new_successes):
            completed = counts.recorded_indexes.plus(index_of(pod, job) for pod in successes)
        status = status.replace(succeeded=len(completed), completed_indexes=str(completed))
        if job.spec.backoff_limit_per_index is not None:
            status = status.replace(failed_indexes=str(counts.failed_indexes))
    else:
        succeeded += [pod.uid for pod in successes]
    uncounted = UncountedTerminatedPods(succeeded=succeeded or None, failed=failed or None)
    release = list(releasable.values())[:_MAX_UNCOUNTED]
    return Count(status.replace(uncounted_terminated_pods=uncounted), release)


def _releasable(counts: JobPodCounts, interim: InterimCondition | None) -> dict[str, Pod]:
    if interim or counts.job.metadata.deletion_timestamp:
        return {pod.uid: pod for pod in counts.tracked}
    kept = {pod.uid for pod in counts.awaiting_retry.values()}
    return {pod.uid: pod for pod in counts.tracked if counts.has_ended(pod) and pod.uid not in kept}


class Plan(NamedTuple):
    status: JobStatus
    notices: Sequence[Notice]
    release: Sequence[Pod]
    delete: Sequence[Pod]
    """The pods to delete. Unless the Job has failed, they lose their finalizer first, uncounted."""
    create: NewPods | tuple[()]
    wait: float | None
    backoff: BackoffRecord
    if_refused: UnstoredStatus
    """The input for the next sync if `status` is not stored."""
    keeps_finalizers: bool
    """If True, a pod in `delete` keeps its finalizer unless it is also in `release`."""
    newly_succeeded: int
    """How many successes `status` adds, even if scaling down has dropped earlier ones."""
    known: Sequence[Indexes]
    """The sets that the next sync is likely to find in the status, and then need not parse."""
    failed: int
    """How many pods have failed so far, including those that `status` does not count yet."""
    newly_failed_indexes: int
    policy_actions: Sequence[str]
    """The action of each `podFailurePolicy` rule that a newly counted or ignored pod matches."""


def plan(
    job: Job,
    pods: Sequence[Pod],
    backoff: BackoffRecord,
    now: datetime,
    unstored: UnstoredStatus,
    known: Sequence[Indexes] = (),
    clears_start_time: bool = False,
) -> Plan:
    started = unstored.start_time or now
    counts = JobPodCounts(job, pods, known)
    backoff = backoff.after(counts.new_successes, counts.new_failures)
    interim = interim_condition(counts, now, unstored)
    status, release = count(counts, interim)
    status = status.replace(
        start_time=job.status.start_time or start_time(job, started),
        active=len(counts.active),
        ready=sum(map(is_ready, counts.active)),
        terminating=len(counts.terminating),
    )
    notices: list[Notice] = []
    change, deadline = Resize(), None
    if interim:
        if clears_start_time and status.start_time is None and job.spec.completions != 0:
            # The Job is ending while it is suspended, and the server demands a start time then.
            status = status.replace(start_time=started)
        status, notices = _with_final_conditions(status, counts, interim, now)
        # A pod that did not fit into `uncountedTerminatedPods` keeps running until a later sync.
        unlisted = {pod.uid for pod in counts.tracked} - {pod.uid for pod in release}
        stoppable = (p for p in counts.active if unstored.has_failed or p.uid not in unlisted)
        change = Resize(delete=list(stoppable)[:MAX_PER_SYNC])
    elif not job.metadata.deletion_timestamp:
        status, notices = _with_suspended_condition(status, job, started, now)
        if clears_start_time and job.spec.suspend and notices:
            status = status.replace(start_time=None)
        change, deadline = resize(counts, backoff, now), seconds_to_deadline(job, now, unstored)
    # Pods to delete lose their finalizer in `Writer._remove`. But once a status with
    # `FailureTarget` has been rejected, pods are deleted whether or not they are listed, so the
    # listed ones stay in `release`.
    deleting = set() if unstored.has_failed else {pod.uid for pod in change.delete}
    release = [pod for pod in release if pod.uid not in deleting]
    wait = min(filter(None, [change.wait, deadline]), default=None)
    if_refused = UnstoredStatus(None if job.spec.suspend else started, interim)
    succeeded_before = len(counts.recorded_indexes) if is_indexed(job) else job.status.succeeded
    return Plan(
        status,
        notices,
        release,
        change.delete,
        change.create,
        wait,
        backoff,
        if_refused,
        unstored.has_failed,
        status.succeeded - succeeded_before,
        (counts.recorded_indexes, counts.completed_indexes, counts.failed_indexes),
        counts.failed,
        len(counts.failed_indexes) - counts.failed_before,
        _policy_actions(counts, release) if job.spec.pod_failure_policy else (),
    )


def _policy_actions(counts: JobPodCounts, release: Sequence[Pod]) -> list[str]:
    released = {pod.uid for pod in release}
    failures = (pod for pod in counts.new_failures if pod.uid in released)
    matches = (match_failure_policy(pod, counts.job) for pod in failures)
    return [each.action for each in matches if each.message]


def _with_condition(
    status: JobStatus, type: str, reason: str, message: str, now: datetime, holds: bool = True
) -> JobStatus:
    condition = JobCondition(
        type=type, status=str(holds), reason=reason, message=message, last_probe_time=now
    )
    return status.replace(conditions=set_condition(status.conditions, condition, now))


def _with_suspended_condition(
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


def _with_final_conditions(
    status: JobStatus, counts: JobPodCounts, interim: InterimCondition, now: datetime
) -> tuple[JobStatus, list[Notice]]:
    """Adds the interim condition, and the final one once every pod has stopped and been counted."""
    if not true_condition(counts.job, interim.type):
        status = _with_condition(status, *interim, now)
    if counts.active or counts.terminating or counts.tracked:
        return status, []
    _, reason, message = interim
    if interim.type != SUCCESS:
        status = _with_condition(status, "Failed", reason, message, now)
        return status, [Notice(reason, message, warning=True)]
    notices = [Notice("Completed", "Job completed", warning=False)]
    if counts.job.spec.completions is not None and status.succeeded > counts.completions:
        excess = "Too many succeeded pods running after completion count reached"
        notices.insert(0, Notice("TooManySucceededPods", excess, warning=True))
    # The server rejects an end before `startTime`, which a manager with another clock may have set.
    status = status.replace(completion_time=max(now, status.start_time or now))
    return _with_condition(status, "Complete", reason, message, now), notices
