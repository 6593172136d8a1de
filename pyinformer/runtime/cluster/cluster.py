"""A cluster's client and the informers that all of a manager's controllers share."""

import asyncio
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Self, TypeVar

import anyio

from pyinformer._async.task_host import TaskHost
from pyinformer._async.thread_calls import ThreadCalls
from pyinformer.api import PartialObjectMetadata, Resource, ResourceType, Selector
from pyinformer.api.kinds import same_kind
from pyinformer.cache import InformerStopped, SharedInformer, SharedInformerFactory
from pyinformer.cache.group import EVERYWHERE, InformerGroup
from pyinformer.cache.informer import Informer
from pyinformer.cache.scope import Part
from pyinformer.client import Client, KubernetesError
from pyinformer.client.hooks import Fence
from pyinformer.runtime.cluster.caches import BY_CONTROLLER, Index, controller_uid
from pyinformer.runtime.cluster.catch_up import catch_up
from pyinformer.runtime.cluster.gates import next_moment
from pyinformer.runtime.cluster.membership import Membership, SelectedNamespaces, start_informer
from pyinformer.runtime.cluster.owners import OwnersInCluster
from pyinformer.runtime.observe.metrics import Metrics
from pyinformer.runtime.observe.trace import Trace
from pyinformer.runtime.settings import HOME, ManagerSettings

T = TypeVar("T", bound=Resource)

Informers = Mapping[type[Any], Informer[Any]]

_PAGE_SIZE = 10_000


class CacheSuspect(KubernetesError):
    """A write was not sent, since it may have been decided on what a restore has undone."""


class Cluster:
    """One API server as a manager uses it, whether at home or added.

    Its informers run for the length of an `async with` block. `host` has the tasks of the work
    that uses them, and is opened apart, since that work begins later and ends sooner.
    """

    def __init__(
        self,
        name: str,
        client: Client,
        settings: ManagerSettings,
        metrics: Metrics,
        host: TaskHost,
        threads: ThreadCalls,
    ) -> None:
        self.name = name
        self.client = client.with_hooks(meter=metrics.note_request, fences=())
        self.settings = settings
        self.metrics = metrics
        self.host = host
        self.threads = threads
        self.informers: dict[tuple[type[Resource], bool], Informer[Any]] = {}
        """The declared informers, by kind and by whether that is optional. None is borrowed."""
        self.traces: dict[tuple[str, str], Trace] = {}
        """The trace of each worker loop, by the names of its controller and its queue."""
        self.owners = OwnersInCluster(name, self.client, self.informers, name != HOME)
        watcher = self.client.with_hooks(own_managers=f"{settings.name}/")
        # In JSON, large pages cost the server half of what a streaming list does.
        self._factory = SharedInformerFactory(
            watcher, page_size=_PAGE_SIZE, streaming=False, gc_freeze=settings.gc_freeze
        )
        self.partial_kinds: dict[type[Resource], Part] = self._factory.parts
        """Only a part of these kinds is stored. Fill it before any informer is asked for."""
        self._caught_up: dict[Informer[Any], tuple[int, asyncio.Event]] = {}
        self._groups: set[InformerGroup[Any]] = set()
        self._selected: SelectedNamespaces | None = None

    async def __aenter__(self) -> Self:
        await self._factory.__aenter__()
        self._discovery_client = self.client.derive()
        if (selector := self.settings.namespace_selector) is not None:
            self._selected = SelectedNamespaces(self._factory, Selector(selector))
        return self

    async def __aexit__(self, exc_type: object, exc: BaseException | None, tb: object) -> None:
        for group in self._groups:
            group.stop()
        await self._factory.__aexit__(exc_type, exc, tb)

    async def wait(self) -> None:
        """Returns at the end of the block, or raises the error of an informer that has failed."""
        await self._factory.host.wait()

    def members(self, kind: type[Resource] | None = None) -> list[SharedInformer[Any]]:
        """The plain informers among the declared ones, of one kind or of all."""
        declared = (each for (of, _), each in self.informers.items() if kind in (None, of))
        return [member for each in declared for member in each.members_for()]

    def client_for(self, own: Client | None, fences: tuple[Fence, ...]) -> Client:
        """A controller's client: `own`, or else a new one with a rate limit of its own.

        It has no default namespace, since the operator's own is seldom that of the object at hand.
        """
        return (own or self.client.derive()).with_hooks(
            meter=self.metrics.note_request, fences=fences, owners=self.owners, needs_namespace=True
        )

    def fence_for(self, informers: Informers) -> Fence:
        """It raises while one of `informers` has yet to find out whether etcd has been restored."""
        suspects = self._factory.suspects

        def fence() -> None:
            if suspects:
                suspects.difference_update([each for each in suspects if not each.is_suspect])
                for member in (m for each in informers.values() for m in each.members_for()):
                    if member.history in suspects:
                        raise CacheSuspect(f"no write is sent until the cache of {member} is back")

        return fence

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
        limits, names = self.settings.filter_for(kind), self.settings.namespaces_for(kind)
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
        cancel = self._factory.host.spawn(membership.run, f"the informers for {membership.group}")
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

    async def catch_up(self, informers: Informers, since: int) -> None:
        """Waits until the informers show every write from before the moment `since`.

        An informer lists once for all who ask about moments before that list.
        """
        lists = []
        for kind, informer in informers.items() if since else ():
            began, done = self._caught_up.get(informer, (0, None))
            if done is None or began < since:
                self._caught_up[informer] = next_moment(), (done := asyncio.Event())
                work = partial(self._catch_up, kind, informer, done)
                self._factory.host.spawn(work, f"catching up with {informer}")
            lists.append(done)
        for done in lists:
            await done.wait()

    async def _catch_up(
        self, kind: type[Resource], informer: Informer[Any], done: asyncio.Event
    ) -> None:
        async def relist(member: SharedInformer[Any]) -> None:
            with suppress(InformerStopped):
                await member.relist()

        if kind in self.partial_kinds:  # The part may have grown.
            async with anyio.create_task_group() as group:
                for member in informer.members_for():
                    group.start_soon(relist, member)
        else:
            with suppress(InformerStopped):
                await catch_up(informer, "", None)
        done.set()

    def problems(self) -> list[str]:
        """A line for each declared informer that is not following the server."""
        informers = [
            *self.informers.values(),
            *([self._selected.informer] if self._selected else []),
        ]
        return list(dict.fromkeys(filter(None, (informer.problem for informer in informers))))
