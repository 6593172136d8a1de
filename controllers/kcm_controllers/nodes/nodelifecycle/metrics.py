"""The node lifecycle controller's metrics."""

from kcm_controllers.common.metrics import counter, exponential, gauge, histogram
from kcm_controllers.nodes.nodelifecycle.health import ZoneName

_EVICTIONS = counter(
    "node_collector_evictions_total", "Unready nodes that were given a NoExecute taint.", "zone"
)
_SIZE = gauge("node_collector_zone_size", "Nodes.", "zone")
_UNHEALTHY = gauge("node_collector_unhealthy_nodes_in_zone", "Nodes that are not ready.", "zone")
_HEALTH = gauge("node_collector_zone_health", "The percentage of nodes that are ready.", "zone")

ONE_CHECK = histogram(
    "node_collector_update_node_health_duration_seconds",
    "How long the check of one node's heartbeats took.",
    bounds=exponential(0.001, 4, 8),
).labels()
ALL_CHECKS = histogram(
    "node_collector_update_all_nodes_health_duration_seconds",
    "How long the check of all nodes took.",
    bounds=exponential(0.01, 4, 8),
).labels()


def _label(zone: ZoneName) -> str:
    """The Go binary puts a NUL between the region and the zone, and dashboards match that text."""
    return ":\0:".join(zone) if any(zone) else ""


def count_eviction(zone: ZoneName) -> None:
    _EVICTIONS.labels(_label(zone)).value += 1


def show_zone(zone: ZoneName, ready: int, unready: int) -> None:
    label, size = _label(zone), ready + unready
    _EVICTIONS.labels(label)  # A rate would miss the first eviction of a series that is new.
    _SIZE.labels(label).value = size
    _UNHEALTHY.labels(label).value = unready
    _HEALTH.labels(label).value = 100 * ready / size if size else 100
