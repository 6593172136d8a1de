"""Finds the pods behind a Service, their addresses and ports, and when they last changed."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache
from typing import NamedTuple

from kcm_controllers.common.per_version import per_version
from kcm_controllers.common.pods import has_finished, is_ready
from kcm_controllers.common.selectors import SelectorIndex
from kcm_controllers.network.addresses import (
    Address,
    Port,
    Ports,
    TargetRef,
    canonical_ip,
    family_of,
)
from pyinformer import Watch
from pyinformer.api import find_condition
from pyinformer.api.core.v1 import Pod, PodSpec, Service
from pyinformer.runtime import Caches, Pacer

_HEADLESS = "service.kubernetes.io/headless"
_MAX_SCANNED_PORTS = 100

TRIGGER_TIME = "endpoints.kubernetes.io/last-change-trigger-time"


def selector_of(service: Service) -> Mapping[str, str] | None:
    """Returns the Service's selector, or None if these controllers do not manage its endpoints."""
    return None if service.spec.type == "ExternalName" else service.spec.selector or None


SERVICES = SelectorIndex(Service, selector_of)


def is_addressable(pod: Pod) -> bool:
    return bool(pod.status.pod_ips) and not has_finished(pod)


def _endpoint_fields(pod: Pod | None) -> object:
    # The hostname and ports are left out because a pod cannot change them.
    if pod is None or not is_addressable(pod):
        return None
    terminating = pod.metadata.deletion_timestamp is not None
    ips = [each.ip for each in pod.status.pod_ips]
    return pod.metadata.labels, terminating, is_ready(pod), ips, pod.spec.node_name


def can_change_an_endpoint(old: Pod | None, new: Pod | None) -> bool:
    return _endpoint_fields(old) != _endpoint_fields(new)


def pod_watch(batch_period: float) -> Watch[Pod]:
    return Watch(Pod, SERVICES.keys, when=can_change_an_endpoint, delay=batch_period)


async def pods_of(service: Service, caches: Caches) -> list[Pod]:
    """Returns the Service's pods, with the fields that endpoints need already decoded.

    A large pod is slow to decode, so this yields to the event loop between pods.
    """
    pods = await SERVICES.pods(service, caches)
    by_name = len(service.spec.ports) > _MAX_SCANNED_PORTS or _has_named_target(service)
    pacer = Pacer()
    for pod in pods:
        if pacer.due():
            await pacer.pause()
        if backend_of(pod).ips and by_name:
            _named_ports(pod.spec)
    return pods


def size_of(service: Service, pods: Sequence[Pod]) -> int:
    """Estimates the work of one sync, allowing for pods that each have different ports."""
    ports = len(service.spec.ports)
    return len(pods) + ports + len(pods) * ports // 10 + len(service.metadata.labels)


def families_of(service: Service) -> list[str]:
    """Returns the Service's IP families, with the primary one first."""
    return list(service.spec.ip_families) or [family_of(service.spec.cluster_ip)]


def inherited_labels(service: Service) -> dict[str, str]:
    """Returns the Service's labels, with the headless label only if it has no cluster IP."""
    labels = {key: value for key, value in service.metadata.labels.items() if key != _HEADLESS}
    return labels | {_HEADLESS: ""} if service.spec.cluster_ip in ("None", "") else labels


def _has_named_target(service: Service) -> bool:
    return any(isinstance(port.target_port, str) for port in service.spec.ports)


@per_version
def _named_ports(spec: PodSpec) -> frozenset[tuple[tuple[str, str], int]]:
    """Returns the pod's named ports as ((name, protocol), number) pairs."""
    wire = spec.to_dict()  # With thousands of ports, dictionaries are far quicker than models.
    sidecars = (c for c in wire.get("initContainers") or () if c.get("restartPolicy") == "Always")
    numbers: dict[tuple[str, str], int] = {}
    for container in *(wire.get("containers") or ()), *sidecars:
        for port in container.get("ports") or ():
            if name := port.get("name"):
                numbers.setdefault((name, port.get("protocol", "")), port["containerPort"])
    return frozenset(numbers.items())


