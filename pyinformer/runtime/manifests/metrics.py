"""The objects through which Prometheus scrapes a manager."""

from collections.abc import Iterator

from pyinformer.api import Resource, Unstructured
from pyinformer.api.core.v1 import Secret, Service, ServiceAccount, ServicePort, ServiceSpec
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.api.rbac.v1 import PolicyRule
from pyinformer.runtime.manifests.installation import Installation
from pyinformer.runtime.manifests.rbac import bound_role
from pyinformer.runtime.serving import METRICS_PORT

_COMPONENT = {"app.kubernetes.io/component": "metrics"}


def reviewer_name(where: Installation) -> str:
    return f"{where.name}-metrics-auth"


def reader_name(where: Installation) -> str:
    return f"{where.name}-metrics-reader"


def roles(where: Installation) -> Iterator[Resource]:
    """The manager's right to ask the API server who a caller is, and what it may do."""
    reviews = {
        "authentication.k8s.io": "tokenreviews",
        "authorization.k8s.io": "subjectaccessreviews",
    }
    rules = [
        PolicyRule(api_groups=[group], resources=[resource], verbs=["create"])
        for group, resource in reviews.items()
    ]
    metadata = ObjectMeta(name=reviewer_name(where), labels=where.labels)
    return bound_role(metadata, rules, where.name, where)


def service(where: Installation) -> Service:
    metadata = where.metadata(where.metrics_name).replace(labels={**where.labels, **_COMPONENT})
    port = ServicePort(name="metrics", port=METRICS_PORT, target_port="metrics")
    return Service(metadata=metadata, spec=ServiceSpec(selector=where.labels, ports=[port]))


def service_monitor(where: Installation) -> Iterator[Resource]:
    """The ServiceMonitor, and an account for it that may do nothing but read metrics.

    The port's certificate is self-signed, so Prometheus must not send its own token there.
    """
    name = reader_name(where)
    yield ServiceAccount(metadata=where.metadata(name), automount_service_account_token=False)
    of_account = {"kubernetes.io/service-account.name": name}
    yield Secret(
        metadata=where.metadata(name).replace(annotations=of_account),
        type="kubernetes.io/service-account-token",
    )
    rule = PolicyRule(non_resource_urls=["/metrics"], verbs=["get"])
    yield from bound_role(ObjectMeta(name=name, labels=where.labels), [rule], name, where)
    endpoint = {
        "port": "metrics",
        "interval": "30s",
        "scheme": "https",
        "authorization": {"credentials": {"name": name, "key": "token"}},
        "tlsConfig": {"insecureSkipVerify": True},
    }
    yield Unstructured.of("monitoring.coreos.com/v1", "ServiceMonitor")(
        metadata=where.metadata(),
        spec={"selector": {"matchLabels": {**where.labels, **_COMPONENT}}, "endpoints": [endpoint]},
    )
