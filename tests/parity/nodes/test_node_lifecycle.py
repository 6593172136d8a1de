"""nodelifecycle with taint eviction. Cases that wait out a grace period run side by side."""

import asyncio
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from admission import refusing
from node_driver import NOT_READY, PREFIX, UNREACHABLE, status_of, taint, taints_of, toleration
from pyinformer.api import find_condition
from pyinformer.api.core.v1 import Node, Pod
from pyinformer.testing import PodBehaviour, SimulatedNodes
from sandbox import Sandbox, becomes, stays
from side_by_side import Cases
from waiting import eventually

GRACE = 4
CONTROLLERS = ["nodelifecycle", "taint-eviction-controller", "ttl"]
FLAGS = [
    "--node-monitor-period=200ms",
    f"--node-monitor-grace-period={GRACE}s",
    f"--node-startup-grace-period={GRACE}s",
    "--node-eviction-rate=0.5",
]
KUBELET_CONDITIONS = "Ready", "MemoryPressure", "DiskPressure", "PIDPressure"


def running(fleet, prefix, count=1):
    return SimulatedNodes(
        fleet.client, count, prefix=prefix, lift_taint=False, heartbeat_interval=0.4
    )


def own_zone(name):
    return {"topology.kubernetes.io/zone": name}


async def start(fleet, name, zone=None):
    """Wait until the manager has let a simulated node in."""
    await fleet.edit(name, metadata={"labels": own_zone(zone or name)})
    await fleet.gets_taints(name, set())


def described(node):
    return {each.type: (each.status, each.reason, each.message) for each in node.status.conditions}


single_nodes = Cases()


@single_nodes.add
async def taints_change_although_a_policy_forbids_the_beta_labels(fleet):
    name, sandbox = "unlabelled", Sandbox(fleet.client, fleet.namespace, None, None)
    beta, stable = "beta.kubernetes.io/os", "kubernetes.io/os"
    allowed = f"object.metadata.name != '{name}' || !('{beta}' in object.metadata.labels)"
    await fleet.add(name, labels=own_zone(name), ready="True")

    def probe():
        return fleet.client.patch(Node, name, {"metadata": {"labels": {beta: "x"}}}, dry_run=True)

    async with refusing(sandbox, "UPDATE", Node, probe, unless=allowed):
        await fleet.edit(name, metadata={"labels": {stable: "linux"}}, spec={"unschedulable": True})
        await fleet.gets_taints(name, {*UNREACHABLE, "unschedulable:NoSchedule"})
        assert beta not in (await fleet.get(name)).metadata.labels
    await fleet.client.delete(Node, name)


@single_nodes.add
async def a_node_dies_and_comes_back(fleet):
    async with running(fleet, "mortal") as nodes:
        (name,) = nodes.names
        await start(fleet, name)
        await fleet.report(name, NetworkUnavailable="False")
        await fleet.place("brief", name, toleration(f"{PREFIX}unreachable", 1))
        patient = await fleet.place("patient", name)  # Admission gives it five minutes.
        for each in "brief", "patient":
            await becomes(lambda each=each: fleet.pod_readiness(each), "True")
        before, pod_before = await fleet.get(name), await fleet.pod("patient")

        nodes.switch_off(name)
        await fleet.gets_taints(name, UNREACHABLE)
        node = await fleet.get(name)
        unknown = "Unknown", "NodeStatusUnknown", "Kubelet stopped posting node status."
        assert described(node) == described(before) | dict.fromkeys(KUBELET_CONDITIONS, unknown)
        was, now = (find_condition(it.status.conditions, "Ready") for it in (before, node))
        assert now.last_heartbeat_time == was.last_heartbeat_time
        assert now.last_transition_time > was.last_transition_time
        assert all(each.time_added for each in node.spec.taints)
        await becomes(lambda: fleet.pod_readiness("patient"), "False")
        pod = await fleet.pod("patient")
        was, now = (find_condition(it.status.conditions, "Ready") for it in (pod_before, pod))
        assert now.last_transition_time > was.last_transition_time
        assert now.replace(status="True", last_transition_time=was.last_transition_time) == was
        assert (pod.status.phase, status_of(pod, "ContainersReady")) == ("Running", "True")
        await becomes(lambda: fleet.is_evicted("brief"), True)
        source = "node-controller"
        await fleet.gets_event(
            node, source, "Normal", "NodeNotReady", f"Node {name} status is now: NodeNotReady"
        )
        await fleet.gets_event(patient, source, "Warning", "NodeNotReady", "Node is not ready")

        nodes.switch_on(name)
        await fleet.gets_taints(name, set())
        await becomes(lambda: fleet.pod_readiness("patient"), "True")
        assert not await fleet.is_evicted("patient")


