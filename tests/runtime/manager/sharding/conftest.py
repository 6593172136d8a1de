import pytest

from pyinformer.api.core.v1 import Namespace
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.runtime import Sharding
from pyinformer.runtime.manager.sharding.hash_ranges import range_of
from pyinformer.runtime.manager.sharding.shards import stable_hash
from sharded import TIMES


@pytest.fixture
def sharding(namespace):
    return lambda shards=4, **more: Sharding(shards, namespace=namespace, **TIMES | more)


@pytest.fixture
async def homes(client, namespace, kind):
    """For each of four shards, a namespace in it by either hash, with the widget `w`."""
    candidates = (f"{n}-{namespace}" for n in range(400))
    found = {
        range_of(name, 4): name for name in candidates if range_of(name, 4) == stable_hash(name) % 4
    }
    for name in found.values():
        await client.create(Namespace(metadata=ObjectMeta(name=name)))
        await client.create(kind(metadata=ObjectMeta(name="w", namespace=name), spec={}))
    return found
