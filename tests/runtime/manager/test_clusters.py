"""One manager on two real control planes: the session's is its home, and `edge` is added."""

import asyncio
import gc
import weakref
from collections import Counter
from contextlib import AsyncExitStack, suppress

import pytest

from commands import EXAMPLES, PYINFORMER
from objects import config_map
from planes import running_plane
from pyinformer import Client, Finalizer, Manager, Watch
from pyinformer.api import with_owner
from pyinformer.api.core.v1 import ConfigMap, Event, Namespace, Secret
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.client import KubernetesError, NotFound
from pyinformer.runtime import ClusterUnavailable, LeaderElection, Sharding
from pyinformer.runtime.manager import availability
from pyinformer.runtime.manager.sharding.hash_ranges import range_of
from pyinformer.runtime.manager.sharding.shards import stable_hash
from pyinformer.testing import FaultProxy, hang, refuse
from sharded import TIMES
from waiting import consistently, eventually

NAMESAKE = Watch(Secret, lambda other, _: [other.key], remote=True)


@pytest.fixture(autouse=True)
def _quick_probes(monkeypatch):
    monkeypatch.setattr(availability, "_PROBE_SECONDS", 0.1)


@pytest.fixture(scope="module")
def edge_plane():
    with running_plane() as plane:
        yield plane


@pytest.fixture
async def edge(edge_plane, namespace):
    async with Client.connect(kubeconfig=edge_plane.kubeconfig, qps=None) as client:
        await client.create(Namespace(metadata=ObjectMeta(name=namespace)))
        yield client


@pytest.fixture
async def edge_proxy(edge_plane, edge):
    async with FaultProxy(edge_plane) as proxy:
        yield proxy


@pytest.fixture
async def proxied_edge(edge_proxy):
    async with Client.connect(kubeconfig=edge_proxy.kubeconfig, qps=None) as client:
        yield client


@pytest.fixture(params=["alone", "sharded"])
def way(request, namespace):
    """The keywords of `running`. Sharding by namespace, the one replica stores kinds in part."""
    sharded = {"sharding": Sharding(2, namespace=namespace, **TIMES)}
    return sharded if request.param == "sharded" else {}


def secret(namespace, name, **fields):
    return Secret(metadata=ObjectMeta(name=name, namespace=namespace), **fields)


def named(client, kind, namespace, *expected):
    async def check():
        assert {each.name for each in await client.list(kind, namespace=namespace)} == {*expected}

    return eventually(check)


def has_caught_up(manager, permits):
    """Whether each controller's caches at home and in "edge" have caught up for so many permits."""
    runners = manager._running._clusters["home"].controllers.values()
    links = [runner._links.appliers.get("edge") for runner in runners]
    services = [each.services for each in [*runners, *filter(None, links)]]
    return all(links) and all(len(each.gate.permits()) == permits for each in services)


def hub(namespace):
    """Gives each ConfigMap at home a Secret in every added cluster, named after both."""
    manager = Manager("hub", namespace=namespace)

    @manager.controller(ConfigMap, workers=1, remote_reads=[Secret])
    async def spread(obj, ctx):
        await ctx.clusters.each(lambda c: c.apply(secret(namespace, f"{obj.name}.{c.cluster}")))

    return manager


async def test_a_controller_runs_in_each_added_cluster(client, edge, namespace):
    manager, seen = Manager("fleet", namespace=namespace), set()

    @manager.controller(ConfigMap, each_cluster=True, owns=[Secret])
    async def reconcile(obj, ctx):
        seen.add((ctx.cluster, obj.name, *ctx.clusters))
        await ctx.apply(secret(namespace, obj.name), owner=obj)
        ctx.event(obj, "Seen", ctx.cluster)

    await client.create(config_map("at-home", namespace))
    await edge.create(config_map("at-the-edge", namespace))
    async with manager.running(client):
        await manager.wait_for_sync()
        async with manager.cluster("edge", edge):
            await named(edge, Secret, namespace, "at-the-edge")
            (event,) = await eventually(lambda: edge.list(Event, namespace=namespace))
            assert event.message == "edge"
            where = {"namespace": namespace, "cluster": "edge"}
            entry, *_ = await manager.explain("secret", "at-the-edge", **where)
            assert entry["cluster"] == "edge"
            assert await manager.explain("secret", "at-the-edge", namespace=namespace) == []
            total = "controller_runtime_reconcile_total"
            labels = {"controller": "configmap", "result": "success", "cluster": "edge"}
            assert manager.metrics.get_sample_value(total, labels) >= 1
            assert manager.problems() == []
        assert manager.metrics.get_sample_value(total, labels) is None
        with pytest.raises(ValueError, match="there is no cluster 'edge'"):
            await manager.explain("secret", "at-the-edge", **where)
    assert seen == {("edge", "at-the-edge", "home")}
    assert not await client.list(Secret, namespace=namespace)
    assert not await client.list(Event, namespace=namespace)


