"""A Deployment's counts and conditions.

The functions that take a status and return one are applied in turn, and the result is written once.
"""

from datetime import datetime

from kcm_controllers.workloads.deployment.rollout import Rollout, total_available
from pyinformer.api import find_condition, remove_condition
from pyinformer.api.apps.v1 import Deployment, DeploymentCondition, DeploymentStatus

_PROGRESSING = "Progressing"
_FAILURE = "ReplicaFailure"
_NO_DEADLINE = 2**31 - 1
_ADVANCED = "ReplicaSetUpdated"
_COMPLETE = "NewReplicaSetAvailable"
_TIMED_OUT = "ProgressDeadlineExceeded"
_PAUSED = "DeploymentPaused"


def _deadline(deployment: Deployment) -> int | None:
    seconds = deployment.spec.progress_deadline_seconds
    return None if seconds == _NO_DEADLINE else seconds


def _with_condition(
    status: DeploymentStatus, kind: str, state: str, reason: str, message: str, now: datetime | None
) -> DeploymentStatus:
    """Sets a condition and moves it to the end of the list, as the Go binary does.

    A condition with the same status and reason is left alone, except for `ReplicaSetUpdated`, whose
    new timestamp restarts the progress deadline.
    """
    old = find_condition(status.conditions, kind)
    same_state = old is not None and old.status == state
    if old and same_state and old.reason == reason != _ADVANCED:
        return status
    condition = DeploymentCondition(
        type=kind,
        status=state,
        reason=reason,
        message=message,
        last_update_time=now,
        last_transition_time=old.last_transition_time if old and same_state else now,
    )
    return status.replace(conditions=[*remove_condition(status.conditions, kind), condition])


def with_progress(
    deployment: Deployment,
    status: DeploymentStatus,
    state: str,
    reason: str,
    message: str,
    now: datetime,
) -> DeploymentStatus:
    """Sets the Progressing condition, which exists only if the Deployment has a deadline."""
    if _deadline(deployment) is None:
        return status
    return _with_condition(status, _PROGRESSING, state, reason, message, now)


def _progress_reason(status: DeploymentStatus) -> str | None:
    condition = find_condition(status.conditions, _PROGRESSING)
    return condition.reason if condition else None


def with_paused_condition(deployment: Deployment, now: datetime) -> DeploymentStatus:
    """Records a pause or a resume in the Progressing condition.

    Resuming renews its timestamp, so time spent paused does not count towards the deadline.
    """
    status, reason = deployment.status, _progress_reason(deployment.status)
    if reason == _TIMED_OUT or deployment.spec.paused == (reason == _PAUSED):
        return status
    state = "Paused" if deployment.spec.paused else "Resumed"
    message = f"Deployment is {state.lower()}"
    return with_progress(deployment, status, "Unknown", f"Deployment{state}", message, now)


def with_current_found(
    rollout: Rollout, status: DeploymentStatus, now: datetime
) -> DeploymentStatus:
    if rollout.current is None or _progress_reason(status) is not None:
        return status
    message = f'Found new replica set "{rollout.current.name}"'
    return with_progress(rollout.deployment, status, "True", "FoundNewReplicaSet", message, now)


def _terminating(rollout: Rollout) -> int | None:
    """Returns None while a ReplicaSet that has been synced does not report its count."""
    counts = [
        each.status.terminating_replicas
        for each in rollout.all
        if each.status.observed_generation or each.status.terminating_replicas is not None
    ]
    return None if None in counts else sum(filter(None, counts))


def with_counts(
    rollout: Rollout, status: DeploymentStatus, now: datetime, counts_terminating: bool = False
) -> DeploymentStatus:
    available = total_available(rollout.all)
    status = status.replace(
        observed_generation=rollout.deployment.metadata.generation,
        replicas=sum(each.status.replicas for each in rollout.all),
        updated_replicas=rollout.current.status.replicas if rollout.current else 0,
        ready_replicas=sum(each.status.ready_replicas for each in rollout.all),
        available_replicas=available,
        unavailable_replicas=max(0, rollout.total - available),
        terminating_replicas=_terminating(rollout) if counts_terminating else None,
    )
    if available >= rollout.min_available:
        state, reason, verb = "True", "MinimumReplicasAvailable", "has"
    else:
        state, reason, verb = "False", "MinimumReplicasUnavailable", "does not have"
    message = f"Deployment {verb} minimum availability."
    return _with_condition(status, "Available", state, reason, message, now)


def is_complete(rollout: Rollout, status: DeploymentStatus) -> bool:
    counts = {status.replicas, status.updated_replicas, status.available_replicas}
    observed = status.observed_generation >= rollout.deployment.metadata.generation
    return observed and counts == {rollout.replicas}


def _has_advanced(before: DeploymentStatus, after: DeploymentStatus) -> bool:
    return (
        after.updated_replicas > before.updated_replicas
        or after.replicas - after.updated_replicas < before.replicas - before.updated_replicas
        or after.ready_replicas > before.ready_replicas
        or after.available_replicas > before.available_replicas
    )


def seconds_to_deadline(
    deployment: Deployment, status: DeploymentStatus, now: datetime
) -> float | None:
    """Returns the time left: negative if the deadline has passed, None if none is running."""
    condition, seconds = find_condition(status.conditions, _PROGRESSING), _deadline(deployment)
    if seconds is None or condition is None or condition.reason in (_COMPLETE, _TIMED_OUT):
        return None
    since = condition.last_update_time or now
    return seconds - (now - since).total_seconds()


def with_progressing_condition(
    rollout: Rollout, status: DeploymentStatus, now: datetime
) -> DeploymentStatus:
    """Sets Progressing to complete, progressing or timed out. `status` must have the new counts."""
    deployment = rollout.deployment
    if _deadline(deployment) is None:
        return status.replace(conditions=remove_condition(status.conditions, _PROGRESSING))
    if _progress_reason(status) == _COMPLETE and status.replicas == status.updated_replicas:
        return status  # Scaling, or losing a pod, does not begin a new rollout.
    if is_complete(rollout, status):
        state, reason, predicate = "True", _COMPLETE, "has successfully progressed"
    elif _has_advanced(deployment.status, status):
        state, reason, predicate = "True", _ADVANCED, "is progressing"
    elif (seconds_to_deadline(deployment, status, now) or 0) < 0:
        state, reason, predicate = "False", _TIMED_OUT, "has timed out progressing"
    else:
        return status
    subject = rollout.current or deployment
    message = f'{subject.resource_type.kind} "{subject.name}" {predicate}.'
    return with_progress(deployment, status, state, reason, message, now)


def with_replica_failure(rollout: Rollout, status: DeploymentStatus) -> DeploymentStatus:
    """Copies a ReplicaSet's `ReplicaFailure` condition, preferring the current ReplicaSet's."""
    for each in filter(None, (rollout.current, *rollout.old)):
        if failure := find_condition(each.status.conditions, _FAILURE):
            details = failure.status, failure.reason, failure.message, failure.last_transition_time
            return _with_condition(status, _FAILURE, *details)
    if find_condition(status.conditions, _FAILURE) is None:
        return status
    return status.replace(conditions=remove_condition(status.conditions, _FAILURE))
