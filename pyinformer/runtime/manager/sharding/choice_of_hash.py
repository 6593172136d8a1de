"""Whether a replica's shards should be ranges of the server's hash, which the server filters by.

That hash keeps names together that differ only at the end, such as `team-1` to `team-99`. A replica
with nothing to do costs more than the filter saves, so the hash must also suit the names at hand.
"""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pyinformer._async.own_threads import in_own_thread
from pyinformer.api import DecodeError, PartialObjectMetadata, Resource
from pyinformer.cache.scope import Scope
from pyinformer.client import ApiError, Client, KubernetesError
from pyinformer.client.discovery import locate
from pyinformer.client.paths import resource_path
from pyinformer.client.reading import accept_header, names_shard_selector
from pyinformer.runtime.manager.sharding.hash_ranges import range_of
from pyinformer.runtime.manager.sharding.shards import stable_hash

log = logging.getLogger("pyinformer.sharding")


def ranges_are_even(names: Iterable[str], count: int) -> bool:
    """Whether the fullest range is not much fuller than the fullest shard of our own hash."""
    ranges, own = Counter[int](), Counter[int]()
    for name in names:
        ranges[range_of(name, count)] += 1
        own[stable_hash(name) % count] += 1
    return max(ranges.values(), default=0) <= 1.5 * max(own.values(), default=0) + 2


async def _hashed_names(client: Client, scopes: Iterable[Scope[Any]]) -> set[str]:
    names = set()
    for scope in scopes:
        if scope.namespace:
            names.add(scope.namespace)
        else:
            async for page in client.pages(PartialObjectMetadata.of(scope.kind), **scope.filters):
                names |= {each.namespace or each.name for each in page}
    return names


async def filters_by_shard(client: Client, kind: type[Resource], namespace: str | None) -> bool:
    """Asks whether the server heeds a shard selector for this kind, by sending an invalid one.

    A list is meant to confirm a valid one in its `shardInfo`, but those of custom kinds do not.
    """
    path = resource_path(*await locate(client.transport, kind, namespace, everywhere=True))
    accept = accept_header(PartialObjectMetadata, "List")
    try:
        await client.transport.request(
            "GET", path, {"limit": 1, "shardSelector": "probe"}, accept=accept
        )
    except ApiError as error:
        if names_shard_selector(error):
            return True
        raise
    return False


async def prefers_ranges(
    client: Client, scopes: Mapping[type[Resource], Sequence[Scope[Any]]], count: int
) -> bool:
    """`scopes` are those of the kinds that are shared out. In doubt, the answer is no."""
    try:
        for kind in filter(scopes.get, scopes):
            if await filters_by_shard(client, kind, scopes[kind][0].namespace):
                break
        else:
            return False
        for kind, of_kind in scopes.items():
            names = await _hashed_names(client, of_kind)
            if not await in_own_thread(ranges_are_even, names, count):
                text = "watching every shard: the server's hash would spread %s objects unevenly"
                log.info(text, kind.resource_type.kind)
                return False
    except (KubernetesError, DecodeError) as error:
        log.warning("watching every shard: cannot ask the server about its shards: %s", error)
        return False
    return True
