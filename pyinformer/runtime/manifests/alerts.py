"""Prometheus' alerts for a manager. They are by namespace, so they hold in any."""

from collections.abc import Iterator
from typing import NamedTuple

from pyinformer.api import Resource, Unstructured
from pyinformer.runtime.manager.spec import ManagerSpec
from pyinformer.runtime.manifests.installation import Installation


class _Alert(NamedTuple):
    name: str
    query: str
    """`JOB` stands for the matcher of the manager's series."""
    condition: str
    minutes: int
    severity: str
    summary: str


def _share(counter: str, failed: str, by: str) -> str:
    part, whole = (
        f"sum by (namespace{by}) (rate({counter}{{JOB{more}}}[5m]))" for more in (f",{failed}", "")
    )
    return f"{part} / {whole}"


_ALWAYS = [
    _Alert(
        "Down", "(sum(up{JOB}) or vector(0))", "== 0", 10, "critical", "No copy can be scraped."
    ),
    _Alert(
        "HasNoLeader",
        "sum by (namespace) (leader_election_master_status{JOB})",
        "== 0",
        5,
        "critical",
        "No copy holds the Lease.",
    ),
    _Alert(
        "ReconcilesFailing",
        _share("controller_runtime_reconcile_total", 'result="error"', ", controller"),
        "> 0.1",
        15,
        "warning",
        "Over a tenth of the reconciles of {{ $labels.controller }} fail.",
    ),
    _Alert(
        "ReconcileStuck",
        "max by (namespace, controller) (workqueue_longest_running_processor_seconds{JOB})",
        "> 600",
        5,
        "warning",
        "A reconcile of {{ $labels.controller }} has run for over ten minutes.",
    ),
    _Alert(
        "QueueBacklog",
        "sum by (namespace, controller) (workqueue_depth{JOB})",
        "> 100",
        30,
        "warning",
        "Over 100 keys keep waiting for {{ $labels.controller }}.",
    ),
    _Alert(
        "TriggeringItself",
        "sum by (namespace, controller) (increase(pyinformer_self_trigger_loops_total{JOB}[30m]))",
        "> 0",
        5,
        "warning",
        "The writes of {{ $labels.controller }} keep triggering it; see `pyinformer explain`.",
    ),
    _Alert(
        "EventLoopBlocked",
        "sum by (namespace, pod) (rate(pyinformer_event_loop_stall_seconds_total{JOB}[5m]))",
        "> 0.1",
        15,
        "warning",
        "The event loop of {{ $labels.pod }} is blocked for over a tenth of the time.",
    ),
    _Alert(
        "RequestsFailing",
        _share("rest_client_requests_total", 'code=~"401|403|5..|<error>"', ""),
        "> 0.1",
        15,
        "warning",
        "Over a tenth of the requests to the API server fail or are forbidden.",
    ),
]
_WEBHOOKS_FAILING = _Alert(
    "WebhookFailing",
    _share("controller_runtime_webhook_requests_total", 'code=~"5.."', ", webhook"),
    "> 0.05",
    5,
    "critical",
    "The webhook {{ $labels.webhook }} fails.",
)


def _alerts(manager: ManagerSpec, where: Installation) -> Iterator[_Alert]:
    yield from _ALWAYS
    if manager.serves_webhooks:
        yield _WEBHOOKS_FAILING
    if where.sharding is not None:
        held = "(count(count by (shard) (pyinformer_shard_held{JOB})) or vector(0))"
        summary = "No copy works on some of the shards."
        yield _Alert("ShardsUnheld", held, f"< {where.sharding.shards}", 5, "critical", summary)


def prometheus_rule(manager: ManagerSpec, where: Installation) -> Resource:
    prefix = where.name.title().replace("-", "")
    rules = [
        {
            "alert": prefix + each.name,
            "expr": f"{each.query} {each.condition}".replace("JOB", f'job="{where.metrics_name}"'),
            "for": f"{each.minutes}m",
            "labels": {"severity": each.severity},
            "annotations": {"summary": f"{where.name}: {each.summary}"},
        }
        for each in _alerts(manager, where)
    ]
    return Unstructured.of("monitoring.coreos.com/v1", "PrometheusRule")(
        metadata=where.metadata(), spec={"groups": [{"name": where.name, "rules": rules}]}
    )