@single_nodes.add
async def a_node_never_reports(fleet):
    node = await fleet.add("mute", labels=own_zone("mute"))
    await fleet.gets_taints("mute", UNREACHABLE)
    found = await fleet.get("mute")
    never = "Unknown", "NodeStatusNeverUpdated", "Kubelet never posted node status."
    assert list(described(found).items()) == [(each, never) for each in KUBELET_CONDITIONS]
    heartbeats = {each.last_heartbeat_time for each in found.status.conditions}
    assert heartbeats == {node.metadata.creation_timestamp}
    await fleet.client.delete(Node, "mute")
    expected = {
        ("node-controller", "Normal", reason, f"Node mute event: {text} Controller")
        for reason, text in [
            ("RegisteredNode", "Registered Node mute in"),
            ("RemovingNode", "Removing Node mute from"),
        ]
    }
    await becomes(lambda: fleet.events(node), expected)


@single_nodes.add
async def timestamps_are_not_believed(fleet):
    long_ago, far_ahead = datetime(2001, 1, 1, tzinfo=UTC), datetime(2101, 1, 1, tzinfo=UTC)
    for name in "slow-lease", "slow-status", "fast":
        await fleet.add(name, labels=own_zone(name), ready="True")
    await fleet.report("fast", far_ahead, Ready="True")
    await fleet.renew("fast", far_ahead)
    moment, clock, end = long_ago, asyncio.get_running_loop().time, None
    async with asyncio.timeout(60):
        while end is None or clock() < end:
            moment += timedelta(seconds=1)
            assert await fleet.readiness("slow-lease") == "True"
            assert await fleet.readiness("slow-status") == "True"
            await fleet.renew("slow-lease", moment)
            await fleet.report("slow-status", moment, Ready="True")
            if end is None and await fleet.readiness("fast") == "Unknown":
                end = clock() + 1
            await asyncio.sleep(0.3)


@single_nodes.add
async def taints_and_labels_follow_the_node(fleet):
    async with running(fleet, "moody") as nodes:
        (name,) = nodes.names
        await start(fleet, name)
        foreign = {"example.com/own:NoSchedule", "memory-pressure:PreferNoSchedule"}
        taints = (
            taint("example.com/own:NoSchedule"),
            taint(f"{PREFIX}memory-pressure:PreferNoSchedule"),
        )
        labels = {"kubernetes.io/arch": "arm64", "beta.kubernetes.io/os": "plan9"}
        await fleet.edit(
            name, metadata={"labels": labels}, spec={"unschedulable": True, "taints": taints}
        )
        troubles = "MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable"
        await fleet.report(name, **dict.fromkeys(troubles, "True"))
        keys = "memory-pressure disk-pressure pid-pressure network-unavailable unschedulable"
        await fleet.gets_taints(name, foreign | {f"{key}:NoSchedule" for key in keys.split()})
        await fleet.edit(name, spec={"unschedulable": False})
        await fleet.report(name, **dict.fromkeys(troubles, "False"))
        await fleet.gets_taints(name, foreign)

        async def metadata():
            found = (await fleet.get(name)).metadata
            beta = [found.labels.get(f"beta.kubernetes.io/{key}") for key in ("os", "arch")]
            return beta, dict(found.annotations)

        await becomes(metadata, (["linux", "arm64"], {"node.alpha.kubernetes.io/ttl": "0"}))


@single_nodes.add
async def a_kubelet_that_says_not_ready_keeps_charge_of_its_pods(fleet):
    async with running(fleet, "honest") as nodes:
        (name,) = nodes.names
        await start(fleet, name)
        pod = await fleet.place("still-ready", name)
        await becomes(lambda: fleet.pod_readiness(pod.name), "True")
        await fleet.report(name, Ready="False")
        await fleet.gets_taints(name, NOT_READY)
        await stays(lambda: fleet.events(pod), set(), 1)
        nodes.switch_off(name)
        await fleet.gets_taints(name, UNREACHABLE)
        await fleet.report(name, Ready="False")
        await fleet.gets_taints(name, NOT_READY)
        assert {event[2] for event in await fleet.events(await fleet.get(name))} == {
            "RegisteredNode"
        }


@single_nodes.add
async def a_zone_is_tainted_at_its_rate(fleet):
    names = [f"row-{number}" for number in range(3)]
    for name in names:
        await fleet.add(name, labels=own_zone("row"), ready="False")

    async def moments():
        for name in names:  # Silence would swap the taint, and so its time.
            await fleet.renew(name)
        taints = [it for name in names for it in (await fleet.get(name)).spec.taints]
        found = sorted(each.time_added for each in taints if each.effect == "NoExecute")
        return len(found) == len(names) and found

    # Two seconds apart, in stamps that are cut to the second.
    assert all(b - a >= timedelta(seconds=1) for a, b in pairwise(await eventually(moments)))


