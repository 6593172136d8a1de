"""Which pods an unfinished Job creates or deletes."""

from collections.abc import Sequence
from datetime import datetime
from itertools import islice
from typing import NamedTuple

from kcm_controllers.common.pods import is_ready, ready_since
from kcm_controllers.workloads.job import job_pods
from kcm_controllers.workloads.job.backoff import Streak, streak_of_index
from kcm_controllers.workloads.job.job_pods import (
    Failures,
    NewPods,
    index_of,
    is_indexed,
    is_tracked,
)
from kcm_controllers.workloads.job.tally import Tally, waits_for_termination
from pyinformer.api.core.v1 import Pod

MOST_PER_SYNC = 500
_PHASES = {"Unknown": 1, "Running": 2}


class Resize(NamedTuple):
    create: NewPods | tuple[()] = ()
    delete: Sequence[Pod] = ()
    wait: float | None = None
    """Seconds until a pod that is being held back may be created."""


def resize(tally: Tally, streak: Streak, now: datetime) -> Resize:
    job, wanted = tally.job, _wanted(tally)
    if surplus := _surplus(tally, wanted):
        return Resize(delete=surplus[:MOST_PER_SYNC])
    occupying = [*tally.active, *(tally.terminating if waits_for_termination(job) else ())]
    missing = min(wanted - len(occupying), MOST_PER_SYNC)
    if missing <= 0:
        return Resize()
    if job.spec.backoff_limit_per_index is None and (wait := streak.seconds_to_wait(now)):
        return Resize(wait=wait)
    if not is_indexed(job):
        return Resize(create=NewPods(job, [None] * missing))
    settled = tally.completed_indexes | tally.failed_indexes
    taken = settled.plus(index_of(pod, job) for pod in occupying)
    return _fill(tally, list(islice(taken.missing(tally.completions), missing)), now)


def _wanted(tally: Tally) -> int:
    spec = tally.job.spec
    if spec.suspend:
        return 0
    if spec.completions is None:
        return len(tally.active) if tally.succeeded else spec.parallelism or 0
    return max(0, min(spec.parallelism or 0, spec.completions - tally.succeeded))


def _surplus(tally: Tally, wanted: int) -> list[Pod]:
    """Pods with no index of their own, and then the least advanced."""
    if len(tally.active) <= wanted and not is_indexed(tally.job):
        return []
    ranked = sorted(tally.active, key=_progress)
    useful = ranked
    if is_indexed(tally.job):
        best = {index_of(pod, tally.job): pod for pod in ranked}
        useful = [
            pod for pod in ranked if (i := index_of(pod, tally.job)) is not None if best[i] is pod
        ]
    kept = {pod.uid for pod in useful[max(0, len(useful) - wanted) :]}
    return [pod for pod in ranked if pod.uid not in kept]


def _progress(pod: Pod) -> tuple[object, ...]:
    ready, created = ready_since(pod), pod.metadata.creation_timestamp
    return (
        is_tracked(pod),  # Otherwise its removal has begun, and its result would not count.
        bool(pod.spec.node_name),
        _PHASES.get(pod.status.phase, 0),
        is_ready(pod),
        -ready.timestamp() if ready else float("-inf"),
        -max((each.restart_count for each in pod.status.container_statuses), default=0),
        -created.timestamp() if created else 0,
        pod.uid,
    )


def _fill(tally: Tally, indexes: list[int], now: datetime) -> Resize:
    """An index that is backing off keeps its place among those that may run at once."""
    ready, waits = [], []
    for index in indexes:
        failures = Failures()
        if failed := tally.awaiting_retry.get(index):
            if wait := streak_of_index(failed).seconds_to_wait(now):
                waits.append(wait)
                continue
            counted, ignored = job_pods.earlier_failures(failed)
            excused = tally.is_ignored(failed)
            failures = Failures(counted + (not excused), ignored + excused)
        ready.append((index, failures))
    return Resize(create=NewPods(tally.job, ready) if ready else (), wait=min(waits, default=None))
