"""How many of each StatefulSet's pods are unavailable, and how many a rolling update allows."""

from kcm_controllers.common.metrics import GaugeTask, ScrapedGauge
from kcm_controllers.workloads.statefulset.state import StatefulSetState

_PREFIX = "statefulset_controller_statefulset"
_BY = "statefulset_namespace", "statefulset_name", "pod_management_policy"
_ALLOWED = ScrapedGauge(f"{_PREFIX}_max_unavailable", "Pods that may be unavailable.", *_BY)
_UNAVAILABLE = ScrapedGauge(f"{_PREFIX}_unavailable_replicas", "Pods that are.", *_BY)


class AvailabilityGauges(GaugeTask):
    def __init__(self) -> None:
        self._values: dict[str, tuple[tuple[str, ...], int, int]] = {}
        readings = {
            _ALLOWED: lambda _: {by: n for by, n, _ in self._values.copy().values()},
            _UNAVAILABLE: lambda _: {by: n for by, _, n in self._values.copy().values()},
        }
        super().__init__("statefulset-gauges", readings)

    def note(self, state: StatefulSetState, unavailable: int) -> None:
        owner = state.stateful_set
        labels = owner.namespace, owner.name, owner.spec.pod_management_policy
        self._values[owner.key] = labels, state.max_unavailable, unavailable

    def forget(self, key: str) -> None:
        self._values.pop(key, None)
