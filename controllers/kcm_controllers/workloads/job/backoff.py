"""How long a failed pod's replacement waits."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from kcm_controllers.common.pods import is_sidecar
from kcm_controllers.workloads.job.job_pods import earlier_failures
from pyinformer.api import find_condition
from pyinformer.api.core.v1 import Pod

_FIRST_WAIT = 10
_LONGEST_WAIT = 600
_LONG_AGO = datetime.min.replace(tzinfo=UTC)


def finish_time(pod: Pod) -> datetime:
    """When the pod ended, by the best evidence that it has."""
    sidecars = {c.name for c in pod.spec.init_containers if is_sidecar(c)}
    status, metadata = pod.status, pod.metadata
    containers = [
        *status.container_statuses,
        *(each for each in status.init_container_statuses if each.name in sidecars),
    ]
    ends = [
        end for c in containers if c.state.terminated if (end := c.state.terminated.finished_at)
    ]
    if ends and len(ends) == len(containers):
        return max(ends)
    ready = find_condition(status.conditions, "Ready")
    if ready and ready.status == "False" and ready.last_transition_time:
        return ready.last_transition_time
    if metadata.deletion_timestamp:
        grace = metadata.deletion_grace_period_seconds or 0
        with suppress(OverflowError):  # A grace period may be any 64-bit number.
            return metadata.deletion_timestamp - timedelta(seconds=grace)
    return metadata.creation_timestamp or _LONG_AGO


class Streak(NamedTuple):
    """The failures since the last success. Pods come and go, so this is kept in memory."""

    failures: int = 0
    latest: datetime = _LONG_AGO
    seen: frozenset[str] = frozenset()
    """The pods that are accounted for and may be shown again, as they are still tracked."""

    def after(self, succeeded: Sequence[Pod], failed: Sequence[Pod]) -> "Streak":
        successes = [finish_time(pod) for pod in succeeded if pod.uid not in self.seen]
        failures = [finish_time(pod) for pod in failed if pod.uid not in self.seen]
        before = self
        if successes:
            before, last_success = Streak(), max(successes)
            failures = [moment for moment in failures if moment > last_success]
        return Streak(
            before.failures + len(failures),
            max(failures, default=before.latest),
            frozenset(pod.uid for pod in (*succeeded, *failed)),
        )

    def seconds_to_wait(self, now: datetime) -> float:
        if not self.failures:
            return 0
        wait = min(_FIRST_WAIT * 2.0 ** min(self.failures - 1, 10), _LONGEST_WAIT)
        return max(0, wait - (now - self.latest).total_seconds())


def streak_of_index(failed: Pod) -> Streak:
    """With `backoffLimitPerIndex`, an index's streak is written on its last pod."""
    return Streak(sum(earlier_failures(failed)) + 1, finish_time(failed))