async def test_writes_to_another_cluster_are_read_back(
    client, edge_proxy, proxied_edge, namespace, way
):
    manager, seen = Manager("hub", namespace=namespace), []

    @manager.controller(ConfigMap, watches=[NAMESAKE])
    async def reconcile(obj, ctx):
        theirs = ctx.clusters["edge"]
        seen.append(exists := obj.key in theirs.caches[Secret])
        if not exists:
            await theirs.client.create(secret(namespace, obj.name))
            ctx.requeue_after(0)

    async with manager.cluster("edge", proxied_edge), manager.running(client, **way):
        await eventually(lambda: not manager.problems() and has_caught_up(manager, 2 if way else 1))
        edge_proxy.pause_watches("secrets")
        await client.create(config_map("a", namespace))
        await eventually(lambda: seen)
        await consistently(lambda: seen == [False], 1)
        edge_proxy.resume_watches("secrets")
        await eventually(lambda: seen[-1])
        entries = await manager.explain("secret", "a", namespace=namespace, cluster="edge")
        assert entries[0]["writes"] == [f"create Secret {namespace}/a in edge"]

        await proxied_edge.delete(Secret, "a", namespace=namespace)
        await eventually(lambda: seen.count(False) == 2)
        await named(proxied_edge, Secret, namespace, "a")


@pytest.mark.parametrize(
    ("fault", "problem"),
    [(hang, "did not answer within"), (refuse(401), "401"), (refuse(503), "503")],
    ids=["slow", "unauthorised", "down"],
)
async def test_a_broken_cluster_holds_up_no_other(
    client, edge, edge_proxy, proxied_edge, namespace, way, fault, problem
):
    manager = hub(namespace)
    async with (
        manager.running(client, **way),
        manager.cluster("bad", proxied_edge, timeout=1),
        manager.cluster("good", edge, timeout=30),
    ):
        await client.create(config_map("a", namespace))
        await named(edge, Secret, namespace, "a.bad", "a.good")
        mend = edge_proxy.intercept(lambda _: True, fault, times=None)
        # The only worker meets the broken cluster with "b", and must still get to "c".
        await client.create(config_map("b", namespace))
        await client.create(config_map("c", namespace))
        await named(edge, Secret, namespace, "a.bad", "a.good", "b.good", "c.good")
        (shown,) = await eventually(manager.problems)
        assert shown.startswith("the cluster bad: ")
        assert problem in shown
        gauge = "pyinformer_cluster_available"
        assert manager.metrics.get_sample_value(gauge, {"cluster": "bad"}) == 0
        assert manager.metrics.get_sample_value(gauge, {"cluster": "good"}) == 1

        mend()
        everything = [f"{name}.{where}" for name in "abc" for where in ("good", "bad")]
        await named(edge, Secret, namespace, *everything)
        await eventually(lambda: not manager.problems())


async def test_a_cluster_that_forbids_a_list_is_left_out(client, edge_plane, edge, namespace):
    manager, seen = Manager("hub", namespace=namespace), []

    @manager.controller(ConfigMap, remote_reads=[Secret])
    async def reconcile(obj, ctx):
        with pytest.raises(ClusterUnavailable, match="'locked' is unavailable"):
            ctx.clusters["locked"]
        seen.append(([*ctx.clusters], ctx.clusters.unavailable))

    await client.create(config_map("a", namespace))
    async with (
        Client.connect(kubeconfig=edge_plane.kubeconfig_for("nobody")) as locked,
        manager.cluster("locked", locked),
        manager.cluster("open", edge),
        manager.running(client),
    ):
        await eventually(lambda: (["open"], ["locked"]) in seen)
        await eventually(lambda: any("forbidden" in each for each in manager.problems()))


