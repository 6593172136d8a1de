"""Decides which nodes are silent, and how fast each zone's unready nodes may be tainted.

Times are on the local monotonic clock.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

from kcm_controllers.nodes.nodelifecycle import node_state
from pyinformer.api import find_condition
from pyinformer.api.coordination.v1 import Lease
from pyinformer.api.core.v1 import Node
from pyinformer.cache import Lister

ZoneName = tuple[str, str]

EXCLUDED = "node.kubernetes.io/exclude-disruption"
_MIN_UNREADY_FOR_DISRUPTION = 3

LEASE_NAMESPACE = "kube-node-lease"


def zone_of(labels: Mapping[str, str]) -> ZoneName:
    def label(name: str) -> str:
        current = labels.get(f"topology.kubernetes.io/{name}", "")
        return labels.get(f"failure-domain.beta.kubernetes.io/{name}", current)

    return label("region"), label("zone")


@dataclass(frozen=True)
class EvictionLimits:
    """The eviction flags. A rate is the number of nodes tainted per second in one zone."""

    rate: float = 0.1
    secondary_rate: float = 0.01
    large_size: int = 50
    unhealthy_share: float = 0.55

    def rate_for(self, ready: int, unready: int) -> float:
        """Returns the eviction rate for a zone with these numbers of nodes.

        A zone with no ready node has really failed, so it gets the normal rate. A zone that is
        mostly down suggests a fault that evictions would make worse, so it gets a lower one.
        """
        size = ready + unready
        if (
            not ready
            or unready < _MIN_UNREADY_FOR_DISRUPTION
            or unready / size < self.unhealthy_share
        ):
            return self.rate
        return self.secondary_rate if size > self.large_size else 0


class TaintQueue:
    """The rate-limited queue of one zone's nodes that need a NoExecute taint. It never bursts."""

    def __init__(self, rate: float) -> None:
        self._rate = rate
        self._free_at = -math.inf if rate else math.inf
        self._waiting: dict[str, None] = {}

    def update(self, waiting: Iterable[str], rate: float, now: float) -> None:
        """Replaces the nodes and the rate.

        Queued nodes keep their places, and a change of rate lets no extra node through.
        """
        names = dict.fromkeys(waiting)
        self._waiting = {name: None for name in self._waiting if name in names} | names
        if rate != self._rate:
            self._rate = rate
            if self._free_at > now or not rate:
                self.pause(now)

    def __contains__(self, name: str) -> bool:
        return name in self._waiting

    @property
    def next_due(self) -> float:
        """The time at which the next node may be tainted."""
        return self._free_at if self._waiting else math.inf

    def take(self) -> str:
        """Pops the first node. If the next `update` still lists it, it rejoins at the back."""
        name = next(iter(self._waiting))
        del self._waiting[name]
        return name

    def pause(self, now: float) -> None:
        """Holds the queue for one interval of its rate."""
        self._free_at = now + 1 / self._rate if self._rate else math.inf


class _NodeSnapshot:
    """The fields of one version of a node, decoded once and not at each pass of the monitor."""

    def __init__(self, node: Node) -> None:
        ready = find_condition(node.status.conditions, "Ready")
        self.node = node
        self.status = ready.status if ready else None
        self.heartbeat = ready.last_heartbeat_time if ready else None
        self.zone = zone_of(node.metadata.labels)
        self.counts_for_zone = EXCLUDED not in node.metadata.labels
        self.has_no_execute_taint = node_state.has_no_execute_taint(node)
        self.needs_taint = node_state.is_unready(node) and not self.has_no_execute_taint

    def has_heartbeat_since(self, earlier: "_NodeSnapshot") -> bool:
        if earlier.status is None:
            # A first Ready condition of Unknown may be kcm's own write, so it is no heartbeat.
            return self.status not in (None, "Unknown")
        return self.heartbeat != earlier.heartbeat


@dataclass
class _NodeHealth:
    snapshot: _NodeSnapshot
    last_heartbeat: float
    renewed: datetime | None = None
    """The Lease's `renewTime`. It is on the node's clock, so it is only checked for a change."""
    live: _NodeSnapshot | None = None
    """The node as it was last read from the server."""


@dataclass
class _ZoneCounts:
    ready: int = 0
    unready: int = 0
    waiting: list[str] = field(default_factory=list)
    evicting: list[str] = field(default_factory=list)