def port_finder(service: Service) -> Callable[[Pod], Ports]:
    """Returns a function that resolves the Service's target ports for one pod.

    A Service may have thousands of ports, so pods with the same named ports share one result.
    """
    numbered: list[Port] = []
    named: dict[tuple[str, str], list[Port]] = {}
    for each in service.spec.ports:
        port, target = Port(each.name, 0, each.protocol, each.app_protocol or ""), each.target_port
        if isinstance(target, str):
            named.setdefault((target, each.protocol), []).append(port)
        elif target is not None:
            numbered.append(port._replace(number=target))
    numbered.sort()

    @cache
    def resolved(offered: frozenset[tuple[tuple[str, str], int]]) -> Ports:
        found = [p._replace(number=number) for name, number in offered for p in named.get(name, ())]
        return tuple(sorted(numbered + found))

    common = resolved(frozenset())
    return lambda pod: resolved(_named_ports(pod.spec)) if named else common


_CommonFields = tuple[str, bool, TargetRef, str | None, str | None]


class Backend(NamedTuple):
    """The fields of a pod's endpoint that are the same for every Service."""

    ips: Mapping[str, str]
    """The first IP of each family. It is empty for a pod that is no endpoint."""
    serving: bool
    terminating: bool
    target: TargetRef
    hostname: str | None
    subdomain: str
    node: str | None
    readiness_changed: datetime | None

    def _common(self, service: Service, family: str) -> _CommonFields:
        ready = (self.serving and not self.terminating) or service.spec.publish_not_ready_addresses
        hostname = self.hostname if self.subdomain == service.name else None
        return self.ips[family], ready, self.target, hostname, self.node

    def address(self, service: Service, family: str) -> Address:
        """The endpoint as an Endpoints object holds it."""
        return Address(*self._common(service, family))

    def slice_address(self, service: Service, family: str, zone: str | None) -> Address:
        return Address(*self._common(service, family), zone, self.serving, self.terminating)


@per_version
def backend_of(pod: Pod) -> Backend:
    ips = [canonical_ip(each.ip) for each in pod.status.pod_ips] if is_addressable(pod) else []
    ready = find_condition(pod.status.conditions, "Ready")
    return Backend(
        {family_of(ip): ip for ip in reversed(ips) if ip},
        is_ready(pod),
        pod.metadata.deletion_timestamp is not None,
        TargetRef("Pod", pod.namespace, pod.name, pod.uid),
        pod.spec.hostname or None,
        pod.spec.subdomain,
        pod.spec.node_name or None,
        ready.last_transition_time if ready else None,
    )


class TriggerTimes:
    """Computes the trigger-time annotation, from which kube-proxy measures programming latency."""

    def __init__(self) -> None:
        self._seen: dict[str, dict[str, datetime]] = {}

    def advance(self, service: Service, pods: Iterable[Pod]) -> datetime | None:
        """Returns the earliest change of a pod's readiness since the last call for this Service.

        The first call returns the Service's creation time.
        """
        before = self._seen.get(service.key)
        times = self._seen[service.key] = {
            pod.uid: time for pod in pods if (time := backend_of(pod).readiness_changed)
        }
        if created := service.metadata.creation_timestamp:
            times[service.uid] = created
        if before is None:
            return created
        changes = (time for uid, time in times.items() if uid not in before or time > before[uid])
        return min(changes, default=None)

    def forget(self, key: str) -> None:
        self._seen.pop(key, None)


def with_trigger_time(annotations: Mapping[str, str], time: datetime | None) -> dict[str, str]:
    """Sets the trigger-time annotation, or removes it so that an old time cannot mislead."""
    others = {key: value for key, value in annotations.items() if key != TRIGGER_TIME}
    return others | {TRIGGER_TIME: f"{time.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"} if time else others