async def test_removing_a_cluster_frees_it(client, edge, edge_proxy, proxied_edge, namespace, way):
    manager, stores, kept = hub(namespace), [], []

    @manager.controller(Secret, each_cluster=True)
    async def note(obj, ctx):
        stores.append(weakref.ref(ctx.caches[Secret]))

    @manager.controller(ConfigMap, name="keeper")
    async def keep(obj, ctx):
        kept[:] = [each.client for each in ctx.clusters.values()] or kept

    await client.create(config_map("a", namespace))
    async with manager.running(client, **way):
        await manager.wait_for_sync()
        await client.create(config_map("b", namespace))
        tasks = Counter()
        for _ in range(3):
            stores.clear()
            kept.clear()
            async with manager.cluster("edge", proxied_edge):
                await eventually(lambda: stores and kept)
            with pytest.raises(KubernetesError, match="no write is sent without the cluster"):
                await kept.pop().create(secret(namespace, "late"))
            await eventually(lambda: gc.collect() >= 0 and not any(ref() for ref in stores))
            tasks[sum("edge" in task.get_name() for task in asyncio.all_tasks())] += 1
        assert tasks == {0: 3}
        edge_proxy.requests.clear()
        edge_proxy.cut_connections()
        await consistently(lambda: not edge_proxy.requests, 1)


async def test_an_owner_in_another_cluster_is_refused(client, edge, namespace):
    manager, errors = Manager("hub", namespace=namespace), {}

    @manager.controller(ConfigMap)
    async def reconcile(obj, ctx):
        theirs, child = ctx.clusters["edge"], secret(namespace, "child")
        local = await theirs.create_if_absent(config_map(obj.name, namespace))
        await theirs.apply(secret(namespace, "fine"), owner=local)
        await theirs.apply(secret(namespace, "loose"))
        owners = with_owner(child, obj).to_dict()["metadata"]["ownerReferences"]
        merge = {"metadata": {"ownerReferences": owners}}
        steps = [{"op": "add", "path": "/metadata/ownerReferences", "value": owners}]
        for name, write in {
            "apply": lambda: theirs.apply(child, owner=obj),
            "create": lambda: theirs.client.create(with_owner(child, obj)),
            "merge patch": lambda: theirs.client.patch(Secret, "loose", merge, namespace=namespace),
            "JSON patch": lambda: theirs.client.patch(
                Secret, "loose", steps, namespace=namespace, type="json"
            ),
            "at home": lambda: ctx.create_if_absent(child, owner=local),
        }.items():
            with pytest.raises(ValueError, match="cannot cross clusters") as caught:
                await write()
            errors[name] = caught.value

    await client.create(config_map("a", namespace))
    async with manager.running(client), manager.cluster("edge", edge):
        await eventually(lambda: len(errors) == 5)
    await named(edge, Secret, namespace, "fine", "loose")
    assert not (await edge.get(Secret, "loose", namespace=namespace)).owner_refs
    await named(client, Secret, namespace)


async def test_only_the_leader_works_in_added_clusters(client, edge, namespace):
    def replica(name):
        manager = Manager("fleet", namespace=namespace)

        @manager.controller(ConfigMap, each_cluster=True)
        async def reconcile(obj, ctx):
            await ctx.apply(secret(namespace, name))

        return manager

    await edge.create(config_map("a", namespace))
    election = LeaderElection(namespace=namespace, retry_period=0.2)
    first, second = replica("first"), replica("second")
    async with (
        first.cluster("edge", edge),
        second.cluster("edge", edge),
        AsyncExitStack() as leader,
    ):
        await leader.enter_async_context(first.running(client, leader_election=election))
        await named(edge, Secret, namespace, "first")
        async with second.running(client, leader_election=election):
            await eventually(lambda: not second.problems())
            await named(edge, Secret, namespace, "first")
            await leader.aclose()
            await named(edge, Secret, namespace, "first", "second")


async def test_what_cannot_be_added(client, edge, namespace):
    manager = hub(namespace)
    async with manager.cluster("edge", edge):
        for name in ("edge", "home"):
            with pytest.raises(ValueError, match=f"there is a cluster '{name}' already"):
                await manager.cluster(name, edge).__aenter__()


