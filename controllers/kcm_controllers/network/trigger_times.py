"""The annotation from which proxies measure how long a change took to reach them."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime

from pyinformer.api import find_condition
from pyinformer.api.core.v1 import Pod, Service

TRIGGER_TIME = "endpoints.kubernetes.io/last-change-trigger-time"


class TriggerTimes:
    def __init__(self) -> None:
        self._seen: dict[str, dict[str, datetime]] = {}

    def advance(self, service: Service, pods: Iterable[Pod]) -> datetime | None:
        """The earliest change of readiness since the last call, or the Service's creation."""
        before = self._seen.get(service.key)
        times = self._seen[service.key] = {
            pod.uid: ready.last_transition_time
            for pod in pods
            if (ready := find_condition(pod.status.conditions, "Ready"))
            and ready.last_transition_time
        }
        if created := service.metadata.creation_timestamp:
            times[service.uid] = created
        if before is None:
            return created
        news = (time for uid, time in times.items() if uid not in before or time > before[uid])
        return min(news, default=None)

    def forget(self, key: str) -> None:
        self._seen.pop(key, None)


def stamped(annotations: Mapping[str, str], time: datetime | None) -> dict[str, str]:
    """With that trigger time, or with none: an old one would pass for this change's."""
    others = {key: value for key, value in annotations.items() if key != TRIGGER_TIME}
    return others | {TRIGGER_TIME: f"{time.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"} if time else others
