"""The Job controller's metrics: those that the Go binary marks STABLE."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter

from prometheus_client import Counter

from kcm_controllers.common.histogram import GoHistogram
from kcm_controllers.common.jobs import true_condition
from kcm_controllers.workloads.job.conditions import FAILURE, SUCCESS
from kcm_controllers.workloads.job.plan import Plan
from pyinformer.api.batch.v1 import Job, JobCondition

_SYNC_LABELS = "completion_mode", "result", "action"
_SYNCS = Counter("job_controller_job_syncs_total", "Syncs of unfinished Jobs.", _SYNC_LABELS)
_SYNC_SECONDS = GoHistogram(
    "job_controller_job_sync_duration_seconds",
    "How long a sync of a Job took.",
    _SYNC_LABELS,
    buckets=[0.004 * 2**exponent for exponent in range(15)],
)
_JOBS_FINISHED = Counter(
    "job_controller_jobs_finished_total",
    "Jobs that became Complete or Failed.",
    ["completion_mode", "result", "reason"],
)
_PODS_FINISHED = Counter(
    "job_controller_job_pods_finished_total",
    "Pods that were counted in a Job's status.",
    ["completion_mode", "result"],
)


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
        _SYNCS.labels(*labels).inc()
        _SYNC_SECONDS.labels(*labels).observe(perf_counter() - started)


def count_stored_status(job: Job, plan: Plan) -> None:
    """Counts what the plan's status adds to that of `job`. Call it once the server has stored it.

    The write carries the Job's resourceVersion, so nothing is counted twice.
    """
    mode = _mode(job)
    _PODS_FINISHED.labels(mode, "succeeded").inc(plan.newly_succeeded)
    _PODS_FINISHED.labels(mode, "failed").inc(plan.status.failed - job.status.failed)
    if final := _planned_condition(plan, "Complete", "Failed"):
        result = "succeeded" if final.type == "Complete" else "failed"
        _JOBS_FINISHED.labels(mode, result, final.reason).inc()
