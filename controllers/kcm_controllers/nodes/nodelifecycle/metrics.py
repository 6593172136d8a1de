"""The node lifecycle controller's metric that the Go binary marks STABLE."""

from prometheus_client import Counter

from kcm_controllers.nodes.nodelifecycle.health import ZoneName

_EVICTIONS = Counter(
    "node_collector_evictions_total", "Unready nodes that were given a NoExecute taint.", ["zone"]
)


def evictions_in(zone: ZoneName) -> Counter:
    """The zone's series, which this call starts at zero if it is new."""
    # The Go binary puts a NUL between the region and the zone, and dashboards match that text.
    return _EVICTIONS.labels(":\0:".join(zone) if any(zone) else "")
