"""The objects that install a manager in a cluster."""

from pyinformer.api import Resource
from pyinformer.api.core.v1 import Namespace, ServiceAccount
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.runtime.manager.sharding.settings import Sharding
from pyinformer.runtime.manager.spec import ManagerSpec
from pyinformer.runtime.manifests import alerts, dashboard, deployment, metrics, rbac, webhooks
from pyinformer.runtime.manifests.installation import Installation, default_namespace


def manifests(
    manager: ManagerSpec,
    target: str,
    *,
    namespace: str | None = None,
    image: str | None = None,
    ca_bundle: bytes | None = None,
    sharding: Sharding | None = None,
    replicas: int | None = None,
) -> list[Resource]:
    """In the order in which to apply them. `target` is the argument of `pyinformer run`."""
    name = manager.dns_name
    where = Installation(name, namespace or default_namespace(name), sharding)
    # A namespace that was named may hold other things, which `kubectl delete -f` must spare.
    own_namespace = [] if namespace else [Namespace(metadata=ObjectMeta(name=where.namespace))]
    return [
        *own_namespace,
        *webhooks.crds_in_cluster(manager, where, ca_bundle),
        ServiceAccount(metadata=where.metadata()),
        *rbac.roles(manager, where),
        *metrics.roles(where),
        deployment.deployment(manager, where, target, image or f"{name}:latest", replicas),
        deployment.disruption_budget(where),
        metrics.service(where),
        *(webhooks.in_cluster(manager, where, ca_bundle) if manager.serves_webhooks else ()),
    ]


def monitoring(manager: ManagerSpec, where: Installation) -> dict[str, list[Resource]]:
    """The objects that need the Prometheus operator or Grafana, by their names in a chart."""
    return {
        "serviceMonitor": list(metrics.service_monitor(where)),
        "prometheusRule": [alerts.prometheus_rule(manager, where)],
        "dashboard": [dashboard.config_map(manager, where)],
    }
