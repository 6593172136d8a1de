"""The Job controller's metrics."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter

from kcm_controllers.common.jobs import true_condition
from kcm_controllers.common.metrics import counter, exponential, histogram, observing
from kcm_controllers.common.pods import has_finished
from kcm_controllers.workloads.job import finalizers
from kcm_controllers.workloads.job.conditions import FAILURE, SUCCESS
from kcm_controllers.workloads.job.job_pods import is_indexed
from kcm_controllers.workloads.job.plan import Plan
from pyinformer.api.batch.v1 import Job, JobCondition
from pyinformer.api.core.v1 import Pod

_SYNC_LABELS = "completion_mode", "result", "action"
_SYNCS = counter("job_controller_job_syncs_total", "Syncs of unfinished Jobs.", *_SYNC_LABELS)
_SYNC_SECONDS = histogram(
    "job_controller_job_sync_duration_seconds",
    "How long a sync of a Job took.",
    *_SYNC_LABELS,
    bounds=exponential(0.004, 2, 15),
)
_JOBS_FINISHED = counter(
    "job_controller_jobs_finished_total",
    "Jobs that became Complete or Failed.",
    *("completion_mode", "result", "reason"),
)
_PODS_FINISHED = counter(
    "job_controller_job_pods_finished_total",
    "Pods that were counted in a Job's status.",
    *("completion_mode", "result"),
)
_CREATIONS = counter(
    "job_controller_job_pods_creation_total", "Requests to create a pod.", "reason", "status"
)
_INDEXES_FINISHED = counter(
    "job_controller_job_finished_indexes_total", "Indexes that ended.", "status", "backoffLimit"
)
_HANDLED_FAILURES = counter(
    "job_controller_pod_failures_handled_by_failure_policy_total",
    "Failed pods that matched a rule of their Job's podFailurePolicy.",
    "action",
)
_TRACKED_ENDS = counter(
    "job_controller_terminated_pods_tracking_finalizer_total",
    "Pods that began or ceased to be both finished and held by the tracking finalizer.",
    "event",
)
_EXTERNAL_JOBS = counter(
    "job_controller_jobs_by_external_controller_total",
    "Jobs whose managedBy names another controller.",
    "controller_name",
)


def _note_job(old: Job | None, new: Job | None) -> None:
    if old is None and new is not None and not finalizers.is_managed_here(new):
        _EXTERNAL_JOBS.labels(new.spec.managed_by).value += 1


def passes_tracked_pods(old: Pod | None, new: Pod | None) -> bool:
    """The `when` of the watch of tracked pods. It counts too, which saves all pods a handler."""
    old = old if old and finalizers.job_keys(old) else None
    new = new if new and finalizers.job_keys(new) else None
    if (has_ended := bool(new and has_finished(new))) != bool(old and has_finished(old)):
        _TRACKED_ENDS.labels("add" if has_ended else "delete").value += 1
    return bool(old or new)


JOB_WATCH = observing(Job, _note_job)


def _mode(job: Job) -> str:
    return job.spec.completion_mode or "NonIndexed"


def _planned_condition(plan: Plan, *types: str) -> JobCondition | None:
    return next((c for c in plan.status.conditions if c.type in types and c.status == "True"), None)


@dataclass
class SyncRecord:
    plan: Plan | None = None


def _action(job: Job, plan: Plan | None) -> str:
    """A sync is `reconciling` if it does not get as far as comparing pods with `parallelism`."""
    if plan is None or job.metadata.deletion_timestamp:
        return "reconciling"
    ending = _planned_condition(plan, FAILURE, SUCCESS)
    # The Go binary notices the last completion only after that comparison.
    if ending and (ending.reason != "CompletionsReached" or true_condition(job, SUCCESS)):
        return "reconciling"
    return "pods_deleted" if plan.delete else "pods_created" if plan.create else "tracking"


@contextmanager
def measured_sync(job: Job) -> Iterator[SyncRecord]:
    """Counts and times the block. The block puts its plan into the record once it has one."""
    record, started, result = SyncRecord(), perf_counter(), "error"
    try:
        yield record
        result = "success"
    finally:
        labels = _mode(job), result, _action(job, record.plan)
        _SYNCS.labels(*labels).value += 1
        _SYNC_SECONDS.labels(*labels).observe(perf_counter() - started)


def count_stored_status(job: Job, plan: Plan) -> None:
    """Counts what the plan's status adds to that of `job`. Call it once the server has stored it.

    The write carries the Job's resourceVersion, so nothing is counted twice.
    """
    mode = _mode(job)
    _PODS_FINISHED.labels(mode, "succeeded").value += plan.newly_succeeded
    _PODS_FINISHED.labels(mode, "failed").value += plan.status.failed - job.status.failed
    if is_indexed(job):
        limit = "global" if job.spec.backoff_limit_per_index is None else "perIndex"
        _INDEXES_FINISHED.labels("succeeded", limit).value += plan.newly_succeeded
        if plan.newly_failed_indexes:
            _INDEXES_FINISHED.labels("failed", limit).value += plan.newly_failed_indexes
    for action in plan.policy_actions:
        _HANDLED_FAILURES.labels(action).value += 1
    if final := _planned_condition(plan, "Complete", "Failed"):
        result = "succeeded" if final.type == "Complete" else "failed"
        _JOBS_FINISHED.labels(mode, result, final.reason).value += 1


def count_creation(job: Job, plan: Plan, succeeded: bool) -> None:
    if plan.failed and job.spec.pod_replacement_policy == "Failed":
        reason = "recreate_failed"
    elif plan.failed or plan.status.terminating:
        reason = "recreate_terminating_or_failed"
    else:
        reason = "new"
    _CREATIONS.labels(reason, "succeeded" if succeeded else "failed").value += 1
