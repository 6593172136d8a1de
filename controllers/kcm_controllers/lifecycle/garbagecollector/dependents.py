"""Listing an owner's dependents from the server, because the caches may be missing some."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import NoReturn

import anyio

from kcm_controllers.lifecycle.garbagecollector.decisions import may_own
from kcm_controllers.lifecycle.garbagecollector.graph import Graph
from pyinformer import Client
from pyinformer.api import DecodeError, PartialObjectMetadata, Resource, ResourceType
from pyinformer.client import KubernetesError
from pyinformer.runtime import Pacer

# Above this many namespaces, one cluster-wide list replaces the lists per namespace.
_MAX_NAMESPACES = 4
_MAX_CONCURRENT_LISTS = 8
_PAUSE_AFTER_GAPS = 0.2


@dataclass
class DependentsList:
    """The dependents that `owner` had at a moment after its deletion began."""

    owner: Resource
    first_asked: float
    """When this deletion first requested a list, on the event loop's clock."""
    dependents: list[Resource] = field(default_factory=list)
    has_gaps: bool = False
    """Whether a list that could have shown a dependent has failed or hung."""


class DependentsLister:
    """Lists the metadata of every kind, in rounds that all waiting owners share.

    The lists only double-check the caches, and one broken kind must not block every deletion. A
    kind is therefore skipped if its list fails, or takes longer than `timeout` seconds.
    """

    def __init__(
        self, client: Client, graph: Graph, enqueue: Callable[[str], None], timeout: float
    ) -> None:
        self._client = client
        self._graph = graph
        self._enqueue = enqueue
        self._timeout = timeout
        self._asked: dict[str, DependentsList] = {}
        self._listed: dict[str, DependentsList] = {}
        self._wanted = asyncio.Event()
        self._slots = asyncio.Semaphore(_MAX_CONCURRENT_LISTS)

    def ask(self, item: str, owner: Resource, earlier: DependentsList | None = None) -> None:
        """Requests a list of the owner's dependents. `item` is enqueued when the list is ready."""
        earlier = earlier or self._asked.get(item)
        now = asyncio.get_running_loop().time()
        self._asked[item] = DependentsList(owner, earlier.first_asked if earlier else now)
        self._wanted.set()

    def take(self, item: str) -> DependentsList | None:
        return self._listed.pop(item, None)

    def withdraw(self, item: str) -> None:
        self._asked.pop(item, None)

    async def run(self) -> NoReturn:
        while True:
            await self._wanted.wait()
            self._wanted.clear()
            asked, self._asked = self._asked, {}
            results = {result.owner.uid: result for result in asked.values()}
            if results:
                await self._list_all_kinds(results)
            for item, result in asked.items():
                self._listed[item] = results[result.owner.uid]
                self._enqueue(item)
            if any(result.has_gaps for result in results.values()):
                await asyncio.sleep(_PAUSE_AFTER_GAPS)

    async def _list_all_kinds(self, results: dict[str, DependentsList]) -> None:
        namespaces = {result.owner.namespace for result in results.values()}
        with anyio.move_on_after(self._timeout):
            async with anyio.create_task_group() as group:
                for kind in self._graph.kinds():
                    places = namespaces if kind.namespaced else namespaces & {""}
                    group.start_soon(self._search_kind, kind, places, results)

    async def _search_kind(
        self, kind: ResourceType, namespaces: set[str], results: dict[str, DependentsList]
    ) -> None:
        if "" in namespaces or len(namespaces) > _MAX_NAMESPACES:
            if await self._search(kind, "", results):
                return
            # One unreadable object fails a cluster-wide list, so each namespace is tried
            # separately.
            _note_gap(results, "")
        for namespace in namespaces - {""}:
            if not await self._search(kind, namespace, results):
                _note_gap(results, namespace)

    async def _search(
        self, kind: ResourceType, namespace: str, results: dict[str, DependentsList]
    ) -> bool:
        """Adds to `results` from one consistent list, and returns whether that list worked."""
        pages = self._client.pages(PartialObjectMetadata.of(kind), namespace=namespace)
        clock, pacer = asyncio.get_running_loop().time, Pacer()
        async with self._slots, aclosing(pages):
            began = clock()
            try:
                async for page in pages:
                    async for obj in pacer.each(page):
                        for uid in {reference.uid for reference in obj.owner_refs} & results.keys():
                            if may_own(results[uid].owner, obj):
                                results[uid].dependents.append(obj)
            except (KubernetesError, DecodeError):
                return False
            except asyncio.CancelledError:
                # A list that started shortly before the timeout does not count as hung.
                if clock() - began > self._timeout / 2:
                    _note_gap(results, namespace or None)
                raise
        return True


def _note_gap(results: dict[str, DependentsList], namespace: str | None) -> None:
    """Sets `has_gaps` for the owners in `namespace`, where "" is cluster scope and None is all."""
    for result in results.values():
        result.has_gaps |= namespace in (None, result.owner.namespace)
