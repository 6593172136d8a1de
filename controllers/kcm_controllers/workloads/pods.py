"""What state a pod is in."""

from datetime import datetime, timedelta

from pyinformer.api import find_condition
from pyinformer.api.core.v1 import Pod


def has_finished(pod: Pod) -> bool:
    return pod.status.phase in ("Succeeded", "Failed")


def is_active(pod: Pod) -> bool:
    return not has_finished(pod) and pod.metadata.deletion_timestamp is None


def is_ready(pod: Pod) -> bool:
    ready = find_condition(pod.status.conditions, "Ready")
    return ready is not None and ready.status == "True"


def ready_since(pod: Pod) -> datetime | None:
    ready = find_condition(pod.status.conditions, "Ready")
    return ready.last_transition_time if ready and ready.status == "True" else None


def seconds_until_available(pod: Pod, min_ready_seconds: int, now: datetime) -> float | None:
    """0 for a pod that is available, None for one that waiting alone will not make so."""
    if not min_ready_seconds:
        return 0 if is_ready(pod) else None
    if (since := ready_since(pod)) is None:
        return None
    return max(0, (since + timedelta(seconds=min_ready_seconds) - now).total_seconds())
