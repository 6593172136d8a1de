"""Which shard a key is in, and which shards this replica holds."""

import hashlib
from collections.abc import Callable, Iterable
from functools import lru_cache

from pyinformer.client.hooks import Fence
from pyinformer.runtime.cluster.gates import Gate, Permit, Term, next_moment
from pyinformer.runtime.manager.sharding.hash_ranges import range_of, shard_selector


def stable_hash(text: str) -> int:
    """Replicas of different releases must agree on this, so it can never change."""
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest)


_recent_hash = lru_cache(maxsize=16_384)(stable_hash)


class HeldShards(Gate):
    """It is open for the keys of the held shards. `fence` is that of the replica's own Lease."""

    def __init__(self, count: int, by_namespace: bool, fence: Fence) -> None:
        super().__init__((fence,))
        self.count = count
        self.are_ranges = False
        """Whether shards are ranges of the server's hash. It changes only before the first gain."""
        self.held: dict[int, Permit] = {}
        self.on_loss: list[Callable[[], None]] = []
        self._by_namespace = by_namespace

    def permit_for(self, key: str) -> Permit | None:
        return self.held.get(self.shard_of(key))

    def permits(self) -> list[Permit]:
        return [*self.held.values()]

    def shard_of(self, key: str) -> int:
        """A key without a namespace goes by its name, so a Namespace is with its contents."""
        namespace = key.rpartition("/")[0] if self._by_namespace else ""
        if self.are_ranges:
            return range_of(namespace or key, self.count)
        return _recent_hash(namespace or key) % self.count

    def keeps(self, namespace: str) -> bool:
        if self.are_ranges:
            return not namespace or range_of(namespace, self.count) in self.held
        return not namespace or _recent_hash(namespace) % self.count in self.held

    @property
    def shard_selector(self) -> str:
        """With either hash, a replica that holds no shard needs no namespace."""
        return shard_selector(self.held, self.count) if self.are_ranges or not self.held else ""

    def gain(self, shards: Iterable[int]) -> None:
        self.held |= {shard: Permit(next_moment(), (Term(f"shard {shard}"),)) for shard in shards}
        self.announce_opening()

    async def give_up(self, shard: int, timeout: float) -> None:
        """Returns once nothing works on the shard any more."""
        await self.held[shard].terms[0].end(timeout)
        del self.held[shard]
        for listener in self.on_loss:
            listener()
