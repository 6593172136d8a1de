"""The node controllers, when a watch stalls or a reply is lost."""

import asyncio
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from ipaddress import ip_network
from itertools import count

import pytest

from kcm_controllers.nodes.nodeipam import CidrSet, NodeIPAMController
from kcm_controllers.nodes.nodelifecycle import (
    ClusterHealth,
    EvictionLimits,
    NodeLifecycleController,
    NodeMonitor,
    SilentNodeController,
)
from kcm_controllers.nodes.taint_eviction import TaintEvictionController
from node_driver import NOT_READY, PREFIX, UNREACHABLE, Fleet, taint, toleration
from owning import Objects, asks, repeated
from pyinformer import Manager
from pyinformer.api.coordination.v1 import Lease
from pyinformer.api.core.v1 import Node, Pod
from pyinformer.runtime import CacheFilter
from pyinformer.testing import hang, lose_reply, refuse
from sandbox import becomes, stays
from stale_caches import list_behind
from stranded_pods import with_status
from waiting import eventually


@pytest.fixture
async def fleet(client, namespace):
    fleet = Fleet(client, namespace)
    yield fleet
    await client.delete_collection(Node, selector=fleet.selector)
    await client.delete_collection(Pod, namespace=namespace, grace_period_seconds=0)


@pytest.fixture
def names(namespace):
    return [f"{namespace}-{letter}" for letter in "abc"]


@pytest.fixture
def running(fleet, proxied):
    @asynccontextmanager
    async def running(*parts):
        nodes = CacheFilter(Node, selector=fleet.selector)
        manager = Manager(
            "kcm", caches=[nodes, CacheFilter(Pod, namespace=fleet.namespace)], report_errors=False
        )
        for part in parts:
            manager.add(part)
        async with manager.running(proxied):
            await manager.wait_for_sync()
            yield manager

    return running


def lifecycle(grace, rate=100):
    health = ClusterHealth(grace, grace, EvictionLimits(rate))
    return NodeLifecycleController(health), SilentNodeController(health), NodeMonitor(health, 0.05)


def ipam(network):
    return NodeIPAMController([CidrSet(ip_network(network), 24)])


def writes(proxy):
    return [it for it in proxy.requests if it.method != "GET" and "/events" not in it.path]


async def ready_pod(fleet, name, node):
    ready = [{"type": "Ready", "status": "True"}]
    pod = await fleet.place(name, node)
    return await with_status(Objects(fleet.client, fleet.namespace), pod, conditions=ready)


@pytest.mark.parametrize("stalled", ["leases", "nodes"])
async def test_a_stalled_watch_kills_no_node(fleet, names, proxy, running, caplog, stalled):
    for name in names[:2]:
        await fleet.add(name, ready="True")
        await fleet.set_taints(name)
    moments = (datetime(year, 1, 1, tzinfo=UTC) for year in count(2000))

    async def beat_first(proxy, request):
        """However slow the machine, the server has a heartbeat from just before each check."""
        for name in names[:2]:
            if stalled == "leases":
                await fleet.renew(name, next(moments))
            else:
                await fleet.report(name, next(moments), Ready="True")
        return await proxy.forward(request)

    checks = asks("GET", "/kube-node-lease/leases")
    fall_silent = proxy.intercept(checks, beat_first, None)
    async with running(*lifecycle(grace=0.4)):
        proxy.pause_watches(stalled)
        await repeated(proxy, checks)
        assert ("cannot tell whether 2 nodes are silent" in caplog.text) == (stalled == "leases")
        assert "no node is ready" not in caplog.text
        assert writes(proxy) == []
        fall_silent()
        proxy.resume_watches(stalled)
        await becomes(lambda: fleet.readiness(names[0]), "Unknown")


async def test_no_node_dies_while_leases_cannot_be_listed(fleet, names, proxy, running):
    await fleet.add(names[0], ready="True")
    checks = asks("GET", "/kube-node-lease/leases")
    mend = proxy.intercept(checks, refuse(503), None)
    async with running(*lifecycle(grace=0.2)):
        await repeated(proxy, checks)
        assert await fleet.readiness(names[0]) == "True"
        mend()
        await becomes(lambda: fleet.readiness(names[0]), "Unknown")


async def test_a_list_of_leases_that_hangs_is_sent_again(fleet, names, proxy, running, caplog):
    await fleet.add(names[0], ready="True")
    proxy.intercept(asks("GET", "/kube-node-lease/leases"), hang)
    async with running(*lifecycle(grace=3)):
        await becomes(lambda: fleet.readiness(names[0]), "Unknown")
    assert "cannot tell" not in caplog.text


async def test_a_taint_that_hangs_holds_up_no_other_zone(fleet, names, proxy, running):
    healthy, stuck, other = names
    await fleet.add(healthy, ready="True")
    await fleet.add(stuck, ready="False", labels={"topology.kubernetes.io/zone": "far"})
    proxy.intercept(is_stuck := asks("PATCH", stuck), hang)
    async with running(*lifecycle(grace=600)):
        await eventually(lambda: any(map(is_stuck, proxy.requests)))
        await fleet.add(other, ready="False")
        await fleet.gets_taints(other, NOT_READY)
        assert sum(map(is_stuck, proxy.requests)) == 1


