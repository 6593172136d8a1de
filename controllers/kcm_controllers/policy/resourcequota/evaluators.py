"""Decides what one object is charged against a quota, and whether it is in the quota's scopes."""

import math
from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

from kcm_controllers.common.per_version import per_version
from kcm_controllers.common.pods import has_finished
from kcm_controllers.policy.pod_resources import (
    USUAL_SIZING,
    Amounts,
    Sizing,
    pod_limits,
    pod_requests,
)
from pyinformer.api import DecodeError, Quantity, Resource, ResourceType
from pyinformer.api.core.v1 import (
    PersistentVolumeClaim,
    Pod,
    PodAffinityTerm,
    ResourceQuota,
    ResourceQuotaSpec,
    Service,
)
from pyinformer.api.resource.v1 import DeviceSubRequest, ExactDeviceRequest, ResourceClaim

Kind = tuple[str, str]
"""An API group and a plural resource name."""


def kind_of(resource_type: ResourceType) -> Kind:
    return resource_type.group, resource_type.plural or ""


METERED: dict[Kind, type[Resource]] = {
    kind_of(kind.resource_type): kind
    for kind in (Pod, Service, PersistentVolumeClaim, ResourceClaim)
}
"""The kinds whose usage depends on their contents. Other kinds need only a metadata informer."""
PODS, _SERVICES, _VOLUME_CLAIMS, DEVICE_CLAIMS = METERED

_COMPUTE = ("cpu", "memory", "ephemeral-storage")
_STORAGE = ("persistentvolumeclaims", "requests.storage")
_STORAGE_CLASS = ".storageclass.storage.k8s.io/"
DEVICES = ".deviceclass.resource.k8s.io/devices"
BY_DEVICE_CLASS = "requests.deviceclass.resource.kubernetes.io/"
_MAX_DEVICES = 32
_SHORT_COUNTS = (
    "configmaps",
    "persistentvolumeclaims",
    "replicationcontrollers",
    "resourcequotas",
    "secrets",
    "services",
)
_ONE = Quantity(1)


def kind_charged(name: str) -> Kind | None:
    """Returns the kind that a resource name in a quota counts, or None if it counts nothing."""
    if name.startswith("count/"):
        plural, _, group = name.removeprefix("count/").partition(".")
        return group, plural
    if name in _SHORT_COUNTS:
        return "", name
    if name in ("services.nodeports", "services.loadbalancers"):
        return _SERVICES
    if name.rpartition(_STORAGE_CLASS)[2] in _STORAGE:
        return _VOLUME_CLAIMS
    if name.endswith(DEVICES):
        return DEVICE_CLAIMS
    requested = name.removeprefix("requests.")
    is_compute = requested in _COMPUTE or name.removeprefix("limits.") in _COMPUTE
    is_of_pods = (
        name == "pods" or is_compute or is_extended(name) or requested.startswith("hugepages-")
    )
    return PODS if is_of_pods else None


def is_extended(name: str) -> bool:
    return name.startswith("requests.") and "/" in name and "kubernetes.io/" not in name


def charges(obj: Resource, now: datetime, sizing: Sizing = USUAL_SIZING) -> Amounts:
    """Returns the quota usage of one object."""
    group, plural = kind_of(obj.resource_type)
    counted = {f"count/{plural}.{group}".rstrip("."): _ONE}
    if not group and plural in _SHORT_COUNTS:
        counted[plural] = _ONE
    match obj:
        case Pod():
            return {**counted, **_of_pod(obj, now, sizing)}
        case Service():
            return {**counted, **_of_service(obj)}
        case PersistentVolumeClaim():
            return {**counted, **_of_volume_claim(obj)}
        case ResourceClaim():
            return {**counted, **_of_device_claim(obj)}
    return counted


def charged_until(obj: Resource) -> datetime | None:
    """Returns when a terminating pod stops counting, so a lost node cannot block its successor."""
    if not isinstance(obj, Pod) or (due := obj.metadata.deletion_timestamp) is None:
        return None
    grace = obj.metadata.deletion_grace_period_seconds
    try:
        return None if grace is None else due + timedelta(seconds=grace)
    except OverflowError:
        return None


def _of_pod(pod: Pod, now: datetime, sizing: Sizing) -> Amounts:
    if has_finished(pod) or ((end := charged_until(pod)) and now >= end):
        return {}
    amounts = {"pods": _ONE}
    try:
        requests, limits = pod_requests(pod, sizing), pod_limits(pod, sizing)
    except DecodeError:  # An unreadable amount must not keep the other pods from being counted.
        return amounts
    for name, amount in requests.items():
        amounts[f"requests.{name}"] = amount
        if name in _COMPUTE or name.startswith("hugepages-"):
            amounts[name] = amount
    return amounts | {f"limits.{name}": amount for name, amount in limits.items()}


