from ipaddress import ip_address

import pytest

from objects import pod
from pyinformer import SharedInformerFactory
from pyinformer.api import find_condition
from pyinformer.api.coordination.v1 import Lease
from pyinformer.api.core.v1 import Node, Pod
from pyinformer.client import ApiError
from pyinformer.testing import PodBehaviour, SimulatedNodes
from pyinformer.testing.control_plane import egress
from pyinformer.testing.kubelet.node_status import NODE_NETWORK
from waiting import consistently, eventually


@pytest.fixture
async def nodes(client, namespace):
    async with SimulatedNodes(client, 1, prefix=namespace) as nodes:
        yield nodes


@pytest.fixture
async def state(client, namespace):
    """A pod's phase and whether it is ready; None if it is gone."""
    async with SharedInformerFactory(client) as informers:
        store = informers.informer(Pod, namespace=namespace).store

        def read(name="p"):
            if (found := store.get(f"{namespace}/{name}")) is None:
                return None
            ready = find_condition(found.status.conditions, "Ready")
            return found.status.phase, ready is not None and ready.status == "True"

        yield read


@pytest.mark.parametrize("lift_taint", [True, False])
async def test_nodes_are_ready_and_send_heartbeats(client, namespace, lift_taint):
    async with SimulatedNodes(client, 2, prefix=namespace, lift_taint=lift_taint) as nodes:
        node = await client.get(Node, nodes.names[1])
        assert find_condition(node.status.conditions, "Ready").status == "True"
        assert bool(node.spec.taints) is not lift_taint
        await eventually(lambda: client.list(Lease, field_selector={"metadata.name": node.name}))


@pytest.mark.parametrize(
    ("behaviour", "policy", "outcome"),
    [
        (PodBehaviour(), "Always", ("Running", True)),
        (PodBehaviour(start_after=0.1, ready_after=0.3), "Always", ("Running", True)),
        (PodBehaviour(start_after=None), "Always", ("Pending", False)),
        (PodBehaviour(ready_after=None), "Always", ("Running", False)),
        (PodBehaviour(exit_after=0.1), "OnFailure", ("Succeeded", False)),
        (PodBehaviour(exit_after=0, exit_code=3), "Never", ("Failed", False)),
        (PodBehaviour(exit_after=0, exit_code=3), "OnFailure", ("Running", False)),
        (PodBehaviour(fail_after=0), "Always", ("Failed", False)),
        (PodBehaviour(fail_after=0.3), "Always", ("Failed", False)),
    ],
)
async def test_a_pod_fares_as_asked(client, namespace, nodes, state, behaviour, policy, outcome):
    nodes.behave(behaviour, image="app:1")
    await client.create(pod("p", namespace, node_name=nodes.names[0], restart_policy=policy))
    await eventually(lambda: state() == outcome)
    await consistently(lambda: state() == outcome, 0.3)


async def test_a_later_rule_changes_the_pods_that_it_matches(client, namespace, nodes, state):
    for name in "p", "q":
        await client.create(pod(name, namespace, node_name=nodes.names[0]))
    await eventually(lambda: state("p") == state("q") == ("Running", True))
    assert len({each.status.pod_ip for each in await client.list(Pod, namespace=namespace)}) == 2
    nodes.behave(PodBehaviour(ready_after=None, stop_after=None), name="p")
    await eventually(lambda: state("p") == ("Running", False))
    assert state("q") == ("Running", True)
    await client.delete_collection(Pod, namespace=namespace)
    await eventually(lambda: state("q") is None)
    await consistently(state, 0.3)
    nodes.behave(PodBehaviour())
    await eventually(lambda: state("p") is None)


async def test_a_node_that_is_switched_off_does_nothing_until_it_is_on(client, namespace, state):
    async def renewed(name):
        found = await client.list(Lease, field_selector={"metadata.name": name})
        return found and found[0].spec.renew_time

    async def beats(name):
        before = await renewed(name)

        async def has_moved():
            return await renewed(name) != before

        await eventually(has_moved)

    async def readiness():
        return find_condition((await client.get(Node, dead)).status.conditions, "Ready").status

    async with SimulatedNodes(client, 2, prefix=namespace, heartbeat_interval=0.05) as nodes:
        dead, alive = nodes.names
        with pytest.raises(ValueError, match="'other' is not one of these"):
            nodes.switch_off("other")
        nodes.switch_off(dead)
        await client.create(pod("p", namespace, node_name=dead))
        unknown = {"type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown"}
        await client.patch(Node, dead, {"status": {"conditions": [unknown]}}, subresource="status")
        await beats(alive)
        await beats(alive)
        last = await renewed(dead)
        await beats(alive)
        await beats(alive)
        await eventually(state)
        assert (await renewed(dead), await readiness(), state()) == (
            last,
            "Unknown",
            ("Pending", False),
        )
        nodes.switch_on(dead)
        await beats(dead)
        await eventually(lambda: state() == ("Running", True))

        async def is_ready():
            return await readiness() == "True"

        await eventually(is_ready)


async def test_a_deleted_pod_with_a_finalizer_ends_as_failed(client, namespace, nodes, state):
    guarded = pod("p", namespace, node_name=nodes.names[0])
    await client.create(guarded.merge({"metadata": {"finalizers": ["example.com/f"]}}))
    await eventually(lambda: state() == ("Running", True))
    await client.delete(Pod, "p", namespace=namespace)
    await eventually(lambda: state() == ("Failed", False))


async def test_the_api_server_dials_nothing_off_the_machine(client, namespace, nodes, state):
    node = await client.get(Node, nodes.names[0])
    assert all(ip_address(each.address).is_loopback for each in node.status.addresses)
    await client.create(pod("p", namespace, node_name=node.name))
    await eventually(lambda: state() == ("Running", True))
    with pytest.raises(ApiError, match="a simulated node runs no containers"):
        await client.request("GET", f"/api/v1/namespaces/{namespace}/pods/p/log")


@pytest.mark.parametrize("host", ["100.64.0.1", "10.96.0.7", "node-1", "2001:db8::1"])
def test_only_loopback_is_let_through(host):
    assert "only to loopback" in egress._refusal(host, NODE_NETWORK)
    assert [egress._refusal(each, NODE_NETWORK) for each in ("localhost", "::1")] == [None, None]
