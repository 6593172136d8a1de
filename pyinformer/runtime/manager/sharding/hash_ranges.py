"""Shards as ranges of the hash that the API server can filter lists and watches by."""

from collections.abc import Collection
from functools import lru_cache
from itertools import pairwise

_HASHES = 1 << 64
_MAX_RANGES = 70
"""So many fit into a URL of 8 kB, which proxies commonly allow."""


@lru_cache(maxsize=16_384)
def server_hash(text: str) -> int:
    """The 64-bit FNV-1a hash."""
    value = 0xCBF29CE484222325
    for byte in text.encode(errors="surrogatepass"):
        value = (value ^ byte) * 0x100000001B3 % _HASHES
    return value


def range_of(text: str, count: int) -> int:
    """Which of `count` equal ranges the text's hash is in."""
    return server_hash(text) * count // _HASHES


def _start_of(shard: int, count: int) -> int:
    return -(-shard * _HASHES // count)


def shard_selector(shards: Collection[int], count: int) -> str:
    """Selects the objects that have no namespace, and those in the namespaces of these shards.

    Where that takes too many ranges, it also selects the narrowest gaps between them.
    """
    nowhere = server_hash("")
    ranges = [(_start_of(shard, count), _start_of(shard + 1, count)) for shard in shards]
    if range_of("", count) not in shards:
        ranges.append((nowhere, nowhere + 1))
    ranges.sort()
    gaps = [(end, start) for (_, end), (start, _) in pairwise(ranges) if end < start]
    widest = sorted(gaps, key=lambda gap: gap[0] - gap[1])[: _MAX_RANGES - 1]
    bounds = [ranges[0][0], *(bound for gap in sorted(widest) for bound in gap), ranges[-1][1]]
    return "||".join(
        f"shardRange(object.metadata.namespace,'0x{start:016x}','0x{end:016x}')"
        for start, end in zip(bounds[::2], bounds[1::2], strict=True)
    )
