"""Whether a Job has succeeded or failed, and why."""

from datetime import datetime
from typing import NamedTuple

from kcm_controllers.common.jobs import true_condition
from kcm_controllers.workloads.job.failure_policy import ruling_on
from kcm_controllers.workloads.job.indexes import Indexes
from kcm_controllers.workloads.job.tally import Tally
from pyinformer.api.batch.v1 import Job

SUCCESS = "SuccessCriteriaMet"
FAILURE = "FailureTarget"


class Verdict(NamedTuple):
    """A condition that is written before the pods are stopped, and never taken back."""

    type: str
    reason: str
    message: str


class Unstored(NamedTuple):
    """What the controller has acted on, though the server refused the status that said so."""

    start_time: datetime | None = None
    verdict: Verdict | None = None

    @property
    def has_failed(self) -> bool:
        return self.verdict is not None and self.verdict.type == FAILURE


def verdict_on(tally: Tally, now: datetime, unstored: Unstored) -> Verdict | None:
    if given := true_condition(tally.job, SUCCESS, FAILURE):
        return Verdict(given.type, given.reason, given.message)
    if unstored.verdict:
        return unstored.verdict
    if failure := _failure(tally, seconds_to_deadline(tally.job, now, unstored) == 0):
        return Verdict(FAILURE, *failure)
    if success := _success(tally):
        return Verdict(SUCCESS, *success)
    return None


def start_time(job: Job, now: datetime) -> datetime | None:
    """Resuming starts the Job anew, so that time spent suspended is not held against it."""
    if job.spec.suspend:
        return job.status.start_time
    return now if true_condition(job, "Suspended") else job.status.start_time or now


def seconds_to_deadline(job: Job, now: datetime, unstored: Unstored) -> float | None:
    allowed, started = job.spec.active_deadline_seconds, start_time(job, unstored.start_time or now)
    if allowed is None or started is None or job.spec.suspend:
        return None
    return max(0, allowed - (now - started).total_seconds())


def _failure(tally: Tally, is_overdue: bool) -> tuple[str, str] | None:
    job, failed_indexes = tally.job, len(tally.failed_indexes)
    for pod in tally.new_failures:
        if (ruling := ruling_on(pod, job)).action == "FailJob":
            return "PodFailurePolicy", ruling.message
    limit = job.spec.backoff_limit or 0
    if tally.failed > limit or _restarts(tally) >= max(limit, 1):
        return "BackoffLimitExceeded", "Job has reached the specified backoff limit"
    if is_overdue:
        return "DeadlineExceeded", "Job was active longer than specified deadline"
    if job.spec.max_failed_indexes is not None and failed_indexes > job.spec.max_failed_indexes:
        message = "Job has exceeded the specified maximal number of failed indexes"
        return "MaxFailedIndexesExceeded", message
    if failed_indexes and failed_indexes + tally.succeeded >= tally.completions:
        return "FailedIndexes", "Job has failed indexes"
    return None


def _restarts(tally: Tally) -> int:
    if tally.job.spec.template.spec.restart_policy != "OnFailure":
        return 0
    return sum(
        container.restart_count
        for pod in (*tally.active, *tally.terminating)
        if pod.status.phase in ("Pending", "Running")
        for container in (*pod.status.init_container_statuses, *pod.status.container_statuses)
    )


def _success(tally: Tally) -> tuple[str, str] | None:
    spec, done = tally.job.spec, tally.completed_indexes
    for position, rule in enumerate(spec.success_policy.rules if spec.success_policy else ()):
        have, needed = len(done), rule.succeeded_count or 0
        if rule.succeeded_indexes is not None:
            named = Indexes.parse(rule.succeeded_indexes, tally.completions)
            have += len(named) - len(named | done)
            needed = min(needed or len(named), len(named))
        if 0 < needed <= have:
            return "SuccessPolicy", f"Matched rules at index {position}"
    # Without `completions` the pods share a queue, and one success says that it is empty.
    enough = 1 if spec.completions is None else spec.completions
    if tally.succeeded >= enough and not tally.active:
        return "CompletionsReached", "Reached expected number of succeeded pods"
    return None
