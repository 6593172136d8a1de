"""DaemonSets: which nodes get a pod, and how pods are replaced."""

import asyncio
import uuid

import pytest

from kcm_controllers.common.pods import is_active, is_ready
from pyinformer.api.apps.v1 import DaemonSet
from pyinformer.api.core.v1 import Node, Pod, ServiceAccount
from sandbox import becomes, stays
from sets import (
    NODES,
    REVISION,
    daemon_set,
    has_status,
    images,
    moments,
    pod_uids,
    revisions,
    rolls_out,
    set_image,
)
from waiting import eventually
from workloads import NEVER_READY, bare_pod, controlled_by, rolling

CONTROLLERS = ["serviceaccount", "daemonset", "statefulset"]
SOURCE = "daemonset-controller"


@pytest.fixture(autouse=True)
async def _no_daemons_remain(ns):
    """They would follow the nodes of later scenarios."""
    yield
    await ns.client.delete_collection(DaemonSet, namespace=ns.name)


def on(node, **spec):
    return {"spec": {"nodeSelector": {"kubernetes.io/hostname": node}, **spec}}


def pinned_to(node):
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    return {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}


def standard(condition, effect="NoSchedule"):
    return {"key": f"node.kubernetes.io/{condition}", "operator": "Exists", "effect": effect}


async def test_each_node_gets_a_pinned_pod(ns, manager):
    linux = {"matchExpressions": [{"key": "kubernetes.io/os", "operator": "Exists"}]}
    preferred = {
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": linux}]
    }
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [linux]}}
    own = {"key": "mine", "operator": "Exists"}
    spec = {
        "hostNetwork": True,
        "affinity": {"nodeAffinity": preferred | required},
        "tolerations": [{**standard("unreachable", "NoExecute"), "tolerationSeconds": 5}, own],
    }
    owner = await ns.create(daemon_set(template={"spec": spec}, minReadySeconds=1))

    counts = "desiredNumberScheduled currentNumberScheduled updatedNumberScheduled numberReady"
    await ns.reports(owner, **dict.fromkeys(counts.split(), 3), numberAvailable=3)
    pods, (revision,) = await ns.children(owner), (await revisions(ns, owner)).values()
    assert sorted(pod.spec.node_name for pod in pods) == NODES
    suffix = revision.name.removeprefix("web-")
    assert revision.metadata.labels == {"app": "web", REVISION: suffix}
    assert revision.metadata.annotations == {"deprecated.daemonset.template.generation": "1"}
    conditions = "disk-pressure memory-pressure pid-pressure unschedulable network-unavailable"
    for pod in pods:
        assert pod.metadata.generate_name == "web-"
        assert pod.metadata.labels == {**revision.metadata.labels, "pod-template-generation": "1"}
        assert await ns.owners(pod) == controlled_by(owner)
        affinity = pod.spec.affinity.to_dict()
        assert affinity == {"nodeAffinity": preferred | pinned_to(pod.spec.node_name)}
        assert pod.spec.to_dict()["tolerations"] == [
            standard("unreachable", "NoExecute"),
            own,
            standard("not-ready", "NoExecute"),
            *map(standard, conditions.split()),
        ]
    created = {(SOURCE, "Normal", "SuccessfulCreate", f"Created pod: {pod.name}") for pod in pods}
    await becomes(lambda: ns.events(owner), created)

    # Once settled, a change that means nothing to it costs no write.
    before = len(manager.writes(ns.name))
    await ns.patch(pods[0], metadata={"annotations": {"note": "1"}})
    await stays(lambda: asyncio.to_thread(lambda: manager.writes(ns.name)[before:]), [])


async def test_pods_follow_the_labels_and_taints_of_a_node(ns, client):
    owner = await ns.create(daemon_set(template={"spec": {"nodeSelector": {"for": ns.name}}}))

    async def change(**sections):
        await client.patch(Node, "node-2", sections)

    def tainted(effect):
        return change(spec={"taints": [{"key": "example.com/busy", "effect": effect}]})

    await ns.reports(owner)
    try:
        await change(metadata={"labels": {"for": ns.name}})
        await rolls_out(ns, owner, 1)
        first = await pod_uids(ns, owner)

        await tainted("NoSchedule")

        async def counts_it_as_misscheduled():
            # The Go binary looks at a node with a new NoSchedule taint only when it next syncs.
            await ns.patch(owner, metadata={"annotations": {"nudge": uuid.uuid4().hex}})
            return (await ns.get(owner)).status.number_misscheduled

        await eventually(counts_it_as_misscheduled)
        await ns.reports(owner, numberMisscheduled=1)
        assert await pod_uids(ns, owner) == first

        await tainted("NoExecute")
        await ns.reports(owner)
        assert await ns.list(Pod) == []

        await tainted("PreferNoSchedule")
        await rolls_out(ns, owner, 1)
        (pod,) = await ns.list(Pod)
    finally:
        await change(metadata={"labels": {"for": None}}, spec={"taints": None})
    await ns.reports(owner)
    deleted = (SOURCE, "Normal", "SuccessfulDelete", f"Deleted pod: {pod.name}")
    await ns.has_event(owner, *deleted)


