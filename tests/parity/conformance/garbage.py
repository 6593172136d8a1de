"""The garbage collector, and the deletion of namespaces."""

from objects import config_map
from pyinformer.api.apps.v1 import Deployment, ReplicaSet
from pyinformer.api.core.v1 import ConfigMap, Namespace, Pod, ReplicationController, Service
from sets import has_status
from tests.parity.conformance import steps
from tests.parity.conformance.steps import PAUSE, none_left, workload
from waiting import eventually
from workloads import controlled_by, with_metadata

# Upstream takes as many pods as the nodes have room for, up to this.
MANY = 100
# Pods that are not scheduled cost little, and go at once, as upstream's do with no grace period.
GATED = {"spec": {"schedulingGates": [{"name": "example.com/never"}]}}


async def _controller(ns, replicas, name="simpletest.rc"):
    manifest = workload(ReplicationController, name, replicas, {"gctest": name}, template=GATED)
    owner = await ns.create(manifest)
    await has_status(ns, owner, replicas=replicas)
    return owner


async def _collector_catches_up(ns):
    """A watch delivers in order, so it is enough that a later owner's pod has been collected."""
    marker = await _controller(ns, 1, "marker")
    [pod] = await ns.children(marker)
    await ns.delete(marker)
    await steps.is_gone(ns, pod)


async def _owners_of_all(ns, kind):
    return [[reference.name for reference in each.owner_refs] for each in await ns.list(kind)]


async def a_controller_s_pods_go_in_the_background(ns):
    owner = await ns.create(workload(ReplicationController, "simpletest.rc", 2, {"gctest": "a"}))
    await eventually(lambda: ns.list(Pod))
    await ns.delete(owner, uid=owner.uid, propagation="Background")
    await none_left(ns, ReplicationController, Pod)


async def a_controller_s_pods_are_orphaned(ns):
    owner = await _controller(ns, MANY)
    await _collector_catches_up(ns)
    await ns.delete(owner, uid=owner.uid, propagation="Orphan")
    await none_left(ns, ReplicationController)
    await _collector_catches_up(ns)
    assert await _owners_of_all(ns, Pod) == [[]] * MANY


async def a_controller_outlasts_its_pods_in_the_foreground(ns):
    owner = await _controller(ns, MANY)
    await _collector_catches_up(ns)
    await ns.delete(owner, uid=owner.uid, propagation="Foreground")
    await none_left(ns, ReplicationController)
    assert await ns.list(Pod) == []


async def pods_with_a_second_owner_stay(ns):
    going = await _controller(ns, MANY, "simpletest-rc-to-be-deleted")
    staying = await _controller(ns, 0, "simpletest-rc-to-stay")
    reference = {"apiVersion": "v1", "kind": "ReplicationController", "name": staying.name}
    patch = {"metadata": {"ownerReferences": [{**reference, "uid": staying.uid}]}}
    for pod in (await ns.list(Pod))[: MANY // 2]:
        await steps.strategic_patch(ns, pod, patch)
    await _collector_catches_up(ns)
    await ns.delete(going, uid=going.uid, propagation="Foreground")
    await steps.is_gone(ns, going)
    assert await _owners_of_all(ns, Pod) == [[staying.name]] * (MANY // 2)
    assert not any(pod.metadata.deletion_timestamp for pod in await ns.list(Pod))


async def a_deployment_s_replica_set_goes_in_the_background(ns):
    owner = await ns.create(workload(Deployment, "simpletest.deployment", 2, {"gctest": "a"}))
    await eventually(lambda: ns.list(ReplicaSet))
    await ns.delete(owner, uid=owner.uid, propagation="Background")
    await none_left(ns, Deployment, ReplicaSet, Pod)


async def a_deployment_s_replica_set_is_orphaned(ns):
    manifest = workload(Deployment, "simpletest.deployment", 2, {"gctest": "a"})
    owner = await steps.started(ns, manifest)
    await ns.delete(owner, uid=owner.uid, propagation="Orphan")
    await none_left(ns, Deployment)
    await _collector_catches_up(ns)
    assert await _owners_of_all(ns, ReplicaSet) == [[]]
    assert len(await ns.list(Pod)) == 2


async def a_circle_of_owners_blocks_nothing(ns):
    pods = [await ns.create(steps.pod(f"pod{n}", terminationGracePeriodSeconds=0)) for n in "123"]
    for n, pod in enumerate(pods):
        await ns.patch(pod, metadata={"ownerReferences": controlled_by(pods[n - 1])})
    await ns.delete(pods[0], uid=pods[0].uid, propagation="Foreground")
    await none_left(ns, Pod)


async def _is_removed(ns):
    async def is_gone():
        return not await ns.client.list(Namespace, field_selector={"metadata.name": ns.name})

    await eventually(is_gone, timeout=90)


async def _has_none_when_made_again(ns, kind):
    await ns.client.delete(Namespace, ns.name)
    await _is_removed(ns)
    await ns.client.create(Namespace(metadata={"name": ns.name}))
    assert await ns.list(kind) == []


@steps.mostly_waits
async def a_namespace_takes_its_pods_along(ns):
    await steps.started_pod(ns, steps.pod("test-pod", image=PAUSE))
    await _has_none_when_made_again(ns, Pod)


@steps.mostly_waits
async def a_namespace_takes_its_services_along(ns):
    spec = {"selector": {"foo": "bar", "baz": "blah"}, "ports": [{"port": 80, "targetPort": 80}]}
    await ns.create(Service.from_dict({"metadata": {"name": "test-service"}, "spec": spec}))
    await _has_none_when_made_again(ns, Service)


@steps.mostly_waits
async def a_namespace_s_pods_go_before_the_rest(ns):
    async def has_been_worked_on():
        conditions = (await ns.client.get(Namespace, ns.name)).status.conditions
        return "NamespaceDeletionContentFailure" in {each.type for each in conditions}

    held = with_metadata(
        steps.pod("test-pod", image=PAUSE), finalizers=["e2e.example.com/finalizer"]
    )
    await steps.started_pod(ns, held)
    await ns.create(config_map("test-configmap", key="value"))
    await ns.client.delete(Namespace, ns.name)
    await eventually(has_been_worked_on, timeout=90)
    assert (await ns.get(held)).metadata.deletion_timestamp
    assert "test-configmap" in await steps.names(ns, ConfigMap)
    await steps.update(ns, held, {"metadata": {"finalizers": None}})
    await _is_removed(ns)
