"""A snapshot of a StatefulSet with its pods and revisions, and the status computed from it."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from kcm_controllers.common.pods import is_available, is_ready, is_terminating
from kcm_controllers.workloads.history.data import template_in
from kcm_controllers.workloads.history.revisions import REVISION_LABEL, History
from kcm_controllers.workloads.statefulset import identity
from pyinformer.api import resolve_percent
from pyinformer.api.apps.v1 import ControllerRevision, StatefulSet, StatefulSetStatus
from pyinformer.api.core.v1 import Pod, PodTemplateSpec


def revision_of(pod: Pod) -> str:
    return pod.metadata.labels.get(REVISION_LABEL, "")


@dataclass(frozen=True)
class StatefulSetState:
    stateful_set: StatefulSet
    members: list[Pod]
    history: History
    now: datetime
    heeds_max_unavailable: bool = False

    @cached_property
    def wanted(self) -> range:
        return identity.wanted_ordinals(self.stateful_set)

    @cached_property
    def pods(self) -> dict[int, Pod]:
        """The pods by ordinal, lowest first."""
        ordered = sorted(self.members, key=identity.ordinal_of)
        return {identity.ordinal_of(pod): pod for pod in ordered}

    @cached_property
    def current(self) -> ControllerRevision:
        """The revision that was last rolled out in full."""
        name = self.stateful_set.status.current_revision
        return next((r for r in self.history.others if r.name == name), self.history.latest)

    @cached_property
    def _current_template(self) -> PodTemplateSpec:
        return template_in(self.current)

    @property
    def is_rolling(self) -> bool:
        return self.stateful_set.spec.update_strategy.type == "RollingUpdate"

    @property
    def partition(self) -> int | None:
        """The rolling update's partition, which is counted from `ordinals.start`."""
        settings = self.stateful_set.spec.update_strategy.rolling_update
        return None if settings is None else settings.partition or 0

    @property
    def max_unavailable(self) -> int:
        """A percentage is rounded down, but one pod may always be updated."""
        settings = self.stateful_set.spec.update_strategy.rolling_update
        given = settings.max_unavailable if settings else None
        return max(1, resolve_percent(given or 1, len(self.wanted), round_up=False))

    def count_unavailable(self) -> int:
        """Counts the wanted pods that are missing or not healthy."""
        healthy = (at in self.wanted and self.is_healthy(pod) for at, pod in self.pods.items())
        return len(self.wanted) - sum(healthy)

    def is_healthy(self, pod: Pod) -> bool:
        return not is_terminating(pod) and _is_running_and_available(
            self.stateful_set, pod, self.now
        )

    def new_pod(self, ordinal: int) -> Pod:
        """Builds the pod, from the current revision if the rolling update has not reached
        `ordinal`.
        """
        stateful_set, revision = self.stateful_set, self.history.latest
        behind = stateful_set.status.current_replicas if self.partition is None else self.partition
        template = stateful_set.spec.template
        if (
            self.is_rolling
            and ordinal < self.wanted.start + behind
            and self.current is not revision
        ):
            revision, template = self.current, self._current_template
        return identity.new_pod(stateful_set, ordinal, template, revision.name)

    def status(self, deleted: Collection[str] = ()) -> StatefulSetStatus:
        """Computes the status. `deleted` names pods whose deletion the cache does not show yet."""
        latest = self.history.latest.name
        status = self.stateful_set.status.replace(
            current_revision=self.current.name,
            update_revision=latest,
            collision_count=self.history.collisions,
        )
        status = counted(self.stateful_set.replace(status=status), self.members, self.now, deleted)
        counts = {status.replicas, status.ready_replicas, status.updated_replicas}
        if self.is_rolling and counts == {len(self.wanted)}:
            return status.replace(current_revision=latest, current_replicas=len(self.wanted))
        return status

    def expired_revisions(self) -> list[ControllerRevision]:
        """Returns the oldest unused revisions beyond the limit. Revisions in use do not count."""
        limit = self.stateful_set.spec.revision_history_limit
        if limit is None or limit < 0:
            return []
        in_use = {self.current.name, *map(revision_of, self.members)}
        unused = [each for each in self.history.others if each.name not in in_use]
        return unused[: max(len(unused) - limit, 0)]


def _is_running_and_available(stateful_set: StatefulSet, pod: Pod, now: datetime) -> bool:
    min_ready = stateful_set.spec.min_ready_seconds
    return pod.status.phase == "Running" and is_available(pod, min_ready, now)


def counted(
    stateful_set: StatefulSet, members: Iterable[Pod], now: datetime, deleted: Collection[str] = ()
) -> StatefulSetStatus:
    """Returns the status with new pod counts, for the revisions that it already names."""
    pods, status = list(members), stateful_set.status
    revisions = [revision_of(p) for p in pods if not is_terminating(p) and p.name not in deleted]
    return status.replace(
        observed_generation=stateful_set.metadata.generation,
        replicas=len(pods),
        ready_replicas=sum(pod.status.phase == "Running" and is_ready(pod) for pod in pods),
        available_replicas=sum(_is_running_and_available(stateful_set, pod, now) for pod in pods),
        current_replicas=revisions.count(status.current_revision),
        updated_replicas=revisions.count(status.update_revision),
    )
