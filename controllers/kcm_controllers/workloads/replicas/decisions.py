"""Decisions for ReplicaSets and ReplicationControllers: which pods to delete, and the status."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple, TypeAlias

from kcm_controllers.common.pods import (
    has_finished,
    is_active,
    is_ready,
    is_sidecar,
    is_terminating,
    ready_since,
    seconds_until_available,
    seconds_until_next_available,
)
from pyinformer.api import Selector, find_condition, remove_condition
from pyinformer.api.apps.v1 import ReplicaSet, ReplicaSetStatus
from pyinformer.api.core.v1 import Pod, ReplicationController, ReplicationControllerStatus

_COST = "controller.kubernetes.io/pod-deletion-cost"
_PHASES = {"Unknown": 1, "Running": 2}
Replicated: TypeAlias = ReplicaSet | ReplicationController

_FAILURE = "ReplicaFailure"
_PREFIXES = {"FailedDelete": "unable to delete pods: "}


def _cost(pod: Pod) -> int:
    text = pod.metadata.annotations.get(_COST, "")
    return int(text) if re.fullmatch(r"-?[0-9]{1,10}", text) else 0


def _age_bucket(moment: datetime | None, now: datetime) -> int:
    """Buckets an age by powers of two, which spreads deletions over pods of similar age."""
    if moment is None:
        return -1
    return max(0, (now - moment) // timedelta(microseconds=1) * 1000).bit_length()


def _restarts(pod: Pod) -> tuple[int, int]:
    sidecars = {c.name for c in pod.spec.init_containers if is_sidecar(c)}
    of_sidecars = (
        s.restart_count for s in pod.status.init_container_statuses if s.name in sidecars
    )
    of_containers = (status.restart_count for status in pod.status.container_statuses)
    return max(of_containers, default=0), max(of_sidecars, default=0)


def in_deletion_order(
    pods: Iterable[Pod], related: Iterable[Pod], now: datetime, heeds_cost: bool = True
) -> list[Pod]:
    """Sorts `pods` so that the first is deleted first. `related` are the whole workload's pods."""
    pods_on_node = Counter(pod.spec.node_name for pod in related if is_active(pod))

    def value(pod: Pod) -> tuple[object, ...]:
        return (
            bool(pod.spec.node_name),
            _PHASES.get(pod.status.phase, 0),
            is_ready(pod),
            _cost(pod) if heeds_cost else 0,
            -pods_on_node[pod.spec.node_name],
            _age_bucket(ready_since(pod), now),
            [-count for count in _restarts(pod)],
            _age_bucket(pod.metadata.creation_timestamp, now),
            pod.uid,
        )

    return sorted(pods, key=value)


def age_ratios(ranked: Sequence[Pod], deleted: int, now: datetime) -> list[float]:
    """How many whole times each ready pod among the first `deleted` is as old as the youngest."""
    if deleted == len(ranked) or not any(map(is_ready, ranked[:deleted])):
        return []
    ages = [
        (position, max((now - (pod.metadata.creation_timestamp or now)).total_seconds(), 0.001))
        for position, pod in enumerate(ranked)
        if is_ready(pod)
    ]
    youngest = min(age for _, age in ages)
    return [age // youngest for position, age in ages if position < deleted]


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
        # The first message is kept. Each error names a different pod, so updating the message would
        # trigger reconciles endlessly.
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


def count_terminating(owner: ReplicaSet, owned: Iterable[Pod]) -> int:
    """Counts the pods that are being deleted and still run, if the selector matches them."""
    if not (pods := [pod for pod in owned if is_terminating(pod) and not has_finished(pod)]):
        return 0
    selector = Selector(owner.spec.selector or {})
    return sum(selector.matches(pod.metadata.labels) for pod in pods)


def seconds_until_more_available(
    owner: Replicated, pods: Sequence[Pod], now: datetime
) -> float | None:
    return seconds_until_next_available(pods, owner.spec.min_ready_seconds, now)
