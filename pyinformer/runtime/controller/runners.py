"""What running a controller and running a background task have in common."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from pyinformer._async.task_host import TaskHost
from pyinformer.cache.informer import wait_for_all
from pyinformer.client import Client
from pyinformer.runtime.cluster.caches import Caches
from pyinformer.runtime.cluster.cluster import SharedCaches
from pyinformer.runtime.cluster.events import EventRecorder
from pyinformer.runtime.controller.context import Surroundings
from pyinformer.runtime.controller.requirements import Needs
from pyinformer.runtime.controller.services import Around
from pyinformer.runtime.observe.metrics import Metrics


@dataclass(frozen=True)
class Provisions:
    """What one run of a manager gives each of its runners."""

    manager: str
    host: TaskHost
    caches: SharedCaches
    metrics: Metrics
    clock: Callable[[], datetime]
    resync: float | None
    hold_timeout: float
    enqueue: Callable[[str, str, str], None]
    """Takes a controller's name, a key, and who asks."""
    around: Around | None


class Runner(ABC):
    def __init__(
        self,
        what: str,
        name: str,
        needs: Needs,
        client: Client,
        provisions: Provisions,
        event_source: str | None = None,
    ) -> None:
        self.title = f"the {what} {name!r}"
        self._client = client
        self._provisions = provisions
        self._informers = provisions.caches.declare(needs)
        self._shared = Surroundings(
            name,
            f"{provisions.manager}/{name}",
            Caches(self.title, self._informers),
            EventRecorder(client, event_source or name, clock=provisions.clock),
            provisions.clock,
            logging.getLogger(f"pyinformer.{what}.{name}"),
        )
        self._stopping = False
        self.start_is_over = asyncio.Event()
        self.has_started = False

    async def start(self, taking_over: bool) -> None:
        try:
            await self._caches_synced()
            if taking_over:
                await self._provisions.caches.catch_up(self._informers)
            self._provisions.host.spawn(self._shared.recorder.run, f"the Events of {self.title}")
            await self._begin()
            self.has_started = True
        finally:
            self.start_is_over.set()

    async def _caches_synced(self) -> None:
        await wait_for_all(list(self._informers.values()), None)

    @abstractmethod
    async def _begin(self) -> None:
        """Spawn the work. The caches are synced."""

    def stop(self) -> None:
        """Begin nothing further."""
        self._stopping = True

    async def finish(self) -> None:
        """After `stop`: wait for the work that is under way, and for its Events."""
        await self._shared.recorder.flush()
