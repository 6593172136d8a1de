"""From a Service, its pods and its slices to the writes that are due."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import partial
from typing import NamedTuple

from kcm_controllers.common.notices import Notice
from kcm_controllers.common.pods import is_ready
from kcm_controllers.network import backends, slices
from kcm_controllers.network.endpointslice import hints, zones
from kcm_controllers.network.members import Member
from kcm_controllers.network.packing import Group
from kcm_controllers.network.trigger_times import stamped
from pyinformer.api.core.v1 import Node, Pod, Service
from pyinformer.api.discovery.v1 import EndpointSlice

MANAGED = slices.Managed("endpointslice-controller.k8s.io")


class Cluster(NamedTuple):
    node: Callable[[str], Node | None]
    shares: zones.Shares
    per_slice: int


class Plan(NamedTuple):
    changes: slices.Changes
    notices: list[Notice]
    stranded: list[Pod]
    """Left out because their nodes do not exist."""


def _members(
    service: Service, pods: Iterable[Pod], cluster: Cluster
) -> tuple[dict[Group, list[Member]], list[Pod]]:
    wanted: dict[Group, list[Member]] = defaultdict(list)
    families, stranded = backends.families_of(service), []
    ports_of = backends.port_finder(service)
    for pod in filter(backends.is_addressable, pods):
        node = cluster.node(pod.spec.node_name)
        if node is None and not service.spec.publish_not_ready_addresses:
            stranded.append(pod)
            continue
        ports = ports_of(pod)
        for family in families:
            if member := backends.member_of(service, pod, family):
                member = member._replace(
                    zone=node.metadata.labels.get(zones.ZONE) or None if node else None,
                    serving=is_ready(pod),
                    terminating=pod.metadata.deletion_timestamp is not None,
                )
                wanted[family, ports].append(member)
    # An empty slice tells a reader that there are no endpoints, and not just none yet.
    for family in set(families) - {family for family, _ in wanted}:
        wanted[family, ()] = []
    return wanted, stranded


def plan(
    service: Service,
    pods: Iterable[Pod],
    existing: Iterable[EndpointSlice],
    cluster: Cluster,
    triggered: datetime | None = None,
    standing: Sequence[Notice] = (),
) -> Plan:
    wanted, stranded = _members(service, pods, cluster)
    drafts, unwanted = slices.drafts_for(service, wanted, existing, cluster.per_slice)
    notices = []
    for family in backends.families_of(service):
        its_drafts = [draft for draft in drafts if draft.group[0] == family]
        if notice := hints.add_hints(service, family, its_drafts, cluster.shares, standing):
            notices.append(notice)
    labels = backends.inherited_labels(service) | MANAGED.labels(service)
    annotate = partial(stamped, time=triggered)
    return Plan(slices.changes_for(service, drafts, unwanted, labels, annotate), notices, stranded)
