"""ReplicaSets and ReplicationControllers."""

import uuid

from policy_objects import quota
from pyinformer.api.apps.v1 import ReplicaSet
from pyinformer.api.autoscaling.v1 import Scale
from pyinformer.api.core.v1 import ConfigMap, Node, Pod, ReplicationController
from pyinformer.api.scheduling.v1 import PriorityClass
from sandbox import becomes
from sets import has_status
from tests.parity.conformance import steps
from tests.parity.conformance.steps import AGNHOST, PAUSE, is_ready, started, update, workload
from waiting import eventually

SAMPLE = {"name": "sample-pod", "pod": "agnhost"}


def _test_rs(replicas=1, **labels):
    return workload(ReplicaSet, "test-rs", replicas, SAMPLE | labels, AGNHOST)


async def _serves_its_hostname(ns, kind):
    name = f"my-hostname-basic-{uuid.uuid4()}"
    ports = [{"containerPort": 9376}]
    owner = await started(ns, workload(kind, name, 1, {"name": name}, AGNHOST, ports))
    [pod] = await ns.children(owner)
    assert pod.name.startswith(f"{name}-")
    assert pod.spec.containers[0].ports[0].container_port == 9376


async def _adopts(ns, kind, name):
    orphan = await steps.started_pod(ns, steps.pod(name, {"name": name}))
    owner = await started(ns, workload(kind, name, 1, {"name": name}))
    await steps.has_controller(ns, orphan, owner)
    assert await steps.names(ns, Pod) == [name]
    return owner


async def _releases(ns, owner):
    [pod] = await ns.children(owner)
    await update(ns, pod, {"metadata": {"labels": {"name": "not-matching-name"}}})
    await steps.has_controller(ns, pod, None)
    await eventually(lambda: ns.children(owner))


async def a_replica_set_runs_its_image(ns):
    await _serves_its_hostname(ns, ReplicaSet)


async def a_replica_set_adopts_and_releases(ns):
    await _releases(ns, await _adopts(ns, ReplicaSet, "pod-adoption-release"))


async def a_replica_set_follows_its_scale(ns):
    await steps.follows_its_scale(ns, await started(ns, _test_rs()))


async def a_replica_set_is_replaced_and_patched(ns):
    owner = await started(ns, _test_rs())
    await update(ns, owner, {"spec": {"replicas": 2}})
    added = {
        "terminationGracePeriodSeconds": 0,
        "containers": [{"name": "test-rs", "image": PAUSE}],
    }
    spec = {"replicas": 3, "template": {"spec": added}}
    patch = {"metadata": {"labels": {"test-rs": "patched"}}, "spec": spec}
    await steps.strategic_patch(ns, owner, patch)
    await is_ready(ns, owner, 3)


async def a_replica_set_goes_with_its_collection(ns):
    owner = await started(ns, _test_rs(3, e2e="abcde"))
    await steps.goes_with_its_collection(ns, owner, grace_period_seconds=1)


async def a_replica_set_keeps_foreign_conditions(ns):
    owner = await started(ns, _test_rs())
    assert await steps.foreign_conditions(ns, owner) == ({"StatusUpdate"}, {"StatusPatched"})


async def preempted_pods_are_replaced_once(ns):
    resource, node = "example.com/fakecpu", "node-2"
    status = {"capacity": {resource: "1000"}, "allocatable": {resource: "1000"}}
    await ns.client.patch(Node, node, {"status": status}, subresource="status")

    for priority in 1, 2, 3, 4:
        await ns.client.create(PriorityClass(metadata={"name": f"p{priority}"}, value=priority))

    def pod_spec(priority, amount):
        return {
            "containers": [steps.container(PAUSE, resources={"limits": {resource: amount}})],
            "priorityClassName": f"p{priority}",
            "nodeSelector": {"kubernetes.io/hostname": node},
        }

    async with ns.recording(Pod) as history:
        owners = []
        for n, amount in enumerate(["200", "300", "450"], 1):
            template, labels = {"spec": pod_spec(n, amount)}, {"name": f"pod{n}"}
            manifest = workload(ReplicaSet, f"rs-pod{n}", 1, labels, template=template)
            owners.append(await started(ns, manifest))
        await steps.started_pod(ns, steps.pod("pod4", {"name": "pod4"}, **pod_spec(4, "500")))
        for owner, ready in zip(owners, [0, 0, 1], strict=True):
            await has_status(ns, owner, replicas=1, readyReplicas=ready)
        await ns.manager_catches_up()
    made = sorted(pod.metadata.labels["name"] for change, pod in history if change == "ADDED")
    assert made == ["pod1", "pod1", "pod2", "pod2", "pod3", "pod4"]


