"""A Job's pod counts: those in its status, plus the outcomes not yet recorded there."""

from collections.abc import Sequence

from kcm_controllers.common.pods import has_finished, is_active
from kcm_controllers.workloads.job.failures import backoff_of_index, match_failure_policy
from kcm_controllers.workloads.job.indexes import Indexes
from kcm_controllers.workloads.job.job_pods import (
    earlier_failures,
    index_of,
    is_indexed,
    is_tracked,
)
from pyinformer.api.batch.v1 import Job, UncountedTerminatedPods
from pyinformer.api.core.v1 import Pod


def waits_for_termination(job: Job) -> bool:
    """Whether a deleted pod is replaced only after it stops, and not counted as failed at once."""
    return job.spec.pod_replacement_policy == "Failed" or job.spec.pod_failure_policy is not None


class JobPodCounts:
    """Groups and counts a Job's pods.

    Only pods with the tracking finalizer are still uncounted. Any other pod has been counted
    already, or never will be.
    """

    def __init__(self, job: Job, pods: Sequence[Pod], known: Sequence[Indexes] = ()) -> None:
        self.job = job
        self.completions = job.spec.completions or 0
        self.active = [pod for pod in pods if is_active(pod)]
        self.terminating = [
            p for p in pods if p.metadata.deletion_timestamp and not has_finished(p)
        ]
        self.tracked = [pod for pod in pods if is_tracked(pod)]

        status = job.status
        self.uncounted = status.uncounted_terminated_pods or UncountedTerminatedPods()
        self._listed = {*self.uncounted.succeeded, *self.uncounted.failed}
        self.recorded_indexes = Indexes.parse(status.completed_indexes, self.completions, known)
        failed_before = Indexes.parse(status.failed_indexes, self.completions, known)

        self.failed_before = len(failed_before)

        ended = [pod for pod in self.tracked if self.has_ended(pod) and self.is_uncounted(pod)]
        self.new_successes = [
            pod
            for pod in ended
            if pod.status.phase == "Succeeded" and index_of(pod, job) not in failed_before
        ]
        self.new_failures = [pod for pod in ended if pod.status.phase != "Succeeded"]
        self.completed_indexes = self.recorded_indexes.plus(
            index_of(pod, job) for pod in self.new_successes
        )
        self.failed_indexes = failed_before.plus(
            index_of(pod, job) for pod in self.new_failures if self._fails_its_index(pod)
        )
        self.succeeded = (
            len(self.completed_indexes)
            if is_indexed(job)
            else status.succeeded + len(self.uncounted.succeeded) + len(self.new_successes)
        )
        self.failed = status.failed + len(self.uncounted.failed)
        self.failed += sum(not self.is_ignored(pod) for pod in self.new_failures)
        self.awaiting_retry = self._awaiting_retry()

    def has_ended(self, pod: Pod) -> bool:
        return has_finished(pod) if waits_for_termination(self.job) else not is_active(pod)

    def is_uncounted(self, pod: Pod) -> bool:
        """Whether the status has no outcome for this pod yet.

        The first outcome that reached the status stands, even if the pod's phase changes later.
        """
        if pod.uid in self._listed:
            return False
        index = index_of(pod, self.job)
        return not is_indexed(self.job) or (
            index is not None and index not in self.recorded_indexes
        )

    def is_ignored(self, pod: Pod) -> bool:
        return match_failure_policy(pod, self.job).action == "Ignore"

    def _fails_its_index(self, pod: Pod) -> bool:
        limit = self.job.spec.backoff_limit_per_index
        if limit is None or index_of(pod, self.job) in self.completed_indexes:
            return False
        action = match_failure_policy(pod, self.job).action
        return action == "FailIndex" or (
            action != "Ignore" and earlier_failures(pod).counted >= limit
        )

    def _awaiting_retry(self) -> dict[int | None, Pod]:
        """Returns, by index, the last failed pod that has no replacement yet.

        Such a pod keeps its finalizer, because it holds the only record of the index's failure
        count.
        """
        if self.job.spec.backoff_limit_per_index is None:
            return {}
        settled = self.completed_indexes | self.failed_indexes
        taken = settled.plus(index_of(pod, self.job) for pod in self.active)
        return {
            index: pod
            for pod in sorted(self.new_failures, key=backoff_of_index)
            if (index := index_of(pod, self.job)) not in taken
        }
