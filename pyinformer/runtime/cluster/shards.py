"""Which shard a key is in, and which shards this replica holds."""

import hashlib
from collections.abc import Callable, Collection, Iterable
from functools import lru_cache

from pyinformer.api import Resource
from pyinformer.runtime.cluster.hash_ranges import range_of, shard_selector
from pyinformer.runtime.cluster.terms import Term


def stable_hash(text: str) -> int:
    """Replicas of different releases must agree on this, so it can never change."""
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest)


_recent_hash = lru_cache(maxsize=16_384)(stable_hash)


class HeldShards:
    """`partial_kinds` are stored only for the namespaces of the held shards.

    `fence` raises, and `is_member` is false, once the replica's own Lease has expired.
    """

    def __init__(
        self,
        count: int,
        by_namespace: bool,
        partial_kinds: Collection[type[Resource]],
        fence: Callable[[], None],
        is_member: Callable[[], bool],
    ) -> None:
        self.count = count
        self.partial_kinds = partial_kinds
        self.is_member = is_member
        self.are_ranges = False
        """Whether shards are ranges of the server's hash. It changes only before the first gain."""
        self.terms: dict[int, Term] = {}
        self.gains = 0
        """How many times shards have been gained."""
        self.on_gain: list[Callable[[], None]] = []
        self.on_loss: list[Callable[[], None]] = []
        self._by_namespace = by_namespace
        self._fence = fence

    def shard_of(self, key: str) -> int:
        """A key without a namespace goes by its name, so a Namespace is with its contents."""
        namespace = key.rpartition("/")[0] if self._by_namespace else ""
        if self.are_ranges:
            return range_of(namespace or key, self.count)
        return _recent_hash(namespace or key) % self.count

    def keeps(self, namespace: str) -> bool:
        if self.are_ranges:
            return not namespace or range_of(namespace, self.count) in self.terms
        return not namespace or _recent_hash(namespace) % self.count in self.terms

    @property
    def shard_selector(self) -> str:
        """With either hash, a replica that holds no shard needs no namespace."""
        return shard_selector(self.terms, self.count) if self.are_ranges or not self.terms else ""

    def gain(self, shards: Iterable[int]) -> None:
        self.terms |= {shard: Term(f"shard {shard}", self._fence) for shard in shards}
        self.gains += 1
        for listener in self.on_gain:
            listener()

    async def give_up(self, shard: int, timeout: float) -> None:
        """Returns once nothing works on the shard any more."""
        await self.terms[shard].end(timeout)
        del self.terms[shard]
        for listener in self.on_loss:
            listener()
