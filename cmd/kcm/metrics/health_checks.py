"""The checks behind /healthz, and their results at /metrics/slis."""

from collections.abc import Sequence

from prometheus_client import REGISTRY, CollectorRegistry, generate_latest

from kcm.group import Group
from pyinformer.runtime.observe import series


class HealthChecks:
    """As in the Go binary, there is a check for the election and one for each running controller.

    All controllers share an event loop, so the checks pass and fail together.
    """

    def __init__(self, groups: Sequence[Group], has_election: bool) -> None:
        self._groups = groups
        self._names = {"leaderElection"} if has_election else set()
        self._registry = registry = CollectorRegistry()
        self._latest = series.gauges(
            registry, "kubernetes_healthcheck", "1 if the latest check passed.", ["name", "type"]
        )
        self._totals = series.counts(
            registry, "kubernetes_healthchecks_total", "Checks.", ["name", "status", "type"]
        )

    def problems(self) -> list[str]:
        """Makes the checks. A controller that has stopped with its manager is still checked."""
        is_healthy = all(group.manager.is_healthy for group in self._groups)
        self._names.update(entry.name for group in self._groups for entry in group.running())
        for name in self._names:
            self._latest.labels(name, "healthz").value = is_healthy
            self._totals.labels(name, "success" if is_healthy else "error", "healthz").value += 1
        return [] if is_healthy else ["unhealthy"]

    def render(self) -> bytes:
        start = REGISTRY.restricted_registry(["process_start_time_seconds"])
        return generate_latest(self._registry) + generate_latest(start)
