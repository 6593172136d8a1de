"""Reading a pod's phase, readiness and availability."""

from collections.abc import Iterable
from datetime import datetime

from pyinformer.api import find_condition
from pyinformer.api.core.v1 import Container, Pod


def has_finished(pod: Pod) -> bool:
    return pod.status.phase in ("Succeeded", "Failed")


def is_terminating(pod: Pod) -> bool:
    return pod.metadata.deletion_timestamp is not None


def is_active(pod: Pod) -> bool:
    return not has_finished(pod) and not is_terminating(pod)


def is_sidecar(init_container: Container) -> bool:
    return init_container.restart_policy == "Always"


def is_ready(pod: Pod) -> bool:
    ready = find_condition(pod.status.conditions, "Ready")
    return ready is not None and ready.status == "True"


def ready_since(pod: Pod) -> datetime | None:
    ready = find_condition(pod.status.conditions, "Ready")
    return ready.last_transition_time if ready and ready.status == "True" else None


def seconds_until_available(pod: Pod, min_ready_seconds: int, now: datetime) -> float | None:
    """Returns 0 if the pod is available, and None if waiting will not make it available."""
    if not min_ready_seconds:
        return 0 if is_ready(pod) else None
    if (since := ready_since(pod)) is None:
        return None
    return max(0, min_ready_seconds - (now - since).total_seconds())


def is_available(pod: Pod, min_ready_seconds: int, now: datetime) -> bool:
    return seconds_until_available(pod, min_ready_seconds, now) == 0


def seconds_until_next_available(
    pods: Iterable[Pod], min_ready_seconds: int, now: datetime
) -> float | None:
    """Returns the delay for a requeue, since no watch event marks the end of `minReadySeconds`."""
    if not min_ready_seconds:
        return None
    waits = (seconds_until_available(pod, min_ready_seconds, now) for pod in pods)
    return min(filter(None, waits), default=None)
