"""What one controller, task or daemon has of one cluster while it runs."""

import logging
from typing import Literal

from pyinformer.api import ResourceType
from pyinformer.cache.informer import wait_for_all
from pyinformer.client import Client
from pyinformer.runtime.cluster.cache_gates import CaughtUp, Trusted
from pyinformer.runtime.cluster.caches import Caches
from pyinformer.runtime.cluster.cluster import Cluster, Informers
from pyinformer.runtime.cluster.events import EventRecorder
from pyinformer.runtime.cluster.gates import Gate
from pyinformer.runtime.cluster.partial_caches import PartialCaches
from pyinformer.runtime.observe.logs import KeyedLog
from pyinformer.runtime.settings import HOME


class Services:
    def __init__(
        self,
        cluster: Cluster,
        gate: Gate,
        noun: Literal["controller", "task"],
        name: str,
        informers: Informers,
        own_client: Client | None = None,
        event_source: str | None = None,
    ) -> None:
        self.cluster = cluster
        self.name = name
        self.title = f"the {noun} {name!r}"
        self.logger = logging.getLogger(f"pyinformer.{noun}.{name}")
        self._log_fields = {"controller": name}
        if cluster.name != HOME:
            self.title += f" in {cluster.name}"
            self._log_fields["cluster"] = cluster.name
        self.informers = informers
        self.gate = CaughtUp(gate, cluster, informers)
        self.stores = Caches(self.title, informers)
        self.caches = PartialCaches(self.title, self.gate)
        """Unlike `stores`, these refuse a lookup that a replica could answer only in part."""
        self.fences = Trusted(self.gate).fences
        self.client = cluster.client_for(own_client, self.fences)
        # Each controller sends its own Events, since it may have an identity of its own.
        source, clock = event_source or name, cluster.settings.clock
        self.recorder = EventRecorder(self.client, source, clock=clock)
        self.kinds_without_status: set[ResourceType] = set()
        """The kinds whose CRDs have been found to have no status subresource."""

    def log_for(self, key: str) -> logging.LoggerAdapter[logging.Logger]:
        return KeyedLog(self.logger, {**self._log_fields, "key": key})

    async def wait_for_sync(self, timeout: float | None = None) -> None:
        await wait_for_all([*self.informers.values()], timeout)
