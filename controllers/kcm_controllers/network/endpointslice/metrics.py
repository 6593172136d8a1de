"""The EndpointSlice controller's metrics."""

from kcm_controllers.common.metrics import counter, gauge, histogram
from kcm_controllers.network.endpointslice import hints
from kcm_controllers.network.slice_metrics import SliceMetrics
from kcm_controllers.network.slices import Changes
from pyinformer.api.core.v1 import Service

_PREFIX = "endpoint_slice_controller"
SLICES = SliceMetrics(_PREFIX)
SYNCS = counter(f"{_PREFIX}_syncs", "Syncs of Services. A conflict is `stale`.", "result")
_CHANGED = histogram(
    f"{_PREFIX}_endpointslices_changed_per_sync",
    "Slices that a sync wrote or deleted.",
    *("topology", "traffic_distribution"),
    bounds=[0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10],
)
_SERVICES = gauge(
    f"{_PREFIX}_services_count_by_traffic_distribution",
    "Services whose hints follow their trafficDistribution.",
    "traffic_distribution",
)

_distributions: dict[str, str] = {}


def count_plan(service: Service, changes: Changes) -> None:
    SLICES.count_sync(service.key, changes.size, changes.turnover)
    topology, distribution = "Auto", ""
    if not hints.is_automatic(service):
        given = service.spec.traffic_distribution or ""
        topology, distribution = "Disabled", given if given in hints.DISTRIBUTIONS else ""
    _CHANGED.labels(topology, distribution).observe(len(changes.write) + len(changes.delete))
    _set_distribution(service.key, distribution)


def forget(key: str) -> None:
    SLICES.forget(key)
    _set_distribution(key, "")


def _set_distribution(key: str, distribution: str) -> None:
    if before := _distributions.pop(key, None):
        _SERVICES.labels(before).value -= 1
    if distribution:
        _distributions[key] = distribution
        _SERVICES.labels(distribution).value += 1
