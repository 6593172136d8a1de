from functools import partial

from node_driver import UNREACHABLE, taint, taints_of, toleration
from pyinformer.api.core.v1 import Node
from pyinformer.testing import eventually
from tests.perturbation.scenarios.scenario import (
    Scenario,
    create,
    delete,
    edit,
    kubelets,
    step,
    until,
)
from workloads import bare_pod

READY = {"conditions": [{"type": "Ready", "status": "True"}]}


def node(name, status=None, **spec):
    return Node.from_dict({"metadata": {"name": name}, "spec": spec, "status": status or {}})


async def ranges_are_distinct(client, namespace):
    async def ranges():
        found = [each.spec.pod_cidr for each in await client.list(Node)]
        return all(found) and found

    found = await eventually(ranges, 90)
    assert len(set(found)) == len(found)


SCENARIOS = [
    Scenario(
        "nodeipam",
        [
            step("join", create(node("a")), create(node("b")), ranges_are_distinct),
            # There are only two ranges, so the new node needs the one that has come free.
            step("replace", delete(Node, "a"), create(node("c")), ranges_are_distinct),
        ],
        flags=lambda plane: ["--allocate-node-cidrs", "--cluster-cidr=10.244.0.0/23"],
        ignore=("Node.spec.podCIDR", "Node.spec.podCIDRs"),
    ),
    Scenario(
        "nodelifecycle",
        [
            step(
                "fall_silent",
                create(bare_pod("stranded", nodeName="mortal"), READY),
                create(node("mortal", READY)),
                until(Node, "mortal", lambda found: taints_of(found) >= UNREACHABLE),
            ),
            step("cordon", edit(Node, "mortal", spec={"unschedulable": True})),
        ],
        flags=lambda plane: [
            "--node-monitor-period=250ms",
            "--node-monitor-grace-period=3s",
            "--node-eviction-rate=10",
        ],
        beside=partial(kubelets, heartbeat_interval=0.3),
    ),
    Scenario(
        "taint-eviction-controller",
        [
            step(
                "place",
                create(node("a")),
                create(bare_pod("intolerant", nodeName="a")),
                create(bare_pod("tolerant", nodeName="a", tolerations=[toleration("broken")])),
            ),
            step("taint", edit(Node, "a", spec={"taints": [taint("broken:NoExecute")]})),
        ],
        is_in_go=False,  # The Go binary's evicts nothing when it runs alone.
    ),
    Scenario("ttl", [step("join", create(node("a")))]),
]