async def test_a_pod_that_changed_unseen_still_becomes_unready(fleet, names, proxy, running):
    await fleet.add(names[0], ready="True")
    await ready_pod(fleet, "busy", names[0])
    list_behind(proxy, fleet.client, Pod)
    async with running(*lifecycle(grace=0.2)):
        await becomes(lambda: fleet.pod_readiness("busy"), "False")


async def test_a_heartbeat_in_the_year_0_stops_nothing(fleet, names, running):
    await fleet.add(names[0])
    await fleet.report(names[0], "0000-06-01T00:00:00Z", Ready="True")
    await fleet.add(names[1], ready="True")
    await fleet.renew(names[1])
    patch = {"spec": {"renewTime": "0000-06-01T00:00:00.000000Z"}}
    await fleet.client.patch(Lease, names[1], patch, namespace="kube-node-lease")
    async with running(*lifecycle(grace=0.2)):
        for name in names[:2]:
            await becomes(lambda name=name: fleet.readiness(name), "Unknown")


async def test_a_node_that_has_recovered_unseen_is_not_tainted(fleet, names, proxy, running):
    healthy, first, second = names
    for name in names:
        await fleet.add(name, ready="True" if name == healthy else "False")
    reads, asked, answer = asks("GET", f"/nodes/{first}"), asyncio.Event(), asyncio.Event()

    async def hold(proxy, request):
        asked.set()
        await answer.wait()
        return await proxy.forward(request)

    proxy.intercept(reads, hold)
    async with running(*lifecycle(grace=600, rate=0.001)):
        await asked.wait()
        proxy.pause_watches("nodes")
        await fleet.report(first, Ready="True")
        answer.set()
        await fleet.gets_taints(second, NOT_READY)  # With the turn that the first did not use.
        assert await fleet.taints(first) == {"not-ready:NoSchedule"}


async def test_a_new_leader_keeps_the_taints_of_a_dead_node(fleet, names, proxy, running):
    await fleet.add(names[0], ready="True")
    await fleet.add(names[1], ready="Unknown")
    await fleet.set_taints(names[1], *(PREFIX + each for each in UNREACHABLE))
    before = await fleet.get(names[1])
    async with running(*lifecycle(grace=600)):
        await fleet.gets_taints(names[0], set())
        await stays(lambda: fleet.get(names[1]), before, 0.4)


async def test_a_new_leader_lifts_the_taints_of_a_small_unhealthy_zone(fleet, names, running):
    await fleet.add(f"{fleet.namespace}-healthy", ready="True")
    for name in names:
        await fleet.add(name, ready="Unknown")
        await fleet.set_taints(name, *(PREFIX + each for each in UNREACHABLE))
    async with running(*lifecycle(grace=600)):
        for name in names:
            await fleet.gets_taints(name, {"unreachable:NoSchedule"})


async def test_a_new_node_s_taint_does_not_wait_for_dead_nodes_pods(fleet, proxy, running):
    held, answer = [], asyncio.Event()

    async def hold(proxy, request):
        held.append(request)
        await answer.wait()
        return await proxy.forward(request)

    for number in range(9):
        await fleet.add(f"{fleet.namespace}-{number}", ready="True")
        await ready_pod(fleet, f"p{number}", f"{fleet.namespace}-{number}")
    proxy.intercept(lambda r: r.method == "PUT" and "/pods/" in r.path, hold, None)
    async with running(*lifecycle(grace=0.2)):
        await eventually(lambda: len(held) >= 8)
        await fleet.add(fleet.namespace, ready="True")
        await fleet.gets_taints(fleet.namespace, set())
        answer.set()


async def test_pods_become_unready_despite_refusals_and_lag(fleet, names, proxy, running):
    await fleet.add(names[0], ready="True")
    for name in "refused", "plain":
        await ready_pod(fleet, name, names[0])
    proxy.intercept(asks("PATCH", f"/nodes/{names[0]}"), refuse(403), None)
    mend = proxy.intercept(asks("PUT", "/pods/refused/status"), refuse(500), None)
    async with running(*lifecycle(grace=0.2)):
        await becomes(lambda: fleet.pod_readiness("plain"), "False")
        mend()
        await ready_pod(fleet, "late", names[0])
        for name in "refused", "late":
            await becomes(lambda name=name: fleet.pod_readiness(name), "False")


async def test_a_taint_that_is_gone_from_the_server_evicts_nothing(fleet, names, proxy, running):
    await fleet.add(names[0], taints=[taint("a:NoExecute")])
    async with running(TaintEvictionController()):
        proxy.pause_watches("nodes")
        await fleet.set_taints(names[0])
        pod = await fleet.place("p", names[0])
        await eventually(lambda: any(map(asks("GET", f"/nodes/{names[0]}"), proxy.requests)))
        proxy.resume_watches("nodes")
        await eventually(lambda: fleet.events(pod))
        assert writes(proxy) == []