async def a_controller_runs_its_image(ns):
    await _serves_its_hostname(ns, ReplicationController)


async def a_controller_adopts(ns):
    await _adopts(ns, ReplicationController, "pod-adoption")


async def a_controller_releases(ns):
    manifest = workload(ReplicationController, "pod-release", 1, {"name": "pod-release"})
    await _releases(ns, await started(ns, manifest))


async def a_controller_reports_a_full_quota(ns):
    async def failure():
        condition = await ns.condition(owner, "ReplicaFailure")
        return condition and condition[:2]

    async def is_in_force():
        return (await ns.get(limit)).status.hard

    name = "condition-test"
    limit = await ns.create(quota(name, {"pods": "2"}))
    await eventually(is_in_force)
    owner = await ns.create(workload(ReplicationController, name, 3, {"name": name}))
    await becomes(failure, ("True", "FailedCreate"))
    await update(ns, owner, {"spec": {"replicas": 2}})
    await becomes(failure, None)
    await is_ready(ns, owner, 2)


async def a_controller_follows_its_scale(ns):
    manifest = workload(ReplicationController, "e2e-rc-abcde", 1, {"name": "e2e-rc-abcde"})
    await steps.follows_its_scale(ns, await started(ns, manifest))


async def a_controller_s_lifecycle(ns):
    labels, template = {"test-rc-static": "true"}, {"metadata": {"name": "rc-test"}}
    owner = await started(
        ns, workload(ReplicationController, "rc-test", 1, labels, template=template)
    )
    await steps.strategic_patch(ns, owner, {"metadata": {"labels": {"test-rc": "patched"}}})
    none_ready = {"status": {"readyReplicas": 0, "availableReplicas": 0}}
    await steps.strategic_patch(ns, owner, none_ready, "status")
    await is_ready(ns, owner, 1)
    scale = ns.client.subresource(ReplicationController, owner.name, "scale", namespace=ns.name)
    await scale.patch(Scale, {"spec": {"replicas": 2}}, type="strategic")
    await is_ready(ns, owner, 2)
    await update(ns, owner, {"status": {"readyReplicas": 1, "availableReplicas": 1}}, "status")
    await is_ready(ns, owner, 2)

    # Upstream names no policy, and for this kind the server then orphans the pods.
    path = f"/api/v1/namespaces/{ns.name}/replicationcontrollers"
    await ns.client.request("DELETE", path, query={"labelSelector": "test-rc-static=true"})
    await steps.none_left(ns, ReplicationController)
    assert [pod.owner_refs for pod in await ns.list(Pod)] == [(), ()]


async def pods_with_fifty_volumes_come_and_go_three_times(ns):
    volumes = []
    for n in range(50):
        made = ConfigMap(metadata={"name": f"racey-configmap-{n}"}, data={"data-1": "value-1"})
        source = {
            "name": (await ns.create(made)).name,
            "items": [{"key": "data-1", "path": "data-1"}],
        }
        volumes.append({"name": made.name, "configMap": source})
    for _ in range(3):
        name, template = f"wrapped-volume-race-{uuid.uuid4()}", {"spec": {"volumes": volumes}}
        manifest = workload(ReplicationController, name, 5, {"name": name}, template=template)
        await ns.delete(await started(ns, manifest))
        await steps.none_left(ns, Pod)
