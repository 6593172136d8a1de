"""After etcd is restored, informers and managers drop what it has undone, and work again."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from histories import History
from informing import agrees, lists, synced
from objects import config_map
from planes import running_plane
from pyinformer import Client, Finalizer, Manager
from pyinformer.api.core.v1 import ConfigMap, Secret, Service, ServiceAccount
from pyinformer.cache import continuity
from pyinformer.runtime import LeaderElection, Sharding
from pyinformer.testing import ControlPlaneError, FaultProxy, refuse
from waiting import eventually

# The Leases outlast the restore, so the same processes must recover.
TIMES = {"lease_duration": 300, "renew_deadline": 200, "retry_period": 0.5}


@pytest.fixture(scope="module")
def plane():
    with running_plane() as plane:
        yield plane


async def write(client, namespace, count):
    """Moves the server's revision on, in a kind that no test watches."""
    for _ in range(count):
        await client.create(ServiceAccount(metadata={"generateName": "a", "namespace": namespace}))


def operator(name, namespace, cleaned):
    """Keeps a Secret for each ConfigMap with its label."""
    manager = Manager(name, namespace=namespace)

    async def clean_up(config, ctx):
        if config.name == "precious" and not cleaned.is_blocked:
            cleaned.append(name)
        ctx.requeue_after(0.05)

    @manager.controller(
        ConfigMap,
        when=lambda old, new: name in (new or old).metadata.labels,
        owns=[Secret],
        finalizer=Finalizer(f"example.com/{name}", clean_up),
    )
    async def reconcile(config, ctx):
        secret = Secret(metadata={"name": f"{name}-{config.name}"}, string_data=config.data)
        await ctx.apply(secret, owner=config)

    return manager


class Cleaned(list):
    is_blocked = True


@pytest.mark.parametrize("bump_revision", [False, True], ids=["plain", "bumped"])
async def test_every_kind_of_manager_works_again(plane, client, namespace, bump_revision):
    labels, cleaned = dict.fromkeys(["lone", "leader", "standby", "sharded"], ""), Cleaned()
    election = LeaderElection(namespace=namespace, **TIMES)
    sharding = Sharding(4, by="name", namespace=namespace, **TIMES)

    async def has_secrets(**expected):
        wanted = {f"{m}-{name}": {"v": v.encode()} for m in labels for name, v in expected.items()}

        async def check():
            assert {
                s.name: s.data for s in await client.list(Secret, namespace=namespace)
            } == wanted

        await eventually(check)

    async with AsyncExitStack() as stack, AsyncExitStack() as predecessor:
        managers = []

        async def start(name, stack=stack, **options):
            managers.append(manager := operator(name, namespace, cleaned))
            await stack.enter_async_context(manager.running(client, **options))
            return manager

        await start("lone")
        await start("leader", leader_election=election)
        first = await start("standby", predecessor, leader_election=election)
        await eventually(lambda: first.is_leader)
        await start("standby", leader_election=election)
        replicas = [await start("sharded", sharding=sharding) for _ in range(2)]
        await eventually(lambda: [len(each.shards) for each in replicas] == [2, 2])
        for name in "precious", "changed":
            await client.create(config_map(name, namespace, labels, v="old"))
        await has_secrets(precious="old", changed="old")

        snapshot = await plane.snapshot()
        await write(client, namespace, 300)
        await client.patch(ConfigMap, "changed", {"data": {"v": "new"}}, namespace=namespace)
        await client.create(config_map("undone", namespace, labels, v="new"))
        await client.delete(ConfigMap, "precious", namespace=namespace)
        await has_secrets(precious="old", changed="new", undone="new")

        restore = asyncio.create_task(plane.restore(snapshot, bump_revision=bump_revision))
        await eventually(lambda: all(manager.problems() for manager in managers))
        cleaned.is_blocked = False
        await restore
        await predecessor.aclose()
        managers.remove(first)
        await client.create(config_map("after", namespace, labels, v="after"))
        await has_secrets(precious="old", changed="old", after="after")
        await eventually(lambda: not any(manager.problems() for manager in managers))
    assert cleaned == []


