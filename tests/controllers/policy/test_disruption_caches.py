"""The disruption controller on the real server, with no help from pod events."""

from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from prometheus_client import generate_latest

from autoscaling import clear_away, running
from kcm_controllers.policy.disruption import DisruptionController
from policy_objects import budget
from pyinformer import Manager
from pyinformer.api.apps.v1 import ReplicaSet
from pyinformer.api.core.v1 import Pod
from pyinformer.api.policy.v1 import Eviction, PodDisruptionBudget
from replies import status_body
from sandbox import Sandbox, becomes, stays
from waiting import eventually
from workloads import bare_pod, controlled_by, replica_set, with_metadata


@pytest.fixture
async def ns(client, namespace, plane):
    ns = Sandbox(client, namespace, plane, None)
    owner = await ns.create(replica_set(2))
    for name in "ab":
        pod = await ns.create(with_metadata(bare_pod(name), ownerReferences=controlled_by(owner)))
        await ns.patch(pod, status=running())
    yield ns
    await clear_away(ns, PodDisruptionBudget, ReplicaSet)


@asynccontextmanager
async def one_may_go(ns, client):
    """Gives a function that reads the evictions allowed, and the pods whose are under way."""

    async def read():
        status = (await ns.get(pdb)).status
        return status.disruptions_allowed, list(status.disrupted_pods)

    pdb = await ns.create(budget(maxUnavailable=1))
    manager = Manager("kcm")
    manager.add(DisruptionController())
    async with manager.running(client):
        await becomes(read, (1, []))
        yield read


async def test_a_lagging_cache_does_not_grant_an_eviction_twice(ns, proxy, proxied):
    async with one_may_go(ns, proxied) as read:
        proxy.pause_watches("pods")
        target = ns.client.subresource(Pod, "a", "eviction", namespace=ns.name)
        await target.create(Eviction(metadata={"name": "a"}))
        await stays(read, (0, ["a"]))
        proxy.resume_watches("pods")
        await becomes(read, (0, []))


async def test_an_owner_that_wants_more_pods_than_it_gets_uses_up_the_budget(ns, client):
    async with one_may_go(ns, client) as read:
        await ns.scale(replica_set(2), 3)
        await becomes(read, (0, []))


async def test_a_failure_that_is_worded_anew_each_time_waits_for_its_retry(ns, proxy, proxied):
    async def fail(proxy, request):
        tries.append(request)
        return web.json_response(
            {**status_body(403, ""), "message": f"try {len(tries)}"}, status=403
        )

    async def is_at_rest():
        return len(tries) < 5

    tries, manager = [], Manager("kcm")
    proxy.intercept(lambda request: request.path.endswith("/scale"), fail, times=None)
    await ns.delete(replica_set(2))
    pdb = await ns.create(budget(maxUnavailable=1))
    manager.add(DisruptionController())
    async with manager.running(proxied):
        events = await eventually(lambda: ns.events(pdb))
        await stays(is_at_rest, True, seconds=0.6)
    assert {source for source, *_ in events} == {"controllermanager"}
    assert b'controller="disruption-controller"' in generate_latest(manager.metrics)


async def test_a_status_that_the_server_refuses_allows_no_eviction(ns, client):
    async with one_may_go(ns, client) as read:
        vast = await ns.create(with_metadata(replica_set(2**31 - 1), name="vast"))
        await ns.create(with_metadata(bare_pod("c"), ownerReferences=controlled_by(vast)))
        await becomes(read, (0, []))  # The sum of the sizes does not fit in the status.
        assert (await ns.condition(budget(), "DisruptionAllowed"))[1] == "SyncFailed"


async def test_an_eviction_dated_at_the_end_of_time_is_awaited(ns, client):
    async with one_may_go(ns, client) as read:
        await ns.patch(budget(), status={"disruptedPods": {"a": "9999-12-31T23:59:59Z"}})
        await becomes(read, (0, ["a"]))
