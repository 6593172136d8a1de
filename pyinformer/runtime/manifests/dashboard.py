"""A Grafana dashboard for a manager, in a ConfigMap that Grafana's sidecar picks up."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from pyinformer.api.core.v1 import ConfigMap
from pyinformer.runtime.manager.spec import ManagerSpec
from pyinformer.runtime.manifests.installation import Installation

_DATA_SOURCE = {"type": "prometheus", "uid": "${datasource}"}
_COLUMNS, _WIDTH, _HEIGHT = 3, 8, 8


class _Panel(NamedTuple):
    title: str
    unit: str
    expression: str
    """`{JOB}` stands for the selector of the manager's series."""
    by: tuple[str, ...]


def _total(title: str, unit: str, expression: str, *by: str) -> _Panel:
    return _Panel(title, unit, f"sum by ({', '.join(by)}) ({expression})", by)


def _rate(title: str, unit: str, counter: str, *by: str) -> _Panel:
    return _total(title, unit, f"rate({counter}{{JOB}}[$__rate_interval])", *by)


def _slowest(title: str, histogram: str, by: str) -> _Panel:
    buckets = _rate(title, "s", f"{histogram}_bucket", by, "le").expression
    return _Panel(f"{title}, 99th percentile", "s", f"histogram_quantile(0.99, {buckets})", (by,))


def _panels(manager: ManagerSpec, where: Installation) -> Iterator[_Panel]:
    runtime, each = "controller_runtime", "controller"
    yield _rate("Reconciles", "ops", f"{runtime}_reconcile_total", each, "result")
    yield _slowest("Reconcile time", f"{runtime}_reconcile_time_seconds", each)
    yield _total("Busy workers", "short", f"{runtime}_active_workers{{JOB}}", each)
    yield _total("Queue depth", "short", "workqueue_depth{JOB}", each)
    yield _slowest("Time in the queue", "workqueue_queue_duration_seconds", each)
    yield _rate("Retries", "ops", "workqueue_retries_total", each)
    yield _rate("API requests", "reqps", "rest_client_requests_total", "method", "code")
    yield _slowest("API request time", "rest_client_request_duration_seconds", "verb")
    yield _rate(
        "Event loop blocked", "percentunit", "pyinformer_event_loop_stall_seconds_total", "line"
    )
    yield _total("Leader", "short", "leader_election_master_status{JOB}", "pod")
    yield _rate("CPU", "percentunit", "process_cpu_seconds_total", "pod")
    yield _total("Memory", "bytes", "process_resident_memory_bytes{JOB}", "pod")
    if manager.serves_webhooks:
        requests = f"{runtime}_webhook_requests_total"
        yield _rate("Webhook requests", "reqps", requests, "webhook", "code")
        yield _slowest("Webhook time", f"{runtime}_webhook_latency_seconds", "webhook")
    if where.sharding is not None:
        yield _total("Shards", "short", "pyinformer_shard_held{JOB}", "pod")


def _as_json(panel: _Panel, index: int, matchers: str) -> dict[str, Any]:
    row, column = divmod(index, _COLUMNS)
    target = {
        "refId": "A",
        "expr": panel.expression.replace("JOB", matchers),
        "legendFormat": " ".join(f"{{{{{label}}}}}" for label in panel.by),
    }
    return {
        "id": index + 1,
        "type": "timeseries",
        "title": panel.title,
        "datasource": _DATA_SOURCE,
        "gridPos": {"x": column * _WIDTH, "y": row * _HEIGHT, "w": _WIDTH, "h": _HEIGHT},
        "fieldConfig": {"defaults": {"unit": panel.unit, "min": 0}, "overrides": []},
        "targets": [target],
    }


def config_map(manager: ManagerSpec, where: Installation) -> ConfigMap:
    job = f'job="{where.metrics_name}"'
    variables = [
        {"name": "datasource", "type": "datasource", "query": "prometheus"},
        {
            "name": "namespace",
            "type": "query",
            "datasource": _DATA_SOURCE,
            "query": f"label_values(up{{{job}}}, namespace)",
            "refresh": 2,  # Grafana asks again when the time range changes.
        },
    ]
    panels = enumerate(_panels(manager, where))
    dashboard = {
        "title": where.name,
        "uid": hashlib.sha256(where.name.encode()).hexdigest()[:16],
        "schemaVersion": 39,
        "time": {"from": "now-3h", "to": "now"},
        "refresh": "1m",
        "templating": {"list": variables},
        "panels": [_as_json(each, n, f'{job},namespace="$namespace"') for n, each in panels],
    }
    labels = {**where.labels, "grafana_dashboard": "1"}
    return ConfigMap(
        metadata=where.metadata(f"{where.name}-dashboard").replace(labels=labels),
        data={f"{where.name}.json": json.dumps(dashboard)},
    )