async def test_informers_that_were_cut_off_notice_whichever_way(plane, client, namespace):
    """None of them is answered until the restored server has passed the version that they hold."""
    async with (
        FaultProxy(plane) as proxy,
        Client.connect(kubeconfig=proxy.kubeconfig, qps=None) as proxied,
        AsyncExitStack() as stack,
    ):
        for name in "changed", "deleted", "quiet", "bookmarked":
            await client.create(config_map(name, namespace, {name: ""}))
        snapshot = await plane.snapshot()
        await write(client, namespace, 100)
        informers = [
            await stack.enter_async_context(synced(proxied, ConfigMap, namespace, selector=name))
            for name in ("changed", "deleted", "quiet", "created", "empty")
        ]
        # Its last change survives the restore, but a bookmark takes it into the lost history.
        hasty = synced(proxied, ConfigMap, namespace, selector="bookmarked", watch_timeout=4)
        informers.append(bookmarked := await stack.enter_async_context(hasty))
        histories = [History(informer) for informer in informers]
        await client.patch(ConfigMap, "changed", {"data": {"a": "b"}}, namespace=namespace)
        await client.delete(ConfigMap, "deleted", namespace=namespace)
        last = await client.create(config_map("created", namespace, {"created": ""}))
        await asyncio.wait_for(bookmarked.wait_for_version(last.resource_version), 30)
        for informer in informers:
            await agrees(informer, client)

        allow = proxy.intercept(lambda request: True, refuse(503), times=None)
        await plane.restore(snapshot)
        for name in "quiet", "empty", "bookmarked":
            await client.create(config_map(f"{name}-2", namespace, {name: ""}))
        await write(client, namespace, 150)
        assert all(informer.problem for informer in informers)
        allow()
        for informer, history in zip(informers, histories, strict=True):
            await agrees(informer, client)
            assert history.heard
        await eventually(lambda: not any(informer.problem for informer in informers))


async def test_a_version_that_is_given_out_again_does_not_pass_for_the_lost_change(
    plane, client, namespace
):
    """On a quiet server, the same object may well get the same version after a restore."""

    async def edit(name, text):
        return await client.patch(ConfigMap, name, {"data": {"v": text}}, namespace=namespace)

    async with (
        FaultProxy(plane) as proxy,
        Client.connect(kubeconfig=proxy.kubeconfig, qps=None) as proxied,
        AsyncExitStack() as stack,
    ):
        informers, heard = {}, {}
        for name in "changed", "deleted":
            await client.create(config_map(name, namespace, {name: ""}))
            informer = synced(proxied, ConfigMap, namespace, selector=name)
            informers[name] = await stack.enter_async_context(informer)
            informers[name].add_handler(
                on_add=lambda new: heard.update({new.name: new}),
                on_update=lambda _, new: heard.update({new.name: new}),
            )
        snapshot = await plane.snapshot()
        await write(client, namespace, 50)
        await edit("changed", "lost")
        await write(client, namespace, 10)
        await client.delete(ConfigMap, "deleted", namespace=namespace)
        for informer in informers.values():
            await agrees(informer, client)

        allow = proxy.intercept(lambda request: True, refuse(503), times=None)
        await plane.restore(snapshot)
        latest = {}
        for name, informer in informers.items():
            latest[name] = await edit(name, "new")
            while int(latest[name].resource_version) < informer.history.last_change.version:
                latest[name] = await edit(name, latest[name].resource_version)
        allow()
        await eventually(lambda: heard == latest)
        for name, informer in informers.items():
            assert informer.store.list() == [latest[name]]


