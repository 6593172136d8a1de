"""Which keys one controller may work on in a sharded manager, and what it may read."""

import asyncio
import builtins
from collections.abc import Callable, Collection
from typing import NoReturn, TypeVar

from pyinformer._async.pacing import Pacer
from pyinformer.api import Resource
from pyinformer.api.selectors import SelectorLike
from pyinformer.cache import Lister
from pyinformer.cache.group import EVERYWHERE, GroupLister
from pyinformer.client import Client
from pyinformer.client.internal import fenced
from pyinformer.runtime.cluster.caches import Caches
from pyinformer.runtime.cluster.cluster import Cluster, Informers
from pyinformer.runtime.cluster.shards import HeldShards
from pyinformer.runtime.cluster.terms import Admitted

T = TypeVar("T", bound=Resource)


class ShardGate:
    """Opens for a held shard once the controller's caches show its last holder's writes.

    Each controller has its own, so one that waits for a cache holds up no other.
    """

    def __init__(
        self, shards: HeldShards, cluster: Cluster, informers: Informers, client: Client
    ) -> None:
        self._shards = shards
        self._cluster = cluster
        self._informers = informers
        self._client = client
        self._open: dict[int, Admitted] = {}

    def admit(self, key: str) -> Admitted | None:
        admitted = self._open.get(self._shards.shard_of(key))
        is_open = admitted is not None and not admitted.term.is_ending and self._shards.is_member()
        return admitted if is_open else None

    def has_objects_of(self, namespace: str) -> bool:
        shard = self._shards.shard_of(namespace)
        return shard in self._open and self._open[shard].term is self._shards.terms.get(shard)

    async def run(self, store: Lister[T], on_key: Callable[[str], object]) -> NoReturn:
        """Calls `on_key` with each key of `store` whose shard it has opened for."""
        shards, gained = self._shards, asyncio.Event()
        shards.on_gain.append(gained.set)
        while True:
            gained.clear()
            known = {admitted.term for admitted in self._open.values()}
            if new := {shard: term for shard, term in shards.terms.items() if term not in known}:
                await self._cluster.catch_up_with_last_leader(self._informers, shards.gains)
                for shard, term in new.items():
                    self._open[shard] = Admitted(term, fenced(self._client, term.fence))
                async for key in Pacer().each(store.keys()):
                    if shards.shard_of(key) in new:
                        on_key(key)
            await gained.wait()


class _PartialLister(GroupLister[T]):
    def __init__(self, store: Lister[T], gate: ShardGate, kind: str) -> None:
        super().__init__({EVERYWHERE: store})
        self._gate = gate
        self._kind = kind

    def _refuse(self, which: str) -> NoReturn:
        raise LookupError(
            f"this replica does not store the {self._kind} objects of {which}; "
            f"add reads=[{self._kind}] to store all of them"
        )

    def part_for(self, namespace: str) -> Lister[T] | None:
        if namespace and not self._gate.has_objects_of(namespace):
            self._refuse(f"{namespace!r}, which is in another shard")
        return super().part_for(namespace)

    def _refuse_whole(self, *args: object, **keywords: object) -> NoReturn:
        self._refuse("other shards, so name a namespace")

    __len__ = keys = by_index = count_by_index = index_values = _refuse_whole

    def list(
        self, *, namespace: str | None = None, selector: SelectorLike = ""
    ) -> builtins.list[T]:
        if not namespace:
            self._refuse_whole()
        return super().list(namespace=namespace, selector=selector)


class PartialCaches(Caches):
    """A lookup that reaches into other shards raises, since a part would be a wrong answer."""

    def __init__(
        self, user: str, informers: Informers, gate: ShardGate, partial: Collection[type[Resource]]
    ) -> None:
        super().__init__(user, informers)
        for kind in filter(partial.__contains__, informers):
            self._stores[kind] = _PartialLister(self._stores[kind], gate, kind.__name__)

    def owned(self, kind: type[T], owner: Resource) -> list[T]:
        if not owner.namespace and isinstance(self[kind], _PartialLister):
            name = type(owner).__name__
            raise LookupError(f"{name} has no namespace; to shard it, declare namespaced=False")
        return super().owned(kind, owner)
