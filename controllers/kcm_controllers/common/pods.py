"""Reading a pod's phase, readiness and availability."""

from collections.abc import Iterable
from datetime import datetime

import msgspec

from kcm_controllers.common.per_version import per_version
from pyinformer.api import find_condition, set_condition
from pyinformer.api.core.v1 import Container, Pod, PodCondition


def has_finished(pod: Pod) -> bool:
    return pod.status.phase in ("Succeeded", "Failed")


def is_terminating(pod: Pod) -> bool:
    return pod.metadata.deletion_timestamp is not None


def is_active(pod: Pod) -> bool:
    return not has_finished(pod) and not is_terminating(pod)


def is_sidecar(init_container: Container) -> bool:
    return init_container.restart_policy == "Always"


class _Condition(msgspec.Struct, gc=False):
    type: str | None = None
    status: str | None = None


class _Conditions(msgspec.Struct, gc=False):
    conditions: list[_Condition] | None = None


_decode_conditions = msgspec.json.Decoder(_Conditions).decode


@per_version
def is_ready(pod: Pod) -> bool:
    """Nearly every pod event asks this. One scan is far quicker than a model for each condition."""
    conditions = _decode_conditions(pod.status.to_json()).conditions or ()
    return next((each.status == "True" for each in conditions if each.type == "Ready"), False)


def condition_patch(pod: Pod, condition: PodCondition, now: datetime) -> PodCondition | None:
    """Returns `condition` with its transition time, as a strategic patch needs it."""
    return find_condition(set_condition(pod.status.conditions, condition, now), condition.type)


def observed_generation(pod: Pod, is_tracked: bool) -> int | None:
    """Returns the value for a status that the gate PodObservedGenerationTracking asks for."""
    return pod.metadata.generation or None if is_tracked else None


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