@pytest.mark.parametrize("noticed_by", ["the next watch", "catch_up"])
async def test_a_cache_that_is_ahead_of_a_consistent_read_is_thrown_away(
    client, proxy, proxied, namespace, monkeypatch, caplog, noticed_by
):
    """This is what a process sees that was frozen during the restore, and so met no outage."""
    monkeypatch.setattr(continuity, "SILENCE_SECONDS", 0)
    await client.create(config_map("real", namespace))
    async with synced(proxied, ConfigMap, namespace) as informer:
        undone = {"metadata": {"resourceVersion": "1000000", "uid": "undone"}}
        await eventually(lambda: informer.reflector._is_following)
        informer.reflector.intake.take_events(
            [("ADDED", config_map("undone", namespace).merge(undone))]
        )
        waiting = asyncio.create_task(informer.wait_for_version("1000001"))
        if noticed_by == "catch_up":
            await informer.catch_up()
            assert informer.store.keys() == [f"{namespace}/real"]
        else:
            proxy.cut_watches()
        await agrees(informer, client)
        await waiting
    assert "history has changed" in caplog.text


@pytest.mark.parametrize("after_a_bookmark", [False, True])
async def test_an_outage_with_no_restore_costs_no_list(
    client, proxy, proxied, namespace, after_a_bookmark
):
    timeout = 4 if after_a_bookmark else 60
    async with synced(proxied, ConfigMap, namespace, watch_timeout=timeout) as informer:
        history = History(informer)
        await client.create(config_map("before", namespace))
        await agrees(informer, client)
        if after_a_bookmark:
            unseen = await client.create(config_map(namespace, "default"))
            await asyncio.wait_for(informer.wait_for_version(unseen.resource_version), 30)
        allow = proxy.intercept(lambda request: True, refuse(503), times=None)
        await eventually(lambda: proxy.cut_watches() or informer.history.is_suspect)
        await client.create(config_map("meanwhile", namespace))
        allow()
        await agrees(informer, client, history)
    assert history.heard == [("add", "before"), ("add", "meanwhile")]
    assert len(lists(proxy)) == 1


async def test_an_outage_that_a_balancer_hides_is_an_outage(
    client, proxy, proxied, namespace, monkeypatch
):
    """Otherwise one cache could be listed anew after a restore, and another still be trusted."""
    monkeypatch.setattr(continuity, "SILENCE_SECONDS", 0.1)
    is_back = asyncio.Event()

    async def keep_waiting(proxy, request):
        await is_back.wait()
        return await proxy.forward(request)

    async with synced(proxied, ConfigMap, namespace) as informer:
        await client.create(config_map("before", namespace))
        await agrees(informer, client)
        proxy.intercept(lambda request: True, keep_waiting, times=None)
        proxy.cut_watches()
        await eventually(lambda: informer.history.is_suspect)
        is_back.set()
        await eventually(lambda: not informer.history.is_suspect)
    assert len(lists(proxy)) == 1


async def test_no_work_is_done_on_a_cache_that_may_be_ahead(client, proxy, proxied, namespace):
    manager, seen = Manager("test", namespace=namespace), []

    @manager.controller(ConfigMap, reads=[Secret])
    async def reconcile(config, ctx):
        manager.ctx = ctx
        seen.append(config.name)

    @manager.controller(ServiceAccount)
    async def unaffected(account, ctx):
        seen.append("account")

    await client.create(config_map("before", namespace))
    async with manager.running(proxied):
        await eventually(lambda: seen)
        allow = proxy.intercept(lambda r: r.path.endswith("/secrets"), refuse(503), times=None)
        await eventually(lambda: proxy.cut_watches() or "503" in "".join(manager.problems()))
        await client.create(config_map("meanwhile", namespace))
        await eventually(lambda: f"{namespace}/meanwhile" in manager.caches[ConfigMap])
        await write(client, namespace, 1)
        await eventually(lambda: "account" in seen)
        with pytest.raises(Exception, match="no write is sent until the cache of v1 Secret"):
            await manager.ctx.client.delete(ConfigMap, "before", namespace=namespace)
        assert "meanwhile" not in seen
        allow()
        await eventually(lambda: "meanwhile" in seen)


async def test_a_file_that_is_no_snapshot_changes_nothing(plane, client, tmp_path):
    with pytest.raises(ControlPlaneError, match=r"failed: .*absent\.db"):
        await plane.restore(tmp_path / "absent.db")
    assert await client.list(Service, namespace="default")
