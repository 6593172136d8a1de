"""A cluster's client and the informers that all of a manager's controllers share."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self, TypeVar

from pyinformer.api import PartialObjectMetadata, Resource, ResourceType
from pyinformer.api.kinds import same_kind
from pyinformer.cache import SharedInformer, SharedInformerFactory
from pyinformer.cache.internal import wait_until_closed
from pyinformer.client import Client
from pyinformer.client.internal import metered
from pyinformer.runtime.cluster.caches import BY_CONTROLLER, Index, controller_uid
from pyinformer.runtime.cluster.catch_up import catch_up
from pyinformer.runtime.cluster.events import EventRecorder
from pyinformer.runtime.observe.metrics import Metrics
from pyinformer.runtime.observe.trace import Trace
from pyinformer.runtime.settings import ManagerSettings

T = TypeVar("T", bound=Resource)

Informers = Mapping[type[Any], SharedInformer[Any]]


class Cluster:
    """Gives each controller its client, informers and Event recorder for one API server.

    The informers run for the length of an `async with` block.
    """

    def __init__(self, client: Client, settings: ManagerSettings, metrics: Metrics) -> None:
        self.client = metered(client, metrics.note_request)
        self.informers: dict[type[Resource], SharedInformer[Any]] = {}
        """The informers that controllers have declared. Borrowed ones are not among them."""
        self.traces: dict[tuple[str, str], Trace] = {}
        """The trace of each worker loop, by the names of its controller and its queue."""
        self._settings = settings
        self._metrics = metrics
        self._factory = SharedInformerFactory(self.client, gc_freeze=settings.gc_freeze)
        self._caught_up: dict[SharedInformer[Any], asyncio.Event] = {}

    async def __aenter__(self) -> Self:
        await self._factory.__aenter__()
        return self

    async def __aexit__(self, exc_type: object, exc: BaseException | None, tb: object) -> None:
        await self._factory.__aexit__(exc_type, exc, tb)

    async def wait(self) -> None:
        """Returns at the end of the block, or raises the error of an informer that has failed."""
        await wait_until_closed(self._factory)

    def client_for(self, own: Client | None, fence: Callable[[], None] | None) -> Client:
        """A controller's client: `own`, or else a new one with a rate limit of its own.

        `fence` is called just before each write is sent, and may raise to prevent that.
        """
        return metered(own or self.client.derive(), self._metrics.note_request, fence)

    def recorder_for(self, client: Client, source: str) -> EventRecorder:
        """Each controller sends its own Events, since it may have an identity of its own."""
        return EventRecorder(client, source, clock=self._settings.clock)

    def informers_for(
        self, kinds: Iterable[type[Resource]], indexes: Iterable[Index[Any]]
    ) -> Informers:
        """Informers that run for as long as the cluster is open."""
        informers = {kind: self._informer(kind) for kind in kinds}
        for informer in informers.values():
            informer.add_index(BY_CONTROLLER, controller_uid)
        for index in indexes:
            informers[index.kind].add_index(index.name, index.values)
        self.informers |= informers
        return informers

    @contextmanager
    def borrow_informer(self, kind: type[T]) -> Iterator[SharedInformer[T]]:
        """The informer stops at the end of the block, unless someone else uses it too."""
        informer = self._informer(kind)
        try:
            yield informer
        finally:
            self._factory.release(informer)

    def _informer(self, kind: type[T]) -> SharedInformer[T]:
        limits = self._settings.filter_for(kind)
        return self._factory.informer(
            kind,
            namespace=limits.namespace,
            selector=limits.selector,
            field_selector=limits.field_selector,
        )

    def class_for_metadata(self, wanted: ResourceType) -> type[Resource]:
        """The typed class if the kind is cached already, since that saves a second watch."""
        cached = (kind for kind in self.informers if same_kind(kind.resource_type, wanted))
        return next(cached, None) or PartialObjectMetadata.of(wanted)

    async def catch_up_with_last_leader(self, informers: Informers) -> None:
        """Waits until the informers show the last leader's writes. Each one lists only once."""
        for informer in informers.values():
            if informer not in self._caught_up:
                done = self._caught_up[informer] = asyncio.Event()
                await catch_up(informer, "", None)
                done.set()
            await self._caught_up[informer].wait()

    def problems(self) -> list[str]:
        """A line for each declared informer that is not following the server."""
        return list(filter(None, (informer.problem for informer in self.informers.values())))
