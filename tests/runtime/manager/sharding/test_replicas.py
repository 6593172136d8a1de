import asyncio
from contextlib import AsyncExitStack

import aiohttp
import pytest

from objects import config_map, fresh_group, install_crd
from pyinformer import Index, Manager, Watch
from pyinformer.api import Unstructured, with_owner
from pyinformer.api.coordination.v1 import Lease
from pyinformer.api.core.v1 import ConfigMap, Node, Pod, Secret
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.client import KubernetesError
from pyinformer.runtime import LeaderElection, LeadershipLost, Serving
from pyinformer.runtime.manager.sharding import replica as replica_module
from pyinformer.runtime.manager.sharding.replica import partial_kinds
from sharded import TIMES, replica
from waiting import consistently, eventually

HELD = "pyinformer_shard_held"


async def test_replicas_share_keys_caches_and_daemons(client, kind, homes, sharding, namespace):
    def stored_by(manager):
        return set(manager.ctx._services.stores[kind].keys())

    def keys_of(manager):
        return {f"{homes[shard]}/w" for shard in manager.shards}

    async def leases():
        return sorted(each.name for each in await client.list(Lease, namespace=namespace))

    a, b = replica(kind), replica(kind)
    async with a.running(client, sharding=sharding(), serving=Serving(health="127.0.0.1:0")):
        await eventually(lambda: len(a.keys) == len(a.daemons) == 4 and a.tasks)
        async with b.running(client, sharding=sharding()):
            await eventually(lambda: len(b.keys) == len(b.daemons) == 2)
            assert a.shards | b.shards == {0, 1, 2, 3}
            assert (a.daemons, b.daemons, set(b.keys)) == (keys_of(a), keys_of(b), keys_of(b))
            assert (a.is_leader, b.is_leader, a.tasks, b.tasks) == (True, False, 1, 0)
            await eventually(lambda: stored_by(a) == keys_of(a))
            assert stored_by(b) == keys_of(b)

            theirs = min(b.shards)
            with pytest.raises(LookupError, match=r"another shard; add reads=\[ConfigMap\]"):
                a.ctx.caches[ConfigMap].get(f"{homes[theirs]}/c")
            with pytest.raises(LookupError, match=r"pass reads=\[Widget\] to the Manager"):
                a.caches[kind]
            holder = await client.get(Lease, f"test-shard-{theirs}", namespace=namespace)
            with pytest.raises(ValueError, match=f"ask the replica {holder.spec.holder_identity}"):
                await a.explain("widget", "w", namespace=homes[theirs])
            assert await b.explain("widget", "w", namespace=homes[theirs])

            held = [s for s in range(4) if a.metrics.get_sample_value(HELD, {"shard": str(s)})]
            assert held == sorted(a.shards)
            async with aiohttp.request("GET", f"http://{a.addresses['health']}/readyz") as reply:
                assert reply.ok
                assert f"shards of 4: {held[0]} {held[1]}\n" in await reply.text()

            a.keys.clear()
            for name in homes.values():
                await client.patch(kind, "w", {"spec": {"colour": "blue"}}, namespace=name)
            await eventually(lambda: sum(b.keys.values()) == 4 and set(a.keys) == keys_of(a))
        await eventually(lambda: len(a.keys) == len(a.daemons) == 4)
        await eventually(lambda: has_length(leases, 7))  # The Lease of `b` is cleared away.

    # Fewer shards take over at once after the last replica has left, and drop the other Leases.
    async with b.running(client, sharding=sharding(1)):
        await eventually(lambda: len(b.daemons) == 4 and has_length(leases, 4))


async def has_length(listing, count):
    return len(await listing()) == count


async def test_a_shard_moves_only_after_its_reconcile_and_is_then_fenced(
    client, kind, homes, sharding
):
    may_finish, contexts = asyncio.Event(), {}

    async def slow(widget, ctx):
        contexts[widget.namespace] = ctx
        await may_finish.wait()

    a, b = replica(kind, slow), replica(kind)
    async with a.running(client, sharding=sharding()), AsyncExitStack() as stack:
        await eventually(lambda: len(contexts) == 4)
        await stack.enter_async_context(b.running(client, sharding=sharding()))
        await eventually(lambda: len(a.daemons) == 2)
        await consistently(lambda: not b.shards, 0.5)
        may_finish.set()
        await eventually(lambda: len(b.keys) == 2)
        kept, lost = homes[min(a.shards)], homes[min(b.shards)]
        await contexts[kept].client.create(config_map("late", kept))
        with pytest.raises(KubernetesError, match="no write is sent without shard"):
            await contexts[lost].client.create(config_map("late", lost))


async def test_a_reconcile_that_outlasts_the_shutdown_timeout_is_cancelled(
    client, kind, homes, sharding
):
    running = set()

    async def endless(widget, ctx):
        running.add(widget.key)
        try:
            await asyncio.Event().wait()
        finally:
            running.remove(widget.key)

    async def alone(widget, ctx):
        alone.shared |= widget.key in running

    alone.shared = False
    a, b = replica(kind, endless, shutdown_timeout=0.2), replica(kind, alone)
    async with a.running(client, sharding=sharding()):
        await eventually(lambda: len(running) == 4)
        async with b.running(client, sharding=sharding()):
            await eventually(lambda: len(b.keys) == 2)
            assert (len(running), alone.shared) == (2, False)
        await eventually(lambda: len(running) == 4)