async def test_the_replicator_example(plane, client, edge, edge_proxy, namespace, tmp_path):
    original, where = {"replicator.example.com/role": "original"}, f"{namespace}-new"

    async def holds(**expected):
        async def check():
            found = await edge.list(ConfigMap, namespace=where)
            assert {each.name: each.data["key"] for each in found} == expected

        await eventually(check)

    async def put(client, name, value, labels=None):
        metadata = ObjectMeta(name=name, namespace=where, labels=labels)
        with suppress(NotFound):
            return await client.replace(ConfigMap(metadata=metadata, data={"key": value}))
        return await client.create(ConfigMap(metadata=metadata, data={"key": value}))

    (tmp_path / "edge.yaml").symlink_to(edge_proxy.kubeconfig)
    await client.create(Namespace(metadata=ObjectMeta(name=where)))
    await put(client, "private", "0")
    await put(client, "a", "1", original)
    command = ["env", f"MEMBERS={tmp_path}", *PYINFORMER, "run", EXAMPLES / "config_replicator.py"]
    process = await plane.spawn("replicator", [*command, f"--kubeconfig={plane.kubeconfig}"])
    try:
        await holds(a="1")
        await put(edge, "theirs", "kept")
        await put(client, "theirs", "2", original)
        await put(client, "a", "2", original)
        await put(client, "b", "2", original)
        await holds(a="2", b="2", theirs="kept")
        await edge.delete(ConfigMap, "b", namespace=where)
        await holds(a="2", b="2", theirs="kept")

        mend = edge_proxy.intercept(lambda _: True, refuse(503), times=None)
        await eventually(lambda: "is unavailable" in process.log.read_text())
        await client.delete(ConfigMap, "a", namespace=where)
        await client.delete(ConfigMap, "theirs", namespace=where)
        await put(client, "b", "no longer labelled")
        await put(client, "c", "3", original)
        mend()
        await holds(c="3", theirs="kept")
    finally:
        code = await process.stop(grace=30)
        print(process.log.read_text())
    assert code == 0


@pytest.mark.parametrize("ending", ["it returns", "it is removed"])
@pytest.mark.parametrize("trouble", ["down", "syncing"])
async def test_a_clean_up_that_misses_a_cluster_keeps_its_finalizer(
    client, edge, edge_proxy, proxied_edge, namespace, way, trouble, ending
):
    manager, reached, may_answer = Manager("hub", namespace=namespace), [], asyncio.Event()

    async def note(member):
        return member.cluster

    async def clean_up(obj, ctx):
        reached.append(set(await ctx.clusters.each(note)))

    @manager.controller(
        ConfigMap, remote_reads=[Secret], finalizer=Finalizer("example.com/copies", clean_up)
    )
    async def reconcile(obj, ctx): ...

    async def late(proxy, request):
        await may_answer.wait()
        return await proxy.forward(request)

    edge_proxy.intercept(lambda r: trouble == "down" or "/secrets" in r.path, late, None)
    held = {"metadata": {"finalizers": ["example.com/copies"]}}
    await client.create(config_map("c", namespace).merge(held))
    await client.delete(ConfigMap, "c", namespace=namespace)
    async with AsyncExitStack() as troubled, manager.cluster("well", edge):
        await troubled.enter_async_context(manager.cluster("edge", proxied_edge))
        async with manager.running(client, **way):
            await eventually(lambda: reached.count({"well"}) > 2)
            await named(client, ConfigMap, namespace, "c")
            if ending == "it returns":
                may_answer.set()
            else:
                await troubled.aclose()
            await named(client, ConfigMap, namespace)
    assert reached[-1] == ({"well", "edge"} if ending == "it returns" else {"well"})


async def test_a_reconcile_sees_one_set_of_clusters(client, edge, namespace):
    manager, seen, may_go_on = Manager("hub", namespace=namespace), [], asyncio.Event()

    @manager.controller(ConfigMap)
    async def reconcile(obj, ctx):
        seen.append((obj.name, set(ctx.clusters)))
        if obj.name == "slow":
            await may_go_on.wait()
            seen.append(("still", set(ctx.clusters)))

    await client.create(config_map("slow", namespace))
    await client.create(config_map("quick", namespace))
    async with manager.running(client):
        await eventually(lambda: ("slow", set()) in seen)
        async with manager.cluster("edge", edge):
            await eventually(lambda: ("quick", {"edge"}) in seen)
            may_go_on.set()
            await eventually(lambda: ("slow", {"edge"}) in seen)
    assert ("still", set()) in seen


@pytest.fixture
async def tenants(client, edge, namespace):
    """For each of two shards, a namespace in both clusters that has the ConfigMap `c`."""
    names = (f"{n}-{namespace}" for n in range(100))
    found = {
        range_of(name, 2): name for name in names if range_of(name, 2) == stable_hash(name) % 2
    }
    for name in found.values():
        for where in client, edge:
            await where.create(Namespace(metadata=ObjectMeta(name=name)))
            await where.create(config_map("c", name))
    return found


