"""Pod CIDRs, and a hand-over of all four node controllers."""

import asyncio

import pytest

from node_driver import toleration
from pyinformer.api.core.v1 import Event, Node, Pod
from pyinformer.testing import SimulatedNodes
from sandbox import becomes, stays
from waiting import eventually

DUAL_STACK = [
    "--allocate-node-cidrs",
    "--cluster-cidr=fd00:10::/56,10.8.0.0/22",
    "--service-cluster-ip-range=10.8.0.128/25,fd00:10::/63",
    "--node-cidr-mask-size-ipv4=24",
]


@pytest.fixture(autouse=True)
def _manager_stays_sound():
    """In place of the usual one: these tests start their own managers, and check each."""


async def test_blocks_go_round_the_services_run_out_and_come_back(fleet, managers, pytestconfig):
    managed = await managers.switch_to(pytestconfig.getoption("manager"), ["nodeipam"], DUAL_STACK)
    await fleet.add("first", finalizers=["example.com/hold"])
    await fleet.gets_cidrs("first", "fd00:10:0:2::/64", "10.8.1.0/24")
    assert (await fleet.get("first")).spec.pod_cidr == "fd00:10:0:2::/64"
    own = ["fd00:10:0:3::/64", "10.8.2.64/26"]
    await fleet.add("own", podCIDR=own[0], podCIDRs=own)
    await asyncio.sleep(0.3)  # The Go binary's workers may take two new nodes in either order.
    await fleet.add("second")
    await fleet.gets_cidrs("second", "fd00:10:0:4::/64", "10.8.3.0/24")

    await fleet.client.delete(Node, "first")
    late = await fleet.add("late")
    message = "Node late status is now: CIDRNotAvailable"
    await fleet.gets_event(late, "cidrAllocator", "Normal", "CIDRNotAvailable", message)
    await stays(lambda: fleet.cidrs("late"), [])
    await fleet.edit("first", metadata={"finalizers": None})
    assert (await eventually(lambda: fleet.cidrs("late")))[1] == "10.8.1.0/24"
    assert await fleet.cidrs("own") == own
    assert managed.take_problems() == []


async def test_a_hand_over_changes_nothing_on_healthy_nodes(fleet, managers, pytestconfig):
    controllers = ["nodeipam", "nodelifecycle", "taint-eviction-controller", "ttl"]
    flags = ["--allocate-node-cidrs=true", "--cluster-cidr=10.9.0.0/16"]
    flags += ["--node-monitor-period=200ms", "--node-monitor-grace-period=4s"]
    first = pytestconfig.getoption("manager")
    other = "go" if first == "kcm" else "kcm"
    client = fleet.client

    async def everything():
        found = [*await client.list(Node), *await client.list(Pod)]
        return {each.name: each.resource_version for each in found}

    async def registrations():
        about = {"reason": "RegisteredNode", "involvedObject.name": "node-1"}
        return len(await client.list(Event, field_selector=about))

    async def is_complete(name):
        node = await fleet.get(name)
        labels, annotations = node.metadata.labels, node.metadata.annotations
        return node.spec.pod_cidrs and annotations and "beta.kubernetes.io/os" in labels

    await managers.stop()
    async with SimulatedNodes(client, 2, lift_taint=False, heartbeat_interval=0.4):
        await fleet.set_taints("node-2", "a:NoExecute", "b:NoSchedule")
        await fleet.edit("node-2", spec={"unschedulable": True})
        await fleet.place("plain", "node-1")
        await fleet.place("tolerant", "node-2", toleration("a", 600))
        managed = await managers.switch_to(first, controllers, flags)
        await fleet.gets_taints("node-1", set())
        await fleet.gets_taints(
            "node-2", {"a:NoExecute", "b:NoSchedule", "unschedulable:NoSchedule"}
        )
        for node, pod in ("node-1", "plain"), ("node-2", "tolerant"):
            await eventually(lambda node=node: is_complete(node))
            await becomes(lambda pod=pod: fleet.pod_readiness(pod), "True")
        await becomes(registrations, 1)
        before = await everything()

        for turn, implementation in enumerate([other, first], 2):
            assert managed.take_problems() == []
            managed = await managers.switch_to(implementation, controllers, flags)
            await becomes(registrations, turn)
            await stays(everything, before, 4.5 if implementation == "kcm" else 1)
            assert [write for write in managed.writes(None) if "nodes" in write[2]] == []

            name = f"joined-{turn}"
            await fleet.add(name)
            (given,) = await eventually(lambda name=name: fleet.cidrs(name))
            assert given == "10.9.2.0/24"
            await client.delete(Node, name)
        assert managed.take_problems() == []
