"""Asking the server for an owner's dependents, of which the caches may lack some."""

import asyncio
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import NoReturn

import anyio

from kcm_controllers.discovered_kinds import DiscoveredKinds
from kcm_controllers.lifecycle.garbagecollector.decisions import (
    ORPHAN,
    depends_on,
    pending_finalizer,
)
from pyinformer import Client
from pyinformer.api import DecodeError, PartialObjectMetadata, Resource, ResourceType
from pyinformer.client import KubernetesError

# For more namespaces than this, one list of the whole cluster takes the place of theirs.
_MOST_NAMESPACES = 4
_LISTS_AT_ONCE = 8


@dataclass
class Count:
    """The dependents that `owner` had at a moment after its deletion began."""

    owner: Resource
    dependents: list[Resource] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    """What could not be searched, and why."""


class Census:
    """Lists the metadata of every kind, once for all the owners that have asked meanwhile."""

    def __init__(
        self, client: Client, kinds: DiscoveredKinds, enqueue: Callable[[str], None]
    ) -> None:
        self._client = client
        self._kinds = kinds
        self._enqueue = enqueue
        self._asked: dict[str, Resource] = {}
        self._counted: dict[str, Count] = {}
        self._wanted = asyncio.Event()
        self._slots = asyncio.Semaphore(_LISTS_AT_ONCE)

    def ask(self, item: str, owner: Resource) -> None:
        """`item` is enqueued when its count is ready for `take`."""
        self._asked[item] = owner
        self._wanted.set()

    def take(self, item: str) -> Count | None:
        return self._counted.pop(item, None)

    def withdraw(self, item: str) -> None:
        self._asked.pop(item, None)

    async def run(self) -> NoReturn:
        while True:
            await self._wanted.wait()
            self._wanted.clear()
            asked, self._asked = self._asked, {}
            counts = {owner.uid: Count(owner) for owner in asked.values()}
            if counts:
                await self._count(counts)
            for item, owner in asked.items():
                self._counted[item] = counts[owner.uid]
                self._enqueue(item)

    async def _count(self, counts: dict[str, Count]) -> None:
        try:
            await self._kinds.refresh()
        except (KubernetesError, DecodeError) as error:
            for count in counts.values():
                count.gaps.append(f"discovery: {error}")
            return
        for count in counts.values():
            # Only orphaning waits for a group that may hold nothing: a dependent that it misses
            # gets deleted, whereas one that a foreground deletion misses only goes late.
            if pending_finalizer(count.owner) == ORPHAN:
                count.gaps += [f"{name}: discovery fails" for name in self._kinds.unexplored]
        async with anyio.create_task_group() as group:
            for kind in self._kinds.kinds:
                group.start_soon(self._search_kind, kind, counts.values())

    async def _search_kind(self, kind: ResourceType, counts: Collection[Count]) -> None:
        by_namespace: dict[str, list[Count]] = {}
        for count in counts:
            if kind.namespaced or not count.owner.namespace:
                by_namespace.setdefault(count.owner.namespace, []).append(count)
        if "" in by_namespace or len(by_namespace) > _MOST_NAMESPACES:
            if (gap := await self._search(kind, "", counts)) is None:
                return
            # One unreadable object fails such a list, and must not hold up other namespaces.
            for count in by_namespace.pop("", ()):
                count.gaps.append(gap)
        for namespace, here in by_namespace.items():
            if (gap := await self._search(kind, namespace, here)) is not None:
                for count in here:
                    count.gaps.append(gap)

    async def _search(
        self, kind: ResourceType, namespace: str, counts: Collection[Count]
    ) -> str | None:
        """Add to `counts` from one consistent list, and return why it failed, if it did."""
        by_uid = {count.owner.uid: count for count in counts}
        try:
            async with self._slots:
                pages = self._client.pages(PartialObjectMetadata.of(kind), namespace=namespace)
                async for page in pages:
                    for obj in page:
                        for reference in obj.owner_refs:
                            count = by_uid.get(reference.uid)
                            if count is not None and depends_on(obj, count.owner):
                                count.dependents.append(obj)
        except (KubernetesError, DecodeError) as error:
            return f"{kind}: {error}"
        return None