async def test_a_pod_that_changed_unseen_is_not_evicted(fleet, names, proxy, running):
    await fleet.add(names[0])
    amended = await fleet.place("amended", names[0])
    postponed = await fleet.place("postponed", names[0])
    await fleet.place("reborn", names[0])
    await fleet.place("ages", names[0], toleration("a", 2**63 - 1))
    async with running(TaintEvictionController()):
        proxy.pause_watches("pods")
        for pod, seconds in (amended, None), (postponed, 3600):
            patch = {"spec": {"tolerations": [*pod.spec.tolerations, toleration("a", seconds)]}}
            await fleet.client.patch(Pod, pod.name, patch, namespace=fleet.namespace)
        await fleet.client.delete(Pod, "reborn", namespace=fleet.namespace, grace_period_seconds=0)
        await fleet.place("reborn", names[1])
        await fleet.set_taints(names[0], "a:NoExecute")
        await eventually(lambda: len(writes(proxy)) >= 3)
        proxy.resume_watches("pods")
        await fleet.place("marker", names[0])
        await becomes(lambda: fleet.is_evicted("marker"), True)
    for name in "amended", "postponed", "reborn", "ages":
        pod = await fleet.pod(name)
        assert (pod.metadata.deletion_timestamp, pod.status.conditions) == (None, ())


async def test_pods_on_healthy_nodes_are_never_queued(fleet, names, running, proxy):
    await fleet.add(names[0], ready="True")
    await fleet.add(names[1], ready="True", taints=[taint("a:NoExecute")])
    proxy.intercept(asks("DELETE", "/pods/marker"), refuse(500))
    evictor, seen = TaintEvictionController(), set()
    reconcile = evictor.reconcile
    evictor.reconcile = lambda pod, ctx: seen.add(pod.name) or reconcile(pod, ctx)
    async with running(evictor):
        await ready_pod(fleet, "healthy", names[0])
        await fleet.place("marker", names[1])
        await becomes(lambda: fleet.is_evicted("marker"), True)
    assert seen == {"marker"}


async def test_a_block_whose_reply_is_lost_is_given_to_no_other(fleet, names, proxy, running):
    lost, other, last = names
    for name in lost, other:
        await fleet.add(name)

    async def unseen_and_unanswered(proxy, request):
        proxy.pause_watches("nodes")
        return await lose_reply(proxy, request)

    proxy.intercept(asks("PATCH", lost), unseen_and_unanswered)
    mend = proxy.intercept(asks("PATCH", other), refuse(500), None)
    await fleet.add(last)
    async with running(ipam("10.1.0.0/23")):
        await fleet.gets_cidrs(lost, "10.1.0.0/24")
        message = f"Node {last} status is now: CIDRNotAvailable"
        event = "cidrAllocator", "Normal", "CIDRNotAvailable", message
        await fleet.gets_event(await fleet.get(last), *event)
        proxy.resume_watches("nodes")
        await fleet.edit(last, metadata={"annotations": {"try": "again"}})
        mend()
        await fleet.gets_cidrs(other, "10.1.1.0/24")
        assert await fleet.cidrs(last) == []
        await fleet.client.delete(Node, lost)
        await fleet.gets_cidrs(last, "10.1.0.0/24")


async def test_a_block_that_was_refused_goes_to_the_next_node(fleet, names, proxy, running):
    refused, other = names[:2]
    proxy.intercept(asks("PATCH", refused), refuse(403), None)
    await fleet.add(refused)
    async with running(ipam("10.1.0.0/24")):
        await repeated(proxy, asks("PATCH", refused))
        await fleet.add(other)
        await fleet.gets_cidrs(other, "10.1.0.0/24")


async def test_a_delayed_write_misses_a_new_node_of_the_same_name(fleet, names, proxy, running):
    name, heir = names[:2]
    asked, answer = asyncio.Event(), asyncio.Event()

    async def hold(proxy, request):
        asked.set()
        await answer.wait()
        return await proxy.forward(request)

    proxy.intercept(asks("PATCH", name), hold)
    await fleet.add(name)
    async with running(ipam("10.1.0.0/24")):
        await asked.wait()
        await fleet.client.delete(Node, name)
        await fleet.add(heir)
        await fleet.gets_cidrs(heir, "10.1.0.0/24")
        reborn = await fleet.add(name)
        answer.set()

        async def reasons():
            return {event[2] for event in await fleet.events(reborn)}

        await becomes(reasons, {"CIDRAssignmentFailed", "CIDRNotAvailable"})
        assert await fleet.cidrs(name) == []


async def test_nothing_is_given_out_if_the_range_looks_mistaken(fleet, names, running, caplog):
    await fleet.add(names[0], podCIDR="10.2.0.0/24")
    await fleet.add(names[1])
    async with running(ipam("10.1.0.0/16")):
        await eventually(lambda: "has 10.2.0.0/24, outside --cluster-cidr" in caplog.text)
        assert await fleet.cidrs(names[1]) == []
        await fleet.client.delete(Node, names[0])
        await fleet.gets_cidrs(names[1], "10.1.0.0/24")
