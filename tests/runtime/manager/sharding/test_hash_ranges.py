"""Shards that the server filters by."""

import random
import re
from contextlib import AsyncExitStack
from urllib.parse import quote_plus

import pytest

from informing import asked, warnings_in
from objects import config_map, fresh_group, install_crd
from planes import running_plane
from pyinformer.api.coordination.v1 import Lease
from pyinformer.api.core.v1 import ConfigMap, Namespace
from pyinformer.api.dynamic import Unstructured
from pyinformer.runtime.manager.sharding import member
from pyinformer.runtime.manager.sharding import replica as replica_module
from pyinformer.runtime.manager.sharding.choice_of_hash import ranges_are_even
from pyinformer.runtime.manager.sharding.hash_ranges import range_of, server_hash, shard_selector
from pyinformer.testing import refuse
from releases import with_newest_server
from sharded import replica
from tools.servers.mixed_plane import is_mixed
from waiting import consistently, eventually

OWN_HASH, RANGES = "4 shards by namespace", "4 shards by namespace in hash ranges"


@pytest.fixture
def holder(client, namespace):
    async def holder():
        return (await client.get(Lease, "test", namespace=namespace)).spec.holder_identity

    return holder


@pytest.fixture
def answers(monkeypatch):
    """Each replica that starts takes its choice of hash from here, whatever the server can do."""

    async def prefers_ranges(*arguments):
        return answers.pop(0)

    answers = []
    monkeypatch.setattr(replica_module, "prefers_ranges", prefers_ranges)
    return answers


def test_the_hash_is_fnv_1a():
    published = {"": 0xCBF29CE484222325, "a": 0xAF63DC4C8601EC8C, "foobar": 0x85944171F73967E8}
    assert {text: server_hash(text) for text in published} == published


@pytest.mark.parametrize("count", [1, 3, 16, 100, 1024])
def test_a_selector_covers_its_shards_and_fits_into_a_url(count):
    chance = random.Random(count)
    names = [f"{chance.getrandbits(40):x}-ns" for _ in range(500)]
    for share in 0, 0.25, 0.5, 1:
        shards = set(chance.sample(range(count), round(count * share)))
        selector = shard_selector(shards, count)
        bounds = [int(each, 16) for each in re.findall("'(.*?)'", selector)]
        ranges = list(zip(bounds[::2], bounds[1::2], strict=True))
        selected = {n for n in ["", *names] if any(a <= server_hash(n) < b for a, b in ranges)}
        own = {"", *(name for name in names if range_of(name, count) in shards)}
        assert selected == own if count <= 128 else selected >= own
        assert bounds == sorted(set(bounds))
        assert len(quote_plus(selector)) < 7500


@pytest.mark.parametrize(
    ("pattern", "number", "is_even"),
    [
        ("team-{}", 0, True),
        ("team-{}", 40, False),
        ("tenant-{}", 200, False),
        ("{}-shop", 200, True),
    ],
)
def test_names_that_differ_only_at_the_end_do_not_suit_the_ranges(pattern, number, is_even):
    assert ranges_are_even(map(pattern.format, range(number)), 16) == is_even


async def test_the_server_is_asked_which_hash_to_use(client, kind, homes, sharding, holder):
    async with (manager := replica(kind)).running(client, sharding=sharding()):
        await eventually(lambda: len(manager.keys) == 4)
        assert await holder() == (RANGES if is_mixed() else OWN_HASH)


@pytest.mark.parametrize("first", [False, True], ids=["to ranges", "from ranges"])
async def test_replicas_with_different_hashes_take_turns(
    client, kind, homes, sharding, holder, answers, first
):
    answers += [first, not first]
    old, new = replica(kind), replica(kind)
    async with AsyncExitStack() as before:
        await before.enter_async_context(old.running(client, sharding=sharding()))
        await eventually(lambda: len(old.keys) == 4)
        async with new.running(client, sharding=sharding()):
            await eventually(lambda: new._running.leadership._elector._holder)
            await consistently(lambda: not new.shards and len(old.shards) == 4, 0.5)
            await before.aclose()
            await eventually(lambda: len(new.keys) == 4)
            assert await holder() == (OWN_HASH if first else RANGES)


@pytest.mark.parametrize("first", [False, True], ids=["own hash", "ranges"])
async def test_a_replica_adopts_the_hash_of_replicas_that_stay(
    client, kind, sharding, namespace, answers, monkeypatch, first
):
    monkeypatch.setattr(member, "_ROLLOUT_DURATIONS", 0)
    answers += [first, not first]
    for name in (names := [f"{n}-{namespace}" for n in range(12)]):
        await client.create(Namespace(metadata={"name": name}))
        await client.create(kind(metadata={"name": "w", "namespace": name}))
    a, b = replica(kind), replica(kind)
    async with a.running(client, sharding=sharding()):
        await eventually(lambda: len(a.daemons) == 12)
        async with b.running(client, sharding=sharding()):
            await eventually(lambda: len(a.shards) == len(b.shards) == 2)
            await eventually(
                lambda: sorted([*a.daemons, *b.daemons]) == sorted(f"{n}/w" for n in names)
            )


