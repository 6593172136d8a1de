"""Which pods an unfinished Job creates or deletes."""

from collections.abc import Sequence
from datetime import datetime
from itertools import islice
from typing import NamedTuple

from kcm_controllers.common.pods import is_ready, ready_since
from kcm_controllers.workloads.job import job_pods
from kcm_controllers.workloads.job.failures import BackoffRecord, backoff_of_index
from kcm_controllers.workloads.job.job_pods import (
    Failures,
    NewPods,
    index_of,
    is_indexed,
    is_tracked,
)
from kcm_controllers.workloads.job.pod_counts import JobPodCounts, waits_for_termination
from pyinformer.api.core.v1 import Pod

MAX_PER_SYNC = 500
_PHASES = {"Unknown": 1, "Running": 2}


class Resize(NamedTuple):
    create: NewPods | tuple[()] = ()
    delete: Sequence[Pod] = ()
    wait: float | None = None
    """The seconds until a pod that is in backoff may be created."""


def resize(counts: JobPodCounts, backoff: BackoffRecord, now: datetime) -> Resize:
    job, wanted = counts.job, _wanted(counts)
    if surplus := _surplus(counts, wanted):
        return Resize(delete=surplus[:MAX_PER_SYNC])
    occupying = [*counts.active, *(counts.terminating if waits_for_termination(job) else ())]
    missing = min(wanted - len(occupying), MAX_PER_SYNC)
    if missing <= 0:
        return Resize()
    if job.spec.backoff_limit_per_index is None and (wait := backoff.seconds_to_wait(now)):
        return Resize(wait=wait)
    if not is_indexed(job):
        return Resize(create=NewPods(job, [None] * missing))
    settled = counts.completed_indexes | counts.failed_indexes
    taken = {index_of(pod, job) for pod in occupying}
    free = (index for index in settled.missing(counts.completions) if index not in taken)
    return _create_indexes(counts, list(islice(free, missing)), now)


def _wanted(counts: JobPodCounts) -> int:
    spec = counts.job.spec
    if spec.suspend:
        return 0
    if spec.completions is None:
        return len(counts.active) if counts.succeeded else spec.parallelism or 0
    return max(0, min(spec.parallelism or 0, spec.completions - counts.succeeded))


def _surplus(counts: JobPodCounts, wanted: int) -> list[Pod]:
    """Returns the pods to delete: those with a bad or duplicate index, and the least advanced."""
    if len(counts.active) <= wanted and (not is_indexed(counts.job) or _are_distinct(counts)):
        return []
    ranked = sorted(counts.active, key=_progress)
    useful = ranked
    if is_indexed(counts.job):
        best = {index_of(pod, counts.job): pod for pod in ranked}
        useful = [
            pod for pod in ranked if (i := index_of(pod, counts.job)) is not None if best[i] is pod
        ]
    kept = {pod.uid for pod in useful[max(0, len(useful) - wanted) :]}
    return [pod for pod in ranked if pod.uid not in kept]


def _are_distinct(counts: JobPodCounts) -> bool:
    """Whether each active pod has a valid index of its own."""
    return len({index_of(pod, counts.job) for pod in counts.active} - {None}) == len(counts.active)


def _progress(pod: Pod) -> tuple[object, ...]:
    ready, created = ready_since(pod), pod.metadata.creation_timestamp
    return (
        is_tracked(pod),  # An untracked pod's result would not be counted.
        bool(pod.spec.node_name),
        _PHASES.get(pod.status.phase, 0),
        is_ready(pod),
        -ready.timestamp() if ready else float("-inf"),
        -max((each.restart_count for each in pod.status.container_statuses), default=0),
        -created.timestamp() if created else 0,
        pod.uid,
    )


def _create_indexes(counts: JobPodCounts, indexes: list[int], now: datetime) -> Resize:
    """Plans a pod for each index that is not in backoff.

    An index in backoff still counts towards `parallelism`.
    """
    ready, waits = [], []
    for index in indexes:
        failures = Failures()
        if failed := counts.awaiting_retry.get(index):
            if wait := backoff_of_index(failed).seconds_to_wait(now):
                waits.append(wait)
                continue
            counted, ignored = job_pods.earlier_failures(failed)
            is_ignored = counts.is_ignored(failed)
            failures = Failures(counted + (not is_ignored), ignored + is_ignored)
        ready.append((index, failures))
    return Resize(create=NewPods(counts.job, ready) if ready else (), wait=min(waits, default=None))
