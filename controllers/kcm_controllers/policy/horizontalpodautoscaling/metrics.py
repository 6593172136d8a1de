"""The autoscaler controller's own metrics. `metrics_api` has those that autoscalers scale by."""

from time import perf_counter

from kcm_controllers.common.metrics import (
    MILLISECONDS_UP,
    GaugeTask,
    ScrapedGauge,
    counter,
    histogram,
)
from pyinformer.api.autoscaling.v2 import HorizontalPodAutoscaler
from pyinformer.runtime import Caches

_PREFIX, _BY = "horizontal_pod_autoscaler_controller", ("action", "error")
_SYNCS = counter(f"{_PREFIX}_reconciliations_total", "Syncs of autoscalers.", *_BY)
_SYNC_SECONDS = histogram(
    f"{_PREFIX}_reconciliation_duration_seconds", "Their duration.", *_BY, bounds=MILLISECONDS_UP
)
_PROPOSALS = counter(
    f"{_PREFIX}_metric_computation_total", "Metrics that were evaluated.", *_BY, "metric_type"
)
_PROPOSAL_SECONDS = histogram(
    f"{_PREFIX}_metric_computation_duration_seconds",
    "How long the evaluation of one metric took.",
    *(*_BY, "metric_type"),
    bounds=MILLISECONDS_UP,
)
_AUTOSCALERS = ScrapedGauge(f"{_PREFIX}_num_horizontal_pod_autoscalers", "Autoscalers.")
_DESIRED = ScrapedGauge(f"{_PREFIX}_desired_replicas", "What each wants.", "namespace", "hpa_name")


def _desired(caches: Caches) -> dict[tuple[str, ...], float]:
    autoscalers = caches[HorizontalPodAutoscaler].list()
    return {(each.namespace, each.name): each.status.desired_replicas for each in autoscalers}


def _number(caches: Caches) -> dict[tuple[str, ...], float]:
    return {(): len(caches[HorizontalPodAutoscaler])}


def autoscaler_gauges() -> GaugeTask:
    readings = {_AUTOSCALERS: _number, _DESIRED: _desired}
    return GaugeTask("autoscaler-gauges", readings, reads=[HorizontalPodAutoscaler])


def _action(change: int) -> str:
    return "scale_up" if change > 0 else "scale_down" if change < 0 else "none"


def count_sync(change: int, error: str, started: float) -> None:
    """`change` is in replicas, and `error` is `none`, `spec` or `internal`."""
    labels = _action(change), error
    _SYNCS.labels(*labels).value += 1
    _SYNC_SECONDS.labels(*labels).observe(perf_counter() - started)


def count_proposal(metric_type: str, change: int, error: str, started: float) -> None:
    labels = _action(change), error, metric_type
    _PROPOSALS.labels(*labels).value += 1
    _PROPOSAL_SECONDS.labels(*labels).observe(perf_counter() - started)
