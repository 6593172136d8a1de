"""A rollout's state: a Deployment, its ReplicaSets and their annotations.

kubectl and the Go binary read the same annotations.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from kcm_controllers.common.integers import parse_int
from pyinformer.api import Resource, resolve_percent
from pyinformer.api.apps.v1 import Deployment, ReplicaSet

Sizes = dict[str, int]
"""New replica counts by ReplicaSet name, in the order in which they must be written."""
REVISION = "deployment.kubernetes.io/revision"
REVISION_HISTORY = "deployment.kubernetes.io/revision-history"
DESIRED_REPLICAS = "deployment.kubernetes.io/desired-replicas"
MAX_REPLICAS = "deployment.kubernetes.io/max-replicas"
ROLLBACK_TO = "deprecated.deployment.rollback.to"

_NOT_COPIED = {
    REVISION,
    REVISION_HISTORY,
    DESIRED_REPLICAS,
    MAX_REPLICAS,
    ROLLBACK_TO,
    "kubectl.kubernetes.io/last-applied-configuration",
}


def size(replica_set: ReplicaSet) -> int:
    return replica_set.spec.replicas or 0


def by_age(replica_set: ReplicaSet) -> tuple[float, str]:
    created = replica_set.metadata.creation_timestamp
    return created.timestamp() if created else 0, replica_set.name


def total_available(replica_sets: Iterable[ReplicaSet]) -> int:
    return sum(replica_set.status.available_replicas for replica_set in replica_sets)


@dataclass(frozen=True)
class Rollout:
    """A snapshot of a Deployment and its ReplicaSets, from which every decision is made."""

    deployment: Deployment
    current: ReplicaSet | None
    """The ReplicaSet with the Deployment's template, if it exists. Go calls it the new ReplicaSet.
    """
    old: tuple[ReplicaSet, ...]
    """The other ReplicaSets, oldest first."""

    @property
    def all(self) -> tuple[ReplicaSet, ...]:
        return (*self.old, self.current) if self.current else self.old

    @property
    def active(self) -> list[ReplicaSet]:
        return [replica_set for replica_set in self.all if size(replica_set)]

    @property
    def total(self) -> int:
        return sum(map(size, self.all))

    @property
    def replicas(self) -> int:
        return self.deployment.spec.replicas or 0

    @property
    def is_rolling(self) -> bool:
        return self.deployment.spec.strategy.type == "RollingUpdate"

    @property
    def max_surge(self) -> int:
        limits = self.deployment.spec.strategy.rolling_update
        if not self.is_rolling or limits is None:
            return 0
        return resolve_percent(limits.max_surge or 0, self.replicas, round_up=True)

    @property
    def min_available(self) -> int:
        limits = self.deployment.spec.strategy.rolling_update
        if not self.is_rolling or limits is None:
            return self.replicas
        spare = resolve_percent(limits.max_unavailable or 0, self.replicas, round_up=False)
        if not spare and not self.max_surge:
            spare = 1  # Both limits rounded to 0, which would stall the rollout.
        return max(0, self.replicas - spare)

    def updated(self, written: ReplicaSet) -> Self:
        """Returns a copy in which `written` replaces the ReplicaSet of the same name."""
        if self.current and self.current.name == written.name:
            return replace(self, current=written)
        return replace(self, old=tuple(written if o.name == written.name else o for o in self.old))


def number_in(obj: Resource, annotation: str) -> int | None:
    return parse_int(obj.metadata.annotations.get(annotation, ""))


def revision_of(obj: Resource) -> int:
    return number_in(obj, REVISION) or 0


def copied_annotations(obj: Resource) -> dict[str, str]:
    """Returns the annotations that are copied from a Deployment to its ReplicaSet.

    A rollback copies them back.
    """
    return {key: text for key, text in obj.metadata.annotations.items() if key not in _NOT_COPIED}


def uncopied_annotations(obj: Resource) -> dict[str, str]:
    return {key: text for key, text in obj.metadata.annotations.items() if key in _NOT_COPIED}


def replicas_annotations(rollout: Rollout) -> dict[str, str]:
    """Returns the annotations that record what a ReplicaSet was last scaled for.

    Comparing them with the Deployment reveals a later change of `replicas`.
    """
    return {
        DESIRED_REPLICAS: str(rollout.replicas),
        MAX_REPLICAS: str(rollout.replicas + rollout.max_surge),
    }