@pytest.mark.parametrize(
    "refusal", [refuse(414), refuse(500, message="invalid shard selector: another syntax")]
)
async def test_a_selector_that_is_refused_is_left_out(
    proxy, proxied, kind, homes, sharding, answers, refusal
):
    answers.append(True)
    proxy.intercept(lambda request: "shardSelector" in request.query, refusal, times=None)
    async with (manager := replica(kind)).running(proxied, sharding=sharding()):
        await eventually(lambda: len(manager.keys) == 4)
    assert len(asked(proxy, lambda request: "shardSelector" in request.query)) == 2


@with_newest_server
async def test_names_that_would_share_a_range_keep_our_own_hash(
    client, kind, sharding, namespace, holder
):
    for name in (f"{namespace}-{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"):
        await client.create(Namespace(metadata={"name": name}))
        await client.create(kind(metadata={"name": "w", "namespace": name}))
    async with (manager := replica(kind)).running(client, sharding=sharding()):
        await eventually(lambda: len(manager.keys) == 26)
        assert await holder() == OWN_HASH


@with_newest_server
async def test_the_server_sends_a_replica_only_its_own_part(
    client, proxy, proxied, kind, homes, sharding, caplog
):
    sent = []

    async def note(proxy, request):
        return await proxy.forward(request, lambda line: sent.append(line) or line)

    async def write_everywhere(widget, ctx):
        """No hold may wait for a write that the watch will never bring."""
        for shard in sorted(homes, key=lambda shard: shard not in a.shards):
            copy = config_map(widget.namespace, homes[shard], colour=widget.spec.colour)
            await ctx.client.apply(copy, field_manager="test")

    def watches_only_its_part():
        selectors = [r.query.get("shardSelector") for r in proxy._watches if "example" in r.path]
        return len(a.shards) == 2 and selectors == [shard_selector(a.shards, 4)] * 2

    proxy.intercept(lambda request: request.path.endswith("/widgets"), note, times=None)
    a, b = replica(kind, write_everywhere), replica(kind)
    async with a.running(proxied, sharding=sharding()):
        await eventually(lambda: len(a.keys) == 4)
        async with b.running(client, sharding=sharding()):
            await eventually(watches_only_its_part)
            sent.clear()
            own, foreign = ([homes[shard] for shard in each.shards] for each in (a, b))
            for colour in "blue", "green":
                for name in *foreign, *own:
                    await client.patch(kind, "w", {"spec": {"colour": colour}}, namespace=name)

                async def is_written(colour=colour):
                    copies = await client.list(ConfigMap, namespace=foreign[0])
                    return [c.data["colour"] for c in copies if c.name in own] == [colour] * 2

                await eventually(is_written, 10)
            heard = {name for name in homes.values() if name.encode() in b"".join(sent)}
            assert heard == {*own}
        await eventually(lambda: len(a.daemons) == 4)
    assert warnings_in(caplog) == []


@with_newest_server
async def test_objects_without_a_namespace_reach_every_replica(client, sharding, holder):
    await install_crd(client, group := fresh_group(), scope="Cluster")
    kind = Unstructured.of(f"{group}/v1", "Widget", plural="widgets", namespaced=False)
    a, b = replica(kind), replica(kind)
    async with a.running(client, sharding=sharding()), b.running(client, sharding=sharding()):
        await eventually(lambda: len(a.shards) == len(b.shards) == 2)
        for name in (names := [f"{n}-widget" for n in range(8)]):
            await client.create(kind(metadata={"name": name}))
        await eventually(lambda: sorted([*a.keys, *b.keys]) == names)
        assert (bool(a.keys and b.keys), await holder()) == (True, RANGES)


@with_newest_server
class TestOnAServerOfItsOwn:
    @pytest.fixture(scope="class")
    @staticmethod
    def plane():
        with running_plane() as plane:
            yield plane

    async def test_replicas_go_on_when_the_gate_is_turned_off(
        self, plane, client, kind, homes, sharding, holder
    ):
        a, b = replica(kind), replica(kind)
        async with a.running(client, sharding=sharding()), b.running(client, sharding=sharding()):
            await eventually(lambda: len(a.daemons) == len(b.daemons) == 2)
            assert await holder() == RANGES
            plane.shards_lists = False
            await plane.restart_api_server()
            for name in homes.values():
                await client.create(kind(metadata={"name": "later", "namespace": name}))
            for each in a, b:
                keys = {f"{homes[s]}/{name}" for s in each.shards for name in ("w", "later")}
                await eventually(lambda each=each, keys=keys: each.daemons == keys)
        async with a.running(client, sharding=sharding()):
            await eventually(lambda: len(a.daemons) == 8)
            assert await holder() == OWN_HASH
