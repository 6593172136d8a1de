"""A DaemonSet's view of the cluster: each node, whether it suits, and the pods on it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from kcm_controllers.common.pods import has_finished, is_available, is_ready, is_terminating
from kcm_controllers.workloads.daemonset.daemon_pods import node_of, revision_labels
from kcm_controllers.workloads.daemonset.fit import Fit
from pyinformer.api.apps.v1 import DaemonSet, DaemonSetStatus
from pyinformer.api.core.v1 import Pod


class Site(NamedTuple):
    node: str
    fit: Fit
    pods: list[Pod]
    """The one most worth keeping first. Finished pods that are being deleted are left out."""


@dataclass(frozen=True)
class Fleet:
    daemon_set: DaemonSet
    revision_hash: str
    sites: list[Site]
    now: datetime

    @cached_property
    def wanted(self) -> list[Site]:
        return [site for site in self.sites if site.fit is Fit.WANTED]

    @cached_property
    def _revision_labels(self) -> dict[str, str]:
        return revision_labels(self.daemon_set, self.revision_hash)

    def is_updated(self, pod: Pod) -> bool:
        return not self._revision_labels.items().isdisjoint(pod.metadata.labels.items())

    def is_available(self, pod: Pod) -> bool:
        return is_available(pod, self.daemon_set.spec.min_ready_seconds, self.now)

    def new_and_old(self, pods: Iterable[Pod]) -> tuple[list[Pod], list[Pod]]:
        new: list[Pod] = []
        old: list[Pod] = []
        for pod in pods:
            if not is_terminating(pod):
                (new if self.is_updated(pod) else old).append(pod)
        return new, old


def _seniority(pod: Pod) -> tuple[object, ...]:
    return not pod.spec.node_name, pod.metadata.creation_timestamp, pod.name


def survey(
    daemon_set: DaemonSet,
    revision_hash: str,
    fits: Mapping[str, Fit],
    pods: Iterable[Pod],
    now: datetime,
) -> Fleet:
    placed = defaultdict(list)
    for pod in sorted(pods, key=_seniority):
        if (name := node_of(pod)) and not (has_finished(pod) and is_terminating(pod)):
            placed[name].append(pod)
    names = placed.keys() | {name for name, each in fits.items() if each is Fit.WANTED}
    sites = [Site(name, fits.get(name, Fit.GONE), placed[name]) for name in sorted(names)]
    return Fleet(daemon_set, revision_hash, sites, now)


def status_of(fleet: Fleet, collisions: int) -> DaemonSetStatus:
    """It counts nodes, each by its senior pod."""
    pods = [site.pods[0] for site in fleet.wanted if site.pods]
    available = sum(map(fleet.is_available, pods))
    return fleet.daemon_set.status.replace(
        observed_generation=fleet.daemon_set.metadata.generation,
        collision_count=collisions or fleet.daemon_set.status.collision_count,
        desired_number_scheduled=len(fleet.wanted),
        current_number_scheduled=len(pods),
        number_misscheduled=sum(site.fit in (Fit.MAY_STAY, Fit.UNFIT) for site in fleet.sites),
        updated_number_scheduled=sum(map(fleet.is_updated, pods)),
        number_ready=sum(map(is_ready, pods)),
        number_available=available,
        number_unavailable=len(fleet.wanted) - available,
    )
