"""How a manager is sharded."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

from pyinformer.runtime.manager.election import LeaderElection

MAX_SHARDS = 1024


@dataclass(frozen=True)
class Sharding:
    """Spreads a manager's keys over its replicas, in a fixed number of shards.

    A key's shard is a hash of its namespace, or with `by="name"` of the whole key. Only by
    namespace does a replica store less. Replicas work together only if they agree on both values.
    The other options are `LeaderElection`'s, and `name` begins the name of every Lease.
    """

    shards: int
    _: KW_ONLY
    by: Literal["namespace", "name"] = "namespace"
    name: str | None = None
    namespace: str | None = None
    lease_duration: float = 15
    renew_deadline: float = 10
    retry_period: float = 2

    def __post_init__(self) -> None:
        if not isinstance(self.shards, int) or not 1 <= self.shards <= MAX_SHARDS:
            raise ValueError(f"the number of shards must be from 1 to {MAX_SHARDS}")
        if self.by not in ("namespace", "name"):
            raise ValueError("sharding is by 'namespace' or by 'name'")
        if len(self.name or "") > 63:
            raise ValueError("the name is a label's value, so it has at most 63 characters")
        group_election(self)


def group_identity(sharding: Sharding, *, in_ranges: bool = False) -> str:
    """Replicas put a key into the same shard if, and only if, they have the same identity."""
    return f"{sharding.shards} shards by {sharding.by}{' in hash ranges' if in_ranges else ''}"


def group_election(sharding: Sharding) -> LeaderElection:
    """All replicas hold the manager's own Lease together, under an identity that they share.

    That keeps out a replica with plain leader election, or with other shards.
    """
    return LeaderElection(
        sharding.name,
        namespace=sharding.namespace,
        identity=group_identity(sharding),
        lease_duration=sharding.lease_duration,
        renew_deadline=sharding.renew_deadline,
        retry_period=sharding.retry_period,
    )
