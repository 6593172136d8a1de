"""A snapshot of a DaemonSet's nodes and pods, its status, and the revisions that it can delete."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from kcm_controllers.common.pods import has_finished, is_available, is_ready, is_terminating
from kcm_controllers.workloads.daemonset.daemon_pods import node_of, revision_labels
from kcm_controllers.workloads.daemonset.placement import Fit
from kcm_controllers.workloads.history.data import patch_in
from kcm_controllers.workloads.history.revisions import REVISION_LABEL, History
from pyinformer.api.apps.v1 import ControllerRevision, DaemonSet, DaemonSetStatus
from pyinformer.api.core.v1 import Pod


class NodeState(NamedTuple):
    """One node, whether it should run a daemon pod, and the DaemonSet's pods on it."""

    node: str
    fit: Fit
    pods: list[Pod]
    """Bound pods come first, then the oldest. Pods that are finished and terminating are left out.
    """


@dataclass(frozen=True)
class DaemonSetState:
    """A snapshot of a DaemonSet, and of the nodes that have or should have one of its pods."""

    daemon_set: DaemonSet
    revision_hash: str
    nodes: list[NodeState]
    now: datetime

    @cached_property
    def wanted(self) -> list[NodeState]:
        return [node_state for node_state in self.nodes if node_state.fit is Fit.WANTED]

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


def _keep_order(pod: Pod) -> tuple[object, ...]:
    return not pod.spec.node_name, pod.metadata.creation_timestamp, pod.name


def state_of(
    daemon_set: DaemonSet,
    revision_hash: str,
    fits: Mapping[str, Fit],
    pods: Iterable[Pod],
    now: datetime,
) -> DaemonSetState:
    placed = defaultdict(list)
    for pod in sorted(pods, key=_keep_order):
        if (name := node_of(pod)) and not (has_finished(pod) and is_terminating(pod)):
            placed[name].append(pod)
    names = placed.keys() | {name for name, each in fits.items() if each is Fit.WANTED}
    nodes = [NodeState(name, fits.get(name, Fit.GONE), placed[name]) for name in sorted(names)]
    return DaemonSetState(daemon_set, revision_hash, nodes, now)


def status_of(state: DaemonSetState, collisions: int) -> DaemonSetStatus:
    """Computes the status. It counts nodes, and only the first pod on each node is considered."""
    pods = [node_state.pods[0] for node_state in state.wanted if node_state.pods]
    available = sum(map(state.is_available, pods))
    return state.daemon_set.status.replace(
        observed_generation=state.daemon_set.metadata.generation,
        collision_count=collisions or state.daemon_set.status.collision_count,
        desired_number_scheduled=len(state.wanted),
        current_number_scheduled=len(pods),
        number_misscheduled=sum(
            node_state.fit in (Fit.MAY_STAY, Fit.UNFIT) for node_state in state.nodes
        ),
        updated_number_scheduled=sum(map(state.is_updated, pods)),
        number_ready=sum(map(is_ready, pods)),
        number_available=available,
        number_unavailable=len(state.wanted) - available,
    )


def hash_label(revision: ControllerRevision) -> str:
    return revision.metadata.labels.get(REVISION_LABEL) or revision.name


def duplicates(history: History) -> list[ControllerRevision]:
    """Returns the other revisions that have the same data as the latest."""
    patch = patch_in(history.latest)
    return [each for each in history.others if patch_in(each) == patch]


def expired(history: History, pods: Iterable[Pod], limit: int | None) -> list[ControllerRevision]:
    """Returns the oldest revisions beyond the limit. One in use counts towards it but is kept."""
    if limit is None:
        return []
    in_use = {pod.metadata.labels.get(REVISION_LABEL) for pod in pods}
    unused = [each for each in history.others if hash_label(each) not in in_use]
    return unused[: max(len(history.others) - limit, 0)]