async def test_orphans_are_adopted_and_the_needless_ones_deleted(ns):
    await ns.create(bare_pod("a-senior", nodeName="node-1"))
    await ns.create(bare_pod("b-junior", nodeName="node-1"))
    await ns.create(bare_pod("c-unfit", nodeName="node-2"))
    await ns.create(bare_pod("d-aimless", affinity={"nodeAffinity": pinned_to("no-such-node")}))
    await ns.create(bare_pod("e-lost", nodeName="no-such-node"))
    owner = await ns.create(daemon_set(template=on("node-1"), updateStrategy={"type": "OnDelete"}))

    await becomes(lambda: ns.pod_names(owner), {"a-senior", "e-lost"})
    await has_status(ns, owner, numberAvailable=1, updatedNumberScheduled=0, numberMisscheduled=0)

    senior = await ns.patch(bare_pod("a-senior"), metadata={"labels": {"app": "other"}})
    await rolls_out(ns, owner, 1)
    assert await ns.owners(senior) == []


@pytest.mark.parametrize(
    ("surge", "unavailable", "fewest_ready", "most_pods"),
    [(0, 1, 2, 3), (0, "34%", 1, 3), ("1%", 0, 3, 4)],
)
async def test_a_rolling_update_keeps_its_limits(ns, surge, unavailable, fewest_ready, most_pods):
    owner = await ns.create(daemon_set(updateStrategy=rolling(surge, unavailable)))
    await rolls_out(ns, owner)
    ns.behave(image="app:2", ready_after=0.2)

    async with ns.recording(Pod) as history:
        await set_image(ns, owner, "app:2")
        await rolls_out(ns, owner)
    assert await images(ns, owner) == ["app:2"] * 3
    active = [list(filter(is_active, pods)) for pods in moments(history)][2:]
    assert min(sum(map(is_ready, pods)) for pods in active) == fewest_ready
    assert max(map(len, active)) == most_pods


async def test_a_bad_image_stalls_the_update_and_a_good_one_ends_it(ns):
    async def stall_and_recover(name, strategy, stalled):
        owner = await ns.create(daemon_set(name, updateStrategy=strategy))

        async def found():
            return sorted(await images(ns, owner))

        await rolls_out(ns, owner)
        await set_image(ns, owner, NEVER_READY)
        await becomes(found, stalled)
        await stays(found, stalled)
        await set_image(ns, owner, "app:3")
        await rolls_out(ns, owner)
        await becomes(found, ["app:3"] * 3)

    await asyncio.gather(
        stall_and_recover("plain", rolling(0, 1), ["app:1"] * 2 + [NEVER_READY]),
        stall_and_recover("surging", rolling(1, 0), ["app:1"] * 3 + [NEVER_READY]),
    )


async def test_on_delete_replaces_only_what_is_deleted(ns):
    owner = await ns.create(daemon_set(updateStrategy={"type": "OnDelete"}))
    await rolls_out(ns, owner)
    await set_image(ns, owner, "app:2")
    await has_status(ns, owner, updatedNumberScheduled=0, numberAvailable=3)

    await ns.delete((await ns.children(owner))[0])
    await has_status(ns, owner, updatedNumberScheduled=1, numberAvailable=3)
    assert sorted(await images(ns, owner)) == ["app:1", "app:1", "app:2"]


async def test_a_finished_pod_is_replaced(ns):
    owner = await ns.create(daemon_set(template=on("node-3")))
    for phase, kind, remedy in ("Failed", "Warning", "kill"), ("Succeeded", "Normal", "delete"):
        await rolls_out(ns, owner, 1)
        (pod,) = await eventually(lambda: ns.children(owner))
        await ns.patch(pod, status={"phase": phase})
        message = (
            f"Found {phase.lower()} daemon pod {pod.key} on node node-3, will try to {remedy} it"
        )
        event = (SOURCE, kind, f"{phase}DaemonPod", message)
        await ns.has_event(owner, *event)

        async def is_replaced(old=pod):
            return [is_ready(new) and new.uid != old.uid for new in await ns.list(Pod)] == [True]

        await eventually(is_replaced)


async def test_a_refused_pod_is_reported_and_tried_again(ns):
    owner = await ns.create(daemon_set(template=on("node-1", serviceAccountName="missing")))
    message = (
        'Error creating: pods "web-" is forbidden: error looking up service account '
        f'{ns.name}/missing: serviceaccount "missing" not found'
    )
    await becomes(lambda: ns.events(owner), {(SOURCE, "Warning", "FailedCreate", message)})
    await ns.reports(owner, desiredNumberScheduled=1, numberUnavailable=1)

    await ns.create(ServiceAccount(metadata={"name": "missing"}))
    await rolls_out(ns, owner, 1)
