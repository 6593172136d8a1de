"""The pods behind a Service: which they are, and at what addresses and ports."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from kcm_controllers.common.per_version import per_version
from kcm_controllers.common.pods import has_finished, is_ready
from kcm_controllers.common.selectors import SelectorIndex
from kcm_controllers.network.members import Member, Port, Ports, Target, canonical_ip, family_of
from pyinformer import Watch
from pyinformer.api.core.v1 import Pod, PodSpec, Service
from pyinformer.runtime import Caches, Pacer

_HEADLESS = "service.kubernetes.io/headless"
_MAX_SCANNED_PORTS = 100


def selector_of(service: Service) -> Mapping[str, str] | None:
    """None for a Service whose endpoints, if it has any, are someone else's to write."""
    return None if service.spec.type == "ExternalName" else service.spec.selector or None


SERVICES = SelectorIndex(Service, selector_of)


def is_addressable(pod: Pod) -> bool:
    return bool(pod.status.pod_ips) and not has_finished(pod)


def _as_endpoints_see(pod: Pod | None) -> object:
    # Host names and ports are left out because they cannot change.
    if pod is None or not is_addressable(pod):
        return None
    terminating = pod.metadata.deletion_timestamp is not None
    ips = [each.ip for each in pod.status.pod_ips]
    return pod.metadata.labels, terminating, is_ready(pod), ips, pod.spec.node_name


def can_change_an_endpoint(old: Pod | None, new: Pod | None) -> bool:
    return _as_endpoints_see(old) != _as_endpoints_see(new)


def pod_watch(batch_period: float) -> Watch[Pod]:
    return Watch(Pod, SERVICES.keys, when=can_change_an_endpoint, delay=batch_period)


async def pods_of(service: Service, caches: Caches) -> list[Pod]:
    """Reads what endpoints need of each pod, with pauses, since a large pod is slow to read."""
    pods = await SERVICES.pods(service, caches)
    by_name = len(service.spec.ports) > _MAX_SCANNED_PORTS or _has_named_target(service)
    async for pod in Pacer().each(pods):
        if is_addressable(pod):
            _backend(pod)
            if by_name:
                _named_ports(pod.spec)
    return pods


def size_of(service: Service, pods: Sequence[Pod]) -> int:
    """How much there is to go through, given that pods may each have other ports."""
    ports = len(service.spec.ports)
    return len(pods) + ports + len(pods) * ports // 10 + len(service.metadata.labels)


def families_of(service: Service) -> list[str]:
    """The primary one is first. A server fills them in for every Service with a selector."""
    return list(service.spec.ip_families) or [family_of(service.spec.cluster_ip)]


def inherited_labels(service: Service) -> dict[str, str]:
    labels = {key: value for key, value in service.metadata.labels.items() if key != _HEADLESS}
    return labels | {_HEADLESS: ""} if service.spec.cluster_ip in ("None", "") else labels


def _has_named_target(service: Service) -> bool:
    return any(isinstance(port.target_port, str) for port in service.spec.ports)


@per_version
def _named_ports(spec: PodSpec) -> frozenset[tuple[tuple[str, str], int]]:
    wire = spec.to_dict()  # For thousands of ports, this is far quicker than their models.
    sidecars = (c for c in wire.get("initContainers") or () if c.get("restartPolicy") == "Always")
    numbers: dict[tuple[str, str], int] = {}
    for container in *(wire.get("containers") or ()), *sidecars:
        for port in container.get("ports") or ():
            if name := port.get("name"):
                numbers.setdefault((name, port.get("protocol", "")), port["containerPort"])
    return frozenset(numbers.items())


def port_finder(service: Service) -> Callable[[Pod], Ports]:
    """Gives the Service's ports that a pod has, with the pod's numbers.

    A Service may have thousands, so pods that are alike share one answer.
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

    return lambda pod: resolved(_named_ports(pod.spec) if named else frozenset())


class _Backend(NamedTuple):
    """What a pod is to all its Services."""

    ips: tuple[str, ...]
    healthy: bool
    target: Target
    hostname: str | None
    subdomain: str
    node: str | None


@per_version
def _backend(pod: Pod) -> _Backend:
    return _Backend(
        tuple(filter(None, (canonical_ip(each.ip) for each in pod.status.pod_ips))),
        is_ready(pod) and not pod.metadata.deletion_timestamp,
        Target("Pod", pod.namespace, pod.name, pod.uid),
        pod.spec.hostname or None,
        pod.spec.subdomain,
        pod.spec.node_name or None,
    )


def member_of(service: Service, pod: Pod, family: str) -> Member | None:
    """None if the pod has no address of that family."""
    ips, healthy, target, hostname, subdomain, node = _backend(pod)
    for ip in ips:
        if family_of(ip) == family:
            ready = healthy or service.spec.publish_not_ready_addresses
            return Member(ip, ready, target, hostname if subdomain == service.name else None, node)
    return None
