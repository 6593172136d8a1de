"""The pods behind a Service: which they are, and at what addresses and ports."""

from collections.abc import Callable, Mapping
from functools import cache

from kcm_controllers.network.members import Member, Port, Ports, Target, canonical_ip, family_of
from kcm_controllers.selector_index import SelectorIndex
from kcm_controllers.workloads.pods import has_finished, is_ready, is_sidecar
from pyinformer import Watch
from pyinformer.api.core.v1 import Pod, Service

_HEADLESS = "service.kubernetes.io/headless"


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


POD_WATCH = Watch(
    Pod,
    lambda pod, caches: [service.key for service in SERVICES.selecting(pod, caches)],
    when=can_change_an_endpoint,
)


def families_of(service: Service) -> list[str]:
    """The primary one is first. A server fills them in for every Service with a selector."""
    return list(service.spec.ip_families) or [family_of(service.spec.cluster_ip)]


def inherited_labels(service: Service) -> dict[str, str]:
    labels = {key: value for key, value in service.metadata.labels.items() if key != _HEADLESS}
    return labels | {_HEADLESS: ""} if service.spec.cluster_ip in ("None", "") else labels


def _named_ports(pod: Pod) -> frozenset[tuple[tuple[str, str], int]]:
    numbers: dict[tuple[str, str], int] = {}
    for container in *pod.spec.containers, *filter(is_sidecar, pod.spec.init_containers):
        for port in container.ports:
            numbers.setdefault((port.name, port.protocol), port.container_port)
    return frozenset(numbers.items())


def port_finder(service: Service) -> Callable[[Pod], Ports]:
    """Gives the Service's ports that a pod has, with the pod's numbers.

    A Service may have thousands, so pods that are alike share one answer.
    """

    @cache
    def resolved(named: frozenset[tuple[tuple[str, str], int]]) -> Ports:
        numbers, found = dict(named), []
        for port in service.spec.ports:
            target = port.target_port
            number = numbers.get((target, port.protocol)) if isinstance(target, str) else target
            if number is not None:
                found.append(Port(port.name, number, port.protocol, port.app_protocol or ""))
        return tuple(sorted(found))

    by_name = any(isinstance(port.target_port, str) for port in service.spec.ports)
    return lambda pod: resolved(_named_ports(pod) if by_name else frozenset())


def member_of(service: Service, pod: Pod, family: str) -> Member | None:
    """None if the pod has no address of that family."""
    ips = (canonical_ip(each.ip) for each in pod.status.pod_ips)
    if not (ip := next((ip for ip in ips if ip and family_of(ip) == family), None)):
        return None
    healthy = is_ready(pod) and not pod.metadata.deletion_timestamp
    return Member(
        ip,
        ready=healthy or service.spec.publish_not_ready_addresses,
        target=Target("Pod", pod.namespace, pod.name, pod.uid),
        hostname=pod.spec.hostname or None if pod.spec.subdomain == service.name else None,
        node=pod.spec.node_name or None,
    )
