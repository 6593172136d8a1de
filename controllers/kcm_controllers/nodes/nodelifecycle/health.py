"""What is known of the nodes' health. Times are on the local monotonic clock."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from kcm_controllers.nodes.nodelifecycle import marks
from kcm_controllers.nodes.nodelifecycle.zones import (
    EXCLUDED,
    EvictionLimits,
    TaintLine,
    ZoneName,
    zone_of,
)
from pyinformer.api import find_condition
from pyinformer.api.coordination.v1 import Lease
from pyinformer.api.core.v1 import Node
from pyinformer.cache import Lister

LEASE_NAMESPACE = "kube-node-lease"


class _Reading:
    """What one version of a node says, worked out once so that a survey decodes nothing."""

    def __init__(self, node: Node) -> None:
        ready = find_condition(node.status.conditions, "Ready")
        self.node = node
        self.status = ready.status if ready else None
        self.heartbeat = ready.last_heartbeat_time if ready else None
        self.zone = zone_of(node.metadata.labels)
        self.counts = EXCLUDED not in node.metadata.labels
        self.is_evicting = marks.is_evicting(node)
        self.awaits_taint = marks.can_evict(node) and not self.is_evicting

    def is_news_after(self, earlier: "_Reading") -> bool:
        if earlier.status is None:
            # The first Ready condition may be the one that declared the node silent.
            return self.status not in (None, "Unknown")
        return self.heartbeat != earlier.heartbeat


@dataclass
class _Record:
    reading: _Reading
    heard_at: float
    renewed: datetime | None = None
    """The Lease's own timestamp, which is only ever compared with its successor."""


@dataclass
class _Tally:
    ready: int = 0
    unready: int = 0
    waiting: list[str] = field(default_factory=list)
    evicting: list[str] = field(default_factory=list)


class ClusterHealth:
    """A node's grace begins when this process first sees it, and anew at each sign of life.

    For a node that has never reported and has no Lease, it begins at the node's creation.
    """

    def __init__(self, grace: float, startup_grace: float, limits: EvictionLimits) -> None:
        self.grace = grace
        self._startup_grace = startup_grace
        self._limits = limits
        self._records: dict[str, _Record] = {}
        self.silent: set[str] = set()
        """The nodes whose silence the server has confirmed, until their next sign of life."""
        self.all_down = False
        """With no node ready, the fault is more likely the control plane's than theirs."""
        self.lines: dict[ZoneName, TaintLine] = {}
        self.inherited: set[str] = set()
        """The nodes that an earlier leader tainted in a zone that is now unhealthy.

        They lose that taint and wait their turn again, as under a new Go leader.
        """

    def may_keep_taint(self, name: str) -> bool:
        return not self.all_down and name not in self.inherited

    def listen(self, node: Node, leases: Lister[Lease], now: float) -> bool:
        """Note any sign of life, and return whether the node's grace has run out."""
        name = node.name
        record = self._records.get(name)
        if record is None or record.reading.node.uid != node.uid:
            record = self._records[name] = _Record(_Reading(node), now)
            if record.reading.status is None and (created := node.metadata.creation_timestamp):
                record.heard_at -= max(0, (datetime.now(UTC) - created).total_seconds())
            self.silent.discard(name)
        is_news = False
        if record.reading.node is not node:
            earlier, record.reading = record.reading, _Reading(node)
            is_news = record.reading.is_news_after(earlier)
        lease = leases.get(f"{LEASE_NAMESPACE}/{name}")
        if lease is not None and (at := lease.spec.renew_time) != record.renewed:
            record.renewed, is_news = at, True
        if is_news:
            record.heard_at = now
            self.silent.discard(name)
        grace = self.grace if record.reading.status else self._startup_grace
        return now - record.heard_at > grace

    def suspects(
        self, names: Iterable[str], nodes: Lister[Node], leases: Lister[Lease], now: float
    ) -> list[str]:
        """Those that are overdue by these caches, and not yet known to be silent."""
        return [
            name
            for name in names
            if (node := nodes.get(name))
            and self.listen(node, leases, now)
            and name not in self.silent
        ]

    def forget_all_but(self, names: Iterable[str]) -> None:
        for name in self._records.keys() - names:
            del self._records[name]
            self.silent.discard(name)

    def renew_graces(self, now: float) -> None:
        for record in self._records.values():
            record.heard_at = now

    def weigh_zones(self, now: float) -> None:
        """Set each zone's line and rate. A silent node is unready before its status says so."""
        zones: defaultdict[ZoneName, _Tally] = defaultdict(_Tally)
        for name, record in self._records.items():
            reading = record.reading
            tally = zones[reading.zone]
            if reading.counts:
                is_ready = reading.status == "True" and name not in self.silent
                tally.ready += is_ready
                tally.unready += not is_ready
            if reading.awaits_taint:
                tally.waiting.append(name)
            elif reading.is_evicting:
                tally.evicting.append(name)
        was_down, tallies = self.all_down, zones.values()
        self.all_down = any(t.unready for t in tallies) and not any(t.ready for t in tallies)
        if was_down and not self.all_down:
            self.renew_graces(now)
        for zone, tally in zones.items():
            is_slowed = self._limits.rate_for(tally.ready, tally.unready) != self._limits.rate
            if is_slowed and zone not in self.lines:
                self.inherited.update(tally.evicting)
        self.inherited.intersection_update(name for t in tallies for name in t.evicting)
        self.lines = {zone: self.lines.get(zone) or TaintLine(self._limits.rate) for zone in zones}
        for zone, tally in zones.items():
            rate = 0 if self.all_down else self._limits.rate_for(tally.ready, tally.unready)
            self.lines[zone].update(tally.waiting, rate, now)
