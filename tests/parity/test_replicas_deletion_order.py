"""ReplicaSets and ReplicationControllers: which pod goes first.

The pods are bound to nodes that do not exist, so the status that a scenario writes stays. In each
ladder, the rules of lower rank favour the opposite order.
"""

from datetime import UTC, datetime, timedelta

from objects import config_map
from pyinformer.api.apps.v1 import ReplicaSet
from pyinformer.api.core.v1 import ReplicationController
from sandbox import becomes
from workloads import bare_pod, controlled_by, replica_set, with_metadata, workload

COST = "controller.kubernetes.io/pod-deletion-cost"
NOW = datetime.now(UTC).replace(microsecond=0)


def container_status(name, restarts):
    return {"name": name, "image": "app:1", "imageID": "", "ready": True, "restartCount": restarts}


async def place(
    ns, name, *, app="web", node="a", phase="Running", days_ready=1, cost=None, restarts=(0, 0)
):
    """`restarts` are those of the main container and of a sidecar."""
    sidecar = {"name": "sidecar", "image": "app:1", "restartPolicy": "Always"}
    where = {"nodeName": node} if node else {"schedulerName": "nobody"}
    manifest = bare_pod(name, app=app, initContainers=[sidecar], **where)
    annotations = {} if cost is None else {COST: str(cost)}
    pod = await ns.create(with_metadata(manifest, annotations=annotations))
    ready = {
        "type": "Ready",
        "status": str(bool(days_ready)),
        "lastTransitionTime": (NOW - timedelta(days=days_ready)).isoformat(),
    }
    status = {
        "phase": phase,
        "conditions": [ready],
        "containerStatuses": [container_status("app", restarts[0])],
        "initContainerStatuses": [container_status("sidecar", restarts[1])],
    }
    await ns.patch(pod, status=status)
    return name


async def assert_deleted_in_order(ns, manifest, names):
    await ns.manager_catches_up()
    owner = await ns.create(manifest.merge({"spec": {"replicas": len(names)}}))
    await becomes(lambda: ns.pod_names(owner), set(names))
    for gone in range(1, len(names)):
        await ns.scale(owner, len(names) - gone)
        await becomes(lambda: ns.pod_names(owner), set(names[gone:]))


async def test_pods_that_serve_least_go_first(ns, kind):
    names = [
        await place(ns, "unscheduled", node=None, phase="Pending", days_ready=0, cost=5),
        await place(ns, "pending", phase="Pending", days_ready=0, cost=4),
        await place(ns, "unknown", phase="Unknown", days_ready=0, cost=3),
        await place(ns, "not-ready", days_ready=0, cost=2),
        await place(ns, "ready", cost=1),
    ]
    await assert_deleted_in_order(ns, workload(kind, 0), names)


async def test_then_the_cheapest(ns, kind):
    names = [
        await place(ns, "negative", cost=-5, days_ready=1000),
        await place(ns, "unset", days_ready=100),
        await place(ns, "nine", cost=9, days_ready=10),
        await place(ns, "ten", cost=10, days_ready=1),
    ]
    await assert_deleted_in_order(ns, workload(kind, 0), names)


async def test_then_the_most_recently_ready(ns, kind):
    names = [
        await place(ns, "days", days_ready=2, restarts=(0, 0)),
        await place(ns, "weeks", days_ready=20, restarts=(1, 0)),
        await place(ns, "months", days_ready=200, restarts=(2, 0)),
    ]
    await assert_deleted_in_order(ns, workload(kind, 0), names)


async def test_then_the_most_restarted(ns, kind):
    names = [
        await place(ns, "often", restarts=(5, 0)),
        await place(ns, "once", restarts=(1, 1)),
        await place(ns, "sidecar-only", restarts=(0, 9)),
        await place(ns, "never"),
    ]
    await assert_deleted_in_order(ns, workload(kind, 0), names)


async def crowd_one_node(ns):
    await place(ns, "alone", node="a", days_ready=1)
    await place(ns, "crowded-young", node="b", days_ready=10)
    await place(ns, "crowded-old", node="b", days_ready=100)


async def under_a_parent(ns, *manifests):
    parent = await ns.create(config_map("parent"))
    return [with_metadata(each, ownerReferences=controlled_by(parent)) for each in manifests]


async def test_a_replica_set_with_a_controller_thins_out_crowded_nodes(ns):
    await crowd_one_node(ns)
    (manifest,) = await under_a_parent(ns, workload(ReplicaSet, 0))

    await assert_deleted_in_order(ns, manifest, ["crowded-young", "alone", "crowded-old"])


async def test_the_pods_of_a_sibling_replica_set_crowd_a_node_too(ns):
    await place(ns, "beside-sibling", node="b", days_ready=100)
    await place(ns, "alone", node="a", days_ready=1)
    await place(ns, "sibling", app="other", node="b")
    manifest, sibling = await under_a_parent(ns, replica_set(0), replica_set(1, "other"))
    await ns.manager_catches_up()
    sibling = await ns.create(sibling)
    await becomes(lambda: ns.pod_names(sibling), {"sibling"})

    await assert_deleted_in_order(ns, manifest, ["beside-sibling", "alone"])


async def test_crowding_does_not_count_without_a_controller(ns, kind):
    await crowd_one_node(ns)

    await assert_deleted_in_order(ns, workload(kind, 0), ["alone", "crowded-young", "crowded-old"])


async def test_crowding_never_counts_for_a_replication_controller(ns):
    await crowd_one_node(ns)
    (manifest,) = await under_a_parent(ns, workload(ReplicationController, 0))

    await assert_deleted_in_order(ns, manifest, ["alone", "crowded-young", "crowded-old"])
