"""A Deployment together with its ReplicaSets, which is what every decision is made from."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from pyinformer.api import resolve_percent
from pyinformer.api.apps.v1 import Deployment, ReplicaSet

Sizes = dict[str, int]
"""The replicas to give ReplicaSets, by name, in the order in which to write them."""


def size(replica_set: ReplicaSet) -> int:
    return replica_set.spec.replicas or 0


def by_age(replica_set: ReplicaSet) -> tuple[float, str]:
    created = replica_set.metadata.creation_timestamp
    return created.timestamp() if created else 0, replica_set.name


def total_available(replica_sets: Iterable[ReplicaSet]) -> int:
    return sum(replica_set.status.available_replicas for replica_set in replica_sets)


@dataclass(frozen=True)
class Rollout:
    deployment: Deployment
    current: ReplicaSet | None
    """The one with the Deployment's template, once it exists."""
    old: tuple[ReplicaSet, ...]
    """Oldest first."""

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
            spare = 1  # Rounding left no room to move in.
        return max(0, self.replicas - spare)

    def updated(self, written: ReplicaSet) -> Self:
        """This rollout with the server's reply in place of the ReplicaSet it is about."""
        if self.current and self.current.name == written.name:
            return replace(self, current=written)
        return replace(self, old=tuple(written if o.name == written.name else o for o in self.old))
