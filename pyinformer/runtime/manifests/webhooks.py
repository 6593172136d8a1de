"""The configurations, Service and certificate through which the API server calls webhooks."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from pyinformer.api import Resource, Unstructured
from pyinformer.api.admissionregistration.v1 import (
    MutatingWebhookConfiguration,
    ServiceReference,
    ValidatingWebhookConfiguration,
    WebhookClientConfig,
)
from pyinformer.api.apiextensions.v1 import CustomResourceDefinition
from pyinformer.api.core.v1 import Service, ServicePort, ServiceSpec
from pyinformer.api.internal import is_built_in
from pyinformer.api.meta.v1 import LabelSelectorRequirement, ObjectMeta
from pyinformer.api.selectors import match_expressions
from pyinformer.runtime.manager.spec import ManagerSpec, dns_label
from pyinformer.runtime.manifests.installation import Installation
from pyinformer.runtime.webhooks import conversion
from pyinformer.runtime.webhooks.admission import Webhook

_NAMESPACE_NAME = "kubernetes.io/metadata.name"
_INJECT_CA = "cert-manager.io/inject-ca-from"

Reach = Callable[[str], WebhookClientConfig]
"""Gives the `clientConfig` with which the API server calls a webhook's path."""


def is_converted(crd: CustomResourceDefinition) -> bool:
    """Whether the manager converts it. A CRD that has an address names someone else's webhook."""
    webhook = crd.spec.conversion.webhook if crd.spec.conversion else None
    return webhook is not None and webhook.client_config is None


def converted_by(reach: Reach, crd: CustomResourceDefinition) -> CustomResourceDefinition:
    webhook = {"clientConfig": reach(conversion.PATH)}
    return crd.merge({"spec": {"conversion": {"webhook": webhook}}})


def configurations(
    manager: ManagerSpec,
    metadata: ObjectMeta,
    reach: Reach,
    exempt: Sequence[str],
) -> Iterator[Resource]:
    """The mutating and validating configurations.

    Built-in kinds are not checked in the `exempt` namespaces, since a webhook that is down could
    otherwise keep its own pods from starting.
    """
    kinds = (MutatingWebhookConfiguration, True), (ValidatingWebhookConfiguration, False)
    for kind, mutates in kinds:
        entries = [
            {**_entry(manager, webhook, exempt), "clientConfig": reach(webhook.path)}
            for webhook in manager.webhooks.values()
            if webhook.mutates == mutates
        ]
        if entries:
            yield kind(metadata=metadata).merge({"webhooks": entries})


def _entry(manager: ManagerSpec, webhook: Webhook, exempt: Sequence[str]) -> dict[str, Any]:
    kind = manager.names(webhook.kind)
    namespaces = match_expressions(webhook.namespace_selector)
    namespaces += match_expressions(manager.namespace_selector or "")
    if manager.namespaces:
        namespaces.append(_namespace_is("In", manager.namespaces))
    if is_built_in(webhook.kind) and exempt:
        namespaces.append(_namespace_is("NotIn", exempt))
    entry = {
        "name": f"{dns_label(webhook.name)}.{manager.dns_name}.webhook",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": webhook.failure_policy,
        "timeoutSeconds": webhook.timeout,
        "rules": [
            {
                "apiGroups": [kind.group],
                "apiVersions": [kind.version],
                "resources": [kind.plural],
                "operations": list(webhook.operations),
            }
        ],
    }
    objects = match_expressions(webhook.selector)
    selectors = {"namespaceSelector": namespaces, "objectSelector": objects}
    return entry | {name: {"matchExpressions": terms} for name, terms in selectors.items() if terms}


def _namespace_is(operator: str, values: Sequence[str]) -> LabelSelectorRequirement:
    return LabelSelectorRequirement(key=_NAMESPACE_NAME, operator=operator, values=values)


def _service_client_config(
    where: Installation, ca_bundle: bytes | None, path: str
) -> WebhookClientConfig:
    service = ServiceReference(name=where.webhook_name, namespace=where.namespace, path=path)
    return WebhookClientConfig(service=service, ca_bundle=ca_bundle)


def _ca_injection(where: Installation, ca_bundle: bytes | None) -> dict[str, str] | None:
    """Without a `ca_bundle`, cert-manager is asked to fill it in."""
    certificate = f"{where.namespace}/{where.webhook_name}"
    return {_INJECT_CA: certificate} if ca_bundle is None else None


def crds_in_cluster(
    manager: ManagerSpec, where: Installation, ca_bundle: bytes | None
) -> Iterator[CustomResourceDefinition]:
    for crd in manager.definitions():
        if is_converted(crd):
            annotations = {**crd.metadata.annotations}
            annotations.pop(_INJECT_CA, None)
            annotations |= _ca_injection(where, ca_bundle) or {}
            crd = crd.replace(metadata=crd.metadata.replace(annotations=annotations or None))
            crd = converted_by(partial(_service_client_config, where, ca_bundle), crd)
        yield crd


def in_cluster(
    manager: ManagerSpec, where: Installation, ca_bundle: bytes | None
) -> Iterator[Resource]:
    """Without a `ca_bundle`, cert-manager is asked for the certificate."""
    port = ServicePort(name="webhook", port=443, target_port="webhook")
    spec = ServiceSpec(selector=where.labels, ports=[port])
    yield Service(metadata=where.metadata(where.webhook_name), spec=spec)
    if ca_bundle is None:
        yield from _certificate(where)
    annotations, reach = (
        _ca_injection(where, ca_bundle),
        partial(_service_client_config, where, ca_bundle),
    )
    metadata = ObjectMeta(name=where.name, labels=where.labels, annotations=annotations)
    exempt = list(dict.fromkeys(["kube-system", where.namespace]))
    yield from configurations(manager, metadata, reach, exempt)


def _certificate(where: Installation) -> Iterator[Resource]:
    """The serving certificate, and a CA for it whose key never changes.

    A pod sees a renewed Secret a minute or so after the API server sees the new `caBundle`. With a
    self-signed certificate, every call in between would fail.
    """
    name, authority = where.webhook_name, f"{where.webhook_name}-ca"
    of_authority = {
        "isCA": True,
        "commonName": f"{where.name}-ca",
        "duration": f"{10 * 365 * 24}h",
        "privateKey": {"rotationPolicy": "Never"},
        "secretName": authority,
        "issuerRef": {"kind": "Issuer", "name": name},
    }
    serving = {
        "secretName": name,
        "dnsNames": [f"{name}.{where.namespace}.svc"],
        "issuerRef": {"kind": "Issuer", "name": authority},
    }
    for kind, called, spec in [
        ("Issuer", name, {"selfSigned": {}}),
        ("Certificate", authority, of_authority),
        ("Issuer", authority, {"ca": {"secretName": authority}}),
        ("Certificate", name, serving),
    ]:
        made = Unstructured.of("cert-manager.io/v1", kind)
        yield made(metadata=where.metadata(called), spec=spec)
