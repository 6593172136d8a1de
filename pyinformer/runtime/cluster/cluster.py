"""A cluster's client and the informers that all of a manager's controllers share."""

import asyncio
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Self, TypeVar

import anyio

from pyinformer.api import PartialObjectMetadata, Resource, ResourceType
from pyinformer.api.kinds import same_kind
from pyinformer.cache import InformerStopped, SharedInformer, SharedInformerFactory
from pyinformer.cache.group import EVERYWHERE, InformerGroup
from pyinformer.cache.informer import Informer
from pyinformer.cache.internal import (
    drop_unkept,
    keep_only,
    members_of,
    relist,
    run_beside,
    scope_of,
    suspect_among,
    wait_until_closed,
)
from pyinformer.cache.scope import Scope
from pyinformer.client import Client, KubernetesError
from pyinformer.client.internal import (
    checking_owners,
    keeping_managed_fields,
    metered,
    needing_namespaces,
)
from pyinformer.runtime.cluster.caches import BY_CONTROLLER, Index, controller_uid
from pyinformer.runtime.cluster.catch_up import catch_up
from pyinformer.runtime.cluster.events import EventRecorder
from pyinformer.runtime.cluster.membership import Membership, SelectedNamespaces, start_informer
from pyinformer.runtime.cluster.owners import check_owners
from pyinformer.runtime.cluster.shards import HeldShards
from pyinformer.runtime.observe.metrics import Metrics
from pyinformer.runtime.observe.trace import Trace
from pyinformer.runtime.settings import HOME, ManagerSettings

T = TypeVar("T", bound=Resource)

Informers = Mapping[type[Any], Informer[Any]]


class CacheSuspect(KubernetesError):
    """A write was not sent, since it may have been decided on what a restore has undone."""