async def test_replicas_share_the_keys_of_added_clusters(client, edge, namespace, tenants):
    def replica():
        manager = Manager("fleet", namespaces=[*tenants.values()])
        manager.seen = {}

        @manager.controller(ConfigMap, each_cluster=True, remote_reads=[ConfigMap])
        async def reconcile(obj, ctx):
            at_home = ctx.clusters["home"].caches[ConfigMap]
            manager.seen[obj.namespace] = ctx, len(at_home)

        return manager

    a, b, sharding = replica(), replica(), Sharding(2, namespace=namespace, **TIMES)
    async with a.cluster("edge", edge), a.running(client, sharding=sharding):
        await eventually(lambda: len(a.seen) == 2)
        async with b.running(client, sharding=sharding), b.cluster("edge", edge):
            await eventually(lambda: b.seen)
            (kept,), (moved,) = ([tenants[shard] for shard in each.shards] for each in (a, b))
            ctx, stored_of_home = b.seen.pop(moved)
            assert (b.seen, stored_of_home) == ({}, 2)
            with pytest.raises(LookupError, match="another shard"):
                ctx.caches[ConfigMap].get(f"{kept}/c")
            late, _ = a.seen[moved]
            await eventually(lambda: [*late._services.stores[ConfigMap].keys()] == [f"{kept}/c"])
            for each in late, late.clusters["home"]:
                with pytest.raises(KubernetesError, match="no write is sent without shard"):
                    await each.client.create(secret(moved, "late"))
            a.seen.clear()
        await eventually(lambda: moved in a.seen)


@pytest.mark.parametrize("trouble", ["its watch lags", "it is down"])
async def test_a_shard_s_next_holder_repeats_nothing_in_an_added_cluster(
    client, edge, edge_proxy, proxied_edge, namespace, tenants, trouble
):
    def replica():
        manager = Manager("hub", namespaces=[*tenants.values()])
        manager.seen = {}

        @manager.controller(ConfigMap, remote_reads=[Secret])
        async def reconcile(obj, ctx):
            manager.seen[obj.namespace] = set(ctx.clusters)
            for theirs in ctx.clusters.values() if "go" in obj.data else ():
                if not theirs.caches[Secret].list(namespace=obj.namespace):
                    metadata = ObjectMeta(generate_name="once-", namespace=obj.namespace)
                    await theirs.client.create(Secret(metadata=metadata))

        return manager

    async def has_one_each():
        return all([len(await edge.list(Secret, namespace=n)) == 1 for n in tenants.values()])

    a, b, sharding = replica(), replica(), Sharding(2, namespace=namespace, **TIMES)
    async with b.cluster("edge", proxied_edge, timeout=30), b.running(client, sharding=sharding):
        async with a.cluster("edge", edge, timeout=30), a.running(client, sharding=sharding):
            await eventually(lambda: has_caught_up(a, 1) and has_caught_up(b, 1))
            moving = tenants[min(a.shards)]
            edge_proxy.pause_watches("secrets")
            for name in tenants.values():
                await client.patch(ConfigMap, "c", {"data": {"go": ""}}, namespace=name)
            await eventually(has_one_each)
            mend = edge_proxy.intercept(lambda _: trouble == "it is down", refuse(503), times=None)
            b.seen.pop(moving, None)
        # The shard is worked on at home at once, and in the cluster when its cache can be trusted.
        assert await eventually(lambda: moving in b.seen and [b.seen[moving]]) == [set()]
        mend()
        edge_proxy.resume_watches("secrets")
        await eventually(lambda: b.seen[moving] == {"edge"})
    assert await has_one_each()


async def test_a_shard_moves_only_after_its_work_in_an_added_cluster(
    client, edge, namespace, tenants
):
    running, overlaps, reached = set(), [], []

    def replica(work):
        manager = Manager("hub", namespaces=[*tenants.values()], shutdown_timeout=0.2)

        @manager.controller(ConfigMap)
        async def reconcile(obj, ctx):
            await ctx.clusters.each(work)

        return manager

    async def endless(theirs):
        running.add(theirs.key)
        try:
            await asyncio.Event().wait()
        finally:
            running.remove(theirs.key)

    async def alone(theirs):
        reached.append(theirs.key)
        overlaps.extend(running & {theirs.key})

    a, b, sharding = replica(endless), replica(alone), Sharding(2, namespace=namespace, **TIMES)
    async with a.cluster("edge", edge, timeout=30), a.running(client, sharding=sharding):
        await eventually(lambda: len(running) == 2)
        async with b.cluster("edge", edge, timeout=30), b.running(client, sharding=sharding):
            await eventually(lambda: reached)
            assert (len(running), overlaps) == (1, [])
        await eventually(lambda: len(running) == 2)