class ClusterHealth:
    """Tracks each node's last heartbeat and each zone's eviction queue.

    A node's grace period starts when this process first sees the node, and restarts at each
    heartbeat. For a node with no Ready condition and no Lease, it starts at the node's creation.
    """

    def __init__(self, grace: float, startup_grace: float, limits: EvictionLimits) -> None:
        self.grace = grace
        self._startup_grace = startup_grace
        self._limits = limits
        self._records: dict[str, _NodeHealth] = {}
        self.silent: set[str] = set()
        """The nodes whose missed heartbeats the server has confirmed. A heartbeat removes one."""
        self.all_down = False
        """Whether no node is ready, which points to a fault of the control plane."""
        self.queues: dict[ZoneName, TaintQueue] = {}
        self.zone_sizes: dict[ZoneName, tuple[int, int]] = {}
        """How many of each zone's nodes are ready, and how many are not."""
        self.inherited: set[str] = set()
        """The nodes that an earlier leader tainted, in a zone that is now unhealthy.

        They lose that taint and queue for it again, as they do under a new Go leader.
        """

    def may_keep_taint(self, name: str) -> bool:
        return not self.all_down and name not in self.inherited

    def observe(self, node: Node, leases: Lister[Lease], now: float) -> bool:
        """Records any new heartbeat, and returns whether the node's grace period has run out."""
        name = node.name
        record = self._records.get(name)
        if record is None or record.snapshot.node.uid != node.uid:
            record = self._records[name] = _NodeHealth(_NodeSnapshot(node), now)
            if record.snapshot.status is None and (created := node.metadata.creation_timestamp):
                record.last_heartbeat -= max(0, (datetime.now(UTC) - created).total_seconds())
            self.silent.discard(name)
        has_heartbeat = False
        if record.snapshot.node is not node:
            earlier, record.snapshot = record.snapshot, _NodeSnapshot(node)
            has_heartbeat = record.snapshot.has_heartbeat_since(earlier)
        lease = leases.get(f"{LEASE_NAMESPACE}/{name}")
        if lease is not None and (at := lease.spec.renew_time) != record.renewed:
            record.renewed, has_heartbeat = at, True
        if has_heartbeat:
            record.last_heartbeat = now
            self.silent.discard(name)
        grace = self.grace if record.snapshot.status else self._startup_grace
        return now - record.last_heartbeat > grace

    def observe_live(self, node: Node, now: float) -> None:
        """Records a heartbeat that a read from the server shows, and the cache does not."""
        if (record := self._records.get(node.name)) is None:
            return
        live, known = _NodeSnapshot(node), filter(None, [record.snapshot, record.live])
        if all(map(live.has_heartbeat_since, known)):
            record.last_heartbeat = now
            self.silent.discard(node.name)
        record.live = live

    def overdue(
        self, names: Iterable[str], nodes: Lister[Node], leases: Lister[Lease], now: float
    ) -> list[str]:
        """Returns the nodes whose grace period has run out and that are not in `silent` yet."""
        return [
            name
            for name in names
            if (node := nodes.get(name))
            and self.observe(node, leases, now)
            and name not in self.silent
        ]

    def forget_all_but(self, names: Iterable[str]) -> None:
        for name in self._records.keys() - names:
            del self._records[name]
            self.silent.discard(name)

    def restart_grace_periods(self, now: float) -> None:
        for record in self._records.values():
            record.last_heartbeat = now

    def update_zones(self, now: float) -> None:
        """Recomputes `all_down` and each zone's queue and rate.

        A silent node counts as unready even before its status says so.
        """
        zones: defaultdict[ZoneName, _ZoneCounts] = defaultdict(_ZoneCounts)
        for name, record in self._records.items():
            snapshot = record.snapshot
            counts = zones[snapshot.zone]
            if snapshot.counts_for_zone:
                is_ready = snapshot.status == "True" and name not in self.silent
                counts.ready += is_ready
                counts.unready += not is_ready
            if snapshot.needs_taint:
                counts.waiting.append(name)
            elif snapshot.has_no_execute_taint:
                counts.evicting.append(name)
        self.zone_sizes = {zone: (each.ready, each.unready) for zone, each in zones.items()}
        was_down, all_counts = self.all_down, zones.values()
        self.all_down = any(t.unready for t in all_counts) and not any(t.ready for t in all_counts)
        if was_down and not self.all_down:
            self.restart_grace_periods(now)
        for zone, counts in zones.items():
            is_slowed = self._limits.rate_for(counts.ready, counts.unready) != self._limits.rate
            if is_slowed and zone not in self.queues:
                self.inherited.update(counts.evicting)
        self.inherited.intersection_update(name for t in all_counts for name in t.evicting)
        self.queues = {
            zone: self.queues.get(zone) or TaintQueue(self._limits.rate) for zone in zones
        }
        for zone, counts in zones.items():
            rate = 0 if self.all_down else self._limits.rate_for(counts.ready, counts.unready)
            self.queues[zone].update(counts.waiting, rate, now)
