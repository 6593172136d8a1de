"""Which kind a quota's resource name is about, and what one object is charged."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from kcm_controllers.common.per_version import per_version
from kcm_controllers.common.pods import has_finished
from kcm_controllers.policy.pod_resources import Amounts, pod_limits, pod_requests
from pyinformer.api import DecodeError, Quantity, Resource, ResourceType
from pyinformer.api.core.v1 import (
    PersistentVolumeClaim,
    Pod,
    ResourceQuota,
    ResourceQuotaSpec,
    Service,
)
from pyinformer.api.resource.v1 import DeviceSubRequest, ExactDeviceRequest, ResourceClaim

Kind = tuple[str, str]
"""A group and a plural."""


def kind_of(resource_type: ResourceType) -> Kind:
    return resource_type.group, resource_type.plural or ""


METERED: dict[Kind, type[Resource]] = {
    kind_of(kind.resource_type): kind
    for kind in (Pod, Service, PersistentVolumeClaim, ResourceClaim)
}
"""The kinds that are charged for more than existing. Of the rest, metadata is enough."""
_PODS, _SERVICES, _VOLUME_CLAIMS, _DEVICE_CLAIMS = METERED

_COMPUTE = ("cpu", "memory", "ephemeral-storage")
_STORAGE = ("persistentvolumeclaims", "requests.storage")
_STORAGE_CLASS = ".storageclass.storage.k8s.io/"
_DEVICES = ".deviceclass.resource.k8s.io/devices"
_MOST_DEVICES = 32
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
    """None for a name that nothing is ever charged."""
    if name.startswith("count/"):
        plural, _, group = name.removeprefix("count/").partition(".")
        return group, plural
    if name in _SHORT_COUNTS:
        return "", name
    if name in ("services.nodeports", "services.loadbalancers"):
        return _SERVICES
    if name.rpartition(_STORAGE_CLASS)[2] in _STORAGE:
        return _VOLUME_CLAIMS
    if name.endswith(_DEVICES):
        return _DEVICE_CLAIMS
    requested = name.removeprefix("requests.")
    is_extended = requested != name and "/" in name and "kubernetes.io/" not in name
    is_compute = requested in _COMPUTE or name.removeprefix("limits.") in _COMPUTE
    is_of_pods = name == "pods" or is_compute or is_extended or requested.startswith("hugepages-")
    return _PODS if is_of_pods else None


def names_by_kind(quota: ResourceQuota) -> Mapping[Kind, Sequence[str]]:
    return _names_by_kind(quota.spec)


@per_version
def _names_by_kind(spec: ResourceQuotaSpec) -> dict[Kind, list[str]]:
    names: dict[Kind, list[str]] = {}
    for name in spec.to_dict().get("hard") or ():  # Reading `spec.hard` would parse each amount.
        if kind := kind_charged(name):
            names.setdefault(kind, []).append(name)
    return names


def charges(obj: Resource, now: datetime) -> Amounts:
    group, plural = kind_of(obj.resource_type)
    counted = {f"count/{plural}.{group}".rstrip("."): _ONE}
    if not group and plural in _SHORT_COUNTS:
        counted[plural] = _ONE
    match obj:
        case Pod():
            return {**counted, **_of_pod(obj, now)}
        case Service():
            return {**counted, **_of_service(obj)}
        case PersistentVolumeClaim():
            return {**counted, **_of_volume_claim(obj)}
        case ResourceClaim():
            return {**counted, **_of_device_claim(obj)}
    return counted


def written_off_at(obj: Resource) -> datetime | None:
    """When a deleted pod stops being charged, so that a lost node cannot block its replacement."""
    if not isinstance(obj, Pod) or (due := obj.metadata.deletion_timestamp) is None:
        return None
    grace = obj.metadata.deletion_grace_period_seconds
    try:
        return None if grace is None else due + timedelta(seconds=grace)
    except OverflowError:
        return None


def _of_pod(pod: Pod, now: datetime) -> Amounts:
    if has_finished(pod) or ((end := written_off_at(pod)) and now >= end):
        return {}
    amounts = {"pods": _ONE}
    try:
        requests, limits = pod_requests(pod), pod_limits(pod)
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
    """Asking for less after a failed expansion does not free what was already allocated."""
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
    """A request with alternatives is charged the worst case in each class."""
    devices = Counter[str]()
    for request in claim.spec.devices.requests:
        choices: list[ExactDeviceRequest | DeviceSubRequest] = [*request.first_available]
        worst = Counter[str]()
        for choice in [request.exactly] if request.exactly else choices:
            count = _MOST_DEVICES if choice.allocation_mode == "All" else choice.count
            worst |= Counter({choice.device_class_name: count})
        devices += worst
    return {f"{name}{_DEVICES}": Quantity(count) for name, count in devices.items()}
