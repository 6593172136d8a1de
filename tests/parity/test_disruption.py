"""PodDisruptionBudgets, and what the eviction API makes of their status."""

import asyncio
from datetime import UTC, datetime
from functools import partial

import pytest

from policy_objects import ago, budget, scalable_kind
from pyinformer.api import find_condition
from pyinformer.api.apps.v1 import StatefulSet
from pyinformer.api.core.v1 import Pod, ReplicationController
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.api.policy.v1 import Eviction
from pyinformer.client import ApiError
from sandbox import becomes
from waiting import eventually
from workloads import (
    NEVER_READY,
    bare_pod,
    controlled_by,
    deployment,
    replica_set,
    rolling,
    template,
    with_metadata,
    workload,
)

CONTROLLERS = [
    "serviceaccount",
    "replicaset",
    "replicationcontroller",
    "deployment",
    "statefulset",
    "disruption",
]


async def shows(ns, pdb, expected, desired, healthy, allowed):
    await ns.reports(
        pdb,
        expectedPods=expected,
        desiredHealthy=desired,
        currentHealthy=healthy,
        disruptionsAllowed=allowed,
    )
    condition = ("True", "SufficientPods", "") if allowed else ("False", "InsufficientPods", "")
    await becomes(partial(ns.condition, pdb, "DisruptionAllowed"), condition)


async def has_event(ns, obj, type, reason, start):
    async def check():
        events = await ns.events(obj)
        assert any(
            event[:3] == ("controllermanager", type, reason) and event[3].startswith(start)
            for event in events
        ), events

    await eventually(check)


async def evict(ns, name):
    """Whether the server grants it."""
    target = ns.client.subresource(Pod, name, "eviction", namespace=ns.name)
    try:
        await target.create(Eviction(metadata=ObjectMeta(name=name)))
    except ApiError as error:
        if "disruption budget" not in str(error):
            raise
        return False
    return True


async def test_evictions_stop_at_the_budget(ns, pytestconfig):
    ns.behave(stop_after=None)
    for name in "abcde":
        await ns.create(bare_pod(name))
    pdb = await ns.create(budget(minAvailable=3))
    await shows(ns, pdb, 5, 3, 5, 2)

    assert await evict(ns, "a")
    await shows(ns, pdb, 5, 3, 4, 1)
    granted = await asyncio.gather(*(evict(ns, name) for name in "bcde"))
    assert sum(granted) == 1
    await shows(ns, pdb, 5, 3, 3, 0)

    await ns.create(bare_pod("f"))
    await shows(ns, pdb, 6, 3, 4, 1)
    await ns.patch(bare_pod("f"), metadata={"labels": {"app": "other"}})
    if pytestconfig.getoption("manager") == "kcm":  # The Go binary misses a pod that leaves.
        await shows(ns, pdb, 5, 3, 3, 0)
    await ns.patch(pdb, spec={"minAvailable": 1})
    await shows(ns, pdb, 5, 1, 3, 2)


async def test_shares_are_of_the_owners_scale_and_round_up(ns):
    web = await ns.create(deployment(3, strategy=rolling(1, 0)))
    await ns.create(replica_set(3, "rs"))
    await ns.create(workload(ReplicationController, 2, "rc"))
    await ns.create(workload(StatefulSet, 1, "db"))
    others = {"matchExpressions": [{"key": "app", "operator": "In", "values": ["rc", "db"]}]}
    by_share = await ns.create(budget(minAvailable="50%"))
    await shows(ns, await ns.create(budget("rs", maxUnavailable="34%")), 3, 1, 3, 2)
    await shows(ns, await ns.create(budget("two", maxUnavailable=5, selector=others)), 3, 0, 3, 3)
    await shows(ns, by_share, 3, 2, 3, 1)

    # A stuck rollout has four pods in two ReplicaSets, and the Deployment still wants three.
    await ns.patch(web, spec={"template": template(image=NEVER_READY)})
    await ns.reports(
        web,
        replicas=4,
        updatedReplicas=1,
        readyReplicas=3,
        availableReplicas=3,
        unavailableReplicas=1,
    )
    await ns.patch(by_share, spec={"minAvailable": "1%"})
    await shows(ns, by_share, 3, 1, 3, 2)


