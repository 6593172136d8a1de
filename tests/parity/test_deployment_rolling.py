"""Deployments: the first rollout, and the two strategies."""

import re

import pytest

from pyinformer.api.apps.v1 import ReplicaSet
from pyinformer.api.core.v1 import Pod
from rollout_driver import (
    AVAILABLE,
    DESIRED,
    MAXIMUM,
    REVISION,
    progressed,
    progressing,
    resizes,
    scaled,
)
from sandbox import becomes, stays
from workloads import NEVER_READY, controlled_by, image_of, rolling

RECREATE = {"type": "Recreate"}


async def test_the_first_rollout(ns, deploy):
    web = await deploy(3, metadata={"labels": {"not": "copied"}})

    (made,) = await ns.list(ReplicaSet)
    digest = made.metadata.labels["pod-template-hash"]
    labels = {"app": "web", "pod-template-hash": digest}
    assert re.fullmatch("[4-9bcdf]{1,10}", digest)
    assert made.name == f"web-{digest}"
    assert made.metadata.labels == labels
    assert made.metadata.annotations == {REVISION: "1", DESIRED: "3", MAXIMUM: "4"}
    assert made.spec.selector.to_dict() == {"matchLabels": labels}
    assert made.spec.template == web.obj.spec.template.merge({"metadata": {"labels": labels}})
    assert await ns.owners(made) == controlled_by(web.obj)
    assert (await ns.get(web.obj)).spec == web.obj.spec
    await becomes(web.annotations, {REVISION: "1"})
    await becomes(web.conditions, {"Available": AVAILABLE, "Progressing": progressed(made)})
    await becomes(web.events, {scaled(made, 0, 3)})

    by_status = ("kube-controller-manager", "Update", "status")
    assert await ns.field_managers(web.obj) == {by_status}
    assert await ns.field_managers(made) == {by_status, ("kube-controller-manager", "Update", "")}


async def test_a_rolling_update_goes_step_by_step(ns, deploy):
    web = await deploy(2, strategy=rolling(1, 0))
    async with ns.recording(ReplicaSet) as history:
        await web.roll_to("app:2")

    assert resizes(history) == [
        ("app:1", 2),
        ("app:2", 1),
        ("app:1", 1),
        ("app:2", 2),
        ("app:1", 0),
    ]
    old, new = await web.replica_set("app:1"), await web.replica_set("app:2")
    assert await web.revisions() == {"app:1": "1", "app:2": "2"}
    await becomes(web.annotations, {REVISION: "2"})
    await becomes(web.conditions, {"Available": AVAILABLE, "Progressing": progressed(new)})
    steps = [(old, 0, 2), (new, 0, 1), (old, 2, 1), (new, 1, 2), (old, 1, 0)]
    await becomes(web.events, {scaled(*step) for step in steps})


@pytest.mark.parametrize(("surge", "unavailable"), [(2, 0), (0, 2), (1, 1)])
async def test_a_rolling_update_keeps_its_bounds_throughout(ns, deploy, surge, unavailable):
    web = await deploy(5, strategy=rolling(surge, unavailable))
    ns.behave(image="app:2", ready_after=0.1)
    async with ns.recording(ReplicaSet) as history:
        await web.roll_to("app:2")

    latest, wanted, serving = {}, [], []
    for _, changed in history:
        latest[changed.uid] = changed
        wanted.append(sum(rs.spec.replicas for rs in latest.values()))
        serving.append(
            sum(min(rs.spec.replicas, rs.status.available_replicas) for rs in latest.values())
        )
    assert max(wanted) == 5 + surge
    assert min(serving) >= 5 - unavailable
    assert await web.sizes() == {"app:1": 0, "app:2": 5}


@pytest.mark.parametrize(
    ("surge", "unavailable", "old", "new"),
    [("25%", "25%", 4, 3), ("1%", "39%", 4, 2), ("100%", 0, 5, 5), (0, "1%", 4, 1)],
)
async def test_surge_rounds_up_and_unavailability_down(deploy, surge, unavailable, old, new):
    web = await deploy(5, strategy=rolling(surge, unavailable))
    await web.set_image(NEVER_READY)

    await web.reports(
        replicas=old + new,
        updatedReplicas=new,
        readyReplicas=old,
        availableReplicas=old,
        unavailableReplicas=new,
    )
    await stays(web.sizes, {"app:1": old, NEVER_READY: new})
    stuck = await web.replica_set(NEVER_READY)
    assert await web.conditions() == {"Available": AVAILABLE, "Progressing": progressing(stuck)}


async def test_a_stuck_rollout_is_overtaken_and_its_pods_go_first(ns, deploy):
    web = await deploy(3, strategy=rolling(1, 1))
    await web.set_image(NEVER_READY)
    await web.reaches({"app:1": 2, NEVER_READY: 2})

    ns.behave(image="app:3", ready_after=None)
    await web.set_image("app:3")
    await web.reaches({"app:1": 2, NEVER_READY: 0, "app:3": 2})

    ns.behave(image="app:3")
    await web.completes()
    assert await web.sizes() == {"app:1": 0, NEVER_READY: 0, "app:3": 3}
    assert await web.revisions() == {"app:1": "1", NEVER_READY: "2", "app:3": "3"}


async def test_a_deployment_that_never_worked_can_be_rolled_forward(deploy):
    web = await deploy(2, image=NEVER_READY, strategy=rolling(1, 0), wait=False)
    await web.reaches({NEVER_READY: 2})

    await web.roll_to("app:2")
    assert await web.sizes() == {NEVER_READY: 0, "app:2": 2}


async def test_recreate_waits_until_the_old_pods_are_gone(ns, deploy):
    ns.behave(stop_after=None)
    web = await deploy(2, strategy=RECREATE)
    first, second = await ns.list(Pod)

    await web.set_image("app:2")
    await web.reaches({"app:1": 0})
    await ns.delete(first, grace_period_seconds=0)
    await web.reports()
    await stays(web.sizes, {"app:1": 0})

    await ns.delete(second, grace_period_seconds=0)
    await web.completes()
    old, new = await web.replica_set("app:1"), await web.replica_set("app:2")
    assert new.metadata.annotations == {REVISION: "2", DESIRED: "2", MAXIMUM: "2"}
    await becomes(web.conditions, {"Available": AVAILABLE, "Progressing": progressed(new)})
    await becomes(web.events, {scaled(old, 0, 2), scaled(old, 2, 0), scaled(new, 0, 2)})


async def test_recreate_does_not_wait_for_a_failed_pod(ns, deploy):
    web = await deploy(1, strategy=RECREATE)
    (pod,) = await ns.list(Pod)
    await ns.patch(pod, status={"phase": "Failed"})
    await ns.manager_catches_up()

    await web.roll_to("app:2")

    async def pods():
        return {(image_of(pod), pod.status.phase) for pod in await ns.list(Pod)}

    await becomes(pods, {("app:1", "Failed"), ("app:2", "Running")})


async def test_a_settled_deployment_gets_no_more_writes(ns, deploy, manager):
    web = await deploy(2)
    await web.roll_to("app:2")
    await becomes(web.progress, progressed(await web.replica_set("app:2")))

    async def writes():
        return [write for write in manager.writes(ns.name) if write[2] != "events"]

    # A worker with a stale cache may still be on its way to a conflict.
    await ns.manager_catches_up()
    await stays(web.sizes, {"app:1": 0, "app:2": 2})
    before = await writes()
    for obj in web.obj, *await ns.list(ReplicaSet):
        await ns.patch(obj, metadata={"labels": {"look": "again"}})
    await stays(writes, before)
