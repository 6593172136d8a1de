"""Whether a Job has succeeded or failed, and why."""

from datetime import datetime
from typing import NamedTuple

from kcm_controllers.common.jobs import true_condition
from kcm_controllers.workloads.job.failures import match_failure_policy
from kcm_controllers.workloads.job.indexes import Indexes
from kcm_controllers.workloads.job.pod_counts import JobPodCounts
from pyinformer.api.batch.v1 import Job

SUCCESS = "SuccessCriteriaMet"
FAILURE = "FailureTarget"


class InterimCondition(NamedTuple):
    """`SuccessCriteriaMet` or `FailureTarget`, which is set before pods stop and never removed."""

    type: str
    reason: str
    message: str


class UnstoredStatus(NamedTuple):
    """Status fields that the controller has acted on, although the server rejected the write."""

    start_time: datetime | None = None
    interim: InterimCondition | None = None

    @property
    def has_failed(self) -> bool:
        return self.interim is not None and self.interim.type == FAILURE


def interim_condition(
    counts: JobPodCounts, now: datetime, unstored: UnstoredStatus
) -> InterimCondition | None:
    if given := true_condition(counts.job, SUCCESS, FAILURE):
        return InterimCondition(given.type, given.reason, given.message)
    if unstored.interim:
        return unstored.interim
    if failure := _failure(counts, seconds_to_deadline(counts.job, now, unstored) == 0):
        return InterimCondition(FAILURE, *failure)
    if success := _success(counts):
        return InterimCondition(SUCCESS, *success)
    return None


def start_time(job: Job, now: datetime) -> datetime | None:
    """Returns the Job's `startTime`. Resuming resets it, so time spent suspended does not count."""
    if job.spec.suspend:
        return job.status.start_time
    return now if true_condition(job, "Suspended") else job.status.start_time or now


def seconds_to_deadline(job: Job, now: datetime, unstored: UnstoredStatus) -> float | None:
    allowed, started = job.spec.active_deadline_seconds, start_time(job, unstored.start_time or now)
    if allowed is None or started is None or job.spec.suspend:
        return None
    return max(0, allowed - (now - started).total_seconds())


def _failure(counts: JobPodCounts, is_overdue: bool) -> tuple[str, str] | None:
    job, failed_indexes = counts.job, len(counts.failed_indexes)
    for pod in counts.new_failures:
        if (matched := match_failure_policy(pod, job)).action == "FailJob":
            return "PodFailurePolicy", matched.message
    limit = job.spec.backoff_limit or 0
    if counts.failed > limit or _restarts(counts) >= max(limit, 1):
        return "BackoffLimitExceeded", "Job has reached the specified backoff limit"
    if is_overdue:
        return "DeadlineExceeded", "Job was active longer than specified deadline"
    if job.spec.max_failed_indexes is not None and failed_indexes > job.spec.max_failed_indexes:
        message = "Job has exceeded the specified maximal number of failed indexes"
        return "MaxFailedIndexesExceeded", message
    if failed_indexes and failed_indexes + counts.succeeded >= counts.completions:
        return "FailedIndexes", "Job has failed indexes"
    return None


def _restarts(counts: JobPodCounts) -> int:
    if counts.job.spec.template.spec.restart_policy != "OnFailure":
        return 0
    return sum(
        container.restart_count
        for pod in (*counts.active, *counts.terminating)
        if pod.status.phase in ("Pending", "Running")
        for container in (*pod.status.init_container_statuses, *pod.status.container_statuses)
    )


def _success(counts: JobPodCounts) -> tuple[str, str] | None:
    spec, done = counts.job.spec, counts.completed_indexes
    for position, rule in enumerate(spec.success_policy.rules if spec.success_policy else ()):
        have, needed = len(done), rule.succeeded_count or 0
        if rule.succeeded_indexes is not None:
            named = Indexes.parse(rule.succeeded_indexes, counts.completions)
            have += len(named) - len(named | done)
            needed = min(needed or len(named), len(named))
        if 0 < needed <= have:
            return "SuccessPolicy", f"Matched rules at index {position}"
    # Without `completions` the pods share a work queue, and one success means that it is empty.
    enough = 1 if spec.completions is None else spec.completions
    if counts.succeeded >= enough and not counts.active:
        return "CompletionsReached", "Reached expected number of succeeded pods"
    return None
