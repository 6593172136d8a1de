"""What one controller or background task has of its cluster and its manager while it runs."""

import asyncio
import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from pyinformer._async.task_host import TaskHost
from pyinformer._async.thread_calls import ThreadCalls
from pyinformer.cache import SharedInformer
from pyinformer.cache.group import InformerGroup
from pyinformer.client import Client
from pyinformer.runtime.cluster.caches import Caches
from pyinformer.runtime.cluster.cluster import Cluster
from pyinformer.runtime.cluster.shards import HeldShards
from pyinformer.runtime.cluster.terms import Admitted
from pyinformer.runtime.controller.children.field_managers import FieldManagers
from pyinformer.runtime.controller.children.fights import Fights
from pyinformer.runtime.controller.requirements import Requirements
from pyinformer.runtime.controller.shard_gate import PartialCaches, ShardGate
from pyinformer.runtime.controller.status import StatusWriter
from pyinformer.runtime.observe.logs import KeyedLog
from pyinformer.runtime.observe.metrics import Metrics
from pyinformer.runtime.settings import HOME, ManagerSettings


class Supervisor(Protocol):
    """The part of a running manager that its controllers and tasks may use."""

    settings: ManagerSettings
    metrics: Metrics
    host: TaskHost
    threads: ThreadCalls
    fence: Callable[[], None] | None
    """Raises once the Lease has expired. It is None without leader election."""

    shards: HeldShards | None
    other_clusters: Collection[str]
    """The names of the clusters that a reconcile would reach if all were available."""

    def enqueue(self, controller: str, key: str, who: str) -> None:
        """Adds `key` to the named controller's queue. The trace shows `who` as the cause."""


@dataclass
class Link:
    """What a controller has of another cluster than the one that it runs in."""

    services: "ControllerServices"
    admitted: Admitted | None = None
    """The latest term for which the caches have caught up."""
    has_been_admitted: asyncio.Event = field(default_factory=asyncio.Event)
    applied: dict[str, Any] = field(default_factory=dict)
    """What each key's last reconcile applied there."""


class ControllerServices:
    def __init__(
        self,
        manager: Supervisor,
        cluster: Cluster,
        role: Literal["controller", "task"],
        name: str,
        requirements: Requirements,
        own_client: Client | None,
        event_source: str | None = None,
        shards: HeldShards | None = None,
    ) -> None:
        self.manager = manager
        self.cluster = cluster
        self.name = name
        self.owned_kinds = requirements.owned
        self.title = f"the {role} {name!r}"
        self.field_managers = FieldManagers(manager.settings.name, name)
        self.fights = Fights()
        self.statuses = StatusWriter()
        self.links: dict[str, Link] = {}
        self.has_used_links = False
        self.log_fields = {"controller": name}
        if cluster.name != HOME:
            self.title += f" in {cluster.name}"
            self.log_fields["cluster"] = cluster.name
        self.logger = logging.getLogger(f"pyinformer.{role}.{name}")
        self.informers = cluster.informers_for(
            requirements.kinds, requirements.indexes, requirements.optional
        )
        self.client = cluster.client_for(
            own_client, cluster.fence_for(self.informers, manager.fence)
        )
        self.groups = [each for each in self.informers.values() if isinstance(each, InformerGroup)]
        self.caches = self.context_caches = Caches(self.title, self.informers)
        self.gate: ShardGate | None = None
        """With sharding, this says which keys are this replica's."""
        if shards is not None:
            gate = self.gate = ShardGate(shards, cluster, self.informers, self.client)
            partial = shards.partial_kinds
            self.context_caches = PartialCaches(self.title, self.informers, gate, partial)
        self.recorder = cluster.recorder_for(self.client, event_source or name)

    def log_for(self, key: str) -> logging.LoggerAdapter[logging.Logger]:
        return KeyedLog(self.logger, {**self.log_fields, "key": key})

    def unsynced_for(self, namespace: str) -> list[SharedInformer[Any]]:
        """The informers that have yet to list a namespace which the manager has just gained."""
        members = (group.members_for([namespace]) for group in self.groups if group.is_served)
        return [member for each in members for member in each if not member.has_synced]
