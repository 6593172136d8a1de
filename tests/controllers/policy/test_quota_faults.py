"""The quota controller on the real server, with caches that lag or fail."""

import asyncio
from contextlib import asynccontextmanager
from functools import partial

import pytest

from kcm_controllers.policy.resourcequota import ResourceQuotaController, recount
from objects import config_map
from policy_objects import quota
from pyinformer import Manager
from pyinformer.api.core.v1 import ResourceQuota
from pyinformer.testing import refuse
from sandbox import Sandbox, becomes, stays
from waiting import eventually
from workloads import bare_pod


@pytest.fixture
async def ns(client, namespace, plane):
    yield Sandbox(client, namespace, plane, None)
    await client.delete_collection(ResourceQuota, namespace=namespace)


@asynccontextmanager
async def running(client, **options):
    manager = Manager("kcm")
    manager.add(ResourceQuotaController(**options))
    async with manager.running(client):
        yield


async def used(ns, obj):
    return (await ns.get(obj)).status.to_dict().get("used", {})


async def test_a_kind_that_cannot_be_listed_is_unknown_and_holds_up_nothing(ns, proxy, proxied):
    allow = proxy.intercept(lambda r: r.path.endswith("/secrets"), refuse(403), times=None)
    limit = await ns.create(quota("q", {"secrets": "1", "configmaps": "1"}))
    async with running(proxied):
        await becomes(partial(used, ns, limit), {"configmaps": "0"})
        await stays(partial(used, ns, limit), {"configmaps": "0"})
        allow()
        await becomes(partial(used, ns, limit), {"configmaps": "0", "secrets": "0"})
    assert not any(r.path.endswith(("/deployments", "/services")) for r in proxy.requests)


async def test_a_lagging_cache_does_not_undo_a_charge(ns, proxy, proxied):
    limit = await ns.create(quota("q", {"configmaps": "9"}))
    async with running(proxied, quiet=0.05):
        await becomes(partial(used, ns, limit), {"configmaps": "0"})
        proxy.pause_watches("configmaps")
        await ns.create(config_map("a", ns.name))
        await ns.patch(limit, status={"used": {"configmaps": "2"}})  # One create then failed.
        path = f"{ns.name}/configmaps"
        await eventually(lambda: any(r.path.endswith(path) for r in proxy.requests))
        await stays(partial(used, ns, limit), {"configmaps": "2"})
        proxy.resume_watches("configmaps")
        await becomes(partial(used, ns, limit), {"configmaps": "1"})


async def test_a_deletion_frees_quota_without_a_list(ns, proxy, proxied):
    first, _ = [await ns.create(config_map(name, ns.name)) for name in "ab"]
    limit = await ns.create(quota("q", {"configmaps": "9"}))
    async with running(proxied):
        await becomes(partial(used, ns, limit), {"configmaps": "2"})
        proxy.intercept(lambda r: r.path.endswith(f"{ns.name}/configmaps"), refuse(503), times=None)
        proxy.intercept(lambda r: r.method == "PUT", refuse(409))
        await ns.delete(first)
        await becomes(partial(used, ns, limit), {"configmaps": "1"})


async def test_a_namespace_whose_writes_hang_leaves_workers_for_others(ns, proxy, proxied, plane):
    async def hang(proxy, request):
        await released.wait()
        return await proxy.forward(request)

    def is_ours(request):
        return request.method == "PUT" and ns.name in request.path.split("/")[:5]

    released, elsewhere = asyncio.Event(), Sandbox(ns.client, "default", plane, None)
    limits = [await ns.create(quota(f"q{n}", {"services": "9"})) for n in range(12)]
    proxy.intercept(is_ours, hang, times=None)
    async with running(proxied):
        await eventually(lambda: sum(map(is_ours, proxy.requests)) >= 5)
        other = await elsewhere.create(quota(ns.name, {"services": "9"}))
        await eventually(partial(used, elsewhere, other))
        await elsewhere.delete(other)
        released.set()
        for limit in limits:
            await becomes(partial(used, ns, limit), {"services": "0"})


async def test_a_quota_on_very_many_kinds_follows_those_that_exist(ns, client):
    hard = {f"count/kind{n}.example.com": "1" for n in range(500)} | {"configmaps": "9"}
    first = await ns.create(config_map("a", ns.name))
    limit = await ns.create(quota("q", hard))
    async with running(client):
        await becomes(partial(used, ns, limit), {"configmaps": "1"})
        await ns.delete(first)
        await becomes(partial(used, ns, limit), {"configmaps": "0"})


async def test_a_pod_on_a_lost_node_is_written_off_in_time(ns, client):
    pod = await ns.create(bare_pod("a", nodeName="lost"))
    limit = await ns.create(quota("q", {"pods": "1"}))
    async with running(client, quiet=600):
        await becomes(partial(used, ns, limit), {"pods": "1"})
        await ns.delete(pod, grace_period_seconds=1)
        await becomes(partial(used, ns, limit), {"pods": "0"})
    await ns.delete(pod, grace_period_seconds=0)


async def test_pods_without_a_quota_are_not_looked_at(ns, client, plane, monkeypatch):
    seen, charges = set(), recount.charges
    monkeypatch.setattr(recount, "charges", lambda o, *more: seen.add(o.key) or charges(o, *more))
    elsewhere = Sandbox(client, "default", plane, None)
    free, limited = await elsewhere.create(bare_pod(ns.name)), await ns.create(bare_pod("a"))
    limit = await ns.create(quota("q", {"pods": "1"}))
    async with running(client):
        await becomes(partial(used, ns, limit), {"pods": "1"})
        await elsewhere.patch(free, status={"phase": "Failed"})
        await elsewhere.delete(free)
        await ns.patch(limited, status={"phase": "Failed"})
        await becomes(partial(used, ns, limit), {"pods": "0"})
    assert seen == {limited.key}
