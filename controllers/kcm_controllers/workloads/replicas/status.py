"""The status of a ReplicaSet or a ReplicationController."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple, TypeAlias

from kcm_controllers.common.pods import (
    is_ready,
    seconds_until_available,
    seconds_until_next_available,
)
from pyinformer.api import find_condition, remove_condition
from pyinformer.api.apps.v1 import ReplicaSet, ReplicaSetStatus
from pyinformer.api.core.v1 import Pod, ReplicationController, ReplicationControllerStatus

Replicated: TypeAlias = ReplicaSet | ReplicationController

_FAILURE = "ReplicaFailure"
_PREFIXES = {"FailedDelete": "unable to delete pods: "}


class Failure(NamedTuple):
    reason: str
    error: Exception


def status_of(
    owner: Replicated, pods: Sequence[Pod], failure: Failure | None, now: datetime
) -> ReplicaSetStatus | ReplicationControllerStatus:
    template_labels = owner.spec.template.metadata.labels if owner.spec.template else {}
    waits = [seconds_until_available(pod, owner.spec.min_ready_seconds, now) for pod in pods]
    conditions: Sequence[Any] = owner.status.conditions
    if failure is None:
        conditions = remove_condition(conditions, _FAILURE)
    elif not find_condition(conditions, _FAILURE):
        # The first message stays: each names another pod, and every write is a new trigger.
        condition = {
            "type": _FAILURE,
            "status": "True",
            "reason": failure.reason,
            "message": _PREFIXES.get(failure.reason, "") + str(failure.error),
            "lastTransitionTime": now.replace(microsecond=0),
        }
        conditions = [*conditions, condition]
    return owner.status.replace(
        observed_generation=owner.metadata.generation,
        replicas=len(pods),
        fully_labeled_replicas=sum(
            template_labels.items() <= pod.metadata.labels.items() for pod in pods
        ),
        ready_replicas=sum(map(is_ready, pods)),
        available_replicas=waits.count(0),
        conditions=conditions,
    )


def seconds_until_more_available(
    owner: Replicated, pods: Sequence[Pod], now: datetime
) -> float | None:
    return seconds_until_next_available(pods, owner.spec.min_ready_seconds, now)