class Cluster:
    """Gives each controller its client, informers and Event recorder for one API server.

    The informers run for the length of an `async with` block.
    """

    def __init__(
        self, client: Client, settings: ManagerSettings, metrics: Metrics, name: str = HOME
    ) -> None:
        self.name = name
        self.is_one_of_several = name != HOME
        self.client = metered(client, metrics.note_request)
        self.informers: dict[tuple[type[Resource], bool], Informer[Any]] = {}
        """The declared informers, by kind and by whether that is optional. None is borrowed."""
        self.traces: dict[tuple[str, str], Trace] = {}
        """The trace of each worker loop, by the names of its controller and its queue."""
        self._settings = settings
        self._metrics = metrics
        watcher = keeping_managed_fields(self.client, f"{settings.name}/")
        self._factory = SharedInformerFactory(watcher, gc_freeze=settings.gc_freeze)
        self._caught_up: dict[Informer[Any], tuple[int, asyncio.Event]] = {}
        self.partial_kinds: Container[type[Resource]] = ()
        self._groups: set[InformerGroup[Any]] = set()
        self._selected: SelectedNamespaces | None = None

    async def __aenter__(self) -> Self:
        await self._factory.__aenter__()
        self._discovery_client = self.client.derive()
        if (selector := self._settings.namespace_selector) is not None:
            self._selected = SelectedNamespaces(self._factory, selector)
        return self

    async def __aexit__(self, exc_type: object, exc: BaseException | None, tb: object) -> None:
        for group in self._groups:
            group.stop()
        await self._factory.__aexit__(exc_type, exc, tb)

    async def wait(self) -> None:
        """Returns at the end of the block, or raises the error of an informer that has failed."""
        await wait_until_closed(self._factory)

    def store_only(self, shards: HeldShards) -> None:
        """Limits the caches to the held shards. Call it before any informer is asked for."""
        self.partial_kinds = shards.partial_kinds
        for kind in shards.partial_kinds:
            keep_only(self._factory, kind, shards)
        shards.on_loss.append(partial(drop_unkept, self._factory))

    def synced_scopes(self, kind: type[Resource]) -> list[Scope[Any]]:
        """What the declared informers of this kind follow, as far as they have synced."""
        declared = (each for (of, _), each in self.informers.items() if of is kind)
        return [scope_of(each) for each in members_of(declared) if each.has_synced]

    def client_for(self, own: Client | None, fence: Callable[[], None] | None) -> Client:
        """A controller's client: `own`, or else a new one with a rate limit of its own.

        `fence` is called just before each write is sent, and may raise to prevent that. The client
        has no default namespace, since the operator's own is seldom that of the object at hand.
        """
        client = metered(own or self.client.derive(), self._metrics.note_request, fence)
        return checking_owners(needing_namespaces(client), self._check_owners)

    def suspect_among(self, informers: Informers) -> Informer[Any] | None:
        """One that has met an outage, and has yet to find out whether etcd was restored in it."""
        return suspect_among(self._factory, informers.values())

    def fence_for(
        self, informers: Informers, outer: Callable[[], None] | None
    ) -> Callable[[], None]:
        """Adds to `outer` that no write is sent while one of `informers` is suspect."""

        def fence() -> None:
            if outer is not None:
                outer()
            if (informer := suspect_among(self._factory, informers.values())) is not None:
                raise CacheSuspect(f"no write is sent until the cache of {informer} is back")

        return fence

    async def _check_owners(self, obj: Resource) -> None:
        if self.is_one_of_several:
            await check_owners(self.name, self.client, self.informers.items(), obj)

    def recorder_for(self, client: Client, source: str) -> EventRecorder:
        """Each controller sends its own Events, since it may have an identity of its own."""
        return EventRecorder(client, source, clock=self._settings.clock)

    def informers_for(
        self,
        kinds: Iterable[type[Resource]],
        indexes: Iterable[Index[Any]] = (),
        optional: Container[type[Resource]] = (),
    ) -> Informers:
        """Informers that run for as long as the cluster is open.

        The informer of a kind in `optional` is empty while the server does not have that kind.
        """
        informers = {kind: self._declared(kind, kind in optional) for kind in kinds}
        for index in indexes:
            informers[index.kind].add_index(index.name, index.values)
        return informers

    def _declared(self, kind: type[Resource], is_optional: bool) -> Informer[Any]:
        if (kind, is_optional) not in self.informers:
            informer, _ = self._start(kind, is_optional)
            informer.add_index(BY_CONTROLLER, controller_uid)
            self.informers[kind, is_optional] = informer
        return self.informers[kind, is_optional]

    @contextmanager
    def borrow_informer(self, kind: type[T]) -> Iterator[Informer[T]]:
        """The informer stops at the end of the block, unless someone else uses it too."""
        if kind in self.partial_kinds:
            raise LookupError(f"a replica stores a part of {kind.__name__}; add it to reads=")
        if (declared := self.informers.get((kind, False))) is not None:
            yield declared
            return
        informer, release = self._start(kind, is_optional=False)
        try:
            yield informer
        finally:
            release()

    def _start(
        self, kind: type[Resource], is_optional: bool
    ) -> tuple[Informer[Any], Callable[[], None]]:
        """Returns a plain informer where one will do, or else a group, and how to release it."""
        limits, names = self._settings.filter_for(kind), self._settings.namespaces_for(kind)
        selected = None if names else self._selected
        if selected is None and len(names) <= 1 and not is_optional:
            informer = start_informer(self._factory, limits, names[0] if names else EVERYWHERE)
            return informer, partial(self._factory.release, informer)
        membership = Membership(
            self._discovery_client,
            self._factory,
            limits,
            selected or names or [EVERYWHERE],
            is_optional=is_optional,
        )
        cancel = run_beside(self._factory, membership.run, f"the informers for {membership.group}")
        self._groups.add(membership.group)

        def release() -> None:
            cancel()
            membership.close()
            self._groups.remove(membership.group)

        return membership.group, release

    def class_for_metadata(self, wanted: ResourceType) -> type[Resource]:
        """The typed class if the kind is cached already, since that saves a second watch."""
        whole = (kind for kind, _ in self.informers if kind not in self.partial_kinds)
        cached = (kind for kind in whole if same_kind(kind.resource_type, wanted))
        return next(cached, None) or PartialObjectMetadata.of(wanted)

    async def catch_up_with_last_leader(self, informers: Informers, takeover: int = 0) -> None:
        """Waits until the informers show the writes of the last holder of a Lease.

        Takeovers are numbered upwards. An informer lists once for each, however many ask.
        """
        lists = []
        for kind, informer in informers.items():
            latest, done = self._caught_up.get(informer, (-1, None))
            if done is None or latest < takeover:
                self._caught_up[informer] = takeover, (done := asyncio.Event())
                work = partial(self._catch_up, kind, informer, done)
                run_beside(self._factory, work, f"catching up with {informer}")
            lists.append(done)
        for done in lists:
            await done.wait()

    async def _catch_up(
        self, kind: type[Resource], informer: Informer[Any], done: asyncio.Event
    ) -> None:
        with suppress(InformerStopped):
            if kind not in self.partial_kinds:
                await catch_up(informer, "", None)
            elif isinstance(informer, SharedInformer):
                await relist(informer)
            elif isinstance(informer, InformerGroup):
                async with anyio.create_task_group() as group:
                    for member in informer.members.values():
                        group.start_soon(self._catch_up, kind, member, asyncio.Event())
        done.set()

    def problems(self) -> list[str]:
        """A line for each declared informer that is not following the server."""
        informers = [
            *self.informers.values(),
            *([self._selected.informer] if self._selected else []),
        ]
        return list(dict.fromkeys(filter(None, (informer.problem for informer in informers))))