async def test_empty_absent_and_overlapping_selectors(ns):
    pod = await ns.create(bare_pod("a"))
    everything = await ns.create(budget("all", minAvailable=0, selector={}))
    nothing = await ns.create(budget("none", minAvailable=1, selector=None))
    await shows(ns, everything, 1, 0, 1, 1)
    await shows(ns, nothing, 0, 1, 0, 0)
    await has_event(ns, nothing, "Normal", "NoPods", "No matching pods found")

    selector = {
        "matchLabels": {"app": "web"},
        "matchExpressions": [{"key": "tier", "operator": "NotIn", "values": ["x", "y"]}],
    }
    unmanaged = await ns.create(budget(maxUnavailable=1, selector=selector))
    await shows(ns, unmanaged, 0, 0, 1, 0)
    start = (
        "Pods selected by this PodDisruptionBudget (selector: &LabelSelector{MatchLabels:"
        "map[string]string{app: web,},MatchExpressions:[]LabelSelectorRequirement{"
        "LabelSelectorRequirement{Key:tier,Operator:NotIn,Values:[x y],},},}) were found"
    )
    await has_event(ns, unmanaged, "Warning", "UnmanagedPods", start)
    await ns.patch(pod, metadata={"labels": {"touched": "yes"}})
    start = f'Pod "{ns.name}"/"a" matches multiple PodDisruptionBudgets.'
    await has_event(ns, pod, "Warning", "MultiplePodDisruptionBudgets", start)


@pytest.mark.parametrize(
    ("api_version", "kind", "message"),
    [
        ("apps/v1", "StatefulSet", 'found no controllers for pod "a"'),
        ("batch/v1", "Job", "jobs.batch does not implement the scale subresource"),
        ("example.com/v1", "Nil", 'no matches for kind "Nil" in version "example.com/v1"'),
    ],
)
async def test_an_owner_without_a_scale_forbids_evictions(ns, api_version, kind, message):
    owner = {"apiVersion": api_version, "kind": kind, "name": "x", "uid": "1", "controller": True}
    await ns.create(with_metadata(bare_pod("a"), ownerReferences=[owner]))
    pdb = await ns.create(budget(minAvailable=0))
    await shows(ns, pdb, 1, 0, 1, 1)
    await ns.patch(pdb, spec={"minAvailable": "0%"})
    await becomes(partial(ns.condition, pdb, "DisruptionAllowed"), ("False", "SyncFailed", message))
    status = (await ns.get(pdb)).status
    assert (status.disruptions_allowed, status.expected_pods) == (0, 1)
    assert status.observed_generation == status.conditions[0].observed_generation == 1
    start = f"Failed to calculate the number of expected pods: {message}"
    await has_event(ns, pdb, "Warning", "CalculateExpectedPodCountFailed", start)


async def test_evictions_that_no_deletion_follows_expire(ns):
    late, recent = await ns.create(bare_pod("late")), await ns.create(bare_pod("recent"))
    pdb = await ns.create(budget(minAvailable=1))
    await shows(ns, pdb, 2, 1, 2, 1)

    now = datetime.now(UTC)
    granted = {"late": ago(118, now), "recent": ago(0, now), "gone": ago(0, now)}
    await ns.patch(pdb, status={"disruptedPods": granted, "disruptionsAllowed": 0})
    for pod in late, recent:
        mark = {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}
        status = {"conditions": [{**mark, "lastTransitionTime": granted[pod.name]}]}
        await ns.client.patch(
            Pod,
            pod.name,
            {"status": status},
            namespace=ns.name,
            type="strategic",
            subresource="status",
        )

    left = {"recent": granted["recent"]}
    await ns.reports(pdb, expectedPods=2, desiredHealthy=1, currentHealthy=1, disruptedPods=left)
    await has_event(ns, late, "Warning", "NotDeleted", "Pod was expected by PDB")
    await becomes(partial(ns.condition, late, "DisruptionTarget"), ("False", "", ""))
    lifted = find_condition((await ns.get(late)).status.conditions, "DisruptionTarget")
    assert lifted.observed_generation == 1
    assert (await ns.condition(recent, "DisruptionTarget"))[0] == "True"


async def test_a_custom_owner_is_asked_for_its_scale(ns, managers, pytestconfig):
    async with scalable_kind(ns.client, "disruption.example.com") as kind:
        herd = await ns.create(kind.from_dict({"metadata": {"name": "h"}, "spec": {"replicas": 4}}))
        for name in "abc":
            await ns.create(with_metadata(bare_pod(name), ownerReferences=controlled_by(herd)))
        pdb = await ns.create(budget(maxUnavailable=2))
        try:
            if pytestconfig.getoption("manager") == "go":
                # It looks for new kinds only every 30 s, and does not retry.
                async with managers.another("go", ["disruption"]):
                    await shows(ns, pdb, 4, 2, 3, 1)
            else:
                await shows(ns, pdb, 4, 2, 3, 1)
        finally:
            await ns.delete(pdb)
