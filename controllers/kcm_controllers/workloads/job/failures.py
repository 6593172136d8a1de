"""Handling a Job's failed pods: `podFailurePolicy`, and the backoff before a replacement."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from kcm_controllers.common.pods import is_sidecar
from kcm_controllers.workloads.job.job_pods import earlier_failures
from pyinformer.api import find_condition
from pyinformer.api.batch.v1 import Job, PodFailurePolicyRule
from pyinformer.api.core.v1 import Pod
from pyinformer.workqueue import backoff

_ACTIONS = ("Count", "Ignore", "FailIndex", "FailJob")
_BASE_DELAY = 10
_MAX_DELAY = 600
_LONG_AGO = datetime.min.replace(tzinfo=UTC)


class PolicyMatch(NamedTuple):
    action: str = "Count"
    message: str = ""


def match_failure_policy(pod: Pod, job: Job) -> PolicyMatch:
    """Returns the action of the first `podFailurePolicy` rule that matches the pod.

    A rule with an unknown action is skipped.
    """
    policy = job.spec.pod_failure_policy
    for position, rule in enumerate(policy.rules if policy else ()):
        if rule.action in _ACTIONS and (description := _describe_match(rule, pod)):
            return PolicyMatch(
                rule.action, f"{description} matching {rule.action} rule at index {position}"
            )
    return PolicyMatch()


def _describe_match(rule: PodFailurePolicyRule, pod: Pod) -> str | None:
    if codes := rule.on_exit_codes:
        for container in (*pod.status.container_statuses, *pod.status.init_container_statuses):
            code = container.state.terminated.exit_code if container.state.terminated else 0
            operator = "In" if code in codes.values else "NotIn"
            if (
                code
                and codes.operator == operator
                and codes.container_name in (None, container.name)
            ):
                return f"Container {container.name} for pod {pod.key} failed with exit code {code}"
    patterns = {(pattern.type, pattern.status) for pattern in rule.on_pod_conditions}
    for condition in pod.status.conditions:
        if (condition.type, condition.status) in patterns:
            return f"Pod {pod.key} has condition {condition.type}"
    return None


def finish_time(pod: Pod) -> datetime:
    """Returns when the pod ended, from its containers, its Ready condition or its deletion."""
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


class BackoffRecord(NamedTuple):
    """A Job's failures since its last success. It is kept in memory, as pods may be deleted."""

    failures: int = 0
    latest: datetime = _LONG_AGO
    seen: frozenset[str] = frozenset()
    """The UIDs of pods that are already included, and that the next sync may pass in again."""

    def after(self, succeeded: Sequence[Pod], failed: Sequence[Pod]) -> "BackoffRecord":
        successes = [finish_time(pod) for pod in succeeded if pod.uid not in self.seen]
        failures = [finish_time(pod) for pod in failed if pod.uid not in self.seen]
        before = self
        if successes:
            before, last_success = BackoffRecord(), max(successes)
            failures = [moment for moment in failures if moment > last_success]
        return BackoffRecord(
            before.failures + len(failures),
            max(failures, default=before.latest),
            frozenset(pod.uid for pod in (*succeeded, *failed)),
        )

    def seconds_to_wait(self, now: datetime) -> float:
        if not self.failures:
            return 0
        wait = backoff(self.failures, _BASE_DELAY, _MAX_DELAY)
        return max(0, wait - (now - self.latest).total_seconds())


def backoff_of_index(failed: Pod) -> BackoffRecord:
    """Reads one index's backoff from its last failed pod, for `backoffLimitPerIndex`."""
    return BackoffRecord(sum(earlier_failures(failed)) + 1, finish_time(failed))