@pytest.mark.cases(single_nodes)
async def test_nodes_are_judged_one_by_one(fleet, cases):
    async with running(fleet, "anchor"):
        await start(fleet, "anchor-1")
        await cases.run(fleet)
        assert await fleet.taints("anchor-1") == set()


async def test_eviction_stops_in_a_small_unhealthy_zone_and_when_all_is_down(fleet):
    sick = ["sick-1", "sick-2", "sick-3", "sick-4"]
    async with running(fleet, "lone") as lone, running(fleet, "sick", 4):
        await start(fleet, "lone-1")
        for name in sick:
            await start(fleet, name, "sick")

        async def evicting():
            found = await fleet.client.list(Node)
            return {node.name for node in found if "NoExecute" in str(taints_of(node))}

        await fleet.report("sick-1", Ready="False")
        await becomes(evicting, {"sick-1"})
        await asyncio.gather(*(fleet.report(name, Ready="False") for name in sick[1:3]))
        await fleet.gets_taints("sick-3", {"not-ready:NoSchedule"})
        await stays(evicting, {"sick-1"}, 3)

        await fleet.report("lone-1", Ready="False")
        await becomes(evicting, {"sick-1", "lone-1"})
        await stays(evicting, {"sick-1", "lone-1"}, 0.4)
        await fleet.report("sick-4", Ready="False")
        await becomes(evicting, set())
        await stays(evicting, set(), 2.5)

        await fleet.report(lone.names[0], Ready="True")
        await eventually(evicting)


async def test_pods_leave_a_tainted_node_as_their_tolerations_say(fleet):
    source = "taint-eviction-controller", "Normal", "TaintManagerEviction"
    async with running(fleet, "host", 2) as nodes:
        for name in nodes.names:
            await start(fleet, name)
        kept = [
            await fleet.place("forever", "host-1", toleration("a"), toleration("b")),
            await fleet.place("first-match", "host-1", toleration(""), toleration("a", 0)),
            await fleet.place("ages", "host-1", toleration("", 10**8)),
            await fleet.place("reprieved", "host-2", toleration("a", 300)),
        ]
        gone = [
            await fleet.place("intolerant", "host-1"),
            await fleet.place("half", "host-1", toleration("a")),
            await fleet.place("negative", "host-1", toleration("", -5)),
            await fleet.place("least", "host-1", toleration("a", 300), toleration("b", 2)),
            await fleet.place("extended", "host-1", toleration("", 3)),
        ]
        for pod in gone:
            await becomes(lambda pod=pod: fleet.pod_readiness(pod.name), "True")
        nodes.behave(PodBehaviour(stop_after=None))  # A deleted pod stays to be looked at.
        began = datetime.now(UTC)
        await fleet.set_taints("host-2", "a:NoExecute")
        await fleet.set_taints("host-1", "a:NoExecute", "b:NoExecute", "c:NoSchedule")
        await becomes(lambda: fleet.is_evicted("intolerant"), True)
        await asyncio.sleep(0.5)
        tolerations = (await fleet.pod("extended")).spec.tolerations
        longer = {
            "spec": {"tolerations": [it.replace(toleration_seconds=300) for it in tolerations]}
        }
        await fleet.client.patch(Pod, "extended", longer, namespace=fleet.namespace)
        gone.append(await fleet.place("latecomer", "host-1"))

        await becomes(lambda: fleet.is_evicted("least"), True)
        assert datetime.now(UTC) - began >= timedelta(seconds=2)
        for pod in gone:
            await becomes(lambda pod=pod: fleet.is_evicted(pod.name), True)
            await fleet.gets_event(pod, *source, f"Marking for deletion Pod {pod.key}")
        pod = await fleet.pod("intolerant")
        assert pod.metadata.deletion_grace_period_seconds == 30
        target = find_condition(pod.status.conditions, "DisruptionTarget")
        assert target.last_transition_time
        assert target.replace(last_transition_time=None, last_probe_time=None).to_dict() == {
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "DeletionByTaintManager",
            "message": "Taint manager: deleting due to NoExecute taint",
            "observedGeneration": 1,
        }

        await fleet.set_taints("host-2")
        await fleet.gets_event(kept[-1], *source, f"Cancelling deletion of Pod {kept[-1].key}")
        assert [await fleet.is_evicted(pod.name) for pod in kept] == [False] * len(kept)