@pytest.mark.parametrize("by", ["namespace", "name"])
async def test_the_next_holder_sees_the_last_one_s_children_though_its_watch_lags(
    client, proxy, proxied, kind, homes, sharding, by
):
    async def make_child(widget, ctx):
        if not ctx.caches.owned(ConfigMap, widget) and widget.spec.colour == "blue":
            child = ConfigMap(metadata=ObjectMeta(generate_name="c-"))
            await ctx.client.create(with_owner(child, widget))

    async def children():
        return [c for home in homes.values() for c in await client.list(ConfigMap, namespace=home)]

    def has_caught_up(manager):
        """A replica that has only just gained a shard would rightly wait for the paused watch."""
        shard_of, keys = (
            manager._running.leadership.keys.shard_of,
            (f"{home}/w" for home in homes.values()),
        )
        return all(key in manager.keys for key in keys if shard_of(key) in manager.shards)

    a, b = replica(kind, make_child), replica(kind, make_child)
    async with b.running(proxied, sharding=sharding(by=by)):
        async with a.running(client, sharding=sharding(by=by)):
            await eventually(lambda: len(a.shards) == len(b.shards) == 2)
            await eventually(lambda: has_caught_up(a) and has_caught_up(b))
            proxy.pause_watches("configmaps")
            for name in homes.values():
                await client.patch(kind, "w", {"spec": {"colour": "blue"}}, namespace=name)
            await eventually(lambda: has_length(children, 4))
        await eventually(lambda: len(b.shards) == 4)
        await consistently(lambda: has_length(children, 4))
        proxy.resume_watches("configmaps")
        await eventually(lambda: len(b.daemons) == len(b.keys) == 4)
        assert len(await children()) == 4


async def test_replicas_that_disagree_take_turns(client, kind, homes, sharding, namespace):
    plain = LeaderElection(namespace=namespace, **TIMES)
    ways = [{"leader_election": plain}, {"sharding": sharding()}, {"sharding": sharding(by="name")}]
    working = None
    for way in [*ways, ways[0]]:
        manager = replica(kind)
        task = asyncio.create_task(manager.run(client, **way))
        if working:
            await eventually(lambda m=manager: m.problems() == [])
            await consistently(lambda m=manager: not (m.keys or m.tasks or m.daemons), 0.5)
            working.cancel()
            await asyncio.wait([working])
        await eventually(lambda m=manager: len(m.keys) == 4 and m.tasks)
        working = task
    working.cancel()
    await asyncio.wait([working])


async def test_leases_that_someone_deletes(client, kind, homes, sharding, namespace):
    async def shard_lease():
        return await client.list(
            Lease, namespace=namespace, field_selector="metadata.name=test-shard-1"
        )

    manager = replica(kind)
    running = asyncio.create_task(manager.run(client, sharding=sharding()))
    await eventually(lambda: len(manager.keys) == 4)
    await client.delete(Lease, "test-shard-1", namespace=namespace)
    (lease,) = await eventually(shard_lease)
    assert set(manager.keys.values()) == {1}
    await client.delete(Lease, f"test-member-{lease.spec.holder_identity}", namespace=namespace)
    with pytest.raises(LeadershipLost):
        await running


def test_only_what_stays_in_a_key_s_namespace_is_stored_in_part(absent_kind):
    async def nothing(obj, ctx): ...

    manager = Manager("test")
    watch = Watch(Secret, lambda *_: ())
    manager.controller(absent_kind, owns=[ConfigMap, Secret, Pod], watches=[watch])(nothing)
    assert partial_kinds(manager.spec) == {absent_kind, ConfigMap, Pod}
    manager.controller(Node, owns=[Pod])(nothing)
    manager.task(reads=[absent_kind])(nothing)
    assert partial_kinds(manager.spec) == {ConfigMap, Node}


async def test_a_partly_stored_kind_never_gives_a_part_of_the_answer(client, kind, homes, sharding):
    indexed = Manager("test")

    @indexed.controller(kind, indexes=[Index(kind, "all", lambda widget: ["yes"])])
    async def count(widget, ctx):
        indexed.counted = len(ctx.caches[kind].by_index("all", "yes"))

    a = replica(kind)
    async with a.running(client, sharding=sharding()), indexed.running(client, sharding=sharding()):
        await eventually(lambda: len(a.shards) == len(indexed.shards) == 2)
        await eventually(lambda: getattr(indexed, "counted", 0) == 4 and a.keys)
        store = a.ctx.caches[kind]
        for read in store.list, store.keys, store.__len__, lambda: store.index_values("any"):
            with pytest.raises(LookupError, match=r"name a namespace; add reads=\[Widget\]"):
                read()
        own = homes[min(a.shards)]
        assert [each.key for each in store.list(namespace=own)] == [f"{own}/w"]


async def test_a_replica_that_cannot_sync_works_only_while_no_other_does(
    client, kind, homes, sharding, namespace, monkeypatch
):
    monkeypatch.setattr(replica_module, "_SYNC_BEFORE_JOINING", 0.2)
    group, old, new = fresh_group(), replica(kind), replica(kind)

    @new.controller(Unstructured.of(f"{group}/v1", "Gadget"))
    async def gadgets(gadget, ctx): ...

    async def after_renewals(count):
        for _ in range(count):
            before = await client.get(Lease, "test", namespace=namespace)

            async def is_renewed(before=before):
                return await client.get(Lease, "test", namespace=namespace) != before

            await eventually(is_renewed)

    async with AsyncExitStack() as first:
        await first.enter_async_context(old.running(client, sharding=sharding()))
        await eventually(lambda: len(old.shards) == 4)
        async with new.running(client, sharding=sharding()):
            await after_renewals(5)
            assert (len(old.shards), new.shards) == (4, frozenset())
            await first.aclose()
            await eventually(lambda: len(new.keys) == 4)
            async with old.running(client, sharding=sharding()):
                await eventually(lambda: len(old.shards) == 4)
                await install_crd(client, group, "Gadget", "gadgets")
                await eventually(lambda: len(old.shards) == len(new.shards) == 2, 60)