def _of_service(service: Service) -> Amounts:
    spec = service.spec
    if spec.type not in ("NodePort", "LoadBalancer"):
        return {}
    only_explicit = spec.type == "LoadBalancer" and spec.allocate_load_balancer_node_ports is False
    ports = [port for port in spec.ports if port.node_port or not only_explicit]
    return {
        "services.nodeports": Quantity(len(ports)),
        "services.loadbalancers": Quantity(int(spec.type == "LoadBalancer")),
    }


def _of_volume_claim(claim: PersistentVolumeClaim) -> Amounts:
    """A claim counts for its allocated size if that is larger, as after a failed resize."""
    amounts = {"persistentvolumeclaims": _ONE}
    if (size := claim.spec.resources.requests.get("storage")) is not None:
        size = max(size, claim.status.allocated_resources.get("storage", size))
        whole = Quantity(math.ceil(size.as_fraction()))
        amounts["requests.storage"] = size if size == whole else whole
    annotated = claim.metadata.annotations.get("volume.beta.kubernetes.io/storage-class")
    if name := claim.spec.storage_class_name if annotated is None else annotated:
        amounts |= {f"{name}{_STORAGE_CLASS}{each}": amount for each, amount in amounts.items()}
    return amounts


def _of_device_claim(claim: ResourceClaim) -> Amounts:
    """A request with alternatives counts for its largest alternative in each device class."""
    devices = Counter[str]()
    for request in claim.spec.devices.requests:
        choices: list[ExactDeviceRequest | DeviceSubRequest] = [*request.first_available]
        worst = Counter[str]()
        for choice in [request.exactly] if request.exactly else choices:
            count = _MAX_DEVICES if choice.allocation_mode == "All" else choice.count
            worst |= Counter({choice.device_class_name: count})
        devices += worst
    return {f"{name}{DEVICES}": Quantity(count) for name, count in devices.items()}


class Traits(NamedTuple):
    """The properties of an object that quota scopes can select on."""

    scopes: frozenset[str] = frozenset()
    """The scopes without values that the object matches, such as `BestEffort`."""
    class_scope: str = ""
    classes: frozenset[str] = frozenset()
    """The object's priority class or attributes classes, which `class_scope` selects on."""


class _Term(NamedTuple):
    scope: str
    operator: str = "Exists"
    values: frozenset[str] = frozenset()


def traits_of(obj: Resource) -> Traits:
    match obj:
        case Pod():
            scopes = {
                "NotTerminating" if obj.spec.active_deadline_seconds is None else "Terminating",
                "BestEffort" if obj.status.qos_class == "BestEffort" else "NotBestEffort",
            }
            if any(t.namespaces or t.namespace_selector is not None for t in _affinities(obj)):
                scopes.add("CrossNamespacePodAffinity")
            return _traits(frozenset(scopes), "PriorityClass", obj.spec.priority_class_name)
        case PersistentVolumeClaim():
            change = obj.status.modify_volume_status
            return _traits(
                frozenset(),
                "VolumeAttributesClass",
                obj.spec.volume_attributes_class_name,
                obj.status.current_volume_attributes_class_name,
                change.target_volume_attributes_class_name if change else None,
            )
    return Traits()


@lru_cache(maxsize=256)  # Similar objects share one value.
def _traits(scopes: frozenset[str], class_scope: str, *classes: str | None) -> Traits:
    return Traits(scopes, class_scope, frozenset(filter(None, classes)))


def in_scope(traits: Traits, quota: ResourceQuota) -> bool:
    """Returns whether the object matches all the quota's scopes.

    Another kind's scope never does.
    """
    return all(_matches_term(traits, term) for term in _terms(quota.spec))


@per_version
def _terms(spec: ResourceQuotaSpec) -> set[_Term]:
    wire = spec.scope_selector.to_dict() if spec.scope_selector else {}
    return {_Term(scope) for scope in spec.scopes} | {
        _Term(each["scopeName"], each["operator"], frozenset(each.get("values") or ()))
        for each in wire.get("matchExpressions") or ()
    }


def _matches_term(traits: Traits, term: _Term) -> bool:
    """A scope with values matches if any of the object's classes satisfies `term`."""
    if term.scope != traits.class_scope:
        return term.scope in traits.scopes
    names = traits.classes
    if term.operator == "Exists":
        return bool(names)
    if term.operator == "In":
        return not names.isdisjoint(term.values)
    return not names or (term.operator == "NotIn" and not names <= term.values)


def _affinities(pod: Pod) -> Iterator[PodAffinityTerm]:
    affinity = pod.spec.affinity
    for rules in (affinity.pod_affinity, affinity.pod_anti_affinity) if affinity else ():
        if rules is not None:
            yield from rules.required_during_scheduling_ignored_during_execution
            for weighted in rules.preferred_during_scheduling_ignored_during_execution:
                yield weighted.pod_affinity_term
