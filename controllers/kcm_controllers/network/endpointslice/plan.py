"""Decides which slices to write and delete, given a Service, its pods and its existing slices."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import cache, partial
from typing import NamedTuple

from kcm_controllers.common.notices import Notice
from kcm_controllers.network import backends, slices
from kcm_controllers.network.addresses import Address
from kcm_controllers.network.backends import with_trigger_time
from kcm_controllers.network.endpointslice import hints
from kcm_controllers.network.packing import Group
from kcm_controllers.network.slice_metrics import Size
from pyinformer.api.core.v1 import Node, Pod, Service
from pyinformer.api.discovery.v1 import EndpointSlice

MANAGED = slices.ManagedSlices("endpointslice-controller.k8s.io")


class ClusterInfo(NamedTuple):
    node: Callable[[str], Node | None]
    shares: hints.Shares
    per_slice: int
    knows_prefer_same: bool = True
    """Whether `PreferSameZone` and `PreferSameNode` give hints."""


class Plan(NamedTuple):
    changes: slices.Changes
    notices: list[Notice]
    nodeless: list[Pod]
    """The pods that were left out because their nodes do not exist."""


def _addresses(
    service: Service, pods: Iterable[Pod], cluster: ClusterInfo
) -> tuple[dict[Group, list[Address]], list[Pod]]:
    wanted: dict[Group, list[Address]] = defaultdict(list)
    families, nodeless = backends.families_of(service), []
    ports_of = backends.port_finder(service)
    node_of = cache(cluster.node)
    for pod in pods:
        if not (backend := backends.backend_of(pod)).ips:
            continue
        node = node_of(backend.node or "")
        if node is None and not service.spec.publish_not_ready_addresses:
            nodeless.append(pod)
            continue
        ports, zone = ports_of(pod), node.metadata.labels.get(hints.ZONE) or None if node else None
        for family in families:
            if family in backend.ips:
                address = backend.slice_address(service, family, zone)
                wanted[family, ports].append(address)
    # An empty slice tells readers that the Service was synced and has no endpoints.
    for family in set(families) - {family for family, _ in wanted}:
        wanted[family, ()] = []
    return wanted, nodeless


def plan(
    service: Service,
    pods: Iterable[Pod],
    existing: Iterable[EndpointSlice],
    cluster: ClusterInfo,
    triggered: datetime | None = None,
    standing: Sequence[Notice] = (),
) -> Plan:
    wanted, nodeless = _addresses(service, pods, cluster)
    drafts, unwanted = slices.drafts_for(service, wanted, existing, cluster.per_slice)
    notices = []
    for family in backends.families_of(service):
        its_drafts = [draft for draft in drafts if draft.group[0] == family]
        if notice := hints.add_hints(
            service, family, its_drafts, cluster.shares, standing, cluster.knows_prefer_same
        ):
            notices.append(notice)
    labels = backends.inherited_labels(service) | MANAGED.labels(service)
    annotate = partial(with_trigger_time, time=triggered)
    changes = slices.changes_for(service, drafts, unwanted, labels, annotate)
    return Plan(changes._replace(size=Size.of(drafts, cluster.per_slice)), notices, nodeless)
