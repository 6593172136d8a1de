"""ReplicaSets and ReplicationControllers: making pods, counting them and replacing them."""

import re
import time

import pytest

from pyinformer.api import find_condition
from pyinformer.api.core.v1 import Pod
from sandbox import becomes, stays
from waiting import eventually
from workloads import (
    HOLD,
    all_available,
    controlled_by,
    image_of,
    template,
    with_metadata,
    workload,
)


async def test_pods_are_made_from_the_template(ns, kind, source):
    metadata = {
        "name": "ignored",
        "labels": {"app": "web", "tier": "front"},
        "annotations": {"note": "from the template"},
        "finalizers": [HOLD],
    }
    manifest = workload(kind, 2, template={"metadata": metadata})
    owner = await ns.create(with_metadata(manifest, labels={"a": "b"}, annotations={"c": "d"}))
    await ns.reports(owner, **all_available(2))

    pods = await ns.list(Pod)
    assert len(pods) == 2
    for pod in pods:
        assert re.fullmatch(r"web-\w{5}", pod.name)
        assert pod.metadata.generate_name == "web-"
        assert pod.metadata.labels == metadata["labels"]
        assert pod.metadata.annotations == metadata["annotations"]
        assert list(pod.metadata.finalizers) == [HOLD]
        assert await ns.owners(pod) == controlled_by(owner)
        assert image_of(pod) == "app:1"
    assert await ns.conditions(owner) == {}
    created = {(source, "Normal", "SuccessfulCreate", f"Created pod: {pod.name}") for pod in pods}
    await becomes(lambda: ns.events(owner), created)


async def test_writes_carry_the_controllers_identity(ns, kind, source, manager):
    owner = await ns.create(workload(kind, 1))
    await ns.reports(owner, **all_available(1))
    (pod,) = await ns.list(Pod)

    assert await ns.field_managers(pod) == {("kube-controller-manager", "Update", "")}
    assert await ns.field_managers(owner) == {("kube-controller-manager", "Update", "status")}

    async def writes():
        return {write for write in manager.writes(ns.name) if write[2] != "serviceaccounts"}

    status = f"{kind.resource_type.plural}/status"
    expected = {("create", "pods"), ("create", "events"), ("update", status)}
    await becomes(writes, {(source, *write) for write in expected})


async def test_the_longest_name_still_gives_pods(ns, kind):
    owner = await ns.create(with_metadata(workload(kind, 1), name="n" * 253))
    await ns.reports(owner, **all_available(1))

    (pod,) = await ns.list(Pod)
    assert pod.metadata.generate_name == "n" * 253 + "-"


async def test_scaling_up_and_down(ns, kind, source):
    owner = await ns.create(workload(kind, 1))
    await ns.reports(owner, **all_available(1))
    first = await ns.pod_names(owner)

    await ns.scale(owner, 3)
    await ns.reports(owner, **all_available(3))
    names = await ns.pod_names(owner)
    assert first < names

    await ns.scale(owner, 0)
    await ns.reports(owner)
    await becomes(lambda: ns.list(Pod), [])
    events = {(source, "Normal", "SuccessfulCreate", f"Created pod: {name}") for name in names}
    events |= {(source, "Normal", "SuccessfulDelete", f"Deleted pod: {name}") for name in names}
    await becomes(lambda: ns.events(owner), events)


async def test_a_burst_makes_and_deletes_no_pod_too_many(ns, kind):
    gated = {"spec": {"schedulingGates": [{"name": "example.com/never"}]}}
    async with ns.recording(Pod) as history:
        owner = await ns.create(workload(kind, 40, template=gated))
        await ns.reports(owner, replicas=40, fullyLabeledReplicas=40)
        await ns.scale(owner, 15)
        await ns.reports(owner, replicas=15, fullyLabeledReplicas=15)
        await ns.manager_catches_up()

    changes = [change for change, _ in history]
    assert (changes.count("ADDED"), changes.count("DELETED")) == (40, 25)


async def test_status_follows_readiness_and_labels(ns, kind):
    ns.behave(ready_after=None)
    owner = await ns.create(workload(kind, 3, template={"metadata": {"labels": {"tier": "a"}}}))
    await ns.reports(owner, replicas=3, fullyLabeledReplicas=3)
    first, second, _ = await ns.list(Pod)

    ns.behave(name=first.name)
    await ns.reports(owner, **all_available(1) | {"replicas": 3, "fullyLabeledReplicas": 3})

    await ns.patch(second, metadata={"labels": {"tier": "b"}})
    await ns.reports(owner, **all_available(1) | {"replicas": 3, "fullyLabeledReplicas": 2})

    ns.behave(ready_after=None)
    await ns.reports(owner, replicas=3, fullyLabeledReplicas=2)


async def test_a_ready_pod_is_not_available_before_min_ready_seconds(ns, kind):
    owner = await ns.create(workload(kind, 1, minReadySeconds=3600))
    await ns.reports(owner, replicas=1, fullyLabeledReplicas=1, readyReplicas=1)

    await ns.patch(owner, spec={"minReadySeconds": 0})
    await ns.reports(owner, **all_available(1))


async def test_a_pod_becomes_available_by_time_alone(ns, kind):
    owner = await ns.create(workload(kind, 1, minReadySeconds=2))
    await ns.reports(owner, **all_available(1))
    available_by = time.time()

    (pod,) = await ns.list(Pod)
    ready_at = find_condition(pod.status.conditions, "Ready").last_transition_time
    assert available_by >= ready_at.timestamp() + 2


async def test_a_changed_template_leaves_running_pods_alone(ns, kind):
    owner = await ns.create(workload(kind, 1))
    await ns.reports(owner, **all_available(1))

    await ns.patch(owner, spec={"replicas": 2, "template": template(image="app:2")})
    await ns.reports(owner, **all_available(2))
    assert sorted(map(image_of, await ns.list(Pod))) == ["app:1", "app:2"]


async def replacement_of(ns, owner, pod):
    async def others():
        return await ns.pod_names(owner) - {pod.name}

    (name,) = await eventually(others)
    await ns.reports(owner, **all_available(1))
    return name


async def test_a_deleted_pod_is_replaced(ns, kind):
    owner = await ns.create(workload(kind, 1))
    await ns.reports(owner, **all_available(1))
    (pod,) = await ns.list(Pod)

    await ns.delete(pod, grace_period_seconds=0)
    replacement = await replacement_of(ns, owner, pod)
    assert [pod.name for pod in await ns.list(Pod)] == [replacement]


async def test_a_terminating_pod_is_replaced_before_it_is_gone(ns, kind):
    ns.behave(stop_after=None)
    owner = await ns.create(workload(kind, 1))
    await ns.reports(owner, **all_available(1))
    (pod,) = await ns.list(Pod)

    await ns.delete(pod)
    replacement = await replacement_of(ns, owner, pod)
    assert {pod.name for pod in await ns.list(Pod)} == {pod.name, replacement}


@pytest.mark.parametrize("phase", ["Failed", "Succeeded"])
async def test_a_finished_pod_is_replaced_and_kept(ns, kind, phase):
    owner = await ns.create(workload(kind, 1))
    await ns.reports(owner, **all_available(1))
    (pod,) = await ns.list(Pod)

    await ns.patch(pod, status={"phase": phase})
    replacement = await replacement_of(ns, owner, pod)
    await stays(lambda: ns.pod_names(owner), {pod.name, replacement})
