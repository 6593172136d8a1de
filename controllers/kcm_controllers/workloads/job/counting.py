"""Counting each pod exactly once, in three writes that may be interrupted anywhere.

1. The pod's UID goes into `status.uncountedTerminatedPods`.
2. The pod loses its finalizer, and may vanish.
3. A listed UID that no tracked pod has moves into `succeeded` or `failed`.

An Indexed Job's success needs no third write, as adding an index twice changes nothing.
"""

from typing import NamedTuple

from kcm_controllers.workloads.job.job_pods import index_of, is_indexed
from kcm_controllers.workloads.job.tally import Tally
from kcm_controllers.workloads.job.verdict import FAILURE, Verdict
from pyinformer.api.batch.v1 import JobStatus, UncountedTerminatedPods
from pyinformer.api.core.v1 import Pod

# This bounds the size of the status, and how long one Job keeps a worker.
_MOST_UNCOUNTED = 500


class Count(NamedTuple):
    status: JobStatus
    release: list[Pod]
    """The pods that may lose their finalizer once `status` is stored."""


def count(tally: Tally, verdict: Verdict | None) -> Count:
    job, status, before = tally.job, tally.job.status, tally.uncounted
    tracked = {pod.uid for pod in tally.tracked}
    succeeded = [uid for uid in before.succeeded if uid in tracked]
    failed = [uid for uid in before.failed if uid in tracked]
    status = status.replace(
        succeeded=status.succeeded + len(before.succeeded) - len(succeeded),
        failed=status.failed + len(before.failed) - len(failed),
    )

    done_with = _done_with(tally, verdict)
    failures = list(tally.new_failures)
    if verdict and verdict.type == FAILURE:
        failures += [p for p in tally.tracked if not tally.has_ended(p) and tally.is_news(p)]
    failures = [pod for pod in failures if pod.uid in done_with and not tally.is_ignored(pod)]
    # Failures go first: once an index is recorded as complete, its pods are no longer news.
    room = max(0, _MOST_UNCOUNTED - len(succeeded) - len(failed))
    failed += [pod.uid for pod in failures[:room]]
    successes = tally.new_successes[: max(0, room - len(failures))]
    for postponed in [*failures, *tally.new_successes][room:]:
        del done_with[postponed.uid]

    if is_indexed(job):
        completed = tally.recorded_indexes.plus(index_of(pod, job) for pod in successes)
        status = status.replace(succeeded=len(completed), completed_indexes=str(completed))
        if job.spec.backoff_limit_per_index is not None:
            status = status.replace(failed_indexes=str(tally.failed_indexes))
    else:
        succeeded += [pod.uid for pod in successes]
    uncounted = UncountedTerminatedPods(succeeded=succeeded or None, failed=failed or None)
    release = list(done_with.values())[:_MOST_UNCOUNTED]
    return Count(status.replace(uncounted_terminated_pods=uncounted), release)


def _done_with(tally: Tally, verdict: Verdict | None) -> dict[str, Pod]:
    if verdict or tally.job.metadata.deletion_timestamp:
        return {pod.uid: pod for pod in tally.tracked}
    kept = {pod.uid for pod in tally.awaiting_retry.values()}
    return {pod.uid: pod for pod in tally.tracked if tally.has_ended(pod) and pod.uid not in kept}
