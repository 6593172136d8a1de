"""Asking the server for an owner's dependents, of which the caches may lack some."""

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

# For more namespaces than this, one list of the whole cluster takes the place of theirs.
_MAX_NAMESPACES = 4
_LISTS_AT_ONCE = 8
_PAUSE_AFTER_GAPS = 0.2


@dataclass
class DependentsList:
    """The dependents that `owner` had at a moment after its deletion began."""

    owner: Resource
    first_asked: float
    """When a list was first asked for in this deletion, on the event loop's clock."""
    dependents: list[Resource] = field(default_factory=list)
    has_gaps: bool = False
    """Whether a list that could have shown a dependent has failed or hung."""


class DependentsLister:
    """Lists the metadata of every kind, once for all the owners that have asked meanwhile.

    It is a check on the caches, and one broken kind must not hold every deletion up. So it leaves
    out what fails, and what has not answered within `timeout` seconds.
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
        self._slots = asyncio.Semaphore(_LISTS_AT_ONCE)

    def ask(self, item: str, owner: Resource, earlier: DependentsList | None = None) -> None:
        """`item` is enqueued when its list is ready for `take`."""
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
            # One unreadable object fails such a list, but not those of the other namespaces.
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
                # A list that has only just begun is not one that hangs.
                if clock() - began > self._timeout / 2:
                    _note_gap(results, namespace or None)
                raise
        return True


def _note_gap(results: dict[str, DependentsList], namespace: str | None) -> None:
    """For the owners in `namespace`; "" means the cluster-scoped ones, and None all."""
    for result in results.values():
        result.has_gaps |= namespace in (None, result.owner.namespace)
